"""Solving with a sparse matrix, whose pattern is fixed and whose entries are an argument."""

from __future__ import annotations

import math
import zlib
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from scipy.sparse import csc_array
from scipy.sparse.linalg import splu

from ..core import Cotangent, Node, Primitive, as_complex, as_packed, constant
from .linear_maps import LinearMap, linear
from .structure import broadcast, scatter_add, take

if TYPE_CHECKING:
    from scipy.sparse.linalg import SuperLU

Factors: TypeAlias = "SuperLU[np.float64]"

_KEPT_BYTES = 2**28
_REMEMBERED = 4096  # matrices whose factors have been dropped


class Pattern:
    """The places of the entries of a square matrix in the format CSC, with SuperLU's options.

    It keeps the latest factors, since the derivative needs them again. Where one call solves with several
    matrices, it learns from the backward sweep how many to keep.
    """

    def __init__(self, indices: np.ndarray, indptr: np.ndarray, options: Mapping[str, object]) -> None:
        self.indices, self.indptr, self.size, self._options = indices, indptr, len(indptr) - 1, dict(options)
        #: The latest come first. The list is replaced whole, for threads' sake.
        self._kept: list[tuple[int, np.ndarray, Factors | None]] = []
        self._room, self._dropped = 1, deque[int](maxlen=_REMEMBERED)

    @property
    def places(self) -> tuple[np.ndarray, np.ndarray]:
        return self.indices.astype(np.int64), np.repeat(np.arange(self.size), np.diff(self.indptr))

    def factors(self, entries: np.ndarray, is_backward: bool = False) -> Factors | None:
        """Return `None` for a singular matrix."""
        own = np.array(entries, np.result_type(entries.dtype, float))
        key, kept = zlib.crc32(own.data), self._kept
        for known, seen, factors in kept:
            if known == key and np.array_equal(seen, own):
                return factors
        try:
            matrix = csc_array((own, self.indices, self.indptr), (self.size, self.size))
            factors = splu(matrix, options=self._options) if np.isfinite(own).all() else None
        except RuntimeError:
            factors = None
        if factors and is_backward and key in self._dropped:
            self._room += (self._room + 1) * (factors.nnz + own.size) * (own.itemsize + 4) <= _KEPT_BYTES
        self._dropped.extend([known for known, _, _ in kept[self._room - 1 :]])
        self._kept = [(key, own, factors), *kept[: self._room - 1]]
        return factors


def product(pattern: Pattern, entries: Node, x: Node, transposed: bool = False) -> Node:
    """Multiply a vector, or the columns of a matrix, by a sparse matrix."""
    rows, columns = pattern.places[::-1] if transposed else pattern.places
    picked = take(x, constant(columns))
    terms = broadcast(entries, picked.shape, range(1, picked.ndim)) * picked
    return scatter_add(terms, constant(rows), pattern.size)


class _SparseSolve(Primitive):
    """`params` is the pattern, whether the matrix is transposed, and whether this is a backward sweep's."""

    def __call__(self, entries: Node, b: Node, pattern: Pattern, transposed: bool) -> Node:
        return Node(self, (entries, b), (pattern, transposed, False), b.shape, b.dtype)

    def evaluator(self, node: Node) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        (pattern, transposed, is_backward), dtype = node.params, node.dtype
        wide = np.result_type(dtype, float)

        def run(entries: np.ndarray, b: np.ndarray) -> np.ndarray:
            if (factors := pattern.factors(entries, is_backward)) is None:
                return np.full(b.shape, math.nan, dtype)
            return np.asarray(factors.solve(np.asarray(b, wide), "T" if transposed else "N"), dtype)

        return run

    def jvp(self, node: Node, tangents: Sequence[Node | None]) -> Node:
        (pattern, transposed, _), (change, residual) = node.params, tangents
        if change:
            moved = product(pattern, change, node, transposed)
            residual = residual - moved if residual else -moved
        assert residual
        return node.with_args((node.args[0], residual))

    def transposable(self, node: Node, index: int) -> bool:
        return index == 1

    def pull(self, node: Node, cotangent: Cotangent, index: int) -> Cotangent:
        params = node.params[0], not node.params[1], True
        return Cotangent(Node(self, (node.args[0], cotangent.value), params, node.shape, node.dtype))


sparse_solve = _SparseSolve("sparse_solve")


@dataclass(frozen=True)
class Factored(LinearMap):
    """Solving by the factors of a constant matrix, or of its adjoint. With two axes it is complex."""

    factors: Factors
    is_adjoint: bool

    def __call__(self, x: np.ndarray) -> np.ndarray:
        is_complex = len(self.axes) == 2
        rows = as_complex(x) if is_complex else x
        sides = rows.reshape(-1, rows.shape[-1]).T
        found: np.ndarray = self.factors.solve(sides, "H" if self.is_adjoint else "N")  # type: ignore[call-overload]
        return (as_packed(found.T) if is_complex else found.T).reshape(x.shape)

    def transposed(self, y: Node) -> Node:
        return linear(y, Factored(self.axes, self.factors, not self.is_adjoint))
