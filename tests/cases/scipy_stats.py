"""Each distribution by itself is compared with SciPy in `test_scipy.py`."""

import numpy as np
from scipy import stats

from checker import case, data, ints, positive, real
from diffiface.trace.dispatch import load_definitions

load_definitions()
V = (3,)
UNIT = real(V, 0.2, 0.8)
NORMAL, FROZEN = type(stats.multivariate_normal), stats.multivariate_normal([0.5, 0, 1], [1, 2, 3])


def in_doubles(f):
    """From float32, SciPy gives a float64 with the digits of neither."""
    return lambda *args: f(*[a.astype(float) if a.dtype.kind == "f" else a for a in args])


def methods(names, distribution, *inputs):
    names = names.split()
    covers = [getattr(type(distribution), name) for name in names]
    return case(covers, in_doubles(lambda *args: [getattr(distribution, n)(*args) for n in names]), *inputs)


def frozen(x, loc, scale):
    law = stats.lognorm(0.7, loc=loc - 3, scale=scale)
    return law.logpdf(x), law.sf(x), stats.t(df=scale).pdf(x=x), stats.poisson(scale).logpmf([0, 2, 1])


def normal(x, mean, root):
    cov = root @ root.T + np.eye(3)
    law = stats.multivariate_normal(mean, cov)
    one = stats.multivariate_normal.logpdf(x[0], mean[0], cov[0, 0])
    return law.logpdf(x), law.entropy(), one, stats.multivariate_normal.pdf(x[1], mean, cov.diagonal())


def simplex(x, alpha):
    p = x / np.sum(x)
    counts = [[1, 0, 3], [2, 1, 1]]
    by_counts = stats.multinomial.logpmf(counts, 4, p), stats.multinomial(4, p).pmf(counts)
    return stats.dirichlet.logpdf(p, alpha), stats.dirichlet(alpha).pdf(p[:2]), by_counts


def density(samples, x):
    estimate = stats.gaussian_kde(samples, 0.8)
    return estimate(x), estimate.logpdf(x)


CASES = [
    case([stats.gaussian_kde.evaluate, stats.gaussian_kde.logpdf], in_doubles(density), (4,), (2,)),
    methods("pdf logpdf cdf logcdf sf logsf", stats.norm, data((2, 1)), V, positive(())),
    methods("pdf logpdf cdf logsf", stats.gamma, positive(V), positive(V), real((), -1, 0), positive(())),
    methods("logpdf cdf", stats.genextreme, real(V, -1, 1), real((), -0.4, 0.4)),
    methods("ppf isf", stats.weibull_min, UNIT, real(V, 1, 3), (), positive(())),
    methods("mean var std entropy", stats.gamma, positive(V), (), positive(())),
    methods("pmf logpmf cdf logcdf sf logsf", stats.nbinom, ints(V, 0, 6), positive(()), UNIT),
    methods("mean var std entropy", stats.bernoulli, UNIT),
    methods("nnlf", stats.t, positive(V), data((5,))),
    case(stats.rv_continuous.logpdf, in_doubles(frozen), V, real((), -1, 0), positive(())),
    case([NORMAL.__call__, NORMAL.logpdf, NORMAL.pdf], in_doubles(normal), (2, 3), V, (3, 3)),
    methods("logpdf pdf", FROZEN, (2, 3)),
    case(
        [
            *[getattr(type(stats.dirichlet), name) for name in ("logpdf", "pdf", "__call__")],
            *[getattr(type(stats.multinomial), name) for name in ("logpmf", "pmf", "__call__")],
        ],
        in_doubles(simplex),
        positive(V),
        positive(V),
    ),
]
