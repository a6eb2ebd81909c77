"""Comparisons, tests and counts: results that have no derivative."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..._util.libraries import np
from ...ir.primitives.elementwise import stop_gradient
from ...ir.primitives.opaque import opaque
from ...trace.dispatch import implements
from ...trace.values import apply, as_flag, lift_all, require_numbers


def at_run_time(function: Callable[..., Any], *operands: Any) -> Any:
    """Record a call of NumPy that has no derivative, never raises, and whose shape is fixed."""

    def quiet(*arrays: Any) -> Any:
        with np.errstate(all="ignore"):
            return np.asarray(function(*arrays))[()]

    tracers = lift_all(*operands)
    value = quiet(*[np.asarray(t.value) for t in tracers])
    require_numbers(value.dtype)
    return apply(lambda *nodes: opaque(quiet, nodes, value.shape, value.dtype), *tracers, value=value)


def frozen(x: Any) -> Any:
    """`x` without its derivative."""
    return apply(stop_gradient, x, value=np.copy(x.value)[()])  # the same array would stand for `x` itself


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    a, b = lift_all(a, b, rtol, atol, equal_nan)[:2]
    b = b if b.dtype.kind in "fc" else b.astype(float)
    close = ((abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)) | (a == b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


@implements(np.allclose)
def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> bool:
    return as_flag(np.all(isclose(a, b, rtol, atol, equal_nan)))


@implements(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> bool:
    if a1 is None or a2 is None:  # a cache that is still empty
        return False
    a1, a2 = lift_all(a1, a2)
    if a1.shape != a2.shape:
        return False
    return as_flag(np.all((a1 == a2) | (np.isnan(a1) & np.isnan(a2)) if equal_nan else a1 == a2))


@implements(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.sum(np.not_equal(a, 0), axis, keepdims=keepdims)


@implements(np.isin)
def isin(
    element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False, *, kind: Any = None
) -> Any:
    assume_unique, invert = bool(assume_unique), bool(invert)
    return at_run_time(lambda a, b: np.isin(a, b, assume_unique, invert), element, test_elements)


implements(np.signbit)(lambda x: np.copysign(1.0, x) < 0)
implements(np.spacing)(lambda x: at_run_time(np.spacing, x))
implements(np.isreal)(lambda x: x.imag == 0)
implements(np.iscomplex)(lambda x: x.imag != 0)
