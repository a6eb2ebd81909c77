"""`np.linalg`: solving and factorising."""

from __future__ import annotations

from typing import Any, cast

from ..._util.libraries import np, tolerant
from ...ir.core import Node, constant
from ...ir.primitives import decompositions as d
from ...ir.primitives import linalg as la
from ...ir.primitives.structure import broadcast_to, reshape
from ...trace.dispatch import implements
from ...trace.recording import Undefined, Unsupported
from ...trace.values import apply, apply_several, lift_all, static
from .phases import with_real_entry
from .steps import at_run_time


def floats(*arrays: Any) -> list[Any]:
    """Tracers in the one precision that LAPACK would work in."""
    lifted = lift_all(*arrays)
    dtype = np.result_type(*[a.dtype if a.dtype.kind in "fc" else float for a in lifted])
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


def adjoint(a: np.ndarray) -> np.ndarray:
    return a.mT.conj()


def from_triangle(a: np.ndarray, lower: object) -> np.ndarray:
    """The matrix that one triangle stands for, if the other is its conjugate."""
    (a,) = floats(a)
    return cast(np.ndarray, apply(la.hermitian, a if static(lower) else adjoint(a)))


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


# Code for the array API calls these kernels itself.
_kernels = tolerant("numpy.linalg._umath_linalg")
implements(_kernels.solve, exact=True)(solve)
implements(_kernels.solve1, exact=True)(lambda a, b: solve(a, b[..., None])[..., 0])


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
    is_lower = UPLO.upper() == "L"
    w, v = factors(d.eigh, a if is_lower else from_triangle(a, False), options=(how,), values=values)
    return type(values)(w, with_real_entry(v, v[..., 0 if is_lower else -1, :]) if v.size else v)


@implements(np.linalg.eigvalsh)
def eigvalsh(a: Any, UPLO: str = "L") -> Any:
    return eigh(a, UPLO)[0]


def _of_real(routine: d.Routine, a: np.ndarray) -> object:
    found = routine(a.real)
    return [part.astype(a.dtype) for part in found] if isinstance(found, tuple) else found.astype(a.dtype)


def has_imaginary_part(w: np.ndarray) -> np.bool_:
    return w.imag.any()


def spectrum(a: Any, pairs: d.Routine, values: d.Routine | None = None) -> tuple[Any, Any]:
    """Record eigenvalues and eigenvectors, in the dtypes that the routine gives them.

    For a real matrix those may depend on whether its spectrum is real, and then a guard sees to that.
    """
    (a,) = floats(a)
    expected = (values(a.value), a.value) if values else pairs(a.value)
    is_real = a.dtype.kind != "c" and not has_imaginary_part(expected[0])
    a.recording.has_real_spectrum |= is_real and expected[0].dtype.kind == "c"
    is_always_complex = values is not None and values(np.ones((1, 1))).dtype.kind == "c"
    is_real = is_real and not is_always_complex
    if may_turn_real := a.dtype.kind != "c" and not is_real:
        a = a.astype(expected[0].dtype)
        pairs, values = (own and d.Routine(_of_real, (), (own,)) for own in (pairs, values))  # type: ignore[assignment]
    w, v = apply_several(lambda node: d.eig(node, options=(pairs, values)), a)
    checked(w)
    if is_real:
        return w.astype(expected[0].dtype, copy=False), v.astype(expected[1].dtype, copy=False)
    if may_turn_real and not is_always_complex:
        bool(at_run_time(has_imaginary_part, w))
    if values or not v.size:
        return w, v
    return w, with_real_entry(v, np.sum(np.where(at_run_time(_largest_real, v), v, 0), -2))


def _largest_real(v: np.ndarray) -> np.ndarray:
    """Find the entry of each eigenvector that LAPACK has made real."""
    rows = np.argmax(np.where(v.imag == 0, abs(v), 0), -2, keepdims=True)
    return cast(np.ndarray, np.arange(v.shape[-2])[:, None] == rows)


@implements(np.linalg.eig)
def eig(a: Any) -> Any:
    return spectrum(a, d.routine(np.linalg.eig))


@implements(np.linalg.eigvals)
def eigvals(a: Any) -> Any:
    return spectrum(a, d.routine(np.linalg.eig), d.routine(np.linalg.eigvals))[0]


def _completed(u: Any, a: Any, how: d.Routine, index: int) -> Any:
    if u.shape[-1] == u.shape[-2]:
        return u
    return np.concatenate([u, apply(lambda *nodes: d.completion(*nodes, options=(how, index)), u, a)], -1)


def svd_by(how: d.Routine, a: Any, full_matrices: bool) -> Any:
    (a,) = floats(a)
    u, s, vt = factors(d.svd, a, options=(how,))
    if a.dtype.kind == "c" and a.size:
        first = vt[..., 0].conj() if a.shape[-2] >= a.shape[-1] else u[..., 0, :]
        u, vt = with_real_entry(u, first), adjoint(with_real_entry(adjoint(vt), first))
    return (_completed(u, a, how, 0), s, _completed(vt.mT, a, how, 2).mT) if full_matrices else (u, s, vt)


@implements(np.linalg.svdvals)
def svdvals(x: Any) -> Any:
    return factors(d.svd, x, options=(d.THIN_SVD,))[1]


@implements(np.linalg.svd)
def svd(a: Any, full_matrices: Any = True, compute_uv: Any = True, hermitian: Any = False) -> Any:
    if not compute_uv:
        return svdvals(from_triangle(a, True) if hermitian else a)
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
        upper = np.concatenate([upper, adjoint(q) @ a[..., m:]], -1)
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
    return lapack(d.pinv, from_triangle(a, True) if hermitian else a, options=(how,))


def least_squares(a: Any, b: Any, cutoff: float) -> tuple[Any, Any, int, Any]:
    x, s = pinv(a, cutoff) @ b, svdvals(a)
    rank = int(np.sum(s > cutoff * s[:1]))  # guarded, since it decides the shape of the residuals
    residuals = np.sum(np.square(abs(b - a @ x)), 0) if rank == a.shape[1] < a.shape[0] else np.empty(0)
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
