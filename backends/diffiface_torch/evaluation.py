"""Computing a derivative of a preparation on tensors, also while `make_fx` is tracing them.

`torch.func.linearize` traces so. It sees only torch's own operators, and would take any other result for a
constant. So there the derivative is an operator too, which names it by a number.
"""

from __future__ import annotations

import functools
import itertools
import sys
import weakref
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from diffiface.bridge.derivative import Derivative
from diffiface.errors import InputError

_numbers = itertools.count()
_traced: weakref.WeakValueDictionary[int, Derivative] = weakref.WeakValueDictionary()


def _computed(derivative: Derivative, operands: Sequence[Tensor]) -> list[Tensor]:
    results = derivative([operand.numpy(force=True) for operand in operands])
    wrt = derivative.order.wrt
    # A derivative in a leaf goes to the device of that leaf, and all else to that of x.
    homes = [operands[0]] * (len(results) - len(wrt)) + [operands[k] for k in wrt]
    return [torch.from_numpy(result).to(home.device) for result, home in zip(results, homes)]


def _by_number(number: int, operands: Sequence[Tensor]) -> list[Tensor]:
    if (derivative := _traced.get(number)) is None:
        raise InputError(
            "This graph calls a preparation that no longer exists. Keep the Prep while you use it."
        )
    return _computed(derivative, operands)


@functools.cache
def _operator() -> Callable[[int, Sequence[Tensor]], list[Tensor]]:
    schema = "(int number, Tensor[] operands) -> Tensor[]"
    return torch.library.custom_op("diffiface::derivative", _by_number, mutates_args=(), schema=schema)


def evaluate(derivative: Derivative, operands: Sequence[Tensor]) -> list[Tensor]:
    tracing = sys.modules.get("torch.fx.experimental.proxy_tensor")
    if not (tracing and tracing.get_proxy_mode()):
        return _computed(derivative, operands)
    number = derivative.engines.named.setdefault(derivative, next(_numbers))
    _traced.setdefault(number, derivative)
    return _operator()(number, list(operands))
