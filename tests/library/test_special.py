"""Special functions of complex arguments against mpmath, and the options of those that physics uses."""

import functools

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import diffiface as di
from checker import make_backend
from directional import check_along

NEAR = [0.3 + 0.2j, -2.5 + 0.7j, 3 - 4j]
TAILS = [0j, *NEAR, 39 + 0.01j, 1e3 - 1j, -1e3 + 2j, 1e6 + 10j]
WAVES = [*NEAR, 300 + 400j]


def faddeeva(z):
    return mp.exp(-z * z) * mp.erfc(-1j * z)


def of_order(name, exact, exponent, points=NEAR):
    return (
        functools.partial(getattr(special, name), 1.5),
        lambda z: exact(1.5, z) * mp.exp(exponent(z)),
        points,
    )


EXACT = {
    "wofz": (special.wofz, faddeeva, [*TAILS, 30 - 30.1j]),
    "erfcx": (special.erfcx, lambda z: faddeeva(1j * z), [*NEAR, -1 + 1e3j, 1e6 + 10j]),
    "dawsn": (
        special.dawsn,
        lambda z: mp.sqrt(mp.pi) / 2 * mp.exp(-z * z) * mp.erfi(z),
        [*TAILS, 30 - 30.1j],
    ),
    "log_ndtr": (special.log_ndtr, lambda z: mp.log(mp.erfc(-z / mp.sqrt(2))), NEAR),
    "gamma": (special.gamma, mp.gamma, NEAR),
    "rgamma": (special.rgamma, mp.rgamma, NEAR),
    "psi": (special.psi, mp.digamma, WAVES),
    "lambertw": (lambda z: special.lambertw(z, -1), lambda z: mp.lambertw(z, -1), WAVES),
    "wrightomega": (special.wrightomega, lambda z: mp.lambertw(mp.exp(z)), NEAR[:2]),
    "xlogy": (
        lambda z: special.xlogy(z, z) + special.xlog1py(2, z),
        lambda z: z * mp.log(z) + 2 * mp.log1p(z),
        NEAR,
    ),
    "airy": (lambda z: special.airy(z)[2], mp.airybi, [0j, *NEAR]),
    "fresnel": (lambda z: special.fresnel(z)[0], mp.fresnels, NEAR),
    "sici": (lambda z: special.sici(z)[0] + special.shichi(z)[1], lambda z: mp.si(z) + mp.chi(z), NEAR),
    "hyp2f1": (lambda z: special.hyp2f1(0.5, 1, 1.7, z), lambda z: mp.hyp2f1(0.5, 1, 1.7, z), [0j, *NEAR]),
    "ive": of_order("ive", mp.besseli, lambda z: -abs(z.real), WAVES),
    "jve": of_order("jve", mp.besselj, lambda z: -abs(z.imag), WAVES),
    "yve": of_order("yve", mp.bessely, lambda z: -abs(z.imag)),
    "kve": of_order("kve", mp.besselk, lambda z: z, WAVES),
    "hankel1e": of_order("hankel1e", mp.hankel1, lambda z: -1j * z),
    "hankel2e": of_order("hankel2e", mp.hankel2, lambda z: 1j * z),
}


@pytest.mark.parametrize("name", EXACT)
def test_complex_arguments(name):
    f, exact, points = EXACT[name]
    z, direction = np.array(points), 0.6 + 0.8j
    prep = di.prepare(lambda t: f(z + t * direction), 0.01, ops=["jvp"], backend=make_backend("uncompiled"))
    with mp.workdps(70):
        h = mp.mpf(10) ** -20 * direction
        expected = [complex((exact(own + h) - exact(own - h)) / (2 * abs(h))) for own in points]
    assert_allclose(prep.jvp(0.0, 1.0), expected, rtol=1e-10)


@pytest.mark.parametrize("x, sigma, gamma", [(0, 1, 1), (2, 1, 0), (90, 1, 1), (1, 0.01, 1), (0.5, -1, 0.3)])
def test_voigt_profile(x, sigma, gamma):
    check_along(special.voigt_profile, float(x), float(sigma), gamma + 1e-3, order=2)


def test_the_slope_of_a_polynomial_that_ends_before_a_pole():
    assert_allclose(di.hessian(lambda x: special.hyp1f1(-2, -3, x), 0.3), 1 / 3)


N, M = np.arange(5)[:, None, None], np.arange(-4, 5)[:, None]
HARMONICS = {
    "sph_harm_y": lambda a, b: (special.sph_harm_y(N, M, 7 * a, b), special.sph_harm_y(40, 7, a + 1, 0.3)),
    "sph_harm_y_all": lambda a, b: special.sph_harm_y_all(3, 2, a, b),
    "sph_legendre_p": lambda a, b: special.sph_legendre_p(N, M, a),
    "assoc_legendre_p": lambda a, b: [special.assoc_legendre_p(N, M, a, norm=own) for own in (False, True)],
    "lpmv": lambda a, b: (special.lpmv(abs(M), N, a), special.lpmv(M, 4, a), special.lpmv(0, 3, b)),
}


@pytest.mark.parametrize("name", HARMONICS)
def test_harmonics(name):
    if not hasattr(special, name):
        pytest.skip(f"this SciPy has no {name}")
    check_along(HARMONICS[name], np.array([-0.6, 0.2, 0.7]), np.array([0.3, -2, 4]), order=2)


@pytest.mark.parametrize("f", [lambda v: special.ive(v, 1j), lambda v: special.hankel1e(v, 2.0)])
def test_an_order_that_depends_on_x_is_refused(f):
    with pytest.raises(di.UntraceableError, match="an order that depends on x"):
        di.gradient(lambda v: abs(f(v)), 0.5)


ESTIMATES = {
    "weights": lambda a, x, w: stats.gaussian_kde(a, "silverman", w).pdf(x),
    "one point": lambda a, x, w: stats.gaussian_kde(a, w[0]).logpdf(x[:, 0]),
    "far away": lambda a, x, w: stats.gaussian_kde(a[0]).logpdf(x[0] + 100) / 1e4,
    "integral": lambda a, x, w: stats.gaussian_kde(a[0]).integrate_box_1d(0, w[0]),
}


@pytest.mark.parametrize("name", ESTIMATES)
def test_kernel_density_estimates(name):
    rng = np.random.default_rng(0)
    check_along(ESTIMATES[name], rng.normal(size=(2, 6)), rng.normal(size=(2, 3)), rng.uniform(1, 2, 6))


def test_second_derivatives_that_have_primitives_of_their_own():
    check_along(special.elliprj, 0.5, 1.0, 1.5, 2.0, order=2)
    check_along(special.psi, np.array([0.5 + 1j, -3.2 + 0.4j]), order=2)
