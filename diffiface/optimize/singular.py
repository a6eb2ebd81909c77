"""Finite differences for the entries of a derivative that are infinite or NaN.

SciPy's solvers get past such points, because they take differences everywhere. There are two kinds.
`sqrt(d * t)` is smooth in d, but where the data has t = 0, native code multiplies a zero by an infinity: a
central difference gives that entry accurately. `sqrt(x)` has no derivative at 0: a one-sided difference
tells the solver which way to leave.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..operators import derivative
from .numbers import Vector

#: Each column costs several calls of the function, so beyond this many a warning serves better than a wait.
_MOST_COLUMNS = 20_000
#: The search for a step multiplies or divides it by this factor, at most `_TRIES` times.
_FACTOR, _TRIES = 1000.0, 8


class Differences:
    """Differences of the vector function `f` at `x`. `eps` is the relative error of its values."""

    def __init__(self, f: Callable[[Vector], Any], x: Vector, eps: float, upper: Vector) -> None:
        self.f, self.x, self.eps, self.upper = f, x, eps, upper
        self.y = np.atleast_1d(f(x))

    def _at(self, point: Vector) -> Vector:
        try:
            return np.atleast_1d(self.f(point))
        except Exception:  # the solver did not ask for this point
            return np.full(self.y.shape, math.nan)

    def _with_entry(self, k: int, entry: float) -> Vector:
        point = self.x.copy()
        point[k] = entry
        return self._at(point)

    def _change(self, f: Callable[[float], Vector], at: float, step: float) -> tuple[float, Vector]:
        """Fit a step to the scale on which `f` varies, and return it with the change that it makes."""
        size, change = np.max(abs(self.y)), f(at + step) - self.y

        def is_lost(change: Vector) -> bool:
            return bool(np.max(abs(change)) < self.eps**0.75 * size)

        grows = is_lost(change)
        for _ in range(_TRIES):
            # Only at zero does the entry itself say nothing of how small a step must be.
            if not (is_lost(change) if grows else at == 0 and 0 < size / 1000 < np.max(abs(change))):
                break
            next_step = step * _FACTOR if grows else step / _FACTOR
            next_change = f(at + next_step) - self.y
            if not np.isfinite(next_change).all() or (not grows and is_lost(next_change)):
                break
            step, change = next_step, next_change
        return (at + step) - at, change

    def _slope(self, f: Callable[[float], Vector], at: float, upper: float) -> Vector:
        """Take the central difference where a one-sided one converges to it, and else the one-sided one."""
        first = self.eps**0.5 * (abs(at) or 1)
        for side in (1, -1) if at + 8 * first <= upper else (-1, 1):
            step, change = self._change(f, at, side * first)
            if np.isfinite(change).all():
                break
        near, far = change / step, (f(at + 8 * step) - self.y) / (8 * step)
        central = derivative(f, at, backend="finite")
        noise = 64 * self.eps * abs(self.y / step) + 64 * self.eps**0.5 * abs(near)
        return np.where(abs(near - central) <= abs(far - central) / 4 + noise, central, near)

    def column(self, k: int) -> Vector:
        """Estimate the derivative with respect to one entry of x."""
        return self._slope(functools.partial(self._with_entry, k), self.x[k], self.upper[k])

    def along(self, direction: Vector) -> Vector:
        """Estimate the derivative in a direction, which may leave the domain on both sides of x."""
        reach = np.max(abs(direction) / np.where(self.x == 0, 1, abs(self.x)))
        if not reach:
            return np.zeros(self.y.shape)
        slope = reach * self._slope(lambda t: self._at(self.x + t * (direction / reach)), 0.0, math.inf)
        if np.isfinite(slope).all() or not direction.min() < 0 < direction.max():
            return np.asarray(slope)
        return self.along(np.maximum(direction, 0)) - self.along(np.maximum(-direction, 0))

    def fill(self, matrix: Any) -> bool:
        """Replace what is not finite in a gradient or in a dense or CSR matrix, if all of it can be."""
        if not np.isfinite(self.y).all():
            return False
        if isinstance(matrix, np.ndarray):
            entries = np.atleast_2d(matrix)
            rows, columns = places = np.nonzero(~np.isfinite(entries))
        else:
            entries, places = matrix.data, np.nonzero(~np.isfinite(matrix.data))
            rows, columns = np.searchsorted(matrix.indptr, places[0], "right") - 1, matrix.indices[places]
        order = np.argsort(columns)
        distinct, starts = np.unique(columns[order], return_index=True)
        if len(distinct) > _MOST_COLUMNS:
            return False
        slopes = np.empty(len(rows))
        for k, own in zip(distinct.tolist(), np.split(order, starts[1:])):
            slopes[own] = self.column(k)[rows[own]]
            if not np.isfinite(slopes[own]).all():
                return False
        entries[places] = slopes
        return True

    def fill_product(self, product: Vector, direction: Vector) -> bool:
        """Replace what is not finite in the derivative in a direction, if all of it can be."""
        if not np.isfinite(self.y).all():
            return False
        filled = np.where(np.isfinite(product), product, self.along(direction))
        if whole := bool(np.isfinite(filled).all()):
            product[:] = filled
        return whole
