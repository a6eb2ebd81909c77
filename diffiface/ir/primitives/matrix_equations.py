"""Functions of matrices, Sylvester's and Riccati's equations, and banded systems. A failure gives NaN."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from ..core import Node, full, zeros_like
from .elementwise import add
from .linalg import Lapack, LinearInLast, adjoint, inv, repeated, same_shape, solve
from .structure import along, broadcast, concat, stack


def _expm(a: Any) -> Any:
    from scipy.linalg import expm

    if not np.isfinite(a).all():
        raise np.linalg.LinAlgError
    return expm(a).astype(a.dtype, copy=False)


def _logm(a: np.ndarray) -> np.ndarray:
    from scipy.linalg import logm

    if not np.isfinite(np.linalg.slogdet(a)[1]).all():
        raise np.linalg.LinAlgError
    found = np.empty_like(a)
    for k in np.ndindex(a.shape[:-2]):
        if (one := logm(a[k])).dtype.kind == "c" and a.dtype.kind != "c":
            raise np.linalg.LinAlgError
        found[k] = one
    return found


def _function_of_matrix(name: str, function: Callable[[np.ndarray], np.ndarray]) -> tuple[Lapack, Lapack]:
    """Make the primitives for a function and for its derivative, a corner of it at a block matrix."""

    def derivative(a: np.ndarray, e: np.ndarray) -> np.ndarray:
        n, size = a.shape[-1], np.max(np.abs(e), (-2, -1), keepdims=True, initial=0)
        size = np.where(size == 0, 1, size)  # a large direction must not make the method scale and square
        return np.asarray(function(np.block([[a, e / size], [np.zeros_like(a), a]]))[..., :n, n:] * size)

    def second_rule(da: Node | None, de: Node | None, y: Node, a: Node, e: Node) -> Node:
        zero, n = zeros_like(a), a.shape[-1]

        def block(corner: Node, edge: Node) -> Node:
            return concat(
                [concat([corner, edge], a.ndim - 1), concat([zero, corner], a.ndim - 1)], a.ndim - 2
            )

        whole = frechet(block(a, e), block(da or zero, de or zero))
        return along(along(whole, a.ndim - 2, range(n)), a.ndim - 1, range(n, 2 * n))

    frechet = LinearInLast(f"{name}_frechet", derivative, same_shape, second_rule)
    return Lapack(name, function, same_shape, lambda da, y, a: frechet(a, da)), frechet


def _sqrtm(a: Any, is_real: bool = False) -> Any:
    from scipy.linalg import sqrtm

    root = sqrtm(np.asarray_chkfinite(a.real if is_real else a))
    if is_real and root.dtype.kind != "c":
        raise np.linalg.LinAlgError
    if root.dtype.kind == "c" and a.dtype.kind != "c":
        raise np.linalg.LinAlgError
    return root


def _sylvester(a: Any, b: Any, q: Any) -> Any:
    from scipy.linalg import solve_sylvester

    sums = abs(np.linalg.eigvals(a)[..., None] + np.linalg.eigvals(b)[..., None, :])
    if (sums.min((-2, -1)) <= 4 * np.finfo(a.dtype).eps * sums.max((-2, -1))).any():
        raise np.linalg.LinAlgError  # LAPACK would perturb the equation and solve that
    return solve_sylvester(a, b, q)


def _sylvester_rule(
    da: Node | None, db: Node | None, dq: Node | None, x: Node, a: Node, b: Node, q: Node
) -> Node:
    rest = dq or zeros_like(x)
    rest = rest - da @ x if da else rest
    return sylvester(a, b, rest - x @ db if db else rest)


def _riccati(a: np.ndarray, b: np.ndarray, q: np.ndarray, r: np.ndarray, is_discrete: bool) -> np.ndarray:
    from scipy.linalg import solve_continuous_are, solve_discrete_are

    return np.asarray((solve_discrete_are if is_discrete else solve_continuous_are)(a, b, q, r), a.dtype)


def _riccati_rule(
    da: Node | None,
    db: Node | None,
    dq: Node | None,
    dr: Node | None,
    x: Node,
    a: Node,
    b: Node,
    q: Node,
    r: Node,
    is_discrete: bool,
) -> Node:
    """The gain is optimal, so it may be held still. That leaves Lyapunov's equation for the closed loop."""
    weighted = adjoint(b) @ x
    gain = solve(r + weighted @ b, weighted @ a) if is_discrete else solve(r, weighted)
    closed = a - b @ gain
    onward = adjoint(closed) @ x if is_discrete else x
    terms = [
        da and onward @ da,
        db and -(onward @ db @ gain),
        dq and 0.5 * dq,
        dr and 0.5 * (adjoint(gain) @ dr @ gain),
    ]
    half = reduce(add, filter(None, terms))
    change = half + adjoint(half)
    if is_discrete:  # Cayley's transform makes it the equation for continuous time
        eye = repeated(a, np.eye(a.shape[-1]))
        inverse = inv(closed + eye)
        closed, change = (closed - eye) @ inverse, 2 * (adjoint(inverse) @ change @ inverse)
    return sylvester(adjoint(closed), closed, -change)


def shifted(x: Node, by: int) -> Node:
    """`x[i - by]` at `i`, and zero where there is no such entry."""
    n = x.shape[0]
    zeros = full((min(abs(by), n), *x.shape[1:]), 0, x.dtype)
    kept = along(x, 0, range(max(-by, 0), n - max(by, 0)))
    return concat([zeros, kept] if by > 0 else [kept, zeros])


def transposed_bands(bands: Node, upper: int) -> Node:
    return stack([shifted(along(bands, 0, k), k - upper) for k in reversed(range(bands.shape[0]))])


class _BandedSolve(LinearInLast):
    def transposed(self, node: Node, last: Node) -> Node:
        return self(transposed_bands(node.args[0], node.params[1]), last, options=node.params[::-1])


def _solve_banded(bands: Any, b: Any, lower: int, upper: int) -> Any:
    from scipy.linalg import solve_banded

    return solve_banded((lower, upper), bands, b, check_finite=False)


def _banded_rule(
    dbands: Node | None, db: Node | None, x: Node, bands: Node, b: Node, lower: int, upper: int
) -> Node:
    rest = db or zeros_like(x)
    if dbands:
        for k in range(lower + upper + 1):
            rest = rest - shifted(broadcast(along(dbands, 0, k), x.shape, [1]) * x, k - upper)
    return banded_solve(bands, rest, options=(lower, upper))


expm, expm_frechet = _function_of_matrix("expm", _expm)
#: That of a real matrix must be real.
logm, logm_frechet = _function_of_matrix("logm", _logm)
#: Likewise. With `options=(True,)` a complex matrix stands for a real one whose root must be complex.
sqrtm = Lapack("sqrtm", _sqrtm, same_shape, lambda da, y, a, *_: sylvester(y, y, da))
#: The stabilising solution for `a, b, q, r`. `options=(whether time is discrete,)`.
riccati = Lapack("riccati", _riccati, lambda a, *_: a, _riccati_rule)
#: The `x` of `a @ x + x @ b = q`.
sylvester: Lapack = LinearInLast("sylvester", _sylvester, same_shape, _sylvester_rule)
#: One matrix, in LAPACK's storage by diagonals. `options` are the numbers of them below and above.
banded_solve: Lapack = _BandedSolve(
    "banded_solve", _solve_banded, same_shape, _banded_rule, columns_apart=True
)
