"""Complex residuals and data as real ones, in which the two parts of each entry follow one another."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import NamedTuple, cast

import numpy as np
from scipy import sparse

from ..errors import InputError
from ..trace import as_array
from ..trace.callers import adapter
from ..trace.values import static
from ..trees.pairs import as_pairs, interleaved, is_complex
from ..trees.tree import Record, branch_of

Function = Callable[..., object]

_TIMES_I = np.array([[0.0, -1.0], [1.0, 0.0]])


def in_parts(y: object) -> object:
    """Return a result of any structure with pairs for its complex numbers, or itself if it has none."""
    if isinstance(y, float):  # to ask a traced one for its dtype would tie the recording to its exact type
        return y
    if is_complex(y):
        return cast(np.ndarray, as_pairs(as_array(y))).reshape(-1)
    if not (branch := Record(y) if type(y) is SimpleNamespace else branch_of(y)):
        return y
    old = [branch.child(y, key) for key in branch.keys]
    new = tuple(map(in_parts, old))
    return y if all(a is b for a, b in zip(old, new)) else new


@adapter
def _residuals(f: Function, /, *args: object, **options: object) -> object:
    return in_parts(f(*args, **options))


def with_real_residuals(f: Function) -> Function:
    return functools.partial(_residuals, f)


def real_rows(matrix: object) -> object:
    """Return the Jacobian of complex residuals with a row for each of their parts. Others stay."""
    if not np.iscomplexobj(given := cast(np.ndarray, matrix)):
        return matrix
    if sparse.issparse(given):
        return sparse.csr_array(sparse.kron(given.real, [[1.0], [0.0]]) + sparse.kron(given.imag, [[0], [1]]))
    return interleaved(np.atleast_2d(given).T).T


def real_form(given: object) -> np.ndarray:
    """Return the matrix that does to the parts of a vector what a complex one does to the vector."""
    matrix = cast(np.ndarray, given if hasattr(given, "shape") else np.asarray(given))
    kron = cast("Callable[..., np.ndarray]", sparse.kron if sparse.issparse(matrix) else np.kron)
    return cast(np.ndarray, kron(matrix.real, np.eye(2)) + kron(matrix.imag, _TIMES_I))


def _is_array(value: object) -> bool:
    return isinstance(value, list | tuple | np.ndarray)


@adapter
def _on_held(f: Function, p: object, held: dict[str, object]) -> object:
    return f(p, held["xdata"])


@adapter
def _curve(f: Function, shape: tuple[int, ...], p: object, xdata: object) -> object:
    y = cast(np.ndarray, as_array(f(p, xdata)))
    y = y if hasattr(y, "shape") else np.asarray(y)
    return as_pairs(y if is_complex(y) and y.shape == shape else y + np.zeros(shape, complex)).reshape(-1)


class Data(NamedTuple):
    """The data of `curve_fit` in a form that SciPy takes, which would drop imaginary parts."""

    x: object
    y: object
    sigma: object
    nan_policy: str | None
    #: The shape of y if that was complex, and whether x is wrapped so that SciPy passes it on as it is.
    shape: tuple[int, ...] | None = None
    is_held: bool = False

    def unwrapping(self, f: Function) -> Function:
        """Adapt a function of the parameters and xdata, such as the Jacobian, to `x`."""
        return functools.partial(_on_held, f) if self.is_held else f

    def model(self, f: Function) -> Function:
        """Adapt the model to `x` and to `y`."""
        f = self.unwrapping(f)
        return f if self.shape is None else functools.partial(_curve, f, self.shape)


def _holds_complex(value: object) -> bool:
    return any(map(_holds_complex, value)) if isinstance(value, list | tuple) else is_complex(value)


def _errors(sigma: np.ndarray, size: int) -> np.ndarray:
    """A real error holds for both parts, and a complex one gives each part its own."""
    if sigma.shape == (size, size) and size > 1:
        return real_form(sigma)
    if sigma.size not in (1, size):
        return sigma  # it has an entry for each part already
    parts = interleaved(np.broadcast_to(sigma if is_complex(sigma) else sigma * (1 + 1j), size))
    if is_complex(sigma) and not np.all(parts):
        raise InputError(
            "sigma is complex, so each part is the error of that part of ydata, but some are zero. Pass "
            "abs(sigma) to give both parts the same error."
        )
    return parts


def real_data(
    x: object, y: object, sigma: object, nan_policy: str | None, convert: Callable[[object], np.ndarray]
) -> Data:
    """`convert` makes floats or complex numbers of data."""
    is_held = _is_array(x) and _holds_complex(x)
    if not (_holds_complex(y) or is_held):
        return Data(x, y, sigma, nan_policy)
    points, values = convert(x) if _is_array(x) or nan_policy == "omit" else x, convert(y)
    errors = None if sigma is None else convert(sigma)
    if nan_policy in ("omit", "raise"):
        gaps = np.isnan(cast(np.ndarray, points)).reshape(-1, values.size).any(0) if _is_array(points) else 0
        kept = np.flatnonzero(static(np.logical_not(np.isnan(values) | gaps)))
        if nan_policy == "raise" and kept.size < values.size:
            raise InputError("The data contain NaN. Pass nan_policy='omit' to leave those points out.")
        if errors is not None and errors.size > 1 and kept.size < values.size:
            errors = errors[kept] if errors.ndim == 1 else errors[np.ix_(kept, kept)]
        if kept.size < values.size:
            points, values = cast(np.ndarray, points)[..., kept], values[kept]
    points = {"xdata": points} if is_held else points
    if not is_complex(values):
        return Data(points, values, errors, None, None, is_held)
    errors = None if errors is None else _errors(errors, values.size)
    return Data(points, interleaved(values.reshape(-1)), errors, None, values.shape, is_held)
