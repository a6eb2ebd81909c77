"""PyTorch as a backend, for recorded NumPy code and for code written in torch."""

from __future__ import annotations

import traceback
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from diffiface.errors import UntraceableError
from diffiface.lowering import LibraryBackend, fresh
from diffiface.protocol import Function, NotNative, Run

from .rules import Lowering
from .table import TABLE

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


class Backend(LibraryBackend):
    """`native=True` hands the function to torch untouched, and `native=False` always records it."""

    name = "torch"
    protocol = 1
    lowering = Lowering
    table = TABLE

    def value(self, function: Function) -> Run:
        return self._run(function, differentiate=False)

    def vjp(self, function: Function) -> Run:
        return self._run(function, differentiate=True)

    gradient = vjp  # without a cotangent, torch starts from 1

    def _run(self, function: Function, differentiate: bool) -> Run:
        with torch.inference_mode(False):  # a constant made in that mode could never be saved for backward
            forward = self.forward(function)
        native, n_inputs, n_y = function.call is not None, len(function.examples), function.n_y
        # Native code sees the same tensors under every operator, so that it behaves the same.
        n_x = function.n_x if native or differentiate else 0
        device = next((a.device for a in function.examples if isinstance(a, torch.Tensor)), None)
        finish = (lambda r: _own_tensor(r, device)) if function.native_results else _own_array
        writes = False

        def run(*values: Any) -> Sequence[Any]:
            nonlocal writes
            if not torch.is_grad_enabled() or torch.is_inference_mode_enabled():
                with torch.inference_mode(False), torch.enable_grad():
                    return run(*values)
            inputs = [_tensor(a, device, native) for a in values[:n_inputs]]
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
            found = _pull(outputs[:n_y], values[n_inputs:], x, native) if differentiate else ()
            return *map(finish, found), *map(finish, outputs), *notes

        return run


def _pull(ys: list[Any], seeds: Sequence[Any], x: list[torch.Tensor], native: bool) -> Sequence[torch.Tensor]:
    live, weights = [y for y in ys if getattr(y, "requires_grad", False)], None
    if seeds:
        pairs = [(w, y) for w, y in zip(seeds, ys) if getattr(y, "requires_grad", False)]
        weights = [_tensor(w, y.device).to(y.dtype) for w, y in pairs]
    found = torch.autograd.grad(live, x, weights, allow_unused=True) if live else [None] * len(x)
    unused = [g is None for g in found]
    if native and (all(unused) or (len(live) < len(ys) and not all(map(torch.is_tensor, ys)))):
        raise LostGraphError(
            "Torch cannot trace the value of the function back to x, so the derivative would be lost. "
            "The usual causes are .item(), float(), .detach(), no_grad() and torch.tensor([...]), for which "
            "there is torch.stack. If the value is meant to be constant, add 0 * x.sum() to it."
        )
    return [torch.zeros_like(a) if g is None else g for a, g in zip(x, found)]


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
