"""Fit the rates and the starting populations of a predator-prey model to noisy counts.

Write the integrator by hand, with a fixed step. It is recorded as a loop, and the Jacobian is exact for the
steps taken. SciPy's `solve_ivp` cannot be recorded, so inside an objective it needs
`di.differentiate_with(step, "finite")`, whose differences also see the solver's changes of step.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffiface.optimize import least_squares

Array = NDArray[np.float64]

TRUTH = {"rates": np.array([1.1, 0.4, 0.1, 0.4]), "populations": np.array([10.0, 5.0])}
START = {"rates": np.array([1.0, 0.3, 0.15, 0.5]), "populations": np.array([8.0, 4.0])}
READINGS, INTERVAL, STEPS = 30, 0.5, 8  # STEPS of the integrator lie between two readings


def slope(y: Array, rates: Array) -> Array:
    (prey, predators), (birth, predation, growth, death) = y, rates
    return np.array([prey * (birth - predation * predators), predators * (growth * prey - death)])


def trajectory(p: dict[str, Array]) -> Array:
    """Both populations at each reading, by the classical Runge-Kutta method."""
    y, rates, h, states = p["populations"], p["rates"], INTERVAL / STEPS, []
    for _ in range(READINGS * STEPS):
        k1 = slope(y, rates)
        k2 = slope(y + h / 2 * k1, rates)
        k3 = slope(y + h / 2 * k2, rates)
        k4 = slope(y + h * k3, rates)
        y = y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        states.append(y)
    return np.array(states)[STEPS - 1 :: STEPS]


def simulate() -> Array:
    return trajectory(TRUTH) * np.random.default_rng(0).lognormal(0, 0.05, (READINGS, 2))


def residuals(p: dict[str, Array], counts: Array) -> Any:
    return np.log(trajectory(p) / counts)


if __name__ == "__main__":
    counts = simulate()
    best = least_squares(residuals, START, bounds=(0, np.inf), args=(counts,)).x
    for name, value in best.items():
        print(f"{name}: {value.round(3)}, simulated with {TRUTH[name]}")
