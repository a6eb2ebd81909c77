"""The in-house backend: it sweeps a program backwards, and runs the result as machine code or on NumPy."""

from __future__ import annotations

import copy
import functools
import importlib.util
import warnings
from collections.abc import Callable, Hashable
from numbers import Integral
from typing import Any

from diffiface import BackendError, protocol
from diffiface.ir import derivatives
from diffiface.ir.core import Program
from diffiface.ir.scan import trim_loops
from diffiface.ir.transforms import directions
from diffiface.ir.transforms.simplify import simplify
from diffiface.protocol import Function, Product, Run
from diffiface.protocol.stages import Stage

from .linear import linearized
from .on_numpy import interpreted, once


class Backend(protocol.Backend):
    """`compile=False` runs the same program on NumPy. `cpu="baseline"` uses no optional instructions.

    Large kernels use up to `threads` threads. The default is `OMP_NUM_THREADS`, or else all cores.
    """

    name = "tape"
    protocol = 1
    _timed: list[Stage] | None = None

    def __init__(self, *, compile: bool = True, cpu: str = "host", threads: int | None = None) -> None:
        if cpu not in ("host", "baseline"):
            raise BackendError(f"The tape has no target {cpu!r}. Use cpu='host' or cpu='baseline'.")
        if threads is not None and (not isinstance(threads, Integral) or threads < 1):
            raise BackendError(f"threads is {threads!r}, but it must be a positive integer, or None for all.")
        self.compile, self.cpu, self.threads = compile, cpu, threads

    def value(self, function: Function) -> Run:
        return self._run(function, _itself)

    def gradient(self, function: Function) -> Run:
        return self._run(function, derivatives.gradient, function.n_x)

    def vjp(self, function: Function) -> Run:
        return self._run(function, derivatives.vjp, function.n_x, function.n_y)

    def jvp(self, function: Function) -> Run:
        return self._run(function, derivatives.jvp, function.n_x, function.n_y)

    def hvp(self, function: Function) -> Run:
        return self._run(function, derivatives.hvp, function.n_x)

    def second(self, function: Function) -> Run:
        return self._run(function, derivatives.second, function.n_y)

    def block(self, function: Function, product: Product, count: int, as_columns: bool) -> Run:
        return self._run(function, directions.block, product, function.n_x, function.n_y, count, as_columns)

    def linearize(self, function: Function, of_gradient: bool) -> Run:
        return linearized(function, of_gradient, self._finished if function.reused else _interpreted)

    def _run(self, function: Function, derive: Callable[..., Program], *options: Hashable) -> Run:
        assert function.program is not None
        if not function.reused:
            return once(function.program, function.known, (derive, options), lambda p: derive(p, *options))
        return self._finished(derive(simplify(function.program), *options))

    def _finished(self, program: Program) -> Run:
        if not self.compile or _obstacle():
            return _interpreted(program)
        from .link import executable, threads  # which load LLVM
        from .lower.rewrites import lower

        program = trim_loops(simplify(program, lower))
        return executable.compile_program(
            program, self.cpu, int(self.threads or threads.default_count()), self._timed
        )

    def _stages(self, function: Function, build: Callable[[Any], Run]) -> tuple[list[Stage], Run | None]:
        if reason := _obstacle() if self.compile else "compile is off":
            return [Stage(f"every operation, since {reason}", "NumPy", [])], None
        timing = copy.copy(self)
        timing._timed = []
        return timing._timed, build(timing)


@functools.cache
def _obstacle() -> str | None:
    """Say why this process cannot run the tape's machine code, if it cannot, and warn of that once."""
    if importlib.util.find_spec("llvmlite") is None:
        reason, remedy = "llvmlite is not installed", "Install it, from conda-forge if PyPI has no wheel"
    else:
        from .link.cpython import has_known_layout

        if has_known_layout():
            return None
        reason, remedy = "this Python or NumPy lays its objects out in an unknown way", "Update diffiface"
    warnings.warn(
        f"The tape runs on NumPy, which is slower than machine code, since {reason}. {remedy}, or pass "
        "backend=di.backend('tape', compile=False) to silence this warning.",
        RuntimeWarning,
        stacklevel=1,
    )
    return reason


def _interpreted(program: Program) -> Run:
    return interpreted(trim_loops(simplify(program)))


def _itself(program: Program) -> Program:
    return program
