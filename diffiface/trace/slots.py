"""The places that a branch or a loop may change, and what the hooks call before they change one."""

from __future__ import annotations

import itertools
import operator
import threading
import weakref
from collections import OrderedDict, deque
from collections.abc import Hashable, Iterable
from types import CellType, MemberDescriptorType, ModuleType
from typing import cast

import numpy as np

from .accesses import ABSENT, CARRIED, READ, WRITTEN, Flags, member_of, note_write
from .callers import namespace_of
from .journal import Copied, Key, Slot
from .memory import Memory, address_of
from .recording import Recording
from .shadows import STATE_DTYPES, is_shadowed, is_view_of, root_of, writable
from .tracer import ALIASED, COPIED, ArrayTracer
from .values import holds_tracers

_LONGEST_COPIED = 512  # items of a container that is saved whole


class Variable(Slot):
    """A slot that holds one value, or else `ABSENT`. Undoing a store also takes it out of the log."""

    def __init__(
        self, holder: object, key: Hashable, flags: Flags | None, logged_as: Hashable = None
    ) -> None:
        self.holder, self.key, self.identity = holder, key, (id(holder), key)
        self._flags, self._logged_as = flags, key if logged_as is None else logged_as
        self._before = WRITTEN if flags is None else flags.get(self._logged_as, 0)
        self.is_inherited = not self._before & WRITTEN

    @property
    def is_read(self) -> bool:
        return bool(self._flags and self._flags.get(self._logged_as, 0) & READ)

    def put(self, state: object) -> None:
        self.store(state)
        if self._flags is not None:
            note_write(self._flags, self._logged_as)

    def undo(self, state: object) -> None:
        self.store(state)
        if self._flags is not None:
            flags = self._flags.get(self._logged_as, 0)
            was_read = flags & READ and flags & (WRITTEN | CARRIED) != WRITTEN
            self._flags[self._logged_as] = self._before | (READ if was_read else 0)


class Cell(Variable):
    holder: CellType

    def __init__(self, cell: CellType, flags: Flags | None = None) -> None:
        super().__init__(cell, "cell_contents", flags, id(cell))

    def get(self) -> object:
        try:
            return self.holder.cell_contents
        except ValueError:
            return ABSENT

    def store(self, value: object) -> None:
        if value is ABSENT:
            del self.holder.cell_contents
        else:
            self.holder.cell_contents = value


class DictItem(Variable):
    holder: dict[object, object]

    def get(self) -> object:
        return dict.get(self.holder, self.key, ABSENT)

    def store(self, value: object) -> None:
        kind = OrderedDict if isinstance(self.holder, OrderedDict) else dict
        if value is ABSENT:
            kind.pop(self.holder, self.key, None)
        else:
            kind.__setitem__(self.holder, self.key, value)


class ListItem(Variable):
    holder: list[object]
    key: int

    def get(self) -> object:
        return list.__getitem__(self.holder, self.key) if self.key < list.__len__(self.holder) else ABSENT

    def store(self, value: object) -> None:
        if value is not ABSENT and self.key < list.__len__(self.holder):
            list.__setitem__(self.holder, self.key, value)


class Attribute(Variable):
    key: str

    def get(self) -> object:
        if type(member := member_of(type(self.holder), self.key)) is not MemberDescriptorType:
            return namespace_of(self.holder).get(self.key, ABSENT)
        try:
            return member.__get__(self.holder)
        except AttributeError:
            return ABSENT

    def value_of(self, state: object) -> object:
        member = member_of(type(self.holder), self.key)
        return member if state is ABSENT and not hasattr(type(member), "__get__") else state

    def store(self, value: object) -> None:
        if type(member := member_of(type(self.holder), self.key)) is not MemberDescriptorType:
            DictItem(namespace_of(self.holder), self.key, None).store(value)
        elif value is not ABSENT:
            member.__set__(self.holder, value)
        elif self.get() is not ABSENT:
            member.__delete__(self.holder)


class _OfContainer(Slot):
    def __init__(self, recording: Recording, holder: object, kind: str) -> None:
        self.holder = holder
        self.identity = (id(holder), kind, None)
        self._changed = recording.accesses.changed
        self.is_inherited = id(holder) not in self._changed

    def put(self, state: object) -> None:
        self.store(state)
        self._changed.add(id(self.holder))

    def undo(self, state: object) -> None:
        self.store(state)
        if self.is_inherited:
            self._changed.discard(id(self.holder))


class Tail(_OfContainer):
    """What has been appended to a list, as a tuple."""

    holder: list[object]

    def __init__(self, recording: Recording, holder: list[object]) -> None:
        super().__init__(recording, holder, "tail")
        self.start = len(holder)

    def get(self) -> object:
        return tuple(self.holder[self.start :])

    def store(self, state: object) -> None:
        self.holder[self.start :] = cast("tuple[object, ...]", state)


class Contents(_OfContainer):
    """All that a list, a deque, a dict or a set holds, as a tuple of items or of pairs."""

    holder: list[object] | deque[object] | dict[object, object] | set[object]

    def __init__(self, recording: Recording, holder: object) -> None:
        super().__init__(recording, holder, "contents")

    def get(self) -> object:
        return tuple(self.holder.items() if isinstance(self.holder, dict) else self.holder)

    def is_same(self, a: object, b: object) -> bool:
        one, other = (cast("tuple[tuple[object, ...], ...]", state) for state in (a, b))
        is_dict = isinstance(self.holder, dict)
        items = (itertools.chain(*state) if is_dict else state for state in (one, other))
        return len(one) == len(other) and all(map(operator.is_, *items))

    def value_of(self, state: object) -> object:
        kind = dict if isinstance(self.holder, dict) else frozenset if isinstance(self.holder, set) else list
        return kind(state)  # type: ignore[call-overload]

    def store(self, state: object) -> None:
        self.holder.clear()
        getattr(self.holder, "extend" if isinstance(self.holder, list | deque) else "update")(state)


class Entries(Slot):
    """Some entries of a memory, or all of it. Their state is their values and origins."""

    holder: Memory

    def __init__(self, array: ArrayTracer, key: object, is_whole: bool) -> None:
        self.array, self.holder, self.key, self.is_whole = array, array.shared(), key, is_whole
        self.values, self.origins = array.value, array.origins
        if is_whole:
            memory, self.key = self.holder, ...
            self.values, self.origins = memory.entries()
            self.identity = id(memory), None
        elif (view := view_at(self.values, key)) is not None:
            self.identity = id(self.holder), address_of(view), view.shape, view.strides, view.itemsize
        else:
            self.identity = object()

    def get(self) -> object:
        # One record, such as the origins of a complex entry, is a view that `np.array` would not copy.
        return np.array(self.values[self.key]), np.asarray(self.origins[self.key]).copy()

    def store(self, state: object) -> None:
        self.values[self.key], self.origins[self.key] = state  # type: ignore[misc]
        self.holder.version += 1


def view_at(array: np.ndarray, key: object) -> np.ndarray | None:
    """Return `array[key]` if the key is of integers and slices, as a view also where that is one entry."""
    parts = key if type(key) is tuple else (key,)
    if not all(part is None or part is ... or type(part) is slice or is_integer(part) for part in parts):
        return None
    return array[parts if any(part is ... for part in parts) else (*parts, ...)]


def is_integer(value: object) -> bool:
    return type(value) is int or issubclass(type(value), np.integer)


# What the hooks call


def changing(recording: Recording, holder: object) -> bool:
    """Call this before an object is changed. It tells whether the old state has to be saved."""
    journal = recording.journal
    if id(holder) in journal.entangled:
        recording.restart(journal.entangled[id(holder)][1], ALIASED)
    return not journal.is_new(holder)


def require_original(recording: Recording, value: object) -> None:
    """Call this before the identity of an object matters, as it may for a key."""
    if id(value) in recording.journal.entangled:
        recording.restart(recording.journal.entangled[id(value)][1], COPIED)
    for item in value if isinstance(value, tuple) and recording.journal.entangled else ():
        require_original(recording, item)


def _save(recording: Recording, slot: Slot) -> None:
    recording.journal.save(slot, recording.journal.birth(slot.holder))


def save_cell(recording: Recording, cell: CellType) -> None:
    if changing(recording, cell):
        _save(recording, Cell(cell, recording.accesses.cells))


def save_attribute(recording: Recording, holder: object, name: str) -> None:
    if isinstance(holder, type) and name in recording.journal.hidden:
        recording.restart(None, "changes a class whose attribute a branch may have hidden")
    if issubclass(type(holder), ModuleType):
        save_item(recording, vars(holder), name)
    elif changing(recording, holder):
        member = recording.accesses.member(type(holder), name)
        is_compiled = hasattr(type(member), "__set__") and type(member) is not MemberDescriptorType
        if is_compiled or isinstance(holder, type | threading.local):
            return recording.irreversible("assigns to an attribute of a class or of a compiled object")
        _save(recording, slot := Attribute(holder, name, recording.accesses.attributes[id(holder)]))
        recording.journal.hidden.update([name] if slot.get() is ABSENT else [])


def save_item(recording: Recording, holder: object, key: object) -> None:
    if not changing(recording, holder):
        return
    flags = recording.accesses.items[id(holder)]
    if isinstance(holder, dict) and not holds_tracers(key):
        _save(recording, DictItem(holder, key, flags))
    elif type(holder) is list and is_integer(key) and -len(holder) <= cast(int, key) < len(holder):
        _save(recording, ListItem(holder, cast(int, key) % len(holder), flags, cast(int, key)))
    else:
        save_contents(recording, holder)


def save_tail(recording: Recording, holder: object) -> None:
    if type(holder) is not list:
        save_contents(recording, holder)
    elif changing(recording, holder):
        _save(recording, Tail(recording, holder))


def save_contents(recording: Recording, holder: object, longest: float = _LONGEST_COPIED) -> None:
    if changing(recording, holder):
        if type(holder) in (list, deque, dict, set) and len(cast("list[object]", holder)) <= longest:
            _save(recording, Contents(recording, holder))
        else:
            recording.irreversible(f"rearranges a {type(holder).__name__}")


def save_plain(recording: Recording, array: np.ndarray) -> bool:
    """Call this before a plain array is written to. It tells whether that has a shadow, to take the write."""
    root = root_of(array)
    for copied in [copied for copied in recording.journal.copied if copied.root is root][:1]:
        if not array.flags.writeable or writable(recording, array, True) is None:
            recording.restart(copied.key, ALIASED)
    if not (recording.journal.is_new(root) or is_shadowed(recording, array)):
        if array.dtype in STATE_DTYPES and is_view_of(array, root) and array.flags.writeable:
            writable(recording, array)
        else:
            recording.irreversible(f"writes into an array of dtype {root.dtype}")
    return is_shadowed(recording, array)


def save_entries(array: ArrayTracer, key: object, is_whole: bool = False) -> None:
    """Call this before a traced array is written to, once its memory is ready for that."""
    recording, memory = array.recording, array.shared()
    journal = recording.journal
    if memory.frozen:
        recording.restart(memory.frozen, ALIASED)
    if memory.relaid:
        recording.restart(
            memory.relaid, "leaves an array that is read-only or not in C order, and is changed"
        )
    if memory.original and (original := memory.original()) is not None and journal.in_loop:
        writable(recording, original)
        recording.abandon("writes into a row of a plain array", may_pass=True)
    for copied in [copied for copied in journal.copied if copied.twin() is memory]:
        if not copied.root.flags.writeable or writable(recording, copied.root, True) is None:
            recording.restart(copied.key, ALIASED)
    for reference, cause in memory.twins:
        if (twin := reference()) and not twin.stale:
            if twin.frozen:
                recording.restart(cause, ALIASED)
            if not twin.version:
                twin.unfreeze()
            twin.stale, twin.version = cause, twin.version + 1  # so that each of its views looks again
            journal.stale.append(twin)
    if journal.regions and memory.birth < journal.regions[-1].clock:
        journal.save(Entries(array, key, is_whole), memory.birth)


def make_twins(recording: Recording, memory: Memory, other: Memory | np.ndarray, key: Key) -> None:
    """Note that a memory may be the same as another, or as that of a plain array that owns its own."""
    if not isinstance(other, Memory) and id(other) in recording.shadows:
        other = recording.shadows[id(other)].whole.shared()
    if isinstance(other, Memory):
        if other is not memory:
            other.twins = [pair for pair in other.twins if pair[0]()]
            memory.twins.append((weakref.ref(other), key))
            other.twins.append((weakref.ref(memory), key))
        return
    known = [copied.numbers for copied in recording.journal.copied if copied.root is other]
    numbers = known[0] if known else np.array(other)
    recording.journal.copied.append(Copied(other, numbers, weakref.ref(memory), key))


def owners_of(recording: Recording, array: object) -> list[Memory | np.ndarray]:
    """Return the memory of an array, and after it all that may be the same."""
    if type(array) is not ArrayTracer:
        root = root_of(cast(np.ndarray, array))
        if id(root) not in recording.shadows:
            return [root, *filter(None, [c.twin() for c in recording.journal.copied if c.root is root])]
        array = recording.shadows[id(root)].whole
    memory = cast(ArrayTracer, array).shared()
    plain = [copied.root for copied in recording.journal.copied if copied.twin() is memory]
    if memory.original and (original := memory.original()) is not None:
        plain.append(original)
    return [memory, *filter(None, [twin() for twin, _ in memory.twins]), *plain]


def without_overlaps(slots: Iterable[Slot]) -> list[Slot]:
    """Drop the slots of which another is the whole."""
    given = list(slots)
    whole = {id(s.holder): s for s in given if type(s) is Contents or (type(s) is Entries and s.is_whole)}
    return [slot for slot in given if whole.get(id(slot.holder), slot) is slot]
