"""Giving autograd the core's own values and rules."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from operator import getitem
from typing import Any

import numpy as np
from autograd.extend import Box, VSpace, defvjp, defvjp_argnums, primitive
from autograd.tracer import getval

from diffiface.backend_kit import lowering
from diffiface.backend_kit.lowering import Compute, Step
from diffiface.ir.core import TUPLE, Node
from diffiface.ir.derivatives import carries_derivative


class _Results(tuple[Any, ...]):
    """For a plain tuple autograd would give each unused result a zero, which could meet an infinity."""


class _ResultsBox(Box):  # type: ignore[misc]
    __slots__ = ()


class _Cotangents(dict[int, Any]):
    """Those of the results that are used, by position."""


class _CotangentSpace(VSpace):  # type: ignore[misc]
    def _add(self, a: _Cotangents, b: _Cotangents) -> _Cotangents:
        return _Cotangents({**a, **b, **{k: a[k] + b[k] for k in a.keys() & b.keys()}})

    _mut_add = _add


def _unpack(step: Step, results: Any) -> list[Any]:
    return [
        _item(results, k) if form.dtype.kind == "f" else getval(results)[k]
        for k, form in enumerate(step.results)
    ]


def _vjp(positions: Sequence[int], results: Any, args: Sequence[Any], options: Any) -> Compute:
    step, _, *values = args

    def pull(given: _Cotangents) -> list[Any]:
        wanted, cotangents = [k - 2 for k in positions], [given.get(k) for k in range(len(step.results))]
        found = step.vjp(values, _unpack(step, results), cotangents, wanted)
        return [np.zeros_like(getval(values[k])) if g is None else g for k, g in zip(wanted, found)]

    return pull


# One primitive serves all steps, since autograd keeps every primitive for good.
_apply = primitive(lambda step, value, *args: _Results(value(*args)))
_item = primitive(getitem)
_stack = primitive(lambda *rows: np.array(rows))
defvjp_argnums(_stack, lambda positions, *_: lambda g: [g[k] for k in positions])
defvjp_argnums(_apply, _vjp)
defvjp(_item, lambda result, results, k: lambda g: _Cotangents({k: g}))
_ResultsBox.register(_Results)
_CotangentSpace.register(_Cotangents)


def with_rule(step: Step, value: Compute, *args: object) -> list[np.ndarray]:
    """Compute the results of a step by `value`, so that autograd takes their derivative from the step."""
    return _unpack(step, _apply(step, value, *args))


class Lowering(lowering.Lowering):
    def lower(self, node: Node) -> Compute:
        if self.differentiates and (carries_derivative(node) or node.dtype is TUPLE):
            return super().lower(node)
        evaluate = node.prim.evaluator(node)
        return lambda *args: evaluate(*map(getval, args))

    def constant(self, node: Node) -> Any:
        return node.prim.evaluator(node)()

    def stack(self, rows: Sequence[Any]) -> Any:
        return _stack(*rows)

    def detach(self, array: Any) -> Any:
        return getval(array)

    def callback(self, step: Step) -> Compute:
        evaluate = step.node.prim.evaluator(step.node)
        return evaluate if step.several else lambda *args: [evaluate(*args)]

    def with_rule(self, step: Step, value: Compute) -> Compute:
        return partial(with_rule, step, value)
