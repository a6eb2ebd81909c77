"""Stand-ins for the functions that NumPy's dispatch does not see. Outside a recording they pass through."""

from __future__ import annotations

import dis
import functools
import math
import sys
from collections.abc import Callable, Iterable
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np

from ..ir.core import FLOAT32, FLOAT64, constant
from .callers import Owner, owner_of
from .dispatch import ELEMENTWISE, FUNCTIONS, call_function, call_operator
from .recording import CURRENT, Recording, Unsupported
from .values import holds_tracers, is_traced, lift, trace, tracers_in

_FUNCTION_TYPES = {FunctionType, type(len), type(np.sum)}
_BLANK = {"zeros", "empty", "ones", "full", "eye", "identity"}
_TAKE_ITERATORS = {math.fsum, math.dist, np.fromiter}
#: To these a list is a list of arrays, and not one array.
_TAKE_SEQUENCES = {
    "__call__",
    "__getitem__",
    "apply_along_axis",
    "block",
    "lexsort",
    "piecewise",
    "select",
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
    imports = frame.f_back and frame.f_back.f_code.co_name == "_call_with_frames_removed"
    return owner is not Owner.US and not imports  # a module would keep them


def _is_lazy(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, np.ndarray | np.generic | str | type)


def _as_array(recording: Recording, value: Any, lists: bool) -> Any:
    if type(value) in (list, tuple) and holds_tracers(value):
        if lists:
            try:
                return lift(recording, value)
            except (ValueError, Unsupported):  # ragged
                pass
        return type(value)(_as_array(recording, item, False) for item in value)
    return lift(recording, value) if type(value) is np.ndarray and holds_tracers(value) else value


def as_buffer(recording: Recording, made: Any, args: Any) -> Any:
    """A new float array becomes a tracer, so that the function can fill it with traced values."""
    if type(made) is not np.ndarray or made.dtype not in (FLOAT32, FLOAT64) or not made.flags.writeable:
        return made
    if any(isinstance(a, np.ndarray) and np.may_share_memory(a, made) for a in args):
        return made
    if not made.flags.owndata and made.base is not None and not isinstance(made.base, np.ndarray):
        return made  # it shows the memory of something else, such as a table's column
    site = recording.site()
    if site in recording.reach.idle:
        return made
    buffer = trace(recording, constant(made), made, False)
    buffer.shared().made_at = site
    recording.buffers.add(site)
    return buffer


def _stand_in(
    function: Callable[..., Any], method: bool = False, unless_at: Any = None
) -> Callable[..., Any]:
    name = function.__name__
    buffer_in = ("all", "blank") if name.removesuffix("_like") in _BLANK else ("all",)

    @functools.wraps(function)
    def call(*args: Any, **options: Any) -> Any:
        recording, frame = CURRENT.get(), sys._getframe(1)
        if (
            recording is None
            or not recording.open
            or (unless_at and unless_at == (frame.f_code, frame.f_lasti))
        ):
            return function(*args, **options)
        if function in _TAKE_ITERATORS and options.get("count", -1) < 0:
            args = tuple([list(a) if _is_lazy(a) else a for a in args])
        if not holds_tracers((args, options)):
            made = function(*args, **options)
            if type(made) is np.ndarray and recording.reach.buffers in buffer_in and _takes_tracers(frame):
                if name in ("empty", "empty_like") and made.dtype.kind == "f":
                    made.fill(0)  # what happens to be in the memory must not enter the program
                return as_buffer(recording, made, (*args, *options.values()))
            return made
        lists = name not in _TAKE_SEQUENCES and function not in _TAKE_ITERATORS
        args = tuple([_as_array(recording, a, lists) for a in args])
        options = {key: _as_array(recording, a, lists) for key, a in options.items()}
        if method and is_traced(args[0]):  # it was an array of objects
            return getattr(args[0], name)(*args[1:], **options)
        passive = not any(tracer.active for tracer in tracers_in((args, options)))
        if passive and not method and owner_of(frame.f_globals) is Owner.COMPILED:
            return function(*args, **options)
        if function in ELEMENTWISE and not options:
            return call_operator(recording, function, function, args)
        return call_function(recording, function, args, options)

    return call


stand_in = functools.cache(_stand_in)


class _Ufunc:
    """A ufunc dispatches on tracers by itself, but makes an array of objects of a list of them."""

    def __init__(self, ufunc: Any) -> None:
        self.__wrapped__ = ufunc

    def __call__(self, *args: Any, **options: Any) -> Any:
        if recording := CURRENT.get():
            args = tuple([_as_array(recording, a, True) for a in args])
        return self.__wrapped__(*args, **options)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.__wrapped__, name)
        return _Ufunc(found) if name in ("reduce", "accumulate", "reduceat", "outer") else found

    def __eq__(self, other: Any) -> bool:
        return bool(other == self.__wrapped__)

    def __hash__(self) -> int:
        return hash(self.__wrapped__)


ufunc_stand_in = functools.lru_cache(256)(_Ufunc)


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


@functools.lru_cache(1024)
def _attributes_read(code: CodeType) -> dict[int, str]:
    reads = "LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM"
    return {step.offset: step.argval for step in dis.get_instructions(code) if step.opname in reads}


def _asks_for(frame: FrameType, name: str) -> bool:
    """Compiled code has no frame and looks like its caller. It would take a tracer for an array and crash."""
    return _attributes_read(frame.f_code).get(frame.f_lasti) == name


class ArrayMethod:
    """A method of plain arrays, which only Python code in the thread that records sees as a stand-in."""

    def __init__(self, method: Any) -> None:
        self.method = method

    def __get__(self, array: Any, kind: Any = None) -> Any:
        if CURRENT.get() is None or not _asks_for(sys._getframe(1), self.method.__name__):
            return self.method.__get__(array, kind)
        return stand_in(self.method, True).__get__(array, kind)


class _Attribute:
    """A module's attribute, which only the thread that records sees as a stand-in."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, module: Any, kind: Any = None) -> Any:
        if module is None:
            return self
        value, recording, frame = vars(module)[self.name], CURRENT.get(), sys._getframe(1)
        if recording is None or not _takes_tracers(frame):
            return value
        if not _asks_for(frame, self.name):
            # What `getattr` finds is called by a later instruction, and what compiled code finds by this one.
            return _stand_in(value, False, (frame.f_code, frame.f_lasti)) if is_defined(value) else value
        if self.name in NUMBER_CLASSES:
            return shadow(value) if self.name in recording.reach.names.get(id(frame.f_globals), ()) else value
        if type(value) is np.ufunc:
            wanted = recording.reach.thorough and owner_of(frame.f_globals) is not Owner.COMPILED
            return ufunc_stand_in(value) if wanted else value
        return stand_in(value) if is_defined(value) else value

    def __set__(self, module: Any, value: Any) -> None:
        vars(module)[self.name] = value


@functools.cache
def _class_for(module: ModuleType) -> type:
    """Only one, since a thread that has loaded more definitions may find it in place."""

    def absent(self: ModuleType, name: str) -> object:
        """Python 3.14 reads a module's dictionary past its descriptors, unless its class defines this."""
        return ModuleType.__getattribute__(self, name)

    return type("module", (ModuleType,), {"__getattr__": absent})


@functools.cache
def intercepting(module: ModuleType, definitions: int) -> type:
    """A class for the module, whose own dictionary stays as it is. `definitions` only renews the cache."""
    kind = _class_for(module)
    for name, value in list(vars(module).items()):
        if is_defined(value) or type(value) is np.ufunc or name in NUMBER_CLASSES:
            setattr(kind, name, _Attribute(name))
    return kind
