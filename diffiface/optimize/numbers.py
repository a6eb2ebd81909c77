"""Reading the numbers in a start or in a function's result, in any form that SciPy would take."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from numbers import Number
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from ..ir.core import FLOAT64
from ..trees import foreign
from ..trees.pairs import is_complex
from ..trees.signature import classify_x, is_number, name_of
from ..trees.tree import Record, Tree, branch_of, flatten

Vector: TypeAlias = NDArray[np.float64]


def _is_numeric(value: Any) -> bool:
    if is_number(value):
        return True
    if foreign.library_of(value) or isinstance(value, bool | str | bytes):
        return False
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        return all(map(_is_numeric, array.flat)) if array.dtype == object else array.dtype.kind in "biufc"
    if isinstance(value, Sequence):
        return not hasattr(value, "_fields") and all(map(_is_numeric, value))
    return isinstance(value, Number)


def as_array(start: Any) -> NDArray[Any] | None:
    """Return the new float or complex array that SciPy would make of a start, or `None` for a structure."""
    if not _is_numeric(start):
        return None
    try:
        array = np.asarray(start)
    except ValueError:  # its parts differ in shape
        return None
    return array.astype(complex if array.dtype.kind == "c" else "f4" if array.dtype == "f4" else float)


def as_float_vector(start: object) -> Vector | None:
    """Return a new vector of a start in one of the commonest forms, which are quick to tell, or `None`."""
    if type(start) is np.ndarray:
        return start.copy() if start.dtype is FLOAT64 and start.ndim == 1 and start.size else None
    is_listed = (
        (type(start) is list or type(start) is tuple) and start and {float, int} >= set(map(type, start))
    )
    return np.array(start, float) if is_listed else None


def split_complex(start: Any) -> tuple[Any, NDArray[Any] | None]:
    """Return a start's real part, and all its numbers as a vector if some of them are complex."""

    def classify(value: Any, path: str, leaves: list[Any]) -> Tree:
        array = as_array(value)
        is_leaf = isinstance(value, np.ndarray) or (array is not None and array.ndim < 2)
        if array is None or not is_leaf or array.dtype.kind != "c":
            return classify_x(value, path, leaves)
        leaves.append(array)
        return classify_x(array.real[()], path, [])

    if type(start) is np.ndarray and start.dtype.kind == "f":
        return start, None
    leaves: list[Any] = []
    tree = flatten(start, "x", classify, leaves)
    arrays = [np.asarray(foreign.to_numpy(leaf)) for leaf in leaves]
    if not any(map(np.iscomplexobj, arrays)):
        return start, None
    return tree.build(array.real[()] for array in arrays), np.concatenate(arrays, axis=None)


def _require_real(value: object) -> None:
    if is_complex(value):
        raise InputError(
            "The function returned complex numbers where the solver needs real ones. Return the real and "
            "the imaginary parts. Or make the start of root or solve_ivp complex, or the ydata of curve_fit."
        )


def as_float64(value: Any) -> Any:
    """Convert a dense or sparse result to writable float64, without a copy where it is that already."""
    _require_real(value)
    if hasattr(value, "tocsr"):
        return value.astype(float, copy=False)
    array = np.asarray(foreign.to_numpy(value), float)
    return array if array.flags.writeable else array.copy()


def _arrays_in(value: Any) -> Iterator[Any]:
    if type(value) in (list, tuple):
        children = value
        if all(map(is_number, value)):
            yield value
            return
    elif branch := Record(value) if type(value) is SimpleNamespace else branch_of(value):
        children = [branch.child(value, key) for key in branch.keys]
    else:
        if not isinstance(value, str | bool | None):
            yield foreign.to_numpy(value)
        return
    for child in children:
        yield from _arrays_in(child)


def as_numbers(y: Any) -> NDArray[Any]:
    """Flatten a result of any structure in the order of `ravel`, to float64 or, if it is so, to complex."""
    if hasattr(y, "__array__") or is_number(y):
        array = np.asarray(foreign.to_numpy(y))
    elif arrays := list(_arrays_in(y)):
        array = np.concatenate(arrays, axis=None)
    else:
        raise InputError(f"The function returned {name_of(y)}, but the solver needs numbers.")
    array = np.asarray(array, complex if array.dtype.kind == "c" else float)
    return (array if array.flags.writeable else array.copy()).ravel()


def as_vector(y: Any) -> Vector:
    """Flatten a real result of any structure in the order of `ravel`."""
    if type(y) is np.ndarray and y.dtype is FLOAT64 and y.flags.writeable:
        return y.ravel()
    _require_real(found := as_numbers(y))
    return found
