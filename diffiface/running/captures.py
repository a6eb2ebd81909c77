"""Finding the values that a function captures, and noticing at a call that one has changed."""

from __future__ import annotations

import inspect
import math
import sys
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from operator import getitem
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ..record.callers import Owner, namespace_of, owner_of
from ..record.patches import ABSENT, unpatched

_WHOLE = 1024  # entries up to which an array is read whole
_SAMPLE = 61
_ITEMS = 32  # watched in one list or dict
_MOST_WATCHED = 256
_MOST_VISITED = 5000
_PLAIN = int, float, complex, str, bytes, np.generic
#: Code that names one of these may read any attribute.
_INDIRECT = frozenset(["getattr", "vars", "__dict__", "asdict", "astuple", "attrgetter"])


def _is(value: Any, kinds: Any) -> bool:
    """Unlike `isinstance`, it runs no code of the value's, which may be a tracer or a lazy proxy."""
    return issubclass(type(value), kinds)


class _Probe(NamedTuple):
    read: Callable[[], Any]
    seen: Any
    name: str
    #: For a binding, as `record.patches` names it. For the contents of an array or a container, its `id`.
    place: Hashable

    def has_changed(self) -> bool:
        try:
            now = self.read() if type(self.place) is int else unpatched(self.place, self.read)
        except Exception:  # it has been deleted
            return True
        if type(self.place) is int:
            return bool(now != self.seen)
        same_number = type(now) is type(self.seen) and _is(now, _PLAIN) and repr(now) == repr(self.seen)
        return not (now is self.seen or same_number)


def _sampler(array: np.ndarray[Any, Any]) -> Callable[[], bytes]:
    if array.size <= _WHOLE:
        return array.T.tobytes if array.flags.f_contiguous else array.tobytes
    step = array.size // _SAMPLE
    while math.gcd(step, array.size) > 1:  # else it would meet only some of the columns
        step -= 1
    if array.flags.forc:
        return array.ravel("K")[::step].tobytes
    places = np.unravel_index(np.arange(0, array.size, step), array.shape)
    return lambda: array[places].tobytes()


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from _names_in(constant)


def _owner(value: Any) -> Owner:
    """Of a module, a class, or the class of an object."""
    if _is(value, ModuleType):
        return owner_of(namespace_of(value))
    kind = value if _is(value, type) else type(value)
    return owner_of(namespace_of(sys.modules.get(kind.__module__)))


class _Search:
    """Breadth first, so that what is nearest to the function is watched if not everything can be."""

    def __init__(self, roots: Iterable[tuple[str, Any]], ignored: set[Hashable]) -> None:
        self.ignored = ignored
        self.probes: dict[Hashable, _Probe] = {}
        self.queue: deque[tuple[str, Any, bool]] = deque()
        self.visited: dict[int, Any] = {}
        #: The names in all code that has been met, and the objects of which they may be attributes.
        self.names: dict[str, None] = {"__call__": None}
        self.holders: list[tuple[str, Any, set[str]]] = []
        for name, value in roots:
            self._follow(name, value, True)
        while self.queue and len(self.visited) < _MOST_VISITED and len(self.probes) < _MOST_WATCHED:
            self._visit(*self.queue.popleft())
            for holder in self.holders if not self.queue else ():
                self._attributes(*holder)

    def _follow(self, name: str, value: Any, is_root: bool = False) -> None:
        if not _is(value, _PLAIN) and id(value) not in self.visited and id(value) not in self.ignored:
            self.visited[id(value)] = value
            self.queue.append((name, value, is_root))

    def _bind(self, name: str, owner: Any, key: Hashable, get: Callable[[Any, Any], Any]) -> None:
        place = id(owner), key
        if place in self.ignored or place in self.probes:
            return
        with suppress(LookupError, ValueError, AttributeError):  # nothing is bound there
            value = unpatched(place, partial(get, owner, key))
            if value is not ABSENT and not (_is(value, ModuleType) and _owner(value) is not Owner.USER):
                self.probes[place] = _Probe(partial(get, owner, key), value, name, place)
                self._follow(name, value)

    def _contents(self, name: str, value: Any, read: Callable[[], Any]) -> None:
        self.probes[id(value)] = _Probe(read, read(), name, id(value))

    def _visit(self, name: str, value: Any, is_root: bool) -> None:
        if _is(value, np.ndarray):
            self._contents(name, value, _sampler(np.asarray(value)))
        elif type(value) is FunctionType:
            self._function(value, is_root)
        elif type(value) is MethodType:
            self._follow(name, value.__func__, is_root)
            self._follow("self" if name == "f" else f"{name}.__self__", value.__self__, is_root)
        elif _is(value, partial):
            self._follow(name, value.func, is_root)
            adapts = (
                owner_of(getattr(value.func, "__globals__", {})) is Owner.US
            )  # and so is not worth naming
            for k, item in enumerate(value.args):
                self._follow(name if adapts else f"{name}.args[{k}]", item, is_root and callable(item))
            if value.keywords:
                self._follow(f"{name}.keywords", value.keywords)
        elif _is(value, tuple | list | dict):
            self._items(name, value)
        elif (owner := _owner(value)) is Owner.US:
            if request := getattr(value, "_request", None):  # a preparation, whose function is recorded too
                self._follow(name, request.f)
        elif hasattr(type(value), "tocsr"):
            self._bind(f"{name}.data", value, "data", getattr)
        elif owner is not Owner.COMPILED or type(value) is SimpleNamespace or (is_root and name == "self"):
            self.holders.append((name, value, set()))
        elif wrapped := namespace_of(value).get("__wrapped__", namespace_of(value).get("pyfunc")):
            self._follow(name, wrapped)

    def _function(self, function: FunctionType, is_root: bool) -> None:
        code, owner = function.__code__, owner_of(function.__globals__)
        for name, cell in zip(code.co_freevars, function.__closure__ or ()):
            if owner is Owner.USER or (is_root and owner is not Owner.US):
                self._bind(name, cell, "cell_contents", getattr)
            else:  # a decorator, perhaps
                with suppress(ValueError):
                    self._follow(name, cell.cell_contents)
        if owner is Owner.US or (owner is Owner.COMPILED and not is_root):
            return
        names = dict.fromkeys(_names_in(code))
        self.names |= names
        for name in names if owner is not Owner.COMPILED else ():
            self._bind(name, function.__globals__, name, getitem)
        defaults = zip(code.co_varnames[: code.co_argcount][::-1], (function.__defaults__ or ())[::-1])
        for name, value in (*defaults, *(function.__kwdefaults__ or {}).items()):
            self._follow(name, value)

    def _items(self, name: str, items: Any) -> None:
        keys = list(items) if _is(items, dict) else range(len(items))
        if not _is(items, tuple):
            self._contents(name, items, items.__len__)
        for key in keys[:: len(keys) // _ITEMS + 1]:
            if _is(items, tuple):
                self._follow(f"{name}[{key}]", items[key])
            else:
                self._bind(f"{name}[{key!r}]", items, key, getitem)

    def _attributes(self, name: str, holder: Any, done: set[str]) -> None:
        """Those that some code names. A method is searched, but its binding is not worth a check."""
        kind = holder if _is(holder, type) else type(holder)
        wanted = [*self.names, *(key for key in vars(kind) if key[:2] == "__" and key != "__init__")]
        wanted += () if _INDIRECT.isdisjoint(self.names) else namespace_of(holder)
        for key in wanted:
            if key in done:
                continue
            done.add(key)
            found = inspect.getattr_static(holder, key, ABSENT)
            if key in namespace_of(holder) and not key.startswith("__"):
                self._bind(f"{name}.{key}", namespace_of(holder), key, getitem)
            elif _is(found, FunctionType | staticmethod | classmethod | property | cached_property):
                inner = [
                    getattr(found, part) for part in ("__func__", "fget", "func") if hasattr(found, part)
                ]
                self._follow(f"{name}.{key}", inner[0] if inner else found, name == "self")
            elif key.startswith("__") or found is ABSENT:
                continue
            elif type(found) is MemberDescriptorType or not hasattr(type(found), "__get__"):
                self._bind(f"{name}.{key}", holder, key, getattr)
        for base in kind.__mro__[1:-1] if "super" in self.names else ():
            self._follow(name, base)


class Watch:
    """`roots` are the function and the settings that it is given, each with a name."""

    def __init__(self, roots: Iterable[tuple[str, Any]], ignored: Iterable[Hashable] = ()) -> None:
        self._roots, self._ignored = list(roots), set(ignored)
        self._use(list(_Search(self._roots, self._ignored).probes.values()))

    def _use(self, probes: list[_Probe]) -> None:
        self._probes = probes
        self._bindings = [(probe.read, probe.seen) for probe in probes if type(probe.place) is not int]
        self._contents = [(probe.read, probe.seen) for probe in probes if type(probe.place) is int]

    def changed(self) -> str | None:
        """The name of something that is not as it was."""
        try:
            for read, seen in self._bindings:
                if read() is not seen:
                    break
            else:
                for read, seen in self._contents:
                    if read() != seen:
                        break
                else:
                    return None
        except Exception:
            pass
        return next((probe.name for probe in self._probes if probe.has_changed()), None)

    def forgive(self) -> None:
        """Stop watching what the function itself has just changed, such as a count of its calls."""
        if own := {probe.place for probe in self._probes if probe.has_changed()}:
            self._ignored |= own
            kept = _Search(self._roots, self._ignored).probes
            self._use([probe for probe in self._probes if probe.place in kept])
