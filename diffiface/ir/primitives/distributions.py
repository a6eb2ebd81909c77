"""Elementwise primitives that the distributions of `scipy.stats` need in order to keep their digits."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core import DType, Node, Program, placeholder
from ..interpret import interpreter
from .densities import LARGE, LOG_ROOT_2PI, STIRLING, student_from_log
from .elementwise import E, absolute, exp, log, log1p, maximum, minimum, square, tanh, where
from .incomplete import betainc, stdtrit
from .special import betaln, gammaln, polynomial, psi, ufuncs


class _Composite(E):
    """A primitive that exists for its rules. Its value is that of `function(params, *args)`, on nodes.

    So every backend computes it without a call of NumPy.
    """

    def __call__(self, *args: Any, params: int = 0) -> Node:
        node = super().__call__(*args)
        return Node(self, node.args, params, node.shape, node.dtype)

    def evaluator(self, node: Node) -> Callable[..., Any]:
        run = _interpreted(self, node.params, node.dtype)
        return lambda *args: run(*args)[0]

    def expand(self, node: Node) -> Node:
        expansion: Node = self.function(node.params, *node.args)
        return expansion


@functools.cache
def _interpreted(prim: _Composite, params: int, dtype: DType) -> Callable[..., list[Any]]:
    # NumPy broadcasts the scalar constants, so one program serves every shape.
    inputs = tuple(placeholder((1,), dtype) for _ in prim.rules)
    run = interpreter(Program(inputs, (prim.function(params, *inputs),)))
    return np.errstate(all="ignore")(lambda *args: [np.reshape(run(*args)[0], np.shape(args[0]))[()]])


def _times_power(factor: Node, base: Node, exponent: int) -> Node:
    return math.prod([base] * exponent, start=factor)


def _log1p_over(order: int, c: Node, x: Node) -> Node:
    product, logarithm = c * x, log1p(c * x)
    if not order:
        return where(absolute(product) < 1e-17, x, logarithm * (1 / c))
    # What is left of the series of -log(1 - share), which is the logarithm, after `order` terms.
    ratio = x / (1 + product)
    share = c * ratio
    series = share / (order + 11)
    for k in range(order + 10, order + 1, -1):
        series = share * (series + 1 / k)
    for k in range(1, order + 1):
        logarithm = logarithm - _times_power(share, share, k - 1) / k
    near = _times_power(series + 1 / (order + 1), ratio, order + 1)
    return where(absolute(share) < 1 / 32, near, _times_power(logarithm, 1 / c, order + 1))


#: log1p(c x) / c, which is smooth through c = 0. With `params` = m it is the integral of
#: s ** m / (1 + c s) ** (m + 1) from 0 to x, which is a multiple of the m-th derivative by c.
log1p_over: _Composite = _Composite(
    _log1p_over,
    lambda t, y, c, x: t * (-(y.params + 1) * log1p_over(c, x, params=y.params + 1)),
    lambda t, y, c, x: t * _times_power(1 / (1 + c * x), x / (1 + c * x), y.params),
    name="log1p_over",
)
log_2cosh = _Composite(
    lambda _, a: absolute(a) + log1p(exp(-2 * absolute(a))), lambda t, y, a: t * tanh(a), name="log_2cosh"
)
#: Two formulas for one number. The derivative is that of the first, and the value that of the second.
with_value = _Composite(lambda _, a, b: b, lambda t, y, a, b: t, None, name="with_value")


def _stirling_series(a: Node) -> Node:
    """Return `stirling_error` for a shape beyond `LARGE`."""
    inverse = 1 / a
    return inverse * polynomial(square(inverse), STIRLING[:2])


def _log_beta(_: int, a: Node, b: Node) -> Node:
    less, more, total = minimum(a, b), maximum(a, b), a + b
    leading = (more - 0.5) * log1p(less / more) + less * (log(total) - 1)
    change = leading + (_stirling_series(total) - _stirling_series(more))
    return gammaln(less) - where(more > LARGE, change, gammaln(total) - gammaln(more))


#: `betaln` for positive arguments. SciPy's loses up to six digits where one is much larger than the other.
log_beta = _Composite(_log_beta, *betaln.rules, name="log_beta")
#: gammaln(a) - (a - 1) log(unit) + unit, where `unit` has the value of a large a. Where it is 1, gammaln(a).
gammaln_in_units = _Composite(
    lambda _, a, unit: where(unit > 1, 0.5 * log(a) + _stirling_series(a) + LOG_ROOT_2PI, gammaln(a)),
    lambda t, y, a, unit: t * (psi(a) - log(unit)),
    None,
    name="gammaln_in_units",
)


def _polished(x: Any, q: Any, tail: Callable[[Any], Any], log_slope: Callable[[Any], Any], side: int) -> Any:
    """Solve tail(x) = q by Newton's method on both logarithms. `log_slope` is that of x times the density."""
    for _ in range(20):
        reached = tail(x)
        step = side * np.log(q / reached) * np.exp(np.log(reached) - log_slope(x))
        step = np.where(np.isfinite(step), step, 0)
        x = x * np.exp(step)
        if np.all(abs(step) < 1e-9):
            break
    return x


def _student_quantile(n: Any, q: Any) -> Any:
    """SciPy's `stdtrit`, which is far off below 1e-150, and in older releases has only ten digits."""
    smaller = np.minimum(q, 1 - q)
    log_share = (np.log(smaller * n) + ufuncs.betaln(n / 2, 0.5)) / (n / 2)  # of n / (n + t * t), far out
    t = np.where(log_share < -5, np.sqrt(n) * np.exp(-log_share / 2), abs(ufuncs.stdtrit(n, smaller)))
    t = _polished(
        t,
        np.where(smaller < 0.4999, smaller, math.nan),  # next to the median the cdf has no digits to spare
        lambda t: ufuncs.stdtr(n, -t),
        lambda t: student_from_log(0, n, np.log(t)) + np.log(t),
        -1,
    )
    return (np.sign(q - 0.5) * t).astype(smaller.dtype)[()]


def _lower_beta_quantile(a: Any, b: Any, q: Any) -> Any:
    """SciPy's `betaincinv`, which can be NaN or far off below 1e-100."""
    found, far = ufuncs.betaincinv(a, b, q), q < 1e-100
    a, b, q, x = a[far], b[far], q[far], found[far]
    constant = ufuncs.betaln(a, b)
    leading = np.exp((np.log(q * a) + constant) / a)
    found[far] = _polished(
        np.where(np.isnan(x) | (leading * b < 0.1), leading, x),
        q,
        lambda x: ufuncs.betainc(a, b, x),
        lambda x: a * np.log(x) + (b - 1) * np.log1p(-x) - constant,
        1,
    )
    return found


student_quantile = E(np.errstate(all="ignore")(_student_quantile), *stdtrit.rules, name="student_quantile")


def _by_side(lower: Callable[..., Any], upper: Callable[..., Any], rule: Callable[..., Node], name: str) -> E:
    """Make a primitive of two functions, chosen entry by entry by the sign of a fourth argument."""

    def either(*args: Any) -> Any:
        *operands, side = np.broadcast_arrays(*args)
        found = np.empty_like(side)
        with np.errstate(all="ignore"):
            for function, chosen in (lower, side > 0), (upper, ~(side > 0)):
                found[chosen] = function(*[operand[chosen] for operand in operands])
        return found[()]

    return E(either, *[functools.partial(rule, k) for k in range(3)], None, name=name)


def _by_betainc(k: int, t: Node, a: Node, b: Node, x: Node) -> Node:
    """`t` times the partial derivative of `betainc` by its argument `k`."""
    rule = betainc.rules[k]
    assert rule
    return rule(t, betainc(a, b, x), a, b, x)


def _tail_rule(k: int, t: Node, y: Node, a: Node, b: Node, x: Node, side: Node) -> Node:
    return _by_betainc(k, t * side, a, b, x)


def _quantile_rule(k: int, t: Node, y: Node, a: Node, b: Node, q: Node, side: Node) -> Node:
    slope = _by_betainc(2, side * side, a, b, y)
    return t * ((side if k == 2 else _by_betainc(k, -side * side, a, b, y)) / slope)


#: The lower tail of the beta distribution where the last argument is 1, and the upper where it is -1.
beta_tail = _by_side(ufuncs.betainc, ufuncs.betaincc, _tail_rule, "beta_tail")
beta_quantile = _by_side(_lower_beta_quantile, ufuncs.betainccinv, _quantile_rule, "beta_quantile")
