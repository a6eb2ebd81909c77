"""The discrete distributions of `scipy.stats`. `family.py` says what a row means.

A `logpmf` is what most likelihoods are made of, so it stays short. A `pmf` has a formula that costs more, and
keeps its digits also where both outcomes have large counts.
"""

from __future__ import annotations

from math import inf
from typing import Any

from ..._util.libraries import np
from ...ir.primitives.special import ufuncs as sp
from . import tails
from .densities import log_choose, log_gamma_density, log_multichoose, refined_log_beta_density, share
from .family import POSITIVE, UNIT, Family, by_side

exp, log, log1p = np.exp, np.log, np.log1p


def _probability(p: Any) -> Any:
    return (p >= 0) & (p <= 1)


def _count(n: Any) -> Any:
    return (n >= 0) & (n == np.floor(n))


def _up_to_two(k: Any, one: Any, two: Any) -> Any:
    """Choose the factor for a count of 0, 1 or 2.

    A mass with the factor p or p * p has derivatives at and near p = 0 that its logarithm cannot give.
    """
    return np.where(k == 0, 1, np.where(k == 1, one, two))


def _failures(k: Any, p: Any) -> Any:
    """Return (1 - p) ** k."""
    return np.where(p < 0.5, exp(k * log1p(-np.where(p < 0.5, p, 0))), (1 - p) ** k)


def _poisson(k: Any, mu: Any) -> Any:
    few = k <= 2
    return np.where(few, _up_to_two(k, mu, mu * mu / 2), 1) * exp(
        log_gamma_density(mu, np.where(few, 1, k + 1))
    )


def _binom(k: Any, n: Any, p: Any) -> Any:
    few = np.minimum(k, n - k)
    direct = _up_to_two(few, n, n * (n - 1) / 2) * p**k * _failures(n - k, p)
    return np.where(few <= 2, direct, exp(refined_log_beta_density(p, k + 1, n - k + 1)) / (n + 1))


def _nbinom(k: Any, n: Any, p: Any) -> Any:
    direct = _up_to_two(k, n * (1 - p), n * (n + 1) / 2 * (1 - p) ** 2) * p**n
    # The mass is this multiple of a beta density whose power of p is n itself.
    factor = n / (n + k) / (n + k + 1)
    return np.where(k <= 2, direct, factor * exp(refined_log_beta_density(p, n + 1, k + 1)))


def _geom_cdf(k: Any, p: Any) -> Any:
    return np.where(p < 0.5, -np.expm1(k * log1p(-np.where(p < 0.5, p, 0))), 1 - (1 - p) ** k)


DISCRETE = {
    "poisson": by_side(
        lambda k, mu: log_gamma_density(mu, k + 1, sp.xlogy),
        POSITIVE,
        lambda side, k, mu: tails.gamma_tail(-side, mu, k + 1),
        lambda side, k, mu: tails.log_gamma_tail(-side, mu, k + 1),
        valid=lambda mu: mu >= 0,
        pdf=_poisson,
        mean=lambda mu: mu,
        var=lambda mu: mu,
    ),
    "bernoulli": Family(
        lambda k, p: sp.xlogy(k, p) + sp.xlog1py(1 - k, -p),
        UNIT,
        valid=_probability,
        example=(0.5,),
        pdf=lambda k, p: np.where(k == 0, 1 - p, p),
        cdf=lambda k, p: 1 - p,
        sf=lambda k, p: p,
        mean=lambda p: p,
        var=lambda p: p * (1 - p),
        entropy=lambda p: sp.entr(p) - sp.xlog1py(1 - p, -p),
    ),
    "binom": by_side(
        lambda k, n, p: log_choose(n, k) + sp.xlogy(k, p) + sp.xlog1py(n - k, -p),
        lambda n, p: (0, n),
        lambda side, k, n, p: tails.beta_tail(k + 1, np.maximum(n - k, 1), p, -side),
        lambda side, k, n, p: tails.log_beta_tail(-side, p, k + 1, np.maximum(n - k, 1)),
        valid=lambda n, p: _count(n) & _probability(p),
        example=(1, 0.5),
        trials=True,
        pdf=_binom,
        mean=lambda n, p: n * p,
        var=lambda n, p: n * p * (1 - p),
    ),
    "nbinom": by_side(
        lambda k, n, p: log_multichoose(n, k) + n * log(p) + sp.xlog1py(k, -p),
        POSITIVE,
        lambda side, k, n, p: tails.beta_tail(n, k + 1, p, side),
        lambda side, k, n, p: tails.log_beta_tail(side, p, n, k + 1),
        valid=lambda n, p: (n > 0) & (p > 0) & (p <= 1),
        example=(1, 0.5),
        pdf=_nbinom,
        mean=lambda n, p: n * (1 - p) / p,
        var=lambda n, p: n * (1 - p) / p**2,
    ),
    "geom": Family(
        lambda k, p: sp.xlog1py(k - 1, -p) + log(p),
        (1, inf),
        valid=lambda p: (p > 0) & (p <= 1),
        example=(0.5,),
        pdf=lambda k, p: p * _failures(k - 1, p),
        cdf=_geom_cdf,
        sf=_failures,
        logsf=lambda k, p: k * log1p(-p),
        mean=lambda p: 1 / p,
        var=lambda p: (1 - p) / p**2,
    ),
    "betabinom": Family(
        lambda k, n, a, b: log_multichoose(a, k) + log_multichoose(b, n - k) - log_multichoose(a + b, n),
        lambda n, a, b: (0, n),
        valid=lambda n, a, b: _count(n) & (a > 0) & (b > 0),
        trials=True,
        mean=lambda n, a, b: n * share(a, b),
    ),
}
