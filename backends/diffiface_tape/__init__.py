"""The in-house backend: it sweeps a program backwards, and runs the result on NumPy or as machine code."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from diffiface import protocol
from diffiface.ir import derivatives
from diffiface.ir.core import Program
from diffiface.ir.interpret import evaluate, interpreter
from diffiface.ir.simplify import simplify
from diffiface.protocol import Function, Run


class Backend(protocol.Backend):
    """`compile=False` runs the same simplified program on NumPy."""

    name = "tape"
    protocol = 1

    def __init__(self, *, compile: bool = True) -> None:
        self.compile = compile

    def value(self, function: Function) -> Run:
        return self._run(function, self._forward(function))

    def gradient(self, function: Function) -> Run:
        return self._run(function, derivatives.gradient(self._forward(function), function.n_x))

    def vjp(self, function: Function) -> Run:
        return self._run(function, derivatives.vjp(self._forward(function), function.n_x, function.n_y))

    def _forward(self, function: Function) -> Program:
        assert function.program is not None
        return simplify(function.program) if function.reused else function.program

    def _run(self, function: Function, program: Program) -> Run:
        known = function.known
        if not function.reused:

            def compute(*inputs: Any) -> Sequence[Any]:
                return evaluate(program.outputs, {**dict(zip(program.inputs, inputs)), **known})

        else:
            compute = interpreter(simplify(program))

        def run(*inputs: Any) -> Sequence[Any]:
            with np.errstate(all="ignore"):
                results = compute(*[np.float64(a) if type(a) is float else a for a in inputs])
            return [np.array(r, order="C")[()] for r in results]

        return run
