"""The kernels for sums and products of two sparse matrices."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import cast

from ...._util.libraries import np
from ....trace.values import is_traced, static, tracers_in, values_of
from .entries import Array, Entries, compressed, kernel, of_diagonals, positions, summed, tools, write

Kernel = Callable[..., object]

ELEMENTWISE = {
    **{"plus": np.add, "minus": np.subtract, "elmul": np.multiply, "eldiv": np.divide},
    **{"maximum": np.maximum, "minimum": np.minimum},
    **{"ne": np.not_equal, "lt": np.less, "gt": np.greater, "le": np.less_equal, "ge": np.greater_equal},
}


def _marked(indptr: Array, indices: Array, data: Array, block: tuple[int, ...]) -> tuple[Array, ...]:
    """Return a matrix in the format CSR with a one for each entry, or block, that need not be zero."""
    blocks = values_of(data).reshape(-1, np.prod(block, dtype=int))
    return indptr, indices, (blocks.any(1) | is_traced(data)).astype(float)


def _places(
    pattern: Kernel, m: int, n: int, arrays: Sequence[Array], blocks: Sequence[tuple[int, ...]]
) -> Array:
    """Have a kernel fill in the places of the result, and return a key for each."""
    left, right = (
        _marked(arrays[k], arrays[k + 1], arrays[k + 2], block) for k, block in zip((0, 3), blocks)
    )
    indptr, indices, _ = arrays[6:]
    pattern(m, n, *left, *right, indptr, indices, np.empty(len(indices)))
    made = compressed(indptr, indices, indices)
    return cast(Array, made.rows * n + made.columns)


def _at(keys: Array, terms: Array, places: Array) -> Array:
    """Add up the terms that fall on the places of the result."""
    to = positions(keys, places)
    used = np.flatnonzero(to < len(places))
    return summed(terms if len(used) == len(to) else terms[used], to[used], len(places))


@kernel(*[f"{form}_{name}_{form}" for form in ("csr", "bsr") for name in ELEMENTWISE])
def _elementwise(compiled: Kernel, m: int, n: int, *rest: Array) -> None:
    block, arrays, name = tuple(map(int, rest[:-9])), rest[-9:], compiled.__name__[4:-4]
    places = _places(
        tools.csr_elmul_csr if name == "elmul" else tools.csr_plus_csr, m, n, arrays, [block] * 2
    )
    operands = [compressed(arrays[k], arrays[k + 1], arrays[k + 2], block) for k in (0, 3)]
    with np.errstate(all="ignore"):
        found = ELEMENTWISE[name](
            *[_at(rows * n + columns, data, places) for rows, columns, data in operands]
        )
    _write_result(static(found) if found.dtype == bool else found, arrays)


def _write_result(found: Array, arrays: Sequence[Array]) -> None:
    """SciPy drops the entries that are zero. One that depends on x stays, since it has a slope."""
    indptr, indices, out = arrays[6:]
    if found.size and not any(tracer.active for tracer in tracers_in(found)):
        stays = static(np.any(found.reshape(len(found), -1) != 0, axis=1))
        indptr[:] = np.append(0, np.cumsum(stays))[indptr]
        indices[: indptr[-1]] = indices[: len(stays)][stays]
        found = found if stays.all() else found[np.flatnonzero(stays)]
    if found.dtype == bool:
        out[: found.size] = found.ravel()
    else:
        write(out, found)


def _product(a: Entries, b: Entries) -> Entries:
    """Return each product of an entry of `a` with one in the matching row of `b`."""
    order = np.argsort(b.rows, kind="stable")
    starts, stops = (np.searchsorted(b.rows, a.columns, side, order) for side in ("left", "right"))
    counts = stops - starts
    left = np.repeat(np.arange(len(counts)), counts)
    right = order[(stops - np.cumsum(counts))[left] + np.arange(len(left))]
    times = np.matmul if a.data.ndim > 1 else np.multiply
    return Entries(a.rows[left], b.columns[right], times(a.data[left], b.data[right]))


def _write_product(m: int, n: int, arrays: Sequence[Array], blocks: Sequence[tuple[int, ...]]) -> None:
    places = _places(tools.csr_matmat, m, n, arrays, blocks)
    a, b = (compressed(arrays[k], arrays[k + 1], arrays[k + 2], block) for k, block in zip((0, 3), blocks))
    rows, columns, terms = _product(a, b)
    _write_result(_at(rows * n + columns, terms, places), arrays)


@kernel("csr_matmat")
def _compressed_product(_: Kernel, m: int, n: int, *arrays: Array) -> None:
    _write_product(m, n, arrays, [(), ()])


@kernel("bsr_matmat")
def _block_product(
    _: Kernel, most: int, m: int, n: int, height: int, width: int, inner: int, *arrays: Array
) -> None:
    _write_product(m, n, arrays, [(height, inner), (inner, width)])


@kernel("dia_matmat")
def _diagonal_product(compiled: Callable[..., tuple[Array, Array]], *args: Array) -> tuple[Array, Array]:
    m, inner, n = int(args[0]), int(args[1]), int(args[6])
    offsets, data = compiled(*values_of(args))
    rows, columns, terms = _product(of_diagonals(m, inner, *args[4:6]), of_diagonals(inner, n, *args[9:]))
    length = data.size // max(len(offsets), 1)
    return offsets, summed(terms, positions(columns - rows + m, offsets + m) * length + columns, data.size)
