"""This module defines the kernels of the filters in `scipy.ndimage`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import cast

from ..._util.libraries import np, tolerant
from ...ir.core import constant
from ...ir.primitives.correlation import FEW, by_terms
from ...trace.recording import Unsupported
from ...trace.values import apply, lift_all, static
from .kernels import Array, fills
from .padding import Mode, correlated, neighbours, padded

kernels = tolerant("scipy.ndimage._nd_image")

#: NumPy's names for the modes, by SciPy's numbers for them.
MODES: list[Mode] = ["edge", "wrap", "symmetric", "reflect", "constant", "wrap", "constant"]


def _extended(x: Array, shape: Sequence[int], origins: Sequence[int], mode: int, fill: Array) -> Array:
    """Pad an array for a filter of the given shape. SciPy computes in double precision."""
    before = [n // 2 + origin for n, origin in zip(shape, static(origins))]
    widths = [(k, n - 1 - k) for k, n in zip(before, shape)]
    return padded(lift_all(x, fill)[0].astype(float, copy=False), widths, MODES[mode], fill)


def _along(x: Array, axis: int, value: int, others: int) -> list[int]:
    return [static(value) if k == axis else others for k in range(x.ndim)]


@fills(kernels.correlate, 2)
def _correlate(x: Array, weights: Array, out: Array, mode: int, fill: Array, origins: Sequence[int]) -> Array:
    """This kernel leaves out the weights that are zero, so a NaN under one of them does not spread."""
    x, given = lift_all(x, weights, out, fill)[:2]
    x = _extended(x, weights.shape, origins, mode, fill)
    is_kept = ~(abs(given) <= np.finfo(float).eps)
    if given.node.prim is constant and 0 < len(places := np.argwhere(is_kept.value).tolist()) <= FEW:
        return cast(Array, apply(lambda a, b: by_terms(a, b, map(tuple, places)), x, given))
    if np.all(is_kept) or np.all(is_finite := np.isfinite(x)):
        return correlated(x, given)
    is_hit = correlated(~is_finite, is_kept) > 0
    return np.where(is_hit, correlated(x, given), correlated(np.where(is_finite, x, 0), given))


@fills(kernels.correlate1d, 3)
def _correlate1d(
    x: Array, weights: Array, axis: int, out: Array, mode: int, fill: Array, origin: int
) -> Array:
    x, weights = lift_all(x, weights.reshape(_along(x, axis, -1, 1)), out, fill)[:2]
    return correlated(_extended(x, weights.shape, _along(x, axis, origin, 0), mode, fill), weights)


@fills(kernels.uniform_filter1d, 3)
def _uniform(x: Array, size: int, axis: int, out: Array, mode: int, fill: Array, origin: int) -> Array:
    return _correlate1d(x, np.full(static(size), 1 / static(size)), axis, out, mode, fill, origin)


def _neighbours(x: Array, footprint: Array, origins: Sequence[int], mode: int, fill: Array) -> Array:
    """Return the entries under the footprint, along a new last axis."""
    return neighbours(_extended(x, footprint.shape, origins, mode, fill), static(footprint))


@fills(kernels.min_or_max_filter, 3)
def _extreme(
    x: Array,
    footprint: Array,
    structure: Array | None,
    out: Array,
    mode: int,
    fill: Array,
    origins: Sequence[int],
    is_least: int,
) -> Array:
    near = _neighbours(x, footprint, origins, mode, fill)
    if structure is not None:
        near = near - structure[footprint] if is_least else near + structure[footprint]
    return cast(Array, np.min(near, -1) if is_least else np.max(near, -1))


@fills(kernels.min_or_max_filter1d, 3)
def _extreme1d(
    x: Array, size: int, axis: int, out: Array, mode: int, fill: Array, origin: int, is_least: int
) -> Array:
    footprint = np.ones(_along(x, axis, size, 1), bool)
    return _extreme(x, footprint, None, out, mode, fill, _along(x, axis, origin, 0), is_least)


@fills(kernels.rank_filter, 3)
def _rank(
    x: Array, rank: int, footprint: Array, out: Array, mode: int, fill: Array, origins: Sequence[int]
) -> Array:
    return np.sort(_neighbours(x, footprint, origins, mode, fill))[..., static(rank)]


@fills(tolerant("scipy.ndimage._filters")._rank_filter_1d.rank_filter, 3)
def _rank1d(x: Array, rank: int, size: int, out: Array, mode: int, fill: Array, origin: int) -> Array:
    if MODES[mode] not in ("constant", "edge") and 1 < len(x) <= size // 2 + abs(origin):
        # SciPy's kernel does not continue the signal as the mode says then.
        raise Unsupported("a window that reaches further than the length of the signal")
    return _rank(x, rank, np.ones(size, bool), out, mode, fill, [origin])


def _frequencies(x: Array, length: int, real_axis: int) -> list[Array]:
    """Return those of each axis, such that they broadcast. One axis may be that of a real transform."""
    found = [np.fft.fftfreq(n) for n in x.shape]
    if length >= 0:
        found[real_axis] = np.arange(x.shape[real_axis]) / length
    return list(np.ix_(*found))


@fills(kernels.fourier_shift, 4)
def _fourier_shift(x: Array, shifts: Array, length: int, axis: int, out: Array) -> Array:
    turns = sum(shift * own for shift, own in zip(shifts, _frequencies(x, length, axis)))
    return cast(Array, x * np.exp(-2j * math.pi * turns))


@fills(kernels.fourier_filter, 4)
def _fourier_filter(x: Array, widths: Array, length: int, axis: int, out: Array, kind: int) -> Array:
    if kind > 1:
        raise Unsupported("an ellipsoid")
    for width, own in zip(widths, _frequencies(x, length, axis)):
        x = x * (np.sinc(width * own) if kind else np.exp(-2 * np.square(math.pi * width * own)))
    return x
