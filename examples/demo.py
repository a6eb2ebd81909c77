"""Fit one NumPy model with SciPy, taking its gradient from each backend in turn, and then time them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from rich.console import Console
from rich.table import Table
from scipy.optimize import minimize

import diffiface as di
from diffiface import bench

Array = NDArray[np.float64]

# Synthetic readings of a damped oscillator: the model below at TRUTH, plus noise of size 0.05.
NAMES, TRUTH = ["amplitude", "decay", "frequency", "phase"], [2.0, 0.3, 2.5, 0.6]
TIMES = np.linspace(0, 7.8, 40)
# fmt: off
READINGS = np.array([
     1.668,  0.895, -0.035, -0.909, -1.303, -1.458, -1.278, -0.726, -0.121,  0.455,
     0.853,  1.044,  0.888,  0.619,  0.193, -0.168, -0.518, -0.698, -0.708, -0.512,
    -0.232,  0.045,  0.368,  0.500,  0.338,  0.290,  0.206, -0.006, -0.156, -0.277,
    -0.223, -0.343, -0.203,  0.053,  0.114,  0.212,  0.198,  0.128,  0.158,  0.066,
])
# fmt: on
START = np.array([1.0, 0.1, 2.3, 0.0])
BACKENDS = ["tape", "jax", "torch", "autograd"]


def loss(p: Array, t: Array, observed: Array) -> Any:
    amplitude, decay, frequency, phase = p
    predicted = amplitude * np.exp(-decay * t) * np.cos(frequency * t + phase)
    return np.sum((predicted - observed) ** 2)


def fit(backend: str) -> Array:
    prep = di.prepare(loss, START, TIMES, READINGS, backend=backend)
    return minimize(prep.value_and_gradient, START, args=(TIMES, READINGS), jac=True, method="BFGS").x


def show_fits() -> None:
    table = Table("backend", title="A damped oscillator, fitted by SciPy")
    for heading in NAMES:
        table.add_column(heading, justify="right")
    available = di.available_backends()
    for name in BACKENDS:
        table.add_row(name, *([f"{value:.5f}" for value in fit(name)] if name in available else ["missing"]))
    table.add_section()
    table.add_row("truth", *(f"{value:.5f}" for value in TRUTH))
    Console().print(table)


def show_times(backends: list[str]) -> None:
    print("\nChecking and timing the gradient on each backend, in a process of its own.\n", flush=True)
    scenario = di.Scenario(loss, START, (TIMES, READINGS), name="oscillator")
    print(bench.run(scenario, backends=backends, quick=True))


if __name__ == "__main__":
    show_fits()
    show_times(BACKENDS)
