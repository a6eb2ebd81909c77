"""SciPy at its edges: tails, the ends of supports, invalid parameters, and what must be refused."""

import os
import subprocess
import sys

import mpmath
import numpy as np
import pytest
import scipy
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special, stats

import checker
import diffiface as di
from diffiface.ir import derivatives
from diffiface.ir.core import FLOAT64, Program, placeholder
from diffiface.ir.interpret import interpreter
from diffiface.ir.primitives import incomplete
from diffiface.ir.primitives import special as primitives
from diffiface.library.scipy.continuous import CONTINUOUS
from diffiface.library.scipy.discrete import DISCRETE

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
SHAPES = {
    "genextreme": [0.3],
    "genpareto": [-0.3],
    "gompertz": [0.3],
    "truncnorm": [-0.7, 1.6],
    "bernoulli": [0.3],
    "geom": [0.3],
    "nbinom": [2.5, 0.3],
    "binom": [0.3],
    "betabinom": [1.7, 2.4],
}


@pytest.fixture(params=checker.BACKENDS)
def backend(request):
    return checker.make_backend(request.param)


def compare(f, x, other, backend="tape"):
    """Prepare at `other`. The values are SciPy's, and the slope of the finite ones is that of differences."""

    def total(x):
        y = np.concatenate([np.ravel(part) for part in f(x)])
        return np.sum(np.where(np.isfinite(y), y, 0) * np.cos(np.arange(y.size))), y

    prep = di.prepare(total, other, backend=backend, has_aux=True)
    (_, y), slope = prep.value_and_gradient(x)
    assert_allclose(y, total(x)[1], rtol=1e-11, atol=1e-14)
    assert_allclose(slope, checker.central_differences(lambda x: total(x)[0], x)[0], rtol=1e-7, atol=1e-8)
    return prep


@pytest.mark.parametrize("name", CONTINUOUS | DISCRETE)
def test_a_distribution_in_and_around_its_support(name):
    law, family = getattr(stats, name), (CONTINUOUS | DISCRETE)[name]
    shapes, discrete = SHAPES.get(name, [1.7, 2.4][: law.numargs]), name in DISCRETE
    points = np.array([-np.inf, -9, -1, 0, 0.4, 1, 2, 2.5, 5, 9, np.inf, np.nan])
    levels = np.array([-1, 0, 0.2, 0.7, 1, np.nan])
    calls = [(m, [points]) for m in ("cdf", "sf", "logcdf", "logsf") if family.formula(m)]
    calls += [(m, [points[1:-2]]) for m in (("pmf", "logpmf") if discrete else ("pdf", "logpdf"))]
    calls += [(m, [levels]) for m in ("ppf", "isf") if family.ppf]
    calls += [(m, []) for m in ("mean", "var", "entropy") if getattr(family, m)]

    def f(x):
        return [getattr(law, method)(*first, *[5] * family.trials, *x) for method, first in calls]

    x = np.array(shapes if discrete else [*shapes, 0.1, 1.3])
    prep = compare(f, x, x * 1.1, checker.make_backend("uncompiled"))
    (_, y), slope = prep.value_and_gradient(-abs(x))
    assert np.isnan(y).all() and not slope.any()


@pytest.mark.parametrize("name", CONTINUOUS | DISCRETE)
def test_parameters_by_keyword_and_frozen(name):
    if name == "genpareto" and np.lib.NumpyVersion(scipy.__version__) < "1.16.0":
        pytest.skip("Freezing it stores the shape in a plain array, which is refused")
    law, discrete = getattr(stats, name), name in DISCRETE
    trials = [5] * (CONTINUOUS | DISCRETE)[name].trials
    names = [*(law.shapes or "").replace(",", " ").split(), "loc", "scale"]
    method, variable = ("logpmf", "k") if discrete else ("logpdf", "x")

    def f(x):
        values, t = [*trials, *x, *[1] * discrete], np.array([1.0, 2])
        given = dict(reversed(list(zip(names, values))))
        rest = {key: value for key, value in given.items() if key != names[0]}
        call = getattr(law, method)
        return call(**given, **{variable: t}), call(t, values[0], **rest), getattr(law(**given), method)(t)

    x = np.array([*SHAPES.get(name, [1.7, 2.4][: law.numargs]), *[0.1, 1.3] * (not discrete)])
    compare(f, x, x * 1.1, checker.make_backend("uncompiled"))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: stats.norm.logpdf(x, shape=2),
        lambda x: stats.norm.logpdf(1, x, loc=2),
        lambda x: stats.norm.logpdf(q=x),
        lambda x: stats.gamma.logpdf(x),
        lambda x: stats.poisson.logpmf(1, x, scale=2),
    ],
)
def test_arguments_that_scipy_rejects(f):
    with pytest.raises(TypeError):
        di.gradient(f, 2.0)


def test_a_frozen_multivariate_distribution_takes_a_seed():
    def f(x):
        by_counts = stats.multinomial(3, x / np.sum(x), 7).logpmf([1, 2])
        normal = stats.multivariate_normal(x, seed=7, allow_singular=True).logpdf(x=[0, 1])
        return stats.dirichlet(alpha=x, seed=7).logpdf(x=[0.25, 0.75]), by_counts, normal

    compare(f, np.array([1.7, 1.3]), np.array([2.0, 1.0]))


def test_nothing_leaks_from_outside_a_support(backend):
    t = np.array([-1, 0, 2, np.inf])

    def f(x):
        a, scale = x
        invalid = stats.beta.pdf(0.3, [a, -a], scale), stats.norm.logpdf(1, a, [scale, 0 * scale])
        edges = stats.gamma.pdf(t[:3], a, scale=scale), stats.weibull_min.logpdf(t[:3], a, scale=scale)
        censored = stats.norm.cdf([-np.inf, 0, np.inf], a, scale), stats.lognorm.logsf(t, a, scale=scale)
        cut = stats.truncnorm.logpdf(t, -a / scale, np.inf, a, scale)
        return *invalid, *edges, *censored, cut, stats.poisson.logpmf([-1, 0.5, 0, 3], a)

    compare(f, np.array([1.7, 1.3]), np.array([2.0, 1.0]), backend)


def test_shape_parameters_at_zero(backend):
    def f(c):
        t = np.array([0.5, 2.0])
        return stats.genextreme.logpdf(t, c), stats.genpareto.logsf(t, c), special.boxcox(t, c)

    compare(f, np.zeros(1), np.full(1, 0.1), backend)


def test_sums_of_impossible_events(backend):
    def f(x):
        rows = special.logsumexp(x + np.array([[0, -np.inf], [-np.inf, -np.inf], [1e3, 1e3]]), axis=1)
        return special.logsumexp(rows[:2]) + rows[2]

    assert_array_equal(di.gradient(f, np.zeros(2), backend=backend), [1.5, 0.5])
    weights = di.gradient(lambda b: special.logsumexp([0.0, 0.0], b=b), [2.0, 0.0], backend=backend)
    assert_array_equal(weights, [0.5, 0.5])


def test_tails(backend):
    def f(x):
        ends = special.xlogy(0, x[4]) + stats.poisson.logpmf(0, x[4])
        return (
            special.log_ndtr(x[0])
            + special.expit(x[1])
            + special.erfcx(x[2])
            + special.log_expit(x[3])
            + ends
        )

    found = di.gradient(f, np.array([-1e4, -800, 1e6, -800, 0]), backend=backend)
    assert_allclose(found, [1e4 + 1e-4, 0, -1e-12 / np.sqrt(np.pi), 1, -1], rtol=1e-11)


def partial(prim, point, *indices):
    """A mixed derivative of a primitive, by its own rules."""
    inputs = tuple(placeholder((), FLOAT64) for _ in point)
    program = Program(inputs, (prim(*inputs),))
    for k in indices:
        program = Program(inputs, (derivatives.gradient(program, len(point)).outputs[k],))
    with np.errstate(all="ignore"):
        return interpreter(program)(*map(np.float64, point))[0]


EXACT = {
    "gammainc": lambda a, x: mpmath.gammainc(a, 0, x, regularized=True),
    "gammaincc": lambda a, x: mpmath.gammainc(a, x, regularized=True),
    "betainc": lambda a, b, x: mpmath.betainc(a, b, 0, x, regularized=True),
    "exprel": lambda x: mpmath.expm1(x) / x,
    "erfcx": lambda x: mpmath.erfc(x) * mpmath.exp(x * x),
    "gammaln": mpmath.loggamma,
    "log_ndtr": lambda x: mpmath.log(mpmath.ncdf(x)),
}
POINTS = {
    "gammainc": [(0.01, 1e-3), (0.01, 0.9), (0.3, 1.4), (2.5, 1e-8), (5.1, 5.5), (300.3, 290)],
    "gammaincc": [(0.01, 1.1), (2.5, 200), (300.3, 400)],
    "betainc": [
        (0.02, 0.03, 0.4),
        (0.5, 40.1, 0.1),
        (2.5, 3.1, 1e-9),
        (200.1, 300.2, 0.41),
        (9.1, 0.1, 0.999),
    ],
    "exprel": [(1e-9,), (-300,), (50,)],
    "erfcx": [(-3,), (2,), (8.1,), (1e4,)],
    "gammaln": [(0.01,), (50,)],
    "log_ndtr": [(-5,), (6,)],
}


@pytest.mark.parametrize(("name", "point"), [(n, p) for n, points in POINTS.items() for p in points], ids=str)
def test_higher_derivatives_against_high_precision(name, point):
    last = len(point) - 1
    for indices in {(0,), (last // 2,), (0, 0), (0, last // 2), (0, last), (0, 0, last)}:
        with mpmath.workdps(30):
            exact = mpmath.diff(EXACT[name], point, [indices.count(k) for k in range(len(point))])
        assert_allclose(
            partial((vars(primitives) | vars(incomplete))[name], point, *indices), float(exact), rtol=1e-9
        )


class Shifted(type(stats.norm)):
    def _logpdf(self, x):
        return super()._logpdf(x - 1)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: special.kv(x, 1.0),
        lambda x: special.polygamma(x, 1.0),
        lambda x: stats.skewnorm.cdf(x, 2),
        lambda x: stats.poisson.logpmf(x, 2),
        lambda x: stats.binom.logpmf(1, x, 0.5),
        lambda x: stats.multivariate_normal([x, x]).cdf([0, 0]),
        lambda x: stats.multivariate_normal.logpdf([0, 0], cov=x * np.ones((2, 2)), allow_singular=True),
    ],
)
def test_what_has_no_derivative_here_is_refused(f):
    with pytest.raises(di.UntraceableError, match="test_scipy"):
        di.gradient(f, 2.0)


def test_an_unknown_distribution_of_args_alone_is_no_obstacle():
    prep = di.prepare(lambda x, t: x * stats.rice.pdf(t, 1.0), 1.0, 2.0)
    assert prep.gradient(1.0, 0.5) == stats.rice.pdf(0.5, 1.0)


def test_scipy_still_raises_on_later_calls():
    prep = di.prepare(lambda x: stats.multivariate_normal.logpdf([0, 0], cov=x * np.eye(2)), np.ones(2))
    with pytest.raises(np.linalg.LinAlgError):
        prep.gradient(np.array([1, 1e-12]))
    with pytest.raises(ValueError, match="semidefinite"):
        prep.gradient(np.array([1.0, -1]))
    prep = di.prepare(lambda x: stats.dirichlet.logpdf([0.5, 0.5], x), np.ones(2))
    with pytest.raises(ValueError, match="greater than 0"):
        prep.gradient(-np.ones(2))


def test_a_large_matrix_stays_sparse_and_may_change_between_products():
    n = 300_000

    def f(x):
        matrix = sparse.eye_array(n, format="csr")
        first = matrix @ x
        matrix.data[5] = 3
        return np.sum(first + matrix @ x)

    assert_array_equal(di.gradient(f, np.ones(n)), 2 + 2 * (np.arange(n) == 5))


@pytest.mark.parametrize("array_api", ["", "1"])
def test_in_a_fresh_process(array_api):
    code = """
import sys, numpy as np, diffiface as di
assert "scipy" not in sys.modules
from scipy import special, stats
from scipy.special import erf

def f(x):
    return np.sum(erf(x) + special.expit(x) + stats.norm.cdf(x) + special.i0e(x + 1)) + special.logsumexp(x)

x = np.array([0.3, -0.2])
assert np.allclose(di.prepare(f, x / 2).gradient(x), di.gradient(f, x, backend="finite"))
"""
    subprocess.run([sys.executable, "-c", code], env={**os.environ, "SCIPY_ARRAY_API": array_api}, check=True)
