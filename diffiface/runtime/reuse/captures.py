"""All that a function has read besides its arrays in x and args, as steps that read it again and compare it.

Each step leads from the function, or from what an earlier step has found, to one value. So no reference to
the user's data is needed, and a closure that was made anew around equal values passes too. Arrays are
compared whole, with a copy.
"""

from __future__ import annotations

import operator
import sys
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from types import (
    BuiltinFunctionType,
    CellType,
    FunctionType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import NamedTuple, TypeAlias, cast

import numpy as np

from ..._util.identity import identity
from ...trace.accesses import ABSENT
from ...trace.callers import Owner, is_library_module, namespace_of, owner_of, owner_of_value
from ...trace.leftovers import Leftovers
from ...trace.places import PLAIN, Fields, HiddenSlots, Members, Place, items_of
from ...trace.shadows import root_of
from ...trace.visits import Via
from ...trace.walk import Walk
from .comparisons import (
    LARGE,
    Incomparable,
    Test,
    equal_array,
    equal_constants,
    is_constant,
    is_same_constant,
    of_type,
    same_members,
    same_memory,
    same_object,
)

Read: TypeAlias = Callable[..., object]

_CONTAINERS = dict, list, tuple, deque
_BUILT_IN = {*_CONTAINERS, FunctionType, MethodType, partial, CellType}
_VIEWS = Fields, HiddenSlots, Members
#: These may differ between functions or arrays that are otherwise alike, and are no places of a walk.
_COMPILED_FIELDS = "__name__", "__qualname__", "__doc__", "base"
_NOTHING = object()
_ITEM_BYTES, _STEP_BYTES = 40, 400


class _Step(NamedTuple):
    """Reads a part of an earlier value. It must be the `same`, be of a `kind`, or pass a `test`."""

    parent: int
    read: Read
    same: object = _NOTHING
    kind: type | None = None
    test: Test | None = None


class Captures:
    """The values that a recording rests on. Making this raises `Incomparable` if they cannot be described."""

    def __init__(self, roots: Sequence[object], walk: Walk, leftovers: Leftovers | None, room: int) -> None:
        """With `leftovers`, what the function has only written is left out. Copies may take `room` bytes."""
        survey = _Survey(roots, walk, leftovers, room)
        self._steps, self._aliases, self._distinct = survey.steps, survey.aliases, survey.distinct
        self._overwritten, self._compared = survey.overwritten, survey.compared
        self.size = room - survey.room
        #: The arrays of which it has a large copy.
        self.originals = [weakref.ref(array) for array in survey.large]

    def __len__(self) -> int:
        return len(self._steps)

    def hold(self, roots: Sequence[object]) -> bool:
        """Tell whether a function and its settings lead to the same values."""
        found: list[object] = [roots]
        try:
            for parent, read, same, kind, test in self._steps:
                found.append(value := read(found[parent]))
                if not (value is same or type(value) is kind or (test and test(value))):
                    return False
        except Exception:  # something has gone
            return False
        if self._aliases and not all([found[a] is found[b] for a, b in self._aliases]):
            return False
        arrays = cast("list[np.ndarray]", found)
        if any(
            [np.may_share_memory(arrays[a], arrays[b]) for a in self._overwritten for b in self._compared]
        ):
            return False
        return len({id(found[k]) for k in self._distinct}) == len(self._distinct)


class _Survey:
    """Finds a way to each value of a walk. Step `k` finds value `k + 1`, and the roots are value 0."""

    def __init__(self, roots: Sequence[object], walk: Walk, leftovers: Leftovers | None, room: int) -> None:
        self.walk, self.leftovers, self.room = walk, leftovers, room
        self.steps: list[_Step] = []
        #: The values that were one object, and those that `is` could tell apart although they may be equal.
        self.aliases: list[tuple[int, int]] = []
        self.distinct: list[int] = []
        self.large: list[np.ndarray] = []
        #: The arrays that the function overwrites, and those that are compared by their entries.
        self.overwritten: list[int] = []
        self.compared: list[int] = []
        self._numbers: dict[int, int] = {}
        #: All that has been found, which keeps each `id` taken, and how much of that has been looked into.
        self._values: list[object] = []
        self._done = 0
        self._whole = set(walk.read_whole)
        self._bindings: defaultdict[int, list[Place]] = defaultdict(list)
        holders: dict[int, object] = {}
        for binding in walk.bindings.values():
            if leftovers is None or binding.is_input:
                holder = binding.place.holder
                holder = holder.owner if type(holder) in _VIEWS else holder
                self._bindings[id(holder)].append(binding.place)
                holders[id(holder)] = holder
        for k, root in enumerate(roots):
            self._add(0, operator.itemgetter(k), root)
        self._run()
        # Classes, and the functions and variables of libraries, are reached by no logged step.
        visits = [visit.value for visit in walk.visits.values() if not visit.via & Via.FRESH]
        for value in *visits, *holders.values():
            if id(value) not in self._numbers and (anchor := _anchor_of(value)):
                self._add(0, anchor, value)
                self._run()
        for kind, _ in walk.accesses.classes.values():  # where a name was not found, it may be now
            if owner_of_value(kind) is Owner.USER and (anchor := _anchor_of(kind)):
                self.steps.append(_Step(0, anchor, test=same_members(kind)))
        if not self._numbers.keys() >= {*holders, *[id(value) for value in visits if self._matters(value)]}:
            raise Incomparable

    def _matters(self, value: object) -> bool:
        return isinstance(value, np.ndarray) or id(value) in self.walk.read_whole

    def _add(self, parent: int, read: Read, value: object) -> None:
        number = len(self.steps) + 1
        if issubclass(type(value), PLAIN) and not is_constant(value):
            raise Incomparable  # a record, or a number with attributes, at which no walk looks
        if is_constant(value) and id(value) not in self._bindings:
            self.steps.append(_Step(parent, read, value, test=partial(is_same_constant, value)))
        elif id(value) in self._numbers:
            self.aliases.append((number, self._numbers[id(value)]))
            self.steps.append(_Step(parent, read, test=_anything))
        else:
            self._numbers[id(value)] = number
            self.distinct += [number] * (_goes_by_value(value) and type(value) not in (tuple, MethodType))
            if type(value) in _BUILT_IN and _goes_by_value(value):
                self.steps.append(_Step(parent, read, kind=type(value)))
            elif _is_of_a_library(value):
                self.steps.append(_Step(parent, read, value))
            else:
                self.steps.append(_Step(parent, read, test=self._test_of(value)))
            self._values.append(value)
        self._spend(_STEP_BYTES + (len(value) if isinstance(value, str | bytes) else 0))

    def _run(self) -> None:
        while self._done < len(self._values):
            value, self._done = self._values[self._done], self._done + 1
            for read in self._reads(value):
                self._add(self._numbers[id(value)], read, read(value))

    def _test_of(self, value: object) -> Test:
        kind = type(value)
        if isinstance(value, np.ndarray):
            return self._array_test(value)
        if isinstance(value, set | frozenset):
            return self._constants_test(value)
        if _goes_by_value(value):
            return of_type(kind)
        if owner_of_value(value) is Owner.US and not isinstance(value, type | ModuleType):
            if (fingerprint := getattr(value, "fingerprint", None)) is None:
                raise Incomparable
            return lambda now: type(now) is kind and getattr(now, "fingerprint", None) == fingerprint
        if kind.__weakrefoffset__:
            return same_object(value)
        is_shared = id(value) in self.walk.visits and self.walk.visits[id(value)].via & Via.LIBRARY
        if id(value) in self._bindings and not (is_shared or kind.__module__.startswith("numpy.random")):
            raise Incomparable
        return partial(operator.is_, value)  # such as a ufunc

    def _array_test(self, array: np.ndarray) -> Test:
        if self.leftovers and _is_overwritten(id(root_of(array)), self.walk, self.leftovers):
            self.overwritten.append(self._numbers[id(array)])
            return same_memory(array)
        self.compared.append(self._numbers[id(array)])
        self._spend(array.nbytes)
        self.large += [array] * (array.nbytes >= LARGE)
        return equal_array(array)

    def _constants_test(self, container: Collection[object]) -> Test:
        self._spend(_ITEM_BYTES * len(container))
        return equal_constants(container)

    def _spend(self, size: int) -> None:
        self.room -= size
        if self.room < 0:
            raise Incomparable

    def _reads(self, value: object) -> Iterator[Read]:
        """Yield what leads from a value to those of its parts that the function may have read."""
        kind, places = type(value), self._bindings.get(id(value), [])
        is_whole = isinstance(value, tuple) or id(value) in self._whole
        if isinstance(value, _CONTAINERS) and is_whole:
            yield from self._items(value)
            places = [] if type(value) in _CONTAINERS else [place for place in places if not place.is_item]
        if type(value) is FunctionType:
            names = ["__code__", "__globals__", "__closure__", "__defaults__", "__kwdefaults__"]
            if _goes_by_value(value):
                places = [place for place in places if place.key not in names]
                self._whole.add(id(value.__kwdefaults__))
                yield from map(operator.attrgetter, names)
            elif any(id(cell) in self._bindings for cell in value.__closure__ or ()):
                yield operator.attrgetter("__closure__")
        elif kind in (MethodType, staticmethod, classmethod):
            yield from map(operator.attrgetter, ["__func__", "__self__"][: 1 + (kind is MethodType)])
        elif kind is BuiltinFunctionType and _goes_by_value(value):
            yield from map(operator.attrgetter, ["__qualname__", "__self__"])
        elif isinstance(value, partial):
            self._whole.add(id(value.keywords))
            yield from map(operator.attrgetter, ["func", "args", "keywords"])
        elif kind is slice:
            yield from map(operator.attrgetter, ["start", "stop", "step"])
        elif kind is deque:
            yield operator.attrgetter("maxlen")
        if kind in (FunctionType, np.ndarray):
            read = self.walk.accesses.attributes.get(id(value), {})
            yield from [operator.attrgetter(name) for name in _COMPILED_FIELDS if name in read]
        yield from map(_reader_of, places)
        own = namespace_of(value)
        if id(own) in self._bindings or id(own) in self._whole:
            yield vars if kind is ModuleType else namespace_of

    def _items(self, container: Collection[object]) -> Iterator[Read]:
        """Compare the length or the keys of a container, and yield what reads each of its other parts."""
        number, pairs = self._numbers[id(container)], items_of(container)
        is_dict = isinstance(container, dict)
        if not is_dict and all(is_constant(item) for _, item in pairs):
            self.steps.append(_Step(number, identity, test=self._constants_test(container)))
            return
        if is_dict and pairs:
            self.steps.append(_Step(number, identity, test=self._constants_test(container)))
        else:
            self.steps.append(_Step(number, len, len(pairs), test=partial(operator.eq, len(pairs))))
        for key, _ in pairs:
            yield _reader_of(Place(container, key))


def _is_overwritten(root: int, walk: Walk, leftovers: Leftovers) -> bool:
    """Tell whether a function reads nothing in the memory of an array that it has not written itself."""
    workspace = leftovers.workspaces.get(root)
    return not workspace.inputs.any() if workspace else walk.accesses.starts_read.get(root) is False


def _goes_by_value(value: object) -> bool:
    """Tell whether another object with equal parts will do. Any other has to be the very same."""
    kind = type(value)
    if kind is FunctionType:
        return owner_of(cast(FunctionType, value).__globals__) is Owner.USER
    if kind is BuiltinFunctionType:
        return not isinstance(cast(BuiltinFunctionType, value).__self__, ModuleType | type | None)
    if issubclass(kind, (*_CONTAINERS, np.ndarray)) or kind in (MethodType, partial, CellType, slice):
        return True
    return kind is SimpleNamespace or (not kind.__weakrefoffset__ and owner_of_value(value) is Owner.USER)


def _is_of_a_library(value: object) -> bool:
    """Tell whether a value is a library's module or function, which holds nothing of the user's."""
    if type(value) is FunctionType:
        return not value.__closure__ and "<" not in value.__qualname__
    return is_library_module(value)


def _anchor_of(value: object) -> Read | None:
    """Return what finds a class, a function or a module's variables again, without any step before it."""
    if isinstance(value, type | FunctionType | ModuleType):
        reference = weakref.ref(value)
        return lambda _: reference()
    if type(value) is dict and "__builtins__" in value and type(name := value.get("__name__")) is str:
        return partial(_variables_of, name) if _variables_of(name, None) is value else None
    return None


def _variables_of(module: str, _: object) -> object:
    return namespace_of(sys.modules.get(module))


def _reader_of(place: Place) -> Read:
    holder, key, is_item = place
    if not is_constant(key) or (is_item and not isinstance(holder, (*_CONTAINERS, *_VIEWS))):
        raise Incomparable
    if type(holder) is dict:
        return operator.methodcaller("get", key, ABSENT)
    if type(holder) in (tuple, list) and place.get() is not ABSENT:
        return operator.itemgetter(key)
    if type(holder) is Members:
        return lambda kind: vars(kind).get(key, ABSENT)
    if type(holder) is Fields:
        return lambda value: Fields(value)[key]
    if type(holder) is HiddenSlots:
        raise Incomparable
    return lambda value: Place(value, key, is_item).get()


def _anything(_: object) -> bool:
    return True
