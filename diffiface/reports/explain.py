"""What became of a function: its loops, its guards, its program, and what runs where."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from ..ir.core import Node, Program
from ..ir.loops.graph import FEWEST
from ..ir.scan import scan, trim_loops
from ..ir.sites import every_node, sites_of
from ..ir.transforms.simplify import simplify
from ..protocol.stages import Line, columns, lines_of, places, source
from ..runtime.specialization import Specialization
from ..trace import Trace

_MOST_ROWS = 40
_MOST_STATEMENTS = 120


def _counted(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'s' * (n != 1)}"


def _by_line(nodes: Iterable[Node]) -> tuple[Counter[Line], set[Line]]:
    """The operations of each line, and the lines that repeat one as often as a loop does."""
    counts: Counter[Line] = Counter()
    repeating = set()
    for (site, _), count in Counter((node.site, node.prim) for node in nodes if node.args).items():
        for line in lines_of([site]):
            counts[line] += count
            if count >= FEWEST:
                repeating.add(line)
    return counts, repeating


def _loops(recorded: Program, program: Program) -> list[Sequence[str]]:
    (before, repeated), (after, unrolled) = _by_line(recorded.nodes), _by_line(program.nodes)
    turns = {
        line: node.params.length
        for node in every_node(program)
        if node.prim is scan
        for line in lines_of(sites_of(node.params.body).values())
    }
    rows: list[Sequence[str]] = []
    for line in sorted(repeated):
        if line in unrolled and 2 * after[line] > before[line]:
            fate = "left unrolled"
        else:
            fate = f"a loop of {turns[line]:,} turns" if line in turns else "array operations"
        rows.append([places([line]), f"{_counted(before[line], 'operation')}: {fate}", source(line)])
    return rows


def _guards(trace: Trace) -> list[Sequence[str]]:
    counts = _by_line(trace.guards)[0]
    return [[places([line]), _counted(counts[line], "check"), source(line)] for line in sorted(counts)]


def _section(title: str, rows: Sequence[Sequence[str]], most: int = _MOST_ROWS) -> list[str]:
    return ["", title, *columns(rows, most)] if rows else ["", f"{title}: none"]


def explanation(spec: Specialization, leaves: Sequence[Any], operators: Sequence[str]) -> list[str]:
    backend = spec.backend
    assert backend is not None
    if spec.is_native:
        how = f"is {backend.name} code, and goes to that library untouched"
        return [f"The function {how if backend.wraps_library else 'is only called, on plain arrays'}."]
    trace = spec.recorded.record(leaves)
    program = trim_loops(simplify(trace.recovered))
    left = sum(bool(node.args) for node in every_node(program))
    statements = [[line] for line in str(program).splitlines()]
    text = [
        f"It was recorded as {_counted(trace.length, 'operation')}, and simplified to {left:,}.",
        *[
            "No guard can tell where this path holds, as when an operation raises. "
            "So each call records it anew."
        ]
        * (trace.path is None),
        *_section("Loops", _loops(trace.program, program)),
        *_section("Guards", _guards(trace)),
        *_section("Program (its last result tells whether the guards hold)", statements, _MOST_STATEMENTS),
    ]
    for operator in operators:
        if stages := spec.stages(operator, trace, leaves)[0]:
            text += _section(f"Steps of {operator}", [[s.runs, s.what, places(s.lines)] for s in stages])
    return text
