"""The hooks for subscripts and iteration, and the methods of lists, dicts and their kin."""

from __future__ import annotations

import itertools
import operator
import weakref
from collections import deque
from collections.abc import Hashable, Iterable, Iterator
from functools import partial
from types import EllipsisType, GeneratorType, MappingProxyType
from typing import Any, cast

import numpy as np

from ..accesses import ABSENT, note_read, note_write
from ..assignment import store
from ..instrument import HOOKS, hook
from ..labels import Label, mapped
from ..objects import objects_from
from ..python_numbers import require_floats
from ..recording import CURRENT, Recording
from ..rewrite import Pattern
from ..run_time_index import is_traced_integer, is_worth_following
from ..shadows import STATE_DTYPES, as_base_class, is_shadowed, load, root_of, tracer_of, writable
from ..slots import make_twins, require_original, save_contents, save_item, save_plain, save_tail
from ..tracer import HANDLERS, ArrayTracer, Tracer
from ..values import TRACERS, holds_tracers, lift, static, tracers_in
from .attributes import Slot
from .calls import METHODS_BY_CLASS, bound, invoke, is_python
from .compiled import Args, Function, Options, Thunk
from .functions import as_operand
from .operands import ATOMS, CONTAINERS, Search, use
from .purity import consuming, noting_birth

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
_COMPARE = {"index", "count", "remove", "__contains__"}
_APPEND = {"append", "extend", "__iadd__"}
_CHANGE = _STORE | _MERGE | _REMOVE | {"sort", "move_to_end", "__imul__", "__iand__", "__isub__", "__ixor__"}
_CHANGE |= {"difference_update", "intersection_update", "symmetric_difference_update"}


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
def item_slot(holder: object, key: object) -> Slot:
    recording = CURRENT.get()
    if recording is None or type(holder) not in (dict, list) or type(key) not in ATOMS:
        return Slot(_Items(holder), key, item(holder, key))
    if id(holder) in recording.flow.growing:
        return Slot(_Items(holder), key, item(holder, key))
    save_item(recording, holder, key)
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


def _save(recording: Recording, holder: object, method: str, args: Args) -> None:
    """Have the journal save what a method is about to change."""
    growing = recording.flow.growing.get(id(holder))
    if growing and not growing.is_open and method not in _APPEND:
        recording.accesses.contents.add(id(holder))  # since where it acts depends on the length
    if _goes_by_key(holder, method, args) and method not in ("pop", "__delitem__"):  # which change the order
        save_item(recording, holder, args[0])
    elif method in _APPEND:
        save_tail(recording, holder)
    else:
        save_contents(recording, holder)


def _container_method(
    recording: Recording, method: Function, holder: object, args: Args, options: Options
) -> Thunk:
    name, accesses = method.__name__, recording.accesses
    if name in _CHANGE:
        _save(recording, holder, name, args)
    if recording.journal.entangled and (name in _COMPARE or isinstance(holder, set | frozenset)):
        Search(recording, args).require_originals()
    if name == "__getitem__" and id(holder) in recording.flow.growing:
        return partial(item, holder, *args)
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
    if (recording := CURRENT.get()) is not None:
        if recording.journal.regions:
            consuming(recording, value)
            value = value.unroll() if kind is Label else value
        if kind not in _ITERATORS and kind not in TRACERS:
            value = _followed_iteration(recording, value)
            is_wrapper = type(value) is GeneratorType and value.gi_code.co_filename == __file__
            value = HOOKS.made(value) if is_wrapper else value
    if pattern is None or (kind in _YIELD_TUPLES and not any(pattern)):
        return value
    return HOOKS.made(map(partial(unpacked, pattern=pattern), value))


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
        may_change = is_plain and value.ndim == 1 and value.dtype.kind in "fc" and value.flags.writeable
        return _entries(recording, value) if may_change else value
    if kind in (list, tuple, dict, deque) or kind in ATOMS or kind is np.flatiter:
        return value
    member = partial(recording.accesses.member, kind)
    if is_python(method := member("__iter__")):
        iterator = invoke(bound(method, value))
        consuming(recording, iterator)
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
