"""Time the gradients of models with complex numbers beside `jax.jit`, and that of a sparse solve."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
import speedups
from scipy import sparse
from scipy.sparse import linalg
from speedups import Group, Speedup
from timing import Measured, Vector, measured, seconds, trial_point

OMEGA = np.logspace(0, 5, 80)
WAVELENGTHS = np.linspace(400, 800, 100)
ACROSS = np.linspace(-1, 1, 128)
RADII = ACROSS[:, None] ** 2 + ACROSS**2


def cell(xp: ModuleType, p: Vector) -> float:
    """The misfit of a battery's impedance, with a constant-phase element and diffusion."""
    diffusion = p[3] * xp.tanh(xp.sqrt(1j * OMEGA * p[4])) / xp.sqrt(1j * OMEGA * p[4])
    impedance = p[0] + 1 / (1 / (p[1] + diffusion) + 1e-3 * (1j * OMEGA) ** p[2])
    return xp.sum(xp.abs(impedance - 2 + 0.5j) ** 2)  # type: ignore[no-any-return]


def mirror(xp: ModuleType, p: Vector) -> float:
    """The mean reflectance of a stack of layers, by Rouard's recursion."""
    reflection, below = 0j, 1.52 + 0j
    for k in range(len(p)):
        index = (2.3 + 0.01j, 1.38)[k % 2]
        step = (index - below) / (index + below)
        phase = xp.exp(4j * np.pi * index * p[k] / WAVELENGTHS)
        reflection, below = phase * (step + reflection) / (1 + step * reflection), index
    return xp.mean(xp.abs(reflection) ** 2)  # type: ignore[no-any-return]


def focus(xp: ModuleType, p: Vector) -> float:
    """The sharpness of the image of a point, behind a lens with aberrations."""
    pupil = (RADII < 1) * xp.exp(1j * (p[0] * RADII + p[1] * RADII**2 + p[2] * RADII * ACROSS))
    return xp.sum(xp.abs(xp.fft.fft2(pupil) / RADII.size) ** 4)  # type: ignore[no-any-return]


def conduction(side: int) -> tuple[Callable[[Vector], float], Vector]:
    """Return the mean temperature of a square network as a function of the conductance of each link."""
    nodes = np.arange(side**2).reshape(side, side)
    a, b = np.r_[nodes[1:].ravel(), nodes[:, 1:].ravel()], np.r_[nodes[:-1].ravel(), nodes[:, :-1].ravel()]
    places, heating = (np.r_[a, b, a, b], np.r_[a, b, b, a]), np.sin(np.arange(side**2)) ** 2

    def temperature(k: Vector) -> float:
        matrix = sparse.coo_array((np.concatenate([k, k, -k, -k]), places)) + sparse.eye_array(side**2)
        return float(np.mean(linalg.spsolve(matrix.tocsc(), heating) ** 2))

    return temperature, np.ones(a.size)


MODELS = {
    "impedance, 80 frequencies": (cell, [1.0, 2.0, 0.8, 0.5, 0.1]),
    "mirror, 12 layers x 100 wavelengths": (mirror, [60.0, 100.0] * 6),
    "focus, 128 x 128": (focus, [1.0, 0.5, 0.3]),
}


def _checked(f: Callable[[Vector], float], start: Vector) -> Measured:
    ours, point = measured(f, start, "value_and_gradient"), trial_point(start)
    line = 1e-5 * trial_point(point)
    difference = (f(point + line) - f(point - line)) / 2
    np.testing.assert_allclose(ours.prep.gradient(point) @ line, difference, rtol=1e-4)
    return ours


def _row(name: str, f: Callable[[ModuleType, Vector], float], start: Vector) -> Speedup:
    ours, peer = _checked(partial(f, np), start), jax.jit(jax.value_and_grad(partial(f, jnp)))
    np.testing.assert_allclose(ours.prep.gradient(start), peer(start)[1], rtol=1e-6, atol=1e-12)
    row = Speedup(name, ours.per_call, seconds(lambda point: jax.device_get(peer(point)), start))
    print(ours.line(name, row.theirs))
    return row


def main() -> None:
    options = speedups.options(__doc__).parse_args()
    print(Measured.head("jax.jit"))
    with jax.enable_x64():
        rows = [_row(name, f, np.array(start)) for name, (f, start) in MODELS.items() if options.only in name]
    for side in 100, 300:
        if options.only in (name := f"sparse solve, {side**2:,} unknowns"):
            print(_checked(*conduction(side)).line(name, None))
    speedups.save(options.save, "waves", Group("Gradients with complex numbers, against jax.jit", rows))


if __name__ == "__main__":
    main()
