"""Where values lie: the order of their axes, the constants, and the plan of the scratch memory."""

from __future__ import annotations

import bisect
import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from diffiface.ir.core import DType, Node, Shape, uniform

from ..kernels import Buffer, Step, View, c_strides

ALIGNMENT = 64


def long_axis(shape: Shape, strides: Sequence[int]) -> int | None:
    """The axis that should be innermost, if the one that is would leave vectors mostly empty."""
    moving = [k for k, n in enumerate(shape) if n > 1]
    if not moving:
        return None
    inner, longest = shape[min(moving, key=lambda k: abs(strides[k]))], max(moving, key=shape.__getitem__)
    return longest if inner < 32 and shape[longest] >= max(64, 8 * inner) else None


def strides_with_innermost(shape: Shape, axis: int | None) -> tuple[int, ...]:
    if axis is None:
        return c_strides(shape)
    *others, own = c_strides((*shape[:axis], *shape[axis + 1 :], shape[axis]))
    return (*others[:axis], own, *others[axis:])


def aligned(size: int, dtype: DType) -> np.ndarray[Any, Any]:
    raw = np.empty(size * dtype.itemsize + ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % ALIGNMENT
    return raw[start : start + size * dtype.itemsize].view(dtype)


class Constants:
    """Aligned copies of a program's constants. An array and its transposes share one, and so the cache."""

    def __init__(self) -> None:
        self._copies: dict[Hashable, Buffer] = {}

    def view(self, node: Node, contiguous: bool) -> View:
        if uniform(node) is not None and not contiguous:
            return View(self._copy(np.asarray(node.params), id(node)), 0, (0,) * node.ndim)
        array = node.prim.evaluator(node)()
        order = list(range(node.ndim))
        if not contiguous:
            axis = long_axis(array.shape, array.strides)
            order.sort(key=lambda k: (k == axis, -abs(array.strides[k])))
        array = np.asarray(array).transpose(order)
        layout = tuple([pair for pair in zip(array.shape, array.strides) if pair[0] != 1])
        source = array.ctypes.data if node.params.ndim else id(node)
        strides = c_strides(array.shape)
        buffer = self._copy(array, (source, layout, array.dtype))
        return View(buffer, 0, tuple([strides[order.index(k)] for k in range(node.ndim)]))

    def _copy(self, array: np.ndarray[Any, Any], key: Hashable) -> Buffer:
        if key not in self._copies:
            copy = aligned(array.size, array.dtype)
            copy.reshape(array.shape)[...] = array
            self._copies[key] = Buffer(array.dtype, array.size, "constant", copy.ctypes.data, copy)
        return self._copies[key]


def plan_scratch(steps: Sequence[Step], kept: Sequence[Buffer]) -> int:
    """Give each scratch buffer a place, reusing that of dead ones, and return the bytes needed.

    The buffers in `kept` are read after the last step.
    """
    first: dict[Buffer, int] = {}
    last: dict[Buffer, int] = {}
    for position, step in enumerate(steps):
        for buffer in (*step.writes(), *step.reads()):
            if buffer.home == "scratch":
                first.setdefault(buffer, position)
                last[buffer] = position
    last.update(dict.fromkeys(kept, len(steps)))
    born, dead = defaultdict(list), defaultdict(list)
    for buffer, position in first.items():
        born[position].append(buffer)
        dead[last[buffer]].append(buffer)

    def room(buffer: Buffer) -> int:
        return math.ceil(buffer.nbytes / ALIGNMENT) * ALIGNMENT or ALIGNMENT

    free: list[tuple[int, int]] = []  # (size, place), sorted
    end = 0
    for position in range(len(steps)):
        for buffer in born[position]:
            size = room(buffer)
            k = bisect.bisect_left(free, (size, 0))
            if k < len(free):
                found, buffer.place = free.pop(k)
                if found > size:
                    bisect.insort(free, (found - size, buffer.place + size))
            else:
                buffer.place, end = end, end + size
        for buffer in dead[position]:
            bisect.insort(free, (room(buffer), buffer.place))
    return end
