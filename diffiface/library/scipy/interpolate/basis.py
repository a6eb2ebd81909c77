"""B-splines on arrays, any of which may be traced: their values, and the coefficients that fit data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, cast

from ...._util.libraries import np, tolerant
from ....trace import invoke
from ....trace.instrument import HOOKS
from ....trace.recording import Unsupported
from ....trace.values import is_traced, static, values_of
from ...numpy.sorting import entries
from ..kernels import Array
from ..sparse.entries import Entries, summed

sparse, sparse_linalg = tolerant("scipy.sparse"), tolerant("scipy.sparse.linalg")

_DENSE = 100  # unknowns, up to which a dense matrix is quicker


def picked(table: Array, rows: Array) -> Array:
    """Return `table[rows]` for rows that are in range whatever the input."""
    return cast(Array, entries(table, rows) if is_traced(rows) else table[rows])


class Basis(NamedTuple):
    """The B-splines that are not zero at some points: the number of the first, and the value of each."""

    first: Array
    values: list[Array]


def basis(knots: Array, degree: int, x: Array, nu: int = 0) -> Basis:
    """Raise the degree by the recurrence of Cox and de Boor. The last `nu` steps differentiate."""
    first = np.searchsorted(knots[degree + 1 : len(knots) - degree - 1], x, "right")
    near = [picked(knots[k:], first) for k in range(2 * degree + 1)]
    values = [np.where(x == x, float(nu <= degree), np.nan) if nu >= degree else np.ones(x.shape)]
    # Only an interval at an end can be empty and yet hold a point. SciPy has every B-spline vanish there.
    may_be_empty = (
        is_traced(knots) or knots[degree] == knots[degree + 1] or knots[-degree - 1] == knots[-degree - 2]
    )
    for level in range(1, degree + 1):
        lows, highs = near[degree + 1 - level : degree + 1], near[degree + 1 :]
        widths = [high - low for low, high in zip(lows, highs)]
        widths = [np.where(own > 0, own, np.inf) for own in widths] if may_be_empty else widths
        scaled = [own / width for own, width in zip(values, widths)]
        if level > degree - nu:
            rising, falling = [level * own for own in scaled], [-level * own for own in scaled]
        else:
            rising = [own * (x - low) for own, low in zip(scaled, lows)]
            falling = [own * (high - x) for own, high in zip(scaled, highs)]
        values = [falling[0], *map(np.add, rising, falling[1:]), rising[-1]]
    return Basis(first, values)


def evaluated(bases: Sequence[Basis], table: Array) -> Array:
    """Return a spline at some points, given the basis there for each leading axis of its coefficients."""
    sizes, rest = table.shape[: len(bases)], table.shape[len(bases) :]
    flat = table.reshape(-1, *rest)

    def total(axis: int, start: Array | int) -> Array:
        if axis == len(bases):
            return picked(flat, cast(Array, start))
        first, values = bases[axis]
        first = start * sizes[axis] + first if axis else first
        terms = [
            total(axis + 1, first + k) * own.reshape(own.shape + (1,) * len(rest))
            for k, own in enumerate(values)
        ]
        return cast(Array, sum(terms[1:], terms[0]))

    return total(0, 0)


def design(knots: Array, degree: int, x: Array, nu: int = 0, start: int = 0) -> Entries:
    """Return the matrix of the B-splines at some points, with its rows counted from `start`."""
    first, values = basis(knots, degree, x, nu)
    columns = static(first)[:, None] + np.arange(degree + 1)
    return Entries(
        np.repeat(np.arange(len(x)) + start, degree + 1), columns.ravel(), np.stack(values, -1).ravel()
    )


def solved(matrix: Entries, values: Array) -> Array:
    """Solve a square system for each curve, which the axes after the first count."""
    (rows, columns, data), n = matrix, len(values)
    sides = values.reshape(n, -1)
    if n <= _DENSE:
        dense = summed(data, rows * n + columns, n * n).reshape(n, n)
        found = np.linalg.solve(dense, sides) if is_traced(dense) else np.linalg.inv(dense) @ sides
    else:
        system = invoke(sparse.csc_array, (data, (rows, columns)), (n, n))
        found = HOOKS.used(invoke(sparse_linalg.spsolve, system, sides))
    return cast(Array, found.reshape(values.shape))


def least_squares(knots: Array, degree: int, x: Array, y: Array, weights: Array | None) -> Array:
    """Return the coefficients that fit data best, from the normal equations."""
    _, columns, data = design(knots, degree, x)
    columns, data = columns.reshape(len(x), -1), data.reshape(len(x), -1)
    weighted = data if weights is None else data * np.square(weights)[:, None]
    terms = weighted.reshape(weighted.shape + (1,) * (y.ndim - 1)) * y[:, None]
    sides = summed(terms.reshape(-1, *y.shape[1:]), columns.ravel(), len(knots) - degree - 1)
    down, across = (own.ravel() for own in np.broadcast_arrays(columns[:, :, None], columns[:, None]))
    return solved(Entries(down, across, (weighted[:, :, None] * data[:, None]).ravel()), sides)


def clamped(inner: Array, ends: Sequence[Array], degree: int) -> Array:
    """Return all knots, given the inner ones and the two ends."""
    return np.concatenate([np.full(degree + 1, 1.0) * ends[0], inner, np.full(degree + 1, 1.0) * ends[1]])


def not_a_knot(x: Array, degree: int, ends: Sequence[Array] | None = None) -> Array:
    """Return the usual knots for interpolating: the points, or for an even degree those between them."""
    inner, skipped = x if degree % 2 else (x[1:] + x[:-1]) / 2, (degree + 1) // 2
    return clamped(inner[skipped : len(inner) - skipped], ends or (x[0], x[-1]), degree)


def as_scipy_has(knots: Array, expected: Array) -> Array:
    """Return knots that are computed from the points, after a check that SciPy has chosen the same."""
    if knots.shape != expected.shape or not np.allclose(values_of(knots), expected, rtol=1e-12, atol=0):
        raise Unsupported("knots that it chooses from traced points")
    return knots
