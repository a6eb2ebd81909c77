"""The Jacobian of a complex y. A backend gives a row for each part of an entry, and the user gets one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeVar, cast

import numpy as np

from ..ir.core import complex_dtype
from ..protocol import Form
from ..trees import foreign
from ..trees.tree import Tree
from .results import LEAF, are_complex

if TYPE_CHECKING:
    from scipy.sparse import csr_array
    from scipy.sparse.linalg import LinearOperator

M = TypeVar("M")


class _Rows(NamedTuple):
    """For each real row: the entry of y that it belongs to, and whether it is that of an imaginary part."""

    entries: np.ndarray
    is_imag: np.ndarray

    @property
    def n_entries(self) -> int:
        return int(np.count_nonzero(~self.is_imag))


def _rows_of(sizes: Sequence[int], kinds: Sequence[bool]) -> _Rows:
    is_imag = np.concatenate([np.arange(size) % (1 + two) == 1 for size, two in zip(sizes, kinds)])
    return _Rows(np.cumsum(~is_imag) - 1, is_imag)


def _rows_for(y: Tree, forms: Sequence[Form]) -> _Rows:
    return _rows_of([math.prod(shape) for shape, _ in forms], are_complex(y))


def entry_of_row(row: int, y: Tree, forms: Sequence[Form]) -> int:
    return int(_rows_for(y, forms).entries[row])


def with_real_rows(matrix: M, y: Tree, forms: Sequence[Form]) -> M:
    """Undo `with_complex_rows`. A matrix that does not fit y stays as it is."""
    if not any(are_complex(y)):
        return matrix
    rows = _rows_for(y, forms)
    dense = np.asarray(matrix.toarray() if hasattr(matrix, "toarray") else foreign.to_numpy(matrix))
    if dense.ndim != 2 or len(dense) != rows.n_entries:
        return matrix
    return cast(M, np.where(rows.is_imag[:, None], dense.imag[rows.entries], dense.real[rows.entries]))


def for_both_parts(pattern: M, y: Tree, forms: Sequence[Form]) -> M:
    """Repeat the rows of a user's pattern of sparsity that belong to complex entries."""
    if pattern is True or not any(are_complex(y)):
        return pattern
    from scipy.sparse import csr_array

    rows = _rows_for(y, forms)
    given = csr_array(cast(np.ndarray, getattr(pattern, "pattern", pattern)))
    return cast(M, given[rows.entries]) if given.shape[0] == rows.n_entries else pattern


def with_complex_rows(matrix: M, y: Tree, leaves: Sequence[np.ndarray]) -> M:
    """Return a dense or a sparse matrix, or a `LinearOperator`, with one row for each entry of y."""
    if y is LEAF or not any(kinds := are_complex(y)):
        return matrix
    rows = _rows_of([math.prod(leaf.shape) for leaf, _ in zip(leaves, kinds)], kinds)
    if hasattr(matrix, "rmatvec"):
        return cast(M, _operator(cast("LinearOperator", matrix), rows))
    if hasattr(matrix, "indptr"):
        return cast(M, _sparse(cast("csr_array", matrix), rows))
    found, library = _dense(foreign.to_numpy(matrix), rows), foreign.library_of(matrix)
    return cast(M, foreign.converter(library, cast(np.ndarray, matrix).device)(found) if library else found)


def _dense(matrix: np.ndarray, rows: _Rows) -> np.ndarray:
    found: np.ndarray = matrix[~rows.is_imag].astype(complex_dtype(matrix.dtype))
    found.imag[rows.entries[rows.is_imag]] = matrix[rows.is_imag]
    return found


def _sparse(matrix: csr_array, rows: _Rows) -> csr_array:
    """Entries that are zero at this point keep their places."""
    coo = matrix.tocoo()
    data = coo.data.astype(complex_dtype(coo.dtype))
    data[rows.is_imag[coo.row]] *= 1j
    return type(matrix)((data, (rows.entries[coo.row], coo.col)), (rows.n_entries, matrix.shape[1]))


def _operator(real: LinearOperator, rows: _Rows) -> LinearOperator:
    from scipy.sparse import csr_array
    from scipy.sparse.linalg import aslinearoperator

    factors = np.where(rows.is_imag, 1j, 1).astype(complex_dtype(np.dtype(real.dtype)))
    places = rows.entries, np.arange(real.shape[0])
    joining = csr_array((factors, places), (rows.n_entries, real.shape[0]))
    return cast("LinearOperator", aslinearoperator(joining) @ real)
