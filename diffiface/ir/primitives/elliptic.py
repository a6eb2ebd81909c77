"""Elliptic integrals and functions, as elementwise primitives.

Their slopes are written in Carlson's symmetric forms, since Legendre's own formulas divide 0 by 0 at m = 0.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ..core import Node, Operand
from .elementwise import E, cos, equal, rint, sin, sqrt, square, where
from .special import Derivative, row, ufuncs

_STEP, _REACH = 0.4, 80.0  # of the rule below, in the logarithm of t
_BLOCK = 2**15  # the values of the integrand that are computed at once

Powers = tuple[float, ...]


def _carlson_integral(powers: Powers, *args: np.ndarray) -> np.ndarray:
    """Integrate the product of (t + arg) ** -power over all positive t.

    In log t the integrand is analytic in a wide strip, so the trapezoidal rule converges geometrically.
    """
    arrays = np.broadcast_arrays(*args)
    sizes = [np.log(np.where((a > 0) & (a < math.inf), a, 1)) for a in arrays]
    low, high = np.min(sizes, 0) - _REACH, np.max(sizes, 0) + _REACH
    total = np.zeros(low.shape)
    steps = np.arange(0, np.max(high - low, initial=0), _STEP).reshape(-1, *[1] * low.ndim)
    for block in np.array_split(steps, 1 + min(steps.size * low.size // _BLOCK, steps.size)):
        t = np.exp(at := low + block)
        total += np.exp(at - sum(power * np.log(t + a) for power, a in zip(powers, arrays) if power)).sum(0)
    diverges = sum(power * (a == 0) for power, a in zip(powers, arrays)) >= 1
    return np.where(diverges, math.inf, total * _STEP)


def _slope(powers: Powers, k: int, *args: Node) -> Node:
    """Differentiate Carlson's integral by one argument. Those with a power of zero only fill the places."""
    raised = tuple([power + (own == k) for own, power in enumerate(powers)])
    return -powers[k] * _carlson((*raised, 0.0, 0.0)[:4], *(*args, *args)[:4])


def _rules(scale: float, powers: Powers | None, count: int) -> list[Callable[..., Node]]:
    def rule(k: int) -> Callable[..., Node]:
        return lambda t, y, *args: t * (scale * _slope(powers or y.params, k, *args))

    return list(map(rule, range(count)))


_carlson: Derivative = Derivative(_carlson_integral, *_rules(1, None, 4), name="carlson_integral")
elliprc = row("elliprc", *_rules(0.5, (0.5, 1.0), 2))
elliprd = row("elliprd", *_rules(1.5, (0.5, 0.5, 1.5), 3))
elliprj = row("elliprj", *_rules(1.5, (0.5, 0.5, 0.5, 1.0), 4))
elliprf = row(
    "elliprf",
    lambda t, _, x, y, z: t * (elliprd(y, z, x) / -6),
    lambda t, _, x, y, z: t * (elliprd(z, x, y) / -6),
    lambda t, _, x, y, z: t * (elliprd(x, y, z) / -6),
)
ellipk = row("ellipk", lambda t, y, m: t * (elliprd(0, 1, 1 - m) / 6))
ellipkm1 = row("ellipkm1", lambda t, y, p: t * (elliprd(0, 1, p) / -6))
ellipe = row("ellipe", lambda t, y, m: t * (elliprd(0, 1 - m, 1) / -6))


def _delta_squared(phi: Node, m: Node) -> Node:
    """Return `1 - m sin(phi)**2`. One form keeps the digits of its value, the other of its slope."""
    return where(m > 0.5, square(cos(phi)) + (1 - m) * square(sin(phi)), 1 - m * square(sin(phi)))


def _by_parameter(phi: Node, m: Node, is_first_kind: bool) -> Node:
    """Each half turn of the amplitude adds twice the complete integral."""
    turns = rint(phi / math.pi)
    sine, whole = sin(phi - math.pi * turns), where(equal(turns, 0), 1, 1 - m)

    def integral(x: Operand, z: Node) -> Node:
        return elliprd(x, 1, z) if is_first_kind else elliprd(x, z, 1)

    part = sine * square(sine) * integral(square(cos(phi)), _delta_squared(phi, m))
    return (part + 2 * turns * integral(0, whole)) / (6 if is_first_kind else -6)


ellipkinc = row(
    "ellipkinc",
    lambda t, y, phi, m: t / sqrt(_delta_squared(phi, m)),
    lambda t, y, phi, m: t * _by_parameter(phi, m, True),
)
ellipeinc = row(
    "ellipeinc",
    lambda t, y, phi, m: t * sqrt(_delta_squared(phi, m)),
    lambda t, y, phi, m: t * _by_parameter(phi, m, False),
)
#: Jacobi's amplitude, which is the inverse of `ellipkinc`.
amplitude = E(
    lambda u, m: ufuncs.ellipj(u, m)[3],
    lambda t, y, u, m: t * sqrt(_delta_squared(y, m)),
    lambda t, y, u, m: -t * (sqrt(_delta_squared(y, m)) * _by_parameter(y, m, True)),
    name="amplitude",
)
