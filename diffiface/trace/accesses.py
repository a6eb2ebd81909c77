"""The log of what a function has read and written while it was recorded.

Objects are noted by their `id` and are not kept alive. `walk.py` later starts at the function and follows the
log, so it meets only the objects that outlive the call. An object that was there before the call never shares
its `id` with one that the call made.
"""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import Callable, Hashable
from types import CodeType, FunctionType
from typing import Final, TypeAlias

import numpy as np

from .callers import Namespace, Owner, owner_of

#: The flags of a variable, an attribute or an item. One is `CARRIED` if it was read before it was written, so
#: that the next call starts from what this one leaves. `n += 1` alone does not count as `READ`.
READ, WRITTEN, CARRIED = 1, 2, 4
Flags: TypeAlias = dict[Hashable, int]

#: Stands for the value of a name that is not bound.
ABSENT: Final = object()

_MOST_KEYS = 64  # of a list, beyond which it counts as read whole
_MOST_REGIONS = 8  # of an array


def note_read(flags: Flags, key: Hashable) -> None:
    flags[key] = flags.get(key, 0) | READ


def note_write(flags: Flags, key: Hashable, updates: bool = False) -> None:
    before = flags.get(key, 0)
    is_carried = before == READ or (updates and not before)
    flags[key] = before | WRITTEN | (CARRIED if is_carried else 0)


def member_of(kind: type, name: str) -> object:
    """Return what a class defines or inherits under a name, without binding it, or else `ABSENT`."""
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), ABSENT)


class Accesses:
    """What one run of the function has touched."""

    def __init__(self) -> None:
        self.attributes: defaultdict[int, Flags] = defaultdict(dict)
        #: Of dicts and lists. Global variables are the items of their module's dict.
        self.items: defaultdict[int, Flags] = defaultdict(dict)
        #: Closure variables, by the `id` of their cell.
        self.cells: Flags = {}
        #: The containers and arrays that were read whole, and the keys by which other arrays were read.
        self.contents: set[int] = set()
        self.regions: defaultdict[int, list[object]] = defaultdict(list)
        #: For an array that owns memory, whether that was read before it was overwritten as a whole.
        self.starts_read: dict[int, bool] = {}
        #: The containers that their methods changed, and the arrays that were handed guarded values.
        self.changed: set[int] = set()
        #: What was handed to code that is not followed, which may have read or changed any part of it.
        self.opaque: set[int] = set()
        #: What such code could reach from there, and the functions among that with their globals.
        self.reachable: set[int] = set()
        self.unlogged: dict[int, tuple[CodeType, Namespace]] = {}
        self.namespaces: dict[int, tuple[Namespace, Owner]] = {}
        self.functions: dict[int, weakref.ref[FunctionType]] = {}
        #: Each class, with what was looked up in it.
        self.classes: dict[int, tuple[type, dict[str, object]]] = {}
        #: What came out of a cache or a weak reference, where no name leads to it.
        self.unnamed: dict[int, object] = {}
        #: The caches that were cleared. For a traced result that another was spared, its function's name, and
        #: a test of whether that cache holds a result for the same arguments now.
        self.cleared: set[int] = set()
        self.bypassed: list[tuple[str, Callable[[], bool]]] = []
        #: Whether it asked the system for entropy or for the time.
        self.is_unsteady = False
        #: Whether it is known to have read nothing and done nothing else, such as opening a file or printing.
        self.is_complete = False

    def owner(self, namespace: Namespace) -> Owner:
        """Note a module's globals, and return whose they are."""
        if (known := self.namespaces.get(id(namespace))) is None:
            known = self.namespaces[id(namespace)] = namespace, owner_of(namespace)
        return known[1]

    def globals(self, namespace: Namespace) -> Flags:
        if id(namespace) not in self.namespaces:
            self.owner(namespace)
        return self.items[id(namespace)]

    def member(self, kind: type, name: str) -> object:
        """Look a member up as `member_of` does, and log that."""
        try:
            return self.classes[id(kind)][1][name]
        except KeyError:
            found = member_of(kind, name)
            self.classes.setdefault(id(kind), (kind, {}))[1][name] = found
            return found

    def forget_member(self, name: str) -> None:
        """Drop the lookups of a name that has been assigned to in some class."""
        for _, members in self.classes.values():
            members.pop(name, None)

    def read_list(self, items: list[object], index: object) -> None:
        if type(index) is int and len(flags := self.items[id(items)]) < _MOST_KEYS:
            flags[index] = flags.get(index, 0) | READ
        else:
            self.contents.add(id(items))

    def read_array(self, array: np.ndarray) -> None:
        self.contents.add(id(array))
        base = array.base
        self.starts_read.setdefault(id(array if base is None else base), True)

    def read_region(self, array: np.ndarray, key: object, is_view: bool) -> None:
        """Note that an array was subscripted by integers and slices. Taking a view reads no number yet."""
        if id(array) not in self.contents:
            regions = self.regions[id(array)]
            regions.append(key)
            if len(regions) > _MOST_REGIONS:
                self.contents.add(id(array))
        if not is_view:
            base = array.base
            self.starts_read.setdefault(id(array if base is None else base), True)
