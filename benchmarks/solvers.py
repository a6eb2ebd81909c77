"""Time the gradients of unchanged models that call SciPy's solvers, beside central differences of them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import speedups
from scipy import integrate, optimize
from speedups import Group, Speedup
from timing import Measured, Vector, measured, seconds, trial_point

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


def _row(name: str, f: Callable[[Vector], float], start: Vector) -> Speedup:
    ours, point = measured(f, start), trial_point(start)
    finite = di.prepare(f, start, backend=di.backend("finite", step=1e-4))
    expected = finite.gradient(point)
    np.testing.assert_allclose(ours.prep.gradient(point), expected, atol=1e-3 * np.abs(expected).max())
    row = Speedup(name, ours.per_call, seconds(finite.gradient, start))
    print(ours.line(name, row.theirs))
    return row


def main() -> None:
    options = speedups.options(__doc__).parse_args()
    print(Measured.head("Differences"))
    rows = [_row(name, f, np.array(start)) for name, (f, start) in MODELS.items() if options.only in name]
    title = "Gradients through SciPy's solvers, against central differences"
    speedups.save(options.save, "solvers", Group(title, rows))


if __name__ == "__main__":
    main()
