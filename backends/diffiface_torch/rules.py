"""Giving PyTorch the core's own values and rules."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any

import numpy as np
import torch

from diffiface.backend_kit import lowering
from diffiface.backend_kit.lowering import Compute, Row, Step
from diffiface.ir.core import Node

#: Set while a backward pass is recorded only to be transposed, which must not ask for second derivatives.
SEEDS_ONLY = ContextVar("seeds_only", default=False)


class _WithRule(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, step: Step, value: Compute, *args: torch.Tensor) -> tuple[torch.Tensor, ...]:
        results = tuple(value(*args))
        context.step = step
        context.set_materialize_grads(False)  # a zero for an unused result could meet an infinity
        context.save_for_backward(*args, *results)
        return results

    @staticmethod
    def backward(context: Any, *cotangents: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        saved, n = context.saved_tensors, len(context.step.inputs)
        if SEEDS_ONLY.get():
            saved = [tensor.detach() for tensor in saved]
        wanted = [k for k, needed in enumerate(context.needs_input_grad[2:]) if needed]
        found = dict(zip(wanted, context.step.vjp(saved[:n], saved[n:], cotangents, wanted)))
        return None, None, *map(found.get, range(n))


class Lowering(lowering.Lowering):
    def row(self, rows: Mapping[str, Row], node: Node) -> Compute | None:
        # Tensors can hold the wider unsigned integers, but few operations take them.
        if any(a.dtype.kind == "u" and a.dtype.itemsize > 1 for a in (node, *node.args)):
            return None
        return super().row(rows, node)

    def constant(self, node: Node) -> Any:
        return torch.from_numpy(np.array(node.params)).expand(node.shape)

    def unstack(self, array: Any) -> Any:
        return array.unbind()  # the derivative of each array[k] would be as large as the array

    def stack(self, rows: Sequence[Any]) -> Any:
        return torch.stack(tuple(rows))

    def detach(self, array: Any) -> Any:
        return array.detach()

    def callback(self, step: Step) -> Compute:
        return lambda *args: [
            torch.from_numpy(r) for r in step.on_numpy(*[a.numpy(force=True) for a in args])
        ]

    def with_rule(self, step: Step, value: Compute) -> Compute:
        return partial(_WithRule.apply, step, value)
