"""Dropping the results of loops that nothing reads, with all the work behind them."""

from __future__ import annotations

from ..core import TUPLE, Node, Program, item
from ..higher_order import Trimmed, higher_order


def trim(program: Program) -> Program:
    """Return the program without the unused results and arguments of the nodes that hold programs."""
    needed: dict[Node, set[int]] = {}
    visited = set(program.outputs)
    trimmed: dict[Node, Trimmed] = {}
    for node in reversed(program.nodes):
        if node in visited and (prim := higher_order(node)):
            trimmed[node] = prim.trimmed(node, needed[node], trim)
            visited.update(node.args[k] for k in trimmed[node].args)
        elif node in visited:
            visited.update(node.args)
            if node.prim is item:
                needed.setdefault(node.args[0], set()).add(node.params)
    if not trimmed:
        return program
    new: dict[Node, Node] = {}
    for node in filter(visited.__contains__, program.nodes):
        if node in trimmed:
            args = tuple([new[node.args[k]] for k in trimmed[node].args])
            new[node] = Node(node.prim, args, trimmed[node].params, (), TUPLE, node.site)
        elif node.prim is item and node.args[0] in trimmed:
            new[node] = item(new[node.args[0]], trimmed[node.args[0]].results.index(node.params))
        else:
            args = tuple([new[a] for a in node.args])
            new[node] = node if args == node.args else node.with_args(args)
    return Program(program.inputs, tuple([new[y] for y in program.outputs]))
