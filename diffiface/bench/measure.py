"""One measurement, in a process that does nothing else."""

from __future__ import annotations

import contextlib
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from time import perf_counter
from typing import Any

import numpy as np

from .. import operators
from ..errors import BackendError
from ..prep import prepare
from ..protocol import Backend
from ..runtime.operations import SEEDS
from ..runtime.reference.comparison import mismatch
from ..runtime.registry import resolve
from ..runtime.reuse.cache import forget_all
from ..trace.run import Tally
from ..trees.flat import ravel
from . import memory
from .clock import Clock, Timing
from .points import Points
from .scenario import Scenario
from .sources import Place, defined_in
from .waiting import first_call

_IMPORT = 0.002  # seconds that a module typically takes
_MANY = 10  # modules, among which one may be heavy however long preparing takes


@dataclass(frozen=True)
class Job:
    scenario: Scenario | Place
    size: int | None
    #: With `baseline`, the name of one of the scenario's.
    backend: str | Backend
    baseline: bool
    quick: bool
    #: Whether an earlier process has checked the answer and timed one-off calls.
    repeated: bool
    #: The modules that preparing was seen to import, once it has been.
    imports: Sequence[str] | None = None
    #: What replaces the scenario's own `move`.
    move: float | None = None


def measure(job: Job) -> Iterator[dict[str, Any]]:
    """Yields the findings as they come, with the `stage` that is next, so that a crash loses little."""
    for name in job.imports or ():
        with contextlib.suppress(Exception):  # some are made by others, under names that cannot be imported
            import_module(name)
    place = job.scenario
    family = defined_in(place.file)[place.index] if isinstance(place, Place) else place
    if not job.baseline:
        try:
            _start_up(resolve(job.backend), family)
        except BackendError as error:
            yield {"status": "missing", "message": str(error)}
            return
    for library in ("jax", "torch") if job.baseline else ():
        if sys.modules.get(library):
            _start_up(resolve(library), family)
    clock = Clock(0.02 if job.quick else 0.05)

    yield {"stage": "making x"}
    scenario = family.at(job.size)
    scenario = scenario if job.move is None else replace(scenario, move=job.move)
    f, x, args, op = scenario.f, scenario.x, scenario.args, scenario.op
    flat, unravel = ravel(x)  # for copies of x, which plain code may overwrite
    yield {"stage": "calling f"}
    y, plain = first_call(f, unravel(flat), *args)
    seed = _seed(x if SEEDS[op][1] == "x" else y) if op in SEEDS else None
    options = {} if scenario.sparse is False else {"sparse": scenario.sparse}
    first, rest = unravel(flat) if job.baseline else x, (seed, *args) if op in SEEDS else args
    yield {"stage": "making points near x"}
    points = Points(scenario, y)

    yield {"stage": "preparing"}
    loaded, base, start = set(sys.modules), memory.reset_peak(), perf_counter()
    if job.baseline:
        call = first_call((scenario.baselines or {})[str(job.backend)], first, *rest)[1]
        prepare_time, tally = perf_counter() - start, Tally()
    else:
        prep = prepare(f, x, *args, backend=job.backend, ops=op, **options)
        prepare_time, tally = perf_counter() - start, prep._request.tally
        call = first_call(getattr(prep, op), first, *rest)[1]
    found = call(first, *rest)
    peak_memory = max(memory.peak() - base, 0)
    imports = [name for name in list(sys.modules) if name not in loaded]
    if job.imports is None and len(imports) > min(_MANY, 0.05 * prepare_time / _IMPORT):
        yield {"imports": imports}  # they have spoiled the time and the peak, so another process must try
        return

    yield {"stage": "checking the answer"}
    if not job.repeated and (wrong := mismatch(f, x, args, op, found, seed=seed, expected=scenario.expected)):
        yield {"status": "wrong", "message": wrong}
        return
    del found

    yield {"stage": "timing"}
    # The user's filters may turn a warning into an error, and the row itself reports the recordings.
    warnings.simplefilter("ignore")

    def timed(work: Callable[..., object], *inputs: object) -> tuple[Timing, int]:
        before = tally.recordings
        try:
            return clock.time(work, points, *inputs), tally.recordings - before
        except Exception:
            if not points.screen():
                raise
        return timed(work, *inputs)

    timing, recordings = timed(call, *rest)
    is_recorded = not job.baseline and any(spec.is_native is False for spec in prep._specializations)
    yield {
        "status": "ok",
        "message": points.note,
        "values": timing.values,
        "loops": timing.loops,
        "move": points.move,
        "calls": timing.calls,
        "recordings": recordings if is_recorded else None,
        "prepare_time": prepare_time,
        "peak_memory": peak_memory,
        "machine": clock.machine,
        "stage": "timing f",
    }
    if job.repeated:
        return
    yield {"function_time": timed(plain, *args)[0].median, "stage": "checking the answer near x"}
    # A call that kept its answer from x would be the fastest of all. `expected` holds at x alone.
    if points.move and scenario.expected is None:
        near = ravel(next(iter(points)))[0]
        if wrong := mismatch(f, unravel(near), args, op, call(unravel(near), *rest), seed=seed):
            yield {"status": "wrong", "message": f"It is right at x, but not at a point near x. {wrong}"}
            return
    yield {"stage": "timing one-off calls"}
    if not job.baseline:
        one_off = partial(_recording_anew, getattr(operators, op), f, backend=job.backend, **options)
        yield {"one_off_time": timed(first_call(one_off, x, *rest)[1], *rest)[0].median}


def _recording_anew(operator: Callable[..., object], *inputs: object, **options: object) -> object:
    """Make a one-off call as the first ones are. Later ones would hide a compilation in their median."""
    forget_all()
    return operator(*inputs, **options)


def _seed(like: Any) -> Any:
    flat, unravel = ravel(like)
    return unravel(np.random.default_rng(0).standard_normal(flat.size))


def _start_up(backend: Backend, scenario: Scenario) -> None:
    """A program pays for imports and for starting a compiler once, so they are no part of preparing."""
    scalar, sparse = scenario.op.endswith("derivative"), scenario.sparse is not False
    f: Any = (lambda x: x * x * x) if scalar else (lambda x: (x * x * x).sum())
    with contextlib.suppress(Exception):  # the scenario itself will show what the backend cannot do
        prepare(f, 1.0 if scalar else np.ones(40), backend=backend, ops=scenario.op, sparse=sparse)
