"""Comparing a function that calls a solver with a closed form, whose derivatives come from differences."""

import numpy as np
from numpy.testing import assert_allclose

import diffiface as di

#: Where a function is prepared, and where it is tested.
NEAR, X = np.array([0.65, 1.25, 0.45]), np.array([0.7, 1.3, 0.4])
TIGHT = {"rtol": 1e-10, "atol": 1e-12}


def weighted(model):
    """Return a scalar function that every entry of a model's result counts in."""

    def total(x):
        y = np.ravel(model(x))
        return np.cos(np.arange(y.size)) @ y

    return total


def differences(f, x, step=1e-3):
    """Return the derivatives along a last axis, to fourth order."""

    def slope(h):
        return np.stack([np.subtract(f(x + e), f(x - e)) for e in h * np.eye(x.size)], -1) / (2 * h)

    return (4 * slope(step / 2) - slope(step)) / 3


def assert_close(got, want, tolerance):
    assert_allclose(got, want, rtol=0, atol=tolerance * max(np.max(np.abs(want)), 1e-3))


def check(model, exact, backend="tape", tolerance=1e-6, second=True, once=True, x=X, near=NEAR):
    """Check the value, the gradient and the Hessian, and that one recording has served."""
    f, reference, calls = weighted(model), weighted(exact), []

    def counted(x):
        calls.append(None)
        return f(x)

    prep = di.prepare(counted, near, backend=backend, ops=["gradient", "hvp"][: 1 + second])
    calls.clear()
    value, gradient = prep.value_and_gradient(x)
    assert_close(value, reference(x), tolerance)
    assert_close(gradient, differences(reference, x), tolerance)
    if second:
        v = np.cos(3 + np.arange(x.size))
        assert_close(prep.hvp(x, v), differences(lambda x: differences(reference, x), x) @ v, 30 * tolerance)
    assert not (once and calls)
