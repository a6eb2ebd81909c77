"""`scipy.linalg`: structured matrices, functions of matrices and matrix equations."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, cast

from ..._util.libraries import np, tolerant
from ...ir.core import Node, real_dtype
from ...ir.primitives import linalg as la
from ...ir.primitives import matrix_equations as m
from ...ir.primitives.decompositions import routine
from ...ir.primitives.elementwise import conjugate
from ...ir.primitives.opaque import opaque
from ...ir.primitives.structure import along, concat, reshape
from ...trace.dispatch import implements
from ...trace.recording import Unsupported
from ...trace.values import apply, is_traced, lift_all, static
from ..numpy.linalg import adjoint, checked, floats, lapack, solved, validated
from .searches import guarded_search

sl = tolerant("scipy.linalg")


def _single(ndim: int, arrays: list[Any]) -> list[Any]:
    if any(a.ndim > ndim for a in arrays):
        raise Unsupported("a stack of matrices")
    return [np.atleast_1d(a) for a in arrays]


@implements(sl.toeplitz)
def toeplitz(c: Any, r: Any = None) -> Any:
    c, r = _single(1, lift_all(c, np.conjugate(c) if r is None else r))
    return np.concatenate([c[::-1], r[1:]])[np.add.outer(np.arange(len(c))[::-1], np.arange(len(r)))]


@implements(sl.circulant)
def circulant(c: Any) -> Any:
    c = np.atleast_1d(*lift_all(c))
    return c[..., np.subtract.outer(*[np.arange(c.shape[-1])] * 2) % c.shape[-1]]


def _banded(bands: Any, b: Any, lower: int, upper: int) -> Any:
    def build(left: Node, right: Node) -> Node:
        columns = right if right.ndim == 2 else reshape(right, (right.size, 1))
        return reshape(m.banded_solve(left, columns, options=(lower, upper)), right.shape)

    return checked(apply(build, bands, b))


@implements(sl.solve_banded)
def solve_banded(l_and_u: Any, ab: Any, b: Any, *, check_finite: Any = True) -> Any:
    ab, b = _single(2, validated(check_finite, ab, b))
    return _banded(ab, b, int(l_and_u[0]), int(l_and_u[1]))


def _nan_unless_definite(ab: Any, lower: bool) -> Any:
    try:
        return sl.cholesky_banded(ab, lower=lower, check_finite=False)[0 if lower else -1].real.min()
    except ValueError:
        return ab.real.dtype.type(np.nan)


@implements(sl.solveh_banded)
def solveh_banded(ab: Any, b: Any, *, lower: Any = False, check_finite: Any = True) -> Any:
    ab, b = _single(2, validated(check_finite, ab, b))
    width, lower = len(ab) - 1, bool(lower)
    test = routine(_nan_unless_definite, lower=lower)
    checked(apply(lambda node: opaque(test, (node,), (), real_dtype(node.dtype)), ab))

    def both_sides(half: Node) -> Node:
        mirrored = conjugate(m.transposed_bands(half, 0 if lower else width))
        above, below = (mirrored, half) if lower else (half, mirrored)
        return concat([along(above, 0, range(width)), below])

    if ab.dtype.kind == "c":
        ab = np.where(np.arange(width + 1)[:, None] == (0 if lower else width), ab.real, ab)
    return _banded(apply(both_sides, ab), b, width, width)


@implements(sl.expm)
def expm(A: Any) -> Any:
    return apply(m.expm, np.atleast_2d(*floats(A)))


@implements(sl.sqrtm)
def sqrtm(A: Any) -> Any:
    a = np.atleast_2d(*floats(A))
    if (dtype := sl.sqrtm(a.value).dtype).kind == a.dtype.kind:
        return lapack(m.sqrtm, a)
    return lapack(m.sqrtm, a.astype(dtype), options=(True,))


def _balancing(a: np.ndarray, *options: bool) -> tuple[np.ndarray, np.ndarray]:
    return cast("tuple[np.ndarray, np.ndarray]", sl.matrix_balance(a, *options, separate=True)[1])


@implements(sl.matrix_balance)
def matrix_balance(
    A: np.ndarray, permute: bool = True, scale: bool = True, separate: bool = False
) -> tuple[np.ndarray, object]:
    """The scales are powers of two, so they stay the same nearby. SciPy's own second result is kept."""
    a = np.atleast_2d(*_single(2, floats(A)))
    scales, order = cast("list[np.ndarray]", guarded_search(_balancing, a, *static((permute, scale))))
    return a[np.ix_(order, order)] * (scales / scales[:, None]), (None, None) if separate else None


@implements(sl.logm)
def logm(A: np.ndarray) -> np.ndarray:
    found = lapack(m.logm, np.atleast_2d(*floats(A)))
    if np.isnan(found.value).any():
        raise Unsupported("a matrix that has an eigenvalue of zero, or a real one that has a negative one")
    return cast(np.ndarray, found)


@implements(sl.fractional_matrix_power)
def fractional_matrix_power(A: np.ndarray, t: np.ndarray) -> np.ndarray:
    if not is_traced(t) and t == int(t):
        return np.linalg.matrix_power(A, int(t))
    return cast(np.ndarray, expm(t * logm(lift_all(A, t)[0])))


def _riccati(function: Callable[..., np.ndarray], is_discrete: bool) -> None:
    @implements(function)
    def solve_riccati(
        a: np.ndarray,
        b: np.ndarray,
        q: np.ndarray,
        r: np.ndarray,
        e: np.ndarray | None = None,
        s: np.ndarray | None = None,
        balanced: bool = True,
    ) -> np.ndarray:
        """`e` and `s` are taken into the other four matrices."""
        given = map(
            np.atleast_2d, _single(2, floats(*[own for own in (a, b, q, r, e, s) if own is not None]))
        )
        a, b, q, r, e, s = (None if own is None else next(given) for own in (a, b, q, r, e, s))  # type: ignore[assignment]
        if s is not None:
            gain = solved(la.solve, r, adjoint(s))
            a, q = a - b @ gain, q - (s @ gain + adjoint(s @ gain)) / 2
        if e is None:
            return cast(np.ndarray, lapack(m.riccati, a, b, q, r, options=(is_discrete,)))
        inverse = lapack(la.inv, e)
        found = lapack(m.riccati, inverse @ a, inverse @ b, q, r, options=(is_discrete,))
        return cast(np.ndarray, adjoint(inverse) @ found @ inverse)


_riccati(sl.solve_continuous_are, False)
_riccati(sl.solve_discrete_are, True)


@implements(sl.solve_sylvester)
def solve_sylvester(a: Any, b: Any, q: Any) -> Any:
    x = lapack(m.sylvester, *[np.atleast_2d(given) for given in _single(2, floats(a, b, q))])
    if np.isnan(x.value).any():
        raise Unsupported("an equation that has no unique solution")
    return x


@implements(sl.solve_continuous_lyapunov)
def solve_continuous_lyapunov(a: Any, q: Any) -> Any:
    a, q = floats(a, q)
    return solve_sylvester(a, adjoint(a), q)


@implements(sl.solve_discrete_lyapunov)
def solve_discrete_lyapunov(a: Any, q: Any, method: Any = None) -> Any:
    a, q = _single(2, floats(a, q))
    if (method or ("direct" if len(a) < 10 else "bilinear")).lower() == "direct":
        return solved(la.solve, np.eye(a.size, dtype=a.dtype) - np.kron(a, a.conj()), q.ravel()).reshape(
            q.shape
        )
    eye = np.eye(len(a), dtype=a.dtype)
    inverse = lapack(la.inv, a + eye)
    return solve_continuous_lyapunov(inverse @ (a - eye), -2 * inverse @ q @ adjoint(inverse))
