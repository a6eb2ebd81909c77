import numpy as np
from scipy import sparse
from scipy.sparse import _coo, _sparsetools, linalg
from scipy.sparse.linalg._dsolve import _superlu

from checker import case, cplx, positive
from diffiface.trace.dispatch import load_definitions

from .scipy_stats import in_doubles

load_definitions()
V, ENTRIES = (4,), (7,)
#: Out of order, and with one place twice.
PLACES = tuple(np.array([[3, 1, 2, 0, 0, 2, 2], [3, 1, 2, 2, 0, 1, 1]], np.int32))
DENSE = np.array([[4, 0, 1, 0], [0, 3, 0, 0], [-1, 2, 5, 0], [0, 0, 1, 6]], np.float32)
FIXED = sparse.csr_array(DENSE)
FACTORS = linalg.splu(sparse.csc_array(DENSE, dtype=float))
HAS_MORE_AXES = hasattr(_sparsetools, "coo_matvec_nd")


def kernels(names):
    """Return those that this release of SciPy has."""
    return [getattr(_sparsetools, name) for name in names.split() if hasattr(_sparsetools, name)]


def matrix(x, form="csr"):
    return sparse.coo_array((x, PLACES), (4, 4)).asformat(form)


def dense(*matrices):
    return [np.ascontiguousarray(own.toarray()) for own in matrices]


def products(x, v):
    columns = np.stack([v, v * v], 1)
    return [(matrix(x, form) @ v, matrix(x, form) @ columns) for form in ("csr", "csc", "coo", "bsr", "dia")]


def with_a_fixed_matrix(v):
    return (
        FIXED @ v,
        v @ FIXED,
        sparse.csc_matrix(FIXED) * v,
        FIXED.tocoo().dot(v),
        dense(FIXED * v, v[0] * FIXED),
    )


def conversions(x):
    a, blocks = matrix(x), matrix(x).tobsr((2, 2))
    diagonals = sparse.diags_array([x[:4], x[4:]], offsets=[0, -1])
    matrices = matrix(x, "coo"), a.tocsc(), blocks.T.tocsr(), diagonals.tocsr(), sparse.hstack([a, FIXED])
    return dense(*matrices), a.diagonal(), blocks.diagonal(-1)


def indexing(x):
    a = matrix(x)
    return dense(a[[2, 0]], a[::2], a[:, [1, 1]], a[1:3, 1:]), a[[2, 0, 1], [1, 2, 0]]


def tidying(x):
    blocks = sparse.bsr_array((np.stack([x[:4], x[3:]]).reshape(2, 2, 2), [1, 0], [0, 2, 2]))
    blocks.sort_indices()
    a = matrix(x * np.arange(7, dtype=x.dtype))
    a.eliminate_zeros()
    return dense(blocks), a.data


def arithmetic(form):
    def f(x):
        a, b = matrix(x), matrix(x[::-1] * x) + FIXED
        a, b = (a.tobsr((2, 2)), b.tobsr((2, 2))) if form == "bsr" else (a, b)
        # By the name of the kernel, since SciPy takes some of the operators to the format CSR first.
        others = [a._binopt(b, f"_{name}_") for name in names[4:]]
        quotient = a._binopt(sparse.csr_array(DENSE + 2).asformat(form), "_eldiv_")
        return dense(a + b, a - b, a * b, a @ b, quotient, *others)

    names = ["plus", "minus", "elmul", "eldiv", "maximum", "minimum", "ne", "lt", "gt", "le", "ge"]
    return case(kernels(" ".join([*[f"{form}_{n}_{form}" for n in names], f"{form}_matmat"])), f, ENTRIES)


def other_formats(x):
    lists, keys, bands = sparse.lil_array(DENSE, dtype=x.dtype), matrix(x, "dok"), matrix(x, "dia")
    lists[0, 1] = x[0]
    lists[2, 1:3] = x[1:3]
    keys[3, 0] += x[4]
    return dense(lists.tocsr(), keys, bands @ bands), matrix(x, "coo") + x[0] * DENSE


def more_axes(x):
    a = sparse.coo_array((x, (*PLACES, PLACES[0] % 2)), (4, 4, 2))
    return a.toarray(), a @ x[:2]


def solves(x, b):
    a = (matrix(x) / 4 + FIXED).tocsc()
    factors = linalg.splu(a)
    triangular = linalg.spsolve_triangular(sparse.tril(a, format="csr"), b)
    return linalg.spsolve(a, b), factors.solve(b, "T"), factors.solve(b, "H"), triangular


def eigenpairs(x, masses):
    a = matrix(x) + matrix(x).T + sparse.diags_array([10.0, 40, 80, 160])
    values, vectors = linalg.eigsh(a, 1, sparse.diags_array(masses).tocsc(), sigma=0)
    return values, vectors**2


CASES = [
    case(
        kernels(" ".join(f"{form}_matvec {form}_matvecs" for form in ("csr", "csc", "bsr", "dia")))
        + kernels("coo_matvec coo_matmat_dense coo_tocsr csr_sort_indices csr_sum_duplicates"),
        products,
        ENTRIES,
        V,
    ),
    case(kernels("csr_matvec"), with_a_fixed_matrix, V),
    case(
        kernels("coo_todense csr_todense csr_tocsc csr_tobsr bsr_transpose bsr_tocsr dia_tocsr csr_hstack")
        + kernels("csr_diagonal bsr_diagonal"),
        conversions,
        ENTRIES,
    ),
    case(
        kernels("csr_row_index csr_row_slice csr_column_index2 get_csr_submatrix csr_sample_values"),
        indexing,
        ENTRIES,
    ),
    case(kernels("bsr_sort_indices csr_eliminate_zeros"), tidying, ENTRIES),
    arithmetic("csr"),
    arithmetic("bsr"),
    case([_coo._coo_base._add_dense, *kernels("dia_matmat")], other_formats, ENTRIES),
    *([case(kernels("coo_todense_nd coo_matvec_nd"), more_axes, ENTRIES)] if HAS_MORE_AXES else []),
    case([_superlu.gssv, _superlu.gstrf, _superlu.gstrs], solves, ENTRIES, V),
    case(linalg.spsolve, lambda z, b: linalg.spsolve(matrix(z) / 4 + FIXED, b), cplx(ENTRIES), cplx(V)),
    case(linalg.splu, in_doubles(lambda b: (FACTORS.solve(b), FACTORS.solve(b, "T"))), V),
    case(linalg.eigsh, in_doubles(eigenpairs), ENTRIES, positive(V)),
]
