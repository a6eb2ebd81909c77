"""Arrays of objects that hold traced values.

NumPy computes on those entry by entry with Python's operators, which tracers follow. So an array of objects
stays one wherever it does in a plain call, and is lifted to one tracer only where its numbers are needed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from .tracer import HANDLERS, ArrayTracer, Tracer
from .values import TRACERS, holds_tracers

T = TypeVar("T")


def objects_from(items: Iterable[object], shape: tuple[int, ...]) -> NDArray[np.object_]:
    return np.fromiter(items, object).reshape(shape)


def as_objects(tracer: Tracer) -> NDArray[np.object_]:
    """Return a traced array as `astype(object)` does, with a traced Python number for each entry."""
    return objects_from(tracer.ravel().tolist(), tracer.shape)


def _mapped(value: T, replace: Callable[[Tracer], object], in_objects: bool) -> T:
    kind = type(value)
    if kind in TRACERS:
        return cast(T, replace(cast(Tracer, value)))
    if isinstance(value, np.ndarray) and in_objects and holds_tracers(value):
        return cast(T, objects_from([_mapped(item, replace, True) for item in value.flat], value.shape))
    if isinstance(value, dict) and kind is dict:
        return cast(T, {key: _mapped(item, replace, in_objects) for key, item in value.items()})
    if isinstance(value, list | tuple) and kind in (list, tuple):
        return cast(T, type(value)([_mapped(item, replace, in_objects) for item in value]))
    return value


def as_in_plain_call(value: T) -> T:
    """Return a nest with a copy of each tracer's value in its place. An array of objects stays one."""
    return _mapped(value, lambda t: t.value.copy("K") if type(t) is ArrayTracer else t.value, True)


def with_objects(value: T) -> T:
    """Return a nest with an array of objects in the place of each traced array."""
    return _mapped(value, lambda t: as_objects(t) if type(t) is ArrayTracer else t, False)


def involves_objects(values: Iterable[object]) -> bool:
    """Tell whether the arguments of a call hold an array of objects, or ask for one."""
    for value in values:
        kind = type(value)
        if value is object or (kind is str and value in ("O", "object")):
            return True
        parts = value if type(value) is list or type(value) is tuple else [value]
        if kind is np.dtypes.ObjectDType or any(type(a) is np.ndarray and a.dtype.kind == "O" for a in parts):
            return True
    return False


HANDLERS["objects"] = as_objects
