"""Elementwise functions that are not one primitive."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, cast

from ..._util.libraries import np
from ...ir.core import BOOL
from ...ir.primitives import elementwise as e
from ...trace.dispatch import implements
from ...trace.methods import astype
from ...trace.recording import Unsupported
from ...trace.values import apply, conform, lift_all, require_numbers, require_real, values_of
from .steps import at_run_time, frozen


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


@implements(astype, exact=True)
def convert(x: Any, dtype: Any, order: Any, casting: Any, copy: bool) -> Any:
    dtype = np.dtype(dtype)
    require_numbers(dtype)
    if dtype == x.dtype and not copy and (order == "K" or not x.ndim):
        return x
    value = x.value if type(x.value) is np.ndarray else x.dtype.type(x.value)
    found = apply(lambda node: e.cast(node, dtype), x, value=value.astype(dtype, order, casting, copy=copy))
    if casting == "same_value":
        bool(np.all((found == x) | np.isnan(x)))  # a guard, since NumPy raises otherwise
    return found


implements(np.astype, exact=True)(lambda x, dtype, *, copy=True: convert(x, dtype, "K", "unsafe", copy))


def require_float(dtype: Any) -> None:
    """Refuse a `dtype=` under which NumPy rounds the intermediate results, and not just the last."""
    if dtype is not None and np.dtype(dtype).kind not in "fc":
        raise Unsupported(f"dtype={np.dtype(dtype)}")


def as_float(x: Any) -> Any:
    """`x` as a float or complex array or tracer, as NumPy's statistics convert integers."""
    x = lift_all(x)[0] if isinstance(x, list | tuple) else x
    return x if x.dtype.kind in "fc" else x.astype(float)


def as_doubles(x: np.ndarray) -> np.ndarray:
    """Convert to float64, for a definition that does not hold for complex numbers."""
    require_real(x)
    return x.astype(float, copy=False)


def from_parts(real: np.ndarray | float, imag: np.ndarray | float) -> np.ndarray:
    """Return `real + 1j * imag` without the arithmetic, which loses infinities and the sign of a zero."""
    value = e.complex_of(*np.broadcast_arrays(*values_of(lift_all(real, imag))))
    form = value.shape, value.real.dtype
    found = apply(lambda a, b: e.complex_(conform(a, *form), conform(b, *form)), real, imag, value=value)
    return cast(np.ndarray, found)


def by_parts(function: Callable[[np.ndarray], np.ndarray], z: np.ndarray) -> np.ndarray:
    """Apply a real function, such as a linear one, to an array or else to each part of a complex one."""
    return from_parts(function(z.real), function(z.imag)) if z.dtype.kind == "c" else function(z)


@implements(np.invert)
def invert(x: Any) -> Any:
    if x.dtype.kind == "u":
        raise Unsupported("unsigned integers")
    return np.logical_not(x) if x.dtype == bool else -1 - x


@implements(np.round, np.around)
def round_(a: Any, decimals: int = 0) -> Any:
    if a.dtype.kind == "c":
        return from_parts(round_(a.real, decimals), round_(a.imag, decimals))
    scale = 10.0 ** abs(decimals)
    return np.rint(a * scale) / scale if decimals >= 0 else np.rint(a / scale) * scale


@implements(np.reciprocal)
def reciprocal(x: Any) -> Any:
    if x.dtype.kind not in "fc":
        raise Unsupported("integers")
    return 1 / x


@implements(np.float_power)
def float_power(a: Any, b: Any) -> Any:
    a, b = lift_all(a, b)
    dtype = np.result_type(a.dtype, b.dtype, float)
    return a.astype(dtype) ** b.astype(dtype)


implements(np.positive)(lambda val: val)
implements(np.conjugate)(lambda val: val.conj())
implements(np.real, exact=True)(lambda val: val.real)
implements(np.imag, exact=True)(lambda val: val.imag)
implements(np.fabs)(lambda x: abs(as_float(x)))
implements(np.deg2rad, np.radians)(lambda x: x * (math.pi / 180))
implements(np.rad2deg, np.degrees)(lambda x: x * (180 / math.pi))
implements(np.divmod)(lambda a, b: (np.floor_divide(a, b), np.remainder(a, b)))
implements(np.isnan)(lambda x: x != x)
implements(np.fix)(lambda x: np.trunc(x))
implements(np.logaddexp2)(lambda a, b: np.logaddexp(*[x * math.log(2) for x in lift_all(a, b)]) / math.log(2))
implements(np.modf)(lambda x: (np.where(np.isinf(x), 0, x - np.trunc(x)), np.trunc(x)))


@implements(np.isinf)
def isinf(x: np.ndarray) -> np.ndarray:
    found: np.ndarray = isinf(x.real) | isinf(x.imag) if x.dtype.kind == "c" else abs(x) == math.inf
    return found


@implements(np.isfinite)
def isfinite(x: np.ndarray) -> np.ndarray:
    return isfinite(x.real) & isfinite(x.imag) if x.dtype.kind == "c" else abs(x) < math.inf


@implements(np.real_if_close, exact=True)
def real_if_close(a: np.ndarray, tol: float = 100) -> np.ndarray:
    if a.dtype.kind != "c":
        return a
    return a.real if np.all(abs(a.imag) < (np.finfo(a.dtype).eps * tol if tol > 1 else tol)) else a


@implements(np.angle)
def angle(z: Any, deg: bool = False) -> Any:
    if z.dtype.kind == "c":
        return np.degrees(np.arctan2(z.imag, z.real)) if deg else np.arctan2(z.imag, z.real)
    return np.where(np.isnan(z), np.nan, np.signbit(z) * (180.0 if deg else math.pi))


@implements(np.heaviside)
def heaviside(x: Any, at_zero: Any) -> Any:
    x, at_zero = lift_all(x, at_zero)
    x = as_float(x)
    return np.where(x == 0, at_zero, (np.sign(x) + 1) / 2)


@implements(np.ldexp)
def ldexp(x: Any, exponent: Any) -> Any:
    x, exponent = lift_all(x, exponent)
    half = exponent // 2  # the whole power may overflow where the result does not
    return x * at_run_time(_power_of_two, half) * at_run_time(_power_of_two, exponent - half)


def _power_of_two(exponent: Any) -> Any:
    return np.ldexp(1.0, np.clip(exponent.astype(np.int64), -1074, 1023))


@implements(np.frexp)
def frexp(x: Any) -> Any:
    exponent = at_run_time(lambda a: np.frexp(a)[1], x)
    return ldexp(x, -exponent), exponent


@implements(np.nextafter)
def nextafter(x: Any, toward: Any) -> Any:
    dtype = np.nextafter(*values_of((x, toward))).dtype
    x, toward = (a.astype(dtype) for a in lift_all(x, toward))
    neighbour = at_run_time(np.nextafter, x, toward)
    return np.where(np.isfinite(x), x + (neighbour - frozen(x)), neighbour)


@implements(np.sinc)
def sinc(x: Any) -> Any:
    # Near 0 the derivatives of the quotient cancel, and those of the series do not.
    y = math.pi * as_float(x)
    small = abs(y) < 1
    square, far = np.square(np.where(small, y, 0)), np.where(small, 1, y)
    series: Any = 1.0
    for k in range(20, 0, -2):
        series = 1 - series * square * (1 / (k * (k + 1)))
    return np.where(small, series, np.sin(far) / far)


@implements(np.i0)
def i0(x: Any) -> Any:
    # The power series up to 20, and the asymptotic one beyond. Neither has a negative term.
    x = as_float(x)
    small = abs(x) < 20
    square, far = np.square(np.where(small, x, 0)), np.where(small, 20, abs(x))
    series: Any = 1.0
    tail: Any = 1.0
    inverse = 1 / far
    for k in range(38, 0, -1):
        series = 1 + series * square * (0.25 / k**2)
    for k in range(26, 0, -1):
        tail = 1 + tail * inverse * ((2 * k - 1) ** 2 / (8 * k))
    return np.where(small, series, np.exp(far) * (tail / np.sqrt(2 * math.pi * far)))
