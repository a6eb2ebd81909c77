"""iminuit's `Minuit` with the exact gradient. This module is imported only when one is asked for."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import iminuit
import numpy as np

from .model import Args, Model
from .numbers import Vector


class _Cost:
    """The function of a flat vector, with the attributes that iminuit reads from the user's own."""

    def __init__(self, model: Model, args: Args, own: object) -> None:
        self.model, self.args, self.is_local = model, args, own is not None
        for name in "ndata", "precision":
            if hasattr(own, name):
                setattr(self, name, getattr(own, name))
        # This is iminuit's documented way for a cost function to declare the limits of its parameters.
        declared = getattr(own, "_parameters", None)
        if isinstance(declared, dict) and len(declared) == model.variables.x0.size:
            self._parameters = declared

    def __call__(self, x: Vector) -> float:
        return float(self.model.evaluate("value", self.model.variables.vector(x), self.args)[0])

    def gradient(self, x: Vector) -> Any:
        return self.model.finite_derivative(x, *self.args)

    def settle(self, x: Vector) -> None:
        if self.is_local:
            self.model.settle(x, self.args)


def _settling(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def run(self: Minuit, *args: Any, **options: Any) -> Any:
        self._cost.model.begin_fit()
        found = method(self, *args, **options)
        self._cost.settle(np.array(self.values))
        return found

    return run


class Minuit(iminuit.Minuit):  # type: ignore[misc]
    """A `Minuit` whose algorithms end with a plain call of the user's function at `values`.

    `own` is that function, or `None` if it runs elsewhere. Minuit gets no Hessian, because with one its
    errors are wrong when a parameter is fixed, and its minimum is invalid at a limit.
    """

    __slots__ = ("_cost",)  # iminuit copies and unpickles slots alone

    def __init__(self, model: Model, args: Args, own: object) -> None:
        cost = self._cost = _Cost(model, args, own)
        variables = model.variables
        super().__init__(cost, variables.x0, grad=cost.gradient, name=variables.names())
        if variables.is_float32 and not hasattr(cost, "precision"):
            # This sets the steps of its differences.
            self.precision = variables.eps  # type: ignore[misc]

    migrad = _settling(iminuit.Minuit.migrad)
    simplex = _settling(iminuit.Minuit.simplex)
    scan = _settling(iminuit.Minuit.scan)
    scipy = _settling(iminuit.Minuit.scipy)
    hesse = _settling(iminuit.Minuit.hesse)
    minos = _settling(iminuit.Minuit.minos)
