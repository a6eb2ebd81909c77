import numpy as np
from scipy import integrate, optimize, signal
from scipy.spatial import distance

from checker import case, positive, real
from diffiface.trace.dispatch import load_definitions

from .scipy_stats import in_doubles

load_definitions()
V, M = (3,), (2, 3)
METRICS = ["euclidean", "sqeuclidean", "cityblock", "chebyshev", "cosine"]


def rules(y, steps):
    x = np.cumsum(steps)
    named = [getattr(integrate, name) for name in ("trapezoid", "cumulative_trapezoid", "simpson")]
    even = integrate.simpson(y[:, 1:], x=x[1:]), integrate.cumulative_trapezoid(y, initial=0)
    return [(rule(y, x=x), rule(y.T, dx=steps[0], axis=0), rule(y, axis=0)) for rule in named], even


def distances(a, b):
    a, b = a.astype(float), b.astype(float)
    each = [
        (np.float64(1) * getattr(distance, m)(a[0], b[0]), distance.cdist(a, b, m), distance.pdist(b, m))
        for m in METRICS
    ]
    square = distance.squareform(distance.pdist(b))
    return each, square, distance.squareform(square)


def filters(b, a, x):
    started = signal.lfilter(b, [2, a[0] / 2], x.T, axis=0, zi=x[:, :2].T)
    return started, signal.lfilter(b[0], a, x), signal.lfilter(b, 2 * a[:1], x[0])


def convolutions(a, b):
    named = signal.convolve, signal.fftconvolve, signal.correlate
    return [(f(a, b, mode), f(b, a, mode)) for f in named for mode in ("full", "same", "valid")]


CASES = [
    case(signal.lfilter, in_doubles(filters), V, real(V, 1, 2), (2, 4)),
    case([signal.convolve, signal.fftconvolve, signal.correlate], convolutions, (5,), (2,)),
    case([optimize.rosen, optimize.rosen_der], lambda x: (optimize.rosen(x), optimize.rosen_der(x)), (4,)),
    case(
        [integrate.trapezoid, integrate.cumulative_trapezoid, integrate.simpson],
        rules,
        (2, 5),
        positive((5,)),
    ),
    case(
        [distance.cdist, distance.pdist, distance.squareform, *[getattr(distance, m) for m in METRICS]],
        distances,
        M,
        (3, 3),
    ),
]
