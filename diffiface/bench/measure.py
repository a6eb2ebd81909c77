"""One measurement, in a process that does nothing else."""

from __future__ import annotations

import contextlib
import statistics
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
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
from ..trees.flat import ravel
from . import memory
from .clock import Clock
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
    f, x, args, op = scenario.f, scenario.x, scenario.args, scenario.op
    flat, unravel = ravel(x)  # for copies of x, which plain code may overwrite
    yield {"stage": "calling f"}
    y, plain = first_call(partial(f, unravel(flat), *args))
    seeds = [_seed(x if SEEDS[op][1] == "x" else y)] if op in SEEDS else []
    options = {} if scenario.sparse is False else {"sparse": scenario.sparse}
    inputs = (unravel(flat) if job.baseline else x), *seeds, *args

    yield {"stage": "preparing"}
    loaded, base, start = set(sys.modules), memory.reset_peak(), perf_counter()
    if job.baseline:
        call = first_call(partial((scenario.baselines or {})[str(job.backend)], *inputs))[1]
        prepare_time = perf_counter() - start
    else:
        prep = prepare(f, x, *args, backend=job.backend, ops=op, **options)
        prepare_time = perf_counter() - start
        call = first_call(partial(getattr(prep, op), *inputs))[1]
    found = call()
    peak_memory = max(memory.peak() - base, 0)
    imports = [name for name in list(sys.modules) if name not in loaded]
    if job.imports is None and len(imports) > min(_MANY, 0.05 * prepare_time / _IMPORT):
        yield {"imports": imports}  # they have spoiled the time and the peak, so another process must try
        return

    yield {"stage": "checking the answer"}
    seed = seeds[0] if seeds else None
    if not job.repeated and (wrong := mismatch(f, x, args, op, found, seed=seed, expected=scenario.expected)):
        yield {"status": "wrong", "message": wrong}
        return
    del found

    yield {"stage": "timing"}
    values = clock.values(call)
    yield {
        "status": "ok",
        "values": values,
        "loops": clock.options.loops,
        "prepare_time": prepare_time,
        "peak_memory": peak_memory,
        "machine": clock.machine,
        "stage": "timing f",
    }
    if job.repeated:
        return
    yield {"function_time": statistics.median(clock.values(plain)), "stage": "timing one-off calls"}
    if not job.baseline:
        once = first_call(partial(getattr(operators, op), f, *inputs, backend=job.backend, **options))[1]
        yield {"one_off_time": statistics.median(clock.values(once))}


def _seed(like: Any) -> Any:
    flat, unravel = ravel(like)
    return unravel(np.random.default_rng(0).standard_normal(flat.size))


def _start_up(backend: Backend, scenario: Scenario) -> None:
    """A program pays for imports and for starting a compiler once, so they are no part of preparing."""
    scalar, sparse = scenario.op.endswith("derivative"), scenario.sparse is not False
    f: Any = (lambda x: x * x * x) if scalar else (lambda x: (x * x * x).sum())
    with contextlib.suppress(Exception):  # the scenario itself will show what the backend cannot do
        prepare(f, 1.0 if scalar else np.ones(40), backend=backend, ops=scenario.op, sparse=sparse)
