import numpy as np

from checker import case, ints, positive

V, M = (3,), (2, 3)


def _converted(x):
    return (
        np.array([[x[0, 0], 1], [x[1, 1], x[0, 2] ** 2]]),
        np.array(x[0], ndmin=2),
        np.asarray([x[0], x[1] * 2]),
        np.asanyarray(x),
        np.ascontiguousarray(x.T),
        np.asfortranarray(x),
        np.require(x, requirements="F"),
        np.asarray_chkfinite(x),
        np.fromiter((v * v for v in x[0]), x.dtype),
        np.fromiter(x[1], x.dtype, 2),
    )


def _filled(x, n):
    made = np.zeros(n), np.ones(n), np.empty(n), np.eye(n)[0], np.identity(n)[1], np.tri(n)[1]
    like = np.zeros_like(x), np.ones_like(x), np.empty_like(x), np.full_like(x, x[0]), np.full(n, x[1])
    made[2][:] = like[2][:] = 0
    for buffer in made + like:
        buffer[1:] += x[:2] * x[2]
    return made, like


def _ranges(x):
    return (
        np.linspace(x[0], x[1], 4),
        np.linspace(x[:2], 3, 3, endpoint=False, axis=1),
        np.linspace(0, x[2], 3, retstep=True),
        np.logspace(x[0], 1, 3, base=x[1]),
        np.geomspace(x[0], x[1:], 3),
    )


CONVERTERS = [np.array, np.asarray, np.asanyarray, np.ascontiguousarray, np.asfortranarray, np.require]
FROM_SIZES = [np.zeros, np.ones, np.empty, np.eye, np.identity, np.tri, np.full]
FROM_FORMS = [np.zeros_like, np.ones_like, np.empty_like, np.full_like]

CASES = [
    case([*CONVERTERS, np.asarray_chkfinite, np.fromiter], _converted, M),
    case(FROM_SIZES + FROM_FORMS, _filled, V, ints((), 3, 4)),
    case([np.linspace, np.logspace, np.geomspace], _ranges, positive(V)),
    case(np.arange, lambda x: np.arange(x[0], x[0] + 2.5 * x[1], x[1]).astype(x.dtype), positive(V)),
    case(np.broadcast_arrays, lambda x, y: np.broadcast_arrays(x, y, y[0]), (2, 1), V),
    case(np.ndarray.dot, lambda x: np.arange(6).reshape(2, 3).dot(x), V),
]
