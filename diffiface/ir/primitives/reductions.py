"""Primitives that reduce or accumulate along axes. They keep the dtype, so adding booleans is `or`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from ..core import BOOL, FLOAT32, FLOAT64, INT, Cotangent, Linear, Node, Primitive, full
from .elementwise import cast, direction, equal, logical_or, sqrt, square, where
from .structure import along, broadcast, broadcast_to, concat, flip, merge_last

#: The terms up to which a running total in float32 is as accurate as NumPy's pairwise sum.
FLOAT32_TERMS = 16


class Reduction(Primitive):
    """`params` lists the axes, which the result lacks."""

    def __init__(self, name: str, ufunc: np.ufunc) -> None:
        super().__init__(name)
        self.ufunc = ufunc

    def __call__(self, x: Node, axes: Sequence[int] | None = None) -> Node:
        axes = tuple(range(x.ndim) if axes is None else sorted(axes))
        shape = tuple([n for k, n in enumerate(x.shape) if k not in axes])
        return Node(self, (x,), axes, shape, x.dtype) if axes else x

    def evaluator(self, node: Node) -> Callable[[Any], Any]:
        reduce, axes, dtype = self.ufunc.reduce, node.params, node.dtype
        operand = node.args[0]
        if self.ufunc is not np.add or dtype != FLOAT32 or operand.size <= FLOAT32_TERMS * node.size:
            return lambda x: reduce(x, axes, dtype)
        are_last = axes[0] == operand.ndim - len(axes)

        def total(x: Any) -> Any:
            is_pairwise = are_last and x.flags.c_contiguous
            return reduce(x, axes, dtype) if is_pairwise else reduce(x, axes, FLOAT64).astype(dtype)

        return total


def spread(node: Node, reduced: Node) -> Node:
    """Broadcast something shaped like the result of a reduction to the shape of its argument."""
    return broadcast(reduced, node.args[0].shape, node.params)


class _Sum(Reduction, Linear):
    def transpose(self, node: Node, cotangent: Node, index: int) -> Node:
        return spread(node, cotangent)


class _Extreme(Reduction):
    def jvp(self, node: Node, tangents: Sequence[Any]) -> Node:
        x, best = node.args[0], spread(node, node)
        ties = sum_(cast(equal(x, best), x.dtype), node.params)
        # With a NaN nothing loses and nothing ties, so the derivative is not finite either.
        loses = x < best if self.ufunc is np.maximum else x > best
        return sum_(where(loses, 0, tangents[0]), node.params) / ties


def _shifted(x: Node, axis: int, by: int, fill: float) -> Node:
    """Move the entries `by` places up an axis."""
    by = min(by, x.shape[axis])
    first = full((*x.shape[:axis], by, *x.shape[axis + 1 :]), fill, x.dtype)
    return concat([first, along(x, axis, range(x.shape[axis] - by))], axis)


class _Prod(Reduction):
    def jvp(self, node: Node, tangents: Sequence[Any]) -> Node:
        # The product of the others, without a division that a zero would spoil.
        x, last = merge_last(node.args[0], node.params), node.ndim
        before = _shifted(cumprod(x, last), last, 1, 1)
        after = flip(_shifted(cumprod(flip(x, last), last), last, 1, 1), last)
        return sum_(merge_last(tangents[0], node.params) * (before * after), [last])


class _Norm(Reduction):
    """The Euclidean norm, which has slope 0 at the origin."""

    def evaluator(self, node: Node) -> Callable[[Any], Any]:
        total = super().evaluator(node)
        return lambda x: np.sqrt(total(x * x))

    def jvp(self, node: Node, tangents: Sequence[Any]) -> Node:
        return sum_(tangents[0] * direction(node.args[0], spread(node, node)), node.params)

    def expand(self, node: Node) -> Node:
        return sqrt(sum_(square(node.args[0]), node.params))


class _Accumulation(Primitive):
    """`params` is the axis."""

    def __init__(self, name: str, ufunc: np.ufunc) -> None:
        super().__init__(name)
        self.ufunc = ufunc

    def __call__(self, x: Node, axis: int) -> Node:
        return Node(self, (x,), axis, x.shape, x.dtype)

    def evaluator(self, node: Node) -> Callable[[Any], Any]:
        accumulate, axis, dtype = self.ufunc.accumulate, node.params, node.dtype
        return lambda x: accumulate(x, axis, dtype)


class _Cumsum(_Accumulation, Linear):
    def transpose(self, node: Node, cotangent: Node, index: int) -> Node:
        return flip(cumsum(flip(cotangent, node.params), node.params), node.params)


class _Cumprod(_Accumulation):
    def jvp(self, node: Node, tangents: Sequence[Any]) -> Node:
        # The product rule on windows that double in length: exact at zeros, in log(n) array steps.
        x, t, axis, window = node.args[0], tangents[0], node.params, 1
        while window < x.shape[axis]:
            earlier = _shifted(x, axis, window, 1)
            x, t = x * earlier, t * earlier + x * _shifted(t, axis, window, 0)
            window *= 2
        assert isinstance(t, Node)
        return t


class _Position(Primitive):
    """The first position of an extreme along the axis in `params`."""

    differentiable = False

    def __call__(self, x: Node, axis: int) -> Node:
        return Node(self, (x,), axis, x.shape[:axis] + x.shape[axis + 1 :], INT)

    def evaluator(self, node: Node) -> Callable[[Any], Any]:
        find, axis = getattr(np, self.name), node.params
        return lambda x: find(x, axis).astype(INT)


sum_, prod, norm = _Sum("sum", np.add), _Prod("prod", np.multiply), _Norm("norm", np.add)
max_, min_ = _Extreme("max", np.maximum), _Extreme("min", np.minimum)
cumsum, cumprod = _Cumsum("cumsum", np.add), _Cumprod("cumprod", np.multiply)
argmax, argmin = _Position("argmax"), _Position("argmin")


def any_(x: Node, axes: Sequence[int] | None = None) -> Node:
    return sum_(cast(x, BOOL), axes)


def all_(x: Node, axes: Sequence[int] | None = None) -> Node:
    return prod(cast(x, BOOL), axes)


def masked_as(cotangents: Collection[Cotangent], values: Sequence[Node]) -> list[Cotangent]:
    """Mask the `values` that were pulled back through a node: they are unused if all its results are."""
    if not all(c.used for c in cotangents):
        return list(map(Cotangent, values))
    needed = functools.reduce(logical_or, [any_(c.used) for c in cotangents if c.used])
    masks = [broadcast_to(needed, value.shape) for value in values]
    return [Cotangent(where(used, value, 0), used) for value, used in zip(values, masks)]
