"""The bounds and the constraints of a minimiser, in the several forms that SciPy takes."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias, cast

import numpy as np
from scipy import optimize, sparse

from ....ir.core import FLOAT64, Node, Program, full
from ....ir.primitives import structure as s
from ....ir.solvers.callbacks import Array
from ....ir.solvers.graphs import applied, program_of
from ....trace import invoke
from ....trace.hooks.compiled import Function
from ....trace.instrument import HOOKS
from .call import Call
from .search import Functions

#: Makes a constraint for SciPy.
Described: TypeAlias = Callable[[Functions], object]


def bounds_of(call: Call, bounds: object, size: int, are_pairs: bool) -> tuple[Array, Array]:
    """Return the lower and the upper bounds, from a `Bounds`, a pair for each variable, or one pair."""
    ends: Sequence[object] = -np.inf, np.inf
    if isinstance(bounds, optimize.Bounds):
        ends = HOOKS.attribute(bounds, "lb"), HOOKS.attribute(bounds, "ub")
    elif bounds is not None and are_pairs:
        pairs = [tuple(pair) for pair in cast("Sequence[Sequence[object]]", bounds)]
        ends = [
            [call.scalar(end if pair[k] is None else pair[k]) for pair in pairs] for k, end in enumerate(ends)
        ]
    elif bounds is not None:
        ends = cast("Sequence[object]", bounds)
    lower, upper = (call.broadcast(end, (size,)) for end in ends)
    return lower, upper


class Limits:
    """Records all that limits a minimum as callbacks, each of which gives some values and their two ends."""

    def __init__(self, call: Call, start: Array, bounds: tuple[Array, Array] | None) -> None:
        self.call, self.start = call, start
        self._bounds = None if bounds is None else call.callback(lambda u: [u, *bounds], start)
        self._others: list[int] = []

    @property
    def are_absent(self) -> bool:
        return self._bounds is None and not self._others

    def _recorded(self, function: Callable[[Array], object], *ends: object) -> int:
        call = self.call

        def with_ends(u: Array) -> list[Array]:
            values = call.floats(function(u)).reshape(-1)
            return [values, *[call.broadcast(end, values.shape) for end in ends]]

        self._others.append(call.callback(with_ends, self.start))
        return self._others[-1]

    def _from_dict(self, given: Mapping[str, object]) -> Described:
        kind, args = str(given["type"]), cast("Sequence[object]", given.get("args", ()))
        k = self._recorded(lambda u: invoke(given["fun"], u, *args), 0, 0 if kind.lower() == "eq" else np.inf)
        has_jac = given.get("jac") is not None

        def described(functions: Functions) -> object:
            return {
                "type": kind,
                "fun": functions.value(k),
                **({"jac": functions.jacobian(k)} if has_jac else {}),
            }

        return described

    def _from_object(self, given: object) -> Described:
        own = {name: HOOKS.attribute(given, name) for name in ("lb", "ub", "keep_feasible")}
        if isinstance(given, optimize.LinearConstraint):
            rows = HOOKS.attribute(given, "A")
            matrix = self.call.floats(
                cast("sparse.csr_array", rows).toarray() if sparse.issparse(rows) else rows
            )
            self._recorded(lambda u: matrix @ u, own["lb"], own["ub"])
            holed = self.call.holed({"A": matrix, **own})
            return lambda functions: cast(Function, optimize.LinearConstraint)(**functions.options(holed))
        fun, *slopes = (HOOKS.attribute(given, name) for name in ("fun", "jac", "hess"))
        k, holed = self._recorded(lambda u: invoke(fun, u), own["lb"], own["ub"]), self.call.holed(own)
        jac, hess = (None if callable(slope) else slope for slope in slopes)
        return lambda functions: cast(Function, optimize.NonlinearConstraint)(
            functions.value(k),
            jac=jac or functions.jacobian(k),
            hess=copy.deepcopy(hess) or functions.hessian(k),
            **functions.options(holed),
        )

    def record(self, constraints: object, are_heeded: bool) -> list[Described]:
        """Record the constraints of `minimize`. Some methods only warn that they ignore them."""
        given = (
            constraints
            if isinstance(constraints, list | tuple)
            else [constraints] * (constraints is not None)
        )
        found = [self._from_dict(own) if isinstance(own, dict) else self._from_object(own) for own in given]
        self._others = self._others if are_heeded else []
        return found

    def problem(self, programs: Sequence[Program], objective: int) -> Program:
        """Return the program that `conditions_at` takes."""

        def build(*args: Node) -> list[Node]:
            parts = [[applied(programs[k + side], args)[0] for side in range(3)] for k in self._others]
            ends = [full(args[0].shape, end, FLOAT64) for end in (-np.inf, np.inf)]
            if self._bounds is not None:
                ends = [applied(programs[self._bounds + side], args)[0] for side in (1, 2)]
            values = s.concat([full((0,), 0, FLOAT64), *[part[0] for part in parts]])
            limits = [s.concat([end, *[part[side] for part in parts]]) for side, end in enumerate(ends, 1)]
            return [applied(programs[objective], args)[0], values, *limits]

        return program_of(programs[0].inputs, build)
