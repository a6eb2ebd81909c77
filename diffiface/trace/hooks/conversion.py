"""Between objects of any class and the arrays that NumPy takes them for, with their methods followed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TypeVar, cast

import numpy as np

from ..accesses import ABSENT
from ..assignment import store
from ..instrument import HOOKS
from ..recording import CURRENT, Recording
from ..shadows import as_base_class, load, root_of
from ..tracer import HANDLERS
from ..values import TRACERS, holds_tracers, is_traced, lift
from .calls import bound, invoke, is_python
from .compiled import Thunk
from .operands import ATOMS, CONTAINERS, Scan, Search, use

T = TypeVar("T")


def array_of(recording: Recording, value: object) -> object:
    """Return the array or the list that NumPy would take an object for, or else the object itself."""
    kind = type(value)
    if kind in TRACERS or kind in ATOMS or isinstance(value, type):
        return value
    if isinstance(value, np.ndarray):
        return load(recording, as_base_class(value))
    member = partial(recording.accesses.member, kind)
    if is_python(method := member("__array__")):
        recording.bypassed_dispatch = True
        return array_of(recording, recording.run(partial(invoke, bound(method, value))))
    is_sequence = member("__len__") is not ABSENT and member("__getitem__") is not ABSENT
    if not is_sequence or method is not ABSENT or kind in (list, tuple):
        return value
    is_mapping_or_sparse = hasattr(kind, "keys") or hasattr(kind, "nnz")
    if not is_mapping_or_sparse and Search(recording, [value]).may_be_traced:
        return as_operand(recording, list(HOOKS.iterable(value)))
    return value


def as_array(value: object) -> object:
    """Return a value that the function hands to us as the array or the tracer that it stands for, if any."""
    if type(value) in TRACERS or type(value) in ATOMS:
        return value
    if not isinstance(value, np.ndarray) and hasattr(type(value), "to_numpy"):
        value = invoke(HOOKS.attribute(value, "to_numpy"))
    if (recording := CURRENT.get()) is None:
        return value
    if type(value) in CONTAINERS:
        return use(recording, value)
    if isinstance(value, np.ndarray) and not is_traced(value):
        found = load(recording, value)
        return lift(recording, found) if holds_tracers(found) else value
    return value


def replacing(value: T, objects: Sequence[object], replace: Callable[[object], object]) -> T:
    """Replace these objects in nested lists, tuples and dicts."""
    chosen = set(map(id, objects))

    def replaced(part: object) -> object:
        if id(part) in chosen:
            return replace(part)
        if type(part) is dict:
            return {key: replaced(item) for key, item in part.items()}
        if (type(part) is list or type(part) is tuple) and not ATOMS.issuperset(map(type, part)):
            return type(part)(map(replaced, part))
        return part

    return cast(T, replaced(value))


def as_operand(recording: Recording, value: T) -> T:
    """Return a value that NumPy is about to convert to an array, with its traced values laid open."""
    if type(value) in TRACERS or type(value) in ATOMS:
        return value
    scan = Scan(recording)
    value = scan(value)
    if not scan.objects:
        return value
    if not (found := Search(recording, scan.objects)).may_be_traced:
        found.hand_over()
        return value
    return replacing(value, scan.objects, partial(array_of, recording))


def number_of(recording: Recording, value: object) -> object:
    """Return the number that `math` or `cmath` would take an object for."""
    methods = [recording.accesses.member(type(value), name) for name in ("__float__", "__complex__")]
    method = next(filter(is_python, methods), None)
    return invoke(bound(method, value)) if method else array_of(recording, value)


def adopted(recording: Recording, result: object, make: Thunk, operands: Iterable[object]) -> object:
    """Give a result the subclass that NumPy gives it. `make` repeats the call on the real objects.

    Their memory holds NaN, so that yields only an instance of the right class, with the right attributes.
    """
    if not is_traced(result):
        return result
    try:
        with np.errstate(all="ignore"):
            model = make()
    except (ValueError, FloatingPointError):
        return result
    if type(model) is np.ndarray or not isinstance(model, np.ndarray):
        return result
    arrays = [a for a in operands if isinstance(a, np.ndarray) and not is_traced(a)]
    if not any(root_of(a) is root_of(model) for a in arrays):  # a view has the shadow already
        store(recording, model, ..., result)
    return model


def as_arrays(recording: Recording, value: T) -> T:
    scan = Scan(recording)
    return replacing(scan(value), scan.objects, partial(array_of, recording))


HANDLERS["array_of"] = array_of
