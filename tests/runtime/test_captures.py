"""A change in what a function captures is noticed at the next call, or else by `check`."""

import argparse
import collections
import functools
import gc
import itertools
import types
import warnings
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.interpolate import CubicSpline

import diffiface as di
from diffiface.runtime import watch

X = np.array([1.0, 2.0])
SCALE, WEIGHTS = 1.0, np.ones(2)
CASES = []


def case(make):
    """`make` gives a function that is `k * sum(x**2)`, a change of k from 1 to 3, and the name to report."""
    CASES.append(make)
    return make


@case
def closure_rebound(patch):
    k = 1.0

    def change():
        nonlocal k
        k = 3.0

    return lambda x: k * np.sum(x**2), change, "k"


@case
def closure_refilled(patch):
    w = np.ones(2)
    return lambda x: np.sum(w * x**2), lambda: w.fill(3), "w"


def through_helpers(x):
    return sum(helper(v) for v in x)


def helper(v):
    return SCALE * v * v


@case
def global_of_a_helper(patch):
    return through_helpers, lambda: patch.setitem(globals(), "SCALE", 3.0), "SCALE"


@case
def helper_redefined(patch):
    return through_helpers, lambda: patch.setitem(globals(), "helper", lambda v: 3 * v * v), "helper"


@case
def global_array_rebound(patch):
    return lambda x: WEIGHTS @ x**2, lambda: patch.setitem(globals(), "WEIGHTS", np.full(2, 3.0)), "WEIGHTS"


def weighted(w, x, *, k=1.0):
    return k * np.sum(w * x**2)


@case
def partial_argument(patch):
    f = functools.partial(weighted, np.ones(2))
    return f, lambda: f.args[0].fill(3), "f.args[0]"


@case
def partial_keyword(patch):
    f = functools.partial(weighted, 1, k=1.0)
    return f, lambda: f.keywords.update(k=3.0), "f.keywords['k']"


@case
def default_argument(patch):
    data = np.ones(2)
    return lambda x, w=data: w @ x**2, lambda: data.fill(3), "w"


class Base:
    shared = 1.0

    @property
    def factor(self):
        return self.k * self.shared

    def loss(self, x):
        return self.factor * np.sum(self.w * x**2)


class Model(Base):
    def __init__(self):
        self.k, self.w, self.unused = 1.0, np.ones(2), 0.0

    def __call__(self, x):
        return super().loss(x)


@case
def float_attribute(patch):
    model = Model()
    return model.loss, lambda: setattr(model, "k", 3.0), "self.k"


@case
def array_attribute(patch):
    model = Model()
    return model.loss, lambda: model.w.fill(3), "self.w"


@case
def class_attribute_hidden_by_the_instance(patch):
    model = Model()
    return model.loss, lambda: setattr(model, "shared", 3.0), "self.shared"


@case
def callable_object(patch):
    model = Model()
    return model, lambda: setattr(model, "k", 3.0), "f.k"


@dataclass(slots=True)
class Slotted:
    k: float = 1.0


@case
def slots_and_nests(patch):
    held = {"parts": [SimpleNamespace(inner=(Slotted(),))]}

    def f(x):
        return held["parts"][0].inner[0].k * np.sum(x**2)

    return f, lambda: setattr(held["parts"][0].inner[0], "k", 3.0), "held['parts'][0].inner[0].k"


@case
def attribute_by_a_computed_name(patch):
    model, name = Model(), "k"
    return lambda x: getattr(model, name) * np.sum(x**2), lambda: setattr(model, "k", 3.0), "model.k"


@case
def module_of_settings(patch):
    config = types.ModuleType("config")
    config.k = 1.0
    return lambda x: config.k * np.sum(x**2), lambda: setattr(config, "k", 3.0), "config.k"


@case
def list_grows(patch):
    terms = [1.0]
    return lambda x: sum(terms) * np.sum(x**2), lambda: terms.append(2.0), "terms"


@case
def one_column_of_a_large_array(patch):
    data = np.ones((6100, 10))
    return lambda x: np.mean(data[:, 7]) * np.sum(x**2), lambda: data[:, 7].fill(3), "data"


@case
def large_view(patch):
    data = np.ones((300, 300))[::2, 1:]
    return lambda x: np.mean(data) * np.sum(x**2), lambda: data.fill(3), "data"


@case
def sparse_matrix(patch):
    matrix = sparse.eye_array(2, format="csr")
    return lambda x: x @ (matrix @ x), lambda: matrix.data.fill(3), "matrix.data"


@case
def inside_a_step_and_a_decorator(patch):
    w = np.ones(2)
    step = di.differentiate_with(np.errstate(all="ignore")(lambda x: w @ x**2), "tape")
    return lambda x: step(x), lambda: w.fill(3), "w"


@case
def inside_another_preparation(patch):
    w = np.ones(2)
    inner = di.prepare(lambda x: w @ x**3 / 3, X)
    return lambda x: np.sum(inner.gradient(x)), lambda: w.fill(3), "w"


@case
def filled_by_the_first_call(patch):
    cache = {}

    def f(x):
        return cache.setdefault("k", 1.0) * np.sum(x**2)

    return f, lambda: cache.update(k=3.0), "cache['k']"


@case
def attribute_beside_a_crowd(patch):
    model, crowd = Model(), [dict.fromkeys("abcdefgh", 1.0) for _ in range(60)]
    return lambda x: model.loss(x) * len(crowd) / 60, lambda: setattr(model, "k", 3.0), "model.k"


@case
def named_key_of_a_large_dict(patch):
    held = SimpleNamespace(table={f"k{n}": 1.0 for n in range(500)})
    return lambda x: held.table["k1"] * np.sum(x**2), lambda: held.table.update(k1=3.0), "held.table['k1']"


@case
def attribute_that_was_not_there(patch):
    model = Model()
    return (
        lambda x: getattr(model, "new", 1.0) * np.sum(x**2),
        lambda: setattr(model, "new", 3.0),
        "model.new",
    )


@case
def attribute_that_the_function_rebinds(patch):
    model = Model()

    def f(x):
        model.w = np.abs(model.w)
        return model.loss(x)

    return f, lambda: setattr(model, "w", np.full(2, -3.0)), "model.w"


@case
def parsed_options(patch):
    options = argparse.Namespace(k=1.0)
    return lambda x: options.k * np.sum(x**2), lambda: setattr(options, "k", 3.0), "options.k"


@case
def attribute_of_a_function(patch):
    def f(x):
        return f.k * np.sum(x**2)

    f.k = 1.0
    return f, lambda: setattr(f, "k", 3.0), "f.k"


@case
def inside_a_spline(patch):
    spline = CubicSpline([0, 1], [1, 1])
    name = (
        "spline" if isinstance(getattr(CubicSpline, "c", None), property) else "spline.c"
    )  # by SciPy's release
    return lambda x: spline(0.0) * np.sum(x**2), lambda: spline.c.fill(3), name


@case
def item_of_a_long_list(patch):
    terms = [1.0] * 500
    return lambda x: max(terms) * np.sum(x**2), lambda: terms.__setitem__(77, 3.0), "terms"


@case
def replaced_method(patch):
    model = Model()
    return lambda x: model(x), lambda: patch.setattr(Model, "__call__", tripled), "Model.__call__"


def tripled(model, x):
    return 3 * np.sum(x**2)


@case
def code_swapped_by_a_reload(patch):
    def loss(model, x):
        return np.sum(x**2)

    name = f"the code of {loss.__qualname__}"
    return lambda x: loss(None, x), lambda: setattr(loss, "__code__", tripled.__code__), name


@case
def global_that_hides_a_builtin(patch):
    return lambda x: abs(-1) * np.sum(x**2), lambda: patch.setitem(globals(), "abs", lambda v: 3), "abs"


@case
def name_in_a_formula(patch):
    return lambda x: eval("SCALE") * np.sum(x**2), lambda: patch.setitem(globals(), "SCALE", 3.0), "SCALE"


@case
def name_through_globals(patch):
    def f(x):
        return globals()["SCALE"] * np.sum(x**2)

    return f, lambda: patch.setitem(globals(), "SCALE", 3.0), "SCALE"


@case
def function_without_source(patch):
    names = {"np": np, "k": 1.0}
    exec("def f(x): return k * np.sum(x**2)", names)
    return names["f"], lambda: names.update(k=3.0), "k"


@case
def column_of_a_table(patch):
    import pandas as pd

    table = pd.DataFrame({"w": [1.0, 1.0], "name": ["a", "b"]})
    return lambda x: table["w"].to_numpy() @ x**2, lambda: table.__setitem__("w", [3.0, 3.0]), "table"


@case
def tensor(patch):
    import torch

    w = torch.ones(2, dtype=torch.float64)
    return lambda x: w.numpy() @ x**2, lambda: w.fill_(3), "w"


@case
def native_jax(patch):
    import jax.numpy as jnp

    w = np.ones(2)
    return lambda x: jnp.sum(w * x**2), lambda: w.fill(3), "w"


@pytest.mark.parametrize("make", CASES)
def test_a_change_is_followed_and_named_once(make, monkeypatch):
    f, change, name = make(monkeypatch)
    prep = di.prepare(f, X + 1, ops=["gradient", "hvp"])
    assert_allclose(prep.gradient(X), 2 * X)
    change()
    with pytest.warns(UserWarning, match="through args") as caught:
        for _ in range(4):
            assert_allclose(prep.gradient(X), 6 * X)
            assert_allclose(prep.hvp(X, X), 6 * X)
            assert_allclose(prep.value(X), 15)
    assert [(str(w.message).split(" has changed")[0], w.filename) for w in caught] == [(name, __file__)]


def test_every_change_is_followed_on_every_backend(backend):
    model = Model()
    prep = di.prepare(model.loss, X, backend=backend)
    with pytest.warns(UserWarning, match="self.k") as caught:
        for model.k in 2.0, 2.0, 2.0, 5.0, 1.0:
            assert_allclose(prep.gradient(X), 2 * model.k * X)
    assert len(caught) == 1


def test_an_object_in_args_counts_as_captured():
    model = Model()
    prep = di.prepare(lambda x, m: m.loss(x), X, model)
    model.k = 3.0
    with pytest.raises(UserWarning, match=r"args\[0\]\.k has changed"):  # warnings are errors here
        prep.gradient(X, model)
    assert_allclose(prep.gradient(X, model), 6 * X)


def test_an_objective_follows_a_change_too():
    from diffiface.optimize import Objective

    model = Model()
    objective, model.k = Objective(model.loss, X), 3.0
    with pytest.warns(UserWarning, match=r"^self\.k has changed"):
        assert_allclose(objective.jac(X), 6 * X)


def test_a_deleted_name_raises_as_in_a_plain_call():
    model = Model()
    prep = di.prepare(model.loss, X)
    del model.k
    with pytest.warns(UserWarning), pytest.raises(AttributeError):
        prep.gradient(X)


def test_what_does_not_matter_costs_no_recording():
    model, calls, seen, rare = Model(), 0, [], np.zeros(1, int)

    def f(x):
        nonlocal calls
        calls += 1
        seen.append(calls)
        model.last = x
        if x[0] < 0:
            rare[0] += 1
        return model.loss(x)

    prep = di.prepare(f, X)
    for _ in range(3):
        prep.gradient(-X)
    f(-X)
    seen.clear()
    calls, model.unused, model.k = 0, 5.0, float("1")
    assert_allclose(prep.gradient(X), 2 * X)
    assert_allclose(prep.gradient(-X), -2 * X)
    assert not calls


def test_what_the_function_does_not_read_costs_no_recording(monkeypatch):
    @dataclass
    class Run:
        SCALE: float = 1.0
        sum: float = 0.0

    run, state = Run(), {"k": 1.0, "step": 0}
    prep = di.prepare(lambda x: run.SCALE * state["k"] * np.sum(x**2), X)
    run.sum, state["step"], state["new"] = 1.0, 1, 0
    monkeypatch.setitem(globals(), "SCALE", 3.0)
    assert_allclose(prep.gradient(X), 2 * X)  # a warning would be an error


def test_a_name_that_only_a_later_branch_finds_is_watched():
    model = Model()
    prep = di.prepare(lambda x: np.sum(x) if len(x[x > 0]) else model.late * np.sum(x), X)
    model.late = 2.0
    for _ in range(3):
        prep.gradient(-X)
    model.late = 5.0
    with pytest.warns(UserWarning, match="model.late"):
        assert_allclose(prep.gradient(-X), 5)


def test_one_entry_of_a_large_array_is_seen_at_the_first_call_and_at_the_start_of_a_fit(monkeypatch):
    from diffiface.optimize import Objective

    monkeypatch.setattr(watch, "perf_counter", lambda: 0.0)  # so that no round falls due
    monkeypatch.setitem(watch._PAUSES, watch.Schedule.LARGE, (0, 1.0))
    data = np.ones(100_000)
    objective = Objective(lambda x: data.max() * np.sum(x**2), X)
    for data[7] in 2.0, 3.0:
        start = X if data[7] == 2 else objective.x0
        with warnings.catch_warnings(action="ignore"):
            for _ in range(4):
                assert_allclose(objective.jac(start), 2 * data[7] * X)


def test_one_entry_of_a_large_array_is_seen_once_time_has_passed(monkeypatch):
    clock, data = itertools.count(), np.ones(100_000)
    monkeypatch.setattr(watch, "perf_counter", lambda: next(clock))  # a round takes one tick
    prep = di.prepare(lambda x: data.max() * np.sum(x**2), X)
    prep.gradient(X)
    data[7] = 3
    with pytest.warns(UserWarning, match="data has changed"):
        slopes = [prep.gradient(X)[0] for _ in range(11)]
    assert slopes[-1] == 6


def test_large_data_in_args_is_read_whole_at_every_call():
    import pandas as pd

    table, matrix = pd.DataFrame({"w": np.ones(9000)}), sparse.eye_array(9000, format="csr")
    model = Model()
    model.w = np.ones(9000)
    for data, read, change in [
        (table, lambda: table["w"].max(), lambda: table.loc.__setitem__((7, "w"), 3.0)),
        (matrix, lambda: matrix.data.max(), lambda: matrix.data.put(7, 3)),
        (model, lambda: model.w.max(), lambda: model.w.put(7, 3)),
    ]:
        prep = di.prepare(lambda x, data, read=read: read() * np.sum(x**2), X, data)
        assert_allclose(prep.gradient(X, data), 2 * X)
        change()
        with pytest.warns(UserWarning, match="has changed"):
            assert_allclose(prep.gradient(X, data), 6 * X)


@pytest.mark.parametrize("op", ["gradient", "jacobian", "hvp", "hessian_operator"])
def test_check_catches_what_a_call_does_not_see(op, tmp_path):
    (file := tmp_path / "scale").write_text("1")
    prep = di.prepare(lambda x: float(file.read_text()) * np.sum(x**2), X, ops=op)
    prep.check(0 * X + 1)
    file.write_text("1.000000001")
    with pytest.raises(di.PrepMismatchError, match="through args"):
        prep.check(X)
    prep.check(X)


def test_check_sees_a_change_that_only_the_derivative_shows(tmp_path):
    (file := tmp_path / "scale").write_text("1")
    prep = di.prepare(lambda x: (float(file.read_text()) * np.sum(x), np.float32(1)), X, has_aux=True)
    file.write_text("1.00000001")
    with pytest.raises(di.PrepMismatchError):
        prep.check(0 * X)
    assert_allclose(prep.gradient(X), 1 + 1e-8, 1e-14)


def test_check_is_quiet_at_an_optimum_and_on_a_new_branch(backend):
    t = np.linspace(0, 1, 500)
    y = np.exp(-0.3 * t) * 1.7

    def f(p):
        return np.sum((p[0] * np.exp(-p[1] * t) - y) ** 2) if p[1] < 1 else p[0]

    assert di.prepare(f, X, backend=backend).check(np.array([1.7, 0.3])) is None


def test_a_class_that_each_call_makes_is_no_change():
    def f(x):
        point = collections.namedtuple("Point", "a b")._make(x[:2])
        return point.a * point.b

    prep = di.prepare(f, np.ones(2))
    gc.collect()
    assert prep.gradient(np.array([2.0, 3.0])).tolist() == [3, 2]


def test_a_mapping_that_is_written_in_python_is_watched_by_the_keys_that_were_read():
    settings = collections.UserDict(scale=2.0, unused=1.0)
    prep = di.prepare(lambda x: settings["scale"] * x.sum(), X)
    settings["unused"] = 5.0
    assert prep.gradient(X).tolist() == [2, 2]
    settings["scale"] = 3.0
    with pytest.warns(UserWarning, match="settings.* has changed"):
        assert prep.gradient(X).tolist() == [3, 3]


def test_an_attribute_whose_descriptor_only_sees_assignments():
    class Resetting:
        def __set__(self, instance, value):
            vars(instance)["edges"] = value

    class Graph:
        edges = Resetting()

    graph = Graph()
    graph.edges = [(0, 1)]
    prep = di.prepare(lambda x, graph: sum(x[i] * x[j] for i, j in graph.edges), X, graph)
    graph.edges.append((1, 1))
    with pytest.warns(UserWarning, match="edges has changed"):
        assert prep.gradient(X, graph).tolist() == [2, 5]
