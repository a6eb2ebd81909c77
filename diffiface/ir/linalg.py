"""Linear algebra on stacks of matrices. Arguments have the same leading axes and dtype.

None of these raises: where LAPACK fails the result is NaN. The recorder guards against that, so that the
function itself runs again and meets NumPy's exception.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .core import TUPLE, Cotangent, DType, Node, Primitive, Shape, constant, full, items
from .elementwise import absolute, where
from .picking import diagonal
from .reductions import any_, max_, sum_
from .structure import along, broadcast, broadcast_to, concat, swap_last


def _like(x: Node, matrix: Any) -> Node:
    """A constant matrix, repeated to the shape of `x`."""
    return broadcast_to(constant(np.array(matrix, x.dtype if matrix.dtype.kind == "f" else None)), x.shape)


def _triangle(x: Node, lower: bool, offset: int = 0) -> Node:
    """One triangle, and zeros in place of the other. `offset=-1` leaves the diagonal out."""
    mask = np.tri(x.shape[-1], k=offset, dtype=bool)
    return where(_like(x, mask if lower else mask.T), x, 0)


def _symmetric(x: Node) -> Node:
    """The matrix that the lower triangle stands for."""
    return where(_like(x, np.tri(x.shape[-1], dtype=bool)), x, swap_last(x))


def _by_column(v: Node, rows: int) -> Node:
    """A matrix whose column `j` is filled with `v[j]`."""
    return broadcast(v, (*v.shape[:-1], rows, v.shape[-1]), [v.ndim - 1])


def _by_matrix(scalars: Node, like: Node) -> Node:
    return broadcast(scalars, like.shape, [like.ndim - 2, like.ndim - 1])


def _total(x: Node) -> Node:
    return sum_(x, [x.ndim - 2, x.ndim - 1])


def _unless_lost(values: Node, differences: Node) -> Node:
    """Zero for a difference that is within the rounding of the values, so that dividing by it shows."""
    n = values.shape[-1]
    noise = 4 * n * float(np.finfo(values.dtype).eps) * max_(absolute(values), [values.ndim - 1])
    return where(absolute(differences) <= _by_matrix(noise, differences), 0, differences)


def _over_gaps(x: Node, values: Node) -> Node:
    """`x[i, j] / (values[j] - values[i])`, and zero on the diagonal."""
    n = values.shape[-1]
    gaps, eye = _by_column(values, n) - swap_last(_by_column(values, n)), _like(x, np.eye(n, dtype=bool))
    return where(eye, 0, x) / where(eye, 1, _unless_lost(values, gaps))


class _Lapack(Primitive):
    """`function` computes it, `form` gives the shape (a list of them for several results), `rule` the JVP."""

    def __init__(
        self, name: str, function: Callable[..., Any], form: Callable[..., Any], rule: Callable[..., Any]
    ) -> None:
        super().__init__(name)
        self.function, self.form, self.rule = function, form, rule

    def __call__(self, *args: Node, options: tuple[Any, ...] = ()) -> Node:
        form = self.form(*[a.shape for a in args])
        several = isinstance(form, list)
        return Node(self, args, options or None, () if several else form, TUPLE if several else args[0].dtype)

    def results(self, node: Node) -> list[tuple[Shape, DType]]:
        return [(shape, node.args[0].dtype) for shape in self.form(*[a.shape for a in node.args])]

    def evaluator(self, node: Node) -> Callable[..., Any]:
        function, options, several = self.function, node.params or (), node.dtype is TUPLE
        forms = self.results(node) if several else [(node.shape, node.dtype)]
        batch = node.args[0].shape[:-2]

        def one(*args: Any) -> Any:
            try:
                return function(*args, *options)
            except np.linalg.LinAlgError:
                found = [np.full(shape, math.nan, dtype) for shape, dtype in forms]
                # One matrix that fails must not spoil the others, which `where` may go on to choose.
                for k in np.ndindex(batch) if batch else ():
                    try:
                        part = function(*[a[k] for a in args], *options)
                    except np.linalg.LinAlgError:
                        continue
                    for whole, value in zip(found, part if several else [part]):
                        whole[k] = value
                return found if several else found[0][()]

        return one

    def jvp(self, node: Node, tangents: Sequence[Any]) -> Any:
        results = items(node) if node.dtype is TUPLE else [node]
        return self.rule(*tangents, *results, *node.args, *(node.params or ()))


class _LinearInLast(_Lapack):
    """Its transpose in the second argument is the same operation on the transpose of the first."""

    def transposable(self, node: Node, index: int) -> bool:
        return index == 1

    def pull(self, node: Node, cotangent: Cotangent, index: int) -> Cotangent:
        flipped = tuple(not lower for lower in node.params or ())
        pulled = self(swap_last(node.args[0]), cotangent.value, options=flipped)
        if cotangent.used is None:
            return Cotangent(pulled)
        mixed = [node.ndim - 2, node.ndim - 1] if self is expm_frechet else [node.ndim - 2]
        used = broadcast(any_(cotangent.used, mixed), node.shape, mixed)
        return Cotangent(where(used, pulled, 0), used)


def _residual(da: Node | None, db: Node | None, x: Node) -> Node:
    assert da or db
    return db - da @ x if da and db else -(da @ x) if da else db  # type: ignore[return-value]


def _solve_triangular(a: Any, b: Any, lower: bool) -> Any:
    from scipy.linalg import solve_triangular

    if a.ndim == 2:
        return solve_triangular(a, b, lower=lower, check_finite=False) if b.size else b
    found = np.array(b)
    for k in range(a.shape[-1]) if lower else reversed(range(a.shape[-1])):  # all matrices at once
        done = slice(k) if lower else slice(k + 1, None)
        found[..., k, :] -= (a[..., k : k + 1, done] @ found[..., done, :])[..., 0, :]
        found[..., k, :] /= a[..., k, k, None]
    return found


def _cholesky_rule(da: Node, factor: Node, a: Node) -> Node:
    half = triangular_solve(factor, _symmetric(da), options=(True,))
    whitened = triangular_solve(factor, swap_last(half), options=(True,))
    n = a.shape[-1]
    return factor @ (_triangle(whitened, True) * _like(a, 1 - np.eye(n) / 2))


def _cofactors(a: Any) -> Any:
    """From the singular values, which unlike `det * inv` holds for a singular matrix too."""
    u, s, vt = np.linalg.svd(a)
    others = np.prod(np.where(np.eye(s.shape[-1], dtype=bool), 1, s[..., None, :]), -1)
    return (u * (np.sign(np.linalg.det(u @ vt))[..., None] * others)[..., None, :]) @ vt


def _cofactors_rule(da: Node, c: Node, a: Node) -> Node:
    values = items(svd(a))[1]
    least = along(_unless_lost(values, _by_column(values, 1)), a.ndim - 1, a.shape[-1] - 1)
    determinant = where(any_(least, [least.ndim - 1]), det(a), 0)  # no digit is left near a singular matrix
    return (_by_matrix(_total(c * da), c) * c - c @ swap_last(da) @ c) / _by_matrix(determinant, c)


def _eigh_rule(da: Node, w: Node, v: Node, a: Node) -> list[Node]:
    turned = swap_last(v) @ _symmetric(da) @ v
    return [diagonal(turned), v @ _over_gaps(turned, w)]


def _real_eig(a: Any) -> Any:
    w, v = np.linalg.eig(a)
    if w.dtype.kind == "c":
        raise np.linalg.LinAlgError
    return w, v


def _eig_rule(da: Node, w: Node, v: Node, a: Node) -> list[Node]:
    turned = solve(v, da @ v)
    dv = v @ _over_gaps(turned, w)
    return [diagonal(turned), dv - v * _by_column(sum_(v * dv, [v.ndim - 2]), v.shape[-2])]


def _svd_rule(da: Node, u: Node, s: Node, vt: Node, a: Node) -> list[Node]:
    (m, n), k, v = a.shape[-2:], s.shape[-1], swap_last(vt)
    turned = swap_last(u) @ da @ v
    sums = _unless_lost(s, _by_column(s, k) + swap_last(_by_column(s, k)))
    eye = _like(turned, np.eye(k, dtype=bool))
    even = 0.5 * _over_gaps(turned + swap_last(turned), s)
    odd = 0.5 * where(eye, 0, turned - swap_last(turned)) / where(eye, 1, sums)
    du, dv = u @ (even + odd), v @ (even - odd)
    if m > n:
        du = du + (da @ v - u @ turned) / _unless_lost(s, _by_column(s, m))
    if n > m:
        dv = dv + (swap_last(da) @ u - v @ swap_last(turned)) / _unless_lost(s, _by_column(s, n))
    return [du, diagonal(turned), swap_last(dv)]


def _qr_rule(da: Node, q: Node, r: Node, a: Node) -> list[Node]:
    pivots = diagonal(r)
    lost = _unless_lost(pivots, _by_column(pivots, r.shape[-1]))
    r = where(_like(r, np.eye(r.shape[-1], dtype=bool)), lost, r)
    scaled = swap_last(triangular_solve(swap_last(r), swap_last(da), options=(True,)))
    turned = swap_last(q) @ scaled
    below = _triangle(turned, True, -1)
    upper = turned - (below - swap_last(below))
    return [scaled - q @ upper, upper @ r]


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


def _same(*shapes: Shape) -> Shape:
    return shapes[-1]


def _thin(a: Shape) -> list[Shape]:
    k = min(a[-2:])
    return [(*a[:-1], k), (*a[:-2], k), (*a[:-2], k, a[-1])]


solve: _Lapack = _LinearInLast(
    "solve", np.linalg.solve, _same, lambda da, db, x, a, b: solve(a, _residual(da, db, x))
)
#: `options=(lower,)`. It reads that triangle only.
triangular_solve: _Lapack = _LinearInLast(
    "triangular_solve",
    _solve_triangular,
    _same,
    lambda da, db, x, a, b, lower: triangular_solve(
        a, _residual(da and _triangle(da, lower), db, x), options=(lower,)
    ),
)
inv: _Lapack = _Lapack("inv", np.linalg.inv, _same, lambda da, y, a: -(y @ da @ y))
#: Reads the lower triangle, as `eigh` does.
cholesky: _Lapack = _Lapack("cholesky", np.linalg.cholesky, _same, _cholesky_rule)
det: _Lapack = _Lapack("det", np.linalg.det, lambda a: a[:-2], lambda da, y, a: _total(cofactors(a) * da))
cofactors: _Lapack = _Lapack("cofactors", _cofactors, _same, _cofactors_rule)
slogdet: _Lapack = _Lapack(
    "slogdet",
    np.linalg.slogdet,
    lambda a: [a[:-2], a[:-2]],
    lambda da, sign, y, a: [None, _total(swap_last(inv(a)) * da)],
)
eigh: _Lapack = _Lapack("eigh", np.linalg.eigh, lambda a: [a[:-1], a], _eigh_rule)
#: For a real spectrum.
eig: _Lapack = _Lapack("eig", _real_eig, lambda a: [a[:-1], a], _eig_rule)
svd: _Lapack = _Lapack("svd", lambda a: np.linalg.svd(a, full_matrices=False), _thin, _svd_rule)
#: For a matrix that is not wide.
qr: _Lapack = _Lapack("qr", np.linalg.qr, lambda a: _thin(a)[::2], _qr_rule)
expm: _Lapack = _Lapack("expm", _expm, _same, lambda da, y, a: expm_frechet(a, da))
expm_frechet: _Lapack = _LinearInLast("expm_frechet", _expm_frechet, _same, _expm_frechet_rule)
