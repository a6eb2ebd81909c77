"""Simplification: merging equal nodes, folding constants, and small rewrites.

No rewrite assumes that a value is finite, and none changes a derivative.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from ..core import (
    BOOL,
    TUPLE,
    Node,
    Primitive,
    Program,
    ancestors,
    constant,
    full,
    placeholder,
    uniform,
    zeros_like,
)
from ..higher_order import higher_order, mapping_programs
from ..primitives import elementwise as e
from ..primitives import windows as w
from ..primitives.reductions import Reduction, norm
from ..primitives.structure import broadcast, keeps_order, reshape, slice_, transpose
from ..scan import Loop, scan

Rewrite: TypeAlias = Callable[..., Node | None]


def _scales_exactly(factor: Any) -> bool:
    return bool(math.frexp(abs(factor))[0] == 0.5 and 2**-4 <= abs(factor) <= 2**4)


def _multiply(node: Node, a: Node, b: Node) -> Node | None:
    if a is b:
        return e.square(a) if a.dtype.kind == "f" else None
    factor = uniform(a)
    if factor is None:
        return b * a if uniform(b) is not None else None
    if factor == 1:
        return b
    if factor == -1:
        return -b
    return -factor * b.args[0] if b.prim is e.negative and b.dtype.kind == "f" else None


def _divide(node: Node, a: Node, b: Node) -> Node | None:
    divisor = uniform(b)
    return a * (1 / divisor) if divisor is not None and _scales_exactly(divisor) else None


def _add(node: Node, a: Node, b: Node) -> Node | None:
    if b.prim is e.negative:
        return a - b.args[0]
    return b - a.args[0] if a.prim is e.negative else None


def _power(node: Node, a: Node, b: Node) -> Node | None:
    exponent = uniform(b)
    if exponent is None or a.dtype.kind != "f":
        return None
    if exponent == 0:
        return full(a.shape, 1, a.dtype)
    return a if exponent == 1 else e.square(a) if exponent == 2 else 1 / a if exponent == -1 else None


def _given(condition: Node, side: int, node: Node) -> Node:
    """Return what a node is where a condition picks its first or its second `side`."""
    inner = node.args[0] if node.prim is e.negative else node
    if inner.prim is not e.where or inner.args[0] is not condition:
        return node
    return inner.args[side] if inner is node else -inner.args[side]


def _where(node: Node, condition: Node, a: Node, b: Node) -> Node | None:
    if (always := uniform(condition)) is not None:
        return a if always else b
    if condition.prim is e.logical_not:
        return e.where(condition.args[0], b, a)
    if (first := _given(condition, 1, a)) is not a or _given(condition, 2, b) is not b:
        return e.where(condition, first, _given(condition, 2, b))
    if node.dtype == BOOL and (uniform(a) is not None or uniform(b) is not None):
        if uniform(a) is not None:
            return condition | b if uniform(a) else ~condition & b
        return ~condition | a if uniform(b) else condition & a
    return a if a is b else None


def _window(node: Node, x: Node, start: Node) -> Node | None:
    if uniform(x) is not None:
        return full(node.shape, x.params, node.dtype)
    if x.prim is w.update and x.args[1] is start and (x.params, x.args[2].shape) == (node.params, node.shape):
        return x.args[2]
    return reshape(x, node.shape) if _is_whole(node) else None


def _is_whole(node: Node) -> bool:
    """Tell whether a window is all of its array, in order."""
    part = w.part_of(node)
    return (
        part.size == node.args[0].size and not node.args[1].shape and w.is_contiguous(part.shape, node.params)
    )


def _update(node: Node, x: Node, start: Node, value: Node) -> Node | None:
    if (
        x.prim is w.update
        and x.args[1] is start
        and (x.params, x.args[2].shape) == (node.params, value.shape)
    ):
        return w.update(x.args[0], start, value, node.params)
    return reshape(value, node.shape) if _is_whole(node) else None


def _accumulate(node: Node, x: Node, start: Node, value: Node) -> Node | None:
    return x + reshape(value, node.shape) if _is_whole(node) and node.dtype != BOOL else None


def _logical(node: Node, a: Node, b: Node) -> Node | None:
    for one, other in (a, b), (b, a):
        if (value := uniform(one)) is not None:
            return other if value == (node.prim is e.logical_and) else one
        if one.prim is e.logical_not and one.args[0] is other:
            return full(node.shape, node.prim is e.logical_or, BOOL)
    return a if a is b else None


def _twice_is_nothing(node: Node, a: Node) -> Node | None:
    return a.args[0] if a.prim is node.prim else None


def _kept_axes(node: Node) -> list[int]:
    return [k for k in range(node.ndim) if k not in node.params]


def _broadcast(node: Node, a: Node) -> Node | None:
    if all(node.shape[k] == 1 for k in node.params):
        return reshape(a, node.shape)
    if a.prim is broadcast:
        kept = _kept_axes(node)
        return broadcast(a.args[0], node.shape, sorted([*node.params, *(kept[k] for k in a.params)]))
    return None


def _reshape(node: Node, a: Node) -> Node | None:
    if a.prim is broadcast and not a.args[0].shape:
        return broadcast(a.args[0], node.shape, range(node.ndim))
    return reshape(a.args[0], node.shape) if a.prim is reshape else None


def _transpose(node: Node, a: Node) -> Node | None:
    if keeps_order(node):
        return reshape(a, node.shape)
    return transpose(a.args[0], [a.params[k] for k in node.params]) if a.prim is transpose else None


def _slice(node: Node, a: Node) -> Node | None:
    if a.prim is broadcast:
        left = [k for k, entry in enumerate(node.params) if isinstance(entry, range)]
        small = slice_(a.args[0], tuple([node.params[k] for k in _kept_axes(a)]))
        return broadcast(small, node.shape, [left.index(k) for k in a.params if k in left])
    if a.prim is not slice_:
        return None
    outer = iter(node.params)
    return slice_(a.args[0], tuple(_pick(k, next(outer)) if isinstance(k, range) else k for k in a.params))


def _pick(positions: range, entry: int | range) -> int | range:
    if not isinstance(entry, range):
        return positions[entry]
    start, step = positions.start + positions.step * entry.start, positions.step * entry.step
    return range(start, start + step * len(entry), step)


def _without_repeated_consts(node: Node, *args: Node) -> Node | None:
    """Give a loop each const once, so that reverse mode keeps one sum for it."""
    loop: Loop = node.params
    inputs, first = loop.body.inputs, dict[Node, Node]()
    copies = {
        inputs[k]: first[args[k]]
        for k in range(loop.counted, loop.n_consts)
        if first.setdefault(args[k], inputs[k]) is not inputs[k]
    }
    if not copies:
        return None
    body = Program(tuple([x for x in inputs if x not in copies]), loop.body.replacing(copies).outputs)
    given = tuple([a for a, x in zip(args, inputs) if x not in copies])
    return Node(
        scan, given, replace(loop, body=body, n_consts=loop.n_consts - len(copies)), (), TUPLE, node.site
    )


def _without_broadcast_rows(node: Node, *args: Node) -> Node | None:
    """Have a loop repeat the entries of a row itself, so that neither sweep stores the repetitions."""
    loop: Loop = node.params
    inputs, given, repeated = list(loop.body.inputs), list(args), {}
    for k in range(loop.n_consts + loop.n_carry, len(args)):
        if args[k].prim is broadcast and 0 not in args[k].params:
            row, given[k] = inputs[k], args[k].args[0]
            inputs[k] = placeholder(given[k].shape[1:], row.dtype)
            repeated[row] = broadcast(inputs[k], row.shape, [axis - 1 for axis in args[k].params])
    if not repeated:
        return None
    body = Program(tuple(inputs), loop.body.replacing(repeated).outputs)
    return Node(scan, tuple(given), replace(loop, body=body), (), TUPLE, node.site)


_REWRITES: dict[Primitive, Rewrite] = {
    e.alias: lambda node, a: a,
    e.multiply: _multiply,
    e.divide: _divide,
    e.add: _add,
    e.subtract: lambda node, a, b: a + b.args[0] if b.prim is e.negative else None,
    e.power: _power,
    e.where: _where,
    e.logical_and: _logical,
    e.logical_or: _logical,
    e.negative: _twice_is_nothing,
    e.logical_not: _twice_is_nothing,
    broadcast: _broadcast,
    reshape: _reshape,
    transpose: _transpose,
    slice_: _slice,
    scan: lambda *given: _without_repeated_consts(*given) or _without_broadcast_rows(*given),
    w.window: _window,
    w.update: _update,
    w.accumulate: _accumulate,
}


def _fold(node: Node) -> Node | None:
    """Compute a node whose arguments are all constant, unless that would spell out a broadcast."""
    values = [uniform(a) for a in node.args]
    if all(value is not None for value in values):
        if isinstance(node.prim, e.Elementwise):
            return full(node.shape, node.prim.evaluator(node)(*values), node.dtype)
        if node.prim in (broadcast, reshape, transpose, slice_):
            return full(node.shape, values[0], node.dtype)
    if node.prim is broadcast or node.dtype is TUPLE:
        return None
    return constant(node.prim.evaluator(node)(*(a.prim.evaluator(a)() for a in node.args)))


def _before_broadcast(node: Node) -> Node | None:
    """Do elementwise work on the small arrays, and broadcast the result."""
    varying = [a for a in node.args if uniform(a) is None]
    if not varying or any(a.prim is not broadcast for a in varying):
        return None
    axes = [k for k in varying[0].params if all(k in a.params for a in varying)]
    if not axes:
        return None
    kept = [k for k in range(node.ndim) if k not in axes]
    shape = tuple(node.shape[k] for k in kept)
    args = tuple(
        broadcast(a.args[0], shape, [kept.index(k) for k in a.params if k in kept])
        if a.prim is broadcast
        else full(shape, a.params, a.dtype)
        for a in node.args
    )
    return broadcast(Node(node.prim, args, node.params, shape, node.dtype, node.site), node.shape, axes)


def _has_signed_zeros(array: np.ndarray, first: np.generic) -> bool:
    """For an array whose entries all equal the first, tell whether they may still differ."""
    if array.dtype.kind == "c":
        return _has_signed_zeros(array.real, first.real) or _has_signed_zeros(array.imag, first.imag)
    return not first and bool(np.signbit(array).any())


def _rewritten(node: Node) -> Node | None:
    if node.prim is constant:
        flat = node.params.flat
        if node.params.ndim and node.size and flat[0] == flat[-1]:
            first = flat[0]
            if (node.params == first).all() and not _has_signed_zeros(node.params, first):
                return full(node.shape, first, node.dtype)
        return None
    if 0 in node.shape:
        return zeros_like(node)
    if all([a.prim is constant for a in node.args]) and (folded := _fold(node)):
        return folded
    if node.shape and isinstance(node.prim, e.Elementwise) and (small := _before_broadcast(node)):
        return small
    if isinstance(node.prim, Reduction) and node.prim is not norm and node.size == node.args[0].size:
        return reshape(node.args[0], node.shape)
    if node.dtype.kind == "c" and node.prim in (e.multiply, e.divide):
        return None  # even a factor of one may change the sign of a zero, and with it the side of a cut
    rewrite = _REWRITES.get(node.prim)
    return rewrite(node, *node.args) if rewrite else None


def _identity(node: Node) -> Hashable:
    if node.prim is not constant:
        return node.prim, node.args, node.params, node.shape, node.dtype
    return node.shape, node.dtype, node.params.tobytes() if node.params.size <= 256 else id(node.params)


def simplify(program: Program, lower: Callable[[Node], Node | None] | None = None) -> Program:
    """`lower` is one more rewrite, which is tried where the general ones find nothing."""
    table: dict[Hashable, Node] = {}
    settled: dict[Node, Node] = {}
    #: By the `params` of the nodes that hold programs: those with the programs simplified.
    simplified: dict[object, object] = {}

    def settle(node: Node) -> Node:
        """For a node whose arguments are settled. It recurses only into what a rewrite has just made."""
        if node.prim is placeholder:
            return settled.setdefault(node, node)
        if (prim := higher_order(node)) and not prim.runs_apart:
            if node.params not in simplified:
                params = mapping_programs(node, lambda inner: simplify(inner, lower)).params
                simplified[node.params] = simplified[params] = params
            if simplified[node.params] is not node.params:
                node = Node(node.prim, node.args, simplified[node.params], (), TUPLE, node.site)
        identity = _identity(node)
        if identity not in table:
            better = _rewritten(node) or (lower(node) if lower else None)
            for new in ancestors([better], settled.__contains__) if better else ():
                args = tuple([settled[a] for a in new.args])
                new.site = new.site or node.site
                settled[new] = settle(new if args == new.args else new.with_args(args))  # noqa: F821
            table[identity] = kept = settled[better] if better else node
            if kept.args and not kept.site:
                kept.site = node.site
            settled[node] = table[identity]  # which also keeps a large constant, known by its id, alive
        return table[identity]

    try:
        with np.errstate(all="ignore"):
            return program.rewrite(settle)
    finally:
        del settle  # it refers to itself, which would keep the constants until a collection
