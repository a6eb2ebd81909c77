"""Fits and one-off calls use a recording again, but never one that is stale, and keep no data alive."""

import collections
import dataclasses
import enum
import functools
import gc
import itertools
import os
import subprocess
import sys
import threading
import time
import tracemalloc
import types
import weakref

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, interpolate, sparse, special, stats
from scipy import optimize as so

import diffiface as di
from diffiface.optimize import Objective, curve_fit, least_squares, minimize, root
from diffiface.runtime.reuse import cache
from diffiface.trace.run import Recorder
from diffiface_tape import host, plans

T = np.linspace(0, 4, 30)
X = np.array([0.3, 0.7, 1.1])


@pytest.fixture(autouse=True)
def _nothing_kept():
    cache.forget_all()
    plans._shared.clear()


def counting(monkeypatch, holder, name):
    calls, original = [], getattr(holder, name)
    monkeypatch.setattr(holder, name, lambda *a, **k: (calls.append(None), original(*a, **k))[1])
    return calls


@pytest.fixture
def recordings(monkeypatch):
    return counting(monkeypatch, Recorder, "__call__")


@pytest.fixture
def compilations(monkeypatch):
    di.prepare(np.sum, np.ones(10**6))  # which loads LLVM, and compiles the code that threads share
    return counting(monkeypatch, host, "load")


def decay(t, a, k):
    return a * np.exp(-k * t)


def residuals(p, t, y):
    return decay(t, *p) - y


def squares(p, t, y):
    return np.sum(residuals(p, t, y) ** 2)


def samples(n):
    return decay(T, 2.5, 1.3) + 0.05 * np.random.default_rng(0).normal(size=(n, T.size))


FITS = {
    "curve_fit": lambda y: curve_fit(decay, T, y)[0],
    "a new lambda": lambda y: curve_fit(lambda t, a, k: a * np.exp(-k * t), T, y, [1, 1])[0],
    "named parameters": lambda y: [*curve_fit(decay, T, y, {"a": 1.0, "k": 1.0})[0].values()],
    "least_squares": lambda y: least_squares(residuals, [1.0, 1.0], args=(T, y)).x,
    "keywords": lambda y: least_squares(residuals, [1.0, 1.0], kwargs={"t": T, "y": y}).x,
    "sparse": lambda y: least_squares(residuals, [1.0, 1.0], args=(T, y), sparse=True).x,
    "minimize": lambda y: minimize(squares, [1.0, 1.0], (T, y)).x,
    "a callback": lambda y: minimize(squares, [1.0, 1.0], (T, y), callback=lambda x: None).x,
    "second derivatives": lambda y: minimize(squares, [2.0, 1.0], (T, y), "trust-ncg").x,
    "a function in args": lambda y: minimize(lambda p, f, y: f(p, T, y), [1.0, 1.0], (squares, y)).x,
    "root": lambda y: root(lambda p, y: p - y, [1.0, 1.0], (so.curve_fit(decay, T, y)[0],)).x,
    "autograd": lambda y: curve_fit(decay, T, y, backend="autograd")[0],
}


@pytest.mark.parametrize("name", FITS)
def test_a_fit_of_new_data_records_nothing(name, recordings):
    for k, y in enumerate(samples(4)):
        recordings.clear()
        assert_allclose(FITS[name](y), so.curve_fit(decay, T, y)[0], rtol=1e-4)
        assert bool(recordings) == (k == 0)


def test_one_off_calls_stop_recording(recordings):
    for k, y in enumerate(samples(6)):
        p, v = np.array([2.0, 1.0]) + 0.1 * k, np.array([1.0, -2.0])
        jacobian = np.c_[decay(T, 1, p[1]), -T * decay(T, *p)]
        recordings.clear()
        assert_allclose(di.value(squares, p, T, y), squares(p, T, y))
        assert_allclose(di.jacobian(residuals, p, T, y), jacobian)
        assert_allclose(di.jvp(residuals, p, v, T, y), jacobian @ v)
        di.gradient(squares, p, T, y, out=(out := np.empty(2)))
        assert_allclose(out, 2 * residuals(p, T, y) @ jacobian)
        assert len(recordings) == (4 if k < 3 else 0)


def slope_by_one_off(f, *args):
    return di.gradient(f, X, *args)


def slope_by_fit(f, *args):
    """The gradient that a solver is given at its start."""
    return minimize(f, X, args, options={"maxiter": 0}).jac


both_ways = pytest.mark.parametrize("slope", [slope_by_one_off, slope_by_fit])


def differences(f, *args):
    return np.array([(f(X + h, *args) - f(X - h, *args)) / 2e-6 for h in 1e-6 * np.eye(3)])


@dataclasses.dataclass
class Settings:
    scale: float = 2.0

    def loss(self, x):
        return np.sum(x**2) * self.scale


class Holder:
    def __init__(self, scale):
        self.scale = scale


class Slotted:
    __slots__ = ("scale",)


class WithClassValue:
    scale = 2.0


GLOBAL = 2.0
Pair = collections.namedtuple("Pair", "weights scale")


def captured_values():
    """Yield a name, a function, what changes it, and any args."""
    small, large, listed, table = X + 1, np.ones(100_000), [1.0] * 100, {"a": 2.0}
    settings, slotted, space, module = (
        Settings(),
        Slotted(),
        types.SimpleNamespace(a=2.0),
        types.ModuleType("m"),
    )
    slotted.scale = module.scale = number = 2.0
    matrix, pair, shapes = sparse.csr_array(np.eye(3)), Pair(X + 2, 3.0), {1, 2}
    spline, frozen = interpolate.CubicSpline(T, np.sin(T)), stats.norm(0.0, 2.0)

    def rebind():
        nonlocal number
        number += 1

    def with_default(x, scale=2.0, *, power=2):
        return np.sum(x**power) * scale

    def helper(x):
        return np.sum(x**2)

    def other(x):
        return np.sum(x**3)

    def scaled(x, scale=2.0):
        return np.sum(x**2) * scale

    def setter(holder, name, value):
        return lambda: setattr(holder, name, value)

    bound = functools.partial(scaled)
    yield "global", lambda x: np.sum(x**2) * GLOBAL, lambda: globals().update(GLOBAL=GLOBAL + 1)
    yield "closure", lambda x: np.sum(x**2) * number, rebind
    yield "small array", lambda x: x @ small, lambda: small.put(1, 9.0)
    yield "one entry of many", lambda x: x[0] * large.sum(), lambda: large.put(54_321, 9e3)
    yield "list", lambda x: x[0] * sum(listed), lambda: listed.__setitem__(77, 50.0)
    yield "longer list", lambda x: x[0] * len(listed), lambda: listed.append(1.0)
    yield "dict", lambda x: x[0] * table["a"], lambda: table.update(a=3.0)
    yield "new key", lambda x: x[0] * table.get("b", 1.0), lambda: table.update(b=3.0)
    yield "set", lambda x: x[0] * (1 + (3 in shapes)), lambda: shapes.add(3)
    yield "method", settings.loss, setter(settings, "scale", 5.0)
    yield "slot", lambda x: x[0] * slotted.scale, setter(slotted, "scale", 5.0)
    yield "namespace", lambda x: x[0] * space.a, setter(space, "a", 5.0)
    yield "module", lambda x: x[0] * module.scale, setter(module, "scale", 5.0)
    yield (
        "class",
        lambda x: x[0] * WithClassValue.scale,
        lambda: setter(WithClassValue, "scale", time.time() % 7)(),
    )
    yield "named tuple", lambda x: x @ pair.weights * pair.scale, lambda: pair.weights.fill(7.0)
    yield "default", with_default, setter(with_default, "__defaults__", (5.0,))
    yield "keyword default", with_default, lambda: with_default.__kwdefaults__.update(power=3)
    yield "code", lambda x: helper(x), setter(helper, "__code__", other.__code__)
    yield "partial", bound, lambda: bound.keywords.update(scale=5.0)
    yield "object in args", lambda x, s: s.loss(x) + s.scale, setter(settings, "scale", 6.0), settings
    yield "sparse matrix", lambda x: x @ (matrix @ x), lambda: matrix.data.fill(4.0)
    yield "spline", lambda x: x @ spline(X), lambda: spline.c.__imul__(2.0)
    yield "distribution", lambda x: np.sum(frozen.logpdf(x)), setter(frozen, "args", (0.0, 5.0))


@both_ways
@pytest.mark.parametrize("name", [name for name, *_ in captured_values()])
def test_a_change_of_any_captured_value_is_seen(name, slope, recordings):
    _, f, change, *args = next(case for case in captured_values() if case[0] == name)
    for _ in range(4):
        recordings.clear()
        before = slope(f, *args)
    assert not recordings
    assert_allclose(before, differences(f, *args), rtol=1e-6)
    change()
    for _ in range(4):
        assert_allclose(after := slope(f, *args), differences(f, *args), rtol=1e-6)
    assert not np.allclose(before, after)


def hidden_changes():
    """The same, for changes that the log of plain names would not show. Some are never reused."""
    table, species, rows = np.ones(2, [("a", float)]), Holder(2.0), ([1.0, 2.0], [3.0, 4.0])
    record, first, second, whole = table[0], *rows, np.ones(4)
    material = enum.Enum("Material", {"STEEL": {"E": 2.0}})
    parent = type("Parent", (), {"scale": staticmethod(lambda: 2.0), "__module__": __name__})
    child, lone = type("Child", (parent,), {"__module__": __name__}), type("Lone", (Holder,), {})(2.0)
    box, view = types.SimpleNamespace(work=np.zeros(3), other=np.zeros(3)), whole[:1]

    def overlapping(x):
        box.work[:] = x
        return box.other @ x + x[0]

    def overlap():
        box.work[:] = 0
        box.other = box.work[:]

    yield "record", lambda x: x[0] * record["a"], lambda: table["a"].fill(4.0)
    yield "record in args", lambda x, row: x[0] * row["a"], lambda: table["a"].fill(4.0), record
    yield (
        "key",
        lambda x, d: x[0] * sum(k.scale for k in d),
        lambda: vars(species).update(scale=5),
        {species: 1},
    )
    yield "chain", lambda x: x[0] * sum(itertools.chain.from_iterable([first, second])), first.pop
    yield "starmap", lambda x: x[0] * sum(itertools.starmap(pow, [first, second])), first.reverse
    yield "comparison", lambda x: x[0] * (1 + ([first] == [[1.0, 2.0]])), first.pop
    yield "enum", lambda x: x[0] * material.STEEL.value["E"], lambda: material.STEEL.value.update(E=7.0)
    yield "override", lambda x: x[0] * child.scale(), lambda: setattr(child, "scale", lambda: 5.0)
    yield "property", lambda x: x[0] * lone.scale, lambda: setattr(type(lone), "scale", property(lambda _: 5))
    yield "base", lambda x: x[0] * view.base[3], lambda: whole.put(3, 7.0)
    yield "overlap", overlapping, overlap


@both_ways
@pytest.mark.parametrize("name", [name for name, *_ in hidden_changes()])
def test_a_hidden_change_is_seen(name, slope):
    _, f, change, *args = next(case for case in hidden_changes() if case[0] == name)
    for _ in range(5):
        before = slope(f, *args)
    change()
    assert_allclose(after := slope(f, *args), differences(f, *args), rtol=1e-6)
    assert not np.allclose(before, after)


@both_ways
@pytest.mark.parametrize(
    ("read", "first", "second"),
    [
        (lambda span: span.astype(float), np.timedelta64(1, "h"), np.timedelta64(60, "m")),
        (lambda numbers: numbers.step, range(0, 1, 2), range(0, 1, 5)),
        (lambda box: getattr(box, "a", 1), types.SimpleNamespace(b=None), types.SimpleNamespace(a=5.0)),
    ],
)
def test_args_that_only_look_alike_are_told_apart(slope, read, first, second):
    def f(x, value):
        return x[0] * read(value)

    for value in *[first] * 5, second:
        assert_allclose(slope(f, value), [read(value), 0, 0])


def unwatched_sources(folder, monkeypatch):
    """Yield a name, what reads a number, and what sets that."""
    file, frame, local, names = folder / "number.txt", pd.DataFrame({"a": [0.0]}), threading.local(), {}
    cached = functools.cache(lambda: float(file.read_text()))
    exec("def read(): return number", names)

    class Lazy:
        def __array__(self, dtype=None, copy=None):
            return np.array(float(file.read_text()))

    def write(value):
        file.write_text(str(value))
        cached.cache_clear()

    def opened():
        with open(file) as lines:
            return float(lines.read())

    lazy, through_numpy = Lazy(), np.vectorize(lambda _: opened())
    yield "open", opened, write
    yield "pathlib", lambda: float(file.read_text()), write
    yield "loadtxt", lambda: np.loadtxt(str(file)), write
    yield "fromfile", lambda name=str(file): np.fromfile(name, sep=" ")[0], write
    yield "fromregex", lambda name=str(file): np.fromregex(name, "(.+)", [("a", float)])["a"][0], write
    yield "read_csv", lambda name=str(file): pd.read_csv(name, header=None).iloc[0, 0], write
    yield "cache", cached, write
    yield "__array__", lambda: np.asarray(lazy), write
    yield "callback of NumPy", lambda: through_numpy(0), write
    yield "environment", lambda: float(os.environ["NUMBER"]), lambda v: monkeypatch.setenv("NUMBER", str(v))
    yield "table", lambda: frame["a"].sum(), lambda v: frame.__setitem__("a", [v])
    yield "thread's own", lambda: local.a, lambda v: setattr(local, "a", v)
    yield "no source", names["read"], lambda v: names.update(number=v)
    yield "eval", lambda: eval("number", names), lambda v: names.update(number=v)


@both_ways
def test_what_cannot_be_watched_is_read_again_without_a_warning(slope, tmp_path, monkeypatch):
    for name, read, write in unwatched_sources(tmp_path, monkeypatch):
        cache._shelves.clear()
        for value in 1.0, 1.0, 1.0, 1.0, 2.0, 3.0:
            write(value)
            assert_allclose(slope(lambda x: np.sum(x) * read()), [value] * 3, err_msg=name)  # noqa: B023


def test_a_one_off_call_keeps_its_effects(capsys):
    space, log, work, rng, counts = Settings(), [], np.zeros(3), np.random.default_rng(0), np.zeros(2)

    def stores(x):
        space.scale = x[0]
        return x[0] ** 2

    def fills(x):
        work[:] = x
        return work @ work

    def counts_in_a_view(x):
        view = counts[:1]
        view += 1
        return x[0] * counts[0]

    def resets(x):
        space.flag = True
        return x[0]

    draws = np.random.default_rng(0).random(8)
    for k in range(8):
        space.flag = False
        for f in stores, fills, resets, lambda x: log.append(1) or x[0], lambda x: print("called") or x[0]:
            di.gradient(f, X + k)
        assert (space.scale, space.flag, work[0], len(log)) == (X[0] + k, True, X[0] + k, k + 1)
        assert capsys.readouterr().out == "called\n"
        assert di.gradient(lambda x: x[0] * rng.random(), X)[0] == draws[k]
        assert di.gradient(counts_in_a_view, X)[0] == k + 1


def test_a_fit_that_is_not_recorded_leaves_its_solution_in_the_users_objects(recordings):
    class Model:
        def __init__(self):
            self.work, self.calls, self.history = np.zeros(T.size), 0, []

        def residuals(self, p, y):
            self.p = p
            self.calls += 1
            self.work[:] = decay(T, *p)
            self.history.append(p[0])
            return self.work - y

    model = Model()
    for y in samples(3):
        recordings.clear()
        found = least_squares(model.residuals, [1.0, 1.0], args=(y,)).x
        assert_allclose(found, so.curve_fit(decay, T, y)[0], rtol=1e-5)
        assert_allclose([*model.p, *model.work], [*found, *decay(T, *found)])
    assert not recordings


def test_a_callback_that_changes_captured_data_is_followed():
    target = np.zeros(3)

    def f(x):
        return np.sum((x - target) ** 4)

    for _ in range(2):
        minimize(f, X, callback=lambda x: None)
    found = minimize(f, X, method="Newton-CG", callback=lambda x: None)
    assert_allclose(found.x, 0, atol=0.05)
    seen = []

    def method(fun, x0, jac, **options):
        seen.append(jac(x0))
        target[:] = 1
        seen.append(jac(2 * x0))
        return so.OptimizeResult(x=x0)

    minimize(f, X, method=method)
    assert_allclose(seen, [4 * X**3, 4 * (2 * X - 1) ** 3])


@both_ways
def test_other_paths_and_special_points_are_recorded(slope):
    def f(x, n):
        if n == 1:
            return np.sum(x**2) * len(str(bool(x[0] > n)))
        return np.sum(x**n)

    for n in 2.0, 2.0, 2.0, 2.0, 1.0, 3.0, 1.0:
        assert_allclose(slope(f, n), differences(f, n), rtol=1e-6)

    def box_cox(x):
        return np.log(x[1]) if x[0] == 0 else (x[1] ** x[0] - 1) / x[0]

    for _ in range(5):
        di.gradient(box_cox, X)
    assert_allclose(di.gradient(box_cox, np.array([0.0, 2.0, 0.0])), [np.log(2) ** 2 / 2, 0.5, 0], rtol=1e-6)


def test_errors_and_warnings_come_as_at_the_first_call():
    def f(x, rows):
        return np.sum(np.log(x[rows]))

    for _ in range(5):
        di.gradient(f, X, np.array([0, 1]))
    with pytest.raises(IndexError):
        di.gradient(f, X, np.array([0, 7]))
    with pytest.warns(RuntimeWarning, match="invalid value"):
        di.gradient(f, -X, np.array([0, 1]))

    def overflows(x):
        return np.sum(np.minimum(np.exp(x), 2.0))

    for _ in range(5):
        di.gradient(overflows, X)
    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        di.gradient(overflows, 1e3 * X)


def test_each_fit_warns_of_a_false_slope():
    def bisected(a):
        low, high = 0.0, 4.0
        for _ in range(60):
            middle = (low + high) / 2
            low, high = (middle, high) if middle * middle < a[0] else (low, middle)
        return low - 1.5

    for _ in range(3):
        with pytest.warns(di.DerivativeWarning):
            assert_allclose(least_squares(bisected, [1.2]).x, 2.25, rtol=1e-6)


@both_ways
def test_solvers_and_libraries_inside_are_reused(slope, recordings):
    def f(x, scale):
        area = integrate.quad(lambda t: np.exp(-x[0] * t), 0, scale)[0]
        return area + stats.norm.logpdf(x[1], 0.0, scale) + special.gammaln(x[2])

    for scale in 1.0, 1.5, 2.0, 2.5:
        recordings.clear()
        assert_allclose(slope(f, scale), differences(f, scale), rtol=1e-6)
    assert not recordings


@both_ways
@pytest.mark.parametrize("where", ["closure", "global", "object", "args", "object in args", "key"])
def test_no_data_is_kept_alive(slope, where):
    def attempt(data):
        names, holder = {"np": np, "data": data}, Settings(data)
        f, *args = {
            "closure": [lambda x: np.sum(x[0] * data)],
            "global": [types.FunctionType(of_global.__code__, names)],
            "object": [lambda x: np.sum(x[0] * holder.scale)],
            "args": [lambda x, data: np.sum(x[0] * data), data],
            "object in args": [lambda x, holder: np.sum(x[0] * holder[0].scale), [Holder(data)]],
            "key": [lambda x, keys: np.sum(x[0] * next(iter(keys)).scale), {Holder(data): 1.0}],
        }[where]
        for _ in range(5):
            assert_allclose(slope(f, *args)[0], data.sum())
        return weakref.ref(data), weakref.ref(holder), weakref.ref(f)

    attempt(np.random.default_rng(0).random(400_000))  # so that whatever has to be imported is
    gc.collect()
    tracemalloc.start()
    try:
        references = attempt(np.random.default_rng(1).random(500_000))
        gc.collect()
        assert [reference() for reference in references] == [None] * 3
        assert tracemalloc.get_traced_memory()[0] < 2_000_000  # so no copy of the 4 MB is left either
    finally:
        tracemalloc.stop()


def of_global(x):
    return np.sum(x[0] * data)  # noqa: F821


def test_the_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(cache._shelves, "size", 3_000_000)
    arrays = [np.full(40_000, 1.0 + k) + np.arange(40_000) for k in range(12)]
    for k, data in enumerate(arrays):
        f = lambda x, data=data: np.sum(x[0] * data)  # noqa: E731
        f.__code__ = f.__code__.replace()
        arrays[k] = data, f
        assert_allclose(slope_by_fit(f)[0], data.sum())
    kept = [one for shelf, _ in cache._shelves._entries.values() for one in shelf.kept]
    assert 1 <= len(kept) <= 4
    for n in range(1, 20):
        di.optimize.minimize(lambda x: x @ x, np.ones(n))
        di.optimize.minimize(lambda x: x @ x, np.ones(n))
    assert max(len(shelf.kept) for shelf, _ in cache._shelves._entries.values()) == 8


def test_threads_share_a_recording():
    data, found = samples(40), {}

    def fit(rows):
        found.update({k: curve_fit(decay, T, data[k])[0] for k in rows})

    threads = [threading.Thread(target=fit, args=(range(k, 40, 4),)) for k in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_allclose([found[k] for k in range(40)], [so.curve_fit(decay, T, y)[0] for y in data], rtol=1e-5)


# Machine code


def test_a_short_fit_does_not_load_llvm():
    script = """
import sys, numpy as np
from diffiface.optimize import curve_fit, minimize
t = np.linspace(0, 4, 30)
assert np.allclose(curve_fit(lambda t, a, k: a * np.exp(-k * t), t, 2 * np.exp(-t / 2))[0], [2, 0.5])
assert minimize(lambda x: np.sum((x - t[:3]) ** 2), np.ones(3)).fun < 1e-10
assert "llvmlite" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_many_short_fits_are_compiled_once(compilations):
    for k, y in enumerate(samples(150)):
        assert_allclose(curve_fit(decay, T, y)[0], so.curve_fit(decay, T, y)[0], rtol=1e-5)
        assert k > 5 or not compilations
    assert len(compilations) == 1


def filtered(data, gain):
    def f(p):
        level, total = 0.0, 0.0
        for y in data:
            level = p[0] * level + gain * y
            total += (level - p[1]) ** 2
        return total / len(data)

    return f


def test_a_closure_made_anew_reuses_the_machine_code(compilations):
    rng = np.random.default_rng(0)
    for gain, count in (
        (0.3, 1),
        (0.3, 1),
        (0.4, 2),
        (0.45, 2),
        (0.3, 2),
    ):  # the second gain makes that an input
        f = filtered(rng.random(3000), gain)
        found = minimize(f, [0.5, 0.5], options={"maxiter": 2})
        assert_allclose(found.fun, f(found.x))
        assert_allclose(found.jac, so.approx_fprime(found.x, f), atol=1e-5)
        assert len(compilations) == count


def test_objectives_share_machine_code(compilations):
    for y in samples(3):
        objective = Objective(lambda p: squares(p, T, y), np.ones(2))  # noqa: B023
        assert_allclose(objective.fun([2.0, 1.0]), squares([2.0, 1.0], T, y))
        assert len(compilations) == 1


def test_constants_of_every_kind_may_differ_between_closures(compilations):
    rng = np.random.default_rng(0)
    for power in 2.0, 3.0, 3.5, 4.0, 0.0, 1.0, 2.5, 5.0:
        compilations.clear()
        rows, mask, weights = rng.integers(-3, 3, 5), rng.permutation(5) < 2, rng.random((3, 5)).T

        def f(x):
            return np.sum(np.where(mask, x[rows % 3] ** power, weights @ x) ** 2)  # noqa: B023

        objective = Objective(f, X)
        assert_allclose([objective.fun(X), *objective.jac(X)], [f(X), *differences(f)], rtol=1e-6, atol=1e-9)
    assert not compilations
