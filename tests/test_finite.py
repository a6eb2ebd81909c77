"""Central differences."""

import math

import numpy as np
import pytest
from scipy import integrate

import diffiface as di
import optional
from diffiface.protocol import Function

jnp = optional.library("jax.numpy")


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-9), (np.float32, 1e-3)])
def test_accuracy_and_dtype(dtype, tolerance):
    x = np.random.default_rng(0).uniform(0.5, 1.5, (2, 3)).astype(dtype).T
    y, g = di.value_and_gradient(lambda x: np.sum(np.exp(x)), x, backend="finite")
    assert type(y) is dtype and g.dtype == dtype and g.flags.c_contiguous
    np.testing.assert_allclose(g, np.exp(x), rtol=tolerance)


def test_the_step_grows_with_x():
    assert di.gradient(math.log, 1e12, backend="finite") == pytest.approx(1e-12, rel=1e-8, abs=0)


def test_the_step_suits_a_coarser_result():
    g = di.gradient(lambda x: jnp.sum(jnp.exp(x)), np.array([0.5, 1.0]), backend="finite")
    np.testing.assert_allclose(g, np.exp([0.5, 1.0]), rtol=1e-4)


def test_a_chosen_step():
    # The central difference of a cube is off by the square of the step.
    assert di.gradient(lambda x: x**3, 1.0, backend=di.backend("finite", step=0.5)) == 3.25


@pytest.mark.parametrize("step", [0, -1.0, math.nan, math.inf, "small"])
def test_a_bad_step(step):
    with pytest.raises(di.BackendError, match="positive number"):
        di.backend("finite", step=step)


def test_a_step_that_rounding_swallows_is_no_silent_zero():
    with pytest.raises(di.BackendError, match="larger"):
        di.gradient(np.sum, np.ones(2, np.float32), backend=di.backend("finite", step=1e-9))


def test_code_that_cannot_be_recorded():
    def f(p):
        return integrate.quad(lambda t: p["scale"] * t, 0, p["end"][0])[0]

    g = di.gradient(f, {"scale": 3.0, "end": np.array([2.0]), "none": np.zeros(0)}, backend="finite")
    assert type(g["scale"]) is np.float64 and g["none"].shape == (0,)
    np.testing.assert_allclose([g["scale"], g["end"][0]], [2, 6], rtol=1e-9)


def test_the_function_gets_plain_copies_and_may_reuse_its_buffers():
    buffer = np.zeros(2)

    def f(x, data, scale):
        assert (type(x), type(data), type(scale)) == (np.ndarray, np.ndarray, float)
        x *= x
        data += 1
        buffer[:] = x
        return scale * (x @ data), buffer

    x, data = np.array([1.0, 2.0]), np.array([2.0, 3.0])
    prep = di.prepare(f, 2 * x, data, 1.0, backend="finite", has_aux=True)
    (y, squares), g = prep.value_and_gradient(x, data, 0.5)
    assert (y, squares.tolist(), x.tolist(), data.tolist()) == (9.5, [1, 4], [1, 2], [2, 3])
    np.testing.assert_allclose(g, [3, 8], rtol=1e-9)


def test_vjp_of_several_outputs():
    x = np.array([1.0, 2.0])
    function = Function([x], 1, 2, False, call=lambda x: (x**2, x.prod(), x > 1, "note"))
    g, *_, mask, note = di.backend("finite").vjp(function)(x, np.array([1.0, 10.0]), 100.0)
    np.testing.assert_allclose(g, [202, 140], rtol=1e-9)
    assert (mask.tolist(), note) == ([False, True], "note")
