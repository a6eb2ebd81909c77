"""What a backend is given, and what it must give back.

A backend is a subclass of `Backend` that an installed package names in the entry-point group
`diffiface.backends`. It sees flat functions from arrays to arrays: the core deals with structures, settings,
branches and errors.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeAlias

import numpy as np

from .ir.core import Node, Program

__all__ = ["VERSION", "Backend", "Function", "NotNative", "Run"]

VERSION = 1

#: Takes arrays, which may be read-only or strided and must be left unchanged. Returns NumPy scalars and
#: fresh, writable, C-contiguous NumPy arrays, unless `Function.native_results` asks for the library's own.
Run: TypeAlias = Callable[..., Sequence[Any]]


@dataclass(frozen=True)
class Function:
    """A flat function. Either `program` or `call` is set."""

    #: One value for each input. They hold for as long as the backend is being asked for a `Run`.
    examples: Sequence[Any]
    #: How many inputs, and how many outputs, are differentiated. They come first.
    n_x: int
    n_y: int
    #: Whether the `Run` will be called many times, so that compiling pays.
    reused: bool
    #: Recorded NumPy code. Its inputs are NumPy arrays and scalars, or Python floats for float64 scalars.
    program: Program | None = None
    #: For a program that is not reused, the values of some of its nodes at `examples`.
    known: Mapping[Node, Any] = field(default_factory=dict)
    #: The user's code, to call on the backend's own arrays. The last thing it returns is no array, and must
    #: be passed on as it is. Its inputs arrive as the user gave them, which may be as the library's arrays.
    call: Callable[..., Sequence[Any]] | None = None
    native_results: bool = False


class NotNative(Exception):
    """Raised by a backend that finds `Function.call` handing its arrays to NumPy. The core then records."""


class Backend:
    """Supplies `value` and `vjp`, and overrides more where its library has something faster."""

    name: ClassVar[str]
    #: The `VERSION` that the backend was written for.
    protocol: ClassVar[int]
    #: Whether it takes a `program`. Otherwise it always gets a `call`, and NumPy inputs.
    records: ClassVar[bool] = True
    #: Whether it takes a `call` to code that is written for the library that it is named after.
    wraps_library: ClassVar[bool] = False
    #: Whether the user said that the function is native code (`True`), or that it is not (`False`).
    native: bool | None = None

    def value(self, function: Function) -> Run:
        """`inputs -> outputs`"""
        raise NotImplementedError

    def vjp(self, function: Function) -> Run:
        """`(*inputs, *cotangents of y) -> (*cotangents of x, *outputs)`"""
        raise NotImplementedError

    def gradient(self, function: Function) -> Run:
        """`inputs -> (*gradient, *outputs)`, for one scalar y.

        The `Run` may have a method `into(arrays, *inputs)`, which puts the first results into the given
        C-contiguous arrays and returns those. An entry `None` asks for a fresh one.
        """
        pull = self.vjp(function)
        return lambda *inputs: pull(*inputs, np.float64(1))

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in vars(self).items() if name[0] != "_")
        return f"diffiface.backend({self.name!r}{options})"
