"""Rewrites that keep the value of a node and give it a better derivative.

The front end applies them as it records. For example, the chain rule gives `abs(x) ** 2` a second derivative
of 0 at zero, and `square(x)` the right one. They are no part of `simplify`, which never changes a derivative.
"""

from __future__ import annotations

from ..core import Node, full, uniform
from ..primitives import elementwise as e
from ..primitives.reductions import norm, sum_


def stabilised(node: Node) -> Node:
    """The same value, in a form whose derivatives are finite and right in more places."""
    prim, args = node.prim, node.args
    if node.dtype.kind == "c":
        return node
    if args[0].prim is e.absolute and _is_square(node):
        return e.square(args[0].args[0])
    if args[0].prim is norm and _is_square(node):
        return sum_(e.square(args[0].args[0]), args[0].params)
    if args[0].prim is e.hypot and _is_square(node):
        return e.square(args[0].args[0]) + e.square(args[0].args[1])
    if prim is e.power and args[0].prim is e.add and uniform(args[1]) == -1:
        prim, args = e.divide, (full(node.shape, 1, node.dtype), args[0])
    if prim is e.divide and args[1].prim is e.add:
        for b, power in args[1].args, args[1].args[::-1]:
            if power.prim is e.exp:
                return e.over_exp(args[0], b, power.args[0])
    return node


def _is_square(node: Node) -> bool:
    if node.prim is e.power:
        return bool(uniform(node.args[1]) == 2)
    return node.prim is e.square or (node.prim is e.multiply and node.args[0] is node.args[1])
