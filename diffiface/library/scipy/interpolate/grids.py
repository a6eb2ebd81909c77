"""Interpolation on grids: the kernels of `RegularGridInterpolator`, and splines in several dimensions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

from ...._util.libraries import np, tolerant
from ....trace import invoke
from ....trace.dispatch import OWN_KEYWORDS, implements
from ....trace.hooks.attributes import assign
from ....trace.hooks.operands import Scan
from ....trace.recording import Undefined, Unsupported
from ....trace.values import holds_tracers, recording_of, static, values_of
from ..kernels import Array, agreeing, attribute, reads_objects
from .b_splines import doubles, interpolate, interpolating, require_sound
from .basis import Basis, as_scipy_has, basis, evaluated, not_a_knot, picked
from .fitpack import SMOOTHS

kernels = tolerant("scipy.interpolate._rgi_cython")
make_ndbspl = tolerant("scipy.interpolate._ndbspline").make_ndbspl

_ITERATIVE_ERROR = 1e-3  # of the values, which SciPy's iterative solver for the coefficients may leave


@implements(kernels.find_indices)
def _find_indices(grid: Sequence[Array], points: Array) -> tuple[Array, Array]:
    """Return the cell that each coordinate lies in or is nearest to, and how far through that it lies."""
    cells, shares = [], []
    for knots, x in zip(grid, points):
        cell = np.searchsorted(knots[1:-1], x, "right") if len(knots) > 1 else np.full(x.shape, -1)
        shares.append((x - picked(knots, cell)) / picked(np.diff(knots), cell) if len(knots) > 1 else 0 * x)
        cells.append(cell)
    return np.stack(cells), np.stack(shares)


OWN_KEYWORDS.add(kernels.evaluate_linear_2d)


@implements(kernels.evaluate_linear_2d, exact=True)
def _bilinear(table: Array, cells: Array, shares: Array, grid: object, out: Array) -> Array:
    lines = zip(table.shape, cells, shares)
    return evaluated([Basis(np.maximum(cell, 0), [1 - share, share][:n]) for n, cell, share in lines], table)


def _through_grid(
    knots: Sequence[Array], degrees: Sequence[int], grid: Sequence[Array], table: Array
) -> Array:
    """Return the coefficients of the spline through values on a grid, one axis after another."""
    for axis, (own, degree, x) in enumerate(zip(knots, degrees, grid)):
        require_sound(x)
        table = np.moveaxis(interpolating(own, degree, x, np.moveaxis(table, axis, 0)), 0, axis)
    return table


@implements(make_ndbspl, exact=True)
def _make_ndbspl(
    points: Sequence[Array], values: Array, k: int | Sequence[int] = 3, **options: object
) -> object:
    expected, grid = make_ndbspl(*values_of((points, values, k)), **options), list(map(doubles, points))
    knots = [as_scipy_has(not_a_knot(*pair), own) for pair, own in zip(zip(grid, expected.k), expected.t)]
    recording_of((points, values)).flow.note_solver(_ITERATIVE_ERROR, 0)
    return invoke(
        interpolate.NdBSpline, tuple(knots), _through_grid(knots, expected.k, grid, doubles(values)), k
    )


def _read(spline: object, name: str) -> Sequence[Array]:
    return cast("Sequence[Array]", Scan(recording_of(()))(attribute(spline, name)))


@reads_objects(interpolate.NdBSpline.__call__)
def _call(self: object, xi: object, *, nu: Sequence[int] | None = None, extrapolate: object = None) -> Array:
    knots, table, at = _read(self, "t"), attribute(self, "c"), doubles(xi)
    if not holds_tracers((knots, table, at)) or at.shape[-1:] != (len(knots),):
        raise Undefined
    degrees, orders = map(int, _read(self, "k")), [0] * len(knots) if nu is None else static(nu)
    lines = list(zip(knots, degrees, np.moveaxis(at, -1, 0), orders, strict=True))
    found = evaluated([basis(*line) for line in lines], table)
    if not (attribute(self, "extrapolate") if extrapolate is None else extrapolate):
        for own, degree, x, _ in lines:
            is_outside = (x < own[degree]) | (x > own[-degree - 1])
            found = np.where(np.reshape(is_outside, x.shape + (1,) * (found.ndim - x.ndim)), np.nan, found)
    return cast(Array, invoke(np.asarray, found))


_construct_rectangular = interpolate.RectBivariateSpline.__init__


@implements(_construct_rectangular, exact=True)
def _rectangular(
    self: interpolate.RectBivariateSpline,
    x: Array,
    y: Array,
    z: Array,
    bbox: Sequence[float | None] = (None,) * 4,
    kx: int = 3,
    ky: int = 3,
    s: float = 0,
    **options: int,
) -> None:
    if static(s):
        raise Unsupported(SMOOTHS)
    _construct_rectangular(self, *values_of((x, y, z, list(bbox), kx, ky)), **options)
    grid, degrees, knots = [doubles(x).ravel(), doubles(y).ravel()], static((kx, ky)), []
    for own, degree, limits, expected in zip(grid, degrees, (bbox[:2], bbox[2:]), self.tck):
        ends = [end if limit is None else doubles(limit) for end, limit in zip((own[0], own[-1]), limits)]
        knots.append(as_scipy_has(not_a_knot(own, degree, ends), expected))
    assign(self, "tck", (*knots, agreeing(_through_grid(knots, degrees, grid, doubles(z)), self.tck[2], z)))


@reads_objects(interpolate.BivariateSpline.__call__)
def _bivariate(self: object, x: object, y: object, dx: int = 0, dy: int = 0, grid: bool = True) -> Array:
    """Beyond its edges the spline keeps the values that it has there."""
    (*knots, table), degrees = _read(self, "tck")[:3], list(map(int, _read(self, "degrees")))
    across, up = doubles(x), doubles(y)
    if not (holds_tracers((knots, table, across, up)) and across.size and up.size):
        raise Undefined
    if grid:
        across, up = across.reshape(-1, 1), up.reshape(-1)
        if not (np.all(across[1:] >= across[:-1]) and np.all(up[1:] >= up[:-1])):
            raise ValueError("x and y must be strictly increasing when `grid` is True")
    lines = list(zip(knots, degrees, (across, up), static((dx, dy))))
    bases = [basis(own, k, np.clip(at, own[k], own[-k - 1]), nu) for own, k, at, nu in lines]
    return cast(
        Array, invoke(np.asarray, evaluated(bases, table.reshape([len(t) - k - 1 for t, k, _, _ in lines])))
    )
