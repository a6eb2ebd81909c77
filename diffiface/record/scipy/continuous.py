"""The continuous distributions of `scipy.stats`. `family.py` says what a row means."""

from __future__ import annotations

import math
from math import inf, pi
from typing import Any

from numpy import exp, expm1, log, log1p, sqrt

from ...ir.special import ufuncs as sp
from ...libraries import np
from .family import POSITIVE, UNIT, Family, symmetric
from .special import expm1_over, log1p_over

_LOG_ROOT_2PI, _LOG_2 = 0.5 * math.log(2 * pi), math.log(2)


def _log_power(z: Any, power: Any) -> Any:
    """log(z ** power). At z = 0, the edge of a support, it is flat, so that a density of zero stays zero."""
    limit = np.where(power > 0, -inf, np.where(power < 0, inf, 0))
    return np.where(z == 0, limit, power * log(np.where(z == 0, 1, z)))


def _normal(z: Any) -> Any:
    return -0.5 * z * z - _LOG_ROOT_2PI


def _normal_mass(a: Any, b: Any) -> Any:
    """The log of the mass between a and b, taken from the nearer tail. Either may be infinite."""
    low, high = np.where(a > 0, -b, a), np.where(a > 0, -a, b)
    below = np.where(low == -inf, -inf, sp.log_ndtr(np.where(low == -inf, 0, low)))
    up_to = np.where(high == inf, 0, sp.log_ndtr(np.where(high == inf, 0, high)))
    return up_to + log(-expm1(below - up_to))


def _t(z: Any, df: Any) -> Any:
    n = np.where(df == inf, 1, df)
    found = log(sp.poch(n / 2, 0.5)) - 0.5 * log(n * pi) - (n + 1) / 2 * log1p(z * z / n)
    return np.where(df == inf, _normal(z), found)


def _laplace_cdf(z: Any) -> Any:
    tail = 0.5 * exp(np.where(z > 0, -z, z))
    return np.where(z > 0, 1 - tail, tail)


def _extreme(z: Any, c: Any) -> Any:
    """log(-log(cdf)) of the generalised extreme value distribution."""
    return -log1p_over(-c, z)


def _pole(c: Any, there: Any, otherwise: float) -> Any:
    return np.where(there, 1 / np.where(there, c, 1), otherwise)


CONTINUOUS = {
    "norm": symmetric(
        _normal,
        sp.ndtr,
        sp.ndtri,
        sp.log_ndtr,
        mean=lambda: 0,
        var=lambda: 1,
        entropy=lambda: _LOG_ROOT_2PI + 0.5,
    ),
    "t": symmetric(_t, lambda z, df: sp.stdtr(df, z), lambda q, df: sp.stdtrit(df, q)),
    "cauchy": symmetric(
        lambda z: -math.log(pi) - log1p(z * z),
        lambda z: np.arctan2(1, -z) / pi,
        lambda q: -1 / np.tan(pi * q),
    ),
    "laplace": symmetric(
        lambda z: -abs(z) - _LOG_2,
        _laplace_cdf,
        lambda q: np.where(q > 0.5, -log(2 * (1 - q)), log(2 * q)),
        mean=lambda: 0,
        var=lambda: 2,
        entropy=lambda: _LOG_2 + 1,
    ),
    "logistic": symmetric(
        lambda z: sp.log_expit(z) + sp.log_expit(-z),
        sp.expit,
        sp.logit,
        sp.log_expit,
        mean=lambda: 0,
        var=lambda: pi**2 / 3,
        entropy=lambda: 2,
    ),
    "uniform": Family(
        np.zeros_like,
        UNIT,
        cdf=lambda z: z,
        sf=lambda z: 1 - z,
        ppf=lambda q: q,
        mean=lambda: 0.5,
        var=lambda: 1 / 12,
        entropy=lambda: 0,
    ),
    "expon": Family(
        lambda z: -z,
        POSITIVE,
        logsf=lambda z: -z,
        ppf=lambda q: -log1p(-q),
        isf=lambda q: -log(q),
        mean=lambda: 1,
        var=lambda: 1,
        entropy=lambda: 1,
    ),
    "lognorm": Family(
        lambda z, s: _normal(log(z) / s) - log(s * z),
        POSITIVE,
        open=True,
        logcdf=lambda z, s: sp.log_ndtr(log(z) / s),
        logsf=lambda z, s: sp.log_ndtr(-log(z) / s),
        ppf=lambda q, s: exp(s * sp.ndtri(q)),
        isf=lambda q, s: exp(-s * sp.ndtri(q)),
        mean=lambda s: exp(s * s / 2),
        var=lambda s: exp(s * s) * expm1(s * s),
    ),
    "gamma": Family(
        lambda z, a: _log_power(z, a - 1) - z - sp.gammaln(a),
        POSITIVE,
        cdf=lambda z, a: sp.gammainc(a, z),
        sf=lambda z, a: sp.gammaincc(a, z),
        ppf=lambda q, a: sp.gammaincinv(a, q),
        isf=lambda q, a: sp.gammainccinv(a, q),
        mean=lambda a: a,
        var=lambda a: a,
        entropy=lambda a: a + sp.gammaln(a) + (1 - a) * sp.psi(a),
    ),
    "chi2": Family(
        lambda z, df: _log_power(z / 2, df / 2 - 1) - z / 2 - sp.gammaln(df / 2) - _LOG_2,
        POSITIVE,
        cdf=lambda z, df: sp.chdtr(df, z),
        sf=lambda z, df: sp.chdtrc(df, z),
        ppf=lambda q, df: 2 * sp.gammaincinv(df / 2, q),
        isf=lambda q, df: 2 * sp.gammainccinv(df / 2, q),
        mean=lambda df: df,
        var=lambda df: 2 * df,
    ),
    "invgamma": Family(
        lambda z, a: -(a + 1) * log(z) - sp.gammaln(a) - 1 / z,
        POSITIVE,
        open=True,
        cdf=lambda z, a: sp.gammaincc(a, 1 / z),
        sf=lambda z, a: sp.gammainc(a, 1 / z),
        ppf=lambda q, a: 1 / sp.gammainccinv(a, q),
        isf=lambda q, a: 1 / sp.gammaincinv(a, q),
    ),
    "nakagami": Family(
        lambda z, n: _LOG_2 + n * log(n) - sp.gammaln(n) + _log_power(z, 2 * n - 1) - n * z * z,
        POSITIVE,
        cdf=lambda z, n: sp.gammainc(n, n * z * z),
        sf=lambda z, n: sp.gammaincc(n, n * z * z),
    ),
    "beta": Family(
        lambda z, a, b: _log_power(z, a - 1) + _log_power(1 - z, b - 1) - sp.betaln(a, b),
        UNIT,
        cdf=lambda z, a, b: sp.betainc(a, b, z),
        sf=lambda z, a, b: sp.betaincc(a, b, z),
        ppf=lambda q, a, b: sp.betaincinv(a, b, q),
        mean=lambda a, b: a / (a + b),
        var=lambda a, b: a * b / ((a + b) ** 2 * (a + b + 1)),
    ),
    "f": Family(
        lambda z, n, m: (
            n / 2 * log(n / m)
            + _log_power(z, n / 2 - 1)
            - (n + m) / 2 * log1p(n * z / m)
            - sp.betaln(n / 2, m / 2)
        ),
        POSITIVE,
        cdf=lambda z, n, m: sp.betainc(n / 2, m / 2, n * z / (m + n * z)),
        sf=lambda z, n, m: sp.betainc(m / 2, n / 2, m / (m + n * z)),
    ),
    "weibull_min": Family(
        lambda z, c: log(c) + _log_power(z, c - 1) - exp(_log_power(z, c)),
        POSITIVE,
        logsf=lambda z, c: -(z**c),
        ppf=lambda q, c: (-log1p(-q)) ** (1 / c),
        isf=lambda q, c: (-log(q)) ** (1 / c),
        mean=lambda c: sp.gamma(1 + 1 / c),
        var=lambda c: sp.gamma(1 + 2 / c) - sp.gamma(1 + 1 / c) ** 2,
    ),
    "invweibull": Family(
        lambda z, c: log(c) - (c + 1) * log(z) - z**-c,
        POSITIVE,
        open=True,
        logcdf=lambda z, c: -(z**-c),
        ppf=lambda q, c: (-log(q)) ** (-1 / c),
    ),
    "fisk": Family(
        lambda z, c: log(c) + _log_power(z, c - 1) - 2 * np.logaddexp(0, _log_power(z, c)),
        POSITIVE,
        logcdf=lambda z, c: sp.log_expit(c * log(z)),
        logsf=lambda z, c: sp.log_expit(-c * log(z)),
        ppf=lambda q, c: exp(sp.logit(q) / c),
    ),
    "gompertz": Family(
        lambda z, c: log(c) + z - c * expm1(z),
        POSITIVE,
        cdf=lambda z, c: -expm1(-c * expm1(z)),
        sf=lambda z, c: exp(-c * expm1(z)),
    ),
    "rayleigh": Family(
        lambda z: _log_power(z, 1) - 0.5 * z * z,
        POSITIVE,
        open=True,
        logsf=lambda z: -0.5 * z * z,
        ppf=lambda q: sqrt(-2 * log1p(-q)),
        mean=lambda: sqrt(pi / 2),
        var=lambda: 2 - pi / 2,
    ),
    "gumbel_r": Family(
        lambda z: -z - exp(-z),
        logcdf=lambda z: -exp(-z),
        ppf=lambda q: -log(-log(q)),
        mean=lambda: np.euler_gamma,
        var=lambda: pi**2 / 6,
    ),
    "gumbel_l": Family(
        lambda z: z - exp(z),
        logsf=lambda z: -exp(z),
        ppf=lambda q: log(-log1p(-q)),
        mean=lambda: -np.euler_gamma,
        var=lambda: pi**2 / 6,
    ),
    "genextreme": Family(
        lambda z, c: (1 - c) * _extreme(z, c) - exp(_extreme(z, c)),
        lambda c: (_pole(c, c < 0, -inf), _pole(c, c > 0, inf)),
        open=True,
        valid=np.isfinite,
        logcdf=lambda z, c: -exp(_extreme(z, c)),
        ppf=lambda q, c: expm1_over(-c, -log(-log(q))),
    ),
    "genpareto": Family(
        lambda z, c: -(1 + c) * log1p_over(c, z),
        lambda c: (0, _pole(-c, c < 0, inf)),
        valid=np.isfinite,
        logsf=lambda z, c: -log1p_over(c, z),
        ppf=lambda q, c: expm1_over(c, -log1p(-q)),
    ),
    "pareto": Family(
        lambda z, b: log(b) - (b + 1) * log(z),
        (1, inf),
        logsf=lambda z, b: -b * log(z),
        ppf=lambda q, b: (1 - q) ** (-1 / b),
    ),
    "lomax": Family(lambda z, c: log(c) - (c + 1) * log1p(z), POSITIVE, logsf=lambda z, c: -c * log1p(z)),
    "halfnorm": Family(
        lambda z: _normal(z) + _LOG_2,
        POSITIVE,
        cdf=lambda z: sp.erf(z / sqrt(2)),
        sf=lambda z: 2 * sp.ndtr(-z),
        ppf=lambda q: sqrt(2) * sp.erfinv(q),
        mean=lambda: sqrt(2 / pi),
        var=lambda: 1 - 2 / pi,
    ),
    "halfcauchy": Family(
        lambda z: math.log(2 / pi) - log1p(z * z),
        POSITIVE,
        cdf=lambda z: 2 / pi * np.arctan(z),
        sf=lambda z: 2 / pi * np.arctan2(1, z),
        ppf=lambda q: np.tan(pi / 2 * q),
    ),
    "truncnorm": Family(
        lambda z, a, b: _normal(z) - _normal_mass(a, b),
        lambda a, b: (a, b),
        valid=np.less,
        example=(0, 1),
        logcdf=lambda z, a, b: _normal_mass(a, z) - _normal_mass(a, b),
        logsf=lambda z, a, b: _normal_mass(z, b) - _normal_mass(a, b),
    ),
    "skewnorm": Family(lambda z, a: _LOG_2 + _normal(z) + sp.log_ndtr(a * z), valid=np.isfinite),
    "exponnorm": Family(lambda z, k: (0.5 / k - z) / k + sp.log_ndtr(z - 1 / k) - log(k)),
    "gennorm": Family(lambda z, b: log(b / 2) - sp.gammaln(1 / b) - exp(_log_power(abs(z), b))),
    "invgauss": Family(
        lambda z, mu: -_LOG_ROOT_2PI - 1.5 * log(z) - (z / mu - 1) ** 2 / (2 * z),
        POSITIVE,
        open=True,
        logcdf=lambda z, mu: np.logaddexp(
            sp.log_ndtr((z / mu - 1) / sqrt(z)), 2 / mu + sp.log_ndtr(-(z / mu + 1) / sqrt(z))
        ),
        mean=lambda mu: mu,
        var=lambda mu: mu**3,
    ),
    "vonmises": Family(
        lambda z, kappa: kappa * sp.cosm1(z) - log(2 * pi * sp.i0e(kappa)), valid=lambda kappa: kappa >= 0
    ),
}
