"""Solvers get past points at which a derivative is infinite or NaN, as they do with SciPy's differences."""

import math

import numpy as np
import pytest
import scipy.integrate as si
import scipy.optimize as so
from numpy.testing import assert_allclose

from diffiface.integrate import solve_ivp
from diffiface.optimize import Objective, curve_fit, least_squares, minimize, root

T = np.linspace(0, 3, 12)


def differences():
    return pytest.warns(RuntimeWarning, match="finite differences for such entries")


@pytest.mark.parametrize("start", [0.0, 1e-30, 1e-200])
@pytest.mark.parametrize(
    "options",
    [
        {"method": "BDF"},
        {"method": "Radau"},
        {"method": "LSODA"},
        {"method": "BDF", "jac_sparsity": np.tri(2)},
        {"method": "LSODA", "lband": 1, "uband": 0},
    ],
)
def test_tanks_that_start_empty(options, start):
    def tanks(t, h):
        flow = 200 * np.sqrt(abs(h))
        return [100 - flow[0], flow[0] - flow[1]]

    given = {"t_span": (0, 1), "y0": [start, start], "t_eval": [0.002, 1], "rtol": 1e-6, "atol": 1e-9}
    found = solve_ivp(tanks, **given, **options)
    assert found.success
    assert_allclose(found.y, si.solve_ivp(tanks, **given, **options).y, rtol=1e-4)


@pytest.mark.parametrize("method", ["BDF", "Radau", "LSODA"])
def test_a_tank_that_runs_dry(method):
    found = solve_ivp(lambda t, h: -np.sqrt(np.maximum(h, 0)), (0, 5), [1.0], method, [1, 5], rtol=1e-6)
    assert_allclose(found.y[0], [0.25, 0], atol=1e-4)


@pytest.mark.parametrize(("method", "scale"), [("hybr", 1e-14), ("hybr", 1), ("lm", 1e-14), ("lm", 1e14)])
def test_a_root_from_an_infinite_slope_at_any_scale(method, scale):
    with differences():
        found = root(lambda x: np.sqrt(x / scale) - 2, [0.0], method=method)
    assert_allclose(found.x, 4 * scale)


@pytest.mark.parametrize("scale", [1e-14, 1, 1e14])
@pytest.mark.parametrize("start", [0, 1e-12, 1])
def test_an_entry_with_a_zero_in_the_data_is_accurate_at_any_scale(start, scale):
    def total(p):
        return np.sum(np.sqrt((1 + p[0] / scale) * T))

    found = minimize(total, [start * scale], options={"maxiter": 0})
    assert_allclose(found.jac, np.sum(np.sqrt(T / (1 + start))) / (2 * scale), rtol=1e-12)


@pytest.mark.parametrize("scale", [1e-14, 1, 1e14])
@pytest.mark.parametrize("start", [0, 1e-12, 1])
def test_differences_for_such_an_entry_of_native_code_are_accurate_too(start, scale):
    anp = pytest.importorskip("autograd.numpy")
    with differences(), np.errstate(all="ignore"):
        found = minimize(
            lambda p: anp.sum(anp.sqrt((1 + p[0] / scale) * T)), [start * scale], options={"maxiter": 0}
        )
    assert_allclose(found.jac, np.sum(np.sqrt(T / (1 + start))) / (2 * scale), rtol=1e-3)


@pytest.mark.parametrize(
    "options", [{"method": "lm"}, {"method": "dogbox", "bounds": (0, 9)}, {"sparse": True}]
)
def test_a_fit_from_an_infinite_slope(options):
    with differences():
        found = least_squares(lambda p: np.sqrt(p[0]) * T + p[1] - 2 * T - 1, [0.0, 0.5], **options)
    assert_allclose(found.x, [4, 1], rtol=1e-5)
    with differences():
        assert_allclose(curve_fit(lambda t, d: np.sqrt(d) * t, T, 2 * T, [0.0], **options)[0], 4, rtol=1e-5)


@pytest.mark.parametrize("side", [1, -1])
def test_differences_at_a_kink_are_taken_inside_the_bounds(side):
    with differences():
        found = minimize(lambda x: (np.sqrt(x[0] ** 2) - 1) ** 2, [0.0], bounds=[sorted([0, 5 * side])])
    assert_allclose(found.x, side, atol=1e-5)


def test_a_domain_that_ends_above_the_start():
    with differences():
        assert_allclose(root(lambda x: [math.sqrt(-x[0]) - 2], [0.0]).x, -4)


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("method", ["Newton-CG", "trust-constr", "trust-ncg", "trust-exact"])
def test_second_derivatives_that_are_not_finite(method, is_sparse):
    given = {"method": method, "sparse": is_sparse}
    with differences():
        found = minimize(lambda x: np.sum(x**1.5 - [1.5, 3] * x), [0.0, 0.0], **given)
    assert_allclose(found.x, [1, 4], rtol=1e-3)
    found = minimize(lambda p: np.sum((np.sqrt(p[0] * T) - np.sqrt(3 * T)) ** 2), [2.0], **given)
    assert_allclose(found.x, 3, rtol=1e-3)


@pytest.mark.parametrize("method", ["SLSQP", "trust-constr"])
def test_a_constraint_that_starts_at_the_tip_of_a_cone(method):
    ball = so.NonlinearConstraint(lambda x: np.sqrt(x @ x), -np.inf, 1)
    with differences():
        found = minimize(lambda x: np.sum((x - [3, 4]) ** 2), [0.0, 0.0], method=method, constraints=ball)
    assert_allclose(found.x, [0.6, 0.8], atol=1e-3)


def test_minuit_with_a_zero_in_the_data():
    pytest.importorskip("iminuit")
    fit = Objective(lambda p: np.sum((np.sqrt(p[0] * T) - np.sqrt(3 * T)) ** 2), [2.0]).minuit()
    assert fit.migrad().valid
    assert_allclose(fit.values, 3, rtol=1e-2)
