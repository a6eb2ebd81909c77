"""A list whose length depends on x or args.

The real list holds the items of the point at hand. Its length needs a guard only if the function goes on to
read it, and not even then for its last few items or for `len`.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple, cast

from ...ir.core import Node, Site, constant
from ..conditions import Condition
from ..recording import Recording
from ..slots import is_integer
from ..tracer import Tracer
from .forms import Part


class Maybe(NamedTuple):
    """An item that is in a list only if a flag holds. It stands there only while a loop is being recorded."""

    flag: Part
    value: object


class Grown:
    """Gives the items of such a list, from the last few that its loop has carried, the latest first."""

    is_open = False

    def __init__(
        self, recording: Recording, holder: list[object], length: Tracer | None, last: Sequence[object]
    ) -> None:
        self.recording, self.holder, self._length, self._last = recording, holder, length, last
        self._size, self._end = len(holder), holder[-1:]
        #: The arms in which it was made. Outside them its length and its items are not these.
        self._regions = list(recording.journal.regions)

    def _appended(self) -> int | None:
        """Return how many items have been appended since, unless more has happened to the list."""
        end = self.holder[self._size - 1 : self._size]
        is_intact = len(end) == len(self._end) and all(a is b for a, b in zip(end, self._end))
        is_intact &= self._regions == self.recording.journal.regions[: len(self._regions)]
        is_fixed = id(self.holder) in self.recording.accesses.contents
        return len(self.holder) - self._size if is_intact and not is_fixed else None

    def known_length(self) -> int | None:
        """Return the length if that takes no guard."""
        if self._length is None or (appended := self._appended()) is None:
            return len(self.holder) if id(self.holder) in self.recording.accesses.contents else None
        return cast(int, self._length) + appended

    def length(self) -> object:
        if (known := self.known_length()) is None:
            self.recording.accesses.contents.add(id(self.holder))
        return len(self.holder) if known is None else known

    def item(self, key: object) -> object:
        appended = self._appended()
        back = -cast(int, key) - appended if is_integer(key) and appended is not None else None
        if back is not None and cast(int, key) < 0 and back <= min(len(self._last), self._size):
            if back <= 0:
                return self.holder[cast(int, key)]
            self.recording.guard(cast(Tracer, self._length).node >= back)
            return self._last[back - 1]
        self.recording.accesses.contents.add(id(self.holder))
        return NotImplemented


def length_of(recording: Recording, items: list[object]) -> int:
    """Return `len(items)`. In a loop that is no obstacle to appending, which a later pass then allows for."""
    if growing := recording.flow.growing.get(id(items)):
        return cast(int, growing.length())
    (recording.flow.measured if recording.journal.in_loop else recording.accesses.contents).add(id(items))
    return len(items)


def defer(grown: Grown, holds: Node, outcome: Hashable, site: Site | None) -> None:
    """Guard what the length of a list depends on, should the function read the list from now on."""
    recording, key = grown.recording, id(grown.holder)
    if holds.prim is constant:
        return
    reason = "makes a list whose length depends on x or args, and which is read"
    recording.flow.deferred.append((grown.holder, Condition(site, outcome, reason, holds, recording.path())))
    recording.flow.growing[key] = grown
