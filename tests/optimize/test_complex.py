"""Complex unknowns, residuals and states in the adapters, against closed forms and real problems in SciPy."""

import numpy as np
import pandas as pd
import pytest
import scipy.optimize
from numpy.testing import assert_allclose
from scipy import linalg, sparse

import diffiface as di
from checker import central_differences
from diffiface.integrate import solve_ivp
from diffiface.optimize import Objective, curve_fit, least_squares, minimize, root

RNG = np.random.default_rng(0)
A = RNG.normal(size=(6, 2)) + 1j * RNG.normal(size=(6, 2))
B = RNG.normal(size=6) + 1j * RNG.normal(size=6)
BEST = np.linalg.lstsq(A, B)[0]
OMEGA = np.logspace(-1, 1, 12)
NOISE = 0.02 * (RNG.normal(size=12) + 1j * RNG.normal(size=12))


def misfit(z):
    return np.sum(abs(A @ z - B) ** 2)


def impedance(omega, r, c):
    return r / (1 + 1j * omega * r * c)


MEASURED = impedance(OMEGA, 2.0, 0.7) + NOISE


def stacked(z):
    return np.r_[z.real, z.imag]


@pytest.mark.parametrize("method", ["BFGS", "L-BFGS-B", "trust-exact", "Newton-CG", "Powell", "SLSQP"])
def test_minimize(method):
    found = minimize(misfit, np.zeros(2, complex), method=method, tol=1e-10)
    assert found.x.dtype == complex
    assert_allclose(found.x, BEST, atol=1e-5)


@pytest.mark.parametrize("backend", ["tape", "jax", "torch", "autograd", "finite"])
def test_a_structure_with_real_and_complex_parts(backend):
    def f(p):
        return abs(p["z"] - (1 + 2j)) ** 2 + (p["r"] - 3) ** 2

    found = minimize(f, {"z": 0j, "r": 0.0}, backend=backend).x
    assert (type(found["z"]), type(found["r"])) == (np.complex128, np.float64)
    assert_allclose([found["z"], found["r"]], [1 + 2j, 3], atol=1e-5)


def test_a_gradient_of_the_user_and_differences():
    assert_allclose(minimize(misfit, [0j, 0], jac=lambda z: 2 * A.conj().T @ (A @ z - B)).x, BEST, atol=1e-5)
    assert_allclose(minimize(misfit, [0j, 0], jac="3-point").x, BEST, atol=1e-5)
    with pytest.raises(di.InputError, match="complex numbers, which cannot take a complex step"):
        minimize(misfit, [0j, 0], jac="cs")


@pytest.mark.parametrize(
    ("bounds", "expected"),
    [
        ((0, 1), 1 + 1j),
        ((0, 1.5 + 0.5j), 1.5 + 0.5j),
        ([(0, 1), (None, None)], 1 + 3j),
        ((None, 2.5), 2 + 2.5j),
    ],
)
def test_bounds_hold_for_each_part(bounds, expected):
    assert_allclose(minimize(lambda z: abs(z[0] - 2 - 3j) ** 2, [0j], bounds=bounds).x, [expected], atol=1e-6)


@pytest.mark.parametrize("n", [1, 2, 3])
def test_a_pair_of_bounds_for_each_unknown(n):
    def f(z):
        return np.sum(abs(z - (0.5 + 2j)) ** 2)

    box = scipy.optimize.Bounds([-1] * n, [1 + 1.5j] * n)
    for bounds, expected in ([(-1, 1)] * n, 0.5 + 1j), ([(-1, 1 + 1.5j)] * n, 0.5 + 1.5j), (box, 0.5 + 1.5j):
        assert_allclose(minimize(f, np.zeros(n, complex), bounds=bounds).x, [expected] * n, atol=1e-6)


def test_columns_of_a_table():
    table = pd.DataFrame({"omega": OMEGA, "z": MEASURED})
    expected = curve_fit(impedance, OMEGA, MEASURED)[0]
    assert_allclose(curve_fit(impedance, table.omega, table.z)[0], expected)
    assert_allclose(least_squares(lambda p: impedance(table.omega, *p) - table.z, [1, 1]).x, expected, 1e-6)


def test_input_that_would_mislead():
    with pytest.raises(di.InputError, match=r"abs\(sigma\)"):
        curve_fit(impedance, OMEGA, MEASURED, sigma=SPREAD + 0j)
    with pytest.raises(di.InputError, match="start of root"):
        root(lambda z: z**2 + 2j, [1.0])
    with pytest.raises(di.InputError, match="ravel"):
        Objective(misfit, BEST).fun(BEST)


def test_a_constraint():
    on_circle = {"type": "eq", "fun": lambda z: abs(z[0]) ** 2 - 1}
    found = minimize(lambda z: abs(z[0] - 3 - 4j) ** 2, [1 + 0j], constraints=on_circle, tol=1e-12)
    assert_allclose(found.x, [0.6 + 0.8j], atol=1e-6)
    with pytest.raises(di.InputError, match="complex numbers where the solver needs real ones"):
        minimize(misfit, [0j, 0], constraints={"type": "ineq", "fun": lambda z: z[0]})


def test_objective_and_minuit():
    objective = Objective(lambda p: abs(p["z"] - 1j) ** 2 + p["r"] ** 2, {"z": 1 + 3j, "r": 2.0})
    assert_allclose(objective.jac(objective.x0), [2, 4, 4])
    minuit = objective.minuit().migrad()
    assert minuit.parameters == ("x['z'].real", "x['z'].imag", "x['r']")
    assert_allclose(objective.unravel(minuit.values)["z"], 1j, atol=1e-4)


@pytest.mark.parametrize("options", [{}, {"method": "lm"}, {"sparse": True}, {"jac": "3-point"}])
def test_least_squares_in_complex_unknowns(options):
    found = least_squares(lambda z: A @ z - B, np.zeros(2, complex), **options)
    assert_allclose(found.x, BEST, atol=1e-7)
    assert_allclose(found.fun.view(complex), A @ BEST - B, atol=1e-7)


def slopes(omega, r, c):
    return np.stack([np.ones(omega.size), -1j * omega * r**2], 1) / ((1 + 1j * omega * r * c) ** 2)[:, None]


@pytest.mark.parametrize("jac", [None, "2-point", lambda p: slopes(OMEGA, *p)])
def test_least_squares_of_complex_residuals(jac):
    expected = scipy.optimize.least_squares(lambda p: stacked(impedance(OMEGA, *p) - MEASURED), [1, 1])
    found = least_squares(lambda p: impedance(OMEGA, *p) - MEASURED, [1, 1], jac)
    assert_allclose([*found.x, found.cost], [*expected.x, expected.cost], rtol=1e-6)


@pytest.mark.parametrize("method", ["hybr", "lm"])
def test_root(method):
    assert_allclose(root(lambda z: z**2 + 1, 0.5 + 0.5j, method=method).x, [1j], atol=1e-8)
    found = root(lambda p: [p["z"] * p["z"].conjugate() + p["z"] - 2 - 1j, p["r"] - 2], {"z": 1j, "r": 1.0})
    assert_allclose([found.x["z"], found.x["r"]], [(5**0.5 - 1) / 2 + 1j, 2], atol=1e-8)


SPREAD = np.linspace(0.5, 1.5, 12)
COVARIANCE = np.eye(12) + 0.3 * np.eye(12, k=1) + 0.3 * np.eye(12, k=-1)


@pytest.mark.parametrize("jac", [None, "2-point", slopes])
@pytest.mark.parametrize(
    ("sigma", "in_halves"),
    [
        (None, None),
        (0.5, np.full(24, 0.5)),
        (SPREAD, np.tile(SPREAD, 2)),
        (SPREAD + 2j, np.r_[SPREAD, np.full(12, 2)]),
        (COVARIANCE, linalg.block_diag(COVARIANCE, COVARIANCE)),
    ],
)
def test_curve_fit(sigma, in_halves, jac):
    expected = scipy.optimize.curve_fit(
        lambda _, r, c: stacked(impedance(OMEGA, r, c)), None, stacked(MEASURED), sigma=in_halves
    )
    for ours, theirs in zip(curve_fit(impedance, OMEGA, MEASURED, sigma=sigma, jac=jac), expected):
        assert_allclose(ours, theirs, rtol=1e-4, atol=1e-10)


def test_curve_fit_with_complex_xdata_parameters_and_gaps():
    def pole(s, gain, place):
        return gain / (s - place)

    data = pole(1j * OMEGA, 2 - 1j, -1 + 0.5j)
    data[3] = np.nan
    found, covariance = curve_fit(pole, 1j * OMEGA, data, [1 + 0j, -2], nan_policy="omit")
    assert_allclose(found, [2 - 1j, -1 + 0.5j], atol=1e-8)
    assert covariance.shape == (4, 4)
    with pytest.raises(ValueError, match="NaN"):
        curve_fit(pole, 1j * OMEGA, data, [1 + 0j, -2])
    size = curve_fit(lambda s, a: abs(a / (s + 1)), 1j * OMEGA, abs(3 / (1j * OMEGA + 1)))[0]
    assert_allclose(size, [3])
    with pytest.raises(di.InputError, match="ydata of curve_fit"):
        curve_fit(impedance, OMEGA, MEASURED.real)


H = np.array([[1, 0.5 - 0.2j], [0.5 + 0.2j, -1]])
PSI = np.array([1, 0.5j])


def evolved(t, h=H):
    return linalg.expm(-1j * h * t) @ PSI


@pytest.mark.parametrize(
    "options",
    [
        {"method": "Radau"},
        {"method": "Radau", "jac": -1j * H, "atol": [1e-10, 1e-9]},
        {"method": "Radau", "jac": lambda t, y: sparse.csr_array(-1j * H), "vectorized": True},
        {"method": "Radau", "jac_sparsity": np.ones((2, 2))},
        {"method": "LSODA", "lband": 1, "uband": 1},
        {"method": "BDF", "backend": "tape"},
        {"method": "RK45", "backend": "autograd"},
    ],
)
def test_solve_ivp(options):
    def crossing(t, y):
        return y[0].real

    options = {"rtol": 1e-8, "atol": 1e-10, "dense_output": True, "events": crossing} | options
    found = solve_ivp(lambda t, y: -1j * H @ y, (0, 2), PSI, **options)
    assert_allclose(found.y[:, -1], evolved(2), atol=1e-6)
    assert_allclose(found.sol([0.5, 1]).T, [evolved(0.5), evolved(1)], atol=1e-6)
    assert_allclose(found.y_events[0][0], evolved(found.t_events[0][0]), atol=1e-6)


def test_solve_ivp_with_a_structure():
    start = {"z": np.array([1 + 0j, 1j]), "u": 0.0, "w": 1j}
    found = solve_ivp(
        lambda t, y: {"z": 1j * y["z"], "u": abs(y["z"][0]) ** 2, "w": 1}, (0, 2), start, "Radau", rtol=1e-8
    ).y
    assert_allclose([*found["z"][:, -1], found["u"][-1]], [np.exp(2j), 1j * np.exp(2j), 2], atol=1e-5)
    assert_allclose(found["w"][-1], 2 + 1j)


def fitted(x):
    return curve_fit(impedance, OMEGA, MEASURED * x[0] + 0.1j * x[1], sigma=SPREAD, xtol=1e-14, ftol=1e-14)[0]


INSIDE = {
    "minimize": lambda x: minimize(lambda z: misfit(z * x[0]) + x[1] * abs(z[0]) ** 2, [0j, 0], tol=1e-10).x,
    "least_squares": lambda x: least_squares(lambda z: A @ z - B * x[0] + x[1], [0j, 0]).x,
    "root": lambda x: root(lambda z: z**2 + x[0] + 1j * x[1], [0.5 + 0.5j], tol=1e-13).x,
    "curve_fit": fitted,
    "Radau": lambda x: solve_ivp(
        lambda t, y: -1j * x[0] * H @ y, (0, 1), PSI * x[1], "Radau", [1], rtol=1e-8, atol=1e-10
    ).y[:, 0],
    "RK45": lambda x: solve_ivp(lambda t, y: -1j * x[0] * H @ y, (0, 1), PSI * x[1], rtol=1e-9).y[:, -1],
}


@pytest.mark.parametrize("name", INSIDE)
def test_inside_a_function_that_is_differentiated(name):
    def f(x):
        return np.sum(np.real((1 + 2j) * INSIDE[name](x)))

    x = np.array([1.1, 0.6])
    value, gradient = di.prepare(f, np.array([1.0, 0.5])).value_and_gradient(x)
    assert_allclose(value, f(x), rtol=1e-6)
    assert_allclose(gradient, central_differences(f, x)[0], rtol=1e-4)
