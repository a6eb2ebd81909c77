"""What the signature of a library's function says about a call: its defaults, and where it may write."""

from __future__ import annotations

import functools
import sys
from collections.abc import Mapping, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from .._util.libraries import signature

#: The class of NumPy's functions that take part in `__array_function__`.
DISPATCHER = type(np.sum)
#: NumPy's default for options that it does not pass on unless they are given.
NO_VALUE: object = signature(np.sum).parameters["keepdims"].default

_OUT = "out", "output"
_WRITING_FUNCTIONS = {"copyto", "put", "place", "putmask", "fill_diagonal", "put_along_axis"}
_WRITING_METHODS = {"fill", "put", "sort", "partition", "__setitem__"}
_IN_PLACE = {"add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"}
_IN_PLACE |= {"and", "or", "xor", "lshift", "rshift"}


@functools.cache
def _positional(function: Any) -> list[str]:
    """The names of the parameters that can be given by position."""
    try:
        parameters = signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


@functools.cache
def first_writer(function: Any) -> int:
    """The position of `out` or its like, or one that no call reaches."""
    names = _positional(function)
    return next((k for k, name in enumerate(names) if name in _OUT or "overwrite" in name), sys.maxsize)


@functools.cache
def _defaults(function: Any) -> dict[str, Any]:
    """The default of each named parameter. It is empty if the function has no signature."""
    try:
        return {name: p.default for name, p in signature(function).parameters.items()}
    except (TypeError, ValueError):
        return {}


def _is_default(function: Any, name: str, value: Any) -> bool:
    default = _defaults(function).get(name, NO_VALUE)
    if type(value) is str and (name, value) == ("device", "cpu"):  # the only device that NumPy has
        return True
    return value is default or (type(value) in (int, float, str) and value == default)


def without_defaults(function: Any, args: Any, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Drop the arguments that only repeat a default, so that a definition need not have those parameters."""
    names = _positional(function)
    while 0 < len(args) <= len(names) and _is_default(function, names[len(args) - 1], args[-1]):
        args = args[:-1]
    return args, {name: value for name, value in options.items() if not _is_default(function, name, value)}


def by_name(function: Any, args: Any, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Find `out` and its like among the positional arguments, and drop what would let NumPy write."""
    names, first = _positional(function), first_writer(function)
    if first < len(args) <= len(names):
        args, options = args[:first], {**dict(zip(names[first:], args[first:])), **options}
    kept = {
        name: value for name, value in options.items() if value is not NO_VALUE and "overwrite" not in name
    }
    return args, kept


def written_by(function: object, args: Sequence[object], options: Mapping[str, object]) -> list[np.ndarray]:
    """Return the plain arrays that a library's function, or a method of an array, may write into."""
    name, owner = str(getattr(function, "__name__", "")), getattr(function, "__self__", None)
    out = options.get("out", options.get("output"))
    found = list(out) if type(out) is tuple else [out]
    overwrites = any(
        value is True for key, value in options.items() if "overwrite" in key or key == "inplace"
    )
    if overwrites or (name, options.get("copy")) == ("nan_to_num", False):
        found += args
    elif isinstance(owner, np.ndarray):
        found += [owner] * (name in _WRITING_METHODS or (name.startswith("__i") and name[3:-2] in _IN_PLACE))
        if type(namesake := getattr(np, name, None)) is DISPATCHER:
            found += args[first_writer(namesake) - 1 :][:1]
    elif isinstance(function, np.ufunc):
        found += args[function.nin :]
    elif isinstance(owner, np.ufunc):
        found += args[:1] if name == "at" else args[3 + (name == "reduceat") :]
    elif name in _WRITING_FUNCTIONS:
        found += [*args[:1], *options.values()][:1]
    elif type(function) in (DISPATCHER, FunctionType) and len(args) > 1:
        found += args[first_writer(function) :][:1]
    return [array for array in found if issubclass(type(array), np.ndarray)]  # type: ignore[misc]
