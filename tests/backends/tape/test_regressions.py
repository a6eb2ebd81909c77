"""Corners of loop recovery and of the compiled tape, against plain NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import diffiface as di
from diffiface_tape import host


def differences(f, x, step=1e-6):
    return np.array([(f(x + d) - f(x - d)) / (2 * step) for d in step * np.eye(x.size)])


def assert_follows_numpy(f):
    first, second = np.random.default_rng(0).uniform(0.3, 1.3, (2, 12))
    y, g = di.prepare(f, first).value_and_gradient(second)
    np.testing.assert_allclose(y, f(second), rtol=1e-12)
    np.testing.assert_allclose(g, differences(f, second), rtol=1e-6, atol=1e-6)


def test_one_statement_may_see_several_dtypes():
    def f(x):
        total = 0.0
        for k in range(48):
            part = x[k % 9 : k % 9 + 3]
            part = part.astype(np.float32) if k % 2 else part
            total = total + x[np.argmax(part)] * x[np.argsort(part)[0]]
        return total

    assert_follows_numpy(f)


def test_a_loop_may_carry_and_sum_empty_arrays():
    def f(x):
        total, nothing = 0, x[:0]
        for k in range(24):
            nothing = nothing * x[k % 12] + 1
            total = total + np.sum(x[: k % 12] ** 2) * x[k % 12] + np.prod(x[k:]) + nothing.sum()
        return total

    assert_follows_numpy(f)


@pytest.mark.parametrize(
    "f",
    [lambda a: np.linalg.solve(a, np.ones(3))[0], lambda a: np.linalg.cholesky(a).sum()],
    ids=["solve", "cholesky"],
)
def test_a_small_singular_matrix_raises_where_numpy_does(f):
    prep, rng = di.prepare(f, np.eye(3)), np.random.default_rng(0)
    for b in rng.integers(-4, 5, (60, 3, 2)).astype(float):
        try:
            f(b @ b.T)
        except np.linalg.LinAlgError:
            with pytest.raises(np.linalg.LinAlgError):
                prep.gradient(b @ b.T)


@pytest.mark.parametrize("n", [3, 5])
def test_float32_systems_are_solved_as_accurately_as_by_numpy(n):
    def f(a):
        return np.linalg.solve(a, np.ones(n, np.float32))[0] + np.linalg.slogdet(a)[1]

    hilbert = (1 / (np.add.outer(np.arange(n), np.arange(n)) + 5)).astype(np.float32)
    y, g = di.prepare(f, np.eye(n, dtype=np.float32)).value_and_gradient(hilbert)
    assert y.dtype == g.dtype == np.float32
    np.testing.assert_allclose(y, f(hilbert), rtol=1e-6)


def test_a_root_rises_from_negative_zero():
    prep = di.prepare(lambda x: np.sum(x**0.5), np.ones(2))
    np.testing.assert_array_equal(prep.gradient(np.array([0.0, -0.0])), np.inf)


def test_a_singular_transpose_raises_where_numpy_does():
    def f(a):
        return np.linalg.solve(a.T, np.arange(5.0))[0]

    prep, rng = di.prepare(f, np.eye(5)), np.random.default_rng(0)
    for b, c in rng.integers(-2, 3, (60, 2, 5, 4)).astype(float):
        try:
            f(b @ c.T)
        except np.linalg.LinAlgError:
            with pytest.raises(np.linalg.LinAlgError):
                prep.gradient(b @ c.T)


@pytest.mark.parametrize("n", [3, 5])
def test_a_badly_scaled_matrix_is_not_taken_for_singular(n):
    def f(a):
        return np.linalg.slogdet(a)[1]

    scales = np.logspace(-40, 40, n)
    a = scales[:, None] * (np.eye(n) + 0.1)
    expected = np.linalg.inv(np.eye(n) + 0.1) / scales[:, None]
    np.testing.assert_allclose(di.prepare(f, np.eye(n)).gradient(a), expected, rtol=1e-10)


def test_float32_rounding_behind_a_float64_result_is_not_taken_for_state():
    rng = np.random.default_rng(0)
    row, x = rng.normal(size=300).astype("f4"), rng.normal(size=300).astype("f4")

    def f(x):  # NumPy adds up a broadcast matrix's rows in another order than a copy's
        return np.sum((np.broadcast_to(row, (9, 300)) @ x).astype(float))

    assert np.allclose(di.prepare(f, x).gradient(x), 9 * row)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_sum_after_a_long_product(backend, dtype):
    """XLA gets this wrong in JAX 0.10.2, unless it is told not to fuse the two."""
    data, x = np.random.default_rng(0).uniform(0.1, 0.2, (10_000, 2)).astype(dtype), np.ones(2, dtype)
    prep = di.prepare(lambda x, data: np.sum((data * x).T @ data), x, data, backend=backend)
    np.testing.assert_allclose(prep.gradient(2 * x, data), data.sum(1, dtype=float) @ data, rtol=1e-4)


def test_the_maximum_of_an_absolute_value_and_zero():
    x = np.array([-1.5, 2, 0, np.nan, -np.inf])
    prep = di.prepare(lambda x: np.maximum(np.abs(x), 0), np.ones(5), ops="value")
    assert np.array_equal(prep.value(x), np.abs(x), equal_nan=True)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint32"])
def test_outputs_of_a_dtype_that_no_kernel_has(dtype):
    def f(x, counts):
        rounded = x.astype(dtype)
        return x @ x, (np.arange(3, dtype=dtype), counts, counts[1], rounded, rounded)

    x, counts = np.array([1.5, 2.5]), np.array([3, 4], dtype)
    (_, aux), _ = di.prepare(f, 2 * x, 2 * counts, has_aux=True).value_and_gradient(x, counts)
    for found, expected in zip(aux, f(x, counts)[1], strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


def test_arrays_that_shrink_share_their_kernels(monkeypatch):
    def price(x):
        v = np.maximum(x[0] * 1.01 ** np.arange(-150, 151, 2) - 1, 0)
        for _ in range(150):
            v = (x[1] * v[1:] + (1 - x[1]) * v[:-1]) * 0.999
        return v[0]

    texts, load = [], host.load
    monkeypatch.setattr(host, "load", lambda text, target: (texts.append(text), load(text, target))[1])
    prep, x = di.prepare(price, np.array([1, 0.5])), np.array([1.103, 0.45])
    y, gradient = prep.value_and_gradient(x)
    assert_allclose(y, price(x))
    assert_allclose(gradient, [(price(x + h) - price(x - h)) / 2e-7 for h in 1e-7 * np.eye(2)], rtol=1e-6)
    assert sum(text.count("\ndefine ") for text in texts) < 170  # of 450 kernels


def test_many_small_inputs_and_outputs():
    rng = np.random.default_rng(0)

    def draw():
        arrays = [rng.normal(size=shape) for shape in [(2, 3)] * 40 + [(4,), (300,), (0,)] * 20]
        return [*arrays, np.float32([1, 2]), *rng.normal(size=30)], rng.normal(size=100).tolist()

    def f(p, data):
        return (
            sum((k + 1) * np.sum(v**2) for k, v in enumerate(p))
            + np.array(data)[::-1] @ np.arange(100) * p[-1]
        )

    prep = di.prepare(f, *draw())
    p, data = draw()
    p[0] = np.asfortranarray(p[0])
    (y, gradient), again = prep.value_and_gradient(p, data), prep.gradient(*draw())
    wanted = [2 * (k + 1) * v for k, v in enumerate(p)]
    wanted[-1] += np.array(data)[::-1] @ np.arange(100)
    assert_allclose(y, f(p, data))
    for found, other, want in zip(gradient, again, wanted, strict=True):
        assert (found.shape, found.dtype, type(found)) == (want.shape, want.dtype, type(other))
        assert_allclose(found, want)
    with pytest.raises(di.PrepMismatchError):
        prep.gradient(p, [*data[1:], np.ones(2)])
