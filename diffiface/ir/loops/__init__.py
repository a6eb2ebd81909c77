"""Loop recovery: finding again, in a recording, the loops that Python unrolled.

The front end records most loops once, as a `scan`. This pass is for those that it has had to unroll, which
leave nodes for every iteration. (`transforms/vectorising.py` is its counterpart for a loop recorded once.)

Nodes that one instruction of the user's code made are a *statement*. A statement that does not depend on
itself becomes one array operation, however the loops around it were nested. Statements that depend on each
other in a cycle are a recurrence, which becomes a `scan`. Where a recurrence is wide, as time steps over a
grid are, each of its levels becomes array operations first, and the next round finds the `scan` among those.

Statements only suggest what to try. What is built follows from the graph alone, so a poor guess costs speed
and never changes a result, but for the order in which a sum is added up.
"""

from __future__ import annotations

from collections import defaultdict

from ..core import Node, Program
from ..scan import scan
from .graph import FEWEST, Graph
from .places import Places
from .recurrences import Recurrences
from .sharing import sharing_loops
from .vectorise import vectorise

_ROUNDS = 4
_NARROWEST = 4  # nodes in a level of a statement, on average, below which arrays do not pay


def _levels(graph: Graph, nodes: list[Node]) -> tuple[list[list[Node]], int, bool]:
    """The nodes by depth and statement, the number of links between those groups, and if they look alike."""
    depth: dict[Node, int] = {}
    groups: dict[tuple[int, int], list[Node]] = defaultdict(list)
    statement = graph.statement
    for node in nodes:
        depth[node] = level = 1 + max([depth.get(a, 0) for a in graph.operands(node)])
        groups[level, statement[node]].append(node)
    if len(nodes) < _NARROWEST * len(groups):
        return [], 0, False
    links = sum(
        len({(depth[a], statement[a]) for node in group for a in graph.operands(node) if a in depth}) or 1
        for group in groups.values()
    )
    kinds = {(key[1], len(group)) for key, group in groups.items()}
    regular = len(kinds) <= 4 * len({key[1] for key in groups}) and links <= 4 * len(groups)
    return [groups[key] for key in sorted(groups)], links, regular


def _cycle(graph: Graph, places: Places, recurrences: Recurrences, nodes: list[Node]) -> None:
    may_be_wide = len(nodes) >= FEWEST and not any(node.prim is scan for node in nodes)
    groups, links, regular = _levels(graph, nodes) if may_be_wide else ([], 0, False)
    if not regular:
        runs, cost = recurrences.find(nodes)
        # An array operation takes many times as long to prepare as an operation on scalars.
        if not groups or cost <= 20 * links:
            return recurrences.build(nodes, runs)
    for group in groups:
        vectorise(graph, places, group, _NARROWEST)


def _round(program: Program) -> Program | None:
    graph = Graph(program := sharing_loops(program))
    if not graph.repeats:
        return None
    places = Places()
    recurrences = Recurrences(graph, places)
    for nodes, cyclic in graph.components():
        if cyclic:
            _cycle(graph, places, recurrences, nodes)
        else:
            vectorise(graph, places, nodes, FEWEST)
    return Program(program.inputs, tuple([places.one(y) for y in program.outputs]))


def recover_loops(program: Program) -> Program:
    """A shorter program with the same values and derivatives, or `program` itself."""
    for _ in range(_ROUNDS):
        shorter = _round(program) if len(program.nodes) > 4 * FEWEST else None
        if shorter is None or len(shorter.nodes) > 0.9 * len(program.nodes):
            break
        program = shorter
    return program
