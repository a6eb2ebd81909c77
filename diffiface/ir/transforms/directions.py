"""The programs for a JVP, a VJP or an HVP in many directions at once, as Jacobians and Hessians need."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from .. import derivatives
from ..core import INT, DType, Node, Program, constant, descendants, placeholder
from ..primitives import elementwise as e
from ..primitives import structure as s
from ..primitives.products import matmul
from .batching import repeated, vmap

_MOVES = {s.reshape, s.transpose, s.slice_, s.take}


def product(program: Program, name: str, n_x: int, n_y: int) -> tuple[Program, int]:
    """The program of `jvp`, `vjp` or `hvp`, and how many of its outputs are the product."""
    if name == "hvp":
        return derivatives.hvp(program, n_x), n_x
    return (
        (derivatives.jvp(program, n_x, n_y), n_y)
        if name == "jvp"
        else (derivatives.vjp(program, n_x, n_y), n_x)
    )


def _without_products(outputs: Sequence[Node], groups: Mapping[Node, Node]) -> Sequence[Node]:
    """Seeds times a matrix only add up its rows, by the direction in `groups` that each belongs to."""
    sums = {}
    for node in descendants(groups, outputs):
        if node.prim is matmul and node.ndim == 2:
            seeds, count = node.args[0], node.shape[0]
            while seeds.prim is s.reshape or (seeds.prim is s.transpose and s.keeps_order(seeds)):
                seeds = seeds.args[0]
            if seeds in groups and seeds.shape[0] == count and not descendants(groups, node.args[1:]):
                rows = e.where((groups[seeds] >= 0) & (groups[seeds] < count), groups[seeds], count)
                sums[node] = s.along(s.scatter_add(node.args[1], rows, count + 1), 0, range(count))
    return Program((), tuple(outputs)).replacing(sums).outputs


def block(program: Program, name: str, n_x: int, n_y: int, count: int, as_columns: bool) -> Program:
    """As `Backend.block`. The seeds are computed from the colours where they are used, and take no memory."""
    single, n_products = product(program, name, n_x, n_y)
    seeds = single.inputs[len(program.inputs) :]
    colours, first = placeholder((sum(seed.size for seed in seeds),), INT), placeholder((), INT)
    numbers = constant(np.arange(count, dtype=INT)) + s.broadcast(first, (count,), [0])
    batches, groups, start, moved = {}, {}, 0, {}

    def unit_seeds(own: Node, dtype: DType) -> Node:
        own = repeated(own, count)
        return e.cast(e.equal(own, s.broadcast(numbers, own.shape, range(1, own.ndim))), dtype)

    for seed in seeds:
        flat = s.along(colours, 0, range(start, start + seed.size))
        moved[seed] = s.reshape(flat, seed.shape)
        batches[seed] = unit_seeds(moved[seed], seed.dtype)
        groups[batches[seed]], start = flat - s.broadcast(first, flat.shape, [0]), start + seed.size
    # To gather the colours once is cheaper than to gather the seeds of each direction.
    for node in descendants(seeds, single.outputs[:n_products]):
        if node.prim in _MOVES and node.args[0] in moved:
            moved[node] = Node(node.prim, (moved[node.args[0]], *node.args[1:]), node.params, node.shape, INT)
            if node.prim is s.take:
                batches[node] = unit_seeds(moved[node], node.dtype)
    dtype = np.result_type(*[x.dtype for x in program.inputs[:n_x]])
    found = _without_products(vmap(single.outputs[:n_products], batches, count), groups)
    matrix = s.concat([e.cast(s.merge_last(y, range(1, y.ndim)), dtype) for y in found], 1)
    outputs = s.swap_first(matrix) if as_columns else matrix, *single.outputs[n_products:]
    return Program((*program.inputs, colours, first), outputs)


def entries(program: Program, name: str, n_x: int, n_y: int, count: int, n: int) -> Program:
    """Return a `block` that gives only `n` of its entries, at positions that are its last input."""
    whole, places = block(program, name, n_x, n_y, count, False), placeholder((n,), np.dtype(np.int32))
    matrix, *rest = whole.outputs
    picked = s.take(s.reshape(matrix, (matrix.size,)), e.cast(places, INT))
    return Program((*whole.inputs, places), (picked, *rest))


def shared_work(outputs: Sequence[Node], seeds: Collection[Node]) -> list[Node]:
    """The values that outputs which are linear in the seeds need, and that do not depend on the seeds."""
    linear = descendants(seeds, outputs)
    inside = {*seeds, *linear}
    needed: dict[Node, None] = {}
    for value in [*outputs, *[a for node in linear for a in node.args]]:
        while value not in inside and value.prim in (s.broadcast, s.transpose):  # free to do again
            value = value.args[0]
        if value not in inside and value.prim is not constant:
            needed[value] = None
    return list(needed)
