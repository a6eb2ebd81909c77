"""The orthogonal polynomials and the spherical harmonics of `scipy.special`, by their recurrences."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import cast

from ..._util.libraries import np
from ...trace.dispatch import implements, implements_method
from ...trace.recording import Undefined, Unsupported
from ...trace.values import require_real, static
from .special import floats, named, special

Formula = Callable[..., np.ndarray]


def _degrees(n: object) -> np.ndarray:
    degrees = np.asarray(static(n))
    if np.any(degrees < 0) or np.any(degrees % 1):
        raise Unsupported("a degree that is negative or not whole")
    return degrees.astype(int)


def _by_recurrence(name: str, first: Formula, following: Formula, constant: int = 1) -> None:
    """`first` gives that of degree one, and `following` that of degree `k + 1` from the two before it.

    Both take the parameters of the family last.
    """

    @implements(*named(name))
    def evaluate(n: object, *args: object) -> np.ndarray:
        degrees, (*parameters, x) = _degrees(n), floats(*args)
        terms = [
            np.full(np.broadcast_shapes(*[a.shape for a in (x, *parameters)]), constant, x.dtype),
            first(x, *parameters),
        ]
        for k in range(1, int(degrees.max(initial=0))):
            terms.append(following(k, x, terms[-1], terms[-2], *parameters))
        chosen = [np.where(degrees == k, terms[int(k)], 0) for k in np.unique(degrees)]
        return sum(chosen[1:], chosen[0])


def _next_jacobi(
    k: int, x: np.ndarray, p: np.ndarray, q: np.ndarray, a: np.ndarray, b: np.ndarray
) -> np.ndarray:
    c = 2 * k + a + b
    terms = (c + 1) * ((c + 2) * c * x + a * a - b * b) * p - 2 * (k + a) * (k + b) * (c + 2) * q
    return cast(np.ndarray, terms / (2 * (k + 1) * (k + a + b + 1) * c))


_by_recurrence("eval_chebyt", lambda x: x, lambda k, x, p, q: 2 * x * p - q)
_by_recurrence("eval_sh_chebyt", lambda x: 2 * x - 1, lambda k, x, p, q: (4 * x - 2) * p - q)
_by_recurrence("eval_chebyu", lambda x: 2 * x, lambda k, x, p, q: 2 * x * p - q)
_by_recurrence("eval_sh_chebyu", lambda x: 4 * x - 2, lambda k, x, p, q: (4 * x - 2) * p - q)
_by_recurrence("eval_chebys", lambda x: x, lambda k, x, p, q: x * p - q)
_by_recurrence("eval_chebyc", lambda x: x, lambda k, x, p, q: x * p - q, constant=2)
_by_recurrence(
    "eval_sh_legendre",
    lambda x: 2 * x - 1,
    lambda k, x, p, q: ((2 * k + 1) * (2 * x - 1) * p - k * q) / (k + 1),
)
_by_recurrence("eval_legendre", lambda x: x, lambda k, x, p, q: ((2 * k + 1) * x * p - k * q) / (k + 1))
_by_recurrence("eval_laguerre", lambda x: 1 - x, lambda k, x, p, q: ((2 * k + 1 - x) * p - k * q) / (k + 1))
_by_recurrence("eval_hermite", lambda x: 2 * x, lambda k, x, p, q: 2 * (x * p - k * q))
_by_recurrence("eval_hermitenorm", lambda x: x, lambda k, x, p, q: x * p - k * q)
_by_recurrence(
    "eval_genlaguerre",
    lambda x, a: 1 + a - x,
    lambda k, x, p, q, a: ((2 * k + 1 + a - x) * p - (k + a) * q) / (k + 1),
)
_by_recurrence(
    "eval_gegenbauer",
    lambda x, a: 2 * a * x,
    lambda k, x, p, q, a: (2 * (k + a) * x * p - (k + 2 * a - 1) * q) / (k + 1),
)
_by_recurrence("eval_jacobi", lambda x, a, b: (a - b + (a + b + 2) * x) / 2, _next_jacobi)


# Legendre's associated functions, and the spherical harmonics


def _orders(m: object) -> np.ndarray:
    orders = np.asarray(static(m))
    if np.any(orders % 1):
        raise Unsupported("an order that is not whole")
    return orders.astype(int)


def _normalised(n: np.ndarray, m: np.ndarray, x: np.ndarray, sine_power: np.ndarray) -> np.ndarray:
    """Return the associated function whose square integrates to one, given `(1 - x**2) ** (abs(m) / 2)`."""
    size = abs(m)
    first = np.sqrt(special.poch(size + 1, 0.5) / math.sqrt(math.pi)) * (-1.0) ** np.maximum(m, 0)
    p = np.where(size > n, 0, first) * sine_power
    before, factor = np.zeros(()), np.ones(())
    for k in range(1, np.max(n - size, initial=0) + 1):
        earlier, factor = factor, np.sqrt((4.0 * (size + k) ** 2 - 1) / (k * (2 * size + k)))
        before, p = p, np.where(size + k <= n, factor * (x * p - before / earlier), p)
    return cast(np.ndarray, p)


def _associated(n: np.ndarray, m: np.ndarray, z: np.ndarray, norm: bool = False) -> np.ndarray:
    require_real(z)
    (x,) = floats(z)
    square = (1 - x) * (1 + x)
    found = _normalised(n, m, x, np.where(square < 0, math.nan, square) ** (abs(m) / 2))
    m = np.where(abs(m) > n, 0, m)
    return found if norm else found * np.sqrt(special.poch(n - m + 1, 2 * m) / (n + 0.5))


@implements(special.lpmv)
def lpmv(m: object, v: object, x: np.ndarray) -> np.ndarray:
    n, orders = _degrees(v), _orders(m)
    if np.any(orders < -n):
        raise Unsupported("an order below minus the degree")
    return _associated(n, orders, x)


def legendre_p(n: object, z: np.ndarray) -> np.ndarray:
    return cast(np.ndarray, special.eval_legendre(_degrees(n), z)[None])


def assoc_legendre_p(n: object, m: object, z: np.ndarray, *, norm: bool = False) -> np.ndarray:
    return _associated(_degrees(n), _orders(m), z, bool(norm))[None]


def _on_sphere(n: object, m: object, theta: np.ndarray) -> np.ndarray:
    orders, (theta,) = _orders(m), floats(theta)
    sine = np.sin(theta)
    sine = np.where(sine < 0, -sine, sine)  # unlike `abs`, it has at a pole the slope of the polar angles
    return _normalised(_degrees(n), orders, np.cos(theta), sine ** abs(orders) / math.sqrt(2 * math.pi))


def sph_harm_y(n: object, m: object, theta: np.ndarray, phi: np.ndarray) -> np.ndarray:
    theta, phi = floats(theta, phi)
    return cast(np.ndarray, _on_sphere(n, m, theta) * np.exp(1j * (_orders(m) * phi)))


def sph_harm_y_all(n: int, m: int, theta: np.ndarray, phi: np.ndarray) -> np.ndarray:
    n, m, ones = int(static(n)), int(static(m)), [1] * max(np.ndim(theta), np.ndim(phi))
    orders = np.roll(np.arange(-m, m + 1), -m)
    return sph_harm_y(np.arange(n + 1).reshape(-1, 1, *ones), orders.reshape(-1, *ones), theta, phi)


implements(*named("sph_harm"))(lambda m, n, theta, phi: sph_harm_y(n, m, phi, theta))

#: These are objects of one class, which picks a ufunc by the options.
_FAMILIES: dict[object, Formula] = {
    special.legendre_p: legendre_p,
    special.assoc_legendre_p: assoc_legendre_p,
    special.sph_legendre_p: lambda n, m, theta: _on_sphere(n, m, theta)[None],
    special.sph_harm_y: sph_harm_y,
    special.sph_harm_y_all: sph_harm_y_all,
}


@implements_method(type(special.sph_harm_y), "__call__")
def _of_family(
    self: object, *args: object, diff_n: int = 0, branch_cut: int = 2, **options: object
) -> np.ndarray:
    if self not in _FAMILIES:
        raise Undefined
    if static(diff_n) or np.any(np.not_equal(static(branch_cut), 2)):
        raise Unsupported("diff_n" if diff_n else "branch_cut=3")
    return _FAMILIES[self](*args, **options)
