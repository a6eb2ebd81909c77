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

#: The newest version of the protocol. A backend's `protocol` may be this or an earlier one.
VERSION = 1


class NotNative(Exception):
    """A backend raises this when the function that it was given to call turns out to be NumPy code.

    diffiface then records the function instead. Only a backend that takes recordings has a use for it.
    """


def _no_second_derivatives(name: str) -> BackendError:
    return BackendError(f"The backend {name!r} has no second derivatives. Choose another, such as 'tape'.")


class Backend:
    """Subclass this to add a way of computing derivatives.

    A subclass must define `value`, and at least one of `vjp` and `jvp`. It overrides the other methods where
    its library has something faster. Each method takes a `Function`, does any slow work, and returns a `Run`,
    which is then called at every point. Tangents and cotangents have the shapes and dtypes of the arrays that
    they belong to.
    """

    #: The name of the backend's entry point, by which users choose it.
    name: ClassVar[str]
    #: The `VERSION` that the backend was written for.
    protocol: ClassVar[int]
    #: Whether it takes recordings, which are private. Set it to `False` to get a `call`, and NumPy inputs.
    records: ClassVar[bool] = True
    #: Whether it takes a `call` to code that is written for the library that it is named after.
    wraps_library: ClassVar[bool] = False
    #: Whether a `Run` of a `call` holds on to the values that the code captured, as compiled code does.
    freezes_captures: ClassVar[bool] = False
    #: Whether the user said that the function is native code (`True`), or that it is not (`False`).
    native: bool | None = None

    def value(self, function: Function) -> Run:
        """Return a `Run` that computes the function: `inputs -> outputs`."""
        raise NotImplementedError

    def vjp(self, function: Function) -> Run:
        """Return a `Run` that multiplies a vector by the Jacobian.

        It maps `(*inputs, *cotangents of y)` to `(*cotangents of x, *outputs)`. The default takes one JVP for
        each entry of x.
        """
        if type(self).jvp is Backend.jvp:
            raise BackendError(f"The backend {self.name!r} must define vjp or jvp.")
        return fallbacks.transposed(self.jvp(function), function, forward=False)

    def jvp(self, function: Function) -> Run:
        """Return a `Run` that multiplies the Jacobian by a vector.

        It maps `(*inputs, *tangents of x)` to `(*tangents of y, *outputs)`. The default takes one VJP for
        each entry of y.
        """
        return fallbacks.transposed(self.vjp(function), function, forward=True)

    def gradient(self, function: Function) -> Run:
        """Return a `Run` that computes the gradient of a scalar y: `inputs -> (*gradient, *outputs)`.

        The `Run` may have a method `into(arrays, *inputs)`, which writes the first results into the given
        C-contiguous arrays and returns those. An entry `None` among them asks for a new array.
        """
        pull = self.vjp(function)
        return lambda *inputs: pull(*inputs, np.float64(1))

    def hvp(self, function: Function) -> Run:
        """Return a `Run` that multiplies the Hessian of a scalar y by a vector.

        It maps `(*inputs, *tangents of x)` to `(*Hessian times tangents, *gradient, *outputs)`. The default
        raises `BackendError`.
        """
        raise _no_second_derivatives(self.name)

    def second(self, function: Function) -> Run:
        """Return a `Run` that computes two derivatives with respect to a scalar x.

        It maps `inputs` to `(*second derivative of y, *first derivative of y, *outputs)`. The default raises
        `BackendError`.
        """
        raise _no_second_derivatives(self.name)

    def batched(self, function: Function, product: Product, count: int) -> Run:
        """Return a `Run` that computes `count` products at once.

        It is like the `Run` of the method that `product` names, but the vectors and the products have a first
        axis of length `count`. The default computes them one by one.
        """
        return fallbacks.one_by_one(getattr(self, product)(function), function, product)

    def block(self, function: Function, product: Product, count: int, as_columns: bool) -> Run:
        """Return a `Run` that computes `count` rows or columns of a matrix of derivatives.

        It maps `(*inputs, colours, first)` to a matrix, followed by whatever follows the products in the
        results of `product`. Row `c` of the matrix, or column `c` with `as_columns`, is the product with the
        flat vector that is 1 where `colours == first + c`, and 0 elsewhere. The matrix has the dtype of x.
        """
        return fallbacks.block(self.batched(function, product, count), function, product, count, as_columns)

    def linearize(self, function: Function, of_gradient: bool) -> Run:
        """Return a `Run` that does the work which all products at one point share.

        It maps `inputs` to `(push, pull, *outputs)`. `push(*tangents)` gives the tangents of y, and
        `pull(*cotangents)` gives the cotangents of x. Both take and return NumPy arrays with a first axis of
        any length. With `of_gradient`, both multiply by the Hessian instead. They must keep working after the
        caller has overwritten the inputs.
        """
        return fallbacks.linearized(lambda name: getattr(self, name)(function), function, of_gradient)

    def _entries(self, function: Function, product: Product, count: int, n: int) -> Run | None:
        """Return a `block` that gives only `n` of its entries, if that is quicker than to pick them after it.

        It takes their flat positions last, as int32.
        """
        return None

    def _stages(self, function: Function, build: Callable[[Backend], Run]) -> tuple[list[Stage], Run | None]:
        """For reports: the parts of the `Run` that `build` asks for, and perhaps a `Run` that times them."""
        return [], None

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in vars(self).items() if name[0] != "_")
        return f"diffiface.backend({self.name!r}{options})"
