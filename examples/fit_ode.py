"""Fit a predator-prey model, written with plain `solve_ivp`, to noisy counts, and give standard errors.

It saves a plot as `fit_ode.png`, for which it needs matplotlib.
"""

from typing import TypeAlias

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy.integrate import solve_ivp

import diffiface as di
from diffiface.optimize import least_squares

Array: TypeAlias = NDArray[np.float64]
Parameters: TypeAlias = dict[str, Array]

TRUTH = {"rates": np.array([1.1, 0.4, 0.1, 0.4]), "populations": np.array([10.0, 5.0])}
START = {"rates": np.array([1.0, 0.3, 0.15, 0.5]), "populations": np.array([8.0, 4.0])}
TIMES = np.linspace(0.5, 15, 30)


def slope(t: float, y: Array, rates: Array) -> list[float]:
    (prey, predators), (birth, predation, growth, death) = y, rates
    return [prey * (birth - predation * predators), predators * (growth * prey - death)]


def trajectory(p: Parameters, times: Array) -> Array:
    span = 0, times[-1]
    return solve_ivp(slope, span, p["populations"], t_eval=times, args=(p["rates"],), rtol=1e-8, atol=1e-10).y


def simulate() -> Array:
    return trajectory(TRUTH, TIMES) * np.random.default_rng(0).lognormal(0, 0.05, (2, TIMES.size))


def residuals(p: Parameters, counts: Array) -> Array:
    return np.log(trajectory(p, TIMES) / counts).ravel()


def fit(counts: Array) -> tuple[Parameters, Array]:
    """Return the estimates, and their covariance in the order of `di.ravel`."""
    result = least_squares(residuals, START, bounds=(0, np.inf), args=(counts,))
    readings, unknowns = result.jac.shape
    variance = 2 * result.cost / (readings - unknowns)
    return result.x, variance * np.linalg.inv(result.jac.T @ result.jac)


def plot(best: Parameters, covariance: Array, counts: Array) -> Figure:
    """Draw the fit with a band of two standard errors, which the Jacobian of the solution gives."""
    times, (flat, unravel) = np.linspace(0, TIMES[-1], 200), di.ravel(best)
    curves, slopes = di.value_and_jacobian(lambda p: trajectory(unravel(p), times).ravel(), flat)
    errors = np.sqrt(np.sum(slopes @ covariance * slopes, axis=1))
    figure = Figure(layout="constrained")
    axes = figure.add_subplot(xlabel="Time", ylabel="Population")
    for name, points, curve, error in zip(
        ["prey", "predators"], counts, *np.reshape([curves, errors], (2, 2, -1))
    ):
        (line,) = axes.plot(times, curve, label=name)
        axes.fill_between(times, curve - 2 * error, curve + 2 * error, color=line.get_color(), alpha=0.3)
        axes.plot(TIMES, points, ".", color=line.get_color())
    axes.legend()
    return figure


if __name__ == "__main__":
    counts = simulate()
    best, covariance = fit(counts)
    errors = di.ravel(best)[1](np.sqrt(np.diag(covariance)))
    for name, value in best.items():
        print(f"{name}: {value.round(3)} +- {errors[name].round(3)}, simulated with {TRUTH[name]}")
    plot(best, covariance, counts).savefig("fit_ode.png")
