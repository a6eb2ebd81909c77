"""Noticing that a function keeps being recorded, and saying once which line is the cause."""

from __future__ import annotations

from collections.abc import Hashable
from itertools import zip_longest

from ..errors import warn
from ..trace import Trace

_MOST_NEW = 8  # recordings of paths that had not been seen
_MOST_IN_ALL = 40


def _cause(trace: Trace, before: list[Hashable]) -> str:
    """Return a clause about the first guard at which two paths part, which is the one that has failed."""
    if trace.uncacheable:
        return trace.uncacheable
    failed = next(
        (c for c, other in zip_longest(trace.conditions, before) if c and c.identity != other), None
    )
    if failed is None:
        return ""
    found = f"{failed.site or 'it'} {failed.reason}"
    if trace.without_flow:
        return f"{found}, and the function {trace.without_flow}"
    unrolled = [(key, fate) for key, fate in trace.loops.items() if fate.startswith("unrolled")]
    for (_, file, line), fate in unrolled[:1]:
        found += "" if fate in found else f", and the loop at {file}:{line} is {fate}"
    return found


class Recurring:
    """Counts the recordings of one function, for all its operators."""

    def __init__(self) -> None:
        self._count = self._new = 0
        self._has_warned = False
        self._last: list[Hashable] = []
        self._cause = "its guards fail"

    def note(self, trace: Trace, is_new: bool) -> None:
        """Count a recording that a call has needed."""
        if self._has_warned:
            return
        self._cause = _cause(trace, self._last) or self._cause
        self._last = [condition.identity for condition in trace.conditions]
        self._count, self._new = self._count + 1, self._new + is_new
        if self._new >= _MOST_NEW or self._count >= _MOST_IN_ALL:
            self._has_warned, self._last = True, []
            warn(
                f"The function is recorded again and again, which is slow, because {self._cause}. "
                "The results are right. To have one recording serve every point, change that line. "
                "prep.explain() lists all guards.",
                UserWarning,
            )
