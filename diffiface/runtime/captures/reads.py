"""What a function's bytecode can read."""

from __future__ import annotations

import dis
import functools
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

_GLOBAL = "LOAD_GLOBAL", "LOAD_NAME"
_ATTRIBUTE = "LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"
_CONSTANT = "LOAD_CONST", "LOAD_SMALL_INT"

#: Stands for a use of a variable that is not a subscript by a constant.
ALL: Any = object()


class Reads(NamedTuple):
    #: For each variable, the constants that it is subscripted by, or `ALL` among them.
    globals: dict[str, list[Any]]
    cells: dict[str, list[Any]]
    #: Each with the global that it is read from, if it is.
    attributes: list[tuple[str, str | None]]
    strings: list[str]
    #: The parts of the names of the modules that it imports, and what it imports from them.
    imports: list[str]


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from _codes(constant)


@functools.lru_cache(1024)
def reads_of(code: CodeType) -> Reads:
    found = Reads({}, {}, [], [], [])
    for part in _codes(code):
        found.strings.extend(constant for constant in part.co_consts if type(constant) is str)
        steps = [step for step in dis.get_instructions(part) if step.opname != "EXTENDED_ARG"]
        for before, step, key, use in zip([steps[0], *steps], steps, steps[1:], [*steps[2:], steps[-1]]):
            if step.opname in _ATTRIBUTE:
                direct = before.opname in _GLOBAL and not step.is_jump_target
                found.attributes.append((step.argval, before.argval if direct else None))
            elif step.opname in ("IMPORT_NAME", "IMPORT_FROM"):
                found.imports.extend(step.argval.split("."))
            elif step.opname in _GLOBAL or (step.opname.endswith("DEREF") and step.opname.startswith("LOAD")):
                keys = (found.globals if step.opname in _GLOBAL else found.cells).setdefault(step.argval, [])
                subscript = use.opname == "BINARY_SUBSCR" or (use.opname, use.argrepr) == ("BINARY_OP", "[]")
                keys.append(key.argval if key.opname in _CONSTANT and subscript else ALL)
    return found
