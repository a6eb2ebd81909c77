"""Noticing at a call that something which the function read has changed since it was recorded.

Most values are compared at every call. What would take too long for that, such as a large captured array, is
compared at the first call, and then as often as a share of the elapsed time pays for.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from contextlib import suppress
from time import perf_counter
from types import CellType, CodeType, FunctionType

from ...trace.accesses import ABSENT
from ...trace.places import Members, Place
from .probes import Probe, Probes, Schedule

#: What a call may spend on values outside args, in comparisons of one variable.
_BUDGET = 512
#: So few checks of a library's own state take less time than reading the clock.
_FEW = 3
#: The pause after a round of checks, in multiples of its duration, and the shortest one in seconds.
_PAUSES = {Schedule.LARGE: (9, 0.0), Schedule.LIBRARY: (99, 1e-3)}
#: What a round costs besides its checks, in seconds.
_ROUND = 4e-6


def _test_of(probe: Probe, k: int) -> str:
    """Return an expression that is true while the probe with this number finds no change."""
    holder, key, is_item = probe.place or Place(None, None, False)
    if probe.seen is ABSENT:
        return f"key{k} not in holder{k}" if is_item and type(holder) is dict else f"matches{k}()"
    if is_item and type(holder) in (dict, list, Members):
        return f"holder{k}[key{k}] is seen{k}"
    if type(holder) in (CellType, FunctionType):  # whose attributes have names of Python's own
        return f"holder{k}.{key} is seen{k}"
    return f"getattr(holder{k}, key{k}) is seen{k}" if type(holder) is type else f"matches{k}()"


class _Checks:
    """Probes that are checked together, by one expression, since a loop would take three times as long."""

    def __init__(self, probes: Sequence[Probe] = ()) -> None:
        self.probes = probes
        names: dict[str, object] = {}
        for k, probe in enumerate(probes):
            holder, key, _ = probe.place or Place(None, None, False)
            names |= {
                f"holder{k}": holder,
                f"key{k}": key,
                f"seen{k}": probe.seen,
                f"matches{k}": probe.matches,
            }
        tests = [_test_of(probe, k) for k, probe in enumerate(probes)]
        #: Tells whether nothing has changed. It raises if something has gone.
        self.hold: Callable[[], bool] = eval(_compiled(" and ".join(tests) or "True"), names)


@functools.lru_cache(64)
def _compiled(test: str) -> CodeType:
    return compile(f"lambda: {test}", "<watch>", "eval")


def _as_it_is_now(key: Hashable, probe: Probe) -> Probes:
    found = probe.renewed(key) if probe.has_changed() else {key: probe}
    for new in found.values():
        new.may_be_written = False
    return found


class Watch:
    """What the compiled paths of one function have read. Lists are replaced whole, for threads' sake."""

    def __init__(self) -> None:
        self._probes: Probes = {}
        #: What the function itself keeps changing, such as a count of its calls. A probe keeps its key taken.
        self._ignored: Probes = {}
        self._always = _Checks()
        self._periodic: dict[Schedule, _Checks] = {}
        #: When each periodic round is due, and the earliest of those times.
        self._due: dict[Schedule, float] = {}
        self._next: float | None = None

    def changed(self) -> str | None:
        """Return the name of something that is not as it was."""
        try:
            holds = self._always.hold()
        except Exception:  # something has gone
            holds = False
        if not holds and (name := self._first_changed(self._always)):
            return name
        return None if self._next is None or perf_counter() < self._next else self._periodic_change()

    def _periodic_change(self) -> str | None:
        """Make the rounds that are due, and set when each is due again."""
        for schedule, checks in self._periodic.items():
            if (began := perf_counter()) >= self._due.get(schedule, 0):
                if name := self._first_changed(checks):
                    return name
                (factor, least), ended = _PAUSES[schedule], perf_counter()
                self._due[schedule] = ended + max(factor * (ended - began + _ROUND), least)
        self._next = min([self._due.get(schedule, 0) for schedule in self._periodic], default=None)
        return None

    def _first_changed(self, checks: _Checks) -> str | None:
        with suppress(Exception):
            if checks.hold():
                return None
        for probe in checks.probes:
            if probe.has_changed():
                return probe.name
        self._sort()  # a name has been bound to an equal number
        return None

    def expire(self) -> None:
        """Have the next call compare everything."""
        self._due, self._next = {}, 0 if self._periodic else None

    def add(self, probes: Probes) -> None:
        """Watch what a recording has read. Whatever has changed since was changed by the function itself.

        Its counts and lists would only raise false alarms. Its floats may be data that it has normalised.
        """
        probes = {key: probe for key, probe in probes.items() if not self._is_in_a_log(probe)}
        known = probes | self._probes
        self._renew(known, [key for key, probe in probes.items() if probe.has_changed()])

    def include(self, other: Watch | None) -> None:
        """Also watch, as it is now, what another function reads and does not write."""
        probes: Probes = {}
        for key, probe in other._probes.items() if other else ():
            if not (probe.may_be_written or key in self._probes):
                probes |= _as_it_is_now(key, probe)
        self._probes = probes | self._probes
        self._sort()
        self.expire()

    def _is_in_a_log(self, probe: Probe) -> bool:
        """Tell whether a probe is of an item in a list that the function keeps adding to."""
        holder = probe.place.holder if probe.place else None
        return type(holder) is list and id(holder) in self._ignored

    def absorb(self, stored: Collection[Hashable]) -> None:
        """Accept the changes that the function has just made. The `stored` places got traced values."""
        own = [key for key, probe in self._probes.items() if probe.may_be_written or key in stored]
        if changed := [key for key in own if self._probes[key].has_changed()]:
            self._renew(dict(self._probes), changed)

    def _renew(self, probes: Probes, changed: Iterable[Hashable]) -> None:
        for key in changed:
            if probes[key].of_floats:
                probes |= probes[key].renewed(key)
            else:
                self._ignored[key] = probes[key]
        self._probes = {key: probe for key, probe in probes.items() if key not in self._ignored}
        self._sort()
        self.expire()

    def _sort(self) -> None:
        """Decide when each probe is checked. The nearest come first, and take what a call may spend."""
        groups: dict[Schedule, list[Probe]] = {schedule: [] for schedule in Schedule}
        room = _BUDGET
        for probe in self._probes.values():
            schedule = probe.schedule
            if schedule is Schedule.NEAR:
                room -= probe.cost
                schedule = Schedule.ALWAYS if room >= 0 else Schedule.LARGE
            groups[schedule].append(probe)
        if sum(probe.cost for probe in groups[Schedule.LIBRARY]) <= _FEW:
            groups[Schedule.ALWAYS] += groups.pop(Schedule.LIBRARY)
        self._always = _Checks(groups.pop(Schedule.ALWAYS))
        self._periodic = {schedule: _Checks(probes) for schedule, probes in groups.items() if probes}
