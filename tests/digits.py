"""The table and the reference for `test_digits.py`: functions, points in their tails, and mpmath's answers.

A row names a function, the same function in mpmath, and the points. Each value, first derivative and second
derivative must be right relative to its own size. The points are ones where that is a fair demand: the
problem is well conditioned, and no derivative overflows.
"""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import mpmath as mp
import numpy as np
from scipy import special

_STEP = mp.mpf(2) ** -70  # relative; the error of the differences is its square times the curvature


@dataclass(frozen=True, eq=False)
class Row:
    name: str
    f: Callable
    exact: Callable
    points: np.ndarray  # one column for each point
    tolerance: float
    held: int  # the number of leading arguments that have no derivative

    @property
    def orders(self):
        """The derivatives, each as the arguments that it is taken by."""
        free = range(self.held, len(self.points))
        return [order for n in range(3) for order in itertools.combinations_with_replacement(free, n)]


def row(f, exact, points, *, name=None, tolerance=5e-11, held=0):
    points = np.array(points, float).reshape(len(points), -1).T
    return Row(name or f.__name__, f, exact, points, tolerance, held)


def _differences(exact, point, orders):
    """Central differences at mpmath's current precision, and whether it resolves all of them."""
    steps = [_STEP * (abs(x) or 1) for x in point]
    at = functools.cache(
        lambda *moves: exact(
            *[
                x + moves.count((k, 1)) * h - moves.count((k, -1)) * h
                for k, (x, h) in enumerate(zip(point, steps))
            ]
        )
    )
    found, resolved = [], True
    for order in orders:
        terms = []
        for signs in itertools.product((1, -1), repeat=len(order)):
            same = len(set(order)) < len(order)
            moves = zip(order, signs) if not same else [(order[0], signs[0])] * (signs[0] == signs[1])
            terms.append(math.prod(signs) * at(*moves))
        total = mp.fsum(terms)
        resolved &= abs(total) > abs(terms[0]) * mp.eps * 1e30
        found.append(total / math.prod((1 if same else 2) * steps[k] for k in order))
    return found, resolved


@functools.cache
def reference(row, dtype):
    """The points rounded to `dtype`, and each of the row's derivatives there."""
    points = row.points.astype(dtype)
    found = []
    for point in points.T:
        for digits in 90, 180, 450, 1100:
            with mp.workdps(digits):
                derivatives, resolved = _differences(row.exact, [mp.mpf(float(x)) for x in point], row.orders)
            if resolved:
                break
        found.append([float(d) for d in derivatives])
    return points, dict(zip(row.orders, np.transpose(found)))


def both(*sizes):
    return [sign * size for size in sizes for sign in (1, -1)]


def pairs(*axes):
    return list(itertools.product(*axes))


def expit(x):
    return 1 / (1 + mp.exp(-x))


def elementary(tiny, huge, deep, near, tolerance):
    """The rows for one precision. `deep` is where exp nearly overflows, and `near` a small step from 1."""
    each = functools.partial(row, tolerance=tolerance)
    wide, positive = both(tiny, 1e-5, 0.3, 7, 1e4, huge), [tiny, 1e-5, 0.3, 7, huge]
    tails, unit = both(tiny, 1e-5, 0.3, 2, 4, 4.5, 9, 20, deep / 2, deep), both(tiny, 1e-5, 0.3, 1 - near)
    plane = pairs([tiny**0.5, -0.7, 3e4, huge**0.5], [-(tiny**0.5) * 3, 1e-5, 2, huge**0.5 * 5])
    gaps = [(0, x) for x in tails] + [(-3, 1), (300, 280), (-40, -5)]
    return [
        each(np.add, lambda a, b: a + b, [(tiny, huge)]),
        each(np.subtract, lambda a, b: a - b, [(1, 1 - near)]),
        each(np.multiply, lambda a, b: a * b, [(tiny, huge)]),
        each(np.divide, lambda a, b: a / b, plane),
        each(np.negative, lambda a: -a, [tiny]),
        each(np.absolute, abs, both(tiny)),
        each(np.copysign, lambda a, b: abs(a) * mp.sign(b), [(tiny, -huge)]),
        each(np.maximum, max, [(tiny, -huge)]),
        each(np.minimum, min, [(tiny, -huge)]),
        each(np.remainder, lambda a, b: a - mp.floor(a / b) * b, [(1e4, 0.3), (-tiny, 2)]),
        each(np.fmod, lambda a, b: a - int(a / b) * b, [(1e4, 0.3), (-tiny, 2)]),
        each(np.square, lambda a: a * a, both(tiny, huge)),
        each(np.reciprocal, lambda a: 1 / a, wide),
        each(np.sqrt, mp.sqrt, positive),
        each(np.cbrt, lambda a: mp.sign(a) * mp.cbrt(abs(a)), wide),
        each(np.power, mp.power, pairs([tiny**0.3, 0.3, 1 + near, huge**0.3], [-2.5, 1e-9, 1 + near, 3])),
        each(lambda a: a**-2.5, lambda a: a**-2.5, [tiny**0.5, 3, huge**0.5], name="fixed power"),
        each(np.exp, mp.exp, tails),
        each(np.exp2, lambda a: 2**a, tails),
        each(np.expm1, mp.expm1, tails),
        each(np.log, mp.log, [*positive, 1 + near]),
        each(np.log2, lambda a: mp.log(a, 2), [*positive, 1 + near]),
        each(np.log10, mp.log10, [*positive, 1 + near]),
        each(np.log1p, mp.log1p, [*positive, -tiny, near - 1, -0.41]),
        each(np.sin, mp.sin, both(tiny, 0.3, math.pi, 1e4, 1e7)),
        each(np.cos, mp.cos, both(tiny, 0.3, math.pi / 2, 1e4, 1e7)),
        each(np.tan, mp.tan, both(tiny, 0.3, 1.57, 1e4)),
        each(np.arcsin, mp.asin, unit),
        each(np.arccos, mp.acos, unit),
        each(np.arctan, mp.atan, wide),
        each(np.sinh, mp.sinh, tails),
        each(np.cosh, mp.cosh, tails),
        each(np.tanh, mp.tanh, tails),
        each(np.arcsinh, mp.asinh, wide),
        each(np.arccosh, mp.acosh, [1 + near, 1.3, 7, huge]),
        each(np.arctanh, mp.atanh, unit),
        each(np.arctan2, mp.atan2, plane),
        each(np.hypot, mp.hypot, plane),
        each(np.logaddexp, lambda a, b: mp.log(mp.exp(a) + mp.exp(b)), gaps),
        each(np.logaddexp2, lambda a, b: mp.log(2**a + 2**b, 2), gaps),
        each(np.sinc, mp.sincpi, both(tiny, 1e-5, 0.31, 0.33, 7.3)),
        each(np.i0, functools.partial(mp.besseli, 0), both(tiny, 0.3, 19.9, 20.1, deep)),
        each(special.expit, expit, tails),
        each(special.log_expit, lambda a: -mp.log1p(mp.exp(-a)), tails),
        each(
            lambda a, b, z: a / (b + np.exp(z)),
            lambda a, b, z: a / (b + mp.exp(z)),
            [(2, 3, z) for z in both(0.3, 20, deep / 3)],
            name="a / (b + exp(z))",
        ),
    ]


def _shares(*xs):
    terms = [mp.exp(x) for x in xs]
    return [term / mp.fsum(terms) for term in terms]


def sums(deep, tolerance):
    """Functions of a vector, whose entries are the arguments."""
    each = functools.partial(row, tolerance=tolerance)
    points = [(0, -40, -45), (-deep, 0, -30), (-9, -7, 0), (1, 2, 2.25), (2, 2, 1), (0, -1.5, -4)]

    def along(f, k=slice(None), **options):
        return lambda *xs: f(np.stack(xs), axis=0, **options)[k]

    def log_sum(*xs):
        return mp.log(mp.fsum(map(mp.exp, xs)))

    def weighted(a, b, w):
        return special.logsumexp(np.stack([a, b]), 0, np.stack([w, np.ones_like(w)]), return_sign=True)[0]

    return [
        each(along(special.logsumexp), log_sum, points, name="logsumexp"),
        each(along(np.logaddexp.reduce), log_sum, points, name="logaddexp.reduce"),
        each(along(special.softmax, 0), lambda *xs: _shares(*xs)[0], points, name="softmax"),
        each(along(special.log_softmax, 0), lambda *xs: mp.log(_shares(*xs)[0]), points, name="log_softmax"),
        each(
            weighted,
            lambda a, b, w: mp.log(abs(w * mp.exp(a) + mp.exp(b))),
            [(0, -40, 1), (0, -40, -3), (-40, 0, 2), (0, -2, 1e-9), (1, 1.5, 2)],
            name="weighted logsumexp",
        ),
    ]


def _root(f, guess):
    """The inverse of `f` in its last argument, by Newton's method from SciPy's answer."""

    def inverse(*args):
        *shapes, p = args
        x = mp.mpf(guess(*map(float, args)))
        step = x * mp.sqrt(mp.eps)
        for _ in range(12):
            y = f(*shapes, x)
            slope = (f(*shapes, x + step) - y) / step
            x, before = x - (y - p) / slope, x
            if abs(x - before) < abs(step):
                return x
        raise AssertionError(f"no root at {args}")

    return inverse


def _log_ndtr(x):
    return mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x))


def _log_beta(a, b):
    return mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)


def _series(ratio):
    """Add up positive terms that start at 1, where `ratio(k)` leads from each to the next."""
    total = term = mp.mpf(1)
    for k in itertools.count():
        term *= ratio(k)
        total += term
        if term < total * mp.eps:
            return total


def _gammainc(a, x):
    return mp.exp(a * mp.log(x) - x - mp.loggamma(a + 1)) * _series(lambda k: x / (a + 1 + k))


def _gammaincc(a, x):
    with mp.extradps(int(max(x - a, 0) / 2)):
        return 1 - _gammainc(a, x)


def _betainc(a, b, x):
    if x > 0.5:
        return 1 - _betainc(b, a, 1 - x)
    front = mp.exp(a * mp.log(x) + b * mp.log1p(-x) - _log_beta(a, b)) / a
    return front * _series(lambda k: (a + b + k) * x / (a + 1 + k))


def _stdtr(n, x):
    tail = _betainc(n / 2, mp.mpf(0.5), n / (n + x * x)) / 2
    return tail if x < 0 else 1 - tail


def _scaled_i(v, x):
    return mp.besseli(v, x) * mp.exp(-abs(x))


def _scaled_k(v, x):
    if 20 < x < 100:  # where mpmath is slow at a whole order
        with mp.extradps(150):
            v += mp.mpf(10) ** -50
            return mp.exp(x) * mp.pi / 2 * (mp.besseli(-v, x) - mp.besseli(v, x)) / mp.sinpi(v)
    return mp.besselk(v, x) * mp.exp(x)


def _boxcox(x, c):
    return mp.expm1(c * mp.log(x)) / c


def special_functions():
    s, at = special, functools.partial
    small, gaussian = [1e-90, 1e-9, 0.3], both(1e-90, 1e-5, 0.3, 6, 25)
    positive, probabilities = [*small, 7, 1e4, 1e90], [*small, 1 - 1e-9]
    shapes = [*pairs([1e-7, 0.4, 30, 1e4, 1e13], [2.5, 900]), (3.5, 1e-12), (-2.4, 1e-9), (1e80, 0.5)]
    moderate = [(1e-3, 2.5), (0.4, 2.5), (1e4, 2.5), (1e13, 2.5), (1e80, 0.5)]
    logs = pairs([1e-40, 3, 1e40], [1e-30, 0.4, 1e30])
    powers = pairs([1e-30, 0.4, 1 + 1e-9, 1e30], [-2, -1e-9, 1e-30, 1.5])
    inverse_powers = [(1e-20, 2), (3, 1e-12), (-40, -1e-3), (1e12, 3), (-0.49, 2)]
    gamma_points = [
        (2.5, 1e-30),
        (2.5, 2),
        (2.5, 200),
        (1e-5, 1e-9),
        (1e-5, 2),
        (1e-3, 9),
        (50, 3),
        (3e4, 2.9e4),
    ]
    beta_points = [
        (2.5, 3, 1e-30),
        (2.5, 3, 1 - 1e-9),
        (1e-5, 3, 0.2),
        (2, 1e-5, 0.9),
        (2.5, 1e9, 1e-8),
        (1e6, 0.5, 1 - 1e-5),
        (2e3, 3e3, 0.36),
    ]
    student_points = [
        (3.5, -1e-9),
        (3.5, -1e30),
        (3.5, 1e5),
        (0.05, -3),
        (24, -9),
        (26, 2),
        (1e4, -12),
        (1e10, -2),
    ]
    parameters, amplitudes = [-1e8, 1e-9, 0.3, 1 - 1e-9], [(0.3, 1e-9), (-2, 0.999), (11, -5)]
    far = [1e-30, 0.3, 7, 59, 61, 1e4, 1e12]
    orders = pairs([0.3, 2.5], [1e-20, 0.3, 7, 300])
    scaled = [*orders, (0.3, 1e6), (10.5, 58), (10.5, 62), (30.2, 440), (30.2, 460)]
    return [
        row(s.logit, lambda p: mp.log(p / (1 - p)), probabilities),
        row(s.xlogy, lambda a, b: a * mp.log(b), logs),
        row(s.xlog1py, lambda a, b: a * mp.log1p(b), logs),
        row(s.entr, lambda a: -a * mp.log(a), positive),
        row(s.rel_entr, lambda a, b: a * mp.log(a / b), logs),
        row(s.kl_div, lambda a, b: a * mp.log(a / b) - a + b, logs),
        row(s.exp1, mp.e1, [*small, 7, 600]),
        row(s.expi, mp.ei, both(1e-90, 0.3, 7, 600)),
        row(s.exprel, lambda a: mp.expm1(a) / a, [*both(1e-90, 1e-5, 0.3, 7, 50, 600), -1e4, -1e30]),
        row(s.exp10, lambda a: 10**a, both(1e-90, 250)),
        row(s.cosm1, lambda a: mp.cos(a) - 1, both(1e-90, 1e-5, 3, 6.283)),
        row(
            s.huber, lambda d, r: r * r / 2 if abs(r) < d else d * (abs(r) - d / 2), [(2, 1e-90), (2, -1e90)]
        ),
        row(
            s.pseudo_huber,
            lambda d, r: d * r * r / (mp.hypot(d, r) + d),
            pairs([1e-9, 2, 1e20], [1e-20, -3, 1e9]),
        ),
        row(s.boxcox, _boxcox, powers),
        row(s.boxcox1p, lambda x, c: _boxcox(1 + x, c), [*powers, (-1 + 1e-9, 3)]),
        row(s.inv_boxcox, lambda y, c: (1 + c * y) ** (1 / c), inverse_powers),
        row(s.inv_boxcox1p, lambda y, c: (1 + c * y) ** (1 / c) - 1, inverse_powers),
        row(s.erf, mp.erf, gaussian),
        row(s.erfc, mp.erfc, gaussian),
        row(s.erfcx, lambda a: mp.exp(a * a) * mp.erfc(a), [*gaussian, 7.9, 8.1, 1e4, 1e9]),
        row(
            s.dawsn,
            lambda a: mp.exp(-a * a) * mp.erfi(a) * mp.sqrt(mp.pi) / 2,
            [*gaussian, 7.9, 8.1, -1e9],
            tolerance=1e-10,
        ),
        row(s.ndtr, mp.ncdf, gaussian),
        row(s.log_ndtr, _log_ndtr, [*gaussian, -19.9, -20.1, -1e3, -1e8]),
        row(s.erfinv, _root(mp.erf, s.erfinv), both(1e-90, 0.3, 1 - 1e-9)),
        row(s.erfcinv, _root(mp.erfc, s.erfcinv), [*small, 2 - 1e-9]),
        row(s.ndtri, _root(mp.ncdf, s.ndtri), probabilities),
        row(s.gamma, mp.gamma, [*both(1e-90, 0.3, 7.3, 150.3), -2.999]),
        row(s.rgamma, mp.rgamma, [*both(1e-90, 0.3, 7.3, 150.3), -3 + 1e-9]),
        row(s.gammaln, lambda a: mp.log(abs(mp.gamma(a))), [*positive, -1e-90, -7.3, -2.999, 1.001]),
        row(s.loggamma, mp.loggamma, positive),
        row(s.psi, mp.digamma, [*positive, -1e-90, -7.3, -2.999]),
        row(s.zeta, mp.zeta, pairs([1.5, 9], [1e-9, 0.3, 1e4, 1e12]), held=1),
        row(lambda a: s.polygamma(2, a), at(mp.polygamma, 2), [1e-9, 0.3, 1e4, 1e30], name="polygamma"),
        row(s.factorial, mp.factorial, [1e-90, 0.3, 150.3]),
        row(
            lambda a: s.multigammaln(a, 2),
            lambda a: mp.log(mp.pi) / 2 + mp.loggamma(a) + mp.loggamma(a - 0.5),
            [0.5 + 1e-9, 1e30],
            name="multigammaln",
        ),
        row(s.betaln, lambda a, b: mp.log(abs(mp.beta(a, b))), shapes),
        row(s.beta, mp.beta, moderate, tolerance=1e-10),
        row(s.poch, mp.rf, [*moderate, (3.5, 1e-12), (-2.4, 1e-9)]),
        row(
            s.binom,
            mp.binomial,
            [(1e13, 2.5), (1e4, 1e-9), (7.5, 2.25), (0.3, 4.5), (1e9, 3)],
            tolerance=1e-10,
        ),
        row(s.comb, mp.binomial, [(1e13, 2.5), (7.5, 2.25)]),
        row(s.i0, at(mp.besseli, 0), both(1e-90, 0.3, 600)),
        row(s.i1, at(mp.besseli, 1), both(1e-90, 0.3, 600)),
        row(s.i0e, at(_scaled_i, 0), both(*far), tolerance=1e-10),
        row(s.i1e, at(_scaled_i, 1), both(*far), tolerance=1e-10),
        row(s.j0, at(mp.besselj, 0), both(1e-90, 0.3, 300)),
        row(s.j1, at(mp.besselj, 1), both(1e-90, 0.3, 300)),
        row(s.y0, at(mp.bessely, 0), [1e-30, 0.3, 300]),
        row(s.y1, at(mp.bessely, 1), [1e-30, 0.3, 300]),
        row(s.k0, at(mp.besselk, 0), [1e-30, 0.3, 600]),
        row(s.k1, at(mp.besselk, 1), [1e-30, 0.3, 600]),
        row(s.k0e, at(_scaled_k, 0), far, tolerance=1e-10),
        row(s.k1e, at(_scaled_k, 1), far, tolerance=1e-10),
        row(s.iv, mp.besseli, orders, held=1),
        row(s.jv, mp.besselj, orders, held=1),
        row(s.yv, mp.bessely, orders, held=1),
        row(s.kv, mp.besselk, orders, held=1),
        row(s.ive, _scaled_i, [*scaled, (3, -1e4), (2, -1e4)], held=1, tolerance=1e-9),
        row(s.kve, _scaled_k, scaled, held=1, tolerance=1e-9),
        row(lambda x: s.kn(3, x), at(mp.besselk, 3), [1e-20, 0.3, 300], name="kn"),
        row(lambda x: s.yn(3, x), at(mp.bessely, 3), [1e-20, 0.3, 300], name="yn"),
        *[
            row(at(f, 6), at(exact, 6), both(1e-9, 0.3, 1.001, 1e9), name=f.__name__)
            for f, exact in {
                s.eval_chebyt: mp.chebyt,
                s.eval_chebyu: mp.chebyu,
                s.eval_hermite: mp.hermite,
                s.eval_legendre: mp.legendre,
                s.eval_laguerre: lambda n, x: mp.laguerre(n, 0, x),
            }.items()
        ],
        row(s.erfi, mp.erfi, gaussian),
        row(s.wrightomega, lambda a: mp.lambertw(mp.exp(a)), [-300, -3, 0.3, 40]),
        row(s.ellipk, mp.ellipk, parameters),
        row(s.ellipe, mp.ellipe, parameters),
        row(s.ellipkm1, lambda p: mp.ellipk(1 - p), [1e-20, 1, 1e6]),
        row(s.ellipkinc, mp.ellipf, amplitudes),
        row(s.ellipeinc, mp.ellipe, amplitudes),
        row(s.elliprc, mp.elliprc, [(1e-9, 2), (3, 1e8)]),
        row(s.elliprd, mp.elliprd, [(1e-9, 2, 3e4)]),
        row(s.elliprf, mp.elliprf, [(1e-9, 2, 3e4)]),
        row(at(s.elliprj, 30), at(mp.elliprj, 30), [(1e-3, 2, 0.7)], name="elliprj"),
        row(s.gammainc, _gammainc, gamma_points),
        row(s.gammaincc, _gammaincc, gamma_points),
        row(s.chdtr, lambda n, x: _gammainc(n / 2, x / 2), [(3, 1e-30), (3, 90)]),
        row(s.chdtrc, lambda n, x: _gammaincc(n / 2, x / 2), [(3, 1e-30), (3, 90)]),
        row(s.betainc, _betainc, beta_points),
        row(s.betaincc, lambda a, b, x: _betainc(b, a, 1 - x), beta_points),
        row(s.stdtr, _stdtr, student_points),
        row(s.gammaincinv, _root(_gammainc, s.gammaincinv), [(2.5, 1e-40), (0.3, 0.6), (500, 1 - 1e-9)]),
        row(s.gammainccinv, _root(_gammaincc, s.gammainccinv), [(2.5, 1e-20), (0.3, 0.6)]),
        row(
            s.betaincinv,
            _root(_betainc, s.betaincinv),
            [(2.5, 3, 1e-40), (2.5, 1e7, 0.9), (2.5, 3, 1 - 1e-9)],
        ),
        row(s.stdtrit, _root(_stdtr, s.stdtrit), [(3.5, 1e-20), (3.5, 0.6), (1e7, 1e-4)]),
    ]


#: For each group, its dtype and its rows.
GROUPS = {
    "elementary": (np.float64, [*elementary(1e-90, 1e90, 650, 1e-10, 2e-12), *sums(500, 1e-13)]),
    "float32": (np.float32, [*elementary(1e-11, 1e11, 75, 1e-5, 2e-5), *sums(35, 2e-5)]),
    "special": (np.float64, special_functions()),
}
