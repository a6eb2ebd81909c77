"""Keeping the entries that do not move with x away from infinite slopes.

`sqrt(d * t)` is smooth in d, but where t is 0 the chain rule multiplies a zero by an infinity. That product
is zero only because the entry stays 0 all around x: in `sqrt(x) ** 2` it is 1. So each value gets a twin,
which is computed along the same path at a point close by. An entry that is singular, and the same in its
twin, counts as a constant.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce

import numpy as np

from ..core import Node, Program, constant, item, items, uniform
from ..derivatives import carries_derivative
from ..higher_order import higher_order
from ..primitives import elementwise as e
from ..primitives.external import external
from ..primitives.products import matmul
from ..primitives.reductions import norm
from ..scan import Loop, LoopBuilder, scan

#: Their slopes are constants, or only select.
_HARMLESS = {e.add, e.subtract, e.negative, e.where, e.cast, e.maximum, e.minimum, e.alias}
_ARITHMETIC = {e.multiply, e.divide, e.square, matmul}
ROOTS = {e.sqrt, e.cbrt, e.power}


def _moved(seed: int, node: Node) -> Node:
    """Return a value close by, with each entry moved by another share so that no two stay equal."""
    eps = float(np.finfo(node.dtype).eps)
    step = eps**0.2  # which is felt also by what changes only with its fourth power
    shares = np.random.default_rng(seed).uniform(step / 2, step, node.shape).astype(node.dtype)
    size = e.absolute(still := e.stop_gradient(node))
    return still + e.where(size < eps**0.75, 1, size) * constant(shares)


def _is_not_finite(node: Node) -> Node:
    return ~(e.absolute(node) < math.inf)


def _is_same(a: Node, b: Node) -> Node:
    return e.equal(a, b) | (e.not_equal(a, a) & e.not_equal(b, b))


def _frozen_entries(node: Node, twin: Node) -> Node:
    """Return where an operation may have a slope that is not finite, and does not move."""
    if node.prim is norm:
        return e.equal(node, 0) & e.equal(twin, 0)
    causes = [_is_not_finite(node)]
    for a, other in zip(node.args, twin.args):
        if node.prim is not matmul and uniform(a) is None and a.dtype.kind == "f":
            causes.append(_is_not_finite(a))
            if node.prim not in _ARITHMETIC:  # the edges of most functions' domains
                causes.append(e.equal(a, other) & (e.equal(a, 0) | e.equal(e.absolute(a), 1)))
    frozen = _is_same(node, twin) & reduce(e.logical_or, causes)
    if node.prim in ROOTS:  # of what has underflowed, though it may not quite do so in the twin
        least = float(np.finfo(node.dtype).smallest_normal)
        frozen = frozen | (e.equal(node.args[0], 0) & (e.absolute(twin.args[0]) < least) & e.equal(node, 0))
    return frozen


def _loop_with_twins(
    node: Node, args: Sequence[Node], twins: Sequence[Node | None]
) -> tuple[Sequence[Node], Sequence[Node | None]]:
    """Return the results of a loop, and their twins."""
    loop: Loop = node.params
    new, inner_twins = LoopBuilder.of(node.with_args(args)), {}
    firsts = {inner: twin or a for inner, a, twin in zip(loop.body.inputs, args, twins)}
    for inner in loop.active([k for k, twin in enumerate(twins) if twin]):
        inner_twins[inner] = new.beside(inner, firsts[inner])
    outputs, others = _with_twins(loop.body, inner_twins)
    n = loop.n_carry
    new.nexts = dict(zip(loop.carry, outputs))
    new.nexts |= {inner_twins[s]: t or y for s, y, t in zip(loop.carry, outputs, others) if s in inner_twins}
    new.ys = [*outputs[n:], *filter(None, others[n:])]
    finals, stacks = new.finish()
    remaining = iter(stacks[len(outputs) - n :])
    carry = [finals[inner_twins[inner]] if inner in inner_twins else None for inner in loop.carry]
    results = [*[finals[inner] for inner in loop.carry], *stacks[: len(outputs) - n]]
    return results, [*carry, *[twin and next(remaining) for twin in others[n:]]]


def _with_twins(program: Program, given: Mapping[Node, Node]) -> tuple[list[Node], list[Node | None]]:
    """Return the outputs with singular entries frozen, and their twins, given the twins of some inputs."""
    new: dict[Node, Node] = {}
    twins: dict[Node, Node | None] = dict(given)
    several: dict[Node, tuple[Sequence[Node], Sequence[Node | None]]] = {}
    for old in program.nodes:
        args, others = [new[a] for a in old.args], [twins.get(a) for a in old.args]
        node = new[old] = old if tuple(args) == old.args else old.with_args(args)
        if old.prim is item and old.args[0] in several:
            results, of_results = several[old.args[0]]
            new[old], twins[old] = results[old.params], of_results[old.params]
        elif not (any(others) and carries_derivative(old)):
            continue
        elif old.prim is scan:
            several[old] = _loop_with_twins(old, args, others)
        elif old.prim is external or higher_order(old):  # not called at a point that was not asked for
            results = items(node)
            several[old] = (
                results,
                [_moved(k, y) if y.dtype.kind == "f" else None for k, y in enumerate(results)],
            )
        else:
            twin = twins[old] = old.with_args(other or a for a, other in zip(args, others))
            is_pointwise = isinstance(old.prim, e.Elementwise) and old.prim not in _HARMLESS
            if is_pointwise or old.prim in (matmul, norm):
                new[old] = e.where(_frozen_entries(node, twin), e.stop_gradient(node), node)
                new[old].site = old.site
    return [new[y] for y in program.outputs], [twins.get(y) for y in program.outputs]


def frozen(program: Program, moving: Iterable[int]) -> Program:
    """Return a program with the same values, in which a singular entry that does not move has no slope.

    The inputs at the `moving` positions depend on x.
    """
    outputs, _ = _with_twins(program, {program.inputs[k]: _moved(k, program.inputs[k]) for k in moving})
    return Program(program.inputs, tuple(outputs))
