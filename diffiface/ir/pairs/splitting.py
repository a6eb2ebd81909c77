"""The pass that replaces each complex node by two real ones, with the rules for moving entries and loops."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, MutableMapping, Sequence
from dataclasses import replace
from typing import TypeAlias, cast

import numpy as np

from ...errors import UntraceableError
from ..core import (
    INT,
    Linear,
    Node,
    Primitive,
    Program,
    ancestors,
    constant,
    descendants,
    full,
    item,
    items,
    next_number,
    placeholder,
    real_dtype,
)
from ..higher_order import every_node
from ..primitives import elementwise as e
from ..primitives import reductions as r
from ..primitives import structure as s
from ..primitives.opaque import argsort, opaque, searchsorted
from ..primitives.products import matmul
from ..scan import Loop, scan
from . import arithmetic as c
from .arithmetic import Pair
from .signs import mark_signed

#: What stands for a node: a pair if that is complex, and a list of such if it has several results.
Split: TypeAlias = "Node | Pair | list[Node | Pair]"

#: Each takes the node and what stands for its arguments. Other modules of this package add to them.
RULES: dict[Primitive, Callable[..., Split]] = {}
#: Those to use instead where the sign of a zero in the result matters.
SIGNED_RULES: dict[Primitive, Callable[..., Split]] = {}


def _involves_complex(node: Node) -> bool:
    """Tell whether a node takes or gives complex values."""
    return node.dtype.kind == "c" or any([a.dtype.kind == "c" for a in node.args])


def can_split(prim: Primitive) -> bool:
    return prim in RULES or isinstance(prim, Linear) or prim in (constant, item, placeholder, scan)


def _parts_of_constant(node: Node, is_signed: bool) -> Pair:
    def part(value: np.ndarray) -> Node:
        return constant(value.copy()) if value.ndim else full(node.shape, value, value.dtype)

    a, b = node.params.real, node.params.imag
    if is_signed or (a.any() and b.any()):
        return Pair(part(a), part(b))
    return Pair(None, part(b)) if b.any() else Pair(part(a), None)


class _Splitter:
    def __init__(self, signed: set[Node], known: Mapping[Node, Split]) -> None:
        self.signed, self.new = signed, dict(known)

    def get(self, node: Node) -> Split:
        """Return what stands for a node, which may also be one that is left to a later pass."""
        if (found := self.new.get(node)) is None:
            if node.dtype.kind != "c":
                return node
            if node.prim is constant:
                found = _parts_of_constant(node, node in self.signed)
            else:
                found = Pair(*node.args) if node.prim is e.complex_ else Pair(e.real(node), e.imag(node))
            self.new[node] = found
        return found

    def run(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if node.args and node not in self.new:
                start = next_number()
                found = self._split(node, [self.get(a) for a in node.args])
                if type(found) is Pair and node in self.signed:
                    found = Pair(*found.nodes)
                self.new[node] = found
                if node.site and _involves_complex(node):
                    for made in ancestors(_nodes_in(found), functools.partial(_is_older, start)):
                        made.site = made.site or node.site

    def _split(self, node: Node, args: list[Split]) -> Split:
        if node.prim is item and type(args[0]) is list:
            return cast("Node | Pair", args[0][node.params])
        if node.prim is scan and any(map(_involves_complex, (node, *every_node(node.params.body)))):
            return self._loop(node, cast("list[Node | Pair]", args))
        if not _involves_complex(node):
            return node if tuple(args) == node.args else node.with_args(cast("list[Node]", args))
        if not can_split(node.prim):
            raise UntraceableError(
                f"{node.site or 'The function'} applies {node.prim.name} to complex numbers, which is not "
                "supported. Apply it to the real and the imaginary parts."
            )
        rule = (node in self.signed and SIGNED_RULES.get(node.prim)) or RULES.get(node.prim, _linear)
        return rule(node, *args)

    def _loop(self, node: Node, args: Sequence[Node | Pair]) -> list[Node | Pair]:
        """A carry gets both parts. What does not change, and what is only stacked, keeps its zeros."""
        loop: Loop = node.params
        carry = set(loop.carry)
        given = [
            Pair(*a.nodes) if type(a) is Pair and x in carry else a for a, x in zip(args, loop.body.inputs)
        ]
        inner = [
            a.map(functools.partial(_input_like, x)) if type(a) is Pair else x
            for a, x in zip(given, loop.body.inputs)
        ]
        body = _Splitter(self.signed, dict(zip(loop.body.inputs, inner)))
        body.run(loop.body.nodes)
        found = [body.get(y) for y in loop.body.outputs]
        outputs = [Pair(*y.nodes) if type(y) is Pair and k < loop.n_carry else y for k, y in enumerate(found)]
        n_consts, n_carry, _ = (len(_nodes_in(list(part))) for part in loop.split(inner))
        program = Program(tuple(_nodes_in(inner)), tuple(_nodes_in(cast("list[Node | Pair]", outputs))))
        made = scan(replace(loop, body=program, n_consts=n_consts, n_carry=n_carry), _nodes_in(given))
        made.site = node.site
        results = iter(items(made))
        return [y.map(lambda _: next(results)) if type(y) is Pair else next(results) for y in outputs]


def _is_older(start: int, node: Node) -> bool:
    return node.number < start


def _input_like(whole: Node, part: Node) -> Node:
    return placeholder(whole.shape, part.dtype)


def _nodes_in(value: Split) -> list[Node]:
    return [value] if isinstance(value, Node) else [node for own in value if own for node in _nodes_in(own)]


def _signed_among(nodes: Sequence[Node]) -> set[Node]:
    mark_signed(nodes, marked := set[Node]())
    return marked


def split(program: Program, values: MutableMapping[Node, object] | None = None) -> Program:
    """Return a program with the same real inputs and outputs, and no complex node.

    The `values` that are known of its nodes are passed on to those that stand for them.
    """
    if not any([node.dtype.kind == "c" for node in every_node(program)]):
        return program
    splitter = _Splitter(_signed_among(program.nodes), {})
    splitter.run(program.nodes)
    for old, new in splitter.new.items() if values else ():
        if values and old in values and type(new) is not list:
            value = cast(np.ndarray, values[old])
            parts = zip(new, (value.real, value.imag)) if type(new) is Pair else [(new, value)]
            values.update({n: v for n, v in parts if isinstance(n, Node) and n.args and n not in values})
    return Program(program.inputs, tuple([cast(Node, splitter.get(y)) for y in program.outputs]))


def split_after(program: Program) -> Program:
    """Like `split`, for only what depends on the inputs of a program that lies inside a recording."""
    nodes = descendants(program.inputs, program.outputs)
    splitter = _Splitter(_signed_among(nodes), {})
    splitter.run(nodes)
    return Program(program.inputs, tuple([cast(Node, splitter.get(y)) for y in program.outputs]))


def split_new(outputs: Sequence[Node], known: Mapping[Node, Split], start: int) -> list[Split]:
    """Split what a rule has just made, which are the nodes from the number `start` on."""
    splitter = _Splitter(set(), known)
    splitter.run(ancestors(outputs, lambda node: node.number < start or node in known))
    return list(map(splitter.get, outputs))


# The rules


def _linear(node: Node, *args: Node | Pair) -> Pair:
    """Move and add each part by itself."""

    def part(k: int) -> Node | None:
        if not any(a[k] for a in args if type(a) is Pair):
            return None
        given = tuple([a.nodes[k] if isinstance(a, Pair) else a for a in args])
        return Node(node.prim, given, node.params, node.shape, real_dtype(node.dtype))

    return Pair(part(0), part(1))


def _cast(node: Node, x: Node | Pair) -> Pair:
    pair = x if isinstance(x, Pair) else Pair(x, None)
    return pair.map(lambda part: e.cast(part, real_dtype(node.dtype)))


def _extreme_of_two(node: Node, z: Pair, w: Pair) -> Pair:
    wins = c.precedes(e.less_equal, *((w, z) if node.prim is e.maximum else (z, w)))
    return c.where(wins | c.is_nan(z), z, w)


def _extreme(node: Node, z: Pair) -> Pair:
    """The first of equal entries is chosen."""
    rows = z.map(lambda part: s.merge_last(part, node.params))
    shape, last = rows.nodes[0].shape, node.ndim
    find = functools.partial(np.argmax if node.prim is r.max_ else np.argmin, axis=-1)
    place = opaque(lambda a, b: find(e.complex_of(a, b)), rows.nodes, node.shape, INT)
    places = s.broadcast(constant(np.arange(shape[-1], dtype=INT)), shape, range(last))
    is_chosen = e.equal(places, s.broadcast(place, shape, [last]))
    return rows.map(lambda part: r.sum_(e.where(is_chosen, part, 0), [last]))


def _without_derivative(node: Node, *args: Node | Pair) -> Node | Pair:
    """Have NumPy put the pairs together again, for a node such as an order, which has no derivative."""
    evaluate, are_pairs = node.prim.evaluator(node), [type(a) is Pair for a in args]

    def on_parts(*parts: np.ndarray) -> np.ndarray:
        given = iter(parts)
        found = evaluate(
            *[e.complex_of(next(given), next(given)) if two else next(given) for two in are_pairs]
        )
        return np.stack([found.real, found.imag], -1) if node.dtype.kind == "c" else cast(np.ndarray, found)

    parts = tuple([part for a in args for part in (a.nodes if isinstance(a, Pair) else [a])])
    if node.dtype.kind != "c":
        return opaque(on_parts, parts, node.shape, node.dtype)
    return c.unpack(opaque(on_parts, parts, (*node.shape, 2), real_dtype(node.dtype)))


RULES |= dict.fromkeys([e.alias, e.stop_gradient, e.negative, e.rint], _linear)
RULES |= {
    e.real: lambda node, z: z.nodes[0],
    e.imag: lambda node, z: z.nodes[1],
    e.complex_: lambda node, a, b: Pair(a, b),
    e.cast: _cast,
    e.add: lambda node, z, w: c.add(z, w),
    e.subtract: lambda node, z, w: c.subtract(z, w),
    e.multiply: lambda node, z, w: c.multiply(z, w),
    e.square: lambda node, z: c.square(z),
    e.where: lambda node, condition, z, w: c.where(condition, z, w),
    e.equal: lambda node, z, w: c.equal(z, w),
    e.not_equal: lambda node, z, w: ~c.equal(z, w),
    matmul: lambda node, z, w: c.product(matmul, z, w),
}
RULES |= dict.fromkeys([e.less, e.less_equal], lambda node, z, w: c.precedes(node.prim, z, w))
RULES |= dict.fromkeys([e.maximum, e.minimum], _extreme_of_two)
RULES |= dict.fromkeys([r.max_, r.min_], _extreme)
RULES |= dict.fromkeys([opaque, argsort, searchsorted, r.argmax, r.argmin], _without_derivative)
