"""Logistic regression with standard errors, on data that only the workers of a cluster ever hold.

Run it with `python examples/sharded_regression.py`. It needs `pip install 'dask[array,distributed]'`.
"""

# mypy: allow-untyped-calls

from typing import Any

import numpy as np
import scipy.optimize
from distributed import Client, LocalCluster
from numpy.typing import NDArray

import diffiface.dask

Array = NDArray[np.float64]

TRUTH: dict[str, Any] = {"intercept": -0.5, "slopes": np.array([1.0, -2.0, 0.25])}
SHARDS, ROWS = 8, 20_000


def load(number: int) -> tuple[Array, Array]:
    """One shard. A real one would be read from a file; either way Dask can make it again if it is lost."""
    rng = np.random.default_rng(number)
    features = rng.normal(size=(ROWS, 3))
    chance = 1 / (1 + np.exp(-(features @ TRUTH["slopes"] + TRUTH["intercept"])))
    return features, (rng.random(ROWS) < chance).astype(float)


def negative_log_likelihood(p: dict[str, Any], features: Array, outcomes: Array) -> Any:
    z = features @ p["slopes"] + p["intercept"]
    return np.sum(np.logaddexp(0, z) - outcomes * z)


def prior(p: dict[str, Any]) -> Any:
    """It belongs to the whole fit. Inside the likelihood it would count once for each shard."""
    return np.sum(p["slopes"] ** 2) / 2


def fit(client: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """The estimates and their standard errors."""
    shards = client.map(load, range(SHARDS))
    start = {"intercept": 0.0, "slopes": np.zeros(3)}
    objective = diffiface.dask.objective(negative_log_likelihood, start, shards, penalty=prior)
    result = scipy.optimize.minimize(
        objective.fun_and_jac,
        objective.x0,
        jac=True,
        hess=objective.hess,
        method="trust-exact",
        options={"initial_trust_radius": 10.0, "gtol": 1e-2},
    )
    errors = np.sqrt(np.diag(np.linalg.inv(objective.hess(result.x))))
    return objective.unravel(result.x), objective.unravel(errors)


if __name__ == "__main__":
    with LocalCluster(n_workers=2, host="127.0.0.1", dashboard_address=None) as cluster, Client(cluster) as c:
        estimates, errors = fit(c)
    for name, truth in TRUTH.items():
        print(f"{name}: {np.round(estimates[name], 3)} +- {np.round(errors[name], 3)}, truly {truth}")
