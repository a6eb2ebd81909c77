"""The hypergeometric functions, as elementwise primitives.

A derivative by the argument is another such function. Those by the parameters have no closed form, and their
series converge only near zero. So they come from extrapolated differences of SciPy's function, and are NaN
where those do not settle.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from ..core import Node
from .special import Derivative, ufuncs

_LEVELS, _FIRST_STEP, _TOLERANCE = 8, 0.25, 1e-7

#: The orders of a derivative by each parameter, and last by the argument.
Orders = tuple[int, ...]


def _extrapolated(f: Callable[[np.ndarray], np.ndarray], x: np.ndarray, step: np.ndarray) -> np.ndarray:
    """Differentiate by Ridders' method: of all entries of Richardson's table, take the best settled."""
    best, least, size = np.full(x.shape, math.nan), np.full(x.shape, math.inf), abs(f(x))
    previous: list[np.ndarray] = []
    for level in range(_LEVELS):
        h = step / 2**level
        row = [(f(x + h) - f(x - h)) / (2 * h)]
        for k, coarser in enumerate(previous, 1):
            row.append(row[-1] + (row[-1] - coarser) / (4**k - 1))
            error = np.maximum(abs(row[-1] - row[-2]), abs(row[-1] - coarser))
            best, least = np.where(error < least, row[-1], best), np.fmin(error, least)
        previous = row
    return np.where(least <= _TOLERANCE * (abs(best) + 1e-3 * size), best, math.nan)


class Family(Derivative):
    """`params` holds the orders.

    The derivative by the argument is the function with each parameter raised by one, times the parameters at
    the positions `above`, and over those `below`.
    """

    def __init__(self, name: str, count: int, above: list[int], below: list[int], sign: int = 1) -> None:
        super().__init__(self._values, *[functools.partial(self._rule, k) for k in range(count)], name=name)
        self.above, self.below, self._sign = above, below, sign

    def plain(self, *args: Node) -> Node:
        return self((0,) * len(args), *args)

    def _rule(self, k: int, t: Node, y: Node, *args: Node) -> Node:
        return t * self(tuple([n + (own == k) for own, n in enumerate(y.params)]), *args)

    def _values(self, orders: Orders, *args: np.ndarray) -> np.ndarray:
        *parameters, z = args = tuple(np.broadcast_arrays(*args))
        if (k := next((k for k, n in enumerate(orders[:-1]) if n), None)) is None:
            n = orders[-1]
            above, below = (
                math.prod(args[j] + i for j in own for i in range(n)) for own in (self.above, self.below)
            )
            raised = getattr(ufuncs, self.name)(*[a + n for a in parameters], z)
            ends = np.any([args[j] + n == 0 for j in self.above], 0)  # a polynomial, even beside a pole
            raised = np.where(ends, 1, raised) if n else raised
            return np.where(above == 0, 0, self._sign**n * above / below * raised)
        lower, own = (*orders[:k], orders[k] - 1, *orders[k + 1 :]), args[k]
        to_pole = np.where(own > 0, own, abs(own - np.rint(own))) if k in self.below else 1
        step = np.broadcast_to(_FIRST_STEP * np.minimum(to_pole, 1), own.shape)
        return _extrapolated(lambda at: self._values(lower, *args[:k], at, *args[k + 1 :]), own, step)


hyp0f1, hyp1f1 = Family("hyp0f1", 2, [], [0]), Family("hyp1f1", 3, [0], [1])
hyp2f1, hyperu = Family("hyp2f1", 4, [0, 1], [2]), Family("hyperu", 3, [0], [], sign=-1)
