"""The kernels that are linear in the entries of one matrix: conversions, indexing, products with arrays."""

from __future__ import annotations

from collections.abc import Callable

from ...._util.libraries import np
from ....trace.values import static
from .entries import (
    Array,
    Entries,
    add_to,
    compressed,
    is_data,
    kernel,
    of_diagonals,
    positions,
    rearranging,
    summed,
    write,
)

Kernel = Callable[..., object]

_MOVING = """coo_tocsr csr_tocsc csr_row_index csr_row_slice csr_column_index2 csr_hstack get_csr_submatrix
bsr_tocsr bsr_transpose dia_tocsr csr_sort_indices bsr_sort_indices"""


def _picked(data: Array, codes: Array) -> Array:
    """Return the entries that were counted from one, as far as there are any, and zeros in the gaps."""
    flat = codes.reshape(-1).astype(np.int64)
    flat = flat[: np.flatnonzero(flat).max(initial=-1) + 1]
    found = data.reshape(-1)[np.maximum(flat - 1, 0)]
    return found if flat.all() else np.where(flat > 0, found, 0)


@kernel(*_MOVING.split())
def _moving(compiled: Kernel, *args: Array) -> object:
    """Let a kernel that only moves entries move their numbers instead.

    Its first array of floats holds the entries. It writes them into the last, or else returns them.
    """
    source, *targets = [k for k, a in enumerate(args) if is_data(a)]
    data, given = args[source], list(args)
    given[source] = np.arange(1.0, data.size + 1).reshape(data.shape)
    for k in targets:
        given[k] = np.zeros(args[k].shape)
    if "sort" in compiled.__name__:
        rearranging(args[source - 1])
    if isinstance(found := compiled(*given), tuple):
        return *found[:-1], _picked(data, found[-1]).copy()
    write(args[[source, *targets][-1]], _picked(data, given[[source, *targets][-1]]))
    return found


@kernel("csr_sum_duplicates")
def _sum_duplicates(compiled: Kernel, m: int, n: int, indptr: Array, indices: Array, data: Array) -> None:
    rows, columns, terms = compressed(indptr, indices, data)
    rearranging(indptr, indices)
    compiled(m, n, indptr, indices, np.ones(data.shape))
    if indptr[-1] < len(rows):
        is_new = np.append(False, (np.diff(rows) != 0) | (np.diff(columns) != 0))
        write(data, summed(terms, np.cumsum(is_new), int(indptr[-1])))


@kernel("csr_eliminate_zeros")
def _eliminate_zeros(compiled: Kernel, m: int, n: int, indptr: Array, indices: Array, data: Array) -> None:
    stays = static(data != 0)
    rearranging(indptr, indices)
    kept = data[np.flatnonzero(stays[: indptr[-1]])]
    compiled(m, n, indptr, indices, stays.astype(float))
    write(data, kept)


@kernel("csr_tobsr")
def _to_blocks(compiled: Kernel, m: int, n: int, height: int, width: int, *arrays: Array) -> None:
    (rows, columns, data), (indptr, indices, blocks) = compressed(arrays[0], arrays[1], arrays[2]), arrays[3:]
    compiled(
        m, n, height, width, *arrays[:2], np.ones(arrays[2].shape), indptr, indices, np.zeros(blocks.shape)
    )
    made = compressed(indptr, indices, indices)
    block = positions(rows // height * n + columns // width, made.rows * n + made.columns)
    add_to(blocks, summed(data, (block * height + rows % height) * width + columns % width, blocks.size))


@kernel("csr_sample_values")
def _sample(
    _: Kernel, m: int, n: int, indptr: Array, indices: Array, data: Array, count: int, *rest: Array
) -> None:
    (rows, columns, data), (down, across, out) = compressed(indptr, indices, data), rest
    wanted, repeats = np.unique(
        down.ravel().astype(np.int64) % m * n + across.ravel() % n, return_inverse=True
    )
    places = positions(rows * n + columns, wanted)
    used = np.flatnonzero(places < len(wanted))
    write(out, summed(data[used], places[used], len(wanted))[repeats])


def _write_diagonal(entries: Entries, offset: int, out: Array) -> None:
    used = np.flatnonzero(entries.columns - entries.rows == offset)
    write(out, summed(entries.data[used], np.minimum(entries.rows, entries.columns)[used], out.size))


@kernel("csr_diagonal")
def _diagonal(_: Kernel, offset: int, m: int, n: int, *arrays: Array) -> None:
    _write_diagonal(compressed(arrays[0], arrays[1], arrays[2]), offset, arrays[3])


@kernel("bsr_diagonal")
def _block_diagonal(_: Kernel, offset: int, m: int, n: int, height: int, width: int, *arrays: Array) -> None:
    _write_diagonal(
        compressed(arrays[0], arrays[1], arrays[2], (height, width)).unblocked(), offset, arrays[3]
    )


@kernel("csr_todense")
def _compressed_to_dense(_: Kernel, m: int, n: int, *arrays: Array) -> None:
    rows, columns, data = compressed(arrays[0], arrays[1], arrays[2])
    add_to(arrays[3], summed(data, rows * n + columns, m * n))


@kernel("coo_todense")
def _to_dense(_: Kernel, m: int, n: int, count: int, *rest: Array) -> None:
    rows, columns, data, out, is_fortran = rest
    places = np.ravel_multi_index((rows, columns), (m, n), order="F" if is_fortran else "C")
    add_to(out, summed(data, places, m * n))


@kernel("coo_todense_nd")
def _to_dense_nd(_: Kernel, strides: Array, count: int, ndim: int, *rest: Array) -> None:
    coords, data, out, _is_fortran = rest
    add_to(out, summed(data, strides @ coords.reshape(ndim, count), out.size))


def _add_product(entries: Entries, counts: list[Array], x: Array, out: Array) -> None:
    """It costs one step for each entry and each vector. `counts` holds the number of vectors, if several."""
    n_vectors = int(counts[0]) if counts else 1
    if out.size and entries.data.size:
        data, x = (
            (entries.data, x.reshape(-1))
            if n_vectors == 1
            else (entries.data[:, None], x.reshape(-1, n_vectors))
        )
        add_to(out, summed(data * x[entries.columns], entries.rows, out.size // n_vectors))


@kernel("csr_matvec", "csr_matvecs", "csc_matvec", "csc_matvecs")
def _compressed_product(compiled: Kernel, m: int, n: int, *rest: Array) -> None:
    *n_vectors, indptr, indices, data, x, out = rest
    major, minor, data = compressed(indptr, indices, data)
    entries = (
        Entries(major, minor, data) if compiled.__name__.startswith("csr") else Entries(minor, major, data)
    )
    _add_product(entries, n_vectors, x, out)


@kernel("coo_matvec", "coo_matmat_dense")
def _coordinate_product(_: Kernel, count: int, *rest: Array) -> None:
    *n_vectors, rows, columns, data, x, out = rest
    _add_product(Entries(rows, columns, data), n_vectors, x, out)


@kernel("coo_matvec_nd")
def _product_nd(_: Kernel, count: int, ndim: int, strides: Array, coords: Array, *rest: Array) -> None:
    places, (data, x, out) = coords.reshape(ndim, count), rest
    _add_product(Entries(strides[: ndim - 1] @ places[:-1], places[-1], data), [], x, out)


@kernel("bsr_matvec", "bsr_matvecs")
def _block_product(_: Kernel, m: int, n: int, *rest: Array) -> None:
    *n_vectors, height, width, indptr, indices, data, x, out = rest
    entries = compressed(indptr, indices, data, (int(height), int(width))).unblocked()
    _add_product(entries, n_vectors, x, out)


@kernel("dia_matvec", "dia_matvecs")
def _diagonal_product(_: Kernel, m: int, n: int, count: int, length: int, *rest: Array) -> None:
    offsets, data, *n_vectors, x, out = rest
    _add_product(of_diagonals(m, n, offsets, data), n_vectors, x, out)
