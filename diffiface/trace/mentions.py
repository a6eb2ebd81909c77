"""What a function's bytecode mentions, for one that runs without being followed and so leaves no log."""

from __future__ import annotations

import dis
import functools
import inspect
from collections.abc import Iterator, Sequence
from types import CodeType, FunctionType, MemberDescriptorType
from typing import Any, NamedTuple

from .callers import Owner, owner_of, owner_of_value

_GLOBAL = "LOAD_GLOBAL", "LOAD_NAME"
_ATTRIBUTE = "LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"
_CONSTANT = "LOAD_CONST", "LOAD_SMALL_INT"

#: Stands for a use of a variable that is not a subscript by a constant.
ALL: Any = object()


class Mentions(NamedTuple):
    #: For each variable, the constants that it is subscripted by, or `ALL` among them.
    globals: dict[str, list[Any]]
    cells: dict[str, list[Any]]
    #: Each with the global that it is read from, if it is.
    attributes: list[tuple[str, str | None]]
    #: The parts of the names of the modules that it imports, and what it imports from them.
    imports: list[str]


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from _codes(constant)


@functools.lru_cache(1024)
def mentions_of(code: CodeType) -> Mentions:
    found = Mentions({}, {}, [], [])
    for part in _codes(code):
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


def parts_named_by(function: FunctionType, given: Sequence[object]) -> list[object]:
    """Return what a function may read of its arguments: of the user's objects, only the mentioned attributes.

    The user's methods and functions that it mentions count too, and are among the parts.
    """
    objects = [value for value in given if owner_of_value(value) in (Owner.USER, Owner.PACKAGE)]
    parts = [value for value in given if not any(value is other for other in objects)]
    functions = [function]
    for reader in functions:
        mentions = mentions_of(reader.__code__)
        found = [_attribute(holder, name) for holder in objects for name, _ in mentions.attributes]
        parts += found
        for part in *found, *map(reader.__globals__.get, mentions.globals):
            if (
                type(part) is FunctionType
                and part not in functions
                and owner_of(part.__globals__) is Owner.USER
            ):
                functions.append(part)
    return [*parts, *functions]


def _attribute(holder: object, name: str) -> object:
    """Return the value of an attribute or, if that is computed, the function behind it. No code is run."""
    found = inspect.getattr_static(holder, name, None)
    if type(found) is MemberDescriptorType:
        return getattr(holder, name, None)
    if not hasattr(type(found), "__get__") or type(found) is FunctionType:
        return found
    inner = [getattr(found, part, None) for part in ("fget", "func", "__wrapped__")]
    return next(filter(None, inner), holder)  # an unknown descriptor may read all of it
