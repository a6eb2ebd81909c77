"""Primitives that move entries: views, joining, and indexing by arrays.

A `Key` has one entry per axis: a position, which drops the axis, or a `range` of positions.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, TypeAlias

import numpy as np

from ..core import BOOL, FLOAT32, FLOAT64, PRIMITIVES, Cotangent, Linear, Node, Shape, full, uniform

Key: TypeAlias = tuple[int | range, ...]


def as_slices(key: Key) -> tuple[int | slice, ...]:
    """The key as NumPy takes it."""
    return tuple(
        [
            k
            if not isinstance(k, range)
            else slice(k.start, k.stop if k.stop >= 0 else None, k.step)
            if k
            else slice(0, 0, 1)
            for k in key
        ]
    )


def key_along(shape: Shape, axis: int, entry: int | range) -> Key:
    """The key that applies `entry` to one axis and keeps the others."""
    return tuple(entry if k == axis else range(n) for k, n in enumerate(shape))


class _Reshape(Linear):
    def __call__(self, x: Node, shape: Shape) -> Node:
        return x if shape == x.shape else Node(self, (x,), None, shape, x.dtype)

    def evaluator(self, node: Node) -> Callable[[Any], Any]:
        shape = node.shape
        return lambda x: x.reshape(shape)[()]

    def transpose(self, node: Node, cotangent: Node, index: int) -> Node:
        return reshape(cotangent, node.args[0].shape)


class _Transpose(Linear):
    def __call__(self, x: Node, order: Sequence[int]) -> Node:
        if list(order) == list(range(x.ndim)):
            return x
        return Node(self, (x,), tuple(order), tuple(x.shape[k] for k in order), x.dtype)

    def evaluator(self, node: Node) -> Callable[[Any], Any]:
        order = node.params
        return lambda x: x.transpose(order)

    def transpose(self, node: Node, cotangent: Node, index: int) -> Node:
        return transpose(cotangent, sorted(range(node.ndim), key=node.params.__getitem__))


class _Broadcast(Linear):
    """Repeats along new axes. `params` lists their places in the result."""

    def __call__(self, x: Node, shape: Shape, axes: Sequence[int]) -> Node:
        if not axes:
            return x
        if (value := uniform(x)) is not None:
            return full(shape, value, x.dtype)
        return Node(self, (x,), tuple(axes), shape, x.dtype)

    def evaluator(self, node: Node) -> Callable[[Any], Any]:
        shape, zeros = node.shape, (0,) * node.ndim
        if not node.args[0].shape:  # a fifth of the cost of np.broadcast_to
            return lambda x: np.ndarray(shape, x.dtype, x, 0, zeros)
        key = tuple(None if k in node.params else slice(None) for k in range(node.ndim))
        return lambda x: np.broadcast_to(x[key], shape)

    def transpose(self, node: Node, cotangent: Node, index: int) -> Node:
        return PRIMITIVES["sum"](cotangent, node.params)


class _Slice(Linear):
    """Reverse mode gathers the cotangents of all slices of a node into one `embed`, so each costs O(1)."""

    def __call__(self, x: Node, key: Key) -> Node:
        shape = tuple([len(k) for k in key if isinstance(k, range)])
        if shape == x.shape and key == tuple(map(range, shape)):
            return x
        return Node(self, (x,), key, shape, x.dtype)

    def evaluator(self, node: Node) -> Callable[[Any], Any]:
        return itemgetter(as_slices(node.params) if node.shape else node.params)


class _Embed(Linear):
    """Zeros, with each argument added at its key."""

    def __call__(self, parts: Sequence[Node], keys: Sequence[Key], shape: Shape) -> Node:
        return Node(self, tuple(parts), tuple(keys), shape, parts[0].dtype)

    def evaluator(self, node: Node) -> Callable[..., Any]:
        shape, dtype, keys = node.shape, node.dtype, [as_slices(key) for key in node.params]

        def run(*parts: Any) -> Any:
            total = np.zeros(shape, dtype)
            total[keys[0]] = parts[0]
            for key, part in zip(keys[1:], parts[1:]):
                total[key] += part
            return total

        return run

    def transpose(self, node: Node, cotangent: Node, index: int) -> Node:
        return slice_(cotangent, node.params[index])


class _Concat(Linear):
    """`params` is the axis, and where along it each argument starts."""

    def __call__(self, parts: Sequence[Node], axis: int = 0) -> Node:
        parts = [part for part in parts if part.shape[axis]] or parts[:1]
        if len(parts) == 1:
            return parts[0]
        *starts, total = itertools.accumulate((part.shape[axis] for part in parts), initial=0)
        shape = (*parts[0].shape[:axis], total, *parts[0].shape[axis + 1 :])
        return Node(self, tuple(parts), (axis, tuple(starts)), shape, parts[0].dtype)

    def evaluator(self, node: Node) -> Callable[..., Any]:
        axis = node.params[0]
        return lambda *parts: np.concatenate(parts, axis)

    def key(self, node: Node, index: int) -> Key:
        """Where an argument lies in the result."""
        axis, starts = node.params
        return key_along(node.shape, axis, range(starts[index], starts[index] + node.args[index].shape[axis]))

    def transpose(self, node: Node, cotangent: Node, index: int) -> Node:
        return slice_(cotangent, self.key(node, index))


class _Take(Linear):
    """`x[rows]` for int64 `rows`. Whoever builds it guards that they are in range and not negative."""

    def __call__(self, x: Node, rows: Node) -> Node:
        return Node(self, (x, rows), None, rows.shape + x.shape[1:], x.dtype)

    def evaluator(self, node: Node) -> Callable[[Any, Any], Any]:
        return lambda x, rows: x.take(rows, 0)

    def transpose(self, node: Node, cotangent: Node, index: int) -> Node:
        return scatter_add(cotangent, node.args[1], node.args[0].shape[0])

    def pull(self, node: Node, cotangent: Cotangent, index: int) -> Cotangent:
        used = cotangent.used or full(node.shape, True, BOOL)
        return super().pull(node, Cotangent(cotangent.value, used), index)


#: The rows up to which a float32 `scatter_add` keeps its digits, even if they all meet.
FLOAT32_ROWS = 128


class _ScatterAdd(Linear):
    """`np.add.at(zeros, rows, x)`, where the zeros have `length` rows."""

    def __call__(self, x: Node, rows: Node, length: int) -> Node:
        return Node(self, (x, rows), None, (length, *x.shape[rows.ndim :]), x.dtype)

    def evaluator(self, node: Node) -> Callable[[Any, Any], Any]:
        shape, dtype = node.shape, node.dtype
        wide = FLOAT64 if dtype == FLOAT32 and node.args[1].size > FLOAT32_ROWS else dtype

        def run(x: Any, rows: Any) -> Any:
            total = np.zeros(shape, wide)
            np.add.at(total, rows, np.asarray(x, wide))
            return total.astype(dtype, copy=False)

        return run

    def transpose(self, node: Node, cotangent: Node, index: int) -> Node:
        return take(cotangent, node.args[1])


reshape, transpose, broadcast = _Reshape("reshape"), _Transpose("transpose"), _Broadcast("broadcast")
slice_, embed, concat = _Slice("slice"), _Embed("embed"), _Concat("concat")
take, scatter_add = _Take("take"), _ScatterAdd("scatter_add")


def broadcast_to(x: Node, shape: Shape) -> Node:
    """Broadcasting as NumPy does it, which also stretches axes of length one."""
    if x.shape == shape:
        return x
    extra = len(shape) - x.ndim
    axes = [k for k, n in enumerate(shape) if k < extra or x.shape[k - extra] != n]
    return broadcast(reshape(x, tuple(n for k, n in enumerate(shape) if k not in axes)), shape, axes)


def along(x: Node, axis: int, entry: int | range) -> Node:
    """Slice one axis."""
    return slice_(x, key_along(x.shape, axis, entry))


def flip(x: Node, axis: int) -> Node:
    return along(x, axis, range(x.shape[axis])[::-1])


def swap_first(x: Node) -> Node:
    """Exchange the first two axes."""
    return transpose(x, [1, 0, *range(2, x.ndim)])


def swap_last(x: Node) -> Node:
    """Transpose each matrix of a stack."""
    return transpose(x, (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


def merge_last(x: Node, axes: Sequence[int]) -> Node:
    """Move `axes` to the end, and join them into one."""
    kept = [k for k in range(x.ndim) if k not in axes]
    shape = (*(x.shape[k] for k in kept), math.prod(x.shape[k] for k in axes))
    return reshape(transpose(x, (*kept, *axes)), shape)


def stack(parts: Sequence[Node]) -> Node:
    """Join along a new first axis."""
    return concat([reshape(part, (1, *part.shape)) for part in parts])


def keeps_order(node: Node) -> bool:
    """Tell whether a transpose moves only axes of length one, so that it is a reshape."""
    moved = [k for k in node.params if node.args[0].shape[k] != 1]
    return moved == sorted(moved)
