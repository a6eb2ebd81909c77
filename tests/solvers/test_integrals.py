"""`quad` and its kin inside the function, against closed forms."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special
from scipy.integrate import IntegrationWarning, dblquad, fixed_quad, nquad, quad, quad_vec, tplquad

import diffiface as di
from solved import NEAR, X, check

Z = np.linspace(0, 2, 50)


def _bell(x):
    return np.sqrt(np.pi / x[0]) / 2 * (special.erf(np.sqrt(x[0]) * x[1]) - special.erf(np.sqrt(x[0]) * x[2]))


def _in_an_arm(x):
    total = 0.0
    for z in Z:
        if z > x[2] + 0.025:
            total += quad(lambda s: x[0] / s, 0.4, z)[0] ** 3
    return total


CASES = {
    "limits and args": (lambda x: quad(lambda s, a: math.exp(-a * s * s), x[2], x[1], args=x[0])[0], _bell),
    "limits that descend": (lambda x: -quad(lambda s: np.exp(-x[0] * s * s), x[1], x[2])[0], _bell),
    "a compiled integrand": (lambda x: quad(math.cos, x[0], x[1])[0], lambda x: np.sin(x[1]) - np.sin(x[0])),
    "to infinity": (
        lambda x: quad(lambda s: np.exp(-x[0] * s), x[1], np.inf)[0],
        lambda x: np.exp(-x[0] * x[1]) / x[0],
    ),
    "the whole line": (
        lambda x: quad(lambda s: np.exp(-x[0] * (s - x[1]) ** 2), -np.inf, np.inf)[0],
        lambda x: np.sqrt(np.pi / x[0]),
    ),
    "a singular end": (lambda x: quad(lambda s: s ** (x[0] - 1), 0, x[1])[0], lambda x: x[1] ** x[0] / x[0]),
    "many subintervals": (
        lambda x: quad(lambda s: np.cos(40 * x[0] * s), 0, 0.5)[0] * 40,
        lambda x: np.sin(20 * x[0]) / x[0],
    ),
    "a weight": (
        lambda x: quad(lambda s: np.exp(-x[0] * s), 0, np.inf, weight="cos", wvar=2)[0],
        lambda x: x[0] / (x[0] ** 2 + 4),
    ),
    "full output": (lambda x: quad(lambda s: np.exp(-x[0] * s * s), x[2], x[1], full_output=1)[0], _bell),
    "in a loop": (
        lambda x: [quad(lambda s: np.exp(x[0] * s), 0, z)[0] for z in Z],
        lambda x: np.expm1(x[0] * Z) / x[0],
    ),
    "in an arm": (_in_an_arm, lambda x: np.sum((x[0] * np.log(Z[x[2] + 0.025 < Z] / 0.4)) ** 3)),
    "quad_vec": (
        lambda x: quad_vec(lambda s: np.cos(np.outer(x, x) * s), 0, x[0])[0],
        lambda x: np.sin(np.outer(x, x) * x[0]) / np.outer(x, x),
    ),
    "fixed_quad": (lambda x: fixed_quad(lambda s: np.exp(-x[0] * s * s), x[2], x[1], n=12)[0], _bell),
    "dblquad": (
        lambda x: dblquad(lambda v, u, a: a * u * v, 0, x[1], lambda u: x[2], lambda u: u * x[0], (x[0],))[0],
        lambda x: x[0] * (x[0] ** 2 * x[1] ** 4 / 8 - x[2] ** 2 * x[1] ** 2 / 4),
    ),
    "tplquad": (
        lambda x: tplquad(lambda w, v, u: w, 0, x[0], 0, lambda u: x[1] * u, 0, lambda u, v: x[2] * v)[0],
        lambda x: x[2] ** 2 * x[1] ** 3 * x[0] ** 4 / 24,
    ),
    "nquad": (
        lambda x: nquad(lambda v, u, a: a * v, [lambda u, a: (0, a * u), (x[2], x[1])], [x[0]], {"limit": 9})[
            0
        ],
        lambda x: x[0] ** 3 * (x[1] ** 3 - x[2] ** 3) / 6,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_an_integral(name):
    check(*CASES[name], second=name != "tplquad")


def test_every_backend(backend):
    check(*CASES["limits and args"], backend)


def test_an_integrand_that_vanishes_has_its_derivative():
    prep = di.prepare(lambda a: quad(lambda s: a * np.cos(60 * s), 0, 1)[0], 1.0)
    assert_allclose(prep.gradient(0.0), np.sin(60) / 60, rtol=1e-7)


def test_an_empty_interval_has_the_slope_of_its_limit():
    assert_allclose(di.prepare(lambda b: quad(np.exp, 1, b)[0], 2.0).gradient(1.0), np.e)


def test_a_limit_at_which_the_integrand_is_not_defined():
    check(
        lambda x: quad(lambda s: math.sqrt(x[0] ** 2 - s * s), 0, x[0])[0],
        lambda x: np.pi * x[0] ** 2 / 4,
        second=False,
    )
    assert_allclose(di.gradient(lambda a: quad(lambda s: np.sin(s) / s, a, 1)[0], 0.0), -1)


@pytest.mark.parametrize(
    "integrate", [lambda f: quad(lambda s: f(s).sum(), 0, 1)[0], lambda f: quad_vec(f, 0, 1)[0]]
)
def test_many_parameters(integrate):
    x = np.linspace(0.5, 3, 80)
    f = lambda x: np.sum(integrate(lambda s: np.exp(x * s)))  # noqa: E731
    prep = di.prepare(f, 1.1 * x, ops=["gradient", "hvp"])
    assert_allclose(prep.gradient(x), (np.exp(x) * (x - 1) + 1) / x**2, rtol=1e-7)
    assert_allclose(prep.hvp(x, x), (np.exp(x) * (x * x - 2 * x + 2) - 2) / x**2, rtol=1e-7)


def test_the_error_is_the_one_that_scipy_gives():
    def f(x):
        return quad(lambda s: np.exp(-x[0] * s * s), 0, 3 * x[1])

    assert_allclose(di.prepare(f, NEAR, ops="value").value(X), f(X), rtol=1e-3)


def test_an_integral_that_diverges_warns_and_has_no_derivative():
    prep = di.prepare(lambda a: quad(lambda s: s**-a, 0, 1)[0], 0.5)
    with pytest.warns(IntegrationWarning):
        assert np.isnan(prep.gradient(1.5))


def test_a_singularity_that_moves_draws_a_warning():
    with pytest.warns(di.DerivativeWarning, match="singularity moves"):
        assert np.isnan(di.gradient(lambda a: quad(lambda s: (a - s) ** -0.5, 0, a)[0], 2.0))


@pytest.mark.parametrize(
    ("f", "keyword"),
    [
        (lambda a: quad(np.exp, 0, 1, weight="cos", wvar=a)[0], "wvar"),
        (lambda a: quad(np.exp, 0, a, weight="cos", wvar=2)[0], "weight"),
        (lambda a: quad_vec(np.exp, 0, a, workers=map)[0], "workers"),
        (lambda a: nquad(np.exp, [(0, a)], full_output=True)[0], "full_output"),
    ],
)
def test_a_keyword_that_is_not_supported_is_refused_by_name(f, keyword):
    with pytest.raises(
        di.UntraceableError, match=rf"test_integrals.py:\d+ calls scipy.integrate.* {keyword}"
    ):
        di.gradient(f, 2.0)


def test_a_tail_that_overflows():
    def model(x):
        with np.errstate(over="ignore"):
            return quad(lambda s: s**3 / (np.exp(s / x[0]) - 1) + 1 / np.cosh(x[1] * s) ** 2, 0, np.inf)[0]

    check(model, lambda x: (np.pi * x[0]) ** 4 / 15 + 1 / x[1])


@pytest.mark.filterwarnings("ignore::scipy.integrate.IntegrationWarning")
def test_an_infinite_slope_that_moves_is_not_taken_for_such_a_tail():
    with pytest.warns(di.DerivativeWarning, match="does not converge"):
        assert np.isnan(di.gradient(lambda a: quad(lambda s: np.sqrt(a * s), 0, 1)[0], 0.0))


@pytest.mark.parametrize("error", [OverflowError, ValueError])
def test_an_integrand_that_catches_an_exception(error):
    def integrand(s, a):
        try:
            return s / math.expm1(s / a) if error is OverflowError else a * math.sqrt(s - 0.5) * math.exp(-s)
        except error:
            return 0.0

    slope = np.pi**2 / 3 * 1.3 if error is OverflowError else np.sqrt(np.pi / np.e) / 2
    assert_allclose(di.gradient(lambda a: quad(integrand, 0, np.inf, (a,))[0], 1.3), slope, rtol=1e-6)
