"""Interpolation on grids: the kernels of `RegularGridInterpolator`, and splines in several dimensions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import cast

from ...._util.libraries import np, tolerant
from ....trace import invoke
from ....trace.dispatch import OWN_KEYWORDS, implements
from ....trace.hooks.attributes import assign
from ....trace.hooks.operands import Scan
from ....trace.instrument import HOOKS
from ....trace.recording import Undefined, Unsupported
from ....trace.values import holds_tracers, recording_of, static, values_of
from ..kernels import Array, agreeing, attribute, lifted, reads_objects
from .b_splines import doubles, integral, interpolate, interpolating, require_sound
from .basis import Basis, as_scipy_has, basis, evaluated, not_a_knot, picked
from .fitpack import SMOOTHS
from .routes import takes_sequences

kernels = tolerant("scipy.interpolate._rgi_cython")
as_points = tolerant("scipy.interpolate._rgi")._ndim_coords_from_arrays
make_ndbspl = tolerant("scipy.interpolate._ndbspline").make_ndbspl

_ITERATIVE_ERROR = 1e-3  # of the values, which SciPy's iterative solver for the coefficients may leave


@takes_sequences(as_points)
def _as_points(points: object, ndim: int | None = None) -> Array:
    """Return points as the rows of an array. A tuple holds their coordinates, one for each dimension."""
    expected = as_points(values_of(points), ndim)
    if isinstance(points, tuple) and len(points) > 1:
        points = np.stack(np.broadcast_arrays(*map(doubles, points)), -1)
    return lifted(points).reshape(expected.shape).astype(expected.dtype, copy=False)


@takes_sequences(kernels.find_indices)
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


@takes_sequences(make_ndbspl)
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


_construct_rectangular: Callable[..., None] = interpolate.RectBivariateSpline.__init__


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
    tck = vars(self)["tck"]
    for own, degree, limits, expected in zip(grid, degrees, (bbox[:2], bbox[2:]), tck):
        ends = [end if limit is None else doubles(limit) for end, limit in zip((own[0], own[-1]), limits)]
        knots.append(as_scipy_has(not_a_knot(own, degree, ends), expected))
    assign(self, "tck", (*knots, agreeing(_through_grid(knots, degrees, grid, doubles(z)), tck[2], z)))


def _surface(tck: Sequence[Array], *others: object) -> tuple[list[Array], list[int], Array]:
    """Return the knots, the degrees and the table of a spline in two dimensions, if something is traced."""
    if not holds_tracers((tck, others)):
        raise Undefined
    knots, degrees = list(map(doubles, tck[:2])), list(map(int, tck[3:]))
    m, n = (len(own) - degree - 1 for own, degree in zip(knots, degrees))
    return knots, degrees, doubles(tck[2])[: m * n].reshape(m, n)


def _tck(spline: object) -> list[Array]:
    return [*_read(spline, "tck")[:3], *_read(spline, "degrees")]


def _on_surface(tck: Sequence[Array], x: object, y: object, orders: tuple[int, int], grid: bool) -> Array:
    """Beyond its edges the spline keeps the values that it has there."""
    (knots, degrees, table), across, up = _surface(tck, x, y), doubles(x), doubles(y)
    if not (across.size and up.size):
        raise Undefined
    if grid:
        across, up = across.reshape(-1, 1), up.reshape(-1)
        if not (np.all(across[1:] >= across[:-1]) and np.all(up[1:] >= up[:-1])):
            raise ValueError("x and y must be strictly increasing when `grid` is True")
    lines = zip(knots, degrees, (across, up), static(orders))
    return evaluated([basis(own, k, np.clip(at, own[k], own[-k - 1]), nu) for own, k, at, nu in lines], table)


@reads_objects(interpolate.BivariateSpline.__call__)
def _bivariate(self: object, x: object, y: object, dx: int = 0, dy: int = 0, grid: bool = True) -> object:
    return invoke(np.asarray, _on_surface(_tck(self), x, y, (dx, dy), grid))


@takes_sequences(interpolate.bisplev)
def bisplev(x: object, y: object, tck: Sequence[Array], dx: int = 0, dy: int = 0) -> Array:
    expected = interpolate.bisplev(*values_of((x, y, tck, dx, dy)))
    return agreeing(_on_surface(tck, x, y, (dx, dy), True), np.asarray(expected), tck[2])[()]


@reads_objects(interpolate.BivariateSpline.integral)
def _volume(self: object, xa: float, xb: float, ya: float, yb: float) -> object:
    knots, degrees, table = _surface(_tck(self), xa, xb, ya, yb)
    for own, degree, limits in zip(knots, degrees, ([xa, xb], [ya, yb])):
        table = integral(own, table, degree, doubles(limits), False)
    return HOOKS.call(float, table)()


@reads_objects(interpolate.BivariateSpline.partial_derivative)
def _partial_derivative(self: interpolate.BivariateSpline, dx: int, dy: int) -> object:
    knots, degrees, table = _surface(tck := _tck(self))
    if not any(orders := static((dx, dy))):
        return self
    made = invoke(interpolate.BivariateSpline._from_tck(values_of(tck)).partial_derivative, *orders)  # type: ignore[attr-defined]
    for axis, order in enumerate(orders):
        for degree in range(degrees[axis], degrees[axis] - order, -1):
            knots[axis] = own = knots[axis][1:-1]
            table = np.diff(table, axis=axis) * np.expand_dims(
                degree / (own[degree:] - own[:-degree]), 1 - axis
            )
    assign(made, "tck", (*knots, table.reshape(-1)))
    return made
