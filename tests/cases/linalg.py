import numpy as np
from numpy import linalg as la
from numpy.linalg import _umath_linalg as kernels

from checker import Input, case, data


def spread(*shape, skew=0.3):
    """Matrices with positive eigenvalues that lie well apart, and two triangles that differ."""
    diagonal = np.eye(*shape[-2:]) * (1 + np.arange(shape[-1]))
    return Input(lambda rng: diagonal + rng.uniform(-skew, skew, shape))


A, STACK, TALL, WIDE = spread(3, 3), spread(2, 3, 3), spread(4, 3), spread(2, 3)


def powers(a):
    return [la.matrix_power(a, n) for n in (0, 1, 2, 5, -2)]


def matrix_norms(a):
    return [la.norm(a, p, (2, 1)) for p in ("fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf)]


def of_complex(a, b):
    z = a + 0.3j * b
    return la.solve(z, b[0]), la.slogdet(z), abs(la.eigh(z)[1]), la.svdvals(z)


CASES = [
    case(
        [kernels.solve, kernels.solve1], lambda a, b: (kernels.solve(a, a.T), kernels.solve1(a, b)), A, (3,)
    ),
    case([la.solve, la.eigh], of_complex, spread(2, 2), (2, 2)),
    case(
        la.solve, lambda a, b: (la.solve(a, b), la.solve(a, b[:, 0]), la.solve(a[0], b[:, 1])), STACK, (3, 2)
    ),
    case(
        la.solve, lambda b: (la.solve([[2, 1], [0, 3]], b), la.solve(np.eye(2), [b[0, 0, 0], 1])), (2, 2, 1)
    ),
    case([la.inv, la.det, la.slogdet], lambda a: (la.inv(a), la.det(a), la.slogdet(-a), la.det(a[0])), STACK),
    case(la.cholesky, lambda a: (la.cholesky(a), la.cholesky(a[0], upper=True)), STACK),
    case([la.eigh, la.eigvalsh], lambda a: (la.eigh(a), la.eigh(a[0], "U"), la.eigvalsh(a, UPLO="U")), STACK),
    case(
        [la.eig, la.eigvals],
        lambda a: [part.real for part in (*la.eig(a), la.eigvals(a[0]))],
        spread(2, 3, 3, skew=0.15),
    ),
    case([la.svd, la.svdvals], lambda a: (la.svd(a), la.svdvals(a), la.svd(a, True, False, True)), STACK),
    case(la.svd, lambda a: (la.svd(a), la.svd(a.T), la.svd(a[:, :2], full_matrices=False)), TALL),
    case(la.qr, lambda a: (la.qr(a), la.qr(a, "complete"), la.qr(a.mT), la.qr(a[0], "r")), spread(2, 3, 2)),
    case(la.pinv, lambda a: (la.pinv(a), la.pinv(a.T, rtol=1e-6), la.pinv(a[:3], hermitian=True)), TALL),
    case(
        la.lstsq, lambda a, b: (la.lstsq(a, b), la.lstsq(a, b[:, 0], -1), la.lstsq(a.T, b[:3])), TALL, (4, 2)
    ),
    case(la.lstsq, lambda t, y: la.lstsq(np.stack([t, 2 * t], 1), y)[:3], data((3,)), (3,)),
    case([la.matrix_power, la.matrix_rank], lambda a: (powers(a), la.matrix_rank(a)), spread(2, 2, 2)),
    case(la.tensorsolve, lambda a, b: la.tensorsolve(a.reshape(2, 2, 4), b, (0, 1)), spread(4, 4), (4,)),
    case(la.tensorinv, lambda a: la.tensorinv(a.reshape(4, 2, 2), 1), spread(4, 4)),
    case(la.norm, matrix_norms, spread(2, 2, 3)),
    case(
        [la.matrix_norm, la.vector_norm],
        lambda a: (
            la.matrix_norm(a, ord=1, keepdims=True),
            la.vector_norm(a, ord=3),
            la.vector_norm(a, ord=0),
        ),
        WIDE,
    ),
    case(
        [la.diagonal, la.matrix_transpose],
        lambda a: (la.diagonal(a, offset=1), la.matrix_transpose(a)),
        STACK,
    ),
    case(la.cond, lambda a: [la.cond(a, p) for p in (None, -2, 1, "fro")], A),
]
