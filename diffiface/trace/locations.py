"""The words in which an error says where in the user's code it has happened."""

from __future__ import annotations

import re
from collections.abc import Sequence
from types import FrameType

from .callers import OURS, is_library

_PROMPTS = "<stdin", "<python-input", "<ipython-input", "<doctest"
_INNER = re.compile(r"<|\b_(?!_)\w*$")  # the name of a nested or a private function


def describe(lines: Sequence[tuple[FrameType, int]]) -> str:
    """Name the user's line, and the line inside a package that it led to. The stack comes innermost first."""
    lines = [(frame, line) for frame, line in lines if not frame.f_code.co_filename.startswith(OURS)]
    places = [f"{frame.f_code.co_filename}:{line}" for frame, line in lines]
    own = [k for k, (frame, _) in enumerate(lines) if _is_users(frame.f_code.co_filename)]
    depth = own[0] if own else len(lines) - 1
    if depth <= 0:
        return places[0] if places else "The function"
    # The callee is the outermost function that has a public name, and so not a decorator's wrapper.
    inside = [frame for frame, _ in lines[:depth] if is_library(frame.f_code.co_filename)] or [lines[0][0]]
    entry = ([frame for frame in inside if not _INNER.search(frame.f_code.co_qualname)] or inside)[-1]
    return f"{places[depth]} calls {_public_name(entry)}, which at {places[0]}"


def _public_name(frame: FrameType) -> str:
    """Return the name of a running function, under the module that it or its class claims to be in."""
    name, namespace = frame.f_code.co_qualname, frame.f_globals
    module = getattr(namespace.get(name.partition(".")[0]), "__module__", None) or namespace.get(
        "__name__", ""
    )
    return f"{str(module).partition('._')[0]}.{name}".lstrip(".")


def _is_users(filename: str) -> bool:
    """Tell whether the user could look a line up, which for text from `exec` they cannot."""
    is_generated = filename.startswith("<") and not filename.startswith(_PROMPTS)
    return not (is_library(filename) or is_generated)
