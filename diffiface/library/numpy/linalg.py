"""`np.linalg`: solving and factorising."""

from __future__ import annotations

from typing import Any

from ..._util.libraries import np
from ...ir.core import Node, constant
from ...ir.primitives import decompositions as d
from ...ir.primitives import linalg as la
from ...ir.primitives.structure import broadcast_to, reshape
from ...trace.dispatch import implements
from ...trace.recording import Undefined, Unsupported
from ...trace.values import apply, apply_several, lift_all, static, values_of
from .complex_dtype import in_dtype_of


def floats(*arrays: Any) -> list[Any]:
    """Tracers in the one precision that LAPACK would work in."""
    lifted = lift_all(*arrays)
    dtype = np.result_type(*[a.dtype if a.dtype.kind == "f" else float for a in lifted])
    return [a if a.dtype == dtype else a.astype(dtype) for a in lifted]


def checked(x: Any) -> Any:
    """`x`, which is not finite wherever the call would raise."""
    if x.node.prim is not constant:
        x.recording.require_finite(x.node, x.value)
    return x


def validated(check_finite: Any, *arrays: Any) -> list[Any]:
    """`floats`, for a function that may raise on infinities and NaN."""
    return [checked(a) if check_finite else a for a in floats(*arrays)]


def lapack(prim: la.Lapack, *arrays: Any, options: tuple[Any, ...] = (), value: Any = None) -> Any:
    return checked(apply(lambda *nodes: prim(*nodes, options=options), *floats(*arrays), value=value))


def factors(prim: la.Lapack, *arrays: Any, options: tuple[Any, ...] = (), values: Any = None) -> list[Any]:
    found = apply_several(lambda *nodes: prim(*nodes, options=options), *floats(*arrays), values=values)
    checked(min(found, key=lambda part: part.size))
    return found


def symmetric(a: Any, lower: Any) -> Any:
    """The matrix that one triangle stands for."""
    (a,) = floats(a)
    return apply(la.symmetric, a if static(lower) else a.mT)


def solved(prim: la.Lapack, a: Any, b: Any, *options: Any, value: Any = None) -> Any:
    """For stacks that broadcast. `b` is a vector only if it has one axis."""

    def build(left: Node, right: Node) -> Node:
        vector = right.ndim == 1
        right = reshape(right, (right.size, 1)) if vector else right
        batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
        x = prim(*[broadcast_to(m, batch + m.shape[-2:]) for m in (left, right)], options=options)
        return reshape(x, x.shape[:-1]) if vector else x

    return checked(apply(build, *floats(a, b), value=value))


@implements(np.linalg.solve, exact=True)
def solve(a: Any, b: Any) -> Any:
    a, b = floats(a, b)
    return solved(la.solve, a, b, value=np.linalg.solve(a.value, b.value))


@implements(np.linalg.inv, exact=True)
def inv(a: Any) -> Any:
    (a,) = floats(a)
    return lapack(la.inv, a, value=np.linalg.inv(a.value))


@implements(np.linalg.det, exact=True)
def det(a: Any) -> Any:
    (a,) = floats(a)
    return apply(d.det, a, value=np.linalg.det(a.value))


@implements(np.linalg.slogdet, exact=True)
def slogdet(a: Any) -> Any:
    (a,) = floats(a)
    values = np.linalg.slogdet(a.value)
    return type(values)(*apply_several(la.slogdet, a, values=values))


@implements(np.linalg.cholesky, exact=True)
def cholesky(a: Any, *, upper: Any = False) -> Any:
    (a,) = floats(a)
    value = np.linalg.cholesky(a.value, upper=static(upper))
    if upper:
        return lapack(la.cholesky, a.mT, value=value.mT).mT.copy()
    return lapack(la.cholesky, a, value=value)


@implements(np.linalg.eigh, exact=True)
def eigh(a: Any, UPLO: str = "L") -> Any:
    (a,) = floats(a)
    how = d.routine(np.linalg.eigh, UPLO=UPLO)
    values = how(a.value)
    a = a if UPLO.upper() == "L" else symmetric(a, False)
    return type(values)(*factors(d.eigh, a, options=(how,), values=values))


@implements(np.linalg.eigvalsh)
def eigvalsh(a: Any, UPLO: str = "L") -> Any:
    return eigh(a, UPLO)[0]


def real_spectrum(a: Any, pairs: d.Routine, values: d.Routine | None = None) -> tuple[Any, Any]:
    """Record eigenvalues and eigenvectors, under a guard that they are real."""
    w, v = apply_several(lambda node: d.eig(node, options=(pairs, values)), *floats(a))
    if np.isnan(w.value).any():
        raise Unsupported("complex eigenvalues")
    return checked(w), v


def real_eigvals(a: Any) -> Any:
    return real_spectrum(a, d.routine(np.linalg.eig), d.routine(np.linalg.eigvals))[0]


@implements(np.linalg.eig, exact=True)
def eig(a: Any) -> Any:
    expected = np.linalg.eig(values_of(a))
    return type(expected)(*map(in_dtype_of, expected, real_spectrum(a, d.routine(np.linalg.eig))))


@implements(np.linalg.eigvals, exact=True)
def eigvals(a: Any) -> Any:
    return in_dtype_of(np.linalg.eigvals(values_of(a)), real_eigvals(a))


def _completed(u: Any, a: Any, how: d.Routine, index: int) -> Any:
    if u.shape[-1] == u.shape[-2]:
        return u
    return np.concatenate([u, apply(lambda *nodes: d.completion(*nodes, options=(how, index)), u, a)], -1)


def svd_by(how: d.Routine, a: Any, full_matrices: bool) -> Any:
    (a,) = floats(a)
    u, s, vt = factors(d.svd, a, options=(how,))
    return (_completed(u, a, how, 0), s, _completed(vt.mT, a, how, 2).mT) if full_matrices else (u, s, vt)


@implements(np.linalg.svdvals)
def svdvals(x: Any) -> Any:
    return svd_by(d.THIN_SVD, x, False)[1]


@implements(np.linalg.svd)
def svd(a: Any, full_matrices: Any = True, compute_uv: Any = True, hermitian: Any = False) -> Any:
    if not compute_uv:
        return svdvals(symmetric(a, True) if hermitian else a)
    if hermitian:
        raise Undefined("hermitian=True")
    return svd_by(d.routine(np.linalg.svd, full_matrices=bool(full_matrices)), a, bool(full_matrices))


@implements(np.linalg.qr)
def qr(a: Any, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r"):
        raise Unsupported(f"mode={mode!r}")
    (a,) = floats(a)
    m, n = a.shape[-2:]
    q, upper = apply_several(d.qr, a[..., :m])
    if n > m:
        upper = np.concatenate([upper, q.mT @ a[..., m:]], -1)
    elif mode == "complete":
        q = _completed(q, a, d.routine(np.linalg.qr, mode=mode), 0)
        upper = np.concatenate([upper, np.zeros((*a.shape[:-2], m - n, n), a.dtype)], -2)
    return upper if mode == "r" else (q, upper)


def cutoffs(**given: Any) -> dict[str, Any]:
    """Tolerances as part of a routine."""
    if any(np.ndim(value) for value in given.values()):
        raise Undefined("an array of tolerances")
    return {name: value if value is None else float(static(value)) for name, value in given.items()}


@implements(np.linalg.pinv)
def pinv(a: Any, rcond: Any = None, hermitian: Any = False, **rtol: Any) -> Any:
    how = d.routine(np.linalg.pinv, **cutoffs(rcond=rcond, **rtol))
    return lapack(d.pinv, symmetric(a, True) if hermitian else a, options=(how,))


def least_squares(a: Any, b: Any, cutoff: float) -> tuple[Any, Any, int, Any]:
    x, s = pinv(a, cutoff) @ b, svdvals(a)
    rank = int(np.sum(s > cutoff * s[:1]))  # guarded, since it decides the shape of the residuals
    residuals = np.sum(np.square(b - a @ x), 0) if rank == a.shape[1] < a.shape[0] else np.empty(0)
    return x, residuals, rank, s


@implements(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    a, b = floats(a, b)
    cutoff = np.finfo(a.dtype).eps * max(a.shape) if rcond is None else static(rcond)
    x, residuals, rank, s = least_squares(a, b, cutoff if 0 < cutoff < 1 else np.finfo(float).eps / 2)
    return x, residuals.reshape(-1), rank, s


@implements(np.linalg.matrix_rank)
def matrix_rank(A: Any, tol: Any = None, hermitian: Any = False, *, rtol: Any = None) -> Any:
    if np.ndim(A) < 2:
        return np.any(lift_all(A)[0] != 0)
    s = svd(A, compute_uv=False, hermitian=hermitian)
    rtol = max(np.shape(A)[-2:]) * np.finfo(s.dtype).eps if rtol is None else rtol
    return np.sum(s > np.expand_dims(s.max(-1) * rtol if tol is None else tol, -1), -1)
