"""Time unchanged models with branches beside their rewrites in JAX, at points that move."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import speedups
from jax import lax
from speedups import Group, Speedup
from timing import Measured, Vector, measured, seconds, trial_point

State: TypeAlias = tuple[jax.Array, jax.Array]

NOISE = np.random.default_rng(0).normal(size=1_000_000)
OUTSIDE = 10 + 8 * np.sin(np.arange(8760) / 1400) + NOISE[:8760]
VOLTAGES = np.linspace(0.1, 5, 2000)


def thermostat(p: Vector) -> float:
    """A year of hourly heating, switched with hysteresis."""
    leak, power, low, high = p
    inside, is_on, cost = 20.0, False, 0.0
    for outside in OUTSIDE:
        if inside < low:
            is_on = True
        elif inside > high:
            is_on = False
        inside += leak * (outside - inside) + (power if is_on else 0)
        cost += max(19 - inside, 0) ** 2 + (0.1 * power if is_on else 0)
    return cost


def thermostat_in_jax(p: jax.Array) -> jax.Array:
    def hour(state: State, outside: jax.Array) -> tuple[State, jax.Array]:
        inside, is_on = state
        is_on = (inside < p[2]) | (is_on & (inside <= p[3]))
        inside += p[0] * (outside - inside) + p[1] * is_on
        return (inside, is_on), jnp.maximum(19 - inside, 0) ** 2 + 0.1 * p[1] * is_on

    return jnp.sum(lax.scan(hour, (jnp.float64(20), jnp.bool_(False)), jnp.asarray(OUTSIDE))[1])


def diode(p: Vector) -> float:
    """The currents through a diode and a resistor, each by Newton's method from the one before."""
    drop, total = 0.0, 0.0
    for voltage in VOLTAGES:
        for _ in range(10):
            current = p[0] * np.expm1(drop / p[1])
            step = (drop + p[2] * current - voltage) / (1 + p[2] * (current + p[0]) / p[1])
            drop -= step
            if abs(step) < 1e-10:
                break
        total += (voltage - drop) / p[2]
    return total


def diode_in_jax(p: jax.Array) -> jax.Array:
    """JAX cannot take the gradient of a `while_loop`, so the iterations after the `break` are masked."""

    def solve(drop: jax.Array, voltage: jax.Array) -> tuple[jax.Array, jax.Array]:
        def newton(state: State, _: None) -> tuple[State, None]:
            drop, is_done = state
            current = p[0] * jnp.expm1(drop / p[1])
            step = (drop + p[2] * current - voltage) / (1 + p[2] * (current + p[0]) / p[1])
            return (jnp.where(is_done, drop, drop - step), is_done | (abs(step) < 1e-10)), None

        drop = lax.scan(newton, (drop, jnp.bool_(False)), length=10)[0][0]
        return drop, (voltage - drop) / p[2]

    return jnp.sum(lax.scan(solve, jnp.float64(0), jnp.asarray(VOLTAGES))[1])


def threshold(p: Vector) -> float:
    """A moving average whose weight depends on the sign of the last error."""
    error, total = 0.0, 0.0
    for reading in NOISE:
        error = reading - (p[0] if error > 0 else p[1]) * error
        total += error**2
    return total


def threshold_in_jax(p: jax.Array) -> jax.Array:
    def step(error: jax.Array, reading: jax.Array) -> tuple[jax.Array, jax.Array]:
        error = reading - jnp.where(error > 0, p[0], p[1]) * error
        return error, error**2

    return jnp.sum(lax.scan(step, jnp.float64(0), jnp.asarray(NOISE))[1])


MODELS = {
    "thermostat, 8,760 hours": (thermostat, thermostat_in_jax, [0.05, 1.5, 18.0, 22.0]),
    "Newton's method in a loop, 2,000 solves": (diode, diode_in_jax, [1e-3, 0.2, 10.0]),
    "threshold model, a million steps": (threshold, threshold_in_jax, [0.5, -0.3]),
}


def _row(
    name: str, f: Callable[[Vector], float], rewrite: Callable[[jax.Array], jax.Array], start: Vector
) -> Speedup:
    ours, peer, point = measured(f, start), jax.jit(jax.grad(rewrite)), trial_point(start)
    np.testing.assert_allclose(ours.prep.gradient(point), peer(point), rtol=1e-6, atol=1e-9)
    row = Speedup(name, ours.per_call, seconds(lambda point: np.asarray(peer(point)), start))
    print(ours.line(name, row.theirs))
    return row


def main() -> None:
    options = speedups.options(__doc__).parse_args()
    print(Measured.head("JAX rewrite"))
    with jax.enable_x64():
        rows = [
            _row(name, f, rewrite, np.array(start))
            for name, (f, rewrite, start) in MODELS.items()
            if options.only in name
        ]
    speedups.save(
        options.save, "branches", Group("Gradients of loops with branches, against a rewrite in JAX", rows)
    )


if __name__ == "__main__":
    main()
