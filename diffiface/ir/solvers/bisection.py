"""Finding the times at which the decisions in a right-hand side or an integrand change."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

#: The distance from a switch, relative to the time, at which the rate on either side is taken.
MARGIN = 1e-13
HALVINGS = 64


def differs(a: np.ndarray, b: np.ndarray) -> bool:
    """Tell whether two vectors of modes differ in a number."""
    return a.tobytes() != b.tobytes() and bool((abs(a - b) > 0).any())


class Switch(NamedTuple):
    #: The last time with the old modes.
    time: float
    #: Times on both sides that are clear of any tie.
    before: float
    after: float


def located(modes_at: Callable[[float], np.ndarray], modes: np.ndarray, start: float, end: float) -> Switch:
    """Find by bisection where the modes change, between a time with these `modes` and one without."""
    low, high = start, end
    for _ in range(HALVINGS):
        if (middle := 0.5 * (low + high)) in (low, high):
            break
        low, high = (low, middle) if differs(modes_at(middle), modes) else (middle, high)
    margin = math.copysign(MARGIN * max(abs(high), abs(end - start)), end - start)
    return Switch(low, low - margin if abs(low - start) > abs(margin) else start, high + margin)


def all_located(modes_at: Callable[[float], np.ndarray], times: Sequence[float]) -> Iterator[Switch]:
    """Yield the switches that show in the modes at some times, which are in the order that they are met."""
    t, sign = times[0], -1 if times[-1] < times[0] else 1
    modes = modes_at(t)
    for end in times[1:]:
        while sign * (end - t) > 0 and differs(modes_at(end), modes):
            yield (switch := located(modes_at, modes, t, end))
            t, modes = switch.after, modes_at(switch.after)
        t = sign * max(sign * t, sign * end)
