"""Choosing the step of a central difference, so that it suits the scale on which the function varies.

The size of an entry only hints at that scale: `cos(1e-6 / w)` at 5e-7 needs a step far below the entry, and
`exp(w)` at 1e-13 one far above it. So where the usual step is in doubt, a ladder of steps is tried, and each
entry of y takes the widest step that the next narrower one confirms.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from diffiface.errors import DiffifaceError

Vector: TypeAlias = NDArray[np.float64]

_RATIO = math.e**2  # between steps. It is irrational, so that no period fits two of them.
_MOST_STEPS = 40
_LARGE = 16  # the size of an entry beyond which the usual step needs confirming
_TRUSTED = 0.1  # the relative error beyond which an estimate says nothing


class Sample(NamedTuple):
    """The values on either side of a point, and how far away each was taken, after rounding."""

    above: Vector
    below: Vector
    up: float
    down: float


class Difference(NamedTuple):
    """What one step gives. Each field has an entry for each entry of y."""

    slope: Vector
    curvature: Vector
    step: Vector
    #: The larger of the two one-sided slopes, in magnitude. Errors are judged against it.
    variation: Vector
    #: The error in the slope that the rounding of y accounts for.
    rounding: Vector

    def where(self, mask: NDArray[np.bool_], other: Difference) -> Difference:
        return Difference(*[np.where(mask, own, theirs) for own, theirs in zip(self, other)])


class Line:
    """A function along a line through x, on which the entries that move have about the magnitude `size`.

    `sample(h)` calls it at a distance h on either side. `y` is its value at x, and `noise` is the rounding
    error of that. `step` is the usual step, relative to the entry or to 1, whichever is larger.
    """

    def __init__(
        self,
        sample: Callable[[float], Sample],
        y: Vector,
        noise: Vector,
        size: float,
        step: float,
        eps: float,
    ) -> None:
        self.sample, self.y, self.noise, self.size, self.step = sample, y, noise, size, step
        self.eps, self.usual, self.finest = eps, step * max(1, size), 8 * eps * size
        self.tolerance = max(math.sqrt(eps), step**2)
        self._failures: list[Exception] = []
        self._has_values = False

    def difference(self, step: float) -> Difference:
        above, below, up, down = self.sample(step)
        with np.errstate(all="ignore"):
            right, left = (above - self.y) / up, (self.y - below) / down
            return Difference(
                (above - below) / (up + down),
                2 * (right - left) / (up + down),
                np.full_like(self.y, step),
                np.maximum(abs(right), abs(left)),
                self.noise / step,
            )

    def search(self) -> Difference:
        """Return the best difference for each entry of y. If none is confirmed, it is the usual one."""
        found = self._from_a_tiny_entry() if is_tiny(self.size, self.step) else self._from_the_usual_step()
        if self._failures and not self._has_values:
            raise self._failures[0]
        return found

    def _attempt(self, step: float) -> Difference:
        """A step that leaves the function's domain gives NaN, so that a narrower one is tried."""
        try:
            found = self.difference(step)
        except DiffifaceError:
            raise
        except Exception as error:
            self._failures.append(error)
            return Difference(*[np.full_like(self.y, math.nan)] * 5)
        self._has_values = True
        return found

    def _from_the_usual_step(self) -> Difference:
        first = self._attempt(self.usual)
        # Where the slope hardly changes across the step, two calls are enough. At zero or at a large entry
        # that proves less, since an odd function that is centred there would pass at any step.
        with np.errstate(all="ignore"):
            straight = abs(first.curvature) * self.usual <= 32 * (
                self.step * abs(first.slope) + first.rounding
            )
        if 0 < self.size <= _LARGE and straight.all():
            return first
        return self._descend(first, self.usual, self.finest)[0]

    def _from_a_tiny_entry(self) -> Difference:
        """Begin with a step in proportion to the entry, which keeps its sign, and widen it if need be."""
        step = self.step * self.size
        narrow, narrow_error = self._descend(self._attempt(step), step, self.finest)
        if np.all(narrow_error <= 30 * self.eps / self.step):
            return narrow
        wide, wide_error = self._descend(self._attempt(self.usual), self.usual, step)
        with np.errstate(all="ignore"):
            # Wide steps can agree with each other because all of them pass over a narrow feature.
            contradicts = abs(wide.slope - narrow.slope) > 1000 * narrow_error * narrow.variation
        is_better = (wide_error <= np.maximum(narrow_error, self.tolerance)) & ~contradicts
        return wide.where(is_better & np.isfinite(wide.slope), narrow)

    def _ladder(self, step: float, finest: float) -> Iterator[Difference]:
        for _ in range(_MOST_STEPS):
            if (step := step / _RATIO) <= finest:
                return
            yield self._attempt(step)

    def _descend(self, first: Difference, step: float, finest: float) -> tuple[Difference, Vector]:
        """Narrow the step while that helps. Return the best differences, with their relative errors."""
        best = wider = first
        errors, unsettled = np.full_like(self.y, math.inf), np.isfinite(self.y)
        for narrower in self._ladder(step, finest):
            with np.errstate(all="ignore"):
                mismatch = _beyond(wider.slope - narrower.slope, 2 * narrower.rounding) + _beyond(
                    (wider.curvature - narrower.curvature) * wider.step, 8 * _RATIO * narrower.rounding
                )
                error = (mismatch + wider.rounding) / wider.variation
            improves = unsettled & (error < np.minimum(errors, _TRUSTED))
            stalls = ~improves & (errors < _TRUSTED / 10)
            best = wider.where(improves | (~np.isfinite(best.slope) & np.isfinite(wider.slope)), best)
            errors = np.where(improves, error, errors)
            unsettled &= ~(
                (mismatch <= self.tolerance * wider.variation) | stalls | (narrower.variation == 0)
            )
            if not unsettled.any():
                break
            wider = narrower
        return best, errors


def _beyond(difference: Vector, allowed: Vector) -> Vector:
    return np.maximum(abs(difference) - allowed, 0)


def is_tiny(size: float, step: float) -> bool:
    """Tell whether the usual step would be a notable part of an entry. Denormal entries count as zero."""
    return 1e-290 < size < math.sqrt(step)
