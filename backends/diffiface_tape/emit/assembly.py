"""Writing LLVM IR as text. Only numbers and names of our own go into it, never a user's string."""

from __future__ import annotations

import struct
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from diffiface.ir.core import DType

from ..host import Target

_TYPES = {"f8": "double", "f4": "float", "i8": "i64", "i4": "i32", "b1": "i1"}
_SUFFIXES = {"double": "f64", "float": "f32"}


def type_of(dtype: DType) -> str:
    return _TYPES[dtype.str[1:]]


def vector(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


def literal(element: str, number: Any) -> str:
    if element == "i1":
        return "true" if number else "false"
    if element[0] == "i":
        return str(int(number))
    if element == "float":
        (number,) = struct.unpack("f", struct.pack("f", number))
    return "0x" + struct.pack(">d", number).hex()


class Module:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.declarations: dict[str, None] = {}
        self.definitions: dict[str, str] = {}
        self.own: set[str] = set()  # the functions that it defines, or is going to

    def define(
        self, signature: str, body: Sequence[str], attributes: str = "", returns: str = "void", name: str = ""
    ) -> str:
        """Add a function unless it is there already, and return its name."""
        text = f"{returns} @NAME({signature}) {attributes} #0 {{\n" + "\n".join(body) + "\n}"
        name = self.definitions.setdefault(text, name or f"f{len(self.definitions)}")
        self.own.add(name)
        return name

    def text(self, exported: Sequence[str]) -> str:
        functions = [
            f"define {'' if name in exported else 'internal '}{text.replace('@NAME', '@' + name, 1)}"
            for text, name in self.definitions.items()
        ]
        width = 8 * self.target.vector_bytes
        widths = f'"prefer-vector-width"="{width}" "min-legal-vector-width"="{width}"'
        attributes = f"attributes #0 = {{ nounwind {widths} }}"
        return "\n".join(
            [*self.declarations, *functions, attributes, '!0 = !{!"branch_weights", i32 1, i32 4000}']
        )


class Builder:
    """The body of one function."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.lines: list[str] = []
        self.variables: list[str] = []
        self.block = "entry"
        #: Values that have been computed in code that every later line passes through.
        self.known: dict[Hashable, Any] = {}
        self._count = 0

    def name(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def body(self) -> list[str]:
        return ["entry:", *self.variables, *self.lines]

    def do(self, instruction: str) -> None:
        self.lines.append(instruction)

    def get(self, instruction: str) -> str:
        name = "%" + self.name()
        self.lines.append(f"{name} = {instruction}")
        return name

    def pure(self, instruction: str) -> str:
        if instruction not in self.known:
            self.known[instruction] = self.get(instruction)
        return str(self.known[instruction])

    def variable(self, kind: str) -> str:
        name = "%" + self.name()
        self.variables.append(f"{name} = alloca {kind}")
        return name

    def call(self, returns: str, function: str, *args: str, pure: bool = False) -> str:
        """Each argument is a type and a value. An outside function is declared on the way."""
        if function not in self.module.own:
            kinds = [arg[: arg.index(">") + 1] if arg[0] == "<" else arg.split()[0] for arg in args]
            self.module.declarations[f"declare {returns} @{function}({', '.join(kinds)})"] = None
        instruction = f"call {returns} @{function}({', '.join(args)})"
        if returns == "void":
            self.do(instruction)
            return ""
        return self.pure(instruction) if pure else self.get(instruction)

    def begin(self, block: str) -> None:
        self.do(f"{block}:")
        self.block = block

    @contextmanager
    def scope(self) -> Iterator[None]:
        outer, self.known = self.known, dict(self.known)
        yield
        self.known = outer

    @contextmanager
    def loop(self, start: int | str, stop: int | str, step: int) -> Iterator[str]:
        """Yields the index. The body runs at least once, and `step` must lead exactly to `stop`."""
        before, head, after = self.block, self.name(), self.name()
        index, following = "%" + self.name(), "%" + self.name()
        self.do(f"br label %{head}")
        self.begin(head)
        phi = len(self.lines)
        self.do("")
        with self.scope():
            yield index
        self.lines[phi] = f"{index} = phi i64 [{start}, %{before}], [{following}, %{self.block}]"
        self.do(f"{following} = add nsw i64 {index}, {step}")
        self.do(f"br i1 {self.get(f'icmp eq i64 {following}, {stop}')}, label %{after}, label %{head}")
        self.begin(after)

    @contextmanager
    def rarely(self, condition: str, *, falls_through: bool = True) -> Iterator[None]:
        """The body runs if the condition holds, which it seldom does."""
        body, after = self.name(), self.name()
        self.do(f"br i1 {condition}, label %{body}, label %{after}, !prof !0")
        self.begin(body)
        with self.scope():
            yield
        if falls_through:
            self.do(f"br label %{after}")
        self.begin(after)

    def constant(self, element: str, lanes: int, number: Any) -> Value:
        text = literal(element, number)
        return Value(self, element, lanes, text if lanes == 1 else f"splat ({element} {text})")

    def constants(self, element: str, numbers: Sequence[Any]) -> Value:
        texts = [literal(element, number) for number in numbers]
        text = texts[0] if len(texts) == 1 else "<" + ", ".join(f"{element} {t}" for t in texts) + ">"
        return Value(self, element, len(texts), text)


class Value:
    """A scalar or a vector in a register. Arithmetic follows IEEE 754, with no licence to contract."""

    def __init__(self, builder: Builder, element: str, lanes: int, name: str) -> None:
        self.builder, self.element, self.lanes, self.name = builder, element, lanes, name
        self.kind = vector(element, lanes)
        self.is_float = element in _SUFFIXES

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"

    @property
    def suffix(self) -> str:
        """The type, as the names of intrinsics spell it."""
        return ("" if self.lanes == 1 else f"v{self.lanes}") + _SUFFIXES.get(self.element, self.element)

    def like(self, other: Value | float) -> Value:
        return other if isinstance(other, Value) else self.builder.constant(self.element, self.lanes, other)

    def result(self, instruction: str, element: str | None = None, lanes: int | None = None) -> Value:
        return Value(
            self.builder, element or self.element, lanes or self.lanes, self.builder.pure(instruction)
        )

    def binary(self, operation: str, other: Value | float) -> Value:
        return self.result(f"{operation} {self}, {self.like(other).name}")

    def intrinsic(self, name: str, *others: Value | float) -> Value:
        args = [str(value) for value in (self, *map(self.like, others))]
        found = self.builder.call(self.kind, f"llvm.{name}.{self.suffix}", *args, pure=True)
        return Value(self.builder, self.element, self.lanes, found)

    def convert(self, how: str, element: str) -> Value:
        return self.result(f"{how} {self} to {vector(element, self.lanes)}", element)

    def compare(self, how: str, other: Value | float) -> Value:
        return self.result(
            f"{'fcmp' if self.is_float else 'icmp'} {how} {self}, {self.like(other).name}", "i1"
        )

    def select(self, a: Value | float, b: Value | float) -> Value:
        like = a if isinstance(a, Value) else b
        assert isinstance(like, Value)
        return like.result(f"select {self}, {like.like(a)}, {like.like(b)}")

    def fma(self, factor: Value | float, term: Value | float) -> Value:
        """`self * factor + term`, rounded once if the processor can."""
        if self.is_float and self.builder.module.target.has_fma:
            return self.intrinsic("fma", factor, term)
        return self * factor + term

    def lane(self, k: int) -> Value:
        return self if self.lanes == 1 else self.result(f"extractelement {self}, i32 {k}", lanes=1)

    def with_lane(self, k: int, scalar: Value) -> Value:
        return scalar if self.lanes == 1 else self.result(f"insertelement {self}, {scalar}, i32 {k}")

    def shuffle(self, lanes: Sequence[int]) -> Value:
        if len(lanes) == 1:
            return self.lane(lanes[0])
        order = self.builder.constants("i32", lanes)
        return self.result(f"shufflevector {self}, {self.kind} poison, {order}", lanes=len(lanes))

    def splat(self, lanes: int) -> Value:
        return self.builder.constant(self.element, lanes, 0).with_lane(0, self).shuffle([0] * lanes)

    def __add__(self, other: Value | float) -> Value:
        return self.binary("fadd" if self.is_float else "or" if self.element == "i1" else "add", other)

    def __sub__(self, other: Value | float) -> Value:
        return self.binary("fsub" if self.is_float else "sub", other)

    def __mul__(self, other: Value | float) -> Value:
        return self.binary("fmul" if self.is_float else "mul", other)

    def __truediv__(self, other: Value | float) -> Value:
        return self.binary("fdiv", other)

    def __neg__(self) -> Value:
        return self.result(f"fneg {self}") if self.is_float else self.like(0) - self

    def __lt__(self, other: Value | float) -> Value:
        return self.compare("olt" if self.is_float else "ult" if self.element == "i1" else "slt", other)

    def __gt__(self, other: Value | float) -> Value:
        return self.like(other) < self

    def equals(self, other: Value | float) -> Value:
        return self.compare("oeq" if self.is_float else "eq", other)

    def __and__(self, other: Value | int) -> Value:
        return self.binary("and", other)

    def __or__(self, other: Value | int) -> Value:
        return self.binary("or", other)

    def __xor__(self, other: Value | int) -> Value:
        return self.binary("xor", other)

    def __lshift__(self, bits: int) -> Value:
        return self.binary("shl", bits)

    def __rshift__(self, bits: int) -> Value:
        return self.binary("ashr", bits)
