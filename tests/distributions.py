"""The distributions of `scipy.stats` in mpmath, and the points at which each is compared.

A row gives the log density and the pair (cdf, sf), each of the pair with all its digits. Quantiles and all
derivatives are derived from those in `test_stats_digits.py`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import mpmath
import numpy as np
from mpmath import exp, expm1, log, log1p, loggamma, mpf, pi, sqrt
from scipy import stats

import digits


@dataclass
class Row:
    logpdf: Callable
    tails: Callable | None
    #: The values of the variable, for each tuple of shape parameters.
    points: dict
    summaries: dict = field(default_factory=dict)
    #: Formulas without an incomplete gamma or beta function can afford to resolve far smaller derivatives.
    digits: int = 450
    #: The shapes at which derivatives are known to lose digits, each with the factor on what is allowed.
    losses: dict = field(default_factory=dict)


def continued_fraction(first, term):
    """1 / (first + a1 / (b1 + a2 / ...)) by Lentz's method, where `term(n)` gives (an, bn)."""
    value, upper, lower, n = first, first, 0, 0
    while n < 2 or abs(upper * lower - 1) > 1000 * mpmath.eps:
        n += 1
        a, b = term(n)
        upper, lower = b + a / upper, 1 / (b + a * lower)
        value *= upper * lower
    return 1 / value


def log_gamma_density(x, a):
    return (a - 1) * log(x) - x - loggamma(a)


def gamma_tails(x, a):
    front = x * exp(log_gamma_density(x, a))
    if x < a + 10 * sqrt(a) + 100:
        with mpmath.extradps(80):
            lower = x * exp(log_gamma_density(x, a)) / a * mpmath.hyp1f1(1, a + 1, x, maxterms=10**6)
            return lower, 1 - lower
    upper = front * continued_fraction(x + 1 - a, lambda n: (n * (a - n), x + 2 * n + 1 - a))
    return 1 - upper, upper


def log_beta(a, b):
    return loggamma(a) + loggamma(b) - loggamma(a + b)


def beta_tails(odds, a, b):
    if odds * (b + 1) > a + 1:
        return beta_tails(1 / odds, b, a)[::-1]
    x = odds / (1 + odds)

    def term(n):
        m = n // 2
        return x * (-(a + m) * (a + b + m) if n % 2 else m * (b - m)) / ((a + n - 1) * (a + n)), 1

    lower = exp(a * log(x) - b * log1p(odds) - log_beta(a, b)) / a * continued_fraction(mpf(1), term)
    return lower, 1 - lower


def t_tails(z, n):
    half = beta_tails(n / z**2, n / 2, mpf(0.5))[0] / 2 if z else mpf(0.5)
    return (half, 1 - half) if z < 0 else (1 - half, half)


def log_normal(z):
    return -z * z / 2 - log(2 * pi) / 2


def ndtr(z):
    if abs(z) > 1e10:  # mpmath fails to convert the square, and the asymptotic series is ample
        tail = (
            exp(log_normal(z))
            / abs(z)
            * mpmath.fsum(mpmath.fac2(2 * n - 1) / (-z * z) ** n for n in range(20))
        )
        return tail if z < 0 else 1 - tail
    return mpmath.ncdf(z)


def normal_tails(z):
    return ndtr(z), ndtr(-z)


def normal_mass(a, b):
    return ndtr(-a) - ndtr(-b) if a > 0 else ndtr(b) - ndtr(a)


def hazard(h):
    return -expm1(-h), exp(-h)


def log1p_over(c, z):
    return log1p(c * z) / c if c else z


def invgauss_tails(z, mu):
    p, reflected = (z / mu - 1) / sqrt(z), exp(2 / mu) * ndtr(-(z / mu + 1) / sqrt(z))
    return ndtr(p) + reflected, ndtr(-p) - reflected


def log_choose(n, k):
    return loggamma(n + 1) - loggamma(k + 1) - loggamma(n - k + 1)


def summaries(mean=None, var=None, entropy=None):
    return {name: f for name, f in [("mean", mean), ("var", var), ("entropy", entropy)] if f}


def both_signs(*values):
    return [sign * value for value in values for sign in (-1, 1)]


REAL = [0.0, *both_signs(1e-12, 0.7, 6, 13, 30, 800, 1e8, 1e100)]
HALF = [1e-100, 1e-12, 0.05, 0.7, 6, 30, 600, 1e8, 1e100]
WIDE = [1e-100, 1e-9, 0.7, 9, 90, 600, 1e8, 1e100]
EXTREME = [0.0, *both_signs(1e-3, 0.7, 3, 6, 40, 800, 1e8)]
POWERS = {(1e-6,): WIDE, (0.4,): WIDE, (2.5,): WIDE, (1e5,): [0.996, 0.9999, 1.00001, 1.00005, 1.0005]}
GAMMA = {(1e-6,): WIDE, (2.5,): WIDE, (40,): WIDE, (1e5,): [1, 9e4, 9.7e4, 1.001e5, 1.03e5, 1.05e5, 1e7]}
SHARES = [1e-100, 1e-9, 0.3, 0.8, 1 - 1e-12]

ROWS = {
    "norm": Row(
        log_normal,
        normal_tails,
        {(): REAL},
        summaries(lambda: 0, lambda: 1, lambda: log(2 * pi * mpmath.e) / 2),
    ),
    "t": Row(
        lambda z, n: -log_beta(n / 2, 0.5) - log(n) / 2 - (n + 1) / 2 * log1p(z * z / n),
        t_tails,
        {
            (1e-3,): [-1e100, -3, 1e-9, 1e9],
            (1.5,): [-1e150, -1e120],
            (3.5,): [-1e150, -1e100, -1e70, -1e10, -30, -1e-9, 0.0, 0.7, 1e6],
            (45,): [-1e30, -1e6, -40, -9, 0.7, 12],
            (300,): [-100],
            (1e4,): [-1e3, -35, -13, -0.7, 8],
            (1e12,): [-1e8, -50, -13, 0.7, 8],
        },
        digits=110,
    ),
    "cauchy": Row(
        lambda z: -log(pi) - log1p(z * z),
        lambda z: (mpmath.atan2(1, -z) / pi, mpmath.atan2(1, z) / pi),
        {(): [*REAL, 1e12, -1e150]},
    ),
    "laplace": Row(
        lambda z: -abs(z) - log(2),
        lambda z: (exp(z) / 2, 1 - exp(z) / 2) if z < 0 else (1 - exp(-z) / 2, exp(-z) / 2),
        {(): REAL[1:]},
        summaries(lambda: 0, lambda: 2, lambda: 1 + log(2)),
    ),
    "logistic": Row(
        lambda z: -z - 2 * log1p(exp(-z)),
        lambda z: (1 / (1 + exp(-z)), 1 / (1 + exp(z))),
        {(): [*REAL, 300]},
        summaries(lambda: 0, lambda: pi**2 / 3, lambda: 2),
    ),
    "uniform": Row(
        lambda z: 0,
        lambda z: (z, 1 - z),
        {(): SHARES},
        summaries(lambda: 0.5, lambda: mpf(1) / 12, lambda: 0),
    ),
    "expon": Row(lambda z: -z, hazard, {(): HALF}, summaries(lambda: 1, lambda: 1, lambda: 1)),
    "lognorm": Row(
        lambda z, s: log_normal(log(z) / s) - log(s * z),
        lambda z, s: normal_tails(log(z) / s),
        {(1e-6,): [0.5, 1 - 1e-5, 1 + 1e-7, 1.00003], (0.7,): WIDE, (12,): WIDE},
        summaries(lambda s: exp(s * s / 2), lambda s: exp(2 * s * s) - exp(s * s)),
    ),
    "gamma": Row(
        log_gamma_density,
        gamma_tails,
        GAMMA,
        summaries(lambda a: a, lambda a: a, lambda a: a + loggamma(a) + (1 - a) * mpmath.digamma(a)),
        digits=110,
        losses={(1e5,): 1e3},
    ),
    "chi2": Row(
        lambda z, n: log_gamma_density(z / 2, n / 2) - log(2),
        lambda z, n: gamma_tails(z / 2, n / 2),
        {(3,): WIDE, (1e4,): [1e3, 9e3, 1.01e4, 1.2e4]},
        summaries(lambda n: n, lambda n: 2 * n),
        digits=110,
        losses={(1e4,): 30},
    ),
    "invgamma": Row(
        lambda z, a: log_gamma_density(1 / z, a) - 2 * log(z),
        lambda z, a: gamma_tails(1 / z, a)[::-1],
        {(1e-6,): [1e-3, 2, 1e9], (2.5,): [1e-50, 2e-3, 0.7, 1e9, 1e70], (1e4,): [8e-5, 1.01e-4, 2e-4]},
        digits=110,
    ),
    "nakagami": Row(
        lambda z, n: log_gamma_density(n * z * z, n) + log(2 * n * z),
        lambda z, n: gamma_tails(n * z * z, n),
        {(1e-4,): [1e-9, 2, 1e4], (2.5,): [1e-60, 1e-4, 0.7, 5, 1e9], (1e4,): [0.9, 0.98, 1.001, 1.1]},
        digits=110,
        losses={(1e4,): 100},
    ),
    "beta": Row(
        lambda z, a, b: (a - 1) * log(z) + (b - 1) * log1p(-z) - log_beta(a, b),
        lambda z, a, b: beta_tails(z / (1 - z), a, b),
        {
            (1e-4, 0.02): SHARES,
            (2.5, 4.5): SHARES,
            (30, 3): [1e-8, 0.01],
            (2.5, 1e9): [1e-30, 1e-9, 3e-8, 1e-6, 0.7],
            (1e6, 0.5): [0.3, 1 - 3e-5, 1 - 1e-12],
            (3e4, 1e4): [0.2, 0.73, 0.751, 0.79],
        },
        summaries(lambda a, b: a / (a + b), lambda a, b: a * b / (a + b) ** 2 / (a + b + 1)),
        digits=110,
        losses={(3e4, 1e4): 30},
    ),
    "f": Row(
        lambda z, n, m: (
            n / 2 * log(n * z / m) - (n + m) / 2 * log1p(n * z / m) - log(z) - log_beta(n / 2, m / 2)
        ),
        lambda z, n, m: beta_tails(n * z / m, n / 2, m / 2),
        {
            (0.01, 0.03): [1e-30, 0.7, 1e30],
            (5, 7): [1e-100, 1e-9, 0.7, 9, 1e9, 1e100],
            (3, 1e9): [1e-9, 0.7, 20, 1e3],
            (1e9, 3): [1e-3, 0.7, 1e9],
            (3e4, 1e4): [0.5, 0.99, 1.1, 3],
        },
        digits=110,
        losses={(3e4, 1e4): 30, (3, 1e9): 3e5, (1e9, 3): 3e5},
    ),
    "weibull_min": Row(
        lambda z, c: log(c) + (c - 1) * log(z) - z**c,
        lambda z, c: hazard(z**c),
        POWERS | {(25,): [1e-20, 1.1]},
        summaries(
            lambda c: mpmath.gamma(1 + 1 / c),
            lambda c: mpmath.gamma(1 + 2 / c) - mpmath.gamma(1 + 1 / c) ** 2,
        ),
    ),
    "invweibull": Row(
        lambda z, c: log(c) - (c + 1) * log(z) - z**-c, lambda z, c: hazard(z**-c)[::-1], POWERS
    ),
    "fisk": Row(
        lambda z, c: log(c) + (c - 1) * log(z) - 2 * log1p(z**c),
        lambda z, c: (1 / (1 + z**-c), 1 / (1 + z**c)),
        POWERS,
    ),
    "gompertz": Row(
        lambda z, c: log(c) + z - c * expm1(z),
        lambda z, c: hazard(c * expm1(z)),
        {(1e-20,): HALF[:-2], (1.5,): [*HALF[:-2], 800], (1e9,): HALF[:4]},
    ),
    "rayleigh": Row(
        lambda z: log(z) - z * z / 2,
        lambda z: hazard(z * z / 2),
        {(): [1e-200, *HALF]},
        summaries(lambda: sqrt(pi / 2), lambda: 2 - pi / 2),
    ),
    "gumbel_r": Row(
        lambda z: -z - exp(-z),
        lambda z: hazard(exp(-z))[::-1],
        {(): EXTREME[:-2]},
        summaries(lambda: +mpmath.euler, lambda: pi**2 / 6),
    ),
    "gumbel_l": Row(
        lambda z: z - exp(z),
        lambda z: hazard(exp(z)),
        {(): EXTREME[:-2]},
        summaries(lambda: -mpmath.euler, lambda: pi**2 / 6),
    ),
    "genextreme": Row(
        lambda z, c: (c - 1) * log1p_over(-c, z) - exp(-log1p_over(-c, z)),
        lambda z, c: hazard(exp(-log1p_over(-c, z)))[::-1],
        {
            (0.0,): EXTREME[:-4],
            (1e-9,): EXTREME[:-4],
            (-0.02,): [-5, 1.5, 1.7, 1e3],
            (0.25,): [-1e9, -12, 0.7, 4 - 1e-6],
            (-2,): [-0.4999, 0.7, 1e9, 1e60],
        },
    ),
    "genpareto": Row(
        lambda z, c: -(1 + c) * log1p_over(c, z),
        lambda z, c: hazard(log1p_over(c, z)),
        {(0.0,): HALF[:-1], (1e-9,): HALF[:-1], (0.5,): HALF, (1e6,): HALF, (-0.25,): [1e-12, 0.7, 4 - 1e-6]},
    ),
    "pareto": Row(
        lambda z, b: log(b) - (b + 1) * log(z),
        lambda z, b: hazard(b * log(z)),
        {shapes: [1 + 1e-12, 1 + 1e-6, 1.7, 1e8, 1e100] for shapes in [(1e-9,), (2.5,), (1e6,)]},
    ),
    "lomax": Row(
        lambda z, c: log(c) - (c + 1) * log1p(z),
        lambda z, c: hazard(c * log1p(z)),
        {(1e-9,): WIDE, (2.5,): WIDE, (1e9,): WIDE},
    ),
    "halfnorm": Row(
        lambda z: log_normal(z) + log(2),
        lambda z: (1 - 2 * ndtr(-z), 2 * ndtr(-z)),
        {(): HALF},
        summaries(lambda: sqrt(2 / pi), lambda: 1 - 2 / pi),
    ),
    "halfcauchy": Row(
        lambda z: log(2 / pi) - log1p(z * z),
        lambda z: (2 / pi * mpmath.atan(z), 2 / pi * mpmath.atan(1 / z)),
        {(): [*HALF, 1e12, 1e150]},
    ),
    "truncnorm": Row(
        lambda z, a, b: log_normal(z) - log(normal_mass(a, b)),
        lambda z, a, b: (normal_mass(a, z) / normal_mass(a, b), normal_mass(z, b) / normal_mass(a, b)),
        {
            (-0.7, 1.6): [-0.7 + 1e-5, 0.3, 1.6 - 1e-5],
            (0.0, 25): [1e-12, 0.7, 20],
            (-1e-9, 2e-9): [1e-9],
            (-20, 12): [-15, -0.3, 9],
            (40, 43): [40.001, 40.1, 42],
            (-1e3, -999): [-999.5, -999.001],
        },
        digits=300,
        losses={(40, 43): 30},
    ),
    "skewnorm": Row(
        lambda z, a: log(2) + log_normal(z) + log(ndtr(a * z)),
        None,
        {(0.0,): REAL[:-2], (2.5,): REAL, (-1e6,): REAL[:-2]},
    ),
    "exponnorm": Row(
        lambda z, k: (1 / (2 * k) - z) / k + log(ndtr(z - 1 / k)) - log(k),
        None,
        {(k,): [-1e6, -30, -0.7, 3, 30, 1e9] for k in (1e-7, 0.07, 1.5, 1e6)},
    ),
    "gennorm": Row(
        lambda z, b: log(b / 2) - loggamma(1 / b) - abs(z) ** b,
        None,
        {(0.05,): REAL[1:], (2.5,): REAL[1:], (1e6,): [0.5, -0.99999, 1.00001]},
    ),
    "invgauss": Row(
        lambda z, mu: log_normal((z / mu - 1) / sqrt(z)) - 1.5 * log(z),
        invgauss_tails,
        {
            (1e-6,): [1e-7, 0.99e-6, 1.001e-6, 1.02e-6, 1],
            (1.5,): [1e-50, 1e-3, 0.7, 9, 300, 600, 1e8, 1e50],
            (1e3,): WIDE[1:-1],
        },
        summaries(lambda mu: mu, lambda mu: mu**3),
        losses={(1e3,): 100},
    ),
    "vonmises": Row(
        lambda z, kappa: kappa * mpmath.cos(z) - log(2 * pi * mpmath.besseli(0, kappa)),
        None,
        {(kappa,): [1e-9, 1e-3, -0.7, 3] for kappa in (0.0, 1e-9, 2.5, 60, 1e8)},
        digits=110,
    ),
    "poisson": Row(
        lambda k, mu: k * log(mu) - mu - loggamma(k + 1),
        lambda k, mu: gamma_tails(mu, k + 1)[::-1],
        {
            (1e-12,): [0, 1, 2, 5, 40],
            (2.5,): [0, 3, 30, 400],
            (900,): [0, 2, 500, 910],
            (1e5,): [9e4, 99000, 100100, 103000],
        },
        summaries(lambda mu: mu, lambda mu: mu),
        digits=110,
    ),
    "bernoulli": Row(
        lambda k, p: log(p) if k else log1p(-p),
        lambda k, p: (1 - p, p) if k < 1 else None,
        {(p,): [0, 1] for p in SHARES},
        summaries(lambda p: p, lambda p: p * (1 - p), lambda p: -p * log(p) - (1 - p) * log1p(-p)),
    ),
    "binom": Row(
        lambda k, n, p: log_choose(n, k) + k * log(p) + (n - k) * log1p(-p),
        lambda k, n, p: beta_tails(p / (1 - p), k + 1, n - k)[::-1] if k < n else None,
        {
            (1, 0.3): [0, 1],
            (40, 1e-12): [0, 1, 2, 5, 38],
            (40, 1 - 1e-12): [1, 35, 38, 39, 40],
            (1e12, 3e-12): [0, 1, 4, 60],
            (1e5, 0.3): [0, 25000, 29000, 30100, 99999],
        },
        summaries(lambda n, p: n * p, lambda n, p: n * p * (1 - p)),
        digits=110,
    ),
    "nbinom": Row(
        lambda k, n, p: log_choose(n + k - 1, k) + n * log(p) + k * log1p(-p),
        lambda k, n, p: beta_tails(p / (1 - p), n, k + 1),
        {
            (1e-5, 0.3): [0, 1, 5, 3000],
            (2.5, 1e-9): [0, 2, 1e9, 1e12],
            (2.5, 1 - 1e-12): [0, 1, 2, 40],
            (1e9, 1 - 3e-9): [0, 2, 5, 60],
            (3e4, 0.7): [0, 11000, 12900, 20000],
        },
        summaries(lambda n, p: n * (1 - p) / p, lambda n, p: n * (1 - p) / p**2),
        digits=110,
    ),
    "geom": Row(
        lambda k, p: (k - 1) * log1p(-p) + log(p),
        lambda k, p: hazard(-k * log1p(-p)),
        {(p,): [1, 2, 3, 40, 1e10] for p in SHARES},
        summaries(lambda p: 1 / p, lambda p: (1 - p) / p**2),
    ),
    "betabinom": Row(
        lambda k, n, a, b: log_choose(n, k) + log_beta(k + a, n - k + b) - log_beta(a, b),
        None,
        {
            (40, 1e-4, 0.02): [0, 7, 40],
            (40, 2.5, 4.5): [0, 7, 40],
            (40, 3e9, 1e9): [0, 31, 40],
            (1e9, 2.5, 4.5): [0, 3e8],
        },
        summaries(lambda n, a, b: n * a / (a + b)),
        digits=110,
    ),
}


def each(f):
    """Apply a function of numbers to arrays of them, entry by entry."""
    return lambda *columns: np.stack([f(*point) for point in zip(*columns)])


def dirichlet(a, b, c, x=(1 - 2**-30, 2**-31, 2**-31)):
    return sum((k - 1) * log(p) - loggamma(k) for k, p in zip((a, b, c), x)) + loggamma(a + b + c)


def multinomial(p, q, counts=(3, 10**12, 2)):
    terms = [k * log(share) - loggamma(k + 1) for k, share in zip(counts, (p, 1 - p - q, q))]
    return sum(terms) + loggamma(sum(counts) + 1)


def binormal(x, variance, covariance):
    det = variance - covariance**2
    return -(x * x - 6 * covariance * x + 9 * variance) / (2 * det) - log(det) / 2 - log(2 * pi)


#: Rows as in `digits.py`.
MULTIVARIATE = {
    "dirichlet": [
        digits.row(
            each(lambda *alpha: stats.dirichlet.logpdf([1 - 2**-30, 2**-31, 2**-31], np.stack(alpha))),
            dirichlet,
            [(3e9, 2.5, 0.5), (1e-6, 2, 3), (2, 1e12, 40)],
            name="dirichlet",
        )
    ],
    "multinomial": [
        digits.row(
            each(
                lambda p, q: stats.multinomial.logpmf([3, 10**12, 2], 10**12 + 5, np.stack([p, 1 - p - q, q]))
            ),
            multinomial,
            [(2**-37, 2**-41), (0.25, 0.5)],
            name="multinomial",
        )
    ],
    "multivariate_normal": [
        digits.row(
            each(lambda x, v, c: stats.multivariate_normal.logpdf([x, 3], cov=np.array([[v, c], [c, 1]]))),
            binormal,
            [(1e8, 2, 0.5), (-40, 1e-4, 1e-3), (7, 1, 0.999)],
            name="multivariate_normal",
        )
    ],
}
