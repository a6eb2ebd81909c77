"""The rules that a library needs for a `Derivative`, written once for the arrays of all of them.

The derivative of some order is a multilinear form, with one slot for a cotangent and one for each tangent. An
operation fills all slots but one with seeds. So its derivative in the function's leaves has one slot more,
its derivative in a seed is itself, and its transpose leaves another slot open.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Generic, TypeAlias, cast

import numpy as np

from ..ir.core import DType
from ..trees.foreign import dtype_of
from .derivative import Derivative
from .engine import Keys, Order
from .library import A, Bridge

#: The seeds in a slot by the leaf that each belongs to, or the leaves of the slot that is open.
Slot: TypeAlias = dict[int, A] | Keys


def _present(keys: Iterable[int], arrays: Sequence[A | None]) -> dict[int, A]:
    return {k: array for k, array in zip(keys, arrays) if array is not None}


class Rules(Generic[A]):
    """The derivatives of one application of an operation. `None` stands for zero."""

    def __init__(
        self, bridge: Bridge[A], derivative: Derivative, operands: Sequence[A], gradient: Sequence[A] = ()
    ) -> None:
        """A value that has brought its gradient has to be given that."""
        self.bridge, self.derivative, self.operands = bridge, derivative, operands
        self.gradient = dict(zip(derivative.order.wrt, gradient))
        self.order, self.n_leaves = derivative.order, derivative.n_leaves
        cotangents, directions = self.order.places(self.n_leaves)
        #: For each slot that has seeds, their places among the operands. Slot 0 is that of the outputs.
        self.places = {n: places for n, places in enumerate([cotangents, *directions]) if places}

    def _contracted(self, slots: Sequence[Slot[A]]) -> dict[int, A]:
        """Apply the operation that fills these slots, and return its results by their leaves."""
        if not all(slots):
            return {}
        of_outputs, *of_inputs = slots
        directions = sorted([slot for slot in of_inputs if isinstance(slot, dict)], key=tuple)
        wrt = next((slot for slot in of_inputs if isinstance(slot, tuple)), ())
        order = Order(tuple(of_outputs), tuple(map(tuple, directions)), wrt)
        seeds = [a for slot in (of_outputs, *directions) if isinstance(slot, dict) for a in slot.values()]
        operands = [*self.operands[: self.n_leaves], *seeds]
        return dict(
            zip(wrt or of_outputs, self.bridge.apply(replace(self.derivative, order=order), operands))
        )

    def _total(self, terms: Iterable[dict[int, A]]) -> dict[int, A]:
        found: dict[int, A] = {}
        for term in terms:
            found |= {k: self.bridge.added(found[k], a) if k in found else a for k, a in term.items()}
        return found

    def _slots(self, last: Slot[A]) -> list[Slot[A]]:
        """Return the slots of a product, with this in the open one."""
        filled: list[Slot[A]] = [{k: self.operands[at] for k, at in p.items()} for p in self.places.values()]
        return [*filled, last] if self.order.wrt else [last, *filled]

    def jvp(self, tangents: Sequence[A | None]) -> list[A | None]:
        moved = _present(range(self.n_leaves), tangents)
        if not self.order.outputs:
            of_gradient = self._curvature(moved, self.order.wrt)
            return [*self.tangents_of_outputs(tangents), *map(of_gradient.get, self.order.wrt)]
        keys = self.order.wrt or self.order.outputs
        slots = self._slots(keys)
        terms = [self._contracted([*slots, moved])]
        for n, places in self.places.items():
            seeds = _present(places, [tangents[at] for at in places.values()])
            terms.append(self._contracted([*slots[:n], seeds, *slots[n + 1 :]]))
        return list(map(self._total(terms).get, keys))

    def vjp(self, cotangents: Sequence[A | None], wanted: Collection[int]) -> dict[int, A]:
        """Return the cotangents of some operands, by their places. They have the axes of the whole batch."""
        leaves = tuple([k for k in range(self.n_leaves) if k in wanted])
        if not self.order.outputs:
            return self._vjp_of_value(cotangents, leaves)
        slots = self._slots(_present(self.order.wrt or self.order.outputs, cotangents))
        found = self._contracted([*slots, leaves])
        for n, places in self.places.items():
            keys = tuple([k for k, at in places.items() if at in wanted])
            found |= {places[k]: a for k, a in self._contracted([*slots[:n], keys, *slots[n + 1 :]]).items()}
        return found

    def tangents_of_outputs(self, tangents: Sequence[A | None]) -> list[A | None]:
        """Return the JVP of a value, without that of any gradient which it has brought."""
        moved = _present(range(self.n_leaves), tangents)
        if self.bridge.follows_jvp_rules and moved.keys() <= self.gradient.keys():
            found = self._total({0: self._slope(k, tangent)} for k, tangent in moved.items())
        else:
            found = self._contracted([self.derivative.layout.differentiated, moved])
        return list(map(found.get, range(len(self.derivative.dtypes))))

    def _vjp_of_value(self, cotangents: Sequence[A | None], leaves: Keys) -> dict[int, A]:
        keys = self.derivative.layout.differentiated
        of_y = _present(keys, [cotangents[k] for k in keys])
        if of_y and set(leaves) <= self.gradient.keys():
            first = {k: self._scaled(k, of_y[0]) for k in leaves}
        else:
            first = self._contracted([of_y, leaves])
        of_gradient = _present(self.order.wrt, self.derivative.gradient_in(cotangents))
        return self._total([first, self._curvature(of_gradient, leaves)])

    def _batch(self, k: int) -> tuple[int, ...]:
        shape = cast(np.ndarray, self.gradient[k]).shape
        return tuple(shape[: len(shape) - len(self.derivative.operands[k][0])])

    def _slope(self, k: int, tangent: A) -> A:
        """Return the inner product of the gradient in a leaf with a tangent, for each member of a batch."""
        product = cast(np.ndarray, self.gradient[k]) * cast(np.ndarray, tangent)
        total = product.reshape((*self._batch(k), math.prod(self.derivative.operands[k][0]))).sum(-1)
        return self.bridge.converted(total, self.derivative.dtypes[0], self.operands[0])

    def _scaled(self, k: int, weight: A) -> A:
        gradient = cast(np.ndarray, self.gradient[k])
        factor = cast(
            np.ndarray, self.bridge.converted(weight, cast(DType, dtype_of(gradient)), self.gradient[k])
        )
        return cast(A, gradient * factor.reshape((*factor.shape, *[1] * (gradient.ndim - factor.ndim))))

    def _curvature(self, direction: dict[int, A], leaves: Keys) -> dict[int, A]:
        """Return the Hessian of a value that has brought its gradient, times a direction."""
        if not (self.gradient and direction):
            return {}
        ones = self.bridge.converted(np.ones(self._batch(self.order.wrt[0])), self.derivative.dtypes[0])
        return self._contracted([{0: ones}, direction, leaves])


def with_gradient(value: Derivative, leaves: Iterable[int]) -> Derivative:
    """Have a value that is one number bring its gradient in these leaves, so that one call gives both."""
    if value.order != Order() or not value.layout.is_scalar:
        return value
    return replace(value, order=Order(wrt=tuple(leaves)))
