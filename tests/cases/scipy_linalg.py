import numpy as np
import scipy
from scipy import linalg as sl

from checker import case, positive, real

from .linalg import STACK, TALL, A, spread

#: Earlier releases take no stacks of matrices, and know fewer structures.
RECENT = np.lib.NumpyVersion(scipy.__version__) >= "1.17.0"
STRUCTURES = ["gen", "sym", "pos", *[None, "diagonal", "tridiagonal", "banded", "upper triangular"] * RECENT]
BANDS = real((4, 4), 0.1, 0.5)


def all_of(stack):
    return stack if RECENT else stack[1]


def structured(a, b):
    return [sl.solve(a, b, assume_a=s, lower=k, transposed=k) for s in STRUCTURES for k in (False, True)]


def inverses(a):
    return [
        sl.inv(a, assume_a=s, lower=k)
        for s in ("pos", "sym", "lower triangular", "upper triangular") * RECENT
        for k in (False, True)
    ]


def triangular(a, b):
    return (
        sl.solve_triangular(all_of(a), b),
        sl.solve_triangular(a[0], b[:, 0], "T", True),
        sl.solve_triangular(a[1], b, lower=True, unit_diagonal=True, overwrite_b=False),
    )


def by_cholesky(a, b):
    upper, lower = sl.cho_factor(all_of(a)), sl.cho_factor(a[0], True)
    return upper[0], lower[0], sl.cho_solve(upper, b), sl.cho_solve(lower, b, check_finite=False)


def by_lu(a, b):
    factor = sl.lu_factor(a[[1, 2, 0]])
    return factor, sl.lu_solve(factor, b), sl.lu_solve(factor, b[:, 0], 1)


def eigenpairs(a, b):
    return (
        sl.eigh(a),
        sl.eigh(a, lower=False, subset_by_index=[1, 2]),
        sl.eigh(a, b / 4 + np.eye(3) * [3, 2, 1]),
        sl.eigvalsh(a, subset_by_index=(0, 0)),
    )


def banded(ab, b):
    return sl.solve_banded((1, 2), ab + np.eye(4)[:, 2:3] * 2, b), sl.solve_banded((0, 0), ab[:1], b[:, 0])


def definite_banded(ab, b):
    return sl.solveh_banded(ab[:3] + np.c_[[0, 0, 2]], b), sl.solveh_banded(
        ab[:2] + np.c_[[2, 0]], b, lower=True
    )


def lyapunov(a, q):
    discrete = [sl.solve_discrete_lyapunov(a / 5, q, method) for method in (None, "bilinear")]
    return sl.solve_continuous_lyapunov(a, q), discrete


def logarithms(a):
    a = a.astype(float)
    return sl.logm(a), sl.fractional_matrix_power(a, 0.3)


def riccati(a, b):
    given = a.astype(float) / 2, 1 + b.astype(float) ** 2, np.eye(2), 1.0
    return sl.solve_continuous_are(*given), sl.solve_discrete_are(*given)


def tridiagonal(d, e):
    d = d + np.arange(3) * 2
    w, v = sl.eigh_tridiagonal(d, e, select="i", select_range=(0, 1))
    return w, v**2, sl.eigvalsh_tridiagonal(d, e)


CASES = [
    case(
        sl.matrix_balance,
        lambda a: sl.matrix_balance(a * np.array([[1, 0, 64], [1, 1, 1], [1 / 64, 0, 1]], a.dtype)),
        positive((3, 3)),
    ),
    case([sl.logm, sl.fractional_matrix_power], logarithms, spread(2, 2)),
    case([sl.solve_continuous_are, sl.solve_discrete_are], riccati, spread(2, 2), real((2, 1), -1, 1)),
    case(sl.eigh_tridiagonal, tridiagonal, real((3,), -0.5, 0.5), real((2,), 0.3, 1)),
    case(sl.solve, structured, A, (3,)),
    case(
        sl.solve, lambda a, b: (sl.solve(all_of(a), b, assume_a="pos"), sl.solve(a[0, 0, 0], b)), STACK, (3,)
    ),
    case([sl.inv, sl.det], lambda a: (sl.inv(a), inverses(a), sl.det(a)), A),
    case(sl.solve_triangular, triangular, STACK, (3, 2)),
    case(sl.cholesky, lambda a: (sl.cholesky(all_of(a)), sl.cholesky(a[0], lower=True)), STACK),
    case([sl.cho_factor, sl.cho_solve], by_cholesky, STACK, (3,)),
    case([sl.lu_factor, sl.lu_solve], by_lu, A, (3, 2)),
    case(
        sl.lu, lambda a: (sl.lu(a[[1, 2, 0]]), sl.lu(a[::-1], True), sl.lu(a[[1, 2, 0]], p_indices=True)), A
    ),
    case([sl.eigh, sl.eigvalsh], eigenpairs, A, A),
    case(
        [sl.svd, sl.svdvals],
        lambda a: (sl.svd(a), sl.svd(a.T, False, lapack_driver="gesvd"), sl.svdvals(a)),
        TALL,
    ),
    case(sl.qr, lambda a: (sl.qr(a), sl.qr(a, mode="economic"), sl.qr(a.T, mode="r")), TALL),
    case(sl.lstsq, lambda a, b: (sl.lstsq(a, b), sl.lstsq(a, b, lapack_driver="gelsy")[0]), TALL, (4,)),
    case(
        [sl.pinv, sl.pinvh, sl.norm],
        lambda a: (sl.pinv(a), sl.pinvh(a[:3], lower=False), sl.norm(a, 1, 0)),
        TALL,
    ),
    case([sl.expm, sl.sqrtm], lambda a: (sl.expm(-a), sl.expm(a[0, 0, 0]), sl.sqrtm(a[0])), STACK),
    case(sl.solve_banded, banded, real((4, 4), 0.5, 1), (4, 2)),
    case(sl.solveh_banded, definite_banded, BANDS, (4,)),
    case(sl.solve_sylvester, lambda a, b, q: sl.solve_sylvester(a, b, q), A, spread(2, 2), (3, 2)),
    case([sl.solve_continuous_lyapunov, sl.solve_discrete_lyapunov], lyapunov, A, (3, 3)),
    case(
        [sl.toeplitz, sl.hankel, sl.circulant],
        lambda c, r: (sl.toeplitz(c), sl.toeplitz(c, r), sl.hankel(c), sl.hankel(c, r), sl.circulant(c)),
        (3,),
        (4,),
    ),
    case(
        [sl.block_diag, sl.khatri_rao],
        lambda a: (sl.block_diag(a, 1.0, a[0]), sl.khatri_rao(a, a[:1])),
        (2, 3),
    ),
    case(  # the signs of the vectors differ between the two precisions
        [sl.eig, sl.eigvals],
        lambda a: [abs(part) for part in (*sl.eig(all_of(a)), sl.eig(a[0], right=False), sl.eigvals(a[1]))],
        spread(2, 3, 3, skew=0.15),
    ),
]
