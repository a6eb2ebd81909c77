"""A list that the body of a loop appends to, and whose last items it may read back."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from ...ir.core import INT, Node, full, placeholder
from ...ir.primitives import elementwise as e
from ...ir.primitives.structure import stack
from ...ir.transforms.branches import where_all
from ..instrument import HOOKS
from ..journal import Key
from ..recording import Recording
from ..run_time_index import is_traced_integer
from ..slots import is_integer, owners_of
from ..tracer import Tracer
from ..values import lift, trace
from . import forms
from .aliases import Owner
from .forms import Form, Leaf, Part, Same, Unmergeable
from .lists import Grown, Maybe
from .sources import LONGEST

_DEEPEST = 64  # items from the end that can be read back
_KEPT = 2  # last items that are carried in any case, for the code after a loop of any length


class Entry(NamedTuple):
    """An item that an iteration appends: whether it does, if that varies, and the leaves of the item."""

    flag: Node | None
    parts: list[Part]


class Growth:
    """The body sees the list's real items and what this iteration has appended. The last few are carried."""

    is_open = True

    def __init__(self, recording: Recording, holder: list[object], start: int, key: Key) -> None:
        self.recording, self.holder, self.key, self.start = recording, holder, key, start
        self._outer = recording.flow.growing.get(id(holder))
        self.form: Form = Same(Maybe)  # until an item has been seen
        #: How many items from the end have been read back, and how many were known to be before this pass.
        self._needed = self._carried = 0
        #: What a pass has appended, and how many items that is.
        self.entries: list[Entry] = []
        self.count = 0
        #: All of them in one leaf, if they are many numbers. Then `entries` has only the last.
        self.block: Part | None = None
        #: The arrays and the containers that they are made of.
        self.owners: list[Owner] = []
        self.containers: list[object] = []
        #: The same for the items from before the loop that are carried.
        self.earlier_owners: list[Owner] = []
        self.earlier_containers: list[object] = []
        #: The length before the loop, and the input that counts what the loop has appended.
        self.first_length: int | None = start
        self.appended = placeholder((), INT)
        #: For each carried item, the latest first: its leaves before the loop, their inputs, and its value.
        self._inits: list[list[Part]] = []
        self.inputs: list[list[Node]] = []
        self._recent: list[object] = []
        self._so_far = 0

    @property
    def leaves(self) -> list[Leaf]:
        return forms.leaves_of(self.form)

    @property
    def is_regular(self) -> bool:
        """Whether every iteration appends the same number of items."""
        return all(entry.flag is None for entry in self.entries)

    # Before a pass

    def prepare(self, may_stop: bool) -> None:
        """Read what the loop starts from. `may_stop` says whether its number of iterations may vary."""
        recording = self.recording
        self._carried = self._needed
        known = self._needed if self._outer else min(self._needed, self.start)
        earlier = [HOOKS.item(self.holder, -1 - k) for k in range(known)]
        for item in earlier:
            self.form = forms.joined(recording, self.form, item)
        missing = self._needed - known
        if (may_stop or not self.is_regular) and self._outer is None:
            with suppress(Unmergeable):  # an earlier item of another kind is not worth a failure
                for item in self.holder[-_KEPT:][::-1][len(earlier) :]:
                    self.form = forms.joined(recording, self.form, item)
                    earlier.append(item)
                missing = max(_KEPT, self._needed) - len(earlier)
            for k in range(len(earlier)):
                recording.accesses.read_list(self.holder, -1 - k)
        self.earlier_owners, self.earlier_containers = [], []
        self._inits = [self._parts(item, self.earlier_owners, self.earlier_containers) for item in earlier]
        self._inits += [list(map(forms.zero_part, self.leaves))] * missing
        if self._outer:
            self.first_length = self._outer.known_length() if type(self._outer) is Grown else None

    def begin(self, counter: int) -> list[object]:
        """Make the inputs of a pass. Return the arrays and containers among them, which must not change."""
        recording, fixed = self.recording, list[object]()
        self.inputs = [[placeholder(leaf.shape, leaf.dtype) for leaf in self.leaves] for _ in self._inits]
        self.appended = placeholder((), INT)
        recording.ranges.known[self.appended] = 0, LONGEST
        recording.flow.carried += [self.appended, *[node for nodes in self.inputs for node in nodes]]
        self._so_far = counter * self.count if self.is_regular else trace(recording, self.appended, 0, False)
        self._recent = [
            self.item_of([Part(node, init.value.copy()) for node, init in zip(nodes, inits)], fixed)
            for nodes, inits in zip(self.inputs, self._inits)
        ]
        recording.flow.growing[id(self.holder)] = self
        return fixed

    def item_of(self, parts: Sequence[Part], changeable: list[object]) -> object:
        """Return an item with these leaves, and note the arrays and the containers that it has."""
        values = [forms.value_of(self.recording, *pair, self.key) for pair in zip(self.leaves, parts)]
        changeable += [value for leaf, value in zip(self.leaves, values) if leaf.holder is np.ndarray]
        return forms.built(self.recording, self.form, iter(values), changeable)

    # What the body reads

    def _own(self) -> list[object]:
        own = self.holder[self.start :]
        if any(type(item) is Maybe for item in own):
            self.recording.abandon("reads a list to which it has appended on some paths only")
        return own

    def length(self) -> object:
        if self.first_length is None:
            self.recording.abandon(
                "needs the length of a list that other loops or branches append to as well"
            )
        return self._so_far + (self.first_length + len(self._own()))

    def _from_the_end(self, index: Tracer) -> int:
        offset = cast(Tracer, cast(int, index) - cast(int, self.length()))
        if index.value < 0 or offset.value >= 0:
            self.recording.abandon("reads a list that grows at a place that does not move with its end")
        self.recording.guard(e.equal(offset.node, int(offset.value)), reason="reads a list that grows")
        return int(offset.value)

    def item(self, key: object) -> object:
        recording, own = self.recording, self._own()
        if type(key) is slice and key.stop is key.step is None and is_integer(key.start) and key.start < 0:
            return HOOKS.made([self.item(k) for k in range(key.start, 0)])
        if not (is_integer(key) or is_traced_integer(key)):
            recording.abandon("reads a part of a list that grows")
        position = self._from_the_end(key) if type(key) is Tracer else cast(int, key)
        if position >= 0:
            if position >= self.start:
                recording.abandon("reads a list that grows at a fixed place")
            return self._outer.item(position) if self._outer else NotImplemented
        if (back := -position - len(own)) <= 0:
            return own[position]
        if back > _DEEPEST:
            recording.abandon("reads a list that grows far from its end")
        self._needed = max(self._needed, back)
        if back > self.start and not self._outer:
            recording.guard(lift(recording, cast(int, self.length()) >= -position).node)
        if back <= self._carried:
            return self._recent[back - 1]
        return self.item_of(list(map(forms.zero_part, self.leaves)), [])  # there is going to be another pass

    # After a pass

    def stop(self) -> None:
        self.recording.flow.growing.pop(id(self.holder), None)
        if self._outer:
            self.recording.flow.growing[id(self.holder)] = self._outer

    def _parts(self, value: object, owners: list[Owner], containers: list[object]) -> list[Part]:
        found = forms.taken_apart(self.recording, self.form, value, containers)
        for leaf, part in zip(self.leaves, found):
            owners += owners_of(self.recording, part) if leaf.holder is np.ndarray else []
        return [forms.part_of(self.recording, *pair) for pair in zip(self.leaves, found)]

    def end(self) -> bool:
        """Take in what a pass has appended, and tell whether all was as that pass assumed."""
        recording, tail = self.recording, self.holder[self.start :]
        form, assumed = self.form, (self.count, self.is_regular, self._carried)
        self.owners, self.containers, self.block, self.count = [], [], None, len(tail)
        is_first = isinstance(form, Same) and form.value is Maybe
        if numbers := forms.leaf_of(recording, tail):  # many, as from an inner loop
            one = replace(numbers, holder=None, shape=())
            self.form = one if is_first else forms.widened(recording, form, one)
            self.block = forms.part_of(recording, replace(numbers, dtype=self.leaves[0].dtype), tail)
            tail = tail[-max(len(self._inits), 1) :]
        values = [item.value if type(item) is Maybe else item for item in tail]
        self.form = Same(values[0]) if is_first and values and not numbers else self.form
        for value in values:
            self.form = forms.joined(recording, self.form, value)
        self.entries = [
            Entry(
                item.flag.node if type(item) is Maybe else None,
                self._parts(value, self.owners, self.containers),
            )
            for item, value in zip(tail, values)
        ]
        return form is self.form and assumed == (self.count, self.is_regular, self._needed)

    def carry(self) -> list[tuple[Node, Node, Node]]:
        """Return each input that the body needs, with its first value and its next."""
        recent, appended = self.inputs, self.appended + (self.count - len(self.entries))
        for flag, parts in self.entries:
            shifted = [[part.node for part in parts], *recent][: len(recent)]
            if flag:
                shifted = [[where_all(flag, *pair) for pair in zip(*rows)] for rows in zip(shifted, recent)]
            recent, appended = shifted, appended + (e.cast(flag, INT) if flag else 1)
        found = [triple for rows in zip(self.inputs, self._inits, recent) for triple in zip(*rows)]
        return [
            *[(own, init.node, new) for own, init, new in found],
            (self.appended, full((), 0, INT), appended),
        ]

    def sources(self, leaf: int) -> list[Node]:
        """Return the nodes of one leaf of the items that an iteration appends."""
        return [self.block.node] if self.block else [entry.parts[leaf].node for entry in self.entries]

    def rows(self) -> list[Node]:
        """Return, for each leaf, all that an iteration appends. The list must be regular."""
        return [self.block.node] if self.block else [stack(self.sources(k)) for k in range(len(self.leaves))]
