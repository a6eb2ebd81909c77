"""Running a program node by node, on NumPy or through a backend's lowering."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from .core import Node, Program, ancestors, constant, placeholder
from .in_place import Order, in_place_order

#: Gives the function that computes a node from the values of its arguments.
Lowering: TypeAlias = Callable[[Node], Callable[..., Any]]


def on_numpy(node: Node) -> Callable[..., Any]:
    return node.prim.evaluator(node)


def _last_uses(nodes: Iterable[Node], kept: Iterable[Node]) -> dict[Node, Node | None]:
    last: dict[Node, Node | None] = {a: node for node in nodes for a in node.args}
    last.update(dict.fromkeys(kept))
    return last


def interpreter(program: Program, lower: Lowering = on_numpy) -> Callable[..., list[Any]]:
    """A function from the values of the inputs to those of the outputs. Constants are made once, here."""
    slots = {node: k for k, node in enumerate(program.inputs)}
    nodes, overwritten = in_place_order(program) if lower is on_numpy else Order(program.nodes, {})
    last = _last_uses(nodes, program.outputs)
    initial: list[Any] = []
    steps: list[tuple[int, Callable[..., Any], list[int], list[int]]] = []
    for node in nodes:
        if node.prim is placeholder:
            continue
        slots[node] = len(slots)
        initial.append(lower(node)() if node.prim is constant else None)
        if node.prim is not constant:
            dead = [slots[a] for a in node.args if a.shape and last[a] is node]
            is_in_place = node in overwritten
            function = node.prim.evaluator_in_place(node, overwritten[node]) if is_in_place else lower(node)
            steps.append((slots[node], function, [slots[a] for a in node.args], dead))
    outputs = [slots[node] for node in program.outputs]

    def run(*inputs: Any) -> list[Any]:
        values = [*inputs, *initial]
        read = values.__getitem__
        for slot, function, args, dead in steps:
            values[slot] = function(*map(read, args))
            for k in dead:
                values[k] = None
        return [values[k] for k in outputs]

    return run


def evaluate(outputs: Sequence[Node], known: Mapping[Node, Any]) -> list[Any]:
    """The NumPy values of some nodes, computed once and only as far as they are not known."""
    nodes = ancestors(outputs, known.__contains__)
    last = _last_uses(nodes, outputs)
    values: dict[Node, Any] = {}
    for node in nodes:
        args = [values[a] if a in values else known[a] for a in node.args]
        values[node] = node.prim.evaluator(node)(*args)
        for a in node.args:
            if last[a] is node:
                values.pop(a, None)
    return [values[node] if node in values else known[node] for node in outputs]
