"""The workloads. Each is written once, against the namespace `xp` of whichever library runs it."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from peers import baseline

import diffiface as di


def curve_fit(xp: Any, p: Any, t: Any, observed: Any) -> Any:
    return xp.sum((p[0] * xp.exp(-p[1] * t) * xp.cos(p[2] * t + p[3]) - observed) ** 2)


def spring_chain(xp: Any, x: Any) -> Any:
    stretch = x[1:] - x[:-1]
    return xp.sum(0.5 * stretch**2 + 0.25 * stretch**4) + xp.sum(1 - xp.cos(x))


def poisson_regression(xp: Any, w: Any, features: Any, counts: Any) -> Any:
    log_rate = features @ w
    return xp.mean(xp.exp(log_rate) - counts * log_rate) + 0.01 * xp.sum(w**2)


def denoising(xp: Any, image: Any, noisy: Any) -> Any:
    down, across = image[1:, :-1] - image[:-1, :-1], image[:-1, 1:] - image[:-1, :-1]
    return xp.sum((image - noisy) ** 2) + 0.2 * xp.sum(xp.sqrt(down**2 + across**2 + 1e-4))


def gravity(xp: Any, positions: Any) -> Any:
    apart = positions[:, None, :] - positions[None, :, :]
    return -xp.sum(1 / xp.sqrt(xp.sum(apart**2, axis=2) + 0.01))


def autoencoder(xp: Any, weights: Any, batch: Any) -> Any:
    return xp.mean((xp.tanh(batch @ weights) @ weights.T - batch) ** 2)


def valley_loop(xp: Any, x: Any) -> Any:
    energy = 0.0
    for k in range(1, len(x)):
        energy += 100 * (x[k] - x[k - 1] ** 2) ** 2 + (x[k - 1] - 1) ** 2
    return energy


def volatility(xp: Any, p: Any, returns: Any) -> Any:
    variance, cost = p[0], 0.0
    for t in range(len(returns)):
        cost += xp.log(variance) + returns[t] ** 2 / variance
        variance = p[0] + p[1] * returns[t] ** 2 + p[2] * variance
    return cost


def hidden_states(xp: Any, logits: Any, evidence: Any) -> Any:
    moves = xp.exp(logits)
    belief, cost = evidence[0], 0.0
    for t in range(1, len(evidence)):
        belief = (belief @ moves) * evidence[t]
        cost -= xp.log(xp.sum(belief))
        belief = belief / xp.sum(belief)
    return cost


def diffusion(xp: Any, u: Any) -> Any:
    return xp.roll(u, 1) - 2 * u + xp.roll(u, -1) + xp.exp(u) / xp.sum(u**2)


def valley(xp: Any, x: Any) -> Any:
    return xp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (x[:-1] - 1) ** 2)


def workload(
    name: str,
    f: Callable[..., Any],
    inputs: Callable[[np.random.Generator], list[Any]],
    peers: tuple[str, ...] = ("jax.jit", "torch", "autograd"),
    op: str = "gradient",
) -> di.Scenario:
    """`inputs` takes a random generator, and gives x followed by args."""
    x, *args = inputs(np.random.default_rng(0))
    baselines = {peer: baseline(peer, f, op) for peer in peers}
    return di.Scenario(functools.partial(f, np), x, tuple(args), op, name, baselines=baselines)


def _matrices(name: str, f: Callable[..., Any], op: str) -> list[di.Scenario]:
    def of_size(n: int) -> di.Scenario:
        return workload(f"{name}, {n}", f, lambda r: [r.random(n)], ("jax.jit",), op)

    return [of_size(10), of_size(1000)]


# jax.jit would take minutes to compile a loop, and CasADi's scalars do not stand for NumPy's arrays.
EAGER = ("torch", "autograd")

scenarios = [
    workload("curve fit, 200 points", curve_fit, lambda r: [r.random(4), r.random(200), r.random(200)]),
    workload("spring chain, 10000", spring_chain, lambda r: [r.random(10_000)]),
    workload(
        "Poisson regression, 1000 x 20",
        poisson_regression,
        lambda r: [r.random(20) / 9, r.random((1000, 20)), r.poisson(2, 1000) * 1.0],
    ),
    workload("denoising, 256 x 256", denoising, lambda r: [r.random((256, 256)), r.random((256, 256))]),
    workload("gravity, 100 bodies", gravity, lambda r: [r.random((100, 3))]),
    workload("autoencoder, 32 x 16 x 8", autoencoder, lambda r: [r.random((16, 8)) / 4, r.random((32, 16))]),
    workload("Rosenbrock loop, 1000 steps", valley_loop, lambda r: [r.random(1000)], (*EAGER, "CasADi")),
    workload(
        "GARCH loop, 1000 steps", volatility, lambda r: [r.random(3) / 2, r.random(1000)], (*EAGER, "CasADi")
    ),
    workload(
        "hidden Markov loop, 300 x 5", hidden_states, lambda r: [r.random((5, 5)), r.random((300, 5))], EAGER
    ),
    *_matrices("Jacobian of diffusion", diffusion, "jacobian"),
    *_matrices("Hessian of Rosenbrock", valley, "hessian"),
    *_matrices("HVP of Rosenbrock", valley, "hvp"),
]
