"""An operator's results at points beside x, as numbers that can be compared whatever the operator is."""

from __future__ import annotations

import copy
import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ...ir.hints import Hint, Kind
from ..operations import OF_SCALARS, SEEDS, FlatSeed
from .beside import Answer, Array, Beside, Results, flat

Mask: TypeAlias = NDArray[np.bool_]

#: The widest step, as a share of each entry of x. Their ratio is irrational, so that no period fits all.
WIDEST, RATIO = 0.1, math.e

#: The hints that hold on a stretch around a special point, and with them those that hold on it alone.
WIDE = {Kind.SHORTCUT, Kind.NEAR, Kind.DIGITS, Kind.LOOP}
SPECIAL = {*WIDE, Kind.TIE, Kind.KINK}


class Sample(NamedTuple):
    """What an operator gives at a point. Each array has a row for each component of y."""

    #: The values, the first derivatives and any second ones. A row adds up to the derivative along the line.
    orders: list[Array]
    #: It is `None`, and the numbers are NaN, where the function gives nothing.
    counts: dict[Hint, int] | None

    def met(self, kinds: Collection[Kind]) -> dict[Hint, int]:
        return {hint: n for hint, n in (self.counts or {}).items() if hint.kind in kinds}


class Line:
    """The samples on both sides of x in one direction, at steps that shrink.

    Derivatives are taken along the direction that it has first, so that other lines can be compared with it.
    """

    def __init__(self, beside: Beside, direction: Array, own: Answer) -> None:
        self.beside, self.direction = beside, direction
        self._reference, self._origin = direction, 0 * direction
        #: The last step that is used, and one that only the digits of a derivative can tell from x itself.
        self.last, self.fine = (round(math.log(WIDEST / beside.eps**share, RATIO)) for share in (0.6, 0.4))
        path, self._own = beside.path, own
        self._name = "hvp" if path.name == "hessian_operator" else path.name  # which gives the gradient too
        size = sum(y.size for y in path.program.outputs[: path.n_y])
        self._weights = np.random.default_rng(0).uniform(0.5, 1, size) if path.name == "vjp" else None
        self._seed = [FlatSeed(direction if self._weights is None else self._weights)] * (self._name in SEEDS)
        self.centre = self._read((self._seed and beside.answer(self._origin, self._name, self._seed)) or own)
        self._samples: dict[tuple[int, int], Sample] = {}

    def along(self, direction: Array) -> Line:
        """Return a line whose derivatives are taken along another direction."""
        return Line(self.beside, direction, self._own)

    def towards(self, direction: Array) -> Line:
        """Return a line whose samples lie in another direction."""
        line = copy.copy(self)
        line.direction, line._samples = direction, {}
        return line

    def shifted(self, k: int, side: int) -> Line:
        """Return the same line around one of its samples."""
        line = self.towards(self.direction)
        line.centre, line._origin = self.on_side(k, side), self.point(k, side)
        return line

    def point(self, k: int, side: int) -> Array:
        """Return how far a sample is from x. The side 0 is the centre."""
        return self._origin + side * self.step(k) * self.direction

    @staticmethod
    def step(k: int) -> float:
        return WIDEST / RATIO**k

    def on_side(self, k: int, side: int) -> Sample:
        if (k, side) not in self._samples:
            found = self.beside.answer(self.point(k, side), self._name, self._seed)
            nothing = Sample([np.full_like(order, math.nan) for order in self.centre.orders], None)
            sample = self._read(found) if found else nothing
            fits = [order.shape for order in sample.orders] == [order.shape for order in nothing.orders]
            self._samples[k, side] = sample if fits else nothing
        return self._samples[k, side]

    def at(self, k: int) -> tuple[Sample, Sample]:
        return self.on_side(k, 1), self.on_side(k, -1)

    @property
    def widest(self) -> int:
        """The first step at which the function gives something, or else the fine one."""
        return next((k for k in range(self.fine) if any(s.counts is not None for s in self.at(k))), self.fine)

    def is_inside(self, k: int) -> bool:
        """Tell whether the sides meet the same hints as x does, so that they are no witnesses against it."""
        sides = [side.met(SPECIAL) for side in self.at(k) if side.counts is not None]
        return bool(sides) and all(side == self.centre.met(SPECIAL) for side in sides)

    def shortcuts(self, k: int) -> int:
        return max(sum(sample.met([Kind.SHORTCUT]).values()) for sample in self.at(k))

    @property
    def leaves_a_shortcut(self) -> bool:
        return self.shortcuts(self.widest) < sum(self.centre.met([Kind.SHORTCUT]).values())

    def change(self, sample: Sample) -> Array:
        """Return how far each component is from its value at x, beyond rounding."""
        y = self.centre.orders[0][:, 0]
        return np.maximum(abs(sample.orders[0][:, 0] - y) - 100 * self.beside.eps * abs(y), 0)

    @property
    def absent(self) -> tuple[Mask, Mask]:
        """For each side, the components for which it lies outside the domain, or gives a penalty for that."""
        near, far = (list(map(self.change, self.at(k))) for k in (self.fine, self.widest))
        jumps = [self.leaves_a_shortcut & (a > b / 2) for a, b in zip(near, far)]
        above, below = (~np.isfinite(near[k]) | (jumps[k] & ~jumps[1 - k]) for k in (0, 1))
        return above, below

    def results(self, k: int, name: str, seed: Sequence[Any]) -> tuple[Results | None, Results | None]:
        """Return all that an operator gives on both sides."""
        above, below = (self.beside.answer(self.point(k, side), name, seed) for side in (1, -1))
        return above and above.results, below and below.results

    def values_in(self, y: Sequence[Any]) -> Array:
        """Return the components of y, which for a VJP are one weighted sum."""
        return flat(y) if self._weights is None else flat(y) @ self._weights[:, None]

    def _read(self, answer: Answer) -> Sample:
        results, v, path = answer.results, self._reference, self.beside.path
        orders = [self.values_in(results[path.n_derivatives(self._name) :][: path.n_y])[:, None]]
        for kind, place in reversed(path.parts(self._name)):
            entries = np.asarray(results[place][0] @ v, float) if kind == "m" else flat(results[place])
            if self._name in OF_SCALARS or self._name == "vjp":
                orders.append((entries * v)[None])
            else:
                orders.append(entries[:, None] * (v[0] ** len(orders) if "derivative" in self._name else 1))
        return Sample(orders, answer.counts)


def directions(x: Array, small: float = 0, inwards: bool = False) -> tuple[Array, Array]:
    """Return two seeded directions in proportion to x, in which entries up to `small` count as zeros.

    No two entries move alike, so that ties come apart. Zeros go upwards, where a domain is likelier to lie.
    """
    rng, size = np.random.default_rng(0), np.where(np.isfinite(x), abs(x), 0)
    shares = 0.5 + 0.5 * (rng.permutation(x.size) + rng.uniform(0.2, 0.8, x.size)) / x.size
    signs = -np.sign(x) if inwards else rng.choice([-1.0, 1.0], x.size)
    scales = np.where(np.isfinite(x), np.where(size <= small, 1, signs * size), 0)
    return scales * shares, scales * np.roll(shares, 1)
