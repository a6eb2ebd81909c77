"""The functions of physics in `scipy.special`: line shapes, waves and hypergeometric functions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import cast

from ..._util.libraries import np
from ...ir.core import Node
from ...ir.pairs import special as of_complex
from ...ir.primitives import bessel, elliptic, hypergeometric
from ...ir.primitives.elementwise import Elementwise
from ...trace.dispatch import implements
from ...trace.recording import Unsupported
from ...trace.values import apply, static
from ..numpy.elementwise import from_parts
from .special import broadcasting, fixed_order, floats, named, special, with_order


def _made_complex(z: object) -> np.ndarray:
    (found,) = floats(z)
    return cast(np.ndarray, found.astype(np.result_type(found.dtype, np.complex64), copy=False))


implements(*named("wofz"))(lambda z: broadcasting(of_complex.wofz)(_made_complex(z)))


@implements(*named("voigt_profile"))
def voigt_profile(x: np.ndarray, sigma: np.ndarray, gamma: np.ndarray) -> np.ndarray:
    """In the wings it is a series in sigma, which holds down to a sigma of zero."""
    x, sigma, gamma = floats(x, sigma, gamma)
    u, width = from_parts(x, gamma), math.sqrt(2) * sigma
    is_far = (abs(u) > of_complex.FAR * abs(width)) & (sigma * gamma >= 0)
    width, inverse = np.where(is_far, 1, width), 1 / np.where(is_far, u, 1)
    near = broadcasting(of_complex.wofz)(np.where(is_far, 0, u) / width).real / (math.sqrt(math.pi) * width)
    series = np.polyval(np.array(of_complex.FADDEEVA_TERMS[::-1], x.dtype), 2 * np.square(sigma * inverse))
    return np.where(is_far, -(inverse * series).imag / math.pi, near)


@implements(special.lambertw)
def lambertw(z: np.ndarray, k: object = 0, tol: float = 1e-8) -> np.ndarray:
    if static(tol) > 1e-4:
        raise Unsupported("a tolerance at which it has not converged")
    return cast(np.ndarray, broadcasting(of_complex.lambertw)(np.float64(static(k)), _made_complex(z)))


def _hankel(prim: Elementwise) -> None:
    implements(*named(prim.name.removeprefix("complex_")))(lambda v, z: with_order(prim)(v, _made_complex(z)))


_hankel(of_complex.hankel1)
_hankel(of_complex.hankel2)


def _scaled(
    name: str, exponent: Callable[[np.ndarray], np.ndarray], of_real: Elementwise | None = None
) -> None:
    """Define a Bessel function times `exp(exponent(z))`. Without `of_real` its result is always complex."""

    @implements(*named(name))
    def scaled(v: np.ndarray, z: np.ndarray) -> np.ndarray:
        if of_real and not np.iscomplexobj(z):
            return cast(np.ndarray, with_order(of_real)(v, z))
        v, z = floats(v, _made_complex(z))
        return cast(np.ndarray, broadcasting(of_complex.SCALED[name])(fixed_order(v), exponent(z), z))


_scaled("jve", lambda z: -abs(z.imag), bessel.jv)
_scaled("yve", lambda z: -abs(z.imag), bessel.yv)
_scaled("ive", lambda z: -abs(z.real), bessel.ive)
_scaled("kve", lambda z: z, bessel.kve)
_scaled("hankel1e", lambda z: -1j * z)
_scaled("hankel2e", lambda z: 1j * z)


def _spherical(prim: Elementwise) -> None:
    @implements(getattr(special, prim.name))
    def spherical(n: np.ndarray, z: np.ndarray, derivative: bool = False) -> np.ndarray:
        n, z = floats(np.float64(static(n)), z)
        found, slope = broadcasting(prim)(n, z), cast("Callable[..., Node]", prim.rules[1])
        if derivative:
            found = apply(slope, *np.broadcast_arrays(np.ones_like(found), found, n, z))
        return cast(np.ndarray, found)


for _prim in bessel.spherical_jn, bessel.spherical_yn, bessel.spherical_in, bessel.spherical_kn:
    _spherical(_prim)


def _several(name: str, outputs: list[Elementwise]) -> None:
    implements(*named(name))(lambda x: tuple([broadcasting(prim)(x) for prim in outputs]))


for _name in "airy", "fresnel", "sici", "shichi":
    _several(_name, getattr(bessel, _name))


@implements(*named("ellipj"))
def ellipj(u: np.ndarray, m: np.ndarray) -> tuple[np.ndarray, ...]:
    u, m = floats(u, m)
    phi = broadcasting(elliptic.amplitude)(u, m)
    sn, cn = np.sin(phi), np.cos(phi)
    return sn, cn, np.sqrt(cn**2 + (1 - m) * sn**2), phi


def _hypergeometric(family: hypergeometric.Family) -> None:
    @implements(*named(family.name))
    def definition(*args: np.ndarray) -> np.ndarray:
        *parameters, z = floats(*args)
        if z.dtype.kind == "c" and any(a.active for a in parameters):
            raise Unsupported("a complex argument and a parameter that depends on x")
        prim = of_complex.TWINS[family] if z.dtype.kind == "c" else family.plain
        return cast(np.ndarray, broadcasting(prim)(*parameters, z))


for _family in hypergeometric.hyp0f1, hypergeometric.hyp1f1, hypergeometric.hyp2f1, hypergeometric.hyperu:
    _hypergeometric(_family)
