"""`solve`, `inv` and `slogdet` in terms of one LU factorisation, which simplification shares among them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from diffiface.ir.core import FLOAT64, TUPLE, DType, Node, Primitive, Shape, constant, item, items
from diffiface.ir.primitives import elementwise as e
from diffiface.ir.primitives import linalg
from diffiface.ir.primitives.picking import diagonal
from diffiface.ir.primitives.reductions import prod, sum_
from diffiface.ir.primitives.structure import swap_last, transpose

from .small_matrices import NOISE

_PIVOTS = np.dtype(np.int32)
#: Sizes at which OpenBLAS factors on several threads, gains nothing, and takes up to a hundred times as long
#: while NumPy's own threads are spinning. Solving for one column gives the same factors on one thread.
_ON_ONE_THREAD = range(100, 600)


@functools.cache
def _lapack(name: str, dtype: DType) -> Any:
    from scipy.linalg import get_lapack_funcs

    return get_lapack_funcs(name, dtype=dtype)


class _Factor(Primitive):
    """It gives the transpose of the factors, which in C order is how LAPACK wants them, and the pivots.

    As in NumPy, the work is done in double precision.
    """

    def __call__(self, a: Node) -> Node:
        return Node(self, (e.cast(a, FLOAT64),), None, (), TUPLE)

    def results(self, node: Node) -> list[tuple[Shape, DType]]:
        (a,) = node.args
        return [(a.shape, a.dtype), (a.shape[:1], _PIVOTS)]

    def evaluator(self, node: Node) -> Callable[..., Any]:
        size = node.args[0].shape[0]
        getrf, gesv, side = _lapack("getrf", FLOAT64), _lapack("gesv", FLOAT64), np.zeros((size, 1))

        def factor(a: Any) -> Any:
            factors, pivots, *_ = gesv(a, side) if size in _ON_ONE_THREAD else getrf(a)
            return factors.T, pivots

        return factor


def _is_singular(factors: Any) -> bool:
    """Also if a pivot is mere rounding error: NumPy may factor the transpose, and find a zero there."""
    pivots = np.abs(factors.diagonal())
    if pivots[pivots.argmin()] > math.sqrt(NOISE) * pivots[pivots.argmax()]:
        return False
    terms = np.abs(np.tril(factors * factors.T, -1)).sum(axis=1)
    return bool((pivots <= NOISE * terms).any())


class _Solve(Primitive):
    """From the factors: the solution for a right-hand side, or without one the inverse. NaN if singular."""

    def __call__(self, a: Node, *b: Node) -> Node:
        flipped = a.prim is transpose
        args = *items(_factor(a.args[0] if flipped else a)), *[e.cast(side, FLOAT64) for side in b]
        return e.cast(Node(self, args, flipped, (b[0] if b else a).shape, FLOAT64), a.dtype)

    def evaluator(self, node: Node) -> Callable[..., Any]:
        getrs, getri, flipped = _lapack("getrs", node.dtype), _lapack("getri", node.dtype), node.params
        work = 64 * node.shape[0]

        def solve(factors: Any, pivots: Any, *b: Any) -> Any:
            if _is_singular(factors):
                return np.full(node.shape, math.nan, node.dtype)
            if b:
                return getrs(factors.T, pivots, *b, trans=int(flipped))[0]
            inverse = getri(factors.T, pivots, lwork=work)[0]
            return inverse.T if flipped else inverse

        return solve


_factor, _solve = _Factor("lu_factor"), _Solve("lu_solve")


def factored(node: Node) -> Node | None:
    """The rewrite, for a single matrix. NumPy's own loop is better for a stack."""
    whole = node.args[0] if node.prim is item else node
    if whole.prim not in (linalg.solve, linalg.inv, linalg.slogdet) or node.dtype is TUPLE:
        return None
    a = whole.args[0]
    if a.ndim != 2 or not a.size:
        return None
    if whole.prim is linalg.inv:  # its transpose comes from LAPACK in C order
        return swap_last(_solve(a.args[0] if a.prim is transpose else swap_last(a)))
    if whole.prim is linalg.solve:
        return _solve(*whole.args)
    factors, pivots = items(_factor(a))
    if node.params == 1:
        return e.cast(sum_(e.log(e.absolute(diagonal(factors)))), a.dtype)
    stays = e.equal(pivots, constant(np.arange(a.shape[0], dtype=_PIVOTS)))
    return e.cast(prod(e.where(stays, e.sign(diagonal(factors)), -e.sign(diagonal(factors)))), a.dtype)
