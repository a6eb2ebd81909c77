"""Products of vectors and matrices."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...ir.core import Node
from ...ir.elementwise import cast
from ...ir.reductions import sum_
from ...ir.structure import broadcast_to, reshape
from ..dispatch import implements
from ..recording import Unsupported
from ..values import apply, lift_all


def _product(a: Any, b: Any, value: Any) -> Any:
    """Record `a @ b`."""
    if value.dtype.kind != "f":
        raise Unsupported("integers")

    def build(left: Node, right: Node) -> Node:
        left, right = cast(left, value.dtype), cast(right, value.dtype)
        if left.ndim == right.ndim == 1:
            return sum_(left * right)
        right = reshape(right, (*right.shape, 1)) if right.ndim == 1 else right
        if right.ndim == 2 or left.ndim == 1:
            left = reshape(left, (math.prod(left.shape[:-1]), left.shape[-1]))
        batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2]) if right.ndim > 2 else ()
        left, right = (
            broadcast_to(left, batch + left.shape[-2:]),
            broadcast_to(right, batch + right.shape[-2:]),
        )
        return reshape(left @ right, value.shape)

    return apply(build, a, b, value=value)


@implements(np.matmul, np.linalg.matmul, exact=True)
def matmul(a: Any, b: Any) -> Any:
    a, b = lift_all(a, b)
    return _product(a, b, np.matmul(a.value, b.value))


@implements(np.dot, exact=True)
def dot(a: Any, b: Any) -> Any:
    a, b = lift_all(a, b)
    value = np.dot(a.value, b.value)
    if not a.ndim or not b.ndim:
        return a.astype(value.dtype) * b.astype(value.dtype)
    if b.ndim > 2:
        b = np.moveaxis(b, -2, 0).reshape(b.shape[-2], math.prod(b.shape[:-2]) * b.shape[-1])
    return _product(a, b, value)


@implements(np.inner)
def inner(a: Any, b: Any) -> Any:
    a, b = lift_all(a, b)
    return np.dot(a, np.swapaxes(b, -1, -2) if a.ndim and b.ndim > 1 else b)


@implements(np.vdot)
def vdot(a: Any, b: Any) -> Any:
    a, b = lift_all(a, b)
    return a.ravel() @ b.ravel()


@implements(np.outer, np.linalg.outer)
def outer(a: Any, b: Any) -> Any:
    a, b = lift_all(a, b)
    return a.ravel()[:, None] * b.ravel()


@implements(np.trace)
def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Any:
    return np.sum(np.diagonal(a, offset, axis1, axis2), -1, dtype)
