"""The callbacks of solvers as ordinary code, and diffiface's own adapters inside a recorded function."""

import gc
import math
import pickle
import weakref
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import interpolate, optimize
from scipy.integrate import dblquad, odeint, quad, solve_ivp

import diffiface as di
from diffiface import integrate as our_integrate
from diffiface import optimize as ours
from solved import NEAR, TIGHT, X, assert_close, check, differences

T = np.linspace(0, 2, 9)
CUBIC = T**3


def _decay(rate, x):
    return solve_ivp(lambda t, y: rate(t, y[0]), (0, 1), [x[1]], **TIGHT).y[0, -1]


def _by_newton(t, y, x):
    root = 1.0
    while abs(root * root - x[0] * (1 + t)) > 1e-14:
        root = (root + x[0] * (1 + t) / root) / 2
    return root


def _by_a_series(t, y, x):
    total = 0.0
    for k in range(60):
        total += (x[2] * t) ** k
    return total


def _checked(t, y, x):
    if y < 0:
        raise ValueError("a negative amount")
    return -x[0] * math.sqrt(y) ** 2


def _by_a_generator(t, y, x):
    return next(rate for end, rate in [(x[2], x[0]), (0.8, 2), (9, 0)] if t < end)


RATES = {
    "a while": (_by_newton, lambda x: x[1] + np.sqrt(x[0]) * (2**1.5 - 1) / 1.5),
    "a long loop": (_by_a_series, lambda x: x[1] - np.log1p(-x[2]) / x[2]),
    "an arm that raises": (_checked, lambda x: x[1] * np.exp(-x[0])),
    "paths that need guards": (_by_a_generator, lambda x: x[1] + x[0] * x[2] + 2 * (0.8 - x[2])),
    "a list at a traced index": (
        lambda t, y, x: [x[0], x[2], 0][int(2 * t)],
        lambda x: x[1] + (x[0] + x[2]) / 2,
    ),
    "interp": (lambda t, y, x: np.interp(t, [0, 0.5, 1], x), lambda x: x[1] + (x[0] + 2 * x[1] + x[2]) / 4),
    "a step with its own rule": (
        lambda t, y, x: di.custom_rule(math.exp, jvp=lambda given, y, moves: y * moves[0])(x[0] * t),
        lambda x: x[1] + np.expm1(x[0]) / x[0],
    ),
}


@pytest.mark.parametrize("name", RATES)
def test_a_callback_is_ordinary_code(name):
    rate, exact = RATES[name]
    check(
        lambda x: _decay(lambda t, y: rate(t, y, x), x),
        exact,
        second=name != "a step with its own rule",
        once=name != "a while",
    )


SPLINES = {
    "interp1d": interpolate.interp1d(T, CUBIC, "cubic"),
    "CubicSpline": interpolate.CubicSpline(T, CUBIC),
    "BSpline": interpolate.make_interp_spline(T, CUBIC),
    "UnivariateSpline": interpolate.InterpolatedUnivariateSpline(T, CUBIC),
}


@pytest.mark.parametrize("name", SPLINES)
def test_a_spline_as_the_forcing(name):
    check(
        lambda x: _decay(lambda t, y: SPLINES[name](t + x[0]), x),
        lambda x: x[1] + ((1 + x[0]) ** 4 - x[0] ** 4) / 4,
    )


def test_data_in_args_needs_no_new_recording():
    calls = []

    def f(k, times, first):
        calls.append(None)
        return odeint(lambda y, t: -k * y, first, times, **TIGHT).sum()

    prep = di.prepare(f, 1.0, T, 2.0)
    calls.clear()
    assert_allclose(prep.gradient(0.5, 3 * T, 4.0), -np.sum(12 * T * np.exp(-1.5 * T)), rtol=1e-7)
    assert not calls


def test_a_solver_that_only_args_reach_needs_no_new_recording():
    calls = []

    def f(x, a):
        calls.append(None)
        return x * quad(lambda s: a * s, 0, 1)[0]

    prep = di.prepare(f, 1.0, 2.0)
    calls.clear()
    assert_allclose(prep.gradient(1.0, 5.0), 2.5)
    assert not calls


def test_what_a_callback_has_captured_is_watched():
    forcing = np.array([1.0, 1.0])
    prep = di.prepare(lambda k: quad(lambda s: k * np.interp(s, [0, 1], forcing), 0, 1)[0], 1.0)
    forcing[1] = 5
    with pytest.warns(UserWarning, match="forcing has changed"):
        assert_allclose(prep.gradient(1.0), 3)


def test_float32_parameters():
    got = di.prepare(lambda x: _decay(lambda t, y: -x[0] * y, x), NEAR.astype(np.float32)).gradient(
        X.astype(np.float32)
    )
    assert got.dtype == np.float32
    assert_allclose(got, np.exp(-X[0]) * np.array([-X[1], 1, 0]), rtol=1e-5)


def test_a_sparse_jacobian_sees_through_solvers():
    def f(x):
        return np.array([optimize.brentq(lambda r, a=a: r * r - a, 0, 9) for a in x])

    got = di.prepare(f, NEAR, ops="jacobian", sparse=True).jacobian(X)
    assert got.nnz == 3
    assert_allclose(got.diagonal(), 0.5 / np.sqrt(X))


def _picklable(x):
    return _decay(lambda t, y: -x[0] * y, x)


def test_a_preparation_with_a_solver_can_be_pickled():
    prep = pickle.loads(pickle.dumps(di.prepare(_picklable, NEAR)))
    assert_close(prep.gradient(X), differences(lambda x: x[1] * np.exp(-x[0]), X), 1e-8)


def test_a_special_value_in_a_callback_is_noticed():
    def f(n):
        return quad(lambda s: np.log(s) if n == 1 else (s ** (1 - n) - 1) / (1 - n), 1, np.e)[0]

    assert_allclose(di.prepare(f, 2.0).gradient(1.0), 1 - np.e / 2, rtol=1e-4)


def test_a_bisection_in_a_callback_is_noticed():
    def root(a):
        low, high = 0.0, 9.0
        for _ in range(50):
            middle = (low + high) / 2
            low, high = (middle, high) if middle * middle < a else (low, middle)
        return low

    with pytest.warns(di.DerivativeWarning):
        di.gradient(lambda a: optimize.brentq(lambda r: r - root(a + 0 * r), 0, 9), 2.0)


# Callbacks with effects


class Thermostat:
    def __init__(self, power):
        self.power, self.is_on, self.last = power, True, None

    def __call__(self, t, y):
        if y[0] > 1:
            self.is_on = False
        return [self.power if self.is_on else -1.0]

    def logged(self, t, y):
        self.last = self.power * y
        return self.last


def test_a_callback_that_remembers_is_refused():
    with pytest.raises(di.UntraceableError, match="depends on its earlier calls"):
        di.gradient(lambda x: solve_ivp(Thermostat(x), (0, 3), [0.0]).y[0, -1], 2.0)


def test_a_value_that_a_callback_leaves_behind_is_refused():
    def f(x):
        solve_ivp((model := Thermostat(x)).logged, (0, 1), [1.0])
        return model.last[0]

    with pytest.raises(di.UntraceableError, match=r"solvers.py:\d+ .*leaves a value behind"):
        di.gradient(f, 2.0)


def test_a_count_of_the_calls_is_never_stale():
    def f(x):
        calls = []
        return quad(lambda s: calls.append(s) or x * s, 0, 1)[0] * len(calls)

    with pytest.raises(di.UntraceableError):
        di.prepare(f, 2.0)


def test_compiled_code_in_a_callback_is_refused_with_a_remedy_that_works():
    def f(x, gamma):
        return quad(lambda s: gamma(x * s), 1, 2)[0]

    step = lambda a: float(str(math.exp(a)).encode())  # noqa: E731
    with pytest.raises(di.UntraceableError, match="differentiate_with"):
        di.gradient(f, 1.0, lambda a: np.frombuffer(np.float64(a).tobytes())[0])
    assert_allclose(di.gradient(f, 1.0, di.differentiate_with(step, "finite")), np.e**2, rtol=1e-6)


def test_steps_that_have_to_be_followed_draw_a_warning():
    def f(y0):
        seen = []
        return solve_ivp(lambda t, y: -y * (1 + 1e-9 * len(seen.append(t) or seen)), (0, 1), y0).y[0, -1]

    with pytest.warns(di.DerivativeWarning, match="its steps are differentiated"):
        assert_allclose(di.gradient(f, np.ones(1)), np.exp(-1), rtol=1e-2)


def test_a_result_that_is_kept_holds_plain_values():
    kept = {}

    def f(k):
        kept["run"] = solve_ivp(lambda t, y: -k * y, (0, 1), [1.0], dense_output=True)
        return kept["run"].y[0, -1]

    di.gradient(f, 2.0)
    run, plain = kept["run"], solve_ivp(lambda t, y: -2.0 * y, (0, 1), [1.0], dense_output=True)
    assert type(run.y) is np.ndarray and type(run.nfev) is int
    assert_allclose(np.r_[run.t, run.y[0], run.sol(0.3)], np.r_[plain.t, plain.y[0], plain.sol(0.3)])


@pytest.mark.parametrize(
    "solve",
    [
        lambda f: solve_ivp(f, (0, 1), [1.0]).y[0, -1],
        lambda f: dblquad(f, 0, 1, 0, 1)[0],
        lambda f: optimize.brentq(f, -9, 9, (1,)),
        lambda f: optimize.minimize(lambda u: f(u[0], 1) ** 2, [0], bounds=[(-9, 9)]).x[0],
    ],
)
def test_a_preparation_keeps_no_callback_alive(solve):
    made = []

    def f(x):
        def callback(a, b):
            return x * a - b

        made.append(weakref.ref(callback))
        return solve(callback)

    gc.disable()
    try:
        prep = di.prepare(f, 1.0)
        assert made[0]() is None and np.isfinite(prep.gradient(2.0))
    finally:
        gc.enable()


# Our own adapters


@dataclass
class Line:
    offset: float
    slope: float


def _fitted(x):
    return np.polyfit(T, np.sin(x[0] * T) * x[1], 1)[::-1]


def _by_minimize(x):
    found = ours.minimize(
        lambda p: np.sum((p["a"] + p["b"] * T - np.sin(x[0] * T) * x[1]) ** 2),
        {"a": x[2], "b": 0.0},
        bounds={"b": (-9, 9)},
        tol=1e-12,
    )
    return found.x["a"], found.x["b"]


def _by_least_squares(x):
    found = ours.least_squares(
        lambda p: {"misses": p.offset + p.slope * T - np.sin(x[0] * T) * x[1]}, Line(0.0, 0.0)
    ).x
    return found.offset, found.slope


def _by_curve_fit(x):
    found, _ = ours.curve_fit(lambda t, a, b: a + b * t, T, np.sin(x[0] * T) * x[1], {"a": 0.0, "b": 0.0})
    return found["a"], found["b"]


def _by_solve_ivp(x):
    def rates(t, y):
        return {"gut": -x[0] * y["gut"], "blood": x[0] * y["gut"]}

    return our_integrate.solve_ivp(rates, (0, 2), {"gut": x[1], "blood": 0.0}, "LSODA", T, **TIGHT).y["blood"]


ADAPTERS = {
    "minimize": (_by_minimize, _fitted),
    "least_squares": (_by_least_squares, _fitted),
    "curve_fit": (_by_curve_fit, _fitted),
    "root": (lambda x: ours.root(lambda u: u**3 - x, np.ones(3), backend="tape").x, np.cbrt),
    "solve_ivp": (_by_solve_ivp, lambda x: -x[1] * np.expm1(-x[0] * T)),
    "in a loop": (
        lambda x: [ours.root(lambda u, k=k: u**3 - k * x[0], 1.0).x[0] for k in 1 + T],
        lambda x: np.cbrt((1 + T) * x[0]),
    ),
}


@pytest.mark.parametrize("name", ADAPTERS)
def test_an_adapter_inside_a_recorded_function(name):
    check(*ADAPTERS[name], tolerance=1e-5)


def test_a_fit_of_an_ode():
    def curve(t, k, first):
        return solve_ivp(lambda t, y: -k * y, (0, t[-1]), [first], t_eval=t, **TIGHT).y[0]

    assert_allclose(ours.curve_fit(curve, T, 2 * np.exp(-0.7 * T), [1, 1])[0], [0.7, 2], rtol=1e-7)
