"""Traced values as text: printing one costs no guard, while any other use of the text needs one."""

from __future__ import annotations

import dis
import functools
import re
from collections.abc import Callable
from types import CodeType
from typing import Any

_PRINTS = {"print", "debug", "info", "warn", "warning"}


class Text(str):
    """A printed tracer. Printing costs no guard, so reading the number back must."""

    #: Called before the number is read back.
    on_read: Callable[[], object]
    #: The traced number that the text consists of, if it has all the digits of that.
    number: object = None

    def __float__(self) -> float:
        self.on_read()
        return float(self.encode())

    def __reduce__(self) -> Any:
        return str, (self.encode().decode(),)


def keeps_all_digits(spec: str) -> bool:
    """Tell whether a format rounds a float, or one of about the size of 1, no more than its last bit does."""
    found = re.fullmatch(r"[+ ]?\d*(?:\.(\d+)([eEfFgG]?))?", spec)
    return bool(found and (not found[1] or int(found[1]) >= (16 if found[2] in ("e", "E", "f", "F") else 17)))


@functools.lru_cache(256)
def printing_lines(code: CodeType) -> set[int]:
    """Return the lines of the calls that print, log or warn."""
    steps = [(step.argval, step.positions) for step in dis.get_instructions(code) if step.positions]
    starts = {at.lineno for name, at in steps if at and type(name) is str and name in _PRINTS}
    spans = [(at.lineno, at.end_lineno) for _, at in steps if at and at.lineno in starts]
    return {line for first, last in spans if first and last for line in range(first, last + 1)}


@functools.lru_cache(256)
def prints_with_percent(code: CodeType) -> set[int]:
    """Where `"%f" % y` may stand, in code that does not read numbers back from text."""
    steps = () if {"float", "eval"} & set(code.co_names) else dis.get_instructions(code)
    return {step.offset for step in steps if step.opname == "BINARY_OP" and step.argrepr == "%"}
