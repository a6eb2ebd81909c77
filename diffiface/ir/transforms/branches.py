"""Joining the values of the two arms of a branch.

Cheap arms are both computed, and `where` selects. A costly arm becomes a loop of at most one iteration, so
that it runs only when it is taken. Stores into a buffer stay stores either way, so they go on costing O(1).
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..core import BOOL, INT, TUPLE, Node, Site, ancestors, item, uniform, zeros_like
from ..in_place import predecessor
from ..primitives import elementwise as e
from ..primitives import structure as s
from ..primitives import windows as w
from ..primitives.linalg import Lapack
from ..primitives.products import matmul
from ..primitives.reductions import Reduction
from ..scan import LoopBuilder

_COSTLY = 1500  # additions
_MOST_SIZES = 12
_FREE = {item, s.reshape, s.transpose, s.broadcast, s.slice_}
_ARITHMETIC = {e.add, e.subtract, e.multiply, e.negative, e.square, e.absolute, e.where, e.cast}
_NATIVE = {s.concat, s.embed, s.take, s.scatter_add}


def _cost(node: Node) -> float:
    prim = node.prim
    if prim in _FREE:
        return 0
    if prim in (w.window, w.update, w.accumulate):
        return w.part_of(node).size
    if isinstance(prim, e.Elementwise):
        return node.size * (1 if prim in _ARITHMETIC or node.dtype.kind not in "fc" else 20)
    if prim is matmul or isinstance(prim, Lapack):
        return node.args[0].size * node.args[-1].shape[-1] * (1 if prim is matmul else 20)
    is_native = prim in _NATIVE or isinstance(prim, Reduction) or prim.name.startswith(("cum", "argm"))
    return max(node.size, node.args[-1].size) if is_native and node.dtype is not TUPLE else math.inf


def where_all(condition: Node, a: Node, b: Node) -> Node:
    """Select by one truth value. A flag that one arm sets becomes the condition itself."""
    if a.dtype == BOOL and not a.shape and (first := uniform(a)) is not None:
        if (second := uniform(b)) is not None:
            return a if first == second else condition if first else ~condition
        return condition | b if first else ~condition & b
    if a.dtype == BOOL and not a.shape and (second := uniform(b)) is not None:
        return ~condition | a if second else condition & a
    return e.where(s.broadcast(condition, a.shape, range(a.ndim)), a, b)


def _root(node: Node, start: int) -> Node:
    """Return the version that a buffer had before the branch."""
    while node.number >= start and (earlier := predecessor(node)):
        node = earlier
    return node


class _Arm:
    """The nodes from the number `start` on that lead to `values`, of which some are versions of buffers."""

    def __init__(self, taken: Node, values: Sequence[Node | None], start: int, site: Site | None) -> None:
        self.taken, self.values, self.start, self.site = taken, list(values), start, site
        self.cost = sum(map(_cost, self._nodes()))

    def _nodes(self) -> list[Node]:
        return ancestors(filter(None, self.values), lambda node: node.number < self.start or not node.args)

    def inline(self, buffers: dict[int, tuple[Node, Node]]) -> list[Node | None]:
        """Return the values, with each store into a buffer writing back what is there unless it is taken."""
        stores = set()
        for k, (root, _) in buffers.items():
            node = self.values[k]
            while node and node is not root:
                stores.add(node)
                node = node.args[0]
        new = dict(buffers.values())
        for node in self._nodes() if buffers else ():
            args = [new.get(a, a) for a in node.args]
            if node in stores:
                other = w.old_value(node.with_args(args), args[0]) if node.prim is w.update else None
                args[2] = where_all(self.taken, args[2], other or zeros_like(args[2]))
            if tuple(args) != node.args:
                new[node] = node.with_args(args)
        return [value and new.get(value, value) for value in self.values]

    def conditional(
        self, buffers: dict[int, tuple[Node, Node]], others: Sequence[Node | None]
    ) -> list[Node | None]:
        """Return the values if the arm is taken, and else the `others`."""
        loop, inside = LoopBuilder(1, count=e.cast(self.taken, INT), site=self.site), set(self._nodes())
        found, carried, roots = list(others), dict[int, Node](), dict[Node, Node]()
        for k, value in enumerate(self.values):
            other = buffers[k][1] if k in buffers else others[k]
            if value is None or value is other:
                found[k] = other
            elif value not in inside and k not in buffers:
                found[k] = where_all(self.taken, value, other) if other else value
            else:
                carried[k] = loop.carried(other or zeros_like(value))
                loop.nexts[carried[k]] = value
                roots |= {buffers[k][0]: carried[k]} if k in buffers else {}
        if roots:
            loop.substitute(roots)
            inside = set(ancestors(loop.outputs, lambda node: node.number < self.start or not node.args))
        loop.capture(inside)
        finals = loop.finish()[0] if carried else {}
        return [finals[carried[k]] if k in carried else value for k, value in enumerate(found)]


def selected(
    condition: Node,
    pairs: Sequence[tuple[Node | None, Node | None]],
    start: int,
    site: Site | None,
    costs: set[float],
) -> list[Node]:
    """Return, for each pair, its first node where the condition holds and else its second.

    The nodes of the arms are those from the number `start` on. `None` stands for a value that is not needed.
    `costs` collects those of the branch's costly arms. If an unrolled loop gives them ever other sizes, they
    are computed in any case, since each would be compiled by itself.
    """
    roots = {
        k: _root(a, start) for k, (a, b) in enumerate(pairs) if a and b and _root(a, start) is _root(b, start)
    }
    taken = list(roots.values())
    buffers = {
        k: (root, root)
        for k, root in roots.items()
        if pairs[k][0] is not pairs[k][1] and taken.count(root) == 1
    }
    arms = [
        _Arm(c, [pair[side] for pair in pairs], start, site) for side, c in enumerate((condition, ~condition))
    ]
    found: list[Node | None] = [None] * len(pairs)
    costs.update([arm.cost for arm in arms if arm.cost > _COSTLY and len(costs) < _MOST_SIZES])
    for arm in sorted(arms, key=lambda arm: arm.cost in costs):
        if arm.cost in costs:
            found = arm.conditional(buffers, found)
        else:
            for k, (value, other) in enumerate(zip(arm.inline(buffers), found)):
                if value and other and value is not other and k not in buffers:
                    value = where_all(condition, other, value)
                found[k] = value or other
        buffers = {k: (root, found[k] or root) for k, (root, _) in buffers.items()}
    return [node for node in found if node]
