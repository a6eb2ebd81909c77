"""Complex inputs. `test_functions.py` also tries all other cases with complex ones, on one backend."""

import cmath

import numpy as np
from scipy import linalg, signal, special

from checker import Input, case, cplx, data, real

V, M = cplx((3,)), cplx((3, 3))
SMALL = cplx((3,), -0.7, 0.7)


RIGHT = cplx((2,), 0.5, 2)
STRONG = Input(lambda rng: np.diag([1, 2, 3]) + 0.2 * M.draw(rng))


def named(names, *first):
    """A case for some special functions, which may take the same arguments before their complex one."""
    functions = [getattr(special, name) for name in names.split()]
    return case(functions, lambda z: [np.asarray(f(*first, z / 3), z.dtype) for f in functions], RIGHT)


def factorisations(a):
    w, v = np.linalg.eig(a)
    q, r = np.linalg.qr(a[:, :2], "complete")
    whole = np.linalg.svd(a[:, :2])[0][:, 2]
    pencil = linalg.eigh(a + a.conj().T, a @ a.conj().T, eigvals_only=True)
    return v @ np.diag(w**2) @ np.linalg.inv(v), q, r, abs(whole), linalg.lu(a)[2], pencil


def solutions(a):
    lower = np.linalg.cholesky(a @ a.conj().T)
    found = linalg.solve_triangular(lower, a[0], lower=True), linalg.solve_banded((1, 1), a[[0, 2, 1]], a[1])
    return *found, np.linalg.pinv(a[:2]), np.linalg.det(a), linalg.solve_sylvester(a, a.T, a @ a)


def functions_of(a):
    a = a[:2, :2]  # for a larger one, `logm` draws from NumPy's generator
    riccati = linalg.solve_continuous_are(-a, a[:, :1], np.eye(2), np.eye(1))
    return [
        own.astype(a.dtype)
        for own in (linalg.expm(a), linalg.logm(a.astype(complex)), linalg.sqrtm(a), riccati)
    ]


def each(*functions):
    return lambda *args: [function(*args) for function in functions]


def group(functions, *inputs):
    return case(list(functions), each(*functions), *inputs)


def from_cmath(*names):
    functions = [getattr(cmath, name) for name in names]
    return case(functions, lambda z: np.array([f(z[0]) for f in functions], z.dtype), cplx((1,), 0.2, 0.7))


def in_polar_form(z):
    size, angle = cmath.polar(z[0])
    tests = cmath.isfinite(z[0]), cmath.isinf(z[0]), cmath.isnan(z[0]), cmath.isclose(z[0], z[1])
    return np.array([cmath.rect(angle, size), *tests], z.dtype)


def set_parts(a, b):
    z = np.zeros(3, np.result_type(a, 1j))
    z.real, z.imag[1:] = a, b[:2]
    return z, z.view(a.dtype)


CASES = [
    group([np.real, np.imag, np.conjugate, np.absolute, np.angle, np.sign, np.negative, np.square], V),
    group([np.add, np.subtract, np.multiply, np.divide, np.power, np.maximum, np.minimum], V, V),
    case(
        [np.multiply, np.divide, np.power],
        lambda z, a: [z * a, a / z, z / a, z**a, z**-2, np.angle(2**z)],
        V,
        (3,),
    ),
    group([np.exp, np.exp2, np.expm1, np.sqrt, np.reciprocal, np.log, np.log2, np.log10, np.log1p], V),
    group([np.sin, np.cos, np.tan, np.sinh, np.cosh, np.tanh, np.sinc], SMALL),
    group([np.arcsin, np.arccos, np.arctan, np.arcsinh, np.arccosh, np.arctanh], SMALL),
    group([np.sum, np.prod, np.cumsum, np.cumprod, np.var, np.max, np.sort, np.linalg.norm], V),
    group([np.dot, np.vdot, np.vecdot, np.outer, np.convolve, np.correlate], V, V),
    case(np.matmul, lambda z, a: [z @ z, z @ a, a @ z.conj().T], M, data((3, 3))),
    case(np.zeros_like, lambda a, b: (*set_parts(a, b), np.zeros_like(a + 1j)), (3,), (3,)),
    case(complex, lambda a: np.array([complex(a[0], a[1]), complex(a[0])], (a + 1j).dtype), real((2,))),
    case(np.linalg.eig, factorisations, STRONG),
    case(np.linalg.pinv, solutions, STRONG),
    case(linalg.logm, functions_of, STRONG),
    case(
        signal.convolve2d,
        lambda z: signal.convolve2d(np.tile(z, (3, 3)), np.tile(z * z, (3, 3)), "same")[::4],
        M,
    ),
    case(np.divide, lambda z: signal.lfilter(z[:2], np.r_[z[0] + 4, z[1]], z), V),
    named("erfc erfcx erfi exp1 expi gamma rgamma ndtr log_ndtr wrightomega airy fresnel sici shichi"),
    named("iv jv kv kve yv hyp0f1 xlogy xlog1py", 1.5),
    named("spherical_in spherical_jn spherical_kn spherical_yn", 1),
    named("hyp1f1", 0.5, 1.5),
    named("hyp2f1", 0.5, 1.5, 2.5),
    case(
        [cmath.polar, cmath.rect, cmath.isfinite, cmath.isinf, cmath.isnan, cmath.isclose], in_polar_form, V
    ),
    case([np.complex128, np.complex64], lambda z: np.complex128(z[0]) + np.complex64(z[1].real > 0), V),
    from_cmath("exp", "log", "log10", "sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh", "phase"),
    from_cmath("asin", "acos", "atan", "asinh", "acosh", "atanh"),
]
