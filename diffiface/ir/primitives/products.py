"""The matrix product."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core import FLOAT32, FLOAT64, Cotangent, Node, Primitive, constant
from .elementwise import where
from .reductions import any_
from .structure import broadcast, swap_last

_BLOCK = 4096  # terms of a float32 product


def _is_finite_constant(node: Node) -> bool:
    return node.prim is constant and bool(np.isfinite(node.params).all())


def _by_blocks(a: NDArray[Any], b: NDArray[Any], out: NDArray[Any] | None = None) -> NDArray[Any]:
    """Multiply in blocks of terms, and add those in float64. BLAS keeps a running total in float32."""
    total = np.zeros(a.shape[:-1] + b.shape[-1:], FLOAT64)
    for start in range(0, a.shape[-1], _BLOCK):
        total += a[..., start : start + _BLOCK] @ b[..., start : start + _BLOCK, :]
    return np.positive(total, out=out, dtype=a.dtype, casting="same_kind")


class _Matmul(Primitive):
    """Both arguments are stacks of matrices, with the same leading axes."""

    def __call__(self, a: Node, b: Node) -> Node:
        return Node(self, (a, b), None, a.shape[:-1] + b.shape[-1:], a.dtype)

    def evaluator(self, node: Node) -> Callable[..., Any]:
        is_long = node.dtype == FLOAT32 and node.args[0].shape[-1] > 2 * _BLOCK
        return _by_blocks if is_long else np.matmul

    def jvp(self, node: Node, tangents: Sequence[Any]) -> Any:
        (a, b), (da, db) = node.args, tangents
        return da @ b + a @ db if da and db else da @ b if da else a @ db

    def transposable(self, node: Node, index: int) -> bool:
        return True

    def pull(self, node: Node, cotangent: Cotangent, index: int) -> Cotangent:
        value, used = cotangent
        own, other = node.args[index], node.args[1 - index]
        rows, columns = node.ndim - 2, node.ndim - 1
        own_axis, other_axis = (columns, rows) if index == 0 else (rows, columns)
        if used and not _is_finite_constant(other):
            # A row or column that feeds only discarded entries must not bring its NaN in.
            other = where(broadcast(any_(used, [other_axis]), other.shape, [other_axis]), other, 0)
        pulled = value @ swap_last(other) if index == 0 else swap_last(other) @ value
        if used:
            used = broadcast(any_(used, [own_axis]), own.shape, [own_axis])
            pulled = where(used, pulled, 0)
        return Cotangent(pulled, used)


matmul = _Matmul("matmul")
