"""The state after a loop that was recorded once: the last carry in its places, and the items in lists."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from ...ir.core import Node, constant, uniform
from ...ir.primitives import elementwise as e
from ..accesses import ABSENT
from ..inherited import keep_original, note_store, note_varying
from ..slots import Contents, Entries, Tail, owners_of, save_entries
from ..tracer import Tracer
from ..values import rows_of, trace
from . import forms
from .aliases import birth_of, entangle, freeze, link
from .body import Body
from .carried import Array, Carried
from .forms import Leaf, Part
from .growth import Growth
from .lists import Grown, defer
from .sources import LONGEST


@dataclass
class Results:
    """The nodes that a loop gives."""

    #: The number of iterations, unless it stops by itself.
    length: int | None
    #: The last value of each input of the body.
    finals: dict[Node, Node]
    #: For each list, the items that were appended, leaf by leaf.
    items: dict[Growth, list[Node]]
    holds: Node
    #: The nodes of the body that depend on x or args, unless all do.
    varying: Collection[Node] | None
    #: At the point at hand, unless the plain call does not come by here with the values that were seen.
    values: dict[Node, np.ndarray] | None = None

    def value(self, node: Node) -> np.ndarray:
        assert self.values is not None
        return self.values[node]

    def count(self, inner: Node) -> int:
        return int(self.value(self.finals[inner]))

    def varies(self, *nodes: Node) -> bool:
        return self.varying is None or self.values is None or any(node in self.varying for node in nodes)

    def part(self, node: Node, sample: np.ndarray, *sources: Node) -> Part:
        """Return a result, as a constant if its `sources` in the body depend on nothing."""
        if self.values is not None or node.prim is constant:
            sample = node.params if self.values is None else self.values[node]
        value = np.array(np.broadcast_to(sample, node.shape), order="C")
        return Part(node if self.varies(*sources) else constant(value.copy()), value)


class _Handover:
    def __init__(self, body: Body, results: Results) -> None:
        self.body, self.recording, self.results = body, body.recording, results
        #: The last value of each carried array.
        self.arrays: dict[Array, object] = {}

    def _is_old(self, container: object) -> bool:
        return self.recording.journal.birth(container) < self.body.clock

    def _is_shared(self, holder: Carried | Growth) -> bool:
        """Tell whether a container at the body's end is also elsewhere, or is from the last iteration."""
        body, own = self.body, list(map(id, holder.containers))
        holders: list[Carried | Growth] = [*body.places.values(), *body.growths.values()]
        others = [c for other in holders if other is not holder for c in other.containers]
        return len(set(own)) < len(own) or not set(own).isdisjoint(map(id, [*others, *body.input_containers]))

    # The carry

    def put(self, place: Carried) -> None:
        body, recording, slot, results = self.body, self.recording, place.slot, self.results
        parts = [
            results.part(results.finals[own], last.value, own) for own, last in zip(place.inputs, place.nexts)
        ]
        if type(slot) is Entries:
            (node, value), active = parts[0], place.leaves[0].active
            save_entries(slot.array, ..., is_whole=True)
            slot.values[...] = value
            if node.args:
                recording.note(node, value)
            slot.holder.replace(node, active and node.prim is not constant)
            if results.length is None:
                note_varying(recording, slot.holder, body.key)
            return note_store(recording, slot.holder, None, body)
        # After at least one iteration, a number has the type that the body gives it.
        leaves = [
            replace(leaf, kinds=end.kinds) if body.is_entered and end.dtype == leaf.dtype else leaf
            for leaf, end in zip(place.leaves, place.ends or place.leaves)
        ]
        values = [forms.value_of(recording, *pair, body.key) for pair in zip(leaves, parts)]
        made = list[object]()
        self.arrays |= {(place, k): values[k] for k, leaf in enumerate(leaves) if leaf.holder is np.ndarray}
        before = slot.get()
        slot.put(forms.built(recording, place.form, iter(values), made))
        if slot.is_inherited and (type(slot) is Contents or not body.is_entered):
            recording.flow.inherited.append((slot, body.key))
        if place.first is not ABSENT and all(
            np.array_equal(a.value, b.value) for a, b in zip(parts, place.inits)
        ):
            keep_original(recording, slot, before, before)
        if type(slot) is not Contents:
            old, is_shared = list(filter(self._is_old, place.containers)), self._is_shared(place)
            if is_shared or not body.is_entered:
                place.first_leaves(old)
            entangle(recording, [*made, *old] if old or is_shared else [], body.key)

    def link_arrays(self) -> None:
        """Note which arrays the last values may be: those from before the loop, and each other."""
        body, recording = self.body, self.recording
        ends = {(place, k): place.owners[k] if place.owners else [] for place, k in self.arrays}
        for array, owners in ends.items():
            twins = [owner for owner in owners if birth_of(recording, owner) < body.clock]
            others = [
                other for other, own in ends.items() if own and any(own[0] is owner for owner in owners)
            ]
            if not body.is_entered:
                twins += body.aliases.sources.get(array, [])
                others += [other for other in ends if frozenset([array, other]) in body.aliases.pairs]
            twins += [owners_of(recording, self.arrays[other])[0] for other in others if other != array]
            link(recording, self.arrays[array], twins, body.key)

    # The lists

    def extend(self, growth: Growth) -> None:
        body, recording, results = self.body, self.recording, self.results
        is_fixed = results.length is not None and growth.is_regular
        count = cast(int, results.length) * growth.count if is_fixed else results.count(growth.appended)
        samples, nodes = growth.entries[-1].parts, results.items.get(growth, [])
        columns = [
            self._rows(leaf, results.part(node, sample.value, growth.appended, *growth.sources(k)))
            for k, (leaf, node, sample) in enumerate(zip(growth.leaves, nodes, samples))
        ]
        made: list[object] = []
        if isinstance(growth.form, Leaf) and columns:
            items = columns[0]
            made += items if growth.form.holder is list else []
        else:
            rows = zip(*columns) if columns else [()] * count
            items = [forms.built(recording, growth.form, iter(row), made) for row in rows]
        self._protect(
            growth,
            [column for leaf, column in zip(growth.leaves, columns) if leaf.holder is np.ndarray],
            made,
        )
        recording.journal.save(tail := Tail(recording, growth.holder), recording.journal.birth(growth.holder))
        tail.put(items)
        if not is_fixed and results.varies(growth.appended):
            defer(
                self._grown(growth, count), e.equal(results.finals[growth.appended], count), count, body.site
            )

    def _grown(self, growth: Growth, count: int) -> Grown:
        recording, results, copies = self.recording, self.results, list[object]()
        if growth.first_length is None:
            return Grown(recording, growth.holder, None, [])
        finals = [[results.finals[inner] for inner in own] for own in growth.inputs]
        last = [
            growth.item_of([Part(node, np.array(results.value(node))) for node in own], copies)
            for own in finals
        ]
        freeze(recording, copies, self.body.key)
        for copy in [copy for copy in copies if isinstance(copy, np.ndarray)]:
            link(recording, copy, growth.earlier_owners, self.body.key)
        entangle(recording, growth.earlier_containers, self.body.key)
        recording.ranges.known[appended := results.finals[growth.appended]] = 0, LONGEST
        length = trace(recording, appended, count, False) + growth.first_length
        return Grown(recording, growth.holder, cast(Tracer, length), last)

    def _rows(self, leaf: Leaf, part: Part) -> Sequence[object]:
        recording, key = self.recording, self.body.key
        if leaf.holder is None:
            whole = replace(leaf, holder=list, shape=part.node.shape)
            return cast("list[object]", forms.value_of(recording, whole, part, key))
        if part.node.prim is constant:
            return [forms.value_of(recording, leaf, Part(part.node, row.copy()), key) for row in part.value]
        rows = rows_of(trace(recording, part.node, part.value, leaf.active))
        is_list = leaf.holder is list
        return (
            [forms.value_of(recording, leaf, Part(row.node, row.value), key) for row in rows]
            if is_list
            else rows
        )

    def _protect(self, growth: Growth, columns: list[Sequence[object]], made: list[object]) -> None:
        """Forbid changes in place to the items that may be one and the same as something else."""
        body, recording, own = self.body, self.recording, set(map(id, growth.owners))
        old = [owner for owner in growth.owners if birth_of(recording, owner) < body.clock]
        finals = [
            a for (p, k), a in self.arrays.items() if p.owners and not own.isdisjoint(map(id, p.owners[k]))
        ]
        others = [owner for other in body.growths.values() if other is not growth for owner in other.owners]
        is_shared = not own.isdisjoint(map(id, [*others, *body.aliases.inputs.values()]))
        if old or finals or is_shared or len(own) < len(growth.owners):
            rows = [row for column in columns for row in column]
            freeze(recording, [*rows, *finals], body.key)
            for row in rows[:1]:
                link(recording, row, old, body.key)
        old_containers = list(filter(self._is_old, growth.containers))
        if old_containers or self._is_shared(growth):
            entangle(recording, [*made, *old_containers], body.key)


def hand_over(body: Body, results: Results, has_while: bool) -> None:
    """Leave the function's state as the loop does, and add the loop's guard."""
    recording, length, work = body.recording, results.length, _Handover(body, results)
    if length is None or ((has_while or uniform(body.holds) is None) and results.varies(body.holds)):
        recording.guards.append(results.holds)
        own = sorted(body.conditions, key=lambda condition: condition.outcome is None)
        recording.conditions += [c._replace(holds=results.holds, path=recording.path()) for c in own]
    recording.flow.has_control_flow |= length is None
    if not recording.flow.loops.get(body.key, "").startswith("recorded in parts"):
        recording.flow.loops[body.key] = (
            f"recorded once, for {f'{length:,}' if length else 'any number of'} iterations"
        )
    for place in body.places.values():
        work.put(place)
    work.link_arrays()
    for slot in body.dead.values():
        slot.put(ABSENT)
    for growth in body.growths.values():
        work.extend(growth)
    body.aliases.mark_stale()
    recording.journal.stale += [memory for memory, _ in body.aliases.stale.values()]
