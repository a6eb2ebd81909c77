"""The orthogonal polynomials of `scipy.special`, by their recurrences."""

from __future__ import annotations

from collections.abc import Callable

from ..._util.libraries import np
from ...trace.dispatch import implements
from ...trace.recording import Unsupported
from ...trace.values import static
from .special import floats, named

Formula = Callable[..., np.ndarray]


def _by_recurrence(name: str, first: Formula, following: Formula) -> None:
    """`first` gives that of degree one, and `following` that of degree `k + 1` from the two before it.

    Both take the parameters of the family last.
    """

    @implements(*named(name))
    def evaluate(n: object, *args: object) -> np.ndarray:
        degrees, (*parameters, x) = np.asarray(static(n)), floats(*args)
        if np.any(degrees < 0) or np.any(degrees % 1):
            raise Unsupported("a degree that is negative or not whole")
        terms = [
            np.ones(np.broadcast_shapes(*[a.shape for a in (x, *parameters)]), x.dtype),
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
    return np.divide(terms, 2 * (k + 1) * (k + a + b + 1) * c)


_by_recurrence("eval_chebyt", lambda x: x, lambda k, x, p, q: 2 * x * p - q)
_by_recurrence("eval_sh_chebyt", lambda x: 2 * x - 1, lambda k, x, p, q: (4 * x - 2) * p - q)
_by_recurrence("eval_chebyu", lambda x: 2 * x, lambda k, x, p, q: 2 * x * p - q)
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
