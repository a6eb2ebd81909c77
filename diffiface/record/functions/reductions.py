"""Reductions and accumulations."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ...ir import reductions as r
from ...ir.core import Node
from ...ir.elementwise import cast
from ...ir.structure import reshape
from ..dispatch import implements
from ..recording import Unsupported
from ..values import apply, require_real
from .elementwise import as_float


def axes_of(a: Any, axis: Any) -> tuple[int, ...]:
    return tuple(range(a.ndim)) if axis is None or not a.ndim else normalize_axis_tuple(axis, a.ndim)


def count(a: Any, axis: Any) -> int:
    """How many entries a reduction over `axis` combines."""
    return math.prod(a.shape[k] for k in axes_of(a, axis))


def _reduce(ufunc: Any, prim: r.Reduction, a: Any, axis: Any, dtype: Any, keepdims: bool) -> Any:
    value = ufunc.reduce(a.value, axis, dtype, None, keepdims)
    require_real(value.dtype)
    axes = axes_of(a, axis)
    return apply(lambda x: reshape(prim(cast(x, value.dtype), axes), value.shape), a, value=value)


def _define(ufunc: np.ufunc, prim: r.Reduction, *functions: Any, typed: bool = False) -> None:
    def general(a: Any, axis: Any = 0, dtype: Any = None, out: None = None, keepdims: bool = False) -> Any:
        if out is not None:
            raise Unsupported("out=")
        return _reduce(ufunc, prim, a, axis, dtype, keepdims)

    def with_dtype(
        a: Any, axis: Any = None, dtype: Any = None, out: None = None, keepdims: bool = False
    ) -> Any:
        return general(a, axis, dtype, out, keepdims)

    def without(a: Any, axis: Any = None, out: None = None, keepdims: bool = False) -> Any:
        return general(a, axis, None, out, keepdims)

    implements(ufunc.reduce, exact=True)(general)
    implements(*functions, exact=True)(with_dtype if typed else without)


_define(np.add, r.sum_, np.sum, typed=True)
_define(np.multiply, r.prod, np.prod, typed=True)
_define(np.maximum, r.max_, np.max, np.amax)
_define(np.minimum, r.min_, np.min, np.amin)
_define(np.logical_or, r.sum_, np.any)
_define(np.logical_and, r.prod, np.all)


@implements(np.mean)
def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return np.sum(as_float(a), axis, dtype, keepdims=keepdims) / count(a, axis)


@implements(np.var)
def var(a: Any, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    deviations = a - mean(a, axis, dtype, keepdims=True)
    return (
        np.sum(np.square(deviations), axis, keepdims=keepdims) / np.maximum(count(a, axis) - ddof, 0).item()
    )


@implements(np.std)
def std(a: Any, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    return np.sqrt(var(a, axis, dtype, ddof=ddof, keepdims=keepdims))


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
