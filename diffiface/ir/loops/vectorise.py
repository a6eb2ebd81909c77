"""Nodes of one statement that do not depend on each other, as array operations."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from ..core import Node, Shape, constant, item
from ..primitives import elementwise as e
from ..primitives import structure as s
from ..primitives.reductions import sum_
from ..primitives.windows import accumulate, window
from ..transforms.batching import batch, can_batch, repeated
from .graph import FEWEST, Graph, Total
from .places import Places

_SMALL = 512  # entries. Larger arrays fill the vector lanes by themselves, so only many of them are batched.
_VIEWS = s.reshape, s.transpose, s.broadcast, s.slice_


def added_up(prim: Any, terms: Sequence[Node], negated: Sequence[bool]) -> Node:
    total = -terms[0] if negated[0] else terms[0]
    for term, minus in zip(terms[1:], negated[1:]):
        total = total & term if prim is e.logical_and else total - term if minus else total + term
    return total


def rebuild(graph: Graph, node: Node, operands: Sequence[Node]) -> Node:
    """The node by itself, on other operands."""
    if node in graph.totals:
        return added_up(node.prim, operands, graph.totals[node].negated)
    return node if tuple(operands) == node.args else node.with_args(operands)


def keep(graph: Graph, places: Places, node: Node) -> None:
    if node.prim is item and node.args[0] in places.rows:
        places.put_item(node)
    elif node in graph.totals and any(map(places.is_in_array, graph.totals[node].terms)):
        places.own[node] = s.reshape(_totals(places, [node], [graph.totals[node]]), node.shape)
    elif _is_long_join(node) and any(map(places.is_in_array, node.args)):
        places.own[node] = s.reshape(_joins(places, [node]), node.shape)
    else:
        places.own[node] = rebuild(graph, node, [places.one(a) for a in graph.operands(node)])


def _is_long_join(node: Node) -> bool:
    """Such as that of a list which a loop has filled, or of the entries that it wrote into a buffer."""
    if node.prim is not s.concat or len(node.args) < FEWEST:
        return False
    return node.params[0] == 0 or len({a.shape for a in node.args}) == 1


def _joins(places: Places, nodes: list[Node]) -> Node:
    first, parts = nodes[0], [a for node in nodes for a in node.args]
    if len({a.shape for a in first.args}) > 1:
        return s.reshape(places.joined(parts), (len(nodes), *first.shape))
    axis = first.params[0]
    stacked = places.at(places.addresses(parts).reshape(len(nodes), -1), parts[0].shape)
    order = [0, *range(2, axis + 2), 1, *range(axis + 2, stacked.ndim)]
    return s.reshape(s.transpose(stacked, order), (len(nodes), *first.shape))


def _totals(places: Places, nodes: list[Node], totals: list[Total]) -> Node:
    """The terms that lie in one array are summed at once."""
    n, shape, conjunction = len(nodes), nodes[0].shape, nodes[0].prim is e.logical_and
    addresses = places.addresses([term for total in totals for term in total.terms])
    negated = np.array([minus for total in totals for minus in total.negated])
    owners = np.repeat(np.arange(n), [len(total.terms) for total in totals])
    # Blocks of one form are added entry by entry first, as the loop did, so that near twins still cancel.
    blocks: dict[Hashable, list[tuple[Node, bool]]] = defaultdict(list)
    for group in places.by_array(addresses):
        for minus in False, True:
            chosen = group[negated[group] == minus]
            if chosen.size:
                even = np.array_equal(owners[chosen], np.repeat(np.arange(n), chosen.size // n))
                terms = places.at(addresses[chosen].reshape(n, -1) if even else addresses[chosen], shape)
                blocks[terms.shape if even else owners[chosen].tobytes()].append(
                    (~terms if conjunction else terms, minus)
                )
    sums = []
    for form, members in blocks.items():
        terms = added_up(e.add, *zip(*members))
        rows = constant(np.frombuffer(form, np.intp).astype(np.int64)) if isinstance(form, bytes) else None
        sums.append(s.scatter_add(terms, rows, n) if rows else sum_(terms, [1]))
    total = functools.reduce(e.add, sums)
    return ~total if conjunction else total


@functools.lru_cache(16)
def _counting(shape: Shape) -> Any:
    """An array that holds its own flat positions."""
    return np.arange(int(np.prod(shape))).reshape(shape)


def _slices(places: Places, nodes: list[Node]) -> Node:
    """Slices that differ in where they start."""
    first, shape = nodes[0], nodes[0].args[0].shape
    corners = (
        [[k if type(k) is int else k[0] for k in n.params] for n in nodes]
        if first.shape
        else [n.params for n in nodes]
    )
    starts = places.addresses([node.args[0] for node in nodes]) + np.ravel_multi_index(
        np.array(corners).T, shape
    )
    moves = [
        k.step * int(np.prod(shape[axis + 1 :])) for axis, k in enumerate(first.params) if type(k) is range
    ]
    pattern = np.asarray(sum(move * grid for move, grid in zip(moves, np.indices(first.shape))))
    if np.array_equal(pattern.ravel(), np.arange(pattern.size)):
        return places.at(starts, first.shape)
    return places.at(np.add.outer(starts, pattern))


def _alike(graph: Graph, places: Places, nodes: list[Node]) -> None:
    first, n = nodes[0], len(nodes)
    if first in graph.totals:
        return places.put(nodes, _totals(places, nodes, [graph.totals[node] for node in nodes]))
    if _is_long_join(first):
        return places.put(nodes, _joins(places, nodes))
    if first.prim is s.slice_ and not all(node.params == first.params for node in nodes):
        return places.put(nodes, _slices(places, nodes))
    columns = [[node.args[k] for node in nodes] for k in range(len(first.args))]
    common = [places.common(column) for column in columns]
    if all(common):  # it does not belong in the loop at all
        return places.own.update(dict.fromkeys(nodes, first.with_args(filter(None, common))))
    args = [repeated(same, n) if same else places.stacked(column) for same, column in zip(common, columns)]
    result = batch(first, n, args)
    result.site = result.site or first.site
    places.put(nodes, result)


def _ragged(places: Places, nodes: list[Node]) -> Node:
    """Nodes of many shapes, as in a loop over `x[:i]`, with their entries end to end."""
    first, size = nodes[0], sum(node.size for node in nodes)
    if first.prim in _VIEWS:
        starts = places.addresses([node.args[0] for node in nodes])
        moved = [node.prim.evaluator(node)(_counting(node.args[0].shape)) for node in nodes]
        return places.at(np.concatenate([np.ravel(start + entries) for start, entries in zip(starts, moved)]))
    args = [places.joined([node.args[k] for node in nodes]) for k in range(len(first.args))]
    if isinstance(first.prim, e.Elementwise):
        return Node(first.prim, tuple(args), first.params, (size,), first.dtype, first.site)
    ends = np.cumsum([node.size for node in nodes])
    rows = [
        np.broadcast_to(
            np.expand_dims(np.arange(end - node.size, end).reshape(node.shape), node.params),
            node.args[0].shape,
        )
        for node, end in zip(nodes, ends)
    ]
    return s.scatter_add(args[0], constant(np.concatenate([r.ravel() for r in rows])), size)


def _form(node: Node) -> Hashable:
    params = node.params
    if node.prim is s.slice_:
        params = node.shape and tuple([type(k) is range and k.step for k in params])
    return node.shape, node.dtype, params, *[(a.shape, a.dtype) for a in node.args]


def _grouped(nodes: list[Node], keys: Iterable[Hashable]) -> list[list[Node]]:
    groups: dict[Hashable, list[Node]] = defaultdict(list)
    for node, key in zip(nodes, keys):
        groups[key].append(node)
    return list(groups.values())


def _by_form(nodes: list[Node]) -> list[list[Node]]:
    forms, first = attrgetter("shape", "dtype"), [node.args[0] for node in nodes]
    scalars = nodes[0].prim is s.slice_ and not any(map(attrgetter("shape"), nodes))
    if scalars or isinstance(nodes[0].prim, e.Elementwise):  # the common cases, in which the forms say all
        own = forms if scalars else attrgetter("shape", "dtype", "params")
        keys = list(zip(map(own, nodes), map(forms, first)))
        return [nodes] if keys.count(keys[0]) == len(keys) else _grouped(nodes, keys)
    return _grouped(nodes, map(_form, nodes))


def vectorise(graph: Graph, places: Places, nodes: list[Node], fewest: int) -> None:
    prim, rest = nodes[0].prim, []
    for group in _by_form(nodes) if len(nodes) >= fewest and can_batch(prim) else [nodes]:
        sizes = [node.size for node in (group[0], *group[0].args)]
        is_of_buffers = prim in (window, accumulate) and any(n.args[0] is not group[0].args[0] for n in group)
        if (
            can_batch(prim)
            and min(sizes)
            and not is_of_buffers
            and len(group) >= (fewest if sizes[0] <= _SMALL else 4 * fewest)
        ):
            _alike(graph, places, group)
        else:
            rest += group
    elementwise = isinstance(prim, e.Elementwise)
    flat = elementwise or prim in _VIEWS or prim is sum_
    if flat and len(rest) >= 2 * fewest and nodes[0] not in graph.totals:
        small = [
            n
            for n in rest
            if 0 < n.size <= 8 * _SMALL and 0 < n.args[0].size <= (8 * _SMALL if prim is sum_ else 2**24)
        ]
        small.sort(key=attrgetter("number"))
        for group in _grouped(small, [(n.dtype, n.args[0].dtype, elementwise and n.params) for n in small]):
            if len(group) >= 2 * fewest:
                places.put(group, _ragged(places, group), ragged=True)
    for node in rest:
        if not places.is_in_array(node):
            keep(graph, places, node)
