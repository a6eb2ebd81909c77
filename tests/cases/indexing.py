from operator import getitem

import numpy as np

from checker import bools, case, ints

V, M, T = (6,), (3, 4), (2, 3, 4)
ROWS, MASK = np.array([[0], [1]]), np.array([True, False, True])

CASES = [
    case(getitem, lambda x: (x[0], x[-1], x[np.int32(2)], x[np.array(3)], x[()], x[...]), V),
    case(getitem, lambda x: (x[1:], x[:-1], x[::2], x[::-1], x[4:1:-2], x[-2::-3], x[3:3], x[2:99]), V),
    case(getitem, lambda x: (x[::-1][::-1], x[::-1][1::2][::-1], x[1:][::-2][1], x[::-1][9:], x[-9::-1]), V),
    case(getitem, lambda x: (x[1:] - x[:-1]) ** 2 * x[0], V),
    case(getitem, lambda x: (x[1], x[1, 2], x[:, -1], x[..., 1:3], x[None, 0, ..., None, ::-1]), T),
    case(getitem, lambda x: (x[1, 2, 3], x[1][2][3], x[1, 2, 3, ...], x[0, 0, 0][None]), T),
    case(getitem, lambda x: (x[[0, 0, -1, 2]], x[np.array([[1, 1], [5, -6]], np.int8)], x[[]]), V),
    case(getitem, lambda x: (x[[0, 1], [2, 2]], x[:, [0, 2], [1, 1]], x[ROWS, :, [0, 3, 3]]), T),
    case(getitem, lambda x: (x[0, :, [1, 2]], x[:, 0, [1, 2]], x[..., [3, 0]], x[::-1, [1], 1:]), T),
    case(getitem, lambda x: (x[:, [0, 1], None, [1, 2]], x[:, [0, 1], ..., [1, 2]], x[None, [1, 0]]), T),
    case(getitem, lambda x: x[np.ix_([1, 0], [2, 2], [0, 3])], T),
    case(getitem, lambda x: (x[:, MASK], x[0, MASK, 1:], x[:, MASK, [0, 3]], x[np.ones((2, 3), bool)]), T),
    case(getitem, lambda x: (x[True], x[False], x[0, True], x[[True, False, True]]), M),
    case(getitem, lambda x: (x[x > 0], x[x[:, 0] > 0], x[x > 9]), M),
    case(getitem, V, bools(V)),
    case(getitem, V, ints((9,), -6, 6)),
    case(getitem, V, ints((2, 2), 0, 6, np.uint8)),
    case(getitem, lambda x, i, j: (x[i, j], x[:, j], x[i, 1]), M, ints((2, 1), -3, 3), ints((5,), -4, 4)),
    case(getitem, lambda x, k: (x[k], x[k:], x[[k, 0]]), V, ints((), -6, 6)),
    case(getitem, lambda x: x[np.arange(3), np.argmax(x, 1)], M),
    case(getitem, lambda x: [a * b for a, b in zip(x, reversed(x))], M),
]
