"""The logarithms of tail probabilities, also where a probability rounds to one or underflows.

An argument `side` is 1 for the lower tail and -1 for the upper.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from math import inf
from typing import Any

from ..._util.libraries import np
from ...ir.primitives import distributions
from ...ir.primitives.densities import LOG_ROOT_2PI
from ...ir.primitives.special import ufuncs as sp
from .densities import (
    LOG_2,
    log_gamma_density,
    log_t_density,
    polynomial,
    refined_log_beta_density,
    t_exponent,
)
from .special import broadcasting, held

#: Below this probability a tail is so nearly exponential that a few Gauss-Laguerre nodes integrate it.
_FAR = 1e-30
_ROOT_2 = math.sqrt(2)
beta_tail = broadcasting(distributions.beta_tail)
_with_value = broadcasting(distributions.with_value)
_beta_quantile = broadcasting(distributions.beta_quantile)


def log_probability(own: Any, other: Any) -> Any:
    """Return the logarithm of a probability, given it and its complement."""
    large = own > 0.5
    return np.where(large, np.log1p(-np.where(large, other, 0)), np.log(np.where(large, 1, own)))


def log1mexp(x: Any, log_x: Any) -> Any:
    """Return log(1 - exp(-x)), given also the logarithm of x, which may have underflowed."""
    small = x < 0.1
    near = np.where(small, x, 0)
    series = near * (near * polynomial(near * near, (1 / 24, -1 / 2880, 1 / 181440, -1 / 9676800)) - 0.5)
    return np.where(small, log_x + series, np.log1p(-np.exp(-np.where(small, 1, x))))


def _from_smaller(own: Any, tail: Any, logarithm: Any, take_log: bool) -> Any:
    """Return a tail or its logarithm from those of the smaller tail, which it is where `own` holds."""
    if take_log:
        return np.where(own, logarithm, np.log1p(-np.where(own, 0, tail)))
    return np.where(own, tail, 1 - tail)


@functools.cache
def _laguerre() -> tuple[Any, Any]:
    places, weights = np.polynomial.laguerre.laggauss(10)
    return places, weights * np.exp(places)


def _log_integral(far: Any, rate: Any, integrand: Callable[..., Any], *args: Any) -> Any:
    """Return the logarithm of the integral of `integrand(s, *args)` from 0 on, where `far` holds.

    The integrand must fall off about as exp(-rate s), towards negative s if the rate is negative.
    """
    places, weights = _laguerre()
    step = 1 / np.where(far, held(rate), 1e200)  # the integral does not depend on it
    values = integrand(step[..., None] * places, *[a[..., None] for a in args])
    return np.log(np.where(far, np.sum(values * weights, axis=-1), 1)) + np.log(abs(step))


def gamma_tail(side: int, z: Any, a: Any) -> Any:
    return sp.gammainc(a, z) if side > 0 else sp.gammaincc(a, z)


def log_gamma_tail(side: int, z: Any, a: Any) -> Any:
    own = gamma_tail(side, z, a)
    far = (own < _FAR) & (z > 0) & (z < inf) & (side * (a - z) > 7 * np.sqrt(z))
    x = np.where(far, z, 1)
    integral = _log_integral(far, x - a, lambda s, x, a: np.exp(a * s - x * np.expm1(s)), x, a)
    near = log_probability(np.where(far, 0.5, own), gamma_tail(-side, z, a))
    return np.where(far, log_gamma_density(x, a) + np.log(x) + integral, near)


def mirror_beta(mirrored: Any, side: Any, x: Any, a: Any, b: Any) -> tuple[Any, Any, Any, Any]:
    """Return the arguments of `beta_tail`. Where `mirrored` holds, x is the distance from the upper end."""
    return np.where(mirrored, b, a), np.where(mirrored, a, b), x, np.where(mirrored, -side, side) * 1.0


def log_mirrored_beta_tail(a: Any, b: Any, z: Any, side: Any) -> Any:
    """Return the logarithm of `beta_tail`, for z <= 1/2."""

    def integrand(s: Any, x: Any, a: Any, b: Any) -> Any:
        return np.exp(a * s - (a + b) * np.log1p(x * np.expm1(s)))

    own, rate = beta_tail(a, b, z, side), (a + b) * z - a
    far = (own < _FAR) & (z > 0) & (-side * rate > 5 * np.sqrt((a + b) * z))
    x = np.where(far, z, 0.5)
    density = refined_log_beta_density(x, a, b) + np.log(x) + np.log1p(-x)
    near = log_probability(np.where(far, 0.5, own), beta_tail(a, b, z, -side))
    return np.where(far, density + _log_integral(far, rate, integrand, x, a, b), near)


def log_beta_tail(side: int, z: Any, a: Any, b: Any) -> Any:
    return log_mirrored_beta_tail(*mirror_beta(z > 0.5, side, np.where(z > 0.5, 1 - z, z), a, b))


def beta_quantile(side: int, q: Any, a: Any, b: Any) -> Any:
    # The slopes are found from the result, so that must be the distance from the nearer end.
    mirrored = side * q > side * beta_tail(held(a), held(b), 0.5, side)
    distance = _beta_quantile(*mirror_beta(mirrored, side, q, a, b))
    return np.where(mirrored, 1 - distance, distance)


def log_t_cdf(z: Any, df: Any) -> Any:
    def integrand(s: Any, share: Any, c: Any) -> Any:
        return np.exp(s - 0.5 * t_exponent(share * np.expm1(2 * s), c))

    smaller, c = sp.stdtr(df, np.where(z > 0, -z, z)), 1 / df
    far = (smaller < _FAR) & (z < 0) & (df > 0.5)  # with fewer degrees of freedom nothing underflows
    x = np.where(far, -z, 1)
    share = 1 / (c + np.square(1 / x))
    integral = _log_integral(far, (1 + c) * share - 1, integrand, share, c)
    near = log_probability(np.where(z > 0, 1, np.where(far, 0.5, smaller)), smaller)
    return np.where(far, log_t_density(x, df) + np.log(x) + integral, near)


def _leftwards(a: Any, b: Any) -> tuple[Any, Any]:
    """Mirror an interval that lies right of zero, since the normal cdf has its digits on the left."""
    return np.where(a > 0, -b, a), np.where(a > 0, -a, b)


def _log_ndtr(z: Any) -> Any:
    """Return `log_ndtr`, flat at the infinities."""
    infinite = np.isinf(z)
    return np.where(infinite, np.where(z > 0, 0, -inf), sp.log_ndtr(np.where(infinite, 0, z)))


def log_normal_mass(a: Any, b: Any) -> Any:
    """Return the logarithm of the normal probability between a and b. Either may be infinite."""
    low, high = _leftwards(a, b)
    below, up_to = _log_ndtr(low), _log_ndtr(high)
    # Near zero the cdf has no digits to spare for a short interval, but erf has.
    central = (low > -1) & (high < 1)
    short = sp.erf(np.where(central, high, 1) / _ROOT_2) - sp.erf(np.where(central, low, 0) / _ROOT_2)
    wide = up_to + np.log(-np.expm1(np.where(central, -1, below - up_to)))
    return np.where(central, np.log(short / 2), wide)


def truncnorm_tail(take_log: bool, side: int, z: Any, a: Any, b: Any) -> Any:
    total = log_normal_mass(a, b)
    unit = held(total)
    lower = log_normal_mass(held(a), held(z)) < unit - LOG_2
    ends = np.where(lower, a, z), np.where(lower, z, b)
    part = log_normal_mass(*ends)
    # Next to an end the second derivatives of exp(part) cancel, and the value of the difference does.
    below, up_to = (np.exp(_log_ndtr(end) - unit) for end in _leftwards(*ends))
    smaller = _with_value(up_to - below, np.exp(held(part) - unit)) * np.exp(unit - total)
    return _from_smaller(lower == (side > 0), smaller, part - total, take_log)


def invgauss_exponent(z: Any, mu: Any) -> Any:
    """Return (z / mu - 1) ** 2 / (2 z). Its derivatives cancel in that form, and its value in the other."""
    excess = z / mu - 1
    return _with_value(0.5 * ((z / mu - 2) / mu + 1 / z), 0.5 * excess * (excess / z))


def invgauss_tail(take_log: bool, side: int, z: Any, mu: Any) -> Any:
    """Each tail is a normal density times the sum or the difference of the Mills ratios at p and p + gap."""

    def difference(s: Any, p: Any, gap: Any) -> Any:
        return -np.exp(-s * (p + 0.5 * s)) * np.expm1(-gap * s)

    root = np.sqrt(z)
    p, gap = root / mu - 1 / root, 2 / root
    lower, far = p < -0.5, (p > 12) & (gap < 0.1 * p)
    sign = np.where(lower, -1.0, 1.0)
    ratios = sp.erfcx(sign * p / _ROOT_2) - sign * sp.erfcx((root / mu + 1 / root) / _ROOT_2)
    integral = _log_integral(far, p, difference, p, gap) - LOG_ROOT_2PI
    smaller = np.where(far, integral, np.log(np.where(far, 1, ratios / 2))) - invgauss_exponent(z, mu)
    return _from_smaller(lower == (side > 0), np.exp(smaller), smaller, take_log)
