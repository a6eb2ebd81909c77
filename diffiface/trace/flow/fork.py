"""A branch on a traced condition: each arm runs in turn, and their states are merged.

Where an arm cannot be undone or tried, or the states have nothing in common, a guard keeps the other arm.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import cast

import numpy as np

from ...ir.core import BOOL, constant
from ...ir.primitives import elementwise as e
from ...ir.primitives.structure import reshape
from ..conditions import ARM_RAISES
from ..hooks.operands import use
from ..hooks.operators import truth
from ..instrument import hook
from ..journal import Abandon, Restart, Slot
from ..labels import Label, mapped
from ..recording import CURRENT, Recording
from ..tracer import Tracer
from ..values import TRACERS, lift
from .forms import flag
from .lists import length_of
from .merging import Choice, merge
from .stretch import Stretch


@hook
def decided(value: object) -> bool | Tracer:
    """Return `bool(value)`, which stays traced if both arms of a branch on it can be recorded."""
    if type(value) is bool or (recording := CURRENT.get()) is None:
        return bool(value)
    if type(value) is list and (id(value) in recording.flow.growing or recording.journal.in_loop):
        return decided(length_of(recording, value) > 0)
    if type(value) is Label:
        return decided(mapped(truth, value))
    tracer = cast(Tracer, use(recording, value) if type(value) is np.ndarray else value)
    if type(tracer) not in TRACERS or tracer.size != 1 or not recording.follows_flow:
        return truth(value)
    node, sample = reshape(lift(recording, tracer).node, ()), bool(tracer.value)
    if node.prim is constant or node in recording.pinned:
        return sample
    if type(tracer.value) is bool and not recording.looseness(tracer):
        return tracer
    recording.flow.has_flow = True
    # A new node for one whose type is in doubt, since this is a `bool` on every path.
    node = (
        e.not_equal(node, 0) if node.dtype != BOOL else node & node if node in recording.flow.loose else node
    )
    return flag(recording, node, sample)


@hook
def negation(value: bool | Tracer) -> bool | Tracer:
    return flag(value.recording, ~value.node, not value.value) if type(value) is Tracer else not value


def explained(failure: Abandon, choice: Choice) -> str:
    """Return why a branch is a guard, as the rest of a sentence about its line."""
    is_elsewhere = failure.is_elsewhere(choice.key)
    return f"has an arm that{f', at {failure.site},' if is_elsewhere else ''} {failure.reason}"


class Fork:
    """The code asks `go` whether to run an arm, and then calls `switch` or `join`, or else `fails`."""

    def __init__(self, recording: Recording, test: Tracer, origin: object) -> None:
        self.recording, self.origin = recording, origin
        self.choice = Choice(test.node, bool(test.value), recording.key("branch"), recording.site())
        self.go, self.side = False, 0
        self._arms: list[Stretch] = []
        self._open: Stretch | None = None
        #: The arm that a guard has settled on.
        self._kept: int | None = None
        #: The variables that the arms assign without a hook, with their names and the time of their making.
        self.variables: Sequence[Slot] = ()
        self.names: Mapping[Hashable, str] = {}
        self.birth = 0

    # What a statement adds

    def entering(self, side: int) -> None:
        """Set what is known at the start of an arm."""

    def leaving(self, side: int) -> None:
        """Note what is known at its end."""

    def is_live(self, identity: Hashable, side: int) -> bool:
        return True

    def guarded(self, side: int) -> None:
        """Set what is known once a guard has settled on an arm."""

    # The steps

    def start(self, raises: Sequence[bool] = (False, False)) -> None:
        recording, journal, sample = self.recording, self.recording.journal, int(not self.choice.truth)
        if any(region.origin is self.origin and not region.is_taken for region in journal.regions):
            recording.abandon("calls itself")
        if any(raises):
            self._guard(sample if journal.is_taken else int(raises[0]), ARM_RAISES)
        elif reason := recording.flow.avoided.get(self.choice.key):
            self._guard(sample, reason)
        self._begin(0)

    def _begin(self, side: int) -> None:
        self.side, self.go = side, self._kept in (None, side)
        if self._kept is None:
            recording, choice = self.recording, self.choice
            self._open = Stretch(
                recording, self.origin, ~choice.node if side else choice.node, choice.truth != side
            )
            for slot in self.variables:
                recording.journal.save(slot, self.birth)
        if self.go:
            self.entering(side)

    def _guard(self, side: int, reason: str, arm: Stretch | None = None) -> None:
        recording, choice, self._kept = self.recording, self.choice, side
        recording.guard(~choice.node if side else choice.node, not side, reason, choice.site)
        if choice.truth != side:
            recording.pinned[choice.node] = None
        if arm:
            recording.guards += arm.guards
            arm.keep_notes()
        self.guarded(side)

    def _end(self, error: BaseException | None = None) -> bool:
        """Close the arm that has run, if it was recorded as one. Tell whether an error is to go on."""
        if (arm := self._open) is None:
            return True
        side, journal, self._open = self.side, self.recording.journal, None
        self.leaving(side)
        failure = arm.close(error)
        if arm.region.is_real:
            if failure or error:
                self._guard(side, explained(failure or Abandon("raises"), self.choice), arm)
            else:
                self._arms.append(arm)
            return True
        if failure is None:
            self._arms.append(arm)
            return True
        arm.undo()
        if isinstance(error, KeyboardInterrupt | Restart):
            return True
        if (arm.region.is_taken or failure.may_pass) and not journal.is_real:
            journal.abandon(failure)  # as in the first iteration of a loop, which fails with it
        if side:
            self._arms[0].redo()
        self._guard(1 - side, explained(failure, self.choice), self._arms[0] if side else None)
        return False

    def fails(self, error: BaseException) -> bool:
        self.go = False
        return self._end(error)

    def switch(self) -> None:
        self._end()
        if self._kept is None:
            self._arms[0].undo()
        self._begin(1)

    def join(self) -> None:
        if not self.side:
            self.switch()
        self._end()
        recording, sample = self.recording, int(not self.choice.truth)
        if self._kept is None:
            if reason := merge(recording, self.choice, self._arms, self.names, self.is_live, sample):
                self._guard(sample, reason, self._arms[sample])
            else:
                for arm in self._arms:
                    arm.keep_notes()
        recording.journal.forget_births()
