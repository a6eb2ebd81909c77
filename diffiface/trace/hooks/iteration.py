"""The hooks for going through a value: in a loop, in an unpacking assignment, and after `*` or `**`."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from types import EllipsisType, GeneratorType
from typing import Any

import numpy as np

from ..accesses import ABSENT
from ..instrument import HOOKS, hook
from ..labels import Label
from ..recording import CURRENT, Recording
from ..rewrite import Pattern
from ..shadows import is_shadowed, tracer_of
from ..values import TRACERS
from .calls import bound, invoke, is_python
from .compiled import Function
from .items import item
from .operands import ATOMS, use
from .purity import consuming

#: What iteration passes through, since it holds nothing that is watched or has been looked at already.
_ITERATORS = {
    range,
    str,
    zip,
    enumerate,
    map,
    GeneratorType,
    *map(type, ({}.items(), {}.values(), {}.keys())),
}
_YIELD_TUPLES = {zip, enumerate, type({}.items())}


@hook
def iterable(value: Any, pattern: Pattern = None) -> Any:
    """Return what to iterate over in a value's place. `pattern` says how each item will be taken apart."""
    kind = type(value)
    if (recording := CURRENT.get()) is not None:
        if recording.journal.regions:
            consuming(recording, value)
            value = value.unroll() if kind is Label else value
        if kind not in _ITERATORS and kind not in TRACERS:
            value = _followed_iteration(recording, value)
            is_wrapper = type(value) is GeneratorType and value.gi_code.co_filename == __file__
            value = HOOKS.made(value) if is_wrapper else value
    if pattern is None or (kind in _YIELD_TUPLES and not any(pattern)):
        return value
    return HOOKS.made(map(partial(unpacked, pattern=pattern), value))


def _followed_iteration(recording: Recording, value: Any) -> object:
    kind = type(value)
    if kind is np.void and value.dtype.names:
        return (item(value, name) for name in value.dtype.names)
    if kind is np.ndarray and value.dtype.names:  # each record is a view, whose fields find their shadow
        recording.accesses.contents.add(id(value))
        return value
    value = use(recording, value)
    if kind is np.ndarray:
        is_plain = type(value) is np.ndarray
        may_change = is_plain and value.ndim == 1 and value.dtype.kind in "fc" and value.flags.writeable
        return _entries(recording, value) if may_change else value
    if kind in (list, tuple, dict, deque) or kind in ATOMS or kind is np.flatiter:
        return value
    member = partial(recording.accesses.member, kind)
    if is_python(method := member("__iter__")):
        iterator = invoke(bound(method, value))
        consuming(recording, iterator)
        advance = recording.accesses.member(type(iterator), "__next__")
        return _advancing(bound(advance, iterator)) if is_python(advance) else iterator
    if issubclass(kind, np.ndarray) and value.ndim and is_shadowed(recording, value):
        return (item(value, k) for k in range(len(value)))
    return _by_index(value) if method is ABSENT and is_python(member("__getitem__")) else value


def _entries(recording: Recording, array: np.ndarray) -> Iterator[object]:
    """Yield the entries of a plain array, which the loop itself may fill with traced values."""
    shadows, count = recording.shadows, 0
    for k, entry in enumerate(array):
        if len(shadows) != count or entry != entry:
            count = len(shadows)
            if (tracer := tracer_of(recording, array)) is not None:
                yield from map(tracer.__getitem__, range(k, len(array)))
                return
        yield entry


def _advancing(advance: Function) -> Iterator[object]:
    try:
        while True:
            yield invoke(advance)
    except StopIteration:
        return


def _by_index(sequence: object) -> Iterator[object]:
    try:
        for k in itertools.count():
            yield item(sequence, k)
    except (IndexError, StopIteration):
        return


@hook
def unpacked(value: object, pattern: Pattern | EllipsisType) -> object:
    """Return what to take apart in a value's place, for a target such as `(a, b), *rest`."""
    if not isinstance(pattern, tuple):
        return value
    found: Iterable[object] = value if type(value) is tuple else iterable(value)
    if not any(part and part is not ... for part in pattern):
        return found
    if ... in pattern:
        parts, star = list(found), pattern.index(...)
        starred = [None] * (len(parts) - len(pattern) + 1)
        patterns = [*pattern[:star], *starred, *pattern[star + 1 :]]
    else:  # one item too many is enough for Python to raise
        parts, patterns = list(itertools.islice(found, len(pattern) + 1)), [*pattern, None]
    return [unpacked(part, own) for part, own in zip(parts, patterns)]


@hook
def mapping(value: Any) -> object:
    """Return what to copy all items from in a value's place, as `**value` does."""
    if (recording := CURRENT.get()) is None:
        return value
    if isinstance(value, dict) or not is_python(recording.accesses.member(type(value), "__getitem__")):
        return use(recording, value)
    return {key: item(value, key) for key in iterable(invoke(HOOKS.attribute(value, "keys")))}
