"""The parts in which a backend runs an operator, and the text that reports are made of."""

from __future__ import annotations

import linecache
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ..ir.core import Site

#: A file and a line in it.
Line = tuple[str, int]


@dataclass
class Stage:
    what: str
    #: `"native"`, `"NumPy"`, or `"both"` for a native loop that calls NumPy.
    runs: str
    lines: list[Line]
    #: In all calls so far, if the backend measures it.
    seconds: float = 0.0


class Text(str):
    """Shows as it prints, at a prompt and in a notebook."""

    def __repr__(self) -> str:
        return str(self)


def lines_of(sites: Iterable[Site | None]) -> list[Line]:
    return sorted({(site.code.co_filename, site.line) for site in set(sites) if site})


def places(lines: Sequence[Line], most: int = 8) -> str:
    """Such as `model.py:12,14 prior.py:3`."""
    numbers: dict[str, list[str]] = {}
    for file, number in lines[:most]:
        numbers.setdefault(os.path.basename(file), []).append(str(number))
    return " ".join(f"{file}:{','.join(own)}" for file, own in numbers.items()) + ",..." * (len(lines) > most)


def source(line: Line) -> str:
    text = linecache.getline(*line).strip()
    return text if len(text) <= 70 else text[:67] + "..."


def columns(rows: Sequence[Sequence[str]], most: int, right: int = 0) -> list[str]:
    """Indented lines. The first `right` columns hold numbers."""
    widths = [max(map(len, column)) for column in zip(*rows[:most])]
    padded = [
        [c.rjust(w) if k < right else c.ljust(w) for k, (c, w) in enumerate(zip(r, widths))]
        for r in rows[:most]
    ]
    more = [f"  ... and {len(rows) - most:,} more"] * (len(rows) > most)
    return ["  " + "  ".join(row).rstrip() for row in padded] + more
