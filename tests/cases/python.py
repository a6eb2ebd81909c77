import math

import numpy as np

from checker import case, real


def _each(names, arity, low, high):
    """The results are Python floats, which the checker would compare in float64 even for float32 inputs."""
    names = [name for name in names.split() if hasattr(math, name)]

    def f(x):
        return np.array([getattr(math, name)(*x) for name in names], x.dtype)

    return case([getattr(math, name) for name in names], f, real((arity,), low, high))


def _others(x):
    a, b, c = x
    tests = math.isnan(a), math.isinf(a), math.isfinite(a), math.isclose(a, b), math.isclose(a, b, abs_tol=9)
    found = math.ldexp(a, 3), *math.modf(b), math.fsum(x), math.dist(x[:2], (c, 1)), math.acosh(a + 1)
    return np.array([*found, *[c * test for test in tests], math.hypot(a, b, c), math.log(a, b + 1)], x.dtype)


def _conversions(x):
    return np.array([float(x[0]) * np.float64(x[1]), x[2].item(), np.float32(np.floor(x[0]))], x.dtype)


TESTS = [math.isnan, math.isinf, math.isfinite, math.isclose]

CASES = [
    _each("sin cos tan asin acos atan sinh cosh tanh asinh atanh fabs degrees radians", 1, -0.8, 0.8),
    _each("exp exp2 expm1 log log2 log10 log1p sqrt cbrt", 1, 0.5, 2.5),
    _each("erf erfc gamma lgamma", 1, 0.5, 2.5),
    _each("atan2 pow hypot fmod remainder copysign", 2, 0.5, 2.5),
    *([_each("fma", 3, -2, 2)] if hasattr(math, "fma") else []),
    case([math.ldexp, math.modf, math.fsum, math.dist, math.acosh, *TESTS], _others, real((3,), 0.5, 2.5)),
    case([float, np.float64, np.float32], _conversions, (3,)),
]
