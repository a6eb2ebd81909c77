"""The constants of one recording, in which equal values share a node."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from ..ir.core import DType, Node, Shape, constant, full

_FREE = 1000  # copies of arrays, beyond which a loop is making them
_OPERATION_BYTES = 300
_SMALL = 512  # entries up to which a constant is recognised by all of its bytes


class Constants:
    def __init__(self) -> None:
        self._scalars: dict[Hashable, Node] = {}
        self._arrays: dict[Hashable, Node] = {}
        self._copies = 0

    def scalar(self, value: complex, shape: Shape, dtype: DType) -> Node:
        key = value, shape, dtype, repr(value) if dtype.kind == "c" or not value else None  # zeros have signs
        if key not in self._scalars:
            self._scalars[key] = full(shape, value, dtype)
        return self._scalars[key]

    def array(self, array: np.ndarray) -> tuple[Node, int]:
        """Return a node with a private copy of an array, and the operations that making it counts for.

        It is shared with earlier uses if the array has not changed since.
        """
        small = array.size <= _SMALL
        sample = array if small else array.flat[:: array.size // 16]
        key = array.shape, array.strides, array.dtype, sample.tobytes()
        node = self._arrays.get(key)
        if node is not None and (small or np.array_equal(_bits(node.params), _bits(array))):
            return node, 0
        node = self._arrays[key] = constant(array.copy("K"))
        self._copies += 1
        return node, array.nbytes // _OPERATION_BYTES if self._copies > _FREE else 0


def _bits(array: np.ndarray) -> np.ndarray:
    return array[..., None].view(f"u{min(array.itemsize, 8)}")
