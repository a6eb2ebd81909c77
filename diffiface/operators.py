"""The operators as functions. Each takes a preparation, or a function for a one-off call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from .errors import InputError
from .prep import Prep, request_for
from .protocol import Backend
from .unprepared import OneOff

X = TypeVar("X")
Y = TypeVar("Y")
Subject: TypeAlias = Callable[..., Y] | Prep[Y]
Choice: TypeAlias = str | Backend | None


def _prep(
    f: Subject[Y], operator: str, backend: Choice, has_aux: bool, mode: str | None = None, sparse: Any = False
) -> Prep[Y]:
    if not isinstance(f, Prep):
        return OneOff(request_for(f, backend, has_aux, mode, sparse), operator)
    if backend is not None or has_aux or mode or sparse is not False:
        raise InputError("A preparation has its backend and options already. Pass them to prepare, not here.")
    return f


def value(f: Subject[Y], x: Any, *args: Any, backend: Choice = None, has_aux: bool = False) -> Y:
    """`f(x, *args)`, as the backend computes it.

    >>> float(value(lambda x: x**2, 3.0))
    9.0
    """
    return _prep(f, "value", backend, has_aux).value(x, *args)


@overload
def gradient(
    f: Subject[Any],
    x: list[float],
    *args: Any,
    backend: Choice = None,
    has_aux: bool = False,
    out: Any = None,
) -> NDArray[np.float64]: ...
@overload
def gradient(
    f: Subject[Any], x: X, *args: Any, backend: Choice = None, has_aux: bool = False, out: Any = None
) -> X: ...
def gradient(
    f: Subject[Any], x: Any, *args: Any, backend: Choice = None, has_aux: bool = False, out: Any = None
) -> Any:
    """The gradient of `f(x, *args)` with respect to x, shaped like x. A one-off call compiles nothing.

    >>> gradient(lambda x: np.sum(x**2), np.array([1.0, 3.0]))
    array([2., 6.])
    """
    return _prep(f, "gradient", backend, has_aux).gradient(x, *args, out=out)


@overload
def value_and_gradient(
    f: Subject[Y], x: list[float], *args: Any, backend: Choice = None, has_aux: bool = False, out: Any = None
) -> tuple[Y, NDArray[np.float64]]: ...
@overload
def value_and_gradient(
    f: Subject[Y], x: X, *args: Any, backend: Choice = None, has_aux: bool = False, out: Any = None
) -> tuple[Y, X]: ...
def value_and_gradient(
    f: Subject[Y], x: Any, *args: Any, backend: Choice = None, has_aux: bool = False, out: Any = None
) -> tuple[Y, Any]:
    """The value and the gradient, for the price of the gradient.

    >>> value_and_gradient(lambda x: x**2, 3.0)
    (np.float64(9.0), np.float64(6.0))
    """
    return _prep(f, "gradient", backend, has_aux).value_and_gradient(x, *args, out=out)


def jacobian(
    f: Subject[Any],
    x: Any,
    *args: Any,
    backend: Choice = None,
    has_aux: bool = False,
    mode: str | None = None,
    sparse: Any = False,
    out: Any = None,
) -> Any:
    """The matrix of shape (size of y, size of x), in the order of `ravel`."""
    return _prep(f, "jacobian", backend, has_aux, mode=mode, sparse=sparse).jacobian(x, *args, out=out)


def value_and_jacobian(
    f: Subject[Y],
    x: Any,
    *args: Any,
    backend: Choice = None,
    has_aux: bool = False,
    mode: str | None = None,
    sparse: Any = False,
    out: Any = None,
) -> tuple[Y, Any]:
    """The value and the Jacobian."""
    return _prep(f, "jacobian", backend, has_aux, mode=mode, sparse=sparse).value_and_jacobian(
        x, *args, out=out
    )


def hessian(
    f: Subject[Any],
    x: Any,
    *args: Any,
    backend: Choice = None,
    has_aux: bool = False,
    sparse: Any = False,
    out: Any = None,
) -> Any:
    """The matrix of shape (size of x, size of x), in the order of `ravel`."""
    return _prep(f, "hessian", backend, has_aux, sparse=sparse).hessian(x, *args, out=out)


def value_gradient_and_hessian(
    f: Subject[Y],
    x: X,
    *args: Any,
    backend: Choice = None,
    has_aux: bool = False,
    sparse: Any = False,
    out: Any = None,
) -> tuple[Y, X, Any]:
    """The value, the gradient and the Hessian."""
    return _prep(f, "hessian", backend, has_aux, sparse=sparse).value_gradient_and_hessian(x, *args, out=out)


def jvp(
    f: Subject[Any],
    x: Any,
    v: Any,
    *args: Any,
    backend: Choice = None,
    has_aux: bool = False,
    out: Any = None,
) -> Any:
    """The Jacobian times `v`, which is shaped like x. The result is shaped like y."""
    return _prep(f, "jvp", backend, has_aux).jvp(x, v, *args, out=out)


def value_and_jvp(
    f: Subject[Y], x: Any, v: Any, *args: Any, backend: Choice = None, has_aux: bool = False, out: Any = None
) -> tuple[Y, Any]:
    """The value and the JVP."""
    return _prep(f, "jvp", backend, has_aux).value_and_jvp(x, v, *args, out=out)


def vjp(
    f: Subject[Any], x: X, w: Any, *args: Any, backend: Choice = None, has_aux: bool = False, out: Any = None
) -> X:
    """`w`, which is shaped like y, times the Jacobian. The result is shaped like x."""
    return _prep(f, "vjp", backend, has_aux).vjp(x, w, *args, out=out)


def value_and_vjp(
    f: Subject[Y], x: X, w: Any, *args: Any, backend: Choice = None, has_aux: bool = False, out: Any = None
) -> tuple[Y, X]:
    """The value and the VJP."""
    return _prep(f, "vjp", backend, has_aux).value_and_vjp(x, w, *args, out=out)


def hvp(
    f: Subject[Any], x: X, v: Any, *args: Any, backend: Choice = None, has_aux: bool = False, out: Any = None
) -> X:
    """The Hessian times `v`. Both are shaped like x."""
    return _prep(f, "hvp", backend, has_aux).hvp(x, v, *args, out=out)


def gradient_and_hvp(
    f: Subject[Any], x: X, v: Any, *args: Any, backend: Choice = None, has_aux: bool = False, out: Any = None
) -> tuple[X, X]:
    """The gradient and the HVP."""
    return _prep(f, "hvp", backend, has_aux).gradient_and_hvp(x, v, *args, out=out)


def derivative(
    f: Subject[Any], x: Any, *args: Any, backend: Choice = None, has_aux: bool = False, out: Any = None
) -> Any:
    """For an x that is one number. The result is shaped like y."""
    return _prep(f, "derivative", backend, has_aux).derivative(x, *args, out=out)


def value_and_derivative(
    f: Subject[Y], x: Any, *args: Any, backend: Choice = None, has_aux: bool = False, out: Any = None
) -> tuple[Y, Any]:
    """The value and the derivative."""
    return _prep(f, "derivative", backend, has_aux).value_and_derivative(x, *args, out=out)


def second_derivative(
    f: Subject[Any], x: Any, *args: Any, backend: Choice = None, has_aux: bool = False, out: Any = None
) -> Any:
    """For an x that is one number. The result is shaped like y."""
    return _prep(f, "second_derivative", backend, has_aux).second_derivative(x, *args, out=out)


def value_derivative_and_second_derivative(
    f: Subject[Y], x: Any, *args: Any, backend: Choice = None, has_aux: bool = False, out: Any = None
) -> tuple[Y, Any, Any]:
    """The value and both derivatives."""
    return _prep(f, "second_derivative", backend, has_aux).value_derivative_and_second_derivative(
        x, *args, out=out
    )
