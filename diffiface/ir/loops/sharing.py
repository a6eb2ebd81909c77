"""Giving one shared body to the copies of an inner `scan` that an unrolled outer loop has left.

The copies then count as the same operation, so the outer loop can be recovered.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

from ..core import TUPLE, Node, Program, constant, items, like, uniform
from ..higher_order import replacing_results
from ..scan import Extent, Loop, scan
from ..transforms.fingerprints import loop_fingerprint
from .graph import FEWEST


def _nodes(loop: Loop) -> list[Node]:
    return list(dict.fromkeys([*loop.body.inputs, *loop.body.nodes]))


def _skeleton(loop: Loop) -> Hashable:
    """Return all that makes a loop, but for the numbers of its uniform constants."""
    return loop_fingerprint(loop, lambda node: uniform(node) is None and node.params.tobytes())


def _with_consts(node: Node, args: Sequence[Node], loop: Loop, consts: Sequence[Node]) -> Node:
    end = node.params.n_consts
    return Node(scan, (*args[:end], *consts, *args[end:]), loop, (), TUPLE, node.site)


def _common(loops: Sequence[Loop]) -> tuple[Loop, list[Sequence[Node]]]:
    """Return a loop that stands for all, and for each of its further consts what they all give it."""
    first, new, consts = loops[0], dict[Node, Node](), dict[Node, Sequence[Node]]()

    def const(column: Sequence[Node]) -> Node:
        consts[inner := like(column[0])] = column
        return inner

    for column in zip(*map(_nodes, loops)):
        node = column[0]
        args = [new[a] for a in node.args]
        if node.prim is scan:
            loop, more = _common([own.params for own in column])
            new[node] = _with_consts(node, args, loop, list(map(const, more)))
        elif node.prim is constant and len({own.params.tobytes() for own in column}) > 1:
            new[node] = const(column)
        else:
            new[node] = node if tuple(args) == node.args else node.with_args(args)
    inputs, end = first.body.inputs, first.n_consts
    body = Program((*inputs[:end], *consts, *inputs[end:]), tuple([new[y] for y in first.body.outputs]))
    longest = max(loop.extent.longest if loop.extent else 0 for loop in loops)
    extent = first.extent and Extent(first.extent.limit, longest)
    return replace(first, body=body, n_consts=end + len(consts), extent=extent), list(consts.values())


def sharing_loops(program: Program) -> Program:
    """Have the loops of one line that differ only in some constants take those as arguments."""
    groups: dict[Hashable, list[Node]] = defaultdict(list)
    loops = [node for node in program.nodes if node.prim is scan]
    for node in loops if len(loops) >= FEWEST else ():
        groups[node.site and (node.site.code, node.site.line), _skeleton(node.params)].append(node)
    shared: dict[Node, tuple[Loop, list[Node]]] = {}
    for group in groups.values():
        if len(group) >= FEWEST:
            loop, consts = _common([node.params for node in group])
            shared |= {node: (loop, [column[k] for column in consts]) for k, node in enumerate(group)}

    def rule(old: Node, node: Node) -> Sequence[Node] | None:
        return items(_with_consts(node, node.args, *shared[old])) if old in shared else None

    return replacing_results(program, rule) if shared else program
