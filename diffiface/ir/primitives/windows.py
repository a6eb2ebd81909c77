"""Reading and writing a part of an array at a place that is known only at run time.

A window is a strided view of the flattened array. It has a shape and `strides`, which count entries, and
`start` is the flat position of its lowest entry. So it can be an entry, a row, a column or a slice of any
view. Whoever builds one keeps it inside the array, and gives it strides by which no two of its entries meet.

An array of starts gives one window for each, along leading axes. Those may overlap, so `update` takes none.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from ..core import BOOL, INT, Cotangent, Linear, Node, Shape, full, zeros_like
from .picking import pick

Strides = tuple[int, ...]


def origin_of(shape: Shape, strides: Strides) -> int:
    """Return how far the first entry of a window lies from its lowest, which negative strides move."""
    return sum(-step * (n - 1) for n, step in zip(shape, strides) if step < 0)


def span_of(shape: Shape, strides: Strides) -> int:
    """Return the number of entries from the lowest of a window to its highest."""
    return 1 + sum(abs(step) * (n - 1) for n, step in zip(shape, strides))


def pattern_of(shape: Shape, strides: Strides) -> np.ndarray:
    """Return the flat position of each entry of a window that starts at zero."""
    moves = [step * grid for step, grid in zip(strides, np.indices(shape, INT, sparse=True))]
    return np.asarray(sum(moves, INT.type(origin_of(shape, strides))))


def is_distinct(shape: Shape, strides: Strides) -> bool:
    """Tell whether it is plain from the strides that no two entries meet."""
    span = 1
    for step, n in sorted((abs(step), n) for n, step in zip(shape, strides) if n > 1):
        if step < span:
            return False
        span += step * (n - 1)
    return True


def is_contiguous(shape: Shape, strides: Strides) -> bool:
    return all(n == 1 or step == math.prod(shape[k + 1 :]) for k, (n, step) in enumerate(zip(shape, strides)))


def part_of(node: Node) -> Node:
    """Return the node that has the shape of the windows: the one that is read, or what is written."""
    return node if node.prim is window else node.args[2]


def shape_of(node: Node) -> Shape:
    """Return the shape of one window."""
    return part_of(node).shape[node.args[1].ndim :]


def _locator(node: Node) -> Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, object]]:
    """Return a function from a contiguous array and the starts to an array and the key of the windows."""
    shape, strides, size = shape_of(node), node.params, node.dtype.itemsize
    if node.args[1].shape:
        pattern = pattern_of(shape, strides)
        return lambda x, starts: (x.reshape(-1), np.add.outer(starts, pattern))
    if not shape:
        return lambda x, start: (x.reshape(-1), start)
    origin, steps = origin_of(shape, strides), tuple(step * size for step in strides)
    return lambda x, start: (np.ndarray(shape, x.dtype, x, int(start + origin) * size, steps), ...)


class _Window(Linear):
    """`params` holds the strides. Reverse mode adds all windows of one node into one array, in place."""

    def __call__(self, x: Node, start: Node, shape: Shape, strides: Sequence[int]) -> Node:
        steps = tuple([step if n > 1 else 0 for n, step in zip(shape, strides)])
        return Node(self, (x, start), steps, start.shape + shape, x.dtype)

    def evaluator(self, node: Node) -> Callable[..., object]:
        if not node.shape:
            return (lambda x, start: x[start]) if node.args[0].ndim == 1 else lambda x, start: x.flat[start]
        locate = _locator(node)

        def read(x: np.ndarray, start: np.ndarray) -> object:
            array, key = locate(np.ascontiguousarray(x), start)
            return array[key].copy()  # type: ignore[call-overload]

        return read

    def transpose(self, node: Node, cotangent: Node, index: int) -> Node:
        return accumulate(zeros_like(node.args[0], cotangent.dtype), node.args[1], cotangent, node.params)


class _Store(Linear):
    """`x` with a value put into a window, or added to it. `params` holds the strides."""

    def __call__(self, x: Node, start: Node, value: Node, strides: Sequence[int]) -> Node:
        steps = tuple([step if n > 1 else 0 for n, step in zip(value.shape[start.ndim :], strides)])
        return Node(self, (x, start, value), steps, x.shape, x.dtype)

    def overwrites(self, node: Node) -> Mapping[int, int]:
        return {0: 0}

    def evaluator(self, node: Node) -> Callable[..., object]:
        write = self.evaluator_in_place(node, [0])
        return lambda x, start, value: write(np.array(x, order="C"), start, value)

    def evaluator_in_place(self, node: Node, positions: Collection[int]) -> Callable[..., object]:
        locate, adds, may_repeat = _locator(node), self is accumulate, bool(node.args[1].shape)

        def write(x: np.ndarray, start: np.ndarray, value: np.ndarray) -> np.ndarray:
            array, key = locate(x, start)
            if may_repeat:
                np.add.at(array, key, value)  # type: ignore[arg-type]
            elif adds:
                array[key] += value  # type: ignore[call-overload]
            else:
                array[key] = value  # type: ignore[call-overload]
            return x

        return write

    def transpose(self, node: Node, cotangent: Node, index: int) -> Node:
        start, value = node.args[1:]
        if index:
            return window(cotangent, start, shape_of(node), node.params)
        if self is accumulate:
            return cotangent
        return update(cotangent, start, zeros_like(value, cotangent.dtype), node.params)

    def pull(self, node: Node, cotangent: Cotangent, index: int) -> Cotangent:
        if self is update and not index:  # what was overwritten is not used
            cotangent = Cotangent(cotangent.value, cotangent.used or full(node.shape, True, BOOL))
        return super().pull(node, cotangent, index)


window, update, accumulate = _Window("window"), _Store("update"), _Store("accumulate")


def old_value(store: Node, x: Node) -> Node:
    """Return what `x` holds where a store writes."""
    return window(x, store.args[1], shape_of(store), store.params)


def as_picked(node: Node) -> Node:
    """Return a window whose start is a constant as a view, or else as rows that are known beforehand."""
    starts = np.broadcast_to(node.args[1].params, node.args[1].shape)
    return pick(node.args[0], np.asarray(np.add.outer(starts, pattern_of(shape_of(node), node.params))))
