"""What NumPy's dispatch does not see is followed too: `float`, `math`, lists and new arrays."""

import builtins
import functools
import importlib
import io
import math
import sys
from math import exp

import numpy as np
import pytest
import scipy.integrate
import scipy.interpolate
import scipy.ndimage
import scipy.optimize
import scipy.sparse
import scipy.spatial
import scipy.special
from numpy import array, float64, logaddexp, zeros
from numpy.testing import assert_allclose
from scipy.sparse.linalg import splu
from scipy.spatial.transform import Rotation

import diffiface as di
from agreement import FIRST, SECOND, agrees, assert_right, collector, refused, weighted

DATA = np.linspace(1, 2, 6)
MATRIX = np.cos(np.arange(18.0)).reshape(3, 6)
PROGRAMS, program = collector()


def defined(source, **names):
    exec(source, names)
    return names["f"]


@program
def buffers(x):
    made = np.zeros(6), np.empty((6,)), np.ones(6), np.full(6, 2.0), np.eye(6)[1], np.identity(6)[0]
    like = np.zeros_like(DATA), np.empty_like(DATA), np.full_like(DATA, 3), np.arange(6.0), np.tile(DATA, 1)
    for k, buffer in enumerate(made + like):
        buffer[:3] = x[k % 6]
        buffer[3:] = x[:3] * buffer[0]
    return np.array(made + like)


@program
def arrays_of_lists(x):
    a, b, c = x[:3]
    m = np.array([[a, b * c], [1, np.sin(a)]])
    v = np.asarray((a, 2.0), dtype=float)
    return np.array([m @ v, x[4:], [0, c], np.array(x[:2], ndmin=2)[0], np.asarray(x)[1:3]])


@program
def imported_names(x):
    y = zeros(2)
    y[0], y[1] = exp(x[0]), float64(x[1]) ** 2
    return array([y, x[2:4]])


@program
def imports_inside(x):
    from math import sin

    from numpy import ones

    y = ones(2)
    y[0] = sin(x[0])
    return y


@program
def python_numbers(x):
    a, b, c = float(x[0]), x[1].item(), np.float64(x[2])
    rest = x[3:].tolist()
    assert isinstance(a, float) and isinstance(b, float) and isinstance(rest, list)
    return np.array(
        [a * b, math.log(c), math.prod(rest), max(rest), sum(map(float, x)), x.item(4), x[5:].item()]
    )


@program
def float_as_a_type(x):
    a = float(x[0]) * np.float64(x[1])
    assert isinstance(1.5, float) and not isinstance(1, float) and isinstance(a, int | float)
    assert (
        issubclass(np.float64, float) and np.issubdtype(x.dtype, float) and np.issubdtype(x.dtype, np.float64)
    )
    assert x.dtype == float and x.dtype == np.float64 and np.dtype(float) == np.dtype(np.float64)
    assert float("inf") > float.fromhex("0x1p3") > np.finfo(float).eps == np.finfo(np.float64).eps
    assert type(float(3)) == float and type(np.float64(3)) == np.float64  # noqa: E721
    assert {builtins.float: 1}[float] and np.result_type(float, np.float64) == x.dtype
    y = np.zeros(6, dtype=float) + np.ones(6, np.float64) + DATA.astype(float)
    return y * x.astype(float) * a * x.sum(dtype=np.float64)


@program
def lists_into_functions(x):
    terms = [x[0], x[1] * x[2], 0.5]
    return np.array(
        [np.sum(terms), np.mean(terms), np.dot(terms, terms), np.linalg.norm(terms), np.max(terms)]
    )


@program
def lists_into_ufuncs(x):
    terms = [x[0], x[1] * x[2], 0.5]
    return np.exp(terms) + DATA[:3] * terms + np.add.reduce(terms) + x[:3] / terms


@program
def lists_into_ufuncs_that_take_no_objects(x):
    terms = [x[0], x[1] * x[2]]
    return np.logaddexp(terms, 1.0) + logaddexp(0.5, terms) + np.isnan(terms)


@program
def a_plain_array_and_a_list(x):
    return (MATRIX @ list(x)) * (DATA[:3] - [x[0], x[1], x[2]])


@program
def dot_of_a_plain_array(x):
    product = MATRIX.dot
    return MATRIX.dot(x) * DATA.dot(x) + MATRIX.T.dot(x[:3])[:3] + product(x)


@program
def copies_of_data(x):
    made = DATA.copy(), np.copy(DATA), np.array(DATA), DATA.astype(float), MATRIX.flatten()[:6]
    for k, y in enumerate(made):
        y[k] = x[k] ** 2
    return np.array(made)


def _start():
    return DATA.copy()


@program
def a_copy_that_a_helper_made(x):
    y = _start()
    y[1:] = x[1:] ** 2
    return y


class Model:
    make, link = np.zeros, math.tanh

    def __init__(self):
        self.join, self.table = np.array, {"decay": [math.exp], "growth": math.sinh}

    def __call__(self, x):
        y = Model.make(3)
        y[0], y[1], y[2] = self.link(x[0]), self.table["growth"](x[1]), self.table["decay"][0](x[2])
        return self.join([y[0], y[1] * y[2]])


def _closed_over():
    make, root = np.ones, math.sqrt

    def closure(x, log=math.log, *, cos=math.cos):
        y = make(3)
        y[:] = root(x[0]), log(x[1]), cos(x[2])
        return y

    return closure


def _applied(function, x, other):
    return np.array([function(x[0]), other(x[1])])


PROGRAMS += [Model(), Model().__call__, _closed_over()]
PROGRAMS += [
    functools.partial(_applied, math.sin, other=math.cos),
    defined(
        "from math import *\nfrom numpy import array\nf = lambda x: array([sin(x[0]) * pi, float(x[1])])"
    ),
    defined("from numpy import *\ndef f(x):\n    y = ones(3)\n    y[1] = sum([x[0], x[1]])\n    return y"),
    lambda x: eval("np.array([math.exp(x[0]), x[1]])", {"np": np, "math": math, "x": x}),
]


@program
def the_array_api(x):
    xp = x.__array_namespace__()
    y = xp.zeros(3, dtype=x.dtype, device=x.device)
    y[0] = xp.sum(xp.sin(x))
    return xp.concat([y, xp.asarray([x[0], x[1]])])


@program
def sums_of_anything(x):
    named = {"a": x[0], "b": x[1] ** 2}
    return np.array(
        [math.fsum(named.values()), math.fsum(v * v for v in x), *np.fromiter(named.values(), float)]
    )


@program
def buffers_and_compiled_code(x):
    grid, y = np.linspace(0, 1, 6), np.zeros(6)
    y[:] = x * scipy.interpolate.CubicSpline(grid, np.sin(grid))(0.3) * scipy.ndimage.gaussian_filter(grid, 1)
    return y


@program
def compiled_code_that_calls_numpy_itself(x):
    rng, y = np.random.default_rng(0), getattr(np, "zeros")(6)  # noqa: B009
    y[:] = x * rng.uniform(size=6).astype(float) + rng.permutation(DATA.copy()) * rng.dirichlet(np.ones(6))
    return y * Rotation.from_rotvec(np.ones(3)).as_matrix()[0, 1] * _start().dot(x)


@program
def compiled_code_that_writes_into_a_buffer(x):
    y = np.zeros(3)
    y[:] = (
        x[:3] * scipy.integrate.odeint(lambda y, t: -y * np.ones(1), np.ones(1), np.linspace(0, 1, 3))[:, 0]
    )
    return y


@program
def arrays_of_objects(x):
    y = np.empty(2, object)
    y[:] = x[0], x[1] ** 2
    return (DATA[:2] * y).astype(float) * sum(v * k for (k,), v in np.ndenumerate(x))


@program
def a_second_name_for_a_blank_array(x):
    y = np.zeros_like(x)
    np.asarray(y)[0] = x[1]
    return y


@program
def printing(x):
    print("%.3f and %g" % (x[0], x[1]), f"{x[2]:.2f}", x, file=io.StringIO())  # noqa: UP031
    return x**2


@pytest.mark.parametrize("f", PROGRAMS, ids=lambda f: getattr(f, "__name__", type(f).__name__))
def test_program(f):
    agrees(f)
    assert_right(lambda x: di.value_and_gradient(weighted(f), x), weighted(f), SECOND)


def test_on_every_backend(backend):
    agrees(lambda x: np.concatenate([f(x).ravel() for f in (buffers, python_numbers, Model())]), backend)


def test_the_function_itself_or_one_in_args():
    assert_allclose(di.gradient(math.sin, 1.0), math.cos(1))
    assert_allclose(di.gradient(functools.partial(math.pow, 2), 1.0), 2 * math.log(2))
    prep = di.prepare(lambda x, g: g(x[0]) * x[1], FIRST, math.exp)
    assert_allclose(prep.gradient(SECOND, math.exp)[0], np.exp(SECOND[0]) * SECOND[1])
    assert_allclose(prep.gradient(SECOND, math.sin)[0], np.cos(SECOND[0]) * SECOND[1])


def test_an_installed_package_that_is_imported_late(tmp_path, monkeypatch):
    folder = tmp_path / "site-packages"
    folder.mkdir()
    (folder / "late_models.py").write_text(
        "import numpy as np\nfrom math import cos\nSCALE = np.ones(2)\n"
        "def rates(x):\n    y = np.empty(2)\n    y[0], y[1] = cos(x[0]), float(x[1])\n    return y * SCALE\n"
    )
    monkeypatch.syspath_prepend(folder)
    try:
        agrees(lambda x: math.sin(x[2]) * importlib.import_module("late_models").rates(x))
        module = sys.modules["late_models"]
        assert type(module.SCALE) is np.ndarray and module.cos is math.cos and "float" not in vars(module)
    finally:
        sys.modules.pop("late_models", None)


def test_lists_as_results():
    prep = di.prepare(lambda x: [x[0] * x[1], 1.0, math.sin(x[2])], FIRST, ops="value")
    assert_allclose(prep.value(SECOND), [SECOND[0] * SECOND[1], 1, np.sin(SECOND[2])])


def test_caches_that_fill_while_recording():
    @functools.lru_cache
    def weights(n):
        made = np.ones(6)
        made[1] = n
        return made

    class Lazy:
        @functools.cached_property
        def scale(self):
            return np.full(6, 2.0)

    lazy = Lazy()

    def f(x):
        y = np.zeros(6)
        y[:] = x * weights(2) if x[0] > 0.5 else x * weights(3) * lazy.scale
        return y

    agrees(f)
    agrees(f)
    assert_allclose(weights(3) @ lazy.scale, 16)
    lazy.scale[0] = 5
    lazy.scale += 1
    assert_allclose(lazy.scale, [6, 3, 3, 3, 3, 3])
    agrees(f)


@pytest.mark.parametrize(
    ("function", "bad", "error"),
    [(math.sqrt, -1.0, ValueError), (math.log, 0.0, ValueError), (math.exp, 1e3, OverflowError)],
)
def test_math_raises_at_later_calls(function, bad, error, backend):
    def careful(x):
        try:
            return function(x)
        except error:
            return 3 * x

    with pytest.raises(error):
        di.prepare(lambda x: function(x), 1.0, backend=backend).gradient(bad)
    prep = di.prepare(careful, 1.0, backend=backend)
    assert prep.gradient(bad) == 3
    assert prep.gradient(1.0) != 3


def test_converted_args_stay_run_time_inputs():
    calls = []

    def f(x, t, scale):
        calls.append(1)
        y = np.zeros(6)
        y += np.asarray(t, dtype=float) * math.sqrt(scale) + np.array([float(scale)])
        return y * x

    prep = di.prepare(weighted(f), FIRST, DATA, 2.0)
    calls.clear()
    prep.gradient(SECOND, DATA**2, 3.0)
    assert not calls
    assert_right(prep.value_and_gradient, weighted(f), SECOND, DATA**2, 3.0)


@pytest.mark.parametrize(
    "use",
    [
        lambda t: np.unique(t.round())[-1],
        lambda t: scipy.interpolate.CubicSpline(t, np.sin(t))(1.5),
        lambda t: scipy.ndimage.median_filter(t, 3),
        lambda t: scipy.integrate.quad(math.exp, 0, t[1])[0],
        lambda t: abs(np.fft.fft(t)),
        lambda t: np.frombuffer(memoryview(t)),
        lambda t: np.random.default_rng(0).permutation(t),
        lambda t: len({*t.round().tolist()}),
        lambda t: float(str(t[1])),
        lambda t: Rotation.from_rotvec([0, 0, t[0]]).apply(t.reshape(2, 3)).ravel(),
        lambda t: splu(scipy.sparse.diags_array(t + 9).tocsc()).U.diagonal(),
        lambda t: (scipy.sparse.diags_array(t).tocsr() - scipy.sparse.diags_array(DATA).tocsr()).nnz,
        lambda t: np.vectorize(math.gamma)(t),
    ],
)
def test_args_may_go_anywhere(use):
    def f(x, t):
        y = np.zeros(6)
        y[:] = x**2 * use(t)
        return y

    prep = di.prepare(weighted(f), FIRST, DATA)
    for t in DATA**2, DATA:
        assert_right(prep.value_and_gradient, weighted(f), SECOND, t)


@pytest.mark.parametrize(
    "text", [str, lambda y: repr(float(y)), "{}".format, "{:.17g}".format, "{:+24.16e}".format]
)
def test_a_number_that_is_read_back_with_all_its_digits(text):
    def f(x):
        return float(text(x[0] * x[1])) ** 2 + float(f"{x[2]:.18f}") + float("%.17g" % x[3])  # noqa: UP031

    assert_right(di.prepare(f, FIRST).value_and_gradient, f, SECOND)


def test_refusals_name_the_line_and_the_way_out():
    def compiled(x):
        return scipy.optimize.nnls(np.eye(len(x)), x)[1]  # here

    def unsupported(x):
        return scipy.spatial.ConvexHull(np.array([x[:2], x[2:4], x[4:]])).volume  # here

    def in_math(x):
        return math.frexp(x[0])[0]  # here

    def caught(x):
        try:
            return scipy.special.struve(0, x).sum()  # here
        except Exception:
            return 0.0

    def as_key(x):
        return {x[0]: 1.0}[x[0]]  # here

    def through_text(x):
        return float(f"{x[0]:.12g}")  # here

    def through_percent(x):
        return float("%.12f" % x[0])  # here  # noqa: UP031

    refused(through_text, "from text")
    refused(through_percent, "from text")
    refused(compiled, "scipy.optimize.nnls", "differentiate_with")
    refused(unsupported, "ConvexHull", "differentiate_with")
    refused(in_math, "math.frexp", "custom_rule")
    refused(caught, "differentiate_with")
    refused(as_key, "key of a dict")


def test_a_formula_with_fresh_globals_at_every_call():
    assert di.gradient(lambda x: eval("float(x) ** 2", {"x": x}), 1.5) == 3


def test_the_type_of_a_traced_value_is_that_of_a_plain_one():
    agrees(lambda x: x * (2 if type(x) is np.ndarray else 1) * (3 if type(x[0]) is np.float64 else 1))


def test_a_flat_iterator_goes_on_where_it_stopped():
    def f(x):
        entries = (y := x.copy()).flat
        next(entries)
        y.flat = []
        return sum(entry**2 for entry in entries)

    assert_allclose(di.gradient(f, np.array([1.0, 2.0, 3.0])), [0, 4, 6])


def test_a_tie_that_python_rounds_otherwise_than_numpy_is_refused():
    def f(x):
        return x[0] * round(x[1].item(), 2)

    assert_allclose(di.gradient(f, np.array([1.0, 2.672])), [2.67, 0])
    with pytest.raises(di.UntraceableError):
        di.gradient(f, np.array([1.0, 2.675]))
