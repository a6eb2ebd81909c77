"""Reductions and accumulations."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..._util.libraries import np
from ...ir.core import Node
from ...ir.primitives import reductions as r
from ...ir.primitives.elementwise import cast
from ...ir.primitives.structure import reshape
from ...trace.dispatch import implements
from ...trace.recording import Unsupported
from ...trace.values import apply, conform, lift, recording_of, require_numbers, static, values_of
from .elementwise import as_float, require_float


def axes_of(a: Any, axis: Any) -> tuple[int, ...]:
    return tuple(range(a.ndim)) if axis is None or not a.ndim else normalize_axis_tuple(axis, a.ndim)


def count(a: Any, axis: Any) -> int:
    """How many entries a reduction over `axis` combines."""
    return math.prod(a.shape[k] for k in axes_of(a, axis))


def _reduce(ufunc: Any, prim: r.Reduction, a: Any, axis: Any, dtype: Any, keepdims: bool) -> Any:
    value = ufunc.reduce(a.value, axis, dtype, None, keepdims)
    require_numbers(value.dtype)
    axes = axes_of(a, axis)
    return apply(lambda x: reshape(prim(cast(x, value.dtype), axes), value.shape), a, value=value)


def _reduce_some(
    ufunc: Any, prim: r.Reduction, a: Any, axis: Any, dtype: Any, keepdims: bool, options: dict[str, Any]
) -> Any:
    """With `initial` or `where`."""
    if not options.keys() <= {"initial", "where"}:
        raise Unsupported("these arguments")
    initial, where = options.get("initial"), options.get("where", True)
    a = lift(recording_of((a, options)), a)
    value = ufunc.reduce(a.value, axis, dtype, None, keepdims, **values_of(options))
    a = a.astype(value.dtype)
    start = lift(a.recording, ufunc.identity if initial is None else initial).astype(value.dtype)
    if where is not True:  # an extreme has no identity, and is unchanged by more copies of its start
        a = np.where(where, a, start if ufunc.identity is None else value.dtype.type(ufunc.identity))
    found = _reduce(ufunc, prim, a, axis, dtype, keepdims) if count(a, axis) else start
    if initial is not None and count(a, axis):
        found = ufunc(found, start)
    return apply(lambda x: conform(x, value.shape, value.dtype), found, value=value)


def _define(ufunc: np.ufunc, prim: r.Reduction, *functions: Any, typed: bool = False) -> None:
    def general(a: Any, axis: Any = 0, dtype: Any = None, *, keepdims: bool = False, **options: Any) -> Any:
        if options.get("initial", 0) is None:
            del options["initial"]
        if options.get("where") is True:
            del options["where"]
        if options:
            return _reduce_some(ufunc, prim, a, static(axis), dtype, keepdims, options)
        return _reduce(ufunc, prim, a, static(axis), dtype, keepdims)

    implements(ufunc.reduce, exact=True)(general)
    if typed:
        implements(*functions, exact=True)(lambda a, axis=None, dtype=None, **o: general(a, axis, dtype, **o))
    else:
        implements(*functions, exact=True)(lambda a, axis=None, **options: general(a, axis, **options))


_define(np.add, r.sum_, np.sum, typed=True)
_define(np.multiply, r.prod, np.prod, typed=True)
_define(np.maximum, r.max_, np.max, np.amax)
_define(np.minimum, r.min_, np.min, np.amin)
_define(np.logical_or, r.sum_, np.any)
_define(np.logical_and, r.prod, np.all)


def _counted(a: Any, axis: Any, keepdims: bool, where: Any) -> Any:
    if where is True:
        return count(a, axis)
    return np.sum(np.broadcast_to(where, a.shape), axis, a.real.dtype, keepdims=keepdims)


@implements(np.mean)
def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True) -> Any:
    a = as_float(lift(recording_of((a, where)), a))
    chosen = a if where is True else np.where(where, a, 0)
    return np.sum(chosen, axis, dtype, keepdims=keepdims) / _counted(a, axis, keepdims, where)


@implements(np.var)
def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: Any = 0,
    keepdims: bool = False,
    where: Any = True,
    mean: Any = None,
    correction: Any = None,
) -> Any:
    require_float(dtype)
    a = as_float(lift(recording_of((a, where, mean, ddof, correction)), a))
    if mean is None:
        mean = np.mean(a, axis, dtype, keepdims=True, where=where)
    deviations = a - mean if where is True else np.where(where, a - mean, 0)
    free = _counted(a, axis, keepdims, where) - (ddof if correction is None else correction)
    free = max(free, 0) if type(free) in (int, float) else np.maximum(free, 0)
    squares = np.square(abs(deviations) if deviations.dtype.kind == "c" else deviations)
    return np.sum(squares, axis, keepdims=keepdims) / free


@implements(np.std)
def std(a: Any, axis: Any = None, dtype: Any = None, **options: Any) -> Any:
    return np.sqrt(var(a, axis, dtype, **options))


def _along(function: Callable[..., Any], prim: Callable[[Node, int], Node], typed: bool) -> None:
    def record(a: Any, axis: Any, **options: Any) -> Any:
        value = function(a.value, axis, **options)
        flat = axis is None or not a.ndim

        def build(x: Node) -> Node:
            x = cast(x, value.dtype) if typed else x
            x = prim(reshape(x, (x.size,)), 0) if flat else prim(x, normalize_axis_index(axis, x.ndim))
            return reshape(x, value.shape)

        return apply(build, a, value=value)

    if typed:
        implements(function, exact=True)(lambda a, axis=None, dtype=None: record(a, axis, dtype=dtype))
    else:
        implements(function, exact=True)(
            lambda a, axis=None, *, keepdims=False: record(a, axis, keepdims=keepdims)
        )


_along(np.cumsum, r.cumsum, typed=True)
_along(np.cumprod, r.cumprod, typed=True)
_along(np.argmax, r.argmax, typed=False)
_along(np.argmin, r.argmin, typed=False)
