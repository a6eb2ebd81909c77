"""Whole fits, each written once against a module with SciPy's optimisers: SciPy's own, or diffiface's.

`python fit_cases.py MODULE NAME` runs one, and prints its seconds and its optimum as JSON. Nothing here
imports diffiface, so a run with SciPy does not pay for that.
"""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import integrate

Vector: TypeAlias = NDArray[np.float64]

TIMES = np.linspace(0, 4, 50)


def _noise(*shape: int) -> Vector:
    return np.random.default_rng(0).normal(size=shape)


def _solution(result: object) -> Vector:
    fields = dict(result)  # type: ignore[call-overload]
    if not fields["success"]:
        raise RuntimeError(f"The solver has failed: {fields['message']}")
    return np.asarray(fields["x"])


def decay(t: Vector, height: float, rate: float, floor: float) -> Vector:
    return height * np.exp(-rate * t) + floor


def one_curve(optimize: ModuleType) -> Vector:
    readings = decay(TIMES, 2.5, 1.3, 0.5) + 0.02 * _noise(len(TIMES))
    return np.asarray(optimize.curve_fit(decay, TIMES, readings, [1.0, 1.0, 0.0])[0])


def many_curves(optimize: ModuleType) -> Vector:
    """The same small model for each pixel of an image."""
    rates = np.linspace(0.8, 2, 1000)
    pixels = [decay(TIMES, 2.5, rate, 0.5) for rate in rates] + 0.02 * _noise(len(rates), len(TIMES))
    return np.array([optimize.curve_fit(decay, TIMES, pixel, [1.0, 1.0, 0.0])[0] for pixel in pixels])


def spectrum(optimize: ModuleType) -> Vector:
    """Twenty Lorentzian lines, each with a height, a centre and a width."""
    axis = np.linspace(0, 21, 2000)

    def lines(p: Vector) -> Vector:
        total = np.zeros(len(axis))
        for height, centre, width in p.reshape(-1, 3):
            total = total + height / (1 + ((axis - centre) / width) ** 2)
        return total

    start = np.array([[1.0, centre, 0.2] for centre in range(1, 21)]).ravel()
    readings = lines(start + 0.03 * _noise(len(start))) + 0.01 * _noise(len(axis))
    return _solution(optimize.least_squares(lambda p: lines(p) - readings, start))


def valley(x: Vector) -> float:
    energy = 0.0
    for k in range(1, len(x)):
        energy += 100 * (x[k] - x[k - 1] ** 2) ** 2 + (x[k - 1] - 1) ** 2
    return energy


def rosenbrock(optimize: ModuleType) -> Vector:
    return _solution(optimize.minimize(valley, np.zeros(100), method="L-BFGS-B", options={"maxfun": 10**6}))


def reservoir(optimize: ModuleType) -> Vector:
    """Ten years of daily runoff from a soil that spills when it is full, and dries more slowly when low."""
    rain = 8 * np.maximum(_noise(3650), 0) ** 2

    def runoff(p: Vector) -> Vector:
        capacity, spill, seepage, drying = 100 * p[0], p[1], p[2] / 10, 5 * p[3]
        stored, flows = 50.0, []
        for fallen in rain:
            stored += fallen
            flow = seepage * stored
            if stored > capacity:
                flow += spill * (stored - capacity)
            stored -= flow + (drying if stored > 30 else drying * stored / 30)
            flows.append(flow)
        return np.array(flows)

    gauge = runoff(np.array([0.6, 0.4, 0.2, 0.4]))

    def misfit(p: Vector) -> float:
        return float(np.mean((runoff(p) - gauge) ** 2))

    return _solution(optimize.minimize(misfit, np.full(4, 0.5), method="L-BFGS-B", bounds=[(0.05, 0.9)] * 4))


def epidemic(optimize: ModuleType) -> Vector:
    """The three rates of an SEIR model, from the shares that are exposed and infectious."""
    days = np.linspace(0, 60, 30)

    def course(p: Vector) -> Vector:
        def rates(t: float, y: Vector) -> list[float]:
            infections, onsets, recoveries = p[0] * y[0] * y[2], p[1] * y[1], p[2] * y[2]
            return [-infections, infections - onsets, onsets - recoveries]

        run = integrate.solve_ivp(rates, (0, 60), [0.99, 0, 0.01], t_eval=days, rtol=1e-8, atol=1e-10)
        return np.asarray(run.y[1:])

    cases = course(np.array([0.5, 0.3, 0.1])) + 0.002 * _noise(2, len(days))

    def misfit(p: Vector) -> float:
        return float(np.sum((course(p) - cases) ** 2))

    return _solution(optimize.minimize(misfit, [0.8, 0.5, 0.2], method="L-BFGS-B", bounds=[(0.01, 2)] * 3))


def combustion(optimize: ModuleType) -> Vector:
    """Bratu's equation for the temperature of a reacting slab, point by point on a grid."""
    n = 400

    def balance(u: Vector) -> Vector:
        residuals = np.empty(n)
        for k in range(n):
            left, right = u[k - 1] if k > 0 else 0.0, u[k + 1] if k < n - 1 else 0.0
            residuals[k] = left - 2 * u[k] + right + 3 * np.exp(u[k]) / (n + 1) ** 2
        return residuals

    return _solution(optimize.root(balance, np.zeros(n)))


class Case(NamedTuple):
    fit: Callable[[ModuleType], Vector]
    #: How far the two optima may lie apart, given where the solver stops.
    tolerance: float = 1e-5
    #: Whether the time is that of the whole process, with Python's start and the imports.
    is_whole_process: bool = False


CASES = {
    "`curve_fit`, one small fit, whole process": Case(one_curve, is_whole_process=True),
    "`curve_fit`, 1,000 small fits": Case(many_curves),
    "`least_squares`, 20 spectral lines": Case(spectrum),
    "`root`, a loop over 400 grid points": Case(combustion),
    "`minimize`, an ODE with 3 rates": Case(epidemic, 1e-3),
    "`minimize`, runoff with branches, 3,650 days": Case(reservoir, 1e-3),
    "`minimize`, Rosenbrock loop, 100 variables": Case(rosenbrock, 1e-2),
}


def main(module: str, name: str) -> None:
    optimize, case = import_module(module), CASES[name]
    if not case.is_whole_process:  # this imports what any fit needs, but not the compiler
        optimize.minimize(lambda x: np.sum((x - 1) ** 4), np.zeros(2))
    began = time.perf_counter()
    optimum = case.fit(optimize)
    print(json.dumps({"seconds": time.perf_counter() - began, "optimum": optimum.tolist()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
