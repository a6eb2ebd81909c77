"""Timing a call, by pyperf."""

from __future__ import annotations

from collections.abc import Callable
from itertools import repeat
from time import perf_counter
from typing import Any

_VALUES = 5
_PATIENCE = 2.0  # seconds of values, beyond which a slow call gets only two
#: What is kept of pyperf's metadata. The rest names the host and its paths.
_MACHINE = ("cpu_count", "cpu_model_name", "platform", "python_implementation", "python_version")


class Clock:
    """pyperf's worker, which calibrates a loop and then takes values. A process can have only one."""

    def __init__(self, least_time: float) -> None:
        import pyperf

        self.runner = pyperf.Runner(min_time=least_time)
        self.options = self.runner.parse_args(["--worker", "--loops=1", "--warmups=0", "--values=1"])
        self.count = 0
        self.machine: dict[str, Any] = {}

    def values(self, call: Callable[[], Any]) -> list[float]:
        loops, each = self._run(call, calibrate_loops=True, values=1).warmups[-1]
        count = _VALUES if _VALUES * loops * each < _PATIENCE else 2
        return list(self._run(call, calibrate_loops=False, loops=loops, values=count).values)

    def _run(self, call: Callable[[], Any], **options: Any) -> Any:
        def timed(loops: int) -> float:
            start = perf_counter()
            for _ in repeat(None, loops):
                call()
            return perf_counter() - start

        vars(self.options).update(options)
        self.count += 1
        (run,) = self.runner.bench_time_func(str(self.count), timed).get_runs()
        self.machine = {name: value for name, value in run.get_metadata().items() if name in _MACHINE}
        return run
