"""The instrumented copy of a function, which the recorder runs in its place.

The copy has the function's own globals, closure and defaults, so nothing in the process has to be patched.
"""

from __future__ import annotations

import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from types import CodeType, FunctionType, ModuleType
from typing import TypeVar

from .._util import collector
from .callers import Namespace
from .expressions import OPERAND_MARK
from .rewrite import CELL_MARK, PLACEHOLDER, rewrite
from .source import COMPREHENSIONS, Source, find_source, is_class_body
from .structure import PLAN_MARK, Plan, restructure

F = TypeVar("F", bound=Callable[..., object])

#: What instrumented code calls. The package `hooks` fills it.
HOOKS = ModuleType("diffiface hooks")

_COPY = "an instrumented copy"

#: On a later Python, code without source runs as it is, and only NumPy's dispatch sees what it does.
_LAST_KNOWN_BYTECODE = 3, 15

#: By the `id` of a code object, and by whether its control flow is rewritten too: its copy, or `None` if it
#: runs as it is.
_copies: dict[tuple[int, bool], CodeType | None] = {}
#: The code objects whose source has not been found.
_sourceless: weakref.WeakSet[CodeType] = weakref.WeakSet()


def hook(function: F) -> F:
    """Offer a function to instrumented code under its own name."""
    setattr(HOOKS, function.__name__, function)
    return function


def _linked(code: CodeType, source: Source, plans: Sequence[Plan]) -> CodeType:
    """Put the hooks, the plans and the originals of nested functions among the constants."""

    def link(constant: object) -> object:
        if type(constant) is CodeType and CELL_MARK not in constant.co_varnames:
            if constant.co_name in COMPREHENSIONS:
                return _linked(constant, source, plans)
            if OPERAND_MARK in constant.co_varnames:
                return _linked(constant, source, plans).replace(
                    co_name=code.co_name, co_qualname=code.co_qualname
                )
            original = source.nested[constant]
            return (_from_bytecode(original) or original) if is_class_body(original) else original
        if type(constant) is str and constant.startswith(PLAN_MARK):
            return plans[int(constant.removeprefix(PLAN_MARK))]
        return HOOKS if type(constant) is str and constant == PLACEHOLDER else constant

    return code.replace(co_consts=tuple(map(link, code.co_consts)))


def _copy_of(code: CodeType, namespace: Namespace, with_flow: bool) -> CodeType | None:
    try:
        if code.co_name != "<module>" and (source := find_source(code, namespace)):
            plans = restructure(source) if with_flow else []
            if not with_flow:
                rewrite(source)
            return _linked(source.compile(), source, plans)
    except (RecursionError, SyntaxError):  # expressions or blocks nest more deeply than Python allows
        if with_flow:
            return instrumented_code(code, namespace)
    _sourceless.add(code)
    return _from_bytecode(code)


def has_source(code: CodeType) -> bool:
    """Tell whether code that has been instrumented has its source, or is a method that Python has written."""
    return code not in _sourceless or code.co_name.startswith("__")


def _from_bytecode(code: CodeType) -> CodeType | None:
    if sys.version_info[:2] > _LAST_KNOWN_BYTECODE:
        return None
    from .sourceless import with_hooks  # whose library is slow to import

    return with_hooks(code, HOOKS)


def instrumented_code(code: CodeType, namespace: Namespace, with_flow: bool = False) -> CodeType | None:
    """Return the instrumented copy of a code object. It is made once, and dropped with the original."""
    try:
        return _copies[id(code), with_flow]
    except KeyError:
        make = partial(_copy_of, code, namespace, with_flow)
        is_long = len(code.co_code) > collector.LONG and threading.active_count() == 1
        copy = collector.paused(make) if is_long else make()
        weakref.finalize(code, _copies.pop, (id(code), with_flow), None).atexit = False
        return _copies.setdefault((id(code), with_flow), copy)


def instrumented(function: FunctionType, with_flow: bool = False) -> FunctionType | None:
    """Return a function that does what this one does through the hooks, if one can be made."""
    code = function.__code__
    if code.co_name in COMPREHENSIONS:  # it is part of instrumented code already
        return function
    if (copy := instrumented_code(code, function.__globals__, with_flow)) is None:
        return None
    made = FunctionType(copy, function.__globals__, None, function.__defaults__, function.__closure__)
    made.__kwdefaults__, made.__module__ = function.__kwdefaults__, _COPY
    return made


def is_copy(function: object) -> bool:
    """Tell whether a function is one that `instrumented` has made."""
    return type(function) is FunctionType and (
        function.__module__ is _COPY or function.__code__.co_name in COMPREHENSIONS
    )
