"""One operator on one recorded path through a function, in the forms in which it may have to run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from .._util import collector
from .._util.cleanup import interruptible, isolated
from ..backend_kit.deriving import DerivingBackend
from ..ir.core import Linear, Primitive, Program, constant, uniform
from ..ir.higher_order import every_node
from ..ir.hints import Counted, Hint, Kind, counted
from ..ir.primitives import elementwise as e
from ..ir.primitives.external import external
from ..ir.primitives.products import matmul
from ..ir.transforms.bounds import bounded, extents_of
from ..ir.transforms.freezing import frozen
from ..protocol import Backend, Function, Run
from ..protocol.stages import lines_of
from ..trace import Trace
from ..trace.conditions import UNGUARDED
from . import registry
from .operations import LAYOUTS, LINEAR_OPERATORS, Operation
from .results import count, y_of

_SHORT = 200  # operations that one call runs sooner than it finds loops in them
_MANY_GUARDS = 8  # of one line, from which they may be the steps of a search
_ROUNDING = {e.floor, e.ceil, e.trunc, e.rint, e.floor_divide, e.remainder, e.fmod}
_TAME = {e.add, e.subtract, e.multiply, e.negative, e.square, e.sin, e.cos, e.tanh, matmul}


@dataclass(frozen=True)
class Target:
    """What is to be made of each recording of a function."""

    backend: Backend
    operation: Operation
    n_x: int
    has_aux: bool


def _may_make_nan(program: Program, n_x: int) -> bool:
    """Tell whether a derivative could be NaN where the value is finite."""
    for node in every_node(program):
        if node.prim is constant:
            if node.dtype.kind == "f" and not np.isfinite(node.params).all():
                return True
        elif node.args and node.prim not in _TAME and not isinstance(node.prim, Linear):
            exponent = uniform(node.args[1]) if node.prim is e.power else None
            if exponent is None or exponent not in range(1, 10):
                return True
    return any(node.shape and node.dtype.kind == "f" for node in program.inputs[n_x:])


def _hints_in_guards(trace: Trace) -> set[Hint]:
    """Return the hints that no operation shows, since the function has decided on plain values."""
    decisions = Counter(c.site for c in trace.conditions if not c.only_raises)
    found = {
        Hint(Kind.SEARCH, line) for line in lines_of(s for s, n in decisions.items() if n >= _MANY_GUARDS)
    }
    if trace.uncacheable:  # as where it catches a division by zero, and returns the limit
        lines = lines_of(c.site for c in trace.conditions if c.reason == UNGUARDED)
        found.add(Hint(Kind.SHORTCUT, next(iter(lines), None)))
    return found


class Path:
    """`run` gives the derivatives, the outputs, the counts of any `hints`, and whether the path holds.

    If it `flags_nan`, a flag comes before that last result.
    """

    def __init__(self, target: Target, trace: Trace, reused: bool) -> None:
        self.target, self.reused, operation = target, reused, target.operation
        self.name, self.n_guards = operation.name, len(trace.conditions)
        self.identity, self.result, self.guarded = trace.path, trace.out_tree, trace.is_guarded
        self.y = y_of(trace.out_tree, target.has_aux)
        #: Whether another path may give a result where this one does not hold.
        self.has_rivals = bool(trace.uncacheable) or not all(c.only_raises for c in trace.conditions)
        self.program = bounded(trace.recovered if reused or trace.length > _SHORT else trace.program)
        self.hints, self.always, self.checks_nan = (), frozenset(), False
        if operation.name != "value":
            self.program, self.hints, self.always = self._counted(trace)
            self.checks_nan = not reused or _may_make_nan(self.program, target.n_x)
        is_one_program = operation.name not in LINEAR_OPERATORS and not (
            operation.sparse is not False and "m" in LAYOUTS[operation.name]
        )
        self.flags_nan = (
            self.checks_nan and reused and is_one_program and isinstance(target.backend, DerivingBackend)
        )
        #: Whether only the auditor can tell if its results are sound.
        self.is_audited = bool(self.hints or self.always or (self.checks_nan and not self.flags_nan))
        #: The bytes of its counts where it meets no hint, and what tells its hints from those of other paths.
        self.no_hints = None if self.always else bytes(8 * len(self.hints))
        self.form = hash((self.hints, self.always, self.n_guards))
        self.has_shortcuts = any(hint.kind in (Kind.SHORTCUT, Kind.LOOP) for hint in self.hints)
        self.trace = trace.bare() if reused else trace
        self._variants: dict[tuple[str, bool, bool], Run] = {}

    def with_longer_loops(self, reused: bool) -> Path:
        """Return the same path, with room for the most iterations that its loops have been seen to need."""
        path = Path(self.target, self.trace, reused)
        path.has_rivals, path.always, path.n_guards = self.has_rivals, self.always, self.n_guards
        return path

    @cached_property
    def has_bounds(self) -> bool:
        return bool(extents_of(self.program))

    def _counted(self, trace: Trace) -> Counted:
        found = counted(self.program, self.target.n_x, count(self.y))
        return found._replace(always=found.always | _hints_in_guards(trace)) if self.has_rivals else found

    def function(self, leaves: Sequence[Any]) -> Function:
        """Return the flat function that the backend gets."""
        forms = [(node.shape, node.dtype) for node in self.program.outputs[: count(self.y)]]
        return Function(
            *(leaves, self.target.n_x, len(forms), self.reused, self.program, self.trace.values),
            y_forms=forms,
            has_control_flow=self.trace.has_control_flow,
            flags_nan=self.flags_nan,
        )

    @isolated
    def _built(self, backend: Backend, operation: Operation, function: Function) -> Run:
        def build() -> Run:
            return operation.build(backend, function, self.y)

        return interruptible(
            lambda: collector.paused(build) if self.trace.length > collector.LONG else build()
        )

    def build(self, leaves: Sequence[Any]) -> Run:
        """Have the backend set `run` up. Unless the path is reused, that holds only at these leaves."""
        self.run = self.ordinary = self._built(
            self.target.backend, self.target.operation, self.function(leaves)
        )
        if self.reused:
            self._variants[self.target.operation.name, False, True] = self.run
        return self.run

    def variant(self, leaves: Sequence[Any], name: str, freezes: bool, compiles: bool = False) -> Run:
        """Return an operator that holds at any point of the path. It runs on NumPy, unless it is compiled.

        One that `freezes` keeps the entries that do not move with x away from infinite slopes.
        """
        if run := self._variants.get((name, freezes, True)) or (
            not compiles and self._variants.get((name, freezes, False))
        ):
            return run
        function = replace(self.function(leaves), reused=True, known={})
        if freezes:  # which takes the core's rules, since they know the entries that are discarded
            function = replace(function, program=frozen(self.program, function.n_x), has_control_flow=True)
        backend = self.target.backend if compiles else registry.backend("tape", compile=False)
        run = self._built(backend, replace(self.target.operation, name=name), function)
        return self._variants.setdefault((name, freezes, compiles), run)

    def parts(self, name: str) -> list[tuple[str, slice]]:
        """Return the kind of each derivative among an operator's results, highest first, and where it lies."""
        parts, start = [], 0
        for kind in LAYOUTS[name]:
            stop = start + {"x": self.target.n_x, "y": count(self.y), "m": 1}[kind]
            parts.append((kind, slice(start, stop)))
            start = stop
        return parts

    def counts(self, results: Sequence[Any]) -> dict[Hint, int]:
        """Return how often a run has met each hint, for those that it has met."""
        counts = zip(self.hints, results[-2 - self.flags_nan].tolist()) if self.hints else ()
        return dict.fromkeys(self.always, 1) | {hint: n for hint, n in counts if n}

    @cached_property
    def _primitives(self) -> set[Primitive]:
        return {node.prim for node in every_node(self.program)}

    @property
    def calls_steps(self) -> bool:
        return external in self._primitives

    @property
    def has_chosen_slopes(self) -> bool:
        """Whether the user has given some step a slope, which the values need not have."""
        return self.calls_steps or e.stop_gradient in self._primitives

    @property
    def rounds(self) -> bool:
        return not self._primitives.isdisjoint(_ROUNDING) or any(
            node.prim is e.cast and (node.args[0].dtype.kind, node.dtype.kind) == ("f", "i")
            for node in every_node(self.program)
        )

    @property
    def has_inner_derivative(self) -> bool:
        return e.alias in self._primitives

    @cached_property
    def eps(self) -> float:
        """The precision of its least precise numbers."""
        dtypes = {
            node.dtype
            for node in [*self.program.inputs[: self.target.n_x], *every_node(self.program)]
            if node.prim is not constant
        }
        return max(float(np.finfo(dtype).eps) for dtype in dtypes if dtype.kind == "f")
