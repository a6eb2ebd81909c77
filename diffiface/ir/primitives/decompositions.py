"""Eigenvalues, singular values, QR and LU, and what is differentiated through them.

The signs and the order of vectors depend on the LAPACK driver. So these primitives take, as their option, the
`Routine` that the function called, and no backend replaces it with its own.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core import Node, Shape, full, items
from .elementwise import absolute, equal, sign, where
from .linalg import (
    Lapack,
    by_column,
    by_matrix,
    repeated,
    same_shape,
    solve,
    symmetric,
    total,
    triangle,
    triangular_solve,
)
from .picking import diagonal
from .reductions import any_, cumprod, max_, sum_
from .structure import along, concat, flip, swap_last


@dataclass(frozen=True)
class Routine:
    """A function with its keywords. Unlike a `partial` it compares by value, so that equal nodes merge."""

    function: Callable[..., Any]
    keywords: tuple[tuple[str, Any], ...] = ()

    def __call__(self, *args: Any) -> Any:
        return self.function(*args, **dict(self.keywords))

    def __repr__(self) -> str:
        return " ".join([self.function.__name__, *[f"{name}={value}" for name, value in self.keywords]])


def routine(function: Callable[..., Any], **keywords: Any) -> Routine:
    return Routine(function, tuple(keywords.items()))


THIN_SVD = routine(np.linalg.svd, full_matrices=False)


def _run(*args: Any) -> Any:
    return args[-1](*args[:-1])


def identity_mask(x: Node) -> Node:
    return repeated(x, np.eye(x.shape[-1], dtype=bool))


def _gaps(values: Node) -> Node:
    """`values[j] - values[i]`, and one on the diagonal."""
    columns = by_column(values, values.shape[-1])
    return where(identity_mask(columns), 1, _unless_lost(values, columns - swap_last(columns)))


def _over_gaps(x: Node, values: Node) -> Node:
    return where(identity_mask(x), 0, x) / _gaps(values)


def _nan_where(undefined: Node, tangent: Node) -> Node:
    return tangent * where(undefined, full(tangent.shape, math.nan, tangent.dtype), 1)


def _unless_lost(values: Node, differences: Node) -> Node:
    """Zero for a difference that is within the rounding of the values, so that dividing by it shows."""
    n = values.shape[-1]
    noise = 4 * n * float(np.finfo(values.dtype).eps) * max_(absolute(values), [values.ndim - 1])
    return where(absolute(differences) <= by_matrix(noise, differences), 0, differences)


def _eigh_rule(da: Node, w: Node, v: Node, *_: Any) -> list[Node]:
    turned = swap_last(v) @ symmetric(da) @ v
    return [diagonal(turned), v @ _over_gaps(turned, w)]


def _pencil_rule(da: Node | None, db: Node | None, w: Node, v: Node, *_: Any) -> list[Node]:
    stiff, mass = (swap_last(v) @ symmetric(d) @ v if d else full(v.shape, 0, v.dtype) for d in (da, db))
    turned = stiff - mass * by_column(w, w.shape[-1])
    return [diagonal(turned), v @ (_over_gaps(turned, w) - where(identity_mask(v), 0.5 * mass, 0))]


def _real_eig(a: Any, pairs: Routine, values: Routine | None) -> Any:
    w, v = pairs(a)
    wanted = values(a) if values else w  # which need not come in the same order
    if w.imag.any() or wanted.imag.any():
        raise np.linalg.LinAlgError
    w, v, wanted = w.real, v.real, wanted.real.copy()
    order = np.take_along_axis(w.argsort(kind="stable"), wanted.argsort(kind="stable").argsort(), -1)
    return wanted, np.take_along_axis(v, order[..., None, :], -1)


def _eig_rule(da: Node, w: Node, v: Node, *_: Any) -> list[Node]:
    turned = solve(v, da @ v)
    dv = v @ _over_gaps(turned, w)
    tied = any_(equal(_gaps(w), 0), [v.ndim - 1])  # the vectors may then not span the space
    return [_nan_where(tied, diagonal(turned)), dv - v * by_column(sum_(v * dv, [v.ndim - 2]), v.shape[-2])]


def _thin_svd(a: Any, how: Routine) -> Any:
    u, s, vt = how(a)
    return u[..., : s.shape[-1]], s, vt[..., : s.shape[-1], :]


def _svd_rule(da: Node, u: Node, s: Node, vt: Node, a: Node, _: Routine) -> list[Node]:
    (m, n), k, v = a.shape[-2:], s.shape[-1], swap_last(vt)
    turned = swap_last(u) @ da @ v
    sums = _unless_lost(s, by_column(s, k) + swap_last(by_column(s, k)))
    eye = identity_mask(turned)
    even = 0.5 * _over_gaps(turned + swap_last(turned), s)
    odd = 0.5 * where(eye, 0, turned - swap_last(turned)) / where(eye, 1, sums)
    du, dv = u @ (even + odd), v @ (even - odd)
    if m > n:
        du = du + (da @ v - u @ turned) / _unless_lost(s, by_column(s, m))
    if n > m:
        dv = dv + (swap_last(da) @ u - v @ swap_last(turned)) / _unless_lost(s, by_column(s, n))
    return [du, diagonal(turned), swap_last(dv)]


def _qr_rule(da: Node, q: Node, r: Node, a: Node) -> list[Node]:
    pivots = diagonal(r)
    lost = _unless_lost(pivots, by_column(pivots, r.shape[-1]))
    r = where(identity_mask(r), lost, r)
    scaled = swap_last(triangular_solve(swap_last(r), swap_last(da), options=(True,)))
    turned = swap_last(q) @ scaled
    below = triangle(turned, True, -1)
    upper = turned - (below - swap_last(below))
    return [scaled - q @ upper, upper @ r]


def _completion(u: Any, a: Any, how: Routine, index: int) -> Any:
    whole = how(a)[index]
    return (whole.mT if index else whole)[..., u.shape[-1] :]


def _completion_rule(du: Node | None, da: Node | None, rest: Node, u: Node, *_: Any) -> Node | None:
    # Several columns may also turn among themselves, as the algorithm pleases.
    return du and u @ (swap_last(du) @ rest) * (-1 if rest.shape[-1] == 1 else math.nan)


def _pinv_rule(da: Node, y: Node, a: Node, _: Routine) -> Node:
    if a.shape[-2] < a.shape[-1]:
        return swap_last(_pinv_rule(swap_last(da), swap_last(y), swap_last(a), _))
    back = y @ swap_last(y) @ swap_last(da)
    deficient = total(swap_last(y) * a) < a.shape[-1] - 0.5  # the trace of a projector is its rank
    return _nan_where(by_matrix(deficient, y), back - (back @ a + y @ da) @ y)


def _lu(a: Any) -> Any:
    from scipy.linalg import lu

    p, lower, upper = lu(a)
    return np.tril(lower, -1) + upper, p.mT.astype(a.dtype)


def _lu_rule(da: Node, both: Node, p: Node, a: Node) -> list[Node | None]:
    lower, upper = where(identity_mask(both), 1, triangle(both, True)), triangle(both, False)
    half = triangular_solve(lower, p @ da, options=(True,))
    x = swap_last(triangular_solve(swap_last(upper), swap_last(half), options=(True,)))
    return [lower @ triangle(x, True, -1) + triangle(x, False) @ upper, None]


def _cofactors(a: Any) -> Any:
    size = np.linalg.det(a)
    if (abs(size) > np.finfo(a.dtype).smallest_normal).all():
        found = size[..., None, None] * np.linalg.inv(a).mT
        if np.isfinite(found).all():
            return found
    u, s, vt = np.linalg.svd(a)  # slower, but holds for a singular matrix too
    others = np.prod(np.where(np.eye(s.shape[-1], dtype=bool), 1, s[..., None, :]), -1)
    return (u * (np.sign(np.linalg.det(u @ vt))[..., None] * others)[..., None, :]) @ vt


def _product_before(x: Node) -> Node:
    last = x.ndim - 1
    shifted = [full((*x.shape[:-1], 1), 1, x.dtype), along(x, last, range(x.shape[-1] - 1))]
    return cumprod(concat(shifted, last), last)


def _cofactors_rule(da: Node, c: Node, a: Node) -> Node:
    """In the frames of the singular vectors, where no division is needed."""
    u, s, vt = items(svd(a, options=(THIN_SVD,)))
    n, last, eye = s.shape[-1], a.ndim - 1, identity_mask(a)
    rows = where(eye, 1, by_column(s, n))
    others = where(eye, 0, _product_before(rows) * flip(_product_before(flip(rows, last)), last))
    turned = swap_last(u) @ da @ swap_last(vt)
    along_diagonal = by_column(sum_(others * by_column(diagonal(turned), n), [last]), n)
    change = where(eye, along_diagonal, -(others * swap_last(turned)))
    return by_matrix(sign(det(u @ vt)), a) * (u @ change @ vt)


def _thin(a: Shape) -> list[Shape]:
    k = min(a[-2:])
    return [(*a[:-1], k), (*a[:-2], k), (*a[:-2], k, a[-1])]


def _spectrum(a: Shape, *_: Shape) -> list[Shape]:
    return [a[:-1], a]


#: The derivative is that of the lower triangle, so a routine that reads the other needs a symmetric matrix.
eigh = Lapack("eigh", _run, _spectrum, _eigh_rule)
#: Likewise for `a v = w b v`, with `v.T b v = 1`.
eigh_pencil = Lapack("eigh_pencil", _run, _spectrum, _pencil_rule)
#: For a real spectrum. `options=(routine, the routine whose eigenvalues are wanted or None)`.
eig = Lapack("eig", _real_eig, _spectrum, _eig_rule)
svd: Lapack = Lapack("svd", _thin_svd, _thin, _svd_rule)
#: For a matrix that is not wide.
qr = Lapack("qr", np.linalg.qr, lambda a: _thin(a)[::2], _qr_rule)
#: The columns that make `u`, a thin factor of `a`, square. `options=(routine, which of its results)`.
completion = Lapack("completion", _completion, lambda u, a: (*u[:-1], u[-2] - u[-1]), _completion_rule)
pinv = Lapack("pinv", _run, lambda a: (*a[:-2], a[-1], a[-2]), _pinv_rule)
#: Of a square matrix: both triangles in one, and `p` such that they multiply to `p @ a`.
lu = Lapack("lu", _lu, lambda a: [a, a], _lu_rule)
det: Lapack = Lapack("det", np.linalg.det, lambda a: a[:-2], lambda da, y, a: total(cofactors(a) * da))
cofactors: Lapack = Lapack("cofactors", _cofactors, same_shape, _cofactors_rule)
