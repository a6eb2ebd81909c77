"""PyTorch as a backend, for recorded NumPy code and for code written in torch."""

from __future__ import annotations

import functools
import traceback
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from diffiface.backend_kit import calculus
from diffiface.backend_kit.calculus import Arrays, Linear, Operator
from diffiface.backend_kit.lowering import Compute, fresh
from diffiface.errors import UntraceableError
from diffiface.protocol import Function, NotNative, Run

from .bridge import Bridge
from .modes import Calculus, graph
from .rules import Lowering
from .table import TABLE

#: Turns inference mode off and gradients on. Ctrl-C could stop the public one, in Python, from restoring.
_with_graph = functools.partial(
    getattr(getattr(torch, "_C", None), "_InferenceMode", torch.inference_mode), False
)

_WRITES_TEXT = "leaf Variable that requires grad is being used in an in-place operation"
#: What torch says when NumPy code is run on a tensor.
_NUMPY_ONLY_TEXT = (
    (RuntimeError, "Can't call numpy() on Tensor that requires grad"),
    (TypeError, "numpy.ndarray"),
    (TypeError, "'builtin_function_or_method'"),  # x.size
    (ValueError, "step must be greater than zero"),
)


class LostGraphError(UntraceableError, NotNative):
    """It is also what NumPy code gives that returns a constant or calls `math`, so recording may succeed."""


_LOST = (
    "Torch cannot trace the value of the function back to x, so the derivative would be lost. "
    "The usual causes are .item(), float(), .detach(), no_grad() and torch.tensor([...]), for which "
    "there is torch.stack. If the value is meant to be constant, add 0 * x.sum() to it."
)


class Backend(calculus.DifferentiatingBackend):
    """`native=True` hands the function to torch untouched, and `native=False` always records it."""

    name = "torch"
    protocol = 1
    lowering = Lowering
    table = TABLE

    def _bridge(self) -> Bridge:
        return Bridge()

    def forward_modes(self, function: Function, batched: bool) -> Sequence[Operator]:
        # Dual tensors do not nest or batch, and they pass through no_grad(), unlike the gradient.
        if function.nested:
            return (calculus.reverse_twice,)
        if function.call or batched:
            return calculus.reverse_twice, calculus.forward
        return calculus.forward, calculus.reverse_twice

    def run(self, function: Function, operator: Operator) -> Run:
        if operator in (calculus.value, calculus.gradient) and not function.nested:
            return self._direct(function, operator is calculus.gradient)
        return self._general(function, operator, 0)

    def linearized(self, function: Function, of_gradient: bool) -> Run:
        shared, device = self._general(function, calculus.keeping(of_gradient), 2), _device(function)

        def on_numpy(linear: Linear) -> Run:
            def product(*seeds: Any) -> Sequence[Any]:
                with _with_graph():
                    return list(map(_own_array, linear([_tensor(seed, device) for seed in seeds], True)))

            return product

        def run(*inputs: Any) -> Sequence[Any]:
            push, pull, *outputs = shared(*inputs)
            return on_numpy(push), on_numpy(pull), *outputs

        return run

    def _general(self, function: Function, operator: Operator, n_opaque: int) -> Run:
        """The first `n_opaque` results are no arrays."""
        with _with_graph():
            forward = self.forward(function)
        native, nested, device = function.call is not None, function.nested, _device(function)
        n_inputs, n_x, n_y = len(function.examples), function.n_x, function.n_y
        if native:
            forward = _checked(forward, n_x, 0 if operator is calculus.value else n_y)

        def take(value: Any) -> Any:
            return value.clone() if nested and torch.is_tensor(value) else _tensor(value, device, native)

        def run(*values: Any) -> Sequence[Any]:
            with _with_graph():
                given = list(map(take, values))
                x, args = given[:n_x], given[n_x:n_inputs]
                seeds = [_tensor(seed, device) if type(seed) is float else seed for seed in given[n_inputs:]]
                found = operator(Calculus(native, nested), lambda *x: forward(*x, *args), x, n_y, seeds)
            results = found[n_opaque : len(found) - native]
            if nested:
                results = _attached(results, values, device)
            else:
                results = [
                    _own_tensor(r, device) if function.native_results else _own_array(r) for r in results
                ]
            return *found[:n_opaque], *results, *found[len(found) - native :]

        return run

    def _direct(self, function: Function, differentiate: bool) -> Run:
        """The value or the gradient, with as little around torch's own work as can be."""
        with _with_graph():  # a constant made in that mode could never be saved for backward
            forward = self.forward(function)
        native, device = function.call is not None, _device(function)
        # Native code sees the same tensors under every operator, so that it behaves the same.
        n_x = function.n_x if native or differentiate else 0
        finish = (lambda r: _own_tensor(r, device)) if function.native_results else _own_array
        writes = False

        def run(*values: Any) -> Sequence[Any]:
            nonlocal writes
            if not torch.is_grad_enabled() or torch.is_inference_mode_enabled():
                with _with_graph():
                    return run(*values)
            inputs = [_tensor(a, device, native) for a in values]
            x = [a.requires_grad_() for a in inputs[:n_x]]
            if cloned := writes:
                inputs[:n_x] = [a.clone() for a in x]
            try:
                outputs = [*forward(*inputs)]
            except (RuntimeError, TypeError, ValueError, AttributeError) as error:
                if native and not cloned and _WRITES_TEXT in str(error):
                    writes = True  # only now, since cloning slows a small function down
                    return run(*values)
                if native and _shows_numpy_code(error):
                    raise NotNative(str(error).partition("\n")[0]) from error
                raise
            notes = [outputs.pop()] if native else []
            found = _gradient(outputs[0], x, native) if differentiate else ()
            return *map(finish, found), *map(finish, outputs), *notes

        return run


def _gradient(y: Any, x: list[torch.Tensor], native: bool) -> Sequence[torch.Tensor]:
    live = getattr(y, "requires_grad", False)
    found = torch.autograd.grad([y], x, allow_unused=True) if live else [None] * len(x)
    if native and all([g is None for g in found]):
        raise LostGraphError(_LOST)
    return [torch.zeros_like(a) if g is None else g for a, g in zip(x, found)]


def _checked(call: Compute, n_x: int, n_y: int) -> Compute:
    """Native code that may write into its inputs, and whose first `n_y` outputs must come from x."""

    def checked(*inputs: Any) -> Arrays:
        copies = [a.clone() if torch.is_tensor(a) else a for a in inputs]
        starts = {a.grad_fn for a in copies[:n_x]} - {None}
        try:
            outputs: Arrays = call(*copies)
        except (RuntimeError, TypeError, ValueError, AttributeError) as error:
            if _shows_numpy_code(error):
                raise NotNative(str(error).partition("\n")[0]) from error
            raise
        ys = outputs[:n_y]
        if ys and starts and (not all(map(torch.is_tensor, ys)) or starts.isdisjoint(graph(ys))):
            raise LostGraphError(_LOST)
        return outputs

    return checked


def _attached(results: Arrays, inputs: Arrays, device: torch.device | None) -> Arrays:
    """Results for an outer derivative, to which a constant one would look like a lost graph."""
    zero = sum(a.reshape(-1)[:0].sum() for a in inputs if getattr(a, "requires_grad", False))
    tensors = [r if torch.is_tensor(r) else _tensor(r, device) for r in results]
    return [
        (r + torch.as_tensor(zero).to(r.dtype) if r.is_floating_point() else r.clone()).contiguous()
        for r in tensors
    ]


def _device(function: Function) -> torch.device | None:
    return next((a.device for a in function.examples if isinstance(a, torch.Tensor)), None)


def _tensor(value: Any, device: torch.device | None, native: bool = False) -> Any:
    """A tensor without history. Native code gets a copy, which it may write into, and floats as they are."""
    if type(value) is np.ndarray:
        # An axis of length one may have any stride, which torch refuses, so the flags are not enough.
        shared = not native and value.flags.carray and 1 not in value.shape and value.size
        tensor = torch.from_numpy(value if shared else value.copy())
    elif isinstance(value, torch.Tensor):
        return value.detach().clone() if native or value.is_inference() else value.detach()
    elif native and type(value) is float:
        return value
    else:
        tensor = torch.from_numpy(np.array(value))
    return tensor if device is None else tensor.to(device)


def _own_array(result: Any) -> Any:
    return fresh(result.numpy(force=True) if isinstance(result, torch.Tensor) else result)


def _own_tensor(result: Any, device: torch.device | None) -> torch.Tensor:
    # Torch's gradients may share memory with each other, or have stride 0.
    tensor = result.detach() if isinstance(result, torch.Tensor) else _tensor(result, device)
    return tensor.clone(memory_format=torch.contiguous_format)


def _shows_numpy_code(error: Exception) -> bool:
    if isinstance(error, AttributeError):
        return isinstance(error.obj, torch.Tensor) and hasattr(np.ndarray, error.name or "")
    if any(isinstance(error, kind) and text in str(error) for kind, text in _NUMPY_ONLY_TEXT):
        return True
    # np.sum and its kin call the tensor's method, with keywords that it does not know.
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return (
        isinstance(error, TypeError)
        and frame.f_globals.get("__name__", "").startswith("numpy.")
        and any(isinstance(value, torch.Tensor) for value in frame.f_locals.values())
    )
