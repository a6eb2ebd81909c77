"""What the statements of a running function call for their branches, loops and early exits."""

from __future__ import annotations

import sys
from collections.abc import Collection
from types import FunctionType
from typing import cast

from ..instrument import hook
from ..liveness import BREAK, RETURN
from ..recording import CURRENT
from ..structure import Plan
from ..tracer import Tracer
from .fork import Fork, negation
from .loop import LoopRun
from .variables import RUN_OUT, Flag, StatementFork, Variables


class Frame:
    """`structure.py` shows the code that calls these methods."""

    __slots__ = ("_open", "_own", "go", "is_exhausted", "item")

    def __init__(self, own: Variables) -> None:
        self._own = own
        #: The branches and loops that have begun. A branch on a plain value is only its truth.
        self._open: list[tuple[Plan, bool | Fork | LoopRun]] = []
        #: Whether to run the arm that follows.
        self.go = False
        self.item: object = None
        #: Whether the last loop has ended by itself, so that its `else` runs.
        self.is_exhausted: Flag = False

    def fork(self, plan: Plan, test: Flag, left: Collection[int] = ()) -> None:
        if type(test) is not Tracer:
            self.go = bool(test)
            self._open.append((plan, self.go))
            return
        fork = StatementFork(test.recording, test, plan, self._own, left)
        fork.start(plan.raises)
        self.go = fork.go
        self._open.append((plan, fork))

    def unless_left(self, plan: Plan, kinds: Collection[int]) -> None:
        self.fork(plan, negation(self._own.left(kinds)), kinds)

    def switch(self) -> None:
        entry = self._open.pop()
        if isinstance(fork := entry[1], Fork):
            fork.switch()
        self.go = fork.go if isinstance(fork, Fork) else not fork
        self._open.append(entry)

    def join(self) -> None:
        if isinstance(fork := self._open.pop()[1], Fork):
            fork.join()

    def enter(self, plan: Plan, source: object) -> None:
        self._open.append((plan, LoopRun(CURRENT.get(), plan, self._own, source)))

    def advance(self) -> bool:
        entry = self._open.pop()
        loop = cast(LoopRun, entry[1])
        if loop.advance():
            self.item = loop.item
            self._open.append(entry)
            return True
        own, exits = self._own, entry[0].exits
        self.is_exhausted = (
            own.flag(RUN_OUT) if loop.is_while else negation(own.left(exits & {BREAK, RETURN}))
        )
        if BREAK in exits:
            own.stay([BREAK, RUN_OUT])
        return False

    def fails(self, plan: Plan) -> bool:
        """Tell whether the exception that has ended an arm or an iteration is to go on."""
        error = cast(BaseException, sys.exception())
        while self._open and self._open[-1][0] is not plan:  # an interrupt has come between two steps
            self._open.pop()
        entry = self._open.pop() if self._open else (plan, False)
        if isinstance(entry[1], bool) or entry[1].fails(error):
            return True
        self._open.append(entry)
        return False

    def leave(self, kind: int, value: object = None) -> None:
        self._own.flags[kind].cell_contents = True
        if kind == RETURN:
            self._own.result.cell_contents = value

    def test(self, holds: Flag) -> None:
        self._own.flags[BREAK].cell_contents = self._own.flags[RUN_OUT].cell_contents = negation(holds)

    def stay(self, kinds: Collection[int]) -> None:
        self._own.stay(kinds)

    def returned(self) -> object:
        return self._own.result.cell_contents


@hook
def frame(closure: FunctionType) -> Frame:
    """Return the frame of the function whose variables a closure names."""
    recording = CURRENT.get()
    for cell in closure.__closure__ or () if recording and recording.journal.regions else ():
        recording.journal.born(cell)  # type: ignore[union-attr]
    return Frame(Variables(closure, recording.journal.clock if recording else 0))
