"""Derivatives for a solver where the exact ones would mislead it.

Where x reaches the result through a search, the exact derivative lacks a slope that differences have. On a
kink, such as that of `abs(b)` at 0, it is zero although both sides may lead downhill.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .numbers import Vector

_MOST_PROBED = 32  # entries of x in one call, of which those with the steepest descent come first


class Box(NamedTuple):
    """Where the function may be called, and how large each entry of x is taken to be."""

    lower: Vector
    upper: Vector
    scale: Vector

    def moved(self, x: Vector, step: Vector) -> Vector:
        """A point that is outside the bounds already does not go further out."""
        return np.clip(x + step, np.minimum(self.lower, x), np.maximum(self.upper, x))


def _or_none(f: Callable[[Vector], Any], point: Vector) -> Any:
    try:
        found = f(point)
    except Exception:  # the solver did not ask for this point
        return None
    return found if np.isfinite(found.data if hasattr(found, "indptr") else found).all() else None


def difference(f: Callable[[Vector], Any], x: Vector, direction: Vector, step: float, box: Box) -> Vector:
    """Estimate the derivative in a direction, from one side if the other has no values."""
    reach = step / (np.max(abs(direction) / box.scale) or 1)
    ends = []
    for side in reach, -reach:
        point = x + side * direction
        value = _or_none(f, point) if np.array_equal(point, box.moved(x, side * direction)) else None
        ends.append((0.0, f(x)) if value is None else (side, value))
    if ends[0][0] == ends[1][0]:  # both sides lie outside the bounds, or outside the domain
        ends = [(side, f(x + side * direction)) for side in (reach, -reach)]
    (up, above), (down, below) = ends
    return np.atleast_1d((above - below) / (up - down))


def differences(f: Callable[[Vector], Any], x: Vector, step: float, box: Box) -> np.ndarray:
    """Estimate the Jacobian. Each entry of x moves by `step` times its scale."""
    units = (np.eye(1, x.size, k)[0] for k in range(x.size))
    return np.column_stack([difference(f, x, unit, step, box) for unit in units])


def off_the_kink(
    derivative: Callable[[Vector], Any], found: Any, weights: Vector | None, x: Vector, step: float, box: Box
) -> tuple[Vector, Any]:
    """Return a point beside x with its derivative if that leads downhill more steeply, or else x and `found`.

    What is minimised is the function itself, or else one whose gradient is `weights` times its Jacobian.
    """

    def gradient(matrix: Any) -> Vector:
        return np.asarray(matrix if weights is None else weights @ matrix)

    def gain(side: int, beside: Any) -> Vector:
        """Return by how much each entry descends faster on that side than was known."""
        return -side * gradient(beside) - 1.001 * abs(gradient(found))

    # One point on each side shows which entries are worth moving alone. They all move apart, as ties need.
    moves = step * box.scale * np.random.default_rng(0).uniform(0.5, 1, x.size)
    gains: dict[tuple[int, int], float] = {}
    for side in 1, -1:
        point = box.moved(x, side * moves)
        if (beside := _or_none(derivative, point)) is not None:
            own = np.where(point != x, gain(side, beside) * box.scale, 0)
            gains |= {(k, side): own[k] for k in np.flatnonzero(own > 0).tolist()}
    for k, side in sorted(gains, key=lambda key: -gains[key])[:_MOST_PROBED]:
        point = x + side * moves * (np.arange(x.size) == k)
        if (beside := _or_none(derivative, point)) is not None and gain(side, beside)[k] > 0:
            x, found = point, beside
    return x, found
