"""One thing that is watched: a variable, or the contents of an array or a container."""

from __future__ import annotations

import enum
import functools
import math
import operator
import zlib
from collections.abc import Callable, Collection, Hashable, Mapping
from functools import partial
from typing import TypeAlias

import numpy as np

from ...trace.places import Place, items_of
from ...trace.shadows import as_base_class

#: Looks at a value, and returns a function that tells whether it is still the same.
Snapshot: TypeAlias = Callable[[], Callable[[], bool]]
Probes: TypeAlias = "dict[Hashable, Probe]"

#: An array with more entries, or a container with more items, is large.
LARGE = 1024
SAMPLE = 61
_MOST_COPIED = 2**26  # bytes, beyond which a checksum stands for an array
_NUMBERS = int, float, complex, str, bytes, np.generic


class Schedule(enum.Enum):
    #: At every call.
    ALWAYS = enum.auto()
    #: At every call, unless the function has read more than a call can afford to compare.
    NEAR = enum.auto()
    #: In a tenth of the time.
    LARGE = enum.auto()
    #: In a hundredth of the time, since a library's own variables and code seldom change.
    LIBRARY = enum.auto()


def holds_floats(value: object) -> bool:
    kind = type(value)  # `isinstance` might run the code of a lazy proxy
    is_numpy = issubclass(kind, np.ndarray | np.generic)
    return issubclass(kind, float | complex) or (is_numpy and value.dtype.kind in "fc")  # type: ignore[attr-defined]


class Probe:
    """The contents of something, as they were when this was made. `cost` counts comparisons of a variable."""

    place: Place | None = None
    seen: object = None
    #: Whether a change may be the function's own.
    may_be_written = False
    #: Whether it is the user's, and not private to a library.
    is_public = True

    def __init__(self, name: str, schedule: Schedule, take: Snapshot, cost: int, of_floats: bool) -> None:
        self.name, self.schedule, self.cost, self.of_floats = name, schedule, cost, of_floats
        self._take, self.matches = take, take()

    def has_changed(self) -> bool:
        try:
            return not self.matches()
        except Exception:  # it has lost an item or changed its form
            return True

    def renewed(self, key: Hashable) -> Probes:
        """Return what takes this probe's place once the function itself has changed the value."""
        probe = Probe(self.name, self.schedule, self._take, self.cost, self.of_floats)
        probe.may_be_written = True
        return {key: probe}


class Variable(Probe):
    """The object that a variable, an attribute or an item is bound to."""

    place: Place
    cost = 1

    def __init__(self, name: str, schedule: Schedule, place: Place, may_be_written: bool) -> None:
        self.name, self.schedule, self.place, self.may_be_written = name, schedule, place, may_be_written
        self.seen = place.get()
        self.of_floats = holds_floats(self.seen)

    def matches(self) -> bool:
        return self.place.get() is self.seen

    def has_changed(self) -> bool:
        now = self.place.get()
        if now is not self.seen and type(now) is type(self.seen) and issubclass(type(now), _NUMBERS):
            self.seen = now if repr(now) == repr(self.seen) else self.seen
        return now is not self.seen

    def renewed(self, key: Hashable) -> Probes:
        probe = Variable(self.name, self.schedule, self.place, True)
        if not issubclass(type(probe.seen), np.ndarray):
            return {key: probe}
        return {key: probe} | array_probes((key, "contents"), self.name, self.schedule, probe.seen)  # type: ignore[arg-type]


def equal_to(read: Callable[[], object]) -> Snapshot:
    """Make the snapshot of something that `read` describes by a value."""

    def take() -> Callable[[], bool]:
        seen = read()
        return lambda: read() == seen

    return take


# Arrays


@functools.lru_cache(256)
def _step(size: int) -> int:
    """Return the distance between samples. One that shared a factor with the size would skip columns."""
    return next(step for step in range(size // SAMPLE, 0, -1) if math.gcd(step, size) == 1)


def _sampler(array: np.ndarray) -> Callable[[], bytes]:
    if array.flags.forc:
        return array.ravel("K")[:: _step(array.size)].tobytes
    places = np.unravel_index(np.arange(0, array.size, _step(array.size)), array.shape)
    return lambda: array[places].tobytes()


def _compare_whole(array: np.ndarray) -> Callable[[], bool]:
    if array.dtype.hasobject:  # the copy keeps the addresses of the objects taken
        copy = array.copy()
        return lambda: array.tobytes() == copy.tobytes()
    is_flat = array.flags.forc and array.size
    read = array.ravel("K").view(np.uint8).data.toreadonly if is_flat else array.tobytes
    if array.nbytes > _MOST_COPIED:
        return equal_to(lambda: zlib.crc32(read()))()
    return partial(bytearray(read()).__eq__, read()) if is_flat else equal_to(read)()


def array_probes(key: Hashable, name: str, schedule: Schedule, array: np.ndarray) -> Probes:
    """Watch all entries of an array. Of a large one that is not in args, most calls see only a sample."""
    array, of_floats = as_base_class(array), array.dtype.kind in "fc"
    whole, cost = partial(_compare_whole, array), 3 + array.size // 128
    if array.size <= LARGE or schedule is not Schedule.NEAR:
        return {key: Probe(name, schedule, whole, cost, of_floats)}
    return {
        (key, "sample"): Probe(name, schedule, equal_to(_sampler(array)), 10, of_floats),
        key: Probe(name, Schedule.LARGE, whole, cost, of_floats),
    }


# Containers


def _flat(items: Collection[object]) -> list[object]:
    if type(items) is dict:
        return [*items, *items.values()]
    return [part for pair in items_of(items) for part in pair] if isinstance(items, Mapping) else list(items)


def _keys(items: Collection[object]) -> list[object]:
    return list(items) if type(items) is dict else [key for key, _ in items_of(items)]


def _compare_items(items: Collection[object]) -> Callable[[], bool]:
    copy = _flat(items)
    if type(items) is list and all(type(item) in (float, int, str) for item in copy):
        return partial(copy.__eq__, items)
    return lambda: len(now := _flat(items)) == len(copy) and all(map(operator.is_, now, copy))


def container_probes(name: str, schedule: Schedule, items: Collection[object], has_bindings: bool) -> Probes:
    """Watch a container that was read whole. With `has_bindings`, each item is watched by itself already."""
    key = id(items)
    if has_bindings:
        read: Callable[[], object] = partial(_keys, items) if isinstance(items, Mapping) else items.__len__
        return {key: Probe(name, schedule, equal_to(read), 4, False)}
    whole, cost = partial(_compare_items, items), 4 + len(items) // 8
    if len(items) <= LARGE or schedule is not Schedule.NEAR:
        return {key: Probe(name, schedule, whole, cost, False)}
    sample = partial(items.__getitem__, slice(0, None, _step(len(items)))) if type(items) is list else list
    return {
        (key, "sample"): Probe(name, schedule, equal_to(lambda: (len(items), *map(id, sample()))), 60, False),
        key: Probe(name, Schedule.LARGE, whole, cost, False),
    }
