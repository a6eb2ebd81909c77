"""Where the value of each old node lies in the new program: in a node of its own, or within an array."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..core import INT, Node, Shape, constant, full, items, uniform, zeros_like
from ..primitives.picking import Positions, pick, pick_rows
from ..primitives.structure import along, concat, reshape


def _blocks(array: Node, starts: Positions, shape: Shape) -> Node:
    size = math.prod(shape)
    if not size:
        return full((*starts.shape, *shape), 0, array.dtype)
    if not shape:
        return pick(array, starts)
    if array.size % size or (starts % size).any():
        return pick(array, np.add.outer(starts, np.arange(size).reshape(shape)))
    return pick_rows(reshape(array, (array.size // size, *shape)), starts // size)


class Places:
    """Where the value of each old node lies.

    The entries of all arrays are numbered in one sequence, as if they lay end to end in one memory. The
    *address* of a node is the number of its first entry.
    """

    def __init__(self) -> None:
        self.own: dict[Node, Node] = {}
        #: For a node with several results that is one row of a batch: the batch's addresses, and the row.
        self.rows: dict[Node, tuple[list[int], int]] = {}
        self._addresses: dict[Node, int] = {}
        self._arrays: list[Node] = []
        self._starts = [0]
        self._numbered: dict[Node, int] = {}

    def number(self, array: Node) -> int:
        """The address of a node of the new program."""
        if array not in self._numbered:
            self._numbered[array] = self._starts[-1]
            self._arrays.append(array)
            self._starts.append(self._starts[-1] + max(array.size, 1))
        return self._numbered[array]

    def put(self, nodes: Sequence[Node], array: Node, *, ragged: bool = False) -> None:
        """The values of the nodes lie end to end in the array."""
        if not array.size:  # no entries, so no addresses
            self.own.update((node, zeros_like(node)) for node in nodes)
        elif array.dtype.kind == "O":
            starts = [self.number(result) for result in items(array)]
            self.rows.update((node, (starts, k)) for k, node in enumerate(nodes))
        elif ragged:
            self._addresses.update(
                zip(nodes, itertools.accumulate([n.size for n in nodes], initial=self.number(array)))
            )
        else:
            self._addresses.update(zip(nodes, itertools.count(self.number(array), nodes[0].size)))

    def put_item(self, node: Node) -> None:
        starts, row = self.rows[node.args[0]]
        self._addresses[node] = starts[node.params] + row * node.size

    def one(self, node: Node) -> Node:
        if node not in self.own and node in self._addresses:
            k = bisect.bisect_right(self._starts, self._addresses[node]) - 1
            array, start = self._arrays[k], self._addresses[node] - self._starts[k]
            if array.shape[1:] == node.shape and not start % node.size:
                self.own[node] = along(array, 0, start // node.size)
            else:
                flat = along(reshape(array, (array.size,)), 0, range(start, start + node.size))
                self.own[node] = reshape(flat, node.shape)
        return self.own.get(node, node)

    def is_in_array(self, node: Node) -> bool:
        return node in self._addresses

    def common(self, nodes: Sequence[Node]) -> Node | None:
        """The one value that all the nodes have, if that is evident."""
        first, own = nodes[0], self.own
        if nodes[-1] is first and nodes.count(first) == len(nodes):
            return self.one(first)
        if first.prim is constant:
            bits = first.params.tobytes()
            same = (n is first or (n.prim is constant and n.params.tobytes() == bits) for n in nodes)
            return first if all(same) else None
        target = own.get(first, first)
        return self.one(first) if all(own.get(node, node) is target for node in nodes) else None

    def addresses(self, nodes: Sequence[Node]) -> Positions:
        if len(nodes) > 1 and nodes[-1] is nodes[0] and nodes.count(nodes[0]) == len(nodes):
            return np.repeat(self.addresses(nodes[:1]), len(nodes))
        found = np.fromiter(map(self._addresses.get, nodes, itertools.repeat(-1)), INT, len(nodes))
        missing = np.flatnonzero(found < 0).tolist()
        loose: dict[Node, Any] = dict.fromkeys([nodes[k] for k in missing])
        constants = [node for node in loose if node.prim is constant]
        if len(constants) > 1:
            values = [
                n.params if not n.shape else np.broadcast_to(n.params, n.shape).ravel() for n in constants
            ]
            pool = np.hstack(values) if any(n.shape for n in constants) else np.array(values)
            starts = itertools.accumulate([n.size for n in constants], initial=self.number(constant(pool)))
            loose.update(zip(constants, starts))
        for node, address in loose.items():
            loose[node] = self.number(self.own.get(node, node)) if address is None else address
        found[missing] = [loose[nodes[k]] for k in missing]
        return found

    def by_array(self, addresses: Positions) -> Iterator[Positions]:
        """For each array that flat addresses point into, which of them do."""
        low, high = (bisect.bisect_right(self._starts, int(a)) for a in (addresses.min(), addresses.max()))
        if low == high:
            return iter([np.arange(addresses.size)])
        unique, inverse = np.unique(addresses, return_inverse=True)
        if unique.size < high - low:  # looking through all arrays in between would not be linear
            which = np.array([bisect.bisect_right(self._starts, a) for a in unique.tolist()])[inverse]
        else:
            which = np.searchsorted(self._starts[low - 1 : high], addresses, "right")
        order = np.argsort(which, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(which[order])) + 1)
        return iter(sorted(groups, key=lambda group: group[0]))

    def at(self, addresses: Positions, shape: Shape = ()) -> Node:
        """The blocks of this shape that start at the addresses."""
        flat, parts = addresses.ravel(), []
        groups = list(self.by_array(flat))
        for group in groups:
            k = bisect.bisect_right(self._starts, int(flat[group[0]])) - 1
            array = self._arrays[k]
            if len(groups) == 1:
                return _blocks(array, addresses - self._starts[k], shape)
            whole = group.size == 1 and array.shape == shape
            parts.append(
                reshape(array, (1, *shape)) if whole else _blocks(array, flat[group] - self._starts[k], shape)
            )
        return pick_rows(concat(parts), np.argsort(np.concatenate(groups)).reshape(addresses.shape))

    def stacked(self, nodes: Sequence[Node]) -> Node:
        """Nodes of one shape, along a new first axis."""
        return self.at(self.addresses(nodes), nodes[0].shape)

    def joined(self, nodes: Sequence[Node]) -> Node:
        """The entries of nodes of any shapes, end to end."""
        values = {node.params.tobytes() if uniform(node) is not None else None for node in nodes}
        sizes = np.array([node.size for node in nodes])
        if len(values) == 1 and None not in values:
            return Node(constant, (), nodes[0].params, (int(sizes.sum()),), nodes[0].dtype)
        return self.at(
            np.repeat(self.addresses(nodes) - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())
        )
