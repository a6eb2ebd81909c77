"""The values of `scipy.interpolate`'s splines at traced points, as a right-hand side reads its forcing."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, cast

from ..._util.libraries import np, tolerant
from ...trace.dispatch import implements, implements_method
from ...trace.recording import Undefined, Unsupported
from ...trace.values import holds_tracers, lift_all, static

if TYPE_CHECKING:
    from scipy import interpolate
else:
    interpolate = tolerant("scipy.interpolate")


def _as_scipy(
    values: np.ndarray, x: np.ndarray, ends: tuple[np.ndarray, np.ndarray], axis: int, outside: float | None
) -> np.ndarray:
    """Give the values at some points the axes that SciPy gives them, and `outside` beyond the ends if set."""
    if outside is not None:
        is_inside = (x >= ends[0]) & (x <= ends[1])
        values = np.where(is_inside.reshape(x.shape + (1,) * (values.ndim - x.ndim)), values, outside)
    return np.moveaxis(values, range(x.ndim), range(axis, axis + x.ndim))


def _wrapped(x: np.ndarray, ends: tuple[np.ndarray, np.ndarray], extrapolate: object) -> np.ndarray:
    return ends[0] + (x - ends[0]) % (ends[1] - ends[0]) if extrapolate == "periodic" else x


@implements_method(interpolate.PPoly, "__call__")
def _piecewise(self: interpolate.PPoly, x: object, nu: int = 0, extrapolate: object = None) -> np.ndarray:
    if not (isinstance(self, interpolate.PPoly) and holds_tracers(x)):
        raise Undefined
    at, knots, table = (cast(np.ndarray, a.astype(float)) for a in lift_all(x, self.x, self.c))
    if not knots[-1] > knots[0] or np.iscomplexobj(self.c):
        raise Unsupported("breakpoints that descend")
    ends, extrapolate = (knots[0], knots[-1]), self.extrapolate if extrapolate is None else extrapolate
    at, nu = _wrapped(at, ends, extrapolate), static(nu)
    piece = np.searchsorted(knots[1:-1], at, "right")
    offset = (at - np.take(knots, piece)).reshape(at.shape + (1,) * (table.ndim - 2))
    rows, degree = np.take(table, piece, 1), len(table) - 1
    values = rows[0] * math.perm(degree, nu)
    for k in range(1, degree + 1 - nu):
        values = values * offset + rows[k] * math.perm(degree - k, nu)
    return _as_scipy(values, at, ends, self.axis, None if extrapolate else math.nan)


def _de_boor(knots: np.ndarray, table: np.ndarray, degree: int, x: np.ndarray, nu: int) -> np.ndarray:
    piece = np.searchsorted(knots[degree + 1 : -degree - 1], x, "right")
    extra = (1,) * (table.ndim - 1)
    points = [np.take(table, piece + k, 0) for k in range(degree + 1)]
    near = [np.take(knots, piece + k).reshape(x.shape + extra) for k in range(2 * degree + 1)]
    for level in range(1, degree + 1):
        for k in range(degree, level - 1, -1):
            slope = (points[k] - points[k - 1]) / (near[k + 1 + degree - level] - near[k])
            is_slope = level <= nu
            points[k] = (
                (degree + 1 - level) * slope
                if is_slope
                else points[k - 1] + (x.reshape(x.shape + extra) - near[k]) * slope
            )
    return cast(np.ndarray, points[degree] * (nu <= degree))


@implements_method(interpolate.BSpline, "__call__")
def _b_spline(self: interpolate.BSpline, x: object, nu: int = 0, extrapolate: object = None) -> np.ndarray:
    if not holds_tracers(x):
        raise Undefined
    at, knots, table = (cast(np.ndarray, a.astype(float)) for a in lift_all(x, self.t, self.c))
    ends, extrapolate = (
        (knots[self.k], knots[-self.k - 1]),
        self.extrapolate if extrapolate is None else extrapolate,
    )
    at = _wrapped(at, ends, extrapolate)
    values = _de_boor(knots, table, self.k, at, static(nu))
    return _as_scipy(values, at, ends, self.axis, None if extrapolate else math.nan)


@implements(interpolate.splev)
def _splev(x: object, tck: tuple[object, object, int], der: int = 0, ext: int = 0) -> np.ndarray:
    if not (holds_tracers(x) and isinstance(tck, tuple | list) and np.ndim(cast(np.ndarray, tck[1])) == 1):
        raise Undefined
    at, knots, table = (cast(np.ndarray, a.astype(float)) for a in lift_all(x, *tck[:2]))
    degree = static(tck[2])
    ends = knots[degree], knots[-degree - 1]
    if ext == 2:
        bool(np.all((at >= ends[0]) & (at <= ends[1])))  # guards that SciPy does not raise
    at = np.clip(at, *ends) if ext == 3 and not der else at
    return _as_scipy(_de_boor(knots, table, degree, at, static(der)), at, ends, 0, 0 if ext == 1 else None)


@implements_method(interpolate.UnivariateSpline, "__call__")
def _univariate(
    self: interpolate.UnivariateSpline, x: object, nu: int = 0, ext: int | str | None = None
) -> np.ndarray:
    inner, table = self.get_knots(), self.get_coeffs()
    degree, mode = len(table) - len(inner) + 1, vars(self)["ext"] if ext is None else ext
    mode = ["extrapolate", "zeros", "raise", "const"].index(mode) if isinstance(mode, str) else mode
    return _splev(x, (np.pad(inner, degree, "edge"), table, degree), nu, mode)
