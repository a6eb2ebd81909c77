"""Writing into traced arrays: `x[key] = y`, in-place operators, `out=` and `ufunc.at`."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ..ir.core import BOOL, DType, Node, Shape, constant
from ..ir.primitives.elementwise import absolute, complex_, imag, real
from ..ir.primitives.reductions import all_
from ..ir.primitives.structure import reshape, scatter_add
from ..ir.primitives.windows import accumulate, update
from .dispatch import guarded
from .indexing import sample_of
from .inherited import note_store
from .objects import as_objects, with_objects
from .recording import Recording
from .run_time_index import is_worth_following, located, strides_of
from .shadows import as_base_class, load, root_of, writable
from .slots import Entries, save_entries, save_plain, view_at
from .tracer import HANDLERS, ArrayTracer, Tracer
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
from .windows import part_in, window_of

_FEW = 64  # entries


def write(x: ArrayTracer, key: Any, source: Any, shift: Node | None = None) -> None:
    """Store a tracer at a plain key, or so many entries further on as `shift` says."""
    memory, shift = x.shared(), shift or x.shift
    is_moved = type(source) is ArrayTracer and source.memory is memory and source.dtype == x.dtype
    is_moved = (
        is_moved and memory.version > 0 and not (shift or source.shift or memory.is_buffer or memory.stale)
    )
    node, active = (None, False) if is_moved else (conform(source.node, source.shape, x.dtype), source.active)
    active = active and x.dtype.kind in "fc"
    if x.dtype.kind in "iu" and type(source) is Tracer and source.dtype.kind == "f" and source.node.args:
        x.recording.guard(absolute(source.node) < float(np.iinfo(x.dtype).max))  # or else NumPy raises
    if memory.lent and memory.is_borrowed():
        x.recording.refuse(
            "writes into an array that code which cannot be followed still holds, and would not see change",
            "Hand that code a copy, or call it after the array is filled.",
        )
    x.start_writing()
    if node and (shift or memory.is_buffer):
        if (view := view_at(x.value, key)) is None:
            if shift:
                (changed := x.copy())[key] = source
                return write(x, ..., changed)
        elif found := window_of(x.recording, memory, view, shift):
            return _write_window(x, view, *found, source.value, node, active)
    save_entries(x, key)
    if memory.old:
        note_store(x.recording, memory, None, Entries(x, key, False).identity)
    memory.version += 1
    x.value[key] = source.value
    x.origins[key] = source.origins if node is None else memory.origins_of(node, active)
    if node and key is ... and node.shape == x.shape:
        x.settle(node, active)


def _write_window(
    x: ArrayTracer, view: np.ndarray, start: Node, strides: Shape, value: object, node: Node, active: bool
) -> None:
    memory = x.fresh_memory()
    view.copy()[...] = value  # NumPy's own exceptions
    part = conform(reshape(node, node.shape[max(node.ndim - view.ndim, 0) :]), view.shape, node.dtype)
    whole, was_active = _before_change(x)
    view[...] = value
    if (own := part_in(memory, view)) is None:
        new = update(whole, start, part, strides)
    else:
        halves = {real: real(whole), imag: imag(whole)}
        new = complex_(*(halves | {own: update(halves[own], start, part, strides)}).values())
    memory.replace(new, was_active or active)
    note_store(x.recording, memory, start, (view.shape, strides))
    new.site = x.recording.site()


def _before_change(x: ArrayTracer) -> tuple[Node, bool]:
    """Return the node for all the memory of an array, which is about to be replaced by its next version."""
    memory = x.fresh_memory()
    whole, active = memory.whole()
    if not any(
        saved.slot.holder is memory
        for region in x.recording.journal.regions
        for saved in region.saved.values()
    ):
        memory.replace(whole, active)  # so that both arms of a branch start from this very node
    save_entries(x, ..., is_whole=True)
    return whole, active


def _is_whole_buffer(x: ArrayTracer) -> bool:
    """Tell whether a loop carries an array, so that a store into a few of its entries must cost O(1)."""
    memory = x.shared()
    is_all = x.size == memory.values.size and x.dtype == memory.values.dtype if memory.is_buffer else False
    return is_all and x.value.flags.c_contiguous


def _varies(key: Any, kind: str) -> bool:
    """Whether the key has a value of this kind of dtype that can change at run time."""
    return any(t.dtype.kind in kind and t.node.prim is not constant for t in tracers_in(key))


def _places(x: Any, key: Any, source: Any) -> tuple[Any, Any]:
    """Return the flat position of each entry that a key picks, and the value that goes there."""
    places = lift(x.recording, np.arange(x.size).reshape(x.shape))[key]
    source = source.astype(x.dtype)
    return places, np.broadcast_to(
        source.reshape(source.shape[max(source.ndim - places.ndim, 0) :]), places.shape
    )


def _scattered(x: Any, key: Any, source: Any) -> tuple[Any, Any]:
    """The sum of what a key sends to each entry of `x`, and how many entries it sends there."""
    places, source = _places(x, key, source)
    parts = source, np.ones(places.shape, int)
    total, counts = (apply(lambda a, rows: scatter_add(a, rows, x.size), part, places) for part in parts)
    return total.reshape(x.shape), counts.reshape(x.shape)


def _assign(x: Any, key: Any, source: Any) -> None:
    recording = x.recording
    source = lift(recording, source)
    if type(key) is int or not holds_tracers(key):
        return write(x, key, source)
    if not any(tracer.shape for tracer in tracers_in(key)):
        if not is_worth_following(recording, x.size) or recording.key("index") in recording.flow.avoided:
            return write(x, static(key), source)
        if (steps := strides_of(x)) is not None and (found := located(recording, x.shape, key)):
            x.start_writing()
            return write(x, found.key, source, found.shift(steps, x.shift))
    x.value.copy()[sample_of(recording, key)] = source.value  # NumPy's own exceptions
    if is_traced(key) and key.dtype == BOOL and not source.shape:
        mask = key.reshape(key.shape + (1,) * (x.ndim - key.ndim))
        return write(x, ..., np.where(mask, source.astype(x.dtype), x))
    is_scatter = _varies(key, "iu") and not _varies(key, "b")
    if is_scatter and _is_whole_buffer(x) and x.value[sample_of(recording, key)].size <= _FEW:
        for place, value in zip(*[part.ravel() for part in _places(x, key, source)]):
            x.ravel()[place] = value
        return None
    if is_scatter and x.dtype != BOOL:
        total, counts = _scattered(x, key, source)
        if np.all(counts.value <= 1):  # then the order of the writes does not matter, whatever the indices
            recording.guard(all_(counts.node <= 1), reason="stores at traced indices, which must not repeat")
            return write(x, ..., np.where(counts > 0, total, x))
    return write(x, static(key), source)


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
        save_plain(recording, target)
        recording.accesses.changed.add(id(root_of(target)))
        as_base_class(target)[static(key)] = _for_dtype(target.dtype, source)
    else:
        tracer[key] = source


def _for_dtype(dtype: DType, values: Any) -> Any:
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
            save_plain(recording, plain)
            recording.accesses.changed.add(id(root_of(plain)))
            ufunc.at(plain, static(key), *_for_dtype(plain.dtype, operands))
            return
    others = [lift(recording, operand) for operand in operands]
    value = x.value.copy()
    ufunc.at(value, sample_of(recording, key), *values_of(others))
    if ufunc in (np.add, np.subtract) and x.dtype != BOOL and _is_whole_buffer(x):
        places, terms = _places(x, key, others[0] if ufunc is np.add else -others[0])
        whole, active = _before_change(x)
        x.value[...] = value
        x.shared().replace(accumulate(whole, places.node, terms.node, ()), active or terms.active)
        return
    if ufunc in (np.add, np.subtract) and x.dtype.kind in "fc":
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
