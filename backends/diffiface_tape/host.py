"""The processor that code is made for, and the call of LLVM."""

from __future__ import annotations

import _thread
import atexit
import ctypes
import functools
import re
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar

import llvmlite.binding as llvm

from diffiface.cleanup import fork_safe_lock, on_main_thread

P = ParamSpec("P")
T = TypeVar("T")

_lock = fork_safe_lock()
#: Each `Code`, with its engine and its context.
_loaded: list[tuple[weakref.ref[Code], Any, Any]] = []


def in_turn(function: Callable[P, T]) -> Callable[P, T]:
    """For whatever calls LLVM: one at a time, and not on the main thread, which is where Ctrl-C arrives.

    An interrupt in llvmlite can leave its lock held, free an object twice, or be lost in a finaliser.
    """

    def call(*args: P.args, **options: P.kwargs) -> T:
        results: list[T] = []
        errors: list[BaseException] = []
        done = threading.Lock()

        def work() -> None:
            try:
                with _lock:
                    results.append(function(*args, **options))
            except BaseException as error:
                errors.append(error)
            done.release()

        done.acquire()
        if not on_main_thread():
            work()
        else:
            try:
                _thread.start_new_thread(work, ())  # `Thread.start` is itself not safe from interrupts
            except RuntimeError:  # there are no more threads to be had
                work()
        done.acquire()
        if errors:
            raise errors.pop()
        return results.pop()

    return call


@atexit.register
def _wait() -> None:
    """An interrupted compilation runs on, and would crash if LLVM were unloaded under it."""
    with _lock:
        pass


@dataclass(frozen=True)
class Target:
    cpu: str
    features: str
    vector_bytes: int
    registers: int
    has_fma: bool


@functools.cache
@in_turn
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
    """Machine code, which lives as long as this object, and is freed when the next is loaded."""

    def __init__(self, engine: Any, context: Any) -> None:
        self.address: Callable[[str], int] = in_turn(engine.get_function_address)
        _loaded.append((weakref.ref(self), engine, context))


def _free_unused() -> None:
    """A finaliser would do this on any thread, and swallow an interrupt that came meanwhile."""
    for entry in [entry for entry in _loaded if entry[0]() is None]:
        _, engine, context = entry
        engine.close()
        context.close()
    _loaded[:] = [entry for entry in _loaded if not entry[1].closed]


@in_turn
def load(text: str, target: Target) -> Code:
    _free_unused()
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
    passes = builder.getModulePassManager()
    passes.run(module, builder)
    # Closing it frees nothing, because an empty `_dispose` comes first among its bases.
    llvm.newpassmanagers.NewPassManager._dispose(passes)
    passes.detach()
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    return Code(engine, context)
