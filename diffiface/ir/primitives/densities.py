"""The logarithms of the gamma, beta and Student densities, with all of their digits at large shapes.

The plain formulas subtract terms that grow with the shape. These combine Stirling's series with the rest of
the formula first, so that only small terms are left.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..core import Node
from .elementwise import E, hypot, sqrt, square
from .special import Derivative, polygamma_values, ufuncs

LARGE = 300  # below this shape the plain formulas lose less than 1e-12
LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)
#: Stirling's series is the sum of these over a, a**3, a**5 and so on.
STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)


def _stirling_error(order: int, a: Any) -> Any:
    terms = [c * math.perm(2 * k + order, order) for k, c in enumerate(STIRLING)]
    series = np.polyval(terms[::-1], (1 / a) ** 2) / a * (-1 / a) ** order
    if not order:
        plain = ufuncs.gammaln(a) - (a - 0.5) * np.log(a) + a - LOG_ROOT_2PI
    else:
        leading = np.log(a) if order == 1 else -math.factorial(order - 2) * (-1 / a) ** (order - 1)
        plain = polygamma_values(order - 1, a) - leading - 0.5 * math.factorial(order - 1) * (-1 / a) ** order
    return np.where(a > 10 + 3 * order, series, plain)


#: What gammaln(a) has beyond (a - 1/2) log(a) - a + log(2 pi) / 2, and its derivatives.
stirling_error: Derivative = Derivative(
    _stirling_error, lambda t, y, a: t * stirling_error(y.params + 1, a), name="stirling_error"
)


def _gamma_refined(rough: Any, a: Any, x: Any, jacobian: Any) -> Any:
    if not np.any(a > LARGE):
        return rough
    a, x = np.asarray(a, float), np.asarray(x, float)
    excess = (x - a) / a
    log_ratio = np.where(excess > -0.5, np.log1p(excess), np.log(x / a))
    scale = -0.5 * np.log(a) - LOG_ROOT_2PI - _stirling_error(0, a)
    return _where_valid(a > LARGE, a * (log_ratio - excess) - log_ratio + scale + jacobian, rough)


def _beta_refined(rough: Any, a: Any, b: Any, log_x: Any, log_rest: Any, jacobian: Any) -> Any:
    if not np.any(a + b > LARGE):
        return rough
    a, b, log_x, log_rest = (np.asarray(v, float) for v in (a, b, log_x, log_rest))
    excess = b * np.exp(log_x) - a * np.exp(log_rest)  # (a + b) x - a
    left = np.where(excess / a > -0.5, np.log1p(excess / a), log_x + np.log1p(b / a))
    right = np.where(excess / b < 0.5, np.log1p(-excess / b), log_rest + np.log1p(a / b))
    errors = _stirling_error(0, a + b) - _stirling_error(0, a) - _stirling_error(0, b)
    scale = 0.5 * np.log(a * (b / (a + b))) - LOG_ROOT_2PI + errors
    return _where_valid(a + b > LARGE, a * left + b * right + scale + (jacobian - log_x - log_rest), rough)


def _where_valid(large: Any, refined: Any, rough: Any) -> Any:
    return np.where(large & np.isfinite(refined), refined, rough).astype(rough.dtype)[()]


# Each takes the plain formula, and gives the same number with more digits. The derivatives of the plain
# formula do not cancel, so they are kept. The last argument is the log of dx / du, for a density in some u.
gamma_refined = E(_gamma_refined, lambda t, *_: t, *[None] * 3, name="gamma_log_density")
beta_refined = E(_beta_refined, lambda t, *_: t, *[None] * 5, name="beta_log_density")


def _student_constant(order: int, n: Any) -> Any:
    """A derivative of gammaln((n + 1) / 2) - gammaln(n / 2) - log(n pi) / 2."""
    powers = range(1, 2 * len(STIRLING), 2)
    terms = [(1 - 2 ** (p + 1)) * c * math.perm(p + order - 1, order) for p, c in zip(powers, STIRLING)]
    series = np.polyval(terms[::-1], (1 / n) ** 2) / n * (-1 / n) ** order
    if not order:
        plain = ufuncs.gammaln((n + 1) / 2) - ufuncs.gammaln(n / 2) - 0.5 * np.log(math.pi * n)
        return np.where(n > 25, series - LOG_ROOT_2PI, plain)
    change = polygamma_values(order - 1, (n + 1) / 2) - polygamma_values(order - 1, n / 2)
    return np.where(n > 25, series, change / 2**order + 0.5 * math.factorial(order - 1) * (-1 / n) ** order)


student_constant: Derivative = Derivative(
    _student_constant, lambda t, y, n: t * student_constant(y.params + 1, n), name="student_constant"
)


def student_from_log(order: int, n: Any, log_t: Any) -> Any:
    """A derivative by n of the log of Student's density at exp(log_t)."""
    log_ratio = 2 * log_t - np.log(n)
    if order < 2:
        logarithm = np.logaddexp(0, log_ratio)  # log(1 + t**2 / n)
    if not order:
        return _student_constant(0, n) - 0.5 * (n + 1) * logarithm
    share, rest = ufuncs.expit(log_ratio), ufuncs.expit(-log_ratio)
    if order == 1:
        series = np.polyval([1 / k for k in range(9, 1, -1)], share) * share * share
        return _student_constant(1, n) + 0.5 * (share / n - np.where(share < 0.01, series, logarithm - share))
    # The binomial terms of (share + rest) ** order, which is 1, without those that cancel.
    terms = [math.comb(order, j) * share**j * rest ** (order - j) for j in range(1, order + 1)]
    found = n * sum(terms[1:]) - (order - 1) * sum(terms)
    return _student_constant(order, n) + 0.5 * math.factorial(order - 2) * (-1 / n) ** order * found


def _student_by_x(order: int, n: Node, x: Node) -> Node:
    """Differentiate -(n + 1) x / (n + x**2) by n. Dividing by the root keeps x**2 from overflowing."""
    root = hypot(sqrt(n), x)
    found = -(x / root) / root
    if not order:
        return (n + 1) * found
    factors = [(1 - x) / root, (1 + x) / root, *[square(1 / root)] * (order - 1)]
    return math.prod(factors, start=float((-1) ** order * math.factorial(order)) * found)


#: The log of Student's density with n degrees of freedom at x, and its derivatives by n.
student: Derivative = Derivative(
    lambda order, n, x: student_from_log(order, n, np.log(abs(x))),
    lambda t, y, n, x: t * student(y.params + 1, n, x),
    lambda t, y, n, x: t * _student_by_x(y.params, n, x),
    name="student_log_density",
)
