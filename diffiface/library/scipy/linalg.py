"""`scipy.linalg`: solving and factorising."""

from __future__ import annotations

import functools
from typing import Any

from ..._util.libraries import np, tolerant
from ...ir.core import INT
from ...ir.primitives import decompositions as d
from ...ir.primitives import linalg as la
from ...ir.primitives.opaque import opaque
from ...trace.dispatch import implements
from ...trace.recording import Unsupported
from ...trace.values import apply, apply_several, lift_all, static
from ..numpy import linalg as n
from ..numpy.linalg import adjoint, checked, factors, from_triangle, lapack, solved, symmetric, validated
from ..numpy.norms import norm as _norm
from ..numpy.phases import with_real_entry
from ..numpy.steps import at_run_time
from . import matrices

sl = tolerant("scipy.linalg")

__all__ = ["matrices"]


_BANDS = {
    "diagonal": (0, 0),
    "tridiagonal": (1, 1),
    "upper triangular": (0, np.inf),
    "lower triangular": (np.inf, 0),
}


def _assumed(a: Any, structure: str | None, lower: Any) -> Any:
    """The matrix that SciPy takes `a` for."""
    if structure in (None, "gen", "general", "banded"):
        return a
    if structure in _BANDS:
        below, above = _BANDS[structure]
        offsets = np.subtract.outer(*[np.arange(a.shape[-1])] * 2)
        return np.where((offsets <= below) & (-offsets <= above), a, 0)
    if structure not in ("sym", "symmetric", "her", "hermitian", "pos", "positive definite"):
        raise Unsupported(f"assume_a={structure!r}")
    return (symmetric if structure.startswith("sym") else from_triangle)(a, lower)


def _is_definite(structure: str | None, a: Any) -> bool:
    return structure in ("pos", "positive definite") and a.size > 1  # SciPy divides by a lone number


def _by_cholesky(factor: Any, b: Any) -> Any:
    column = b[:, None] if b.ndim == 1 else b
    x = solved(la.triangular_solve, adjoint(factor), solved(la.triangular_solve, factor, column, True), False)
    return x[..., 0] if b.ndim == 1 else x


@implements(sl.solve)
def solve(
    a: Any,
    b: Any,
    lower: Any = False,
    *,
    check_finite: Any = True,
    assume_a: Any = None,
    transposed: Any = False,
) -> Any:
    a, b = validated(check_finite, a, b)
    a, b = _assumed(np.atleast_2d(a), assume_a, lower), np.atleast_1d(b)
    if a.size == 1:
        return checked(b / a[0])
    a = a.mT if transposed else a
    if _is_definite(assume_a, a):
        return _by_cholesky(lapack(la.cholesky, a), b)
    return solved(la.solve, a, b)


@implements(sl.inv)
def inv(a: Any, *, check_finite: Any = True, assume_a: Any = None, lower: Any = False) -> Any:
    if assume_a == "diagonal":  # SciPy passes the other entries through
        raise Unsupported("assume_a='diagonal'")
    a = _assumed(validated(check_finite, a)[0], assume_a, lower)
    if assume_a in ("pos", "positive definite"):
        lapack(la.cholesky, a)
    return lapack(la.inv, a)


@implements(sl.det)
def det(a: Any, *, check_finite: Any = True) -> Any:
    return n.det(*validated(check_finite, a))


def _unit_diagonal(a: Any) -> Any:
    return np.where(np.eye(a.shape[-1], dtype=bool), 1, a)


@implements(sl.solve_triangular)
def solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: Any = False,
    unit_diagonal: Any = False,
    *,
    check_finite: Any = True,
) -> Any:
    a, b = validated(check_finite, a, b)
    a, flipped = _unit_diagonal(a) if unit_diagonal else a, static(trans) not in (0, "N", None)
    a = a.conj() if static(trans) in (2, "C") else a
    return solved(la.triangular_solve, a.mT if flipped else a, b, bool(lower) != flipped)


@implements(sl.cholesky)
def cholesky(a: Any, lower: Any = False, *, check_finite: Any = True) -> Any:
    a = np.atleast_2d(*validated(check_finite, a))
    return lapack(la.cholesky, a) if lower else lapack(la.cholesky, a.mT).mT


@functools.cache
def _keeps_other_triangle() -> bool:
    """Tell whether `cho_factor` leaves the triangle that it does not read. SciPy does not promise either."""
    return bool(sl.cho_factor(np.tri(2))[0][1, 0])


@implements(sl.cho_factor)
def cho_factor(a: Any, lower: Any = False, *, check_finite: Any = True) -> Any:
    factor = cholesky(a, lower, check_finite=check_finite)
    read = np.tri(factor.shape[-1], dtype=bool)
    return np.where(read if lower else read.T, factor, a) if _keeps_other_triangle() else factor, None


@implements(sl.cho_solve)
def cho_solve(c_and_lower: Any, b: Any, *, check_finite: Any = True) -> Any:
    (c, b), lower = validated(check_finite, c_and_lower[0], b), static(c_and_lower[1])
    if np.any(lower) != np.all(lower):
        raise Unsupported("a stack of both lower and upper factors")
    return _by_cholesky(c if np.all(lower) else adjoint(c), b)


def _lu(a: Any, check_finite: Any) -> Any:
    (a,) = validated(check_finite, a)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise Unsupported("a matrix that is not square")
    both, p = apply_several(d.lu, a)
    return both, p.real


@implements(sl.lu)
def lu(a: Any, permute_l: Any = False, *, check_finite: Any = True, p_indices: Any = False) -> Any:
    both, p = _lu(a, check_finite)
    below = np.tri(both.shape[-1], k=-1, dtype=bool)
    lower, upper = _unit_diagonal(np.where(below, both, 0)), np.where(below, 0, both)
    return (p.mT @ lower, upper) if permute_l else (np.argmax(p, -2) if p_indices else p.mT, lower, upper)


def _interchanges(p: Any) -> Any:
    """LAPACK's form of a permutation matrix: row `k` is swapped with row `found[k]`, in turn."""
    found = np.zeros(p.shape[:-1], INT)
    for matrix in np.ndindex(p.shape[:-2]):
        rows = list(range(p.shape[-1]))
        for k, wanted in enumerate(p[matrix].argmax(-1).tolist()):
            found[(*matrix, k)] = other = rows.index(wanted)
            rows[k], rows[other] = rows[other], rows[k]
    return found


def _row_order(interchanges: Any) -> Any:
    rows = list(range(len(interchanges)))
    for k, other in enumerate(np.clip(interchanges, 0, len(rows) - 1).tolist()):
        rows[k], rows[other] = rows[other], rows[k]
    return np.array(rows, INT)


@implements(sl.lu_factor)
def lu_factor(a: Any, *, check_finite: Any = True) -> Any:
    both, p = _lu(a, check_finite)
    return both, apply(lambda node: opaque(_interchanges, (node,), node.shape[:-1], INT), p)


@implements(sl.lu_solve)
def lu_solve(lu_and_piv: Any, b: Any, trans: Any = 0, *, check_finite: Any = True) -> Any:
    both, pivots, b = lift_all(*lu_and_piv, b)
    (b,) = validated(check_finite, b)
    if both.ndim > 2 or b.ndim > 2:
        raise Unsupported("a stack of matrices")
    rows = apply(lambda node: opaque(_row_order, (node,), node.shape, INT), pivots)
    if int(trans or 0):  # as SciPy's wrapper of LAPACK converts it
        both = both.conj() if int(trans) == 2 else both
        half = solved(la.triangular_solve, both.T, b, True)
        x = solved(la.triangular_solve, _unit_diagonal(both.T), half, False)
        return x[np.argmax(rows[:, None] == np.arange(len(b)), 0)]
    half = solved(la.triangular_solve, _unit_diagonal(both), b[rows], True)
    return solved(la.triangular_solve, both, half, False)


@implements(sl.eigh)
def eigh(
    a: Any,
    b: Any = None,
    *,
    lower: Any = True,
    eigvals_only: Any = False,
    check_finite: Any = True,
    subset_by_index: Any = None,
    driver: Any = None,
) -> Any:
    given = [from_triangle(m, lower) for m in validated(check_finite, *([a] if b is None else [a, b]))]
    if given[0].shape != given[-1].shape:
        raise Unsupported("stacks of different shapes")
    subset = None if subset_by_index is None else tuple(map(int, subset_by_index))
    how = d.routine(_eigh, lower=bool(lower), driver=driver, subset=None if eigvals_only else subset)
    w, v = factors(d.eigh if b is None else d.eigh_pencil, *given, options=(how,))
    if v.dtype.kind == "c" and v.size and not eigvals_only:
        v = with_real_entry(v, _real_entries(v, given[1:], bool(lower)))
    if subset:
        w, v = w[..., subset[0] : subset[1] + 1], v[..., subset[0] : subset[1] + 1]
    return w if eigvals_only else (w, v)


def _real_entries(v: np.ndarray, metric: list[np.ndarray], lower: bool) -> np.ndarray:
    """LAPACK makes the first or the last entry real, in the frame in which the second matrix is one."""
    if metric:
        factor = cholesky(metric[0], lower, check_finite=False)
        v = (adjoint(factor) if lower else factor) @ v
    return v[..., 0 if lower else -1, :]


def _eigh(*matrices: Any, lower: bool, driver: Any, subset: Any) -> Any:
    """All pairs, which the derivative needs, with the signs that a subset has when computed alone."""
    w, v = sl.eigh(*matrices, lower=lower, driver=driver)
    if subset:
        v[..., subset[0] : subset[1] + 1] = sl.eigh(
            *matrices, lower=lower, driver=driver, subset_by_index=subset
        )[1]
    return w, v


@implements(sl.eigh_tridiagonal)
def eigh_tridiagonal(
    d: np.ndarray,
    e: np.ndarray,
    eigvals_only: bool = False,
    select: str | int = "a",
    select_range: tuple[int, int] | None = None,
    check_finite: bool = True,
    tol: float = 0.0,
    lapack_driver: str = "auto",
) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
    """It is recorded as a dense matrix, since the derivative of a vector needs all the others."""
    d, e = validated(check_finite, d, e)
    if d.ndim > 1 or e.ndim > 1 or tol > 0 or select not in ("a", "all", 0, "i", "index", 2):
        raise Unsupported("a stack of matrices, a tolerance or a range of values")
    subset = None if select in ("a", "all", 0) else tuple(map(int, static(select_range)))
    w, v = _tridiagonal_pairs(np.diag(d) + np.diag(e, -1), subset, "auto" if eigvals_only else lapack_driver)
    chosen = slice(subset[0], subset[1] + 1) if subset else slice(None)
    return w[chosen] if eigvals_only else (w[chosen], v[:, chosen])


def _tridiagonal_pairs(a: np.ndarray, subset: tuple[int, ...] | None, driver: str) -> list[np.ndarray]:
    return factors(d.eigh, a, options=(d.routine(_eigh_tridiagonal, subset=subset, driver=driver),))


def _eigh_tridiagonal(a: np.ndarray, subset: tuple[int, ...] | None, driver: str) -> tuple[np.ndarray, ...]:
    bands = a.diagonal(), a.diagonal(-1)
    w, v = sl.eigh_tridiagonal(*bands, lapack_driver="auto" if subset else driver)
    if subset:
        v[:, subset[0] : subset[1] + 1] = sl.eigh_tridiagonal(
            *bands, False, "i", subset, lapack_driver=driver
        )[1]
    return w, v


@implements(sl.eig)
def eig(a: Any, b: Any = None, left: Any = False, right: Any = True, *, check_finite: Any = True) -> Any:
    if left or (b is not None and right):
        raise Unsupported("left=True" if left else "the vectors for a second matrix")
    if b is not None:
        return _generalised_eigvals(*validated(check_finite, a, b))
    w, v = n.spectrum(a, d.routine(sl.eig), None if right else d.routine(sl.eigvals))
    return (w, v) if right else w


def _generalised_eigvals(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The second matrix must be regular. SciPy is asked only for the order of the eigenvalues."""
    w = np.linalg.eigvals(solved(la.solve, b, a).astype(np.result_type(a.dtype, np.complex64)))
    return np.take_along_axis(w, at_run_time(_order_in_pencil, w, a, b), -1)


def _order_in_pencil(w: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    try:
        return d.nearest(sl.eigvals(a, b), w)
    except ValueError:  # a guard has failed
        return np.zeros(w.shape, np.intp)


@implements(sl.eigvals)
def eigvals(a: Any, b: Any = None, *, check_finite: Any = True) -> Any:
    return eig(a, b, right=False, check_finite=check_finite)


@implements(sl.svd)
def svd(
    a: Any,
    full_matrices: Any = True,
    compute_uv: Any = True,
    *,
    check_finite: Any = True,
    lapack_driver: str = "gesdd",
) -> Any:
    (a,), full = validated(check_finite, a), bool(full_matrices)
    if not compute_uv:
        return n.svdvals(a)
    return n.svd_by(d.routine(sl.svd, full_matrices=full, lapack_driver=lapack_driver), a, full)


@implements(sl.qr)
def qr(
    a: Any, *, lwork: Any = None, mode: str = "full", pivoting: Any = False, check_finite: Any = True
) -> Any:
    if pivoting or mode not in ("full", "economic", "r"):
        raise Unsupported("pivoting=True" if pivoting else f"mode={mode!r}")
    found = n.qr(validated(check_finite, a)[0], "reduced" if mode == "economic" else "complete")
    return found[1:] if mode == "r" else found


@implements(sl.lstsq)
def lstsq(a: Any, b: Any, cond: Any = None, *, check_finite: Any = True, lapack_driver: Any = None) -> Any:
    a, b = validated(check_finite, a, b)
    if a.ndim > 2 or b.ndim > 2:
        raise Unsupported("a stack of matrices")
    cutoff = np.finfo(a.dtype).eps if cond is None else static(cond)
    # LAPACK's drivers differ in the cutoffs that they replace by the machine's precision.
    honoured = cutoff >= 0 if lapack_driver in ("gelss", "gelsy") else 0 < cutoff < 1
    x, residuals, rank, s = n.least_squares(a, b, cutoff if honoured else np.finfo(a.dtype).eps / 2)
    if lapack_driver != "gelsy":
        return x, residuals, rank, s
    if rank < min(a.shape):
        raise Unsupported("the driver gelsy on a matrix of deficient rank")
    return x, None, rank, None


@implements(sl.pinv)
def pinv(a: Any, *, atol: Any = None, rtol: Any = None, check_finite: Any = True) -> Any:
    how = d.routine(sl.pinv, **n.cutoffs(atol=atol, rtol=rtol))
    return lapack(d.pinv, *validated(check_finite, a), options=(how,))


@implements(sl.pinvh)
def pinvh(a: Any, atol: Any = None, rtol: Any = None, lower: Any = True, *, check_finite: Any = True) -> Any:
    how = d.routine(sl.pinvh, **n.cutoffs(atol=atol, rtol=rtol))
    return lapack(d.pinv, from_triangle(validated(check_finite, a)[0], lower), options=(how,))


@implements(sl.norm)
def norm(a: Any, ord: Any = None, axis: Any = None, keepdims: Any = False, check_finite: Any = True) -> Any:
    return _norm(validated(check_finite, a)[0], ord, axis, keepdims)
