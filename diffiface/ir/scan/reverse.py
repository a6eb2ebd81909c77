"""Reverse mode through a `scan`: a loop in the other direction, over the residuals that it has stored."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from ..core import (
    BOOL,
    INT,
    Cotangent,
    Node,
    Program,
    ancestors,
    full,
    item,
    items,
    placeholder,
    uniform,
    zeros_like,
)
from ..derivatives import pull_back, with_residuals
from ..higher_order import higher_order
from ..interpret import evaluate
from ..primitives import elementwise as e
from ..primitives.linalg import Lapack
from ..primitives.products import matmul
from ..primitives.windows import window
from .loop import Loop, LoopBuilder

_CHEAP = {e.add, e.subtract, e.multiply, e.negative, e.square, e.absolute, e.maximum, e.minimum}
_CHEAP |= {e.where, e.cast}


def _is_worth_storing(node: Node) -> bool:
    """Tell whether reverse mode should read a node's values rather than compute them again."""
    is_costly = isinstance(node.prim, e.Elementwise | Lapack) or node.prim is matmul
    return node.prim is window or (is_costly and node.prim not in _CHEAP and node.dtype.kind == "f")


def residuals(loop: Loop) -> list[Node]:
    """Return the nodes of the body whose values reverse mode may store for each iteration.

    A buffer is not stored whole. Only what the body reads from it is, so an iteration takes O(1) memory.
    """
    if loop.is_checkpoint:
        return list(loop.carry)
    versions = {version for own in loop.buffers.values() for version in own}
    found = [inner for inner in loop.carry if inner not in versions]
    for node in loop.body.nodes:
        prim = higher_order(node)
        if prim and (prim.runs_apart or loop.length == 1 or not versions.isdisjoint(node.args)):
            found += [y for y in items(node) if not (y.params in node.prim.overwrites(node) and versions)]
        elif _is_worth_storing(node):
            found.append(node)
    return found


def _identity(node: Node) -> object:
    """Two items of one node are the same value, whenever they were made."""
    return (node.args[0], node.params) if node.prim is item else node


def _counter(node: Node) -> int | None:
    """Return the position of a carry that counts the iterations."""
    loop: Loop = node.params
    for k, (inner, init, y) in enumerate(zip(loop.carry, loop.split(node.args)[1], loop.body.outputs)):
        is_step = y.prim is e.add and y.args[0] is inner and uniform(y.args[1]) == 1
        if is_step and not inner.shape and inner.dtype == INT and uniform(init) == 0:
            return k
    return None


def storing(node: Node) -> list[Node] | None:
    """Return the results of a loop from a new one that also stacks its residuals as ys.

    Return `None` if the loop does so already.
    What reverse mode does not read is trimmed later, and is never stored.
    """
    loop: Loop = node.params
    new, n_ys = LoopBuilder.of(node), len(loop.results) - loop.n_carry
    if not loop.is_checkpoint:
        new.outputs = with_residuals(loop.body, loop.body.inputs).outputs
    has_changed = new.outputs != loop.body.outputs
    if loop.extent:  # the backward loop is going to rely on the length, so it must never change again
        new.length, new.extent, has_changed = loop.length if n_ys else loop.extent.bound, None, True
    if loop.stops and _counter(node) is None:
        counter = new.carried(full((), 0, INT))
        new.nexts[counter], has_changed = counter + 1, True
    inputs = (*new.consts, *new.inits, *new.xs)
    whole = Loop(
        Program(inputs, new.outputs),
        len(new.consts),
        len(new.inits),
        new.length,
        is_checkpoint=loop.is_checkpoint,
    )
    stored = set(map(_identity, new.ys))
    missing = [y for y in dict.fromkeys([*new.inits, *residuals(whole)]) if _identity(y) not in stored]
    if not (missing or has_changed):
        return None
    new.ys += missing
    finals, stacks = new.finish()
    return [*[finals[inner] for inner in loop.carry], *stacks[:n_ys]]


def _without_idle_mask(cotangent: Cotangent) -> Cotangent:
    """Drop a mask that is always true, as that of an array whose parts are all used is."""
    if cotangent.used is None or any(node.prim is placeholder for node in ancestors([cotangent.used])):
        return cotangent
    return Cotangent(cotangent.value) if np.all(evaluate([cotangent.used], {})[0]) else cotangent


class _Backward:
    """The loop that takes the cotangents of a loop's results back to its arguments."""

    def __init__(self, node: Node, wanted: Mapping[int, Cotangent | None]) -> None:
        self.node, self.loop, forward = node, node.params, LoopBuilder.of(node)
        loop: Loop = node.params
        count = item(node, _counter(node) or 0) if loop.stops else forward.count
        self.back = LoopBuilder(loop.length, not loop.reverse, count, site=node.site)
        self.back.consts, self.back.xs = forward.consts, forward.xs
        self.active = loop.active(wanted)
        #: For the consts and the carry: the inputs that carry their cotangents, and those for their masks.
        self.values: dict[Node, Node] = {}
        self.masks: dict[Node, Node] = {}

    def carry(self, inner: Node, first: Cotangent | None) -> None:
        self.values[inner] = self.back.carried(first.value if first else zeros_like(inner))
        if first is None or first.used:
            self.mask(inner, first.used if first and first.used else zeros_like(inner, BOOL))

    def mask(self, inner: Node, first: Node) -> None:
        self.masks[inner] = self.back.carried(first)

    def sweep(self, seeds: list[tuple[Node, Cotangent]]) -> dict[Node, Cotangent | None]:
        """Pull back through the body. A carry needs a mask unless all of it is used in every iteration."""
        ends = dict(zip(self.loop.carry, self.loop.body.outputs))
        while True:
            carried = [(ends.get(s, s), Cotangent(v, self.masks.get(s))) for s, v in self.values.items()]
            found = pull_back([*seeds, *carried], self.active)
            pulled = {inner: c and _without_idle_mask(c) for inner, c in zip(self.active, found)}
            partly = [s for s in self.values if s not in self.masks and not ((c := pulled[s]) and not c.used)]
            if not partly:
                return pulled
            for inner in partly:
                self.mask(inner, full(inner.shape, True, BOOL))

    def read_residuals(self) -> None:
        """Have the body read what the first loop stored, in place of computing it again."""
        back, stored = self.back, {}
        for k, y in enumerate(self.loop.body.outputs[self.loop.n_carry :], self.loop.n_carry):
            if y.args or y in self.loop.carry:
                stored[_identity(y)] = k
        known: dict[object, Node] = {}
        found = {}
        for node in ancestors(back.outputs):
            if (key := _identity(node)) in stored:
                found[node] = known[key] = known.get(key) or back.row(item(self.node, stored[key]))
        back.substitute(found)


def pulled_back(
    node: Node, cotangents: Mapping[int, Cotangent], wanted: Mapping[int, Cotangent | None]
) -> list[Cotangent | None]:
    """Return the cotangents of the wanted arguments. Those of the consts are added to what they have."""
    loop: Loop = node.params
    if results := storing(node):
        longer = results[0].args[0]
        shift = longer.params.n_carry - loop.n_carry
        inner = {node: k for k, node in enumerate(longer.params.body.inputs)}
        kept = {inner[x]: c for k, c in wanted.items() if (x := loop.body.inputs[k]) in inner}
        moved = {k + shift * (k >= loop.n_carry): c for k, c in cotangents.items()}
        found = dict(zip(kept, _pulled_back(longer, moved, kept)))
        return [found.get(inner.get(loop.body.inputs[k], -1), c) for k, c in wanted.items()]
    return _pulled_back(node, cotangents, wanted)


def _pulled_back(
    node: Node, cotangents: Mapping[int, Cotangent], wanted: Mapping[int, Cotangent | None]
) -> list[Cotangent | None]:
    loop: Loop = node.params
    work = _Backward(node, wanted)
    back, inputs, values, masks = work.back, loop.body.inputs, work.values, work.masks
    for k, inner in enumerate(inputs[: loop.n_consts + loop.n_carry]):
        if inner in work.active:
            work.carry(inner, wanted[k] if k < loop.n_consts else cotangents.get(k - loop.n_consts))
    seeds = [
        (loop.body.outputs[k], Cotangent(back.row(c.value), c.used and back.row(c.used)))
        for k, c in cotangents.items()
        if k >= loop.n_carry
    ]
    pulled = work.sweep(seeds)
    rows: dict[Node, tuple[int, int | None]] = {}
    for inner, c in pulled.items():
        used = (c.used or full(inner.shape, True, BOOL)) if c else zeros_like(inner, BOOL)
        if inner in values:
            back.nexts[values[inner]] = c.value if c else zeros_like(inner)
            back.nexts |= {masks[inner]: used} if inner in masks else {}
        elif c:
            rows[inner] = back.stacked(c.value), back.stacked(used) if c.used or loop.is_dynamic else None
    work.read_residuals()
    finals, stacks = back.finish()

    def outside(inner: Node, so_far: Cotangent | None) -> Cotangent | None:
        c = pulled[inner]
        if inner in rows:
            value, used = rows[inner]
            return Cotangent(stacks[value], None if used is None else stacks[used])
        if inner not in values or (inner in back.consts and c and c.value is values[inner]):
            return so_far
        is_partial = inner in masks and (loop.is_dynamic or c is None or c.used)
        return Cotangent(finals[values[inner]], finals[masks[inner]] if is_partial else None)

    return [outside(inputs[k], so_far) for k, so_far in wanted.items()]
