"""Following the dependencies of one row for all, where many rows are treated alike.

A model of many observations gathers a few inputs for each, and then works row by row. Which of those inputs
an entry depends on is the same in every row, so one bit mask for each entry of a row says it all.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

import numpy as np

from ..ir.core import Node
from ..ir.primitives import structure as s
from ..ir.primitives.elementwise import Elementwise
from ..ir.primitives.reductions import Reduction
from .graph import Graph, Sets

_MANY, _WIDEST = 256, 64  # rows, and the entries of one


def is_by_rows(node: Node) -> bool:
    """Tell whether a node has many short rows, each of which comes from the same row of its arguments."""
    prim, params, n = node.prim, node.params, node.shape[0] if node.shape else 0
    if n < _MANY or not all(a.shape[:1] == (n,) and 0 < a.size <= _WIDEST * n for a in (node, *node.args)):
        return False
    if prim is s.slice_:
        return bool(params[0] == range(n))
    if prim is s.transpose or prim is s.concat:
        return bool((params[0] == 0) == (prim is s.transpose))
    if prim is s.broadcast or isinstance(prim, Reduction):
        return 0 not in params
    return prim is s.reshape or isinstance(prim, Elementwise)


def of_one_row(node: Node, masks: Sequence[np.ndarray | None]) -> np.ndarray:
    """Return the masks of such a node, given those of its arguments, with a first axis of length one."""
    prim, shape = node.prim, (1, *node.shape[1:])
    given = [np.zeros((1, *a.shape[1:]), object) if own is None else own for a, own in zip(node.args, masks)]
    if isinstance(prim, Elementwise):
        parts = [own for own, rule in zip(given, prim.rules) if rule]
        return np.asarray(functools.reduce(operator.or_, parts))
    if isinstance(prim, Reduction):
        return np.asarray(
            functools.reduce(lambda own, k: np.bitwise_or.reduce(own, k), node.params[::-1], given[0])
        )
    params = (range(1), *node.params[1:]) if prim is s.slice_ else node.params
    return np.asarray(prim.evaluator(Node(prim, node.args, params, shape, node.dtype))(*given))


class Columns:
    """What the bits of the masks stand for: each is one set for every row."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        #: By a mask, its sets.
        self._sets: dict[int, Sets] = {}
        self._count = 0

    def masks_of(self, sets: Sets) -> np.ndarray:
        """Give each entry of a row a bit of its own."""
        columns = sets.reshape(len(sets), -1).T
        masks = [1 << (self._count + k) for k in range(len(columns))]
        self._sets.update(zip(masks, columns))
        self._count += len(masks)
        return np.array(masks, object).reshape(1, *sets.shape[1:])

    def sets_of(self, masks: np.ndarray, n: int) -> Sets:
        columns = [self._column(mask, n) for mask in masks.flat]
        return np.stack(columns, 1).reshape(n, *masks.shape[1:])

    def _column(self, mask: int, n: int) -> Sets:
        if not mask:
            return np.zeros(n, np.int64)
        if mask not in self._sets:
            parts = [self._sets[1 << k] for k in range(mask.bit_length()) if mask >> k & 1]
            self._sets[mask] = self._graph.reduce(np.stack(parts, 1), [1])
        return self._sets[mask]
