"""Root finders inside the function, against closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize as o
from scipy.integrate import quad, solve_ivp

import diffiface as di
from solved import NEAR, TIGHT, X, check

K = np.linspace(1, 3, 50)


def residual(r, x):
    return x[0] * r**2 - x[1] - x[2] ** 2


def exact(x):
    return np.sqrt((x[1] + x[2] ** 2) / x[0])


SCALAR = {
    **{
        name: lambda x, name=name: getattr(o, name)(residual, 0, 9 * x[0], (x,))
        for name in ["brentq", "brenth"]
    },
    **{
        name: lambda x, name=name: getattr(o, name)(residual, 0, 9, (x,))
        for name in ["ridder", "bisect", "toms748"]
    },
    "secant": lambda x: o.newton(residual, x[1], args=(x,)),
    "halley": lambda x: o.newton(residual, 1, lambda r, x: 2 * x[0] * r, (x,), fprime2=lambda r, x: 2 * x[0]),
    "bracket": lambda x: o.root_scalar(residual, (x,), bracket=[0, 9]).root,
    "pair": lambda x: o.root_scalar(lambda r: (residual(r, x), 2 * x[0] * r), x0=1, fprime=True).root,
    "fsolve": lambda x: o.fsolve(residual, 1, (x,), lambda r, x: [2 * x[0] * r]),
    "leastsq": lambda x: o.leastsq(residual, 1, (x,))[0],
    "fixed_point": lambda x: o.fixed_point(lambda r: r - residual(r, x) / 3, 1.5),
}


@pytest.mark.parametrize("name", SCALAR)
def test_a_scalar_root(name):
    check(SCALAR[name], exact)


def test_every_backend(backend):
    check(SCALAR["brentq"], exact, backend)


def system(u, x):
    return [u[0] * u[1] - x[0], u[0] - x[1] ** 2 * u[1] * x[2] ** 2]


def solution(x):
    return np.sqrt(x[0]) * np.array([x[1] * x[2], 1 / (x[1] * x[2])])


@pytest.mark.parametrize("method", ["hybr", "lm", "broyden1", "krylov", "df-sane"])
def test_a_system(method):
    def model(x):
        equations = (
            (lambda u: np.array(system(u, x))) if method != "df-sane" else lambda u: u**3 - solution(x) ** 3
        )
        found = o.root(equations, [0.5, 1.5], method=method, tol=1e-11)
        return found.x + found.fun if found.success else np.full(2, np.nan)

    check(model, solution)


def _shooting(x):
    def miss(speed):
        return solve_ivp(lambda t, y: [y[1], -x[0] * y[0]], (0, 1), [0, speed], **TIGHT).y[0, -1] - x[1]

    return o.brentq(miss, 0, 9)


def _crossing(x):
    run = solve_ivp(lambda t, y: -x[0] * y, (0, 9), [x[1]], dense_output=True, **TIGHT)
    return o.brentq(lambda t: run.sol(t)[0] - x[2], 0, 9)


def _in_an_arm(x):
    return [o.brentq(lambda r: r * r - k + 2, 0, 9) * x[0] if k > 2 + x[2] / 99 else 0.0 for k in K]  # noqa: B023


NESTED = {
    "in a loop": (
        lambda x: [o.brentq(lambda r, k=k: residual(r / k, x), 0, 9) for k in K],
        lambda x: K * exact(x),
    ),
    "in an arm": (_in_an_arm, lambda x: np.sqrt(np.maximum(K - 2, 0)) * x[0]),
    "many at once": (lambda x: o.newton(lambda r: residual(r / K, x), K), lambda x: K * exact(x)),
    "of an integral": (
        lambda x: o.brentq(lambda b: quad(lambda s: np.cosh(x[0] * s), 0, b)[0] - x[1], 0, 3),
        lambda x: np.arcsinh(x[0] * x[1]) / x[0],
    ),
    "shooting": (_shooting, lambda x: x[1] * np.sqrt(x[0]) / np.sin(np.sqrt(x[0]))),
    "of a dense output": (_crossing, lambda x: np.log(x[1] / x[2]) / x[0]),
    "in a right-hand side": (
        lambda x: solve_ivp(
            lambda t, y: o.brentq(lambda r: r * x[0] + y[0], -9, 9), (0, 1), x[1:2], **TIGHT
        ).y[0, -1],
        lambda x: x[1] * np.exp(-1 / x[0]),
    ),
}


@pytest.mark.parametrize("name", NESTED)
def test_solvers_nest(name):
    check(*NESTED[name])


def test_brent_takes_the_steps_that_scipy_takes():
    def f(x):
        root, result = o.brentq(lambda r: np.sin(9 * x[0] * r) + r / 3 - x[2], -9, 9, full_output=True)
        return root, result.iterations, result.function_calls, result.converged

    prep = di.prepare(f, NEAR, ops="value")
    for x in np.random.default_rng(0).uniform(0.2, 1, (30, 3)):
        got, want = prep.value(x), f(x)
        assert_allclose(got[0], want[0], rtol=1e-11)
        assert_allclose(got[1:], want[1:], atol=1)  # rounding decides on the last


def test_a_start_that_is_the_root_already():
    assert_allclose(di.prepare(lambda a: o.fsolve(lambda r: r**3 - a, 2.0)[0], 5.0).gradient(8.0), 1 / 12)
    assert_allclose(di.prepare(lambda a: o.brentq(lambda r: r**3 - a, 2.0, 0), 5.0).gradient(8.0), 1 / 12)


def test_a_root_on_a_kink_has_the_slope_of_a_side():
    f = lambda a: o.brentq(lambda r: np.interp(r, [0, 1, 2], [0, 1, 3]) - a, 0, 2)  # noqa: E731
    assert di.prepare(f, 0.5).gradient(1.0) in (0.5, 1)


@pytest.mark.parametrize(
    "f",
    [
        lambda a: o.fsolve(lambda r: r**2 - (a - 1), 1.0, full_output=True)[0][0],
        lambda a: o.newton(lambda r: r * r - 2 * r + 2 - a, 3.0, maxiter=99),
        lambda a: o.brentq(lambda r: r**3 - (a - 1), -1, 2, maxiter=999),
        lambda a: o.root(lambda u: [u[0] + u[1] - a, 0.1 * u[0] + 0.1 * u[1] - 0.1 * a], [0, 0.3]).x[0],
        lambda a: o.brentq(lambda r: 1 / (r - a), 0.3, 2),
        lambda a: o.brentq(lambda r: r - 1.5 + (r > a), 0.3, 2),
        lambda a: o.root(lambda r: r**2 + a, 1.0).x[0],
    ],
    ids=["double", "double at one", "triple", "a line of roots", "a pole", "a jump", "none"],
)
@pytest.mark.filterwarnings("ignore::diffiface.DerivativeWarning")
def test_a_root_that_is_not_simple_has_no_plausible_derivative(f):
    assert not np.isfinite(di.gradient(f, 1.0))


def test_a_failure_is_reported_as_scipy_reports_it():
    prep = di.prepare(lambda a: o.fsolve(lambda r: r**2 + a, 1.0)[0], -2.0)
    with pytest.warns(RuntimeWarning, match="not making good progress"):
        assert np.isnan(prep.gradient(1.0))
    prep = di.prepare(lambda a: o.brentq(lambda r: r**2 + a, 0, 2), -2.0)
    with pytest.raises(ValueError, match="different signs"):
        prep.gradient(1.0)


def test_a_failure_that_the_function_catches():
    def f(a):
        try:
            return o.brentq(lambda r: r**2 - a, 0, 2)
        except ValueError:
            return 3 * a

    prep = di.prepare(f, 1.0)
    assert_allclose([prep.gradient(a) for a in (2.25, 9.0, 1.0)], [1 / 3, 3, 0.5])


def test_a_failure_that_the_function_checks_for():
    def f(a):
        found = o.root(lambda r: r**2 - a, 1.0)
        return found.x[0] if found.success else 3 * a

    prep = di.prepare(f, 2.0)
    assert_allclose([prep.gradient(a) for a in (4.0, -1.0)], [0.25, 3])


def test_a_message_that_the_function_reads_is_never_stale():
    def f(a):
        return a if "converged" in o.root(lambda r: r**2 - a, 1.0).message else 3 * a

    prep = di.prepare(f, 2.0)
    assert [prep.gradient(a) for a in (4.0, -1.0, 3.0)] == [1, 3, 1]


def test_a_field_without_a_derivative_is_refused():
    with pytest.raises(di.UntraceableError, match=r"'fjac' of the result of scipy.optimize.root"):
        di.gradient(lambda x: o.root(system, [1, 1], (x,)).fjac.sum(), X)


def test_a_root_on_a_jump_has_no_plausible_derivative():
    def temperature(heat):
        return o.brentq(lambda u: u + (5 if u > 273.15 else 0) - heat, 200, 400)

    prep = di.prepare(temperature, 250.0)
    assert np.isnan(prep.gradient(273.25))
    assert_allclose(prep.gradient(280.0), 1)


def test_an_unknown_with_a_large_offset():
    def date(a):
        return o.brentq(lambda u: np.exp((u - 1.7e9) / 60) - a, 1.7e9, 1.7e9 + 600)

    assert_allclose(di.gradient(date, 2.0), 30, rtol=1e-6)


def test_a_function_whose_first_path_does_not_read_x():
    def model(x):
        def residual(u):
            try:
                return 1 / u - x[0]
            except ZeroDivisionError:
                return 1e9

        return o.brentq(residual, 0, 10)

    assert_allclose(di.prepare(model, NEAR).gradient(X), [-1 / X[0] ** 2, 0, 0])


def test_a_large_unknown_does_not_hide_a_double_root():
    def f(a):
        return o.fsolve(lambda u: [u[0] - 1e5, (u[1] - 1) ** 2 - a], [1.1e5, 3], xtol=1e-6)[1]

    assert np.isnan(di.gradient(f, 0.0))
