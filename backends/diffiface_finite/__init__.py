"""Central differences: the baseline, and the backend for a function that can only be called."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

import numpy as np

from diffiface import protocol
from diffiface._util.cleanup import isolated
from diffiface.errors import BackendError
from diffiface.protocol import Function, Product, Run
from diffiface.runtime.anchor import Anchor
from diffiface.trees import foreign

from .differences import Neighbourhood


class Backend(protocol.Backend):
    """Differentiates by calling the function on either side of each entry of x.

    By default a step is found for each entry, to suit the scale on which the function varies. That takes two
    calls for an ordinary entry and four or more for others. About two thirds of the digits are then correct,
    or half of them in a second derivative. With `step`, an entry is moved by `step * max(1, abs(entry))`, and
    for second derivatives `step ** 0.75` takes its place.
    """

    name = "finite"
    protocol = 1
    records = False

    def __init__(self, *, step: float | None = None) -> None:
        if step is not None and not (isinstance(step, Real) and 0 < step < math.inf):
            raise BackendError(
                f"step is {step!r}, but it must be a positive number, or None for the default."
            )
        self.step = step

    def value(self, function: Function) -> Run:
        call = function.call
        assert call is not None

        def run(*inputs: Any) -> Sequence[Any]:
            *outputs, note = call(*[a.copy() if type(a) is np.ndarray else a for a in inputs])
            return *[np.array(foreign.to_numpy(output), order="C")[()] for output in outputs], note

        return run

    def vjp(self, function: Function) -> Run:
        return self._operator(function, lambda near, seeds: near.pull(seeds))

    def jvp(self, function: Function) -> Run:
        return self._operator(function, lambda near, seeds: near.push(seeds))

    def hvp(self, function: Function) -> Run:
        return self._operator(function, lambda near, v: [*near.hvp(v), *near.pull([np.ones(())])], order=2)

    def second(self, function: Function) -> Run:
        def derivatives(near: Neighbourhood, _: Sequence[Any]) -> list[Any]:
            return [*near.curvature(), *near.push(list(map(np.ones_like, near.x)))]

        return self._operator(function, derivatives, order=2)

    def batched(self, function: Function, product: Product, count: int) -> Run:
        if product == "vjp":  # all cotangents share the same calls
            return self._operator(function, lambda near, w: near.pull(w, w[0].shape[:1]))
        if product == "jvp":
            return self._operator(function, lambda near, v: [*map(np.array, zip(*map(near.push, zip(*v))))])

        def products(near: Neighbourhood, v: Sequence[Any]) -> list[Any]:
            """They share the steps and the gradient."""
            return [*map(np.array, zip(*map(near.hvp, zip(*v)))), *near.pull([np.ones(())])]

        return self._operator(function, products, order=2)

    def _operator(
        self, function: Function, derive: Callable[[Neighbourhood, Sequence[Any]], list[Any]], order: int = 1
    ) -> Run:
        value, n_inputs, n_x = self.value(function), len(function.examples), function.n_x

        def run(*values: Any) -> Sequence[Any]:
            anchor = Anchor()
            anchor.order = order
            anchored, args = anchor.around(value), values[n_x:n_inputs]
            near = Neighbourhood(lambda x: anchored(*x, *args), values[:n_x], function.n_y, self.step)
            derivatives = derive(near, values[n_inputs:])
            near.return_to_x()
            return *derivatives, *near.outputs

        return isolated(run)
