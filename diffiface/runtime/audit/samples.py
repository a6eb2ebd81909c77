"""An operator's results at points beside x, as numbers that can be compared whatever the operator is."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ...ir.hints import Hint, Kind
from ..operations import OF_SCALARS, SEEDS, FlatSeed
from ..results import count
from .beside import Answer, Array, Beside, Results, flat

Mask: TypeAlias = NDArray[np.bool_]

#: The widest step, as a share of each entry of x. The ratio of the steps is irrational, so no period fits all.
WIDEST, RATIO = 0.1, math.e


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

    Derivatives are taken along `reference`, which lets two lines be compared.
    """

    def __init__(self, beside: Beside, direction: Array, reference: Array, own: Answer) -> None:
        self.beside, self.direction, self._reference = beside, direction, reference
        #: The last step that is used, and one that only the digits of a derivative can tell from x itself.
        self.last, self.fine = (round(math.log(WIDEST / beside.eps**share, RATIO)) for share in (0.6, 0.4))
        asked = beside.path.target.operation.name
        self._name = "hvp" if asked == "hessian_operator" else asked  # which gives the gradient too
        size = sum(y.size for y in beside.path.program.outputs[: count(beside.path.y)])
        self._weights = np.random.default_rng(0).uniform(0.5, 1, size) if asked == "vjp" else None
        seed = reference if self._weights is None else self._weights
        self._seed = [FlatSeed(seed)] * (self._name in SEEDS)
        self.centre = self._read((self._seed and beside.answer(0 * direction, self._name, self._seed)) or own)
        self._samples: dict[tuple[int, int], Sample] = {}

    @staticmethod
    def step(k: int) -> float:
        return WIDEST / RATIO**k

    def on_side(self, k: int, side: int) -> Sample:
        if (k, side) not in self._samples:
            found = self.beside.answer(side * self.step(k) * self.direction, self._name, self._seed)
            nothing = Sample([np.full_like(order, math.nan) for order in self.centre.orders], None)
            sample = self._read(found) if found else nothing
            fits = [order.shape for order in sample.orders] == [order.shape for order in nothing.orders]
            self._samples[k, side] = sample if fits else nothing
        return self._samples[k, side]

    def at(self, k: int) -> tuple[Sample, Sample]:
        return self.on_side(k, 1), self.on_side(k, -1)

    def results(self, k: int, name: str, seed: Sequence[Any]) -> tuple[Results | None, Results | None]:
        """Return all that an operator gives on both sides."""
        above, below = (
            self.beside.answer(side * self.step(k) * self.direction, name, seed) for side in (1, -1)
        )
        return above and above.results, below and below.results

    def values_in(self, y: Sequence[Any]) -> Array:
        """Return the components of y, which for a VJP are one weighted sum."""
        return flat(y) if self._weights is None else flat(y) @ self._weights[:, None]

    def _read(self, answer: Answer) -> Sample:
        results, v, path = answer.results, self._reference, self.beside.path
        parts = path.parts(self._name)
        orders = [self.values_in(results[parts[-1][1].stop :][: count(path.y)])[:, None]]
        for kind, place in reversed(parts):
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
