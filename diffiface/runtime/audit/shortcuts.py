"""Whether the derivative at x is the limit of the derivatives beside it.

If those agree from both sides and in two directions, and the values run into the value at x, then the function
is smooth there, and their limit is its derivative. If the sides differ, it is a true kink or step.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...ir.hints import TINY, Kind
from .beside import Array
from .limits import Estimate, Limit
from .samples import WIDEST, Line, Mask, Sample

#: The hints that hold on a stretch around a special point, and with them those that hold on it alone.
WIDE = {Kind.SHORTCUT, Kind.DIGITS, Kind.LOOP}
SPECIAL = {*WIDE, Kind.TIE}


class Contradiction(NamedTuple):
    """The components of y whose derivative at x is not its limit, and how that limit is taken."""

    line: Line
    #: For the first derivatives and any second ones, the components to mend and their slopes along the line.
    wrong: list[Mask]
    slopes: list[Array]
    #: For each step that was used, the components that count above x and below it.
    counting: list[tuple[Mask, Mask]]
    absent: tuple[Mask, Mask]
    #: The largest error of a limit, as a share of its row.
    error: float


def _is_inside(line: Line, k: int) -> bool:
    """Tell whether a side meets the same hints as x does, so that it is no witness against it."""
    own = line.centre.met(SPECIAL)
    return any(side.counts is not None and side.met(SPECIAL) == own for side in line.at(k))


def _shortcuts(samples: tuple[Sample, ...]) -> int:
    return max(sum(sample.met([Kind.SHORTCUT]).values()) for sample in samples)


def _change(line: Line, sample: Sample) -> Array:
    """Return how far each component is from its value at x, beyond rounding."""
    y = line.centre.orders[0][:, 0]
    return np.maximum(abs(sample.orders[0][:, 0] - y) - 100 * line.beside.eps * abs(y), 0)


def _widest(line: Line) -> int:
    """Return the first step at which the function gives something, or else the fine one."""
    return next((k for k in range(line.fine) if any(s.counts is not None for s in line.at(k))), line.fine)


def _is_kept(line: Line) -> Mask:
    """Return the components in which each entry is that of a side, or the mean of both, close to x."""
    found, slack = np.ones(len(line.centre.orders[0]), bool), 30 * line.step(line.fine)
    for claim, above, below in list(zip(line.centre.orders, *[s.orders for s in line.at(line.fine)]))[1:]:
        is_side = np.fmin(abs(above - claim), abs(below - claim)) <= slack * abs(claim)
        is_mean = abs((above + below) / 2 - claim) <= slack * (abs(claim) + abs(above - below) / 4)
        found &= (is_side | is_mean).all(1)
    return found


def has_edge(line: Line) -> bool:
    """Tell whether the first derivatives differ between the sides of x, or one side has none."""
    if _is_inside(line, _widest(line)):
        return False
    above, below = (sample.orders[1] for sample in line.at(line.fine))
    return not np.all(abs(above - below) <= 1e3 * line.step(line.fine) * (abs(above) + abs(below)))


def has_hole(line: Line) -> bool:
    """Tell whether the values of both sides run into one that is not the value at x."""
    y = line.centre.orders[0]
    limit = Limit(y.shape, (np.zeros(len(y), bool),) * 2)
    for k in itertools.takewhile(lambda k: not _is_inside(line, k), range(line.fine)):
        limit.add(*[sample.orders[0] for sample in line.at(k)])
    (above, below), (value, error) = limit.sides, limit.mean
    doubt = abs(above.value - below.value) + above.error + below.error + error + line.beside.eps**0.5 * abs(y)
    return bool(np.any(abs(value - y) > 100 * doubt))


class _Approach:
    """The limits of the values and the derivatives along a line, as far as the `open` components need them."""

    def __init__(self, line: Line, open: Mask) -> None:
        self.line, self.claims, first = line, line.centre.orders, _widest(line)
        # An iteration has only as many digits in its derivative as its tolerance gives it.
        iterates = any(sample.met([Kind.LOOP]) for sample in (line.centre, *line.at(first)))
        self.tolerance = max(1e-4 if iterates else 1e-7, 1e3 * line.beside.eps)
        self.has_left_a_shortcut = _shortcuts(line.at(first)) < _shortcuts((line.centre,))
        self.absent = self._absent(first)
        self.limits = [Limit(claim.shape, self.absent) for claim in self.claims]
        self.counting: list[tuple[Mask, Mask]] = []
        #: The least that the samples of each entry have come to.
        self._least = [np.full(claim.shape, np.nan) for claim in self.claims]
        for k in range(line.last + 1):
            if _is_inside(line, k) or (k > first + 3 and _shortcuts(line.at(k)) > _shortcuts(line.at(k - 1))):
                break
            self._add(k)
            if k > 1 and all(self._is_settled(order)[open].all() for order in self.derivatives):
                break

    @property
    def derivatives(self) -> range:
        return range(1, len(self.claims))

    def _absent(self, first: int) -> tuple[Mask, Mask]:
        """Return the components for which a side lies outside the domain, or gives a penalty for that."""
        near, far = ([_change(self.line, s) for s in self.line.at(k)] for k in (self.line.fine, first))
        jumps = [self.has_left_a_shortcut & (a > b / 2) for a, b in zip(near, far)]
        above, below = (~np.isfinite(near[k]) | (jumps[k] & ~jumps[1 - k]) for k in (0, 1))
        return above, below

    def _add(self, k: int) -> None:
        """Only values that close in on those at x count, since a wide step may pass over all that happens."""
        pair, wider = self.line.at(k), self.line.at(max(k - 1, 0))
        changes = [(_change(self.line, a), _change(self.line, b)) for a, b in zip(pair, wider)]
        above, below = (np.isfinite(new) & ~((new > 0.75 * old) & (k > 0)) for new, old in changes)
        self.counting.append((above, below))
        for order, limit in enumerate(self.limits):
            sides = [np.where(m[:, None], s.orders[order], np.nan) for m, s in zip((above, below), pair)]
            limit.add(*sides)
            self._least[order] = np.fmin(self._least[order], np.fmax(*map(np.abs, sides)))

    def size(self, order: int) -> Array:
        """Return what an error in each entry is measured against."""
        parts = self._least[order], self.limits[order].mean.value, self.claims[order]
        size = np.max([np.where(np.isfinite(part), abs(part), 0) for part in parts], 0)
        return np.asarray(np.maximum(size, 1e-4 * size.max()))

    def _is_settled(self, order: int) -> Mask:
        (value, error), size = self.limits[order].mean, self.size(order)
        confirms = abs(value - self.claims[order]) + error <= self.tolerance * size
        return np.asarray(confirms | (error <= self.line.beside.eps**0.6 * size) | self.limits[order].is_over)

    def differs(self, order: int, a: Estimate, b: Estimate) -> Mask:
        return np.asarray(
            abs(a.value - b.value) > 10 * (a.error + b.error) + self.tolerance * self.size(order)
        )

    def is_contradicted(self, order: int) -> Mask:
        """Return the entries whose limit is known, and is not what the operator gives at x."""
        claim, limit = self.claims[order], self.limits[order].mean
        is_known = limit.error <= 1e-2 * self.size(order)
        return is_known & (np.isnan(claim) | self.differs(order, limit, Estimate(claim, np.zeros(()))))

    def _is_continuous(self) -> Mask:
        """A shortcut may be off by as much as y changes within its tolerance, but its sides have to meet."""
        (value, error), y = self.limits[0].mean, self.claims[0]
        reach = np.fmin(*[_change(self.line, sample) for sample in self.line.at(_widest(self.line))])
        room = 10 * error + 100 * self.line.beside.eps * abs(y)
        above, below = self.limits[0].sides
        do_meet = abs(above.value - below.value) <= 10 * (above.error + below.error) + room
        is_near = abs(value - y) <= room + (3 * TINY / WIDEST) * reach[:, None]
        return np.asarray(do_meet & is_near)[:, 0]

    def wrong(self) -> list[Mask]:
        """Return, for each order of derivative, the components in which the limit is to take its place."""
        is_smooth = is_continuous = self._is_continuous()
        is_beyond, found = np.zeros_like(is_smooth), []
        for order in self.derivatives:
            claim, limit, contradicted = self.claims[order], self.limits[order], self.is_contradicted(order)
            above, below = limit.sides
            is_vague = contradicted & (
                above.error + below.error > 0.1 * np.fmin(abs(limit.mean.value - claim), self.size(order))
            )
            is_smooth = is_smooth & ~(self.differs(order, above, below) | is_vague).any(1)
            # A shortcut may lie on a true kink. Any slope between the sides serves there, but no other.
            is_outside = abs(claim - limit.mean.value) > 0.51 * abs(above.value - below.value)
            is_beyond = is_beyond | (
                self.has_left_a_shortcut & (contradicted & is_outside & ~is_vague).any(1)
            )
            found.append(contradicted.any(1) & (is_smooth | (is_beyond & is_continuous)))
        return found

    def is_narrow_feature(self, order: int, wrong: Mask) -> Mask:
        """Return the components whose derivative turns into that at x gradually, with no change of path."""
        line, claim, limit = self.line, self.claims[order], self.limits[order].mean.value
        contradicted = self.is_contradicted(order)

        def is_as_at_x(k: int) -> Mask:
            above, below = (sample.orders[order] for sample in line.at(k))
            is_near = np.fmin(abs(above - claim), abs(below - claim)) <= 0.3 * abs(limit - claim)
            return np.asarray((is_near | ~contradicted).all(1))

        open, found = wrong & is_as_at_x(line.fine), np.zeros_like(wrong)
        for k in range(len(self.counting), line.fine + 1):
            if not open.any():
                break
            has_turned = open & is_as_at_x(k)
            if all(a.met(WIDE) == b.met(WIDE) for a, b in zip(line.at(k), line.at(k - 1))):
                found |= has_turned
            open &= ~has_turned
        return found | open


def contradiction(line: Line, other: Callable[[], Line]) -> Contradiction | None:
    """Compare the derivatives at x with their limits along a line. The `other` one has to confirm a fault."""
    first, open = _widest(line), np.isfinite(line.centre.orders[0][:, 0])
    if _is_inside(line, first) or all(side.counts is None for side in line.at(first)):
        return None
    pairs = zip(line.at(first), line.at(line.fine))
    if all(far.met(WIDE) == near.met(WIDE) for far, near in pairs if far.counts is not None):
        open &= ~_is_kept(line)
    if not open.any():
        return None
    approach = _Approach(line, open)
    wrong = [open & mask for mask in approach.wrong()]
    wrong = [m & ~approach.is_narrow_feature(k, m) if m.any() else m for k, m in enumerate(wrong, 1)]
    if not np.any(wrong):
        return None
    # `a * b / (a + b)` is straight on each line through the origin, and yet has no derivative there.
    second = _Approach(other(), np.any(wrong, 0)) if line.direction.size > 1 else approach
    slopes, error = [], 0.0
    for order, mask in enumerate(wrong, 1):
        limit, size = approach.limits[order].mean, approach.size(order)
        mask &= ~approach.differs(order, limit, second.limits[order].mean).any(1)
        is_replaced = mask[:, None] & approach.is_contradicted(order)
        slopes.append(np.where(is_replaced, limit.value, line.centre.orders[order]).sum(1))
        error = max(error, np.max(limit.error / size.max(), where=is_replaced, initial=0))
    found = Contradiction(line, wrong, slopes, approach.counting, approach.absent, error)
    return found if np.any(wrong) else None
