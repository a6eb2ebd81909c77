"""Writing into traced arrays: `x[key] = y`, in-place operators, `out=` and `ufunc.at`."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ..ir.core import BOOL, DType, constant
from ..ir.primitives.reductions import all_
from ..ir.primitives.structure import scatter_add
from .dispatch import guarded
from .indexing import pins
from .objects import as_objects, with_objects
from .recording import Recording
from .shadows import as_base_class, load, root_of, writable
from .tracer import HANDLERS, ArrayTracer
from .values import (
    apply,
    conform,
    derive,
    holds_tracers,
    is_traced,
    lift,
    replace_tracers,
    static,
    tracers_in,
    values_of,
)


def _write(x: ArrayTracer, key: Any, source: Any) -> None:
    """For a plain key."""
    moved = type(source) is ArrayTracer and source.memory is x.shared() and x.shared().version
    node, active = (None, False) if moved else (conform(source.node, source.shape, x.dtype), source.active)
    active = active and x.dtype.kind == "f"
    memory = x.shared()
    if memory.lent and memory.is_borrowed():
        x.recording.refuse(
            "writes into an array that code which cannot be followed still holds, and would not see change",
            "Hand that code a copy, or call it after the array is filled.",
        )
    x.start_writing()
    memory.version += 1
    x.value[key] = source.value
    x.origins[key] = source.origins if node is None else memory.origins_of(node, active)
    if node and key is ... and node.shape == x.shape:
        x.settle(node, active)


def _varies(key: Any, kind: str) -> bool:
    """Whether the key has a value of this kind of dtype that can change at run time."""
    return any(t.dtype.kind in kind and t.node.prim is not constant for t in tracers_in(key))


def _scattered(x: Any, key: Any, source: Any) -> tuple[Any, Any]:
    """The sum of what a key sends to each entry of `x`, and how many entries it sends there."""
    places = lift(x.recording, np.arange(x.size).reshape(x.shape))[key]
    source = source.astype(x.dtype)
    source = np.broadcast_to(source.reshape(source.shape[max(source.ndim - places.ndim, 0) :]), places.shape)
    parts = source, np.ones(places.shape, int)
    total, counts = (apply(lambda a, rows: scatter_add(a, rows, x.size), part, places) for part in parts)
    return total.reshape(x.shape), counts.reshape(x.shape)


def _assign(x: Any, key: Any, source: Any) -> None:
    recording = x.recording
    source = lift(recording, source)
    if type(key) is int or not holds_tracers(key):
        return _write(x, key, source)
    x.value.copy()[values_of(key)] = source.value  # NumPy's own exceptions
    if is_traced(key) and key.dtype == BOOL and not source.shape:
        mask = key.reshape(key.shape + (1,) * (x.ndim - key.ndim))
        return _write(x, ..., np.where(mask, source.astype(x.dtype), x))
    if _varies(key, "iu") and not _varies(key, "b") and x.dtype != BOOL and not pins(x, key):
        total, counts = _scattered(x, key, source)
        if np.all(counts.value <= 1):  # then the order of the writes does not matter, whatever the indices
            recording.guard(all_(counts.node <= 1))
            return _write(x, ..., np.where(counts > 0, total, x))
    return _write(x, static(key), source)


def setitem(x: ArrayTracer, key: Any, source: Any) -> None:
    if not x.recording.open and x.is_leftover():
        x.value[key] = source  # its node holds this very array, or is made from it
        return x.settle(constant(x.value), False)
    x.recording.site()
    guarded(x.recording, operator.setitem, lambda: _assign(x, key, source), (x, key, source), {})


def store(recording: Recording, target: Any, key: Any, source: Any) -> None:
    """Do `target[key] = source`, where the target may be a plain array and the others may be traced."""
    tracer = target if is_traced(target) else writable(recording, target)
    if tracer is None:
        recording.accesses.changed.add(id(root_of(target)))
        as_base_class(target)[static(key)] = _for_dtype(recording, target.dtype, source)
    else:
        tracer[key] = source


def _for_dtype(recording: Recording, dtype: DType, values: Any) -> Any:
    """Return traced values as a plain array of a dtype that has no shadow can take them."""
    if dtype.kind == "O":
        return as_objects(values) if is_traced(values) else with_objects(values)
    what = f"writes a traced value into an array of dtype {dtype}"
    return replace_tracers(values, lambda t: (t.astype(dtype) if dtype.kind in "biu" else t).plain(what))


def into(recording: Recording, out: Any, compute: Callable[[], Any], where: Any, casting: Any) -> Any:
    """`out=`. A tuple has an array, or `None`, for each result."""
    targets = out if type(out) is tuple else (out,)
    if not all(target is None or isinstance(target, np.ndarray) for target in targets):
        raise TypeError("return arrays must be of ArrayType")
    with np.errstate(all=None if where is True else "ignore"):
        found = compute()
    results = list(found) if len(targets) > 1 else [found]
    for k, target in enumerate(targets):
        if target is not None:
            result = lift(recording, results[k])
            if (result.shape, result.dtype) != (target.shape, target.dtype):  # NumPy says if it does not fit
                np.maximum(result.value, result.value, out=values_of(target).copy(), casting=casting)
            result = result if where is True else np.where(where, result, target)
            store(recording, target, ..., result)
            # Code that is not instrumented would not look the shadow up.
            results[k] = target if is_traced(target) else load(recording, target)
    return tuple(results) if len(targets) > 1 else results[0]


def at(recording: Recording, ufunc: Any, x: Any, key: Any, *operands: Any) -> None:
    """`ufunc.at`, which applies every occurrence of an index."""
    if not is_traced(x):
        plain, x = x, writable(recording, x)
        if x is None:
            recording.accesses.changed.add(id(root_of(plain)))
            ufunc.at(plain, static(key), *_for_dtype(recording, plain.dtype, operands))
            return
    others = [lift(recording, operand) for operand in operands]
    value = x.value.copy()
    ufunc.at(value, values_of(key), *values_of(others))
    if ufunc in (np.add, np.subtract) and x.dtype.kind == "f":
        result = ufunc(x, _scattered(x, key, others[0])[0])
    else:
        key = static(key)
        places = np.arange(x.size).reshape(x.shape)[key]
        others = [np.broadcast_to(other, places.shape).ravel() for other in others]
        result, places, waiting = x.flatten(), places.ravel(), np.arange(places.size)
        while waiting.size:  # in rounds, each of which meets no entry twice
            first = np.unique(places[waiting], return_index=True)[1]
            now, waiting = waiting[first], np.delete(waiting, first)
            result[places[now]] = ufunc(result[places[now]], *[other[now] for other in others])
        result = result.reshape(x.shape)
    x[...] = derive(recording, result.node, value, result)


HANDLERS.update(setitem=setitem, into=into, at=at)
