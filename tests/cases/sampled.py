import numpy as np

from checker import bools, case, data, positive, real

V, M = (6,), (3, 4)
MODES = ["full", "same", "valid"]
KNOTS = np.array([-1.5, -0.5, 0.25, 1.0])


def in_each_mode(f):
    return lambda a, v: [f(*pair, mode) for mode in MODES for pair in ((a, v), (v, a))]


CASES = [
    case(np.diff, lambda x: (np.diff(x), np.diff(x, 2, 0), np.diff(x, 0), np.diff(x, 5), np.diff(x > 0)), M),
    case(np.diff, lambda x: (np.diff(x, prepend=0, append=x[:, :2]), np.diff([1, 2], append=x[0, 0])), M),
    case(np.diff, lambda x, m: x[1:] * np.diff(m), V, bools(V)),
    case(np.ediff1d, lambda x: (np.ediff1d(x), np.ediff1d(x, [1.0, 2.0], x[0, 0])), M),
    case(
        np.gradient,
        lambda x: (np.gradient(x), np.gradient(x, 0.5, 2, edge_order=2), np.gradient(x[0, :2])),
        M,
    ),
    case(
        np.gradient,
        lambda x, h: [np.gradient(x, h.cumsum(), axis=1, edge_order=k) for k in (1, 2)],
        M,
        positive((4,)),
    ),
    case(np.gradient, lambda x, h: (np.gradient(x, h), np.gradient(x, h, KNOTS)), M, positive(())),
    case(
        np.trapezoid,
        lambda y, x: (np.trapezoid(y), np.trapezoid(y, x), np.trapezoid(y, x[:, 0], axis=0)),
        M,
        M,
    ),
    case(np.trapezoid, lambda h: (np.trapezoid([1, 2, 4], dx=h[0]), np.trapezoid([1, 2, 4], h)), (3,)),
    case(np.unwrap, lambda p: (np.unwrap(4 * p), np.unwrap(p, axis=0, period=1), np.unwrap(4 * p, 6)), M),
    case(np.unwrap, lambda p, period: np.unwrap(p, period=period), V, positive(())),
    case(np.interp, lambda x, f: (np.interp(x, KNOTS, f), np.interp(x[0, 0], [0, 3], [1, 7])), M, (4,)),
    case(np.interp, lambda x, h, f: np.interp(x, h.cumsum() - 3, f, f[1], -1), V, positive((4,)), (4,)),
    case(
        np.interp,
        lambda t, f: (np.interp(t, KNOTS, f, period=2.25), np.interp(t, [0], f[:1], 2)),
        data(V),
        (4,),
    ),
    case(np.interp, lambda x, f: np.interp(x, [-1, 0, 0, 1, 1], f), V, (5,)),
    *[case(f, in_each_mode(f), V, (m,)) for f in (np.convolve, np.correlate) for m in (3, 4, 6)],
    case(np.convolve, lambda x: (np.convolve(x, np.ones(3) / 3, "valid"), np.convolve(x[0], [1, 2])), V),
    case(np.convolve, real((24,), -1, 1), real((19,), -1, 1)),
]
