"""Eigenvalues, singular values, QR and LU, and what is differentiated through them.

The signs and the order of vectors depend on the LAPACK driver. So these primitives take, as their option, the
`Routine` that the function called, and no backend replaces it with its own.

A complex vector is free in its phase, too. The rules keep that as still as they can, which is right for all
that does not depend on it. Whoever builds one then turns it to the phase that the routine gives it.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from ..core import BOOL, DType, Node, Shape, full, items, zeros_like
from .elementwise import E, absolute, cast, conjugate, equal, real, sign, where
from .linalg import (
    Lapack,
    adjoint,
    by_column,
    by_matrix,
    hermitian,
    repeated,
    same_shape,
    solve,
    total,
    triangle,
    triangular_solve,
)
from .picking import diagonal
from .reductions import any_, cumprod, max_, sum_
from .structure import along, concat, flip, swap_last

Sizes = TypeVar("Sizes", Node, np.ndarray)


@dataclass(frozen=True)
class Routine:
    """A function with its keywords. Unlike a `partial` it compares by value, so that equal nodes merge."""

    function: Callable[..., Any]
    keywords: tuple[tuple[str, Any], ...] = ()
    #: The arguments that come before those of a call.
    first: tuple[object, ...] = ()

    def __call__(self, *args: Any) -> Any:
        return self.function(*self.first, *args, **dict(self.keywords))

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
    return where(identity_mask(x), 0, x) / cast(_gaps(values), x.dtype)


def _nan_where(undefined: Node, tangent: Node) -> Node:
    return tangent * where(undefined, full(tangent.shape, math.nan, tangent.dtype), 1)


def _unless_lost(values: Node, differences: Node) -> Node:
    """Zero for a difference that is within the rounding of the values, so that dividing by it shows."""
    n = values.shape[-1]
    noise = 4 * n * float(np.finfo(values.dtype).eps) * max_(absolute(values), [values.ndim - 1])
    return where(absolute(differences) <= by_matrix(noise, differences), 0, differences)


def _is_tiny(size: Sizes) -> Sizes:
    return size < (1e-6 if size.dtype.itemsize == 8 else 1e-3)


#: Whether the size of the entry that fixes a vector's phase is too small for that. It is a hint.
loses_phase = E(_is_tiny, name="loses_phase", dtype=BOOL, expansion=_is_tiny)


def _eigh_rule(da: Node, w: Node, v: Node, *_: Any) -> list[Node]:
    turned = adjoint(v) @ hermitian(da) @ v
    return [real(diagonal(turned)), v @ _over_gaps(turned, w)]


def _pencil_rule(da: Node | None, db: Node | None, w: Node, v: Node, *_: Any) -> list[Node]:
    stiff, mass = (adjoint(v) @ hermitian(d) @ v if d else zeros_like(v) for d in (da, db))
    turned = stiff - mass * by_column(cast(w, v.dtype), w.shape[-1])
    return [real(diagonal(turned)), v @ (_over_gaps(turned, w) - where(identity_mask(v), 0.5 * mass, 0))]


def _eig(a: Any, pairs: Routine, values: Routine | None) -> Any:
    w, v = pairs(a)
    wanted = values(a) if values else w  # which need not come in the same order
    if a.dtype.kind == "c":
        return wanted, np.take_along_axis(v, nearest(wanted, w)[..., None, :], -1) if values else v
    if w.imag.any() or wanted.imag.any():
        raise np.linalg.LinAlgError
    w, v, wanted = w.real, v.real, wanted.real.copy()
    order = np.take_along_axis(w.argsort(kind="stable"), wanted.argsort(kind="stable").argsort(), -1)
    return wanted, np.take_along_axis(v, order[..., None, :], -1)


def nearest(wanted: np.ndarray, found: np.ndarray) -> np.ndarray:
    """Return the position of each eigenvalue among the same ones in another order."""
    from scipy.optimize import linear_sum_assignment

    order = np.empty(wanted.shape, np.intp)
    for k in np.ndindex(wanted.shape[:-1]):
        order[k] = linear_sum_assignment(abs(wanted[k][:, None] - found[k]))[1]
    return order


def _eig_rule(da: Node, w: Node, v: Node, *_: Any) -> list[Node]:
    turned = solve(v, da @ v)
    dv = v @ _over_gaps(turned, w)
    tied = any_(equal(_gaps(w), 0), [v.ndim - 1])  # the vectors may then not span the space
    stretch = by_column(sum_(conjugate(v) * dv, [v.ndim - 2]), v.shape[-2])
    return [_nan_where(tied, diagonal(turned)), dv - v * stretch]


def _thin_svd(a: Any, how: Routine) -> Any:
    u, s, vt = how(a)
    return u[..., : s.shape[-1]], s, vt[..., : s.shape[-1], :]


def _svd_rule(da: Node, u: Node, s: Node, vt: Node, a: Node, _: Routine) -> list[Node]:
    (m, n), k, v = a.shape[-2:], s.shape[-1], adjoint(vt)
    turned = adjoint(u) @ da @ v
    skew, sums = turned - adjoint(turned), _unless_lost(s, by_column(s, k) + swap_last(by_column(s, k)))
    if a.dtype.kind != "c":  # so that the diagonal is zero, also for a singular value of zero
        skew, sums = where(identity_mask(skew), 0, skew), where(identity_mask(skew), 1, sums)
    even, odd = 0.5 * _over_gaps(turned + adjoint(turned), s), 0.5 * skew / cast(sums, a.dtype)
    du, dv = u @ (even + odd), v @ (even - odd)
    if m > n:
        du = du + (da @ v - u @ turned) / cast(_unless_lost(s, by_column(s, m)), a.dtype)
    if n > m:
        dv = dv + (adjoint(da) @ u - v @ adjoint(turned)) / cast(_unless_lost(s, by_column(s, n)), a.dtype)
    return [du, real(diagonal(turned)), adjoint(dv)]


def _qr_rule(da: Node, q: Node, r: Node, a: Node) -> list[Node]:
    pivots = diagonal(r)
    lost = _unless_lost(pivots, by_column(pivots, r.shape[-1]))
    r = where(identity_mask(r), lost, r)
    scaled = swap_last(triangular_solve(swap_last(r), swap_last(da), options=(True,)))
    turned = adjoint(q) @ scaled
    below = triangle(turned, True, -1)
    upper = turned - (below - adjoint(below))
    if a.dtype.kind == "c":  # LAPACK keeps the diagonal of r real
        upper = where(identity_mask(upper), cast(real(upper), a.dtype), upper)
    return [scaled - q @ upper, upper @ r]


def _completion(u: Any, a: Any, how: Routine, index: int) -> Any:
    whole = how(a)[index]
    return (whole.mT if index else whole)[..., u.shape[-1] :]


@functools.cache
def _completes_as_qr(how: Routine, index: int, shape: Shape, dtype: DType) -> bool:
    """Tell whether a routine gets the extra columns of a tall matrix from the reflections of its QR.

    LAPACK's SVD does so from some ratio of the sides on, so one arbitrary matrix of the shape shows it.
    """
    real_part, imaginary_part = np.random.default_rng(0).normal(size=(2, *shape))
    a = (real_part + 1j * imaginary_part if dtype.kind == "c" else real_part).astype(dtype)
    found, expected = _completion(a, a.T if index else a, how, index), np.linalg.qr(a, "complete")[0]
    return np.allclose(found, expected[:, shape[1] :], 0, np.finfo(dtype).eps ** 0.5)


def _reflections_rule(da: Node, a: Node) -> Node:
    """Differentiate the extra columns of Q, which are a function of the thin Q.

    Householder's reflections make `I - Q` a matrix of rank n, so its first n rows and columns give the rest.
    """
    (m, n), rows = a.shape[-2:], a.ndim - 2
    q, r = items(qr(a))
    dq, known = _qr_rule(da, q, r, a)[0], repeated(q, np.eye(m, n)) - q
    corner = adjoint(along(known, rows, range(n)))
    weights = solve(corner, adjoint(along(known, rows, range(n, m))))
    change = adjoint(along(dq, rows, range(n))) @ weights - adjoint(along(dq, rows, range(n, m)))
    return dq @ weights - known @ solve(corner, change)


def _completion_rule(
    du: Node | None, da: Node | None, rest: Node, u: Node, a: Node, how: Routine, index: int
) -> Node | None:
    # The algorithm is free to turn several columns among themselves, and a complex one in its phase.
    is_fixed = rest.shape[-1] == 1 and rest.dtype.kind != "c"
    if not is_fixed and da and u.size and _completes_as_qr(how, index, u.shape[-2:], u.dtype):
        return _reflections_rule(swap_last(da), swap_last(a)) if index else _reflections_rule(da, a)
    return du and u @ (swap_last(du) @ rest) * (-1 if is_fixed else math.nan)


def _pinv_rule(da: Node, y: Node, a: Node, _: Routine) -> Node:
    if a.shape[-2] < a.shape[-1]:
        return swap_last(_pinv_rule(swap_last(da), swap_last(y), swap_last(a), _))
    back = y @ adjoint(y) @ adjoint(da)
    deficient = real(total(swap_last(y) * a)) < a.shape[-1] - 0.5  # the trace of a projector is its rank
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
    return (u.conj() * (np.sign(np.linalg.det(u @ vt))[..., None] * others)[..., None, :]) @ vt.conj()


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
    others, turned = cast(others, a.dtype), adjoint(u) @ da @ adjoint(vt)
    along_diagonal = by_column(sum_(others * by_column(diagonal(turned), n), [last]), n)
    change = where(eye, along_diagonal, -(others * swap_last(turned)))
    return by_matrix(sign(det(u @ vt)), a) * (conjugate(u) @ change @ conjugate(vt))


def _thin(a: Shape) -> list[Shape]:
    k = min(a[-2:])
    return [(*a[:-1], k), (*a[:-2], k), (*a[:-2], k, a[-1])]


def _spectrum(a: Shape, *_: Shape) -> list[Shape]:
    return [a[:-1], a]


#: The derivative is that of the lower triangle, so a routine that reads the other needs a symmetric matrix.
eigh = Lapack("eigh", _run, _spectrum, _eigh_rule, real_result=0)
#: Likewise for `a v = w b v`, with `v.T b v = 1`.
eigh_pencil = Lapack("eigh_pencil", _run, _spectrum, _pencil_rule, real_result=0)
#: A real matrix must have a real spectrum. `options=(routine, that whose eigenvalues are wanted or None)`.
eig = Lapack("eig", _eig, _spectrum, _eig_rule)
svd: Lapack = Lapack("svd", _thin_svd, _thin, _svd_rule, real_result=1)
#: For a matrix that is not wide.
qr: Lapack = Lapack("qr", np.linalg.qr, lambda a: _thin(a)[::2], _qr_rule)
#: The columns that make `u`, a thin factor of `a`, square. `options=(routine, which of its results)`.
completion = Lapack("completion", _completion, lambda u, a: (*u[:-1], u[-2] - u[-1]), _completion_rule)
pinv = Lapack("pinv", _run, lambda a: (*a[:-2], a[-1], a[-2]), _pinv_rule)
#: Of a square matrix: both triangles in one, and `p` such that they multiply to `p @ a`.
lu = Lapack("lu", _lu, lambda a: [a, a], _lu_rule)
det: Lapack = Lapack("det", np.linalg.det, lambda a: a[:-2], lambda da, y, a: total(cofactors(a) * da))
cofactors: Lapack = Lapack("cofactors", _cofactors, same_shape, _cofactors_rule)
