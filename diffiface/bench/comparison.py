"""Two runs side by side, to catch a regression."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Real

from ..errors import InputError
from .pages import Page, Section
from .results import Results, load
from .row import Row, beyond_noise, relative, title, where_timed
from .sources import File
from .text import duration, printable

THRESHOLD = 0.1


@dataclass(frozen=True)
class Change:
    """A row in either run or in both."""

    old: Row | None
    new: Row | None
    #: "slower", "broken", "unlike", "faster", "same", "noisy", "mended", "untimed", "only old" or "only new".
    verdict: str


@dataclass(frozen=True, repr=False)
class Comparison(Page):
    """This holds what `compare` has found, with one entry in `changes` for each row. It prints as tables."""

    changes: tuple[Change, ...]
    threshold: float
    #: Reasons for caution, such as another kind of machine.
    notes: tuple[str, ...]

    @property
    def regressions(self) -> tuple[Change, ...]:
        """These are the changes whose rows are slower, are no longer right, or were timed at other points."""
        return tuple(change for change in self.changes if change.verdict in ("slower", "broken", "unlike"))

    def _sections(self) -> list[Section]:
        tables: dict[str, list[list[str]]] = {}
        reasons: dict[str, list[str]] = {}
        for change in self.changes:
            old, new, regressed = change.old, change.new, change in self.regressions
            row = new or old
            assert row
            times = [(duration(side.time) or side.status) if side else "" for side in (old, new)]
            percent = ""
            if old and new and old.runs and new.runs and change.verdict != "unlike":
                percent = f"{relative(new, old) - 1:+z.0%}"
            verdict = change.verdict.upper() if regressed else change.verdict
            tables.setdefault(title(row), []).append([row.backend, verdict, *times, percent])
            reasons.setdefault(title(row), []).extend(f"{row.backend}: {note}" for note in _reasons(change))
        head = ["backend", "verdict", "old", "new", "change"]
        counts = ", ".join(
            f"{n} {verdict}" for verdict, n in Counter(c.verdict for c in self.changes).items()
        )
        failures = {change.verdict for change in self.regressions}
        outcome = "No conclusion" if failures == {"unlike"} else "Regression" if failures else "No regression"
        return [
            *(Section(name, [head, *lines], reasons[name]) for name, lines in tables.items()),
            Section(
                "", notes=[*self.notes, f"{outcome} at a threshold of {100 * self.threshold:g}%: {counts}."]
            ),
        ]


def compare(old: Results | File, new: Results | File, threshold: float = THRESHOLD) -> Comparison:
    """Compare two runs, to find out whether anything has become slower or wrong.

    Rows are matched by scenario, operator, size and backend. A row is among the `regressions` if it has
    slowed down by more than both the noise and `threshold`, or if it was right and now is wrong or gives no
    answer. So is a row that the two runs timed at different points, such as at x alone and at points that
    move, since its times cannot be compared.

    Args:
        old: The results of the earlier run, or the path of their JSON file.
        new: The results of the later run, or the path of their JSON file.
        threshold: The slowdown that is tolerated, as a fraction. 0.1 means 10%.
    """
    if not isinstance(threshold, Real) or not 0 <= threshold < math.inf:
        raise InputError(f"threshold is {threshold!r}, but it must be a fraction, such as 0.1 for 10%.")
    old, new = (side if isinstance(side, Results) else load(side) for side in (old, new))
    before, after = ({(r.scenario, r.op, r.size, r.backend): r for r in side.rows} for side in (old, new))
    if before.keys().isdisjoint(after):
        raise InputError("The two runs have no row in common. Run the same scenarios, sizes and backends.")
    pairs = [(before.get(key), after.get(key)) for key in before | after]
    notes = [
        printable(f"The runs differ in {name}: {old.about[name]}, then {new.about[name]}.")
        for name in old.about
        if name != "date" and new.about.get(name, old.about[name]) != old.about[name]
    ]
    notes += [
        f"The {name} run was interrupted." for name, side in (("old", old), ("new", new)) if side.interrupted
    ]
    if any(len(row.runs) == 1 for row in old.rows + new.rows):
        notes.append("Some times come from one process, as with --quick, so their noise is understated.")
    return Comparison(
        tuple(Change(*pair, _verdict(*pair, threshold)) for pair in pairs), threshold, tuple(notes)
    )


def _reasons(change: Change) -> Iterator[str]:
    """Yield the sentences that explain a verdict."""
    old, new = change.old, change.new
    if old is None or new is None:
        return
    if change.verdict == "broken":
        yield new.message
    if change.verdict == "unlike":
        same = "the same move" if old.move == "custom" else f"--move {old.move or 0:g}"
        yield (
            f"It was timed {where_timed(old.move)}, and then {where_timed(new.move)}, so the times cannot be "
            f"compared. Make the new run with {same}, or measure the old code again."
        )
    if old.recordings or new.recordings:
        before, after = (
            "not counted" if row.recordings is None else f"{row.recordings:,} in {row.calls or 0:,} calls"
            for row in (old, new)
        )
        yield f"New recordings of f: {before}, then {after}."


def _verdict(old: Row | None, new: Row | None, threshold: float) -> str:
    if old is None or new is None:
        return "only old" if old else "only new"
    if not (old.runs and new.runs):
        return "broken" if old.runs else "mended" if new.runs else "untimed"
    if (old.move or 0) != (new.move or 0):
        return "unlike"
    ratio = relative(new, old)
    if max(ratio, 1 / ratio) <= 1 + threshold:
        return "same"
    return "noisy" if not beyond_noise(old, new) else "slower" if ratio > 1 else "faster"
