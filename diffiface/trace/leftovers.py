"""What a recording leaves in the user's objects: plain values, and a note of what the next call will read."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Hashable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from ..errors import UntraceableError
from .accesses import CARRIED, READ, WRITTEN
from .memory import Shadow, as_floats
from .places import Place, places_below
from .shadows import as_base_class, existing_array, root_of
from .tracer import ArrayTracer, Tracer
from .values import TRACERS, Composite
from .visits import Binding, Via
from .walk import Walk

_MOST_SEARCHED = 100_000  # objects, in all that the function has stored

#: For each place by which a function recognised its last point: the places in which it kept the results.
_caches: dict[Hashable, set[Hashable]] = {}
#: The holders of the latest such places, where they have no weak references. They keep their `id` taken.
_holders: deque[tuple[object, Hashable]] = deque()
_MOST_HOLDERS = 32


class CachedResultError(UntraceableError):
    """The function has taken its result from a cache that an earlier recording filled."""


class Workspace(NamedTuple):
    """A plain array that has held traced values, and that outlives the call."""

    #: Its memory as floats, with masks of the entries that now depend on x or args, and of the others that
    #: were read as the call found them.
    numbers: np.ndarray
    traced: NDArray[np.bool_]
    inputs: NDArray[np.bool_]


class _Stored(NamedTuple):
    place: Place
    value: object
    is_active: bool


class Leftovers:
    """Replaces the tracers that a function has stored by their values, as it is made."""

    def __init__(self, walk: Walk | None = None, shadows: dict[int, Shadow] | None = None) -> None:
        #: The places and the containers that held traced values. Any call changes these, so none is watched.
        self.places: set[Hashable] = set()
        self.workspaces: dict[int, Workspace] = {}
        #: The name of something that depends on x and that the function reads before it writes it.
        self.carried: str | None = None
        self._carried_values: list[_Stored] = []
        self._carried_arrays: list[Workspace] = []
        self._saved: list[np.ndarray] = []
        self._copies: dict[int, object] = {}
        self._seen: set[int] = set()
        if walk:
            self._replace_tracers(walk)
            self._note_workspaces(walk, shadows or {})
        self._copies, self._seen = {}, set()

    def _replace_tracers(self, walk: Walk) -> None:
        keys: list[Binding] = []
        results: set[Hashable] = set()
        for identity, binding in walk.bindings.items():
            (place, flags, visit, _) = binding
            stored = list(self._replace(place, visit.value, deep=bool(flags & WRITTEN)))
            if stored:
                self.places.add(identity)
            if active := [one for one in stored if one.is_active]:
                is_read_first = flags & READ and (flags & CARRIED or not flags & WRITTEN)
                is_carried = is_read_first and not visit.via & Via.FRESH
                if is_carried:
                    self._carry(visit.name, active)
                    keys.append(binding)
                if not is_carried or len(active) > 1 or active[0].place is not place:
                    results.add(identity)
        accesses = walk.accesses
        for key, visit in walk.visits.items():
            if key in accesses.changed or visit.via & Via.OPAQUE or key in walk.read_whole:
                stored = list(self._replace_within(visit.value))
                if stored:
                    self.places.update([key], [one.place.identity for one in stored])
                if (key in accesses.contents or key in accesses.items) and not visit.via & Via.FRESH:
                    self._carry(visit.name, [one for one in stored if one.is_active])
        for binding in keys:
            _remember(binding, results)

    def _carry(self, name: str, stored: list[_Stored]) -> None:
        self.carried = self.carried or (name if stored else None)
        self._carried_values += stored

    def _replace(self, place: Place, value: object, deep: bool) -> Iterator[_Stored]:
        if tracers := _tracers_of(value):
            plain = self._plain(value)
            with suppress(AttributeError, TypeError, ValueError):  # the place is read-only
                place.put(plain)
            is_in_workspace = all(
                type(t) is ArrayTracer and t.memory and t.memory.shadowed_at for t in tracers
            )
            yield _Stored(place, plain, not is_in_workspace and any(tracer.active for tracer in tracers))
        if deep:
            yield from self._replace_within(value)

    def _replace_within(self, start: object) -> Iterator[_Stored]:
        for place, value in places_below(start, self._seen, _MOST_SEARCHED):
            yield from self._replace(place, value, deep=False)

    def _plain(self, value: Any) -> object:
        """Return a tracer's value. Two places that held one array go on sharing it."""
        if not _tracers_of(value):
            return value
        if issubclass(type(value), Composite):
            return value.as_plain()
        if type(value) not in TRACERS:
            return tuple.__new__(type(value), map(self._plain, tuple.__iter__(value)))
        if type(value) is ArrayTracer and (real := existing_array(value)) is not None:
            return real
        if type(value.value) is not np.ndarray or (value.memory and value.memory.version):
            return value.value
        # Until it is written to, an array is the caller's x or a constant of the program.
        return self._copies.setdefault(id(value), value.value.copy("K"))

    def _note_workspaces(self, walk: Walk, shadows: dict[int, Shadow]) -> None:
        for visit in walk.visits.values() if shadows else ():
            if not isinstance(visit.value, np.ndarray):
                continue
            root = root_of(visit.value)
            shadow = shadows.get(id(root))
            if shadow is None or shadow.root() is not root or id(root) in self.workspaces:
                continue
            whole = shadow.whole
            numbers = as_base_class(root) if root.dtype == whole.dtype else root.ravel("K").view(whole.dtype)
            traced, was_read = whole.memory.fate_of_entries(as_floats(whole.value))
            was_read = walk.accesses.starts_read.get(id(root), was_read)
            fields = np.expand_dims(shadow.fields, -1) if whole.dtype.kind == "c" else shadow.fields
            workspace = Workspace(as_floats(numbers), traced, ~traced & was_read & fields)
            self.workspaces[id(root)] = workspace
            if np.any(traced & was_read) and not visit.via & Via.FRESH and root.flags.writeable:
                self.carried = self.carried or visit.name
                self._carried_arrays.append(workspace)

    def disturb(self) -> None:
        """Give other values to what the next call would read, so that it shows whether they matter."""
        self._saved = [numbers[traced] for numbers, traced, _ in self._carried_arrays]
        for (numbers, traced, _), values in zip(self._carried_arrays, self._saved):
            numbers[traced] = _disturb(values)
        for place, value, _ in self._carried_values:
            with suppress(AttributeError, TypeError, ValueError):  # the place is read-only
                place.put(_disturb(value))

    def restore(self) -> None:
        """Undo `disturb`, and whatever a call has since made of those values."""
        for (numbers, traced, _), values in zip(self._carried_arrays, self._saved):
            numbers[traced] = values
        for place, value, _ in self._carried_values:
            with suppress(AttributeError, LookupError, TypeError, ValueError):  # or the call has removed it
                place.put(value)


def _tracers_of(value: object) -> list[Tracer]:
    """Return the tracers of closed recordings that `value` is, or that it holds in nested tuples."""
    if issubclass(type(value), Composite):
        value = tuple(dict.values(cast(Composite, value)))
    if issubclass(type(value), tuple):
        return [tracer for item in tuple.__iter__(cast(tuple[object], value)) for tracer in _tracers_of(item)]
    return [cast(Tracer, value)] if type(value) in TRACERS and not cast(Tracer, value).recording.open else []


def _disturb(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple.__new__(type(value), map(_disturb, value))
    is_numpy = isinstance(value, np.ndarray | np.generic)
    is_float = value.dtype.kind in "fc" if is_numpy else isinstance(value, float | complex)
    return value * 1.0625 + 0.0371 if is_float else value


def _remember(binding: Binding, results: set[Hashable]) -> None:
    identity = binding.place.identity
    if identity not in _caches:
        try:
            weakref.finalize(binding.owner, _caches.pop, identity, None).atexit = False
        except TypeError:
            _holders.append((binding.place.holder, identity))
            if len(_holders) > _MOST_HOLDERS:
                _caches.pop(_holders.popleft()[1], None)
    _caches[identity] = results


def knows_caches() -> bool:
    return bool(_caches)


def refuse_cached_results(walk: Walk) -> None:
    """Refuse a recording that took the results of an earlier one from a cache, where they are constants."""
    only_read = {
        key: binding for key, binding in walk.bindings.items() if binding.flags & (READ | WRITTEN) == READ
    }
    for key in only_read.keys() & _caches.keys():
        for result in _caches.get(key, set()) & only_read.keys():
            raise CachedResultError(
                f"The function reads {only_read[result].visit.name}, which it kept from a recording at this "
                "point, so its derivative would be lost. Clear that cache first, or compute the value in "
                "each call."
            )
