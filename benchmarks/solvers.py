"""Time the gradients of unchanged models that call SciPy's solvers, beside central differences of them."""

from __future__ import annotations

import time
from collections.abc import Callable

import numpy as np
from branches import Vector, milliseconds
from scipy import integrate, optimize

import diffiface as di

TIMES = np.linspace(0, 60, 30)
LAYERS = 100
TEMPERATURES = np.linspace(20, 400, 100)


def epidemic(p: Vector) -> float:
    """The misfit of an SEIR model, by RK45."""

    def rates(t: float, y: Vector) -> list[float]:
        infections, onsets, recoveries = p[0] * y[0] * y[2], p[1] * y[1], p[2] * y[2]
        return [-infections, infections - onsets, onsets - recoveries]

    run = integrate.solve_ivp(rates, (0, 60), [0.99, 0, 0.01], t_eval=TIMES, rtol=1e-8, atol=1e-10)
    return float(np.sum((run.y[2] - 0.1) ** 2))


def oscillator(p: Vector) -> float:
    """Van der Pol's stiff oscillator, by LSODA."""

    def rates(y: Vector, t: float) -> list[float]:
        return [y[1], p[0] * (1 - y[0] ** 2) * y[1] - p[1] * y[0]]

    return float(np.sum(integrate.odeint(rates, [2.0, 0.0], TIMES)[:, 0] ** 2))


def conduction(conductances: Vector) -> float:
    """Heat that spreads through layers, each with a conductance of its own."""

    def rates(t: float, y: Vector) -> Vector:
        return np.diff(conductances * np.diff(y, prepend=1.0), append=0.0)

    run = integrate.solve_ivp(rates, (0, 60), np.zeros(LAYERS), t_eval=TIMES, rtol=1e-8, atol=1e-10)
    return float(np.sum(run.y**2))


def debye(p: Vector) -> float:
    """The heat capacity of a solid, with one integral for each temperature."""

    def capacity(ratio: float) -> float:
        return integrate.quad(lambda u: u**4 * np.exp(u) / np.expm1(u) ** 2, 0, ratio)[0] / ratio**3

    return float(sum((p[1] * capacity(p[0] / temperature) - 1) ** 2 for temperature in TEMPERATURES))


def kepler(p: Vector) -> float:
    """The distances in an orbit, with one root for each time."""

    def distance(phase: float) -> float:
        anomaly = optimize.brentq(lambda u: u - p[0] * np.sin(u) - phase, phase - 1, phase + 1)
        return float(1 - p[0] * np.cos(anomaly))

    return float(sum(distance(p[1] * t) ** 2 for t in TIMES))


MODELS = {
    "epidemic, RK45, 3 parameters": (epidemic, [0.5, 0.3, 0.1]),
    "stiff oscillator, `odeint`, 2 parameters": (oscillator, [100.0, 1.0]),
    "conduction, RK45, 100 parameters": (conduction, [1.0] * LAYERS),
    "heat capacity, 100 calls of `quad`": (debye, [300.0, 3.0]),
    "orbit, 30 calls of `brentq`": (kepler, [0.5, 0.2]),
}


def _row(f: Callable[[Vector], float], start: Vector) -> str:
    points = start * np.random.default_rng(1).uniform(0.95, 1.05, (50, len(start)))
    plain, began = milliseconds(f, points[:5]), time.perf_counter()
    prep = di.prepare(f, start)
    preparing = 1e3 * (time.perf_counter() - began)
    finite = di.prepare(f, start, backend=di.backend("finite", step=1e-4))
    expected = finite.gradient(points[0])
    np.testing.assert_allclose(prep.gradient(points[0]), expected, atol=1e-3 * np.abs(expected).max())
    theirs, ours = milliseconds(finite.gradient, points[1:4]), milliseconds(prep.gradient, points[1:])
    return f"{plain:,.2f} | {ours:,.3g} | {theirs:,.1f} | {theirs / ours:,.0f} | {preparing:,.0f}"


def main() -> None:
    di.prepare(np.sum, np.ones(2))  # which loads the compiler
    print("| Model | Plain call | diffiface | Differences | Lead | prepare |\n| --- |" + " ---: |" * 5)
    for name, (f, start) in MODELS.items():
        print(f"| {name} | {_row(f, np.array(start))} |")


if __name__ == "__main__":
    main()
