"""Solving with a sparse matrix, whose pattern is fixed and whose entries are an argument."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.sparse import csc_array
from scipy.sparse.linalg import splu

from ..core import Cotangent, Node, Primitive, constant
from .structure import broadcast, scatter_add, take


class Pattern:
    """The places of the entries of a square matrix. Entries in one place add up."""

    def __init__(self, rows: Any, columns: Any, size: int) -> None:
        self.places, self.size = (rows, columns), size
        self._last: tuple[Any, Any] = None, None

    def factors(self, entries: Any) -> Any:
        """`None` for a singular matrix. The last are kept, since the derivative needs them again."""
        seen, factors = self._last
        if seen is None or not np.array_equal(seen, entries):
            try:
                factors = splu(csc_array((entries.astype(float), self.places), (self.size, self.size)))
            except RuntimeError:
                factors = None
            self._last = entries.copy(), factors
        return factors


class _SparseSolve(Primitive):
    """`params` is the pattern, and whether the matrix is transposed."""

    def __call__(self, entries: Node, b: Node, pattern: Pattern, transposed: bool = False) -> Node:
        return Node(self, (entries, b), (pattern, transposed), b.shape, b.dtype)

    def evaluator(self, node: Node) -> Callable[[Any, Any], Any]:
        (pattern, transposed), dtype = node.params, node.dtype

        def run(entries: Any, b: Any) -> Any:
            if (factors := pattern.factors(entries)) is None:
                return np.full(b.shape, math.nan, dtype)
            return factors.solve(b.astype(float), "T" if transposed else "N").astype(dtype)

        return run

    def jvp(self, node: Node, tangents: Sequence[Any]) -> Node:
        (pattern, transposed), (change, residual) = node.params, tangents
        if change:
            rows, columns = pattern.places[::-1] if transposed else pattern.places
            picked = take(node, constant(columns))
            terms = broadcast(change, picked.shape, range(1, picked.ndim)) * picked
            product = scatter_add(terms, constant(rows), pattern.size)
            residual = residual - product if residual else -product
        return node.with_args((node.args[0], residual))

    def transposable(self, node: Node, index: int) -> bool:
        return index == 1

    def pull(self, node: Node, cotangent: Cotangent, index: int) -> Cotangent:
        pattern, transposed = node.params
        return Cotangent(self(node.args[0], cotangent.value, pattern, not transposed))


sparse_solve = _SparseSolve("sparse_solve")
