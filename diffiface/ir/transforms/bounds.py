"""The bounds of the loops that stop by themselves.

All memory is planned beforehand, so a `while` has a greatest length, and a guard that it has ended by then.
A compiled loop therefore always ends. Where that guard fails, NumPy runs the loop to its end, which takes no
memory and which Ctrl-C can stop. That tells how far the bound has to grow.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..._util.cleanup import isolated
from ..core import Node, Program, items
from ..higher_order import every_node, mapping_programs, replacing_results
from ..interpret import evaluate
from ..scan import SURVEYING, Extent, scan
from .trim import trim


def extents_of(program: Program) -> list[Extent]:
    return [node.params.extent for node in every_node(program) if node.prim is scan and node.params.extent]


def _resized(old: Node, node: Node) -> Sequence[Node] | None:
    new = mapping_programs(node, lambda inner: replacing_results(inner, _resized))
    if new.prim is scan:
        loop = new.params
        if loop.extent and len(loop.results) == loop.n_carry and loop.length != loop.extent.bound:
            new = Node(scan, new.args, replace(loop, length=loop.extent.bound), (), new.dtype, new.site)
    return None if new is node else items(new)


def bounded(program: Program) -> Program:
    """Give each such loop the length that suits what has been seen of it."""
    return replacing_results(trim(program), _resized) if extents_of(program) else program


@isolated
def holds_without_bounds(program: Program, inputs: Sequence[object], iterations: int) -> bool:
    """Return the last output where loops may run for so many iterations, and note how long they do."""
    SURVEYING.set(iterations)
    guards = trim(Program(program.inputs, program.outputs[-1:]))
    with np.errstate(all="ignore"):
        return bool(
            evaluate(guards.outputs, {x: np.asarray(a)[()] for x, a in zip(guards.inputs, inputs)})[0]
        )
