"""The parts in which a backend runs an operator, and the lines of code that each comes from."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from ..ir.core import Site

#: A file and a line in it.
Line = tuple[str, int]


@dataclass
class Stage:
    """One step of a compiled operator, as `explain` and `profile` list it."""

    what: str
    #: `"native"`, `"NumPy"`, or `"both"` for a native loop that calls NumPy.
    runs: str
    lines: list[Line]
    #: In all calls so far, if the backend measures it.
    seconds: float = 0.0


def lines_of(sites: Iterable[Site | None]) -> list[Line]:
    return sorted({(site.code.co_filename, site.line) for site in set(sites) if site})
