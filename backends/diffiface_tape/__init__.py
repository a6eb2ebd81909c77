"""The in-house backend: it sweeps a program backwards, and runs the result as machine code or on NumPy."""

from __future__ import annotations

import copy
import functools
import importlib.util
import warnings
from collections.abc import Callable, Hashable
from numbers import Integral
from typing import Any

from diffiface import BackendError
from diffiface.backend_kit.deriving import Derive, DerivingBackend, MachineCode, require_budget
from diffiface.ir.core import Program
from diffiface.ir.solvers.native.inlining import with_native_solvers
from diffiface.ir.transforms import directions
from diffiface.ir.transforms.simplify import simplify
from diffiface.ir.transforms.trim import trim
from diffiface.protocol import Function, Product, Run
from diffiface.protocol.stages import Stage

from .on_numpy import interpreted, once
from .plans import planned


class Backend(DerivingBackend):
    """`compile=False` runs the same program on NumPy. `cpu="baseline"` uses no optional instructions.

    Large kernels use up to `threads` threads. The default is `OMP_NUM_THREADS`, or else all cores.
    `memory` is the bytes that reverse mode may store for loops before it recomputes. The default is 256 MiB.
    """

    name = "tape"
    protocol = 1
    _timed: list[Stage] | None = None

    def __init__(
        self,
        *,
        compile: bool = True,
        cpu: str = "host",
        threads: int | None = None,
        memory: float | None = None,
    ) -> None:
        require_budget(memory)
        if cpu not in ("host", "baseline"):
            raise BackendError(f"The tape has no target {cpu!r}. Use cpu='host' or cpu='baseline'.")
        if threads is not None and (not isinstance(threads, Integral) or threads < 1):
            raise BackendError(f"threads is {threads!r}, but it must be a positive integer, or None for all.")
        self.compile, self.cpu, self.threads = compile, cpu, threads
        self.memory = memory

    def derived(self, function: Function, derive: Derive, *options: Hashable) -> Run:
        program, flags_nan = function.program, function.flags_nan
        assert program is not None
        if not function.reused:
            key = derive, options, self.memory
            return once(program, function.known, key, lambda p: derive(self.within_budget(p), *options))
        if function.expected_calls is None or not self.compile:
            return super().derived(function, derive, *options)
        return planned(
            program,
            (derive, options, flags_nan, self.memory, self.cpu, self.threads),
            function.expected_calls,
            lambda program: self._derivative(program, flags_nan, derive, options),
            functools.partial(self.compiled, reused=True),
        )

    def compiled(self, program: Program, reused: bool) -> Run:
        if not (reused and self.compile) or _obstacle():
            return interpreted(trim(simplify(program)))
        from .link.executable import compile_program  # which loads LLVM
        from .lower.packing import with_packed_arrays

        threads = self._thread_count()
        return with_packed_arrays(
            program, lambda p: compile_program(_lowered(p), self.cpu, threads, self._timed)
        )

    def c_function(self, program: Program) -> MachineCode | None:
        if not self.compile or _obstacle():
            return None
        from .link.c_function import compile_c_function

        return compile_c_function(_lowered(program), self.cpu, self._thread_count())

    def assembled(self, text: str, name: str) -> MachineCode | None:
        if _find_obstacle():
            return None
        from .link.c_function import assembled

        return assembled(text, name)

    def _thread_count(self) -> int:
        from .link.threads import default_count

        return int(self.threads or default_count())

    def _entries(self, function: Function, product: Product, count: int, n: int) -> Run | None:
        if not (function.reused and self.compile):
            return None
        return self.derived(function, directions.entries, product, function.n_x, function.n_y, count, n)

    def _stages(self, function: Function, build: Callable[[Any], Run]) -> tuple[list[Stage], Run | None]:
        if reason := _obstacle() if self.compile else "compile is off":
            return [Stage(f"every operation, since {reason}", "NumPy", [])], None
        timing = copy.copy(self)
        timing._timed = []
        return timing._timed, build(timing)


def _lowered(program: Program) -> Program:
    from .lower.lanes import with_work_side_by_side
    from .lower.rewrites import lower
    from .lower.unrolling import with_unrolled_loops

    lowered = trim(simplify(with_native_solvers(program), lower))
    changed = with_unrolled_loops(with_work_side_by_side(lowered))
    return lowered if changed is lowered else trim(simplify(changed, lower))


def _find_obstacle() -> tuple[str, str] | None:
    """Return why this process cannot run the tape's machine code, if it cannot, and the remedy."""
    if importlib.util.find_spec("llvmlite") is None:
        return "llvmlite is not installed", "Install it, from conda-forge if PyPI has no wheel"
    from .link.cpython import has_known_layout

    if has_known_layout():
        return None
    return "this Python or NumPy lays its objects out in an unknown way", "Update diffiface"


@functools.cache
def _obstacle() -> str | None:
    """Say why the tape has to run on NumPy, if it has, and warn of that once."""
    if not (found := _find_obstacle()):
        return None
    reason, remedy = found
    warnings.warn(
        f"The tape runs on NumPy, which is slower than machine code, since {reason}. {remedy}, or pass "
        "backend=di.backend('tape', compile=False) to silence this warning.",
        RuntimeWarning,
        stacklevel=1,
    )
    return reason
