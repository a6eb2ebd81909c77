"""Choosing the step of a central difference, so that it suits the scale on which the function varies.

The size of an entry only hints at that scale: `cos(1e-6 / w)` at 5e-7 needs a step far below the entry, and
`exp(w)` at 1e-13 one far above it. So where the usual step is in doubt, a ladder of steps is tried, and each
entry of y takes the widest step that the next narrower one confirms. Where both a wide and a narrow step are
confirmed, the wide one holds unless the function is seen to bend between them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from diffiface.errors import DiffifaceError

Vector: TypeAlias = NDArray[np.float64]

_MOST_STEPS = 40
_LARGE = 16  # the size of an entry beyond which the usual step needs confirming
_TRUSTED = 0.1  # the relative error beyond which an estimate says nothing
_VISIBLE = 1e-6  # the share of a slope by which it must move to show that the function bends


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
    #: The error as a share of `variation`. It is infinite unless a narrower step has confirmed this one.
    error: Vector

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
        #: Between steps. It is irrational, so that no period fits two of them, and float32 has room for few.
        self.ratio = math.exp(2 if eps < 1e-10 else 1)
        self._failures: list[Exception] = []
        self._tried: list[Difference] = []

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
                np.full_like(self.y, math.inf),
            )

    def search(self) -> Difference:
        """Return the best difference for each entry of y. If none is confirmed, it is the usual one."""
        found = self._from_a_tiny_entry() if is_tiny(self.size, self.step) else self._from_the_usual_step()
        if self._failures and not self._tried:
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
            nan = np.full_like(self.y, math.nan)
            return Difference(nan, nan, nan, nan, nan, np.full_like(self.y, math.inf))
        self._tried.append(found)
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
        narrow = self._descend(first, self.usual, self.finest)
        bend = _bend(self._tried, self.ratio, narrow)
        with np.errstate(all="ignore"):
            jumps = abs(narrow.slope - first.slope) > _TRUSTED / 100 * first.variation
        if not np.any(jumps & (bend == 0)):
            return narrow
        widest = self.usual * self.ratio**4
        wide = self._descend(self._attempt(widest), widest, self.usual / 2)
        with np.errstate(all="ignore"):
            contradicts = abs(wide.slope - narrow.slope) > 10 * wide.error * wide.variation
        return wide.where(jumps & contradicts & _is_blind(narrow, bend, wide), narrow)

    def _from_a_tiny_entry(self) -> Difference:
        """Try steps that keep the sign of the entry, and then the usual one."""
        step = self.size / self.ratio
        narrow = self._descend(self._attempt(step), step, self.finest)
        bend = _bend(self._tried, self.ratio, narrow)
        # Where the function bends on that scale, wide steps only have to show if a larger term was lost.
        finest = np.where(bend > 0, max(step, self.usual / self.ratio**2.5), self.step * step)
        wide = self._descend(self._attempt(self.usual), self.usual, finest)
        with np.errstate(all="ignore"):
            doubt = (wide.error + self.eps) * wide.variation
            agrees = abs(wide.slope - narrow.slope) <= 4 * doubt
            refines = agrees & (narrow.error * narrow.variation < doubt)
        is_better = _is_blind(narrow, bend, wide) | (~np.isfinite(narrow.slope) & np.isfinite(wide.slope))
        return wide._replace(slope=np.where(refines, narrow.slope, wide.slope)).where(is_better, narrow)

    def _ladder(self, step: float, finest: float) -> Iterator[Difference]:
        for _ in range(_MOST_STEPS):
            if (step := step / self.ratio) <= finest:
                return
            yield self._attempt(step)

    def _descend(self, first: Difference, step: float, finest: float | Vector) -> Difference:
        """Narrow the step while that helps, and return the best differences."""
        best = wider = first
        errors, unsettled = np.full_like(self.y, math.inf), np.isfinite(self.y)
        for narrower in self._ladder(step, np.min(finest, initial=step)):
            with np.errstate(all="ignore"):
                mismatch = _beyond(wider.slope - narrower.slope, 2 * narrower.rounding) + _beyond(
                    (wider.curvature - narrower.curvature) * wider.step, 8 * self.ratio * narrower.rounding
                )
                error = (mismatch + wider.rounding) / wider.variation
            improves = unsettled & (error < np.minimum(errors, _TRUSTED))
            stalls = ~improves & (errors < _TRUSTED / 10)
            best = wider.where(improves | (~np.isfinite(best.slope) & np.isfinite(wider.slope)), best)
            errors = np.where(improves, error, errors)
            unsettled &= ~(
                (mismatch <= self.tolerance * wider.variation) | stalls | (narrower.variation == 0)
            )
            unsettled &= ~(narrower.step / self.ratio <= finest)
            if not unsettled.any():
                break
            wider = narrower
        return best._replace(error=errors)


def _bend(ladder: Sequence[Difference], ratio: float, best: Difference) -> Vector:
    """Return how far the differences are seen to move towards the best as the square of the step.

    Those of a smooth function do. It is zero where they stay still, or only jump through rounding.
    """
    found = np.zeros_like(best.slope)
    with np.errstate(all="ignore"):
        for wide, middle, narrow in zip(ladder, ladder[1:], ladder[2:]):
            slopes = wide.slope - middle.slope, middle.slope - narrow.slope
            curvatures = wide.curvature - middle.curvature, middle.curvature - narrow.curvature
            for far, near in slopes, np.multiply(curvatures, wide.step):
                is_seen = (abs(far / near / ratio**2 - 1) < 0.2) & (abs(far) > _VISIBLE * best.variation)
                is_seen &= abs(narrow.slope - best.slope) <= abs(near)
                found = np.where(is_seen, np.maximum(found, abs(far)), found)
    return found


def _is_blind(narrow: Difference, bend: Vector, wide: Difference) -> NDArray[np.bool_]:
    """Tell where narrow steps may agree only because a term is rounded away, as x is in `1 + x`."""
    with np.errstate(all="ignore"):
        return (wide.error < _TRUSTED / 3) & (bend <= _VISIBLE * abs(wide.slope - narrow.slope))


def _beyond(difference: Vector, allowed: Vector) -> Vector:
    return np.maximum(abs(difference) - allowed, 0)


def is_tiny(size: float, step: float) -> bool:
    """Tell whether the usual step would be a notable part of an entry. Denormal entries count as zero."""
    return 1e-290 < size < math.sqrt(step)
