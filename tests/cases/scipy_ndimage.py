"""The definitions are those of private kernels. Modes and orders are swept in `test_ndimage.py`."""

import numpy as np
from scipy import ndimage
from scipy.ndimage import _filters
from scipy.ndimage import _nd_image as kernels

from checker import case, cplx, positive
from diffiface.trace.dispatch import load_definitions

load_definitions()
M = (2, 3)
LONG = np.cos(np.arange(66.0))
RANK_1D = getattr(_filters, "_rank_filter_1d", kernels).rank_filter


def linear(x, weights):
    along_rows = ndimage.correlate1d(x, weights[0], mode="wrap") + ndimage.uniform_filter1d(x, 2)
    return ndimage.convolve(x, weights, mode="constant", cval=0.5) + along_rows


def extremes(x):
    return ndimage.maximum_filter1d(x, 2) + ndimage.minimum_filter(x, footprint=[[1, 0, 1]])


def medians(x):
    return ndimage.median_filter(x, (1, 3)) + ndimage.median_filter(x[0], 3)


def spectral(z, sizes):
    return ndimage.fourier_shift(z, sizes) + ndimage.fourier_gaussian(z, sizes / 4)


def at_points(x, at):
    return ndimage.map_coordinates(x, at, order=2, mode="mirror")


CASES = [
    case([kernels.correlate, kernels.correlate1d, kernels.uniform_filter1d], linear, M, (1, 2)),
    case([kernels.min_or_max_filter, kernels.min_or_max_filter1d], extremes, M),
    case([kernels.rank_filter, RANK_1D], medians, M),
    case([kernels.fourier_shift, kernels.fourier_filter], spectral, cplx(M), positive((2,))),
    case(kernels.spline_filter1d, lambda x: ndimage.spline_filter1d(np.tile(x, 33) * LONG), (2,)),
    case(kernels.geometric_transform, at_points, (3,), (1, 2)),
    case(kernels.zoom_shift, lambda x, by: ndimage.shift(x, by, order=1, mode="nearest"), (3,), ()),
]
