"""The matrix product."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .core import Cotangent, Node, Primitive, constant
from .elementwise import where
from .reductions import any_
from .structure import broadcast, swap_last


def _is_finite_constant(node: Node) -> bool:
    return node.prim is constant and bool(np.isfinite(node.params).all())


class _Matmul(Primitive):
    """Both arguments are stacks of matrices, with the same leading axes."""

    def __call__(self, a: Node, b: Node) -> Node:
        return Node(self, (a, b), None, a.shape[:-1] + b.shape[-1:], a.dtype)

    def evaluator(self, node: Node) -> Callable[..., Any]:
        return np.matmul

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
