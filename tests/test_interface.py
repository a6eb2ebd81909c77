"""The operators, prepared and one-off: args, settings, has_aux, out=, strict, and the forms of arrays."""

import enum
import functools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import CubicSpline
from scipy.optimize import minimize, rosen_der

import diffiface as di
import optional

A, B = np.array([0.5, -1.0, 2.0]), np.array([3.0, 0.25, -2.0])


def cubes(x):
    return np.sum(x**3)


def counting(f):
    """`f`, with a list of its calls that has no effect on its value."""

    def counted(*args):
        counted.calls.append(None)
        return f(*args)

    counted.calls = []
    return counted


def test_every_way_to_call_agrees(backend):
    prep = di.prepare(cubes, A, backend=backend)
    for y, g in [
        prep.value_and_gradient(B),
        (prep.value(B), prep.gradient(B)),
        di.value_and_gradient(prep, B),
        (di.value(prep, B), di.gradient(prep, B)),
        di.value_and_gradient(cubes, B, backend=backend),
        (di.value(cubes, B, backend=backend), di.gradient(cubes, B, backend=backend)),
    ]:
        assert type(y) is np.float64 and type(g) is np.ndarray
        assert_allclose(y, cubes(B), rtol=1e-15)
        assert_allclose(g, 3 * B**2, rtol=1e-15)


def test_backends_are_listed_and_the_tape_is_the_default():
    assert {"tape", "jax", "torch", "autograd", "finite"} - optional.ABSENT <= set(di.available_backends())
    assert di.prepare(cubes, A).backend == "tape"


def test_a_prepared_call_does_not_run_the_function(backend):
    f = counting(lambda x, t, scale: scale * np.sum(x * t))
    prep = di.prepare(f, A, A, 1.0, backend=backend)
    f.calls.clear()
    for scale in 2.0, -0.5, 0.0:
        assert_array_equal(prep.gradient(A, scale + B, scale), scale * (scale + B))
    assert not f.calls


def test_scipy_minimises_with_it(backend):
    def rosenbrock(x, stiffness):
        return np.sum(stiffness * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    prep = di.prepare(rosenbrock, A, 1.0, backend=backend)
    assert_allclose(prep.gradient(B, 100.0), rosen_der(B), rtol=1e-14)
    assert_allclose(minimize(prep.value_and_gradient, A * 0, args=(100.0,), jac=True).x, 1, atol=1e-5)


def test_any_callable_will_do():
    class Model:
        def __call__(self, x):
            return cubes(x)

    for f in Model(), Model().__call__, functools.partial(lambda x, k: np.sum(x**k), k=3):
        assert_allclose(di.prepare(f, A).gradient(B), 3 * B**2)
    assert_allclose(di.prepare(np.sin, 0.0).gradient(1.0), np.cos(1))


@pytest.mark.parametrize("constant", [2, 2.0, np.float64(2), np.array(2.0)])
def test_a_constant_function_has_gradient_zero(backend, constant):
    y, g = di.prepare(lambda x: constant, A, backend=backend).value_and_gradient(B)
    assert y == 2
    assert_array_equal(g, np.zeros(3), strict=True)


def test_value_takes_a_result_of_any_shape(backend):
    prep = di.prepare(lambda x: np.outer(x, x), A, backend=backend, ops="value")
    assert_array_equal(prep.value(B), np.outer(B, B))


def test_threads_share_a_preparation(backend):
    points = np.random.default_rng(0).normal(size=(64, 2000))
    prep = di.prepare(lambda x: np.sum(np.sin(x)) ** 2, points[0], backend=backend)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(prep.gradient, points))
    assert_allclose(found, 2 * np.sin(points).sum(1, keepdims=True) * np.cos(points), rtol=1e-9)


# args


def test_args_nest_and_are_not_differentiated(backend):
    def f(x, given):
        return np.sum(x * given["pair"][0]) * given["pair"][1]

    prep = di.prepare(f, A, {"pair": (A, 1.0)}, backend=backend)
    assert_array_equal(prep.gradient(A, {"pair": (B, 2.0)}), 2 * B)


def test_the_same_array_as_x_and_in_args_is_two_inputs(backend):
    prep = di.prepare(lambda x, t: np.sum(x * t), A, A, backend=backend)
    assert_array_equal(prep.gradient(A, A), A)
    assert_array_equal(prep.gradient(A, B), B)


def test_an_arg_changed_in_place_is_read_again(backend):
    t = A.copy()
    prep = di.prepare(lambda x, t: x @ t, A, t, backend=backend)
    prep.gradient(A, t)
    t[:] = B
    assert_array_equal(prep.gradient(A, t), B)


@pytest.mark.parametrize("size", [3, 2000])
def test_a_buffer_that_the_function_refills_counts_each_time(backend, size):
    def f(x):
        buffer = np.zeros(size)
        buffer[1] = 2
        first = x @ buffer
        buffer[1] = 5
        return first + x @ buffer

    assert di.prepare(f, np.ones(size), backend=backend).gradient(np.ones(size))[1] == 7


class Power(enum.Enum):
    LOW = 2
    HIGH = 3


@pytest.mark.parametrize(
    ("two", "three", "read"),
    [
        (2, 3, int),
        (np.int64(2), np.int64(3), int),
        (2, 3.0, lambda k: k),
        (False, True, lambda k: 2 + k),
        ("ab", "abc", len),
        (None, 3, lambda k: k or 2),
        (Power.LOW, Power.HIGH, lambda k: k.value),
        (lambda: 2, lambda: 3, lambda k: k()),
        ({1, 2}, {1, 2, 3}, len),
        (slice(2), slice(3), lambda k: k.stop),
        (np.array(["ab"]), np.array(["abc"]), lambda k: len(k[0])),
    ],
)
def test_a_new_setting_records_again(backend, two, three, read):
    prep = di.prepare(lambda x, k: np.sum(x ** read(k)), A, two, backend=backend)
    for _ in range(3):
        assert_allclose(prep.gradient(B, three), 3 * B**2)
        assert_allclose(prep.gradient(B, two), 2 * B)


def test_a_setting_changed_in_place_is_noticed():
    chosen = {0}
    prep = di.prepare(lambda x, chosen: sum(x[k] for k in chosen), A, chosen)
    chosen.add(2)
    assert_array_equal(prep.gradient(A, chosen), [1, 0, 1])


def test_more_settings_than_are_kept():
    prep = di.prepare(lambda x, k: k * x, 1.0, 0)
    assert [prep.gradient(1.0, k) for k in [*range(80), 0]] == [*range(80), 0]


@pytest.mark.parametrize(
    "step",
    [
        CubicSpline([-3, 0, 1, 4], [1, 0, 2, 5]),
        lambda t: np.unique(t.astype(int)).sum() + t,
        lambda t: np.fft.fft(t).real,
        lambda t: np.asarray(t) * float(t[0]),
        lambda t: np.array(sorted(t.tolist())),
    ],
)
def test_what_depends_only_on_args_is_never_refused(backend, step):
    prep = di.prepare(lambda x, t: x @ step(t), A, A, backend=backend)
    for t in B, A, B, B, A:
        assert_allclose(prep.gradient(A, t), step(t), rtol=1e-14)


# has_aux


def test_aux_comes_back_in_its_form_and_is_not_differentiated(backend):
    def f(x):
        return cubes(x), {"twice": 2 * x, "x": x, "best": (np.argmax(x), x.max() > 2.5), "note": "hi", "n": 3}

    prep = di.prepare(f, A, backend=backend, has_aux=True)
    assert_allclose(prep.gradient(B), 3 * B**2)
    once = di.value_and_gradient(f, B, backend=backend, has_aux=True)
    for y, aux in prep.value_and_gradient(B)[0], prep.value(B), once[0]:
        assert_allclose(y, cubes(B))
        np.testing.assert_equal(aux, f(B)[1])
        assert type(aux["twice"]) is np.ndarray and not np.shares_memory(aux["x"], B)


def test_a_constant_in_aux_is_fresh_at_each_call(backend):
    prep = di.prepare(lambda x: (cubes(x), np.ones(2)), A, backend=backend, has_aux=True)
    prep.value_and_gradient(A)[0][1][:] = 9
    assert_array_equal(prep.value_and_gradient(A)[0][1], [1, 1])


def test_nan_in_aux_stays_out_of_the_gradient(backend):
    with np.errstate(invalid="ignore"):
        prep = di.prepare(lambda x: (cubes(x), np.sqrt(x)), A, backend=backend, has_aux=True)
        assert_allclose(prep.gradient(B), 3 * B**2)


# out=


@pytest.mark.parametrize("make", [lambda: np.full(3, np.nan), lambda: np.full(6, np.nan)[::-2]])
def test_out_takes_the_gradient(backend, make):
    prep = di.prepare(cubes, A, backend=backend)
    for call in [
        lambda out: prep.gradient(B, out=out),
        lambda out: prep.value_and_gradient(B, out=out)[1],
        lambda out: di.gradient(cubes, B, backend=backend, out=out),
    ]:
        out = make()
        assert call(out) is out
        assert_allclose(out, 3 * B**2)


@pytest.mark.parametrize("target", ["x", "arg", "overlap"])
def test_out_may_share_memory_with_an_input(backend, target):
    memory, t = np.random.default_rng(0).normal(size=(2, 101))
    x, t = memory[:100], t[:100]
    expected_y, expected = np.sum(x * x[::-1] * t), x[::-1] * (t + t[::-1])
    prep = di.prepare(lambda x, t: np.sum(x * x[::-1] * t), x, t, backend=backend)
    out = {"x": x, "arg": t, "overlap": memory[1:]}[target]
    y, _ = prep.value_and_gradient(x, t, out=out)
    assert_allclose(y, expected_y, rtol=1e-12)
    assert_allclose(out, expected, atol=1e-14)


def test_out_is_not_written_by_later_calls(backend):
    prep, out = di.prepare(cubes, A, backend=backend), np.empty(3)
    prep.gradient(B, out=out)
    prep.gradient(A)
    assert_allclose(out, 3 * B**2)


def test_out_is_zeroed_where_nothing_depends_on_x(backend):
    prep, out = di.prepare(lambda x: 2 * x[0][1], [A, B], backend=backend), [np.ones(3), np.ones(3)]
    prep.gradient([B, A], out=out)
    assert_array_equal(out, [[0, 2, 0], [0, 0, 0]])


# strict


@pytest.mark.parametrize("other", [np.ones(4), np.ones((3, 1)), np.ones(3, np.float32), 1.0])
def test_another_form_is_an_error_unless_strict_is_off(backend, other):
    with pytest.raises(di.PrepMismatchError, match="strict=False"):
        di.prepare(cubes, A, backend=backend).gradient(other)
    f = counting(cubes)
    prep = di.prepare(f, A, backend=backend, strict=False)
    for _ in range(3):
        f.calls.clear()
        assert_array_equal(prep.gradient(2 * other), 12 * other, strict=True)
        assert_allclose(prep.gradient(B), 3 * B**2)
    assert not f.calls


# Forms of arrays


def read_only(a):
    a = a.copy()
    a.flags.writeable = False
    return a


def unaligned(a):
    moved = np.zeros(a.nbytes + 1, np.uint8)[1:].view(a.dtype).reshape(a.shape)
    moved[...] = a
    return moved


LAYOUTS = {
    "read-only": read_only,
    "strided": lambda a: np.repeat(a, 2, axis=1)[:, ::2],
    "reversed": lambda a: a[::-1, ::-1],
    "broadcast": lambda a: np.broadcast_to(a[0], a.shape),
    "Fortran": np.asfortranarray,
    "byte-swapped": lambda a: a.astype(a.dtype.newbyteorder()),
    "unaligned": unaligned,
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_layout_in_memory_does_not_matter(backend, layout):
    x, t, captured = map(layout, np.random.default_rng(0).normal(size=(3, 4, 5)))

    def f(x, t):
        return x.ravel() ** 2 @ (t * captured).ravel()

    plain = np.ones((4, 5))
    for call in [
        di.prepare(f, plain, plain, backend=backend).gradient,
        di.prepare(f, x, t, backend=backend).gradient,
        functools.partial(di.gradient, f, backend=backend),
    ]:
        g = call(x, t)
        assert g.flags.c_contiguous and g.flags.writeable and g.dtype == np.float64
        assert_allclose(g, 2 * x * t * captured, rtol=1e-14)


@pytest.mark.parametrize("shape", [(0,), (2, 0), (), (1, 1)])
def test_empty_and_tiny_arrays(backend, shape):
    y, g = di.prepare(cubes, np.zeros(shape), backend=backend).value_and_gradient(np.ones(shape))
    assert y == np.prod(shape)
    assert_array_equal(g, np.full(shape, 3.0), strict=True)


def test_a_gradient_is_the_callers_own_even_where_it_is_an_input_or_a_constant(backend):
    for f in lambda x, t: x @ t, lambda x, t: x @ B, lambda x, t: np.sum(x) + x @ (B - 1):
        prep, t = di.prepare(f, A, B, backend=backend), B.copy()
        prep.gradient(A, t)[:] = 0
        assert_array_equal(t, B)
        assert_array_equal(prep.gradient(A, t), B)


def test_float32_stays_float32(backend):
    x = B.astype(np.float32)
    prep = di.prepare(lambda x, scale: np.mean(scale * x**2 / 2.0), x, 1.0, backend=backend)
    y, g = prep.value_and_gradient(x, 3.0)
    assert type(y) is np.float32
    assert_allclose(g, x, rtol=1e-6, strict=True)


def test_a_gradient_has_the_dtype_of_x_whatever_the_function_computes_in(backend):
    single = A.astype(np.float32)
    y, g = di.prepare(lambda x: x @ B, single, backend=backend).value_and_gradient(single)
    assert type(y) is np.float64
    assert_array_equal(g, B.astype(np.float32), strict=True)
    y, g = di.prepare(lambda x: cubes(x.astype(np.float32)), A, backend=backend).value_and_gradient(B)
    assert type(y) is np.float32
    assert_array_equal(g, 3 * B**2, strict=True)


def test_float64_keeps_all_its_digits(backend):
    assert di.prepare(lambda x: x * x / 2, 0.0, backend=backend).gradient(1 + 2.0**-50) == 1 + 2.0**-50


def test_no_global_setting_changes(backend):
    import jax
    import torch

    def settings():
        return np.geterr(), jax.numpy.ones(1).dtype, torch.get_default_dtype(), torch.is_grad_enabled()

    before = settings()
    di.prepare(cubes, A, backend=backend).gradient(B)
    assert settings() == before
