"""The equations that a minimum solves: those of Karush, Kuhn and Tucker, for its active constraints."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import optimize

from ..core import FLOAT64, Node, Program, constant, like, placeholder
from ..primitives import elementwise as e
from ..primitives import linalg
from ..primitives import reductions as r
from ..primitives import structure as s
from ..primitives.opaque import opaque
from .callbacks import Array
from .graphs import applied, flat, jacobian, number, program_of, pulled

_NEAR = 0.1  # the distance, relative to the solution, within which a constraint may be active


def gradient_of(objective: Program) -> Program:
    """Return the program for the gradient of a program's first output in its first input."""
    return program_of(objective.inputs, lambda *args: pulled(objective, args, number(1), [0]))


def _active_sides(
    gradient: Array, hessian: Array, rows: Array, values: Array, lower: Array, upper: Array
) -> Array:
    """Return, for each bound and constraint, -1 if its lower side holds the minimum, 1 for its upper, or 0.

    Many methods stop a little short of a bound. So one counts as active if the step that its multiplier holds
    back is longer than the way to it.
    """
    n, sides = gradient.size, np.where(lower == upper, -1.0, 0.0)
    normals = np.vstack([np.eye(n), rows])
    lengths = np.linalg.norm(normals, axis=1)
    slacks = np.maximum(np.r_[values - lower, upper - values], 0) / np.tile(lengths, 2)
    scale = max(1.0, np.max(np.abs(values[:n])))
    near = np.flatnonzero(slacks <= _NEAR * scale)
    which, side = near % len(sides), np.where(near < len(sides), -1.0, 1.0)
    inwards = -(side / lengths[which])[:, None] * normals[which]
    if near.size and np.isfinite(inwards).all() and np.isfinite(gradient).all():
        # Among constraints that could each hold the minimum, the nearer ones are to do so.
        matrix, goal = (
            np.vstack([inwards.T, np.diag(slacks[near] / scale)]),
            np.r_[gradient, np.zeros(near.size)],
        )
        multipliers = optimize.nnls(matrix, goal, maxiter=100 * near.size)[0]
        curvatures = np.abs(np.sum(inwards @ np.nan_to_num(hessian) * inwards, axis=1))
        is_active = multipliers > curvatures * slacks[near]
        sides[which[is_active]] = side[is_active]
    return sides


def conditions_at(problem: Program, solution: Node, consts: Sequence[Node]) -> tuple[Program, list[Node]]:
    """Return the equations near a minimum, and their arguments there: the unknowns, and then the consts.

    `problem` takes the variables and the consts. It gives the objective, the constraints, and the lower and
    the upper limits of the variables and the constraints together. The unknowns end with the multipliers.
    """
    args, n = [solution, *consts], solution.size
    _, constraints, lower, upper = applied(problem, args)
    m, slope = constraints.size, gradient_of(problem)
    gradient, rows = applied(slope, args)[0], jacobian(problem, args, 0, 1)
    known = gradient, jacobian(slope, args, 0), rows, s.concat([solution, constraints]), lower, upper
    sides = opaque(_active_sides, known, (n + m,), FLOAT64)

    def gaps(u: Node, *given: Node) -> tuple[Node, Node, Node]:
        objective, constraints, lower, upper = applied(problem, [u, *given])
        is_active, values = e.not_equal(given[-1], 0), s.concat([u, constraints])
        return objective, is_active, e.where(is_active, values - e.where(given[-1] < 0, lower, upper), 0)

    def lagrangian(z: Node, *given: Node) -> Sequence[Node]:
        objective, _, gap = gaps(s.along(z, 0, range(n)), *given)
        return [objective + r.sum_(s.along(z * gap, 0, range(n, n + m))) if m else objective]

    def residual(z: Node, *given: Node) -> Sequence[Node]:
        _, is_active, gap = gaps(s.along(z, 0, range(n)), *given)
        free = s.along(applied(gradient_of(program_of(forms, lagrangian)), [z, *given])[0], 0, range(n))
        return [e.where(is_active, gap, s.concat([free, s.along(z, 0, range(n, n + m))]))]

    forms, unknowns = [placeholder((n + m,), FLOAT64), *consts, like(sides)], solution
    if m:
        unknowns = s.concat([solution, _multipliers(gradient, rows, e.not_equal(sides, 0))])
    return program_of(forms, residual), [unknowns, *consts, sides]


def _multipliers(gradient: Node, rows: Node, is_active: Node) -> Node:
    """Return the multipliers that cancel the gradient in the variables that are not at a bound."""
    m, n = rows.shape
    is_free, binds = ~s.along(is_active, 0, range(n)), s.along(is_active, 0, range(n, n + m))
    rows = e.where(s.broadcast(binds, (m, n), [1]) & s.broadcast(is_free, (m, n), [0]), rows, 0)
    idle = e.where(s.broadcast(binds, (m, m), [1]), 0, constant(np.eye(m)))
    column = s.reshape(e.where(is_free, gradient, 0), (n, 1))
    return -flat(linalg.solve(rows @ s.swap_last(rows) + idle, rows @ column))
