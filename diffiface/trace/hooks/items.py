"""The hooks for subscripts: reading `a[k]`, storing into it, and updating it in place."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Hashable
from functools import partial
from typing import Any, cast

import numpy as np

from ..accesses import ABSENT, note_read, note_write
from ..assignment import store
from ..instrument import HOOKS, hook
from ..labels import Label, mapped
from ..objects import objects_from
from ..python_numbers import require_floats
from ..recording import CURRENT, Recording
from ..run_time_index import is_traced_integer, is_worth_following
from ..shadows import STATE_DTYPES, as_base_class, load, root_of, tracer_of, writable
from ..slots import make_twins, require_original, save_item, save_plain
from ..tracer import HANDLERS, ArrayTracer, Tracer
from ..values import TRACERS, holds_tracers, lift, static, tracers_in
from .attributes import Target
from .calls import bound, invoke
from .conversion import as_operand
from .operands import ATOMS, CONTAINERS, use
from .purity import noting_birth

_BASIC_KEYS = {int, slice, type(None), type(...), np.int64}


def _is_basic(key: object) -> bool:
    """Tell whether a key is of plain integers and slices."""
    if type(key) is slice:
        return Tracer not in (type(key.start), type(key.stop), type(key.step))
    return type(key) in _BASIC_KEYS or (
        type(key) is tuple and all(type(k) is not tuple and _is_basic(k) for k in key)
    )


def _key(recording: Recording, key: object) -> object:
    return key if _is_basic(key) else as_operand(recording, key)


def note_key(recording: Recording, holder: object, key: object, writes: bool = False) -> None:
    """Log an access to one key of a dict. One that cannot be looked up again stands for all of them."""
    require_original(recording, key)
    if type(key) in ATOMS or (isinstance(key, Hashable) and not holds_tracers(key) and _is_hashable(key)):
        (note_write if writes else note_read)(recording.accesses.items[id(holder)], key)
    else:
        (recording.accesses.changed if writes else recording.accesses.contents).add(id(holder))


def _is_hashable(key: object) -> bool:
    return type(key) is not tuple or all(isinstance(part, Hashable) and _is_hashable(part) for part in key)


def _field(record: np.void, key: object) -> np.ndarray | None:
    """Return a field of one record as a view of the array that the record lies in."""
    names = record.dtype.names or ()
    name = names[key] if type(key) is int and -len(names) <= key < len(names) else key
    return np.asarray(record)[name] if type(name) is str and name in names else None


# Reading


@hook
def item(holder: Any, key: Any) -> object:
    """Return `holder[key]`."""
    kind = type(holder)
    if type(key) is int and (kind is tuple or kind is str or kind in TRACERS):
        return holder[key]
    if (recording := CURRENT.get()) is None:
        return holder[key]
    if kind is Label or type(key) is Label:
        return mapped(item, holder, key)
    if kind is np.ndarray and holder.dtype.kind in "biufc":
        return array_item(recording, holder, key)
    is_foreign = kind not in CONTAINERS and kind not in TRACERS and recording.journal.in_loop
    if is_foreign and (found := HANDLERS["looked_up"](recording, holder, key)) is not NotImplemented:
        return found
    if kind is str or (kind is tuple and type(key) is not Tracer):
        return holder[key]
    if kind is np.ndarray:
        return array_item(recording, holder, key)
    if kind in TRACERS:
        return holder[_key(recording, key)]
    growing = recording.flow.growing.get(id(holder))
    if growing and (found := growing.item(key)) is not NotImplemented:
        return found
    if kind is list or kind is tuple:
        if is_traced_integer(key):
            return HANDLERS["item_at"](recording, holder, key)
        recording.accesses.read_list(holder, key)
        if type(key) is slice:
            return HOOKS.made(holder[key])
    elif kind is dict:
        note_key(recording, holder, key)
    elif kind is np.flatiter:
        holder = use(recording, holder)
    elif kind is np.void and (field := _field(holder, key)) is not None:
        return item(field, ())
    elif (method := recording.accesses.member(kind, "__getitem__")) is not ABSENT:
        return invoke(bound(method, holder), key)
    return holder[key]


def array_item(recording: Recording, array: np.ndarray, key: Any) -> object:
    if recording.shadows and not array.dtype.names and (tracer := tracer_of(recording, array)) is not None:
        return tracer[_key(recording, key)]
    if _is_basic(key) or type(key) is str:
        found = array[key]
        recording.accesses.read_region(array, key, type(found) is np.ndarray)
        return found
    key = as_operand(recording, key)
    if array.dtype.kind in "biufc" and any(t.ndim and t.dtype.kind != "b" for t in tracers_in(key)):
        return lift(recording, array)[key]
    if array.dtype.kind in "biufc" and _moves(recording, key, array.size):
        return _at_traced_index(recording, array, key)
    if all(tracer.dtype.kind in "biu" for tracer in tracers_in(key)):
        key = static(key)  # which guards it. NumPy would too, but clears a Ctrl-C that comes in `__index__`
    return noting_birth(recording, partial(operator.getitem, load(recording, array), key))


def _moves(recording: Recording, key: object, size: int) -> bool:
    """Tell whether a key holds traced integers that are to be followed into a plain array."""
    if not any(map(is_traced_integer, tracers_in(key))) or recording.key("index") in recording.flow.avoided:
        return False
    return (not recording.journal.is_real or recording.is_called_by_user()) and is_worth_following(
        recording, size
    )


def _at_traced_index(recording: Recording, array: np.ndarray, key: object) -> object:
    recording.flow.has_flow = True
    found = lift(recording, array)[key]
    if type(found) is ArrayTracer and found.shift:  # it is a view of a copy, and stands for one of the array
        if recording.journal.in_loop:
            found.shared().original = weakref.ref(root_of(array))
        else:
            make_twins(recording, found.shared(), root_of(array), recording.key("index"))
    return found


# Writing


class _Items:
    """The items of an object, through which any target of an assignment can go through the hooks."""

    __slots__ = ("holder",)

    def __init__(self, holder: object) -> None:
        self.holder = holder

    def __setitem__(self, key: Any, value: object) -> None:
        holder: Any = self.holder
        kind = type(holder)
        if (recording := CURRENT.get()) is None:
            holder[key] = value
        elif kind is ArrayTracer:
            require_floats(recording, holder)
            holder[key if type(key) is int else _key(recording, key)] = as_operand(recording, value)
        elif kind is list and is_traced_integer(key) and HANDLERS["store_at"](recording, holder, key, value):
            pass
        elif kind is np.ndarray:
            assign_to_array(recording, holder, key, value)
        elif kind is np.void and (field := _field(holder, key)) is not None:
            assign_to_array(recording, field, ..., value)
        elif kind is np.flatiter:
            key, value = as_operand(recording, (key, value))
            is_needed = holds_tracers(value) or save_plain(recording, holder.base)
            tracer = writable(recording, holder.base) if is_needed else None
            (holder if tracer is None else tracer.flat)[key] = value
        elif (method := recording.accesses.member(kind, "__setitem__")) is ABSENT or kind in TRACERS:
            holder[key] = value
        else:
            invoke(bound(method, holder), key, value)

    def __delitem__(self, key: object) -> None:
        if hasattr(type(self.holder), "__delitem__"):
            invoke(bound(getattr(type(self.holder), "__delitem__"), self.holder), key)  # noqa: B009
        else:
            del cast("dict[object, object]", self.holder)[key]


setattr(HOOKS, "items", _Items)  # noqa: B010


def assign_to_array(recording: Recording, array: np.ndarray, key: Any, value: object) -> None:
    """Do `array[key] = value` as `ndarray` itself does."""
    array = as_base_class(array)
    if type(key) is str and array.dtype.names:
        array, key = array[key], ...
    key = _key(recording, key)
    if array.dtype.kind == "O":
        save_plain(recording, array)
        recording.accesses.changed.add(id(array))
        target = np.broadcast_to(0, array.shape)[key]
        if type(target) is not np.ndarray:  # one entry, which takes any object
            array[key] = value
            return
        if type(value) in (list, tuple) and target.ndim == 1:  # whose items are taken as they are
            array[static(key)] = objects_from(use(recording, cast(list[object], value)), (-1,))
            return
    value = as_operand(recording, value)
    is_traced = (type(value) not in ATOMS and holds_tracers(value)) or save_plain(recording, array)
    if is_traced or (
        not _is_basic(key) and array.dtype in STATE_DTYPES and _moves(recording, key, array.size)
    ):
        return store(recording, array, key, value)
    if key is ... or (type(key) is slice and key == slice(None)):
        recording.accesses.starts_read.setdefault(id(array), False)
    array[key] = value


@hook
def item_slot(holder: object, key: object) -> Target:
    recording = CURRENT.get()
    if recording is None or type(holder) not in (dict, list) or type(key) not in ATOMS:
        return Target(_Items(holder), key, item(holder, key))
    if id(holder) in recording.flow.growing:
        return Target(_Items(holder), key, item(holder, key))
    save_item(recording, holder, key)
    note_write(recording.accesses.items[id(holder)], key, updates=True)
    return Target(holder, key, cast("dict[object, object]", holder)[key])
