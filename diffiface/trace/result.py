"""What a recording leaves: the program of one path, and all that is known about it."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from .._util import collector
from .._util.cleanup import in_forked_child
from ..errors import UntraceableError
from ..ir.core import Node, Program, Site
from ..ir.hints.clearance import is_clear
from ..ir.loops import recover_loops
from ..ir.pairs import split
from ..ir.scan import Loop
from ..ir.transforms.trim import trim
from .accesses import Accesses
from .conditions import Condition
from .journal import Key
from .leftovers import Leftovers
from .walk import Walk


@dataclass
class Trace:
    """One path through a function."""

    #: Its last output tells whether the path holds for the inputs. It may have complex nodes inside.
    program: Program
    #: The last thing that the function returned, which says how to put its arrays together.
    out_tree: Any
    #: What the function saw, by node.
    values: dict[Node, Any]
    #: What its guards are about, and whether it has any.
    conditions: list[Condition]
    is_guarded: bool
    #: Tells paths apart, or is `None` for one that is good for this call only.
    path: int | None
    #: Why that is so, if the recording can tell.
    uncacheable: str
    #: In operations.
    length: int
    accesses: Accesses
    #: The refusal that is due if the program disagrees with a plain call, where one is known.
    mismatch_error: UntraceableError | None
    #: Whether NumPy's dispatch alone would have lost a value.
    bypassed_dispatch: bool
    #: Whether even a one-off call is compared with a plain one, and whether each later recording is too.
    needs_verify: bool
    is_exposed: bool
    #: Whether it was recorded with branches merged or loops recorded once, and whether the program has them.
    has_flow: bool
    has_control_flow: bool
    #: What became of each loop that was tried, and the branches that were merged.
    loops: dict[Key, str]
    merged: set[Key]
    #: Why nothing was merged or recorded once, if that is so.
    without_flow: str
    #: The relative difference from a plain call that its solvers allow for, if it has any.
    tolerance: float
    #: Where it has put a value with a derivative into text that might be read back.
    text_site: Site | None
    roots: Sequence[tuple[str, object]] = ()
    leftovers: Leftovers = field(default_factory=Leftovers)

    @cached_property
    def walk(self) -> Walk:
        """All that the function has touched, and that outlives it."""
        return Walk(self.accesses, self.roots)

    @property
    def has_rivals(self) -> bool:
        """Whether another path may give a result where this one does not hold."""
        return bool(self.uncacheable) or not all(condition.only_raises for condition in self.conditions)

    def bare(self) -> Trace:
        """Return only what it takes to compile the path again, so that the rest can be freed."""
        kept = replace(
            self,
            program=self.recovered,
            values={},
            conditions=[],
            accesses=Accesses(),
            roots=(),
            leftovers=Leftovers(),
        )
        kept.recovered = self.recovered
        return kept

    @cached_property
    def is_clear(self) -> bool:
        """Whether it surely meets no hint where it was recorded."""
        return is_clear(self.real, self.values)

    @cached_property
    def recovered(self) -> Program:
        """The program with its loops found, in real numbers."""

        def recover() -> Program:
            return split(recover_loops(trim(self.program)), self.values)

        return collector.paused(recover) if self.length > collector.LONG else recover()

    @cached_property
    def real(self) -> Program:
        """The program as it was recorded, in real numbers."""
        return split(self.program, self.values)


def _unlock_properties() -> None:
    """Before Python 3.12 a cached property has one lock for all objects, which another thread may hold."""
    for kind in Trace, Program, Loop:
        for member in vars(kind).values():
            if type(member) is cached_property:
                vars(member)["lock"] = threading.RLock()


in_forked_child(_unlock_properties)
