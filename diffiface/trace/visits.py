"""What a walk over the user's objects finds, and the queue of what it has yet to look into."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable
from typing import Any, NamedTuple

from .accesses import ABSENT, CARRIED, READ, WRITTEN, Accesses
from .places import Place, is_plain
from .values import TRACERS

#: The flags of a place that code without a log may have read, and may have changed.
UNKNOWN = READ | CARRIED

_MOST_UNLOGGED = 5000  # objects that are visited beyond the log


class Via:
    """Flags for how the walk came to a value, which all that lies below it inherits.

    They are plain integers, since the operators of an `enum.Flag` would take most of a walk's time.
    """

    #: It was handed to code that is not followed.
    OPAQUE = 1
    #: It lies in a container that was read whole.
    WHOLE = 2
    #: It lies in args.
    ARGS = 4
    #: It is private to a library, and keeps the name of the object that the user knows.
    INTERNAL = 8
    #: The call stored it before it read it, so nothing in it is left from an earlier call.
    FRESH = 16
    #: Only a library's own variables, classes or functions lead to it.
    LIBRARY = 32
    #: It lies in what a library's object calls its cache.
    CACHE = 64


class Visit(NamedTuple):
    value: Any
    name: str
    #: The flags of `Via`.
    via: int

    def also(self, via: int) -> Visit:
        """Return this visit, given that another way leads to its value too."""
        on_every_way = Via.FRESH | Via.LIBRARY
        return self._replace(via=(self.via | via & Via.ARGS) & (via | ~on_every_way))


class Binding(NamedTuple):
    """A place that the function has read or written, with the value that it holds now."""

    place: Place
    flags: int
    visit: Visit
    #: The object whose attribute it is, if it is one.
    owner: object = None

    @property
    def is_input(self) -> bool:
        """Whether the function has read what the place held before the call."""
        is_read_first = self.flags & READ and self.flags & (WRITTEN | CARRIED) != WRITTEN
        return bool(is_read_first) and not self.visit.via & Via.FRESH


class Visits:
    """The findings of one walk."""

    def __init__(self, accesses: Accesses) -> None:
        self.accesses = accesses
        self.bindings: dict[Hashable, Binding] = {}
        #: Every object that was met, and the containers among them that were read whole.
        self.visits: dict[int, Visit] = {}
        self.read_whole: set[int] = set()
        #: The names in all code that was met.
        self.names: set[Hashable] = set()
        self.queue: deque[Visit] = deque()
        self._seen: set[tuple[int, int]] = set()
        self._unlogged = 0

    @property
    def is_complete(self) -> bool:
        return self._unlogged <= _MOST_UNLOGGED

    def follow(self, value: object, name: str, via: int) -> None:
        """Have a value looked into, unless it holds nothing or has been reached in this way before."""
        if type(value) in TRACERS or value is ABSENT or is_plain(value):
            return
        if id(value) in self.accesses.opaque or id(value) in self.accesses.reachable:
            via |= Via.OPAQUE
        if (id(value), via) in self._seen:
            return
        if via & Via.OPAQUE:
            self._unlogged += 1
            if self._unlogged > _MOST_UNLOGGED:
                return
        self._seen.add((id(value), via))
        self.queue.append(Visit(value, name, via))

    def note(self, place: Place, name: str, flags: int, via: int, owner: object = None) -> object:
        """Note a place that the function has used, and return its value."""
        value = place.get()
        if (known := self.bindings.get(place.identity)) is None:
            binding = Binding(place, flags, Visit(value, name, via), owner)
        else:
            binding = known._replace(flags=known.flags | flags & READ, visit=known.visit.also(via))
        self.bindings[place.identity] = binding
        return value

    def bind(self, place: Place, name: str, flags: int, via: int, owner: object = None) -> None:
        """Note a place, and follow its value."""
        value = self.note(place, name, flags, via, owner)
        is_fresh = flags & (WRITTEN | CARRIED) == WRITTEN
        self.follow(value, name, via | Via.FRESH if is_fresh else via)
