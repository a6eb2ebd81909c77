"""SciPy's Bessel functions and their kin, as elementwise primitives.

The rule for the order is missing. Whoever builds one checks that the order carries no derivative.
"""

from __future__ import annotations

import math

import numpy as np

from ..core import Node, Operand
from .elementwise import E, absolute, cos, cosh, equal, sign, sin, sqrt, square, where
from .special import output, polynomial, row, ufuncs


def _is_far(order: Operand, x: Node) -> Node:
    """Where the recurrence for a scaled function's slope cancels, and Hankel's expansion has converged."""
    return (absolute(x) > 60) & (absolute(x) > 0.5 * order * order)


def _hankel_slope(order: Operand, x: Node, alternation: int) -> Node:
    """Differentiate the sum of a_k(order) / x ** (k + 1/2) in Hankel's expansion, for a far, positive x."""
    terms: list[Operand] = [1.0]
    for k in range(1, 20):
        terms.append(terms[-1] * ((4 * order * order - (2 * k - 1) ** 2) * (alternation / (8 * k))))
    inverse = 1 / x
    return polynomial(inverse, [-(k + 0.5) * term for k, term in enumerate(terms)]) * inverse / sqrt(x)


def _ive_slope(order: Operand, x: Node, y: Node, neighbours: Node) -> Node:
    """`neighbours` is the mean of the functions of the two adjacent orders."""
    far = _is_far(order, x)
    size = where(far, absolute(x), math.inf)
    series = _hankel_slope(order, size, -1) / math.sqrt(2 * math.pi)
    # y has the sign that the order gives it at a negative x, and is NaN there if the order is not whole.
    return where(far, series * (sign(x) * sign(y)), neighbours - sign(x) * y)


def _kve_slope(order: Operand, x: Node, y: Node, neighbours: Node) -> Node:
    far = _is_far(order, x) & (x > 0)
    series = _hankel_slope(order, where(far, x, math.inf), 1) * math.sqrt(math.pi / 2)
    return where(far, series, y - neighbours)


def _near(x: Node) -> Node:
    """An argument for `ive` in a recurrence. Far out it gives NaN, and the recurrence is not used."""
    return where(_is_far(1, x), 1, x)


i0 = row("i0", lambda t, y, x: t * i1(x))
i1: E = row("i1", lambda t, y, x: t * (0.5 * (i0(x) + iv(2, x))))
iv: E = row("iv", None, lambda t, y, v, x: t * (0.5 * (iv(v - 1, x) + iv(v + 1, x))))
i0e = row("i0e", lambda t, y, x: t * _ive_slope(0, x, y, i1e(x)))
i1e: E = row("i1e", lambda t, y, x: t * _ive_slope(1, x, y, 0.5 * (i0e(x) + ive(2, _near(x)))))
ive: E = row("ive", None, lambda t, y, v, x: t * _ive_slope(v, x, y, 0.5 * (ive(v - 1, x) + ive(v + 1, x))))
j0 = row("j0", lambda t, y, x: -t * j1(x))
j1: E = row("j1", lambda t, y, x: t * (0.5 * (j0(x) - jv(2, x))))
jv: E = row("jv", None, lambda t, y, v, x: t * (0.5 * (jv(v - 1, x) - jv(v + 1, x))))
y0 = row("y0", lambda t, y, x: -t * y1(x))
y1: E = row("y1", lambda t, y, x: t * (y0(x) - y / x))
yv: E = row("yv", None, lambda t, y, v, x: t * (0.5 * (yv(v - 1, x) - yv(v + 1, x))))
k0 = row("k0", lambda t, y, x: -t * k1(x))
k1: E = row("k1", lambda t, y, x: -t * (k0(x) + y / x))
kv: E = row("kv", None, lambda t, y, v, x: t * (-0.5 * (kv(v - 1, x) + kv(v + 1, x))))
k0e = row("k0e", lambda t, y, x: t * _kve_slope(0, x, y, k1e(x)))
k1e: E = row("k1e", lambda t, y, x: t * _kve_slope(1, x, y, k0e(x) + y / x))
kve: E = row("kve", None, lambda t, y, v, x: t * _kve_slope(v, x, y, 0.5 * (kve(v - 1, x) + kve(v + 1, x))))


def _spherical(name: str, below: int, above: int) -> E:
    """`below` and `above` are the signs with which the adjacent orders enter the slope."""

    def rule(t: Node, y: Node, n: Node, x: Node) -> Node:
        lower = prim(where(equal(n, 0), 0, n - 1), x)
        return t * ((below * n * lower + above * (n + 1) * prim(n + 1, x)) / (2 * n + 1))

    def values(n: np.ndarray, x: np.ndarray) -> np.ndarray:
        return np.asarray(getattr(ufuncs, name)(n.real.astype(int), x), x.dtype)[()]

    prim = E(values, None, rule, name=name)
    return prim


spherical_jn, spherical_yn = _spherical("spherical_jn", 1, -1), _spherical("spherical_yn", 1, -1)
spherical_in, spherical_kn = _spherical("spherical_in", 1, 1), _spherical("spherical_kn", -1, -1)

#: Ai, its derivative, Bi and its derivative.
airy: list[E] = [
    output("airy", 0, lambda t, y, x: t * airy[1](x)),
    output("airy", 1, lambda t, y, x: t * (x * airy[0](x))),
    output("airy", 2, lambda t, y, x: t * airy[3](x)),
    output("airy", 3, lambda t, y, x: t * (x * airy[2](x))),
]
fresnel = [
    output("fresnel", 0, lambda t, y, x: t * sin(math.pi / 2 * square(x))),
    output("fresnel", 1, lambda t, y, x: t * cos(math.pi / 2 * square(x))),
]
sici = [
    output("sici", 0, lambda t, y, x: t * spherical_jn(0, x)),
    output("sici", 1, lambda t, y, x: t * (cos(x) / x)),
]
shichi = [
    output("shichi", 0, lambda t, y, x: t * spherical_in(0, x)),
    output("shichi", 1, lambda t, y, x: t * (cosh(x) / x)),
]
