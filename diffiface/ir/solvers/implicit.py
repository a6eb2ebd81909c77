"""The primitive for roots and minima, whose derivative comes from the equations that hold there.

It takes only the consts. SciPy's start is among them, and has no derivative.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Self, cast

import numpy as np

from ..core import FLOAT64, Node, Program, constant, full, item
from ..higher_order import every_node
from ..primitives import elementwise as e
from ..primitives import linalg
from ..primitives import reductions as r
from ..primitives import structure as s
from .callbacks import filled
from .graphs import TRUE, applied, flat, is_finite, jacobian, largest, number, pushed, spread
from .native.brent import Bracketing, root_of
from .optimality import conditions_at
from .solver import Attempt, Problem, Solver

_PROBE = 1e-7  # of the solution: how close to a double root the residual may round to zero
_TINY = 1e-12  # of the solution
_ROUGHNESS = 1e-3  # of the solution: how far the steps of an inner solver may displace it
_MOST_CHANGE = 0.07  # of the Jacobian, within the distance by which the solution is in doubt
_MOST_GAIN = 1e12


@dataclass(frozen=True, kw_only=True)
class Equations(Problem):
    """The results are the solution, whether each entry of it was found, and then the other fields."""

    #: From the unknowns and the consts to the residuals. For a constrained minimum, see `conditions_at`.
    equations: Program
    #: What SciPy calls.
    callbacks: tuple[Program, ...]
    is_constrained: bool = False
    #: Whether each equation has only its own unknown.
    is_diagonal: bool = False
    bracketing: Bracketing | None = None

    @property
    def programs(self) -> Sequence[Program]:
        return [self.equations, *self.callbacks]

    def with_programs(self, programs: Sequence[Program]) -> Self:
        return replace(self, equations=programs[0], callbacks=tuple(programs[1:]))


class _Inverse:
    """The inverse of the Jacobian of some equations, of which the first `n` unknowns are the solution."""

    def __init__(self, equations: Program, args: Sequence[Node], n: int, is_diagonal: bool) -> None:
        self.equations, self.args, self.n, self.is_diagonal = equations, args, n, is_diagonal
        if is_diagonal:
            self.matrix = 1 / pushed(equations, args, {0: full(args[0].shape, 1, FLOAT64)})
        else:
            self.jacobian = jacobian(equations, args, 0)
            self.matrix = linalg.inv(self.jacobian)

    def times(self, vector: Node, matrix: Node | None = None) -> Node:
        matrix = matrix or self.matrix
        return matrix * vector if self.is_diagonal else flat(matrix @ s.reshape(vector, (vector.size, 1)))

    def _size(self, vector: Node) -> Node:
        return e.absolute(vector) if self.is_diagonal else largest(s.along(vector, 0, range(self.n)))

    def _weakest(self) -> Node:
        """Return about the direction that the equations hold least firmly, as long as the solution."""
        z = self.args[0]
        if self.is_diagonal:
            return z
        signs = constant(np.random.default_rng(0).uniform(0.5, 1, z.size) * (-1.0) ** np.arange(z.size))
        direction = self.times(signs * self.times(e.absolute(z), e.absolute(self.jacobian)))
        shares = e.where(e.equal(z, 0), 0, direction / z)
        return direction * spread(e.where(largest(shares) > 0, 1 / largest(shares), 0), z)

    def _newton(self, z: Node) -> Node:
        return -self.times(applied(self.equations, [z, *self.args[1:]])[0])

    def _is_slight(self, change: Node, way: Node) -> Node:
        """Each unknown counts in its own scale, so that a large one does not hide the others."""
        z = self.args[0]
        scales = 1.0 if self.is_diagonal else e.absolute(z) + spread(1e-6 * self._size(z) + 1e-100, z)
        return self._size(change / scales) <= _MOST_CHANGE * self._size(way / scales)

    def _is_steady(self, offset: Node, way: Node) -> Node:
        """Tell whether the slope along a way is about the same at an offset from the solution."""
        slope = pushed(self.equations, [self.args[0] + offset, *self.args[1:]], {0: way})
        return self._is_slight(self.times(slope) - way, way)

    def is_regular(self) -> Node:
        """Tell whether a simple root lies at the solution, or one step of Newton's method from it.

        No solver gets exactly to a double root, where the Jacobian is singular, so its size tells nothing.
        But it changes by a large share between the two. At a pole or a jump, that step leads to no root.
        """
        z, weakest = self.args[0], self._weakest()
        step, probe, tiny = self._newton(z), _PROBE * weakest, _TINY * weakest
        half, left = 0.5 * step, self._newton(z + step)
        # One side may lie beyond a kink.
        is_steady = self._is_steady(half + probe, step + probe) | self._is_steady(half - probe, step + probe)
        # An unknown with a large offset, such as a date, bends within the probe. Then rounding must not show.
        is_sharp = self._is_slight(left - self._newton(z + step + tiny) - tiny, tiny) & (self._size(tiny) > 0)
        is_steady = is_steady | (is_sharp & self._is_steady(half + tiny, step + tiny))
        is_rough = any(isinstance(node.prim, Solver) for node in every_node(self.equations))
        noise = (_ROUGHNESS if is_rough else _PROBE) * self._size(z) + 1e-9
        is_root = (self._size(step) <= noise) | (self._size(left) <= 0.5 * self._size(step))
        if self.is_diagonal:
            return is_steady & is_root & is_finite(self.matrix)
        gain = r.sum_(
            e.absolute(s.swap_last(self.matrix) * self.jacobian)
        )  # which no choice of units changes
        return is_steady & is_root & (gain < _MOST_GAIN)


class _Solution(Solver):
    def jvp(self, node: Node, tangents: Sequence[Node | None]) -> list[Node | None]:
        problem: Equations = node.params
        solution, is_found = item(node, 0), item(node, 1)
        equations, args = problem.equations, [solution, *node.args]
        if problem.is_constrained:
            equations, args = conditions_at(equations, solution, node.args)
        moves = {1 + k: tangent for k, tangent in enumerate(tangents) if tangent}
        inverse = _Inverse(equations, args, solution.size, problem.is_diagonal)
        is_sound = inverse.is_regular() & (is_found if problem.is_diagonal else r.all_(is_found))
        change = -inverse.times(pushed(equations, args, moves))
        change = s.along(change, 0, range(solution.size)) if problem.is_constrained else change
        # It is NaN also in what the equations have no slope in, such as the start or the place of a jump.
        anything = functools.reduce(e.add, [r.sum_(e.cast(tangent, FLOAT64)) for tangent in moves.values()])
        change = e.where(spread(is_sound, change), change, spread(anything * np.nan, change))
        return [change, *[None] * (len(problem.forms) - 1)]

    def native_key(self, node: Node) -> Hashable:
        return node.params.callbacks, node.params.bracketing

    def native(self, node: Node) -> Attempt:
        problem: Equations = node.params
        assert problem.bracketing is not None
        ends = cast("Sequence[Node | float]", filled(problem.bracketing.ends, node.args))
        low, high = (s.reshape(flat(end), ()) if isinstance(end, Node) else number(end) for end in ends)
        root, iterations, is_done = root_of(
            lambda u: applied(problem.callbacks[0], [u, *node.args]), low, high, problem.bracketing
        )
        return [root, TRUE, iterations, iterations + 1, TRUE], is_done


solution = _Solution("solution")
