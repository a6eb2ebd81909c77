"""Traced values as text. Printing one is free, and any other use of the text is guarded or checked."""

from __future__ import annotations

import dis
import functools
import re
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any, Protocol

from .recording import Recording

_PRINTS = {"print", "debug", "info", "warn", "warning"}


class Printed(Protocol):
    """What text needs of a value that it shows. `tracer.py` has the class."""

    @property
    def recording(self) -> Recording: ...

    @property
    def active(self) -> bool: ...

    @property
    def value(self) -> object: ...

    def plain(self, what: str) -> object: ...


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


def text_of(tracers: Sequence[Printed], printed: str, spec: str | None) -> Text:
    """Return the text that these values were put into. `spec` is the format if it shows only one.

    Text that is made of args may name a file or an entry of a table, so they are guarded unless it is only
    for people. Reading a rounded number back from it is guarded or refused.
    """

    def guard(which: Sequence[Printed]) -> None:
        for tracer in which:
            if tracer.recording.open:
                tracer.plain("reads a traced value back from text")

    caller = tracers[0].recording.caller()
    if caller.f_lineno not in printing_lines(caller.f_code):
        guard([tracer for tracer in tracers if not tracer.active])
    if any(tracer.active for tracer in tracers):
        note_text(tracers[0].recording)
    text = Text(printed)
    text.on_read = functools.partial(guard, tracers)
    if spec is not None and isinstance(tracers[0].value, float) and keeps_all_digits(spec):
        text.number = tracers[0]
    return text


def note_text(recording: Recording) -> None:
    """Note that a value with a derivative is put into text, unless that is only shown to people."""
    if recording.open and not recording.text_site:
        caller = recording.caller()
        if caller.f_lineno not in printing_lines(caller.f_code) or _prints_to_files(caller.f_code):
            recording.text_site = recording.site()


def _prints_to_files(code: CodeType) -> bool:
    """Tell whether any call in the code has the keyword `file`."""
    return any(type(names) is tuple and "file" in names for names in code.co_consts)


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
