"""SciPy's special functions of complex values."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ..core import Node, Primitive
from ..primitives import bessel, hypergeometric
from ..primitives import special as p
from ..primitives.elementwise import E, Rule, absolute, exp, imag, square, where
from ..primitives.special import polynomial, ufuncs
from .functions import Holomorphic

_ROOT_PI = math.sqrt(math.pi)
#: Beyond this size of the argument a few terms give Faddeeva's function, and `exp(-z**2)` has underflowed.
FAR = 40.0
#: The series of that function, times `z * sqrt(pi) / 1j`, in powers of `1 / z**2`.
FADDEEVA_TERMS = [math.gamma(n + 0.5) / _ROOT_PI for n in range(7)]
_BERNOULLI = 1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510
_SHIFT = 20  # beyond which the series of the polygamma functions has converged


def _of_complex(name: str, function: Callable[..., np.ndarray], *rules: Rule, has_cut: bool = True) -> E:
    """Make a primitive that takes only complex values. SciPy gets the real parts of all but the last."""
    prim = E(lambda *args: function(*map(np.real, args[:-1]), args[-1]), *rules, name=f"complex_{name}")
    Holomorphic(prim, has_cut=has_cut)
    return prim


def _cylinder(name: str, below: float, above: float) -> E:
    """`below` and `above` are the factors of the adjacent orders in the slope."""
    prim: E = _of_complex(
        name,
        getattr(ufuncs, name),
        None,
        lambda t, y, v, z: t * (below * prim(v - 1, z) + above * prim(v + 1, z)),
    )
    return prim


def _scaled_cylinder(name: str, below: float, above: float) -> E:
    """Make the primitive for a function times `exp(s)`. It takes the order, `s` and the argument.

    SciPy finds `s` by itself. As an argument it gives the slope of a scale that need not be holomorphic.
    """
    prim: E = E(
        lambda v, s, z: getattr(ufuncs, name)(v.real, z),
        None,
        lambda t, y, v, s, z: t * y,
        lambda t, y, v, s, z: t * (below * prim(v - 1, s, z) + above * prim(v + 1, s, z)),
        name=f"complex_{name}",
    )
    Holomorphic(prim, has_cut=True)
    return prim


def _far_slopes(z: Node) -> tuple[Node, Node, Node]:
    """Return where z is far, the slope there of the series for `wofz * sqrt(pi) / 1j`, and a far z."""
    is_far = absolute(z) > FAR
    z = where(is_far, z, FAR)
    inverse = square(1 / z)
    series = inverse * polynomial(inverse, [-(2 * n + 1) * term for n, term in enumerate(FADDEEVA_TERMS)])
    return is_far, series, z


def _gaussian_slope(z: Node) -> Node:
    return -2 * z * exp(-square(z))


def _faddeeva_slope(z: Node, y: Node) -> Node:
    """Far out the differential equation cancels. Below the real axis a Gaussian is added to the series."""
    is_far, series, far = _far_slopes(z)
    tail = series * (1j / _ROOT_PI) + 2 * _gaussian_slope(where(imag(z) < 0, far, FAR))
    return where(is_far, tail, 2j / _ROOT_PI - 2 * where(is_far, 0, z) * y)


def _dawsn_slope(z: Node, y: Node) -> Node:
    is_far, series, far = _far_slopes(z)
    gaussian = (0.5j * _ROOT_PI) * _gaussian_slope(far)
    return where(
        is_far, 0.5 * series + where(imag(z) < 0, -gaussian, gaussian), 1 - 2 * where(is_far, 0, z) * y
    )


def _polygamma(order: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Shift to the right until the asymptotic series holds. The order is one number, and at least one."""
    n, total, z = int(order.flat[0]) if order.size else 1, np.zeros(z.shape, complex), z.astype(complex)
    while np.any(is_near := (z.real < _SHIFT) & (z.real > -1e4)):
        total, z = total + np.where(is_near, math.factorial(n) * z ** -(n + 1), 0), z + is_near
    series = [b * math.perm(2 * k + n - 1, n - 1) * z ** -(2 * k) for k, b in enumerate(_BERNOULLI, 1)]
    total = total + (math.factorial(n - 1) + math.factorial(n) / (2 * z) + sum(series)) * z**-n
    return np.where(z.real > 0, (-1) ** (n + 1) * total, math.nan)


wofz = _of_complex("wofz", ufuncs.wofz, lambda t, y, z: t * _faddeeva_slope(z, y), has_cut=False)
#: It takes the branch first.
lambertw = _of_complex(
    "lambertw",
    lambda k, z: ufuncs.lambertw(z, k.astype(int)),
    None,
    lambda t, y, k, z: t * (exp(-y) / (1 + y)),
)
hankel1, hankel2 = _cylinder("hankel1", 0.5, -0.5), _cylinder("hankel2", 0.5, -0.5)
_polygammas: E = _of_complex(
    "polygamma", _polygamma, None, lambda t, y, n, z: t * _polygammas(n + 1, z), has_cut=False
)

#: For the functions that have real parameters, the primitive to use with a complex argument.
TWINS: dict[Primitive, E] = {
    bessel.jv: _cylinder("jv", 0.5, -0.5),
    bessel.yv: _cylinder("yv", 0.5, -0.5),
    bessel.iv: _cylinder("iv", 0.5, 0.5),
    bessel.kv: _cylinder("kv", -0.5, -0.5),
}
#: Those that are scaled by an exponential, by name.
SCALED = {
    **{name: _scaled_cylinder(name, 0.5, -0.5) for name in ("jve", "yve", "hankel1e", "hankel2e")},
    "ive": _scaled_cylinder("ive", 0.5, 0.5),
    "kve": _scaled_cylinder("kve", -0.5, -0.5),
}


def _hypergeometric(family: hypergeometric.Family) -> E:
    def rule(t: Node, y: Node, *args: Node) -> Node:
        slope = prim(*[a + 1 for a in args[:-1]], args[-1])
        return t * math.prod([args[k] for k in family.above], start=slope) / args[family.below[0]]

    fixed: list[Rule] = [None] * (len(family.rules) - 1)
    prim = _of_complex(family.name, getattr(ufuncs, family.name), *fixed, rule)
    return prim


for _family in hypergeometric.hyp0f1, hypergeometric.hyp1f1, hypergeometric.hyp2f1:
    TWINS[_family] = _hypergeometric(_family)
for _prim in p.erf, p.erfc, p.erfi, p.ndtr, p.gamma, *bessel.airy, *bessel.fresnel:
    Holomorphic(_prim)
for _prim in p.exp1, p.expi, p.loggamma, p.wrightomega, p.xlogy, p.xlog1py, *bessel.sici, *bessel.shichi:
    Holomorphic(_prim, has_cut=True)
for _prim in bessel.spherical_jn, bessel.spherical_yn, bessel.spherical_in, bessel.spherical_kn:
    Holomorphic(_prim, has_cut=True)
Holomorphic(p.rgamma, lambda t, y, z: -t * (y * p.psi(z)))
Holomorphic(p.log_ndtr, lambda t, y, z: t * (math.sqrt(2 / math.pi) / p.erfcx(z * -math.sqrt(0.5))))
Holomorphic(p.psi, lambda t, y, z: t * _polygammas(1, z))
Holomorphic(p.erfcx, lambda t, y, z: t * (1j * _faddeeva_slope(1j * z, y)))
Holomorphic(p.dawsn, lambda t, y, z: t * _dawsn_slope(z, y))
