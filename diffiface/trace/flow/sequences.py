"""Lists and tuples at a traced index, and `in` for a traced number."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from enum import Enum
from types import SimpleNamespace
from typing import cast

import numpy as np

from ..callers import Owner, owner_of_value
from ..flow_state import Original
from ..hooks.calls import invoke
from ..hooks.operands import ATOMS, CONTAINERS, Search
from ..labels import Label, tabulated
from ..recording import Recording
from ..run_time_index import has_traced_slice, is_traced_integer, is_worth_following
from ..slots import Contents, save_contents
from ..tracer import HANDLERS, Tracer
from ..values import is_traced, lift, replace_tracers, trace, tracers_in
from . import forms, reductions
from .aliases import entangle
from .fork import decided
from .forms import Part, Unmergeable

_COST_OF_AN_ITEM = 20  # in entries of an array that are copied
_MOST_TABULATED = 10**6  # keys
_MOST_COMPARED = 64  # items, among which `in` looks for a traced number


def _can_be_label(item: object) -> bool:
    """Tell whether an item is one that only a library's own code could change, or nothing."""
    if type(item) in ATOMS or isinstance(item, Enum):
        return True
    is_library = owner_of_value(item) in (Owner.COMPILED, Owner.STANDARD)
    return is_library and not (
        is_traced(item) or isinstance(item, (*CONTAINERS, np.ndarray, SimpleNamespace))
    )


def _picked(recording: Recording, items: Sequence[object], index: Tracer, depth: int = 0) -> object:
    """Return `items[index]` for items of one form. Of a container or an array that is a copy."""
    first, key = items[0], recording.key("index")
    if all(item is first for item in items):
        lift(recording, np.zeros(len(items), bool))[index]  # which guards the range
        return first
    if leaf := forms.list_leaf(recording, items):
        array = trace(recording, *forms.part_of(recording, leaf, list(items)), leaf.active)
        entry = array[index]
        return forms.value_of(
            recording, replace(leaf, holder=None, shape=()), Part(entry.node, np.array(entry.value)), key
        )
    if depth > 4 or not (recording.journal.in_loop or isinstance(first, tuple)):
        raise Unmergeable
    if recording.journal.in_loop and all(map(_can_be_label, {type(item): item for item in items}.values())):
        recording.accesses.opaque.update([id(item) for item in items if type(item) not in ATOMS])
        return Label.of(items, index)
    if (leaf := forms.leaf_of(recording, first)) and leaf.holder is np.ndarray:
        start = next(region.start for region in recording.journal.regions if region.condition is None)
        arrays = [lift(recording, item) if forms.leaf_of(recording, item) else None for item in items]
        if not all(a is not None and (a.shape, a.dtype) == (leaf.shape, leaf.dtype) for a in arrays):
            raise Unmergeable
        if any(a is not None and a.memory and a.memory.version and a.node.number >= start for a in arrays):
            raise Unmergeable
        row = lift(recording, arrays)[index].copy()
        row.shared().frozen = key
        return row
    found = [forms.parts_of(recording, item) for item in items]
    if not found[0] or any(own is None or own[0] != found[0][0] for own in found):
        raise Unmergeable
    columns = zip(*[own[1] for own in found if own])
    made = forms.assembled(
        recording, found[0][0], [_picked(recording, column, index, depth + 1) for column in columns]
    )
    entangle(recording, [] if isinstance(made, tuple) else [made, *items], key)
    return made


def _follows(recording: Recording, holder: Sequence[object], index: Tracer) -> bool:
    is_inside = -len(holder) <= index.value < len(holder) or not recording.journal.is_taken
    if (
        not (holder and is_inside and recording.is_called_by_user())
        or recording.key("index") in recording.flow.avoided
    ):
        return False
    recording.flow.has_flow = True
    return is_worth_following(recording, _COST_OF_AN_ITEM * len(holder))


def item_at(recording: Recording, holder: Sequence[object], index: Tracer) -> object:
    """Return an item of a list or a tuple at a traced index."""
    recording.accesses.contents.add(id(holder))
    try:
        if _follows(recording, holder, index):
            return _picked(recording, holder, index)
    except Unmergeable:
        pass
    return holder[cast(int, index)]


def looked_up(recording: Recording, holder: object, key: object) -> object:
    """Return `holder[key]` for a table or a text at a moving key, or else `NotImplemented`."""
    indices = list(tracers_in(key))
    if has_traced_slice(key):
        return NotImplemented
    if len(indices) != 1 or not is_traced_integer(index := indices[0]) or not recording.is_called_by_user():
        return NotImplemented
    low, high = recording.ranges.of(index.node)
    is_table = type(holder) is str or owner_of_value(holder) is Owner.COMPILED
    found = Search(recording, [holder])
    if high - low > _MOST_TABULATED or not is_table or found.tracers or found.has_shadow:
        return NotImplemented
    found.note_reads()
    keys = [(holder, replace_tracers(key, lambda _: k)) for k in range(int(low), int(high) + 1)]  # noqa: B023
    return tabulated(operator.getitem, keys, cast(Tracer, cast(int, index) - int(low)))


def store_at(recording: Recording, holder: list[object], index: Tracer, value: object) -> bool:
    """Store a number in a list of numbers at a traced index, or else return `False`."""
    leaf = forms.list_leaf(recording, [*holder, value]) if _follows(recording, holder, index) else None
    if leaf is None:
        return False
    leaf = replace(leaf, shape=(len(holder),))
    if (slot := Contents(recording, holder)).is_inherited:
        recording.flow.inherited.append((slot, recording.key("index")))
    save_contents(recording, holder, math.inf)
    recording.accesses.changed.add(id(holder))
    array = trace(recording, *forms.part_of(recording, leaf, holder), leaf.active)
    array[index] = value
    node, active = array.shared().whole() if array.shared().version else (array.node, array.active)
    items = forms.value_of(
        recording, replace(leaf, active=active), Part(node, array.value), recording.key("index")
    )
    plainly = list(holder)
    holder[:] = cast("list[object]", items)
    if slot.is_inherited and not recording.journal.regions:
        plainly[index.value] = value
        recording.flow.originals[slot.identity] = Original(slot, slot.get(), tuple(plainly))
    return True


def is_among(recording: Recording, value: object, holder: object) -> object:
    """Return `value in holder` without a guard, for a traced number and a few plain or traced ones."""
    if type(holder) is range and type(value) is Tracer and value.dtype.kind in "iu" and holder.step == 1:
        return decided((holder.start <= value) & (value < holder.stop))  # type: ignore[operator]
    if type(holder) not in (list, tuple, set, frozenset, dict) or type(value) is not Tracer:
        return None
    items = list(cast("list[object]", holder))
    if len(items) > _MOST_COMPARED or not forms.list_leaf(recording, items):
        return None
    recording.accesses.contents.add(id(holder))
    return invoke(reductions.contains, tuple(items), value)


HANDLERS.update(item_at=item_at, looked_up=looked_up, store_at=store_at, is_among=is_among)
