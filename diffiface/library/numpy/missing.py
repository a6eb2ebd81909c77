"""Functions that skip or replace NaN. It is discarded before any arithmetic, so it reaches no derivative."""

from __future__ import annotations

from typing import Any

from ..._util.libraries import np
from ...trace.dispatch import implements
from ...trace.recording import Unsupported
from ...trace.values import lift_all, static, values_of
from .elementwise import by_parts


def _filled(a: Any, fill: Any) -> Any:
    return np.where(np.isnan(a), fill, a) if a.dtype.kind in "fc" else a


def _counted(a: Any, where: Any) -> tuple[Any, Any]:
    """Return `a` as a tracer, and the mask of its entries that count."""
    a, where = lift_all(a, where)
    return a, ~np.isnan(a) & where.astype(bool, copy=False)


@implements(np.nanmean)
def nanmean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True) -> Any:
    a, where = _counted(a, where)
    return np.mean(a, axis, dtype, keepdims=keepdims, where=where)


@implements(np.nanvar)
def nanvar(a: Any, axis: Any = None, dtype: Any = None, *, where: Any = True, **options: Any) -> Any:
    a, where = _counted(a, where)
    found = np.var(a, axis, dtype, where=where, **options)
    ddof = options.get("correction", options.get("ddof", 0))
    if a.dtype.kind not in "fc" or (type(ddof) is int and ddof == 0):
        return found
    # With no degree of freedom left, `var` gives infinity and `nanvar` NaN.
    return np.where(np.sum(where, axis).reshape(found.shape) > ddof, found, np.nan)


def _extremes(ufunc: Any, function: Any, position: Any, plain: Any, plain_position: Any, fill: float) -> None:
    @implements(function)
    def extreme(a: Any, axis: Any = None, *, keepdims: bool = False, **options: Any) -> Any:
        if options.get("where") is True:
            del options["where"]
        if options.get("initial", 0) is None:
            del options["initial"]
        if "initial" in options and np.isnan(options["initial"]):
            raise Unsupported("NaN as the initial value")
        found = plain(_filled(a, fill), axis, keepdims=keepdims, **options)
        if options or a.dtype.kind not in "fc":
            return found
        return np.where(np.all(np.isnan(a), axis, keepdims=keepdims), np.nan, found)

    @implements(ufunc.reduce)
    def reduce(a: Any, axis: Any = 0, *, keepdims: bool = False) -> Any:
        return extreme(a, axis, keepdims=keepdims)

    @implements(position)
    def place(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
        bool(np.any(np.all(np.isnan(a), axis)))  # a guard, since NumPy raises then
        return plain_position(_filled(a, fill), axis, keepdims=keepdims)


_extremes(np.fmax, np.nanmax, np.nanargmax, np.max, np.argmax, -np.inf)
_extremes(np.fmin, np.nanmin, np.nanargmin, np.min, np.argmin, np.inf)


def _without_nan(a: Any, b: Any) -> tuple[Any, Any]:
    return np.where(np.isnan(a), b, a), np.where(np.isnan(b), a, b)


implements(np.fmax)(lambda a, b: np.maximum(*_without_nan(a, b)))
implements(np.fmin)(lambda a, b: np.minimum(*_without_nan(a, b)))


@implements(np.nan_to_num, exact=True)
def nan_to_num(x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    result = given = lift_all(x, nan, *[bound for bound in (posinf, neginf) if bound is not None])[0]
    np.nan_to_num(given.value, True, *values_of((nan, posinf, neginf)))

    def replaced(part: np.ndarray) -> np.ndarray:
        most, found = np.finfo(part.dtype).max, np.where(np.isnan(part), nan, part)
        found = np.where(part == np.inf, most if posinf is None else posinf, found)
        return np.where(part == -np.inf, -most if neginf is None else neginf, found)

    if given.dtype.kind in "fc":
        result = by_parts(replaced, given)
    if static(copy) or not given.ndim or isinstance(x, list | tuple):
        return result.astype(given.dtype)[()]
    x[...] = result
    return x
