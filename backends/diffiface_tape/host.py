"""The processor that code is made for, and the call of LLVM."""

from __future__ import annotations

import ctypes
import functools
import re
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import llvmlite.binding as llvm


@dataclass(frozen=True)
class Target:
    cpu: str
    features: str
    vector_bytes: int
    registers: int
    has_fma: bool


@functools.cache
def target(cpu: str = "host") -> Target:
    """`"host"` is this processor, and `"baseline"` the oldest of its family."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    arm = llvm.get_process_triple().startswith(("aarch64", "arm64"))
    if cpu == "baseline":
        return Target("generic", "", 16, 32 if arm else 16, arm)
    has = llvm.get_host_cpu_features()
    width = 64 if has.get("avx512f") else 32 if has.get("avx2") else 16
    registers = 32 if arm or width == 64 else 16
    return Target(llvm.get_host_cpu_name(), has.flatten(), width, registers, arm or bool(has.get("fma")))


class Code:
    """Machine code, which lives as long as this object."""

    def __init__(self, engine: Any, context: Any) -> None:
        self.address: Callable[[str], int] = engine.get_function_address
        # The collector would finalise the two in any order, and LLVM needs the context until the end.
        weakref.finalize(self, lambda: (engine.close(), context.close())).atexit = False


def load(text: str, target: Target) -> Code:
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=target.cpu, features=target.features, opt=2, jit=True
    )
    for name in re.findall(r"^declare [^@]*@(_?Py\w+)", text, re.MULTILINE):
        llvm.add_symbol(name, ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value)
    context = llvm.create_context()
    module = llvm.parse_assembly(text, context)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    # The loops are vectorised and unrolled as they are written, so the usual pipeline would only cost time.
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=1))
    builder.getModulePassManager().run(module, builder)
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    return Code(engine, context)
