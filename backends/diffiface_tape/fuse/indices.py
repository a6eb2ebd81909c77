"""How views map the indices of a kernel's loops to those of an array."""

from __future__ import annotations

from typing import TypeAlias

from diffiface.ir.core import Node, Shape
from diffiface.ir.primitives import structure as s

from ..kernels import Box, View

#: For each axis of an array `(loop, start, step)`: its index is `start + step * i`, where `i` is the index
#: of that loop. An axis that no loop moves has step 0.
Index: TypeAlias = tuple[tuple[int, int, int], ...]

VIEWS = {s.reshape, s.transpose, s.broadcast, s.slice_}
_FIRST = (0, 0, 0)


def whole(shape: Shape) -> Index:
    """Each axis is moved by the loop of its own number."""
    return tuple([(k, 0, 1) if n > 1 else _FIRST for k, n in enumerate(shape)])


def regroups(node: Node) -> bool:
    """Whether the node is a reshape that does more than add and drop axes of length one."""
    return node.prim is s.reshape and [n for n in node.shape if n != 1] != [
        n for n in node.args[0].shape if n != 1
    ]


def sliced(key: s.Key, index: Index) -> Index:
    """From the index of a slice to that of the array that it is cut from."""
    axes, found = iter(index), []
    for entry in key:
        if isinstance(entry, range):
            loop, start, step = next(axes)
            found.append((loop, entry.start + entry.step * start, entry.step * step))
        else:
            found.append((0, entry, 0))
    return tuple(found)


def through(node: Node, index: Index) -> Index:
    """From the index of a view to that of its argument."""
    if node.prim is s.slice_:
        return sliced(node.params, index)
    if node.prim is s.broadcast:
        return tuple([entry for k, entry in enumerate(index) if k not in node.params])
    if node.prim is s.transpose:
        return tuple([index[node.params.index(k)] for k in range(node.ndim)])
    long = iter([entry for entry, n in zip(index, node.shape) if n != 1])
    return tuple([_FIRST if n == 1 else next(long) for n in node.args[0].shape])


def within(key: s.Key, index: Index) -> tuple[Box, Index] | None:
    """Where the loops meet a part that lies at `key` (with steps of one), and the part's index there."""
    box, inner = [], []
    for entry, (loop, start, step) in zip(key, index):
        first, last = (entry[0], entry[-1]) if isinstance(entry, range) else (entry, entry)
        if step:
            low, high = (first - start, last - start) if step > 0 else (start - last, start - first)
            box.append((loop, -(-low // abs(step)), high // abs(step) + 1))
        elif not first <= start <= last:
            return None
        if isinstance(entry, range):
            inner.append((loop, start - first, step))
    return tuple(box), tuple(inner)


def seen_from(view: View, index: Index, loops: int) -> View:
    """The view with a stride for each loop, in place of one for each axis."""
    offset, strides = view.offset, [0] * loops
    for stride, (loop, start, step) in zip(view.strides, index):
        offset += stride * start
        if step:
            strides[loop] += stride * step
    return View(view.buffer, offset, tuple(strides))
