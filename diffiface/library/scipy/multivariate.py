"""The multivariate normal, Dirichlet and multinomial distributions of `scipy.stats`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ..._util.libraries import np, signature, tolerant
from ...ir.primitives.special import ufuncs as sp
from ...trace import invoke
from ...trace.dispatch import implements_method
from ...trace.recording import Undefined, Unsupported
from ...trace.values import holds_tracers, lift_all, static, values_of
from ..numpy.elementwise import as_doubles
from .densities import log_beta, log_choose
from .special import held

stats = tolerant("scipy.stats")
_LOG_2PI = math.log(2 * math.pi)
_EPS = float(np.finfo(float).eps)


def _doubles(*values: Any) -> list[Any]:
    return list(map(as_doubles, lift_all(*values)))


def _densities(kind: type, log_name: str) -> Callable[[Callable[..., Any]], None]:
    """Define a log density and the density, for this very class: a subclass may compute anything."""

    def register(logarithm: Callable[..., Any]) -> None:
        def checked(self: Any, *args: Any, **options: Any) -> Any:
            if type(self) is not kind:
                raise Undefined(f"the distribution {type(self).__name__}")
            return logarithm(self, *args, **options)

        implements_method(kind, log_name)(checked)
        implements_method(kind, log_name[3:])(lambda *args, **options: np.exp(checked(*args, **options)))

    return register


def _matrix(cov: Any, dim: int) -> Any:
    return cov if cov.ndim == 2 else cov * np.eye(dim)


def _whitening(cov: Any, plain: Any) -> tuple[Any, Any]:
    """A matrix W with W W' = inv(cov), and log(det(cov)). `plain` is SciPy's frozen distribution."""
    if plain.cov_object.rank < plain.dim:
        raise Unsupported("a singular covariance")
    if not holds_tracers(cov):
        return plain.cov_object.whiten(np.eye(plain.dim)), plain.cov_object.log_pdet
    cov = _matrix(_doubles(cov)[0], plain.dim)
    spectrum = np.linalg.eigvalsh(held(cov))
    bool(spectrum[0] > 1e6 * _EPS * spectrum[-1])  # guards that SciPy finds it positive definite
    factor = np.linalg.cholesky(cov)
    return np.linalg.inv(factor).T, 2 * np.sum(np.log(np.diagonal(factor)))


def _normal_logpdf(x: Any, mean: Any, whitening: Any, log_det: Any) -> Any:
    x, mean, whitening = _doubles(x, mean, whitening)
    dim = len(whitening)
    x = x.reshape(-1, 1) if dim == 1 and x.ndim < 2 else np.atleast_1d(x)
    distances = np.sum(np.square((x - mean.reshape(-1)) @ whitening), axis=-1)
    return np.squeeze(-0.5 * (dim * _LOG_2PI + log_det + distances))


class _Frozen:
    """A frozen distribution with traced parameters. What is not defined here needs them plain."""

    def __init__(self, distribution: Any, *args: Any, **options: Any) -> None:
        self._distribution, self._args, self._options = distribution, args, options
        self._plain = distribution(*values_of(args), **values_of(options))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in ("pdf", "logpdf", "pmf", "logpmf") and hasattr(self._plain, name):
            given = signature(self._distribution).bind(*self._args, **self._options).arguments
            given.pop("seed", None)  # which only concerns random draws
            return lambda x: invoke(getattr(self._distribution, name), x, **given)
        return getattr(self._distribution(*static(self._args), **static(self._options)), name)


class _FrozenNormal(_Frozen):
    def __init__(self, distribution: Any, mean: Any = None, cov: Any = 1, *args: Any, **options: Any) -> None:
        super().__init__(distribution, mean, cov, *args, **options)
        plain = self._plain
        self._whitening = _whitening(cov, plain)
        self.dim = plain.dim
        self.mean = _doubles(mean)[0].reshape(-1) if holds_tracers(mean) else plain.mean
        self.cov = _matrix(_doubles(cov)[0], plain.dim) if holds_tracers(cov) else plain.cov

    def logpdf(self, x: Any) -> Any:
        self._plain.logpdf(values_of(x))  # raises for a wrong shape
        return _normal_logpdf(x, self.mean, *self._whitening)[()]

    def pdf(self, x: Any) -> Any:
        return np.exp(self.logpdf(x))

    def entropy(self) -> Any:
        return 0.5 * (self.dim * (_LOG_2PI + 1) + self._whitening[1])


def _freezes(distribution: Any, frozen: type[_Frozen]) -> None:
    @implements_method(type(distribution), "__call__", exact=True)
    def freeze(self: Any, *args: Any, **options: Any) -> Any:
        if type(self) is not type(distribution):
            raise Undefined(f"the distribution {type(self).__name__}")
        return frozen(self, *args, **options)


_freezes(stats.multivariate_normal, _FrozenNormal)
_freezes(stats.dirichlet, _Frozen)
_freezes(stats.multinomial, _Frozen)


@_densities(type(stats.multivariate_normal), "logpdf")
def normal(self: Any, x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Any:
    return _FrozenNormal(self, mean, cov, allow_singular).logpdf(x)


@_densities(type(stats.multivariate_normal()), "logpdf")
def frozen_normal(self: Any, x: Any) -> Any:
    return _normal_logpdf(x, self.mean, *_whitening(None, self))


@_densities(type(stats.dirichlet), "logpdf")
def dirichlet(self: Any, x: Any, alpha: Any) -> Any:
    x, alpha = _doubles(x, alpha)
    if len(x) != len(alpha):
        x = np.concatenate([x, 1 - np.sum(x, axis=0, keepdims=True)])
    powers = (alpha - 1).reshape(-1, *[1] * (x.ndim - 1))
    allowed = (x <= 1) & ((x > 0) | ((x == 0) & (powers >= 0))) & (abs(np.sum(x, axis=0) - 1) <= 1e-9)
    bool(np.all(allowed) & np.all(alpha > 0))  # guards that SciPy does not raise
    # As a product of beta functions the constant does not cancel where one parameter outweighs the rest.
    constant = np.sum(log_beta(np.cumsum(alpha)[:-1], alpha[1:]))
    return np.squeeze(np.sum(sp.xlogy(powers, x), axis=0) - constant)


@_densities(type(stats.multinomial), "logpmf")
def multinomial(self: Any, x: Any, n: Any, p: Any) -> Any:
    tolerance = 10 * np.finfo(np.result_type(np.asarray(values_of(p)), np.float32)).eps
    x, n, p = _doubles(x, n, p)
    if x.active or n.active:
        raise Unsupported("counts that depend on x")
    if np.any(abs(1 - np.sum(p, axis=-1)) > tolerance):
        # What SciPy does about that depends on its version.
        raise Unsupported("probabilities that do not sum to one")
    n, valid = np.trunc(n), np.all((p >= 0) & (p <= 1), axis=-1) & (n > -1)
    inside = np.all((x >= 0) & (x == np.floor(x)), axis=-1) & (np.sum(x, axis=-1) == n)
    x, p = np.where(inside[..., None], x, 0), np.where(valid[..., None], p, 0.5)
    found = np.sum(sp.xlogy(x, p) + log_choose(np.cumsum(x, axis=-1), x), axis=-1)
    return np.where(valid, np.where(inside, found, -math.inf), math.nan)
