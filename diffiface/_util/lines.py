"""The text that a code object was compiled from, as far as Python still has it."""

from __future__ import annotations

import linecache
from types import CodeType


def lines_of(code: CodeType, namespace: dict[str, object] | None = None) -> list[str]:
    """Return the lines of a file, a notebook's cell or a doctest's example, or none."""
    try:
        return linecache.getlines(code.co_filename, namespace)
    except IndexError:  # doctest looks the examples of an earlier test of the same name up in the current one
        return []
