"""`eigsh`, for matrices with traced entries."""

from __future__ import annotations

from functools import partial
from typing import cast

from ...._util.libraries import np, tolerant
from ....ir.pairs.packed import Packed
from ....ir.primitives.decompositions import nearest
from ....ir.primitives.sparse import Pattern
from ....ir.primitives.sparse_eigen import Pairs, Problem, sparse_eigh
from ....trace import invoke
from ....trace.recording import Unsupported
from ....trace.values import apply_several, holds_tracers, lift_all, static, values_of
from ...numpy.linalg import checked
from ..kernels import attribute
from ..solvers.call import Call, NothingTraced
from ..solvers.routing import defines
from .entries import Array, Entries, summed

sparse, sparse_linalg = tolerant("scipy.sparse"), tolerant("scipy.sparse.linalg")

Packed(sparse_eigh)


def _entries(matrix: object) -> Entries:
    if isinstance(matrix, np.ndarray):
        rows, columns = np.indices(matrix.shape).reshape(2, -1)
        return Entries(rows, columns, matrix.reshape(-1))
    if not sparse.issparse(matrix):
        raise NothingTraced  # An operator runs as it is, and is refused if it meets a traced value.
    own = invoke(sparse.coo_array, matrix)
    rows, columns = (np.array(static(attribute(own, name)), np.int64) for name in ("row", "col"))
    return Entries(rows, columns, attribute(own, "data"))


def _on_one_pattern(n: int, *matrices: Entries) -> tuple[Pattern, list[Array]]:
    keys = [own.columns * n + own.rows for own in matrices]
    places = np.unique(np.concatenate([*keys, np.arange(n) * (n + 1)]))
    indptr = np.searchsorted(places, np.arange(n + 1) * n)
    entries = [summed(own.data, np.searchsorted(places, at), len(places)) for own, at in zip(matrices, keys)]
    return Pattern((places % n).astype(np.intc), indptr.astype(np.intc), {}), entries


def _found(options: dict[str, object], has_mass: bool, gives_vectors: bool, a: Array, m: Array) -> Pairs:
    solve = partial(sparse_linalg.eigsh, a, M=m if has_mass else None, **options)
    values, vectors = solve()
    if gives_vectors:
        return values, vectors
    wanted = solve(return_eigenvectors=False)  # which come in another order
    return wanted, vectors[:, nearest(wanted, values)]


@defines("scipy.sparse.linalg.eigsh")
def eigsh(
    call: Call,
    A: Array,
    k: int = 6,
    M: Array | None = None,
    return_eigenvectors: bool = True,
    **options: object,
) -> object:
    given, n = [_entries(own) for own in (A, M) if own is not None], A.shape[0]
    if not holds_tracers(given):
        raise NothingTraced
    if any(options.get(name) is not None for name in ("Minv", "OPinv")):
        raise Unsupported("Minv or OPinv")
    options = {**static(options), "k": static(k)}
    if not isinstance(options.get("rng"), int | None):
        raise Unsupported("an rng that is no integer")
    plain = [
        values_of(matrix)
        if isinstance(matrix, np.ndarray)
        else sparse.csr_array((values_of(own.data), own[:2]), matrix.shape)
        for own, matrix in zip(given, (A, cast(Array, M)))
    ]
    if call.recording.journal.is_taken:  # SciPy gets to raise
        sparse_linalg.eigsh(plain[0], M=plain[1] if plain[1:] else None, **options)
    if k >= n:
        raise Unsupported("k as large as the matrix, for which scipy.linalg.eigh is meant")
    dtype = np.result_type(given[0].data.dtype, np.float32)
    if any(options.get(name) is not None for name in ("v0", "rng")):
        if dtype.kind == "c" and return_eigenvectors:
            raise Unsupported("v0 or rng for complex vectors, whose phase then has a derivative")
    else:  # The signs of the vectors depend on the start, and must be the same whenever they are computed.
        options["v0"] = np.random.default_rng(0).uniform(-1, 1, n)
    identity = Entries(np.arange(n), np.arange(n), np.ones(n))
    pattern, entries = _on_one_pattern(n, *[*given, identity][:2])
    find = partial(_found, options, M is not None, bool(return_eigenvectors))
    problem = Problem(pattern, static(k), find, int(options.get("mode") != "buckling"))
    arrays = [own.astype(dtype, copy=False) for own in lift_all(*entries)]
    values, vectors = apply_several(partial(sparse_eigh, problem=problem), *arrays)
    if call.recording.journal.is_taken and np.isnan(values.value).any():
        raise Unsupported("a matrix that is not Hermitian")
    return (checked(values), vectors) if return_eigenvectors else checked(values)
