"""The continuous distributions of `scipy.stats`. `family.py` says what a row means."""

from __future__ import annotations

import math
from functools import partial
from math import inf, pi
from typing import Any

from ..._util.libraries import np
from ...ir.primitives import distributions
from ...ir.primitives.densities import LOG_ROOT_2PI, STIRLING
from ...ir.primitives.special import ufuncs as sp
from . import tails
from .densities import (
    LOG_2,
    log_beta_density,
    log_f_density,
    log_gamma_density,
    log_normal,
    log_power,
    log_t_density,
    polynomial,
    refined_log_beta_density,
    share,
    stirling_error,
)
from .family import POSITIVE, UNIT, Family, by_hazard, by_side, symmetric
from .special import broadcasting, expm1_over, held, log1p_over, special

exp, expm1, log, log1p, sqrt = np.exp, np.expm1, np.log, np.log1p, np.sqrt


def _log1p_square(z: Any) -> Any:
    """Return log1p(z * z), also where the square would overflow."""
    far = abs(z) > 1e20
    return np.where(far, 2.0, 1.0) * log1p(z * np.where(far, np.sign(z), z))


def _tangent(q: Any, rest: Any) -> Any:
    """Return tan(pi q / 2), where `rest` is 1 - |q| and has the digits that q lacks near a pole."""
    steep = rest < 0.5
    tangent = np.tan(pi / 2 * np.where(steep, rest, q))
    return np.where(steep, np.sign(q) / np.where(steep, tangent, 1), tangent)


def _pole(c: Any, there: Any, otherwise: float) -> Any:
    return np.where(there, 1 / np.where(there, c, 1), otherwise)


def _laplace_cdf(z: Any) -> Any:
    tail = 0.5 * exp(np.where(z > 0, -z, z))
    return np.where(z > 0, 1 - tail, tail)


def _gamma_entropy(a: Any) -> Any:
    large = a > 15
    small, big = np.where(large, 1, a), np.where(large, a, 15)
    inverse = 1 / big
    slope = polynomial(inverse * inverse, [(2 * k + 1) * term for k, term in enumerate(STIRLING)])
    series = 0.5 * (log(big) + 1 - inverse) + stirling_error(big) + inverse * (1 - inverse) * slope
    return np.where(large, series + LOG_ROOT_2PI, small + sp.gammaln(small) + (1 - small) * sp.psi(small))


def _nakagami(z: Any, n: Any) -> Any:
    constant = LOG_2 - LOG_ROOT_2PI + 0.5 * log(n) - stirling_error(n)
    return log_power(z, 2 * n - 1) - n * ((z - 1) * (z + 1)) + constant


def _f_as_beta(side: int, z: Any, dfn: Any, dfd: Any) -> tuple[Any, ...]:
    odds = dfn / dfd * z
    smaller = np.where(odds > 1, 1 / np.where(odds > 1, odds, 1), odds)
    return tails.mirror_beta(odds > 1, side, smaller / (1 + smaller), dfn / 2, dfd / 2)


def _weibull_var(c: Any) -> Any:
    # The logarithm of the second moment over the squared mean cancels for a large c, unlike its series.
    large, t = c > 20, 1 / c
    terms = [(-1) ** k * (2**k - 2) / k * float(special.zeta(k)) for k in range(2, 18)]
    series = t * t * polynomial(np.where(large, t, 0), terms)
    return sp.gamma(1 + t) ** 2 * expm1(
        np.where(large, series, sp.gammaln(1 + 2 * t) - 2 * sp.gammaln(1 + t))
    )


def _gompertz_log_hazard(z: Any, c: Any) -> Any:
    return log(c) + z + tails.log1mexp(z, log(z))


def _gompertz_bounded(z: Any, c: Any) -> Any:
    large = z > 700 - np.maximum(log(held(c)), 0)
    return np.where(large, 1e5, c * expm1(np.where(large, 0, z)))


def _genpareto(z: Any, c: Any) -> Any:
    # At c = -1 the distribution is uniform, up to and including the end at which the logarithm is infinite.
    end = c * z <= -1
    return np.where(end, log_power(0 * c, 1 + c), -(1 + c) * log1p_over(c, np.where(end, 0, z)))


def _halfnorm_logsf(z: Any) -> Any:
    return np.where(z < 1, log1p(-sp.erf(np.where(z < 1, z, 0) / sqrt(2))), LOG_2 + sp.log_ndtr(-z))


def _exponnorm(z: Any, k: Any) -> Any:
    # Far in the left tail of the normal part the terms cancel, so its Mills ratio is expanded there.
    far = 1 / k - z > 14
    product = np.where(far, k * z, 0)
    square = np.square(np.where(far, k, 0) / (1 - product))
    terms = [(-1) ** n * float(math.prod(range(1, 2 * n, 2))) for n in range(1, 16)]
    series = log_normal(z) - log1p(-product) + log1p(square * polynomial(square, terms))
    return np.where(far, series, (0.5 / k - z) / k + sp.log_ndtr(z - 1 / k) - log(k))


def _gennorm(z: Any, b: Any) -> Any:
    # At zero there is a curvature only for b = 2, which the power of `abs` would miss.
    centre = z == 0
    power = np.where(centre, (b == 2) * z * z, abs(np.where(centre, 1, z)) ** b)
    return -(LOG_2 + sp.gammaln(1 + 1 / b)) - power


def _vonmises(z: Any, kappa: Any) -> Any:
    # The scaled Bessel function has a kink at zero, which the density has not.
    small = kappa < 1
    constant = np.where(small, log(sp.i0(np.where(small, kappa, 0))), log(sp.i0e(kappa)))
    return kappa * np.where(small, np.cos(z), sp.cosm1(z)) - (constant + 2 * LOG_ROOT_2PI)


CONTINUOUS = {
    "norm": symmetric(
        log_normal,
        sp.ndtr,
        sp.ndtri,
        sp.log_ndtr,
        mean=lambda: 0,
        var=lambda: 1,
        entropy=lambda: LOG_ROOT_2PI + 0.5,
    ),
    "t": symmetric(
        log_t_density,
        lambda z, df: sp.stdtr(df, z),
        lambda q, df: broadcasting(distributions.student_quantile)(df, q),
        tails.log_t_cdf,
    ),
    "cauchy": symmetric(
        lambda z: -math.log(pi) - _log1p_square(z),
        lambda z: np.arctan2(1, -z) / pi,
        lambda q: _tangent(2 * q - 1, 2 * np.where(q < 0.5, q, 1 - q)),
    ),
    "laplace": symmetric(
        lambda z: -abs(z) - LOG_2,
        _laplace_cdf,
        lambda q: np.where(q > 0.5, -log(2 * (1 - q)), log(2 * q)),
        lambda z: np.where(z > 0, log1p(-0.5 * exp(-abs(z))), z - LOG_2),
        mean=lambda: 0,
        var=lambda: 2,
        entropy=lambda: LOG_2 + 1,
    ),
    "logistic": symmetric(
        lambda z: -2 * broadcasting(distributions.log_2cosh)(z / 2),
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
        isf=lambda q: 1 - q,
        mean=lambda: 0.5,
        var=lambda: 1 / 12,
        entropy=lambda: 0,
    ),
    "expon": by_hazard(
        lambda z: 0,
        log,
        lambda h: h,
        hazard=lambda z: z,
        support=POSITIVE,
        mean=lambda: 1,
        var=lambda: 1,
        entropy=lambda: 1,
    ),
    "lognorm": by_side(
        lambda z, s: log_normal(log(z) / s) - log(z) - log(s),
        POSITIVE,
        lambda side, z, s: sp.ndtr(side * log(z) / s),
        lambda side, z, s: sp.log_ndtr(side * log(z) / s),
        open=True,
        ppf=lambda q, s: exp(s * sp.ndtri(q)),
        isf=lambda q, s: exp(-s * sp.ndtri(q)),
        mean=lambda s: exp(s * s / 2),
        var=lambda s: exp(s * s) * expm1(s * s),
    ),
    "gamma": by_side(
        log_gamma_density,
        POSITIVE,
        tails.gamma_tail,
        tails.log_gamma_tail,
        ppf=lambda q, a: sp.gammaincinv(a, q),
        isf=lambda q, a: sp.gammainccinv(a, q),
        mean=lambda a: a,
        var=lambda a: a,
        entropy=_gamma_entropy,
    ),
    "chi2": by_side(
        lambda z, df: log_gamma_density(z / 2, df / 2) - LOG_2,
        POSITIVE,
        lambda side, z, df: tails.gamma_tail(side, z / 2, df / 2),
        lambda side, z, df: tails.log_gamma_tail(side, z / 2, df / 2),
        ppf=lambda q, df: 2 * sp.gammaincinv(df / 2, q),
        isf=lambda q, df: 2 * sp.gammainccinv(df / 2, q),
        mean=lambda df: df,
        var=lambda df: 2 * df,
    ),
    "invgamma": by_side(
        lambda z, a: log_gamma_density(1 / z, a + 2, lambda power, x: power * log(x)) + (log(a) + log1p(a)),
        POSITIVE,
        lambda side, z, a: tails.gamma_tail(-side, 1 / z, a),
        lambda side, z, a: tails.log_gamma_tail(-side, 1 / z, a),
        open=True,
        ppf=lambda q, a: 1 / sp.gammainccinv(a, q),
        isf=lambda q, a: 1 / sp.gammaincinv(a, q),
    ),
    "nakagami": by_side(
        _nakagami,
        POSITIVE,
        lambda side, z, n: tails.gamma_tail(side, n * z * z, n),
        lambda side, z, n: tails.log_gamma_tail(side, n * z * z, n),
    ),
    "beta": by_side(
        log_beta_density,
        UNIT,
        lambda side, z, a, b: tails.beta_tail(a, b, z, side),
        tails.log_beta_tail,
        pdf=lambda z, a, b: exp(refined_log_beta_density(z, a, b)),
        ppf=partial(tails.beta_quantile, 1),
        isf=partial(tails.beta_quantile, -1),
        mean=share,
        var=lambda a, b: share(a, b) * share(b, a) / (a + b + 1),
    ),
    "f": by_side(
        log_f_density,
        POSITIVE,
        lambda *args: tails.beta_tail(*_f_as_beta(*args)),
        lambda *args: tails.log_mirrored_beta_tail(*_f_as_beta(*args)),
    ),
    "weibull_min": by_hazard(
        lambda z, c: log(c) + log_power(z, c - 1),
        log_power,
        lambda h, c: h ** (1 / c),
        support=POSITIVE,
        logsf=lambda z, c: -(z**c),
        mean=lambda c: sp.gamma(1 + 1 / c),
        var=_weibull_var,
    ),
    "invweibull": by_hazard(
        lambda z, c: log(c) - (c + 1) * log(z),
        lambda z, c: -c * log(z),
        lambda h, c: h ** (-1 / c),
        falling=True,
        support=POSITIVE,
        open=True,
    ),
    "fisk": by_side(
        lambda z, c: log(c) + log_power(z, c - 1) - 2 * np.logaddexp(0, log_power(z, c)),
        POSITIVE,
        lambda side, z, c: sp.expit(side * c * log(z)),
        lambda side, z, c: sp.log_expit(side * c * log(z)),
        ppf=lambda q, c: exp(sp.logit(q) / c),
        isf=lambda q, c: exp(-sp.logit(q) / c),
    ),
    "gompertz": by_hazard(
        lambda z, c: log(c) + z,
        _gompertz_log_hazard,
        lambda h, c: log1p(h / c),
        hazard=lambda z, c: c * expm1(z),
        bounded=_gompertz_bounded,
        support=POSITIVE,
    ),
    "rayleigh": by_hazard(
        log,
        lambda z: 2 * log(z) - LOG_2,
        lambda h: sqrt(2 * h),
        hazard=lambda z: 0.5 * z * z,
        support=POSITIVE,
        open=True,
        pdf=lambda z: z * exp(-0.5 * z * z),
        mean=lambda: sqrt(pi / 2),
        var=lambda: 2 - pi / 2,
    ),
    "gumbel_r": by_hazard(
        lambda z: -z,
        lambda z: -z,
        lambda h: -log(h),
        falling=True,
        mean=lambda: np.euler_gamma,
        var=lambda: pi**2 / 6,
    ),
    "gumbel_l": by_hazard(lambda z: z, lambda z: z, log, mean=lambda: -np.euler_gamma, var=lambda: pi**2 / 6),
    "genextreme": by_hazard(
        lambda z, c: (c - 1) * log1p_over(-c, z),
        lambda z, c: -log1p_over(-c, z),
        lambda h, c: expm1_over(-c, -log(h)),
        falling=True,
        support=lambda c: (_pole(c, c < 0, -inf), _pole(c, c > 0, inf)),
        open=True,
        valid=np.isfinite,
    ),
    "genpareto": by_hazard(
        lambda z, c: -log1p(c * z),
        lambda z, c: log(log1p_over(c, z)),
        lambda h, c: expm1_over(c, h),
        hazard=lambda z, c: log1p_over(c, z),
        support=lambda c: (0, _pole(-c, c < 0, inf)),
        valid=np.isfinite,
        logpdf=_genpareto,
        pdf=None,
    ),
    "pareto": by_hazard(
        lambda z, b: log(b) - log(z),
        lambda z, b: log(b) + log(log(z)),
        lambda h, b: exp(h / b),
        hazard=lambda z, b: b * log(z),
        support=(1, inf),
    ),
    "lomax": by_hazard(
        lambda z, c: log(c) - log1p(z),
        lambda z, c: log(c) + log(log1p(z)),
        lambda h, c: expm1(h / c),
        hazard=lambda z, c: c * log1p(z),
        support=POSITIVE,
    ),
    "halfnorm": Family(
        lambda z: log_normal(z) + LOG_2,
        POSITIVE,
        cdf=lambda z: sp.erf(z / sqrt(2)),
        sf=lambda z: sp.erfc(z / sqrt(2)),
        logsf=_halfnorm_logsf,
        ppf=lambda q: sqrt(2) * sp.erfinv(q),
        isf=lambda q: -sp.ndtri(q / 2),
        mean=lambda: sqrt(2 / pi),
        var=lambda: 1 - 2 / pi,
    ),
    "halfcauchy": Family(
        lambda z: math.log(2 / pi) - _log1p_square(z),
        POSITIVE,
        cdf=lambda z: 2 / pi * np.arctan(z),
        sf=lambda z: 2 / pi * np.arctan2(1, z),
        ppf=lambda q: _tangent(q, 1 - q),
        isf=lambda q: _tangent(1 - q, q),
    ),
    "truncnorm": by_side(
        lambda z, a, b: log_normal(z) - tails.log_normal_mass(a, b),
        lambda a, b: (a, b),
        partial(tails.truncnorm_tail, False),
        partial(tails.truncnorm_tail, True),
        valid=np.less,
        example=(0, 1),
    ),
    "skewnorm": Family(lambda z, a: LOG_2 + log_normal(z) + sp.log_ndtr(a * z), valid=np.isfinite),
    "exponnorm": Family(_exponnorm),
    "gennorm": Family(_gennorm),
    "invgauss": by_side(
        lambda z, mu: -LOG_ROOT_2PI - 1.5 * log(z) - tails.invgauss_exponent(z, mu),
        POSITIVE,
        partial(tails.invgauss_tail, False),
        partial(tails.invgauss_tail, True),
        open=True,
        mean=lambda mu: mu,
        var=lambda mu: mu**3,
    ),
    "vonmises": Family(_vonmises, valid=lambda kappa: kappa >= 0),
}
