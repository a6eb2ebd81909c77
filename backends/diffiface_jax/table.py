"""The primitives in JAX."""

# mypy: allow-untyped-calls

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from diffiface.backend_kit.lowering import Compute, Row, Table, always, named
from diffiface.ir.core import Node
from diffiface.ir.primitives import windows as w
from diffiface.ir.primitives.structure import as_slices


def _over_axes(function: Compute) -> Row:
    return lambda node: lambda x: function(x, node.params).astype(node.dtype)


def _divide(a: Any, b: Any) -> Any:
    """Left alone, XLA multiplies by a reciprocal, so that 49 / 49 < 1, and overflows in a / b / c."""
    return jnp.divide(lax.optimization_barrier(a), lax.optimization_barrier(b))


def _concat(parts: Sequence[Any], axis: int) -> Any:
    """In groups, since the time to compile one join grows faster than the number of its parts."""
    while len(parts) > 1:
        parts = [lax.concatenate(parts[k : k + 32], axis) for k in range(0, len(parts), 32)]
    return parts[0]


def _division(function: Compute) -> Row:
    def on_integers(a: Any, b: Any) -> Any:
        return jnp.where(b == 0, 0, function(a, b))

    return lambda node: function if node.dtype.kind == "f" else on_integers


def _logarithm(function: Compute, base: int) -> Row:
    """Exact at the powers of the base, as NumPy's is, since `floor` often follows."""

    def compute(a: Any) -> Any:
        y = function(a)
        return jnp.where(jnp.power(base, jnp.rint(y)) == a, jnp.rint(y), y)

    return always(compute)


def _broadcast(node: Node) -> Compute:
    kept = [k for k in range(node.ndim) if k not in node.params]
    return lambda x: lax.broadcast_in_dim(x, node.shape, kept)


def _window(node: Node) -> Compute | None:
    """A window that is all of one piece is a slice, which XLA reads and writes in place."""
    shape, prim = w.shape_of(node), node.prim
    size, pattern = math.prod(shape), w.pattern_of(shape, node.params)

    def by_positions(x: jax.Array, starts: jax.Array, *value: jax.Array) -> jax.Array:
        places = jnp.ravel(x).at[jnp.expand_dims(starts, range(-len(shape), 0)) + pattern]
        if prim is w.window:
            return places.get(mode="clip")
        return (places.set if prim is w.update else places.add)(value[0], mode="clip").reshape(node.shape)

    def as_slice(x: jax.Array, start: jax.Array, *value: jax.Array) -> jax.Array:
        flat = jnp.ravel(x)
        part = lax.dynamic_slice(flat, [start], [size])
        if value:
            part = jnp.ravel(value[0]) + part if prim is w.accumulate else jnp.ravel(value[0])
        return (lax.dynamic_update_slice(flat, part, [start]) if value else part).reshape(node.shape)

    if prim is w.accumulate and node.dtype.kind == "b":
        return lambda x, starts, value: by_positions(x.astype(int), starts, value.astype(int)) > 0
    return as_slice if w.is_contiguous(shape, node.params) and not node.args[1].shape else by_positions


def _triangular_solve(node: Node) -> Compute:
    return lambda a, b: lax.linalg.triangular_solve(a, b, left_side=True, lower=node.params[0])


def _cholesky(a: Any) -> Any:
    """JAX would average the two triangles."""
    return jnp.linalg.cholesky(jnp.where(jnp.tri(a.shape[-1], dtype=bool), a, a.mT))


TABLE = Table(
    direct={
        **named(jnp, "add subtract multiply negative square sqrt cbrt exp log log1p where matmul"),
        **named(jnp, "sin cos tan sinh cosh"),
        **named(jnp, "sign floor ceil trunc rint less less_equal equal not_equal"),
        **named(jnp, "logical_and logical_or logical_not bitwise_and bitwise_or bitwise_xor"),
        "floor_divide": _division(jnp.floor_divide),
        "cast": lambda node: lambda x: lax.convert_element_type(x, node.dtype),
        "reshape": lambda node: lambda x: lax.reshape(x, node.shape),
        "transpose": lambda node: lambda x: lax.transpose(x, node.params),
        "broadcast": _broadcast,
        "slice": lambda node: lambda x: x[as_slices(node.params)],
        "concat": lambda node: lambda *parts: _concat(parts, node.params[0]),
        "take": always(lambda x, rows: jnp.take(x, rows, 0, mode="clip")),
        "scatter_add": lambda node: lambda x, rows: jnp.zeros(node.shape, node.dtype).at[rows].add(x),
        **dict.fromkeys(["window", "update", "accumulate"], _window),
        "sum": _over_axes(jnp.sum),
        "cumsum": _over_axes(jnp.cumsum),
        "argmax": _over_axes(jnp.argmax),
        "argmin": _over_axes(jnp.argmin),
        **named(jnp.linalg, "solve inv"),
        "triangular_solve": _triangular_solve,
        "cholesky": always(_cholesky),
    },
    value_only={
        **named(jnp.linalg, "det slogdet"),
        # JAX has other conventions at their kinks.
        **named(jnp, "absolute copysign maximum minimum power hypot"),
        "max": _over_axes(jnp.max),
        "min": _over_axes(jnp.min),
        # Its rules for these overflow, or lose digits, where the derivative is an ordinary number.
        **named(jnp, "expm1 tanh arcsin arccos arctan arcsinh arccosh arctanh arctan2 logaddexp"),
        "divide": always(_divide),
        "remainder": _division(jnp.remainder),
        "fmod": _division(jnp.fmod),
        "exp2": always(lambda a: jnp.power(2, a)),
        "log2": _logarithm(jnp.log2, 2),
        "log10": _logarithm(jnp.log10, 10),
        **named(lax, "erf erfc"),
        "gammaln": always(lax.lgamma),
        "psi": always(lax.digamma),
        "prod": _over_axes(jnp.prod),
        "cumprod": _over_axes(jnp.cumprod),
    },
)
