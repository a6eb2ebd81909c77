"""The operators as functions. Each takes a preparation, or a function for a one-off call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from .errors import InputError
from .prep import Prep, request_for
from .protocol import Backend

X = TypeVar("X")
Y = TypeVar("Y")
Subject: TypeAlias = Callable[..., Y] | Prep[Y]
Choice: TypeAlias = str | Backend | None


def _prep(f: Subject[Y], operator: str, backend: Choice, has_aux: bool) -> Prep[Y]:
    if not isinstance(f, Prep):
        return Prep(request_for(f, backend, has_aux), (operator,), True, "once")
    if backend is not None or has_aux:
        raise InputError("A preparation has its backend and has_aux already. Pass them to prepare, not here.")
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
