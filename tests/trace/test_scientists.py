"""Functions written without the library in mind give the right value and gradient unchanged."""

import numpy as np
import pytest

import diffiface as di
from checker import central_differences
from scientists import FUNCTIONS


@pytest.mark.parametrize(("f", "x", "args"), FUNCTIONS, ids=[c[0].__qualname__ for c in FUNCTIONS])
def test_value_and_gradient(f, x, args, backend):
    prep = di.prepare(f, x * 1.001 + 1e-4, *args, backend=backend)
    value, gradient = prep.value_and_gradient(x, *args)
    expected, error = central_differences(lambda z: f(z, *args), x)
    np.testing.assert_allclose(value, f(x, *args), rtol=1e-10)
    np.testing.assert_allclose(gradient, expected, rtol=1e-6, atol=1e-8 + 10 * error)
