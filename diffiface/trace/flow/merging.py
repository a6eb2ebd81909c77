"""The state after a branch, from the states that its two arms have left."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from ...ir.core import BOOL, Node, Site, full
from ...ir.transforms.branches import selected
from ..accesses import ABSENT
from ..assignment import write
from ..inherited import keep_original, note_merge
from ..journal import Key, Slot
from ..recording import Recording
from ..shadows import tracer_of
from ..slots import DictItem, Entries, Tail, Variable, owners_of, without_overlaps
from ..tracer import ArrayTracer, Tracer
from ..values import lift, trace, tracers_in
from . import forms
from .aliases import Owner, birth_of, entangle, link
from .forms import Form, Part, Same, Unmergeable
from .lists import Grown, Maybe, defer
from .stretch import Stretch, conjunction

_MOST_ROUTED = 200  # tracers in a value that only one arm needs


class Choice(NamedTuple):
    """A condition, with its truth at hand and its place in the code."""

    node: Node
    truth: bool
    key: Key
    site: Site | None


class _Pair:
    """The two values of one place, and what is made of them."""

    def __init__(self, recording: Recording, values: Sequence[object], name: str) -> None:
        self.values, self.name = values, name
        try:
            self.form: Form = forms.joined(recording, Same(values[0]), values[1])
        except Unmergeable as reason:
            raise Unmergeable(f"leaves {name} as {reason}") from None
        self.leaves = forms.leaves_of(self.form)
        self.parts: list[list[Part]] = [[], []]
        self.owners: list[list[Owner]] = [[] for _ in self.leaves]
        self.containers: list[list[object]] = [[], []]
        self.merged: object = None

    def read(self, recording: Recording, side: int) -> None:
        found = forms.taken_apart(recording, self.form, self.values[side], self.containers[side])
        self.parts[side] = [forms.part_of(recording, *pair) for pair in zip(self.leaves, found)]
        for leaf, value, owners in zip(self.leaves, found, self.owners):
            owners += owners_of(recording, value) if leaf.holder is np.ndarray else []


class Merger:
    """Collects the nodes in which two arms differ, selects between them, and makes values of the results."""

    def __init__(self, recording: Recording, choice: Choice, start: int, clock: int) -> None:
        self.recording, self.choice, self.start, self.clock = recording, choice, start, clock
        self.side = 0 if choice.truth else 1
        self._pairs: dict[tuple[int, ...], _Pair] = {}
        self._nodes: list[tuple[Node | None, Node | None]] = []
        self._found: list[Node] = []
        self._routed: list[tuple[Tracer, int]] = []

    def pair(self, values: Sequence[object], name: str) -> _Pair:
        """Two places that hold one object in each arm go on holding one."""
        if (key := tuple(map(id, values))) not in self._pairs:
            self._pairs[key] = _Pair(self.recording, values, name)
        return self._pairs[key]

    def nodes(self, a: Node | None, b: Node | None) -> int:
        self._nodes.append((a, b))
        return len(self._nodes) - 1

    def node(self, position: int) -> Node:
        return self._found[position]

    def route(self, value: object, side: int) -> None:
        """For a value that only one arm needs: see that it is not computed unless that arm is taken."""
        value = tracer_of(self.recording, value) if type(value) is np.ndarray else value
        for _, tracer in zip(range(_MOST_ROUTED), tracers_in(value)):
            memory = tracer.memory if type(tracer) is ArrayTracer else None
            is_own = memory is None or (memory.birth >= self.clock and not memory.stale)
            is_computed = is_own and tracer.node.args and tracer.node.number >= self.start
            if is_computed and not self.recording.looseness(tracer):
                self._routed.append((tracer, self.nodes(*[tracer.node, None][:: -1 if side else 1])))

    def read(self, side: int) -> None:
        for pair in self._pairs.values():
            pair.read(self.recording, side)

    def select(self) -> None:
        recording, choice, pairs = self.recording, self.choice, list(self._pairs.values())
        places = [[self.nodes(a.node, b.node) for a, b in zip(*pair.parts)] for pair in pairs]
        self._found = selected(
            choice.node, self._nodes, self.start, choice.site, recording.flow.merged[choice.key]
        )
        recording.flow.has_control_flow = True
        for tracer, place in self._routed:
            if (node := self._found[place]) is not tracer.node:
                recording.note(node, np.array(tracer.value, node.dtype)[()])
                if type(tracer) is ArrayTracer:
                    tracer.settle(node, tracer.active)
                else:
                    tracer.node = node
        shared = Counter(id(c) for pair in pairs for side in pair.containers for c in side)
        first_user: dict[int, list[object]] = {}
        for pair, own in zip(pairs, places):
            samples = [Part(self._found[k], part.value) for k, part in zip(own, pair.parts[self.side])]
            leaves = [
                forms.value_of(recording, leaf, part, choice.key) for leaf, part in zip(pair.leaves, samples)
            ]
            for value, owners in zip(leaves, pair.owners):
                self._link(value, owners, first_user)
            made: list[object] = []
            pair.merged = forms.built(recording, pair.form, iter(leaves), made)
            for new, *sources in zip(made, *pair.containers):
                old = [c for c in sources if recording.journal.birth(c) < self.clock]
                if old or any(shared[id(c)] > 1 or id(c) in recording.journal.entangled for c in sources):
                    entangle(recording, [new, *old], choice.key)

    def _link(self, array: object, owners: list[Owner], users: dict[int, list[object]]) -> None:
        recording, twins = self.recording, []
        for owner in owners:
            if birth_of(recording, owner) < self.clock:
                twins.append(owner)
            else:  # nothing else is left of it, unless another merged array is made of it too
                twins += [owners_of(recording, other)[0] for other in users.setdefault(id(owner), [])]
                users[id(owner)].append(array)
        link(recording, array, twins, self.choice.key)


def chosen(recording: Recording, choice: Choice, a: object, b: object) -> object:
    """Return `a` where the condition holds and else `b`, for values that are at hand."""
    merger = Merger(recording, choice, full((), 0, BOOL).number, recording.journal.clock + 1)
    pair = merger.pair([a, b], "the result")
    merger.read(0)
    merger.read(1)
    merger.select()
    return pair.merged


def _entries_of(recording: Recording, slot: Entries) -> Tracer:
    if slot.is_whole:
        node, active = slot.holder.whole()
        return ArrayTracer(recording, node, slot.values.copy(), active)
    found: Tracer = lift(recording, slot.array[slot.key])
    return type(found)(recording, found.node, np.array(found.value)[()], found.active)


class _StateMerger:
    def __init__(
        self,
        recording: Recording,
        choice: Choice,
        arms: Sequence[Stretch],
        names: Mapping[Hashable, str],
        is_live: Callable[[Hashable, int], bool],
    ) -> None:
        self.recording = recording
        self.choice = choice
        self.arms = arms
        self.names = names
        self.is_live = is_live
        self.merger = Merger(recording, choice, arms[0].region.start, arms[0].region.clock)
        changed = {slot.identity: slot for arm in reversed(arms) for slot in arm.changed()}
        self.slots = [
            s for s in without_overlaps(changed.values()) if not (type(s) is Entries and s.holder.stale)
        ]
        #: What is to be done once the nodes are selected, and what is to be read in each arm before that.
        self.finishers: list[Callable[[], None]] = []
        self.one_sided: list[list[object]] = [[], []]
        self.side = 1

    def switch(self, side: int) -> None:
        if side != self.side:
            self.arms[self.side].undo()
            self.arms[side].redo()
            self.side = side

    def merge(self) -> None:
        self._require_one_order()
        states: list[list[object]] = [[], []]
        entries: list[list[Tracer]] = [[], []]
        for side in 1, 0:
            self.switch(side)
            states[side] = [slot.get() for slot in self.slots]
            entries[side] = [_entries_of(self.recording, s) for s in self.slots if type(s) is Entries]
        both = iter(zip(*entries))
        for slot, *pair in zip(self.slots, *states):
            if type(slot) is Entries:
                self._entries(slot, next(both), pair)
            elif type(slot) is Tail:
                self._tail(slot, *cast("list[tuple[object, ...]]", pair))
            elif pair[0] is not pair[1]:
                self._variable(slot, pair)
        for side in 0, 1:
            self.switch(side)
            self.merger.read(side)
            for value in self.one_sided[side]:
                self.merger.route(value, side)
        has_guards = any(arm.guards for arm in self.arms)
        guards = self.merger.nodes(*[conjunction(arm.guards) for arm in self.arms]) if has_guards else None
        self.switch(self.merger.side)
        self.merger.select()
        self.recording.guards += [] if guards is None else [self.merger.node(guards)]
        for finish in self.finishers:
            finish()
        note_merge(self.recording, self.arms[0].region, self.arms[1].region, self.choice.key)

    def _variable(self, slot: Slot, states: Sequence[object]) -> None:
        values = list(map(slot.value_of, states))
        live = [self.is_live(slot.identity, side) for side in (0, 1)]
        if not all(live):
            kept = states[live.index(True)] if any(live) else ABSENT
            self.one_sided[not live[0]].append(kept)
            self.finishers.append(lambda: slot.put(kept))
            return
        if not isinstance(slot, Variable):  # what stands for the contents is no object of the function's
            for value in values:
                self.recording.journal.born(value)
        name = self.names.get(slot.identity) or name_of(slot)
        pair = self.merger.pair(values, name)
        kind = pair.form.layout.kind if isinstance(pair.form, forms.Nest) else tuple
        is_new = any(self.recording.journal.birth(value) >= self.merger.clock for value in values)
        if not (is_new or issubclass(kind, tuple | list | dict)):  # whose identity may well matter
            raise Unmergeable(f"leaves {name} as one {kind.__name__} or as another")
        before = next(arm.region.saved for arm in self.arms if slot.identity in arm.region.saved)
        self.finishers.append(partial(self._put, pair, *before[slot.identity], states[self.merger.side]))
        is_kept = any(slot.is_same(state, before[slot.identity].state) for state in states)
        if before[slot.identity].slot.is_inherited and (is_kept or not isinstance(slot, Variable)):
            self.recording.flow.inherited.append((slot, self.choice.key))

    def _put(self, pair: _Pair, slot: Slot, before: object, at_hand: object) -> None:
        slot.put(pair.merged)
        keep_original(self.recording, slot, before, at_hand)

    def _require_one_order(self) -> None:
        """Keys that both arms add to a dict must come in the same order."""
        saved = [arm.region.saved.values() for arm in self.arms]
        added = [[s.identity for s, state in own if type(s) is DictItem and state is ABSENT] for own in saved]
        if added[0] != added[1] and set(added[0]) == set(added[1]):
            raise Unmergeable("adds keys to a dict in one order or in another")

    def _entries(self, slot: Entries, values: Sequence[Tracer], states: Sequence[object]) -> None:
        recording = self.recording
        memory = slot.holder
        place = self.merger.nodes(values[0].node, values[1].node)
        if any(memory.is_as_it_came(cast("tuple[np.ndarray, np.ndarray]", state)[1]) for state in states):
            recording.flow.inherited.append((slot, self.choice.key))

        def finish() -> None:
            node, active = self.merger.node(place), values[0].active or values[1].active
            if slot.is_whole:
                memory.replace(node, active)
            else:
                write(slot.array, slot.key, trace(recording, node, values[self.merger.side].value, active))

        self.finishers.append(finish)

    def _tail(self, slot: Tail, *tails: tuple[object, ...]) -> None:
        """Items that both arms append are merged. The others are in the list only if their arm is taken."""
        recording, merger, pairs = self.recording, self.merger, []
        for a, b in zip(*tails):
            if type(a) is Maybe or type(b) is Maybe:
                break
            try:
                pairs.append(merger.pair([a, b], "an item"))
            except Unmergeable:
                break
        rest = [(side, entry) for side, tail in enumerate(tails) for entry in tail[len(pairs) :]]
        is_in_loop = any(
            r.condition is None and recording.journal.birth(slot.holder) < r.clock
            for r in recording.journal.regions
        )
        if rest and not (is_in_loop or recording.journal.is_real):
            raise Unmergeable("appends to a list on one path only")
        maybes = []
        for side, entry in rest:
            flag, value = (
                entry if type(entry) is Maybe else (Part(full((), True, BOOL), np.array(True)), entry)
            )
            place = merger.nodes(*[flag.node, full((), False, BOOL)][:: -1 if side else 1])
            maybes.append((place, np.array(flag.value and side == merger.side), value))
            self.one_sided[side].append(value)

        def finish() -> None:
            entries = [Maybe(Part(merger.node(place), truth), value) for place, truth, value in maybes]
            kept = entries if is_in_loop else [entry.value for entry in entries if entry.flag.value]
            slot.put((*[pair.merged for pair in pairs], *kept))
            if rest and not is_in_loop:
                node, truth, _, site = self.choice
                defer(Grown(recording, slot.holder, None, []), node if truth else ~node, truth, site)

        self.finishers.append(finish)


def name_of(slot: Slot) -> str:
    """Return what to call a place that is no variable of the function's own."""
    kind = type(slot.holder).__name__
    if not isinstance(slot, Variable):
        return "the entries of an array" if type(slot) is Entries else f"the items of a {kind}"
    return "a shared variable" if kind == "cell" else f"{slot.key!r} of a {kind}"


def merge(
    recording: Recording,
    choice: Choice,
    arms: Sequence[Stretch],
    names: Mapping[Hashable, str],
    is_live: Callable[[Hashable, int], bool],
    fallback: int,
) -> str | None:
    """Merge two arms, of which the first has been undone. If that fails, say why, and keep one of them."""
    work = _StateMerger(recording, choice, arms, names, is_live)
    try:
        work.merge()
    except Unmergeable as reason:
        work.switch(fallback)
        return str(reason)
    finally:
        work.finishers = []  # which make a cycle that would keep the arms' arrays alive
    return None
