"""Putting the native methods into a program, each with a call of SciPy for when it does not finish."""

from __future__ import annotations

from collections.abc import Sequence

from ...core import Node, Program, items
from ...higher_order import every_node, mapping_programs, replacing_results
from ...scan.building import when
from ...transforms.simplify import simplify
from ...transforms.trim import trim
from ..solver import Solver, by_scipy

_MOST = 12  # in weight, beyond which each is compiled by itself, and only once for all that are alike


def _inlined(old: Node, node: Node) -> Sequence[Node] | None:
    if isinstance(node.prim, Solver):
        if not node.params.is_native:
            return None
        results, is_done = node.prim.native(node)
        # The arguments are done already, and only the solvers inside the callbacks are left.
        *results, is_done = _within(Program(node.args, (*results, is_done))).outputs
        return when(~is_done, lambda: items(by_scipy(node)), results)
    new = mapping_programs(node, _within)
    return None if new is node else items(new)


def _within(program: Program) -> Program:
    return replacing_results(program, _inlined)


def _weight(program: Program) -> int:
    return sum(
        n.prim.weight for n in every_node(program) if isinstance(n.prim, Solver) and n.params.is_native
    )


def with_native_solvers(program: Program) -> Program:
    if not _weight(program):
        return program
    program = trim(simplify(program))  # which merges the solves that several rules have asked for
    return _within(program) if _weight(program) <= _MOST else program
