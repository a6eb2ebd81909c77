"""Ufuncs that run Python code for each entry, which is followed through a twin made by `np.frompyfunc`."""

from __future__ import annotations

import gc
from collections.abc import Callable
from functools import partial

import numpy as np

from ..callers import Owner, owner_of_value
from ..instrument import HOOKS
from ..values import is_traced
from .calls import invoke
from .compiled import Args

#: On objects, these ufuncs apply an operator.
_OPERATORS = {
    **{"add": "add", "subtract": "sub", "multiply": "mul", "divide": "truediv", "power": "pow"},
    **{"floor_divide": "floordiv", "remainder": "mod", "negative": "neg", "absolute": "abs"},
}
#: And these call the method of their own name.
_METHODS = {
    *["exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "cbrt", "hypot", "arctan2"],
    "conjugate",
    *[prefix + name + end for prefix in ("", "arc") for name in ("sin", "cos", "tan") for end in ("", "h")],
}


def is_made_from_python(ufunc: np.ufunc) -> bool:
    return ufunc.ntypes == 1 and "O" in ufunc.types[0]


def _computes_in_python(value: object) -> bool:
    return owner_of_value(value) in (Owner.USER, Owner.PACKAGE) or hasattr(type(value), "nnz")


def has_own_arithmetic(array: np.ndarray) -> bool:
    """Tell whether an array holds objects whose operators are written in Python, going by the first."""
    return array.dtype.kind == "O" and array.size > 0 and _computes_in_python(array.flat[0])


def as_object_array(value: object) -> object:
    """Return the array of one object that NumPy makes of a sparse matrix, say. Other values stay."""
    kind = type(value)
    is_array = any(hasattr(kind, name) for name in ("__array__", "__array_interface__", "__float__"))
    is_sequence = hasattr(kind, "__getitem__") and not hasattr(kind, "nnz")
    if is_array or is_sequence or not _computes_in_python(value):
        return value
    box = np.empty((), object)
    box[()] = value
    return box


def _call_method(name: str, entry: object, *others: object) -> object:
    return invoke(HOOKS.attribute(entry, name), *others)


def _for_each_entry(ufunc: np.ufunc, args: Args) -> Callable[..., object] | None:
    if is_made_from_python(ufunc):
        functions = [
            part for part in gc.get_referents(ufunc) if callable(part) and not isinstance(part, type)
        ]
        return partial(invoke, functions[0]) if functions else None
    if not any(type(a) is np.ndarray and has_own_arithmetic(a) for a in args):
        return None
    if any(type(a) is not np.ndarray and not is_traced(a) and hasattr(a, "__array_ufunc__") for a in args):
        return None  # that operand takes the call over, and knows only NumPy's own ufuncs
    name = ufunc.__name__
    return partial(_call_method, name) if name in _METHODS else vars(HOOKS).get(_OPERATORS.get(name, ""))


def with_hooks(ufunc: np.ufunc, args: Args) -> np.ufunc:
    """Return the ufunc to call in this one's place, which for numbers is the same."""
    function = _for_each_entry(ufunc, args)
    return np.frompyfunc(function, ufunc.nin, ufunc.nout) if function else ufunc
