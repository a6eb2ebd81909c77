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
    """Return the value of `f(x, *args)`, as the backend computes it.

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
    """Return the gradient of `f(x, *args)` with respect to x.

    For gradients at many points, use `prepare`.

    Args:
        f: A function that returns one real number, or a preparation. A preparation already has its options,
            so do not pass `backend` or `has_aux` with one.
        x: The point. It is a float, an array, or a structure of them, such as a dict or a dataclass.
        *args: Further arguments of `f`, which are not differentiated.
        backend: The name of a backend, or the result of `diffiface.backend`. The default suits the function.
        has_aux: Whether `f` returns a pair `(y, aux)`, of which only y is differentiated. Operators that
            return the value then return that pair in its place.
        out: Arrays that receive the result, with its structure, shapes and dtypes. If an operator returns
            several results, they receive the highest derivative.

    Returns:
        The gradient, with the structure, shapes and dtypes of x. It has `None` where x has a setting, such as
        an `int` or a string.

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
    """Return `(y, gradient)`, which costs no more than the gradient alone.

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
    """Return the Jacobian of `f(x, *args)`, which is the matrix of all its first derivatives.

    The matrix has a row for each entry of y and a column for each entry of x, in the order of `ravel`. The
    arguments are those of `gradient`, and these two.

    Args:
        mode: `"forward"` computes the matrix by columns, and `"reverse"` by rows. By default diffiface
            chooses the cheaper way.
        sparse: With `True`, only the entries that can be non-zero are computed, and the result is a
            `scipy.sparse.csr_array`. If you know those entries, you may pass a matrix that marks them.

    >>> jacobian(lambda x: [x[0] * x[1], x[1]], np.array([2.0, 3.0]))
    array([[3., 2.],
           [0., 1.]])
    """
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
    """Return `(y, jacobian)`, the value of the function and its Jacobian."""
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
    """Return the Hessian of `f(x, *args)`, which is the matrix of its second derivatives.

    `f` must return one real number. The matrix has a row and a column for each entry of x, in the order of
    `ravel`. `sparse` is as for `jacobian`.

    >>> hessian(lambda x: x[0] ** 2 * x[1], np.array([2.0, 3.0]))
    array([[6., 4.],
           [4., 0.]])
    """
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
    """Return `(y, gradient, hessian)`, the value of the function and both derivatives."""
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
    """Return the Jacobian of `f(x, *args)` times the vector `v`, without forming the matrix.

    This is the rate at which y changes as x moves in the direction `v`. So `v` is shaped like x, and the
    result is shaped like y.

    >>> jvp(lambda x: x**2, np.array([2.0, 3.0]), np.array([1.0, 0.0]))
    array([4., 0.])
    """
    return _prep(f, "jvp", backend, has_aux).jvp(x, v, *args, out=out)


def value_and_jvp(
    f: Subject[Y], x: Any, v: Any, *args: Any, backend: Choice = None, has_aux: bool = False, out: Any = None
) -> tuple[Y, Any]:
    """Return `(y, jvp)`, the value of the function and its Jacobian times `v`."""
    return _prep(f, "jvp", backend, has_aux).value_and_jvp(x, v, *args, out=out)


def vjp(
    f: Subject[Any], x: X, w: Any, *args: Any, backend: Choice = None, has_aux: bool = False, out: Any = None
) -> X:
    """Return the vector `w` times the Jacobian of `f(x, *args)`, without forming the matrix.

    This is the gradient of the sum of the entries of y, weighted by `w`. So `w` is shaped like y, and the
    result is shaped like x.

    >>> vjp(np.cumsum, np.array([2.0, 3.0]), np.array([1.0, 1.0]))
    array([2., 1.])
    """
    return _prep(f, "vjp", backend, has_aux).vjp(x, w, *args, out=out)


def value_and_vjp(
    f: Subject[Y], x: X, w: Any, *args: Any, backend: Choice = None, has_aux: bool = False, out: Any = None
) -> tuple[Y, X]:
    """Return `(y, vjp)`, the value of the function and `w` times its Jacobian."""
    return _prep(f, "vjp", backend, has_aux).value_and_vjp(x, w, *args, out=out)


def hvp(
    f: Subject[Any], x: X, v: Any, *args: Any, backend: Choice = None, has_aux: bool = False, out: Any = None
) -> X:
    """Return the Hessian of `f(x, *args)` times the vector `v`, without forming the matrix.

    `f` must return one real number. Both `v` and the result are shaped like x.

    >>> hvp(lambda x: np.sum(x**3), np.array([2.0, 3.0]), np.array([1.0, 0.0]))
    array([12.,  0.])
    """
    return _prep(f, "hvp", backend, has_aux).hvp(x, v, *args, out=out)


def gradient_and_hvp(
    f: Subject[Any], x: X, v: Any, *args: Any, backend: Choice = None, has_aux: bool = False, out: Any = None
) -> tuple[X, X]:
    """Return `(gradient, hvp)`, the gradient of the function and its Hessian times `v`."""
    return _prep(f, "hvp", backend, has_aux).gradient_and_hvp(x, v, *args, out=out)


def derivative(
    f: Subject[Any], x: Any, *args: Any, backend: Choice = None, has_aux: bool = False, out: Any = None
) -> Any:
    """Return the derivative of `f(x, *args)` for an x that is one real number. It is shaped like y.

    >>> derivative(lambda t: np.array([t, t**2]), 3.0)
    array([1., 6.])
    """
    return _prep(f, "derivative", backend, has_aux).derivative(x, *args, out=out)


def value_and_derivative(
    f: Subject[Y], x: Any, *args: Any, backend: Choice = None, has_aux: bool = False, out: Any = None
) -> tuple[Y, Any]:
    """Return `(y, derivative)` for a function whose x is one number."""
    return _prep(f, "derivative", backend, has_aux).value_and_derivative(x, *args, out=out)


def second_derivative(
    f: Subject[Any], x: Any, *args: Any, backend: Choice = None, has_aux: bool = False, out: Any = None
) -> Any:
    """Return the second derivative of `f(x, *args)` for an x that is one real number. It is shaped like y.

    >>> second_derivative(lambda t: t**3, 2.0)
    np.float64(12.0)
    """
    return _prep(f, "second_derivative", backend, has_aux).second_derivative(x, *args, out=out)


def value_derivative_and_second_derivative(
    f: Subject[Y], x: Any, *args: Any, backend: Choice = None, has_aux: bool = False, out: Any = None
) -> tuple[Y, Any, Any]:
    """Return `(y, derivative, second_derivative)` for a function whose x is one number."""
    return _prep(f, "second_derivative", backend, has_aux).value_derivative_and_second_derivative(
        x, *args, out=out
    )
