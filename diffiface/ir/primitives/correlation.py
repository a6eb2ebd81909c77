"""Filters and convolutions come down to the sliding products of an array with a smaller one.

They are summed directly. A Fourier transform would bury small results, such as the tails of a blurred
density, under the rounding errors of the large ones.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from functools import reduce

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..core import INT, Cotangent, Node, Primitive
from .elementwise import add, cast, less, where
from .reductions import cumsum, sum_
from .structure import along, broadcast_to, embed, reshape, slice_, stack

#: The weights, or the results, up to which each is a term of its own, so that kernels compute them.
FEW = 64


def _flipped(x: Node) -> Node:
    return slice_(x, tuple([range(n)[::-1] for n in x.shape]))


def _shifted(x: Node, by: tuple[int, ...], shape: tuple[int, ...]) -> Node:
    return slice_(x, tuple([range(k, k + n) for k, n in zip(by, shape)]))


def _within_zeros(x: Node, before: Sequence[int], after: Sequence[int]) -> Node:
    key = tuple([range(k, k + n) for k, n in zip(before, x.shape)])
    return embed([x], [key], tuple([own.stop + k for own, k in zip(key, after)]))


def _reached(used: Node, window: tuple[int, ...]) -> Node:
    """Tell which entries lie in the window of a result that is used."""
    for axis, k in enumerate(window):
        if k > 1:
            before = [k * (own == axis) for own in range(used.ndim)]
            counts = cumsum(_within_zeros(cast(used, INT), before, [max(n - 1, 0) for n in before]), axis)
            places = range(counts.shape[axis])
            used = less(along(counts, axis, places[:-k]), along(counts, axis, places[k:]))
    return used


def by_terms(x: Node, weights: Node, places: Iterable[tuple[int, ...]]) -> Node:
    """Return the correlation as a sum with a term for the weight at each of some places."""
    shape = tuple([n - k + 1 for n, k in zip(x.shape, weights.shape)])
    return reduce(add, [_shifted(x, at, shape) * broadcast_to(slice_(weights, at), shape) for at in places])


def _evaluated(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    if x.ndim == 1:
        return np.correlate(x, weights.conj())
    axes, windows = list(range(2 * x.ndim)), sliding_window_view(x, weights.shape)
    return np.asarray(np.einsum(windows, axes, weights, axes[x.ndim :], axes[: x.ndim]))


class _Correlation(Primitive):
    """The sum over k of `x[n + k] * weights[k]`, for each n at which the weights lie wholly inside x."""

    def __call__(self, x: Node, weights: Node) -> Node:
        shape = tuple([n - k + 1 for n, k in zip(x.shape, weights.shape)])
        if weights.size <= FEW:
            return by_terms(x, weights, np.ndindex(weights.shape))
        if math.prod(shape) <= FEW:
            sums = [sum_(_shifted(x, at, weights.shape) * weights) for at in np.ndindex(shape)]
            return reshape(stack(sums), shape)
        return Node(self, (x, weights), None, shape, x.dtype)

    def evaluator(self, node: Node) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        return _evaluated

    def jvp(self, node: Node, tangents: Sequence[Node | None]) -> Node:
        (x, weights), (dx, dw) = node.args, tangents
        return reduce(add, [node.with_args((a, b)) for a, b in ((dx, weights), (x, dw)) if a and b])

    def transposable(self, node: Node, index: int) -> bool:
        return True

    def pull(self, node: Node, cotangent: Cotangent, index: int) -> Cotangent:
        (x, weights), value = node.args, cotangent.value
        used = cotangent.used and _reached(cotangent.used, weights.shape)
        if index:
            return Cotangent(self(where(used, x, 0) if used else x, value))
        widths = [k - 1 for k in weights.shape]
        return Cotangent(self(_within_zeros(value, widths, widths), _flipped(weights)), used)


correlation = _Correlation("correlation")
