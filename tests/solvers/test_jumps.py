"""Right-hand sides and integrands that jump or bend at a place which depends on x."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.integrate import dblquad, odeint, quad, quad_vec, solve_ivp
from scipy.optimize import minimize_scalar

import diffiface as di
from solved import NEAR, TIGHT, X, check

SOLVERS = {
    "RK45": lambda f, y0, end: solve_ivp(f, (0, end), y0, **TIGHT).y[:, -1],
    "odeint": lambda f, y0, end: odeint(f, y0, [0, end], tfirst=True, mxstep=999999, **TIGHT)[-1],
}


def _infused(x, end=3):
    return x[2] / x[0] * np.expm1(x[0] * x[1]) * np.exp(-x[0] * end)


def _doses(t, x):
    total = 0.0
    for start in np.arange(40.0):
        if start < t < start + x[2]:
            total += x[0]
    return total


#: The rate, the start, the end, and the last state.
RATES = {
    "in time": (lambda t, y, x: (x[2] if t < x[1] else 0) - x[0] * y, 0, 3, _infused),
    "by heaviside": (lambda t, y, x: x[2] * np.heaviside(x[1] - t, 0.5) - x[0] * y, 0, 3, _infused),
    "in the state": (
        lambda t, y, x: [x[0] if y[0] < x[1] else x[2]],
        *(0, 3, lambda x: x[1] + x[2] * (3 - x[1] / x[0])),
    ),
    "to a stop": (lambda t, y, x: [-x[1] if y[0] > x[2] else 0], 1, 3, lambda x: x[2]),
    "with a period": (lambda t, y, x: [t % x[1]], 0, 3, lambda x: x[1] ** 2 + (3 - 2 * x[1]) ** 2 / 2),
    "in a table": (
        lambda t, y, x: [np.array([1.0, 3.0, -2.0])[np.searchsorted(x[:2], t)]],
        *(0, 3, lambda x: x[0] + 3 * (x[1] - x[0]) - 2 * (3 - x[1])),
    ),
    "in a loop": (
        lambda t, y, x: [_doses(t, x) + np.sin(40 * t)],
        0,
        3,
        lambda x: 3 * x[0] * x[2] + np.sin(60) ** 2 / 20,
    ),
    "a kink": (lambda t, y, x: [x[0] * max(t - x[1], 0)], 0, 3, lambda x: x[0] * (3 - x[1]) ** 2 / 2),
    "a fixed place": (lambda t, y, x: [x[0] if t < 1 else x[1] ** 2], 0, 3, lambda x: x[0] + 2 * x[1] ** 2),
}


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("name", RATES)
def test_a_rate_that_jumps(name, solver):
    rate, first, end, exact = RATES[name]
    check(lambda x: SOLVERS[solver](lambda t, y: rate(t, y, x), [first], end), exact, second=solver == "RK45")


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_sign_that_is_written_as_a_quotient(solver):
    def model(x):
        return SOLVERS[solver](lambda t, y: [x[0] * (t - x[1]) / abs(t - x[1])], [0], 3)

    check(model, lambda x: x[0] * (3 - 2 * x[1]), second=False)


def test_every_backend(backend):
    rate, first, end, exact = RATES["in the state"]
    check(lambda x: SOLVERS["odeint"](lambda t, y: rate(t, y, x), [first], end), exact, backend)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("is_off", [np.greater, np.greater_equal])
def test_a_span_that_ends_at_the_switch(solver, is_off):
    def model(x):
        return SOLVERS[solver](lambda t, y: (0 if is_off(t, x[1]) else x[2]) - x[0] * y, [0], x[1])

    check(model, lambda x: _infused(x, x[1]), second=False)


def test_an_adjoint_crosses_switches():
    def model(x):
        return SOLVERS["RK45"](lambda t, y: np.where(y < x, 2.0, 0.5), np.zeros(x.size), 3)

    x = np.linspace(1, 2, 21)
    check(model, lambda x: x + 0.5 * (3 - x / 2), x=x, near=1.1 * x)


def test_an_event_on_a_switch():
    def model(x):
        def ground(t, y):
            return y[0]

        ground.terminal = True
        run = solve_ivp(
            lambda t, y: [y[1], -x[0] if y[0] > 0 else 50], (0, 9), [x[1], 0], events=ground, **TIGHT
        )
        return run.t[-1], run.y[1, -1]

    check(model, lambda x: (np.sqrt(2 * x[1] / x[0]), -np.sqrt(2 * x[0] * x[1])), second=False)


PULSES = {
    "fixed": lambda t, x: 12 <= t < 12.01,
    "by its middle": lambda t, x: abs(t - 12.005) < 0.005,
    "moving": lambda t, x: abs(t - 12.005 - x[2]) < 0.005,
    "from a table": lambda t, x: np.array([0, 1, 0])[np.searchsorted([12, 12.01], t)],
}


@pytest.mark.filterwarnings("ignore:.*the function's values:diffiface.DerivativeWarning")
@pytest.mark.parametrize("n", [1, 40], ids=["sensitivities", "adjoint"])
@pytest.mark.parametrize("method", ["RK45", "LSODA", "BDF"])
@pytest.mark.parametrize("name", PULSES)
def test_a_short_pulse_that_is_switched_off(name, method, n):
    """The value's steps have no cause to see it, and nor have those at the points close by."""

    def f(x):
        def rate(t, y):
            return x[3:] * PULSES[name](t, x) - x[0] * y

        return solve_ivp(rate, (0, 24), x[1] * np.ones(n), method, rtol=1e-7, atol=1e-10).y[:, -1].sum()

    x = np.r_[0.1, 2, 0, np.zeros(n)]
    gradient = di.prepare(f, x + np.eye(3 + n)[0] / 9).gradient(x)
    assert_allclose(gradient[3:], 10 * np.expm1(0.001) * np.exp(-1.2), rtol=1e-4)
    assert_allclose(gradient[:2], np.array([-48, 1]) * n * np.exp(-2.4), rtol=1e-4)


def test_critical_times_hold_for_the_derivative():
    def f(height):
        def rate(y, t):
            return height * np.exp(-(((t - 10) / 0.01) ** 2))

        return odeint(rate, 1.0, [0, 9.95, 10, 20], tcrit=[9.95, 10])[-1, 0]

    assert_allclose(di.gradient(f, 0.0), 0.01 * np.sqrt(np.pi), rtol=1e-4)


def test_a_value_that_has_missed_a_pulse_draws_a_warning(backend):
    def f(x):
        return solve_ivp(lambda t, y: 1e4 * x[1] * (12 < t < 12.001) - x[0] * y / 9, (0, 24), [1]).y[0, -1]

    with pytest.warns(di.DerivativeWarning, match=r"test_jumps.py:\d+ .*changes markedly.*max_step"):
        di.prepare(f, NEAR, backend=backend).gradient(X)


@pytest.mark.parametrize("method", ["RK45", "LSODA", "BDF"])
@pytest.mark.parametrize("is_on", [lambda t, y: t > 40.5, lambda t, y: y[1] > 40.5], ids=["time", "state"])
def test_a_sensitivity_that_jumps_from_zero_to_a_huge_rate(method, is_on):
    def f(k):
        def rate(t, y):
            return [-k * y[0] * is_on(t, y), 1]

        return solve_ivp(rate, (0, 100), [3e9, 0], method, rtol=1e-8, atol=1e-8).y[0, -1]

    assert_allclose(di.prepare(f, 0.02).gradient(0.01), -3e9 * 59.5 * np.exp(-0.595), rtol=1e-5)


@pytest.mark.parametrize(
    "level",
    [lambda t, y, x: 1 if y[0] > 0.5 else -1, lambda t, y, x: y[0] - (0.1 if t < x[1] else 0.9)],
    ids=["a sign", "a threshold that moves"],
)
def test_an_event_function_that_jumps_draws_a_warning(level):
    def f(x):
        return solve_ivp(lambda t, y, x: -x[0] * y, (0, 2), [1], events=level, args=(x,)).t_events[0][0]

    with pytest.warns(di.DerivativeWarning, match="event function that jumps"):
        assert np.isnan(di.prepare(f, NEAR).gradient(X)).any()


def _sliding(x):
    return solve_ivp(lambda t, y: x[2] - x[1] * np.sign(y), (0, 1), [x[0]], atol=1e-3).y[0, -1]


def _meeting(x):
    return solve_ivp(lambda t, y: [(t < x[0]) + 2.0 * (t < 0.7)], (0, 1), [0]).y[0, -1]


def _by_a_while(x):
    def rate(t, y):
        while t > x[2] / 9:
            t = t - x[2] / 9
        return [t]

    return solve_ivp(rate, (0, 0.9), [0], max_step=0.01).y[0, -1]


@pytest.mark.parametrize("f", [_sliding, _meeting, _by_a_while])
def test_a_jump_that_cannot_be_followed_draws_a_warning(f):
    with pytest.warns(
        di.DerivativeWarning, match=r"test_jumps.py:\d+ calls scipy.integrate.solve_ivp.*jumps"
    ):
        di.prepare(f, NEAR).gradient(X)


INTEGRALS = {
    "an edge": (
        lambda x: quad(lambda s: s * x[0] if s < x[1] else 0, 0, 3)[0],
        lambda x: x[0] * x[1] ** 2 / 2,
    ),
    "a window": (
        lambda x: quad(lambda s: s * s * (abs(s - x[1]) < x[2]), 3, 0, points=[x[1] - x[2], x[1] + x[2]])[0],
        lambda x: ((x[1] - x[2]) ** 3 - (x[1] + x[2]) ** 3) / 3,
    ),
    "up to the edge": (lambda x: quad(lambda s: s if s < x[1] else 0, 0, x[1])[0], lambda x: x[1] ** 2 / 2),
    "a tail": (
        lambda x: quad(lambda s: np.exp(-x[0] * s) if s > x[1] else 0, 0, np.inf)[0],
        lambda x: np.exp(-x[0] * x[1]) / x[0],
    ),
    "a kink": (lambda x: quad(lambda s: abs(s - x[0]), 0, 1)[0], lambda x: (x[0] ** 2 + (1 - x[0]) ** 2) / 2),
    "a quotient": (lambda x: quad(lambda s: abs(s - x[0]) / (s - x[0]), 0, 1)[0], lambda x: 1 - 2 * x[0]),
    "an angle": (
        lambda x: quad(lambda s: np.arctan(1 / (s - x[0])) + np.arctan(s - x[0]), 0, 1)[0],
        lambda x: np.pi * (0.5 - x[0]),
    ),
    "the edge of a support": (
        lambda x: quad(lambda s: s * stats.expon.pdf(s, x[0], x[1]), 0, np.inf)[0],
        lambda x: x[0] + x[1],
    ),
    "a steep step": (
        lambda x: quad(lambda s: s * (1 - np.tanh((s - x[1]) / 0.003)), 0, 5)[0],
        lambda x: x[1] ** 2 + (0.003 * np.pi) ** 2 / 12,
    ),
    "a step far out": (
        lambda x: quad(lambda s: stats.norm.sf(s, 100 * x[1], 5), 0, np.inf)[0],
        lambda x: 100 * x[1],
    ),
    "a vector": (lambda x: quad_vec(lambda s: s * (s < x), 0, 2)[0], lambda x: x**2 / 2),
    "in the outer variable": (
        lambda x: dblquad(lambda v, u: v * x[2] if u < x[0] else 0.0, 0, 1, 0, x[1])[0],
        lambda x: x[0] * x[1] ** 2 * x[2] / 2,
    ),
}


@pytest.mark.parametrize("name", INTEGRALS)
def test_an_integrand_that_jumps(name):
    check(*INTEGRALS[name])


@pytest.mark.parametrize(
    "integrand",
    [
        lambda s, a: np.nan_to_num(1 + np.sqrt(s - a)),
        lambda s, a: np.tanh(1 / (s - a)),
        lambda s, a: minimize_scalar(lambda v: v * (s - a), bounds=(-1, 1)).x,
    ],
    ids=["NaN", "a pole", "a bound"],
)
def test_a_jump_without_a_condition_draws_a_warning(integrand):
    with np.errstate(all="ignore"), pytest.warns(di.DerivativeWarning, match="jumps at 0.3 "):
        assert np.isnan(di.gradient(lambda a: quad(integrand, 0, 1, (a,))[0], 0.3))


def test_such_a_jump_is_harmless_where_it_stands_still():
    def f(a):
        return quad(lambda s: a * np.tanh(1 / (s - 0.3)), 0, 1)[0]

    assert_allclose(di.gradient(f, 2.0), f(1), rtol=1e-6)


def test_many_edges_in_reverse():
    x = np.linspace(0.1, 1.9, 25)
    got = di.gradient(
        lambda x: np.sum(np.arange(25) * quad_vec(lambda s: s * (s < x), 0, 2, epsrel=1e-3)[0]), x
    )
    assert_allclose(got, np.arange(25) * x, atol=1e-9)
