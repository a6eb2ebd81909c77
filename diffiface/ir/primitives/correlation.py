"""Sliding products of an array with a smaller one, which is what filters and convolutions come down to."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..core import Cotangent, Node, Primitive, constant
from .elementwise import add
from .reductions import sum_
from .structure import broadcast_to, embed, reshape, slice_, stack

#: The weights, or the results, up to which each is a term of its own, so that kernels compute them.
FEW = 64
_FOURIER_COST = 30  # of the three transforms, in products for each entry and each halving of the array


def _flipped(x: Node) -> Node:
    return slice_(x, tuple([range(n)[::-1] for n in x.shape]))


def _shifted(x: Node, by: tuple[int, ...], shape: tuple[int, ...]) -> Node:
    return slice_(x, tuple([range(k, k + n) for k, n in zip(by, shape)]))


def by_terms(x: Node, weights: Node) -> Node:
    """Return the correlation as a sum with a term for each weight, but for those that are always zero."""
    shape = tuple([n - k + 1 for n, k in zip(x.shape, weights.shape)])
    used = np.broadcast_to(weights.params != 0 if weights.prim is constant else True, weights.shape)
    places = [at for at in np.ndindex(weights.shape) if used[at]] or [(0,) * x.ndim]
    return reduce(add, [_shifted(x, at, shape) * broadcast_to(slice_(weights, at), shape) for at in places])


class _Correlation(Primitive):
    """The sum over k of `x[n + k] * weights[k]`, for each n at which the weights lie wholly inside x."""

    def __call__(self, x: Node, weights: Node) -> Node:
        shape = tuple([n - k + 1 for n, k in zip(x.shape, weights.shape)])
        if weights.size <= FEW:
            return by_terms(x, weights)
        if math.prod(shape) <= FEW:
            return reshape(
                stack([sum_(_shifted(x, at, weights.shape) * weights) for at in np.ndindex(shape)]), shape
            )
        return Node(self, (x, weights), None, shape, x.dtype)

    def evaluator(self, node: Node) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        from scipy.signal import fftconvolve

        size, axes = node.args[0].size, list(range(2 * node.ndim))
        is_large = node.size * node.args[1].size > _FOURIER_COST * size * math.log2(size)

        def run(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
            if is_large and np.isfinite(x.sum() + weights.sum()):  # a transform would spread a NaN
                return np.asarray(fftconvolve(x, np.flip(weights), "valid"))
            windows = sliding_window_view(x, weights.shape)
            return np.asarray(np.einsum(windows, axes, weights, axes[x.ndim :], axes[: x.ndim]))

        return run

    def jvp(self, node: Node, tangents: Sequence[Node | None]) -> Node:
        (x, weights), (dx, dw) = node.args, tangents
        terms = [node.with_args(pair) for pair in ((dx, weights), (x, dw)) if all(pair)]  # type: ignore[arg-type]
        return reduce(add, terms)

    def transposable(self, node: Node, index: int) -> bool:
        return True

    def pull(self, node: Node, cotangent: Cotangent, index: int) -> Cotangent:
        (x, weights), value = node.args, cotangent.value
        if index:
            return Cotangent(self(x, value))
        key = tuple([range(k - 1, k - 1 + n) for k, n in zip(weights.shape, value.shape)])
        padded = embed([value], [key], tuple([n + k - 1 for n, k in zip(x.shape, weights.shape)]))
        return Cotangent(self(padded, _flipped(weights)))


correlation = _Correlation("correlation")
