"""The built-in scenarios: one for each kind of program that backends differ on."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from .scenario import Scenario


def _normal(seed: int, *shape: int) -> Any:
    return np.random.default_rng(seed).normal(size=shape)


def _stress(points: Any, wanted: Any) -> Any:
    """How badly points in the plane keep the wanted distances."""
    apart = points[:, None] - points
    return np.sum((np.sqrt(np.sum(apart**2, axis=-1) + 0.01) - wanted) ** 2)


def _path_length(heights: Any) -> Any:
    length = 0.0
    for k in range(1, len(heights)):
        length += np.sqrt(1 + (heights[k] - heights[k - 1]) ** 2)
    return length


def _projectile(launch: Any) -> Any:
    speed, angle = launch[0], launch[1]
    return speed**2 * np.sin(2 * angle) / 9.81


def _batch_statistics(table: Any) -> Any:
    standard = (table - table.mean(axis=0)) / table.std(axis=0)
    return np.mean(np.log(np.sum(np.exp(standard), axis=1)))


@dataclass
class _Layer:
    weights: Any
    bias: Any


def _network(layers: dict[str, _Layer], inputs: Any, targets: Any) -> Any:
    hidden, last = layers["hidden"], layers["last"]
    predicted = np.tanh(inputs @ hidden.weights + hidden.bias) @ last.weights + last.bias
    return np.mean((predicted - targets) ** 2)


def _smoothing(rates: Any, series: Any) -> Any:
    """The squared errors of forecasts from a level and a trend."""
    level, trend, cost = series[0], 0.0, 0.0
    for t in range(1, len(series)):
        error = series[t] - level - trend
        level, trend = level + trend + rates[0] * error, trend + rates[1] * error
        cost += error**2
    return cost


def _mixture(p: dict[str, Any], samples: Any) -> Any:
    """The negative log-likelihood of a mixture of Gaussians with diagonal covariances."""
    scaled = (samples[:, None] - p["means"]) * np.exp(-p["log_widths"])
    terms = p["logits"] - np.sum(scaled**2 / 2 + p["log_widths"], axis=-1)
    return np.log(np.sum(np.exp(p["logits"]))) - np.mean(np.log(np.sum(np.exp(terms), axis=1)))


def _gaussian_process(logs: Any, times: Any, observed: Any) -> Any:
    height, length, noise = np.exp(logs)
    covariance = height * np.exp(-(((times[:, None] - times) / length) ** 2)) + noise * np.eye(len(times))
    return observed @ np.linalg.solve(covariance, observed) + np.linalg.slogdet(covariance)[1]


def _burgers(u: Any) -> Any:
    """The rate of change at the inner points of a grid."""
    return 0.1 * (u[2:] - 2 * u[1:-1] + u[:-2]) - u[1:-1] * (u[2:] - u[:-2]) / 2


def _rod(angles: Any) -> Any:
    return np.sum(np.cosh(np.diff(angles))) + np.sum(np.sin(angles))


scenarios = [
    Scenario(
        _stress,
        lambda n: _normal(0, n, 2),
        lambda n: (abs(_normal(1, n, n)),),
        name="broadcasting",
        sizes=[50],
    ),
    Scenario(_path_length, lambda n: _normal(0, n), name="scalar loop", sizes=[100]),
    Scenario(_projectile, np.array([12.0, 0.6]), name="tiny graph"),
    Scenario(_batch_statistics, lambda n: _normal(0, n + 2, 8), name="reductions", sizes=[100]),
    Scenario(
        _network,
        lambda n: {
            "hidden": _Layer(_normal(0, 8, n) / 3, np.zeros(n)),
            "last": _Layer(_normal(1, n) / n, 0.0),
        },
        (_normal(2, 64, 8), _normal(3, 64)),
        name="structured parameters",
        sizes=[16],
    ),
    Scenario(
        _smoothing,
        lambda n: np.array([0.5, 0.1]),
        lambda n: (_normal(0, n).cumsum(),),
        name="recurrence",
        sizes=[100],
    ),
    Scenario(
        _mixture,
        lambda n: {"logits": _normal(0, 5), "means": _normal(1, 5, 3), "log_widths": _normal(2, 5, 3) / 4},
        lambda n: (_normal(3, n, 3),),
        name="mixture",
        sizes=[500],
    ),
    Scenario(
        _gaussian_process,
        lambda n: np.array([0.0, -0.5, -2.0]),
        lambda n: (np.linspace(0, 10, n), _normal(0, n)),
        name="linear algebra",
        sizes=[50],
    ),
    Scenario(
        _burgers,
        lambda n: _normal(0, n + 2),
        op="jacobian",
        name="sparse Jacobian",
        sizes=[1000],
        sparse=True,
    ),
    Scenario(_rod, lambda n: _normal(0, n), op="hessian", name="sparse Hessian", sizes=[1000], sparse=True),
]
