import numpy as np
from scipy import integrate, optimize, signal, sparse
from scipy.sparse import linalg
from scipy.spatial import distance

from checker import case, positive, real
from diffiface.trace.dispatch import load_definitions

from .scipy_stats import in_doubles

load_definitions()
V, M = (3,), (2, 3)
DENSE = np.array([[4, 0, 1], [0, 3, 0], [-1, 2, 5]], np.float32)
ARRAY, MATRIX, COO = sparse.csr_array(DENSE), sparse.csc_matrix(DENSE), sparse.coo_array(DENSE[:2])
FORMATS = [MATRIX.asformat(name) for name in ("csr", "coo", "bsr", "dia", "lil", "dok")]
METRICS = ["euclidean", "sqeuclidean", "cityblock", "chebyshev", "cosine"]
Array, Matrix = sparse.csr_array, sparse.csr_matrix


def scaled(x, k):
    x, k = x.astype(float), k.astype(float)
    return (-k[0] * ARRAY + ARRAY.T / k[1]) @ x, (ARRAY - ARRAY * k).toarray(), x * (MATRIX * k[0])


def assembled(k, b):
    stiffness = ARRAY.T @ sparse.diags_array(k) @ ARRAY + sparse.diags([k[:2], k], [1, 0])
    return linalg.spsolve(stiffness.tocsc(), b), linalg.spsolve(stiffness, DENSE)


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
    case(Array.__matmul__, lambda x, m: (ARRAY @ x, COO @ m.T, [a @ x for a in FORMATS]), V, M),
    case(Array.__rmatmul__, lambda x, m: (x @ ARRAY, m @ MATRIX, x[:2] @ COO), V, M),
    case([Matrix.__mul__, Matrix.__rmul__], lambda x, m: (MATRIX * x, m * MATRIX), V, M),
    case(sparse.coo_array.dot, lambda x: (COO.dot(x), ARRAY.dot(x), MATRIX.T.dot([x[0], 1, x[2]])), V),
    case([Array.__mul__, Array.__rmul__, Array.__truediv__], scaled, V, positive(V)),
    case(linalg.spsolve, lambda b: linalg.spsolve(ARRAY, linalg.spsolve(MATRIX, b)), V),
    case([sparse.diags, sparse.diags_array], assembled, positive(V), V),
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
