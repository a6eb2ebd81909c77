"""Where the time of a call goes."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..errors import BackendError
from ..protocol.stages import Stage
from ..runtime.specialization import Specialization
from .text import columns, places, source

_SECONDS, _FEWEST_CALLS, _MOST_CALLS = 0.2, 3, 2000
_MOST_ROWS = 20


@dataclass(frozen=True, repr=False)
class Profile:
    #: For each operator, its steps in the order in which they run, with their median seconds per call.
    steps: dict[str, list[Stage]]

    def __repr__(self) -> str:
        return "\n\n".join(_table(operator, stages) for operator, stages in self.steps.items())


def _table(operator: str, stages: list[Stage]) -> str:
    total, slowest = sum(s.seconds for s in stages), sorted(stages, key=lambda s: -s.seconds)
    rows = [
        [f"{s.seconds * 1e6:,.2f} us", f"{s.seconds / (total or 1):.0%}", s.runs, s.what, places(s.lines)]
        for s in slowest
    ]
    lines = dict.fromkeys(line for stage in slowest[:_MOST_ROWS] for line in stage.lines)
    sources = sorted([line for line in lines if source(line)][:_MOST_ROWS])
    return "\n".join(
        [
            f"{operator}: {total * 1e6:,.2f} us per call in its steps, the slowest first",
            *columns(rows, _MOST_ROWS, right=2),
            *[""] * bool(sources),
            *columns([[places([line]), source(line)] for line in sources], _MOST_ROWS),
        ]
    )


def profile(spec: Specialization, leaves: Sequence[Any], operators: Sequence[str]) -> Profile:
    trace, found = None if spec.is_native else spec.recorded.record(leaves), {}
    for operator in operators:
        stages, call = spec.stages(operator, trace, leaves) if trace else ([], None)
        if call is None:
            raise BackendError(
                f"profile times the compiled tape, but this preparation runs on {spec.backend}. "
                "Prepare NumPy code with backend='tape', or use that library's own profiler."
            )
        totals: list[list[float]] = []
        end = time.perf_counter() + _SECONDS
        while len(totals) <= _FEWEST_CALLS or (len(totals) < _MOST_CALLS and time.perf_counter() < end):
            call()
            totals.append([stage.seconds for stage in stages])
        medians = np.median(np.diff(totals, axis=0), axis=0)
        found[operator] = [replace(s, seconds=max(float(t), 0)) for s, t in zip(stages, medians)]
    return Profile(found)
