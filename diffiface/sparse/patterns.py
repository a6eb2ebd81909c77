"""Which entries of a program's results can depend on which entries of x, at any point and for any args."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..ir import derivatives
from ..ir.core import TUPLE, Node, Primitive, Program, constant, item, placeholder
from ..ir.higher_order import higher_order
from ..ir.primitives import windows as w
from ..ir.primitives.elementwise import Elementwise, multiply, where
from ..ir.primitives.linalg import Lapack, LinearInLast
from ..ir.primitives.linear_maps import linear, mixed_axes
from ..ir.primitives.products import matmul
from ..ir.primitives.reductions import Reduction, cumprod, cumsum
from ..ir.primitives.structure import (
    as_slices,
    broadcast,
    concat,
    embed,
    reshape,
    scatter_add,
    slice_,
    take,
    transpose,
)
from ..ir.transforms.simplify import simplify
from ..ir.transforms.trim import trim
from .graph import Graph, Pattern, Sets, pattern_of, rows_of
from .rows import Columns, is_by_rows, of_one_row

_MOVES = {reshape, transpose, broadcast, slice_, concat, take, w.window}
_MOST_TERMS = 2 * 10**7  # of a product with a constant matrix, beyond which its zeros are not used


class Fact(NamedTuple):
    """What holds for a node at every call: the inputs that its entries depend on, or else its value."""

    sets: Sets = None
    value: Any = None


_NOTHING = Fact()
#: `(graph, node, facts of the arguments) -> sets`, or a list of them. Some argument has sets.
Rule: TypeAlias = Callable[[Graph, Node, Sequence[Fact]], Any]


def jacobian_pattern(program: Program, n_x: int, n_y: int) -> Pattern:
    program = trim(simplify(Program(program.inputs, program.outputs[:n_y])))
    given, start = [_NOTHING] * len(program.inputs), 1
    for k, x in enumerate(program.inputs[:n_x]):
        given[k] = Fact(np.arange(start, start + x.size).reshape(x.shape)[()])
        start += x.size
    graph = Graph(start - 1)
    with np.errstate(all="ignore"):
        found = _walk(graph, program, given)
    return graph.spell_out(np.concatenate([_sets(f, y).ravel() for f, y in zip(found, program.outputs)]))


def hessian_pattern(program: Program, n_x: int) -> Pattern:
    return symmetric(jacobian_pattern(derivatives.gradient(simplify(program), n_x), n_x, n_x))


def symmetric(pattern: Pattern) -> Pattern:
    rows, columns = rows_of(pattern), pattern.indices
    return pattern_of(np.r_[rows, columns], np.r_[columns, rows], pattern.shape)


def _sets(fact: Fact, node: Node) -> Sets:
    return np.zeros(node.shape, np.int64)[()] if fact.sets is None else fact.sets


def _walk(graph: Graph, program: Program, given: Sequence[Fact]) -> list[Fact]:
    facts: dict[Node, Any] = dict(zip(program.inputs, given))
    columns, masks = Columns(graph), dict[Node, np.ndarray]()

    def fact(node: Node) -> Any:
        if node not in facts:
            facts[node] = Fact(columns.sets_of(masks[node], node.shape[0]))
        return facts[node]

    def mask(node: Node) -> np.ndarray | None:
        if node not in masks and facts[node].sets is not None:
            masks[node] = columns.masks_of(facts[node].sets)
        return masks.get(node)

    def goes_by_rows(node: Node) -> bool:
        """The zeros of a constant differ from row to row, and may cut a dependency."""
        if not (is_by_rows(node) and derivatives.carries_derivative(node)):
            return False
        known = [facts[a] for a in node.args if a not in masks]
        is_active = len(known) < len(node.args) or any(own.sets is not None for own in known)
        if node.prim is where:
            return is_active and facts[node.args[0]].value is None
        has_zeros = node.prim is multiply and not all(
            np.all(own.value) for own in known if own.value is not None
        )
        return is_active and not has_zeros

    for node in program.nodes:
        if node.prim is not placeholder and goes_by_rows(node):
            masks[node] = of_one_row(node, list(map(mask, node.args)))
        elif node.prim is not placeholder:
            is_flat = node.dtype is not TUPLE and not derivatives.carries_derivative(node)
            args = [
                facts.get(a, _NOTHING) if is_flat and node.prim is not item else fact(a) for a in node.args
            ]
            facts[node] = _fact(graph, node, args)
    return list(map(fact, program.outputs))


def _fact(graph: Graph, node: Node, args: Sequence[Any]) -> Any:
    """A `Fact`, or a list of them for a node with several results."""
    prim = node.prim
    if prim is item:
        return args[0][node.params]
    if holder := higher_order(node):
        return holder.interpret(node, args, _Facts(graph))
    return _of_operation(graph, node, args)


def _of_operation(graph: Graph, node: Node, args: Sequence[Any]) -> Any:
    prim = node.prim
    active = any([a.sets is not None for a in args]) and derivatives.carries_derivative(node)
    if node.dtype is TUPLE:
        forms = prim.results(node)
        found = _rule(prim)(graph, node, args) if active else [None] * len(forms)
        return [Fact(sets if dtype.kind == "f" else None) for sets, (_, dtype) in zip(found, forms)]
    if active:
        return Fact(_rule(prim)(graph, node, args))
    # Arithmetic on floats is not followed, since a backend may round it to the other side of a comparison.
    if prim is constant or (
        all([a.value is not None for a in args])
        and (prim in _MOVES or all([a.dtype.kind != "f" for a in node.args]))
    ):
        return Fact(value=prim.evaluator(node)(*[a.value for a in args]))
    return _NOTHING


class _Facts(NamedTuple):
    """What a primitive that holds programs needs to work the facts of its results out."""

    graph: Graph

    def run(self, program: Program, inputs: Sequence[Fact]) -> list[Fact]:
        return _walk(self.graph, program, inputs)

    def row(self, array: Fact, index: int) -> Fact:
        return Fact(*[None if part is None else part[index] for part in array])

    def stack(self, rows: Sequence[Fact], form: Node) -> Fact:
        if any(row.sets is not None for row in rows):
            return Fact(np.array([_sets(row, form) for row in rows]))
        known = rows and all(row.value is not None for row in rows)
        return Fact(value=np.array([row.value for row in rows])) if known else _NOTHING

    def join(self, facts: Sequence[Fact]) -> Fact:
        parts = [fact.sets for fact in facts if fact.sets is not None]
        return Fact(functools.reduce(self.graph.union, parts)) if parts else _NOTHING

    def mix(self, node: Node, args: Sequence[Fact]) -> list[Fact]:
        return list(_of_operation(self.graph, node, args))


def _elementwise(graph: Graph, node: Node, args: Sequence[Fact]) -> Sets:
    assert isinstance(node.prim, Elementwise)
    if node.prim is where and args[0].value is not None:
        return np.where(args[0].value, *map(_sets, args[1:], node.args[1:]))[()]
    parts = [a.sets for a, rule in zip(args, node.prim.rules) if rule and a.sets is not None]
    for factor in args if node.prim is multiply else ():
        if factor.value is not None:
            return parts[0] * (factor.value != 0)
    return functools.reduce(graph.union, parts) if parts else None


def _move(graph: Graph, node: Node, args: Sequence[Fact]) -> Sets:
    return node.prim.evaluator(node)(*map(_sets, args, node.args))


def _embed(graph: Graph, node: Node, args: Sequence[Fact]) -> Sets:
    found = np.zeros(node.shape, np.int64)
    for key, part in zip(map(as_slices, node.params), args):
        if part.sets is not None:
            found[key] = graph.union(found[key], part.sets)
    return found[()]


def _take(graph: Graph, node: Node, args: Sequence[Fact]) -> Sets:
    x, rows = args
    if rows.value is None:
        return np.broadcast_to(graph.reduce(x.sets, [0]), node.shape)[()]
    return x.sets.take(rows.value, 0)


def _scatter_add(graph: Graph, node: Node, args: Sequence[Fact]) -> Sets:
    x, rows = args
    if rows.value is None:
        return np.broadcast_to(graph.reduce(x.sets, range(node.args[1].ndim)), node.shape)
    return graph.collect(np.arange(node.size).reshape(node.shape)[rows.value], x.sets, node.shape)


def _places(node: Node, start: Fact) -> np.ndarray:
    return np.asarray(np.add.outer(start.value, w.pattern_of(w.shape_of(node), node.params)))


def _window(graph: Graph, node: Node, args: Sequence[Fact]) -> Sets:
    x, start = args
    if start.value is None:
        return np.broadcast_to(graph.reduce(x.sets, range(x.sets.ndim)), node.shape)[()]
    return x.sets.flat[_places(node, start)]


def _store(graph: Graph, node: Node, args: Sequence[Fact]) -> Sets:
    x, start, value = args
    old, new = _sets(x, node), _sets(value, node.args[2])
    if start.value is None:
        return graph.union(old, np.broadcast_to(graph.reduce(new, range(new.ndim)), node.shape))
    if node.args[1].shape:
        return graph.union(old, graph.collect(_places(node, start), new, node.shape))
    found, places = old.copy(), _places(node, start)
    found.flat[places] = new if node.prim is w.update else graph.union(old.flat[places], new)
    return found


def _matmul(graph: Graph, node: Node, args: Sequence[Fact]) -> Sets:
    a, b = args
    if a.value is not None:
        return _constant_times(graph, a.value, b.sets)
    if b.value is not None:
        return _constant_times(graph, b.value.mT, a.sets.mT).mT
    lines = [(a.sets, node.ndim - 1), (b.sets, node.ndim - 2)]
    parts = [graph.reduce(sets, [axis], keepdims=True) for sets, axis in lines if sets is not None]
    return functools.reduce(graph.union, [np.broadcast_to(part, node.shape) for part in parts])


def _constant_times(graph: Graph, matrix: Any, sets: Sets) -> Sets:
    shape, width = (*matrix.shape[:-1], sets.shape[-1]), sets.shape[-1]
    whole = np.broadcast_to(graph.reduce(sets, [sets.ndim - 2], keepdims=True), shape)
    full = matrix.all(-1, keepdims=True)
    terms = (matrix != 0) & ~full
    if np.count_nonzero(terms) * width > max(_MOST_TERMS, matrix.size):
        return whole
    *stack, rows, inner = np.nonzero(terms)
    places = np.arange(math.prod(shape)).reshape(shape)[(*stack, rows)]
    return np.where(full, whole, graph.collect(places, sets[(*stack, inner)], shape))


def _linear(graph: Graph, node: Node, args: Sequence[Fact]) -> Sets:
    lines = graph.reduce(args[0].sets, mixed_axes(node, is_result=False))
    return np.broadcast_to(np.expand_dims(lines, mixed_axes(node, is_result=True)), node.shape)


def _everything(graph: Graph, node: Node, args: Sequence[Fact]) -> Any:
    """Each entry depends on all entries of all arguments, though only within one matrix of a stack."""
    prim = node.prim
    batch = node.args[0].ndim - 2 if isinstance(prim, Lapack) else 0
    apart = isinstance(prim, LinearInLast) and prim.columns_apart
    mixed = [a.sets for a in (args[:-1] if apart else args) if a.sets is not None]
    parts = [graph.reduce(sets, range(batch, sets.ndim)) for sets in mixed]

    def spread(shape: tuple[int, ...]) -> Sets:
        found = [np.expand_dims(part, tuple(range(batch, len(shape)))) for part in parts]
        if apart and args[-1].sets is not None:
            found.append(graph.reduce(args[-1].sets, [batch], keepdims=True))
        return np.broadcast_to(functools.reduce(graph.union, np.broadcast_arrays(*found)), shape)[()]

    return [spread(shape) for shape, _ in prim.results(node)] if node.dtype is TUPLE else spread(node.shape)


@functools.cache
def _rule(prim: Primitive) -> Rule:
    if isinstance(prim, Elementwise):
        return _elementwise
    if isinstance(prim, Reduction):
        return lambda graph, node, args: graph.reduce(args[0].sets, node.params)
    if prim in (cumsum, cumprod):
        return lambda graph, node, args: graph.accumulate(args[0].sets, node.params)
    rules: dict[Primitive, Rule] = {embed: _embed, take: _take, scatter_add: _scatter_add, matmul: _matmul}
    rules |= {w.window: _window, w.update: _store, w.accumulate: _store, linear: _linear}
    return rules.get(prim, _move if prim in _MOVES else _everything)
