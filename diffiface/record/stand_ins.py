"""Stand-ins for the functions that NumPy's dispatch does not see. Outside a recording they pass through."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable, Iterator
from types import FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np

from ..ir.core import FLOAT32, FLOAT64, constant
from .callers import Owner, owner_of
from .dispatch import ELEMENTWISE, FUNCTIONS, call_function, call_operator
from .recording import CURRENT, Recording, Unsupported
from .values import holds_tracers, is_traced, lift, trace, tracers_in

_FUNCTION_TYPES = {FunctionType, type(len), type(np.sum)}
_TAKE_ITERATORS = {math.fsum, math.dist, np.fromiter}
#: To these a list is a list of arrays, and not one array.
_TAKE_SEQUENCES = {
    "block",
    "concatenate",
    "stack",
    "hstack",
    "vstack",
    "dstack",
    "column_stack",
    "multi_dot",
    "einsum",
}


def is_defined(function: Any) -> bool:
    """Whether a stand-in can be of use. Ufuncs dispatch by themselves."""
    return type(function) in _FUNCTION_TYPES and (function in FUNCTIONS or function in ELEMENTWISE)


def _takes_tracers(frame: FrameType) -> bool:
    """Compiled packages get them only where they are already working on one."""
    owner = owner_of(frame.f_globals)
    if owner is Owner.COMPILED:
        return any(is_traced(value) and value.active for value in frame.f_locals.values())
    return owner is not Owner.US and frame.f_code.co_name != "<module>"  # an import would keep them


def _as_array(recording: Recording, value: Any, lists: bool) -> Any:
    if type(value) in (list, tuple) and holds_tracers(value):
        if lists:
            try:
                return lift(recording, value)
            except (ValueError, Unsupported):  # ragged
                pass
        return type(value)(_as_array(recording, item, False) for item in value)
    return lift(recording, value) if type(value) is np.ndarray and holds_tracers(value) else value


def _as_buffer(recording: Recording, made: Any, args: Any) -> Any:
    """A new float array becomes a tracer, so that the function can fill it with traced values."""
    if type(made) is not np.ndarray or made.dtype not in (FLOAT32, FLOAT64) or not made.flags.writeable:
        return made
    if any(isinstance(a, np.ndarray) and np.may_share_memory(a, made) for a in args):
        return made
    if not made.flags.owndata and made.base is not None and not isinstance(made.base, np.ndarray):
        return made  # it shows the memory of something else, such as a table's column
    return trace(recording, constant(made), made, False)


@functools.cache
def stand_in(function: Callable[..., Any], method: bool = False) -> Callable[..., Any]:
    name = function.__name__

    @functools.wraps(function)
    def call(*args: Any, **options: Any) -> Any:
        recording = CURRENT.get()
        if recording is None or not recording.open:
            return function(*args, **options)
        if function in _TAKE_ITERATORS and options.get("count", -1) < 0:
            args = tuple([list(a) if isinstance(a, Iterator) else a for a in args])
        frame = sys._getframe(1)
        if not holds_tracers((args, options)):
            made = function(*args, **options)
            if type(made) is np.ndarray and recording.reach.buffers and _takes_tracers(frame):
                return _as_buffer(recording, made, (*args, *options.values()))
            return made
        lists = name not in _TAKE_SEQUENCES and function not in _TAKE_ITERATORS
        args = tuple([_as_array(recording, a, lists) for a in args])
        options = {key: _as_array(recording, a, lists) for key, a in options.items()}
        passive = not any(tracer.active for tracer in tracers_in((args, options)))
        if passive and not method and owner_of(frame.f_globals) is Owner.COMPILED:
            return function(*args, **options)
        if function in ELEMENTWISE and not options:
            return call_operator(recording, function, function, args)
        return call_function(recording, function, args, options)

    return call


class _Shadow(type):
    """The class of a stand-in for a class of numbers. It converts tracers, and is the real one otherwise."""

    real: Any

    def __call__(cls, *args: Any, **options: Any) -> Any:
        recording = CURRENT.get()
        if recording is None or len(args) != 1 or not holds_tracers(args[0]):
            return cls.real(*args, **options)
        return call_function(recording, cls.real, (lift(recording, args[0]),), options)

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, cls.real)

    def __subclasscheck__(cls, kind: type) -> bool:
        return kind is cls or issubclass(kind, cls.real)

    def __eq__(cls, other: Any) -> bool:
        return other is cls or bool(other == cls.real)

    def __hash__(cls) -> int:
        return hash(cls.real)


@functools.cache
def shadow(real: type) -> type:
    """NumPy reads the attribute `dtype` of a class that it does not know."""
    members = {"real": real, "dtype": np.dtype(real), "__module__": real.__module__}
    return _Shadow(real.__name__, (real,), members)


NUMBER_CLASSES = {"float": float, "float64": np.float64, "double": np.float64, "float32": np.float32}


class _Attribute:
    """A module's attribute, which only the thread that records sees as a stand-in."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, module: Any, kind: Any = None) -> Any:
        if module is None:
            return self
        value, recording = vars(module)[self.name], CURRENT.get()
        if recording is None or not _takes_tracers(sys._getframe(1)):
            return value
        if self.name in NUMBER_CLASSES:
            wanted = self.name in recording.reach.names.get(id(sys._getframe(1).f_globals), ())
            return shadow(value) if wanted else value
        return stand_in(value) if is_defined(value) else value

    def __set__(self, module: Any, value: Any) -> None:
        vars(module)[self.name] = value


@functools.cache
def intercepting(module: ModuleType, definitions: int) -> type:
    """A class for the module, whose own dictionary stays as it is. `definitions` only renews the cache."""
    names = [name for name, value in vars(module).items() if is_defined(value) or name in NUMBER_CLASSES]
    return type("module", (ModuleType,), {name: _Attribute(name) for name in names})
