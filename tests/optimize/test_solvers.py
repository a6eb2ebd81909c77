"""`least_squares`, `root`, `curve_fit` and `solve_ivp`, against SciPy given Jacobians written by hand."""

import inspect
import math
from dataclasses import dataclass

import numpy as np
import pytest
import scipy.integrate as si
import scipy.optimize as so
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.interpolate import CubicSpline

import diffiface as di
from diffiface.integrate import solve_ivp
from diffiface.optimize import curve_fit, least_squares, minimize, root

T = np.linspace(0, 3, 25)
Y = 2 * np.exp(-0.7 * T) + np.random.default_rng(0).normal(0, 0.01, T.size)


def decay(t, a, k):
    return a * np.exp(-k * t)


def decay_jac(t, a, k):
    return np.stack([np.exp(-k * t), -a * t * np.exp(-k * t)], 1)


def residuals(p, t, *, y):
    return decay(t, *p) - y


@pytest.mark.parametrize("method", ["trf", "dogbox", "lm"])
def test_least_squares_takes_scipys_steps(method, backend):
    options = {"x0": [1, 1], "method": method, "args": (T,), "kwargs": {"y": Y}}
    found = least_squares(residuals, backend=backend, **options)
    expected = so.least_squares(residuals, jac=lambda p, t, y: decay_jac(t, *p), **options)
    assert_allclose(found.x, expected.x, rtol=1e-10)
    assert_allclose(found.jac, decay_jac(T, *found.x), rtol=1e-12)
    assert found.nfev == expected.nfev


def chain(x):
    return np.concatenate([x[:1] - 1, x[1:] ** 3 + x[1:] - 2 * x[:-1]])


BAND = sparse.eye_array(40) + sparse.eye_array(40, k=-1)


@pytest.mark.parametrize(
    "options", [{"sparse": True}, {"jac_sparsity": BAND}, {"sparse": BAND, "method": "lm"}]
)
def test_sparse_least_squares(options):
    found = least_squares(chain, np.full(40, 1.2), **options)
    assert_allclose(found.x, 1, atol=1e-6)
    assert sparse.issparse(found.jac) == ("method" not in options)


def test_least_squares_in_structures():
    def parts(p):
        return {"data": decay(T, p["a"], p["k"]) - Y, "prior": [1e-9 * p["k"]]}

    for bounds in ({"k": 0}, {"k": 0.5}), {"k": (0, 0.5)}, ([-9, 0], [9, 0.5]):
        found = least_squares(parts, {"a": 1.0, "k": 0.1}, bounds=bounds, x_scale={"a": 2.0})
        assert_allclose(found.x["k"], 0.5)
        assert_allclose(found.x["a"], Y @ np.exp(-0.5 * T) / np.sum(np.exp(-T)), rtol=1e-6)


def test_a_jacobian_or_differences_that_are_asked_for_are_used():
    def untraceable(x):
        return so.nnls([[1.0]], [math.exp(x[0])])[0][0] - 2

    for solve, jacs in (least_squares, ["2-point"]), (root, []):
        for jac in [*jacs, lambda x: [[math.exp(x[0])]]]:
            assert_allclose(solve(untraceable, [1.0], jac=jac).x, math.log(2))
        with pytest.raises(di.UntraceableError, match="differentiate_with"):
            solve(untraceable, [1.0])
    assert_allclose(root(untraceable, [1.0], method="broyden1").x, math.log(2), atol=1e-5)


def circle_and_line(x, r):
    return [x[0] ** 2 + x[1] ** 2 - r**2, x[0] - 2 * x[1]]


@pytest.mark.parametrize("method", ["hybr", "lm"])
def test_root_takes_scipys_steps(method, backend):
    found = root(circle_and_line, [1, 3], 2.0, method, backend=backend, options={"col_deriv": True})
    expected = so.root(circle_and_line, [1, 3], 2.0, method, lambda x, r: [[2 * x[0], 2 * x[1]], [1, -2]])
    assert_allclose(found.x, expected.x, rtol=1e-10)
    assert found.njev == expected.njev


@pytest.mark.parametrize("method", ["hybr", "lm", "krylov", "df-sane"])
def test_root_in_a_structure(method):
    found = root(
        lambda p: (p["u"] ** 3 - 8, p["v"] - 1), {"u": np.full(2, 1.8), "v": 0.8}, method=method, sparse=True
    )
    assert_allclose([*found.x["u"], found.x["v"]], [2, 2, 1], atol=1e-5)


def test_root_of_native_code():
    import torch

    assert_allclose(root(lambda x: torch.exp(x) - 2, np.zeros(2)).x, math.log(2))


GAPS = np.where(np.arange(T.size) == 3, np.nan, Y)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"p0": [1, 1], "sigma": 0.1 + T, "absolute_sigma": True},
        {"sigma": 0.1 * np.eye(T.size) + 0.01},
        {"bounds": ([0, 0.8], [10, np.inf])},
        {"bounds": (-np.inf, 5), "method": "dogbox", "loss": "soft_l1"},
        {"ydata": GAPS, "nan_policy": "omit"},
        {"xdata": list(T), "ydata": list(Y), "maxfev": 500},
    ],
)
def test_curve_fit_is_scipys_with_the_jacobian(options):
    options = {"xdata": T, "ydata": Y} | options
    for found, expected in zip(
        curve_fit(decay, **options), so.curve_fit(decay, jac=decay_jac, **options), strict=True
    ):
        assert_allclose(found, expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("model", "truth"),
    [
        (lambda t, d, b: np.sqrt(d * t) + b, [3, 0.5]),
        (lambda t, k, n: 1 - np.exp(-((t / k) ** n)), [1.5, 0.7]),
    ],
)
def test_a_zero_in_the_data_does_not_stop_a_fit(model, truth):
    y = model(T, *truth)
    fits = [
        lambda: curve_fit(model, T, y, [1, 0.8])[0],
        lambda: least_squares(lambda p: model(T, *p) - y, [1, 0.8], bounds=(0, 9)).x,
        lambda: (
            minimize(lambda p: np.sum((model(T, *p) - y) ** 2), [1, 0.8], bounds=[(0.1, 9)] * 2, tol=1e-14).x
        ),
    ]
    for fit in fits:
        assert_allclose(fit(), truth, 1e-4)


def test_a_point_without_neighbours_in_the_domain_gets_no_differences():
    with pytest.warns(RuntimeWarning, match="Start elsewhere"):
        assert not np.isfinite(least_squares(lambda x: np.sqrt(-x * x) + 1, [0.0], method="lm").jac).any()


def test_what_scipy_does_with_complex_and_float32_starts():
    assert_allclose(root(lambda x: x**2 + 1, [0.5 + 0.5j], method="broyden1").x, 1j, atol=1e-5)
    assert least_squares(lambda x: x**2 - 2, np.ones(1, "f4")).x[0] == pytest.approx(math.sqrt(2), 1e-10)


def test_curve_fit_takes_pandas():
    import pandas as pd

    table = pd.DataFrame({"t": T, "y": Y}, index=np.arange(T.size)[::-1])
    expected = so.curve_fit(decay, T, Y)[0]
    assert_allclose(curve_fit(decay, table["t"], table["y"])[0], expected, rtol=1e-6)
    assert_allclose(curve_fit(lambda d, a, k: decay(d["t"], a, k), table, table["y"])[0], expected, rtol=1e-6)
    assert_allclose(least_squares(lambda p: decay(table.t, *p) - table.y, [1, 1]).x, expected, rtol=1e-6)


@dataclass
class Decay:
    a: float
    k: float


def test_curve_fit_in_structures():
    expected, covariance = so.curve_fit(decay, T, Y, jac=decay_jac)
    by_name, swapped, *_ = curve_fit(decay, T, Y, {"k": 1.0, "a": 1.0}, full_output=True)
    assert_allclose([by_name["a"], by_name["k"]], expected, rtol=1e-7)
    assert_allclose(swapped[::-1, ::-1], covariance, rtol=1e-5)
    whole, _ = curve_fit(
        lambda t, p: decay(t, p.a, p.k), T, Y, Decay(1.0, 1.0), bounds=(Decay(0, 0), Decay(9, 9))
    )
    assert_allclose([whole.a, whole.k], expected, rtol=1e-6)
    own, _ = curve_fit(decay, T, Y, Decay(1.0, 1.0), jac=decay_jac)
    assert_allclose([own.a, own.k], expected)


def test_curve_fit_of_a_constant_and_of_an_unknown_number_of_parameters():
    (level,), ((variance,),) = curve_fit(lambda t, level: level, T, Y)
    assert_allclose([level, variance], [Y.mean(), Y.var(ddof=1) / Y.size])
    with pytest.raises(di.InputError, match="Pass p0"):
        curve_fit(lambda t, *p: p[0] * t, T, Y)


def stiff(t, y, mu):
    return [y[1], mu * (1 - y[0] ** 2) * y[1] - y[0] + (1.0 if t > 0.5 else 0.0)]


def stiff_jac(t, y, mu):
    return [[0, 1], [-2 * mu * y[0] * y[1] - 1, mu * (1 - y[0] ** 2)]]


def test_the_signature_is_scipys():
    ours, theirs = (list(inspect.signature(f).parameters) for f in (solve_ivp, si.solve_ivp))
    assert [name for name in ours if name not in ("backend", "sparse")] == theirs


@pytest.mark.parametrize("name", [None, "tape", "jax", "torch", "autograd"])
@pytest.mark.parametrize("method", ["Radau", "BDF", "LSODA", si.BDF, "RK45"])
def test_solve_ivp_takes_scipys_steps(method, name):
    given = stiff, (0, 1), [2, 0], method
    mu = (5.0 if method == "RK45" else 500.0,)
    found = solve_ivp(*given, args=mu, backend=name)
    expected = si.solve_ivp(*given, args=mu, **{} if method == "RK45" else {"jac": stiff_jac})
    assert (found.nfev, found.njev) == (expected.nfev, expected.njev)
    assert_allclose(found.y, expected.y, rtol=1e-6, atol=1e-9)


def drift(t, u):
    rate = -900 * u
    rate[1:] += 700 * u[:-1]
    rate[:-2] += 100 * u[2:]
    return rate


MATRIX = -900 * np.eye(20) + 700 * np.eye(20, k=-1) + 100 * np.eye(20, k=2)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "BDF", "sparse": True},
        {"method": "Radau", "jac_sparsity": MATRIX},
        {"method": "Radau", "vectorized": True},
        {"method": "LSODA", "sparse": True},
        {"method": "LSODA", "lband": 1, "uband": 2},
    ],
)
def test_sparse_banded_and_vectorised_systems(options):
    from scipy.linalg import expm

    def fun(t, u):
        assert u.ndim == 1 + ("vectorized" in options)
        return drift(t, u) + 1

    found = solve_ivp(fun, (0, 1), np.ones(20), t_eval=[0.01, 1], rtol=1e-7, atol=1e-10, **options)
    rest = np.linalg.solve(MATRIX, -np.ones(20))
    assert_allclose(found.y.T, [rest + expm(MATRIX * t) @ (1 - rest) for t in found.t], rtol=1e-4)
    assert found.njev and found.nfev < 2000


def test_solve_ivp_in_a_structure_with_an_event():
    def fall(t, s):
        return {"speed": np.array([0.0, -10.0]), "place": s["speed"]}

    def ground(t, s):
        return s["place"][1]

    ground.terminal, ground.direction = True, -1
    start = {"place": np.array([0.0, 5.0]), "speed": np.array([3.0, 0.0])}
    for method in "RK45", "Radau":
        found = solve_ivp(fall, (0, 9), start, method, events=ground, atol={"place": 1e-9})
        assert_allclose(found.t[-1], 1)
        assert_allclose(found.y["place"], [3 * found.t, 5 - 5 * found.t**2], atol=1e-6)


def test_forcing_by_a_spline_and_complex_states():
    forcing = CubicSpline(T, Y)

    def fun(t, y):
        return -50 * y + forcing(t)

    assert_array_equal(
        solve_ivp(fun, (0, 3), [1], "BDF").y,
        si.solve_ivp(fun, (0, 3), [1], "BDF", jac=lambda t, y: [[-50]]).y,
    )
    assert_allclose(solve_ivp(lambda t, y: 1j * y, (0, 1), [1 + 0j]).y[0, -1], np.exp(1j), rtol=1e-3)


def test_a_pattern_under_scipys_keyword_may_leave_out_weak_couplings():
    def residuals(p):
        return [p[0] - 3 + 1e-6 * p[1], p[1] - 1]

    assert_allclose(least_squares(residuals, [0, 0], jac_sparsity=np.eye(2)).x, [3 - 1e-6, 1], rtol=1e-9)
    with pytest.raises(di.InputError, match="has shape"):
        least_squares(residuals, [0, 0], jac_sparsity=np.eye(3))
