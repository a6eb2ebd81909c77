"""A linear recurrence with constant coefficients, which SciPy runs as a filter."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.signal import lfilter

from ..core import Cotangent, Node, Primitive, constant, full
from .reductions import cumsum, sum_
from .structure import broadcast, concat, flip, take


def lagged_sum(weights: Node, x: Node) -> Node:
    """The sum over k of weights[k] * x[n - k], along the first axis, with zeros before the start."""
    (lags,), length = weights.shape, x.shape[0]
    padded = concat([full((lags - 1, *x.shape[1:]), 0, x.dtype), x])
    windows = take(padded, constant(np.add.outer(np.arange(lags)[::-1], np.arange(length)).astype(np.int64)))
    return sum_(broadcast(weights, windows.shape, range(1, windows.ndim)) * windows, [0])


class _Recurrence(Primitive):
    """The y for which `lagged_sum(weights, y)` is x."""

    def __call__(self, weights: Node, x: Node) -> Node:
        return Node(self, (weights, x), None, x.shape, x.dtype)

    def evaluator(self, node: Node) -> Callable[[Any, Any], Any]:
        one = np.ones(1, node.dtype)
        return lambda weights, x: lfilter(one, weights, x, 0) if weights[0] else np.full_like(x, math.nan)

    def jvp(self, node: Node, tangents: Sequence[Any]) -> Node:
        change, residual = tangents
        if change:
            residual = residual - lagged_sum(change, node) if residual else -lagged_sum(change, node)
        return self(node.args[0], residual)

    def transposable(self, node: Node, index: int) -> bool:
        return index == 1

    def pull(self, node: Node, cotangent: Cotangent, index: int) -> Cotangent:
        value, used = cotangent
        return Cotangent(
            flip(self(node.args[0], flip(value, 0)), 0), used and flip(cumsum(flip(used, 0), 0), 0)
        )


recurrence = _Recurrence("recurrence")
