"""The derivative of a curve at 0 from its values alone, with an estimate of the error."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

WIDEST = 0.11
_RATIO = math.e  # irrational, so that neither a period nor the grid of floats can fit every step
_SMALLEST = 1e-140  # entry that steps are fitted to, since the square of a step must not underflow
_CHUNK = 4096  # components at a time, since each takes a dozen columns of work


class Estimate(NamedTuple):
    """Each field has an entry for each component of the curve."""

    value: Any
    error: Any
    #: The derivatives from either side. Where they differ, `kinked` is set and `error` spans both.
    below: Any
    above: Any
    kinked: Any
    #: How far the curve moves over the widest step.
    change: Any
    #: For a second derivative, the part of `change` that is even in the step.
    bend: Any


def _extrapolated(quotients: Any, powers: tuple[int, ...]) -> tuple[Any, Any]:
    """Richardson's values without these powers of the step, and how far each is from the next."""
    for power in powers:
        quotients = quotients[1:] + np.diff(quotients, axis=0) / (_RATIO**power - 1)
    spread = abs(np.diff(quotients, axis=0))
    return quotients[:-1], np.where(np.isfinite(spread), spread, np.inf)


def _limit(quotients: Any, powers: tuple[int, ...], gain: Any, noise: Any, claim: Any) -> tuple[Any, Any]:
    """The best value and its error. `gain` is what each quotient multiplies the noise of the curve by."""
    values, spread = _extrapolated(quotients, powers)
    gain = gain[-len(values) :]
    # At the finest steps the spread is all rounding, which shows how noisy the function really is.
    noise = np.maximum(noise, np.max(spread[-4:] / gain[-4:], axis=0))
    errors = 4 * (spread + noise * gain)
    # Wide steps can agree with each other because all of them pass over a narrow feature.
    low = np.fmax.accumulate((values - 4 * errors)[::-1])[::-1]
    high = np.fmin.accumulate((values + 4 * errors)[::-1])[::-1]
    outvoted = (values + errors < low) | (values - errors > high)
    ranks = np.where(outvoted, np.inf, errors)
    best = np.argmin(ranks, axis=0)[None]
    value, error = (np.take_along_axis(a, best, 0)[0] for a in (values, ranks))
    # Fine steps can be lost inside the function, so a run of steps that gives the claim's digits counts too.
    steady = np.maximum(spread[1:], spread[:-1])
    borne_out = np.any(outvoted[1:] & (steady < 1e-4 * abs(claim)) & (abs(values[1:] - claim) <= steady), 0)
    return np.where(borne_out & np.isfinite(error), claim, value), error


def estimate(
    curve: Callable[[float], Any], order: int, grain: float, eps: float, size: Any, claim: Any
) -> Estimate:
    """The first or second derivative of `curve`, which gives a vector that is zero at 0.

    Its entries are differences of numbers of magnitude `size`, and NaN outside its domain. A step of
    `grain` is as large as the smallest entry of x that it moves.
    """
    count = math.ceil(math.log(WIDEST / (max(grain, _SMALLEST) * eps**0.7), _RATIO) + 2)
    steps = WIDEST / _RATIO ** np.arange(count)[:, None]
    right, left = (np.array([curve(sign * h) for h in steps[:, 0].tolist()]) for sign in (1, -1))
    parts = [slice(k, k + _CHUNK) for k in range(0, len(claim), _CHUNK)]
    found = [
        _from_samples(steps, right[:, k], left[:, k], order, grain, eps, size[k], claim[k]) for k in parts
    ]
    return Estimate(*map(np.concatenate, zip(*found)))


def _from_samples(
    steps: Any, right: Any, left: Any, order: int, grain: float, eps: float, size: Any, claim: Any
) -> Estimate:
    with np.errstate(all="ignore"):
        moved = np.fmax(abs(right), abs(left))
        moved = np.where(np.isfinite(moved), moved, 0)
        widest = np.argmax(moved > 0, axis=0)[None]
        even = moved if order == 1 else np.fmin(moved, abs(right + left))
        change, bend = (np.take_along_axis(a, widest, 0)[0] for a in (moved, even))
        # x is rounded too, which moves the curve by its slope.
        slope = np.ma.median(np.ma.masked_equal(moved / steps, 0), axis=0).filled(0)  # type: ignore[no-untyped-call]
        noise, gain = eps * (size + grain * slope), steps**-order
        # A curve that is flat nearby, against the claim, may be a slope that is rounded into stairs.
        stair = np.min(moved, axis=0, initial=np.inf, where=moved > 0)
        noise = np.where((moved[-1] == 0) & (change > 0) & (claim != 0), np.maximum(noise, stair), noise)
        if order == 1:
            central, one_sided = (right - left) / (2 * steps), [-left / steps, right / steps]
        else:
            central = (right + left) * gain
            one_sided = [2 * np.diff(g / steps, axis=0) / np.diff(steps, axis=0) for g in (left, right)]
        value, error = _limit(central, (2, 4), gain, noise, claim)
        (below, low), (above, high) = (_limit(q, (1, 2, 3), 4 * gain, noise, np.nan) for q in one_sided)
        kinked = abs(above - below) > 4 * (low + high) + 1e-3 * (abs(above) + abs(below))
        # Sides that disagree less clearly may be those of a kink that rounding hides.
        error = np.where(~kinked & (abs(above - below) > (low + high) / 4), error + abs(above - below), error)
        edge = np.isinf(error)  # of the domain, so that only one side has values
        value = np.where(edge, np.where(low < high, below, above), value)
        error = np.where(edge, 4 * np.minimum(low, high), error)
        error = np.where(
            kinked, error + low + high + np.maximum(abs(above - value), abs(below - value)), error
        )
    return Estimate(value, error, below, above, kinked, change, bend)
