"""What one recording knows of the branches that it merges and of the loops that it records once."""

from __future__ import annotations

import threading
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping
from typing import NamedTuple, Protocol

from ..ir.core import Node
from .conditions import Condition
from .journal import Abandon, Key, Slot
from .memory import Memory

_MOST_COPIED = 2 * 10**7  # entries that reads and stores at traced indices may cost outside of loops


class Loose(NamedTuple):
    """What is known of a merged number whose type depends on the path."""

    key: Key
    kinds: frozenset[type]


class Original(NamedTuple):
    slot: Slot
    merged: object
    state: object


class Growing(Protocol):
    """A list whose length differs from one iteration, or from one point, to the next."""

    #: Whether the loop that appends to it is still being recorded.
    is_open: bool

    def item(self, key: object) -> object:
        """Return an item, or `NotImplemented` if the real list is to be asked."""

    def length(self) -> object: ...


class FlowState:
    """What the branches and loops of one run share."""

    def __init__(self, avoided: Mapping[Key | None, str]) -> None:
        #: The branches that are to be guards and the loops that are to be unrolled, with the reasons.
        self.avoided = dict(avoided)
        #: The only thread in which branches are merged and loops are recorded once, if there is one.
        self.thread = None if None in avoided else threading.get_ident()
        #: Whether any of that has been done or tried, and whether the program has branches or windows.
        self.has_flow = self.has_control_flow = False
        #: What became of each loop that was considered: it was recorded once or in parts, or unrolled.
        self.loops: dict[Key, str] = {}
        #: How often a loop has been recorded once.
        self.n_loops = 0
        #: The short loops in which nothing was traced, so that recording them once would gain nothing.
        self.constant_loops: set[Key] = set()
        #: The lengths with which each short loop has been tried.
        self.lengths: defaultdict[Key, set[int]] = defaultdict(set)
        #: For a loop in which a guard has failed, what that is about.
        self.cuts: dict[Key, Abandon] = {}
        #: The branches that were merged, each with the costs of those of its arms that run only if taken.
        self.merged: defaultdict[Key, set[float]] = defaultdict(set)
        #: The merged numbers whose type depends on the path. `python_numbers.py` explains them.
        self.loose: dict[Node, Loose] = {}
        #: The inputs of the loops whose bodies are being recorded.
        self.carried: list[Node] = []
        #: Guards that are needed only if the list that goes with each is read.
        self.deferred: list[tuple[list[object], Condition]] = []
        #: The places and the arrays in which a branch or a loop may keep what an earlier call left there.
        self.inherited: list[tuple[Slot | Memory, Key]] = []
        #: By the identity of its slot, what a merged value has replaced although the plain call would not.
        self.originals: dict[Hashable, Original] = {}
        #: The lists whose length a loop's body has read. Each counts as read whole, unless the loop grows it.
        self.measured: set[int] = set()
        #: The inputs that count the iterations of loops.
        self.counters: set[Node] = set()
        #: By its `id`, what gives the items and the length of each list whose length is not fixed.
        self.growing: dict[int, Growing] = {}
        #: How often each loop has failed to be recorded once since it last succeeded.
        self.failures: Counter[Key] = Counter()
        self.copies_left = _MOST_COPIED
        #: How many callbacks of solvers are being recorded, one inside the other.
        self.depth = 0
        #: The relative difference from a plain call that the solvers allow for, if there are any.
        self.tolerance = 0.0
        #: Guards that have turned out to be needed only after the arms that they belong to were closed.
        self.late: list[Condition] = []

    def note_solver(self, tolerance: float, weight: int) -> None:
        """Note a solver that is recorded as one node, and that counts for `weight` loops."""
        self.has_flow = self.has_control_flow = True
        self.tolerance, self.n_loops = max(self.tolerance, tolerance), self.n_loops + weight

    def close(self) -> None:
        """Let go of what holds traced values."""
        self.loose, self.carried, self.growing = {}, [], {}
