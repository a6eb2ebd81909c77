"""What an audit has found, and the words in which the user is told."""

from __future__ import annotations

import enum
from collections.abc import Collection
from typing import NamedTuple

from ...errors import REPEATING, DerivativeWarning, warn
from ...ir.hints import Hint, Kind
from .recipe import Recipe
from .values import Shortfall

_MOST_LINES = 3
_A_RULE = (
    'Give that step its derivative with di.custom_rule, or wrap it in di.differentiate_with(step, "finite").'
)
_REMEDIES = {
    Kind.SHORTCUT: "Have that path return the first terms of a series, and not the limit alone.",
    Kind.NEAR: "Have it use the first terms of a series on a stretch around that value.",
    Kind.TIE: "Write one formula for both sides.",
    Kind.KINK: "Write that step without a kink, as np.logaddexp or a square does.",
}


class Verdict(enum.IntEnum):
    """What became of the derivative, the gravest last."""

    #: The values beside x bear it out.
    SOUND = enum.auto()
    #: The two sides of x differ, so it is that of the path which is taken.
    EDGE = enum.auto()
    #: The values contradict it, and there is no other to be had.
    UNSOUND = enum.auto()
    #: The values contradict it, and its limit from beside x takes its place.
    MENDED = enum.auto()


class Finding(NamedTuple):
    verdict: Verdict
    #: The hints that the verdict is about, all of one kind.
    hints: tuple[Hint, ...] = ()
    #: What the user has to be warned of. It continues a sentence, and has a place for the operator's name.
    fault: str = ""
    shortfall: Shortfall | None = None
    is_on_a_kink: bool = False
    recipe: Recipe | None = None


def suspects(hints: Collection[Hint]) -> tuple[Hint, ...]:
    """Return the hints of the likeliest kind, in the order of their lines."""
    for kind in Kind:
        if own := sorted(hint.line for hint in hints if hint.kind is kind and hint.line):
            return tuple([Hint(kind, line) for line in own])
    return tuple(hints)[:1]


def cause(hints: Collection[Hint]) -> str:
    """Return a clause that names the lines of some hints of one kind, and says what they do."""
    lines = [f"{hint.line[0]}:{hint.line[1]}" for hint in hints if hint.line]
    kind = next((hint.kind for hint in hints), Kind.SHORTCUT)
    return f"{' or '.join(lines[:_MOST_LINES]) or 'The function'} {kind.value}"


def complaint(finding: Finding, operator: str) -> str:
    """Return the line, the fault and the remedy."""
    remedy = _REMEDIES.get(finding.hints[0].kind, _A_RULE) if finding.hints else _A_RULE
    return f"{cause(finding.hints)}, {finding.fault.format(operator.replace('_', ' '))}. {remedy}"


class Findings:
    """The findings about one function, for all its operators."""

    def __init__(self, warns: bool = True) -> None:
        self._warns = warns
        #: That of the last call which has met a hint.
        self.latest: Finding | None = None
        #: For each operator that has been found to lack a slope, by how much.
        self.shortfalls: dict[str, Shortfall] = {}
        self._reported: set[tuple[Hint, ...]] = set()

    def note(self, finding: Finding, operator: str) -> None:
        self.latest = finding
        if finding.shortfall:
            self.shortfalls.setdefault(operator, finding.shortfall)
        if finding.fault and self._warns and finding.hints not in self._reported and not REPEATING.get():
            warn(f"{complaint(finding, operator)} This is reported once.", DerivativeWarning)
            self._reported.add(finding.hints)  # only now, so that a warning which is an error stays one
