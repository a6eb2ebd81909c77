"""Recognising programs that are the same, or that differ only in their constants."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import cast

from ..core import Node, Program, constant
from ..higher_order import every_node, replacing_results
from ..primitives.structure import broadcast_to
from ..scan import Loop, LoopBuilder, scan


def _bytes_of(node: Node) -> Hashable:
    return cast(bytes, node.params.tobytes())


def fingerprint(program: Program, of_constant: Callable[[Node], Hashable] = _bytes_of) -> Hashable:
    """Return what is equal for two programs that compute the same in the same way.

    `of_constant` says what counts of a constant besides its shape and dtype, which by default is its value.
    """

    def params(node: Node) -> Hashable:
        if node.prim is scan:
            return loop_fingerprint(node.params, of_constant)
        return of_constant(node) if node.prim is constant else cast(Hashable, node.params)

    numbers = {node: k for k, node in enumerate(dict.fromkeys([*program.inputs, *program.nodes]))}
    nodes = [(n.prim, n.shape, n.dtype, params(n), *map(numbers.get, n.args)) for n in numbers]
    return len(program.inputs), *nodes, *map(numbers.get, program.outputs)


def loop_fingerprint(loop: Loop, of_constant: Callable[[Node], Hashable]) -> Hashable:
    """Return the `fingerprint` of a loop's body, together with how the loop runs that."""
    heading = loop.n_consts, loop.n_carry, loop.length, loop.reverse, loop.counted, loop.stops
    limit = loop.extent and (loop.extent.limit,)
    return heading, limit, loop.is_checkpoint, fingerprint(loop.body, of_constant)


def with_values_for_constants(outputs: Sequence[Node], values: Mapping[Node, Node]) -> tuple[Node, ...]:
    """Return some outputs with other nodes in the place of constants, also of those inside loops."""

    def loop_with_values(old: Node, new: Node) -> Sequence[Node] | None:
        inside = dict.fromkeys(every_node(new.params.body)) if new.prim is scan else {}
        if values.keys().isdisjoint(inside):
            return None
        loop = LoopBuilder.of(new)
        consts = {node: loop.const(values[node]) for node in inside if node in values}
        loop.outputs = with_values_for_constants(loop.outputs, consts)
        carried, ys = loop.finish()
        return [*carried.values(), *ys]

    program = replacing_results(Program((), tuple(outputs)), loop_with_values)
    return program.replacing({old: broadcast_to(new, old.shape) for old, new in values.items()}).outputs
