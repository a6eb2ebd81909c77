"""The points at which a scenario is timed, kept inside the domain of its function."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from itertools import islice, repeat
from time import perf_counter

import numpy as np

from ..errors import InputError
from ..runtime.nearby import count_not_finite, nearby
from ..runtime.results import flatten_result
from ..trees.flat import ravel
from ..trees.signature import Signature
from .row import Move
from .scenario import Scenario
from .text import described
from .waiting import first_call

_PROBES = 16
_PATIENCE = 2.0  # seconds, after which a slow function is probed no further
_TIMED_SEED, _PROBED_SEED = 0, 1


class Points:
    """An endless sequence of points, which starts from its beginning for each thing that is timed.

    Plain calls at a few other points decide whether it has to be screened, or cannot move at all.
    """

    def __init__(self, scenario: Scenario, y: object) -> None:
        """`y` is what the function returns at x."""
        self._scenario, self._not_finite = scenario, _count_not_finite(y)
        self.move: Move = "custom" if callable(scenario.move) else scenario.move
        #: What the user should know if the function does not take every point.
        self.note = ""
        self._is_screened = False
        faults = self._probe() if self.move else [""]
        if all(faults):
            self.move = 0.0
            self.note = (
                f"Every call was timed at x itself, because at each nearby point that was tried f fails "
                f"({faults[0]}). Give the scenario a smaller move, or a function move(x, rng) that returns a "
                "valid point."
            )
        elif any(faults):
            self.screen()

    def __iter__(self) -> Iterator[object]:
        if not self.move:
            flat, unravel = ravel(self._scenario.x)
            return repeat(unravel(flat))
        points = self._drawn(_TIMED_SEED)
        return (point for point in points if not self._fault(point)) if self._is_screened else points

    def screen(self) -> bool:
        """Try every point with a plain call from now on. Return whether that changes anything."""
        if self._is_screened or not self.move:
            return False
        self._is_screened = True
        self.note = "The points at which f raises an error, or returns NaN or infinity, were left out."
        return True

    def _drawn(self, seed: int) -> Iterator[object]:
        x, move = self._scenario.x, self._scenario.move
        if not callable(move):
            yield from nearby(x, move, seed)
            return
        (flat, unravel), signature, rng = ravel(x), Signature(x, (), []), np.random.default_rng(seed)
        while signature.fits(point := move(unravel(flat), rng), ()):
            yield point
        raise InputError("move(x, rng) must return a point with the structure, shapes and dtypes of x.")

    def _probe(self) -> list[str]:
        faults, deadline = [], perf_counter() + _PATIENCE
        for point in islice(self._drawn(_PROBED_SEED), _PROBES):
            faults.append(self._fault(point))
            if perf_counter() > deadline and not all(faults):
                break
        return faults

    def _fault(self, point: object) -> str:
        """Return what shows that a point is outside the function's domain, or nothing if it is inside."""
        flat, unravel = ravel(point)  # for a copy, since the function may overwrite its argument
        try:
            with warnings.catch_warnings(action="ignore"):
                y = first_call(self._scenario.f, unravel(flat), *self._scenario.args)[0]
        except Exception as error:
            return described(error)
        return "it returns NaN or infinity" if _count_not_finite(y) > self._not_finite else ""


def _count_not_finite(y: object) -> int:
    return count_not_finite(flatten_result(y, False, "anything", all_numbers=True)[0])
