"""Random programs with views, assignment and broadcasting agree with NumPy and with finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import checker
import diffiface as di
from random_programs import Writer, random_problem

SEEDS = {
    "tape": range(15),
    "uncompiled": range(60),
    "jax": range(3),
    "torch": range(20),
    "autograd": range(20),
}


def check(seed, backend):
    f, first, second = random_problem(seed, kinks=False, builder=Writer)

    def plain(x):
        return f(tuple(a.copy() for a in x))

    prep = di.prepare(f, first, backend=backend)
    rng = np.random.default_rng(seed)
    for x in second, first:
        given = tuple(a.copy() for a in x)
        y, gradient = prep.value_and_gradient(given)
        assert_allclose(y, plain(x), rtol=1e-10, atol=1e-12)
        for after, before in zip(given, x):
            assert_array_equal(after, before)
        # The step is small, so that it crosses no mask's threshold.
        step = [1e-7 * rng.normal(size=a.shape) for a in x]
        up, down = (plain([a + sign * v for a, v in zip(x, step)]) for sign in (1, -1))
        slope = sum(np.sum(g * v) for g, v in zip(gradient, step))
        assert_allclose(slope, (up - down) / 2, rtol=1e-6, atol=1e-14)


@pytest.mark.parametrize(("label", "seed"), [(label, seed) for label in SEEDS for seed in SEEDS[label]])
def test_random_program(label, seed):
    check(seed, checker.make_backend(label))
