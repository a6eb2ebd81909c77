import numpy as np

from checker import case, ints, positive

M = (5, 2)


def methods(method, names):
    return [getattr(getattr(np, name), method) for name in names.split()]


def each(functions, use, *inputs):
    return case(functions, lambda *xs: [use(f, *xs) for f in functions], *inputs)


OUTER = [
    "add subtract multiply divide power float_power hypot arctan2 logaddexp logaddexp2",
    "floor_divide remainder fmod maximum minimum fmax fmin copysign heaviside",
    "less less_equal greater greater_equal equal not_equal logical_and logical_or logical_xor",
]
ACCUMULATE = ["add multiply subtract", "maximum minimum fmax fmin", "hypot logaddexp logaddexp2"]
REDUCEAT = methods("reduceat", "add multiply maximum minimum logaddexp")
CUMULATIVE = [np.cumulative_sum, np.cumulative_prod]

CASES = [
    *[
        each(methods("outer", some), lambda f, a, b: f(a, b), positive((2,)), positive((1, 3)))
        for some in OUTER
    ],
    *[each(methods("accumulate", some), lambda f, x: (f(x), f(x, axis=1)), M) for some in ACCUMULATE],
    each(methods("accumulate", "logical_and logical_or"), lambda f, x: f(x > 0), M),
    each(methods("reduce", "logaddexp logaddexp2 hypot"), lambda f, x: (f(x), f(x, 1, keepdims=True)), M),
    each(REDUCEAT, lambda f, x: (f(x, [0, 2, 3]), f(x.T, [3, 1, 1], axis=1)), M),
    case(np.add.reduceat, M, ints((3,), 0, 5)),
    each(CUMULATIVE, lambda f, x: (f(x[0]), f(x, axis=1, include_initial=True)), M),
]
