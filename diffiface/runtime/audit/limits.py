"""The limit of samples at steps that shrink, by Richardson's extrapolation, with an estimate of its error."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from .beside import Array
from .samples import RATIO, Mask


class Estimate(NamedTuple):
    value: Array
    #: It is infinite where nothing is known.
    error: Array


class _Extrapolation:
    """Removes these powers of the step in turn, and keeps for each entry the result that has settled best."""

    def __init__(self, shape: tuple[int, ...], powers: tuple[int, ...]) -> None:
        self.powers = powers
        self.best = Estimate(np.full(shape, math.nan), np.full(shape, math.inf))
        #: The entries in which rounding has taken over, so that a later agreement would be an accident.
        self.is_over = np.zeros(shape, bool)
        self._row: list[Array] = []
        self._changes: list[Array] = []

    def add(self, sample: Array) -> None:
        row, changes = [sample], []
        for power, earlier in zip(self.powers, self._row):
            changes.append(abs(row[-1] - earlier))
            row.append(row[-1] + (row[-1] - earlier) / (RATIO**power - 1))
        (value, error), least = self.best, np.full(sample.shape, math.inf)
        for power, candidate, change, before in zip(self.powers, row[1:], changes, self._changes):
            doubt = np.maximum(change, before / RATIO**power)  # one small change alone may be chance
            is_better = (doubt < error) & ~self.is_over
            value, error = np.where(is_better, candidate, value), np.where(is_better, doubt, error)
            least = np.fmin(least, doubt)
        self.is_over |= (error <= 1e-4 * abs(value)) & (least > 4 * error)
        self.best, self._row, self._changes = Estimate(value, error), row, changes


class Limit:
    """The limits from above and from below, and their mean."""

    def __init__(self, shape: tuple[int, ...], absent: tuple[Mask, Mask]) -> None:
        """`absent` marks the rows that have no values above x, and those that have none below."""
        self._sides = _Extrapolation(shape, (1, 2, 3, 4, 5)), _Extrapolation(shape, (1, 2, 3, 4, 5))
        # If one smooth formula holds on both sides, their mean has only even powers and needs fewer steps.
        self._even = _Extrapolation(shape, (2, 4, 6, 8))
        self._absent = absent[0][:, None], absent[1][:, None]
        #: The least that the samples of each entry have come to.
        self.least = np.full(shape, math.nan)

    def add(self, above: Array, below: Array) -> None:
        self._sides[0].add(above)
        self._sides[1].add(below)
        self._even.add((above + below) / 2)
        self.least = np.fmin(self.least, np.fmax(abs(above), abs(below)))

    @property
    def sides(self) -> tuple[Estimate, Estimate]:
        """At the edge of the domain, the side that has values stands for the other too."""
        above, below = (side.best for side in self._sides)
        return _chosen(self._absent[0], below, above), _chosen(self._absent[1], above, below)

    @property
    def mean(self) -> Estimate:
        (above, below), even = self.sides, self._even.best
        both = Estimate((above.value + below.value) / 2, (above.error + below.error) / 2)
        return _chosen(even.error < both.error, even, both)

    @property
    def doubt(self) -> Array:
        """How far the sides may seem to differ by their errors alone."""
        above, below = self.sides
        return above.error + below.error

    def settles(self, claim: Array) -> Mask:
        """Return the entries that have a limit at all, each judged by its own size.

        One that is zero throughout is all noise, which serves only where the claim is no number.
        """
        value, error = self.mean
        size = np.nan_to_num(np.fmax(abs(value), self.least), posinf=0)
        is_noise = np.isnan(claim) & (error <= 1e-9 * size.max(1, keepdims=True, initial=0))
        return np.asarray((error <= 1e-2 * size) | is_noise)

    def spans(self, claim: Array) -> Mask:
        """Return the entries that lie between the sides, as any slope at a kink does."""
        above, below = self.sides
        return np.asarray(abs(claim - self.mean.value) <= 0.51 * abs(above.value - below.value) - self.doubt)

    @property
    def is_over(self) -> Mask:
        above, below = (side.is_over | absent for side, absent in zip(self._sides, self._absent))
        return above & below & (self._even.is_over | np.isinf(self._even.best.error))


def _chosen(mask: Mask, first: Estimate, second: Estimate) -> Estimate:
    return Estimate(np.where(mask, first.value, second.value), np.where(mask, first.error, second.error))
