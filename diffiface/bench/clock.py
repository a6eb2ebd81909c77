"""Timing a call at a new point each time, by pyperf."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from time import perf_counter
from typing import Any, NamedTuple

from ..trees.flat import ravel

_VALUES = 5
_PATIENCE = 2.0  # seconds of values, beyond which a slow call gets only two
_CALIBRATIONS = 4
#: Points are made in batches that stay in the processor's cache, as the point of an optimiser does.
_BATCH, _BATCH_BYTES = 128, 2**17
#: What is kept of pyperf's metadata. The rest names the host and its paths.
_MACHINE = ("cpu_count", "cpu_model_name", "platform", "python_implementation", "python_version")


class Timing(NamedTuple):
    #: Each is the mean time of `loops` calls, in seconds.
    values: list[float]
    loops: int
    #: All the calls that were made, those that calibrated the loop included.
    calls: int

    @property
    def median(self) -> float:
        return statistics.median(self.values)


class _Loop:
    """Makes calls, each at the next point, and reads the clock once for each batch of them."""

    def __init__(self, call: Callable[..., object], points: Iterator[object], args: Iterable[object]) -> None:
        first = next(points)
        self.call, self.points, self.args = call, chain([first], points), tuple(args)
        self.batch = min(max(_BATCH_BYTES // (ravel(first)[0].nbytes or 1), 1), _BATCH)
        self.calls = 0
        #: The time that each run has taken, with the making of its points.
        self.spans: list[float] = []

    def in_calls(self, loops: int) -> float:
        """Return the time of the calls alone."""
        call, args, seconds, began = self.call, self.args, 0.0, perf_counter()
        for done in range(0, loops, self.batch):
            batch = [(point, *args) for point in islice(self.points, min(self.batch, loops - done))]
            start = perf_counter()
            for inputs in batch:
                call(*inputs)
            seconds += perf_counter() - start
        self.calls += loops
        self.spans.append(perf_counter() - began)
        return max(seconds, 1e-9)  # pyperf refuses zero, which a coarse clock can give

    def in_all(self, loops: int) -> float:
        """Return the time with the making of the points, which for a large x may far exceed the calls'."""
        self.in_calls(loops)
        return self.spans[-1]


class Clock:
    """pyperf's worker, which calibrates a loop and then takes values. A process can have only one."""

    def __init__(self, least_time: float) -> None:
        import pyperf

        self.runner, self.least_time = pyperf.Runner(min_time=least_time), least_time
        self.options = self.runner.parse_args(["--worker", "--loops=1", "--warmups=0", "--values=1"])
        self.count = 0
        self.machine: dict[str, Any] = {}

    def time(self, call: Callable[..., object], points: Iterable[object], *args: object) -> Timing:
        """Time `call(point, *args)`, with the next of the endless `points` for each call."""
        loop = _Loop(call, iter(points), args)
        for _ in range(_CALIBRATIONS):
            loops, each = self._run(loop.in_all, calibrate_loops=True, loops=1, values=1).warmups[-1]
            count = _VALUES if _VALUES * loops * each < _PATIENCE else 2
            values = self._run(loop.in_calls, calibrate_loops=False, loops=loops, values=count).values
            # A cost that is paid once, as for compiling another branch, ends a calibration too early.
            if statistics.median_low(loop.spans[-count:]) > self.least_time / 4:
                break
        return Timing(list(values), loops, loop.calls)

    def _run(self, timed: Callable[[int], float], **options: object) -> Any:
        vars(self.options).update(options)
        self.count += 1
        (run,) = self.runner.bench_time_func(str(self.count), timed).get_runs()
        self.machine = {name: value for name, value in run.get_metadata().items() if name in _MACHINE}
        return run
