"""What a backend is given, and what it must give back.

A backend is a subclass of `Backend` that an installed package names in the entry-point group
`diffiface.backends`. It sees flat functions from arrays to arrays: the core deals with structures, settings,
branches and errors.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import ClassVar

import numpy as np

from ..errors import BackendError
from . import fallbacks
from .function import Form as Form
from .function import Function, Product, Run
from .stages import Stage

__all__ = ["VERSION", "Backend", "Function", "NotNative", "Product", "Run"]

VERSION = 1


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
