"""Right-hand sides and integrands that jump or bend at a place which depends on x."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import dblquad, odeint, quad, quad_vec, solve_ivp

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
    "a vector": (lambda x: quad_vec(lambda s: s * (s < x), 0, 2)[0], lambda x: x**2 / 2),
    "in the outer variable": (
        lambda x: dblquad(lambda v, u: v * x[2] if u < x[0] else 0.0, 0, 1, 0, x[1])[0],
        lambda x: x[0] * x[1] ** 2 * x[2] / 2,
    ),
}


@pytest.mark.parametrize("name", INTEGRALS)
def test_an_integrand_that_jumps(name):
    check(*INTEGRALS[name])


def test_many_edges_in_reverse():
    x = np.linspace(0.1, 1.9, 25)
    got = di.gradient(
        lambda x: np.sum(np.arange(25) * quad_vec(lambda s: s * (s < x), 0, 2, epsrel=1e-3)[0]), x
    )
    assert_allclose(got, np.arange(25) * x, atol=1e-9)
