"""Adding an output to a program that counts how often each of its hints is met."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from ..core import INT, Node, Program, full
from ..higher_order import replacing_results
from ..primitives import elementwise as e
from ..primitives import structure as s
from ..scan import LoopBuilder
from .kinds import Hint, Kind
from .survey import Survey, may_have_hints


def _with_counts(survey: Survey, outputs: Sequence[Node]) -> tuple[Sequence[Node], dict[Hint, Node]]:
    """Return the outputs from loops that count their hints too, and the count of each hint."""
    found: defaultdict[Hint, list[Node]] = defaultdict(list)

    def counting(old: Node, new: Node) -> Sequence[Node] | None:
        if old not in survey.loops:
            return None
        results, counts = _counting_loop(new, *survey.loops[old])
        for hint, count in counts.items():
            found[hint].append(count)
        return results

    own = [(hint, count) for hint, counts in survey.counts.items() for count in counts]
    program = Program((), (*outputs, *[count for _, count in own]))
    program = replacing_results(program, counting) if survey.loops else program
    for (hint, _), count in zip(own, program.outputs[len(outputs) :]):
        found[hint].append(count)
    return program.outputs[: len(outputs)], {hint: reduce(e.add, parts) for hint, parts in found.items()}


def _counting_loop(node: Node, body: Survey, stop: Hint | None) -> tuple[list[Node], dict[Hint, Node]]:
    """Return the results of a loop from one that also adds up the counts of its body, and those sums."""
    loop, carry = LoopBuilder.of(node), node.params.carry
    loop.outputs, counts = _with_counts(body, loop.outputs)

    def total(count: Node) -> Node:
        so_far = loop.carried(full((), 0, INT))
        loop.nexts[so_far] = so_far + count
        return so_far

    totals = {hint: total(count) for hint, count in counts.items()}
    if body.always or stop:
        totals |= dict.fromkeys([*body.always, *filter(None, [stop])], total(full((), 1, INT)))
    finals, stacks = loop.finish()
    sums = {hint: finals[inner] for hint, inner in totals.items()}
    if stop:
        # Among many runs of a loop, one that ends at once would hardly change the sum of their lengths.
        length, early = sums[stop], Hint(Kind.CONTEXT, stop.line)
        sums[early] = e.maximum(3 - length, 0) + sums.get(early, 0)
        sums[stop] = length + 1  # so that it is met also if the loop ends before it has begun
    return [*[finals[inner] for inner in carry], *stacks], sums


class Counted(NamedTuple):
    #: If there are `hints`, their counts are the output before the last.
    program: Program
    hints: tuple[Hint, ...]
    #: The hints that every call meets, so that they need no count.
    always: frozenset[Hint]


def counted(program: Program, n_x: int, n_y: int, with_kinks: bool) -> Counted:
    """Find the hints about the first `n_y` outputs and the guards, as functions of the first `n_x` inputs."""
    if not may_have_hints(program):
        return Counted(program, (), frozenset())
    x, holds = program.inputs[:n_x], program.outputs[-1]
    survey = Survey(program, [*program.outputs[:n_y], holds], dict.fromkeys(x, 0), x, with_kinks)
    outputs, counts = _with_counts(survey, program.outputs)
    if counts:
        program = Program(program.inputs, (*outputs[:-1], s.stack(list(counts.values())), outputs[-1]))
    return Counted(program, tuple(counts), frozenset(survey.always))
