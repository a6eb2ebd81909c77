"""One operator on one recorded path through a function, in the forms in which it may have to run."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from .._util import collector
from .._util.cleanup import interruptible, isolated
from ..backend_kit.deriving import DerivingBackend
from ..ir.core import BOOL, Program, full
from ..ir.hints import Counted, Hint, counted
from ..ir.transforms.bounds import bounded, extents_of
from ..ir.transforms.freezing import frozen
from ..protocol import Backend, Function, Run
from ..trace import Trace
from . import registry
from .operations import LAYOUTS, LINEAR_OPERATORS, SECOND_ORDER, Operation, n_derivatives, parts_of
from .results import count, y_of
from .traits import Traits, hints_in_guards, may_make_nan, traits_of

_SHORT = 200  # operations that one call runs sooner than it finds loops in them


def _stand_in(leaf: object) -> object:
    return np.broadcast_to(np.zeros((), leaf.dtype), leaf.shape) if type(leaf) is np.ndarray else leaf


@dataclass(frozen=True)
class Target:
    """What is to be made of each recording of a function."""

    backend: Backend
    operation: Operation
    n_x: int
    has_aux: bool
    #: Whether first derivatives, too, are to tell when they lie on a kink.
    sees_kinks: bool
    #: As in `Function`.
    expected_calls: float | None = None

    @property
    def can_flag_nan(self) -> bool:
        """Whether the backend gives the derivative from one program, which can then look for NaN itself."""
        name, is_sparse = self.operation.name, self.operation.sparse is not False
        is_assembled = name in LINEAR_OPERATORS or (is_sparse and "m" in LAYOUTS[name])
        return isinstance(self.backend, DerivingBackend) and not is_assembled


class Path:
    """`run` gives the derivatives, the outputs, the counts of any `hints`, and whether the path holds.

    If it `flags_nan`, a flag comes before that last result.
    """

    run: Run

    def __init__(
        self, target: Target, trace: Trace, reused: bool, like: Path | None = None, recurs: bool = False
    ) -> None:
        """A trace that is kept has lost its conditions. A path `like` this one then tells of them.

        A function that `recurs` is recorded at every call, and the backend may know its program already.
        """
        self.target, self.reused, self.name = target, reused, target.operation.name
        self.identity, self.result, self.guarded = trace.path, trace.out_tree, trace.is_guarded
        self.y = y_of(trace.out_tree, target.has_aux)
        self.n_y = count(self.y)
        self.n_guards: int = like.n_guards if like else len(trace.conditions)
        #: Whether another path may give a result where this one does not hold.
        self.has_rivals: bool = like.has_rivals if like else trace.has_rivals
        is_long = trace.length > (collector.LONG if recurs else _SHORT)
        self._recorded = bounded(trace.recovered if reused or is_long else trace.real)
        self.program, self.hints, always = self._counted(trace)
        #: The hints that every call meets.
        self.always: frozenset[Hint] = like.always if like else always
        self.checks_nan = self.name != "value" and (not reused or may_make_nan(self._recorded, target.n_x))
        self.flags_nan = self.checks_nan and reused and target.can_flag_nan
        #: Whether every call has to ask the auditor, whatever its counts and its flag are.
        self.is_audited = bool(self.always or (self.checks_nan and not self.flags_nan))
        #: Where the counts are among the results, and their bytes if no hint is met.
        self.at_counts = -2 - self.flags_nan
        self.no_hints = None if self.always else bytes(8 * len(self.hints))
        #: A key that two paths share if their counts of hints can be compared.
        self.form = hash((self.hints, self.always, self.n_guards))
        self.trace = trace.bare() if reused else trace
        self._variants: dict[tuple[str, bool, bool], Run] = {}

    def _counted(self, trace: Trace) -> Counted:
        if self.name == "value":
            return Counted(self._recorded, (), frozenset())
        with_kinks = self.target.sees_kinks or self.name in SECOND_ORDER
        if not self.reused and trace.is_clear:
            found = Counted(self._recorded, (), frozenset())
        else:
            found = counted(self._recorded, self.target.n_x, self.n_y, with_kinks)
        return found._replace(always=found.always | hints_in_guards(trace)) if self.has_rivals else found

    def with_longer_loops(self, reused: bool) -> Path:
        """Return the same path, with room for the most iterations that its loops have been seen to need."""
        return Path(self.target, self.trace, reused, like=self)

    @cached_property
    def has_bounds(self) -> bool:
        return bool(extents_of(self.program))

    @cached_property
    def traits(self) -> Traits:
        return traits_of(self._recorded, self.target.n_x)

    def function(self, leaves: Sequence[Any]) -> Function:
        """Return the flat function that the backend gets."""
        forms = [(node.shape, node.dtype) for node in self.program.outputs[: self.n_y]]
        return Function(
            *(list(leaves), self.target.n_x, self.n_y, self.reused, self.program, self.trace.values),
            y_forms=forms,
            has_control_flow=self.trace.has_control_flow,
            flags_nan=self.flags_nan,
            expected_calls=self.target.expected_calls,
        )

    @isolated
    def _built(self, backend: Backend, operation: Operation, function: Function) -> Run:
        def build() -> Run:
            return operation.build(backend, function, self.y)

        is_long = self.trace.length > collector.LONG // 5  # the derivative has more nodes
        run = interruptible(lambda: collector.paused(build) if is_long else build())
        if function.reused:  # a backend may hold on to the function, which must not keep the user's arrays
            cast(list[object], function.examples)[:] = map(_stand_in, function.examples)
        return run

    def build(self, leaves: Sequence[Any]) -> Run:
        """Have the backend set `run` up. Unless the path is reused, that holds only at these leaves."""
        target, function = self.target, self.function(leaves)
        if self.guarded and not self.reused and self.trace.values:  # the guards hold where they were made
            outputs = *self.program.outputs[:-1], full((), True, BOOL)
            function = replace(function, program=Program(self.program.inputs, outputs))
        self.run = self.ordinary = self._built(target.backend, target.operation, function)
        if self.reused:
            self._variants[self.name, False, True] = self.run
        return self.run

    def variant(self, leaves: Sequence[Any], name: str, freezes: bool, compiles: bool = False) -> Run:
        """Return an operator that holds at any point of the path. Unless it is compiled, NumPy runs it.

        One that `freezes` keeps the entries that do not move with x away from infinite slopes.
        """
        known = self._variants
        if run := known.get((name, freezes, True)) or known.get((name, freezes, compiles)):
            return run
        function = replace(self.function(leaves), reused=True, known={})
        if freezes:  # which takes the core's rules, since they know the entries that are discarded
            function = replace(
                function, program=frozen(self.program, range(function.n_x)), has_control_flow=True
            )
        backend = self.target.backend if compiles else registry.backend("tape", compile=False)
        run = self._built(backend, replace(self.target.operation, name=name), function)
        return known.setdefault((name, freezes, compiles), run)

    def parts(self, name: str) -> list[tuple[str, slice]]:
        return parts_of(name, self.target.n_x, self.n_y)

    def n_derivatives(self, name: str) -> int:
        return n_derivatives(name, self.target.n_x, self.n_y)

    def y_in(self, results: Sequence[Any]) -> Sequence[Any]:
        start = self.n_derivatives(self.name)
        return results[start : start + self.n_y]

    def counts(self, results: Sequence[Any]) -> dict[Hint, int]:
        """Return how often a run has met each hint, for those that it has met."""
        counts = zip(self.hints, results[self.at_counts].tolist()) if self.hints else ()
        return dict.fromkeys(self.always, 1) | {hint: n for hint, n in counts if n}
