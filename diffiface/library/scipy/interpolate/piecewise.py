"""The kernels of `PPoly` and `BPoly`. A table of coefficients has the axes power, piece and curve."""

from __future__ import annotations

import math
from typing import cast

from ...._util.libraries import np, tolerant
from ....trace.dispatch import implements
from ....trace.values import static, values_of
from ..kernels import Array, agreeing, fills, lifted
from .basis import picked
from .roots import located, refined

kernels = tolerant("scipy.interpolate._ppoly")


def _pieces(knots: Array, x: Array) -> tuple[Array, Array]:
    """Return the piece that each point lies in or is nearest to, and whether it lies between the ends."""
    knots, x = (knots, x) if knots[-1] >= knots[0] else (-knots, -x)
    return np.searchsorted(knots[1:-1], x, "right"), (x >= knots[0]) & (x <= knots[-1])


def _horner(rows: list[Array], offset: Array, nu: int) -> Array:
    """Evaluate a derivative of polynomials, given their coefficients with the highest power first."""
    degree = len(rows) - 1
    values = rows[0] * math.perm(degree, nu)
    for k in range(1, degree + 1 - nu):
        values = values * offset + rows[k] * math.perm(degree - k, nu)
    return values if nu < degree else np.where(offset == offset, values, math.nan)


def _in_pieces(table: Array, knots: Array, piece: Array, x: Array, nu: int) -> Array:
    return _horner([picked(row, piece) for row in table], (x - picked(knots, piece))[:, None], nu)


def _unless_outside(values: Array, is_inside: Array, extrapolate: object) -> Array:
    return values if extrapolate else np.where(is_inside[:, None], values, math.nan)


@fills(kernels.evaluate, 5)
def _evaluate(table: Array, knots: Array, x: Array, nu: int, extrapolate: object, out: Array) -> Array:
    piece, is_inside = _pieces(knots, x)
    return _unless_outside(_in_pieces(table, knots, piece, x, static(nu)), is_inside, extrapolate)


@fills(kernels.evaluate_bernstein, 5)
def _bernstein(table: Array, knots: Array, x: Array, nu: int, extrapolate: object, out: Array) -> Array:
    """De Casteljau's steps, of which the first take differences for a derivative."""
    (piece, is_inside), nu = _pieces(knots, x), static(nu)
    start, length = (picked(own, piece)[:, None] for own in (knots, np.diff(knots)))
    rows, share = [picked(row, piece) for row in table], (x[:, None] - start) / length
    for level in range(len(table) - 1):
        steps = list(map(np.subtract, rows[1:], rows))
        rows = [
            len(steps) * step / length if level < nu else row + share * step for row, step in zip(rows, steps)
        ]
    return _unless_outside(rows[0] * (nu < len(table)), is_inside, extrapolate)


@fills(kernels.fix_continuity, 0)
def _joined(table: Array, knots: Array, order: int) -> Array:
    """Choose the lowest coefficients such that each piece begins as the one before it ends."""
    rows, lengths = list(table), np.diff(knots)[:-1, None]
    for nu in reversed(range(order + 1)):
        row = len(rows) - 1 - nu
        gains = _horner([*[own[:-1] for own in rows[:row]], *[0 * rows[row][:-1]] * (nu + 1)], lengths, nu)
        rows[row] = np.cumsum(np.concatenate([rows[row][:1], gains / math.factorial(nu)]), 0)
    return np.stack(rows)


@fills(kernels.integrate, 5, "out")
def _integrate(table: Array, knots: Array, low: float, high: float, extrapolate: object, out: Array) -> Array:
    raised = np.concatenate([table / np.arange(len(table), 0, -1)[:, None, None], np.zeros(table[:1].shape)])
    ends = _evaluate(
        _joined(raised, knots, 0), knots, np.stack([low, high]).astype(float), 0, extrapolate, out
    )
    return cast(Array, ends[1] - ends[0])


def _of_one_curve(table: Array, knots: Array, level: Array, options: tuple[object, ...], count: int) -> Array:
    def find(table: Array, knots: Array, level: Array) -> Array:
        (found,) = kernels.real_roots(np.array(table, order="C"), np.array(knots), float(level), *options)
        return cast(Array, found)

    def miss(x: Array, nu: int) -> Array:
        values = _in_pieces(table, knots, piece, x, nu)[:, 0]
        return np.where(is_jump, 1, values) if nu else values - level

    roots = located(find, count, table, knots, level)
    piece = _pieces(knots, roots)[0]
    # The sign may change at a knot. Far from one, a root is as inexact as the terms of its piece are large.
    is_jump = (roots == picked(knots, piece)) & (
        abs(miss(roots, 0)) > 1e-9 * (np.max(abs(table[-1])) + abs(level))
    )
    return np.where(is_jump, picked(knots, piece), refined(roots, miss))


@implements(kernels.real_roots, exact=True)
def _real_roots(table: Array, knots: Array, level: float, *options: object) -> list[Array]:
    expected = kernels.real_roots(*values_of((table, knots, level)), *options)
    table, knots, height = map(lifted, (table, knots, level))
    with np.errstate(all="ignore"):
        return [
            agreeing(_of_one_curve(table[..., k : k + 1], knots, height, options, len(own)), own)
            for k, own in enumerate(expected)
        ]
