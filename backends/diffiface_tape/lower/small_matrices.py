"""Linear algebra on tiny matrices, written out entry by entry so that it fuses and needs no call of LAPACK.

An entry is a node with the shape of the stack, so a stack of matrices runs along the vector lanes. As with
the primitives themselves, the result is NaN where LAPACK would fail. LAPACK rounds differently, so a pivot
that is mere rounding error counts as a failure too, and NumPy then decides.
"""

from __future__ import annotations

import math
from functools import reduce
from typing import TypeAlias

import numpy as np

from diffiface.ir.core import FLOAT64, TUPLE, Node, full, item
from diffiface.ir.primitives import decompositions, linalg
from diffiface.ir.primitives import elementwise as e
from diffiface.ir.primitives import structure as s

_LARGEST, _LARGEST_COMPLEX = 4, 3
NOISE = 2.0**-48  # of the terms whose difference is a pivot
_CHOLESKY_NOISE = 2.0**-40  # without pivoting, earlier errors grow more
_PRIMITIVES = linalg.solve, linalg.triangular_solve, linalg.inv, linalg.cholesky, linalg.slogdet

Rows: TypeAlias = list[list[Node]]


def _rows(a: Node) -> list[Node]:
    return [s.along(a, a.ndim - 2, i) for i in range(a.shape[-2])]


def _entries(a: Node) -> Rows:
    return [[s.along(row, row.ndim - 1, j) for j in range(row.shape[-1])] for row in _rows(a)]


def _joined(parts: list[Node], axis: int) -> Node:
    return s.concat([s.reshape(p, (*p.shape[:axis], 1, *p.shape[axis:])) for p in parts], axis)


def _matrix(rows: Rows) -> Node:
    axis = rows[0][0].ndim
    return _joined([_joined(row, axis) for row in rows], axis)


def _like(entry: Node, other: Node) -> Node:
    """An entry, repeated along a row of a right-hand side."""
    return s.broadcast(entry, other.shape, range(entry.ndim, other.ndim))


def _eliminate(rows: Rows, n: int) -> Node:
    """Make the first `n` columns triangular in place, with partial pivoting. Gives the permutation's sign.

    The multipliers take the place of the entries that they cancel.
    """
    sign = full(rows[0][0].shape, 1, rows[0][0].dtype)
    for k in range(n):
        for i in range(k + 1, n):
            swap = e.absolute(rows[i][k]) > e.absolute(rows[k][k])
            pairs = [(_like(swap, a), a, b) for a, b in zip(rows[k], rows[i])]
            rows[k], rows[i] = [e.where(c, b, a) for c, a, b in pairs], [e.where(*pair) for pair in pairs]
            sign = e.where(swap, -sign, sign)
        for i in range(k + 1, n):
            factor = e.where(e.equal(rows[k][k], 0), 0, rows[i][k] / rows[k][k])
            rest = [a - _like(factor, b) * b for a, b in zip(rows[i][k + 1 :], rows[k][k + 1 :])]
            rows[i] = [*rows[i][:k], factor, *rest]
    return sign


def _drop_noise(rows: Rows) -> None:
    """After elimination, set to zero the pivots that cancellation has left without a digit."""
    for k in range(1, len(rows)):
        terms = reduce(e.add, [e.absolute(rows[k][j] * rows[j][k]) for j in range(k)])
        rows[k][k] = e.where(e.absolute(rows[k][k]) < NOISE * terms, 0, rows[k][k])


def _substitute(a: Rows, b: list[Node], lower: bool) -> Node:
    found: dict[int, Node] = {}
    for i in range(len(b))[:: 1 if lower else -1]:
        rest = reduce(e.subtract, [_like(a[i][j], x) * x for j, x in found.items()], b[i])
        found[i] = rest / _like(e.where(e.equal(a[i][i], 0), math.nan, a[i][i]), rest)
    return _joined([found[i] for i in range(len(b))], b[0].ndim - 1)


def _cholesky(a: Rows) -> Node:
    factor = [[full(entry.shape, 0, entry.dtype) for entry in row] for row in a]
    for i, row in enumerate(factor):
        for j in range(i + 1):
            rest = reduce(e.subtract, [row[k] * factor[j][k] for k in range(j)], a[i][j])
            least = _CHOLESKY_NOISE * e.absolute(a[i][i])
            row[j] = rest / factor[j][j] if j < i else e.sqrt(e.where(rest > least, rest, math.nan))
    return _matrix(factor)


def _cofactor(a: Rows, i: int, j: int) -> Node:
    minor = [row[:j] + row[j + 1 :] for row in a[:i] + a[i + 1 :]]
    value = minor[0][0] if len(a) == 2 else minor[0][0] * minor[1][1] - minor[0][1] * minor[1][0]
    return -value if (i + j) % 2 else value


def written_out(node: Node) -> Node | None:
    """The rewrite, if the node is one for it."""
    whole = node.args[0] if node.prim is item else node
    prim = whole.prim
    known = prim in _PRIMITIVES or prim is decompositions.det or prim is decompositions.cofactors
    if not known or node.dtype is TUPLE or not 0 < whole.args[0].shape[-1] <= _LARGEST:
        return None
    if whole.args[0].dtype.kind == "c" and (
        prim is linalg.cholesky or whole.args[0].shape[-1] > _LARGEST_COMPLEX
    ):
        return None
    # NumPy does its linear algebra in double precision.
    found = _written_out(node, whole, *[e.cast(a, np.result_type(a.dtype, FLOAT64)) for a in whole.args])
    return found and e.cast(found, node.dtype)


def _written_out(node: Node, whole: Node, matrix: Node, *sides: Node) -> Node | None:
    prim, a, n = whole.prim, _entries(matrix), matrix.shape[-1]
    if prim is decompositions.cofactors:
        if n == 1:
            return full(matrix.shape, 1, matrix.dtype)
        return _matrix([[_cofactor(a, i, j) for j in range(n)] for i in range(n)]) if n <= 3 else None
    if prim is linalg.cholesky:
        return _cholesky(a)
    if prim is linalg.triangular_solve:
        return _substitute(a, _rows(sides[0]), *whole.params)
    if prim is linalg.solve or prim is linalg.inv:
        b = sides[0] if prim is linalg.solve else linalg.repeated(matrix, np.eye(n))
        rows = [[*row, side] for row, side in zip(a, _rows(b))]
        _eliminate(rows, n)
        _drop_noise(rows)
        return _substitute(rows, [row[n] for row in rows], lower=False)
    sign, pivots = _eliminate(a, n), [a[k][k] for k in range(n)]
    if prim is decompositions.det:
        return reduce(e.multiply, pivots, sign)
    if node.params == 0:
        return reduce(e.multiply, map(e.sign, pivots), sign)
    return reduce(e.add, [e.log(e.absolute(pivot)) for pivot in pivots])
