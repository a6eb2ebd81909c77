"""What was measured for one scenario, at one size, on one backend."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Literal, TypeAlias, TypeVar

from .text import printable

Key = TypeVar("Key", bound=Hashable)
Move: TypeAlias = float | Literal["custom"]


@dataclass(frozen=True)
class Row:
    """A row holds the measurements for one scenario, at one size, on one backend or baseline.

    Times are in seconds, and a field that was not measured is `None`. `status` is `"ok"` if the derivative
    was right, and only such a row has times. Otherwise it is `"wrong"`, `"missing"`, `"failed"`, `"crashed"`,
    `"timeout"` or `"skipped"`, and `message` says why.
    """

    scenario: str
    op: str
    #: The size n, or `None` if the scenario is not a family.
    size: int | None
    #: The name of the backend or of the baseline.
    backend: str
    status: str
    message: str = ""
    baseline: bool = False
    #: The measured times of a prepared call, with one tuple for each process.
    runs: tuple[tuple[float, ...], ...] = ()
    #: For each process, the number of calls over which each of those times is averaged.
    loops: tuple[int, ...] = ()
    prepare_time: float | None = None
    one_off_time: float | None = None
    #: The time of a plain call of `f`.
    function_time: float | None = None
    #: The number of bytes by which resident memory rose while preparing and calling.
    peak_memory: int | None = None
    #: The fraction by which the points differed from x, or `"custom"` if the scenario's function made them.
    move: Move | None = None
    #: The prepared calls that were made for the timing, in all processes.
    calls: int | None = None
    #: How often those recorded the function again. It is `None` for what is never recorded, as a baseline.
    recordings: int | None = None

    def __post_init__(self) -> None:
        for name in ("scenario", "op", "backend", "status", "message"):
            object.__setattr__(self, name, printable(getattr(self, name)))

    @property
    def time(self) -> float | None:
        """This is the median time of a prepared call."""
        return statistics.median(sum(self.runs, ())) if self.runs else None

    @property
    def spread(self) -> float | None:
        """This is the standard deviation of the times of which `time` is the median."""
        return statistics.pstdev(sum(self.runs, ())) if self.runs else None

    @property
    def ratio(self) -> float | None:
        """This is the cost of a prepared call, as a multiple of the time of a plain call of `f`."""
        return self.time / self.function_time if self.time and self.function_time else None

    @property
    def break_even(self) -> int | None:
        """This is the number of calls from which preparing beats one-off calls, or `None` for never."""
        if not (self.time and self.prepare_time and self.one_off_time and self.one_off_time > self.time):
            return None
        return math.ceil(self.prepare_time / (self.one_off_time - self.time))


def title(row: Row) -> str:
    return f"{row.scenario}: {row.op}" + ("" if row.size is None else f", n={row.size:,}")


def where_timed(move: Move | None) -> str:
    """Return the words that say where calls were timed."""
    if move == "custom":
        return "at the scenario's own points"
    return f"at new points within {100 * move:g}% of x" if move else "at x alone"


def grouped(rows: Iterable[Row], key: Callable[[Row], Key]) -> dict[Key, list[Row]]:
    groups: dict[Key, list[Row]] = {}
    for row in rows:
        groups.setdefault(key(row), []).append(row)
    return groups


def ranked(rows: Iterable[Row]) -> list[Row]:
    """The right ones, fastest first."""
    return sorted((row for row in rows if row.time), key=lambda row: row.time or 0)


def relative(row: Row, other: Row) -> float:
    assert row.time and other.time
    return row.time / other.time


def beyond_noise(row: Row, other: Row) -> bool:
    """Whether two times are more than three standard errors apart."""
    return abs(math.log(relative(row, other))) > 3 * math.hypot(_error(row), _error(other))


def _error(row: Row) -> float:
    """Values from one process share its luck, so where there are several, each process counts once."""
    logs = [list(map(math.log, run)) for run in row.runs]
    if len(logs) > 1:
        return statistics.stdev(map(statistics.median, logs)) / math.sqrt(len(logs))
    # From the median deviation, so that one value that was held up cannot hide a real difference.
    middle = statistics.median(logs[0])
    return 1.4826 * statistics.median(abs(value - middle) for value in logs[0]) / math.sqrt(len(logs[0]))
