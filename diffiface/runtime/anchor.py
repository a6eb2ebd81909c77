"""Letting finite differences honour `stop_gradient` and custom rules, which plain calls would not."""

from __future__ import annotations

import contextvars
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any

from .._util.cleanup import isolated

CURRENT: contextvars.ContextVar[Anchor | None] = contextvars.ContextVar("anchor", default=None)


class Anchor:
    """What the steps of a function saw in its first call, for the calls at nearby points that follow."""

    order = 1  # of the derivative that is being taken

    def __init__(self) -> None:
        self._first: dict[Hashable, Any] = {}
        self._counts: Counter[Hashable] = Counter()

    def around(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def anchored(*args: Any) -> Any:
            self._counts.clear()
            CURRENT.set(self)
            return function(*args)

        return isolated(anchored)

    def first(self, place: Hashable, make: Callable[[], Any]) -> Any:
        """Return what `make` gave at the same visit to this place in the first call that reached it."""
        self._counts[place] += 1
        key = place, self._counts[place]
        if key not in self._first:
            self._first[key] = make()
        return self._first[key]
