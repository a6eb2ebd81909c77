"""The processor that code is made for, and the call of LLVM."""

from __future__ import annotations

import _thread
import atexit
import functools
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import ParamSpec, TypeVar

import llvmlite.binding as llvm

from diffiface._util.cleanup import fork_safe_lock, on_main_thread

from . import symbols

P = ParamSpec("P")
T = TypeVar("T")

_lock = fork_safe_lock()
#: Each `Code`, with its engine.
_loaded: list[tuple[weakref.ref[Code], llvm.ExecutionEngine]] = []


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
            except (RuntimeError, AttributeError):  # no more threads, or no such way to start one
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
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int
    has_fma: bool


def is_arm(triple: str) -> bool:
    return triple.startswith(("aarch64", "arm64"))


def for_processor(triple: str, *, arm: T, x86: T, other: T) -> T:
    """Choose by the family of the processor."""
    return arm if is_arm(triple) else x86 if triple.startswith("x86_64") else other


@functools.cache
@in_turn
def target(cpu: str = "host") -> Target:
    """`"host"` is this processor, and `"baseline"` the oldest of its family."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple = llvm.get_process_triple()
    arm = is_arm(triple)
    if cpu == "baseline":
        return Target(triple, "generic", "", 16, 32 if arm else 16, arm)
    has = llvm.get_host_cpu_features()
    width = 64 if has.get("avx512f") else 32 if has.get("avx2") else 16
    registers = 32 if arm or width == 64 else 16
    has_fma = arm or bool(has.get("fma"))
    return Target(triple, llvm.get_host_cpu_name(), has.flatten(), width, registers, has_fma)


class Code:
    """Machine code, which lives as long as this object, and is freed when the next is loaded."""

    def __init__(self, engine: llvm.ExecutionEngine) -> None:
        self.address: Callable[[str], int] = in_turn(engine.get_function_address)
        _loaded.append((weakref.ref(self), engine))


def _free_unused() -> None:
    """A finaliser would do this on any thread, and swallow an interrupt that came meanwhile."""
    for code, engine in _loaded:
        if code() is None:
            engine.close()
    _loaded[:] = [entry for entry in _loaded if not entry[1].closed]


def _machine(target: Target) -> llvm.TargetMachine:
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=2, jit=True
    )


def _free_passes(passes: llvm.ModulePassManager) -> None:
    """Closing a pass manager leaks its 100 kB, because an empty `_dispose` comes first among its bases."""
    dispose = getattr(getattr(llvm, "NewPassManager", None), "_dispose", None)
    if dispose is None:
        passes.close()
    else:
        dispose(passes)
        passes.detach()


def _optimise(module: llvm.ModuleRef, machine: llvm.TargetMachine) -> None:
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    # The loops are vectorised and unrolled as they are written, so the usual pipeline would only cost time.
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=1))
    passes = builder.getModulePassManager()
    passes.run(module, builder)
    _free_passes(passes)


@in_turn
def load(text: str, target: Target) -> Code:
    """Compile LLVM IR and link it into this process. A C function that is missing raises `BackendError`."""
    _free_unused()
    machine = _machine(target)
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        _optimise(module, machine)
        object_file = machine.emit_object(module)
        # An engine cannot be made without a module, but this one is only to link the object file.
        engine = llvm.create_mcjit_compiler(module, machine)
        engine.remove_module(module)
    code = Code(engine)
    symbols.resolve(object_file)
    engine.add_object_file(llvm.ObjectFileRef.from_data(object_file))
    engine.finalize_object()
    return code
