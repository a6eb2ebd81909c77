"""A solution as a function of time, put together from the steps of SciPy's steppers."""

from __future__ import annotations

import bisect
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import ndimage

from .callbacks import Array

Piece: TypeAlias = Callable[[float | Array], Array]

_NEIGHBOURS = 10  # steps on each side, among which a short one marks a sudden change


class Crossing(NamedTuple):
    time: float
    #: The time and the state before it, and those after it.
    sides: tuple[float, Array, float, Array]


def constant_piece(state: Array) -> Piece:
    return lambda t: np.multiply.outer(state, np.ones(np.shape(t)))


class Trajectory:
    """A solution as a function of time, in pieces."""

    def __init__(self, sign: float) -> None:
        self.sign = sign
        #: Where each piece ends, times the sign, so that these ascend.
        self.ends: list[float] = []
        self.pieces: list[Piece] = []
        self.crossings: list[Crossing] = []

    def add(self, end: float, piece: Piece) -> None:
        self.ends.append(self.sign * end)
        self.pieces.append(piece)

    def at(self, t: float) -> Array:
        return self.pieces[bisect.bisect_left(self.ends, self.sign * t, hi=len(self.ends) - 1)](t)

    def rows(self, times: Array, size: int) -> Array:
        found, places = np.empty((len(times), size)), np.searchsorted(self.ends[:-1], self.sign * times)
        order = np.argsort(places, kind="stable")
        for group in np.split(order, np.flatnonzero(np.diff(places[order])) + 1) if len(order) else ():
            found[group] = self.pieces[places[group[0]]](times[group]).T
        return found

    def sudden_changes(self) -> Array:
        """Return the times at which the steps were far shorter than those around them."""
        steps, width = np.diff(self.ends, prepend=-np.inf), 2 * _NEIGHBOURS + 1
        is_least = steps == ndimage.minimum_filter1d(steps, width)
        is_sudden = is_least & (3 * steps < ndimage.maximum_filter1d(steps, width))
        return np.asarray(self.sign * np.compress(is_sudden, self.ends))
