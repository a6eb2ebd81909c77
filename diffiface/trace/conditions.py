"""What is kept about each guard, so that a report can say where it stands and why."""

from __future__ import annotations

import functools
from collections.abc import Hashable
from typing import NamedTuple

from ..ir.core import Node, Site

DECIDES = "decides on a traced value in a library, a generator, an `assert` or code whose source is not found"
NEEDS_VALUE = "needs the value of a traced number or mask, as a shape, a key, a text or for compiled code"
MAY_RAISE = "raises or overflows at some points"
ARM_RAISES = "has an arm that raises"
SOLVER_VARIES = "calls a solver whose result has other shapes at some points, as when it meets more events"
NEEDS_STEPS = "reads all the steps of solve_ivp, whose number depends on x or args unless t_eval is given"
UNGUARDED = "decides in a way that no guard can check"


class Condition(NamedTuple):
    """What a guard is about, for reports."""

    site: Site | None
    outcome: Hashable
    #: Why there has to be a guard. It continues a sentence about the line.
    reason: str
    #: The guard itself, and the conditions of the arms that it stands in.
    holds: Node
    path: tuple[Node, ...]

    @property
    def identity(self) -> Hashable:
        return self.site and self.site.offset, self.outcome

    @property
    def is_for_error(self) -> bool:
        """Whether it fails only where the plain call raises, or leaves the range of the numbers."""
        return self.reason == MAY_RAISE

    @property
    def only_raises(self) -> bool:
        """Whether the function has no other result to give where it fails."""
        return self.reason in (MAY_RAISE, ARM_RAISES)

    def node(self) -> Node:
        """Return what is true wherever the guard holds, or is not reached."""
        return functools.reduce(lambda holds, taken: ~taken | holds, self.path, self.holds)
