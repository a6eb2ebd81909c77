import numpy as np
from numpy import polynomial as P

from checker import Input, case

T = np.linspace(-1, 1, 6)
POINTS = Input(lambda rng: T + rng.uniform(-0.1, 0.1, 6))


def fits(x, y):
    return (
        np.polyfit(T, y, 2),
        np.polyfit(x, y, 1, w=2 + x, cov=True),
        np.polyfit(x, np.stack([y, x * y], 1), 2, full=True)[:4],
    )


def objects(c, x):
    p = np.poly1d(c)
    return p(x), np.poly1d([1, 2, 3])(x), (p * p + 1).deriv()(x), p.integ().coeffs


def series(c, x):
    return (
        P.polynomial.polyval(x, c),
        P.chebyshev.chebval(x, c),
        P.legendre.legvander(x, 3),
        P.hermite.hermder(c),
    )


def classes(c, x):
    p = P.Polynomial(c)
    return (p * p + 1)(x), P.Chebyshev([1, 2, 3], domain=[0, 3])(x), P.Legendre(c).deriv()(x), p.integ().coef


def surfaces(c, x):
    return P.polynomial.polyval2d(x, x * x, c), P.polynomial.polygrid2d(x, x, c)


CASES = [
    case(
        np.polyval, lambda p, x: (np.polyval(p, x), np.polyval([1, 2], x), np.polyval(p, 0.5)), (3,), (2, 2)
    ),
    case(
        [np.polyder, np.polyint], lambda p: (np.polyder(p, 2), np.polyint(p), np.polyint(p, 2, p[:2])), (4,)
    ),
    case(
        [np.polyadd, np.polysub, np.polymul],
        lambda p, q: (np.polyadd(p, q), np.polysub(q, p), np.polymul(p, q)),
        (3,),
        (2,),
    ),
    case([np.vander, np.poly], lambda x: (np.vander(x), np.vander(x, 4, True), np.poly(x)), (3,)),
    case(np.roots, lambda p: np.roots(p / 20 + [1, -1, -6, 1]), (4,)),
    case(np.polyfit, fits, POINTS, (6,)),
    case(np.trim_zeros, objects, (3,), (2,)),
    case(P.polynomial.polyval, series, (3,), (2,)),
    case(P.polyutils.trimseq, classes, (3,), (2,)),
    case([P.polynomial.polyval2d, P.polynomial.polygrid2d], surfaces, (2, 3), (2,)),
]
