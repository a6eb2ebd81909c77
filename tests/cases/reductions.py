import numpy as np

from checker import bools, case, ints, positive

V, M, T = (5,), (3, 4), (2, 3, 2)
REDUCTIONS = [np.sum, np.prod, np.max, np.amax, np.min, np.amin, np.mean, np.var, np.std]
UFUNCS = [np.add, np.multiply, np.maximum, np.minimum]
norm = np.linalg.norm


def on_each_axis(f):
    return lambda x: (f(x), f(x, 0), f(x, axis=-1, keepdims=True), f(x, axis=(2, 0)), f(x, keepdims=True))


def along_each_axis(f):
    return lambda x: (f(x), f(x, 0), f(x, axis=1), f(x, axis=-1))


CASES = [
    *[case(f, on_each_axis(f), T) for f in REDUCTIONS],
    *[case(u.reduce, on_each_axis(u.reduce), T) for u in UFUNCS],
    *[case(f, on_each_axis(f), bools(T)) for f in (np.any, np.all, np.sum, np.max, np.mean)],
    *[case(u.reduce, on_each_axis(u.reduce), ints(T, 0, 2)) for u in (np.logical_or, np.logical_and)],
    *[case(f, lambda k, f=f: f(k, 0), ints(M, dtype=np.int32)) for f in (np.sum, np.prod, np.var, np.cumsum)],
    *[case(f, along_each_axis(f), T) for f in (np.cumsum, np.cumprod, np.argmax, np.argmin)],
    *[case(f, ()) for f in (np.sum, np.prod, np.max, np.mean, np.cumsum, np.argmax, norm)],
    *[case(f, lambda x, f=f: (f(x), f(x, 0), f(x, 1)), (0, 3)) for f in (np.sum, np.prod, np.cumprod)],
    case([np.sum, np.prod, np.mean], lambda x: x.sum(1) * x.prod(1) + x.mean(), M),
    case([np.max, np.min, np.var, np.std], lambda x: x.max(0) * x.min(0) + x.var(0) * x.std(), M),
    case([np.cumsum, np.cumprod], lambda x: x.cumsum() * x.cumprod(), (9,)),
    case([np.any, np.all], lambda x: ((x > 1).any(0), (x > -1).all(1), np.any(np.rint(x), 0)), M),
    case(np.sum, lambda x: (np.sum(x, axis=()), np.sum(x, dtype=np.float64), np.sum(x[:, :1], 1)), M),
    case(np.sum, lambda x: (np.sum(x > 0) * x, sum(x)), M),
    case(np.mean, lambda x: np.mean(x, 0, np.float64), M),
    case([np.var, np.std], lambda x: (np.var(x, ddof=1), np.std(x, 1, ddof=1), x.var(0, ddof=0.5)), M),
    case(np.argmax, lambda x: (np.argmax(x, keepdims=True), x.argmax(1, keepdims=True)), M),
    case(np.argmax, lambda x: (np.argmax(x > 0), np.argmax(np.rint(x))), (9,)),
    case(np.argmin, lambda x: x[x.argmin()] * x, V),
    case(norm, lambda x: [norm(x, p) for p in (None, 1, 2, 3, 0.5, np.inf, -np.inf)], V),
    case(norm, lambda x: norm(x, -1), positive(V)),
    case(norm, lambda x: (norm(x), norm(x, "fro"), norm(x, axis=0), norm(x, 1, -1, True)), M),
    case(norm, lambda x: (norm(x), norm(x, axis=(2, 0), keepdims=True), norm(x, axis=1) ** 2), T),
    case(
        [np.sum, np.prod], lambda x, m: (np.sum(x, where=m), x.prod(1, where=m, initial=x[0, 0])), M, bools(M)
    ),
    case(np.sum, lambda x: (np.sum(np.arange(5.0), where=x > 0), np.sum(x, None, None, None, True, 2.0)), V),
    case(
        [np.max, np.min],
        lambda x: (x.max(0, initial=0), x.min(1, where=x > 0, initial=1), x[:0].max(initial=1)),
        M,
    ),
    case([np.any, np.all], lambda x, m: (np.any(x > 0, 0, where=m), np.all(x > 0, 1, where=m)), M, bools(M)),
    case(
        [np.mean, np.var], lambda x: (np.mean(x, 1, where=[True, False, True, True]), x.var(where=x > 0)), M
    ),
    case([np.var, np.std], lambda x, m: (np.var(x, correction=1), np.std(x, 0, mean=m)), M, (1, 4)),
]
