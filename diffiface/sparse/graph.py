"""Sets of inputs, kept as a graph of unions and spelled out only at the end.

A set is the number of a vertex: 0 is the empty set, and 1 to n are the inputs. Moving or repeating entries
then copies numbers, however large the sets are, and a running total costs one vertex for each term.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from scipy.sparse import csr_array

#: An integer array with one set for each entry of a value.
Sets: TypeAlias = Any
Pattern: TypeAlias = "csr_array[np.bool_, tuple[int, int]]"


def pattern_of(rows: Any, columns: Any, shape: tuple[int, int]) -> Pattern:
    """The canonical pattern with entries in these places, which may repeat."""
    index = np.int32 if max(*shape, len(rows)) < 2**31 else np.int64
    places = rows.astype(index, copy=False), columns.astype(index, copy=False)
    return csr_array((np.ones(len(rows), bool), places), shape)


def rows_of(pattern: Pattern) -> Any:
    """The row of each entry."""
    return np.repeat(np.arange(pattern.shape[0], dtype=pattern.indices.dtype), np.diff(pattern.indptr))


class Graph:
    def __init__(self, n_inputs: int) -> None:
        self.n_inputs, self.size = n_inputs, 1 + n_inputs
        #: The sizes of consecutive groups of unions. No path leads from one member of a group to another.
        self.layers: list[int] = []
        self.edges: list[tuple[Any, Any]] = []
        self.single_edges: list[int] = []

    def _layer(self, count: int) -> Any:
        self.layers.append(count)
        self.size += count
        return np.arange(self.size - count, self.size)

    def union(self, a: Sets, b: Sets) -> Sets:
        """Entry by entry."""
        if a is b:
            return a
        if not a.ndim:  # the bulk of the work in a loop
            if a == b or not a or not b:
                return a or b
            self.layers.append(1)
            self.single_edges += self.size, a, self.size, b
            self.size += 1
            return np.int64(self.size - 1)
        found, mixed = np.maximum(a, b), (a != b) & (np.minimum(a, b) > 0)
        if count := int(np.count_nonzero(mixed)):
            found[mixed] = new = self._layer(count)
            self.edges += (new, a[mixed]), (new, b[mixed])
        return found

    def collect(self, places: Any, sets: Sets, shape: tuple[int, ...]) -> Sets:
        """For each flat place in the shape, the union of the sets that go there."""
        filled = sets > 0
        places, sets = places[filled], sets[filled]
        found = np.zeros(math.prod(shape), np.int64)
        found[places] = sets
        mixed = np.zeros(found.size, bool)
        mixed[places[found[places] != sets]] = True
        if count := int(np.count_nonzero(mixed)):
            found[mixed] = self._layer(count)
            joining = mixed[places]
            self.edges.append((found[places[joining]], sets[joining]))
        return found.reshape(shape)[()]

    def reduce(self, sets: Sets, axes: Sequence[int], keepdims: bool = False) -> Sets:
        kept = tuple([1 if k in axes else n for k, n in enumerate(sets.shape)])
        places = np.broadcast_to(np.arange(math.prod(kept)).reshape(kept), sets.shape)
        found = self.collect(places, sets, kept)
        return found if keepdims else found.squeeze(tuple(axes))[()]

    def accumulate(self, sets: Sets, axis: int) -> Sets:
        lines = np.moveaxis(sets, axis, 0)
        new = np.arange(self.size, self.size + sets.size).reshape(lines.shape)
        self.layers += [math.prod(lines.shape[1:])] * len(lines)
        self.size += sets.size
        self.edges += (new[lines > 0], lines[lines > 0]), (new[1:].ravel(), new[:-1].ravel())
        return np.moveaxis(new, 0, axis)

    def spell_out(self, sets: Sets) -> Pattern:
        """A row for each of these sets, and a column for each input. It uses the graph up."""
        m, n, unions = len(sets), self.n_inputs, self.size - 1 - self.n_inputs
        singles = np.array(self.single_edges, np.int64)
        self.edges += (singles[::2], singles[1::2]), (np.flatnonzero(sets) - m + n + 1, sets[sets > 0])
        rows, columns = (np.concatenate(side) for side in zip(*self.edges))
        self.edges, self.single_edges = [], []
        rows += m - n - 1
        columns -= 1
        links = pattern_of(rows, columns, (m + unions, n + unions))
        del rows, columns
        ranks = np.repeat(np.random.default_rng(0).permutation(len(self.layers)), self.layers)
        while len(ranks):
            links, ranks = _eliminate(links, ranks, m, n)
        links.sum_duplicates()
        return links


def _eliminate(links: Pattern, ranks: Any, m: int, n: int) -> tuple[Pattern, Any]:
    """Bypass some unions, no two of them neighbours. Unions follow `m` rows and `n` columns of `links`.

    One that has many members and many users would fill a whole block, so it waits until those have merged.
    The random ranks shorten a chain by a third in each round.
    """
    members, users = np.diff(links.indptr[m:]), np.bincount(links.indices, minlength=links.shape[1])[n:]
    width = np.minimum(members, users)
    chosen = width <= 2 * np.median(width)
    inner = links[m:, n:]
    above, below = rows_of(inner), inner.indices
    rivals = chosen[above] & chosen[below] & (width[above] > 0) & (width[below] > 0)
    above, below = above[rivals], below[rivals]
    chosen[np.where(ranks[above] < ranks[below], above, below)] = False
    kept, gone = np.flatnonzero(~chosen), np.flatnonzero(chosen & (width > 0))
    columns = np.r_[:n, n + kept]
    upper: Any = links[np.r_[:m, m + kept]]
    bypassed: Any = links[m + gone]
    return upper[:, columns] + upper[:, n + gone] @ bypassed[:, columns], ranks[kept]
