"""Writing a node as an expression over the loops of a kernel, down to the nodes that lie in memory."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from diffiface.ir.core import DType, Node, uniform
from diffiface.ir.primitives import structure as s
from diffiface.ir.primitives import windows as w
from diffiface.ir.primitives.elementwise import Elementwise

from ..kernels import Expr, View
from .indices import VIEWS, Index, seen_from, through, whole, within


def part_keys(node: Node) -> Sequence[s.Key]:
    """Return where the arguments of an `embed` or a `concat` lie."""
    return node.params if node.prim is s.embed else [s.concat.key(node, k) for k in range(len(node.args))]


class Expressions:
    """Makes the expressions of one program, so that equal ones are one object."""

    def __init__(self, views: Mapping[Node, View]) -> None:
        """`views` has the nodes that lie in memory, and grows as the program is planned."""
        self.views = views
        self._made: dict[Hashable, Expr] = {}
        self._inlined: dict[tuple[Node, Index, int], Expr] = {}

    def make(self, op: str, dtype: DType, args: tuple[Expr, ...] = (), data: Any = None) -> Expr:
        key = op, dtype, args, data.tobytes() if op == "constant" else data
        return self._made.get(key) or self._made.setdefault(key, Expr(op, dtype, args, data))

    def zero(self, dtype: DType) -> Expr:
        return self.make("constant", dtype, data=dtype.type(0))

    def of(self, node: Node) -> Expr:
        return self.at(node, whole(node.shape), node.ndim)

    def at(self, node: Node, index: Index, loops: int) -> Expr:
        """Return the node's entry at an index. The planner stores a node before this would recurse deeply."""
        if uniform(node) is not None:
            return self.make("constant", node.dtype, data=node.params)
        if node in self.views:
            view = self.views[node]
            return self.make(
                "load", node.dtype, data=seen_from(view, index, loops) if index or loops else view
            )
        key = node, index, loops
        if key not in self._inlined:
            self._inlined[key] = self._inline(node, index, loops)
        return self._inlined[key]

    def _inline(self, node: Node, index: Index, loops: int) -> Expr:
        prim, dtype = node.prim, node.dtype
        if prim in VIEWS:
            return self.at(node.args[0], through(node, index), loops)
        if prim is s.take:
            source, rows = node.args
            view = self.views[source]
            rest = seen_from(view._replace(strides=view.strides[1:]), index[rows.ndim :], loops)
            row = self.at(rows, index[: rows.ndim], loops)
            return self.make("gather", dtype, (row,), (rest, view.strides[0], source.shape[0]))
        if prim is w.window:
            view, (row, stride, count) = self.window(node, self.views[node.args[0]], index, loops)
            return self.make("gather", dtype, (row,), (view, stride, count))
        if isinstance(prim, Elementwise):
            return self.make(prim.name, dtype, tuple([self.at(a, index, loops) for a in node.args]))
        total = zero = self.zero(dtype)
        for part, key in zip(node.args, part_keys(node)):
            if met := within(key, index):
                value = self.at(part, met[1], loops)
                if prim is s.concat or total is zero:
                    total = self.make("inside", dtype, (value, total), met[0])
                else:
                    total = self.make(
                        "add", dtype, (total, self.make("inside", dtype, (value, zero), met[0]))
                    )
        return total

    def window(self, node: Node, array: View, index: Index, loops: int) -> tuple[View, tuple[Expr, int, int]]:
        """Return the window of an array that starts at its front, and how far the node moves that."""
        (x, start), shape = node.args[:2], w.shape_of(node)
        front = View(array.buffer, array.offset + w.origin_of(shape, node.params), node.params)
        row = self.at(start, index[: start.ndim], loops)
        places = x.size - w.span_of(shape, node.params) + 1
        return seen_from(front, index[start.ndim :], loops), (row, 1, places)
