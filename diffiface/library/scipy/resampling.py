"""This module defines the kernels under `map_coordinates`, `shift` and `zoom` of `scipy.ndimage`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

from ..._util.libraries import np, tolerant
from ...ir.core import Node
from ...ir.primitives.linear_maps import LinearMap, linear, scaled_along
from ...trace.recording import Unsupported
from ...trace.values import apply, is_traced
from ..numpy.sorting import entries
from .filters import kernels
from .kernels import Array, fills

ndimage = tolerant("scipy.ndimage")

NEAREST, WRAP, REFLECT, MIRROR, CONSTANT, GRID_WRAP, GRID_CONSTANT = range(7)

_SHORT = 64  # entries, up to which the two ends of a line feel each other


@dataclass(frozen=True)
class _Prefilter(LinearMap):
    """This maps the values along a long line to the coefficients of their spline."""

    order: int
    mode: str

    def __call__(self, x: Array) -> Array:
        return cast(Array, ndimage.spline_filter1d(x, self.order, self.axes[0], mode=self.mode))

    def transposed(self, y: Node) -> Node:
        """It is symmetric, but that a mirror counts the entries at the ends half."""
        if self.mode != "mirror":
            return linear(y, self)
        axis, counts = self.axes[0], np.r_[0.5, np.ones(y.shape[self.axes[0]] - 2), 0.5]
        return scaled_along(linear(scaled_along(y, axis, 1 / counts), self), axis, counts)


@fills(kernels.spline_filter1d, 3)
def _prefiltered(x: Array, order: int, axis: int, out: Array, mode: int) -> Array:
    name = {NEAREST: "reflect", REFLECT: "reflect", GRID_WRAP: "grid-wrap"}.get(mode, "mirror")
    x, prefilter = x.astype(float, copy=False), _Prefilter((axis - x.ndim,), order, name)
    if x.shape[axis] > _SHORT and is_traced(x):
        return cast(Array, apply(lambda node: linear(node, prefilter), x))
    matrix = ndimage.spline_filter1d(np.eye(x.shape[axis]), order, mode=name)
    return np.moveaxis(cast(Array, np.moveaxis(x, axis, -1) @ matrix), -1, axis)


def _folded(at: Array, n: int, mode: int) -> Array:
    """Bring coordinates or indices that lie outside a line of n entries back to it, as a mode says."""
    if mode in (NEAREST, CONSTANT, GRID_CONSTANT) or n == 1:
        return np.where(at < 0, 0, np.where(at > n - 1, n - 1, at))  # `clip` would halve the slope at an end
    if mode == GRID_WRAP:
        return cast(Array, at % n)
    if mode == WRAP:
        periods = np.where(at < 0, 1 + -at // (n - 1), -(at // (n - 1)))
        return np.where((at < 0) | (at > n - 1), at + (n - 1) * periods, at)
    period = 2 * n - 2 if mode == MIRROR else 2 * n
    at = np.where(at < 0, -at - (mode == REFLECT), at)
    at = np.where(at >= period, at % period, at)
    return np.where(at >= n, period - at - (mode == REFLECT), at)


def _weights(share: Array, order: int) -> list[Array]:
    """Return the B-splines on whole knots that are not zero at a share of the way between two of those."""
    found = [np.ones(share.shape)]
    for degree in range(1, order + 1):
        rising = [(share + (degree - 1 - k)) * own for k, own in enumerate(found)]
        falling = [(k + 1 - share) * own for k, own in enumerate(found)]
        found = [own / degree for own in (falling[0], *map(np.add, rising, falling[1:]), rising[-1])]
    return found


def _taps(at: Array, n: int, order: int, mode: int) -> tuple[Array, Array, Array]:
    """Return the indices and weights of the entries near each coordinate, and whether each is a true entry.

    They count along a new first axis.
    """
    if mode == NEAREST:
        near = np.clip(at, -order, n - 1 + order)
    else:
        near = at if mode == GRID_CONSTANT else _folded(at, n, mode)
    near = near + 0.5 if order % 2 == 0 else near
    whole = np.floor(near)
    if order == 1 and mode in (
        WRAP,
        CONSTANT,
    ):  # values jump beyond the last entry, so its slope is from within
        whole = np.minimum(whole, n - 2)
    places = whole.astype(np.int64) + (np.arange(order + 1) - order // 2).reshape(-1, *[1] * at.ndim)
    if mode == GRID_CONSTANT:
        is_inside = (places >= 0) & (places < n)
    else:
        is_inside = ((at >= 0) & (at <= n - 1))[None] if mode == CONSTANT else np.ones((1, *at.shape), bool)
    places = np.clip(_folded(places, n, MIRROR if mode in (WRAP, CONSTANT) else mode), 0, n - 1)
    return places, np.stack(_weights(near - whole, order)), is_inside


def _picked(table: Array, places: Array) -> Array:
    return cast(Array, entries(table, places) if is_traced(places) else table[places])


def _at_points(x: Array, points: Sequence[Array], order: int, mode: int, fill: Array) -> Array:
    """Interpolate at points, given their coordinates along each axis."""
    taps = [_taps(at, n, order, mode) for at, n in zip(points, x.shape)]
    flat, is_inside, extra = np.zeros((), np.int64), np.ones((), bool), points[0].ndim
    for (places, _, inside), n in zip(taps, x.shape):
        flat = (np.expand_dims(flat, -1 - extra) if flat.ndim else flat) * n + places
        is_inside = (np.expand_dims(is_inside, -1 - extra) if is_inside.ndim else is_inside) & inside
    found = _picked(x.astype(float, copy=False).ravel(), flat)
    found = np.where(is_inside, found, fill) if mode == GRID_CONSTANT else found
    for _, weights, _ in reversed(taps):
        found = np.sum(found * weights, -1 - extra)
    return np.where(is_inside.reshape(found.shape), found, fill) if mode == CONSTANT else found


@fills(kernels.geometric_transform, 5)
def _transformed(
    x: Array, mapping: object, points: Array | None, matrix: Array, offset: Array, out: Array, *options: int
) -> Array:
    order, mode, fill, padding = options[:4]
    if mapping is not None:
        raise Unsupported("a function that maps the coordinates")
    if points is None:
        grid = np.indices(out.shape, float, sparse=True)
        rows = [_combined(grid, factors, start) for factors, start in zip(matrix, offset)]
    else:
        rows = list(points.astype(float, copy=False))
    return _at_points(x, [at + padding if padding else at for at in rows], order, mode, cast(Array, fill))


def _combined(grid: Sequence[Array], factors: Array, total: Array) -> Array:
    """Add the terms in SciPy's order, since rounding decides on which side of an edge a point lies."""
    for factor, own in zip(factors, grid):
        total = total + factor * own
    return total


@fills(kernels.zoom_shift, 3)
def _zoomed(x: Array, zooms: Array | None, shifts: Array | None, out: Array, *options: int) -> Array:
    """Each axis is interpolated by itself."""
    (order, mode, fill, padding, is_of_cells), x = options, x.astype(float, copy=False)
    is_inside = np.ones((), bool)
    for axis, n in enumerate(out.shape):
        at = np.arange(float(n)) if shifts is None else np.arange(n) + shifts[axis]
        if zooms is not None:
            at = (at + 0.5) * zooms[axis] - 0.5 if is_of_cells else at * zooms[axis]
        places, weights, inside = _taps(at + padding if padding else at, x.shape[axis], order, mode)
        shape = (-1, n, *[1] * (x.ndim - 1))
        near = _picked(np.moveaxis(x, axis, 0), places)
        near = np.where(inside.reshape(shape), near, fill) if mode == GRID_CONSTANT else near
        x = np.moveaxis(np.sum(near * weights.reshape(shape), 0), 0, axis)
        is_inside = is_inside[..., None] & inside[0]
    return np.where(is_inside, x, fill) if mode == CONSTANT else x
