"""The kernels of the LIL format, in Python, so that its lists can hold traced numbers.

They are followed as the user's own code is, and so a branch can undo what they store.
"""

from __future__ import annotations

import bisect
import operator
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TypeAlias, TypeVar

from ...._util.libraries import Missing, np, tolerant
from ....trace.callers import adapter
from ....trace.hooks.calls import SPECIAL, followed
from ....trace.hooks.compiled import Args, Function, Options, Thunk
from ....trace.recording import Recording
from ....trace.values import is_traced

F = TypeVar("F", bound=Function)
Rows: TypeAlias = Sequence[list[int]]
Data: TypeAlias = Sequence[list[complex]]

_compiled = tolerant("scipy.sparse._csparsetools")


def _route(replacement: Function, recording: Recording, _: Function, args: Args, options: Options) -> Thunk:
    return followed(recording, replacement, args, options)


def _replaces(name: str) -> Callable[[F], F]:
    def register(replacement: F) -> F:
        if not isinstance(kernel := getattr(_compiled, name), Missing):
            SPECIAL[id(kernel)] = partial(_route, replacement)
        return adapter(replacement)

    return register


@adapter
def _found(m: int, n: int, rows: Rows, i: int, j: int) -> tuple[int, int, int, bool]:
    """Return the row and the column, where in the row that belongs, and whether it is stored."""
    i, j = operator.index(i), operator.index(j)
    for name, index, length in ("row", i, m), ("column", j, n):
        if not -length <= index < length:
            raise IndexError(f"{name} index ({index}) out of bounds")
    row, j = rows[i], j % n
    place = bisect.bisect_left(row, j)
    return i, j, place, place < len(row) and row[place] == j


@_replaces("lil_get1")
def _get(m: int, n: int, rows: Rows, data: Data, i: int, j: int) -> complex:
    i, _, place, is_stored = _found(m, n, rows, i, j)
    return data[i][place] if is_stored else 0


@_replaces("lil_insert")
def _insert(m: int, n: int, rows: Rows, data: Data, i: int, j: int, x: complex) -> None:
    i, j, place, is_stored = _found(m, n, rows, i, j)
    stays = is_traced(x) or x != 0
    if is_stored and stays:
        data[i][place] = x
    elif is_stored:
        rows[i].pop(place)
        data[i].pop(place)
    elif stays:
        rows[i].insert(place, j)
        data[i].insert(place, x)


@_replaces("lil_fancy_get")
def _get_many(
    m: int, n: int, rows: Rows, data: Data, new_rows: Rows, new_data: Data, i: np.ndarray, j: np.ndarray
) -> None:
    height, width = i.shape
    for down, across in np.ndindex(height, width):
        x = _get(m, n, rows, data, int(i[down, across]), int(j[down, across]))
        _insert(height, width, new_rows, new_data, down, across, x)


@_replaces("lil_fancy_set")
def _set_many(m: int, n: int, rows: Rows, data: Data, i: np.ndarray, j: np.ndarray, x: np.ndarray) -> None:
    for down, across, value in zip(i.ravel(), j.ravel(), x.ravel()):
        _insert(m, n, rows, data, down, across, value)


@_replaces("lil_get_row_ranges")
def _get_ranges(
    m: int,
    n: int,
    rows: Rows,
    data: Data,
    new_rows: Rows,
    new_data: Data,
    chosen: Iterable[int],
    *columns: int,
) -> None:
    wanted = range(*columns[:3])
    for down, i in enumerate(chosen):
        i = _found(m, max(n, 1), rows, i, 0)[0]
        kept = [(wanted.index(j), x) for j, x in zip(rows[i], data[i]) if j in wanted]
        for j, x in kept if wanted.step > 0 else reversed(kept):
            new_rows[down].append(j)
            new_data[down].append(x)


@_replaces("lil_get_lengths")
def _get_lengths(lists: Rows, out: np.ndarray) -> None:
    out[:] = [len(own) for own in lists]


@_replaces("lil_flatten_to_array")
def _flatten(lists: Data, out: np.ndarray) -> None:
    out[:] = [item for own in lists for item in own]
