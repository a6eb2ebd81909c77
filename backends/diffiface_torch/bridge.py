"""A preparation as an operation of torch's autograd and of `torch.func`."""

# mypy: allow-untyped-calls

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Protocol, cast

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad

from diffiface.bridge import library
from diffiface.bridge.derivative import Derivative
from diffiface.bridge.library import T
from diffiface.bridge.rules import Rules, with_gradient
from diffiface.ir.core import DType

from .evaluation import evaluate


class _Context(Protocol):
    derivative: Derivative
    n_operands: int
    saved_tensors: tuple[Tensor, ...]
    needs_input_grad: tuple[bool, ...]

    def set_materialize_grads(self, value: bool) -> None: ...
    def save_for_backward(self, *tensors: Tensor) -> None: ...
    def save_for_forward(self, *tensors: Tensor) -> None: ...
    def mark_non_differentiable(self, *tensors: Tensor) -> None: ...


def _is_constant(derivative: Derivative, k: int) -> bool:
    """Tell whether a result is an output of the function that is not differentiated."""
    is_output = not derivative.order.outputs and k < len(derivative.dtypes)
    return is_output and k not in derivative.layout.differentiated


def _rules_in(context: _Context) -> Rules[Tensor]:
    saved, n = context.saved_tensors, context.n_operands
    return Rules(Bridge(), context.derivative, saved[:n], saved[n:])


class _Operation(torch.autograd.Function):
    @staticmethod
    def forward(derivative: Derivative, *operands: Tensor) -> tuple[Tensor, ...]:
        return tuple(evaluate(derivative, operands))

    @staticmethod
    def setup_context(
        context: _Context, inputs: tuple[Derivative, *tuple[Tensor, ...]], output: Sequence[Tensor]
    ) -> None:
        derivative, *operands = inputs
        context.derivative, context.n_operands = derivative, len(operands)
        context.set_materialize_grads(False)  # a zero for an unused result could meet an infinity
        context.mark_non_differentiable(*[y for k, y in enumerate(output) if _is_constant(derivative, k)])
        context.save_for_backward(*operands, *derivative.gradient_in(output))
        context.save_for_forward(*operands, *derivative.gradient_in(output))

    @staticmethod
    def backward(context: _Context, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        own = _rules_in(context)
        wanted = [k for k, is_needed in enumerate(context.needs_input_grad[1:]) if is_needed]
        found = own.vjp(cotangents, wanted)
        return None, *[
            found[k].sum_to_size(operand.shape).to(operand) if k in found else None
            for k, operand in enumerate(own.operands)
        ]

    @staticmethod
    def jvp(context: _Context, _: None, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        return tuple(_rules_in(context).jvp(tangents))

    @staticmethod
    def vmap(
        info: object, axes: Sequence[int | None], derivative: Derivative, *operands: Tensor
    ) -> tuple[Sequence[Tensor], Sequence[int]]:
        moved = [a[None] if axis is None else a.movedim(axis, 0) for a, axis in zip(operands, axes[1:])]
        results = Bridge().call(derivative, moved)
        return results, (0,) * len(results)


class _Sum(torch.autograd.Function):
    """An addition that an outer forward mode sees, though it is made in a JVP rule."""

    generate_vmap_rule = True

    @staticmethod
    def forward(one: Tensor, other: Tensor) -> Tensor:
        return one + other

    @staticmethod
    def setup_context(context: _Context, inputs: object, output: object) -> None:
        pass

    @staticmethod
    def backward(context: _Context, cotangent: Tensor) -> tuple[Tensor, Tensor]:
        return cotangent, cotangent

    @staticmethod
    def jvp(context: _Context, one: Tensor, other: Tensor) -> Tensor:
        return Bridge().added(one, other)


class _Outside(torch.autograd.Function):
    """Does some work where `torch.func` runs a forward pass, which is outside all its transformations."""

    generate_vmap_rule = True

    @staticmethod
    def forward(work: Callable[[], None]) -> Tensor:
        work()
        return torch.empty(0)

    @staticmethod
    def setup_context(context: _Context, inputs: object, output: object) -> None:
        pass


def _in_old_batch(tensor: Tensor) -> bool:
    """Tell whether a tensor is one of `is_grads_batched=True`, for which torch does not ask the rule.

    Only private names reach those. Without them torch raises when it is asked for the numbers.
    """
    is_batched = getattr(getattr(torch._C, "_functorch", None), "is_legacy_batchedtensor", None)
    return bool(is_batched and is_batched(tensor))


def _is_in_graph(tensor: Tensor) -> bool:
    return tensor.requires_grad and torch.is_grad_enabled()


def _dtype(dtype: DType) -> torch.dtype:
    found: torch.dtype = getattr(torch, dtype.name)
    return found


def _as_tensor(value: object) -> Tensor:
    """Return a tensor as it is, and a copy of anything else."""
    return value if isinstance(value, Tensor) else torch.from_numpy(np.array(value, order="C"))


class Bridge(library.Bridge[Tensor]):
    follows_jvp_rules = False  # torch turns forward mode off in them, and on again only in a `Function`

    def call(self, value: Derivative, leaves: Sequence[object]) -> Sequence[Tensor]:
        # NumPy's arrays are copied, since the backward pass reads them later and torch would not see a write.
        device = next(leaf.device for leaf in leaves if isinstance(leaf, Tensor))
        operands = [_as_tensor(leaf) for leaf in leaves]
        wanted = [k for k, operand in enumerate(operands) if _is_in_graph(operand)]
        fused = with_gradient(value, wanted)
        results = self.apply(fused, operands)
        return tuple(
            [result.to(device) for result in (results if fused is value else results[: len(value.dtypes)])]
        )

    def apply(self, derivative: Derivative, operands: Sequence[Tensor]) -> Sequence[Tensor]:
        if any(map(_in_old_batch, operands)):
            moved = [torch._remove_batch_dim(a, 1, 0, 0) if _in_old_batch(a) else a[None] for a in operands]
            return [torch._add_batch_dim(result, 0, 1) for result in _Operation.apply(derivative, *moved)]
        results: Sequence[Tensor] = _Operation.apply(derivative, *operands)
        return results

    def numbers_in(self, array: Tensor) -> np.ndarray | None:
        try:
            return array.numpy(force=True)
        except RuntimeError:  # inside `torch.func`
            return None

    def is_differentiated(self, array: Tensor) -> bool:
        return (
            _is_in_graph(array)
            or self.numbers_in(array) is None
            or forward_ad.unpack_dual(array).tangent is not None
        )

    def converted(self, array: Tensor | np.ndarray, dtype: DType, like: Tensor | None = None) -> Tensor:
        tensor = _as_tensor(array)
        return tensor.to(tensor.device if like is None else like.device, _dtype(dtype))

    def for_native_code(self, array: Tensor | np.ndarray, dtype: DType, device: object) -> Tensor:
        return self.converted(array, dtype).to(str(device or "cpu"), copy=True)

    def added(self, one: Tensor, other: Tensor) -> Tensor:
        # The older batches, which have no forward mode, would lose their graph in a `Function`.
        return (
            one + other
            if _in_old_batch(one) or _in_old_batch(other)
            else cast(Tensor, _Sum.apply(one, other))
        )

    def eagerly(self, work: Callable[[], T]) -> T:
        results: list[T] = []
        _Outside.apply(torch.set_grad_enabled(torch.is_grad_enabled())(lambda: results.append(work())))
        return results[0]

    def detached(self, array: Tensor) -> Tensor:
        return array.detach()
