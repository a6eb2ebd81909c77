"""A sparse matrix as its entries, from the arrays that a kernel gets, and what all kernels share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar, cast

from ...._util.libraries import np, tolerant
from ....ir.primitives.structure import scatter_add
from ....trace.assignment import store
from ....trace.dispatch import implements
from ....trace.shadows import root_of
from ....trace.values import apply, is_traced, lift, recording_of, static, tracers_in, values_of

F = TypeVar("F", bound=Callable[..., object])
Array = np.ndarray

tools = tolerant("scipy.sparse._sparsetools")


class Entries(NamedTuple):
    """Those in one place add up. Each may be a block, and the places then count blocks."""

    rows: Array
    columns: Array
    data: Array

    def unblocked(self) -> Entries:
        _, height, width = self.data.shape
        down, across = np.indices((height, width))
        rows, columns = self.rows[:, None, None] * height + down, self.columns[:, None, None] * width + across
        return Entries(rows.ravel(), columns.ravel(), self.data.reshape(-1))


def compressed(indptr: Array, indices: Array, data: Array, block: tuple[int, ...] = ()) -> Entries:
    """Return the entries of a matrix in the format CSR, or in BSR with blocks of the given shape."""
    count = int(indptr[-1])
    rows = np.repeat(np.arange(len(indptr) - 1), np.diff(indptr))
    return Entries(rows, indices[:count].astype(np.int64), data.reshape(-1, *block)[:count])


def of_diagonals(n_rows: int, n_columns: int, offsets: Array, data: Array) -> Entries:
    data = data.reshape(len(offsets), -1)
    columns = np.broadcast_to(np.arange(data.shape[1]), data.shape)
    rows = columns - offsets[:, None]
    inside = (rows >= 0) & (rows < n_rows) & (columns < n_columns)
    return Entries(rows[inside], columns[inside], data.reshape(-1)[np.flatnonzero(inside)])


def summed(terms: Array, places: Array, length: int) -> Array:
    """Add terms up by their places, which lie in the range of the length."""
    if not is_traced(terms):
        np.add.at(total := np.zeros((length, *terms.shape[1:]), terms.dtype), places, terms)
        return total
    rows = places.astype(np.int64)
    return cast(Array, apply(lambda node, to: scatter_add(node, to, length), terms, rows))


def positions(keys: Array, among: Array) -> Array:
    """Return where each key is among some distinct ones, or their count for a key that is not."""
    order = np.append(np.argsort(among), len(among))
    found = order[np.searchsorted(among, keys, sorter=order[:-1])]
    return np.where(np.concatenate([among, [-1]])[found] == keys, found, len(among))


def write(target: Array, values: Array) -> None:
    """Fill the front of an array that a kernel was given for its result."""
    store(recording_of((target, values)), target.reshape(-1), slice(values.size), values.reshape(-1))


def add_to(target: Array, values: Array) -> None:
    is_empty = not (is_traced(target) or target.any())
    write(target, values if is_empty else target.reshape(-1) + values.reshape(-1))


def rearranging(*indices: Array) -> None:
    """Call this before a kernel changes the places of a matrix, which no branch could undo."""
    recording = recording_of(())
    if not all(recording.journal.is_new(root_of(own)) for own in indices):
        recording.irreversible("rearranges a sparse matrix")


def is_data(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "fc"


def _on_integers(compiled: Callable[..., object], args: Sequence[object]) -> object:
    """Run a kernel whose traced arguments are only integers and booleans, which are guarded."""
    if any(word in compiled.__name__ for word in ("sort", "eliminate", "duplicates")):
        recording_of(args).irreversible("rearranges a sparse matrix")
    given = [np.array(static(a)) if is_traced(a) and isinstance(a, np.ndarray) else static(a) for a in args]
    found = compiled(*given)
    for target, own in zip(args, given):
        if is_traced(target) and not np.array_equal(values_of(target), own):
            write(cast(Array, target), own)
    return found


def kernel(*names: str) -> Callable[[F], F]:
    """Define kernels. The definition gets the kernel, and then its arguments with plain sizes and indices."""

    def register(definition: F) -> F:
        def define(compiled: Callable[..., object]) -> None:
            @implements(compiled, exact=True)
            def on_tracers(*args: object) -> object:
                if not any(map(is_data, tracers_in(args))):
                    return _on_integers(compiled, args)
                recording = recording_of(args)
                given = [lift(recording, a) if is_traced(a) and is_data(a) else static(a) for a in args]
                return definition(compiled, *given)

        for name in names:
            define(getattr(tools, name))
        return definition

    return register
