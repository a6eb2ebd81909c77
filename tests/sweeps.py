"""A cheaper check than that of `checker.py`, for sweeps over the options of a function."""

import numpy as np
from numpy.testing import assert_allclose

import diffiface as di
from checker import Input, case, leaves, make_backend

_STEP = 1e-6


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
    up, down = (own.objective({k: x[k] + h * line[k] for k in x}, rest)[0] for h in (_STEP, -_STEP))
    slope = sum(np.vdot(gradient[k], line[k]).real for k in x)
    assert_allclose(slope, (up - down) / (2 * _STEP), rtol=1e-6, atol=1e-7)
