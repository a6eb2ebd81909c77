"""One thing that is watched, and how to read a large array cheaply."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from ...trace.patches import unpatched

WHOLE = 1024  # entries up to which an array is read whole
SAMPLE = 61
PLAIN = int, float, complex, str, bytes, np.generic


def is_a(value: Any, kinds: Any) -> bool:
    """Unlike `isinstance`, it runs no code of the value's, which may be a tracer or a lazy proxy."""
    return issubclass(type(value), kinds)


def holds_floats(value: Any) -> bool:
    return is_a(value, float) or (is_a(value, np.ndarray | np.generic) and value.dtype.kind == "f")


class Probe(NamedTuple):
    read: Callable[[], Any]
    seen: Any
    name: str
    #: For a binding, as `record.patches` names it. For the contents of an array or a container, its `id`.
    place: Hashable
    of_floats: bool

    @property
    def is_binding(self) -> bool:
        return type(self.place) is not int

    def has_changed(self) -> bool:
        try:
            if not self.is_binding:
                return bool(self.read() != self.seen)
            now = unpatched(self.place, self.read)
        except Exception:  # it has been deleted
            return True
        same_number = type(now) is type(self.seen) and is_a(now, PLAIN) and repr(now) == repr(self.seen)
        return not (now is self.seen or same_number)


@functools.lru_cache(256)
def _step(size: int) -> int:
    """One that shared a factor with the size would meet only some of the columns."""
    return next(step for step in range(size // SAMPLE, 0, -1) if math.gcd(step, size) == 1)


def sampler(array: np.ndarray[Any, Any], whole: int = WHOLE) -> Callable[[], bytes]:
    if array.size <= max(whole, SAMPLE):
        return array.T.tobytes if array.flags.f_contiguous else array.tobytes
    if array.flags.forc:
        return array.ravel("K")[:: _step(array.size)].tobytes
    places = np.unravel_index(np.arange(0, array.size, _step(array.size)), array.shape)
    return lambda: array[places].tobytes()


def _first_that_works(quick: Callable[[], object], public: Callable[[], object]) -> Callable[[], object]:
    try:
        quick()
    except (AttributeError, RuntimeError):
        return public
    return quick


def table_sampler(table: Any) -> Callable[[], object]:
    """Return a reader of a pandas table or series. The public way takes tens of microseconds a column."""

    def quick() -> object:
        arrays = [block.values for block in table._mgr.blocks]
        return [
            *map(id, table._mgr.axes),
            *[sampler(a)() if type(a) is np.ndarray else id(a) for a in arrays],
        ]

    def public() -> object:
        columns = [column for _, column in table.items()] if table.ndim > 1 else [table]
        arrays = [np.asarray(part) for part in (*table.axes, *columns)]
        return [
            sampler(a)() if a.dtype != object else repr(a[:: len(a) // WHOLE + 1].tolist()) for a in arrays
        ]

    return _first_that_works(quick, public)


def tensor_sampler(tensor: Any) -> Callable[[], object]:
    """Return a reader of a tensor. Torch counts the writes into one, but not in public."""
    return _first_that_works(lambda: tensor._version, lambda: sampler(tensor.numpy(force=True))())
