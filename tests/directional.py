"""Cheaper checks than that of `checker.py`, along one direction, for sweeps over options."""

import numpy as np
from numpy.testing import assert_allclose

import diffiface as di
from checker import Input, case, leaves, make_backend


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


def near(value, share=0.02):
    return Input(lambda rng: np.multiply(value, 1 + rng.uniform(-share, share, np.shape(value))))


def check_along_a_line(f, *inputs, backend="uncompiled"):
    """Prepare at one point. At another, compare the values with plain ones and a slope with a difference."""
    own, rng = case(f, *inputs), np.random.default_rng(0)
    first, (x, rest) = (own.split([np.asarray(i.draw(rng))[()] for i in own.inputs]) for _ in range(2))
    prep = di.prepare(own.objective, *first, backend=make_backend(backend), has_aux=True)
    (_, results), gradient = prep.value_and_gradient(x, rest)
    for found, expected in zip(leaves(results), leaves(own.objective(x, rest)[1]), strict=True):
        scale = np.max(np.abs(expected), initial=1e-3)
        assert_allclose(found, expected, rtol=0, atol=1e-10 * scale, strict=True)
    line = {k: rng.normal(size=a.shape) for k, a in x.items()}
    line |= {k: line[k] + 1j * rng.normal(size=a.shape) for k, a in x.items() if np.iscomplexobj(a)}
    up, down = (own.objective({k: x[k] + h * line[k] for k in x}, rest)[0] for h in (1e-6, -1e-6))
    slope = sum(np.vdot(gradient[k], line[k]).real for k in x)
    assert_allclose(slope, (up - down) / 2e-6, rtol=1e-6, atol=1e-7)
