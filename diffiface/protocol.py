"""What a backend is given, and what it must give back.

A backend is a subclass of `Backend` that an installed package names in the entry-point group
`diffiface.backends`. It sees flat functions from arrays to arrays: the core deals with structures, settings,
branches and errors.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, TypeAlias

import numpy as np

from . import fallbacks
from .errors import BackendError
from .ir.core import Node, Program
from .reports.stages import Stage
from .structures import foreign

__all__ = ["VERSION", "Backend", "Function", "NotNative", "Product", "Run"]

VERSION = 1

#: Takes arrays, which may be read-only or strided and must be left unchanged. Returns NumPy scalars and
#: fresh, writable, C-contiguous NumPy arrays, unless `Function.native_results` asks for the library's own.
Run: TypeAlias = Callable[..., Sequence[Any]]

Form: TypeAlias = tuple[tuple[int, ...], np.dtype[Any]]
#: The three products with a matrix of derivatives, by the names of their methods.
Product: TypeAlias = Literal["jvp", "vjp", "hvp"]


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
    #: The shape and dtype of each differentiated output. They are given wherever y need not be a scalar.
    y_forms: Sequence[Form] = ()
    #: Whether the backend's own library is differentiating the code that asks. Inputs, and values that `call`
    #: has captured, may then carry derivatives, which the results must carry on.
    nested: bool = False

    @property
    def x_forms(self) -> list[Form]:
        return [(tuple(x.shape), foreign.dtype_of(x) or np.dtype(float)) for x in self.examples[: self.n_x]]


class NotNative(Exception):
    """Raised by a backend that finds `Function.call` handing its arrays to NumPy. The core then records."""


class Backend:
    """Supplies `value`, and `vjp` or `jvp`. It overrides more where its library has something faster.

    Tangents and cotangents arrive with the shapes and dtypes of what they belong to.
    """

    name: ClassVar[str]
    #: The `VERSION` that the backend was written for.
    protocol: ClassVar[int]
    #: Whether it takes a `program`. Otherwise it always gets a `call`, and NumPy inputs.
    records: ClassVar[bool] = True
    #: Whether it takes a `call` to code that is written for the library that it is named after.
    wraps_library: ClassVar[bool] = False
    #: Whether a `Run` of a `call` holds on to the values that the code captured, as compiled code does.
    freezes_captures: ClassVar[bool] = False
    #: Whether the user said that the function is native code (`True`), or that it is not (`False`).
    native: bool | None = None

    def value(self, function: Function) -> Run:
        """`inputs -> outputs`"""
        raise NotImplementedError

    def vjp(self, function: Function) -> Run:
        """`(*inputs, *cotangents of y) -> (*cotangents of x, *outputs)`"""
        if type(self).jvp is Backend.jvp:
            raise BackendError(f"The backend {self.name!r} must define vjp or jvp.")
        return fallbacks.transposed(self.jvp(function), function, forward=False)

    def jvp(self, function: Function) -> Run:
        """`(*inputs, *tangents of x) -> (*tangents of y, *outputs)`"""
        return fallbacks.transposed(self.vjp(function), function, forward=True)

    def gradient(self, function: Function) -> Run:
        """`inputs -> (*gradient, *outputs)`, for one scalar y.

        The `Run` may have a method `into(arrays, *inputs)`, which puts the first results into the given
        C-contiguous arrays and returns those. An entry `None` asks for a fresh one.
        """
        pull = self.vjp(function)
        return lambda *inputs: pull(*inputs, np.float64(1))

    def hvp(self, function: Function) -> Run:
        """`(*inputs, *tangents of x) -> (*Hessian times tangents, *gradient, *outputs)`, for one scalar y."""
        raise BackendError(
            f"The backend {self.name!r} has no second derivatives. Choose another, such as 'tape'."
        )

    def second(self, function: Function) -> Run:
        """`inputs -> (*second derivative of y, *first derivative of y, *outputs)`, for one scalar x."""
        raise BackendError(
            f"The backend {self.name!r} has no second derivatives. Choose another, such as 'tape'."
        )

    def batched(self, function: Function, product: Product, count: int) -> Run:
        """Like that product's own `Run`, with a first axis of length `count` on seeds and products."""
        return fallbacks.one_by_one(getattr(self, product)(function), function, product)

    def block(self, function: Function, product: Product, count: int, as_columns: bool) -> Run:
        """`(*inputs, colours, first) -> (matrix, *what follows the products in that product's results)`

        Row `c` of the matrix, or column `c` with `as_columns`, is the product with the flat seed that is 1
        where `colours == first + c`, and 0 elsewhere. Its dtype is that of x.
        """
        return fallbacks.block(self.batched(function, product, count), function, product, count, as_columns)

    def linearize(self, function: Function, of_gradient: bool) -> Run:
        """`inputs -> (push, pull, *outputs)`, which should do the work that all products share.

        `push(*tangents)` gives the tangents of y, and `pull(*cotangents)` the cotangents of x, all in NumPy
        and with a first axis of any length. With `of_gradient` both multiply by the Hessian. They must keep
        working when the caller has overwritten the inputs.
        """
        return fallbacks.linearized(lambda name: getattr(self, name)(function), function, of_gradient)

    def _stages(self, function: Function, build: Callable[[Backend], Run]) -> tuple[list[Stage], Run | None]:
        """For reports: the parts of the `Run` that `build` asks for, and perhaps a `Run` that times them."""
        return [], None

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in vars(self).items() if name[0] != "_")
        return f"diffiface.backend({self.name!r}{options})"
