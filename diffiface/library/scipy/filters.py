"""The kernels of the filters in `scipy.ndimage`."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..._util.libraries import np, tolerant
from ...trace.recording import Unsupported
from ...trace.values import lift_all, static
from .kernels import Array, fills
from .padding import Mode, correlated, padded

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
    x, weights = lift_all(x, weights, out, fill)[:2]
    return correlated(_extended(x, weights.shape, origins, mode, fill), weights)


@fills(kernels.correlate1d, 3)
def _correlate1d(
    x: Array, weights: Array, axis: int, out: Array, mode: int, fill: Array, origin: int
) -> Array:
    return _correlate(x, weights.reshape(_along(x, axis, -1, 1)), out, mode, fill, _along(x, axis, origin, 0))


@fills(kernels.uniform_filter1d, 3)
def _uniform(x: Array, size: int, axis: int, out: Array, mode: int, fill: Array, origin: int) -> Array:
    return _correlate1d(x, np.full(static(size), 1 / static(size)), axis, out, mode, fill, origin)


def _neighbours(x: Array, footprint: Array, origins: Sequence[int], mode: int, fill: Array) -> Array:
    """Return the entries under the footprint, along a new last axis."""
    whole = _extended(x, footprint.shape, origins, mode, fill)
    keys = [tuple([slice(k, k + n) for k, n in zip(at, x.shape)]) for at in np.argwhere(static(footprint))]
    return np.stack([whole[key] for key in keys], -1)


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
    return np.min(near, -1) if is_least else np.max(near, -1)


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
    return np.multiply(x, np.exp(-2j * math.pi * turns))


@fills(kernels.fourier_filter, 4)
def _fourier_filter(x: Array, widths: Array, length: int, axis: int, out: Array, kind: int) -> Array:
    if kind > 1:
        raise Unsupported("an ellipsoid")
    for width, own in zip(widths, _frequencies(x, length, axis)):
        x = x * (np.sinc(width * own) if kind else np.exp(-2 * np.square(math.pi * width * own)))
    return x
