import numpy as np
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from checker import bools, case, ints

V, M = (5,), (3, 4)
WIDTHS = (2, 1), (0, 3)


def padded(*modes, **options):
    return lambda x: [np.pad(x, WIDTHS, mode, **options) for mode in modes]


def written(write):
    def run(x, *args):
        y = x.copy()
        write(y, *args)
        return y

    return run


def filled(write):
    def run(x):
        y = np.zeros((3, 3))
        write(y, x)
        return y

    return run


def pieces(x):
    return np.piecewise(x, [x < -1, x > 1], [lambda t: np.sqrt(-t), x[0], lambda t: t - t.mean()])


CASES = [
    case(np.delete, lambda x: (np.delete(x, 1, 0), np.delete(x, [0, -1], 1), np.delete(x, np.s_[::2])), M),
    case(np.delete, V, ints(())),
    case(
        np.insert,
        lambda x: (np.insert(x, 0, 1), np.insert(x, 1, x[:, 0], 1), np.insert(x, [3, 1, 1], 0, 0)),
        M,
    ),
    case(np.insert, lambda x: (np.insert([1.0, 2.0], [2, 0], x[:2]), np.insert([1, 2], 1, 3 * x)), V),
    case(np.resize, lambda x: (np.resize(x, (2, 4)), np.resize(x, 2), np.resize(x[0], 7)), V),
    case(np.trim_zeros, lambda x: [np.trim_zeros(x * [0, 1, 0, 1, 0], trim) for trim in ("fb", "f", "b")], V),
    case(np.pad, lambda x: (np.pad(x, 1), np.pad(x, (0, 2), constant_values=(1, x[0, 0])), np.pad(x, 0)), M),
    case(np.pad, padded("constant", constant_values=((1, 2), (3, 4))), M),
    case(np.pad, padded("edge", "wrap", "reflect", "symmetric"), (2, 2)),
    case(np.pad, padded("reflect", "symmetric", reflect_type="odd"), M),
    case(np.pad, padded("maximum", "minimum", "mean", "median"), M),
    case(np.pad, padded("mean", stat_length=(2, 1)), M),
    case(np.pad, padded("linear_ramp", end_values=(1, -2)), M),
    case(np.diag, lambda x: (np.diag(x), np.diag(x, 1), *[np.diag(x[0], k) for k in (0, 2, -1)]), M),
    case(
        [np.diagflat, np.diag],
        lambda x: (np.diagflat(x, -1), np.diag(x[0, :1]), np.diag(x[0, :0], 1)),
        (2, 2),
    ),
    case(
        [np.tril, np.triu],
        lambda x: (np.tril(x), np.triu(x, 1), np.tril(x[0, 0], -1), np.triu(x > 0)),
        (2, *M),
    ),
    case(np.block, lambda x: (np.block([[x, np.eye(3)], [x[0], 1, x[0, :2]]]), np.block([x[0, 0], 2])), M),
    case(
        np.meshgrid,
        lambda a, b: (np.meshgrid(a, b), np.meshgrid(a, [1, 2], b, indexing="ij", sparse=True)),
        V,
        (2,),
    ),
    case(sliding_window_view, lambda x: (sliding_window_view(x, (2, 3)), sliding_window_view(x, 2, -1)), M),
    case(sliding_window_view, lambda x: sliding_window_view(x, 17), (19,)),
    case(as_strided, lambda x: as_strided(x, (3, 3), x.strides * 2), V),
    case(np.select, lambda x: (np.select([x < -1, x < 1], [x**2, 3], x[0]), np.select([x > 0], [2.5])), V),
    case(
        np.choose, lambda x, k: (np.choose(k % 3, [x, 1.0, x**2]), k.choose([x, -x], mode="clip")), V, ints(V)
    ),
    case(np.compress, lambda x, m: (np.compress(m, x, 1), x.compress([0, 1, 1])), M, bools((4,))),
    case(np.extract, lambda x: np.extract(x > 0, x), M),
    case(np.copyto, written(lambda y, v: np.copyto(y, v, where=y > 0)), M, (4,)),
    case(np.copyto, filled(np.copyto), (3,)),
    case(np.put, written(lambda y, k, v: y.put(k, v, mode="wrap")), M, ints(V, -20, 20), (2,)),
    case(np.put, written(lambda y: np.put(y, [0, -1, 0], y[1:4] ** 2)), V),
    *[case(f, written(lambda y, v, f=f: f(y, y > 0, v)), M, V) for f in (np.putmask, np.place)],
    case(np.fill_diagonal, written(lambda y: np.fill_diagonal(y, 1.0, wrap=True)), (5, 2)),
    case(np.fill_diagonal, filled(np.fill_diagonal), (2,)),
    case(
        np.put_along_axis,
        written(lambda y, k, v: np.put_along_axis(y, k, v, 1)),
        M,
        ints((3, 2), -4, 4),
        (3, 2),
    ),
    case(
        np.apply_along_axis,
        lambda x: [np.apply_along_axis(f, 0, x) for f in (np.prod, np.cumsum, np.diag)],
        M,
    ),
    case(np.apply_along_axis, lambda x: np.apply_along_axis(lambda r, c: [r @ c, 1], -1, np.eye(5), x), V),
    case(np.apply_over_axes, lambda x: np.apply_over_axes(np.sum, x, [0, -1]), (2, 3, 2)),
    case(np.piecewise, pieces, (8,)),
    case(np.piecewise, lambda x: np.piecewise(x, [x < 0, x >= 0], [np.sin, np.exp]), ()),
    case(
        np.vectorize.__call__, lambda x: np.vectorize(lambda a, b: a * b if a > 0 else a)(x, b=x[0]), (2, 2)
    ),
    case(
        np.vectorize.__call__,
        lambda x: np.vectorize(lambda k, c: (c[k], 1), "dd", excluded=[1])([2, 0], x),
        V,
    ),
    case(np.multiply, lambda x: np.vectorize(lambda t: t * x[0].astype(float))(np.arange(3.0)).sum(), V),
    case(np.multiply, lambda x: np.fromfunction(lambda i, j: x[0] * i + x * j, (2, 5)), V),
    case(type(np.r_).__getitem__, lambda x: (np.r_[x, x], np.r_[0, x[1], [x[0], 2], 1:3, 0 : x[0] : 3j]), V),
    case(
        type(np.r_).__getitem__,
        lambda x: (np.c_[x, x], np.c_[x], np.r_["0,2", x, x], np.r_["1,2,0", x, x]),
        V,
    ),
]
