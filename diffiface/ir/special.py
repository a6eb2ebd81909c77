"""SciPy's special functions, as elementwise primitives. Their rules need no others, to any order.

The rule for the order of a Bessel or zeta function is missing. Whoever builds one checks that the order
carries no derivative.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ..libraries import lazy_module, tolerant
from .core import Node
from .elementwise import E, Rule, equal, exp, log, log1p, sign, square, where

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
exprel = row("exprel", lambda t, y, a: t * _exprel_derivative(1, a))
_exprel_derivative: Derivative = Derivative(
    lambda m, a: np.where(a == -math.inf, 0, ufuncs.hyp1f1(m + 1, m + 2, np.clip(a, -1e150, 1e3)) / (m + 1)),
    lambda t, y, a: t * _exprel_derivative(y.params + 1, a),
    name="exprel_derivative",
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


erf = row("erf", lambda t, y, a: t * (2 / _ROOT_PI * exp(-square(a))))
erfc = row("erfc", lambda t, y, a: t * (-2 / _ROOT_PI * exp(-square(a))))
erfinv = row("erfinv", lambda t, y, a: t * (_ROOT_PI / 2 * exp(square(y))))
erfcinv = row("erfcinv", lambda t, y, a: t * (-_ROOT_PI / 2 * exp(square(y))))
erfcx = row("erfcx", lambda t, y, a: t * _erfcx_derivative(1, a))
_erfcx_derivative: Derivative = Derivative(
    _erfcx_derivatives, lambda t, y, a: t * _erfcx_derivative(y.params + 1, a), name="erfcx_derivative"
)
dawsn = row("dawsn", lambda t, y, a: t * (1 - 2 * a * y))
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
    lambda t, y, a: -t * (y * (a + y)),
    name="inverse_mills",
    expansion=lambda a: _ROOT_2 / _ROOT_PI / erfcx(a / -_ROOT_2),
)

# The gamma function

gamma = row("gamma", lambda t, y, a: t * (y * psi(a)))
rgamma = row("rgamma", lambda t, y, a: -t * (y * psi(a)))
gammaln = row("gammaln", lambda t, y, a: t * psi(a))
loggamma = row("loggamma", lambda t, y, a: t * psi(a))
gammasgn = row("gammasgn")
psi: E = row("psi", lambda t, y, a: t * zeta(2, a))
zeta: E = row("_zeta", None, lambda t, y, s, q: -t * (s * zeta(s + 1, q)))
betaln = row(
    "betaln", lambda t, y, a, b: t * (psi(a) - psi(a + b)), lambda t, y, a, b: t * (psi(b) - psi(a + b))
)
beta = row(
    "beta",
    lambda t, y, a, b: t * (y * (psi(a) - psi(a + b))),
    lambda t, y, a, b: t * (y * (psi(b) - psi(a + b))),
)
binom = row(
    "binom",
    lambda t, y, n, k: t * (y * (psi(n + 1) - psi(n - k + 1))),
    lambda t, y, n, k: t * (y * (psi(n - k + 1) - psi(k + 1))),
)
poch = row(
    "poch", lambda t, y, z, m: t * (y * (psi(z + m) - psi(z))), lambda t, y, z, m: t * (y * psi(z + m))
)

# Bessel functions

i0 = row("i0", lambda t, y, x: t * i1(x))
i1: E = row("i1", lambda t, y, x: t * (0.5 * (i0(x) + iv(2, x))))
iv: E = row("iv", None, lambda t, y, v, x: t * (0.5 * (iv(v - 1, x) + iv(v + 1, x))))
i0e = row("i0e", lambda t, y, x: t * (i1e(x) - sign(x) * y))
i1e: E = row("i1e", lambda t, y, x: t * (0.5 * (i0e(x) + ive(2, x)) - sign(x) * y))
ive: E = row("ive", None, lambda t, y, v, x: t * (0.5 * (ive(v - 1, x) + ive(v + 1, x)) - sign(x) * y))
j0 = row("j0", lambda t, y, x: -t * j1(x))
j1: E = row("j1", lambda t, y, x: t * (0.5 * (j0(x) - jv(2, x))))
jv: E = row("jv", None, lambda t, y, v, x: t * (0.5 * (jv(v - 1, x) - jv(v + 1, x))))
y0 = row("y0", lambda t, y, x: -t * y1(x))
y1: E = row("y1", lambda t, y, x: t * (y0(x) - y / x))
yv: E = row("yv", None, lambda t, y, v, x: t * (0.5 * (yv(v - 1, x) - yv(v + 1, x))))
k0 = row("k0", lambda t, y, x: -t * k1(x))
k1: E = row("k1", lambda t, y, x: -t * (k0(x) + y / x))
kv: E = row("kv", None, lambda t, y, v, x: t * (-0.5 * (kv(v - 1, x) + kv(v + 1, x))))
k0e = row("k0e", lambda t, y, x: t * (y - k1e(x)))
k1e: E = row("k1e", lambda t, y, x: t * (y - k0e(x) - y / x))
kve: E = row("kve", None, lambda t, y, v, x: t * (y - 0.5 * (kve(v - 1, x) + kve(v + 1, x))))
