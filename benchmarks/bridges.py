"""Time a step of a jitted loop that takes the gradient of a preparation, beside a rewrite in JAX."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import branches
import jax
import jax.numpy as jnp
import numpy as np
import waves
from branches import Vector, milliseconds

import diffiface as di

STEPS = 200
MODELS: dict[str, tuple[Callable[[Vector], object], Callable[..., object], list[float]]] = {
    "thermostat, 8,760 hours": branches.MODELS["thermostat, 8,760 hours"],
    "Newton's method in a loop, 2,000 solves": branches.MODELS["Newton's method in a loop, 2,000 solves"],
    **{name: (partial(f, np), partial(f, jnp), start) for name, (f, start) in waves.MODELS.items()},
}


def _microseconds(f: Callable[[jax.Array], object], start: Vector) -> float:
    """Return the time of a step, at points that lie within 5% of the start."""
    gradients = jax.jit(lambda points: jax.lax.map(jax.grad(f), points))
    runs = start * np.random.default_rng(1).uniform(0.95, 1.05, (6, STEPS, len(start)))
    return 1e3 * milliseconds(lambda points: gradients(points).block_until_ready(), runs) / STEPS


def main() -> None:
    print("| Model | Preparation | JAX rewrite | Lead |\n| --- |" + " ---: |" * 3)
    with jax.enable_x64():
        for name, (f, rewrite, numbers) in MODELS.items():
            prep = di.prepare(f, start := np.array(numbers))
            np.testing.assert_allclose(jax.jit(jax.grad(prep))(start), jax.grad(rewrite)(start), 1e-6, 1e-12)
            ours, theirs = _microseconds(prep, start), _microseconds(rewrite, start)
            print(f"| {name} | {ours:,.1f} | {theirs:,.1f} | {theirs / ours:.1f} |")


if __name__ == "__main__":
    main()
