"""One run of an arm or of a loop's body, with guards of its own, which can be undone and done again."""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce

import numpy as np

from ...ir.core import BOOL, Node, full, placeholder
from ...ir.primitives.elementwise import logical_and
from ..journal import Abandon, Region, Restart, Saved, Slot
from ..muting import mute, unmute
from ..recording import Recording, hush_numpy


def conjunction(nodes: Iterable[Node]) -> Node:
    return reduce(logical_and, given) if (given := list(nodes)) else full((), True, BOOL)


def all_so_far(recording: Recording) -> Node:
    """Return the condition under which the plain call gets to where the recording is."""
    for guards in *recording.premises, recording.guards:
        guards[:] = [conjunction(guards)] if guards else []
    return conjunction([guard for guards in (*recording.premises, recording.guards) for guard in guards])


class Stretch:
    """It is an arm that runs under `condition`, or without one the body of a loop."""

    def __init__(self, recording: Recording, origin: object, condition: Node | None, is_taken: bool) -> None:
        journal = recording.journal
        journal.clock += 1
        journal.steps = 0 if journal.is_taken else journal.steps
        is_real = journal.is_real and is_taken and condition is not None
        start = placeholder((), BOOL).number
        self.recording = recording
        self.region = Region(origin, condition, is_taken and journal.is_taken, is_real, journal.clock, start)
        self.guards: list[Node] = []
        self._outer = recording.guards, recording.premises
        self._marks = len(recording.conditions), len(recording.pinned), len(recording.flow.deferred)
        self._notes = recording.failure, recording.mismatch_error, recording.uncacheable
        self._values = len(recording.values), recording.room
        self._finals: list[Saved] = []
        premises = [*recording.premises, recording.guards, [condition]] if condition else [[]]
        self._is_first_tried = journal.is_real and not is_real
        self._note_tried()
        journal.regions.append(self.region)
        recording.guards, recording.premises = self.guards, premises
        # What the plain call would not compute warns of nothing.
        self._errors = None if is_real else np.geterr()
        if self._errors:
            hush_numpy()
        if not self.region.is_taken:
            mute()

    def _note_tried(self) -> None:
        if self._is_first_tried:
            self.recording.journal.tried = self.region

    def close(self, error: BaseException | None = None) -> Abandon | None:
        """End the run, and return why it cannot be used, if so. `error` is what has ended it."""
        recording, region, journal = self.recording, self.region, self.recording.journal
        if region in journal.regions:
            del journal.regions[journal.regions.index(region) :]
        if self._errors:
            np.seterr(**self._errors)
        if journal.is_taken and not region.is_taken:
            unmute()
        recording.guards, recording.premises = self._outer
        conditions, pinned, deferred = self._marks
        self.conditions, self.deferred = recording.conditions[conditions:], recording.flow.deferred[deferred:]
        del recording.conditions[conditions:], recording.flow.deferred[deferred:]
        while len(recording.pinned) > pinned:
            recording.pinned.popitem()
        self._finals = [Saved(slot, slot.get()) for slot, _ in region.saved.values()]
        if region.is_real:
            return region.failure
        count, recording.room = self._values
        while len(recording.values) > count:
            recording.values.popitem()
        cause = error or (recording.failure if recording.failure is not self._notes[0] else None)
        unguarded = recording.uncacheable if not self._notes[2] else ""
        if not isinstance(recording.failure, Restart):
            recording.failure = self._notes[0]
        recording.mismatch_error, recording.uncacheable = self._notes[1:]
        if region.failure or isinstance(cause, Abandon):
            return region.failure or cause  # type: ignore[return-value]
        if cause:
            return Abandon(f"raises {type(cause).__name__}", recording.site_of(cause))
        return Abandon(f"cannot be guarded, since {unguarded}") if unguarded else None

    def undo(self) -> None:
        self.recording.journal.undo(self.region)

    def redo(self) -> None:
        self._note_tried()
        for (slot, state), before in zip(self._finals, self.region.saved.values()):
            if state is not before.state:
                slot.put(state)

    def keep_notes(self) -> None:
        """Have what its guards are about count for the recording."""
        self.recording.conditions += self.conditions
        self.recording.flow.deferred += self.deferred

    def changed(self) -> list[Slot]:
        return [
            slot
            for (slot, state), before in zip(self._finals, self.region.saved.values())
            if state is not before.state
        ]
