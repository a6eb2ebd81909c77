"""The places that a loop carries from one iteration to the next, and the arrays that they may really be."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np

from ...ir.core import Node, placeholder
from ..accesses import ABSENT
from ..journal import Key, Slot
from ..memory import Memory
from ..recording import Recording
from ..slots import Contents, Entries, owners_of
from . import forms
from .aliases import Owner, birth_of, entangle, link, memory_of
from .forms import Form, Leaf, Part, Same, Unmergeable

_SMALL = 32  # entries, up to which a carried array is taken entry by entry


@dataclass(eq=False)
class Carried:
    """A variable, an attribute, an item or the entries of an array, which the body changes."""

    recording: Recording
    slot: Slot
    name: str
    #: Whether the body may read it before it assigns it.
    is_read: bool
    form: Form
    #: What it holds before the loop, or `ABSENT` if that is never read.
    first: object = ABSENT
    #: For each leaf: its value before the loop, its input of the body, and its value at the body's end.
    inits: list[Part] = field(default_factory=list)
    inputs: list[Node] = field(default_factory=list)
    nexts: list[Part] = field(default_factory=list)
    #: For each leaf: the form that it has at the body's end, and the arrays that it may then be.
    ends: list[Leaf] = field(default_factory=list)
    owners: list[list[Owner]] = field(default_factory=list)
    #: The containers around the leaves at the body's end.
    containers: list[object] = field(default_factory=list)

    @classmethod
    def of(cls, recording: Recording, slot: Slot, name: str, is_read: bool) -> Carried:
        return cls(
            recording, slot, name, is_read, Same(None if type(slot) is Entries else slot.value_of(slot.get()))
        )

    @property
    def leaves(self) -> list[Leaf]:
        return forms.leaves_of(self.form)

    def _fit(self, value: object) -> None:
        try:
            self.form = forms.joined(self.recording, self.form, value)
        except Unmergeable as reason:
            text = str(reason).replace("on one path", "in one iteration").replace("on another", "in another")
            raise Unmergeable(f"leaves {self.name} as {text}") from None

    def _owners(self, found: list[object]) -> list[list[Owner]]:
        pairs = zip(self.leaves, found)
        return [owners_of(self.recording, part) if leaf.holder is np.ndarray else [] for leaf, part in pairs]

    def note_first(self) -> None:
        """Take in what it holds before the loop."""
        if type(self.slot) is not Entries:
            self.first = self.slot.value_of(self.slot.get())
            self._fit(self.first)
        elif isinstance(self.form, Leaf) and self.slot.holder.whole()[1]:
            self.form = replace(self.form, active=True)

    def first_leaves(self, containers: list[object]) -> list[object]:
        return (
            []
            if self.first is ABSENT
            else forms.taken_apart(self.recording, self.form, self.first, containers)
        )

    def first_owners(self) -> list[list[Owner]]:
        return self._owners(self.first_leaves([]))

    def read_inits(self) -> None:
        if type(slot := self.slot) is Entries:
            self.inits = [Part(slot.holder.whole()[0], slot.values.copy())]
        elif self.first is ABSENT:
            self.inits = list(map(forms.zero_part, self.leaves))
        else:
            self.inits = [
                forms.part_of(self.recording, *pair) for pair in zip(self.leaves, self.first_leaves([]))
            ]

    def put_inputs(self, birth: int, key: Key, containers: list[object]) -> list[object]:
        """Have it hold new inputs of the body, and return their values. The containers for them are noted."""
        recording, slot = self.recording, self.slot
        self.inputs = [placeholder(leaf.shape, leaf.dtype) for leaf in self.leaves]
        recording.flow.carried += self.inputs
        if not self.is_read:
            return []
        recording.journal.save(slot, birth)
        if type(slot) is Entries:
            slot.holder.replace(self.inputs[0], self.leaves[0].active)
            slot.holder.is_buffer = slot.values.size > _SMALL
            return []
        parts = [Part(node, init.value.copy()) for node, init in zip(self.inputs, self.inits)]
        values = [forms.value_of(recording, *pair, key) for pair in zip(self.leaves, parts)]
        made = list[object]()
        slot.put(forms.built(recording, self.form, iter(values), made))
        if made and type(slot) is not Contents:
            containers += made
            self.first_leaves(made)
            entangle(recording, made, key)
        return values

    def take_next(self) -> bool:
        """Take in what it holds at the body's end, and tell whether that has the form that was assumed."""
        recording, slot, before = self.recording, self.slot, self.form
        if type(slot) is Entries:
            if slot.holder.stale:
                raise Unmergeable("changes two arrays in place that may be one and the same")
            node, active = slot.holder.whole()
            leaf = Leaf(
                np.ndarray, node.shape, node.dtype, frozenset(), active or getattr(before, "active", False)
            )
            self.form = leaf
            self.nexts = [Part(node, slot.values.copy())]
            self.ends = [leaf]
            self.owners = [[]]
            return leaf == before
        value, self.containers = slot.value_of(slot.get()), []
        if type(slot) is Contents:  # which is a copy, and no object of the function's
            recording.journal.born(value)
        self._fit(value)
        found = forms.taken_apart(recording, self.form, value, self.containers)
        self.nexts = [forms.part_of(recording, *pair) for pair in zip(self.leaves, found)]
        self.ends = [forms.leaf_of(recording, part) or leaf for leaf, part in zip(self.leaves, found)]
        self.owners = self._owners(found)
        return self.form is before


#: An array among the leaves of a carried place.
Array: TypeAlias = tuple[Carried, int]


class Aliases:
    """Which arrays the carried ones may be when an iteration starts, as after `u, v = v, u`."""

    def __init__(self, recording: Recording, key: Key) -> None:
        self.recording, self.key, journal = recording, key, recording.journal
        #: For each: those from before the loop, and the other carried ones.
        self.sources: dict[Array, list[Owner]] = {}
        self.pairs: set[frozenset[Array]] = set()
        #: By their `id`, the memories from before the loop that a write in the body has made stale.
        self.stale: dict[int, tuple[Memory, Key]] = {}
        #: The memories of the inputs of the last pass.
        self.inputs: dict[Array, Memory] = {}
        self._before = len(journal.stale), {id(copied) for copied in journal.copied}, dict(journal.entangled)

    def mark_stale(self) -> None:
        for memory, cause in self.stale.values():
            memory.stale, memory.version = cause, memory.version + 1

    def link_inputs(self, values: dict[Carried, list[object]]) -> None:
        arrays = {(place, k): values[place][k] for place, k in self.sources if values.get(place)}
        self.inputs = {array: memory_of(self.recording, value) for array, value in arrays.items()}
        for array, value in arrays.items():
            link(self.recording, value, self.sources[array], self.key)
        for one, other in [tuple(pair) for pair in self.pairs if pair <= self.inputs.keys()]:
            self.inputs[one].twins.append((weakref.ref(self.inputs[other]), self.key))
            self.inputs[other].twins.append((weakref.ref(self.inputs[one]), self.key))

    def undo(self, clock: int) -> None:
        """Take back what a pass has noted in the journal, but remember what has gone stale."""
        journal, (n_stale, copied, entangled) = self.recording.journal, self._before
        old = [memory for memory in journal.stale[n_stale:] if memory.birth < clock]
        self.stale |= {id(memory): (memory, memory.stale) for memory in old if memory.stale}
        for memory, _ in self.stale.values():
            memory.stale, memory.version = None, memory.version + 1
        del journal.stale[n_stale:]
        journal.copied, journal.entangled = [c for c in journal.copied if id(c) in copied], dict(entangled)

    def note(self, places: Iterable[tuple[Carried, list[list[Owner]]]], clock: int) -> bool:
        """Note what the leaves of each place may be, of which those before `clock` are old. Is all known?"""
        arrays = [((place, k), own) for place, owners in places for k, own in enumerate(owners) if own]
        size = self._size()
        for array, owners in arrays:
            known = self.sources.setdefault(array, [])
            old = [owner for owner in owners if birth_of(self.recording, owner) < clock]
            known += [owner for owner in old if not any(_is_one(owner, other) for other in known)]
            shared = [other for other, own in arrays if other != array and any(own[0] is o for o in owners)]
            self.pairs |= {frozenset([array, other]) for other in shared}
        return size == self._size()

    def _size(self) -> tuple[int, int]:
        return sum(1 + len(known) for known in self.sources.values()), len(self.pairs)


def _is_one(a: Owner, b: Owner) -> bool:
    """Tell whether two owners are the same, though a plain array may have got a shadow in between."""
    roots = [owner.root() if isinstance(owner, Memory) and owner.root else owner for owner in (a, b)]
    return a is b or roots[0] is roots[1] is not None
