"""Doing the costly part of a scalar loop for many iterations side by side, where it need not wait for them.

The front end has done that for what it has recorded. Such work also comes to light later, once a solver has
become a loop or a derivative has been taken: a root for each of many data, say. One search for a root spends
its time waiting for its last step, while many fill the vector lanes.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from diffiface.ir.core import INT, Node, Program, constant, descendants, item
from diffiface.ir.higher_order import replacing_results
from diffiface.ir.primitives import elementwise as e
from diffiface.ir.primitives import structure as s
from diffiface.ir.primitives.reductions import any_
from diffiface.ir.scan import LoopBuilder, scan
from diffiface.ir.scan.building import for_each, while_loop
from diffiface.ir.transforms.batching import batch, vmap

from ..emit.scalar_ops import cost_of
from .rewrites import LIBM_ENTRIES, is_native

_FEWEST = 8  # iterations
_COSTLY = 200  # additions
_MOST_ENTRIES = 2**20  # of the arrays that take the results to the loop


def _is_scalar(node: Node) -> bool:
    return not node.shape and isinstance(node.prim, e.Elementwise) and is_native(node)


def _is_search(node: Node) -> bool:
    """Tell whether a node is a solver's own loop on scalars. A user's `while` may run for any time."""
    if node.prim is not scan or not (loop := node.params).stops or loop.extent:
        return False
    is_scalar = all(_is_scalar(own) if own.args else not own.shape for own in loop.body.nodes)
    return is_scalar and len(loop.results) == loop.n_carry


def _searches(node: Node, args: Sequence[Node], n: int) -> list[Node]:
    """Return the results of `n` runs of a search. One that has ended stands still until all have."""
    loop = node.params
    consts, firsts, _ = loop.split(args)

    def step(state: Sequence[Node]) -> tuple[Node, Sequence[Node]]:
        following = vmap(loop.body.outputs, dict(zip(loop.body.inputs, [*consts, *state])), n)
        following = [e.where(state[0], new, old) for new, old in zip(following, state)]
        return any_(following[0]), following

    return while_loop(any_(firsts[0]), firsts, step, loop.length)[1]


def _side_by_side(wanted: Sequence[Node], rows: Mapping[Node, Node], n: int) -> list[Node]:
    batches, results = dict(rows), {}

    def wide(node: Node) -> Node:
        return batches.get(node) or s.broadcast_to(node, (n,))

    for node in descendants(rows, wanted):
        if node.prim is scan:
            results[node] = _searches(node, list(map(wide, node.args)), n)
        elif node.prim is item:
            batches[node] = results[node.args[0]][node.params]
        else:
            batches[node] = batch(node, n, list(map(wide, node.args)))
            batches[node].site = node.site
    return [batches[node] for node in wanted]


def _in_blocks(wanted: Sequence[Node], xs: Mapping[Node, Node], n: int) -> list[Node]:
    """Return the values of nodes for all iterations. In a short block, few wait for the slowest search."""
    if n <= LIBM_ENTRIES:
        return _side_by_side(wanted, xs, n)
    blocks = math.ceil(n / LIBM_ENTRIES)
    width = 8 * math.ceil(n / blocks / 8)
    places = constant(np.arange(blocks * width, dtype=INT).clip(max=n - 1).reshape(blocks, width))
    _, stacks = for_each(
        [s.take(x, places) for x in xs.values()],
        [],
        lambda rows, _: ([], _side_by_side(wanted, dict(zip(xs, rows)), width)),
    )
    return [s.along(s.reshape(stack, (stack.size,)), 0, range(n)) for stack in stacks]


def _hoisted(old: Node, node: Node) -> Sequence[Node] | None:
    if node.prim is not scan or node.params.is_dynamic or node.params.length < _FEWEST:
        return None
    loop, n = LoopBuilder.of(node), node.params.length
    steady = {inner: init for inner, init in loop.inits.items() if loop.nexts[inner] is inner}
    loop.substitute(loop.consts | steady)
    loop.consts = {}
    xs = {inner: x for inner, x in loop.xs.items() if not inner.shape}
    waiting = {*loop.inits, *loop.xs} - xs.keys()
    varying, free = loop.varying(), list[Node]()
    for own in varying:
        if waiting.isdisjoint(own.args) and (own.prim is item or _is_scalar(own) or _is_search(own)):
            free.append(own)
        else:
            waiting.add(own)
    if sum(_COSTLY if own.prim is scan else cost_of(own.prim.name) for own in free) < _COSTLY:
        return None
    read = {*loop.outputs, *[a for own in varying if own in waiting for a in own.args]}
    wanted = [own for own in free if own in read]
    if n * len(wanted) > _MOST_ENTRIES:
        return None
    loop.substitute(dict(zip(wanted, map(loop.row, _in_blocks(wanted, xs, n)))))
    loop.capture(loop.varying())
    finals, stacks = loop.finish()
    return [*finals.values(), *stacks]


def with_work_side_by_side(program: Program) -> Program:
    return replacing_results(program, _hoisted)
