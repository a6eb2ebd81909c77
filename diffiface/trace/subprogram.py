"""Recording a callback once, as a program that a solver can call at any point.

The callback runs on new inputs, with guards of its own. Whatever traced values it reads from outside become
further inputs, the *consts*. If a guard fails during the solve, the callback is recorded again at that point,
and the program chooses between the paths.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from ..ir.core import BOOL, Node, Program, ancestors, constant, descendants, like, placeholder, uniform
from ..ir.derivatives import carries_derivative
from ..ir.loops import recover_loops
from ..ir.pairs import split
from ..ir.primitives import elementwise as e
from ..ir.primitives import structure as s
from ..ir.primitives.reductions import all_
from ..ir.transforms.branches import where_all
from ..ir.transforms.simplify import simplify
from ..ir.transforms.trim import trim
from .conditions import Condition
from .flow.stretch import conjunction
from .recording import Recording
from .tracer import Tracer
from .values import trace

_MOST_PATHS = 16
_ONE_PATH = "Keep its shapes fixed, as np.where(mask, values, 0) and np.searchsorted do."
_LONG = 200  # nodes, from which a callback may hold unrolled loops
_PLAIN = 0, 1, math.inf, -math.inf  # numbers that are part of a formula, and hardly data
#: What stays in a callback although it is the same at each call: as a const it would only be larger.
_KEPT = {s.broadcast, s.reshape, s.transpose, s.concat, s.embed}


class _Path(NamedTuple):
    inputs: tuple[Node, ...]
    #: The last is whether its guards hold.
    outputs: tuple[Node, ...]
    values: list[np.ndarray]
    conditions: list[Condition]


class Subprogram:
    """A function from tracers to tracers, recorded at the `point` and at any others that it needs."""

    def __init__(
        self,
        recording: Recording,
        name: str,
        function: Callable[..., Sequence[Tracer]],
        point: Sequence[np.ndarray | float],
    ) -> None:
        self.recording, self.name, self._function = recording, name, function
        #: The nodes that it has made have higher numbers than this.
        self.start = placeholder((), BOOL).number
        self._has_general_path = False
        self._are_python = [type(value) is float for value in point]
        path = self._steady_path(point)
        self.inputs, self.outputs, self.conditions = path.inputs, path.outputs, path.conditions
        self._n_paths, self._first = 1, (point, path)

    def _path(self, point: Sequence[np.ndarray | float]) -> _Path:
        recording, flow = self.recording, self.recording.flow
        outer = recording.guards, recording.premises, recording.conditions, flow.deferred
        recording.guards, recording.premises, recording.conditions, flow.deferred = [], [[]], [], []
        inputs, pinned = (
            [placeholder(np.shape(value), np.result_type(value)) for value in point],
            len(recording.pinned),
        )
        flow.depth += 1
        unguarded, recording.uncacheable = recording.uncacheable, ""
        try:
            given = [
                trace(recording, node, np.copy(v) if node.shape else v, True)
                for node, v in zip(inputs, point)
            ]
            results = self._function(*given)
            outputs, values = (
                [result.node for result in results],
                [np.array(result.value) for result in results],
            )
            recording.keep_deferred_guards()
            # No guard tells where an exception is caught. Such a path may serve where the others end, since
            # a plain call then checks each point, but it must not hide them.
            self._has_general_path = self._has_general_path or not recording.uncacheable
            if not self._has_general_path:
                recording.guards += [all_(e.equal(a, constant(np.asarray(v)))) for a, v in zip(inputs, point)]
            return _Path(
                tuple(inputs), (*outputs, conjunction(recording.guards)), values, recording.conditions
            )
        finally:
            flow.depth -= 1
            recording.uncacheable = unguarded or recording.uncacheable
            recording.guards, recording.premises, recording.conditions, flow.deferred = outer
            while len(recording.pinned) > pinned:
                recording.pinned.popitem()

    def _steady_path(self, point: Sequence[np.ndarray | float]) -> _Path:
        """Run the callback twice. What the first run leaves behind must not matter to the second."""
        first = self._path(point)
        return self._repeated(point, first)

    def _repeated(self, point: Sequence[np.ndarray | float], first: _Path) -> _Path:
        second = self._path(point)
        is_same = all(np.array_equal(a, b, equal_nan=True) for a, b in zip(first.values, second.values))
        if not is_same or not set(first.inputs).isdisjoint(ancestors(second.outputs, self._is_old)):
            self.recording.refuse(
                f"gives {self.name} a function whose result depends on its earlier calls or on random "
                "numbers, so there is no solution to differentiate",
                "Make what it remembers a part of the state, or end the solve by an event where it changes.",
            )
        return second

    def _is_old(self, node: Node) -> bool:
        return node.number < self.start

    def add_path(self, point: Sequence[np.ndarray]) -> None:
        """Record it at a point where the guards of all its paths fail."""
        path = self._steady_path(
            [float(v) if is_python else v for is_python, v in zip(self._are_python, point)]
        )
        self._repeated(*self._first)
        self._n_paths += 1
        forms = [[(y.shape, y.dtype) for y in outputs] for outputs in (path.outputs, self.outputs)]
        if self._n_paths > _MOST_PATHS or forms[0] != forms[1]:
            cause = next((c for c in path.conditions if not c.only_raises), None)
            why = f", since {cause.site} {cause.reason}" if cause else ""
            self.recording.refuse(f"gives {self.name} a function that takes ever new paths{why}", _ONE_PATH)
        *others, holds = (
            Program(path.inputs, path.outputs).replacing(dict(zip(path.inputs, self.inputs))).outputs
        )
        *known, has_held = self.outputs
        self.outputs = *[where_all(has_held, a, b) for a, b in zip(known, others)], has_held | holds
        self.conditions = [*self.conditions, *path.conditions]


def closed(
    subprograms: Sequence[Subprogram], given: Sequence[Node], lifts_numbers: bool
) -> tuple[list[Program], list[Node]]:
    """Return a program for each output of some callbacks, and the consts that all take after their inputs.

    The consts begin with the `given` ones. Each program also gives whether its callback's guards hold. If it
    `lifts_numbers`, plain floats become consts too, so that callbacks which differ only in those look alike.
    """
    consts, inner = list(given), [like(node) for node in given]
    known: dict[Hashable, Node] = {}

    def const(node: Node) -> Node:
        if node.dtype.kind == "c":
            return known.get(node) or known.setdefault(
                node, e.complex_(const(e.real(node)), const(e.imag(node)))
            )
        key = (node.args, node.params) if node.prim is s.slice_ else node
        if key not in known:
            known[key] = like(node)
            consts.append(node)
            inner.append(known[key])
        return known[key]

    bodies = []
    for own in subprograms:
        varying, new = {*own.inputs, *descendants(own.inputs, own.outputs)}, dict[Node, Node]()
        for node in ancestors(own.outputs, functools.partial(_is_const, varying, own.start)):
            args = [new.get(a) or const(a) for a in node.args]
            for k, a in enumerate(node.args if lifts_numbers and node.prim is not e.power else ()):
                if a.prim is constant and a.dtype.kind == "f" and uniform(a) not in _PLAIN:
                    args[k] = (
                        const(a) if uniform(a) is None else s.broadcast_to(const(constant(a.params)), a.shape)
                    )
            new[node] = node.with_args(args) if args else node
        *outputs, holds = [new.get(y) or const(y) for y in own.outputs]
        bodies += [(own.inputs, (y, holds)) for y in outputs]
    return [_tidied(Program((*inputs, *inner), outputs)) for inputs, outputs in bodies], consts


def _is_const(varying: set[Node], start: int, node: Node) -> bool:
    """Tell whether a node is to be computed once, outside the callback.

    So a decision on x alone shows in the function's own program, and a few entries of x do not count as all.
    """
    if node in varying or node.prim is constant or node.prim is s.broadcast:
        return False
    is_cheap = node.dtype.kind in "fc" and (node.prim in _KEPT or isinstance(node.prim, e.Elementwise))
    return node.number < start or not is_cheap


def _tidied(program: Program) -> Program:
    return trim(simplify(split(recover_loops(trim(program)) if len(program.nodes) > _LONG else program)))


def has_derivative(recording: Recording, nodes: Sequence[Node]) -> bool:
    """Tell whether any of some nodes may carry a derivative."""
    known = recording.activity
    for node in ancestors(nodes, known.__contains__):
        is_input = node.prim is placeholder and node.dtype.kind in "fc"
        known[node] = is_input or (carries_derivative(node) and any([known[a] for a in node.args]))
    return any(known[node] for node in nodes)
