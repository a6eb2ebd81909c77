"""Tests that tell whether a value is as another one was, and that do not keep that one alive."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Iterable
from enum import Enum
from types import CodeType
from typing import TypeAlias, cast

import numpy as np

from ...trace.accesses import ABSENT
from ...trace.callers import Owner, namespace_of, owner_of_value
from ...trace.places import is_plain, items_of
from ...trace.shadows import as_base_class

Test: TypeAlias = Callable[[object], bool]

#: The bytes from which an array is large.
LARGE = 2**14

_layout_of = operator.attrgetter("shape", "strides", "dtype")


class Incomparable(Exception):
    """A value cannot be found again, or cannot be compared without keeping it alive."""


def is_constant(value: object) -> bool:
    """Tell whether a value cannot change and holds no data, so that it can be kept as it is."""
    if type(value) is tuple:
        return len(value) < 64 and all(map(is_constant, value))
    if isinstance(value, type):
        return owner_of_value(value) in (Owner.STANDARD, Owner.COMPILED)
    if isinstance(value, Enum):
        return is_constant(value._value_) and all(name.endswith("_") for name in namespace_of(value))
    return (is_plain(value) and not namespace_of(value)) or value is ABSENT or type(value) is CodeType


def is_same_constant(a: object, b: object) -> bool:
    """Unlike `==`, this tells 1 from 1.0, and 0.0 from -0.0."""
    if a is b or type(a) is not type(b):
        return a is b
    if type(a) is tuple and type(b) is tuple:
        return len(a) == len(b) and all(map(is_same_constant, a, b))
    if isinstance(a, np.generic) and isinstance(b, np.generic):
        return (a.dtype, a.tobytes()) == (b.dtype, b.tobytes())
    if type(a) in (float, complex, range):
        return repr(a) == repr(b)
    return type(a) in (int, str, bytes) and a == b


def of_type(kind: type) -> Test:
    reference = weakref.ref(kind)
    return lambda now: type(now) is reference()


def same_object(value: object) -> Test:
    reference, kind = weakref.ref(value), weakref.ref(type(value))
    return lambda now: now is reference() and type(now) is kind()


def same_members(kind: type) -> Test:
    """Return a test that no class from which this one inherits has gained a member, or lost one."""

    def names(kind: object) -> list[list[str]]:
        return [list(vars(base)) for base in cast(type, kind).__mro__[:-1]]

    seen = names(kind)
    return lambda now: names(now) == seen


def same_memory(array: np.ndarray) -> Test:
    """Return a test for this very array, whatever its entries are."""
    reference, layout = weakref.ref(array), _layout_of(array)
    return lambda now: now is reference() and _layout_of(now) == layout


def equal_array(array: np.ndarray) -> Test:
    kind, layout = type(array), _layout_of(array)
    read = _memory_of if array.nbytes >= LARGE else np.ndarray.tobytes
    is_equal = bytearray(read(array)).__eq__
    return lambda now: type(now) is kind and _layout_of(now) == layout and is_equal(read(now))


def _memory_of(array: np.ndarray) -> memoryview | bytes:
    array = as_base_class(array)
    return array.ravel("K").view(np.uint8).data if array.flags.forc else array.tobytes()


def _listed(container: object) -> list[object]:
    if isinstance(container, dict):
        return [key for key, _ in items_of(container)]
    return list(cast("Iterable[object]", container))


def equal_constants(container: object) -> Test:
    """Return a test for a container with the same items, or for a dict with the same keys."""
    has_type, seen = of_type(type(container)), _listed(container)
    if not all(map(is_constant, seen)):
        raise Incomparable

    def test(value: object) -> bool:
        if not has_type(value) or len(now := _listed(value)) != len(seen):
            return False
        return all(map(operator.is_, now, seen)) or all(map(is_same_constant, now, seen))

    return test
