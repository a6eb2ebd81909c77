"""What root finders and minimisers share: a search that SciPy makes, and the equations that hold after it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeAlias, TypeVar, cast

import numpy as np

from ....ir.core import FLOAT64, Node, Program, descendants, placeholder
from ....ir.primitives import reductions as r
from ....ir.primitives import structure as s
from ....ir.solvers.callbacks import Array, Origin, filled
from ....ir.solvers.graphs import applied, flat, jacobian, program_of
from ....ir.solvers.implicit import Equations, solution
from ....ir.solvers.marks import is_root, with_slope, without_slope
from ....ir.solvers.native.brent import Bracketing
from ....ir.solvers.optimality import gradient_of
from ....ir.transforms.freezing import frozen
from ....sparse.graph import rows_of
from ....sparse.patterns import jacobian_pattern
from ....trace.subprogram import has_derivative
from ....trace.tracer import Tracer
from ....trace.values import is_traced
from .call import HOLDS, Call, forms_of
from .results import in_forms, leaves_of, rebuilt

T = TypeVar("T")

Derive: TypeAlias = Callable[[Program], Program]

_FEW = 8  # unknowns, up to which a Jacobian is taken as dense


def _jacobian_of(program: Program) -> Program:
    return program_of(program.inputs, lambda *args: [jacobian(program, args, 0)])


def _hessian_of(program: Program) -> Program:
    """Return the program for the Hessian of a weighted sum. The weights are its last input."""
    forms = *program.inputs, placeholder((program.outputs[0].size,), FLOAT64)
    total = program_of(forms, lambda *args: [r.sum_(flat(applied(program, args)[0]) * args[-1])])
    return _jacobian_of(gradient_of(total))


def _gradient_of_sum(program: Program) -> Program:
    return gradient_of(program_of(program.inputs, lambda *args: [r.sum_(applied(program, args)[0])]))


def _curvatures_of(program: Program) -> Program:
    return _gradient_of_sum(_gradient_of_sum(program))


@dataclass
class Functions:
    """The callbacks as SciPy takes them, by their position, and their exact derivatives."""

    origin: Origin
    programs: Sequence[Program]
    consts: Sequence[Array]

    def options(self, template: dict[str, object]) -> dict[str, object]:
        return cast("dict[str, object]", filled(template, self.consts))

    def _taking_any_shape(self, k: int, function: Callable[..., Array]) -> Callable[..., Array]:
        shape = self.programs[k].inputs[0].shape
        return lambda u, *more: function(np.asarray(u, float).reshape(shape)[()], *more)

    def value(self, k: int = 0) -> Callable[..., Array]:
        return self._taking_any_shape(k, self.origin.guarded(self.programs[k], self.consts))

    def _derivative(self, k: int, derive: Derive) -> Callable[..., Array]:
        run = self.origin.function(self.origin.shared((derive, own := self.programs[k]), lambda: derive(own)))
        check = self.origin.guarded(own, self.consts)

        def derivative(u: Array, *weights: Array) -> Array:
            check(u)
            return run(u, *self.consts, *[np.asarray(own, float).ravel() for own in weights])[0]

        return self._taking_any_shape(k, derivative)

    def jacobian(self, k: int = 0) -> Callable[..., Array]:
        return self._derivative(k, _jacobian_of)

    def hessian(self, k: int = 0) -> Callable[..., Array]:
        """It takes the point, and a weight for each entry of the result."""
        return self._derivative(k, _hessian_of)

    def gradient(self) -> Callable[..., Array]:
        """For a function that acts entry by entry, it gives the slope of each."""
        return self._derivative(0, _gradient_of_sum)

    def curvatures(self) -> Callable[..., Array]:
        """It gives the second derivatives of a function that acts entry by entry."""
        return self._derivative(0, _curvatures_of)


class Outcome(NamedTuple, Generic[T]):
    """What a run of SciPy has found."""

    solution: object
    success: object
    #: All else that the function may read.
    fields: T


@dataclass
class Search(Generic[T]):
    """The callbacks of a `call` have been recorded, all at one point. `run` has SciPy search with them."""

    call: Call
    run: Callable[[Functions], Outcome[T]]
    #: Gives the program for the equations from those of the callbacks.
    equations: Callable[[Sequence[Program]], Program] = lambda programs: programs[0]
    is_constrained: bool = False
    bracketing: Bracketing | None = None
    made_up: Outcome[T] | None = None
    #: What `record` leaves: the callbacks as derivatives take them, the solution, whether it was found, and
    #: the outcome at the point at hand.
    programs: list[Program] = field(init=False)
    unknowns: Node = field(init=False)
    success: Node = field(init=False)
    plain: Outcome[T] = field(init=False)

    def record(self) -> T:
        """Record the search, and return its fields with tracers."""
        call, run = self.call, self.run
        call.holed({"": call.floats(0)})  # a node needs some argument, even if nothing traced reaches it
        self.plain = call.solve(
            (), lambda consts: run(Functions(call.origin, call.programs, consts)), self.made_up
        )
        self.programs = list(map(self._frozen, call.programs))
        shape, equations = call.programs[0].inputs[0].shape, self.equations(self.programs)

        def again(problem: Equations, consts: Sequence[Array]) -> Sequence[Array]:
            outcome = run(Functions(problem.origin, problem.callbacks, consts))
            return in_forms(_values(outcome, shape), problem.forms)

        values = [*_values(self.plain, shape), HOLDS]
        problem = Equations(
            origin=call.origin,
            forms=forms_of(values),
            call=again,
            is_native=self.bracketing is not None,
            equations=equations,
            callbacks=tuple(call.programs),
            is_constrained=self.is_constrained,
            is_diagonal=not self.is_constrained and _is_diagonal(equations),
            bracketing=self.bracketing,
        )
        unknowns, self.success, *others = call.emit(solution(problem, call.consts), values)
        self.unknowns = call.with_hints(unknowns, call.programs[0], [unknowns])
        return rebuilt(call, self.plain.fields, iter(others), self.unknowns)

    def _frozen(self, program: Program) -> Program:
        """The equations have the slopes of a model, which must be finite at a dose or a time of zero."""
        call = self.call
        moving = [
            0,
            *[k for k, const in enumerate(call.consts, 1) if has_derivative(call.recording, [const])],
        ]
        if not any(map(is_root, descendants([program.inputs[k] for k in moving], program.outputs[:1]))):
            return program
        return call.origin.shared((frozen, program, *moving), lambda: frozen(program, moving))

    def solution(self) -> Array:
        """Return the solution, in the form that SciPy gives it."""
        value = cast(Array, self.plain.solution)
        return self.call.traced(s.reshape(self.unknowns, np.shape(value)), value)

    @property
    def arguments(self) -> list[Node]:
        return [self.unknowns, *self.call.consts]

    def at_solution(self, program: Program | int) -> Node:
        return applied(self.programs[program] if isinstance(program, int) else program, self.arguments)[0]

    def sloped(self, field: object, formula: Node) -> object:
        """Return a field with the derivative of a formula for it, if it is an array of that size."""
        own = cast(Tracer, field)
        if not (is_traced(field) and own.node.prim is without_slope and own.size == formula.size):
            return field
        return self.call.traced(with_slope(own.node.args[0], s.reshape(formula, own.shape)), own.value)


def _values(outcome: Outcome[T], shape: tuple[int, ...]) -> list[Array]:
    unknowns = np.array(outcome.solution, float).reshape(shape)
    is_found = np.resize(np.array(outcome.success, bool), shape)
    return [unknowns[()], is_found[()], *leaves_of(outcome.fields)]


def _is_diagonal(equations: Program) -> bool:
    if (n := equations.inputs[0].size) <= _FEW:
        return n == 1
    pattern = jacobian_pattern(equations, 1, 1)
    return bool(np.array_equal(rows_of(pattern), pattern.indices))
