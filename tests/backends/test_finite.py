"""Central differences."""

import math

import numpy as np
import pytest
from scipy import integrate

import diffiface as di
import optional
from diffiface.protocol import Function
from diffiface.testing import check_derivatives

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


#: A function, its first two derivatives, and the points. No one rule for the step suits them all.
SCALES = {
    "varies on the scale of a tiny entry": (
        lambda w: math.cos(1e-6 / w),
        lambda w: math.sin(1e-6 / w) * 1e-6 / w**2,
        lambda w: -math.cos(1e-6 / w) * 1e-12 / w**4 - 2e-6 * math.sin(1e-6 / w) / w**3,
        [5e-7, -3e-8],
    ),
    "ends at zero": (math.log, lambda w: 1 / w, lambda w: -(w**-2), [1e-3, 1e-7, 1e-40, 1e30]),
    "varies on the scale of 1": (math.exp, math.exp, math.exp, [1e-3, 1e-6, 1e-9, 1e-13, -1e-200, 0.0]),
    "cancels": (lambda w: math.exp(w) - 1, math.exp, math.exp, [1e-5, 1e-7, 1e-9, 1e-11, 1e-13]),
    "loses a term to narrow steps": (
        lambda w: math.exp(w) - 1 + w,
        lambda w: math.exp(w) + 1,
        math.exp,
        [1e-6, 1e-9, 1.3e-9, 1e-11, 1.3e-13, 1e-17, 1e-30],
    ),
    "loses a term beside one that bends": (
        lambda w: math.exp(w) - 1 + w**3,
        lambda w: math.exp(w) + 3 * w**2,
        lambda w: math.exp(w) + 6 * w,
        [1e-9, 1e-13, 1e-17],
    ),
    "loses a term at a minimum": (
        lambda w: 1 - math.cos(w) + 0.1 * w**2,
        lambda w: math.sin(w) + 0.2 * w,
        lambda w: math.cos(w) + 0.2,
        [1e-4],
    ),
    "is a square with a narrow feature": (
        lambda w: w * w * (1 + 1 / (1 + (w / 1e-25) ** 2)),
        lambda w: 2.5e-25,
        lambda w: 1.5,
        [1e-25],
    ),
    "is periodic at a huge entry": (math.sin, math.cos, lambda w: -math.sin(w), [1e3, 1e6, -1e9]),
    "is narrow at zero": (
        lambda w: math.exp(math.sin(1e9 * w)),
        lambda w: 1e9,
        lambda w: 1e18,
        [0.0, 1e-30],
    ),
    "is a narrow peak": (
        lambda w: math.exp(-0.5 * ((w - 5) / 1e-6) ** 2),
        lambda w: -(w - 5) * 1e12 * math.exp(-0.5 * ((w - 5) / 1e-6) ** 2),
        lambda w: ((w - 5) ** 2 * 1e24 - 1e12) * math.exp(-0.5 * ((w - 5) / 1e-6) ** 2),
        [5 + 2e-6],
    ),
    "looks straight from afar": (
        lambda w: w * w / (w + 1e-13),
        lambda w: 0.75,
        lambda w: 0.25e13,
        [1e-13],
    ),
    "ends nearby": (
        lambda w: math.sqrt(w - 1),
        lambda w: 0.5 * (w - 1) ** -0.5,
        lambda w: -0.25 * (w - 1) ** -1.5,
        [1 + 1e-6],
    ),
}


@pytest.mark.parametrize("case", SCALES)
def test_the_step_suits_the_scale(case):
    f, first, second, points = SCALES[case]
    operators = ["gradient", "derivative", "second_derivative", "hessian"]
    prep = di.prepare(f, 2.0, backend="finite", ops=operators)
    handed = di.differentiate_with(f, "finite")
    for w in points:
        found = prep.gradient(w), prep.derivative(w), di.gradient(handed, w), di.derivative(handed, w)
        np.testing.assert_allclose(found, first(w), rtol=2e-6, err_msg=str(w))
        found = prep.second_derivative(w), prep.hessian(w)[0, 0], di.hessian(handed, w)[0, 0]
        np.testing.assert_allclose(found, second(w), rtol=2e-4, err_msg=str(w))


def test_entries_of_x_and_y_of_every_scale_together():
    def f(x):
        return np.array([np.log(x[0]) * x[1], np.exp(x[0]) + np.sin(x[2]), np.tanh(1e8 * x[3]) + x[1], 7.0])

    x = np.array([1e-10, 2.0, 1e6, 0.0])
    jacobian = [[2e10, np.log(1e-10), 0, 0], [1, 0, np.cos(1e6), 0], [0, 1, 0, 1e8], [0, 0, 0, 0]]
    for mode in "forward", "reverse":
        np.testing.assert_allclose(di.jacobian(f, x, backend="finite", mode=mode), jacobian, rtol=1e-6)
    v = np.array([1e-10, 1, -2, 1e-8])
    np.testing.assert_allclose(di.jvp(f, x, v, backend="finite"), jacobian @ v, rtol=1e-6)


def test_a_hessian_of_badly_scaled_entries():
    scales = np.array([1e-9, 1.0, 1e7])
    u = np.array([0.5, 1.5, 2.0])
    found = di.hessian(lambda x: np.exp(np.sum(np.sin(x / scales))), u * scales, backend="finite")
    expected = np.exp(np.sum(np.sin(u))) * (np.outer(np.cos(u), np.cos(u)) - np.diag(np.sin(u)))
    np.testing.assert_allclose(found * np.outer(scales, scales), expected, rtol=1e-4)


def test_hessians_where_a_solver_has_stopped_beside_zero():
    t = np.linspace(0, 1, 20)
    design = np.stack([t**0, t], 1)
    for tiny in 1e-6, 1e-9, 1e-13, 1e-17:
        found = di.hessian(lambda p: np.sum((p[0] + p[1] * t - 2 * t) ** 2), [tiny, 2], backend="finite")
        np.testing.assert_allclose(found, 2 * design.T @ design, rtol=1e-5)
        found = di.hessian(lambda x: x[0] * np.exp(x[1]) + x @ x, [tiny, tiny], backend="finite")
        np.testing.assert_allclose(found, [[2, 1], [1, 2]], rtol=1e-5)


def test_a_term_in_float32_is_not_lost():
    for x in 5.0, 100.0, 1234.5:
        found = di.gradient(lambda x: float(np.log(np.float32(x))) + x / 100, x, backend="finite")
        assert found == pytest.approx(1 / x + 0.01, rel=0.02)
    for x in np.float32([1e-6, 1e-5]):
        assert di.gradient(lambda x: np.exp(x) - 1 + x, x, backend="finite") == pytest.approx(2, rel=1e-3)


def test_a_solver_that_starts_from_its_last_result():
    root = [1.1]

    def f(x):
        while abs(misfit := root[0] ** 3 + root[0] - x) > 1e-9:
            root[0] -= misfit / 10
        return root[0] - 1

    assert di.gradient(f, 2.0, backend="finite") == pytest.approx(0.25, rel=1e-3)


def test_a_tiny_float32_entry():
    g = di.gradient(lambda x: np.log(x[0]) + np.exp(x[1]), np.float32([1e-6, 1e-6]), backend="finite")
    np.testing.assert_allclose(g, [1e6, 1], rtol=1e-3)


def test_a_chosen_step_is_the_same_at_any_scale():
    backend, points = di.backend("finite", step=1e-3), []
    for x, step in (1e-9, 1e-3), (0.0, 1e-3), (1e6, 1e3):
        di.gradient(lambda x: points.append(x) or math.sin(x), x, backend=backend)
        assert points[-4:] == [x, x + step, x - step, x]


def test_an_ordinary_entry_takes_two_calls_and_the_last_is_at_x():
    points, x = [], np.array([0.1, 1.0, -7.0])
    di.gradient(lambda x: points.append(x) or np.sum(np.exp(x)), x, backend="finite")
    assert len(points) == 2 + 2 * x.size and np.array_equal(points[-1], x)


def test_kinks_stairs_and_noise_keep_the_usual_step():
    assert di.gradient(abs, 0.0, backend="finite") == 0
    assert di.gradient(lambda x: max(x - 1, 0), 1.0, backend="finite") == pytest.approx(0.5)
    assert di.gradient(lambda x: round(x, 9), 0.3, backend="finite") == pytest.approx(1, rel=1e-3)
    noisy = di.gradient(lambda x: math.exp(x) + 1e-9 * math.sin(1e18 * x), 0.3, backend="finite")
    assert noisy == pytest.approx(math.exp(0.3), rel=1e-3)


def test_the_functions_own_exception_at_the_edge_of_its_domain():
    with pytest.raises(ValueError, match=r"domain|nonnegative"):
        di.gradient(math.sqrt, 0.0, backend="finite")


def test_a_function_that_does_not_repeat_is_refused():
    rng = np.random.default_rng(0)
    for f, args in (lambda x: x * rng.normal(), []), (lambda x, data: x * sum(data), [iter([1.0, 2.0])]):
        with pytest.raises(di.UntraceableError, match="called again at the same point"):
            di.gradient(f, 1.0, *args, backend="finite")


# The checker's tolerance grows with the curvature, so it takes any slope of 1e-25 beside a minimum.
@pytest.mark.parametrize("case", [case for case in SCALES if "square" not in case])
def test_the_checker_takes_the_right_slope_at_any_scale_and_no_other(case):
    f, first, _, points = SCALES[case]
    for w in points:
        check_derivatives(f, w, by_hand=first)
        with pytest.raises(AssertionError):
            check_derivatives(f, w, by_hand=lambda w: 1.01 * first(w))
