"""These tests sweep the modes and orders of `scipy.ndimage`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage

import diffiface as di
from checker import cplx, ints, positive, real
from directional import check_along_a_line, near

IMAGE = np.random.default_rng(0).normal(size=(6, 7))
MODES = ["reflect", "constant", "nearest", "mirror", "wrap", "grid-constant", "grid-wrap"]


@pytest.mark.parametrize("mode", MODES)
def test_filters(mode):
    def f(x, weights, sigma, fill):
        options = {"mode": mode, "cval": fill}
        return [
            ndimage.convolve(x, weights, origin=(0, 1), **options),
            ndimage.correlate1d(x, weights.ravel(), 0, origin=-1, **options),
            ndimage.uniform_filter(x, (2, 7), **options),
            ndimage.gaussian_filter(x, sigma, (0, 1), **options),
            ndimage.median_filter(x, (2, 3), **options),
            ndimage.median_filter(x[0], 4, **options),
            ndimage.grey_dilation(x, structure=weights, **options),
            ndimage.laplace(x, **options),
        ]

    check_along_a_line(f, (3, 5), (2, 3), near([0.7, 1.2]), ())


@pytest.mark.parametrize("order", range(6))
@pytest.mark.parametrize("mode", MODES)
def test_interpolation(mode, order):
    def f(x, at, fill):
        options = {"order": order, "mode": mode, "cval": fill}
        return ndimage.map_coordinates(x, at, **options), ndimage.shift(x, at[:, 0] / 4, **options)

    check_along_a_line(f, (3, 4), real((2, 30), -5, 8), ())


@pytest.mark.parametrize("mode", ["reflect", "mirror", "grid-wrap"])
def test_the_spline_of_a_long_line(mode):
    check_along_a_line(lambda x: ndimage.spline_filter(x, 5, mode=mode), (66, 2))


def test_geometric_transforms():
    def f(x, matrix, angle):
        turned = ndimage.rotate(x, angle, reshape=False), ndimage.rotate(x, 90, order=1)
        zoomed = ndimage.zoom(x, 1.7), ndimage.zoom(x, (0.7, 2), mode="reflect", grid_mode=True)
        return turned, zoomed, ndimage.affine_transform(x, matrix, mode="nearest")

    check_along_a_line(f, (3, 4), (2, 3), near(20))


def test_complex_images():
    def f(z, weights, sizes):
        spectral = ndimage.fourier_uniform(z, sizes, 7), ndimage.fourier_shift(z, sizes, 5, 0)
        return spectral, ndimage.correlate(z, weights), ndimage.shift(z, 0.3, order=1)

    check_along_a_line(f, cplx((3, 4)), cplx((2, 2)), positive((2,)))


def test_a_filter_that_writes_into_its_own_input():
    def f(x):
        y, out = 2 * x, np.zeros(x.shape)
        ndimage.gaussian_filter(y, 0.5, output=y)
        ndimage.sobel(y, 0, out)
        return y, out

    check_along_a_line(f, (3, 4))


def test_integer_images():
    check_along_a_line(lambda x, counts: x * ndimage.gaussian_filter(counts, 1), (), ints((4, 4), 0, 99))
    with pytest.raises(di.UntraceableError, match="dtype=int"):
        di.gradient(lambda sigma: sigma * ndimage.gaussian_filter(np.arange(9), sigma).sum(), 1.0)


@pytest.mark.parametrize("mode", ["constant", "wrap"])
def test_the_slope_at_an_edge_is_that_from_within(mode):
    line = IMAGE[0]
    slopes = di.gradient(
        lambda at: ndimage.map_coordinates(line, [at], order=1, mode=mode).sum(), np.array([0.0, 6.0])
    )
    assert_allclose(slopes, np.diff(line)[[0, -1]])


def test_a_nan_in_results_that_are_dropped_stays_out_of_the_slope_in_a_width():
    line = np.append(np.nan, np.tile(IMAGE.ravel(), 4))
    check_along_a_line(lambda sigma: ndimage.gaussian_filter1d(line, sigma, radius=40)[50:], near(9))


@pytest.mark.parametrize("weights", [np.eye(3), np.tri(13), np.array([1.0, 0.0, -1.0])])
def test_a_nan_under_a_weight_of_zero_spreads_only_as_in_scipy(weights):
    correlate = ndimage.correlate if weights.ndim == 2 else ndimage.correlate1d

    def f(x, image):
        return np.nansum(correlate(image, weights) * x + correlate(image, x * weights))

    whole = np.tile(IMAGE, (3, 3))
    gappy = np.where(np.arange(whole.size).reshape(whole.shape) == 200, np.nan, whole)
    prep = di.prepare(f, 1.0, whole, backend=di.backend("tape", compile=False))
    assert_allclose(prep.value_and_gradient(2.0, gappy), [f(2.0, gappy), f(1.0, gappy)])


def test_the_hessian_in_a_width_and_a_shift():
    def f(x):
        return np.sum(ndimage.shift(ndimage.gaussian_filter(IMAGE[0], x[0]), x[1], mode="nearest") ** 2)

    x, steps = np.array([0.7, 0.3]), 1e-4 * np.eye(2)
    expected = [[f(x + a + b) - f(x + a - b) - f(x - a + b) + f(x - a - b) for a in steps] for b in steps]
    assert_allclose(di.hessian(f, x), np.divide(expected, 4e-8), atol=1e-5)
