"""Functions of matrices, Sylvester's equation and banded systems. As in `linalg`, a failure gives NaN."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..core import Node, full
from .linalg import Lapack, LinearInLast, same_shape
from .structure import along, broadcast, concat, stack


def _expm(a: Any) -> Any:
    from scipy.linalg import expm

    if not np.isfinite(a).all():
        raise np.linalg.LinAlgError
    return expm(a).astype(a.dtype, copy=False)


def _expm_frechet(a: Any, e: Any) -> Any:
    n, size = a.shape[-1], np.max(np.abs(e), (-2, -1), keepdims=True, initial=0)
    size = np.where(size == 0, 1, size)  # a large direction must not make the exponential scale and square
    return _expm(np.block([[a, e / size], [np.zeros_like(a), a]]))[..., :n, n:] * size


def _expm_frechet_rule(da: Node | None, de: Node | None, y: Node, a: Node, e: Node) -> Node:
    zero, n = full(a.shape, 0, a.dtype), a.shape[-1]

    def block(corner: Node, edge: Node) -> Node:
        return concat([concat([corner, edge], a.ndim - 1), concat([zero, corner], a.ndim - 1)], a.ndim - 2)

    whole = expm_frechet(block(a, e), block(da or zero, de or zero))
    return along(along(whole, a.ndim - 2, range(n)), a.ndim - 1, range(n, 2 * n))


def _sqrtm(a: Any) -> Any:
    from scipy.linalg import sqrtm

    root = sqrtm(np.asarray_chkfinite(a))
    if root.dtype.kind == "c":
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
    rest = dq or full(x.shape, 0, x.dtype)
    rest = rest - da @ x if da else rest
    return sylvester(a, b, rest - x @ db if db else rest)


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
    rest = db or full(x.shape, 0, x.dtype)
    if dbands:
        for k in range(lower + upper + 1):
            rest = rest - shifted(broadcast(along(dbands, 0, k), x.shape, [1]) * x, k - upper)
    return banded_solve(bands, rest, options=(lower, upper))


expm = Lapack("expm", _expm, same_shape, lambda da, y, a: expm_frechet(a, da))
expm_frechet: Lapack = LinearInLast("expm_frechet", _expm_frechet, same_shape, _expm_frechet_rule)
#: Where it is real.
sqrtm = Lapack("sqrtm", _sqrtm, same_shape, lambda da, y, a: sylvester(y, y, da))
#: The `x` of `a @ x + x @ b = q`.
sylvester: Lapack = LinearInLast("sylvester", _sylvester, same_shape, _sylvester_rule)
#: One matrix, in LAPACK's storage by diagonals. `options` are the numbers of them below and above.
banded_solve: Lapack = _BandedSolve(
    "banded_solve", _solve_banded, same_shape, _banded_rule, columns_apart=True
)
