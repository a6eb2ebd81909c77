"""The tape's machine code, against NumPy and against the same program run on NumPy."""

import gc
import math
import threading
import tracemalloc

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose

import diffiface as di
from random_programs import compare_with_numpy

CPUS = ["host", "baseline"]


@pytest.mark.parametrize("seed", range(60))
def test_random_programs(seed):
    compare_with_numpy(seed, CPUS[seed % 4 == 0], np.float32 if seed % 3 == 0 else np.float64)


def compiled(function, x, cpu):
    return di.prepare(function, np.ones_like(x), ops="value", backend=di.backend("tape", cpu=cpu)).value(x)


def samples(dtype):
    """Every magnitude, the usual range densely, and the neighbours of the hard points."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    bits = rng.integers(0, 2 ** (8 * info.dtype.itemsize), 40_000, dtype=f"u{info.dtype.itemsize}").view(
        dtype
    )
    turns = np.pi / 2 * np.concatenate([np.arange(3000), rng.integers(0, 10**6, 20_000)])
    limits = np.log([float(info.max), float(info.smallest_normal), float(info.smallest_subnormal)])
    ranges = [rng.uniform(-size, size, 20_000) for size in (0.01, 1, 5, 25, 800, 1e5)]
    near = [centre + rng.normal(size=2000) * 0.01 for centre in (1, -1, math.sqrt(2), *limits)]
    found = np.concatenate([bits[np.isfinite(bits)], *[a.astype(dtype) for a in (turns, *ranges, *near)]])
    return np.concatenate([found, -found[:999]])


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p", "sin", "cos", "tanh"])
def test_vector_functions_are_within_4_ulp(name, dtype, cpu):
    function, x = getattr(np, name), samples(dtype)
    x = np.concatenate([np.array([0.0, -0.0, np.inf, -np.inf, np.nan, 1, -1], dtype), x])
    got = compiled(function, x, cpu)
    with np.errstate(all="ignore"):
        precise = function(x.astype(np.longdouble))
        rounded = precise.astype(dtype)
        regular = np.isfinite(rounded) & (np.abs(rounded) < np.finfo(dtype).max)
        errors = (np.abs(got - precise) / np.spacing(np.abs(rounded)))[regular]
        np.testing.assert_array_equal(np.signbit(got[:2]), np.signbit(function(x[:2])))
    np.testing.assert_array_equal(got[~regular], rounded[~regular])
    assert errors.max() <= 4
    # Where long double is only double, this still measures against something exact.
    worst = np.flatnonzero(regular)[errors.argmax()]
    with mpmath.workprec(1200):
        exact = getattr(mpmath, name)(mpmath.mpf(float(x[worst])))
        assert abs(exact - float(got[worst])) <= 4 * float(np.spacing(np.abs(rounded[worst])))


@pytest.mark.parametrize("shape, axis", [((3 * 10**6,), None), ((4, 10**6), 1), ((10**6, 2), None)])
def test_long_float32_sums_are_as_accurate_as_numpy(shape, axis):
    x = np.random.default_rng(0).uniform(0.5, 1.5, shape).astype(np.float32)
    exact = np.sum(x, axis, np.float64)
    got = compiled(lambda x: np.sum(x, axis), x, "host")
    assert got.dtype == np.float32
    assert np.all(np.abs(got - exact) <= np.abs(np.sum(x, axis) - exact))


@pytest.mark.parametrize("n", [1, 5, 8, 37])
@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf])
def test_nothing_is_assumed_finite(n, special):
    def f(x):
        extremes = np.max(x), np.min(x), np.argmax(x), np.maximum(x, 0.5), np.minimum(0.5, x)
        return x - x, 0 * x, x / x, np.sum(x), np.prod(x), np.sign(x), np.logaddexp(x, x), x**3, *extremes

    prep = di.prepare(f, np.ones(n), ops="value")
    for place in range(n):
        x = np.linspace(0.25, 1, n)
        x[place] = special
        with np.errstate(all="ignore"):
            for got, wanted in zip(prep.value(x), f(x)):
                np.testing.assert_allclose(got, wanted, rtol=1e-14)


def peak_bytes(call):
    call()
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def test_a_call_allocates_only_its_results():
    def f(x):
        e = np.exp(x - np.max(x))
        return np.sum(np.cumsum(np.tan(e / np.sum(e)))[::2] ** 2) + np.sum(x[1:] * x[:-1])

    x = np.linspace(0, 1, 10**5)
    prep, out, strided = di.prepare(f, x), np.empty_like(x), np.repeat(x, 2)[::2]
    assert x.nbytes <= peak_bytes(lambda: prep.gradient(x)) < 1.05 * x.nbytes
    assert peak_bytes(lambda: prep.gradient(x, out=out)) < 0.05 * x.nbytes
    assert peak_bytes(lambda: prep.gradient(strided, out=out)) < 0.05 * x.nbytes
    np.testing.assert_allclose(out, di.gradient(f, x), rtol=1e-9)


def test_threads_do_not_share_scratch_memory():
    prep = di.prepare(lambda x: np.log(np.sum(np.exp(x))), np.zeros(10**5))
    wrong = []

    def work(seed):
        x = np.random.default_rng(seed).random(10**5)
        wrong.extend(
            not np.allclose(prep.gradient(x), np.exp(x) / np.exp(x).sum(), 1e-12, 0) for _ in range(30)
        )

    threads = [threading.Thread(target=work, args=(seed,)) for seed in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert wrong == [False] * 120


def test_code_and_constants_outlive_everything_but_the_preparation():
    prep = di.prepare(lambda x: np.arange(100.0) @ np.sin(x), np.zeros(100))
    di.prepare(np.sum, np.zeros(3))
    gc.collect()
    np.testing.assert_allclose(prep.gradient(np.ones(100)), np.arange(100) * np.cos(1), rtol=1e-15)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("n", [1, 2, 7, 8, 100])
def test_a_native_search_finds_what_numpy_does(n, side):
    def places(x, edges, counts):
        return np.r_[np.searchsorted(edges, x, side), np.searchsorted(counts, counts[n // 2], side)] * 1.0

    rng = np.random.default_rng(n)
    prep = di.prepare(places, np.zeros(9), np.arange(float(n)), np.arange(n), ops="value")
    for _ in range(20):
        numbers = [-np.inf, -1, -0.0, 0, 0.5, 2, np.inf, np.nan]
        given = rng.choice(numbers, 9), np.sort(rng.choice(numbers, n)), np.sort(rng.integers(0, 5, n))
        assert np.array_equal(prep.value(*given), places(*given))


@pytest.mark.parametrize("threads", [1, 2])
def test_kernels_share_tiles_of_a_long_axis(threads):
    points = np.random.default_rng(0).random((4099, 5))

    def f(centres):
        return np.sum(np.min(np.sum((points[:, None] - centres) ** 2, 2), 1))

    prep = di.prepare(f, points[:70] + 0.01, backend=di.backend("tape", threads=threads))
    x = points[100:170] * 0.9
    nearest = np.argmin(np.sum((points[:, None] - x) ** 2, 2), 1)
    wanted = np.zeros_like(x)
    np.add.at(wanted, nearest, 2 * (x[nearest] - points))
    y, gradient = prep.value_and_gradient(x)
    assert_allclose([y, *gradient.flat], [f(x), *wanted.flat], atol=1e-11)
    assert "tiles" in str(prep.profile(x))


@pytest.mark.parametrize("degree", [16, 24, 29])
def test_horners_rule_over_many_points(degree):
    t, x = np.linspace(-1, 1, 3000), np.random.default_rng(0).random(degree + 1)
    prep = di.prepare(lambda x: np.sum(np.polyval(x, t) ** 2), x / 2)
    powers = np.vander(t, degree + 1)
    assert_allclose(prep.gradient(x), 2 * powers.T @ (powers @ x))


@pytest.mark.parametrize(("n", "dtype"), [(100, np.float64), (203, np.float64), (130, np.float32)])
def test_an_inverse_by_blocks(n, dtype):
    a, b = np.random.default_rng(0).normal(size=(2, n, n)).astype(dtype)
    prep = di.prepare(lambda a: (np.linalg.slogdet(a)[1], np.linalg.inv(a)), b, has_aux=True)
    (_, inverse), gradient = prep.value_and_gradient(a)
    tolerance = 1e3 * np.finfo(dtype).eps * np.max(abs(wanted := np.linalg.inv(a)))
    assert_allclose([inverse, gradient.T], [wanted] * 2, rtol=0, atol=tolerance)
    a[1] = 0
    with pytest.raises(np.linalg.LinAlgError):
        prep.gradient(a)
