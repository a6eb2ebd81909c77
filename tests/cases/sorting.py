import numpy as np

from checker import case, data, ints

V, M = (6,), (3, 4)
UNIQUE = [np.unique_all, np.unique_counts, np.unique_inverse]
TESTS = [np.isposinf, np.isneginf, np.isreal, np.iscomplex]
COMPARISONS = [np.isclose, np.allclose, np.array_equal, np.array_equiv]
ODD = np.array([0, 0, 0, np.inf, -np.inf, np.nan])


def sorted_in_place(x):
    y = x.copy()
    y.sort(0)
    return y


CASES = [
    case(np.sort, lambda x: (np.sort(x), np.sort(x, None), np.sort(x[0])[::-1], sorted_in_place(x)), M),
    case(np.argsort, lambda x: (np.argsort(x), x.argsort(0, "stable"), x.ravel()[np.argsort(x, None)]), M),
    case(np.argsort, lambda k: (np.argsort(k), np.argsort(k, stable=True), np.sort(k)), ints((40,))),
    case(
        np.partition, lambda x: (np.partition(x, 1), np.partition(x, [2, -2], None), np.partition(x, 0, 0)), M
    ),
    case(np.argpartition, lambda x: x[np.argpartition(x, 2)[:2]], V),
    case(np.lexsort, lambda x, k: x[np.lexsort((x, k))], V, ints(V, 0, 2)),
    case(np.searchsorted, lambda a, v: (np.sort(a).searchsorted(v), np.searchsorted([-1, 1], v[0, 0])), V, M),
    case(np.searchsorted, lambda a, v: np.searchsorted(a, v, "right", np.argsort(a)), ints(V), ints(M)),
    case(
        np.digitize,
        lambda k: [np.digitize(k, b, r) for b in ([-1, 0, 2], [2, 0]) for r in (False, True)],
        ints(M),
    ),
    case(np.take_along_axis, lambda x, k: [np.take_along_axis(x, k, a) for a in (0, 1)], M, ints(M, -3, 3)),
    case(np.take_along_axis, lambda x, k: np.take_along_axis(x, k, None), M, ints(V)),
    case(np.unique, lambda x: (np.unique(x), np.unique(x[[0, 1, 0]], True, True, True)), (2, 2)),
    case(np.unique, lambda x, k: x[np.unique(k, return_inverse=True)[1]], V, ints(V)),
    case(UNIQUE, lambda x: [tuple(f(x[[0, 1, 2, 0]])) for f in UNIQUE], (3,)),
    case(
        [np.unique_values, np.union1d], lambda x: (np.sort(np.unique_values(x)), np.union1d(x, [0, 1])), (3,)
    ),
    case(TESTS, lambda x: [f(x + ODD) for f in TESTS], V),
    case(COMPARISONS, lambda x: [x * f(x, y) for f in COMPARISONS for y in (x, abs(x), x[:1])], (2,)),
    case(np.isclose, lambda x, y: np.isclose(x + ODD, y + ODD, 0.5, 1, equal_nan=True), V, data(V)),
    case(np.count_nonzero, lambda x: (x * np.count_nonzero(x > 0), np.count_nonzero(np.rint(x), 1)), M),
    case([np.argwhere, np.flatnonzero], lambda x: (np.argwhere(x > 0), x[np.flatnonzero(np.rint(x))]), V),
    case(np.isin, lambda x, k: (np.isin(np.rint(x), k), x * np.isin(k, [0, 1], invert=True)), V, ints(V)),
]
