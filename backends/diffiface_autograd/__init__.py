"""HIPS autograd as a backend, for recorded NumPy code and for code written in `autograd.numpy`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from autograd.tracer import getval, isbox

from diffiface._util.cleanup import isolated
from diffiface.backend_kit import calculus
from diffiface.backend_kit.calculus import Linear, Operator
from diffiface.backend_kit.lowering import fresh
from diffiface.protocol import Function, Run

from .bridge import Bridge
from .modes import Calculus
from .rules import Lowering
from .table import TABLE


class Backend(calculus.DifferentiatingBackend):
    """`native=True` hands the function to autograd untouched, and `native=False` always records it."""

    name = "autograd"
    protocol = 1
    lowering = Lowering
    table = TABLE

    def _bridge(self) -> Bridge:
        return Bridge()

    def forward_modes(self, function: Function, batched: bool) -> Sequence[Operator]:
        modes = calculus.forward, calculus.reverse_twice
        return modes[::-1] if batched else modes  # forward mode would call the function for every seed

    def run(self, function: Function, operator: Operator, n_opaque: int = 0) -> Run:
        """The first `n_opaque` results are no arrays."""
        forward, native, nested = self.forward(function), function.call is not None, function.nested
        n_inputs, n_x, n_y = len(function.examples), function.n_x, function.n_y
        on = Calculus(native, nested)

        def run(*values: Any) -> Sequence[Any]:
            x, args = values[:n_x], values[n_x:n_inputs]
            found = [*operator(on, lambda *x: forward(*x, *args), x, n_y, values[n_inputs:])]
            for k in range(n_opaque, len(found) - native):
                if not (nested and isbox(found[k])):
                    found[k] = fresh(getval(found[k]))
            return found

        return _adapted(run, native)

    def linearized(self, function: Function, of_gradient: bool) -> Run:
        shared = self.run(function, calculus.keeping(of_gradient), 2)

        def in_batches(linear: Linear) -> Run:
            return _adapted(lambda *seeds: linear(seeds, True), function.call is not None)

        def run(*inputs: Any) -> Sequence[Any]:
            push, pull, *outputs = shared(*inputs)
            return in_batches(push), in_batches(pull), *outputs

        return run


def _adapted(run: Run, native: bool) -> Run:
    if native:  # which may write into its inputs
        return lambda *values: run(*[a.copy() if type(a) is np.ndarray else a for a in values])

    def quiet(*values: Any) -> Sequence[Any]:
        with np.errstate(all="ignore"):
            return run(*[np.float64(a) if type(a) is float else a for a in values])

    return isolated(quiet)
