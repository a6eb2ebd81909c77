"""Products of vectors and matrices."""

from __future__ import annotations

import math
from typing import Any

from numpy.lib.array_utils import normalize_axis_tuple

from ..._util.libraries import np
from ...ir.core import Node
from ...ir.primitives.elementwise import cast
from ...ir.primitives.reductions import sum_
from ...ir.primitives.structure import broadcast_to, reshape
from ...trace.dispatch import implements
from ...trace.recording import Unsupported
from ...trace.values import apply, lift_all, static


def _product(a: Any, b: Any, value: Any) -> Any:
    """Record `a @ b`."""
    if value.dtype.kind not in "fc":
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


@implements(np.matmul, exact=True)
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
    if a.ndim and b.ndim > 2:
        return np.tensordot(a, b, (-1, -1))
    return np.dot(a, b.T if a.ndim else b)


@implements(np.vdot)
def vdot(a: Any, b: Any) -> Any:
    a, b = lift_all(a, b)
    return a.ravel().conj() @ b.ravel()


@implements(np.outer)
def outer(a: Any, b: Any) -> Any:
    a, b = lift_all(a, b)
    return a.ravel()[:, None] * b.ravel()


@implements(np.trace)
def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Any:
    return np.sum(np.diagonal(a, offset, axis1, axis2), -1, dtype)


@implements(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    (a, b), axes = lift_all(a, b), static(axes)
    left, right = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    left, right = normalize_axis_tuple(left, a.ndim), normalize_axis_tuple(right, b.ndim)
    a, b = np.moveaxis(a, left, range(-len(left), 0)), np.moveaxis(b, right, range(len(right)))
    rows, columns = a.shape[: a.ndim - len(left)], b.shape[len(right) :]
    inner = math.prod(b.shape[: len(right)])
    return (a.reshape(math.prod(rows), inner) @ b.reshape(inner, math.prod(columns))).reshape(rows + columns)


@implements(np.kron)
def kron(a: Any, b: Any) -> Any:
    a, b = lift_all(a, b)
    left, right = (1,) * (b.ndim - a.ndim) + a.shape, (1,) * (a.ndim - b.ndim) + b.shape
    a, b = a.reshape([k for n in left for k in (n, 1)]), b.reshape([k for n in right for k in (1, n)])
    return (a * b).reshape([m * n for m, n in zip(left, right)])


@implements(np.cross)
def cross(a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: Any = None) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = lift_all(a, b)
    u, v = list(np.moveaxis(a, axisa, 0)), list(np.moveaxis(b, axisb, 0))
    z = u[0] * v[1] - u[1] * v[0]
    if len(u) == len(v) == 2:
        return z
    u, v = [*u, 0], [*v, 0]
    return np.stack([u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2], z], axisc)


@implements(np.vecdot)
def vecdot(a: Any, b: Any, *, axis: int = -1, keepdims: bool = False) -> Any:
    a, b = lift_all(a, b)
    total = np.sum(np.moveaxis(a, axis, -1).conj() * np.moveaxis(b, axis, -1), -1)
    return np.expand_dims(total, axis) if keepdims else total


@implements(np.matvec)
def matvec(a: Any, v: Any) -> Any:
    a, v = lift_all(a, v)
    return (a @ v[..., None])[..., 0]


@implements(np.vecmat)
def vecmat(v: Any, a: Any) -> Any:
    v, a = lift_all(v, a)
    return (v[..., None, :].conj() @ a)[..., 0, :]
