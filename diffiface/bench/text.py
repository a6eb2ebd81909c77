"""Users' text made safe to show and to share, and numbers made easy to read."""

from __future__ import annotations

import os
import re
import socket
import sys
from collections.abc import Container

#: The folders of an absolute path. A slash after a word or a bracket is a division.
_FOLDERS = re.compile(r"""(?<![\w)\]])(?:[A-Za-z]:|~|\.\.?)?[/\\]+(?:[^\s/\\'"]+[/\\]+)*(?=[^\s/\\])""")


def printable(text: str) -> str:
    """On one line, with control characters spelled out, so that no terminal obeys them."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def anonymous(text: str) -> str:
    """Without the host's name, and with only the last part of each path."""
    known = {os.path.expanduser("~"), os.getcwd(), *map(str, sys.path)}
    for folder in sorted(known, key=len, reverse=True):  # these may hold spaces, or end in the user's name
        if os.path.isabs(folder) and os.path.basename(folder):
            text = re.sub(rf"(?<![\w/]){re.escape(folder)}(?![\w.-])", "~", text)
    return re.sub(rf"\b{re.escape(socket.gethostname() or 'localhost')}\b", "<host>", _FOLDERS.sub("", text))


def described(error: BaseException) -> str:
    message = " ".join(str(error).split())
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def unused(name: str, taken: Container[str]) -> str:
    """`name`, or else `name (2)`, and so on."""
    found, count = name, 1
    while found in taken:
        count += 1
        found = f"{name} ({count})"
    return found


def number(value: float) -> str:
    """With three digits, or all those before the point."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:.1f}" if value >= 9.995 else f"{value:.2f}"


def counted(count: int | None) -> str:
    return "" if count is None else f"{count:,}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    unit, scale = next(
        ((u, s) for u, s in (("ns", 1e9), ("µs", 1e6), ("ms", 1e3)) if seconds * s < 999.5), ("s", 1)
    )
    return f"{number(seconds * scale)} {unit}"


def megabytes(size: int | None) -> str:
    return "" if size is None else "<1 MB" if size < 1e6 else f"{size / 1e6:,.0f} MB"
