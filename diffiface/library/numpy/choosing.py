"""Choosing among arrays by conditions or indices, and writing at the chosen places."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..._util.libraries import np
from ...trace.dispatch import implements
from ...trace.recording import Unsupported
from ...trace.shadows import writable
from ...trace.tracer import ArrayTracer
from ...trace.values import lift, lift_all, recording_of, static, values_of
from .shapes import wrapped
from .sorting import key_along_axis


@implements(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    recording = recording_of((condlist, choicelist, default))
    dtype = np.result_type(
        *[a if type(a) is not list else np.array(a) for a in values_of([*choicelist, default])]
    )
    result = lift(recording, default).astype(dtype)
    for condition, choice in reversed(list(zip(condlist, choicelist))):
        result = np.where(lift(recording, condition), lift(recording, choice).astype(dtype), result)
    return result


@implements(np.choose)
def choose(a: Any, choices: Any, *, mode: str = "raise") -> Any:
    a, *choices = lift_all(a, *choices)
    a = wrapped(a.astype(np.int64), len(choices), mode)
    bool(np.all((a >= 0) & (a < len(choices))))  # a guard, since NumPy raises otherwise
    result = choices[0]
    for k, choice in enumerate(choices):
        result = np.where(a == k, choice, result)
    return result


@implements(np.compress)
def compress(condition: Any, a: Any, axis: Any = None) -> Any:
    condition, a = lift_all(condition, a)
    return np.take(a, np.flatnonzero(condition), axis)


def _writes(function: Callable[..., Any]) -> Callable[[Callable[..., None]], None]:
    """Define a function that writes into its first argument."""

    def register(write: Callable[..., None]) -> None:
        @implements(function, exact=True)
        def checked(*args: Any, **options: Any) -> None:
            if not args or not isinstance(args[0], np.ndarray):
                raise Unsupported("a target that is given by name")
            target, *rest = args
            if (
                type(target) is not ArrayTracer
                and (target := writable(recording_of((rest, options)), target)) is None
            ):
                raise Unsupported(f"a target of the dtype {args[0].dtype}")
            function(target.value.copy(), *values_of(rest), **values_of(options))  # NumPy's own exceptions
            write(target, *rest, **options)

    return register


def _flat(target: Any, values: Any) -> Any:
    return lift(target.recording, values).astype(target.dtype).ravel()


@_writes(np.copyto)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    src = lift(dst.recording, src)
    dst[...] = src if where is True else np.where(where, src.astype(dst.dtype), dst)


@_writes(np.put)
def put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    v, ind = _flat(a, v), wrapped(lift(a.recording, ind).astype(np.int64).ravel(), a.size, mode)
    if v.size:
        flat = a if a.ndim == 1 else a.flatten()
        flat[ind] = np.resize(v, ind.size)
        if flat is not a:
            a[...] = flat.reshape(a.shape)


@_writes(np.putmask)
def putmask(a: Any, mask: Any, values: Any) -> None:
    mask, values = lift(a.recording, mask).reshape(a.shape), _flat(a, values)
    if values.size:
        a[...] = np.where(mask, np.resize(values, a.shape), a)


@_writes(np.place)
def place(arr: Any, mask: Any, vals: Any) -> None:
    mask, vals = lift(arr.recording, mask).astype(bool).reshape(arr.shape), _flat(arr, vals)
    if vals.size:
        arr[...] = np.where(mask, vals[(np.cumsum(mask) - 1) % vals.size].reshape(arr.shape), arr)
    else:
        bool(np.any(mask))  # a guard, since NumPy raises then


@_writes(np.fill_diagonal)
def fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    val, sources = _flat(a, val), np.full(a.shape, -1)
    np.fill_diagonal(sources, np.arange(val.size), static(wrap))
    if val.size == 1:  # a selection fuses with what surrounds it, as in the energy of pairs
        a[...] = np.where(sources >= 0, val[0], a)
    else:
        a[sources >= 0] = val[sources[sources >= 0]]


@_writes(np.put_along_axis)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    if axis is None:
        flat = arr.flatten()
        flat[indices] = values
        arr[...] = flat.reshape(arr.shape)
    else:
        arr[key_along_axis(arr.shape, indices, axis)] = values
