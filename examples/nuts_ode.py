"""Sample the posterior of a SciPy ODE model with NumPyro's NUTS. The model is not written for JAX."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpy.typing import NDArray
from numpyro.infer import MCMC, NUTS
from scipy.integrate import solve_ivp

import diffiface as di

Array = NDArray[np.float64]

HOURS = np.array([0.25, 0.5, 1, 1.5, 2, 3, 4, 6, 8, 12])
DOSE, NOISE = 10.0, 0.3
TRUTH = np.array([1.4, 0.25])
#: The prior is uniform. A sampler tries wild values as it warms up, and these limits keep them solvable.
LOWEST, HIGHEST = 0.05, 5.0


def concentration(rates: Array, hours: Array) -> Array:
    """Return the concentration in the blood of a drug that is absorbed from the gut and then eliminated."""
    absorption, elimination = rates

    def slope(t: float, y: Array) -> list[float]:
        gut, blood = y
        return [-absorption * gut, absorption * gut - elimination * blood]

    solution = solve_ivp(slope, (0, hours[-1]), [DOSE, 0.0], t_eval=hours, rtol=1e-6, atol=1e-9)
    return np.asarray(solution.y[1])


measured = concentration(TRUTH, HOURS) + NOISE * np.random.default_rng(0).normal(size=HOURS.size)

# The function returns an array, so it has no gradient to prepare. JAX asks for the derivatives that it needs.
predicted = di.prepare(concentration, np.ones(2), HOURS, ops="value")


def model() -> None:
    rates = numpyro.sample("rates", dist.Uniform(LOWEST, HIGHEST).expand([2]))
    numpyro.sample("measured", dist.Normal(predicted(rates, HOURS), NOISE), obs=measured)


if __name__ == "__main__":
    sampler = MCMC(NUTS(model), num_warmup=500, num_samples=2000, progress_bar=False)
    sampler.run(jax.random.key(0))
    samples = np.asarray(sampler.get_samples()["rates"])
    for name, truth, draws in zip(["absorption", "elimination"], TRUTH, samples.T):
        print(f"{name:12} {draws.mean():.3f} +/- {draws.std():.3f} per hour (truth {truth})")
