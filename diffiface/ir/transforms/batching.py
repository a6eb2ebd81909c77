"""Computing for many sets of arguments at once, along a new first axis.

`batch` does that for one operation, by the rules here. `vmap` does it for a whole graph, and puts an
operation that has no rule into a loop.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..core import INT, TUPLE, Node, Primitive, constant, descendants, full, item, items, uniform
from ..higher_order import higher_order
from ..primitives import decompositions, linalg
from ..primitives import reductions as r
from ..primitives import structure as s
from ..primitives import windows as w
from ..primitives.elementwise import Elementwise
from ..primitives.linear_maps import linear
from ..primitives.matrix_equations import expm, expm_frechet
from ..primitives.opaque import argsort
from ..primitives.products import matmul
from ..scan import LoopBuilder


def repeated(node: Node, n: int) -> Node:
    """The batch in which every member is the same."""
    return s.broadcast(node, (n, *node.shape), [0])


def common_member(batch: Node) -> Node | None:
    """The member of a batch that `repeated` made."""
    return batch.args[0] if batch.prim is s.broadcast and batch.params == (0,) else None


def _shifted(axes: Sequence[int]) -> list[int]:
    return [k + 1 for k in axes]


def _own_rows(rows: Node, length: int) -> Node:
    """Rows of each member, as rows of all members laid end to end."""
    starts = constant(np.arange(rows.shape[0], dtype=INT) * length)
    return rows + s.broadcast(starts, rows.shape, range(1, rows.ndim))


def _take(node: Node, n: int, x: Node, rows: Node) -> Node:
    if common := common_member(x):
        return s.take(common, rows)
    return s.take(s.reshape(x, (n * x.shape[1], *x.shape[2:])), _own_rows(rows, x.shape[1]))


def _scatter_add(node: Node, n: int, x: Node, rows: Node) -> Node:
    return s.reshape(s.scatter_add(x, _own_rows(rows, node.shape[0]), n * node.shape[0]), (n, *node.shape))


def _window(node: Node, n: int, x: Node, start: Node, *value: Node) -> Node:
    """Each member has its own array and one start for all, or else the members count as further starts."""
    size, one_start, one_array = node.args[0].size, common_member(start), common_member(x)
    if uniform(start) is not None:
        one_start = full(start.shape[1:], start.params, INT)
    if one_start and not one_start.shape:
        strides = (size, *node.params)
        return node.prim(x, one_start, *value or [(n, *node.shape)], strides)
    if one_array and not value:
        return w.window(one_array, start, w.shape_of(node), node.params)
    assert node.prim is not w.update
    return node.prim(x, _own_rows(start, size), *value or [w.shape_of(node)], node.params)


def _matmul(node: Node, n: int, a: Node, b: Node) -> Node:
    """With a common factor it is one large product."""
    if node.ndim == 2 and (common := common_member(b)):
        return s.reshape(s.reshape(a, (math.prod(a.shape[:2]), a.shape[2])) @ common, (n, *node.shape))
    if node.ndim == 2 and (common := common_member(a)):
        flipped = s.swap_last(node)
        return s.swap_last(_matmul(flipped, n, s.swap_last(b), repeated(s.swap_last(common), n)))
    return a @ b


def _solve(node: Node, n: int, a: Node, b: Node) -> Node:
    """With a common matrix, the right-hand sides stand side by side."""
    if node.ndim != 2 or not (common := common_member(a)):
        return _as_it_is(node, n, a, b)
    rows, columns = node.shape
    wide = s.reshape(s.transpose(b, [1, 0, 2]), (rows, n * columns))
    solved = Node(node.prim, (common, wide), node.params, wide.shape, node.dtype)
    return s.transpose(s.reshape(solved, (rows, n, columns)), [1, 0, 2])


def _as_it_is(node: Node, n: int, *args: Node) -> Node:
    shape = (n, *node.shape) if node.dtype.kind != "O" else ()
    return Node(node.prim, args, node.params, shape, node.dtype)


#: Each takes the node, the length of the batch and the arguments.
RULES: dict[Primitive, Any] = {
    s.reshape: lambda node, n, x: s.reshape(x, (n, *node.shape)),
    s.transpose: lambda node, n, x: s.transpose(x, [0, *_shifted(node.params)]),
    s.broadcast: lambda node, n, x: s.broadcast(x, (n, *node.shape), _shifted(node.params)),
    s.slice_: lambda node, n, x: s.slice_(x, (range(n), *node.params)),
    s.embed: lambda node, n, *parts: s.embed(
        parts, [(range(n), *key) for key in node.params], (n, *node.shape)
    ),
    s.concat: lambda node, n, *parts: s.concat(parts, node.params[0] + 1),
    s.take: _take,
    s.scatter_add: _scatter_add,
    **dict.fromkeys([w.window, w.update, w.accumulate], _window),
    matmul: _matmul,
    argsort: _as_it_is,
    linear: _as_it_is,
    **dict.fromkeys(
        [r.cumsum, r.cumprod, r.argmax, r.argmin], lambda node, n, x: node.prim(x, node.params + 1)
    ),
    **{
        p: lambda node, n, x: node.prim(x, _shifted(node.params))
        for p in (r.sum_, r.prod, r.norm, r.max_, r.min_)
    },
    **dict.fromkeys([linalg.solve, linalg.triangular_solve], _solve),
    **dict.fromkeys([linalg.inv, linalg.cholesky, expm, expm_frechet], _as_it_is),
    **dict.fromkeys([linalg.slogdet, decompositions.det, decompositions.cofactors], _as_it_is),
}


def can_batch(prim: Primitive) -> bool:
    return (prim in RULES and prim is not w.update) or isinstance(prim, Elementwise)


def batch(node: Node, n: int, args: Sequence[Node]) -> Node:
    """The operation of `node` on arguments that each have a new first axis of length `n`."""
    batched: Node = RULES.get(node.prim, _as_it_is)(node, n, *args)
    return batched


def _in_turn(node: Node, n: int, args: Sequence[Node], batched: Sequence[bool]) -> list[Node]:
    """A loop over the batch, for a primitive that has no rule for one."""
    loop = LoopBuilder(n)
    inner = [loop.row(a) if varies else loop.const(a) for a, varies in zip(args, batched)]
    loop.ys = items(node.with_args(inner)) if node.dtype is TUPLE else [node.with_args(inner)]
    return loop.finish()[1]


def _mapped(outputs: Sequence[Node], batches: Mapping[Node, Node], n: int) -> list[tuple[Node, bool]]:
    """Each output where some nodes are replaced by batches of them, and whether it is a batch too."""
    new = {node: (batches[node], True) for node in batches}
    several: dict[Node, list[tuple[Node, bool]]] = {}
    for node in descendants(batches, outputs):
        args, batched = zip(*[new.get(a, (a, False)) for a in node.args])
        if node.prim is item and node.args[0] in several:
            new[node] = several[node.args[0]][node.params]
        elif not any(batched):
            new[node] = node.with_args(args), False
        elif (prim := higher_order(node)) and (
            found := prim.batched(node, n, [*zip(args, batched)], _mapped)
        ):
            several[node] = found
        elif node.prim is item:
            new[node] = item(args[0], node.params), True
        elif can_batch(node.prim) or (node.prim is w.update and not batched[1]):
            new[node] = batch(node, n, [a if b else repeated(a, n) for a, b in zip(args, batched)]), True
        elif node.dtype is TUPLE:
            several[node] = [(result, True) for result in _in_turn(node, n, args, batched)]
        else:
            new[node] = _in_turn(node, n, args, batched)[0], True
        if node in new and new[node][0].args:
            new[node][0].site = new[node][0].site or node.site
    return [new.get(y, (y, False)) for y in outputs]


def vmap(outputs: Sequence[Node], batches: Mapping[Node, Node], n: int) -> list[Node]:
    """The outputs for each member of the batches, along a new first axis."""
    return [y if varies else repeated(y, n) for y, varies in _mapped(outputs, batches, n)]
