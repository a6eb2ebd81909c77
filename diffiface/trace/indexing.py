"""Reading `x[key]`, with NumPy's rules for basic and advanced indices."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ..ir.core import INT, Node, constant, full
from ..ir.interpret import evaluate
from ..ir.primitives.picking import pick_rows
from ..ir.primitives.structure import reshape, slice_, take, transpose
from ..ir.primitives.windows import window
from .dispatch import guarded
from .memory import address_of
from .recording import Recording
from .run_time_index import (
    Located,
    has_traced_slice,
    is_traced_integer,
    is_worth_following,
    located,
    plain_slice,
    position_of,
    strides_of,
)
from .slots import view_at
from .tracer import HANDLERS, ArrayTracer, Tracer
from .values import (
    conform,
    derive,
    holds_tracers,
    is_traced,
    lift,
    rearrange,
    replace_tracers,
    static,
    trace,
    tracers_in,
    values_of,
)

_FIXED = {int, type(None)}


def _settled(x: Tracer, entry: Any) -> Any:
    """An entry of a key, in which only integers that can change at run time are still traced."""
    if type(entry) is slice:
        return plain_slice(entry)
    if not is_traced(entry) and holds_tracers(entry):
        entry = lift(x.recording, entry)
    if is_traced(entry) and entry.dtype.kind != "f" and (entry.dtype == bool or entry.node.prim is constant):
        return entry.plain("")  # a mask decides the shape
    return entry


def _settled_key(x: Tracer, key: Any) -> tuple[Any, ...]:
    return tuple([_settled(x, entry) for entry in (key if isinstance(key, tuple) else (key,))])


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
    return position_of(x.recording, entry, length)


def _advanced(x: Tracer, entries: list[Any], adjacent: bool) -> Node:
    picked = [k for k, entry in enumerate(entries) if type(entry) is not slice]
    others = [k for k in range(x.ndim) if k not in picked]
    ranges = tuple(range(n)[entries[k]] if k in others else range(n) for k, n in enumerate(x.shape))
    positions = [_positions(x, entries[k], x.shape[k]) for k in picked]
    fixed = not holds_tracers(entries)
    shape = np.broadcast_shapes(*[p.shape for p in positions])
    positions = [conform(position, shape, INT) for position in positions]
    if not fixed and x.recording.journal.in_loop and all(ranges) and 0 not in shape:  # so that it costs O(1)
        strides = [math.prod(x.shape[k + 1 :]) for k in range(x.ndim)]
        starts = full(shape, sum(min(ranges[k][0], ranges[k][-1]) * strides[k] for k in others), INT)
        starts = sum([position * strides[k] for k, position in zip(picked, positions)], starts)
        node = window(
            x.node,
            starts,
            tuple(len(ranges[k]) for k in others),
            [ranges[k].step * strides[k] for k in others],
        )
        x.recording.flow.has_control_flow = True
    else:
        node = transpose(slice_(x.node, ranges), picked + others)
        node = reshape(node, (math.prod(node.shape[: len(picked)]), *node.shape[len(picked) :]))
        rows = positions[0]
        for k, position in zip(picked[1:], positions[1:]):
            rows = rows * x.shape[k] + position
        node = pick_rows(node, evaluate([rows], {})[0]) if fixed else take(node, rows)
    block, ahead = len(shape), picked[0] if adjacent else 0
    return transpose(node, [*range(block, block + ahead), *range(block), *range(block + ahead, node.ndim)])


def _read(x: Tracer, key: Any) -> Any:
    if type(key) is slice and _FIXED.issuperset(map(type, (key.start, key.stop, key.step))):  # the commonest
        value, (rows, *others) = np.asarray(x.value)[key], map(range, x.shape)
        return derive(x.recording, slice_(x.node, (rows[key], *others)), value, x)
    key = _settled_key(x, key)
    value = np.asarray(x.value)[sample_of(x.recording, key)]
    parsed = _per_axis(key, x.ndim)
    if parsed is None:
        return rearrange(x, lambda a: np.asarray(a)[key])
    entries, adjacent = parsed
    if all([type(entry) is slice or type(entry) is int for entry in entries]):
        node = slice_(x.node, tuple([range(n)[entry] for n, entry in zip(x.shape, entries)]))
    else:
        node = _advanced(x, entries, adjacent)
    if type(value) is np.ndarray and value.base is not None and np.may_share_memory(value, x.value):
        static(key)  # a view has to stay where it is
    return derive(x.recording, reshape(node, value.shape), value, x, *tracers_in(key))


def sample_of(recording: Recording, key: Any) -> Any:
    """Return a key with plain values. In an arm that is not taken, those at hand may well be out of range."""
    if recording.journal.is_taken:
        return values_of(key)
    return replace_tracers(key, lambda t: t.value * 0 if t.dtype.kind in "iu" else t.value)


def _read_written(x: ArrayTracer, key: Any, shift: Node | None = None) -> Any:
    """It costs as much as the entries that it reads, however large the array is."""
    value, origins, memory, shift = x.value[key], x.origins[key], x.fresh_memory(), shift or x.shift
    if type(value) is np.ndarray and np.may_share_memory(value, x.value):
        view = x.written_view(value, origins)
        view.shift = shift
        return view
    if not (shift or memory.is_buffer):
        node, active = memory.read(value, origins)
    elif (entry := view_at(x.value, key)) is not None:
        node, active = x.read(entry, np.asarray(origins), shift)
    else:
        return _read(x, key)
    return trace(x.recording, node, value, active)


def _read_located(x: ArrayTracer, found: Located, steps: tuple[int, ...]) -> Any:
    shift = found.shift(steps, x.shift)
    if x.memory and x.memory.version:
        return _read_written(x, found.key, shift)
    strides = tuple(math.prod(x.shape[k + 1 :]) for k in range(x.ndim))
    layout = as_strided(np.empty(1, np.uint8), x.shape, strides)  # of the node. It is never read.
    part, value = view_at(layout, found.key), x.value[found.key]
    if part is None or not part.size:
        return _read(x, found.key)
    start = found.shift(strides) + (address_of(part, lowest=True) - address_of(layout))
    result = trace(x.recording, window(x.node, start, part.shape, part.strides), value, x.active)
    if type(result) is ArrayTracer:
        result.memory, result.base, result.shift = x.shared(), x.owner(), shift
    return result


def _index(x: Tracer, key: Any) -> Any:
    if type(x) is not ArrayTracer:
        return _read(x, key)
    is_written = bool(x.memory and x.memory.version)
    if holds_tracers(key):
        if (
            is_written
            and not is_worth_following(x.recording, x.size)
            and not any(t.shape for t in tracers_in(key))
        ):
            key = static(key)
        elif (steps := strides_of(x)) is not None and (found := located(x.recording, x.shape, key)):
            return _read_located(x, found, steps)
        elif not any(t.shape or is_traced_integer(t) for t in tracers_in(key)) or has_traced_slice(key):
            key = _settled_key(x, key)
    return _read_written(x, key) if is_written and not holds_tracers(key) else _read(x, key)


def getitem(x: Tracer, key: Any) -> Any:
    if type(x) is ArrayTracer:
        recording = x.recording
        if x.elastic and (found := x.elastic.item(x, key)) is not NotImplemented:
            return found
        if type(key) is int and recording.open and len(shape := x.shape) == 1:
            if x.memory and x.memory.version:
                return _read_written(x, key)
            node, value = x.node, x.value[key]
            entry = Node(slice_, (node,), (key % shape[0],), (), node.dtype)
            if node.prim is constant:
                return derive(recording, entry, value, x)
            recording.note(entry, value, 3)
            return Tracer(recording, entry, value, x.active)
    return guarded(x.recording, operator.getitem, lambda: _index(x, key), (x, key), {})


HANDLERS["getitem"] = getitem
