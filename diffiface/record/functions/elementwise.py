"""Elementwise functions that are not one primitive."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...ir import elementwise as e
from ...ir.core import BOOL
from ..dispatch import implements
from ..methods import astype
from ..recording import Unsupported
from ..values import apply, conform, lift_all, require_real, values_of


def _logical(ufunc: np.ufunc, prim: e.Elementwise) -> None:
    @implements(ufunc, exact=True)
    def logical(*operands: Any) -> Any:
        tracers = lift_all(*operands)
        value = ufunc(*values_of(tracers))
        return apply(
            lambda *nodes: prim(*[conform(n, value.shape, BOOL) for n in nodes]), *tracers, value=value
        )


_logical(np.logical_and, e.logical_and)
_logical(np.logical_or, e.logical_or)
_logical(np.logical_xor, e.not_equal)
_logical(np.logical_not, e.logical_not)


@implements(np.where, exact=True)
def where(condition: Any, *branches: Any) -> Any:
    if not branches:
        return np.nonzero(condition)
    tracers = lift_all(condition, *branches)
    value = np.where(*values_of(tracers))
    shape, dtype = value.shape, value.dtype
    return apply(
        lambda c, a, b: e.where(conform(c, shape, BOOL), conform(a, shape, dtype), conform(b, shape, dtype)),
        *tracers,
        value=value,
    )


@implements(np.nonzero, exact=True)
def nonzero(a: Any) -> Any:
    return np.nonzero((a != 0).plain(""))


@implements(np.clip, exact=True)
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    # The method, unlike the function, may be given one bound alone.
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    value = np.clip(*values_of((a, low, high)))
    # Not maximum and minimum, which would share the slope with a bound that is hit exactly.
    for bound, beyond in (low, np.less), (high, np.greater):
        if bound is not None:
            a = np.where(beyond(a, bound) | np.not_equal(bound, bound), bound, a)
    return apply(lambda node: conform(node, value.shape, value.dtype), a, value=value)


@implements(astype, np.astype, exact=True)
def convert(x: Any, dtype: Any, copy: bool = True) -> Any:
    dtype = np.dtype(dtype)
    require_real(dtype)
    if dtype == x.dtype and not copy:
        return x
    value = x.value if type(x.value) is np.ndarray else x.dtype.type(x.value)
    return apply(lambda node: e.cast(node, dtype), x, value=value.astype(dtype))


def as_float(x: Any) -> Any:
    """`x` as a float array or tracer, as NumPy's statistics convert integers."""
    x = lift_all(x)[0] if isinstance(x, list | tuple) else x
    return x if x.dtype.kind == "f" else x.astype(float)


@implements(np.invert)
def invert(x: Any) -> Any:
    if x.dtype.kind == "u":
        raise Unsupported("unsigned integers")
    return np.logical_not(x) if x.dtype == bool else -1 - x


@implements(np.round, np.around)
def round_(a: Any, decimals: int = 0) -> Any:
    scale = 10.0 ** abs(decimals)
    return np.rint(a * scale) / scale if decimals >= 0 else np.rint(a / scale) * scale


@implements(np.reciprocal)
def reciprocal(x: Any) -> Any:
    if x.dtype.kind != "f":
        raise Unsupported("integers")
    return 1 / x


@implements(np.float_power)
def float_power(a: Any, b: Any) -> Any:
    a, b = lift_all(a, b)
    return a.astype(float) ** b.astype(float)


implements(np.positive, np.conjugate, np.real)(lambda x: x)
implements(np.fabs)(lambda x: abs(as_float(x)))
implements(np.deg2rad, np.radians)(lambda x: x * (math.pi / 180))
implements(np.rad2deg, np.degrees)(lambda x: x * (180 / math.pi))
implements(np.divmod)(lambda a, b: (np.floor_divide(a, b), np.remainder(a, b)))
implements(np.isnan)(lambda x: x != x)
implements(np.isinf)(lambda x: abs(x) == math.inf)
implements(np.isfinite)(lambda x: abs(x) < math.inf)
