"""What became of a function: its loops, branches, guards and special points, and what runs where."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from ..ir.core import Node, Program, uniform
from ..ir.higher_order import every_node
from ..ir.hints import Hint, Kind
from ..ir.loops.graph import FEWEST
from ..ir.scan import scan
from ..ir.sites import sites_of
from ..ir.transforms.bounds import bounded
from ..ir.transforms.simplify import simplify
from ..ir.transforms.trim import trim
from ..protocol.stages import Line, lines_of
from ..runtime.audit.findings import Verdict, cause, complaint
from ..runtime.specialization import Specialization
from ..trace import Trace
from .text import columns, places, source

_MOST_ROWS = 40
_MOST_STATEMENTS = 120
_VERDICTS = {
    Verdict.SOUND: "The values beside x do not contradict the {0}.",
    Verdict.EDGE: "The two sides of x differ, so the {0} has the documented slope: {1}.",
    Verdict.MENDED: "The {0} is the limit from beside x, since the values contradict its own: {1}.",
}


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


def _loops(trace: Trace, program: Program) -> list[Sequence[str]]:
    """Return a row for each loop that was tried, and for each line that was found to repeat."""
    (before, repeated), (after, unrolled) = _by_line(trace.program.nodes), _by_line(program.nodes)
    lengths = {
        line: node.params.length
        for node in every_node(program)
        if node.prim is scan and not node.params.is_dynamic
        for line in lines_of(sites_of(node.params.body).values())
    }
    fates = {(file, line): fate for (_, file, line), fate in trace.loops.items()}
    for line in repeated - fates.keys():
        if line in unrolled and 2 * after[line] > before[line]:
            fate = "left unrolled"
        else:
            fate = f"a loop of {lengths[line]:,} iterations" if line in lengths else "array operations"
        fates[line] = f"{_counted(before[line], 'operation')}: {fate}"
    return [[places([line]), source(line), fates[line]] for line in sorted(fates)]


def _merged(trace: Trace) -> list[Sequence[str]]:
    lines = sorted({(file, line) for _, file, line in trace.merged if source((file, line))})
    return [[places([line]), source(line)] for line in lines]


def _guards(trace: Trace, for_errors: bool) -> list[Sequence[str]]:
    conditions = [c for c in trace.conditions if not uniform(c.holds) and c.is_for_error == for_errors]
    counts = Counter((line, c.reason) for c in conditions for line in lines_of([c.site]))
    return [
        [places([line]), _counted(count, "check"), source(line), *[f"It {reason}."] * (not for_errors)]
        for (line, reason), count in sorted(counts.items())
    ]


def _special_points(
    spec: Specialization, trace: Trace, leaves: Sequence[Any], operators: Sequence[str]
) -> list[str]:
    """Return the lines whose slope may not be that of the values here, and what an audit has found."""
    met, verdicts = set(), []
    for operator in operators:
        hints, finding = spec.recorded.examine(spec.operation(operator), trace, leaves)
        own = {hint for hint in hints if hint.kind is not Kind.CONTEXT}
        own -= {Hint(Kind.NEAR, hint.line) for hint in own if hint.kind is Kind.SHORTCUT}
        met |= {(hint.line, hint.kind.value) for hint in own if hint.line}
        if finding.fault:
            verdicts.append(f"  {complaint(finding, operator)}")
        elif finding.hints:
            verdicts.append(
                "  " + _VERDICTS[finding.verdict].format(operator.replace("_", " "), cause(finding.hints))
            )
    rows = [[places([line]), source(line), f"It {what}."] for line, what in sorted(met)]
    title = "Special at this point"
    return ["", title, *columns(rows, _MOST_ROWS), *verdicts] if verdicts else _section(title, [])


def _section(title: str, rows: Sequence[Sequence[str]], most: int = _MOST_ROWS) -> list[str]:
    return ["", title, *columns(rows, most)] if rows else ["", f"{title}: none"]


def explanation(spec: Specialization, leaves: Sequence[Any], operators: Sequence[str]) -> list[str]:
    backend = spec.backend
    assert backend is not None
    if spec.is_native:
        how = f"is {backend.name} code, and goes to that library untouched"
        return [f"The function {how if backend.wraps_library else 'is only called, on plain arrays'}."]
    trace = spec.recorded.record_cold(leaves)
    program = trim(simplify(bounded(trace.recovered)))
    left = sum(bool(node.args) for node in every_node(program))
    statements = [[line] for line in str(program).splitlines()]
    text = [
        f"It was recorded as {_counted(trace.length, 'operation')}, and simplified to {left:,}.",
        *[f"Each call records it anew, since {trace.uncacheable}."] * bool(trace.uncacheable),
        *[f"Its branches are guards and its loops are unrolled, since it {trace.without_flow}."]
        * bool(trace.without_flow),
        *_section("Loops", _loops(trace, program)),
        *_section("Merged branches", _merged(trace)),
        *_section("Guards", _guards(trace, False)),
        *_section("Checks for errors and overflow", _guards(trace, True)),
        *_special_points(spec, trace, leaves, operators),
        *_section("Program (its last result tells whether the guards hold)", statements, _MOST_STATEMENTS),
    ]
    for operator in operators:
        if stages := spec.stages(operator, trace, leaves)[0]:
            text += _section(f"Steps of {operator}", [[s.runs, s.what, places(s.lines)] for s in stages])
    return text
