"""Solvers reach the solution from shortcuts, searches, caches and kinks, and never stop at a false zero."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import diffiface as di
from diffiface.optimize import Objective, curve_fit, least_squares, minimize, pace, root

T = np.linspace(0, 4, 30)
METHODS = ["BFGS", "CG", "L-BFGS-B", "TNC", "SLSQP", "Newton-CG", "trust-ncg", "trust-exact", "trust-constr"]


def decay(t, n):
    return np.exp(-t) if n == 1 else (1 + (n - 1) * t) ** (1 / (1 - n))


def bisected(a, tolerance=1e-15):
    low, high = 0.0, 4.0
    while high - low > tolerance:
        middle = (low + high) / 2
        low, high = (middle, high) if middle**2 < a else (low, middle)
    return middle


def kepler(e):
    angle = 1.0
    while abs(residual := angle - e * np.sin(angle) - 1) > 1e-12:
        angle -= residual / (1 - e * np.cos(angle))
    return angle


def loud():
    return pytest.warns(di.DerivativeWarning, match="as a search does")


@pytest.mark.parametrize("options", [{}, {"bounds": (1, 5)}, {"method": "dogbox"}, {"sparse": True}])
def test_a_fit_from_a_shortcut(options):
    assert_allclose(curve_fit(decay, T, 1 / (1 + T), [1.0], **options)[0], 2, rtol=1e-6)


def test_a_shortcut_that_a_zero_amplitude_hides_at_the_start():
    assert_allclose(curve_fit(lambda t, a, n: a * decay(t, n), T, 3 / (1 + T), [0.0, 1.0])[0], [3, 2])


@pytest.mark.parametrize("method", METHODS)
def test_a_minimum_from_an_iteration_that_starts_at_its_solution(method):
    found = minimize(lambda e: (kepler(e[0]) - 1.2) ** 2, [0.0], method=method)
    assert_allclose(found.x, 0.2 / np.sin(1.2), rtol=1e-3)


def test_a_minimum_from_a_warm_cache():
    last = {}

    def f(x):
        if "x" not in last or not np.array_equal(x, last["x"]):
            last.update(x=x.copy(), y=np.sum((x - 2) ** 2))
        return last["y"]

    f(np.ones(2))
    assert_allclose(minimize(f, np.ones(2)).x, 2, rtol=1e-6)
    assert_allclose(last["x"], 2, rtol=1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_a_minimum_through_a_search(method):
    with loud() as caught:
        found = minimize(lambda p: (bisected(p[0]) - 1.5) ** 2 + (p[1] - 1) ** 2, [3.0, 0.0], method=method)
    assert sum("isfortran" not in str(w.message) for w in caught) == 1  # SciPy calls that, and NumPy warns
    assert_allclose(found.x, [2.25, 1], rtol=1e-3)


@pytest.mark.parametrize("tolerance", [1e-15, 1e-6])
@pytest.mark.parametrize("options", [{}, {"method": "lm"}, {"sparse": True}, {"bounds": (0, 3)}])
def test_equations_through_a_search(options, tolerance):
    with loud():
        found = least_squares(lambda p: [bisected(p[0], tolerance) - 1.5, p[1] - 1], [3.0, 2.0], **options)
    assert_allclose(found.x, [2.25, 1], rtol=1e-5)


def test_a_root_a_constraint_and_an_objective_through_a_search():
    with loud():
        assert_allclose(root(lambda a: bisected(a[0]) - 1.5, [3.0]).x, 2.25)
    with loud():
        limit = {"type": "ineq", "fun": lambda a: bisected(a[0]) - 1.5}
        assert_allclose(minimize(lambda a: a[0] ** 2, [3.0], constraints=limit).x, 2.25, rtol=1e-6)
    with loud() as caught:
        assert_allclose(
            minimize(lambda a: a[0], [3.0], method="trust-constr", constraints=limit).x, 2.25, 1e-3
        )
    assert len(caught) == 1
    with loud():
        objective = Objective(lambda a: bisected(a[0]), [4.0])
    assert_allclose(objective.jac([4.0]), 1 / 4, rtol=1e-8)
    assert_allclose(objective.hess([4.0]), -1 / 32, rtol=1e-3)


RATES = {
    "abs": abs,
    "only upwards": lambda b: b if b > 0 else 0.0,
    "only downwards": lambda b: -b if b < 0 else 0.0,
    "norm": lambda b: np.linalg.norm([b, 2 * b]),
    "a knot of a table": lambda b: np.interp(b, [-2, 0, 2], [2, 0, 0]),
    "two maxima": lambda b: np.maximum(b, -b),
}


@pytest.mark.parametrize("name", RATES)
def test_a_start_on_a_kink(name):
    rate, data = RATES[name], np.exp(-1.3 * T)

    def model(t, b):
        return np.exp(-rate(b) * t)

    found = [
        curve_fit(model, T, data, [0.0])[0],
        curve_fit(model, T, np.where(T[3] == T, np.nan, data), [0.0], T + 1, nan_policy="omit")[0],
        least_squares(lambda p: model(T, p[0]) - data, [0.0]).x,
        root(lambda p: rate(p[0]) - 1.3, [0.0]).x,
        minimize(lambda p: np.sum((model(T, p[0]) - data) ** 2), [0.0], method="L-BFGS-B").x,
    ]
    assert_allclose([rate(b[0]) for b in found], 1.3, rtol=1e-4)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_leaves_a_kink(method):
    assert_allclose(abs(minimize(lambda x: (abs(x[0]) - 1) ** 2, [0.0], method=method).x), 1, rtol=1e-3)


def test_an_objective_leads_any_optimiser_off_a_kink():
    assert_allclose(abs(Objective(lambda x: (abs(x[0]) - 1) ** 2, [0.0]).jac([0.0])), 2, rtol=1e-6)


@pytest.mark.parametrize("side", [1, -1])
def test_a_kink_is_left_on_the_side_of_the_bounds(side):
    found = minimize(lambda x: (abs(x[0]) - 1) ** 2, [0.0], bounds=[sorted([0, 5 * side])])
    assert_allclose(found.x, side, rtol=1e-6)


def test_a_kink_between_two_parameters():
    found = minimize(lambda p: (abs(p[0] - p[1]) - 1) ** 2 + (p[0] + p[1] - 4) ** 2, [1.0, 1.0])
    assert_allclose(sorted(found.x), [1.5, 2.5], rtol=1e-5)


def test_a_kink_in_native_code():
    torch = pytest.importorskip("torch")
    assert_allclose(abs(minimize(lambda x: (torch.abs(x[0]) - 1) ** 2, [0.0]).x), 1, rtol=1e-6)


def test_minuit_from_a_kink():
    pytest.importorskip("iminuit")
    fit = Objective(lambda p: 100 * (abs(p[0]) - 1) ** 2, [0.0]).minuit().migrad()
    assert_allclose(np.abs(fit.values), 1, rtol=1e-2)


@pytest.mark.parametrize("method", ["BFGS", "L-BFGS-B"])
def test_a_true_minimum_on_a_kink_is_kept(method):
    found = minimize(lambda p: abs(p[0]) + (p[1] - 1) ** 2 + abs(p[2] - p[3]), np.zeros(4), method=method)
    assert found.success
    assert_allclose(found.x, [0, 1, 0, 0], atol=1e-6)
    assert_allclose(least_squares(lambda p: p[0] * np.exp(-abs(p[1]) * T) - 2 - T, [1.0, 0.0]).x, [4, 0])


def bumpy(x, scale):
    """Each point takes a path of its own, which no branch can merge."""
    levels = [len(str(round(1e6 * v))) for v in x]
    return [x[0] - 1 + 0 * levels[0], scale * (x[1] - x[0] ** 2)]


@pytest.mark.parametrize("solver", ["least_squares", "minimize"])
def test_a_function_that_keeps_being_recorded_gets_differences(solver, monkeypatch):
    monkeypatch.setattr(pace, "_MUCH", 0)  # so that the test does not rest on times

    def fit(**options):
        if solver == "least_squares":
            return least_squares(bumpy, [-1.2, 1.0], args=(10.0,), **options)
        return minimize(lambda x: np.sum(np.square(bumpy(x, 10.0))), [-1.2, 1.0], **options)

    with pytest.warns(UserWarning) as caught:
        assert_allclose(fit().x, 1, atol=1e-5)
    assert sum("goes on with finite differences" in str(w.message) for w in caught) == 1
    with pytest.warns(UserWarning, match="recorded again and again"):
        assert_allclose(fit(backend="tape").x, 1, atol=1e-5)
    monkeypatch.setattr(pace, "_MUCH", np.inf)
    with pytest.warns(UserWarning, match="recorded again and again"):
        assert_allclose(fit().x, 1, atol=1e-5)


def test_a_function_that_draws_numbers_gets_no_differences(monkeypatch):
    monkeypatch.setattr(pace, "_MUCH", 0)
    rng = np.random.default_rng(0)

    def noisy(x):
        return [x[0] - 1 + 1e-7 * rng.random() * (x[1] - 1), 10 * (x[1] - x[0] ** 2)]

    with pytest.warns(UserWarning) as caught:
        assert_allclose(least_squares(noisy, [-1.2, 1.0]).x, 1)
    assert ["draws from" in str(w.message) for w in caught] == [True]
