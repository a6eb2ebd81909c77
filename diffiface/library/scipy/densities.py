"""The densities that several distributions share, in forms whose terms do not cancel at extreme shapes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from math import inf
from typing import Any

from ..._util.libraries import np
from ...ir.primitives import densities, distributions, special
from ...ir.primitives.densities import LARGE, LOG_ROOT_2PI
from .special import broadcasting, held, log1p_over

LOG_2 = math.log(2)
polynomial: Callable[..., Any] = special.polynomial  # which serves tracers as it does nodes
log_beta = broadcasting(distributions.log_beta)
stirling_error = broadcasting(functools.partial(densities.stirling_error, 0))
_student_constant = broadcasting(functools.partial(densities.student_constant, 0))


def log_power(z: Any, power: Any, log: Callable[[Any], Any] = np.log, zero: float = 0) -> Any:
    """Return power * log(z). It is flat at `zero`, the edge of a support, so a zero density stays zero."""
    limit = np.where(power > 0, -inf, np.where(power < 0, inf, 0))
    return np.where(z == zero, limit, power * log(np.where(z == zero, 1, z)))


def share(a: Any, b: Any) -> Any:
    """Return a / (a + b), with a slope that does not cancel when that is nearly one."""
    return np.where(a < b, a / (a + b), 1 - b / (a + b))


def log_normal(z: Any) -> Any:
    return -0.5 * z * z - LOG_ROOT_2PI


def log_gamma_density(z: Any, a: Any, times_log: Callable[[Any, Any], Any] | None = None) -> Any:
    """Return (a - 1) log(z) - z - gammaln(a), where `times_log(a - 1, z)` may give the first term.

    For a large shape the three terms cancel, so z is measured in a unit that equals a. The result does not
    depend on the unit, which therefore needs no derivative.
    """
    large = a > LARGE
    unit = np.where(large, held(a), 1)
    ratio = z / unit
    power = times_log(a - 1, ratio) if times_log else log_power(ratio, a - 1)
    return power - unit * (ratio - large) - broadcasting(distributions.gammaln_in_units)(a, unit)


def log_multichoose(n: Any, k: Any) -> Any:
    """Return log(choose(n + k - 1, k)), without a difference of `gammaln` that a large n would spoil."""
    some = np.maximum(k, 1)
    return np.where(k == 0, 0, -np.log(some) - log_beta(n, some))


def log_choose(n: Any, k: Any) -> Any:
    return log_multichoose(np.maximum(k, n - k) + 1, np.minimum(k, n - k))


def log_beta_density(z: Any, a: Any, b: Any) -> Any:
    return log_power(z, a - 1) + log_power(-z, b - 1, np.log1p, -1) - log_beta(a, b)


def refined_log_beta_density(z: Any, a: Any, b: Any) -> Any:
    """Return `log_beta_density`, at more cost, with a value that keeps its digits at two large shapes."""
    logs = np.log(held(z)), np.log1p(-held(z))
    return broadcasting(densities.beta_refined)(log_beta_density(z, a, b), a, b, *logs, 0)


def t_exponent(square: Any, c: Any) -> Any:
    """Return (df + 1) log1p(square / df), where c = 1 / df."""
    return log1p_over(c, square) + np.log1p(c * square)


def log_t_density(z: Any, df: Any) -> Any:
    # Far out, where z * z could overflow, log1p(w * w) is 2 log1p(|w|) to the last digit.
    root = np.sqrt(np.where(df < inf, df, 1))
    far = abs(z) > np.where(df < inf, 1e20 * root, inf)
    exponent = t_exponent(z * np.where(far, np.sign(z) * root, z), 1 / df)
    return _student_constant(df) - np.where(far, 1, 0.5) * exponent


def log_f_density(z: Any, dfn: Any, dfd: Any) -> Any:
    # 1 / z has the same distribution with the shapes exchanged, which makes a w <= b.
    mirrored = dfn * z > dfd
    a, b = np.where(mirrored, dfd, dfn) / 2, np.where(mirrored, dfn, dfd) / 2
    w = np.where(mirrored, 1 / np.where(mirrored, z, 1), z)
    total, excess = (dfn + dfd) / 2, a * (w - 1)
    near = excess > -0.5 * total
    exponent = np.where(
        near, log1p_over(1 / total, np.where(near, excess, 0)), total * np.log((b + a * w) / total)
    )
    less, more = np.where(dfn < dfd, dfn, dfd) / 2, np.where(dfn < dfd, dfd, dfn) / 2
    errors = stirling_error(total) - stirling_error(more) - stirling_error(less)
    constant = 0.5 * (np.log(less) - np.log1p(less / more)) - LOG_ROOT_2PI + errors
    return log_power(z, np.where(mirrored, -a, a) - 1) - exponent + constant
