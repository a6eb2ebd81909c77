"""The incomplete gamma and beta functions, Student's distribution, and their inverses.

Their derivatives by the shape parameters are integrals of those of the density. In u = log(x), or logit(x),
that density is smooth and log-concave, so one quadrature rule serves every order. The helpers take `on`,
either `_Nodes` or `_Arrays`, so that the rules and the quadrature share their formulas.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from . import elementwise as e
from .core import Node
from .elementwise import E, equal, exp, log, log1p, sign, square, where
from .special import Derivative, betaln, gammaln, logit, psi, row, ufuncs, xlog1py, xlogy, zeta

Order: TypeAlias = tuple[int, ...]

# A double-exponential rule for a function that decays on (0, inf).
_STEPS = np.arange(-29, 161) / 8
_PLACES = np.exp(_STEPS - np.exp(-_STEPS))
_WEIGHTS = _PLACES * (1 + np.exp(-_STEPS)) / 8
_LEAST_SHAPE = 1e-7  # a smaller one has a tail that outlasts the places


class _Nodes:
    exp, logaddexp, gammaln, betaln, psi, zeta = e.exp, e.logaddexp, gammaln, betaln, psi, zeta


class _Arrays:
    exp, logaddexp = np.exp, np.logaddexp
    gammaln, betaln, psi, zeta = ufuncs.gammaln, ufuncs.betaln, ufuncs.psi, ufuncs._zeta


def _polygamma(on: Any, n: int, a: Any) -> Any:
    return (-1.0) ** (n + 1) * math.factorial(n) * on.zeta(n + 1.0, a) if n else on.psi(a)


def _through_exp(order: Order, value: Any, slope: Callable[..., Any]) -> Any:
    """A mixed derivative of `value` = exp(g), where `slope(*order)` gives those of g. Leibniz's rule."""
    if not any(order):
        return value
    first = np.eye(len(order), dtype=int)[np.flatnonzero(order)[0]]
    rest = order - first
    terms = [
        float(math.prod(map(math.comb, rest, part)))
        * slope(*(first + part).tolist())
        * _through_exp(tuple(rest - part), value, slope)
        for part in itertools.product(*[range(n + 1) for n in rest])
    ]
    return sum(terms[1:], terms[0])


def _gamma_density(on: Any, order: Order, a: Any, u: Any) -> Any:
    density = on.exp(a * u - on.exp(u) - on.gammaln(a))
    return _through_exp(order, density, lambda i: u - on.psi(a) if i == 1 else -_polygamma(on, i - 1, a))


def _beta_density(on: Any, order: Order, a: Any, b: Any, u: Any) -> Any:
    left, right = -on.logaddexp(0, -u), -on.logaddexp(0, u)

    def slope(i: int, j: int) -> Any:
        found = _polygamma(on, i + j - 1, a + b)
        found = found if i and j else found - _polygamma(on, i + j - 1, a if i else b)
        return found + (left if i else right) if i + j == 1 else found

    return _through_exp(order, on.exp(a * left + b * right - on.betaln(a, b)), slope)


def _tail(density: Callable[..., Any], order: Order, step: Any, *args: Any) -> Any:
    """The integral up to u, the last argument. The whole is zero, so the tail on `step`'s side will do."""
    columns = [np.reshape(a, (-1, 1)) for a in (step, *args)]
    found = np.empty(np.size(step))
    for start in range(0, found.size, 256):
        scale, *shapes, u = (column[start : start + 256] for column in columns)
        needed = np.searchsorted(_PLACES, 400 / np.clip(np.min(shapes), _LEAST_SHAPE, 1))
        values = density(_Arrays, order, *shapes, u + scale * _PLACES[:needed])
        found[start : start + 256] = values @ _WEIGHTS[:needed]
    found = np.where(np.min(args[:-1], axis=0) < _LEAST_SHAPE, math.nan, found.reshape(np.shape(step)))
    return np.where(np.isinf(args[-1]), 0, -step * found)


def _gamma_tail(order: Order, a: Any, u: Any) -> Any:
    x = np.exp(u)
    step = np.where(x < a + 3, -1, 1) / (abs(a - x) + np.sqrt(x))
    return _tail(_gamma_density, order, step, a, u)


def _beta_tail(order: Order, a: Any, b: Any, u: Any) -> Any:
    x, rest = ufuncs.expit(u), ufuncs.expit(-u)
    step = np.where(x * (b + 3) < rest * (a + 3), -1, 1) / (
        abs(a * rest - b * x) + np.sqrt((a + b) * x * rest)
    )
    return _tail(_beta_density, order, step, a, b, u)


_gamma_by_shape: Derivative = Derivative(
    _gamma_tail,
    lambda t, y, a, u: t * _gamma_by_shape((y.params[0] + 1,), a, u),
    lambda t, y, a, u: t * _gamma_density(_Nodes, y.params, a, u),
    name="gammainc_derivative",
)
_beta_by_shape: Derivative = Derivative(
    _beta_tail,
    lambda t, y, a, b, u: t * _beta_by_shape((y.params[0] + 1, y.params[1]), a, b, u),
    lambda t, y, a, b, u: t * _beta_by_shape((y.params[0], y.params[1] + 1), a, b, u),
    lambda t, y, a, b, u: t * _beta_density(_Nodes, y.params, a, b, u),
    name="betainc_derivative",
)

#: Partial derivatives, by each argument.
_GAMMAINC: list[Callable[..., Node]] = [
    lambda a, x: _gamma_by_shape((1,), a, log(x)),
    lambda a, x: where(equal(x, math.inf), 0, exp(xlogy(a - 1, x) - x - gammaln(a))),
]
_BETAINC: list[Callable[..., Node]] = [
    lambda a, b, x: _beta_by_shape((1, 0), a, b, logit(x)),
    lambda a, b, x: _beta_by_shape((0, 1), a, b, logit(x)),
    lambda a, b, x: exp(xlogy(a - 1, x) + xlog1py(b - 1, -x) - betaln(a, b)),
]
_STDTR: list[Callable[..., Node]] = [
    lambda n, x: (
        -0.25 * sign(x) * _beta_by_shape((1, 0), 0.5 * n, 0.5, log(n / square(x)))
        - _STDTR[1](n, x) * x / (2 * n)
    ),
    lambda n, x: exp(-0.5 * (n + 1) * log1p(square(x) / n) - betaln(0.5 * n, 0.5)) / e.sqrt(n),
]


def _integral(name: str, partials: list[Callable[..., Node]], direction: int = 1) -> E:
    def rule(k: int, t: Node, y: Node, *args: Node) -> Node:
        return t * (direction * partials[k](*args))

    return row(name, *[functools.partial(rule, k) for k in range(len(partials))])


def _quantile(name: str, partials: list[Callable[..., Node]], direction: int = 1) -> E:
    """The inverse of an integral in its last argument."""

    def rule(k: int, t: Node, y: Node, *args: Node) -> Node:
        at = *args[:-1], y
        return t * ((direction if k == len(args) - 1 else -partials[k](*at)) / partials[-1](*at))

    return row(name, *[functools.partial(rule, k) for k in range(len(partials))])


gammainc, gammaincc = _integral("gammainc", _GAMMAINC), _integral("gammaincc", _GAMMAINC, -1)
gammaincinv, gammainccinv = _quantile("gammaincinv", _GAMMAINC), _quantile("gammainccinv", _GAMMAINC, -1)
betainc, betaincc = _integral("betainc", _BETAINC), _integral("betaincc", _BETAINC, -1)
betaincinv = _quantile("betaincinv", _BETAINC)
stdtr, stdtrit = _integral("stdtr", _STDTR), _quantile("stdtrit", _STDTR)
