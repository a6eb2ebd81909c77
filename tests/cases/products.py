import numpy as np

from checker import case, data, ints

PAIRS = [((3,), (3,)), ((2, 3), (3,)), ((3,), (3, 2)), ((2, 3), (3, 4)), ((2, 2, 3), (3,))]
PAIRS += [((3,), (2, 3, 2)), ((2, 2, 3), (3, 2)), ((2, 3), (2, 3, 2)), ((2, 1, 2, 3), (3, 3, 1))]
PAIRS += [((2, 0), (0, 3))]

CASES = [
    *[case(f, a, b) for f in (np.matmul, np.dot) for a, b in PAIRS],
    case(np.matmul, lambda a: (a @ a.T @ a, a.T @ a, a[0] @ a[1]), (2, 3)),
    case(np.matmul, lambda x: (np.arange(6.0).reshape(2, 3) @ x, x @ np.eye(3), [1, 2, 3] @ x), (3,)),
    case(np.matmul, lambda a, x, k: (a @ x, k @ x), data((9, 4)), (4,), ints((2, 4))),
    case(np.linalg.matmul, (2, 3), (3, 2)),
    case(np.dot, lambda a, s: (np.dot(a, s), np.dot(2, a), a.dot(a[0])), (2, 3), ()),
    case(np.inner, lambda a, b: (np.inner(a, b), np.inner(a[0], b[0]), np.inner(a[0, 0], b)), (2, 3), (4, 3)),
    case(np.inner, (2, 3), (2, 2, 3)),
    case(np.vdot, (2, 3), (3, 2)),
    case(np.outer, (2, 2), (3,)),
    case(np.outer, lambda x: (np.outer(x, x), np.outer([1, 2], x), np.outer(x[0], x)), (3,)),
    case(np.linalg.outer, (2,), (3,)),
    case(np.trace, lambda a: (np.trace(a), a.trace(1), np.trace(a, -1), np.trace(a, 9)), (3, 4)),
    case(np.trace, lambda a: np.trace(a, 1, 2, 0), (3, 2, 3)),
]
