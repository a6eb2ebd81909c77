import numpy as np

from checker import case, data, ints, positive, real

V, M, T = (6,), (3, 4), (2, 3, 2)
GAPS = np.array([[0, np.nan, 0, 0], [np.nan, 0, 0, np.nan], [0, 0, 0, 0]], np.float32)
SKIPPING = [np.nansum, np.nanprod, np.nanmean, np.nanvar, np.nanstd, np.nanmax, np.nanmin, np.nanmedian]
SKIPPING += [np.nanargmax, np.nanargmin, np.fmax.reduce, np.fmin.reduce]
METHODS = ["lower", "higher", "nearest", "midpoint", "hazen", "averaged_inverted_cdf", "median_unbiased"]


def with_gaps(f):
    return lambda x: (f(x + GAPS), f(x + GAPS, 0), f(x + GAPS, axis=-1, keepdims=True))


def cleaned_in_place(x):
    y = x + GAPS
    np.nan_to_num(y, copy=False, nan=x[0, 0])
    return y


CASES = [
    *[case(f, with_gaps(f), M) for f in SKIPPING],
    case([np.nancumsum, np.nancumprod], lambda x: (np.nancumsum(x + GAPS), np.nancumprod(x + GAPS, 1)), M),
    case(
        [np.nanstd, np.nanmax],
        lambda x: (np.nanstd(x + GAPS, 1, ddof=1), np.nanmax(x + GAPS, 0, initial=0)),
        M,
    ),
    case(np.nanquantile, lambda x: np.nanquantile(x + GAPS, [0, 0.3, 1], 1), M),
    case(np.nanpercentile, lambda x: np.nanpercentile(x + GAPS, 70, keepdims=True), M),
    case(np.nan_to_num, lambda x: (np.nan_to_num(x + GAPS), np.nan_to_num(x[0, 0]), cleaned_in_place(x)), M),
    case(
        np.nan_to_num,
        lambda x: np.nan_to_num(x + np.float32([0, np.inf, -np.inf]), posinf=3, neginf=-2),
        (3,),
    ),
    case(np.ptp, lambda x: (np.ptp(x), np.ptp(x, 1, keepdims=True)), M),
    case(
        np.average,
        lambda x, w: (np.average(x, 1, w, True), np.average(x, 0, returned=True)),
        M,
        positive((4,)),
    ),
    case(np.average, lambda x, w: np.average(x, (1, 0), w, keepdims=True), T, positive((3, 2))),
    case(np.average, lambda w: np.average([1, 2, 4], weights=w), positive((3,))),
    case(np.median, lambda x: (np.median(x), np.median(x, 1), np.median(x, (0, 2), keepdims=True)), T),
    case(np.quantile, lambda x: (np.quantile(x, 0.3), np.quantile(x, [[0, 0.6, 1]], 1, keepdims=True)), M),
    case(np.quantile, M, real((2,), 0.1, 0.9)),
    case(np.quantile, lambda x: [np.quantile(x, [0.1, 0.5], method=method) for method in METHODS], V),
    case(np.percentile, lambda x, q: np.percentile(x, q, axis=0), M, data((), 1, 99)),
    case(
        np.cov,
        lambda x: (np.cov(x), np.cov(x[0]), np.cov(x[0], x[1], bias=True), np.cov(x, x, False, ddof=2)),
        M,
    ),
    case(
        np.cov,
        lambda x, w: (np.cov(x, aweights=w), np.cov(x, fweights=[1, 2, 1, 3], aweights=w)),
        M,
        positive((4,)),
    ),
    case(
        np.corrcoef,
        lambda x: (np.corrcoef(x), np.corrcoef(x[0], x[1])[0, 1], np.corrcoef(x, rowvar=False)),
        M,
    ),
    case(np.bincount, lambda w, k: (np.bincount(k, w), np.bincount(k, minlength=7)), V, ints(V, 0, 4)),
    case(np.bincount, lambda w: np.bincount([0, 2, 2], weights=w), (3,)),
    case(np.histogram, lambda x, w: (np.histogram(x, 3, weights=w), np.histogram(x, 4, density=True)), V, V),
    case(np.histogram, lambda x, w: np.histogram(x, [-1, 0, 2], weights=w), ints(V, -2, 4), V),
    case(np.histogram, lambda x, w: np.histogram(x, 4, (-1, 2), True, w), data(M), positive(M)),
    case(
        np.histogram2d,
        lambda w, x, y: np.histogram2d(x, y, [2, [-2, 0, 1]], [(-2, 2), None], True, w),
        positive(V),
        data(V),
        data(V),
    ),
    case(np.histogram_bin_edges, lambda x: np.histogram_bin_edges(x, 3), V),
]
