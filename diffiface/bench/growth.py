"""How times grow with the size."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass

from .row import Row, grouped

_MARGIN = 0.4  # falling out of a cache alone adds up to about this much to an exponent


@dataclass(frozen=True)
class Growth:
    """The time of a prepared call grows as `n**exponent`, and that of `f` as `n**function_exponent`."""

    scenario: str
    op: str
    backend: str
    exponent: float
    function_exponent: float

    @property
    def flagged(self) -> bool:
        """Whether it clearly outgrows `f`. Below linear, the exponent of `f` shows only its fixed costs."""
        return self.exponent > max(self.function_exponent, 1) + _MARGIN


def fitted(rows: Iterable[Row]) -> tuple[Growth, ...]:
    timed = [row for row in rows if row.size and row.time and row.function_time]
    found = []
    for key, series in grouped(timed, lambda row: (row.scenario, row.op, row.backend)).items():
        points = sorted((row.size or 0, row.time or 0, row.function_time or 0) for row in series)
        if len(points) > 1:
            # Fixed costs flatten the curve at small sizes, and would hide a quadratic.
            least = min(points[-2][0], points[-1][0] / 10)
            sizes, *times = zip(*[map(math.log, point) for point in points if point[0] >= least])
            found.append(Growth(*key, *(statistics.linear_regression(sizes, t).slope for t in times)))
    return tuple(found)
