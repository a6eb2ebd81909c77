"""The variables of a running function, with the flags that stand for its early exits."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable
from functools import cached_property
from types import CellType, FunctionType
from typing import TypeAlias, cast

from ...ir.primitives.elementwise import logical_or
from ..accesses import ABSENT
from ..liveness import RETURN, Names
from ..recording import Recording
from ..slots import Cell
from ..structure import Plan
from ..tracer import Tracer
from .fork import Fork
from .forms import flag

Flag: TypeAlias = bool | Tracer

#: After the flags of `continue`, `break` and `return`: whether the test of a `while` has failed.
RUN_OUT = 3


def any_of(flags: Iterable[Flag]) -> Flag:
    found: Flag = False
    for other in flags:
        if type(other) is not Tracer or type(found) is not Tracer:
            found = True if other is True or found is True else found if other is False else other
        else:
            found = flag(other.recording, logical_or(found.node, other.node), found.value or other.value)
    return found


class Variables:
    def __init__(self, closure: FunctionType, birth: int) -> None:
        self._closure, self.birth = closure, birth
        self.flags = [CellType(False) for _ in range(RUN_OUT + 1)]
        #: What the function returns, once it has.
        self.result = CellType()

    @cached_property
    def slots(self) -> list[Cell]:
        return [Cell(cell) for cell in (*self.flags, self.result, *(self._closure.__closure__ or ()))]

    @cached_property
    def names(self) -> dict[Hashable, str]:
        own = [*["a flag"] * len(self.flags), "the result", *self._closure.__code__.co_freevars]
        return {slot.identity: name for slot, name in zip(self.slots, own)}

    def flag(self, kind: int) -> Flag:
        return cast(Flag, self.flags[kind].cell_contents)

    def left(self, kinds: Iterable[int]) -> Flag:
        return any_of(map(self.flag, kinds))

    def stay(self, kinds: Collection[int]) -> None:
        """Say that none of these exits has been taken."""
        for kind in kinds:
            self.flags[kind].cell_contents = False
        if RETURN in kinds:
            del self.result.cell_contents

    def is_flag(self, identity: Hashable) -> bool:
        return self.names.get(identity) == "a flag"

    def is_variable(self, identity: Hashable) -> bool:
        return identity in self.names and not (self.is_flag(identity) or self.is_result(identity))

    def is_result(self, identity: Hashable) -> bool:
        return identity == self.slots[RUN_OUT + 1].identity


class StatementFork(Fork):
    """An `if`, or with `left` the branch that skips what follows those early exits."""

    def __init__(
        self, recording: Recording, test: Tracer, plan: Plan, own: Variables, left: Collection[int]
    ) -> None:
        super().__init__(recording, test, plan)
        self.plan, self.own, self.left = plan, own, left
        self.variables, self.names, self.birth = own.slots, own.names, own.birth
        self._live: list[Names] = [frozenset(), frozenset()]
        self._has_result = [False, False]

    def entering(self, side: int) -> None:
        if side == 0:
            self.own.stay(self.left)
        elif len(open_ := [kind for kind in self.left if self.own.flag(kind) is not False]) == 1:
            self.own.flags[open_[0]].cell_contents = True

    def leaving(self, side: int) -> None:
        live, flags = self.plan.live, {kind: self.own.flag(kind) for kind in self.plan.exits}
        goes_on = self.plan.can_end[side] and not any(value is True for value in flags.values())
        ways = [live.exits[kind] for kind, value in flags.items() if value is not False]
        self._live[side] = frozenset().union(*ways, *[live.after] * goes_on)
        self._has_result[side] = self.own.slots[RUN_OUT + 1].get() is not ABSENT

    def is_live(self, identity: Hashable, side: int) -> bool:
        if self.own.is_result(identity):
            return self._has_result[side]
        return not self.own.is_variable(identity) or self.names[identity] in self._live[side]

    def guarded(self, side: int) -> None:
        for kind in self.left if side and self.recording.journal.is_taken else ():
            if type(value := self.own.flag(kind)) is Tracer:
                self.recording.pin(value.node, value.value, "leaves early on some paths")
                self.own.flags[kind].cell_contents = value.value
