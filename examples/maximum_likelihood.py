"""Fit a regression by maximum likelihood, and take standard errors from the exact Hessian."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import diffiface as di
from diffiface.optimize import minimize

Array = NDArray[np.float64]


@dataclass
class Parameters:
    intercept: float
    slopes: Array
    log_noise: float


TRUTH = Parameters(1.5, np.array([2.0, -0.7, 0.0]), np.log(0.5))


def simulate(n: int = 500) -> tuple[Array, Array]:
    rng = np.random.default_rng(0)
    features = rng.normal(size=(n, 3))
    return features, rng.normal(TRUTH.intercept + features @ TRUTH.slopes, np.exp(TRUTH.log_noise))


def negative_log_likelihood(p: Parameters, features: Array, observed: Array) -> Any:
    z = (observed - p.intercept - features @ p.slopes) / np.exp(p.log_noise)
    return np.sum(z**2 / 2 + p.log_noise)


def fit(features: Array, observed: Array) -> tuple[Parameters, Parameters]:
    """The estimates, and their standard errors."""
    start, data = Parameters(0.0, np.zeros(3), 0.0), (features, observed)
    best = minimize(negative_log_likelihood, start, data, method="trust-exact").x
    covariance = np.linalg.inv(di.hessian(negative_log_likelihood, best, *data))
    _, unravel = di.ravel(best)
    return best, unravel(np.sqrt(np.diag(covariance)))


if __name__ == "__main__":
    best, errors = fit(*simulate())
    for name in vars(TRUTH):
        value, error, truth = (np.round(getattr(p, name), 3) for p in (best, errors, TRUTH))
        print(f"{name}: {value} +- {error}, simulated with {truth}")
