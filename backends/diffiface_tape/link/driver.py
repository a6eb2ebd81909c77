"""The code that runs the steps in turn."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import cast

from ..emit.assembly import Builder, Value
from ..emit.kernel import Function, emit
from ..emit.loops import Nest
from ..kernels import Buffer, Call, Kernel, Repeat, Step, Tiled, is_for_interpreter, leaves
from . import threads
from .bytecode import Interpreter
from .cpython import Objects

_WORTH_RELEASING = 20_000  # cycles. Handing the GIL over and back costs more than a shorter run takes.
_MOST_INLINED = 40  # loops. With more in one function, LLVM's time grows faster than their number.

#: Writes the code for some steps.
_Writer = Callable[[list[Step]], None]


def _cycles(step: Step) -> float:
    if isinstance(step, Repeat):
        return len(step.iterations) * sum(map(_cycles, step.body))
    if isinstance(step, Tiled):
        return sum(map(_cycles, step.kernels))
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
        steps: list[Step],
    ) -> None:
        self.objects, self.builder, self.module = objects, objects.builder, objects.builder.module
        self.addresses, self.scratch, self.call, self.threads = addresses, scratch, call, threads
        self.interpreter = Interpreter(self.module)
        self.may_inline = sum(isinstance(step, Repeat) for step in steps) <= _MOST_INLINED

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

    def run(self, steps: list[Step], holds_gil: bool = True) -> None:
        for in_python, group in itertools.groupby(steps, _needs_python):
            stretch = list(group)
            release = holds_gil and not in_python and sum(map(_cycles, stretch)) >= _WORTH_RELEASING
            state = self.builder.call("ptr", "PyEval_SaveThread") if release else None
            for is_interpreted, alike in itertools.groupby(stretch, is_for_interpreter):
                if is_interpreted:
                    self.interpreter.run(cast("list[Kernel]", list(alike)), self)
                else:
                    self._run_each(list(alike), holds_gil and in_python)
            if state:
                self.builder.call("void", "PyEval_RestoreThread", f"ptr {state}")

    def _run_each(self, steps: list[Step], holds_gil: bool) -> None:
        for are_calls, alike in itertools.groupby(steps, lambda step: isinstance(step, Call)):
            if are_calls:  # which share one call of Python
                self.call(cast("list[Call]", list(alike)))
                continue
            for step in alike:
                if isinstance(step, Repeat):
                    self.repeat(step, functools.partial(self.run, holds_gil=holds_gil))
                elif isinstance(step, Tiled):
                    self._tiles(step)
                else:
                    self._kernel(cast(Kernel, step))

    def repeat(self, loop: Repeat, run: _Writer) -> None:
        builder, iterations = self.builder, loop.iterations
        run(loop.before)
        if loop.count is None and loop.flag is None:
            with builder.loop(iterations.start, iterations.stop, iterations.step) as index:
                self._iteration(loop, index, run)
        else:
            self._repeat_dynamically(loop, run)
        run(loop.after)

    def _repeat_dynamically(self, loop: Repeat, run: _Writer) -> None:
        builder, length = self.builder, len(loop.iterations)

        def load(kind: str, address: str) -> Value:
            return Value(builder, kind, 1, builder.get(f"load {kind}, ptr {address}"))

        count = builder.constant("i64", 1, length)
        if loop.count:
            count = load("i64", self.address(*loop.count[:2])).intrinsic("umin", length)
        counter, head, body, after = builder.variable("i64"), builder.name(), builder.name(), builder.name()
        builder.do(f"store i64 0, ptr {counter}\nbr label %{head}")
        builder.begin(head)
        done = load("i64", counter)
        goes_on = done < count
        if loop.flag:
            goes_on = goes_on & load("i8", self.address(loop.flag)).compare("ne", 0)
        builder.do(f"br {goes_on}, label %{body}, label %{after}")
        builder.begin(body)
        with builder.scope():
            self._iteration(loop, (done if loop.iterations.step > 0 else count - done - 1).name, run)
            builder.do(f"store {done + 1}, ptr {counter}\nbr label %{head}")
        builder.begin(after)
        for row in loop.cleared:
            rest = (done.like(length) - done) * row.nbytes
            start = f"ptr {self._row(row, done.name)}"
            builder.call("void", "llvm.memset.p0.i64", start, "i8 0", str(rest), "i1 false")

    def _row(self, row: Buffer, index: str) -> str:
        offset = self.builder.get(f"mul nsw i64 {index}, {row.nbytes}")
        return self.builder.get(f"getelementptr i8, ptr {self.address(*row.owner[:2])}, i64 {offset}")

    def _iteration(self, loop: Repeat, index: str, run: _Writer) -> None:
        self.addresses.update({row: self._row(row, index) for row in loop.rows})
        for row, first in loop.alternating.items():
            self.addresses[row] = self._row(row, ((Value(self.builder, "i64", 1, index) + first) & 1).name)
        run(loop.body)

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
        function = emit(kernel, self.module, self.may_inline)
        pointers = [self.address(*argument) for argument in function.arguments]
        if nest.chunks == 1:
            end = [f"i64 {nest.longest(nest.order[0]).stop}"] if nest.stretches else []
            builder.call("void", function.name, *[f"ptr {pointer}" for pointer in pointers], *end)
            return
        task = Builder(self.module)
        task.call("void", function.name, *_arguments(task, function, nest, 0), "i64 %chunk")
        self._share(task, pointers, nest.chunks)

    def _tiles(self, tiled: Tiled) -> None:
        task, pointers = Builder(self.module), list[str]()
        chunk = Value(task, "i64", 1, "%chunk")
        first, last = ((c * tiled.tiles).binary("udiv", tiled.chunks).name for c in (chunk, chunk + 1))
        with task.loop(first, last, 1) as tile:
            # Such a buffer is addressed as if it had all the rows.
            back = {
                buffer: Value(task, "i64", 1, tile) * (-tiled.rows * step)
                for buffer, step in tiled.inner.items()
            }
            for kernel in tiled.kernels:
                function = emit(kernel, self.module)
                arguments = _arguments(task, function, kernel.nest, len(pointers), back)
                task.call("void", function.name, *arguments, f"i64 {tile}")
                pointers += [self.address(*argument) for argument in function.arguments]
        self._share(task, pointers, tiled.chunks)

    def _share(self, body: Builder, pointers: Sequence[str], chunks: int) -> None:
        """Have the threads run a task for each chunk. Its `body` finds the pointers in a table."""
        body.do("ret void")
        builder, table = self.builder, self.table(pointers)
        task = self.module.define("ptr %table, i64 %chunk", body.body())
        if min(self.threads, chunks) > 1 and (share := threads.share()):
            arguments = f"ptr @{task}, ptr {table}, i64 {chunks}, i64 {min(self.threads, chunks)}"
            builder.do(f"call void inttoptr (i64 {share} to ptr)({arguments})")
            return
        with builder.loop(0, chunks, 1) as chunk:
            builder.call("void", task, f"ptr {table}", f"i64 {chunk}")


def _arguments(
    task: Builder, function: Function, nest: Nest, first: int, moves: Mapping[Buffer, Value] | None = None
) -> list[str]:
    """Return a kernel's pointers for one chunk, from a place in the table on, with some of them moved."""
    arguments = []
    for k, (buffer, _) in enumerate(function.arguments, first):
        pointer = task.get(f"load ptr, ptr {task.get(f'getelementptr ptr, ptr %table, i64 {k}')}")
        entries = Value(task, "i64", 1, "%chunk") * nest.partials.get(buffer, 0)
        entries += (moves or {}).get(buffer, 0)
        arguments.append(
            "ptr " + task.get(f"getelementptr i8, ptr {pointer}, {entries * buffer.dtype.itemsize}")
        )
    return arguments
