import warnings

import numpy as np

from checker import bools, case, data, ints, positive, real
from diffiface.trace.methods import astype

V, M = (5,), (2, 3)
ANYWHERE = """negative square cbrt exp exp2 expm1 sin cos arctan sinh cosh tanh arcsinh absolute fabs sign
floor ceil trunc rint positive conjugate real deg2rad radians rad2deg degrees isnan isinf isfinite"""
BINARY = "add subtract multiply arctan2 hypot logaddexp copysign maximum minimum"
COMPARISONS = "less less_equal greater greater_equal equal not_equal"


def named(names):
    return [getattr(np, name) for name in names.split()]


UNARY = named("imag real_if_close angle modf frexp signbit")
OTHER = named("fmax fmin logaddexp2 heaviside nextafter")


def fix(x):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "numpy.fix is deprecated")  # since NumPy 2.5
        return np.fix(3 * x) * x


CASES = [
    *[case(f, M) for f in named(ANYWHERE)],
    *[case(f, positive(M)) for f in named("sqrt log log2 log10 log1p reciprocal")],
    *[case(f, real(M, -0.9, 0.9)) for f in named("tan arcsin arccos arctanh")],
    case(np.arccosh, real(M, 1.2, 4)),
    *[case(f, (2, 1), (3,)) for f in named(BINARY)],
    *[case(f, M, real((3,), 0.4, 1)) for f in named("divide floor_divide remainder fmod divmod")],
    *[case(f, M, real((3,), -1, -0.4)) for f in named("floor_divide remainder fmod")],
    *[case(f, lambda a, b, f=f: f(np.rint(a), np.rint(b)), (4, 1), V) for f in named(COMPARISONS)],
    *[case(f, positive(M), (3,)) for f in named("power float_power")],
    *[case(f, bools((4, 1)), ints(V, -1, 2)) for f in named("logical_and logical_or logical_xor")],
    *[case(f, ints((4, 1)), ints(V)) for f in named("bitwise_and bitwise_or bitwise_xor")],
    *[case(f, bools((4, 1)), bools(V)) for f in named("bitwise_and bitwise_or bitwise_xor add multiply")],
    *[case(f, ints(V), ints(V, 1, 4)) for f in named("floor_divide remainder fmod divide power maximum")],
    *[case(f, ints(V, dtype=np.int32)) for f in named("sin absolute sign square floor negative fabs")],
    case(np.logical_not, lambda x: np.logical_not(np.rint(x)), V),
    case(np.invert, lambda x, k: (x * ~(x > 0), ~k), V, ints(V)),
    case([np.add, np.subtract], lambda a, b: (1 + a) - (2 - b) + (-a) - (+b), V, ()),
    case([np.multiply, np.divide], lambda a, b: 2 * a * a / b + 3 / b + a / 4 + a / 3, V, positive(V)),
    case(np.multiply, lambda x, t, k, m: x * t * k * m, V, data(V), ints(V), bools(V)),
    case(np.multiply, lambda x: x * [1, 2, 3] + np.multiply([x[0, 0], 2, x[1, 1]], x), M),
    case(np.add, lambda x: x + np.arange(3, dtype=np.uint8) + np.float32(0.5) + True, M),
    case(np.power, lambda x: [x**k for k in (0, 1, 2, 3, 4, 7)], V),
    case(np.power, lambda x: [x**k for k in (-1, -2, -3)], real(V, -2, -0.5)),
    case(np.power, lambda x: [x**0.5, x**-0.5, x**1.5, 2**x, x**x], positive(V)),
    case(np.power, lambda x, k: x**k + x ** np.arange(5), real(V, -2, -0.5), ints(V, -2, 4)),
    case([np.remainder, np.floor_divide], lambda x: (x % 0.75, 3 % x, x // 0.75, divmod(3, x)), positive(V)),
    case([np.divide, np.exp], lambda a, b, z: a / (b + np.exp(z)), V, positive(V), V),
    case([np.divide, np.exp], lambda z: (np.exp(z) / (np.exp(z) + 1), (1 + np.exp(-z)) ** -1), V),
    case(np.hypot, lambda a, b: np.hypot(a, b) ** 2, V, V),
    case(np.absolute, lambda x: abs(x) * x, ()),
    case(np.isfinite, lambda x: np.isfinite(x + np.array([0, np.inf, -np.inf, np.nan])), (4,)),
    case(np.isinf, lambda x: np.isinf(x + np.array([0, np.inf, -np.inf, np.nan])), (4,)),
    case(np.isnan, lambda x: np.isnan(x + np.array([0, np.inf, -np.inf, np.nan])), (4,)),
    case(np.where, bools((2, 1)), M, (3,)),
    case(np.where, lambda x: np.where(x > 0, x**2, 0), V),
    case(np.where, lambda x: np.where(x > 0, 1, -1) * np.where(np.rint(x), x, 2.5), V),
    case(np.where, lambda a, b: np.where(a > b, a * b, a - b), (), ()),
    case(np.where, lambda x: x[np.where(x > 0)], M),
    case(np.nonzero, lambda x: (np.nonzero(x > 0), np.rint(x).nonzero()), M),
    case(np.clip, lambda x: (np.clip(x, -1, 0.5), x.clip(0), x.clip(max=1), np.clip(x, None, 0)), (8,)),
    case(np.clip, (8,), (8,), (8,)),
    case(np.clip, lambda low: np.clip(np.linspace(-2, 2, 5), low, low + 2), ()),
    case(np.round, lambda x: (np.round(x), x.round(1), np.round(40 * x, -1), x * round(x[0], 1)), V),
    case(np.around, lambda k: (np.around(k), np.around(k, -1), np.around(k, 2)), ints(V, -99, 99)),
    case(astype, lambda x: (x.astype(np.float64), x.astype(int) * x, x.astype(bool), (x > 0).astype("f")), V),
    case(np.astype, lambda x, k: np.astype(x, float, copy=False) * np.astype(k, np.float32), V, ints(V)),
    case(np.sin, lambda x: np.sin(x) * x, (0, 3)),
    case(UNARY, lambda x: [f(3 * x) for f in UNARY], M),
    case(OTHER, lambda a, b: [f(a, b) for f in OTHER], (2, 1), (3,)),
    case(np.heaviside, lambda x, h: np.heaviside(np.rint(x), h), (8,), (8,)),
    case(np.ldexp, V, ints(V)),
    case(np.fix, fix, M),
    case(np.spacing, lambda x: np.spacing(np.rint(x) + 0.5) > 0, V),
    case(np.sinc, lambda x: (np.sinc(x), np.sinc(x / 8), np.sinc(x[0])), V),
    case(np.i0, lambda x: (np.i0(x), *[np.log(np.i0(x + shift)) for shift in (-17, 23)]), (3,)),
]
