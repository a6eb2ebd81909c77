"""The journal of what the function changes while an arm or the body of a loop is being recorded.

Such a stretch of the run is a region. The hooks save each place before its first change in a region, so that
the region can be undone, and its changes merged with those of the other arm or carried round the loop.

A region that the plain call would run is *real*, and may do anything. If it does what cannot be undone, it is
*spoilt*, and its branch becomes a guard. Any other region is abandoned before it does such a thing.
"""

from __future__ import annotations

import weakref
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple, NoReturn, TypeAlias

import numpy as np

from ..ir.core import Node, Site
from .memory import Memory

#: Names a branch or a loop in every recording: its kind, its file and its line.
Key: TypeAlias = tuple[str, str, int]

_MOST_STEPS = 200_000  # calls and iterations in an arm that is not taken, which may never end


class Abandon(BaseException):
    """Stops a region that is only being tried. No `except Exception` on the way out can swallow this."""

    def __init__(
        self, reason: str, site: Site | None = None, *, may_pass: bool = False, wait: float = 0
    ) -> None:
        super().__init__(reason)
        #: It continues a sentence about the line of `site`.
        self.reason, self.site = reason, site
        #: Whether something has changed, so that the same attempt may now succeed.
        self.may_pass = may_pass
        #: For a loop: the iterations after which it is worth trying again.
        self.wait = wait

    def is_elsewhere(self, key: Key) -> bool:
        """Tell whether its cause stands on another line than the branch or the loop that it stops."""
        return self.site is not None and (self.site.code.co_filename, self.site.line) != key[1:]


class Restart(BaseException):
    """A branch or a loop that is done with turns out to need a guard. With no `key`, all of them do."""

    def __init__(self, key: Key | None, reason: str) -> None:
        super().__init__(reason)
        self.key, self.reason = key, reason


class Slot:
    """A place whose state can be saved and put back."""

    #: What it belongs to, and what tells it from the other slots.
    holder: object
    identity: Hashable
    #: Whether, when it was saved, it still held what it held before the call.
    is_inherited = False

    def get(self) -> object:
        raise NotImplementedError

    def store(self, state: object) -> None:
        raise NotImplementedError

    def put(self, state: object) -> None:
        """Store a state, and log that as a write."""
        self.store(state)

    def is_same(self, a: object, b: object) -> bool:
        """Tell whether two states are of the very same objects."""
        return a is b

    def value_of(self, state: object) -> object:
        """Return what the function would read in a state. `put` takes that too."""
        return state

    def undo(self, state: object) -> None:
        """Put back the state that it had when it was saved."""
        self.put(state)


class Saved(NamedTuple):
    slot: Slot
    state: object


@dataclass(eq=False)
class Region:
    #: Tells its branch or its loop from all others.
    origin: object
    #: The condition under which it runs, or `None` for the body of a loop.
    condition: Node | None
    #: Whether the values at hand are those that it would have, so that it is not run on nonsense.
    is_taken: bool
    is_real: bool
    #: What is made in it has a later time than `clock`, and its nodes have higher numbers than `start`.
    clock: int
    start: int
    saved: dict[Hashable, Saved] = field(default_factory=dict)
    #: The places that it surely stores into, in arrays that may still hold what an earlier call left.
    stores: set[tuple[Memory, Hashable, Hashable]] = field(default_factory=set)
    #: Why it cannot be merged.
    failure: Abandon | None = None


class Copied(NamedTuple):
    """A plain array that traced ones may stand for, with the numbers that it had then."""

    root: np.ndarray
    numbers: np.ndarray
    twin: weakref.ref[Memory]
    key: Key


class Journal:
    def __init__(self) -> None:
        #: Those that are open and not spoilt, outermost first.
        self.regions: list[Region] = []
        #: The outermost region that is not real, for as long as its changes are in place, open or not.
        self.tried: Region | None = None
        self.clock = 0
        #: By their `id`, the objects that were made in a region, with the time.
        self.births: dict[int, tuple[object, int]] = {}
        #: The containers that may be one and the same as another, and so must not change.
        self.entangled: dict[int, tuple[object, Key]] = {}
        #: By their `id`, the tuples that were put together anew, of which only `is` could tell.
        self.tuples: dict[int, object] = {}
        #: The attributes that a region has given to an object, where its class may have had them.
        self.hidden: set[str] = set()
        self.copied: list[Copied] = []
        #: The memories that have gone stale, in order.
        self.stale: list[Memory] = []
        self.steps = 0

    @property
    def is_real(self) -> bool:
        return not self.regions or self.regions[-1].is_real

    @property
    def is_taken(self) -> bool:
        return not self.regions or self.regions[-1].is_taken

    @property
    def in_loop(self) -> bool:
        return bool(self.regions) and any(region.condition is None for region in self.regions)

    def born(self, value: object) -> None:
        """Note that an object has just been made. An array is not kept alive for that, being large."""
        births, key = self.births, id(value)
        is_array = issubclass(type(value), np.ndarray)
        births[key] = weakref.ref(value, lambda _: births.pop(key, None)) if is_array else value, self.clock

    def forget_births(self) -> None:
        if not self.regions:
            self.births.clear()

    def birth(self, value: object) -> int:
        return self.births[id(value)][1] if id(value) in self.births else 0

    def is_new(self, value: object) -> bool:
        """Tell whether an object was made in the innermost region, so that no change of it needs saving."""
        return not self.regions or self.birth(value) >= self.regions[-1].clock

    def save(self, slot: Slot, birth: int) -> None:
        """Call this before a slot is changed. `birth` is the time at which its holder was made."""
        saved = None
        for region in reversed(self.regions):
            if birth >= region.clock or slot.identity in region.saved:
                return
            region.saved[slot.identity] = saved = saved or Saved(slot, slot.get())

    def undo(self, region: Region) -> None:
        for slot, state in reversed(region.saved.values()):
            slot.undo(state)
        if region is self.tried:
            self.tried = None

    def abandon(self, failure: Abandon) -> NoReturn:
        self.regions[-1].failure = self.regions[-1].failure or failure
        raise failure

    def irreversible(self, failure: Abandon) -> None:
        """Call this before something is done that cannot be undone."""
        if not self.is_real:
            self.abandon(failure)
        for region in self.regions:
            region.failure, region.saved = failure, {}
        self.regions = []
        self.forget_births()

    def step(self) -> None:
        if not self.is_taken:
            self.steps += 1
            if self.steps > _MOST_STEPS:
                self.abandon(Abandon("takes too long to be tried"))
