"""The in-house backend: it sweeps a program backwards, and runs the result as machine code or on NumPy."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from diffiface import BackendError, protocol
from diffiface.ir import derivatives
from diffiface.ir.core import Program
from diffiface.ir.interpret import evaluate, interpreter
from diffiface.ir.simplify import simplify
from diffiface.protocol import Function, Run

_MOST_NODES = 3000  # LLVM takes about a second for so many


class Backend(protocol.Backend):
    """`compile=False` runs the same program on NumPy. `cpu="baseline"` uses no optional instructions."""

    name = "tape"
    protocol = 1

    def __init__(self, *, compile: bool = True, cpu: str = "host") -> None:
        if cpu not in ("host", "baseline"):
            raise BackendError(f"The tape has no target {cpu!r}. Use cpu='host' or cpu='baseline'.")
        self.compile, self.cpu = compile, cpu

    def value(self, function: Function) -> Run:
        return self._run(function, lambda program: program)

    def gradient(self, function: Function) -> Run:
        return self._run(function, lambda program: derivatives.gradient(program, function.n_x))

    def vjp(self, function: Function) -> Run:
        return self._run(function, lambda program: derivatives.vjp(program, function.n_x, function.n_y))

    def _run(self, function: Function, derive: Callable[[Program], Program]) -> Run:
        assert function.program is not None
        if not function.reused:
            once, known = derive(function.program), function.known
            return _on_numpy(
                lambda *inputs: evaluate(once.outputs, {**dict(zip(once.inputs, inputs)), **known})
            )
        program = simplify(derive(simplify(function.program)))
        if not self.compile or len(program.nodes) > _MOST_NODES:
            return _on_numpy(interpreter(program))
        from .executable import compile_program  # loads LLVM

        return compile_program(program, self.cpu)


def _on_numpy(compute: Callable[..., Sequence[Any]]) -> Run:
    @np.errstate(all="ignore")
    def run(*inputs: Any) -> Sequence[Any]:
        results = compute(*[np.float64(a) if type(a) is float else a for a in inputs])
        return [np.array(result, order="C")[()] for result in results]

    return run
