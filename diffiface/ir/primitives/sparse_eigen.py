"""A few eigenvalues and eigenvectors of a sparse Hermitian matrix, or of a pair of them, by ARPACK."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy.sparse import csc_array
from scipy.sparse.linalg import ArpackError

from ..core import TUPLE, DType, Node, Primitive, Shape, constant, items, real_dtype, zeros_like
from .elementwise import absolute, cast, conjugate, equal, logical_or, real, where
from .linalg import by_column
from .reductions import max_, sum_
from .sparse import Pattern, product, sparse_solve
from .structure import along, broadcast_to, stack, swap_last, take

Pairs: TypeAlias = tuple[np.ndarray, np.ndarray]

_TIED = 1e4  # units of rounding, within which two eigenvalues count as one


@dataclass(frozen=True, eq=False)
class Problem:
    """The equation `A v = w M v`. Both matrices have the same pattern, which includes the diagonal."""

    pattern: Pattern
    count: int
    #: Takes `A` and `M`.
    find: Callable[..., Pairs]
    #: Which of the two matrices gives each vector a length of one.
    metric: int

    def __str__(self) -> str:
        return f"k={self.count}"


def _dots(u: Node, v: Node) -> Node:
    return sum_(conjugate(u) * v, [0])


def _off_the_pivot(pattern: Pattern, entries: Node, vector: Node, side: Node, scale: Node) -> Node:
    """Solve with a matrix that is singular along a vector, by Nelson's method.

    The unknown at which the vector is largest is held at zero, so the system stays as sparse as it is. If
    it is still singular, the eigenvalue is repeated, and the result is NaN.
    """
    size, places = absolute(vector), constant(np.arange(pattern.size, dtype=float))
    largest = where(equal(size, broadcast_to(max_(size, [0]), size.shape)), places, -1)
    is_pivot = equal(places, broadcast_to(max_(largest, [0]), size.shape))
    rows, columns = pattern.places
    is_crossed = logical_or(take(is_pivot, constant(rows)), take(is_pivot, constant(columns)))
    identity = constant((rows == columns).astype(entries.dtype))
    matrix = where(is_crossed, identity, entries / cast(broadcast_to(scale, entries.shape), entries.dtype))
    probe = constant(np.random.default_rng(0).uniform(-1, 1, pattern.size).astype(entries.dtype))
    growth = max_(absolute(sparse_solve(matrix, probe, pattern, False)), [0])
    is_simple = growth < min(1 / (_TIED * float(np.finfo(float).eps)), 1 / float(np.finfo(scale.dtype).eps))
    factor = cast(broadcast_to(where(is_simple, 1 / scale, math.nan), side.shape), side.dtype)
    return sparse_solve(matrix, where(is_pivot, 0, side), pattern, False) * factor


class _SparseEigh(Primitive):
    """It takes the entries of `A` and `M`, and `params` is the problem. If ARPACK fails it gives NaN."""

    def __call__(self, a: Node, m: Node, problem: Problem) -> Node:
        return Node(self, (a, m), problem, (), TUPLE)

    def results(self, node: Node) -> list[tuple[Shape, DType]]:
        n, k, dtype = node.params.pattern.size, node.params.count, node.args[0].dtype
        return [((k,), real_dtype(dtype)), ((n, k), dtype)]

    def evaluator(self, node: Node) -> Callable[..., list[np.ndarray]]:
        pattern, find, forms = node.params.pattern, node.params.find, self.results(node)
        tolerance = math.sqrt(np.finfo(forms[0][1]).eps)

        def run(*entries: np.ndarray) -> list[np.ndarray]:
            shape = pattern.size, pattern.size
            matrices = [
                csc_array((own, pattern.indices, pattern.indptr), shape, copy=True) for own in entries
            ]
            try:
                if all(abs(own - own.conj().T).max() <= tolerance * abs(own).max() for own in matrices):
                    return [
                        np.array(own, dtype, order="C") for own, (_, dtype) in zip(find(*matrices), forms)
                    ]
            except (ArpackError, RuntimeError, ValueError):
                pass
            return [np.full(shape, math.nan, dtype) for shape, dtype in forms]

        return run

    def jvp(self, node: Node, tangents: Sequence[Node | None]) -> list[Node]:
        """The eigenvalues need only products. Each vector that is used costs a factorisation."""
        (a, m), (values, vectors), pattern, metric = (
            node.args,
            items(node),
            node.params.pattern,
            node.params.metric,
        )

        def scaled(x: Node, factors: Node) -> Node:
            return x * by_column(cast(factors, x.dtype), pattern.size)

        zeros = zeros_like(vectors)
        held = [product(pattern, own, vectors) for own in node.args]
        moved = [product(pattern, own, vectors) if own else zeros for own in tangents]
        residual = moved[0] - scaled(moved[1], values) if tangents[1] else moved[0]
        change = real(_dots(vectors, residual)) / real(_dots(vectors, held[1]))
        sides, turns = scaled(held[1], change) - residual, []
        for k in range(node.params.count):
            shift = m * cast(broadcast_to(along(values, 0, k), m.shape), m.dtype)
            scale = max_(absolute(a) + absolute(shift), [0])
            turns.append(_off_the_pivot(pattern, a - shift, along(vectors, 1, k), along(sides, 1, k), scale))
        turn = swap_last(stack(turns))
        stretch = _dots(held[metric], turn) + 0.5 * _dots(vectors, moved[metric])
        return [change, turn - scaled(vectors, stretch / _dots(vectors, held[metric]))]


sparse_eigh = _SparseEigh("sparse_eigh")
