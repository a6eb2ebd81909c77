"""JAX's forward mode, reverse mode and batching, on flat functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from diffiface.backend_kit import calculus
from diffiface.backend_kit.calculus import Arrays, Flat, Linear


class Calculus(calculus.Calculus):
    def pullback(self, f: Flat, x: Arrays, n: int) -> tuple[Linear, Arrays]:
        ys, back, outputs = jax.vjp(_with_aux(f, n), *x, has_aux=True)

        return self.linear(lambda seeds, again: back(_like(seeds, ys)), len(x)), outputs

    def jvp(self, f: Flat, x: Arrays, n: int, tangents: Arrays) -> Arrays:
        _, found, outputs = jax.jvp(_with_aux(f, n), list(x), _like(tangents, x), has_aux=True)
        return *found, *outputs

    def ones(self, like: Any) -> Any:
        return jnp.ones_like(_inexact(like))

    def each(self, single: Callable[[Arrays], Arrays], seeds: Arrays, n: int) -> Arrays:
        def parted(row: Arrays) -> tuple[Arrays, Arrays]:
            found = single(row)
            return found[:n], found[n:]

        try:
            mapped, shared = jax.vmap(parted, out_axes=(0, None))(seeds)
        except NotImplementedError:  # something without a batching rule, such as a bare pure_callback
            mapped, repeated = lax.map(parted, seeds)
            shared = [rows[0] for rows in repeated]
        return *mapped, *shared


def residuals(f: Flat, x: Arrays, n: int) -> tuple[Any, Arrays, Arrays]:
    """The jaxpr of the JVP at x, the arrays that it needs from the forward work, and the outputs."""
    _, push, outputs = jax.linearize(_with_aux(f, n), *x, has_aux=True)
    closed = jax.make_jaxpr(push)(*x)
    return closed.jaxpr, closed.consts, outputs


def products(jaxpr: Any, transposed: bool, kept: Arrays, seeds: Arrays) -> Arrays:
    """A batch of products with what `residuals` gave."""
    x, y = [v.aval for v in jaxpr.invars], [v.aval for v in jaxpr.outvars]

    def push(*tangents: Any) -> Any:
        return jax.core.eval_jaxpr(jaxpr, kept, *tangents)

    def single(row: Arrays) -> Any:
        return jax.linear_transpose(push, *x)(_like(row, y)) if transposed else push(*_like(row, x))

    return Calculus(False, False).each(single, seeds, len(x if transposed else y))


def _with_aux(f: Flat, n: int) -> Callable[..., tuple[Arrays, Arrays]]:
    def differentiated(*x: Any) -> tuple[Arrays, Arrays]:
        outputs = f(*x)
        return list(map(_inexact, outputs[:n])), outputs

    return differentiated


def _inexact(y: Any) -> Any:
    y = jnp.asarray(y)
    return y if jnp.issubdtype(y.dtype, jnp.inexact) else y.astype(float)


def _like(seeds: Arrays, arrays: Arrays) -> list[Any]:
    return [jnp.asarray(seed, jnp.result_type(a.dtype)) for seed, a in zip(seeds, arrays)]
