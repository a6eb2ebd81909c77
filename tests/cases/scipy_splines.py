import numpy as np
from scipy import interpolate
from scipy.interpolate import _ndbspline, _ppoly, _rgi, _rgi_cython
from scipy.sparse.linalg import spsolve

from checker import case, real
from diffiface.trace.dispatch import load_definitions

from .scipy_stats import in_doubles

load_definitions()
KNOTS = np.array([-1.5, -1.1, -0.2, 0.3, 0.8, 1.2, 1.6])
VALUES = np.array([1.0, 0.2, -0.7, 0.4, 2.0, 1.5, 1.0])
ROWS = np.stack([VALUES, VALUES**2])
POINTS = real((2, 3))  # some of which lie outside
CUBIC = interpolate.CubicSpline(KNOTS, VALUES)
BASIS = interpolate.make_interp_spline(KNOTS, VALUES)
TCK = interpolate.splrep(KNOTS, VALUES)
OTHERS = [
    interpolate.CubicSpline(KNOTS, VALUES, bc_type="periodic"),
    interpolate.PchipInterpolator(KNOTS, ROWS, axis=1),
]
OTHER_BASES = [
    interpolate.make_interp_spline(KNOTS, VALUES, bc_type="periodic"),
    interpolate.make_interp_spline(KNOTS, ROWS, k=2, axis=1),
]
SMOOTH = [interpolate.UnivariateSpline(KNOTS, VALUES, s=0.1, ext=ext) for ext in (0, 1, 3)]
SHIFTS, NEAR = real((7,), -0.1, 0.1), real((2,), -1.0, 1.0)
Univariate, Bivariate = interpolate.UnivariateSpline, interpolate.RectBivariateSpline


def piecewise(shifts, at):
    cubic = interpolate.CubicSpline(KNOTS, VALUES + shifts)
    bernstein = interpolate.BPoly(ROWS[:, :6] + shifts[:6], KNOTS)
    return cubic.antiderivative()(at), cubic.integrate(*at), cubic.roots(extrapolate=False), bernstein(at)


def b_splines(shifts, at):
    knots = np.array([-2, -2, 0.0, 2, 2])
    spline = interpolate.make_interp_spline(KNOTS, VALUES + shifts, 2)
    fitted = interpolate.make_lsq_spline(KNOTS, VALUES + shifts, knots, 1)
    return spline.integrate(0, 1), fitted.c, interpolate.BSpline.design_matrix(at, knots, 1).data


def tuples(shifts):
    tck = interpolate.splrep(KNOTS, VALUES + shifts)
    u = interpolate.splprep([KNOTS[:3], VALUES[:3] + shifts[:3]], k=1, s=0)[1]
    return (
        np.array([interpolate.splint(0, 1, tck)]),
        interpolate.spalde(0.1, tck),
        interpolate.sproot(tck),
        u,
    )


def classes(shifts):
    y = VALUES + shifts
    cubic = interpolate.InterpolatedUnivariateSpline(KNOTS, y)
    others = Univariate(KNOTS, y, k=1, s=0), interpolate.LSQUnivariateSpline(KNOTS, y, [0.1], k=1)
    return (
        np.array([cubic.integral(0, 1)]),
        cubic.roots(),
        cubic.derivatives(0.1),
        [s.get_coeffs() for s in others],
    )


def grids(table, at):
    axes = KNOTS[::2], KNOTS[::3]
    spline = interpolate.RegularGridInterpolator(axes, table, "slinear", solver=spsolve)
    return interpolate.interpn(axes, table, (at, at[0])), spline(at)


def surfaces(table, at):
    spline = Bivariate(KNOTS[::2], KNOTS[::3], table, kx=2, ky=2)
    single = interpolate.bisplev(0.1, 0.2, (*spline.tck, 2, 2)), spline.integral(0, 1, -1, 1)
    return spline.ev(at[0], 0.1), spline.partial_derivative(1, 0)(0.1, 0.2), np.array(single)


CASES = [
    case(
        [_ppoly.fix_continuity, _ppoly.integrate, _ppoly.real_roots, _ppoly.evaluate_bernstein],
        in_doubles(piecewise),
        SHIFTS,
        NEAR,
    ),
    case(
        [
            *[interpolate.make_interp_spline, interpolate.make_lsq_spline],
            *[interpolate.BSpline.integrate, interpolate.BSpline.design_matrix.__func__],
        ],
        in_doubles(b_splines),
        SHIFTS,
        NEAR,
    ),
    case(
        [interpolate.splrep, interpolate.splprep, interpolate.splint, interpolate.spalde, interpolate.sproot],
        in_doubles(tuples),
        SHIFTS,
    ),
    case(
        [
            *[Univariate.__init__, Univariate.integral, Univariate.roots, Univariate.derivatives],
            *[interpolate.InterpolatedUnivariateSpline.__init__, interpolate.LSQUnivariateSpline.__init__],
        ],
        in_doubles(classes),
        SHIFTS,
    ),
    case(
        [
            *[_rgi_cython.find_indices, _rgi_cython.evaluate_linear_2d, _rgi._ndim_coords_from_arrays],
            *[_ndbspline.make_ndbspl, interpolate.NdBSpline.__call__],
        ],
        in_doubles(grids),
        (4, 3),
        NEAR,
    ),
    case(
        [
            *[Bivariate.__init__, Bivariate.__call__, Bivariate.integral, Bivariate.partial_derivative],
            interpolate.bisplev,
        ],
        in_doubles(surfaces),
        (4, 3),
        NEAR,
    ),
    case(_ppoly.evaluate, in_doubles(lambda x: [CUBIC(x), CUBIC(x[0, 0], 1)]), POINTS),
    case(_ppoly.evaluate, in_doubles(lambda x: [own(x) for own in OTHERS]), POINTS),
    case(interpolate.BSpline.__call__, in_doubles(lambda x: [BASIS(x), BASIS(x[0, 0], 1)]), POINTS),
    case(interpolate.BSpline.__call__, in_doubles(lambda x: [own(x) for own in OTHER_BASES]), POINTS),
    case(interpolate.splev, in_doubles(lambda x: [interpolate.splev(x, TCK, der) for der in (0, 1)]), POINTS),
    case(interpolate.UnivariateSpline.__call__, in_doubles(lambda x: [own(x) for own in SMOOTH]), POINTS),
]
