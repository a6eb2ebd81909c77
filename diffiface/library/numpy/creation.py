"""Making arrays of traced values, or in the shape of them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..._util.libraries import np
from ...ir.core import INEXACT, constant
from ...trace.dispatch import FUNCTIONS, implements
from ...trace.objects import as_objects
from ...trace.values import (
    apply,
    conform,
    holds_tracers,
    lift_all,
    recording_of,
    require_numbers,
    require_real,
    static,
    trace,
    values_of,
)
from .elementwise import require_float


def _converts(function: Callable[..., Any]) -> None:
    @implements(function, exact=True)
    def convert(a: Any = None, *args: Any, object: Any = None, like: Any = None, **options: Any) -> Any:
        (a,) = lift_all(object if a is None else a)
        value = function(a.value, *args, **options)
        if value.dtype.kind == "O":
            return as_objects(a).reshape(value.shape)
        require_numbers(value.dtype)
        return apply(lambda x: conform(x, value.shape, value.dtype), a, value=value)


_function: Any
for _function in np.array, np.asarray, np.asanyarray, np.ascontiguousarray, np.asfortranarray, np.require:
    _converts(_function)


@implements(np.asarray_chkfinite, exact=True)
def asarray_chkfinite(a: Any, *args: Any, **options: Any) -> Any:
    np.asarray_chkfinite(a.value)
    a.recording.require_finite(a.node, a.value)
    return FUNCTIONS[np.asarray][0](a, *args, **options)


def _buffer(near: Any, made: Any) -> Any:
    return trace(recording_of(near), constant(made), made, False) if made.dtype in INEXACT else made


def _from_sizes(function: Callable[..., Any], instead: Any = None) -> None:
    """Define a function of sizes, for the calls in which one of those is traced."""

    @implements(function, exact=True)
    def make(*args: Any, like: Any = None, **options: Any) -> Any:
        return _buffer((args, options, like), (instead or function)(*static(args), **static(options)))


for _function in np.zeros, np.ones, np.eye, np.identity, np.tri:
    _from_sizes(_function)
_from_sizes(np.empty, np.zeros)


def _from_form(function: Callable[..., Any], instead: Any = None) -> None:
    @implements(function, exact=True)
    def make(a: Any, *args: Any, **options: Any) -> Any:
        return _buffer(
            (a, args, options), (instead or function)(values_of(a), *static(args), **static(options))
        )


_from_form(np.zeros_like)
_from_form(np.ones_like)
_from_form(np.empty_like, np.zeros_like)


def _filled(near: Any, made: Any, fill_value: Any) -> Any:
    if not holds_tracers(fill_value):
        return _buffer(near, made)
    return apply(lambda x: conform(x, made.shape, made.dtype), fill_value, value=made)


@implements(np.full, exact=True)
def full(shape: Any, fill_value: Any, *args: Any, **options: Any) -> Any:
    return _filled(shape, np.full(static(shape), values_of(fill_value), *args, **options), fill_value)


@implements(np.full_like, exact=True)
def full_like(a: Any, fill_value: Any, *args: Any, **options: Any) -> Any:
    return _filled(a, np.full_like(*values_of((a, fill_value)), *static(args), **static(options)), fill_value)


@implements(np.fromiter)
def fromiter(iter: Any, dtype: Any, count: int = -1) -> Any:
    return lift_all(list(iter)[: None if count < 0 else count])[0]


@implements(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    require_float(dtype)
    start, stop, num, endpoint = *lift_all(start, stop, num)[:2], static(num), bool(endpoint)
    span = stop - start
    shares = np.linspace(0, 1, num, endpoint).reshape(-1, *[1] * span.ndim)
    points = np.moveaxis(start + shares * span, 0, axis)
    if not retstep:
        return points
    return points, span / (num - endpoint) if num > endpoint else None  # None keeps NumPy's NaN


@implements(np.geomspace)
def geomspace(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0
) -> Any:
    require_float(dtype)
    start, stop = lift_all(start, stop, num)[:2]
    require_real(start, stop)
    return np.moveaxis(start * np.exp(linspace(0.0, np.log(stop / start), num, endpoint)), 0, axis)


@implements(np.arange)
def arange(start: Any = None, stop: Any = None, step: Any = None, dtype: Any = None) -> Any:
    start, stop = (None, start) if stop is None else (start, stop)
    start, stop, step = lift_all(0 if start is None else start, stop, 1 if step is None else step)
    require_real(start, stop, step)
    if "f" in (start.dtype.kind, step.dtype.kind):
        require_float(dtype)
    return start + step * np.arange(max(int(np.ceil((stop - start) / step)), 0))


@implements(np.broadcast_arrays, exact=True)
def broadcast_arrays(*args: Any, subok: bool = False) -> Any:
    arrays = [lift_all(a)[0] if holds_tracers(a) else np.asarray(a) for a in args]
    shape = np.broadcast_shapes(*[a.shape for a in arrays])
    return tuple([a if a.shape == shape else np.broadcast_to(a, shape) for a in arrays])
