"""The hooks of `rewrite.py`, put into the bytecode of code whose source cannot be found or trusted.

That is code from `exec`, `eval` and older prompts, the methods that `dataclasses` writes, and a file that has
been edited. Bytecode changes with each release of Python, so `instrument.py` names the last that is known.

Branches and loops are not rewritten here, so each branch is a guard and each loop is unrolled.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from types import CodeType, ModuleType
from typing import Any, cast

from bytecode import Bytecode, Compare, Instr
from bytecode.instr import FreeVar

from .source import COMPREHENSIONS, is_class_body

_VERSION = sys.version_info[:2]

#: The operators in the order of `BINARY_OP`'s argument. Those that work in place follow, and then `[]`.
_BINARY = "add and floordiv lshift matmul mul mod or pow rshift sub truediv xor".split()  # noqa: SIM905
_BINARY += [*[f"i{name}" for name in _BINARY], "item"]
#: The instructions that a hook replaces, with the number of their operands.
_REPLACED = {
    "BINARY_SUBSCR": ("item", 2),
    "UNARY_NEGATIVE": ("neg", 1),
    "UNARY_POSITIVE": ("pos", 1),
    "UNARY_INVERT": ("invert", 1),
}
#: The instructions whose operand passes through a hook first.
_CONSUMERS = {
    **dict.fromkeys(["GET_ITER", "UNPACK_SEQUENCE", "UNPACK_EX", "LIST_EXTEND"], "iterable"),
    **dict.fromkeys(["DICT_MERGE", "DICT_UPDATE"], "mapping"),
    **dict.fromkeys(["JUMP_IF_TRUE_OR_POP", "JUMP_IF_FALSE_OR_POP"], "used"),
    **dict.fromkeys(["TO_BOOL", "UNARY_NOT"], "truth"),
    **{
        f"POP_JUMP_{way}IF_{value}": "truth"
        for way in ("", "FORWARD_", "BACKWARD_")
        for value in ("TRUE", "FALSE")
    },
    **dict.fromkeys(["FORMAT_SIMPLE", "CONVERT_VALUE"], "shown"),
    "BEFORE_WITH": "entered",
    **dict.fromkeys(["MATCH_SEQUENCE", "MATCH_MAPPING"], "matched"),
}
_VARIABLES = {
    "LOAD_GLOBAL": "read_global",
    "LOAD_NAME": "read_global",
    "STORE_GLOBAL": "save_global write_global",
    "LOAD_DEREF": "read_cell",
    "STORE_DEREF": "save_cell write_cell",
}
_LOAD_CELL = "LOAD_CLOSURE" if _VERSION < (3, 13) else "LOAD_FAST"


def _end(step: Instr) -> tuple[int, int]:
    return (step.location.end_lineno or 0, step.location.end_col_offset or 0) if step.location else (0, 0)


def _is_implicit(call: Instr, previous: Instr) -> bool:
    """Tell whether a call without arguments starts a comprehension or applies a decorator.

    Before Python 3.13, those have their one argument where other calls have the callee. A decorator stands
    before what it is applied to, while the brackets of a real call stand after it.
    """
    may_decorate = previous.name in ("MAKE_FUNCTION", "CALL")
    return previous.name == "GET_ITER" or (may_decorate and _end(call) <= _end(previous))


class _Rewriter:
    def __init__(self, hooks: ModuleType) -> None:
        self.hooks, self.previous = hooks, Instr("NOP")

    def apply(self, hook: str, count: int) -> Iterator[Instr]:
        """Replace the top `count` values of the stack by what a hook makes of them."""
        yield Instr("LOAD_CONST", getattr(self.hooks, hook))
        yield from [Instr("SWAP", depth) for depth in range(count + 1, 1, -1)]
        if _VERSION == (3, 11):
            yield Instr("PRECALL", count - 1)
        yield Instr("CALL", count - 1)  # as a method of the first value

    def at_depth(self, depth: int, hook: str) -> Iterator[Instr]:
        swap = [Instr("SWAP", depth)] if depth > 1 else []
        yield from (*swap, *self.apply(hook, 1), *[step.copy() for step in swap])

    def load(self, hook: str, count: int, name: str, is_method: bool) -> Iterator[Instr]:
        yield from (Instr("LOAD_CONST", name), *self.apply(hook, count + 1))
        if is_method:
            yield from [Instr("PUSH_NULL"), Instr("SWAP", 2)] if _VERSION < (3, 13) else [Instr("PUSH_NULL")]

    def callee(self, step: Instr, count: int) -> Iterator[Instr]:
        """Replace the function that the call with `count` values above it is about to call."""
        if _VERSION >= (3, 13):
            yield from self.at_depth(count + 2, "callee")
        elif count or not _is_implicit(step, self.previous):
            yield from self.at_depth(count + 1, "callee")
        yield step

    def rewritten(self, step: Instr) -> Iterator[Instr]:
        """Yield the instructions that take the place of one that starts no call."""
        op = step.name
        arg: Any = step.arg  # whose type goes with `op`
        has_flags = type(arg) is tuple and op != "LOAD_CONST" and arg
        flags, name = (arg[:-1], arg[-1]) if has_flags else ((), arg)
        if op == "BINARY_OP":
            yield from self.apply(_BINARY[int(arg)], 2)
        elif op in _REPLACED:
            yield from self.apply(*_REPLACED[op])
        elif op == "COMPARE_OP":
            yield from self.apply(Compare(arg).name[:2].lower(), 2)
            yield from self.apply("truth", 1) if Compare(arg).name.endswith("CAST") else ()
        elif op in ("IS_OP", "CONTAINS_OP"):
            yield from self.apply((("is", "is_not") if op == "IS_OP" else ("in", "not_in"))[int(arg)], 2)
        elif op in ("BINARY_SLICE", "STORE_SLICE"):
            yield Instr("BUILD_SLICE", 2)
            yield from (
                self.apply("item", 2) if op == "BINARY_SLICE" else self.rewritten(Instr("STORE_SUBSCR"))
            )
        elif op in ("STORE_SUBSCR", "DELETE_SUBSCR"):
            yield from (*self.at_depth(2, "items"), step)
        elif op == "MATCH_CLASS":
            yield from (*self.at_depth(3, "matched"), step)
        elif op in ("FORMAT_VALUE", "FORMAT_WITH_SPEC"):
            has_spec = op == "FORMAT_WITH_SPEC" or arg & 4
            yield from (*self.at_depth(2 if has_spec else 1, "shown"), step)
        elif op == "STORE_ATTR":
            yield from (*self.apply("attributes", 1), Instr("LOAD_CONST", name), Instr("STORE_SUBSCR"))
        elif op in ("LOAD_ATTR", "LOAD_METHOD"):
            yield from self.load("attribute", 1, name, op == "LOAD_METHOD" or any(flags))
        elif op == "LOAD_SUPER_ATTR":
            yield from self.load("inherited", 3, name, arg[0])
        elif op in _CONSUMERS:
            yield from (*self.apply(_CONSUMERS[op], 1), step)
        elif op in _VARIABLES and (isinstance(name, str | FreeVar)):
            for hook in _VARIABLES[op].split():
                yield Instr(_LOAD_CELL, name) if isinstance(name, FreeVar) else Instr("LOAD_CONST", name)
                yield from (*self.apply(hook, 1), Instr("POP_TOP"))
            yield step
        elif (
            op == "LOAD_CONST"
            and type(arg) is CodeType
            and (arg.co_name in COMPREHENSIONS or is_class_body(arg))
        ):
            yield Instr(op, with_hooks(arg, self.hooks))
        else:
            yield step


def _values_above_callee(step: Instr) -> int | None:
    """Return how many values a call has on the stack besides its function, if the instruction starts one."""
    if step.name == "CALL_FUNCTION_EX":
        return 2 if _VERSION >= (3, 14) else 1 + (cast(int, step.arg) & 1)
    is_call = step.name in ("PRECALL", "CALL_KW") or (step.name == "CALL" and _VERSION > (3, 11))
    return cast(int, step.arg) + (step.name == "CALL_KW") if is_call else None


def with_hooks(code: CodeType, hooks: ModuleType) -> CodeType:
    """Return a copy of the code whose calls, loads, stores and operators go through the hooks."""
    program, rewriter = Bytecode.from_code(code), _Rewriter(hooks)
    steps: list[Any] = []  # instructions, labels and the marks of `try` blocks
    names: list[Instr] = []
    for step in program:
        if not isinstance(step, Instr):
            steps.append(step)
        elif step.name == "KW_NAMES":  # which must stand right before its own call
            names = [step]
        else:
            count = _values_above_callee(step)
            *added, last = rewriter.rewritten(step) if count is None else rewriter.callee(step, count)
            for new in (*added, last):
                new.location = step.location
            steps += [*added, *names, last]
            names, rewriter.previous = [], step
    program[:] = steps
    return program.to_code()
