"""What an earlier call has left in the user's objects, where a branch or a loop overwrites some of it.

A merged program keeps the old value on the paths that do not store. That is a constant which nothing watches,
since any call may change it. So if it is read, the branch or the loop has to be guarded after all.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from functools import partial

import numpy as np

from ..ir.core import Node, Program, ancestors, placeholder
from ..ir.interpret import evaluate
from ..ir.ranges import Affine
from .flow_state import Original
from .journal import Key, Region, Restart, Slot
from .memory import Memory, as_floats
from .recording import Recording
from .shadows import root_of
from .slots import Entries, Variable
from .tracer import ALIASED
from .values import holds_tracers
from .visits import Via
from .walk import Walk

_KEEPS = "leaves, on some paths, what an earlier call has stored"


# Which entries of an array are stored into


def note_store(recording: Recording, memory: Memory, start: Node | None, place: Hashable) -> None:
    """Note a store into an array. `place` names its entries, which a `start` may move."""
    if memory.old is None or memory.varies:
        return
    inputs = [node for node in ancestors(filter(None, [start])) if node.prim is placeholder]
    if not recording.flow.counters.issuperset(inputs):
        note_varying(recording, memory, recording.key("index"))
    elif recording.journal.regions:
        recording.journal.regions[-1].stores.add(
            (memory, start and frozenset(Affine.of(start).items()), place)
        )


def note_varying(recording: Recording, memory: Memory, key: Key) -> None:
    """Note that x or args decide which entries of an array are stored into."""
    if memory.old is not None and not memory.varies:
        memory.varies = True
        recording.flow.inherited.append((memory, key))


def note_merge(recording: Recording, first: Region, second: Region, key: Key) -> None:
    regions = recording.journal.regions
    for store in first.stores ^ second.stores:
        if not any(store in region.stores for region in regions):
            note_varying(recording, store[0], key)
    for region in regions[-1:]:
        region.stores |= first.stores & second.stores


def _kept(old: Node, last: Node, inputs: Mapping[Node, object]) -> np.ndarray:
    """Return a mask of the entries that have not been stored into, by giving them all other values."""
    marks = np.random.default_rng(0).uniform(1, 2, old.shape).astype(old.dtype)
    marks *= 1 + 1j if old.dtype.kind == "c" else 1
    with np.errstate(all="ignore"):
        return np.ravel(as_floats(evaluate([last], {**inputs, old: marks})[0]) == as_floats(marks))


def note_kept(recording: Recording, inputs: Mapping[Node, object]) -> None:
    """Have each array that was stored into at traced places tell, on demand, which entries were not."""
    for shadow in recording.shadows.values():
        memory: Memory = shadow.whole.shared()
        if memory.old and memory.old.dtype.kind in "fc" and not memory.stale and memory.whole()[0].args:
            memory.find_kept = partial(_kept, memory.old, memory.whole()[0], inputs)


# The objects that a plain call would not have touched


def keep_original(recording: Recording, slot: Slot, before: object, at_hand: object) -> None:
    """Call this once a slot holds a merged value, whose state at the point at hand would be `at_hand`."""
    known = recording.flow.originals.get(slot.identity)
    if not recording.journal.is_real:
        return
    if known and slot.is_same(at_hand, known.merged):
        recording.flow.originals[slot.identity] = known._replace(merged=slot.get())
    elif slot.is_inherited and slot.is_same(at_hand, before) and not holds_tracers(before):
        recording.flow.originals[slot.identity] = Original(slot, slot.get(), before)


def restore_originals(recording: Recording) -> None:
    while recording.flow.originals:
        slot, merged, state = recording.flow.originals.popitem()[1]
        if slot.is_same(slot.get(), merged):
            slot.store(state)


# The verdict


def require_nothing_inherited(
    walk: Walk, program: Program, inherited: Iterable[tuple[Slot | Memory, Key]], stale: Iterable[Memory]
) -> None:
    """Have a branch or a loop guarded if what it keeps on some path outlives the call, and is read."""
    lasting = {key: visit.value for key, visit in walk.visits.items() if not visit.via & Via.FRESH}
    roots = {id(root_of(value)) for value in lasting.values() if isinstance(value, np.ndarray)}
    accesses = walk.accesses

    def lasts(memory: Memory) -> bool:
        return memory.root is not None and id(memory.root()) in roots

    def matters(place: Slot | Memory) -> bool:
        if isinstance(place, Variable):
            return (id(place.holder) in lasting or place.identity in walk.bindings) and place.is_read
        if isinstance(place, Entries | Memory):
            memory = place if isinstance(place, Memory) else place.holder
            is_cleared = accesses.starts_read.get(id(memory.root and memory.root())) is False
            return lasts(memory) and not is_cleared and (memory is not place or memory.old in program.nodes)
        key = id(place.holder)
        return key in lasting and (key in accesses.contents or bool(accesses.items.get(key)))

    for place, key in inherited:
        if matters(place):
            raise Restart(key, _KEEPS)
    for memory in stale:
        if memory.stale and lasts(memory):
            raise Restart(memory.stale, ALIASED)
