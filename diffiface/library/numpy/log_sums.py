"""Sums of exponentials: log-sum-exp and softmax, for the catalogues of NumPy and SciPy.

When one term dominates a sum, its share rounds to 1, and every formula with 1 - share in it loses its digits.
So the other terms are also added up by themselves, in the same pass, and the results for such a sum are
written in terms of their share. Sums keep their axes.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple, TypeAlias

from ..._util.libraries import np
from .steps import frozen

Axes: TypeAlias = int | tuple[int, ...] | None
Array: TypeAlias = Any  # a tracer, or an array if nothing in it is traced


class _Sum(NamedTuple):
    total: Array
    #: The largest terms. In a sum that is `dominated` there is only one.
    top: Array
    dominated: Array
    #: The share of the other terms in the total where it is dominated, else zero.
    rest: Array


def _add_up(terms: Array, axis: Axes, top: Array, dominated: Array | None = None) -> _Sum:
    """Without `dominated`, the terms must be positive and the largest must be 1."""
    total = np.sum(terms, axis, keepdims=True)
    if dominated is None:
        dominated = (total > 0) & (total < 1.25)
    others = np.sum(np.where(top, 0, terms), axis, keepdims=True)
    return _Sum(total, top, dominated, np.where(dominated, others, 0) / np.where(dominated, total, 1))


def _peak(a: Array, axis: Axes) -> Array:
    """What to subtract before `exp`. The result does not depend on it, so it needs no derivative."""
    peak = np.max(frozen(a), axis, keepdims=True, initial=-math.inf)
    return np.where(np.isfinite(peak), peak, 0)


def _logarithm(exponents: Array, axis: Axes, parts: _Sum, size: Array, offset: Array | None = None) -> Array:
    """The logarithm of `size`, which is the total or its magnitude. `offset` is that of the top's weight."""
    # The top exponent enters by itself, since the curvatures of exp and of log would cancel.
    leading = np.sum(np.where(parts.top, exponents, 0), axis, keepdims=True)
    leading = leading if offset is None else leading + offset
    # A sum of impossible events must not put NaN into the slopes of the sums that use it.
    empty = size == 0
    # One logarithm serves both forms. 1 is subtracted exactly from a size near it.
    if offset is None:
        logarithm = np.log1p(np.where(parts.dominated | empty, -parts.rest, size - 1))
        return np.where(parts.dominated, leading - logarithm, np.where(empty, -math.inf, logarithm))
    plain = np.where(empty, -math.inf, np.log(np.where(empty, 1, size)))
    return np.where(parts.dominated, leading - np.log1p(-parts.rest), plain)


def _exponentials(exponents: Array, axis: Axes) -> tuple[Array, _Sum]:
    terms = np.exp(exponents)
    return terms, _add_up(terms, axis, terms == 1)


def log_sum_exp(a: Array, axis: Axes) -> tuple[Array, Array]:
    """Return log(sum(exp(a))), and something that has the sign of the sum."""
    peak = _peak(a, axis)
    exponents = a - peak
    parts = _exponentials(exponents, axis)[1]
    return _logarithm(exponents, axis, parts, parts.total) + peak, parts.total


def weighted_log_sum_exp(a: Array, weights: Array, axis: Axes, *, signed: bool) -> tuple[Array, Array]:
    """Like `log_sum_exp`, for sum(weights * exp(a)), or for its magnitude if it is `signed`."""
    peak = _peak(np.where(weights == 0, -math.inf, a), axis)
    # A weight of zero hides any term, but has a slope of its own as long as that is a number.
    hidden = (weights == 0) & ~(np.exp(a - peak) < math.inf)
    exponents = np.where(hidden, -math.inf, a - peak)
    terms = weights * np.exp(exponents)
    sizes = abs(frozen(terms))
    largest = np.max(sizes, axis, keepdims=True)
    parts = _add_up(terms, axis, sizes == largest, np.sum(sizes, axis, keepdims=True) < 1.25 * largest)
    weight = np.where(parts.dominated, np.sum(np.where(parts.top, weights, 0), axis, keepdims=True), 1)
    weight, size = (abs(weight), abs(parts.total)) if signed else (weight, parts.total)
    return _logarithm(exponents, axis, parts, size, np.log(weight)) + peak, parts.total


def softmax(x: Array, axis: Axes) -> Array:
    terms, parts = _exponentials(x - np.max(frozen(x), axis, keepdims=True), axis)
    return np.where(parts.top & parts.dominated, 1 - parts.rest, terms / parts.total)


def log_softmax(x: Array, axis: Axes) -> Array:
    exponents = x - _peak(x, axis)
    parts = _exponentials(exponents, axis)[1]
    logarithm = _logarithm(exponents, axis, parts, parts.total)
    return np.where(parts.top & parts.dominated, np.log1p(-parts.rest), exponents - logarithm)
