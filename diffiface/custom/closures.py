"""Holding a function's captured values still."""

from __future__ import annotations

import dis
import functools
from contextlib import suppress
from types import CellType, CodeType, FunctionType
from typing import Any

from ..trace.callers import Owner, owner_of
from ..trace.values import is_traced


@functools.lru_cache(256)
def _rebound(code: CodeType) -> set[str]:
    """The variables that this code, or code inside it, assigns to in a closure."""
    own = {step.argval for step in dis.get_instructions(code) if step.opname == "STORE_DEREF"}
    return own.union(*[_rebound(inner) for inner in code.co_consts if type(inner) is CodeType])


def frozen(value: Any, copies: dict[int, Any] | None = None) -> Any:
    """A function with its closure as it is now. A step is called again when a loop variable has moved on."""
    if is_traced(value) and value.recording.open and not value.active:
        return value.plain("")
    if type(value) is not FunctionType or not value.__closure__:
        return value
    if owner_of(value.__globals__) is Owner.COMPILED:
        return value
    copies = {} if copies is None else copies
    if id(value) not in copies:
        shared = _rebound(value.__code__)
        cells = [
            cell if name in shared else CellType()
            for name, cell in zip(value.__code__.co_freevars, value.__closure__)
        ]
        made = FunctionType(value.__code__, value.__globals__, None, value.__defaults__, tuple(cells))
        made.__kwdefaults__, made.__dict__ = value.__kwdefaults__, value.__dict__
        copies[id(value)] = made
        for new, old in zip(cells, value.__closure__):
            if new is not old:
                with suppress(ValueError):  # an empty cell
                    new.cell_contents = frozen(old.cell_contents, copies)
    return copies[id(value)]
