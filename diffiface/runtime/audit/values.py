"""Whether the values beside x have a slope that the derivative lacks.

A bisection is a staircase whose steps are far too fine to matter, and each of them is flat. So its
differences settle on one slope over a range of steps, while the derivative keeps another. True steps give
differences that grow as the step shrinks, and ripples give a derivative that changes as fast as the values.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from .beside import Array
from .samples import RATIO, Line, Mask

#: Gives the values at a step on one side, or at x for the side 0.
Values = Callable[[int, int], Array]


class Shortfall(NamedTuple):
    """The slope along the line of the component that is furthest off: as derived, and as the values show."""

    derived: float
    shown: float
    #: The number of the step at which differences are most accurate.
    rung: int

    @property
    def step(self) -> float:
        """That step as a share of x."""
        return Line.step(self.rung)


class _Rung(NamedTuple):
    """What one step shows, for each component."""

    quotient: Array
    #: The quotient less the derivative at x, and the same for the mean of the derivatives beside x.
    excess: Array
    drift: Array
    #: How far the quotients of the two sides differ, and what of that the derivatives there do not explain.
    spread: Array
    skew: Array
    noise: Array


def _rung(line: Line, k: int, order: int, values: Values, slope: Array) -> _Rung:
    h, (y, above, below) = line.step(k), (values(k, side) for side in (0, 1, -1))
    quotient, bend = (above - below) / (2 * h), (above + below - 2 * y) / h
    up, down = (sample.orders[order].sum(1) for sample in line.at(k))
    noise = 8 * line.beside.eps * (abs(y) + abs(above) + abs(line.centre.orders[order]).sum(1)) / h
    return _Rung(
        quotient,
        quotient - slope,
        (up + down) / 2 - slope,
        abs(bend),
        np.fmin(abs(bend), abs(bend - (up - down) / 2)),
        noise,
    )


def _are_close(a: Array, b: Array, c: Array) -> Mask:
    return np.asarray(np.maximum(abs(a - b), abs(c - b)) < 0.25 * abs(b))


def hides_a_slope(line: Line, k: int) -> bool:
    """Tell whether the values turn at x while the derivative does not, so that it is zero only by chance."""
    y, slope = (order.sum(1) for order in line.centre.orders[:2])
    rung = _rung(line, k, 1, lambda k, side: line.on_side(k, side).orders[0][:, 0] if side else y, slope)
    return bool(
        np.any((rung.skew > 0.01 * rung.spread + 10 * rung.noise) & (abs(rung.quotient) < rung.spread))
    )


def shortfall(
    line: Line, order: int, slope: Array, tolerance: float, steps: range, values: Values, rounds: bool
) -> Shortfall | None:
    """Compare the slope of each component with the differences of its values.

    If the function `rounds`, it has stairs that are meant to be flat, however fine they are.
    """
    is_open = np.isfinite(slope) & np.isfinite(values(0, 0))
    #: The excess of each suspect, and the least that any wider step has shown.
    found, least = np.full(slope.shape, np.nan), np.full(slope.shape, np.inf)
    is_steady, persists = np.ones_like(is_open), np.ones_like(is_open)
    is_smooth, is_deep = np.zeros_like(is_open), np.zeros_like(is_open)
    rungs: list[_Rung] = []
    for k in steps:
        rungs.append(rung := _rung(line, k, order, values, slope))
        quotient, excess, drift, spread, _, noise = rung
        # At a minimum the slope is no measure of anything, so the curvature joins it.
        room = tolerance * (abs(quotient) + abs(slope) + 0.1 * spread / line.step(k)) + noise
        is_open &= ~(abs(excess) <= room)
        if k == steps[0]:  # where Simpson's rule spares most functions the further steps
            is_open &= ~(abs(excess - drift / 3) <= room)
        least = np.fmin(least, abs(excess))
        if len(rungs) > 2:
            quotients, excesses, *_ = zip(*rungs[-3:])
            is_open &= ~(abs(excess - RATIO * excesses[1]) < 0.01 * abs(excess))  # a jump
            is_suspect = is_open & _are_close(*excesses) & (abs(excess) > room + 10 * noise) & (quotient != 0)
            # The jumps of a true staircase may add up alike by chance, but hardly on each side too.
            is_suspect &= np.all([wider.skew < 0.6 * abs(excess) for wider in rungs[-3:]], 0)
            found = np.where(is_suspect & (least > 0.3 * abs(excess)), excesses[1], found)
            is_open &= np.isnan(found)
            is_unexplained = abs(excess - drift) > 0.3 * abs(found)
            is_smooth |= _are_close(*quotients) & (spread < 0.3 * abs(found)) & is_unexplained
        is_steady &= ~(abs(drift) > 0.3 * abs(found))
        persists &= ~((abs(excess) < 0.3 * abs(found)) & (noise < 0.1 * abs(found)))
        is_deep |= (k >= line.fine) & (noise < 0.1 * abs(found)) & np.isfinite(excess)
        if not (is_open | (np.isfinite(found) & (is_steady | persists))).any():
            return None
    # A derivative that has lost its digits is not steady, but then the values are smooth at any step.
    is_short = np.isfinite(found) & (is_steady & (persists | (not rounds)) | persists & is_smooth & is_deep)
    if not is_short.any():
        return None
    worst = int(np.argmax(np.where(is_short, abs(found), 0)))
    changes = [abs(a.quotient - b.quotient)[worst] + b.noise[worst] for a, b in pairwise(rungs)]
    settled = [abs(rung.excess[worst] - found[worst]) < 0.3 * abs(found[worst]) for rung in rungs[1:]]
    best = int(np.nanargmin(np.where(settled, changes, np.inf))) + 1
    return Shortfall(float(slope[worst]), float(rungs[best].quotient[worst]), steps[best])
