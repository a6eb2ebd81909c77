"""Time a step of a jitted loop that takes the gradient of a preparation, beside a rewrite in JAX."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import count, islice

import branches
import jax
import jax.numpy as jnp
import numpy as np
import speedups
import tables
import waves
from speedups import Group, Speedup
from timing import Vector, seconds_at

import diffiface as di
from diffiface.runtime.nearby import nearby

STEPS = 200
MODELS: dict[str, tuple[Callable[[Vector], object], Callable[..., object], list[float]]] = {
    "thermostat, 8,760 hours": branches.MODELS["thermostat, 8,760 hours"],
    "Newton's method in a loop, 2,000 solves": branches.MODELS["Newton's method in a loop, 2,000 solves"],
    **{name: (partial(f, np), partial(f, jnp), start) for name, (f, start) in waves.MODELS.items()},
}


def _step(f: Callable[[jax.Array], object], start: Vector) -> float:
    """Return the seconds of a step, each of which is at a new point near the start."""
    gradients, points = jax.jit(lambda batch: jax.lax.map(jax.grad(f), batch)), nearby(start)
    batches = (np.array(list(islice(points, STEPS))) for _ in count())
    gradients(next(batches))  # which compiles it
    return seconds_at(lambda batch: gradients(batch).block_until_ready(), batches) / STEPS


def _row(name: str, f: Callable[[Vector], object], rewrite: Callable[..., object], start: Vector) -> Speedup:
    prep = di.prepare(f, start)
    np.testing.assert_allclose(jax.jit(jax.grad(prep))(start), jax.grad(rewrite)(start), 1e-6, 1e-12)
    row = Speedup(name, _step(prep, start), _step(rewrite, start))
    print(tables.line(name, *map(tables.figure, (1e6 * row.ours, 1e6 * row.theirs, row.ratio))))
    return row


def main() -> None:
    options = speedups.options(__doc__).parse_args()
    print(tables.head("Model", "Preparation", "JAX rewrite", "Lead"))
    with jax.enable_x64():
        rows = [
            _row(name, f, rewrite, np.array(start))
            for name, (f, rewrite, start) in MODELS.items()
            if options.only in name
        ]
    speedups.save(
        options.save, "bridges", Group("Gradients inside a jitted loop, against a rewrite in JAX", rows)
    )


if __name__ == "__main__":
    main()
