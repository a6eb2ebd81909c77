"""`scipy.interpolate`, with derivatives in the knots, the values and the points that are asked for."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import interpolate
from scipy.sparse.linalg import spsolve

import checker
import diffiface as di
from directional import check_along

UNCOMPILED = checker.make_backend("uncompiled")
X = np.array([-1.5, -1.1, -0.2, 0.3, 0.8, 1.2, 1.6, 2.4])
Y = np.array([1, 0.2, -0.7, 0.4, 2, 1.5, 0.3, 0.9])
TABLE = np.sin(np.outer(X, Y[:7]) + X[:7])
INSIDE, AROUND = np.array([-1.3, 0.1, 1.35]), np.array([-1.7, 0.1, 2.6])
PIECEWISE = [interpolate.CubicSpline, interpolate.PchipInterpolator, interpolate.Akima1DInterpolator]


def closed(y):
    return np.concatenate([y[:-1], y[:1]])


@pytest.mark.parametrize("kind", [*PIECEWISE, interpolate.make_interp_spline])
def test_calculus(kind):
    def f(x, y, at):
        s = kind(x, y)
        integrals = [s.integrate(at[0], at[2], extrapolate=mode) for mode in (True, "periodic")]
        return (
            s(at, extrapolate=True),
            s(INSIDE, 2),
            s.derivative()(at[1]),
            s.antiderivative()(0.5),
            integrals,
        )

    check_along(f, X, Y, AROUND)


@pytest.mark.parametrize("ends", ["not-a-knot", "natural", "clamped", "periodic", ("natural", "clamped")])
@pytest.mark.parametrize("kind", [interpolate.CubicSpline, interpolate.make_interp_spline])
def test_boundary_conditions_of_complex_curves(kind, ends):
    is_real = (kind, ends) == (interpolate.make_interp_spline, "periodic")  # SciPy drops the imaginary part
    check_along(
        lambda x, y, at: kind(x, closed(y), bc_type=ends)(at), X, Y if is_real else Y + 1j * X, AROUND
    )


def test_traced_boundary_conditions():
    def f(a, b):
        cubic = interpolate.CubicSpline(X, Y, bc_type=((1, a), (2, b)))
        return cubic(INSIDE), interpolate.make_interp_spline(X, Y, bc_type=([(1, a)], [(2, b)]))(INSIDE)

    check_along(f, 0.3, -0.4)


@pytest.mark.parametrize("k", range(1, 6))
def test_each_degree(k):
    def f(x, y, at):
        periodic = interpolate.make_interp_spline(x, closed(y), k, bc_type="periodic")
        tuples = interpolate.splrep(x, y, k=k), interpolate.splrep(x, closed(y), k=k, per=True)
        return periodic(at), [interpolate.splev(at, tck, 1, ext) for tck, ext in zip(tuples, (3, 1))]

    check_along(f, X, Y, AROUND)


@pytest.mark.parametrize("kind", ["linear", "nearest", "zero", "slinear", "quadratic", "cubic", "previous"])
def test_interp1d(kind):
    def f(x, table, at):
        filled = interpolate.interp1d(
            x[::-1], table, kind, 0, bounds_error=False, fill_value=(0, table[0, 0])
        )
        return filled(at), interpolate.interp1d(x, table[:, 0], kind)(at[1])

    check_along(f, X, TABLE, AROUND)


@pytest.mark.parametrize("method", ["linear", "nearest", "slinear", "cubic", "quintic", "pchip"])
def test_grids_with_a_tuple_of_coordinates(method):
    options = {"solver": spsolve} if method in ("slinear", "cubic", "quintic") else {}

    def f(x, table, at):
        axes = x[:7], x[:0:-1]
        return interpolate.RegularGridInterpolator(axes, table[:7], method, False, None, **options)((at, 0.2))

    check_along(f, X, TABLE, AROUND[:2])


def test_surfaces():
    def f(x, table, at):
        s = interpolate.RectBivariateSpline(x, X[:7], table)
        return s(at, INSIDE, dy=1), s.partial_derivative(2, 1)(INSIDE, 0.1), s.integral(*at, 0.5)

    check_along(f, X, TABLE, AROUND)


@pytest.mark.parametrize("is_closed", [False, True])
def test_parametric_curves(is_closed):
    def f(x, y, at):
        tck, u = interpolate.splprep([closed(x), closed(y)], s=0, per=is_closed)
        return interpolate.splev(at, tck), interpolate.splint(0, at, tck), u

    check_along(f, X, Y, 0.4)


def test_fits_and_roots_to_second_order():
    def f(x, y, level):
        fitted = interpolate.LSQUnivariateSpline(x, y, [level], w=2 + np.sin(y))
        hermite = interpolate.CubicHermiteSpline(x, y, x * y)
        roots = (
            interpolate.InterpolatedUnivariateSpline(x, y).roots(),
            hermite.solve(level, extrapolate=False),
        )
        return fitted(INSIDE), fitted.get_residual(), [own / 10 for own in roots]

    check_along(f, X, Y, 0.1, order=2)


def test_a_root_at_a_jump_moves_with_its_knot():
    found = di.jacobian(lambda x: interpolate.PPoly([[1.0, -1]], x).roots(), np.array([0.0, 1, 2]))
    assert_allclose(found, [[0, 1, 0]])


def test_an_empty_interval_at_an_end():
    knots = np.array([-1, -1, -1, -1, 0, 1, 1, 2, 2, 2, 2.0])
    check_along(lambda c, at: interpolate.BSpline(knots, c, 2)(np.append(at, [-1, 1, 2])), Y, AROUND)


def test_many_knots_need_no_dense_matrix():
    t = np.linspace(0, 1, 50_000)
    found = di.gradient(lambda a: interpolate.make_interp_spline(t, a * t**3).integrate(0, 1), 2.0)
    assert_allclose(found, 1 / 4)


@pytest.mark.filterwarnings("ignore:.*recorded again")
def test_points_move_to_other_pieces_and_the_spline_may_change():
    splines = interpolate.CubicSpline(X, Y), interpolate.make_interp_spline(X, Y)
    prep = di.prepare(lambda at: np.sum(splines[0](at) + splines[1](at)), INSIDE)
    for at in AROUND, X[[0, 3, -1]], INSIDE[::-1]:
        for own in splines:
            own.c[...] *= 2
        assert_allclose(prep.gradient(at), splines[0](at, 1) + splines[1](at, 1))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: interpolate.CubicSpline(x, Y)(0.0),
        lambda x: interpolate.make_interp_spline(x, Y)(0.0),
        lambda x: interpolate.InterpolatedUnivariateSpline(x, Y)(0.0),
        lambda x: interpolate.interp1d(X, Y)(x[1]),
        lambda x: interpolate.splev(x[1], interpolate.splrep(X, Y), ext=2),
    ],
)
def test_scipy_still_raises_on_later_calls(f):
    prep = di.prepare(f, X, backend=UNCOMPILED)
    with pytest.raises(ValueError):
        prep.gradient(np.array([X[0], 9, *X[2:]]))


@pytest.mark.parametrize(
    ("f", "reason"),
    [
        (lambda y: interpolate.UnivariateSpline(X, y)(0.0), "smoothing"),
        (lambda y: interpolate.splprep([X, y])[1], "smoothing"),
        (lambda y: interpolate.PPoly(np.array([[1], [0], [0]]) * y[0], [0, 1]).roots(), "flat"),
    ],
)
def test_refusals(f, reason):
    with pytest.raises(di.UntraceableError, match=reason):
        di.jacobian(f, Y)
