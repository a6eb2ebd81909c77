"""Whether the derivative at x is the limit of the derivatives beside it.

If those agree from both sides and in two directions, and the values run into the value at x, then the
function is smooth there, and their limit is its derivative. If the sides differ, it is a true kink or step.
"""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np

from .approach import Approach
from .beside import Array
from .limits import Limit
from .samples import RATIO, WIDE, Line, Mask

#: The error of a limit from which wider steps are tried, since a formula may cancel far from its shortcut.
_WORTH_WIDENING = 1e-7
_NARROWER = 1e-9, 1e-15
_MOST_AXES = 32
_WIDER, _MOST_WIDENINGS = RATIO**2, 4


class Contradiction(NamedTuple):
    """The components of y whose derivative at x is not its limit, and how that limit is taken."""

    line: Line
    #: For the first derivatives and any second ones, the components to mend and the mended entries.
    wrong: list[Mask]
    limits: list[Array]
    #: For each step that was used, the components that count above x and below it.
    counting: list[tuple[Mask, Mask]]
    #: The largest error of a limit, as a share of the largest entry.
    error: float
    #: Whether a true kink may lie there too.
    has_kink: bool


def has_edge(line: Line) -> bool:
    """Tell whether the first derivatives differ between the sides of x, or one side has none."""
    if line.is_inside(line.widest):
        return False
    above, below = (sample.orders[1] for sample in line.at(line.fine))
    return not np.all(abs(above - below) <= 1e3 * line.step(line.fine) * (abs(above) + abs(below)))


def has_hole(line: Line) -> bool:
    """Tell whether the values of both sides run into one that is not the value at x."""
    y = line.centre.orders[0]
    limit = Limit(y.shape, (np.zeros(len(y), bool),) * 2)
    for k in itertools.takewhile(lambda k: not line.is_inside(k), range(line.fine)):
        limit.add(*[sample.orders[0] for sample in line.at(k)])
    above, below = limit.sides
    doubt = abs(above.value - below.value) + limit.doubt + line.beside.eps**0.5 * abs(y)
    return bool(np.any(abs(limit.mean.value - y) > 100 * doubt))


def _is_kept(line: Line) -> Mask:
    """Return the components in which each entry is that of a side, or the mean of both, close to x."""
    found, slack = np.ones(len(line.centre.orders[0]), bool), 30 * line.step(line.fine)
    for order, claim in enumerate(line.centre.orders[1:], 1):
        sides = zip(line.absent, line.at(line.fine))
        above, below = (np.where(absent[:, None], np.nan, sample.orders[order]) for absent, sample in sides)
        is_side = np.fmin(abs(above - claim), abs(below - claim)) <= slack * abs(claim)
        is_mean = abs((above + below) / 2 - claim) <= slack * (abs(claim) + abs(above - below) / 4)
        found &= (is_side | is_mean).all(1)
    return found


def _best_approach(line: Line, open: Mask) -> Approach:
    best = Approach(line, open)
    # An entry of x that is zero says nothing of its scale.
    for factor in _NARROWER if best.is_far and not best.is_confirmed else ():
        narrower = line.towards(factor * line.direction)
        pairs = zip(narrower.at(3), line.at(line.fine))
        if all(np.all((line.change(near) <= line.change(far) / 2)[open]) for near, far in pairs):
            best = Approach(narrower, open)
            break
    for _ in range(_MOST_WIDENINGS):
        if best.error <= max(_WORTH_WIDENING, 1e3 * line.beside.eps):
            break
        wider = Approach(best.line.towards(_WIDER * best.line.direction), open)
        means = [(k, best.limits[k].mean, wider.limits[k].mean) for k in best.derivatives]
        is_lost = any(np.any(np.isinf(new.error) & np.isfinite(old.error)) for _, old, new in means)
        if is_lost or not wider.error < best.error / 2 or any(best.differs(*mean).any() for mean in means):
            break
        best = wider
    return best


def _suspicion(line: Line) -> Approach | None:
    """Take the limits along a line, unless a few samples show that there is no need to."""
    far, open = line.at(line.widest), np.isfinite(line.centre.orders[0][:, 0])
    if line.is_inside(line.widest) or all(side.counts is None for side in far):
        return None
    if all(a.met(WIDE) == b.met(WIDE) for a, b in zip(far, line.at(line.fine)) if a.counts is not None):
        open &= ~_is_kept(line)
    return _best_approach(line, open) if open.any() else None


def contradiction(line: Line, second: Array, by_axes: bool = False) -> Contradiction | None:
    """Compare the derivatives at x with their limits along a line. A `second` direction confirms a fault.

    `by_axes` allows for other entries of x that lie on a kink or on the edge of the domain. It then looks for
    those that have a fault when they move alone, and moves only them.
    """
    approach = _suspicion(line)
    if found := approach and _confirmed(approach, line, second):
        return found
    is_blocked = all(side.counts is None for side in line.at(line.fine))
    if not (
        by_axes and 1 < second.size <= _MOST_AXES and (is_blocked or (approach and not approach.is_confirmed))
    ):
        return None
    axes = (line.along(line.direction * unit) for unit in np.eye(second.size))
    faulty = np.array([bool((own := _suspicion(axis)) and np.any(own.wrong())) for axis in axes])
    return contradiction(line.towards(faulty * line.direction), faulty * second) if faulty.any() else None


def is_of_its_own_scale(found: Contradiction, own: Line) -> bool:
    """Tell whether a derivative turns smoothly, and by as much as it seemed to be off, along a finer line.

    The entries of x that this line moves are then small because the function varies on their scale.
    """
    k = 2
    for order, limit in enumerate(found.limits, 1):
        claim, (above, below) = own.centre.orders[order], (side.orders[order] for side in own.at(k))
        turn, fault = abs(above - below), abs(limit - claim)
        is_smooth = abs(above + below - 2 * claim) <= 0.1 * turn
        if np.any(is_smooth & (fault > 0) & (turn > 0.01 * own.step(k) * fault)):
            return True
    return False


def _confirmed(approach: Approach, line: Line, second: Array) -> Contradiction | None:
    if not np.any(wrong := approach.wrong()):
        return None
    # `a * b / (a + b)` is straight on each line through the origin, and yet has no derivative there.
    other = (
        _best_approach(line.towards(second), np.any(wrong, 0)) if np.count_nonzero(second) > 1 else approach
    )
    limits, error = [], 0.0
    for order, mask in enumerate(wrong, 1):
        limit, claim = approach.limits[order], line.centre.orders[order]
        mask &= ~approach.differs(order, limit.mean, other.limits[order].mean).any(1)
        is_replaced = mask[:, None] & approach.is_contradicted(order) & ~limit.spans(claim)
        limits.append(np.where(is_replaced, limit.mean.value, claim))
        error = max(
            error, np.max(limit.mean.error / approach.size(order).max(), where=is_replaced, initial=0)
        )
    has_kink = bool(approach.differs(1, *approach.limits[1].sides).any() or not np.all(second))
    found = Contradiction(approach.line, wrong, limits, approach.counting, error, has_kink)
    return found if np.any(wrong) else None
