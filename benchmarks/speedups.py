"""The file of measured speed-ups, to which each benchmark adds its group, and which plot.py draws."""

from __future__ import annotations

import argparse
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

FORMAT = 1


class Speedup(NamedTuple):
    """The seconds that diffiface and its rival take for one thing."""

    name: str
    ours: float
    theirs: float

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours


class Group(NamedTuple):
    #: What was timed, and against what.
    title: str
    speedups: Sequence[Speedup]


def options(description: str | None) -> argparse.ArgumentParser:
    """Return a parser with the options that every benchmark has."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--only", default="", metavar="TEXT", help="run the rows with TEXT in their names")
    parser.add_argument("--save", type=Path, metavar="FILE.json", help="put the speed-ups into this file")
    return parser


def load(path: Path) -> dict[str, Group]:
    """Return the groups of a file by the names of the benchmarks that measured them."""
    try:
        stored = json.loads(path.read_text("utf-8"))
        if stored["format"] != FORMAT:
            raise ValueError(f"its format is {stored['format']}, and not {FORMAT}")
        groups = {
            key: Group(group["title"], [Speedup(**row) for row in group["speedups"]])
            for key, group in stored["groups"].items()
        }
        if not all(0 < row.ratio < math.inf for group in groups.values() for row in group.speedups):
            raise ValueError("a time is not a positive number")
    except (OSError, ValueError, LookupError, TypeError, AttributeError, ZeroDivisionError) as error:
        raise SystemExit(f"Cannot read {path} ({error}). Make a new one with a benchmark's --save.") from None
    return groups


def save(path: Path | None, key: str, group: Group) -> None:
    """Replace one group of the file, if a file is given and something was measured, and keep the others."""
    if path is None or not group.speedups:
        return
    groups = (load(path) if path.exists() else {}) | {key: group}
    stored = {
        name: {"title": title, "speedups": [_rounded(row)._asdict() for row in speedups]}
        for name, (title, speedups) in groups.items()
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"format": FORMAT, "groups": stored}, indent=1) + "\n", "utf-8")


def _rounded(row: Speedup) -> Speedup:
    return Speedup(row.name, float(f"{row.ours:.4g}"), float(f"{row.theirs:.4g}"))
