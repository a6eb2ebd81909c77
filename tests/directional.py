"""A cheap check for sweeps over options: the value and two derivatives along one direction."""

import numpy as np
from numpy.testing import assert_allclose

import diffiface as di
from checker import leaves, make_backend


def weighted(result):
    """Return a weighted sum of the real and imaginary parts of all arrays in a result."""
    flat = np.concatenate([np.ravel(part) for part in leaves(result)])
    places = 1 + 1.7 * np.arange(flat.size)
    return flat.real @ np.cos(places) + flat.imag @ np.sin(places)


def check_along(f, *point, order=1, tolerance=1e-6):
    """Prepare beside the point, and compare with differences of plain calls at it."""
    rng = np.random.default_rng(0)
    draws = [(rng.normal(size=np.shape(a)), rng.normal(size=np.shape(a))) for a in point]
    direction = [p + 1j * q if np.iscomplexobj(a) else p for a, (p, q) in zip(point, draws)]

    def along(t):
        return weighted(f(*[a + t * own for a, own in zip(point, direction)]))

    prep = di.prepare(along, 0.01, ops=["gradient", "hessian"][:order], backend=make_backend("uncompiled"))
    value, slope = prep.value_and_gradient(0.0)
    assert_allclose(value, along(0.0), rtol=1e-10, atol=1e-10)
    assert_allclose(slope, (along(1e-6) - along(-1e-6)) / 2e-6, rtol=tolerance, atol=tolerance)
    if order > 1:
        expected = (along(1e-4) - 2 * along(0.0) + along(-1e-4)) / 1e-8
        assert_allclose(prep.hessian(0.0), expected, rtol=1e-4, atol=1e-4)
