"""The code that runs the steps in turn."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from ..emit.assembly import Builder
from ..emit.kernel import Function, emit
from ..emit.loops import Nest
from ..kernels import Buffer, Call, Kernel, Repeat, Step, leaves
from . import threads
from .bytecode import Interpreter
from .cpython import Objects

_WORTH_RELEASING = 20_000  # cycles. Handing the GIL over and back costs more than a shorter run takes.


def _cycles(step: Step) -> float:
    if isinstance(step, Repeat):
        return len(step.turns) * sum(map(_cycles, step.body))
    return 0 if isinstance(step, Call) else step.nest.cycles if step.nest else 20 * len(step.stores)


def _needs_python(step: Step) -> bool:
    return any(isinstance(leaf, Call) for leaf in leaves([step]))


class Driver:
    def __init__(
        self,
        objects: Objects,
        addresses: dict[Buffer, str],
        scratch: str,
        call: Callable[[Sequence[Call]], None],
        threads: int,
    ) -> None:
        self.objects, self.builder, self.module = objects, objects.builder, objects.builder.module
        self.addresses, self.scratch, self.call, self.threads = addresses, scratch, call, threads
        self.interpreter = Interpreter(self.module)

    def address(self, buffer: Buffer, entry: int = 0) -> str:
        offset = entry * buffer.dtype.itemsize
        if buffer.home == "constant":
            self.objects.reference(buffer.owner)
            return f"inttoptr (i64 {buffer.place + offset} to ptr)"
        if buffer.home == "scratch":
            return self.objects.at(self.scratch, buffer.place + offset)
        if buffer.home == "local" and buffer not in self.addresses:
            self.addresses[buffer] = self.builder.variable(f"[{buffer.nbytes} x i8], align 64")
        return self.objects.at(self.addresses[buffer], offset)

    def run_all(self, groups: Sequence[list[Step]], after_each: Callable[[], None]) -> None:
        for steps in groups:
            self._run(steps, holds_gil=True)
            after_each()
        self.interpreter.finish()

    def _run(self, steps: list[Step], holds_gil: bool) -> None:
        for in_python, group in itertools.groupby(steps, _needs_python):
            stretch = list(group)
            release = holds_gil and not in_python and sum(map(_cycles, stretch)) >= _WORTH_RELEASING
            state = self.builder.call("ptr", "PyEval_SaveThread") if release else None
            for kind, alike in itertools.groupby(stretch, lambda s: (type(s), getattr(s, "nest", 1) is None)):
                run: list[Any] = list(alike)
                if kind[0] is Call:
                    self.call(run)
                elif kind[1]:
                    self.interpreter.run(run, self)
                else:
                    for step in run:
                        self._repeat(step, in_python) if kind[0] is Repeat else self._kernel(step)
            if state:
                self.builder.call("void", "PyEval_RestoreThread", f"ptr {state}")

    def _repeat(self, loop: Repeat, holds_gil: bool) -> None:
        builder = self.builder
        self._run(loop.before, holds_gil)
        with builder.loop(loop.turns.start, loop.turns.stop, loop.turns.step) as turn:
            for row in loop.rows:
                whole, first, (stride,) = row.owner
                offset = builder.get(f"mul nsw i64 {turn}, {stride * row.dtype.itemsize}")
                self.addresses[row] = builder.get(
                    f"getelementptr i8, ptr {self.address(whole, first)}, i64 {offset}"
                )
            self._run(loop.body, holds_gil)
        self._run(loop.after, holds_gil)

    def table(self, pointers: Sequence[str]) -> str:
        """An array of pointers on the stack."""
        table = self.builder.variable(f"[{len(pointers)} x ptr]")
        for k, pointer in enumerate(pointers):
            self.builder.do(
                f"store ptr {pointer}, ptr {self.builder.get(f'getelementptr ptr, ptr {table}, i64 {k}')}"
            )
        return table

    def _kernel(self, kernel: Kernel) -> None:
        builder, nest = self.builder, kernel.nest
        function = emit(kernel, self.module)
        pointers = [self.address(*argument) for argument in function.arguments]
        if nest.chunks == 1:
            builder.call("void", function.name, *[f"ptr {pointer}" for pointer in pointers])
            return
        task, table = self._task(function, nest), self.table(pointers)
        if self.threads > 1 and (share := threads.share()):
            arguments = f"ptr @{task}, ptr {table}, i64 {nest.chunks}, i64 {min(self.threads, nest.chunks)}"
            builder.do(f"call void inttoptr (i64 {share} to ptr)({arguments})")
            return
        with builder.loop(0, nest.chunks, 1) as chunk:
            builder.call("void", task, f"ptr {table}", f"i64 {chunk}")

    def _task(self, function: Function, nest: Nest) -> str:
        """The function that does one chunk, given the table of the kernel's pointers."""
        task, arguments = Builder(self.module), []
        for k, (buffer, _) in enumerate(function.arguments):
            pointer = task.get(f"load ptr, ptr {task.get(f'getelementptr ptr, ptr %table, i64 {k}')}")
            offset = task.get(f"mul i64 %chunk, {nest.partials.get(buffer, 0) * buffer.dtype.itemsize}")
            arguments.append("ptr " + task.get(f"getelementptr i8, ptr {pointer}, i64 {offset}"))
        task.call("void", function.name, *arguments, "i64 %chunk")
        task.do("ret void")
        return self.module.define("ptr %table, i64 %chunk", task.body())
