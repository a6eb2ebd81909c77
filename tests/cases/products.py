import warnings

import numpy as np

from checker import case, data, ints

PAIRS = [((3,), (3,)), ((2, 3), (3,)), ((3,), (3, 2)), ((2, 3), (3, 4)), ((2, 2, 3), (3,))]
PAIRS += [((3,), (2, 3, 2)), ((2, 2, 3), (3, 2)), ((2, 3), (2, 3, 2)), ((2, 1, 2, 3), (3, 3, 1))]
PAIRS += [((2, 0), (0, 3))]


def dot(a, b):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "numpy.dot received arrays")  # since NumPy 2.6
        return np.dot(a, b)


def einsums(*subscripts):
    return lambda *arrays: [np.einsum(text, *arrays) for text in subscripts]


def by_sublists(a, b):
    return np.einsum(a, [0, 1], b, [1, 2]), np.einsum(a, [..., 1], b, [1, 0], [0, ...], optimize=True)


def through_a_view(a):
    a = a.copy()
    np.einsum("ii->i", a)[:] *= a[0, 1]
    return a


def tensordots(a, b):
    return np.tensordot(a, b), np.tensordot(a, b, ([2, 0], [1, 0])), np.linalg.tensordot(a, b[0], axes=0)


def crosses(a, b):
    return (
        np.cross(a, b),
        np.cross(a.T, a.T**2, axis=0),
        np.cross(b, a, axisc=0),
        np.linalg.cross(a, [0, 0, 1]),
    )


NEWER = [np.matvec, np.vecmat] if hasattr(np, "matvec") else []  # since NumPy 2.2


def vector_products(a, v):
    found = np.vecdot(a, v), np.vecdot(a, a, axis=0, keepdims=True), np.linalg.vecdot(a, v)
    return (*found, np.matvec(a, v), np.vecmat(a[0, :, 0], a)) if NEWER else found


CASES = [
    *[case(np.matmul, a, b) for a, b in PAIRS],
    *[case(np.dot, dot, a, b) for a, b in PAIRS],
    case(np.matmul, lambda a: (a @ a.T @ a, a.T @ a, a[0] @ a[1]), (2, 3)),
    case(np.matmul, lambda x: (np.arange(6.0).reshape(2, 3) @ x, x @ np.eye(3), [1, 2, 3] @ x), (3,)),
    case(np.matmul, lambda a, x, k: (a @ x, k @ x), data((9, 4)), (4,), ints((2, 4))),
    case(np.linalg.matmul, (2, 3), (3, 2)),
    case(np.dot, lambda a, s: (np.dot(a, s), np.dot(2, a), a.dot(a[0])), (2, 3), ()),
    case(np.inner, lambda a, b: (np.inner(a, b), np.inner(a[0], b[0]), np.inner(a[0, 0], b)), (2, 3), (4, 3)),
    case(np.inner, (2, 3), (2, 2, 3)),
    case(np.vdot, (2, 3), (3, 2)),
    case(np.outer, (2, 2), (3,)),
    case(np.outer, lambda x: (np.outer(x, x), np.outer([1, 2], x), np.outer(x[0], x)), (3,)),
    case(np.linalg.outer, (2,), (3,)),
    case(np.trace, lambda a: (np.trace(a), a.trace(1), np.trace(a, -1), np.trace(a, 9)), (3, 4)),
    case(np.trace, lambda a: np.trace(a, 1, 2, 0), (3, 2, 3)),
    case(np.linalg.trace, lambda a: np.linalg.trace(a, offset=1), (2, 3, 3)),
    case(np.einsum, einsums("ii", "ii->i", "ji", "ij->", "i...->...", "Ba"), (3, 3)),
    case(
        np.einsum,
        einsums("bij,bjk->bik", "...ij, ...jk", "aij,bjk->kab", "bij,bjk->", "iij,ijk"),
        (2, 2, 3),
        (2, 3, 2),
    ),
    case(np.einsum, einsums("...i,...i", "a...i,bi->b...a", "abi,bi->abi"), (2, 1, 3), (4, 3)),
    case(np.einsum, einsums("i,ij,j,->", "i,jk,k,->ij", "i,ij,k,->kj"), (2,), (2, 3), ints((3,)), ()),
    case(np.einsum, by_sublists, (2, 3), (3, 4)),
    case(np.einsum, through_a_view, (3, 3)),
    case([np.tensordot, np.linalg.tensordot], tensordots, (2, 2, 3), (2, 3, 2)),
    case(
        np.kron,
        lambda a, b: (np.kron(a, b), np.kron(b, a), np.kron(np.eye(2), a), np.kron(2, b)),
        (2, 3),
        (2,),
    ),
    case([np.cross, np.linalg.cross], crosses, (2, 3), (3,)),
    case([np.vecdot, np.linalg.vecdot, *NEWER], vector_products, (2, 2, 3), (3,)),
    case(
        np.linalg.multi_dot,
        lambda a, v: np.linalg.multi_dot([v, a.T, a, np.eye(3, dtype=v.dtype), v]),
        (2, 3),
        (3,),
    ),
    case(np.linalg.multi_dot, lambda a: np.linalg.multi_dot([a, a.T, a, a.T]), (2, 3)),
]
