"""Instances of subclasses of dict, list and tuple: reading what they store, and making others like them.

A subclass may transform, check or forbid access to its items, and may have attributes. So items are read and
written with the methods of the built-in class, and the caller's own object is never written to.
"""

from __future__ import annotations

import copy
import enum
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import cached_property
from numbers import Number
from types import FunctionType, MemberDescriptorType
from typing import Any

import numpy as np

_FLOATS = float, np.floating, np.ndarray


def _base(kind: type) -> Any:
    return next(base for base in (OrderedDict, dict, list, tuple) if issubclass(kind, base))


def keys_of(value: Any) -> tuple[Hashable, ...] | None:
    """Return the keys or indices, or `None` if the items are kept elsewhere, as in a sparse matrix."""
    size = _base(type(value)).__len__(value)
    if not isinstance(value, dict):
        return tuple(range(size))
    if type(value).__len__ is not dict.__len__ and len(value) != size:
        return None
    keys = tuple(value)
    return keys if len(keys) == size and all(dict.__contains__(value, key) for key in keys) else None


def stored_item(value: Any, key: Hashable) -> object:
    """Return an item as it is stored, whatever the subclass's `__getitem__` would make of it."""
    return _base(type(value)).__getitem__(value, key)


def _namespace(value: object) -> dict[str, object]:
    try:
        return object.__getattribute__(value, "__dict__")  # type: ignore[no-any-return]
    except AttributeError:
        return {}


def _attributes(value: object) -> dict[str, object]:
    """Return the instance's own attributes. Those in slots count too, such as a `defaultdict`'s factory."""
    own = {} if _namespace(value) is value else _namespace(value)
    # A cached property is computed again, from the new items.
    found = {n: v for n, v in own.items() if not isinstance(getattr(type(value), n, None), cached_property)}
    for kind in type(value).__mro__:
        for name, member in vars(kind).items():
            if type(member) is MemberDescriptorType and not name.startswith("__"):
                with suppress(AttributeError):  # an empty slot
                    found[name] = member.__get__(value)
    return found


def _set_attribute(value: object, name: str, item: object) -> None:
    slot = getattr(type(value), name, None)
    if type(slot) is MemberDescriptorType:
        slot.__set__(value, item)
    else:
        _namespace(value)[name] = item


def _equal(one: object, other: object) -> bool:
    with suppress(ValueError):  # an array has no single truth value
        return one is other or (type(one) is type(other) and bool(one == other))
    return False


class Template:
    """All that an instance is besides its items, from which instances with other items are made."""

    def __init__(self, example: Any, keys: Sequence[Hashable]) -> None:
        self.kind, self.base, self.keys = type(example), _base(type(example)), keys
        self.is_own_namespace = _namespace(example) is example
        #: A class that says how to copy it may have attributes that cannot be shared, such as an index.
        copies_itself = self.base is not tuple and type(getattr(self.kind, "__copy__", None)) is FunctionType
        self.prototype = copy.copy(example) if copies_itself else None
        items, attributes = [stored_item(example, key) for key in keys], _attributes(example)
        places = {id(item): key for key, item in zip(keys, items)}
        #: The attributes that are an item under another name, each with its key.
        self.aliases: dict[str, Hashable] = {}
        #: The numbers that may be such aliases, or may be equal to an item by chance.
        self.ambiguous: list[str] = []
        for name, value in attributes.items():
            if name in keys and stored_item(example, name) is value:
                self.aliases[name] = name
            elif id(value) in places and isinstance(value, Number):
                self.ambiguous.append(name)
            elif id(value) in places and hasattr(value, "shape"):
                self.aliases[name] = places[id(value)]
        self.attributes = {name: value for name, value in attributes.items() if name not in self.aliases}
        #: Whether `__setitem__` has to see each item, and the attributes that it computes from them.
        self.assigns, self.derived = False, set[str]()
        probe = self.build(items)
        if self.attributes and type(getattr(self.kind, "__setitem__", None)) is FunctionType:
            before = _attributes(probe)
            with suppress(Exception):  # the class is read-only
                self._assign(probe, items)
                self.assigns = True
                self.derived = {name for name, v in _attributes(probe).items() if before.get(name) is not v}

    def matches(self, value: Any) -> bool:
        """Tell whether an instance with the same keys differs only in its items."""
        attributes = _attributes(value)
        return (
            attributes.keys() == self.attributes.keys() | self.aliases.keys()
            and all(attributes[name] is stored_item(value, key) for name, key in self.aliases.items())
            and all(n in self.derived or _equal(attributes[n], own) for n, own in self.attributes.items())
        )

    def build(self, items: Sequence[object], assign: bool = True) -> Any:
        """Make an instance. Without `assign` its own checks do not run, since a derivative may fail them."""
        if self.prototype is not None:
            built = copy.copy(self.prototype)
        else:
            built = tuple.__new__(self.kind, items) if self.base is tuple else self.base.__new__(self.kind)
            if self.is_own_namespace:
                object.__setattr__(built, "__dict__", built)
            for name, value in self.attributes.items():
                _set_attribute(built, name, copy.copy(value) if type(value) in (dict, list, set) else value)
        self._store(built, items)
        if assign and self.assigns:
            self._assign(built, items)
        for name, key in self.aliases.items():
            _set_attribute(built, name, stored_item(built, key))
        return built

    def _store(self, built: Any, items: Sequence[object]) -> None:
        if self.base is list:
            list.__setitem__(built, slice(None), items)
        elif self.base is not tuple:
            for key, item in zip(self.keys, items):
                self.base.__setitem__(built, key, item)

    def _assign(self, built: Any, items: Sequence[object]) -> None:
        for key, item in zip(self.keys, items):
            built[key] = item
        self._store(built, items)  # which were stored before, and must not be transformed twice


def computed_at_construction(example: Any, template: Template) -> set[str]:
    """Name the numbers among the attributes that the constructor computes from the items.

    The usual ways to call a constructor are tried. Nothing is found for one that takes none of them.
    """
    kind, base, keys = template.kind, template.base, template.keys
    numbers = {name: value for name, value in template.attributes.items() if isinstance(value, _FLOATS)}
    if not numbers:
        return set()

    def construct(items: Sequence[object], is_spread: bool) -> object:
        if base in (list, tuple):
            return kind(*items) if is_spread else kind(base(items))
        named: Any = dict(zip(keys, items))
        return kind(**named) if is_spread else kind(named)

    def reproduced(instance: object) -> set[str]:
        found: dict[str, Any] = _attributes(instance)
        return {name for name, value in numbers.items() if np.array_equal(value, found.get(name, ()))}

    items = [stored_item(example, key) for key in keys]
    for is_spread in False, True:
        with suppress(Exception):
            if keys_of(same := construct(copy.deepcopy(items), is_spread)) == tuple(keys):
                moved = [0.875 * i + 0.03 if isinstance(i, _FLOATS) else i for i in copy.deepcopy(items)]
                return reproduced(same) - reproduced(construct(moved, is_spread)) - template.derived
    return set()


def template_of(value: Any) -> Template | None:
    """Return the template, or `None` for an object that cannot be rebuilt from its items."""
    keys = None if isinstance(value, enum.Enum) else keys_of(value)
    with suppress(TypeError):  # a class that is written in C, such as `torch.Size`
        return None if keys is None else Template(value, keys)
    return None
