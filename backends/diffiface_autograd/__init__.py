"""HIPS autograd as a backend, for recorded NumPy code and for code written in `autograd.numpy`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from autograd.builtins import tuple as traced_tuple
from autograd.core import make_vjp
from autograd.tracer import getval, isbox

from diffiface.errors import BackendError
from diffiface.lowering import Compute, LibraryBackend, fresh
from diffiface.protocol import Function, Run

from .rules import Lowering
from .table import TABLE


class Backend(LibraryBackend):
    """`native=True` hands the function to autograd untouched, and `native=False` always records it."""

    name = "autograd"
    protocol = 1
    lowering = Lowering
    table = TABLE

    def value(self, function: Function) -> Run:
        forward, native = self.forward(function), function.call is not None
        return _adapted(lambda *inputs: _finish(forward(*inputs), native), native)

    def vjp(self, function: Function) -> Run:
        forward, native = self.forward(function), function.call is not None
        n_inputs, n_x, n_y = len(function.examples), function.n_x, function.n_y

        def run(*values: Any) -> Sequence[Any]:
            x, args, seeds = values[:n_x], values[n_x:n_inputs], values[n_inputs:]
            found, outputs = _pull(lambda *x: forward(*x, *args), x, n_y, seeds or [1])
            for a, g in zip(x, found):
                if np.shape(g) != a.shape:
                    raise BackendError(
                        f"autograd gives a derivative of shape {np.shape(g)} for x of shape {a.shape}. "
                        "Broadcast the arguments of anp.where to one shape first, and check custom rules."
                    )
            return *[fresh(g, a.dtype) for a, g in zip(x, found)], *_finish(outputs, native)

        return _adapted(run, native)

    gradient = vjp  # without a cotangent it starts from 1


def _adapted(run: Run, native: bool) -> Run:
    if native:  # which may write into its inputs
        return lambda *values: run(*[a.copy() if type(a) is np.ndarray else a for a in values])

    def quiet(*values: Any) -> Sequence[Any]:
        with np.errstate(all="ignore"):
            return run(*[np.float64(a) if type(a) is float else a for a in values])

    return quiet


def _finish(outputs: Sequence[Any], native: bool) -> list[Any]:
    n = len(outputs) - native
    return [*[fresh(getval(output)) for output in outputs[:n]], *outputs[n:]]


def _pull(forward: Compute, x: Sequence[Any], n_y: int, seeds: Sequence[Any]) -> tuple[Any, Sequence[Any]]:
    """The cotangents of x, and the outputs. A lone array goes without a tuple, which is faster."""
    outputs: list[Any] = []
    failures: list[BaseException] = []

    def traced(box: Any) -> Any:
        try:
            outputs.extend(forward(box) if len(x) == 1 else forward(*[box[k] for k in range(len(x))]))
        except BaseException as failure:  # passing through autograd, it would leave the trace depth raised
            failures.append(failure)
        ys = [y for y in outputs[:n_y] if isbox(y)]
        return traced_tuple(ys) if len(ys) > 1 else ys[0] if ys else box  # a constant would draw a warning

    pull, _ = make_vjp(traced, x[0] if len(x) == 1 else tuple(x))
    if failures:
        raise failures.pop()
    weights = [np.array(w, np.result_type(getval(y))) for w, y in zip(seeds, outputs) if isbox(y)]
    if not weights:
        return [np.zeros_like(a) for a in x], outputs
    found = pull(tuple(weights) if len(weights) > 1 else weights[0])
    return [found] if len(x) == 1 else found, outputs
