"""Finding the operations that can write into an argument, so that a store into a buffer costs O(1).

A node is immutable, so a store gives a new array. It can take over the memory of the old one if nothing else
owns that, and if all that read the old one have run.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from .core import Node, Program, item
from .higher_order import higher_order


class Order(NamedTuple):
    """The nodes in the order in which to run them, and the arguments that each may write into."""

    nodes: list[Node]
    overwritten: Mapping[Node, Collection[int]]


def predecessor(node: Node) -> Node | None:
    """Return the earlier version of a buffer: the argument whose memory a node can take over."""
    whole, index = (node.args[0], node.params) if node.prim is item else (node, 0)
    position = whole.prim.overwrites(whole).get(index)
    return None if position is None else whole.args[position]


def copies_what_it_reads(node: Node) -> bool:
    """Tell whether a node is done with its arguments once it has run, as a view or a fused kernel is not."""
    return node.prim.name == "window" or bool(higher_order(node) or node.prim.overwrites(node))


def users_of(program: Program) -> dict[Node, list[Node]]:
    users: dict[Node, list[Node]] = defaultdict(list)
    for node in program.nodes:
        for a in dict.fromkeys(node.args):
            users[a].append(node)
    return users


def in_place_order(program: Program, owned: Collection[Node] = ()) -> Order:
    """Order the nodes so that a buffer's readers come before the store. `owned` inputs may be changed."""
    candidates = [
        (node, k)
        for node in program.nodes
        for k in node.prim.overwrites(node).values()
        if node.args[k] in owned or predecessor(node.args[k])
    ]
    if not candidates:
        return Order(program.nodes, {})
    users, outputs = users_of(program), set(program.outputs)
    positions: dict[Node, list[int]] = defaultdict(list)
    for node, k in candidates:
        buffer = node.args[k]
        is_free = buffer not in outputs and node.args.count(buffer) == 1
        if is_free and all(map(copies_what_it_reads, users[buffer])):
            positions[node].append(k)
    return _scheduled(program, users, positions)


def _scheduled(program: Program, users: Mapping[Node, list[Node]], positions: dict[Node, list[int]]) -> Order:
    missing = {node: len(set(node.args)) for node in program.nodes}
    unread = {node: len(own) for node, own in users.items()}
    ready = [(node.number, node) for node in program.nodes if not node.args]
    order: list[Node] = []
    waiting: list[Node] = []

    def is_last_reader(node: Node, k: int) -> bool:
        return unread[node.args[k]] == 1

    def can_run(node: Node) -> bool:
        return all(is_last_reader(node, k) for k in positions.get(node, ()))

    while ready or waiting:
        if ready:
            node = heapq.heappop(ready)[1]
            if not can_run(node):
                waiting.append(node)
                continue
        else:  # unless one can run by now, a reader needs the result of the store, which then has to copy
            node = next(filter(can_run, waiting), waiting[0])
            waiting.remove(node)
            positions[node] = [k for k in positions[node] if is_last_reader(node, k)]
        order.append(node)
        for a in dict.fromkeys(node.args):
            unread[a] -= 1
        for user in users.get(node, ()):
            missing[user] -= 1
            if not missing[user]:
                heapq.heappush(ready, (user.number, user))
    return Order(order, {node: own for node, own in positions.items() if own})
