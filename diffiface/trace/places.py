"""The places that can hold a value: items, attributes, closure variables and compiled fields."""

from __future__ import annotations

import enum
import gc
from collections import OrderedDict, deque
from collections.abc import Collection, Hashable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from types import CellType, FunctionType, GetSetDescriptorType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from .accesses import ABSENT, member_of
from .callers import Owner, namespace_of, owner_of_value
from .values import TRACERS

#: The types that hold nothing.
PLAIN = int, float, complex, str, bytes, range, np.generic, np.dtype, type(None), enum.Enum


def is_plain(value: object) -> bool:
    """Tell whether a value holds nothing. A record does not count, since it may be a view of an array."""
    return issubclass(type(value), PLAIN) and not issubclass(type(value), np.void)


class Place(NamedTuple):
    """An item `holder[key]`, or else the attribute of that name."""

    holder: Any
    key: Any
    is_item: bool = True

    @property
    def identity(self) -> Hashable:
        is_view = type(self.holder) in (Fields, HiddenSlots, Members)
        return id(self.holder.owner if is_view else self.holder), self.key

    def get(self) -> object:
        """Return the value, or `ABSENT`. It runs no `__missing__`, and no `__getattr__`."""
        holder, key = self.holder, self.key
        try:
            if isinstance(holder, dict):
                return dict.get(holder, key, ABSENT)
            if self.is_item:
                return holder[key]
            return (type if isinstance(holder, type) else object).__getattribute__(holder, key)
        except (LookupError, AttributeError, ValueError, TypeError):
            return ABSENT

    def put(self, value: object) -> None:
        holder = self.holder
        if not self.is_item:
            (type if isinstance(holder, type) else object).__setattr__(holder, self.key, value)
        elif not isinstance(holder, tuple):
            bases = [base for base in (dict, list, deque) if isinstance(holder, base)]
            (bases[0] if bases else type(holder)).__setitem__(holder, self.key, value)


class Fields:
    """What the collector sees in an instance of a compiled class, by its position from the end."""

    def __init__(self, owner: object) -> None:
        self.owner = owner

    def __getitem__(self, position: int) -> object:
        return gc.get_referents(self.owner)[position]

    def __setitem__(self, position: int, value: object) -> None:
        old = self[position]
        for base in type(self.owner).__mro__:
            for field in vars(base).values():
                with suppress(Exception):  # it may be computed, or be read-only
                    if type(field) is GetSetDescriptorType and field.__get__(self.owner) is old:
                        return field.__set__(self.owner, value)


class HiddenSlots:
    """The slots of an object's base class, reached past the properties that hide them in a subclass."""

    def __init__(self, owner: object, base: type) -> None:
        self.owner, self.base = owner, base

    def __getitem__(self, name: str) -> object:
        return vars(self.base)[name].__get__(self.owner)

    def __setitem__(self, name: str, value: object) -> None:
        vars(self.base)[name].__set__(self.owner, value)


class Members:
    """What a class defines, unbound. Unlike its `vars` this keeps it alive, and a dead class is emptied."""

    def __init__(self, owner: type) -> None:
        self.owner = owner

    def __getitem__(self, name: str) -> object:
        return vars(self.owner)[name]


def items_of(container: Collection[object]) -> list[tuple[object, object]]:
    """Return the keys or positions with their values. A subclass of `dict` may mean others by its `items`."""
    if isinstance(container, dict):
        return list((OrderedDict if isinstance(container, OrderedDict) else dict).items(container))
    return list(container.items() if isinstance(container, Mapping) else enumerate(container))


def attributes_of(value: object) -> Iterator[Place]:
    """Yield the places of an object's own attributes, in its dict, its slots and its compiled fields."""
    own, kind = namespace_of(value), type(value)
    yield from [Place(own, name) for name in list(own)]
    slots = [
        Place(value, name, False)
        if member_of(kind, name) is member
        else Place(HiddenSlots(value, base), name)
        for base in kind.__mro__
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if type(member) is MemberDescriptorType
    ]
    yield from slots
    if owner_of_value(value) is Owner.COMPILED and not isinstance(value, np.ndarray):
        known = {id(own), id(kind), *map(id, own.values()), *[id(slot.get()) for slot in slots]}
        held, fields = gc.get_referents(value), Fields(value)
        yield from [Place(fields, k - len(held)) for k, item in enumerate(held) if id(item) not in known]


def places_in(value: object) -> Iterator[Place]:
    """Yield all the places in a container, a closure or an object. Classes and modules have none here."""
    if isinstance(value, type | ModuleType):
        return
    if isinstance(value, dict):
        yield from [Place(value, key) for key in list(dict.keys(value))]
    elif isinstance(value, list | tuple | deque):
        yield from [Place(value, k) for k in range(len(value))]
    elif isinstance(value, np.ndarray) and value.dtype.kind == "O":
        yield from [Place(np.asarray(value), index) for index in np.ndindex(value.shape)]
    elif type(value) is CellType:
        yield Place(value, "cell_contents", False)
    elif type(value) is FunctionType:
        yield from [Place(value, name, False) for name in ("__closure__", "__defaults__", "__kwdefaults__")]
    elif type(value) is MethodType:
        yield Place(value, "__self__", False)
    elif isinstance(value, partial):
        yield from [Place(value, name, False) for name in ("func", "args", "keywords")]
    yield from attributes_of(value)


def places_below(start: object, seen: set[int], most: int) -> Iterator[tuple[Place, object]]:
    """Yield each place that holds more than a number, at any depth, with its value. Objects join `seen`."""
    holders = [start]
    for holder in holders:
        if len(seen) >= most:
            return
        if id(holder) in seen or type(holder) in TRACERS or is_plain(holder):
            continue
        seen.add(id(holder))
        for place in places_in(holder):
            if not is_plain(value := place.get()):
                holders.append(value)
                if not isinstance(holder, tuple):
                    yield place, value
