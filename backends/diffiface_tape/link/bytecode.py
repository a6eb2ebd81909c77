"""An interpreter in machine code, for more tiny kernels than LLVM could compile in good time.

An instruction is five int32: its operation, the register that it sets or stores, and three operands. Those
of a load or a store are a place in the table of base addresses and an offset. The operations are the kernels'
own, so they round alike.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, Protocol

import numpy as np

from diffiface.ir.core import DType

from ..emit.assembly import Builder, Module, Value, type_of
from ..emit.scalar_ops import compute
from ..kernels import Buffer, Expr, Kernel, Store, View
from .cpython import Objects

_NAME = "interpret"
_WINDOW = 2**30  # bytes that the offsets from one base address span

Operation = tuple[str, DType, tuple[DType, ...]]


class Caller(Protocol):
    """What the interpreter needs of the code that calls it."""

    builder: Builder
    objects: Objects
    scratch: str

    def address(self, buffer: Buffer) -> str: ...

    def table(self, addresses: Sequence[str]) -> str: ...


class _Script:
    def __init__(self, operations: dict[Operation, int]) -> None:
        self.operations = operations
        self.code: list[int] = []
        self.bases: dict[tuple[Buffer | None, int], int] = {}
        self.constants: dict[bytes, int] = {}
        self.pool = Buffer(np.dtype(np.uint8), 0, "constant")
        self.registers = self.most_registers = 0

    def _do(self, operation: Operation, *operands: int, register: int | None = None) -> int:
        if register is None:
            register, self.registers = self.registers, self.registers + 1
        number = self.operations.setdefault(operation, len(self.operations))
        self.code += (number, register, *operands, 0, 0)[:5]
        return register

    def _place(self, view: View, point: Sequence[int]) -> tuple[int, int]:
        buffer = view.buffer
        offset = (view.offset + sum(map(int.__mul__, view.strides, point))) * buffer.dtype.itemsize
        scratch = buffer.home == "scratch"
        window, offset = divmod(offset + buffer.place * scratch, _WINDOW)
        return self.bases.setdefault((None if scratch else buffer, window), len(self.bases)), offset

    def _value(self, kernel: Kernel, expr: Expr, point: tuple[int, ...], known: dict[Hashable, int]) -> int:
        while expr.op == "inside" or (expr.op == "load" and expr.data in kernel.computed):
            if expr.op == "load":
                expr = kernel.computed[expr.data]
            else:
                expr = expr.args[not all(start <= point[axis] < stop for axis, start, stop in expr.data)]
        key = expr, *[point[k] for k in expr.axes]
        if key not in known:
            if expr.op == "constant":
                slot = self.constants.setdefault(expr.data.tobytes().ljust(8, b"\0"), len(self.constants))
                known[key] = self._do(
                    ("load", expr.dtype, ()), *self._place(View(self.pool, 8 * slot, ()), ())
                )
            elif expr.op == "load":
                known[key] = self._do(("load", expr.dtype, ()), *self._place(expr.data, point))
            else:
                operands = [self._value(kernel, a, point, known) for a in expr.args]
                known[key] = self._do((expr.op, expr.dtype, tuple([a.dtype for a in expr.args])), *operands)
        return known[key]

    def _store(self, kernel: Kernel, store: Store, known: dict[Hashable, int]) -> None:
        dtype = store.value.dtype
        join = store.combine or "", dtype, (dtype, dtype)
        totals: dict[Hashable, int] = {}
        written: dict[tuple[int, int], int] = {}
        for point in np.ndindex(store.extent) if store.extent else [()]:
            value, place = self._value(kernel, store.value, point, known), self._place(store.target, point)
            if store.updates:
                value = self._do(join, self._do(("load", dtype, ()), *place), value)
            elif store.combine:
                line = tuple([i for k, i in enumerate(point) if k not in store.reduced])
                value = totals[line] = self._do(join, totals[line], value) if line in totals else value
            written[place] = value
        for place, value in written.items():
            self._do(("store", dtype, ()), *place, register=value)

    def add(self, kernel: Kernel) -> None:
        known: dict[Hashable, int] = {}
        self.registers = 0
        for store in kernel.stores:
            self._store(kernel, store, known)
        self.most_registers = max(self.most_registers, self.registers)


class Interpreter:
    def __init__(self, module: Module) -> None:
        self.module = module
        self.operations: dict[Operation, int] = {}
        module.own.add(_NAME)

    def run(self, kernels: Sequence[Kernel], driver: Caller) -> None:
        """Emit the call that runs these kernels."""
        script = _Script(self.operations)
        for kernel in kernels:
            script.add(kernel)
        script.pool.owner = np.frombuffer(b"".join(script.constants) or bytes(8), np.uint8).copy()
        script.pool.place = script.pool.owner.ctypes.data
        code = np.array(script.code, np.int32)
        bases = [
            driver.objects.at(driver.address(buffer) if buffer else driver.scratch, window * _WINDOW)
            for buffer, window in script.bases
        ]
        start = driver.address(Buffer(code.dtype, code.size, "constant", code.ctypes.data, code))
        arguments = (
            f"ptr {start}",
            f"i64 {code.size}",
            f"ptr {driver.table(bases)}",
            f"i64 {script.most_registers}",
        )
        driver.builder.call("void", _NAME, *arguments)

    def finish(self) -> None:
        """Define the function, with the operations that have been used."""
        if not self.operations:
            return
        builder = Builder(self.module)
        registers = builder.variable("i64, i64 %registers")

        def field(k: int) -> str:
            at = builder.get(f"getelementptr i32, ptr {instruction}, i64 {k}")
            return builder.get(f"zext i32 {builder.get(f'load i32, ptr {at}')} to i64")

        def register(k: int) -> str:
            return builder.get(f"getelementptr i64, ptr {registers}, i64 {field(k)}")

        def memory() -> str:
            base = builder.get(
                f"load ptr, ptr {builder.get(f'getelementptr ptr, ptr %bases, i64 {field(2)}')}"
            )
            return builder.get(f"getelementptr i8, ptr {base}, i64 {field(3)}")

        with builder.loop(0, "%length", 5) as index:
            instruction = builder.get(f"getelementptr i32, ptr %code, i64 {index}")
            cases = " ".join(f"i64 {k}, label %case{k}" for k in self.operations.values())
            builder.do(f"switch i64 {field(0)}, label %next [{cases}]")
            for (name, dtype, operands), k in self.operations.items():
                builder.begin(f"case{k}")
                with builder.scope():
                    if name == "store":
                        _write(_read(builder, dtype, register(1)), memory())
                    elif name == "load":
                        _write(_read(builder, dtype, memory()), register(1))
                    else:
                        values = [_read(builder, own, register(j)) for j, own in enumerate(operands, 2)]
                        _write(compute(name, dtype, *values), register(1))
                builder.do("br label %next")
            builder.begin("next")
        builder.do("ret void")
        signature = "ptr noalias %code, i64 %length, ptr noalias %bases, i64 %registers"
        self.module.define(signature, builder.body(), "noinline", name=_NAME)


def _read(builder: Builder, dtype: Any, address: str) -> Value:
    element = "i8" if dtype.kind == "b" else type_of(dtype)
    value = Value(builder, element, 1, builder.get(f"load {element}, ptr {address}"))
    return value.compare("ne", 0) if element == "i8" else value


def _write(value: Value, address: str) -> None:
    value.builder.do(
        f"store {value.convert('zext', 'i8') if value.element == 'i1' else value}, ptr {address}"
    )
