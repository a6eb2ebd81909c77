"""How the values and the derivatives behave as the points of a line close in on x."""

from __future__ import annotations

import numpy as np

from ...ir.hints import TINY, Kind
from .beside import Array
from .limits import Estimate, Limit
from .samples import SPECIAL, WIDE, WIDEST, Line, Mask

#: The doubt in the limit of the values, as a share of their change, from which a small jump could hide in it.
_VAGUE = 1e-3


class Approach:
    """The limits along a line, taken as far as the `open` components need. Order 0 is that of the values."""

    def __init__(self, line: Line, open: Mask) -> None:
        self.line, self.open, self.claims, first = line, open, line.centre.orders, line.widest
        self.derivatives = range(1, len(self.claims))
        # An iteration has only as many digits in its derivative as its tolerance gives it.
        iterates = any(sample.met([Kind.LOOP]) for sample in (line.centre, *line.at(first)))
        self.tolerance = max(1e-4 if iterates and line.is_inside(line.fine) else 1e-7, 1e3 * line.beside.eps)
        self.limits = [Limit(claim.shape, line.absent) for claim in self.claims]
        #: For each step, the components that count above x and below it.
        self.counting: list[tuple[Mask, Mask]] = []
        #: How far the values move over the widest step.
        self._reach = np.fmin(*map(line.change, line.at(first)))[:, None]
        # The hint of a tie reaches much further than the loss of digits, and a limit needs several steps.
        sure = line.fine - 4 if {hint.kind for hint in line.centre.met(SPECIAL)} == {Kind.DIGITS} else 0
        for k in range(line.last + 1):
            if (k >= sure and line.is_inside(k)) or (
                k > first + 3 and line.shortcuts(k) > line.shortcuts(k - 1)
            ):
                break
            self._add(k)
            if k > 1 and all(self._is_settled(order)[open].all() for order in self.derivatives):
                break

    def _add(self, k: int) -> None:
        """Only values that close in on those at x count, since a wide step may pass over all that happens."""
        pair, wider = self.line.at(k), self.line.at(max(k - 1, 0))
        changes = [(self.line.change(a), self.line.change(b)) for a, b in zip(pair, wider)]
        above, below = (np.isfinite(new) & ~((new > 0.75 * old) & (k > 0)) for new, old in changes)
        self.counting.append((above, below))
        for order, limit in enumerate(self.limits):
            sides = [np.where(m[:, None], s.orders[order], np.nan) for m, s in zip((above, below), pair)]
            limit.add(*sides)

    def size(self, order: int) -> Array:
        """Return what an error in each entry is measured against."""
        parts = self.limits[order].least, self.limits[order].mean.value, self.claims[order]
        size = np.max([np.where(np.isfinite(part), abs(part), 0) for part in parts], 0)
        return np.asarray(np.maximum(size, 1e-4 * size.max()))

    def _confirms(self, order: int) -> Mask:
        value, error = self.limits[order].mean
        return np.asarray(abs(value - self.claims[order]) + error <= self.tolerance * self.size(order))

    def _is_settled(self, order: int) -> Mask:
        """To replace an entry takes its limit, and also those of each side, which tell a kink or a jump."""
        limit, size, eps = self.limits[order], self.size(order), self.line.beside.eps
        is_known = (limit.mean.error <= eps**0.6 * size) & (limit.doubt <= eps**0.3 * size)
        is_known &= self.limits[0].doubt <= eps**0.4 * self._reach + 100 * eps * abs(self.claims[0])
        return np.asarray(self._confirms(order) | is_known | limit.is_over)

    def _errors(self, order: int) -> Array:
        """Return the error of each limit, as a share of the largest that its component has come to."""
        value, error = self.limits[order].mean
        sizes = np.nan_to_num(np.fmax(abs(value), self.limits[order].least), posinf=0)
        scale = np.maximum(sizes.max(1, keepdims=True), 1e-4 * sizes.max())
        return np.where(self._confirms(order) | (error == 0), 0, error / scale)

    @property
    def is_far(self) -> bool:
        """Whether the values of some component have not closed in on x even at the fine step."""
        latest = self.counting[: self.line.fine + 1][-1:]
        return any(np.any(self.open & ~np.any(sides, 0)) for sides in latest)

    @property
    def is_confirmed(self) -> bool:
        """Whether nothing speaks against the derivative at x."""
        return not self.counting or all(self._confirms(k)[self.open].all() for k in self.derivatives)

    @property
    def error(self) -> float:
        """The largest relative error of a limit, among the components whose values close in on x."""
        above, below = self.counting[1] if len(self.counting) > 1 else (False, False)
        rows = self.open & (above | self.line.absent[0]) & (below | self.line.absent[1])
        return max(float(np.max(self._errors(order)[rows], initial=0)) for order in self.derivatives)

    def differs(self, order: int, a: Estimate, b: Estimate) -> Mask:
        room = 10 * (a.error + b.error) + self.tolerance * self.size(order)
        return np.asarray(abs(a.value - b.value) > room)

    def is_contradicted(self, order: int) -> Mask:
        """Return the entries whose limit is known, and is not what the operator gives at x."""
        claim, limit = self.claims[order], self.limits[order].mean
        is_known = (self._errors(order) <= 1e-2).all(1, keepdims=True) & self.limits[order].settles(claim)
        return np.asarray(
            is_known & (np.isnan(claim) | self.differs(order, limit, Estimate(claim, np.zeros(()))))
        )

    def _is_continuous(self) -> Mask:
        """A shortcut may be off by as much as y changes within its tolerance, but its sides have to meet."""
        limit, y, eps = self.limits[0], self.claims[0], self.line.beside.eps
        (value, error), (above, below) = limit.mean, limit.sides
        rounding = 100 * eps * abs(y) + eps**0.5 * self._reach
        do_meet = abs(above.value - below.value) <= 10 * limit.doubt + rounding
        is_known = limit.doubt <= _VAGUE * self._reach + rounding
        is_near = abs(value - y) <= 10 * error + rounding + (3 * TINY / WIDEST) * self._reach
        return np.asarray(do_meet & is_known & is_near & ~self._is_a_true_piece(rounding))[:, 0]

    def _is_a_true_piece(self, rounding: Array) -> Mask:
        """Return where the formula outside misses the value at x, and crosses the one inside on both sides.

        That is a narrow piece of a continuous function, as the middle of Huber's loss is.
        """
        line, y, last = self.line, self.claims[0], max(len(self.counting) - 1, 0)
        found = np.full(y.shape, line.leaves_a_shortcut)
        for limit, outside, inside in zip(self.limits[0].sides, line.at(last), line.at(line.fine)):
            continued = y + (inside.orders[0] - y) * line.step(last) / line.step(line.fine)
            miss = limit.value - y
            found &= (abs(miss) > 3 * limit.error + rounding) & (miss * (outside.orders[0] - continued) < 0)
        return found

    def wrong(self) -> list[Mask]:
        """Return, for each order of derivative, the components in which the limit is to take its place."""
        is_smooth = is_continuous = self.open & self._is_continuous()
        is_beyond, found = np.zeros_like(is_smooth), []
        for order in self.derivatives:
            claim, limit, contradicted = self.claims[order], self.limits[order], self.is_contradicted(order)
            fault = np.fmin(abs(limit.mean.value - claim), self.size(order))
            is_vague = contradicted & (limit.doubt > 0.1 * fault)
            is_smooth = is_smooth & ~(self.differs(order, *limit.sides) | is_vague).any(1)
            if self.line.leaves_a_shortcut:  # which may lie on a true kink, where some slopes serve
                is_outside = np.isfinite(claim) & ~limit.spans(claim)
                is_beyond = is_beyond | (contradicted & ~is_vague & is_outside).any(1)
            mask = contradicted.any(1) & (is_smooth | (is_beyond & is_continuous))
            found.append(mask & ~self._is_narrow_feature(order, mask) if mask.any() else mask)
        return found

    def _is_narrow_feature(self, order: int, wrong: Mask) -> Mask:
        """Return the components whose derivative turns into that at x gradually, with no change of path."""
        line, claim, limit = self.line, self.claims[order], self.limits[order].mean.value
        contradicted = self.is_contradicted(order)

        def is_as_at_x(k: int) -> Mask:
            above, below = (sample.orders[order] for sample in line.at(k))
            is_near = abs((above + below) / 2 - claim) <= 0.3 * abs(limit - claim)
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
