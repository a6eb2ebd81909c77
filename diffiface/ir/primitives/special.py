"""SciPy's special functions, as elementwise primitives.

Their rules are written in primitives that have rules too, so they have derivatives of every order.

The rule for the order of a zeta function is missing. Whoever builds one checks that the order carries no
derivative.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._util.libraries import lazy_module, tolerant
from ..core import Node, Operand
from .elementwise import (
    E,
    Rule,
    absolute,
    cosine,
    equal,
    exp,
    expm1,
    hypot,
    log,
    log1p,
    square,
    stop_gradient,
    where,
)

_ROOT_PI, _ROOT_2 = math.sqrt(math.pi), math.sqrt(2)


def _ufunc(name: str) -> object:
    """Find the ufunc behind one of SciPy's functions, or failing that the function itself.

    `zeta` only wraps a private ufunc, and so do many others when SCIPY_ARRAY_API is set. Without that ufunc
    the primitive still has its values, but a traced value that is given to the wrapper may be refused.
    """
    public = getattr(tolerant("scipy.special"), name.lstrip("_"))
    if isinstance(public, np.ufunc):
        return public
    return getattr(sys.modules.get("scipy.special._ufuncs"), name, public)


ufuncs = lazy_module("ufuncs", _ufunc)


def row(name: str, *rules: Rule, expansion: Callable[..., Node] | None = None) -> E:
    return E(getattr(ufuncs, name), *rules, name=name, expansion=expansion)


def output(name: str, k: int, *rules: Rule) -> E:
    """Make the primitive for one result of a ufunc that has several."""
    return E(lambda *args: getattr(ufuncs, name)(*args)[k], *rules, name=f"{name}_{k}")


class Derivative(E):
    """All the derivatives of one function. `params` is the order, which `function` takes first."""

    def __call__(self, order: Any, *args: Any) -> Node:
        node = super().__call__(*args)
        return Node(self, node.args, order, node.shape, node.dtype)

    def evaluator(self, node: Node) -> Callable[..., Any]:
        function, order, dtype = self.function, node.params, node.dtype
        return lambda *args: np.asarray(function(order, *[np.asarray(a, float) for a in args]), dtype)[()]


def _ratio(a: Node, b: Node) -> Node:
    """a / b, with 0 / 0 = 0."""
    return a / where(equal(a, 0) & equal(b, 0), 1, b)


def polynomial(x: Node, coefficients: Sequence[Operand]) -> Node:
    """Evaluate a polynomial, given at least two coefficients with the lowest order first."""
    total = x * coefficients[-1] + coefficients[-2]
    for coefficient in coefficients[-3::-1]:
        total = total * x + coefficient
    return total


def _times_log(logarithm: E) -> Callable[[Node, Node], Node]:
    return lambda a, b: a * logarithm(where(equal(a, 0) & equal(b, b), 1, b))


logit = row("logit", lambda t, y, p: t / (p * (1 - p)))
xlogy = row(
    "xlogy", lambda t, y, a, b: t * log(b), lambda t, y, a, b: t * _ratio(a, b), expansion=_times_log(log)
)
xlog1py = row(
    "xlog1py",
    lambda t, y, a, b: t * log1p(b),
    lambda t, y, a, b: t * _ratio(a, 1 + b),
    expansion=_times_log(log1p),
)
entr = row(
    "entr", lambda t, y, a: -t * (1 + log(a)), expansion=lambda a: where(a < 0, -math.inf, -xlogy(a, a))
)
rel_entr = row("rel_entr", lambda t, y, a, b: t * (1 + log(a / b)), lambda t, y, a, b: -t * _ratio(a, b))
kl_div = row("kl_div", lambda t, y, a, b: t * log(a / b), lambda t, y, a, b: t * (1 - _ratio(a, b)))
exp1 = row("exp1", lambda t, y, a: -t * (exp(-a) / a))
expi = row("expi", lambda t, y, a: t * (exp(a) / a))
expn: E = row(
    "expn", None, lambda t, y, n, a: -t * where(n < 1, y * (1 + 1 / a), expn(where(n < 1, 0, n - 1), a))
)
wrightomega = row("wrightomega", lambda t, y, a: t * (y / (1 + y)))
exprel = row("exprel", lambda t, y, a: t * _exprel_derivative(1, a))
_exprel_derivative: Derivative = Derivative(
    lambda m, a: np.where(a == -math.inf, 0, ufuncs.hyp1f1(m + 1, m + 2, np.clip(a, -1e150, 1e3)) / (m + 1)),
    lambda t, y, a: t * _exprel_derivative(y.params + 1, a),
    name="exprel_derivative",
)


def _expm1_over(order: int, c: Any, x: Any) -> Any:
    z = np.where(c == 0, 0, c * x)
    if order:
        near = x ** (order + 1) * _exprel_derivative.function(order, z)
    else:
        near = np.where(abs(z) < 1e-17, x, np.expm1(z) / c)
    return np.where(z < -800, math.factorial(order) / (-c) ** (order + 1), near)


class _Expm1Over(Derivative):
    def expand(self, node: Node) -> Node | None:
        c, x = node.args
        return None if node.params else where(equal(c, 0) | (absolute(c * x) < 1e-17), x, expm1(c * x) / c)


#: expm1(c x) / c, which is smooth through c = 0, and its derivatives by c.
expm1_over: Derivative = _Expm1Over(
    _expm1_over,
    lambda t, y, c, x: t * expm1_over(y.params + 1, c, x),
    lambda t, y, c, x: t * math.prod([x] * y.params, start=exp(c * x)),
    name="expm1_over",
)


def _excess(delta: Node, r: Node) -> Node:
    """hypot(delta, r) - delta, without the cancellation."""
    return r * _ratio(r, hypot(delta, r) + delta)


def _cubed(a: Node) -> Node:
    return a * square(a)


pseudo_huber = row(
    "pseudo_huber",
    lambda t, y, d, r: where(d < 0, 0, t * (_excess(d, r) * _ratio(_excess(d, r), hypot(d, r)))),
    lambda t, y, d, r: where(d < 0, 0, t * _pseudo_huber_slope(d, r)),
    expansion=lambda d, r: where(d < 0, math.inf, d * _excess(d, r)),
)
_pseudo_huber_slope: E = E(
    lambda d, r: d * cosine.function(r, d, np.hypot(d, r)),
    lambda t, y, d, r: t * _cubed(cosine(r, d, hypot(d, r))),
    lambda t, y, d, r: t * _cubed(cosine(d, r, hypot(d, r))),
    name="pseudo_huber_slope",
    expansion=lambda d, r: d * cosine(r, d, hypot(d, r)),
)

# The error function


def _erfcx_derivatives(order: int, x: Any) -> Any:
    before, near = -1 / _ROOT_PI, ufuncs.erfcx(x)
    for m in range(order):
        before, near = near, 2 * x * near + 2 * max(m, 1) * before
    # The recurrence cancels for large x, where the asymptotic series converges to the last digit.
    terms = [(-1) ** n * math.gamma(n + 0.5) * math.perm(2 * n + order, order) / math.pi for n in range(30)]
    large = np.maximum(x, 8)
    return np.where(x > 8, np.polyval(terms[::-1], large**-2) / large * (-1 / large) ** order, near)


def _dawsn_slope(a: Node, y: Node) -> Node:
    # 1 - 2 a y cancels for large a, where the asymptotic series converges to the last digit.
    far = absolute(a) > 8
    inverse = square(1 / where(far, a, 8))
    terms = [-math.gamma(n + 1.5) / _ROOT_PI for n in range(22)]
    return where(far, inverse * polynomial(inverse, terms), 1 - 2 * where(far, 0, a) * y)


def _inverse_mills_slope(a: Node, y: Node) -> Node:
    # a + y cancels in the left tail. The series there solves y' = -y (a + y) in powers of 1 / a.
    terms = [1]
    for n in range(9):
        terms.append(-(2 * n + 1) * terms[n] - sum(p * q for p, q in zip(terms, terms[::-1])))
    far = a < -20
    series = polynomial(square(1 / where(far, a, -20)), [-1, *[(2 * n + 1) * c for n, c in enumerate(terms)]])
    return where(far, series, -y * where(equal(y, 0), 0, a + y))


erf = row("erf", lambda t, y, a: t * (2 / _ROOT_PI * exp(-square(a))))
erfc = row("erfc", lambda t, y, a: t * (-2 / _ROOT_PI * exp(-square(a))))
erfi = row("erfi", lambda t, y, a: t * (2 / _ROOT_PI * exp(square(a))))
erfinv = row("erfinv", lambda t, y, a: t * (_ROOT_PI / 2 * exp(square(y))))
erfcinv = row("erfcinv", lambda t, y, a: t * (-_ROOT_PI / 2 * exp(square(y))))
erfcx = row("erfcx", lambda t, y, a: t * _erfcx_derivative(1, a))
_erfcx_derivative: Derivative = Derivative(
    _erfcx_derivatives, lambda t, y, a: t * _erfcx_derivative(y.params + 1, a), name="erfcx_derivative"
)
dawsn = row("dawsn", lambda t, y, a: t * _dawsn_slope(a, y))
ndtr = row(
    "ndtr",
    lambda t, y, a: t * (exp(-0.5 * square(a)) / (_ROOT_2 * _ROOT_PI)),
    expansion=lambda a: 0.5 * erfc(a * -math.sqrt(0.5)),
)
ndtri = row("ndtri", lambda t, y, a: t * (_ROOT_2 * _ROOT_PI * exp(0.5 * square(y))))
log_ndtr = row("log_ndtr", lambda t, y, a: t * _inverse_mills(a))
# The normal density over its integral. Both vanish in the left tail, and the ratio does not.
_inverse_mills: E = E(
    lambda a: _ROOT_2 / _ROOT_PI / ufuncs.erfcx(a / -_ROOT_2),
    lambda t, y, a: t * _inverse_mills_slope(a, y),
    name="inverse_mills",
    expansion=lambda a: _ROOT_2 / _ROOT_PI / erfcx(a / -_ROOT_2),
)

# The gamma function


def polygamma_values(order: int, a: Any) -> Any:
    """The derivative of psi of this order, on NumPy arrays."""
    if not order:
        return ufuncs.psi(a)
    return (-1.0) ** (order + 1) * math.factorial(order) * ufuncs._zeta(order + 1.0, a)


def polygamma(order: int, a: Node) -> Node:
    return (-1.0) ** (order + 1) * math.factorial(order) * zeta(order + 1, a) if order else psi(a)


def polygamma_difference_values(order: int, a: Any, step: Any, rough: Any) -> Any:
    """Mend `rough`, the change of a polygamma function over a step from `a`, where the step is short.

    There the subtraction has cancelled, and Gauss's rule integrates the next polygamma function instead.
    """
    to_pole = np.where(a > 0, a, abs(a - np.rint(a)))
    short = abs(step) * 256 < to_pole
    if not short.any():
        return rough
    found = np.array(rough)
    a, step = (np.broadcast_to(v, short.shape)[short] for v in (a, step))
    places = a + step * np.array([[0.5 - math.sqrt(0.15)], [0.5], [0.5 + math.sqrt(0.15)]])
    low, middle, high = polygamma_values(order + 1, places)
    found[short] = step * ((5 * (low + high) + 8 * middle) / 18)
    return found


def polygamma_difference(order: int, a: Node, step: Node) -> Node:
    """polygamma(a + step) - polygamma(a), with all of its digits however short the step is."""
    # The plain difference is an argument so that its terms are shared, and computed before a broadcast.
    rough = polygamma(order, a + step) - polygamma(order, a)
    return _polygamma_difference(order, a, step, stop_gradient(rough))


_polygamma_difference: Derivative = Derivative(
    polygamma_difference_values,
    lambda t, y, a, step, _: t * polygamma_difference(y.params + 1, a, step),
    lambda t, y, a, step, _: t * polygamma(y.params + 1, a + step),
    None,
    name="polygamma_difference",
)


def _rgamma_derivatives(order: int, a: Any) -> Any:
    # Beside a zero the powers of psi cancel, so left of 1/2 this differentiates gamma(1 - a) sin(pi a) / pi.
    left = a < 0.5
    at = np.where(left, 1 - a, a)
    slopes = [np.where(left, (-1) ** (n + 1), -1) * polygamma_values(n, at) for n in range(order)]
    found = [ufuncs.rgamma(at) ** np.where(left, -1, 1)]
    for n in range(order):
        found.append(sum(math.comb(n, k) * slopes[k] * found[n - k] for k in range(n + 1)))
    whole = np.rint(a)
    sine, cos = ((1 - 2 * (whole % 2)) * wave(math.pi * (a - whole)) for wave in (np.sin, np.cos))
    waves = [math.pi ** (k - 1) * (sine, cos, -sine, -cos)[k % 4] for k in range(order + 1)]
    reflected = sum(math.comb(order, k) * waves[k] * found[order - k] for k in range(order + 1))
    return np.where(left, reflected, found[order])


gamma = row("gamma", lambda t, y, a: t * (y * psi(a)))
rgamma = row("rgamma", lambda t, y, a: t * _rgamma_derivative(1, a))
_rgamma_derivative: Derivative = Derivative(
    _rgamma_derivatives, lambda t, y, a: t * _rgamma_derivative(y.params + 1, a), name="rgamma_derivative"
)
gammaln = row("gammaln", lambda t, y, a: t * psi(a))
loggamma = row("loggamma", lambda t, y, a: t * psi(a))
gammasgn = row("gammasgn")
psi: E = row("psi", lambda t, y, a: t * zeta(2, a))
zeta: E = row("_zeta", None, lambda t, y, s, q: -t * (s * zeta(s + 1, q)))
betaln = row(
    "betaln",
    lambda t, y, a, b: -t * polygamma_difference(0, a, b),
    lambda t, y, a, b: -t * polygamma_difference(0, b, a),
)
beta = row(
    "beta",
    lambda t, y, a, b: -t * (y * polygamma_difference(0, a, b)),
    lambda t, y, a, b: -t * (y * polygamma_difference(0, b, a)),
)
binom = row(
    "binom",
    lambda t, y, n, k: t * (y * polygamma_difference(0, n - k + 1, k)),
    lambda t, y, n, k: t * (y * (psi(n - k + 1) - psi(k + 1))),
)
poch = row(
    "poch",
    lambda t, y, z, m: t * (y * polygamma_difference(0, z, m)),
    lambda t, y, z, m: t * (y * psi(z + m)),
)
