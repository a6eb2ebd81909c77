"""`solve`, `inv` and `slogdet` in terms of one LU factorisation, which simplification shares among them."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from diffiface.ir.core import FLOAT64, INT, TUPLE, DType, Node, Primitive, Shape, constant, full, item, items
from diffiface.ir.primitives import elementwise as e
from diffiface.ir.primitives import linalg
from diffiface.ir.primitives.picking import diagonal
from diffiface.ir.primitives.reductions import prod, sum_
from diffiface.ir.primitives.structure import concat, slice_, swap_last, take, transpose

from .small_matrices import NOISE

_PIVOTS = np.dtype(np.int32)
#: Sizes at which OpenBLAS factors on several threads, gains nothing, and takes up to a hundred times as long
#: while NumPy's own threads are spinning. Solving for one column gives the same factors on one thread.
_ON_ONE_THREAD = range(100, 600)
#: Sizes at which its threads do the same to an inverse, and a kernel multiplies the halves of the factors.
_BY_BLOCKS = range(100, 257)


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


class _Blocks(Primitive):
    """From the factors: where pivoting has put each row, and the inverses of blocks on their diagonals.

    `params` has the edges of the blocks. Those of L come first, and all are transposed. NaN if singular.
    """

    def results(self, node: Node) -> list[tuple[Shape, DType]]:
        squares = [((stop - start,) * 2, FLOAT64) for start, stop in itertools.pairwise(node.params)]
        return [(node.args[1].shape, INT), *squares, *squares]

    def evaluator(self, node: Node) -> Callable[..., Any]:
        trtri, laswp = _lapack("trtri", FLOAT64), _lapack("laswp", FLOAT64)
        parts = [slice(*edges) for edges in itertools.pairwise(node.params)]
        numbers = np.arange(float(node.params[-1]))[:, None]

        def blocks(factors: Any, pivots: Any) -> Any:
            own = [factors[part, part].T for part in parts]
            inverses = [trtri(a, lower=of_l, unitdiag=of_l)[0].T for of_l in (1, 0) for a in own]
            return laswp(numbers, pivots, inc=-1)[:, 0], *(
                [math.nan] * len(inverses) if _is_singular(factors) else inverses
            )

        return blocks


_factor, _solve, _blocks = _Factor("lu_factor"), _Solve("lu_solve"), _Blocks("lu_blocks")


def _transposed_inverse(a: Node) -> Node:
    """Invert both factors by blocks, and multiply them. LAPACK has only the smallest blocks to do."""
    (factors, pivots), n = items(_factor(a)), a.shape[0]
    edges = tuple([n * k // 4 for k in range(5)])
    rows, *blocks = items(Node(_blocks, (factors, pivots), edges, (), TUPLE))

    def joined(first: Node, second: Node, start: int, of_l: bool) -> Node:
        """Return the inverse of a triangular matrix from those of the two blocks on its diagonal."""
        one = range(start, middle := start + first.shape[0])
        other = range(middle, middle + second.shape[0])
        zeros = full((len(one), len(other)), 0, FLOAT64)
        if of_l:
            return _from_blocks(
                first, -(first @ slice_(factors, (one, other)) @ second), swap_last(zeros), second
            )
        return _from_blocks(first, zeros, -(second @ slice_(factors, (other, one)) @ first), second)

    def halves(own: list[Node], of_l: bool) -> list[Node]:
        own = [_triangle(block, of_l) for block in own]
        return [joined(own[0], own[1], 0, of_l), joined(own[2], own[3], edges[2], of_l)]

    (l_top, l_bottom), (u_top, u_bottom) = halves(blocks[:4], True), halves(blocks[4:], False)
    top, bottom = range(edges[2]), range(edges[2], n)
    l_corner = -(l_top @ slice_(factors, (top, bottom)) @ l_bottom)
    u_corner = -(u_bottom @ slice_(factors, (bottom, top)) @ u_top)
    product = _from_blocks(
        l_top @ u_top + l_corner @ u_corner, l_corner @ u_bottom, l_bottom @ u_corner, l_bottom @ u_bottom
    )
    return e.cast(take(product, rows), a.dtype)


def _triangle(block: Node, of_l: bool) -> Node:
    """LAPACK leaves the other triangle as it was, and the diagonal of L too."""
    inside = np.tri(len(eye := np.eye(block.shape[0])), dtype=bool)
    return e.where(constant(inside), constant(eye), block) if of_l else e.where(constant(inside), block, 0)


def _from_blocks(a: Node, b: Node, c: Node, d: Node) -> Node:
    return concat([concat([a, b], 1), concat([c, d], 1)])


def factored(node: Node) -> Node | None:
    """The rewrite, for a single matrix. NumPy's own loop is better for a stack."""
    whole = node.args[0] if node.prim is item else node
    if whole.prim not in (linalg.solve, linalg.inv, linalg.slogdet) or node.dtype is TUPLE:
        return None
    a = whole.args[0]
    if a.ndim != 2 or not a.size:
        return None
    if whole.prim is linalg.inv and a.shape[0] in _BY_BLOCKS:
        return _transposed_inverse(a.args[0]) if a.prim is transpose else swap_last(_transposed_inverse(a))
    if whole.prim is linalg.inv:  # its transpose comes from LAPACK in C order
        return swap_last(_solve(a.args[0] if a.prim is transpose else swap_last(a)))
    if whole.prim is linalg.solve:
        return _solve(*whole.args)
    factors, pivots = items(_factor(a))
    if node.params == 1:
        return e.cast(sum_(e.log(e.absolute(diagonal(factors)))), a.dtype)
    stays = e.equal(pivots, constant(np.arange(a.shape[0], dtype=_PIVOTS)))
    return e.cast(prod(e.where(stays, e.sign(diagonal(factors)), -e.sign(diagonal(factors)))), a.dtype)
