"""What is known of integers without their values: the range of each, and how it moves with a counter."""

from __future__ import annotations

import math
from collections import Counter
from typing import TypeAlias

from .core import BOOL, INT, Node, ancestors, constant, full, uniform
from .primitives import elementwise as e
from .primitives.structure import broadcast, reshape, slice_, take
from .primitives.windows import window

Range: TypeAlias = tuple[float, float]

ANY: Range = -math.inf, math.inf

_MOVES = {broadcast, reshape, slice_, take, window}
_DEEPEST = 40


class Ranges:
    """The least and the greatest value that integer nodes can have."""

    def __init__(self) -> None:
        self.known: dict[Node, Range] = {}

    def of(self, node: Node, depth: int = 0) -> Range:
        if node not in self.known:
            self.known[node] = self._derived(node, depth + 1) if depth < _DEEPEST else ANY
        return self.known[node]

    def _derived(self, node: Node, depth: int) -> Range:
        prim = node.prim
        if node.dtype == BOOL:
            return 0, 1
        if node.dtype.kind not in "iu" or not node.size:
            return ANY
        if prim is constant:
            return int(node.params.min()), int(node.params.max())
        if prim in _MOVES or (prim is e.cast and node.dtype == INT):
            return self.of(node.args[0], depth)
        if node.dtype != INT or not isinstance(prim, e.Elementwise):
            return ANY
        found = self.exact(prim, [self.of(a, depth) for a in node.args])
        return found if -(2**63) <= found[0] <= found[1] < 2**63 else ANY  # or else it may wrap round

    @staticmethod
    def exact(prim: object, args: list[Range]) -> Range:
        """Return the range of an operation on integers of any size."""
        (a, b), (c, d) = args[-2:][0], args[-1]
        if prim is e.remainder and c > 0:
            return 0, d - 1
        if prim is e.where:
            return min(a, c), max(b, d)
        if prim is e.minimum or prim is e.maximum:
            return (min(a, c), min(b, d)) if prim is e.minimum else (max(a, c), max(b, d))
        if not all(map(math.isfinite, (a, b, c, d))):
            return ANY
        if prim is e.add or prim is e.subtract:
            return (a + c, b + d) if prim is e.add else (a - d, b - c)
        if prim is e.negative or prim is e.absolute:
            return (-b, -a) if prim is e.negative else (max(0, a, -b), max(-a, b))
        if prim is e.multiply or (prim is e.floor_divide and c > 0):
            corners = [x * y if prim is e.multiply else x // y for x in (a, b) for y in (c, d)]
            return min(corners), max(corners)
        return ANY


class Affine(Counter[Node | None]):
    """An integer as a sum of nodes with their factors. The key `None` holds the constant term."""

    @classmethod
    def of(cls, root: Node) -> Affine:
        found: dict[Node, Affine] = {}

        def form(node: Node) -> Affine:
            value = uniform(node)
            return found.get(node) or cls({node: 1} if value is None else {None: int(value)})

        for node in ancestors([root], lambda node: not _is_affine(node)):
            found[node] = total = cls({None: 0})
            if node.prim is e.multiply:
                factor, other = node.args if uniform(node.args[0]) is not None else node.args[::-1]
                terms = [(int(factor.params), other)]
            else:
                terms = [(1, a) for a in node.args[:-1]] + [(1 if node.prim is e.add else -1, node.args[-1])]
            for sign, term in terms:
                total.update({key: sign * value for key, value in form(term).items()})
        return cls({key: value for key, value in form(root).items() if value})

    def without(self, *keys: Node | None) -> Affine:
        return Affine({key: value for key, value in self.items() if key not in keys})

    def node(self, shift: int = 0) -> Node:
        total = full((), self[None] + shift, INT)
        for key, factor in self.items():
            total = total if key is None else total + key * factor
        return total


def _is_affine(node: Node) -> bool:
    if node.dtype != INT or node.shape:
        return False
    scales = node.prim is e.multiply and any(uniform(a) is not None for a in node.args)
    return scales or node.prim in (e.add, e.subtract, e.negative)
