"""The part of a walk that stands in for a log, where code has run without hooks.

Such code may have read any variable and any attribute that its bytecode mentions.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from types import CodeType, MemberDescriptorType, ModuleType

from .callers import Namespace, Owner, is_library_module, namespace_of, owner_of
from .mentions import ALL, mentions_of
from .places import Place
from .visits import UNKNOWN, Via, Visit, Visits

#: Code that names one of these may read any attribute.
_INDIRECT = frozenset(["getattr", "hasattr", "vars", "__dict__", "asdict", "astuple", "attrgetter"])
#: Special methods that a computation does not go through.
_IDLE = {
    *["__repr__", "__str__", "__eq__", "__hash__", "__setattr__", "__getstate__", "__setstate__"],
    *["__replace__", "__annotate__", "__annotate_func__"],
}


class Unlogged:
    """Matches the names that such code mentions with the objects that it may have been given."""

    def __init__(self, walk: Visits) -> None:
        self._walk = walk
        self._mentioned = {"__call__"}
        #: Each object, with the names that it has and that nothing has mentioned yet.
        self._holders: list[tuple[Visit, set[str]]] = []
        self._names_by_class: dict[int, frozenset[str]] = {}
        self._matched_holders = self._matched_names = 0

    def add_holder(self, visit: Visit) -> None:
        """Take in an object, a class or a module whose attributes such code may have read."""
        kind = _class_of(visit.value)
        if id(kind) not in self._names_by_class:
            names = frozenset(key for base in kind.__mro__[:-1] for key in vars(base)) - _IDLE
            self._names_by_class[id(kind)] = names
            self._mentioned.update(key for key in names if key[:2] == "__")  # compiled code may enter these
        self._holders.append((visit, {*self._names_by_class[id(kind)], *namespace_of(visit.value)}))

    def add_code(self, code: CodeType, namespace: Namespace, cells: dict[str, Place], via: int) -> None:
        """Take in the variables that a function mentions, and note the attributes that it does."""
        mentions = mentions_of(code)
        for variable, place in cells.items():
            self._variable(place, variable, mentions.cells.get(variable, [ALL]), via)
        if owner_of(namespace) is not Owner.COMPILED:
            for variable, uses in mentions.globals.items():
                if variable in namespace and not is_library_module(namespace[variable]):
                    self._variable(Place(namespace, variable), variable, uses, via)
        for key, base in mentions.attributes:
            if is_library_module(module := namespace.get(base or "")):
                self._walk.follow(namespace_of(module).get(key), f"{base}.{key}", Via.INTERNAL | Via.LIBRARY)
            else:
                self._mentioned.add(key)
        self._walk.names.update(mentions.imports, mentions.globals, dict(mentions.attributes))
        self._mentioned |= mentions.globals.keys() & _INDIRECT

    def _variable(self, place: Place, name: str, uses: Sequence[object], via: int) -> None:
        """Take in a variable. `uses` are the constants that it is subscripted by, or hold `ALL`."""
        if type(place.get()) not in (dict, list) or any(use is ALL for use in uses):
            return self._walk.bind(place, name, UNKNOWN, via)
        items = self._walk.note(place, name, UNKNOWN, via)
        for key in uses:
            self._walk.bind(Place(items, key), f"{name}[{key!r}]", UNKNOWN, via)

    def match(self) -> None:
        """Take in the attributes that have been mentioned since the last time, and those of new holders."""
        first = self._matched_holders if len(self._mentioned) == self._matched_names else 0
        self._matched_holders, self._matched_names = len(self._holders), len(self._mentioned)
        is_indirect = not _INDIRECT.isdisjoint(self._mentioned)
        for visit, unmentioned in self._holders[first:]:
            with suppress(Exception):  # an object that does not behave as its class suggests
                if is_indirect and not isinstance(visit.value, ModuleType):
                    self._walk.follow(namespace_of(visit.value), visit.name, visit.via)
                for key in sorted(unmentioned & self._mentioned):
                    unmentioned.remove(key)
                    self._attribute(visit, key)

    def _attribute(self, visit: Visit, key: str) -> None:
        holder, name, via = visit.value, f"{visit.name}.{key}", visit.via
        own, is_special = namespace_of(holder), key[:2] == "__"
        members = [vars(base)[key] for base in _class_of(holder).__mro__ if key in vars(base)]
        if key in own and not is_special:
            self._walk.bind(Place(own, key), name, UNKNOWN, via, holder)
        elif members and not _is_computed(members[0]):
            if not is_special:
                self._walk.bind(Place(holder, key, False), name, UNKNOWN, via, holder)
        else:
            for member in members:  # `super` may lead to any of them
                self._walk.follow(member, name, via)


def _class_of(holder: object) -> type:
    return holder if isinstance(holder, type) else type(holder)


def _is_computed(member: object) -> bool:
    """Tell whether a member of a class is a method or a property, and not a slot or a plain value."""
    return type(member) is not MemberDescriptorType and hasattr(type(member), "__get__")
