"""The generated code's side of CPython and NumPy: their objects' layout, and becoming a built-in function.

A call through ctypes costs about as much as a small gradient, and each array's address a microsecond more.
So the generated function takes Python objects itself, through the two libraries' binary interfaces.
"""

from __future__ import annotations

import ctypes
import struct
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ..emit.assembly import Builder

_WORD = ctypes.sizeof(ctypes.c_void_p)
_HEAD = object.__basicsize__
#: Where a float or a NumPy scalar keeps its value, and the fields of `PyArrayObject`.
VALUE = DATA = _HEAD
TYPE, NDIM, DIMENSIONS, DTYPE, FLAGS = _HEAD - _WORD, *(_HEAD + k * _WORD for k in (1, 2, 5, 6))
ITEMS = tuple.__basicsize__
LENGTH = _HEAD
C_CONTIGUOUS_AND_ALIGNED = 0x101
_METH_VARARGS = 1
_PY_TP_ALLOC = 47  # the number of the slot, in the stable ABI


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


def _holds(value: object, offset: int, expected: bytes) -> bool:
    inside = offset >= 0 and offset + len(expected) <= object.__sizeof__(value)
    return inside and ctypes.string_at(id(value) + offset, len(expected)) == expected


def has_known_layout() -> bool:
    """Check on sample objects that every field lies where the generated code is going to look for it."""
    if sys.implementation.name != "cpython" or _WORD != 8 or not hasattr(ctypes, "pythonapi"):
        return False
    array, word, integer = np.empty((3, 5, 7)), struct.Struct("P").pack, struct.Struct("i").pack
    items = (array, None, array.dtype)
    scalars = [np.dtype(code).type(101) for code in "?bBhHiIlLqQfd"]
    fields = [
        (items, LENGTH, word(len(items))),
        (items, ITEMS, b"".join(word(id(item)) for item in items)),
        (array, TYPE, word(id(np.ndarray))),
        (array, DATA, word(array.ctypes.data)),
        (array, NDIM, integer(array.ndim)),
        (array, DTYPE, word(id(array.dtype))),
        (array, FLAGS, integer(array.flags.num)),
        (0.1, VALUE, struct.pack("d", 0.1)),
        *[(scalar, VALUE, scalar.tobytes()) for scalar in scalars],
    ]
    if not all(_holds(*field) for field in fields):
        return False
    # Only now is it safe to follow a pointer.
    dimensions = ctypes.POINTER(ctypes.c_int64).from_address(id(array) + DIMENSIONS)
    return bool(dimensions) and tuple(dimensions[: array.ndim]) == array.shape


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

    def scalar(self, address: str, dtype: np.dtype[Any], checked: Callable[[str], str]) -> str:
        """A new reference to a NumPy scalar with the value at `address`. `checked` handles a null pointer."""
        builder, bits = self.builder, f"i{8 * dtype.itemsize}"
        value = builder.get(f"load {bits}, ptr {address}, align 1")
        if dtype.kind == "b":  # NumPy has only one object for each truth value
            true, false = self.reference(np.True_), self.reference(np.False_)
            is_true = builder.get(f"icmp ne i8 {value}, 0")
            self.keep(scalar := builder.get(f"select i1 {is_true}, ptr {true}, ptr {false}"))
            return scalar
        get_slot = _api("PyType_GetSlot", ctypes.c_void_p, ctypes.py_object, ctypes.c_int)
        allocate = f"inttoptr (i64 {get_slot(dtype.type, _PY_TP_ALLOC)} to ptr)"
        scalar = checked(builder.get(f"call ptr {allocate}(ptr {self.reference(dtype.type)}, i64 0)"))
        builder.do(f"store {bits} {value}, ptr {self.at(scalar, VALUE)}, align 1")
        return scalar

    def keep(self, pointer: str) -> None:
        self.builder.call("void", "Py_IncRef", f"ptr {pointer}")

    def drop(self, pointer: str) -> None:
        self.builder.call("void", "Py_DecRef", f"ptr {pointer}")
