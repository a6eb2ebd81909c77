"""Finding the tracers that a function has stored in the user's objects, and putting plain values there."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from types import (
    BuiltinMethodType,
    CellType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any, NamedTuple

import numpy as np

from .callers import Owner, namespace_of, owner_of
from .recording import Recording
from .tracer import Tracer
from .values import TRACERS

_MOST_HOLDERS = 20_000
_LEAVES = {type(None), bool, int, float, complex, str, bytes, np.float64, np.float32, Recording}


class Place(NamedTuple):
    """A variable, an item or an attribute. `put` is `None` if it cannot be assigned to."""

    value: object
    put: Callable[[object], None] | None = None


def _is_users(namespace: dict[str, object]) -> bool:
    return owner_of(namespace) in (Owner.USER, Owner.PACKAGE)


def _global_names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*[_global_names(c) for c in code.co_consts if type(c) is CodeType])


def _items(put: Callable[[Any, Any], None], pairs: Iterable[tuple[object, object]]) -> list[Place]:
    return [Place(value, partial(put, key)) for key, value in list(pairs) if type(value) not in _LEAVES]


def _places_in(holder: Any) -> Iterator[Place]:
    kind = type(holder)
    if issubclass(kind, dict):
        yield from _items(partial(dict.__setitem__, holder), dict.items(holder))
    elif issubclass(kind, list | deque):
        base: Any = list if issubclass(kind, list) else deque
        yield from _items(partial(base.__setitem__, holder), enumerate(base.__iter__(holder)))
    elif issubclass(kind, tuple):
        yield from map(Place, tuple.__iter__(holder))
    elif kind is np.ndarray and holder.dtype == object and holder.flags.writeable:
        yield from _items(holder.__setitem__, np.ndenumerate(holder))
    elif kind is CellType:
        with suppress(ValueError):  # an empty cell
            yield Place(holder.cell_contents, partial(setattr, holder, "cell_contents"))
    elif kind is MethodType:
        yield from map(Place, (holder.__func__, holder.__self__))
    elif kind is BuiltinMethodType:
        yield Place(holder.__self__)
    elif kind in (staticmethod, classmethod, property):
        yield Place(holder.fget if kind is property else holder.__func__)
    elif issubclass(kind, partial):
        yield from map(Place, (holder.func, holder.args, holder.keywords))
    elif kind is FunctionType:
        yield from map(Place, (holder.__closure__, holder.__defaults__, holder.__kwdefaults__))
        namespace = holder.__globals__
        names = _global_names(holder.__code__) & namespace.keys() if _is_users(namespace) else ()
        yield from _items(namespace.__setitem__, [(name, namespace[name]) for name in names])
    yield from _attributes_of(holder)


def _attributes_of(holder: Any) -> Iterator[Place]:
    kind = type(holder)
    if issubclass(kind, ModuleType):
        if owner_of(namespace := namespace_of(holder)) is Owner.USER:  # a whole package is too much
            yield from _items(namespace.__setitem__, [p for p in list(namespace.items()) if p[0][:2] != "__"])
    elif issubclass(kind, type):
        if _is_users(namespace_of(sys.modules.get(holder.__module__))):
            yield from _items(partial(type.__setattr__, holder), vars(holder).items())
            yield Place(holder.__bases__)
    elif str(kind.__module__).startswith("diffiface.prep"):  # a preparation that the function calls
        yield Place(holder._request.f)
    else:
        yield from map(Place, (namespace_of(holder) or None, kind))  # an empty one is made anew each time
        for base in kind.__mro__:
            for slot in vars(base).values() if "__slots__" in vars(base) else ():
                if type(slot) is MemberDescriptorType:
                    with suppress(AttributeError):  # an empty slot
                        yield Place(slot.__get__(holder), partial(slot.__set__, holder))


def ended_tracers(value: Any) -> list[Tracer]:
    """Return the tracers of closed recordings that `value` is, or that it holds in nested tuples."""
    if issubclass(type(value), tuple):
        return [tracer for item in tuple.__iter__(value) for tracer in ended_tracers(item)]
    return [value] if type(value) in TRACERS and not value.recording.open else []


def find_kept(roots: Sequence[object], is_wanted: Callable[[object], object] = ended_tracers) -> list[Place]:
    """Search outwards from the function and its settings, by default for the tracers of closed recordings."""
    found: list[Place] = []
    holders, seen = list(roots), set(map(id, roots))
    for count, holder in enumerate(holders):
        if count > _MOST_HOLDERS:
            break
        # The newest entries of a long history come first.
        for place in reversed(list(_places_in(holder))):
            value = place.value
            if place.put and is_wanted(value):
                found.append(place)
            if type(value) not in _LEAVES and type(value) not in TRACERS and id(value) not in seen:
                seen.add(id(value))
                holders.append(value)
    return found


def make_plain(places: Iterable[Place]) -> None:
    """Put each tracer's value in its place. Two places that held one array go on sharing it."""
    copies: dict[int, object] = {}

    def plain(value: Any) -> object:
        if not ended_tracers(value):
            return value
        if type(value) not in TRACERS:
            return tuple.__new__(type(value), map(plain, tuple.__iter__(value)))
        if type(value.value) is not np.ndarray or (value.memory and value.memory.version):
            return value.value
        # Until it is written to, an array is the caller's x or a constant of the program.
        return copies.setdefault(id(value), value.value.copy("K"))

    for value, put in places:
        if put:
            put(plain(value))
