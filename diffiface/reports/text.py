"""The pieces of text that reports are made of."""

from __future__ import annotations

import linecache
import os
from collections.abc import Sequence

from ..protocol.stages import Line

_MOST_PLACES = 8


class Text(str):
    """Shows as it prints, at a prompt and in a notebook."""

    def __repr__(self) -> str:
        return str(self)


def places(lines: Sequence[Line]) -> str:
    """Name some lines briefly, as in `model.py:12,14 prior.py:3`."""
    numbers: dict[str, list[str]] = {}
    for file, number in lines[:_MOST_PLACES]:
        numbers.setdefault(os.path.basename(file), []).append(str(number))
    listed = " ".join(f"{file}:{','.join(own)}" for file, own in numbers.items())
    return listed + ",..." * (len(lines) > _MOST_PLACES)


def source(line: Line) -> str:
    text = linecache.getline(*line).strip()
    return text if len(text) <= 70 else text[:67] + "..."


def columns(rows: Sequence[Sequence[str]], most: int, right: int = 0) -> list[str]:
    """Lay out at most `most` rows as an indented table. The first `right` columns are aligned right."""
    widths = [max(map(len, column)) for column in zip(*rows[:most])]
    padded = [
        [c.rjust(w) if k < right else c.ljust(w) for k, (c, w) in enumerate(zip(r, widths))]
        for r in rows[:most]
    ]
    more = [f"  ... and {len(rows) - most:,} more"] * (len(rows) > most)
    return ["  " + "  ".join(row).rstrip() for row in padded] + more
