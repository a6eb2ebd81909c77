"""The generated code's side of CPython and NumPy: their objects' layout, and becoming a built-in function.

A call through ctypes costs about as much as a small gradient, and each array's address a microsecond more.
So the generated function takes Python objects itself, through the two libraries' binary interfaces.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

from .assembly import Builder

_WORD = ctypes.sizeof(ctypes.c_void_p)
_HEAD = object.__basicsize__
#: Where a float or a NumPy scalar keeps its value, and the fields of `PyArrayObject`.
VALUE = DATA = _HEAD
TYPE, NDIM, DIMENSIONS, DTYPE, FLAGS = _HEAD - _WORD, *(_HEAD + k * _WORD for k in (1, 2, 5, 6))
ITEMS = tuple.__basicsize__
LENGTH = _HEAD
C_CONTIGUOUS_AND_ALIGNED = 0x101
_METH_VARARGS = 1
_PYARRAY_SCALAR = 60  # its place in NumPy's table of C functions


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def _api(name: str, returns: Any, *args: Any) -> Any:
    return ctypes.PYFUNCTYPE(returns, *args)((name, ctypes.pythonapi))


def builtin(address: int, owned: object) -> Callable[..., Any]:
    """The machine code at `address` as a function of any arguments, which keeps `owned` alive."""
    definition = _MethodDef(b"compiled", address, _METH_VARARGS, None)
    new = _api("PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    function: Callable[..., Any] = new(ctypes.addressof(definition), (definition, owned), None)
    return function


def _numpy_function(place: int) -> int:
    pointer = _api("PyCapsule_GetPointer", ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p)
    return int(pointer(np._core.multiarray._ARRAY_API, None)[place])  # type: ignore[attr-defined]


class Objects:
    """Emits code that handles Python objects, and keeps alive those whose addresses it writes down."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.owned: list[object] = []

    def reference(self, value: object) -> str:
        self.owned.append(value)
        return f"inttoptr (i64 {id(value)} to ptr)"

    def at(self, pointer: str, offset: int) -> str:
        return self.builder.get(f"getelementptr i8, ptr {pointer}, i64 {offset}")

    def field(self, pointer: str, offset: int, kind: str = "ptr") -> str:
        return self.builder.get(f"load {kind}, ptr {self.at(pointer, offset)}")

    def item(self, items: str, k: int) -> str:
        """Of a tuple."""
        return self.field(items, ITEMS + k * _WORD)

    def call(self, function: str, *args: str) -> str:
        """A new reference to the result, or null if it raised."""
        self.builder.module.declarations["declare ptr @PyObject_CallFunctionObjArgs(ptr, ...)"] = None
        listed = ", ".join(f"ptr {arg}" for arg in (function, *args, "null"))
        return self.builder.get(f"call ptr (ptr, ...) @PyObject_CallFunctionObjArgs({listed})")

    def scalar(self, address: str, dtype: np.dtype[Any]) -> str:
        """A new NumPy scalar with the value at `address`."""
        function = f"inttoptr (i64 {_numpy_function(_PYARRAY_SCALAR)} to ptr)"
        return self.builder.get(f"call ptr {function}(ptr {address}, ptr {self.reference(dtype)}, ptr null)")

    def keep(self, pointer: str) -> None:
        self.builder.call("void", "Py_IncRef", f"ptr {pointer}")

    def drop(self, pointer: str) -> None:
        self.builder.call("void", "Py_DecRef", f"ptr {pointer}")
