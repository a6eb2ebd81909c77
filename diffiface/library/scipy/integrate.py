"""The rules of `scipy.integrate` for given samples."""

from __future__ import annotations

from typing import Any

from ..._util.libraries import np, tolerant
from ...trace.dispatch import NAMESPACES, implements
from ...trace.recording import Unsupported
from ...trace.values import lift_all, static

integrate = tolerant("scipy.integrate")

NAMESPACES.append("scipy.integrate")


def _samples(y: Any, x: Any, dx: Any, axis: Any) -> tuple[Any, Any]:
    """The samples and the widths between them, along the last axis."""
    y, given = lift_all(y, dx if x is None else x)
    y = np.moveaxis(y, static(axis), -1)
    if (x is None and given.ndim) or given.ndim not in (0, 1, y.ndim) or not y.size:
        raise Unsupported("these shapes")
    if x is None:
        return y, np.broadcast_to(given, (y.shape[-1] - 1,))
    x = given if given.ndim == 1 else np.moveaxis(given, static(axis), -1)
    return y, x[..., 1:] - x[..., :-1]


def _trapezoids(y: Any, widths: Any) -> Any:
    return widths * (y[..., 1:] + y[..., :-1]) / 2


@implements(integrate.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    return np.sum(_trapezoids(*_samples(y, x, dx, axis)), axis=-1)


@implements(integrate.cumulative_trapezoid)
def cumulative_trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1, initial: Any = None) -> Any:
    total = np.cumsum(_trapezoids(*_samples(y, x, dx, axis)), axis=-1)
    if initial is not None:  # SciPy 1.14 accepts any number here, and does not add it to the rest
        first = np.full((*total.shape[:-1], 1), static(initial), total.dtype)
        total = np.concatenate([first, total], axis=-1)
    return np.moveaxis(total, -1, static(axis))


def _over(a: Any, b: Any) -> Any:
    """SciPy takes a quotient of widths as zero where a point is repeated."""
    return np.where(b == 0, 0, a / np.where(b == 0, 1, b))


@implements(integrate.simpson)
def simpson(y: Any, x: Any = None, *, dx: Any = 1.0, axis: Any = -1) -> Any:
    y, widths = _samples(y, x, dx, axis)
    n, widths = y.shape[-1], widths.astype(float)
    if n < 3:
        return np.sum(_trapezoids(y, widths), axis=-1)
    end = n - 1 if n % 2 else n - 2
    a, b = widths[..., 0:end:2], widths[..., 1:end:2]
    left, middle, right = y[..., 0:end:2], y[..., 1:end:2], y[..., 2 : end + 1 : 2]
    weighted = left * (2 - _over(b, a)) + middle * _over((a + b) ** 2, a * b) + right * (2 - _over(a, b))
    total = np.sum((a + b) / 6 * weighted, axis=-1)
    if n % 2:
        return total
    # The interval that is left over lies under the parabola through the last three points.
    a, b = widths[..., -2], widths[..., -1]
    last = _over(2 * b**2 + 3 * a * b, a + b) * y[..., -1] + _over(b**2 + 3 * a * b, a) * y[..., -2]
    return total + (last - _over(b**3, a * (a + b)) * y[..., -3]) / 6
