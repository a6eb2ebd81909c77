"""Recording the body of a loop for any iteration, with a traced counter and a traced carry.

What the body changes is not known beforehand. So it is run and undone, and run again with inputs in the place
of all that it changed, until a pass changes nothing else and leaves each place in the form that it found.
"""

from __future__ import annotations

from collections.abc import Hashable

from ...ir.core import BOOL, INT, Node, full, placeholder
from ..accesses import ABSENT
from ..conditions import Condition
from ..journal import Abandon, Key, Restart, Slot
from ..liveness import BREAK, CONTINUE, RETURN
from ..memory import Memory
from ..recording import Recording
from ..slots import Entries, ListItem, Tail, without_overlaps
from ..structure import Plan
from ..values import is_traced, lift, trace, values_of
from .aliases import freeze
from .carried import Aliases, Carried
from .forms import Part, Unmergeable
from .growth import Growth
from .merging import name_of
from .sources import LONGEST, Source
from .stretch import Stretch, conjunction
from .variables import RUN_OUT, Flag, Variables

_MOST_PASSES = 10


class Body:
    """The rest of a loop from the iteration `position` on, unless `left` says that it has been left."""

    def __init__(
        self,
        recording: Recording,
        key: Key,
        plan: Plan,
        own: Variables,
        source: Source,
        position: int,
        left: Flag,
    ) -> None:
        self.recording, self.key, self.plan, self.own, self.site = recording, key, plan, own, recording.site()
        self.source, self.position, self.left = source, position, left
        self.remaining = None if source.length is None else source.length - position
        most: float = LONGEST
        if self.remaining is not None:
            most = min(most, recording.ranges.of(lift(recording, self.remaining).node)[1])
        #: The most iterations that there can be, and whether there is at least one.
        self.most = int(max(most, 1))
        self.is_entered = left is False and not is_traced(self.remaining)
        self.places: dict[Hashable, Carried] = {}
        self.growths: dict[int, Growth] = {}
        self.aliases = Aliases(recording, key)
        #: The variables that the body changes, and that nothing reads afterwards.
        self.dead: dict[Hashable, Slot] = {}
        # What the last pass has found:
        #: its inputs for the counter and for whether all guards have held so far,
        self.counter, self.ok = placeholder((), INT), placeholder((), BOOL)
        #: the containers that were made to hold other inputs,
        self.input_containers: list[object] = []
        #: whether its own guards hold and what they are about, and whether it leaves the loop,
        self.holds: Node = full((), True, BOOL)
        self.conditions: list[Condition] = []
        self.leaves: Flag = False
        #: and its operations, and the time at which it began.
        self.cost = self.clock = 0
        #: The nodes of the body have higher numbers than this.
        self.start = self.ok.number
        self._passes, self._began = 0, recording.journal.clock
        self._stretch: Stretch | None = None
        self._new: list[Carried] = []
        recording.flow.has_flow = True

    @property
    def may_stop(self) -> bool:
        """Whether only running the loop tells its number of iterations."""
        return self.leaves is not False or self.left is not False or type(self.remaining) is not int

    # One pass

    def begin(self) -> object:
        """Put inputs in the place of all that is carried, and return the loop's item."""
        recording, own = self.recording, self.own
        self._passes += 1
        try:
            for place in self.places.values():
                place.read_inits()
            for growth in self.growths.values():
                growth.prepare(self.may_stop)
        except Unmergeable as reason:
            raise Abandon(f"starts from {reason}") from None
        memories = [place.slot.holder for place in self.places.values() if type(place.slot) is Entries]
        self._outer = recording.accesses.contents, len(recording.flow.carried), recording.count
        self._buffers = [(memory, memory.is_buffer) for memory in memories]
        recording.accesses.contents = set()  # which tells whether this pass reads a list that grows
        is_taken = not values_of(self.left) and (self.remaining is None or values_of(self.remaining) > 0)
        self._stretch = Stretch(recording, self.plan, None, is_taken)
        self.clock = recording.journal.clock
        self.counter = placeholder((), INT)
        self.ok = placeholder((), BOOL)
        recording.ranges.known[self.counter] = 0, self.most - 1
        recording.flow.carried += [self.counter, self.ok]
        recording.flow.counters.add(self.counter)
        recording.premises[0].append(self.ok)
        for slot in own.slots:
            recording.journal.save(slot, own.birth)
        self.aliases.mark_stale()
        self.input_containers = []
        self.aliases.link_inputs(
            {
                p: p.put_inputs(self._birth(p.slot), self.key, self.input_containers)
                for p in self.places.values()
            }
        )
        counter: int = trace(recording, self.counter, 0, False)
        for growth in self.growths.values():
            freeze(recording, growth.begin(counter), self.key)
        own.stay([*self.plan.exits, *[RUN_OUT] * (BREAK in self.plan.exits)])
        return self.source.at(counter + self.position if self.position else counter)

    def _birth(self, slot: Slot) -> int:
        if type(slot) is Entries:
            return slot.holder.birth
        return (
            self.own.birth if slot.identity in self.own.names else self.recording.journal.birth(slot.holder)
        )

    def drop(self, error: BaseException | None) -> Abandon | None:
        """End a pass and undo it. Return why it cannot be used, if so."""
        recording, stretch, self._stretch = self.recording, self._stretch, None
        failure: Abandon | None = error if isinstance(error, Abandon) else Abandon("cannot be begun")
        if stretch:
            failure = stretch.close(error)
            stretch.undo()
            contents, carried, count = self._outer
            self.conditions, self.cost, recording.count = stretch.conditions, recording.count - count, count
            del recording.flow.carried[carried:]
            contents |= recording.accesses.contents
            recording.accesses.contents = contents
            recording.flow.measured -= self.growths.keys()
            for memory, was_buffer in self._buffers:
                memory.is_buffer = was_buffer
            for growth in self.growths.values():
                growth.stop()
            self.aliases.undo(self.clock)
        if isinstance(restart := recording.failure, Restart) and restart.key == self.key:
            recording.failure = None
            return Abandon(restart.reason)
        return failure

    def end(self, error: BaseException | None) -> bool:
        """End a pass, and tell whether it stands for every iteration. It raises `Abandon` if none can."""
        n_stale, is_settled, could_stop = len(self.aliases.stale), False, self.may_stop
        try:
            if error is None and self._stretch and not self._stretch.region.failure:
                is_settled = self._take_in(self._stretch)
        except Unmergeable as reason:
            error = Abandon(str(reason))
        except (Abandon, Restart) as stop:
            error = stop
        failure = self.drop(error)
        if isinstance(error, Restart) and error.key != self.key:
            raise error
        if failure and not (failure.may_pass and self._passes < _MOST_PASSES):
            raise failure
        try:
            is_settled = not failure and self._note_firsts() and is_settled
        except Unmergeable as reason:
            raise Abandon(str(reason)) from None
        is_settled &= len(self.aliases.stale) == n_stale and not (
            self.growths and could_stop != self.may_stop
        )
        if not is_settled and self._passes >= _MOST_PASSES:
            raise Abandon("changes other objects in each iteration")
        return is_settled

    # What a pass has changed

    def _take_in(self, stretch: Stretch) -> bool:
        own, known = self.own, self.places
        own.stay(self.plan.exits & {CONTINUE})
        self.holds, self.leaves = conjunction(stretch.guards), own.left(self.plan.exits & {BREAK, RETURN})
        if self.leaves is True:
            raise Unmergeable("never goes round again")
        saved = stretch.region.saved.values()
        changed = without_overlaps(s for s, state in saved if s.get() is not state or s.identity in known)
        tails = [slot for slot in changed if type(slot) is Tail and slot.get()]
        self.growths = {id(tail.holder): self._growth(tail) for tail in tails}
        self.places, self._new, is_settled = {}, [], True
        for slot in changed:
            slot = Entries(slot.array, ..., True) if type(slot) is Entries else slot
            if slot.identity not in self.places and self._is_carried(slot):
                place = self.places[slot.identity] = known.get(slot.identity) or self._carried(slot)
                if own.is_result(slot.identity) and slot.get() is ABSENT:
                    place.nexts = [Part(node, init.value) for node, init in zip(place.inputs, place.inits)]
                else:
                    is_settled &= place.take_next()
        for growth in self.growths.values():
            try:
                is_settled &= growth.end()
            except Unmergeable as reason:
                raise Unmergeable(f"appends {reason}") from None
        self._require_copies_to_do()
        return self.aliases.note([(p, p.owners) for p in self.places.values()], self.clock) and is_settled

    def _growth(self, tail: Tail) -> Growth:
        key, accesses = id(tail.holder), self.recording.accesses
        if key in accesses.contents or key in accesses.reachable:
            raise Unmergeable("reads all of a list that grows")
        return self.growths.get(key) or Growth(self.recording, tail.holder, tail.start, self.key)

    def _is_carried(self, slot: Slot) -> bool:
        own, live, growth = self.own, self.plan.live, self.growths.get(id(slot.holder))
        if growth and type(slot) is ListItem and slot.key < growth.start:
            raise Unmergeable("stores into a list that grows")
        if growth or type(slot) is Tail:
            return False
        if (
            own.is_variable(slot.identity)
            and own.names[slot.identity] not in self.plan.head | live.after | live.exits[RETURN]
        ):
            self.dead[slot.identity] = slot
            return False
        return True

    def _carried(self, slot: Slot) -> Carried:
        """Begin to carry a place. What it held before the loop is looked at once the pass is undone."""
        name = self.own.names.get(slot.identity)
        is_read = name is None or (self.own.is_variable(slot.identity) and name in self.plan.head)
        self._new.append(Carried.of(self.recording, slot, name or name_of(slot), is_read))
        return self._new[-1]

    def _require_copies_to_do(self) -> None:
        """What goes into a list or comes out of one is a copy, so the array itself must never change."""
        owners = [own for place in self.places.values() for own in place.owners if own]
        if any(isinstance(own[0], Memory) and own[0].frozen and own[0].birth >= self.clock for own in owners):
            raise Unmergeable("keeps an array that it has taken out of a list")
        inputs = self.aliases.inputs.values()
        changing = {id(place.slot.holder) for place in self.places.values() if type(place.slot) is Entries}
        if any(memory.version for memory in inputs):
            changing |= {*map(id, inputs), *[id(owner) for own in owners for owner in own]}
        if any(id(owner) in changing for growth in self.growths.values() for owner in growth.owners):
            raise Unmergeable("appends an array to a list, and changes it in place later")

    def _note_firsts(self) -> bool:
        """Fit the places that are new to what they held before the loop. Tell whether nothing is new."""
        own = self.own
        for place in self._new:
            is_needed = place.is_read or not self.is_entered or own.is_flag(place.slot.identity)
            if is_needed and not (own.is_result(place.slot.identity) and place.slot.get() is ABSENT):
                place.note_first()
        firsts = [(place, place.first_owners()) for place in self.places.values()]
        return self.aliases.note(firsts, self._began + 1) and not self._new
