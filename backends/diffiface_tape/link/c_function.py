"""A program as a C function, for compiled code that calls it without the GIL."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Literal

import numpy as np

from diffiface._util.cleanup import isolated
from diffiface._util.memory import bytes_at
from diffiface.backend_kit.deriving import INTERRUPTED, RAISED, MachineCode
from diffiface.ir.core import Node, Program

from .. import host
from ..emit.assembly import Builder, Module
from ..emit.tuning import tune
from ..fuse.fusion import fuse
from ..fuse.layout import ALIGNMENT, aligned, plan_scratch
from ..kernels import Buffer, Call
from .calls import numpy_step
from .cpython import Objects
from .driver import Driver

#: Gets the table of pointers, the scratch memory, and the place for its status.
_STEP = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.POINTER(ctypes.c_int64))

# A caller may have told the processor to take subnormal numbers for zero, which NumPy does not.
_X86_MODE = """
declare void @llvm.x86.sse.stmxcsr(ptr)
declare void @llvm.x86.sse.ldmxcsr(ptr)
define internal i64 @use_ieee() {
  %saved = alloca i32
  call void @llvm.x86.sse.stmxcsr(ptr %saved)
  %mode = load i32, ptr %saved
  call void @restore_mode(i64 8064)  ; as at the start of a process
  %wide = zext i32 %mode to i64
  ret i64 %wide
}
define internal void @restore_mode(i64 %wide) {
  %saved = alloca i32
  %mode = trunc i64 %wide to i32
  store i32 %mode, ptr %saved
  call void @llvm.x86.sse.ldmxcsr(ptr %saved)
  ret void
}
"""
_ARM_MODE = """
declare i64 @llvm.aarch64.get.fpcr()
declare void @llvm.aarch64.set.fpcr(i64)
define internal i64 @use_ieee() {
  %mode = call i64 @llvm.aarch64.get.fpcr()
  call void @llvm.aarch64.set.fpcr(i64 0)
  ret i64 %mode
}
define internal void @restore_mode(i64 %mode) { call void @llvm.aarch64.set.fpcr(i64 %mode) ret void }
"""
_OTHER_MODE = """
define internal i64 @use_ieee() { ret i64 0 }
define internal void @restore_mode(i64 %mode) { ret void }
"""


def mode_functions(triple: str) -> str:
    """Return the LLVM IR of `use_ieee`, which returns the floating-point mode, and of `restore_mode`."""
    return host.for_processor(triple, arm=_ARM_MODE, x86=_X86_MODE, other=_OTHER_MODE)


def assembled(text: str, name: str) -> MachineCode:
    """Compile a function that is written in LLVM IR, and that may call those of `mode_functions`."""
    target = host.target("baseline")
    code = host.load(mode_functions(target.triple) + text, target)
    return MachineCode(code.address(name), code)


class _Arrays:
    """The memory behind a row of pointers, each as an array that is made when it is asked for."""

    def __init__(self, table: int, buffers: Sequence[Buffer]) -> None:
        self._pointers, self._buffers = (ctypes.c_size_t * len(buffers)).from_address(table), buffers

    def __getitem__(self, k: int) -> np.ndarray:
        return bytes_at(self._pointers[k], self._buffers[k].nbytes)


class _CFunction:
    def __init__(self, program: Program, target: host.Target, threads: int) -> None:
        self.module, self.threads = Module(target), threads
        self.builder = Builder(self.module)
        self.objects = Objects(self.builder)
        self.inputs, self.outputs = (
            _buffers(program.inputs, "input"),
            _buffers(program.outputs[:-1], "output"),
        )
        self.status = Buffer(program.outputs[-1].dtype, 1)
        self.steps = tune(fuse(program, self.inputs, [*self.outputs, self.status]), target)
        self.scratch_bytes = plan_scratch(self.steps, [self.status])

    def _write_body(self) -> str:
        builder, objects = self.builder, self.objects
        addresses = {
            buffer: objects.field("%table", 8 * k) for k, buffer in enumerate(self.inputs + self.outputs)
        }
        driver = Driver(objects, addresses, "%scratch", self._call, self.threads, self.steps)
        driver.run(self.steps, holds_gil=False)
        driver.interpreter.finish()
        builder.do(f"ret i64 {builder.get(f'load i64, ptr {driver.address(self.status)}')}")
        return self.module.define("ptr %table, ptr %scratch", builder.body(), "noinline", returns="i64")

    def write(self) -> str:
        """The function keeps one scratch memory. A call that finds it in use allocates its own."""
        body, builder = self._write_body(), Builder(self.module)
        scratch = aligned(self.scratch_bytes + 1, np.dtype(np.uint8))
        is_busy = np.zeros(1, np.int64)
        self.objects.reference((scratch, is_busy))
        flag, own = (f"inttoptr (i64 {array.ctypes.data} to ptr)" for array in (is_busy, scratch))
        was_busy = builder.get(f"atomicrmw xchg ptr {flag}, i64 1 seq_cst")
        with builder.rarely(builder.get(f"icmp ne i64 {was_busy}, 0"), falls_through=False):
            block = builder.call("ptr", "malloc", f"i64 {self.scratch_bytes + ALIGNMENT}")
            with builder.rarely(builder.get(f"icmp eq ptr {block}, null"), falls_through=False):
                builder.do(f"ret i64 {RAISED}")
            end = builder.get(f"getelementptr i8, ptr {block}, i64 {ALIGNMENT}")
            start = builder.call("ptr", "llvm.ptrmask.p0.i64", f"ptr {end}", f"i64 {-ALIGNMENT}")
            status = builder.call("i64", body, "ptr %table", f"ptr {start}")
            builder.call("void", "free", f"ptr {block}")
            builder.do(f"ret i64 {status}")
        status = builder.call("i64", body, "ptr %table", f"ptr {own}")
        builder.do(f"store atomic i64 0, ptr {flag} seq_cst, align 8\nret i64 {status}")
        return self.module.define("ptr %table", builder.body(), returns="i64")

    def _call(self, calls: Sequence[Call]) -> None:
        """Have NumPy make these calls. ctypes takes the GIL for them, and would swallow an exception."""
        run, inputs, outputs, size = (
            isolated(numpy_step(calls)),
            self.inputs,
            self.outputs,
            self.scratch_bytes,
        )

        def step(table: int, scratch: int, status: ctypes._Pointer[ctypes.c_int64]) -> None:
            try:
                run(
                    _Arrays(table, inputs), _Arrays(table + 8 * len(inputs), outputs), bytes_at(scratch, size)
                )
                status[0] = 0
            except Exception:
                status[0] = RAISED
            except BaseException:
                status[0] = INTERRUPTED

        builder, callback = self.builder, _STEP(step)
        self.objects.reference(callback)
        place, address = builder.variable("i64"), ctypes.cast(callback, ctypes.c_void_p).value
        builder.do(f"store i64 {INTERRUPTED}, ptr {place}")
        builder.do(f"call void inttoptr (i64 {address} to ptr)(ptr %table, ptr %scratch, ptr {place})")
        status = builder.get(f"load i64, ptr {place}")
        with builder.rarely(builder.get(f"icmp ne i64 {status}, 0"), falls_through=False):
            builder.do(f"ret i64 {status}")


def _buffers(nodes: Sequence[Node], home: Literal["input", "output"]) -> list[Buffer]:
    return [Buffer(node.dtype, node.size, home, k) for k, node in enumerate(nodes)]


def compile_c_function(program: Program, cpu: str, threads: int) -> MachineCode:
    """Compile a program that has been lowered, as `DerivingBackend.c_function` describes it."""
    target = host.target(cpu)
    function = _CFunction(program, target, threads)
    name = function.write()
    code = host.load(function.module.text([name]), target)
    return MachineCode(code.address(name), (code, function.objects.owned))
