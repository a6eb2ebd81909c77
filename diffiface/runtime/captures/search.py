"""Finding what a function captures."""

from __future__ import annotations

import inspect
import re
import sys
from collections import ChainMap, UserDict, UserList, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from operator import getitem
from types import FunctionType, MappingProxyType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from ...trace.callers import Owner, namespace_of, owner_of
from ...trace.patches import ABSENT, unpatched
from ...trees import foreign
from .probes import PLAIN, WHOLE, Probe, holds_floats, is_a, sampler, table_sampler, tensor_sampler
from .reads import ALL, reads_of
from .streams import Stream, global_streams, stream_of

_ITEMS = 64  # watched in one container
_MOST_WATCHED = 256
_MOST_VISITED = 5000
_MOST_ENTRIES = 4 * WHOLE  # in arrays that are read whole
_MAPPINGS = dict, UserDict, ChainMap, MappingProxyType
_SEQUENCES = list, tuple, deque, UserList
#: Code that names one of these may read any attribute.
_INDIRECT = frozenset(["getattr", "hasattr", "vars", "__dict__", "asdict", "astuple", "attrgetter"])
#: Special methods that a computation does not go through.
_IDLE = re.compile("__(init|post_init|repr|str|eq|hash|setattr|getstate|setstate|replace|annotate(_func)?)__")


def _owner(value: Any) -> Owner:
    """Of a module, a class, or the class of an object."""
    if is_a(value, ModuleType):
        return owner_of(namespace_of(value))
    kind = value if is_a(value, type) else type(value)
    return owner_of(namespace_of(sys.modules.get(kind.__module__)))


def _is_library(value: Any) -> bool:
    return is_a(value, ModuleType) and _owner(value) is not Owner.USER


def _attempt(step: Callable[..., None], args: Sequence[Any]) -> None:
    """An object that does not behave as its class suggests goes unwatched, and stops no preparation."""
    with suppress(Exception):
        step(*args)


class Search:
    """Breadth first, and into containers last, so that the nearest is watched if not everything can be."""

    def __init__(self, roots: Iterable[tuple[str, Any]], ignored: set[Hashable]) -> None:
        self.ignored, self.entries = ignored, 0
        self.probes: dict[Hashable, Probe] = {}
        self.streams: list[Stream] = []
        self.queue: deque[tuple[str, Any, bool]] = deque()
        self.containers: deque[tuple[str, Any]] = deque()
        self.visited: dict[int, Any] = {}
        #: The attributes and strings in all code that has been met, and the objects that may have them.
        self.names: dict[str, None] = {"__call__": None}
        self.strings: dict[str, None] = {}
        self.holders: list[tuple[str, Any, set[str]]] = []
        for name, value in roots:
            self._follow(name, value, True)
        while len(self.visited) < _MOST_VISITED and len(self.probes) < _MOST_WATCHED:
            for holder in self.holders if not self.queue else ():
                _attempt(self._attributes, holder)
            if self.queue:
                _attempt(self._visit, self.queue.popleft())
            elif self.containers:
                _attempt(self._items, self.containers.popleft())
            else:
                break

    def _follow(self, name: str, value: Any, is_root: bool = False) -> None:
        if not is_a(value, PLAIN) and id(value) not in self.visited and id(value) not in self.ignored:
            self.visited[id(value)] = value
            self.queue.append((name, value, is_root))

    def _bind(self, name: str, owner: Any, key: Hashable, get: Any, uses: Sequence[Any] = (ALL,)) -> None:
        """`uses` are the constants that the value is subscripted by."""
        place, read = (id(owner), key), partial(get, owner, key)
        try:
            value = unpatched(place, read)
        except (LookupError, ValueError, AttributeError, TypeError):  # nothing is bound there
            return
        if _is_library(value):
            return self._note_stream(name, value)
        if place in self.ignored or value is ABSENT:
            return
        self.probes[place] = Probe(read, value, name, place, holds_floats(value))
        if type(value) in (dict, list) and all(use is not ALL for use in uses):
            for use in uses if id(value) not in self.ignored else ():
                self._bind(f"{name}[{use!r}]", value, use, getitem)
        else:
            self._follow(name, value)

    def _contents(self, name: str, value: Any, read: Callable[[], Any], of_floats: bool = False) -> None:
        self.probes[id(value)] = Probe(read, read(), name, id(value), of_floats)

    def _note_stream(self, name: str, value: object) -> None:
        if stream := stream_of(name, value):
            self.streams.append(stream)

    def _visit(self, name: str, value: Any, is_root: bool) -> None:
        kind = type(value)
        self._note_stream(name, value)
        if is_a(value, np.ndarray):
            whole = min(WHOLE, _MOST_ENTRIES - self.entries)
            self.entries += value.size if value.size <= whole else 0
            self._contents(name, value, sampler(np.asarray(value), whole), holds_floats(value))
        elif kind is FunctionType:
            self._function(name, value, is_root)
        elif kind is MethodType:
            self._follow(name, value.__func__, is_root)
            self._follow("self" if name == "f" else f"{name}.__self__", value.__self__, is_root)
        elif is_a(value, partial):
            self._partial(name, value, is_root)
        elif hasattr(kind, "tocsr") and not is_a(value, dict):
            self._bind(f"{name}.data", value, "data", getattr)
        elif is_a(value, (*_MAPPINGS, *_SEQUENCES)):
            self.containers.append((name, value))
        elif kind is set:
            self._contents(name, value, value.copy if len(value) <= _ITEMS else value.__len__)
        elif hasattr(kind, "iloc"):
            self._contents(name, value, table_sampler(value), True)
        elif foreign.library_of(value) == "torch":
            self._contents(name, value, tensor_sampler(value), True)
        elif _owner(value) is not Owner.US:
            self.holders.append((name, value, set()))
            self._follow(name, namespace_of(value).get("__wrapped__", namespace_of(value).get("pyfunc", 0)))
        elif request := namespace_of(value).get("_request"):  # a preparation, whose function is recorded too
            self._follow(name, request.f)

    def _partial(self, name: str, function: partial[Any], is_root: bool) -> None:
        self._follow(name, function.func, is_root)
        adapts = owner_of(getattr(function.func, "__globals__", {})) is Owner.US  # and is not worth naming
        for k, item in enumerate(function.args):
            self._follow(name if adapts else f"{name}.args[{k}]", item, is_root and callable(item))
        for key in function.keywords:
            self._bind(f"{name}.keywords[{key!r}]", function.keywords, key, getitem)

    def _function(self, own_name: str, function: FunctionType, is_root: bool) -> None:
        code, namespace, owner = function.__code__, function.__globals__, owner_of(function.__globals__)
        cells = dict(zip(code.co_freevars, function.__closure__ or ()))
        if owner is Owner.US or (owner is Owner.COMPILED and not is_root):  # a decorator, perhaps
            for name, cell in cells.items():
                with suppress(ValueError):
                    self._follow(name, cell.cell_contents)
            return
        reads = reads_of(code)
        for name, cell in cells.items():
            self._bind(name, cell, "cell_contents", getattr, reads.cells.get(name, [ALL]))
        for name, uses in reads.globals.items() if owner is not Owner.COMPILED else ():
            self._bind(name, namespace, name, getitem, uses)
        defaults = zip(code.co_varnames[: code.co_argcount][::-1], (function.__defaults__ or ())[::-1])
        for name, value in (*defaults, *(function.__kwdefaults__ or {}).items()):
            self._follow(name, value)
        for key, base in reads.attributes:
            if _is_library(module := namespace.get(base or "")):
                self._note_stream(f"{base}.{key}", namespace_of(module).get(key))
        self.streams += global_streams({*reads.imports, *reads.globals, *dict(reads.attributes)})
        self.strings |= dict.fromkeys(reads.strings)
        self.names |= {
            key: None for key, base in reads.attributes if not _is_library(namespace.get(base or ""))
        }
        self.names |= dict.fromkeys(reads.globals.keys() & {"super", *_INDIRECT})
        if vars(function):
            self.holders.append((own_name, function, set()))

    def _items(self, name: str, items: Any) -> None:
        keys: Sequence[Any] = list(items.keys()) if is_a(items, _MAPPINGS) else range(len(items))
        if len(keys) > _ITEMS:
            named = [key for key in self.strings if is_a(items, _MAPPINGS) and key in items]
            keys = [*named, *keys[:: len(keys) // _ITEMS + 1]]
        if not is_a(items, tuple):
            self._contents(name, items, items.__len__)
        for key in keys:
            if is_a(items, tuple):
                self._follow(f"{name}[{key}]", items[key])
            else:
                self._bind(f"{name}[{key!r}]", items, key, getitem)

    def _attributes(self, name: str, holder: Any, done: set[str]) -> None:
        """Those that some code names. A method is searched, but its binding is not worth a check."""
        kind, own = holder if is_a(holder, type) else type(holder), namespace_of(holder)
        wanted = list(self.names)
        if searched := name == "self" or _owner(holder) is not Owner.COMPILED:
            wanted += [key for base in kind.__mro__[:-1] for key in vars(base) if key[:2] == "__"]
            if not _INDIRECT.isdisjoint(self.names):
                self._contents(name, own, own.__len__)
                wanted += [*own, *self.strings]
        for key in [key for key in wanted if key not in done and not _IDLE.fullmatch(key)]:
            done.add(key)
            found = inspect.getattr_static(holder, key, ABSENT) if searched else ABSENT
            if key in own and not key.startswith("__"):
                self._bind(f"{name}.{key}", own, key, getitem)
            elif is_a(found, FunctionType | staticmethod | classmethod | property | cached_property):
                inner = [
                    getattr(found, part) for part in ("__func__", "fget", "func") if hasattr(found, part)
                ]
                self._follow(f"{name}.{key}", inner[0] if inner else found, name == "self")
            elif key.startswith("__") or found is ABSENT:
                continue
            elif type(found) is MemberDescriptorType or not hasattr(type(found), "__get__"):
                self._bind(f"{name}.{key}", holder, key, getattr)
        for base in kind.__mro__[1:-1] if searched and "super" in self.names else ():
            self._follow(name, base)
