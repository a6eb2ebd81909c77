"""The parts of the result of `solve_ivp` that are computed only if the function reads them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import cast

import numpy as np
from scipy import integrate

from ....ir.core import Node, constant, items
from ....ir.solvers.callbacks import Array
from ....ir.solvers.marks import with_slope
from ....ir.solvers.ode import states_at
from ....ir.solvers.ode_problems import END, TIMES, Ivp
from ....trace.conditions import NEEDS_STEPS, Condition
from ....trace.elastic import Elastic
from ....trace.hooks.operands import Inert
from ....trace.recording import Recording
from ....trace.tracer import ArrayTracer, Tracer
from ....trace.values import values_of
from ....trees.pairs import joined
from .call import Call, node_of
from .ode_runs import real_states
from .results import Result

_FEW = 4  # readings of a dense output, each of which may solve anew


def _depth(recording: Recording) -> int:
    """Return the number of loops and callbacks that are being recorded."""
    return recording.flow.depth + sum(region.condition is None for region in recording.journal.regions)


def steps_of(
    call: Call,
    result: Result,
    first: tuple[Array, Array],
    last: tuple[Array, Array],
    with_steps: Callable[[], tuple[Node, Sequence[Array]]],
) -> list[object]:
    """Return the times and the states of all steps, given those at the two ends.

    The times between the ends keep their shares of the span, and the states there are the solution's.
    """
    recording, plain = call.recording, [np.array(result[name]) for name in "ty"]
    if len(plain[0]) < 2:
        return [np.stack([own], -1) for own in last]
    is_in_callback, is_in_loop = recording.flow.depth > 0, recording.journal.in_loop
    path, birth = recording.path(), recording.journal.clock

    @functools.cache
    def inner() -> list[Array]:
        if is_in_callback:
            recording.refuse(f"{NEEDS_STEPS}, inside the function of another solver", "Pass t_eval.")
        if is_in_loop:
            recording.abandon(NEEDS_STEPS)
        node, values = with_steps()
        recording.values[node], count, (times, states, *_, holds) = values, node.params.n_first, items(node)
        recording.flow.late.append(Condition(recording.site(), count, NEEDS_STEPS, holds, path))
        t, y = (call.traced(own, value)[:count] for own, value in zip((times, states), values))
        return [t, joined(y) if node.params.method.is_complex else y]

    def whole(k: int, ends: Array) -> ArrayTracer:
        if not recording.open:
            return ArrayTracer(recording, constant(plain[k]), plain[k], False)
        found = cast(ArrayTracer, np.concatenate([ends[..., :1], inner()[k].T, ends[..., 1:]], -1))
        found.birth = birth
        return found

    pairs = enumerate([np.stack(pair, -1) for pair in zip(first, last)])
    return [
        Elastic(cast(ArrayTracer, ends), k, functools.partial(whole, k, ends)).tracer() for k, ends in pairs
    ]


class DenseSolution(Inert):
    """Stands for an `OdeSolution`. After the recording it acts as the one of the point at hand."""

    def __init__(
        self, call: Call, node: Node, plain: integrate.OdeSolution, start: Array, end: Array
    ) -> None:
        self._call, self._node, self._plain, self._ends = call, node, plain, (start, end)
        self._depth, self._readings = _depth(call.recording), 0

    def __call__(self, t: Array | float) -> object:
        call, problem, args = self._call, cast(Ivp, self._node.params), list(self._node.args)
        if not call.recording.open:
            return self._plain(t)
        times = call.floats(t)
        value = self._plain(values_of(times))
        args[END], args[TIMES] = node_of(self._ends[1]), node_of(times.reshape(-1))
        self._readings += 1
        is_repeated = self._readings > _FEW or _depth(call.recording) > self._depth
        states = states_at(replace(problem, is_repeated=is_repeated), problem.system, args)
        states = with_slope(states, states * np.nan) if problem.has_failed else states
        rows = call.traced(states, real_states(value.T, states.shape[1]), cast(Tracer, times).active)
        rows = joined(rows) if problem.method.is_complex else rows
        return rows.T.copy() if times.ndim else rows[0].copy()

    def __getattr__(self, name: str) -> object:
        if name.startswith("_"):
            raise AttributeError(name)
        found, recording = getattr(self._plain, name), self._call.recording
        if not recording.open:
            return found
        if name not in ("t_min", "t_max"):
            recording.refuse(
                f"reads {name} of a dense output, which cannot be followed", "Use the result's t."
            )
        return (np.minimum if name == "t_min" else np.maximum)(*self._ends)
