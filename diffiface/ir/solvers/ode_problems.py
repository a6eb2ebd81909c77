"""What the nodes for ODEs hold.

All take the start and the end of the span, some times, the first state, its `atol`, and then the consts.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from ..core import Program
from .methods import Method
from .solver import Problem
from .systems import System

START, END, TIMES, FIRST, ATOL, CONSTS = range(6)


@dataclass(frozen=True, kw_only=True)
class Ode(Problem):
    system: System
    method: Method
    is_sorted: bool = False
    #: Whether it is asked for other times again and again, so that the last solution is worth keeping.
    is_repeated: bool = False

    @property
    def programs(self) -> Sequence[Program]:
        return self.system.programs

    def with_programs(self, programs: Sequence[Program]) -> Self:
        return replace(self, system=self.system.with_programs(programs))


@dataclass(frozen=True, kw_only=True)
class Ivp(Ode):
    """A call that the user wrote. Its first results are times, and the states at those.

    They begin with `n_first` of the given times, or else of the solver's own steps. Then comes the end, and
    then each event as often as it has occurred.
    """

    events: tuple[Program, ...] = ()
    counts: tuple[int, ...] = ()
    #: The event that has ended the solve, if one has.
    terminal: int | None = None
    n_first: int = 0
    has_steps: bool = False
    has_failed: bool = False
    #: If the right-hand side writes into the state that it is given, the program for what it leaves there.
    writes: Program | None = None

    @property
    def programs(self) -> Sequence[Program]:
        return [*self.system.programs, *self.events]

    def with_programs(self, programs: Sequence[Program]) -> Self:
        n = len(self.system.programs)
        return replace(self, events=tuple(programs[n:]), system=self.system.with_programs(programs[:n]))


@dataclass(frozen=True, kw_only=True)
class Backward(Ode):
    #: The consts whose cotangents are wanted.
    active: tuple[int, ...]
