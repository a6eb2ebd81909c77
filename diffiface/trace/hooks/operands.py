"""Finding the traced values in what a call is given."""

from __future__ import annotations

import functools
import gc
import itertools
import operator
from collections import deque
from collections.abc import Iterable, Sequence
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, GeneratorType, ModuleType
from typing import TypeVar, cast

import numpy as np

from ..accesses import note_read
from ..arguments import DISPATCHER, NO_VALUE
from ..callers import Owner, namespace_of, owner_of
from ..labels import Label
from ..mentions import mentions_of, parts_named_by
from ..recording import Recording
from ..shadows import as_base_class, is_shadowed, load, tracer_of
from ..tracer import COPIED, Tracer
from ..values import TRACERS, Composite, holds_tracers

T = TypeVar("T")

#: The types that hold nothing and cannot change.
ATOMS = frozenset[type]([int, float, bool, complex, str, bytes, range, type(None), type(...)])
ATOMS |= {kind for kind in np.sctypeDict.values() if kind is not np.void}
CONTAINERS = list, tuple, dict, set, frozenset, deque

#: The class of a function that `functools.cache` or `lru_cache` has wrapped.
CACHE = type(functools.cache(id))


class Inert:
    """The base of our own stand-ins, into which no search has to look."""


#: No traced value lies inside an instance of these.
_INERT: tuple[type, ...] = type, ModuleType, CodeType, Inert, Recording, str, float, int
_INERT += np.dtype, np.number, np.ufunc, DISPATCHER, type(NO_VALUE)
_COMPARISONS = "__eq__", "__lt__", "__gt__", "__hash__"
_MOST_SEARCHED = 400  # objects
_MOST_ITEMS = 32  # that are searched at each end of a long container


def use(recording: Recording, value: T) -> T:
    """Note that a container or an array is read whole, and return an array's tracer if it has a shadow."""
    kind = type(value)
    if kind is np.ndarray:
        return cast(T, load(recording, cast(np.ndarray, value)))
    if kind is np.flatiter:
        tracer = tracer_of(recording, cast(np.flatiter, value).base) if recording.shadows else None
        return value if tracer is None else cast(T, tracer.flat)
    if kind is np.void:
        Search(recording, [value]).hand_over()
    if kind not in ATOMS:
        recording.accesses.contents.add(id(value))
    return value


class Scan:
    """Goes through nested lists, tuples and dicts, and puts tracers in the place of arrays with shadows."""

    __slots__ = ("is_traced", "objects", "recording")

    def __init__(self, recording: Recording) -> None:
        self.recording, self.is_traced = recording, False
        #: What is neither a number, a plain array nor a container. Traced values may lie inside these.
        self.objects: list[object] = []

    def __call__(self, value: T) -> T:
        kind = type(value)
        if kind in TRACERS:
            self.is_traced = True
        elif kind in ATOMS:
            pass
        elif issubclass(kind, Composite):
            self.is_traced = True
        elif issubclass(kind, list | tuple) or kind is dict:
            return cast(T, self._items(cast("Sequence[object]", value)))
        elif kind is np.ndarray and cast(np.ndarray, value).dtype.kind != "O":
            found = load(self.recording, cast(np.ndarray, value))
            self.is_traced = self.is_traced or found is not value
            return cast(T, found)
        elif kind in (slice, np.ndarray) and holds_tracers(value):
            self.is_traced = True
        elif kind is not slice and not issubclass(kind, _INERT):
            self.objects.append(value)
        return value

    def _items(self, holder: Sequence[object] | dict[object, object]) -> object:
        self.recording.accesses.contents.add(id(holder))
        old = holder.values() if isinstance(holder, dict) else holder
        if len(old) > 4 and ATOMS.issuperset(map(type, old)):
            return holder
        new = [self(item) for item in old]
        if all(map(operator.is_, new, old)):
            return holder
        if isinstance(holder, dict):
            return dict(zip(holder, new))
        return new if isinstance(holder, list) else tuple(new)


class Search:
    """Looks a short way into objects of any kind, to tell whether code that gets them needs following."""

    def __init__(self, recording: Recording, values: Iterable[object]) -> None:
        self.recording, self._given = recording, list(values)
        self.tracers: list[Tracer] = []
        self.has_shadow = False
        #: Whether it met the user's own code, or more objects than are worth searching.
        self.is_unsure = False
        self._seen: dict[int, object] = {}
        level = self._given
        while level and len(self._seen) <= _MOST_SEARCHED:
            level = self._below([value for value in level if type(value) not in ATOMS])

    @property
    def may_be_traced(self) -> bool:
        return bool(self.tracers) or self.has_shadow or self.is_unsure

    @property
    def objects(self) -> Iterable[object]:
        return self._seen.values()

    def _below(self, level: list[object]) -> list[object]:
        """Look at one level of objects, and return the next."""
        found: list[object] = []
        for value in level:
            if type(value) in TRACERS:
                self.tracers.append(cast(Tracer, value))
            elif type(value) is Label:
                value.unroll()
            elif id(value) not in self._seen and not issubclass(type(value), _INERT):
                self._seen[id(value)] = value
                found += self._parts(value)
        self.is_unsure |= len(self._seen) > _MOST_SEARCHED
        return found

    def _parts(self, value: object) -> Iterable[object]:
        if isinstance(value, np.ndarray):
            self.has_shadow |= is_shadowed(self.recording, value)
            entries = as_base_class(value).flat[:_MOST_ITEMS].tolist() if value.dtype.kind == "O" else []
            self.is_unsure |= value.size > len(entries) and list in map(type, entries)  # filled piecemeal
            return entries if type(value) is np.ndarray else [*namespace_of(value).values(), *entries]
        if type(value) is FunctionType:
            return self._parts_of_function(value)
        if type(value) is CACHE:
            return [namespace_of(value).get("__wrapped__")]
        if type(value) is memoryview:
            return [value.obj]
        if issubclass(type(value), np.void):  # one record, which may be a view of an array
            return [np.asarray(value)]
        if type(value) is GeneratorType:
            self.is_unsure = True
            return ()
        if type(value) is BuiltinFunctionType and isinstance(value.__self__, ModuleType):
            return ()
        if (
            type(value) in CONTAINERS
            and isinstance(value, list | tuple | dict)
            and len(value) > 2 * _MOST_ITEMS
        ):
            items = value.values() if isinstance(value, dict) else value
            return [*itertools.islice(items, _MOST_ITEMS), *itertools.islice(reversed(items), _MOST_ITEMS)]
        return gc.get_referents(value)

    def _parts_of_function(self, function: FunctionType) -> Iterable[object]:
        cells, namespace = function.__closure__ or (), function.__globals__
        if owner_of(namespace) is not Owner.USER:
            return cells
        self.is_unsure = True
        mentioned = map(namespace.get, mentions_of(function.__code__).globals)
        return [*cells, *mentioned, function.__defaults__, function.__kwdefaults__]

    def require_originals(self, also_containers: bool = False) -> None:
        """Have a branch or a loop guarded that has made a copy of one of these objects, or it of another."""
        for key in self._seen.keys() & self.recording.journal.entangled.keys():
            value, cause = self.recording.journal.entangled[key]
            if also_containers or type(value) not in CONTAINERS:
                self.recording.restart(cause, COPIED)

    def note_reads(self) -> None:
        """Note that code which leaves no log gets these values, and may read all that they hold.

        All that was met is noted, since what leads to it may not outlive the call.
        """
        self.require_originals(also_containers=True)
        accesses = self.recording.accesses
        accesses.opaque.update([id(value) for value in self._given if type(value) not in ATOMS])
        accesses.reachable.update(self._seen)
        for key, value in self._seen.items():
            if isinstance(value, np.ndarray):
                accesses.read_array(value)
            elif type(value) is CellType:
                note_read(accesses.cells, key)
            elif type(value) is FunctionType and owner_of(value.__globals__) is Owner.USER:
                accesses.unlogged[id(value.__code__)] = value.__code__, value.__globals__

    def hand_over(self) -> None:
        """Note that code which is not followed gets these values, and cannot look a shadow up."""
        self._expose(may_read_shadow=self.has_shadow)

    def hand_to_container(self) -> None:
        """Note that code gets these values which only holds them, compares them and hashes them."""
        self._expose(may_read_shadow=self.has_shadow and any(map(self._compares_by_shadow, self.objects)))

    def _expose(self, may_read_shadow: bool) -> None:
        recording = self.recording
        self.note_reads()
        recording.is_exposed = recording.is_exposed or bool(self.tracers or recording.shadows)
        if may_read_shadow:  # a decision on its NaN would have no guard, so each point is checked by itself
            what = "hands an array that holds traced values to code that cannot be followed"
            recording.cannot_guard(what)
            recording.suspect(what)

    def _compares_by_shadow(self, value: object) -> bool:
        if isinstance(value, np.ndarray):  # a comparison of a larger one has no truth value
            return value.size == 1 and is_shadowed(self.recording, value)
        for method in [getattr(type(value), name, None) for name in _COMPARISONS]:
            # What `dataclasses` has written compares the fields, which are searched in their turn.
            if type(method) is not FunctionType or method.__code__.co_filename.startswith(
                ("<string", "<data")
            ):
                continue
            if Search(self.recording, parts_named_by(method, [value])).has_shadow:
                return True
        return False
