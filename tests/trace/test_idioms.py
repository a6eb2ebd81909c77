"""What published packages do with their inputs: subclasses, protocols, validation and formulas."""

import copy
import dataclasses
import functools
import math
import numbers
import operator
import statistics

import numpy as np
import pytest
from numpy.lib.mixins import NDArrayOperatorsMixin
from scipy import integrate, interpolate, linalg, special, stats
from scipy.spatial import distance

import diffiface as di
from agreement import FIRST, SECOND, agrees, assert_right, collector, is_compiled, weighted

T = np.linspace(0.5, 3, 6)
IDIOMS, idiom = collector()


# Subclasses of ndarray


class Tagged(np.ndarray):
    def __new__(cls, values, tag=1.0):
        made = np.asarray(values, float).view(cls)
        made.tag = tag
        return made

    def __array_finalize__(self, source):
        self.tag = getattr(source, "tag", None)


class Length(np.ndarray):
    """It converts the operands of a sum to one unit, and multiplies the units of a product."""

    def __new__(cls, values, metres):
        made = np.array(values, float, copy=None).view(cls)
        made.metres = metres
        return made

    def __array_finalize__(self, source):
        self.metres = getattr(source, "metres", 1.0)

    def __array_ufunc__(self, ufunc, method, *inputs, out=(), **options):
        units = [getattr(a, "metres", 1.0) for a in inputs]
        plain = [a.view(np.ndarray) if isinstance(a, Length) else a for a in inputs]
        if ufunc in (np.add, np.subtract):
            plain, unit = [a * (u / units[0]) for a, u in zip(plain, units)], units[0]
        else:
            unit = ufunc(*units)
        if out:
            options["out"], out[0].metres = out[0].view(np.ndarray), unit
        found = super().__array_ufunc__(ufunc, method, *plain, **options)
        return out[0] if out else Length(found, unit)

    def __array_function__(self, function, types, args, options):
        if function is np.concatenate:
            return Length(np.concatenate([a.si for a in args[0]]), 1.0)
        return super().__array_function__(function, types, args, options)

    @property
    def si(self):
        return self.view(np.ndarray) * self.metres


@idiom
def a_tag_that_survives_operations(x):
    y = np.sin(Tagged(x, 3.0) * 2)[1:].reshape(5, 1).T.copy()
    assert type(y) is Tagged and isinstance(y, np.ndarray)
    return np.asarray(y * y.tag + y.sum() + np.cumsum(y).tag)


@idiom
def units(x):
    total = Length(x, 1000.0) + Length(x[::-1], 0.01)
    total -= Length(T, 10.0)
    area = total * Length(x[0], 2.0)
    return np.concatenate([np.sqrt(area * area), total[:2]]).si / 1e3 + area.sum().si / 1e3


@idiom
def a_constant_with_units_meets_x(x):
    return (x * Length(T, 2.0) + Length(1.0, 3.0) * x[0]).si


@idiom
def a_subclass_as_a_buffer(x):
    y = Tagged(np.zeros(6), 2.0)
    y[:3], y[3:] = x[3:], x[0]
    y *= x
    return np.array([v * y.tag for v in y])


@idiom
def masked_arrays(x):
    y = np.ma.masked_array(x, [0, 1, 0, 0, 1, 0]) * T
    return y.filled(x[0]) + y.mean() + np.ma.sum(y**2)


@idiom
def records_as_attributes(x):
    table = np.rec.fromarrays([x, T], names="y,t")
    return table.y * table.t


# Other classes of arrays


class Column:
    def __init__(self, values):
        self._values = values

    def __array__(self, dtype=None, copy=None):
        return np.array(self._values, dtype, copy=copy)


class Wrapped(NDArrayOperatorsMixin):
    def __init__(self, values):
        self.values = values

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return Wrapped(getattr(ufunc, method)(*[getattr(a, "values", a) for a in inputs], **options))

    def __array_function__(self, function, types, args, options):
        return Wrapped(function(*[getattr(a, "values", a) for a in args], **options))


@dataclasses.dataclass(frozen=True)
class Vector:
    u: float
    v: float

    def __add__(self, other):
        return Vector(self.u + other.u, self.v + other.v)

    def __rmul__(self, k):
        return dataclasses.replace(self, u=k * self.u, v=float(k) * self.v)

    def __float__(self):
        return math.hypot(self.u, self.v)

    def __lt__(self, other):
        return float(self) < float(other)


@idiom
def an_object_with_array(x):
    y = np.zeros(6)
    y[:] = Column(x)
    return np.exp(Column(x)) * np.mean(Column(x**2)) + T * Column(x) + x * Column(T) + y


@idiom
def a_wrapper_that_takes_over_numpy(x):
    return (T * np.cumsum(np.sin(Wrapped(x)) + 1) - x * Wrapped(T)).values


@idiom
def operators_of_a_class(x):
    vectors = [float(k) * Vector(a, b) for k, (a, b) in enumerate(x.reshape(3, 2), 1)]
    total = sum(vectors[1:], vectors[0])
    return np.array([math.sqrt(total), float(max(vectors)), copy.deepcopy(total).u])


@idiom
def the_array_api(x):
    xp = x.__array_namespace__()
    y = xp.astype(xp.asarray(x, copy=True), xp.result_type(x, xp.float32))
    assert xp.isdtype(y.dtype, "real floating")
    return xp.linalg.vector_norm(xp.reshape(y, (2, 3)), axis=0) * xp.finfo(y[0]).bits


# Arrays of objects


@idiom
def objects_of_several_kinds(x):
    row = np.array(["a", x[0], None, x[1] ** 2], object)
    both = np.concatenate([row, x[2:4].astype(object)]).copy()
    assert both.dtype == object and both[0] == "a" and type(both[4]) is float
    return both[[1, 3, 4, 5]].astype(float) * np.fromiter(x, object)[:4].sum()


@idiom
def arrays_inside_an_array(x):
    parts = np.empty(2, object)
    parts[:] = [x[:2], x[2:]]
    return np.concatenate([entry.item() ** 2 for entry in np.nditer(parts, ["refs_ok"])])


@idiom
def vectorize_that_makes_objects(x):
    vectors = np.vectorize(Vector)(x[:3], x[3:])
    return (
        np.vectorize(lambda v: math.exp(v.u) * v.v)(vectors + vectors) + np.frompyfunc(math.sin, 1, 1)(x)[0]
    )


# Validation


@idiom
def types(x):
    assert type(x) is np.ndarray and type(x[0]) is np.float64 and type(x[0].item()) is float
    assert isinstance(x[0], numbers.Real) and np.isscalar(x[0]) and not np.isscalar(x) and np.iterable(x)
    assert not hasattr(x, "columns") and not hasattr(x[0], "__len__") and hasattr(x, "__array_interface__")
    return {np.ndarray: np.sin, list: np.cos}[type(x)](x) * type(x[0])(x[1])


@idiom
def flags_and_memory(x):
    y = np.require(x.reshape(2, 3).T, requirements=["C", "W"])
    assert y.flags.c_contiguous and y.flags["WRITEABLE"] and y.strides == (16, 8)
    assert not np.shares_memory(y, x) and np.may_share_memory(y[1:], y) and y[1:].base is y
    assert np.asarray(y) is y and np.all(np.isfinite(y))
    y.setflags(write=False)
    with pytest.raises(ValueError, match="read-only"):
        y[0] = 1
    return y


@idiom
def dispatch_on_the_type(x):
    @functools.singledispatch
    def measure(value):
        return 0.0

    measure.register(float, math.exp)
    measure.register(np.ndarray, lambda values: values @ values)
    return x * measure(x) + measure(x[0])


# Functions and formulas as values


@idiom
def functions_and_dtypes(x):
    steps = [math.exp, float, np.float64, operator.neg, functools.partial(math.pow, 2)]
    y = functools.reduce(lambda value, step: step(value), steps, x[0])
    return np.array([y, *map(math.erf, x), statistics.fmean(x), sorted(x, key=math.cos)[1]], np.double)


@idiom
def formulas(x):
    names = {"a": x[0], "b": x[1], "array": np.array, **vars(math)}
    exec("c = sqrt(a) * float(b)", names)
    return eval("array([c, *(sin(v) for v in (a, b))])", names) * eval(
        compile("exp(k)", "", "eval"), vars(math), {"k": x[2]}
    )


@idiom
def a_count_repeats_a_list(x):
    n = np.sum(x > 0.5) - 2
    return np.sum([x[0]] * n + n * [x[1] ** 2]) * np.resize(T, n + 1).sum() * x


# The Python of NumPy and SciPy


class Shifted(type(stats.norm)):
    def _logpdf(self, x):
        return super()._logpdf(x - 1)


LIBRARY = {
    "zscore": lambda x: stats.zscore(x) * stats.gmean(x) + stats.entropy(x) + stats.skew(x) * stats.sem(x),
    "tests": lambda x: np.array([*stats.ttest_1samp(x, 1), *stats.f_oneway(x[:3], x[3:])]),
    "linregress": lambda x: np.array(stats.linregress(T, x)[:3]),
    "distributions": lambda x: stats.vonmises_line.logpdf(x, 2) + stats.levy(scale=x[0]).pdf(T),
    "own distribution": lambda x: Shifted(name="norm").logpdf(x, x[0]),
    "distances": lambda x: x * distance.euclidean(x[:2], x[2:4], x[4:]) * distance.correlation(x, T),
    "samples": lambda x: integrate.cumulative_simpson(x, x=T) * integrate.romb(x[:5]),
    "interpolation": lambda x: interpolate.interp1d(T, x)([1.0, 2.2]),
    "matrices": lambda x: linalg.companion(x) * linalg.fiedler(x[1:]) + special.perm(x[0] + 3, 2),
    "padding": lambda x: np.pad(x, 9, "reflect", reflect_type="odd"),
    "quantile": lambda x: np.quantile(x, [0.2, 0.5], method="inverted_cdf", weights=T),
    "signature": lambda x: np.vectorize(np.prod, signature="(n)->()")(x.reshape(2, 3)),
    "in place along an axis": lambda x: (
        np.apply_along_axis(np.ndarray.sort, 0, y := x.reshape(3, 2) * 1),
        y,
    )[1],
}


@pytest.mark.parametrize("f", [*IDIOMS, *LIBRARY.values()], ids=[*[f.__name__ for f in IDIOMS], *LIBRARY])
def test_idiom(f):
    agrees(f, rtol=1e-6)
    assert_right(lambda x: di.value_and_gradient(weighted(f), x), weighted(f), SECOND, rtol=1e-6)


def test_on_every_backend(backend):
    agrees(lambda x: units(x)[:6] * an_object_with_array(x) * LIBRARY["zscore"](x), backend, rtol=1e-6)


def test_a_refusal_names_the_callee_the_line_in_its_package_and_the_users_line():
    def density(x):
        return stats.rice.cdf(x[0] ** 2, 0.5)

    with pytest.raises(di.UntraceableError) as caught:
        di.prepare(density, FIRST)
    line = density.__code__.co_firstlineno + 1
    caught.match(rf"test_idioms.py:{line} calls scipy.stats.*cdf, which at .*_continuous_distns.py:\d+ calls")
    caught.match(r'differentiate_with\(step, "finite"\)')
    agrees(di.differentiate_with(density, "finite"), rtol=1e-5)


def test_a_ufunc_that_was_made_from_python_beforehand():
    exp = np.frompyfunc(math.exp, 1, 1)
    agrees(lambda x: exp(x).astype(float))


def test_a_number_times_a_subclass_is_compiled():
    assert is_compiled(lambda x: np.asarray(0.5 * x.view(Tagged) + 2 ** x.view(Tagged)))
