"""The hooks for subscripts and iteration, and the methods of lists, dicts and their kin."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Hashable, Iterable, Iterator
from functools import partial
from types import EllipsisType, GeneratorType, MappingProxyType
from typing import Any, cast

import numpy as np

from ..accesses import ABSENT, note_read, note_write
from ..assignment import store
from ..instrument import HOOKS, hook
from ..objects import objects_from
from ..recording import CURRENT, Recording
from ..rewrite import Pattern
from ..shadows import as_base_class, is_shadowed, load, tracer_of, writable
from ..tracer import ArrayTracer
from ..values import TRACERS, holds_tracers, lift, static, tracers_in
from .attributes import Slot
from .calls import METHODS_BY_CLASS, bound, invoke, is_python
from .compiled import Args, Function, Options, Thunk
from .functions import as_operand
from .operands import ATOMS, CONTAINERS, Search, use

_BASIC_KEYS = {int, slice, type(None), type(...), np.int64}
#: What iteration passes through, since it holds nothing that is watched or has been looked at already.
_ITERATORS = {
    range,
    str,
    zip,
    enumerate,
    map,
    GeneratorType,
    *map(type, ({}.items(), {}.values(), {}.keys())),
}
_YIELD_TUPLES = {zip, enumerate, type({}.items())}
_BY_KEY = {"get", "__getitem__", "__contains__", "setdefault", "pop", "__setitem__", "__delitem__"}
#: The methods that change a container without telling anything of what it holds, and the others that do.
_STORE = {"append", "appendleft", "insert", "add", "clear", "__setitem__", "__delitem__"}
_MERGE = {"extend", "extendleft", "update", "__iadd__", "__ior__", "__init__"}
_REMOVE = {"setdefault", "pop", "popleft", "popitem", "remove", "discard", "reverse", "rotate"}


def _is_basic(key: object) -> bool:
    return type(key) in _BASIC_KEYS or (type(key) is tuple and _BASIC_KEYS.issuperset(map(type, key)))


def _key(recording: Recording, key: object) -> object:
    return key if _is_basic(key) else as_operand(recording, key)


def note_key(recording: Recording, holder: object, key: object, writes: bool = False) -> None:
    """Log an access to one key of a dict. One that cannot be looked up again stands for all of them."""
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
    if kind is tuple or kind is str or (kind in TRACERS and type(key) is int):
        return holder[key]
    if (recording := CURRENT.get()) is None:
        return holder[key]
    if kind is np.ndarray:
        return array_item(recording, holder, key)
    if kind in TRACERS:
        return holder[_key(recording, key)]
    if kind is list:
        recording.accesses.read_list(holder, key)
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
    if array.dtype.kind in "biuf" and any(t.ndim and t.dtype.kind != "b" for t in tracers_in(key)):
        return lift(recording, array)[key]
    if all(tracer.dtype.kind in "biu" for tracer in tracers_in(key)):
        key = static(key)  # which guards it. NumPy would too, but clears a Ctrl-C that comes in `__index__`
    return load(recording, array)[key]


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
            holder[key if type(key) is int else _key(recording, key)] = as_operand(recording, value)
        elif kind is np.ndarray:
            assign_to_array(recording, holder, key, value)
        elif kind is np.void and (field := _field(holder, key)) is not None:
            assign_to_array(recording, field, ..., value)
        elif kind is np.flatiter:
            key, value = as_operand(recording, (key, value))
            is_needed = holds_tracers(value) or is_shadowed(recording, holder.base)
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
        recording.accesses.changed.add(id(array))
        target = np.broadcast_to(0, array.shape)[key]
        if type(target) is not np.ndarray:  # one entry, which takes any object
            array[key] = value
            return
        if type(value) in (list, tuple) and target.ndim == 1:  # whose items are taken as they are
            array[static(key)] = objects_from(use(recording, cast(list[object], value)), (-1,))
            return
    value = as_operand(recording, value)
    if (type(value) not in ATOMS and holds_tracers(value)) or is_shadowed(recording, array):
        return store(recording, array, key, value)
    if key is ... or (type(key) is slice and key == slice(None)):
        recording.accesses.starts_read.setdefault(id(array), False)
    array[key] = value


@hook
def item_slot(holder: object, key: object) -> Slot:
    recording = CURRENT.get()
    if recording is None or type(holder) not in (dict, list) or type(key) not in ATOMS:
        return Slot(_Items(holder), key, item(holder, key))
    note_write(recording.accesses.items[id(holder)], key, updates=True)
    return Slot(holder, key, cast("dict[object, object]", holder)[key])


def _goes_by_key(holder: object, method: str, args: Args) -> bool:
    """Tell whether a method touches only the item that its first argument names."""
    if not args or method not in _BY_KEY:
        return False
    if type(holder) is list:
        return type(args[0]) is int and method in ("__getitem__", "__setitem__")
    return isinstance(holder, dict)


def _or_missing(recording: Recording, holder: dict[object, object], key: object) -> object:
    """Look a key up in a dict that can make up for a missing one."""
    if dict.__contains__(holder, key):
        return dict.__getitem__(holder, key)
    missing = recording.accesses.member(type(holder), "__missing__")
    if is_python(missing) or not (factory := getattr(holder, "default_factory", None)):
        return invoke(bound(missing, holder), key)
    _Items(holder)[key] = value = invoke(factory)
    return value


@hook
def mapping(value: Any) -> object:
    """Return what to copy all items from in a value's place, as `**value` does."""
    if (recording := CURRENT.get()) is None:
        return value
    if isinstance(value, dict) or not is_python(recording.accesses.member(type(value), "__getitem__")):
        return use(recording, value)
    return {key: item(value, key) for key in iterable(invoke(HOOKS.attribute(value, "keys")))}


def _merged(holder: object, source: object) -> object:
    return mapping(source) if isinstance(holder, dict) and hasattr(source, "keys") else iterable(source)


def _container_method(
    recording: Recording, method: Function, holder: object, args: Args, options: Options
) -> Thunk:
    name, accesses = method.__name__, recording.accesses
    if _goes_by_key(holder, name, args):
        if name not in _STORE:
            note_key(recording, holder, args[0])
        if name in _STORE or name in _REMOVE:
            note_key(recording, holder, args[0], writes=True)
        if name == "__getitem__" and hasattr(type(holder), "__missing__"):
            return partial(_or_missing, recording, cast("dict[object, object]", holder), args[0])
        return partial(method, *args, **options)
    if name == "sort":
        accesses.changed.add(id(holder))
        return partial(method, *args, **options | {"key": HOOKS.sort_key(options.get("key"))})
    if name in _STORE or name in _MERGE or name in _REMOVE:
        accesses.changed.add(id(holder))
    if name not in _STORE and name not in _MERGE:
        accesses.contents.add(id(holder))
    if name in _MERGE or (name == "__setitem__" and type(args[0]) is slice):
        args = tuple([a if type(a) is slice else _merged(holder, a) for a in args])
    elif name not in _STORE and (found := Search(recording, args)).has_shadow:
        found.hand_to_container()
    elif name not in _STORE:
        args = tuple([use(recording, a) for a in args])
    return partial(method, *args, **options)


METHODS_BY_CLASS.append(((*CONTAINERS, MappingProxyType), _container_method))


# Iteration


@hook
def iterable(value: Any, pattern: Pattern = None) -> Any:
    """Return what to iterate over in a value's place. `pattern` says how each item will be taken apart."""
    kind = type(value)
    if (recording := CURRENT.get()) is not None and kind not in _ITERATORS and kind not in TRACERS:
        value = _followed_iteration(recording, value)
    if pattern is None or (kind in _YIELD_TUPLES and not any(pattern)):
        return value
    return map(partial(unpacked, pattern=pattern), value)


def _followed_iteration(recording: Recording, value: Any) -> object:
    kind = type(value)
    if kind is np.void and value.dtype.names:
        return (item(value, name) for name in value.dtype.names)
    if kind is np.ndarray and value.dtype.names:  # each record is a view, whose fields find their shadow
        recording.accesses.contents.add(id(value))
        return value
    value = use(recording, value)
    if kind is np.ndarray:
        is_plain = type(value) is np.ndarray
        may_change = is_plain and value.ndim == 1 and value.dtype.kind == "f" and value.flags.writeable
        return _entries(recording, value) if may_change else value
    if kind in (list, tuple, dict, deque) or kind in ATOMS or kind is np.flatiter:
        return value
    member = partial(recording.accesses.member, kind)
    if is_python(method := member("__iter__")):
        iterator = invoke(bound(method, value))
        advance = recording.accesses.member(type(iterator), "__next__")
        return _advancing(bound(advance, iterator)) if is_python(advance) else iterator
    if issubclass(kind, np.ndarray) and value.ndim and is_shadowed(recording, value):
        return (item(value, k) for k in range(len(value)))
    return _by_index(value) if method is ABSENT and is_python(member("__getitem__")) else value


def _entries(recording: Recording, array: np.ndarray) -> Iterator[object]:
    """Yield the entries of a plain array, which the loop itself may fill with traced values."""
    shadows, count = recording.shadows, 0
    for k, entry in enumerate(array):
        if len(shadows) != count or entry != entry:
            count = len(shadows)
            if (tracer := tracer_of(recording, array)) is not None:
                yield from map(tracer.__getitem__, range(k, len(array)))
                return
        yield entry


def _advancing(advance: Function) -> Iterator[object]:
    try:
        while True:
            yield invoke(advance)
    except StopIteration:
        return


def _by_index(sequence: object) -> Iterator[object]:
    try:
        for k in itertools.count():
            yield item(sequence, k)
    except (IndexError, StopIteration):
        return


@hook
def unpacked(value: object, pattern: Pattern | EllipsisType) -> object:
    """Return what to take apart in a value's place, for a target such as `(a, b), *rest`."""
    if not isinstance(pattern, tuple):
        return value
    found: Iterable[object] = value if type(value) is tuple else iterable(value)
    if not any(part and part is not ... for part in pattern):
        return found
    if ... in pattern:
        parts, star = list(found), pattern.index(...)
        starred = [None] * (len(parts) - len(pattern) + 1)
        patterns = [*pattern[:star], *starred, *pattern[star + 1 :]]
    else:  # one item too many is enough for Python to raise
        parts, patterns = list(itertools.islice(found, len(pattern) + 1)), [*pattern, None]
    return [unpacked(part, own) for part, own in zip(parts, patterns)]
