"""Groups of columns, or of rows, that one product can serve together.

The greedy loops keep the colours that a row has met as the bits of one integer, so they take a few steps for
each entry and never form the graph of conflicts, which one dense row would make quadratic.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .graph import Pattern, rows_of

_REVERSE = 1.25  # the cost of a reverse product, in forward ones
_BOTH = 4  # the cost of a second pass over the function, which also has to be compiled
_PASSES, _MOST_VISITS = 4, 2 * 10**6  # to improve a greedy colouring, and the entries that they may visit


class Colouring(NamedTuple):
    """The colours of the columns and of the rows, with -1 for none, and where each entry is then found."""

    columns: Any
    rows: Any
    #: Whether the entry is in a product from the left, that product's colour, and the position in it.
    by_row: Any
    colour: Any
    position: Any


def count(colours: Any) -> int:
    return int(colours.max(initial=-1)) + 1


def _longest(pattern: Pattern) -> int:
    return int(np.diff(pattern.indptr).max(initial=0))


def _span(pattern: Pattern) -> int:
    """The widest stretch of columns that a row reaches across."""
    filled = np.flatnonzero(np.diff(pattern.indptr))
    first, last = pattern.indices[pattern.indptr[filled]], pattern.indices[pattern.indptr[filled + 1] - 1]
    return int((last - first).max(initial=0)) + 1


def _periodic(pattern: Pattern) -> Any:
    """Colours for a band that may wrap around: positions within stretches that are at least as wide as it."""
    n, columns = pattern.shape[1], pattern.indices
    filled = np.flatnonzero(np.diff(pattern.indptr))
    first, last = pattern.indptr[filled], pattern.indptr[filled + 1] - 1
    gaps = np.diff(columns, prepend=0)
    gaps[first] = n - (columns[last] - columns[first])
    stretches = n // (n + 1 - int(np.maximum.reduceat(gaps, first).min()))
    return np.arange(n) * stretches % n // stretches


def _by_position(pattern: Pattern) -> Any:
    """Colours for blocks, as where each row has one of several cameras and then one of many points.

    A column's colour is its last position in any row. The result is `None` if that leaves a conflict.
    """
    places = np.arange(pattern.nnz) - np.repeat(pattern.indptr[:-1], np.diff(pattern.indptr))
    colours = np.zeros(pattern.shape[1], np.int64)
    np.maximum.at(colours, pattern.indices, places)
    return colours if np.all((np.diff(colours[pattern.indices]) > 0) | (places[1:] == 0)) else None


def _only(colours: Any, needed: Any) -> Any:
    """Uncolour all but the needed members, and close the gaps that this leaves among the colours."""
    found = np.full(len(colours), -1, np.int64)
    found[needed] = colours[needed]
    used = np.bincount(found + 1, minlength=1)[1:] > 0
    return np.append(np.cumsum(used) - 1, -1)[found]


def _largest_first(pattern: Pattern) -> Any:
    return np.argsort(-np.diff(pattern.indptr), kind="stable")


def _greedy(columns: Pattern, order: Any) -> Any:
    starts, entries = columns.indptr.tolist(), columns.indices.data
    colours, met = [0] * columns.shape[0], [0] * columns.shape[1]
    for column in order.tolist():
        rows, taken = entries[starts[column] : starts[column + 1]].tolist(), 0
        for row in rows:
            taken |= met[row]
        bit = ~taken & (taken + 1)
        for row in rows:
            met[row] |= bit
        colours[column] = bit.bit_length() - 1
    return np.array(colours, np.int64)


def colour_columns(pattern: Pattern) -> Any:
    """No two columns of one colour share a row."""
    fewest, span = _longest(pattern), _span(pattern)
    best = _only(np.arange(pattern.shape[1]) % span, pattern.indices)
    if count(best) > fewest and (found := _by_position(pattern)) is not None:
        best = min(best, _only(found, pattern.indices), key=count)
    if count(best) > fewest:
        best = min(best, _only(_periodic(pattern), pattern.indices), key=count)
    if count(best) > fewest:
        columns = pattern.T.tocsr()
        natural, by_size = np.arange(pattern.shape[1]), _largest_first(columns)
        for order in [natural] if np.array_equal(natural, by_size) else [natural, by_size]:
            if count(best) > fewest:
                best = min(best, _only(_greedy(columns, order), pattern.indices), key=count)
        # Going through whole colours in reverse order never adds one, and often frees one.
        for _ in range(min(_PASSES, _MOST_VISITS // pattern.nnz)):
            if count(best) > fewest:
                best = _only(_greedy(columns, np.argsort(-best, kind="stable")), pattern.indices)
    return best


def _greedy_star(pattern: Pattern) -> Any:
    """Two neighbours of a vertex may share a colour only if it is higher than that of the vertex."""
    starts, entries, n = pattern.indptr.tolist(), pattern.indices.data, pattern.shape[0]
    colours, met = [0] * n, [0] * n
    barred = [-1] * n  # which of the colours that a vertex has met it bars: all, until it has its own
    for vertex in _largest_first(pattern).tolist():
        neighbours, taken = entries[starts[vertex] : starts[vertex + 1]].tolist(), met[vertex]
        for other in neighbours:
            taken |= met[other] & barred[other]
        bit = ~taken & (taken + 1)
        for other in neighbours:
            met[other] |= bit
        colours[vertex], barred[vertex] = bit.bit_length() - 1, bit - 1
    return np.array(colours, np.int64)


def colour_hessian(pattern: Pattern) -> Colouring:
    """A star colouring, in which each entry is read from the lower of the colours of its row and column."""
    n, span, rows, columns = pattern.shape[0], _span(pattern), rows_of(pattern), pattern.indices
    full_band = pattern.nnz > n * (span - 1) and pattern.diagonal().all()
    colours = np.arange(n) % span if full_band else _greedy_star(pattern)
    mirrored = colours[rows] < colours[columns]
    seeded = np.where(mirrored, rows, columns)
    colours = _only(colours, seeded)
    return Colouring(
        colours,
        np.full(n, -1),
        np.zeros(pattern.nnz, bool),
        colours[seeded],
        np.where(mirrored, columns, rows),
    )


def _cost(forward: int, reverse: int) -> float:
    return forward + _REVERSE * reverse + _BOTH * bool(forward and reverse)


def _splits(pattern: Pattern) -> list[Any]:
    """Ways to choose the entries that reverse mode gives: those in long rows, or not in long columns."""
    rows, columns = rows_of(pattern), pattern.indices
    found = []
    for lines, long_in_reverse in (rows, True), (columns, False):
        classes = np.frexp(np.bincount(lines))[1].astype(np.int8)[lines]  # lengths, within a factor of two
        found += [(classes > k) == long_in_reverse for k in np.flatnonzero(np.bincount(classes))[:-1]]
    return found


def colour_jacobian(pattern: Pattern, mode: str | None) -> Colouring:
    """By columns, by rows, or each for a part of the entries, whichever is cheapest."""
    rows, columns = rows_of(pattern), pattern.indices

    def at_least(by_row: Any) -> float:
        forward, reverse = (np.bincount(lines).max(initial=0) for lines in (rows[~by_row], columns[by_row]))
        return _cost(int(forward), int(reverse))

    def part(chosen: Any) -> Pattern:
        found = pattern.copy()
        found.data[:] = chosen
        found.eliminate_zeros()
        return found

    # A split by whole rows or columns is safe: what one mode leaves to the other it does not seed or read.
    choices = [np.full(pattern.nnz, way == "reverse") for way in ([mode] if mode else ["forward", "reverse"])]
    choices += [] if mode else _splits(pattern)
    lowest = np.inf
    for bound, k in sorted((at_least(by_row), k) for k, by_row in enumerate(choices)):
        if bound < lowest:
            colours = colour_columns(part(~choices[k])), colour_columns(part(choices[k]).T.tocsr())
            if (cost := _cost(*map(count, colours))) < lowest:
                lowest, by_row, (of_columns, of_rows) = cost, choices[k], colours
    colour = np.where(by_row, of_rows[rows], of_columns[columns])
    return Colouring(of_columns, of_rows, by_row, colour, np.where(by_row, columns, rows))
