"""Timing in this process, as the runner does in its workers: each call at a new point near the start."""

from __future__ import annotations

import contextlib
import functools
import io
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeAlias

import numpy as np
import tables
from numpy.typing import NDArray

import diffiface as di
from diffiface.bench.clock import Clock, Timing
from diffiface.runtime.nearby import nearby

Vector: TypeAlias = NDArray[np.float64]


class Measured(NamedTuple):
    """A function and its preparation, with their times in seconds."""

    prep: di.Prep[float]
    plain: float
    preparing: float
    per_call: float
    #: How often the timed calls recorded the function again, in words.
    recordings: str

    @staticmethod
    def head(rival: str) -> str:
        return tables.head("Model", "Plain call", "diffiface", rival, "Lead", "prepare", "Recorded again")

    def line(self, name: str, theirs: float | None) -> str:
        """Return a line of the table, in milliseconds. `theirs` is the rival's time, if there is one."""
        plain, ours, preparing = tables.milliseconds(self.plain, self.per_call, self.preparing)
        rival = [*tables.milliseconds(theirs), tables.figure(theirs / self.per_call)] if theirs else ["", ""]
        return tables.line(name, plain, ours, *rival, preparing, self.recordings)


@functools.cache
def _clock() -> Clock:
    return Clock(0.05)


def _timing(call: Callable[[Vector], object], points: Iterable[Vector]) -> Timing:
    with contextlib.redirect_stdout(io.StringIO()):  # pyperf prints each run
        return _clock().time(call, points)


def seconds_at(call: Callable[[Vector], object], points: Iterable[Vector]) -> float:
    """Return the median time of a call, where each gets the next of the endless points."""
    return _timing(call, points).median


def seconds(call: Callable[[Vector], object], start: Vector) -> float:
    """Return the median time of a call near the start. Everything that is timed gets the same points."""
    return seconds_at(call, nearby(start))


def trial_point(start: Vector) -> Vector:
    """Return a point at which to check an answer, which is neither the start nor one that is timed."""
    return next(nearby(start, seed=1))


def measured(f: Callable[[Vector], float], start: Vector, method: str = "gradient") -> Measured:
    """Prepare a function, and time it beside one method of its preparation."""
    di.prepare(np.sum, np.ones(2))  # which loads the compiler
    plain, began = seconds(f, start), time.perf_counter()
    prep = di.prepare(f, start)
    preparing, tally = time.perf_counter() - began, prep._request.tally
    before, timing = tally.recordings, _timing(getattr(prep, method), nearby(start))
    return Measured(prep, plain, preparing, timing.median, f"{tally.recordings - before} in {timing.calls:,}")
