"""Rewrites that add long float32 sums in float64.

A running total in float32 loses about one digit for each tenfold in the number of terms. NumPy avoids that
by adding pairwise, but only along a contiguous axis, and derivatives sum along all the others too.
"""

from __future__ import annotations

import numpy as np

from ..core import FLOAT32, FLOAT64, Node, constant
from ..primitives.elementwise import cast
from ..primitives.reductions import FLOAT32_TERMS, sum_
from ..primitives.structure import FLOAT32_ROWS, scatter_add, take


def _may_repeat_often(rows: Node) -> bool:
    if rows.size <= FLOAT32_ROWS:
        return False
    if rows.prim is not constant or not rows.params.ndim:
        return True
    return bool(np.unique_counts(rows.params).counts.max() > FLOAT32_TERMS)


def _in_float64(node: Node) -> Node:
    wide = Node(node.prim, (cast(node.args[0], FLOAT64), *node.args[1:]), node.params, node.shape, FLOAT64)
    return cast(wide, FLOAT32)


def widened_sum(node: Node) -> Node | None:
    """Return a long float32 `sum` or `scatter_add` with float64 totals, and `None` for any other node."""
    if node.dtype != FLOAT32:
        return None
    if node.prim is sum_:
        return _in_float64(node) if node.args[0].size > FLOAT32_TERMS * node.size else None
    return _in_float64(node) if node.prim is scatter_add and _may_repeat_often(node.args[1]) else None


def widened_take(node: Node) -> Node | None:
    """Return a `take` whose transpose adds in float64, for a library that transposes it by itself."""
    is_long = node.prim is take and node.dtype == FLOAT32 and _may_repeat_often(node.args[1])
    return _in_float64(node) if is_long else None
