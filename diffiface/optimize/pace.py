"""Noticing that a fit would be much quicker with differences, since its function keeps being recorded."""

from __future__ import annotations

import math
from collections.abc import Callable
from time import perf_counter

import numpy as np

from ..errors import warn

_PATIENCE = 8  # recordings
_MUCH = 3  # times


class Pace:
    """Times the first derivatives of one fit."""

    def __init__(self) -> None:
        self._calls = self._recorded = 0
        self._quickest = math.inf
        self._due = _PATIENCE

    def is_due(self, seconds: float, was_recorded: bool) -> bool:
        """Note a derivative, and tell whether it is time to compare them with differences."""
        self._calls += 1
        if was_recorded:
            self._recorded, self._quickest = self._recorded + 1, min(self._quickest, seconds)
        return self._recorded >= self._due

    def prefers_differences(self, call: Callable[[], object], calls: int) -> bool:
        """Tell whether so many plain calls are much quicker than a derivative has been, and if so warn."""
        self._due *= 2
        exact, plain, values = self._quickest * self._recorded / self._calls, math.inf, []
        for _ in range(3):
            began = perf_counter()
            values.append(np.array(call()))
            plain = min(plain, perf_counter() - began)
        is_steady = all(np.array_equal(value, values[0]) for value in values)  # or differences would be noise
        if not is_steady or _MUCH * calls * plain > exact:
            return False
        warn(
            "The function has to be recorded at most points, so the fit goes on with finite differences, "
            f"which were measured to be {exact / (calls * plain):.0f} times as fast. They are not exact. To "
            "keep the exact derivatives, pass backend='tape'.",
            UserWarning,
        )
        return True
