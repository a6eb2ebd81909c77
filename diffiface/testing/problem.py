"""The function that the conformance suite differentiates, with its derivatives worked out by hand."""

from __future__ import annotations

from typing import Any

import numpy as np

#: Neither square nor symmetric, so that a transposed product cannot pass.
MIX = np.array([[0.5, -1.0, 0.25], [2.0, 0.75, -0.5]])
START, POINT = np.array([0.25, 1.5, -0.75]), np.array([1.25, -0.5, 0.875])
V, W = np.array([0.5, -1.25, 2.0]), np.array([-1.5, 0.75])


def _field(x: Any, mix: Any) -> Any:
    return np.sin(mix @ x) * x[0]


def _energy(x: Any, mix: Any) -> Any:
    return np.sum(_field(x, mix))


def _path(t: Any, mix: Any) -> Any:
    return np.exp(mix[0] * t) / 2


def function(op: str) -> Any:
    """One of `(x, mix)` that suits the operator."""
    return _path if op.endswith("derivative") else _field if op in ("jacobian", "jvp", "vjp") else _energy


def arguments(op: str, x: Any, mix: Any) -> list[Any]:
    """Of the operator, in the dtype of x."""
    seeds = {"jvp": [V], "hvp": [V], "vjp": [W]}.get(op, [])
    return [x[0] if op.endswith("derivative") else x, *[seed.astype(x.dtype) for seed in seeds], mix]


def answers(op: str, x: Any, mix: Any) -> tuple[Any, ...]:
    """What the operator's longest form returns, such as `value_gradient_and_hessian`."""
    x, mix, first = x.astype(float), mix.astype(float), np.eye(len(x))[0]
    sine, cosine, path = np.sin(mix @ x), np.cos(mix @ x), np.exp(mix[0] * x[0]) / 2
    y, jacobian = sine * x[0], x[0] * cosine[:, None] * mix + np.outer(sine, first)
    cross = np.outer(first, cosine @ mix)
    gradient, hessian = jacobian.sum(0), cross + cross.T - x[0] * (mix.T * sine) @ mix
    return {
        "gradient": (y.sum(), gradient),
        "jacobian": (y, jacobian),
        "hessian": (y.sum(), gradient, hessian),
        "jvp": (y, jacobian @ V),
        "vjp": (y, W @ jacobian),
        "hvp": (gradient, hessian @ V),
        "derivative": (path, mix[0] * path),
        "second_derivative": (path, mix[0] * path, mix[0] ** 2 * path),
    }[op]
