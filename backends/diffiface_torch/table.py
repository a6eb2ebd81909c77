"""The primitives in PyTorch."""

from __future__ import annotations

import math
from operator import itemgetter
from typing import Any

import torch

from diffiface.backend_kit.lowering import Compute, Row, Table, always, named
from diffiface.ir.core import Node, uniform
from diffiface.ir.primitives.structure import as_slices


def _dtype(node: Node) -> Any:
    return getattr(torch, node.dtype.name)


def _on_floats(function: Compute) -> Row:
    """For what differs from NumPy on integers, as a division by zero does."""
    return lambda node: function if node.dtype.kind == "f" else None


def _over_axes(function: Compute) -> Row:
    return lambda node: lambda x: function(x, node.params)


def _keeping_dtype(function: Compute) -> Row:
    def row(node: Node) -> Compute:
        axes, dtype = node.params, _dtype(node)
        return lambda x: function(x, axes, dtype=dtype)

    return row


def _prod(x: torch.Tensor, axes: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    for axis in reversed(axes):
        x = x.prod(axis, dtype=dtype)
    return x


def _power(node: Node) -> Compute | None:
    if node.dtype.kind != "f":
        return None
    if uniform(node.args[1]) is None:
        return torch.pow
    exponent = float(node.args[1].params)  # several times as fast as a tensor
    return lambda a, _: a.pow(exponent)


def _broadcast(node: Node) -> Compute:
    shape, padded = node.shape, [1 if k in node.params else n for k, n in enumerate(node.shape)]
    if node.params[-1] == len(node.params) - 1:
        return lambda x: x.expand(shape)
    return lambda x: x.reshape(padded).expand(shape)


def _slice(node: Node) -> Compute:
    backwards = [axis for axis, k in enumerate(k for k in node.params if type(k) is range) if k.step < 0]
    key = as_slices(tuple([k[::-1] if type(k) is range and k.step < 0 else k for k in node.params]))
    return (lambda x: x[key].flip(backwards)) if backwards else itemgetter(key)


def _scatter_add(node: Node) -> Compute:
    shape, stacked = node.shape, (math.prod(node.args[1].shape), *node.shape[1:])
    return lambda x, rows: x.new_zeros(shape).index_add(0, rows.reshape(-1), x.reshape(stacked))


def _nan_on_failure(function: Compute) -> Row:
    def compute(*args: torch.Tensor) -> torch.Tensor:
        found, failed = function(*args)
        return torch.where(failed[..., None, None] != 0, math.nan, found)

    return always(compute)


def _triangular_solve(node: Node) -> Compute:
    return lambda a, b: torch.linalg.solve_triangular(a, b, upper=not node.params[0])


TABLE = Table(
    direct={
        **named(torch, "add subtract multiply divide negative square sqrt where matmul"),
        **named(torch, "exp exp2 log log2 log10 log1p sin cos tan sinh cosh"),
        **named(torch, "maximum minimum less less_equal not_equal"),
        **named(torch, "logical_and logical_or logical_not bitwise_and bitwise_or bitwise_xor"),
        "equal": always(torch.eq),
        "absolute": _on_floats(torch.abs),
        "sign": _on_floats(lambda a: torch.where(a.isnan(), a, a.sign())),
        "floor": _on_floats(torch.floor),
        "ceil": _on_floats(torch.ceil),
        "trunc": _on_floats(torch.trunc),
        "rint": _on_floats(torch.round),
        "floor_divide": _on_floats(torch.floor_divide),
        "power": _power,
        "cast": lambda node: lambda x: x.to(_dtype(node)),
        "reshape": lambda node: lambda x: x.reshape(node.shape),
        "transpose": _over_axes(torch.permute),
        "broadcast": _broadcast,
        "slice": _slice,
        "concat": lambda node: lambda *parts: torch.cat(parts, node.params[0]),
        "take": lambda node: lambda x, rows: x.index_select(0, rows.reshape(-1)).reshape(node.shape),
        "scatter_add": _scatter_add,
        "sum": _keeping_dtype(torch.sum),
        "cumsum": _keeping_dtype(torch.cumsum),
        "max": _over_axes(torch.amax),
        "min": _over_axes(torch.amin),
        "argmax": _over_axes(torch.argmax),
        "argmin": _over_axes(torch.argmin),
    },
    # Torch's rules for these overflow, lose digits or give NaN where the derivative is an ordinary number.
    value_only={
        **named(torch, "expm1 tanh arcsin arccos arctan arcsinh arccosh arctanh"),
        **named(torch, "arctan2 hypot logaddexp copysign"),
        "remainder": _on_floats(torch.remainder),
        "fmod": _on_floats(torch.fmod),
        **named(torch.special, "erf erfc erfcx gammaln log_ndtr"),
        **named(torch.linalg, "det slogdet"),
        "solve": _nan_on_failure(torch.linalg.solve_ex),
        "inv": _nan_on_failure(torch.linalg.inv_ex),
        "cholesky": _nan_on_failure(torch.linalg.cholesky_ex),
        "triangular_solve": _triangular_solve,
        "prod": _keeping_dtype(_prod),
        "cumprod": _keeping_dtype(torch.cumprod),
    },
)
