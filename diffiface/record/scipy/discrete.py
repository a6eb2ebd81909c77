"""The discrete distributions of `scipy.stats`. `family.py` says what a row means."""

from __future__ import annotations

from math import inf
from typing import Any

from numpy import log, log1p

from ...ir.special import ufuncs as sp
from ...libraries import np
from .family import POSITIVE, UNIT, Family


def _log_choose(n: Any, k: Any) -> Any:
    return sp.gammaln(n + 1) - (sp.gammaln(k + 1) + sp.gammaln(n - k + 1))


def _probability(p: Any) -> Any:
    return (p >= 0) & (p <= 1)


def _count(n: Any) -> Any:
    return (n >= 0) & (n == np.floor(n))


DISCRETE = {
    "poisson": Family(
        lambda k, mu: sp.xlogy(k, mu) - sp.gammaln(k + 1) - mu,
        POSITIVE,
        valid=lambda mu: mu >= 0,
        cdf=lambda k, mu: sp.gammaincc(k + 1, mu),
        sf=lambda k, mu: sp.gammainc(k + 1, mu),
        mean=lambda mu: mu,
        var=lambda mu: mu,
    ),
    "bernoulli": Family(
        lambda k, p: sp.xlogy(k, p) + sp.xlog1py(1 - k, -p),
        UNIT,
        valid=_probability,
        example=(0.5,),
        cdf=lambda k, p: 1 - p,
        sf=lambda k, p: p,
        mean=lambda p: p,
        var=lambda p: p * (1 - p),
        entropy=lambda p: sp.entr(p) + sp.entr(1 - p),
    ),
    "binom": Family(
        lambda k, n, p: _log_choose(n, k) + sp.xlogy(k, p) + sp.xlog1py(n - k, -p),
        lambda n, p: (0, n),
        valid=lambda n, p: _count(n) & _probability(p),
        example=(1, 0.5),
        trials=True,
        cdf=lambda k, n, p: sp.betaincc(k + 1, np.maximum(n - k, 1), p),
        sf=lambda k, n, p: sp.betainc(k + 1, np.maximum(n - k, 1), p),
        mean=lambda n, p: n * p,
        var=lambda n, p: n * p * (1 - p),
    ),
    "nbinom": Family(
        lambda k, n, p: _log_choose(n + k - 1, k) + n * log(p) + sp.xlog1py(k, -p),
        POSITIVE,
        valid=lambda n, p: (n > 0) & (p > 0) & (p <= 1),
        example=(1, 0.5),
        cdf=lambda k, n, p: sp.betainc(n, k + 1, p),
        sf=lambda k, n, p: sp.betaincc(n, k + 1, p),
        mean=lambda n, p: n * (1 - p) / p,
        var=lambda n, p: n * (1 - p) / p**2,
    ),
    "geom": Family(
        lambda k, p: sp.xlog1py(k - 1, -p) + log(p),
        (1, inf),
        valid=lambda p: (p > 0) & (p <= 1),
        example=(0.5,),
        logsf=lambda k, p: k * log1p(-p),
        mean=lambda p: 1 / p,
        var=lambda p: (1 - p) / p**2,
    ),
    "betabinom": Family(
        lambda k, n, a, b: _log_choose(n, k) + sp.betaln(k + a, n - k + b) - sp.betaln(a, b),
        lambda n, a, b: (0, n),
        valid=lambda n, a, b: _count(n) & (a > 0) & (b > 0),
        trials=True,
        mean=lambda n, a, b: n * a / (a + b),
    ),
}
