"""Keeping reverse mode within a budget of memory, by making one long loop into nested ones.

The outer loop stores only its carry. Reverse mode runs the inner one again from each of those checkpoints,
so each level of nesting costs one more forward pass.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import numpy as np

from ..core import INT, Node, Program, constant, full, items
from ..derivatives import with_residuals
from ..higher_order import mapping_programs, replacing_results
from ..primitives.structure import along, concat, reshape
from ..scan import Loop, LoopBuilder, scan
from ..scan.reverse import residuals
from .trim import trim

#: In bytes.
DEFAULT_BUDGET = 2**28

_MOST_LEVELS = 4


def _bytes(nodes: Iterable[Node]) -> int:
    return sum(node.size * node.dtype.itemsize for node in nodes)


def _per_iteration(node: Node) -> int:
    """Return about how many bytes reverse mode stores for each iteration of a loop."""
    loop: Loop = node.params
    body = with_residuals(loop.body, loop.body.inputs)
    stored = residuals(Loop(body, loop.n_consts, loop.n_carry, loop.length, is_checkpoint=loop.is_checkpoint))
    return _bytes(stored)


def footprint(program: Program) -> int:
    """Return about how many bytes reverse mode stores for the loops of a program."""
    loops = [node for node in program.nodes if node.prim is scan]
    return sum(node.params.length * _per_iteration(node) + footprint(node.params.body) for node in loops)


def _in_chunks(array: Node, count: int, size: int) -> Node:
    rest = array.shape[1:]
    return reshape(
        concat([array, full((count * size - array.shape[0], *rest), 0, array.dtype)]), (count, size, *rest)
    )


def _nested(node: Node, size: int) -> tuple[Node, list[Node]]:
    """Return a loop over chunks of `size` iterations, and the results of the old loop from it."""
    inner = LoopBuilder.of(node)
    length, count, carry = inner.length, math.ceil(inner.length / size), list(inner.inits)
    outer = LoopBuilder(count, stops=inner.stops, is_checkpoint=True, site=node.site)
    inner.length, inner.extent = size, None
    if length % size and not inner.stops:
        inner.count = outer.row(constant(np.minimum(size, length - size * np.arange(count, dtype=INT))))
    inner.consts = {own: outer.const(value) for own, value in inner.consts.items()}
    inner.inits = {own: outer.carried(value) for own, value in inner.inits.items()}
    inner.xs = {own: outer.row(_in_chunks(array, count, size)) for own, array in inner.xs.items()}
    finals, outer.ys = inner.finish()
    outer.nexts = {inner.inits[own]: finals[own] for own in carry}
    finals, stacks = outer.finish()
    ys = [along(reshape(y, (count * size, *y.shape[2:])), 0, range(length)) for y in stacks]
    return next(iter(finals.values())).args[0], [*finals.values(), *ys]


def _split(node: Node, budget: float) -> Sequence[Node] | None:
    loop: Loop = node.params
    can_split = not (loop.reverse or loop.counted or (loop.stops and len(loop.results) > loop.n_carry))
    whole, checkpoint = loop.length * _per_iteration(node), _bytes(loop.carry)
    if whole <= budget or not (can_split and checkpoint):
        return None

    def cost(levels: int) -> float:
        """Memory is least when each level takes the same share."""
        return float(levels * checkpoint * (whole / checkpoint) ** (1 / levels))

    options = range(2, _MOST_LEVELS + 1)
    levels = next((k for k in options if cost(k) <= budget), min(options, key=cost))
    chunks = max(2, round((whole / checkpoint) ** (1 / levels)))
    sizes = [math.ceil(loop.length / chunks ** (levels - 1)), *[chunks] * (levels - 2)]
    if cost(levels) > whole / 2 or sizes[0] >= loop.length:
        return None
    results = items(node)
    for size in sizes:
        divisors = [k for k in range(size, size + size // 4 + 1) if not node.params.length % k]
        outer, new = _nested(node, divisors[0] if divisors else size)
        earlier = Program((), tuple(results))
        results = list(replacing_results(earlier, lambda old, _: new if old is node else None).outputs)  # noqa: B023
        node = outer
    return results


def checkpointed(program: Program, budget: float) -> Program:
    """Split the loops whose residuals would take more than their share of `budget` bytes."""
    if not any(node.prim is scan for node in program.nodes) or footprint(program) <= budget:
        return program
    program = trim(program)
    loops = [node for node in program.nodes if node.prim is scan]
    share = budget / max(1, sum(footprint(Program((), (node,))) > budget / 16 for node in loops))

    def within_share(old: Node, node: Node) -> Sequence[Node] | None:
        new = mapping_programs(node, lambda inner: checkpointed(inner, share / 2))
        return (new.prim is scan and _split(new, share)) or (None if new is node else items(new))

    return replacing_results(program, within_share)
