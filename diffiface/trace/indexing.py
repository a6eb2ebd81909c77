"""Reading `x[key]`, with NumPy's rules for basic and advanced indices."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from ..ir.core import INT, Node, constant
from ..ir.interpret import evaluate
from ..ir.primitives import elementwise as e
from ..ir.primitives.picking import pick_rows
from ..ir.primitives.reductions import all_
from ..ir.primitives.structure import reshape, slice_, take, transpose
from .dispatch import guarded
from .tracer import HANDLERS, ArrayTracer, Tracer
from .values import (
    conform,
    derive,
    holds_tracers,
    is_traced,
    lift,
    rearrange,
    static,
    trace,
    tracers_in,
    values_of,
)

_MOST_FOLLOWED = 256  # entries
_FIXED = {int, type(None)}


def _settled(x: Tracer, entry: Any) -> Any:
    """An entry of a key, in which only integers that can change at run time are still traced."""
    if type(entry) is slice:
        parts = entry.start, entry.stop, entry.step
        return slice(*[operator.index(part) if is_traced(part) else part for part in parts])
    if not is_traced(entry) and holds_tracers(entry):
        entry = lift(x.recording, entry)
    if is_traced(entry) and entry.dtype.kind != "f" and (entry.dtype == bool or entry.node.prim is constant):
        return entry.plain("")  # a mask decides the shape
    return entry


def _per_axis(key: tuple[Any, ...], ndim: int) -> tuple[list[Any], bool] | None:
    """One slice, integer or integer array per axis, and whether the last two kinds stand side by side."""
    entries: list[Any] = []
    for entry in key:
        if not (entry is None or entry is Ellipsis or type(entry) in (slice, int) or is_traced(entry)):
            entry = operator.index(entry) if isinstance(entry, np.integer) else np.asarray(entry)
        if type(entry) is np.ndarray and entry.dtype.kind in "bO":
            if not entry.ndim:
                return None
            entries += entry.nonzero()
        else:
            entries.append(entry)
    places = [
        k for k, entry in enumerate(entries) if not (entry is None or entry is ... or type(entry) is slice)
    ]
    adjacent = not places or places[-1] - places[0] == len(places) - 1
    entries = [entry for entry in entries if entry is not None]
    gap = next((k for k, entry in enumerate(entries) if entry is ...), len(entries))
    before, after = entries[:gap], entries[gap + 1 :]
    return [*before, *[slice(None)] * (ndim - len(before) - len(after)), *after], adjacent


def _positions(x: Tracer, entry: Any, length: int) -> Node:
    """An index as int64, counted from the front. One that comes at run time is guarded."""
    if not is_traced(entry):
        entry = np.asarray(entry, INT)
        return constant(np.where(entry < 0, entry + length, entry))
    node = e.cast(lift(x.recording, entry).node, INT)
    x.recording.guard(all_((node >= -length) & (node < length)))
    return e.where(node < 0, node + length, node)


def _advanced(x: Tracer, entries: list[Any], adjacent: bool) -> Node:
    picked = [k for k, entry in enumerate(entries) if type(entry) is not slice]
    others = [k for k in range(x.ndim) if k not in picked]
    node = slice_(
        x.node, tuple(range(n)[entries[k]] if k in others else range(n) for k, n in enumerate(x.shape))
    )
    node = transpose(node, picked + others)
    node = reshape(node, (math.prod(node.shape[: len(picked)]), *node.shape[len(picked) :]))
    positions = [_positions(x, entries[k], x.shape[k]) for k in picked]
    fixed = not holds_tracers(entries)
    shape = np.broadcast_shapes(*[p.shape for p in positions])
    rows = conform(positions[0], shape, INT)
    for k, position in zip(picked[1:], positions[1:]):
        rows = rows * x.shape[k] + conform(position, shape, INT)
    node = pick_rows(node, evaluate([rows], {})[0]) if fixed else take(node, rows)
    block, ahead = len(shape), picked[0] if adjacent else 0
    return transpose(node, [*range(block, block + ahead), *range(block), *range(block + ahead, node.ndim)])


def _read(x: Tracer, key: Any) -> Any:
    if type(key) is slice and _FIXED.issuperset(map(type, (key.start, key.stop, key.step))):  # the commonest
        value, (rows, *others) = np.asarray(x.value)[key], map(range, x.shape)
        return derive(x.recording, slice_(x.node, (rows[key], *others)), value, x)
    key = tuple([_settled(x, entry) for entry in (key if isinstance(key, tuple) else (key,))])
    value = np.asarray(x.value)[values_of(key)]
    parsed = _per_axis(key, x.ndim)
    if parsed is None:
        return rearrange(x, lambda a: np.asarray(a)[key])
    entries, adjacent = parsed
    if all([type(entry) is slice or type(entry) is int for entry in entries]):
        node = slice_(x.node, tuple([range(n)[entry] for n, entry in zip(x.shape, entries)]))
    else:
        node = _advanced(x, entries, adjacent)
    indices = list(tracers_in(key))
    result = derive(x.recording, reshape(node, value.shape), value, x, *indices)
    if indices and type(result) is ArrayTracer and result.memory:
        result.memory.indices += indices
    return result


def _read_written(x: ArrayTracer, key: Any) -> Any:
    """It costs as much as the entries that it reads, however large the array is."""
    value, origins = x.value[key], x.origins[key]
    if type(value) is np.ndarray and np.may_share_memory(value, x.value):
        return x.written_view(value, origins)
    node, active = x.shared().read(value, origins)
    return trace(x.recording, node, value, active)


def _is_basic(key: Any) -> bool:
    return not any(tracer.shape for tracer in tracers_in(key))


def pins(x: Tracer, key: Any) -> bool:
    """Whether single traced indices are better guarded, since following them costs the whole array."""
    return x.size > _MOST_FOLLOWED and _is_basic(key)


def _index(x: Tracer, key: Any) -> Any:
    if type(x) is ArrayTracer and x.memory and x.memory.version:
        if not holds_tracers(key):
            return _read_written(x, key)
        if pins(x, key) or (_is_basic(key) and np.ndim(x.value[values_of(key)])):  # the latter is a view
            return _read_written(x, static(key))
    return _read(x, key)


def getitem(x: Tracer, key: Any) -> Any:
    if type(key) is int and type(x) is ArrayTracer and x.recording.open and len(x.shape) == 1:
        if x.memory and x.memory.version:
            return _read_written(x, key)
        node, value = x.node, x.value[key]
        entry = Node(slice_, (node,), (key % node.shape[0],), (), node.dtype)
        if node.prim is constant:
            return derive(x.recording, entry, value, x)
        x.recording.note(entry, value, 3)
        return Tracer(x.recording, entry, value, x.active)
    return guarded(x.recording, operator.getitem, lambda: _index(x, key), (x, key), {})


HANDLERS["getitem"] = getitem
