"""Every method of every distribution, to second order, against mpmath: in the tails and at extreme shapes."""

import functools
import itertools

import mpmath
import numpy as np
import pytest
from scipy import stats

import checker
import diffiface as di
import digit_faults
from diffiface.library.scipy.continuous import CONTINUOUS
from diffiface.library.scipy.discrete import DISCRETE
from diffiface.runtime.audit import auditor
from diffiface.runtime.audit.findings import Finding, Verdict
from diffiface.trace.dispatch import METHODS, load_definitions
from distributions import MULTIVARIATE, ROWS

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
FAMILIES = CONTINUOUS | DISCRETE
AT_A_POINT = "pdf", "logpdf", "cdf", "logcdf", "sf", "logsf"
QUANTILES = {"cdf": "ppf", "sf": "isf"}
SUMMARIES = "mean", "var", "std", "entropy"
#: The relative error that is allowed in a value, a first derivative and a second derivative.
TOLERANCES = 1e-11, 1e-10, 1e-9
#: Besides, a result may be as wrong as this relative change of an argument would make it.
ROUNDING = 2e-14
#: And a second derivative may move a first one by this much of itself, over the size of an argument.
DRIFT = 2e-13
SMALLEST, LARGEST = 1e-290, 1e290
#: These only recombine the formulas of others, so they are spared the seconds that XLA takes for each.
ALIKE = [
    "chi2",
    "invgamma",
    "nakagami",
    "f",
    "nbinom",
    "invweibull",
    "gumbel_l",
    "genextreme",
    "pareto",
    "lomax",
    "halfcauchy",
]


def size(x):
    """The distance from the nearer of 0 and 1, which is what the digits of an argument are measured by."""
    return min(abs(x), abs(1 - x)) or mpmath.mpf(1)


def differences(f, point, free):
    """Differentiate each entry of the dict that f gives. A derivative's key lists its arguments."""
    steps = {i: size(point[i]) / 10**20 for i in free}

    @functools.cache
    def moved(*moves):
        return f(*[x + dict(moves).get(i, 0) * steps.get(i, 0) for i, x in enumerate(point)])

    found = {}
    for method, value in moved().items():
        jet = found[method] = {(): value}
        for i in free:
            up, down = moved((i, 1))[method], moved((i, -1))[method]
            jet[i,], jet[i, i] = (up - down) / (2 * steps[i]), (up - 2 * value + down) / steps[i] ** 2
        for i, j in itertools.combinations(free, 2):
            corners = [a * b * moved((i, a), (j, b))[method] for a in (1, -1) for b in (1, -1)]
            jet[i, j] = sum(corners) / (4 * steps[i] * steps[j])
    return found


@functools.cache
def exact_methods(name, point, free):
    row = ROWS[name]

    def at(z, *shapes):
        logpdf = mpmath.mpf(row.logpdf(z, *shapes))
        found = {"logpdf": logpdf, "pdf": mpmath.exp(logpdf)}
        if tails := row.tails and row.tails(z, *shapes):
            for method, (own, other) in zip(("cdf", "sf"), (tails, tails[::-1])):
                found[method] = own
                found["log" + method] = mpmath.log(own) if own < 0.5 else mpmath.log1p(-other)
        return found

    jets = differences(at, point, free)
    if "cdf" in jets:  # the larger tail has no digits left for its derivatives
        small, large = sorted([jets["cdf"], jets["sf"]], key=lambda jet: jet[()])
        large.update({key: -value for key, value in small.items() if key})
    return jets


def exact_quantile(name, method, start, point, free):
    """Solve for the quantile by Newton's method, and differentiate it implicitly."""
    row, (q, *shapes), z = ROWS[name], point, start
    k, flip = (0 if method == "ppf" else 1), (-1 if q > 0.5 else 1)
    k, target = (1 - k, 1 - q) if q > 0.5 else (k, q)
    for _ in range(40):
        tail = row.tails(z, *shapes)[k]
        step = mpmath.log(tail / target) * tail / mpmath.exp(row.logpdf(z, *shapes)) * (1 - 2 * k)
        z -= step
        if abs(step) <= 1e-40 * size(z):
            break
    g = differences(lambda *args: {"": flip * row.tails(*args)[k]}, [z, *shapes], free)[""]
    slope = {i: -g[i,] / g[0,] if i else 1 / g[0,] for i in free}
    jet = {(): z} | {(i,): slope[i] for i in free}
    for i, j in itertools.combinations_with_replacement(free, 2):
        terms = g[0, 0] * slope[i] * slope[j] + (g[0, j] * slope[i] if j else 0)
        jet[i, j] = -(terms + (g[0, i] * slope[j] + g[i, j] if i else 0)) / g[0,]
    return jet


def exact_summary(name, method, point, free):
    formula = ROWS[name].summaries[method.replace("std", "var")]
    power = 0.5 if method == "std" else 1

    def at(loc, *shapes):
        return {"": mpmath.mpf(formula(*shapes)) ** power + (method == "mean") * loc}

    return differences(at, point, free)[""]


def free_arguments(name):
    """The positions of the arguments that have derivatives. Counts have none."""
    return list(range((name in DISCRETE) + FAMILIES[name].trials, 1 + getattr(stats, name).numargs))


@functools.cache
def exact(name, method, point, start):
    """Return the value and the derivatives of a method. `start` is a guess at a quantile."""
    with mpmath.workdps(ROWS[name].digits):
        point, free = tuple(map(mpmath.mpf, point)), tuple(free_arguments(name))
        if method in SUMMARIES:
            return exact_summary(name, method, point, free)
        if method in QUANTILES.values():
            return exact_quantile(name, method, mpmath.mpf(start), point, free)
        return exact_methods(name, point, free).get(method)


def cases(name):
    """Return the points for each method, each with the value of the variable that it stems from."""
    row, family, found = ROWS[name], FAMILIES[name], {}
    for shapes, values in row.points.items():
        for z, method in itertools.product(values, AT_A_POINT):
            if jet := exact(name, method, (z, *shapes), None):
                found.setdefault(method, {})[z, *shapes] = None
                if method in QUANTILES and family.ppf and SMALLEST < jet[()] < 1 - 1e-14:
                    found.setdefault(QUANTILES[method], {})[float(jet[()]), *shapes] = z
        for method in SUMMARIES:
            if method.replace("std", "var") in row.summaries:
                found.setdefault(method, {})[0, *shapes] = None
    return found


def computed(name, points, backend):
    """Return each derivative at all the points of all methods, from a recording that was made elsewhere."""
    law, free = getattr(stats, name), free_arguments(name)
    columns = np.array([point for method in points for point in points[method]], float).T
    ends = np.cumsum([len(some) for some in points.values()])

    def f(x, columns):
        parts = []
        for method, start, end in zip(points, [0, *ends], ends):
            z, *shapes = ((x[free.index(i)] if i in free else c)[start:end] for i, c in enumerate(columns))
            call = getattr(law, method.replace("pdf", "pmf") if name in DISCRETE else method)
            parts.append(call(*shapes, loc=z) if method in SUMMARIES else call(z, *shapes))
        y = np.concatenate(parts)
        return np.sum(y), y

    other = np.concatenate(
        [np.roll(part, 1, axis=1) for part in np.split(columns, ends[:-1], axis=1)], axis=1
    )
    prep = di.prepare(f, other[free], other, backend=backend, ops=["gradient", "hvp"], has_aux=True)
    (_, y), gradient = prep.value_and_gradient(columns[free], columns)  # `value` could be SciPy's own
    yield (), y
    for k, i in enumerate(free):
        direction = np.zeros_like(columns[free])
        direction[k] = 1
        yield (i,), gradient[k]
        for j, product in zip(free, prep.hvp(columns[free], direction, columns)):
            yield tuple(sorted((i, j))), product


def fault(name, method, point, start, key, found):
    """Describe what is wrong with a result, or return `None` if it has its digits."""
    jet = exact(name, method, point, start)
    expected = jet[key]
    if abs(expected) > LARGEST or (key and jet[()] and not SMALLEST < abs(jet[()]) < LARGEST):
        return None  # a value that underflows takes its derivatives with it
    if key and not np.isfinite(found) and max(map(abs, jet.values())) > LARGEST:
        return None  # a derivative that overflows can spoil the others, but visibly
    error = abs(float(found) - expected)
    noise = (
        abs(jet[()]) * mpmath.mpf(10) ** (60 - ROWS[name].digits) / mpmath.fprod(size(point[i]) for i in key)
    )
    allowed = TOLERANCES[len(key)] * abs(expected) + SMALLEST + noise
    if len(key) == 2:
        allowed += DRIFT * max(abs(jet[i,]) / size(point[j]) for i, j in (key, key[::-1]))
    allowed *= ROWS[name].losses.get(point[1:], 1) if key else 1
    for i in free_arguments(name):
        if not error <= allowed:
            # Next to 1, a variable or a probability has the digits of its distance from 1.
            with mpmath.workdps(60):
                moved = mpmath.mpf(point[i]) - ROUNDING * (point[i] if i else size(point[i]))
            allowed += abs(exact(name, method, (*point[:i], moved, *point[i + 1 :]), start)[key] - expected)
    if error <= allowed:
        return None
    return f"{method}{point} by {key}: {found:.6g} is off by {float(error / (abs(expected) or 1)):.0e}"


def faults(name, backend):
    points = cases(name)
    places = [(method, point, start) for method in points for point, start in points[method].items()]
    for key, results in computed(name, points, backend):
        for place, found in zip(places, results, strict=True):
            if description := fault(name, *place, key, found):
                yield description


@pytest.mark.parametrize(
    ("name", "label"),
    [(name, label) for name in ROWS for label in checker.BACKENDS if label != "jax" or name not in ALIKE],
)
def test_against_mpmath(name, label, monkeypatch):
    if label != "tape":  # The rules need no mending, and one backend shows that an audit does them no harm.
        monkeypatch.setattr(auditor, "audit", lambda beside, own, *_: (Finding(Verdict.SOUND), own.results))
    found = list(faults(name, checker.make_backend(label)))
    assert not found, "\n".join(found)


@pytest.mark.parametrize("name", FAMILIES)
def test_every_method_of_every_distribution_is_swept(name):
    assert name in ROWS, "Add a row to distributions.py"
    methods = [*AT_A_POINT, *QUANTILES.values(), *SUMMARIES]
    assert {m for m in methods if FAMILIES[name].formula(m.replace("std", "var"))} == {*cases(name)}


def test_multivariate_against_mpmath(backend):
    rows = [row for rows in MULTIVARIATE.values() for row in rows]
    found = list(digit_faults.faults(rows, np.float64, backend))
    assert not found, "\n".join(found)


def test_every_multivariate_distribution_is_swept():
    load_definitions()
    names = {kind.__name__ for kind, _ in METHODS if "scipy.stats" in str(kind)}
    swept = {name + ending for name in MULTIVARIATE for ending in ("_gen", "_frozen")}
    assert names - swept == {"rv_continuous", "rv_discrete"}
