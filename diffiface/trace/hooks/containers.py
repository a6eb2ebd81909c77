"""The compiled methods of lists, dicts, sets and deques. What each reads or changes is logged."""

from __future__ import annotations

from functools import partial
from types import MappingProxyType
from typing import cast

from ..instrument import HOOKS
from ..recording import Recording
from ..slots import save_contents, save_item, save_tail
from .calls import METHODS_BY_CLASS, bound, invoke, is_python
from .compiled import Args, Function, Options, Thunk
from .items import item, note_key
from .iteration import iterable, mapping
from .operands import CONTAINERS, Search, use

_BY_KEY = {"get", "__getitem__", "__contains__", "setdefault", "pop", "__setitem__", "__delitem__"}
#: The methods that change a container without telling anything of what it holds, and the others that do.
_STORE = {"append", "appendleft", "insert", "add", "clear", "__setitem__", "__delitem__"}
_MERGE = {"extend", "extendleft", "update", "__iadd__", "__ior__", "__init__"}
_REMOVE = {"setdefault", "pop", "popleft", "popitem", "remove", "discard", "reverse", "rotate"}
_COMPARE = {"index", "count", "remove", "__contains__"}
_APPEND = {"append", "extend", "__iadd__"}
_CHANGE = _STORE | _MERGE | _REMOVE | {"sort", "move_to_end", "__imul__", "__iand__", "__isub__", "__ixor__"}
_CHANGE |= {"difference_update", "intersection_update", "symmetric_difference_update"}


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
    HOOKS.items(holder)[key] = value = invoke(factory)
    return value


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
