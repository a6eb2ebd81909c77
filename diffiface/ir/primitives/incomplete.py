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

from ..core import Node
from . import densities
from . import elementwise as e
from .elementwise import E, equal, exp, log, where
from .special import (
    Derivative,
    betaln,
    gammaln,
    logit,
    polygamma,
    polygamma_difference,
    polygamma_difference_values,
    polygamma_values,
    row,
    ufuncs,
    xlog1py,
    xlogy,
)

Order: TypeAlias = tuple[int, ...]

# A double-exponential rule for a function that decays on (0, inf).
_STEPS = np.arange(-29, 161) / 8
_PLACES = np.exp(_STEPS - np.exp(-_STEPS))
_WEIGHTS = _PLACES * (1 + np.exp(-_STEPS)) / 8
_LEAST_SHAPE = 1e-7  # a smaller one has a tail that outlasts the places
_SMALL_SHAPE = 0.1


class _Nodes:
    exp, logaddexp, gammaln, betaln = e.exp, e.logaddexp, gammaln, betaln
    polygamma, polygamma_difference = staticmethod(polygamma), staticmethod(polygamma_difference)
    gamma_refined, beta_refined = densities.gamma_refined, densities.beta_refined


class _Arrays:
    exp, logaddexp = np.exp, np.logaddexp
    gammaln, betaln, polygamma = ufuncs.gammaln, ufuncs.betaln, staticmethod(polygamma_values)
    gamma_refined = staticmethod(densities.gamma_refined.function)
    beta_refined = staticmethod(densities.beta_refined.function)

    @staticmethod
    def polygamma_difference(order: int, a: Any, step: Any) -> Any:
        rough = polygamma_values(order, a + step) - polygamma_values(order, a)
        return polygamma_difference_values(order, a, step, rough)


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


def _gamma_slope(on: Any, a: Any, u: Any, order: int) -> Any:
    """A derivative of the log of the density by the shape."""
    return u - on.polygamma(0, a) if order == 1 else -on.polygamma(order - 1, a)


def _gamma_density(on: Any, order: Order, a: Any, u: Any) -> Any:
    x = on.exp(u)
    density = on.exp(on.gamma_refined(a * u - x - on.gammaln(a), a, x, u))
    return _through_exp(order, density, functools.partial(_gamma_slope, on, a, u))


def _beta_density(on: Any, order: Order, a: Any, b: Any, u: Any) -> Any:
    left, right = -on.logaddexp(0, -u), -on.logaddexp(0, u)

    def slope(i: int, j: int) -> Any:
        if i and j:
            return on.polygamma(i + j - 1, a + b)
        found = on.polygamma_difference(i + j - 1, *((a, b) if i else (b, a)))
        return found + (left if i else right) if i + j == 1 else found

    rough = a * left + b * right - on.betaln(a, b)
    return _through_exp(order, on.exp(on.beta_refined(rough, a, b, left, right, left + right)), slope)


def _student_density(on: Any, order: Order, n: Any, u: Any) -> Any:
    """The density of u = log(t), which only the quadrature needs."""
    slope = functools.cache(lambda k: densities.student_from_log(k, n, u))
    return _through_exp(order, on.exp(slope(0) + u), slope)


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
    lower = x < a + 3
    # A small shape has a long lower tail, over which the integrand cancels. So that of the next shape is
    # taken, along with P(a, x) - P(a + 1, x), which is known in closed form.
    raised = lower & (a > 0) & (a < _SMALL_SHAPE) & np.isfinite(u)
    shape = a + raised
    found = _tail(_gamma_density, order, np.where(lower, -1, 1) / (abs(shape - x) + np.sqrt(x)), shape, u)
    if not raised.any():
        return found
    gap = np.exp(a * u - x - ufuncs.gammaln(a + 1))
    gap = _through_exp(order, gap, functools.partial(_gamma_slope, _Arrays, a + 1, u))
    return np.where(raised, found + gap, found)


def _beta_tail(order: Order, a: Any, b: Any, u: Any) -> Any:
    x, rest = ufuncs.expit(u), ufuncs.expit(-u)
    lower = x * (b + 3) < rest * (a + 3)
    # As for the gamma function, but only the derivatives by the small shape alone cancel.
    own, other = np.where(lower, a, b), np.where(lower, b, a)
    alone = np.where(lower, order[1], order[0]) == 0
    raised = alone & (own > 0) & (own < _SMALL_SHAPE) & (other >= _SMALL_SHAPE) & np.isfinite(u)
    a, b = a + (raised & lower), b + (raised & ~lower)
    step = np.where(lower, -1, 1) / (abs(a * rest - b * x) + np.sqrt((a + b) * x * rest))
    found = _tail(_beta_density, order, step, a, b, u)
    if not raised.any():
        return found
    near, far = (-np.logaddexp(0, np.where(lower, -side, side)) for side in (u, -u))
    gap = np.exp(own * near + other * far) * ufuncs.poch(other, own) * ufuncs.rgamma(own + 1)

    def slope(k: int) -> Any:
        return polygamma_values(k - 1, own + other) - polygamma_values(k - 1, own + 1) + (k == 1) * near

    return np.where(raised, found + np.where(lower, 1, -1) * _through_exp((sum(order),), gap, slope), found)


def _student_tail(order: Order, n: Any, x: Any) -> Any:
    u = np.log(abs(x))
    share, rest = ufuncs.expit(2 * u - np.log(n)), ufuncs.expit(np.log(n) - 2 * u)
    step = np.where(x * x * (n + 6) < 7 * n, -1, 1) / (
        abs(n * share - rest) + np.sqrt(2 * (n + 1) * share * rest)
    )
    return np.sign(x) * _tail(_student_density, order, step, n, u)


def _student_by_order(order: Order, n: Node, x: Node) -> Node:
    """The density of Student's distribution, or a derivative of it by n."""
    found: Node = _through_exp(order, exp(densities.student(0, n, x)), lambda k: densities.student(k, n, x))
    return found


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
_student_by_shape: Derivative = Derivative(
    _student_tail,
    lambda t, y, n, x: t * _student_by_shape((y.params[0] + 1,), n, x),
    lambda t, y, n, x: t * _student_by_order(y.params, n, x),
    name="stdtr_derivative",
)


def _gamma_by_x(a: Node, x: Node) -> Node:
    rough = xlogy(a - 1, x) - x - gammaln(a)
    return where(equal(x, math.inf), 0, exp(densities.gamma_refined(rough, a, x, 0)))


def _beta_by_x(a: Node, b: Node, x: Node) -> Node:
    rough = xlogy(a - 1, x) + xlog1py(b - 1, -x) - betaln(a, b)
    inner = e.stop_gradient(x)
    return exp(densities.beta_refined(rough, a, b, log(inner), e.log1p(-inner), 0))


#: Partial derivatives, by each argument.
_GAMMAINC: list[Callable[..., Node]] = [
    lambda a, x: _gamma_by_shape((1,), a, log(x)),
    _gamma_by_x,
]
_BETAINC: list[Callable[..., Node]] = [
    lambda a, b, x: _beta_by_shape((1, 0), a, b, logit(x)),
    lambda a, b, x: _beta_by_shape((0, 1), a, b, logit(x)),
    _beta_by_x,
]
_STDTR: list[Callable[..., Node]] = [
    lambda n, x: _student_by_shape((1,), n, x),
    lambda n, x: _student_by_order((0,), n, x),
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
