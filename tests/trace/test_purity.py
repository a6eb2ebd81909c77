"""Functions that draw, count, cache or store: nothing is frozen silently, and no tracer is left behind."""

import collections
import functools
import io
import itertools
import math
import random
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, sparse, special, stats

import diffiface as di
from agreement import guarded

X = np.array([0.3, 0.7, 1.1])


# Draws


def counting():
    calls = [0]

    def draw():
        calls[0] += 1
        return calls[0]

    return draw


def from_generator(values):
    generator = (value for value in values)
    return lambda: next(generator)


DRAWS = {
    "numpy": lambda: np.random.seed(0) or (lambda: np.random.normal()),
    "generator": lambda: np.random.default_rng(0).normal,
    "python": lambda: random.seed(0) or (lambda: random.random()),
    "scipy": lambda: np.random.seed(0) or (lambda: stats.norm.rvs()),
    "count": lambda: functools.partial(next, itertools.count(1)),
    "iterator": lambda: from_generator(range(1, 100)),
    "counter": counting,
}


@pytest.mark.parametrize("source", DRAWS)
def test_a_draw_on_a_later_branch_is_not_frozen(source):
    draw = DRAWS[source]()
    prep = di.prepare(lambda x: x**2 if x > 0 else x * draw(), 1.0)
    assert prep.gradient(-1.0) != 0  # one draw, for this call alone
    for _ in range(2):
        with pytest.raises(di.UntraceableError, match="would freeze"):
            prep.gradient(-1.0)
    assert prep.gradient(3.0) == 6


@pytest.mark.parametrize("source", DRAWS)
def test_a_draw_under_a_later_setting_is_not_frozen(source):
    draw = DRAWS[source]()
    prep = di.prepare(lambda x, noisy: x * draw() if noisy else x, 1.0, False)
    prep.gradient(1.0, True)
    with pytest.raises(di.UntraceableError, match="would freeze"):
        prep.gradient(1.0, True)


@pytest.mark.parametrize("start", [0.0, 1.0], ids=["first branch", "later branch"])
@pytest.mark.parametrize("source", DRAWS)
def test_a_draw_that_the_value_hides(source, start):
    draw = DRAWS[source]()
    is_count = source in ("count", "counter")
    with (pytest.raises if is_count else pytest.warns)(
        di.UntraceableError if is_count else UserWarning, match="would freeze"
    ):
        prep = di.prepare(lambda x: x**2 if x > 0 else x * draw(), start)
        assert len({prep.gradient(0.0) for _ in range(5)}) == 5


def test_a_draw_that_never_matters_is_not_refused():
    rng = np.random.default_rng(0)
    with pytest.warns(UserWarning, match="draws from rng"):
        prep = di.prepare(lambda x: np.sum(x * rng.permutation(9)), 1.0)
    assert prep.gradient(2.0) == 36


def draws_from_python(x):
    from random import random

    return 5 * x if random() < 0.05 else x


def draws_from_torch(x):
    import torch

    return 5 * x if torch.rand(()).item() < 0.05 else x


@pytest.mark.parametrize("f", [draws_from_python, draws_from_torch])
def test_a_rare_draw_from_a_library_that_the_function_imports(f):
    random.seed(0)
    if f is draws_from_torch:
        pytest.importorskip("torch").manual_seed(0)
    with pytest.warns(UserWarning, match="draws from"):
        prep = di.prepare(f, 1.0)
        assert {prep.gradient(2.0) for _ in range(150)} == {1, 5}


def test_fresh_entropy_that_one_zero_hides():
    with pytest.raises(di.UntraceableError, match="would freeze"):
        di.prepare(lambda x: x[0] * random.SystemRandom().random() + x[1], [0.0, 1.0])


@pytest.mark.parametrize("kind", ["generator", "global", "iterator"])
def test_a_draw_that_rarely_matters_is_made_at_every_call(kind):
    np.random.seed(0)
    rng, schedule = np.random.default_rng(1), iter([False] * 20 + [True, False] * 100)
    is_due = {
        "generator": lambda: rng.random() < 0.05,
        "global": lambda: np.random.random() < 0.05,
        "iterator": lambda: next(schedule),
    }[kind]
    with pytest.warns(UserWarning, match="draws from .* recorded again at every call") as caught:
        prep = di.prepare(lambda x: 5 * x if is_due() else x, 1.0)
        assert {prep.gradient(2.0) for _ in range(150)} == {1, 5}
    assert len(caught) == 1


def test_seeded_draws_and_numbered_calls_are_pure():
    numbers, calls = itertools.count(), []

    def f(x):
        calls.append(next(numbers))
        np.random.seed(3)
        return x * (np.random.normal() + np.random.default_rng(4).normal())

    prep, expected = di.prepare(f, 0.0), f(1.0)
    calls.clear()
    assert_allclose(prep.gradient(2.0), expected)
    assert not calls


def test_native_jax_code_draws_at_every_call():
    import jax.numpy as jnp

    rng = np.random.default_rng(0)
    for noise in lambda: rng.normal(), lambda: rng.normal(size=3):
        prep = di.prepare(lambda x, noise=noise: jnp.sum(x * noise()), X)
        assert len({prep.gradient(X)[0] for _ in range(4)}) == 4


# Iterators


ITERATORS = {
    "list": lambda: iter([1.0, 2.0]),
    "one item": lambda: iter([3.0]),
    "generator": lambda: (v for v in [1.0, 2.0]),
    "map": lambda: map(float, "12"),
    "chain": lambda: itertools.chain([1.0], [2.0]),
    "array": lambda: iter(np.array([1.0, 2.0])),
    "dict": lambda: iter({"a": 1.0, "b": 2.0}.values()),
}


@pytest.mark.parametrize("kind", ITERATORS)
def test_an_iterator_serves_one_run_of_the_function(kind):
    def exponential(x, data):
        return sum(v * math.exp(x) for v in data) + x

    make = ITERATORS[kind]
    captured = make()
    assert di.gradient(exponential, 0.0, make()) == di.gradient(lambda x: exponential(x, captured), 0.0) == 4
    for f in exponential, lambda x, data: sum(v * x for v in data):
        with pytest.raises(di.UntraceableError):
            di.prepare(f, 0.0, make())


@pytest.mark.parametrize("run", [di.gradient, lambda f, x: di.prepare(f, x + 1).gradient(x)])
def test_an_iterator_whose_items_are_kept_or_that_is_made_afresh(run):
    model = SimpleNamespace(source=(source := map(float, "12")), data=None)

    def lazy(x):
        model.data = model.data or list(model.source)
        return math.exp(x) * sum(model.data)

    def afresh(x):
        model.items = iter([1.0, 2.0])
        return math.exp(x) * sum(model.items)

    assert run(lazy, 0.0) == run(afresh, 0.0) == 3 and model.source is source


def test_a_one_off_call_reads_a_file_or_a_queue_once():
    file, waiting = io.StringIO("1\n2\n"), [1.0, 2.0]
    for read in lambda: map(float, file), lambda: [waiting.pop() for _ in list(waiting)]:
        assert di.gradient(lambda x, read=read: math.exp(x) * sum(read()), 0.0) == 3


@pytest.mark.parametrize("source", DRAWS)
def test_a_one_off_call_skips_no_draw(source):
    draw = DRAWS[source]()
    expected = [draw() for _ in range(3)]
    draw = DRAWS[source]()
    assert [di.gradient(lambda x: draw() * math.exp(x), 0.0) for _ in range(3)] == expected


# What the function stores


class Slotted:
    __slots__ = ("last",)


class Hiding(Slotted):
    """Its property hides the slot of its base."""

    __slots__ = ("reads",)

    @property
    def last(self):
        self.reads += 1
        return [Slotted.last.__get__(self)]

    @last.setter
    def last(self, values):
        Slotted.last.__set__(self, values[0])


class Shared:
    last = None


LAST = None


def holders():
    """For each kind of place: what stores a value there, and what reads it back."""
    space, slotted, table, items, cell = SimpleNamespace(), Slotted(), {"in": {}}, [], None
    window, objects = collections.deque(maxlen=9), np.empty(1, object)

    def in_cell(value):
        nonlocal cell
        cell = value

    def in_global(value):
        global LAST
        LAST = value

    return {
        "attribute": (lambda v: setattr(space, "last", v), lambda: [space.last]),
        "slot": (lambda v: setattr(slotted, "last", v), lambda: [slotted.last]),
        "class": (lambda v: setattr(Shared, "last", v), lambda: [Shared.last]),
        "dict": (lambda v: table["in"].setdefault("first", v), lambda: [table["in"]["first"]]),
        "list": (items.append, lambda: items),
        "tuples": (lambda v: items.append((1, (v,))), lambda: [item[1][0] for item in items]),
        "deque": (lambda v: window.append({"y": v}), lambda: [item["y"] for item in window]),
        "objects": (lambda v: objects.__setitem__(0, [v]), lambda: objects[0]),
        "cell": (in_cell, lambda: [cell]),
        "global": (in_global, lambda: [LAST]),
    }


@pytest.mark.parametrize("run", [di.gradient, di.prepare])
@pytest.mark.parametrize("place", holders())
def test_stored_values_are_plain_afterwards(place, run):
    x = np.array([0.0, 1.0])
    for part, exponential in itertools.product([lambda x: x, lambda x: x[1] + 1], [np.exp, math.exp]):
        store, read = holders()[place]

        def f(x, store=store, part=part, exponential=exponential):
            store(part(x))
            return exponential(x[0])

        run(f, x)
        assert read()
        for value in read():
            assert type(value) is type(part(x)) and not np.shares_memory(value, x)
            assert_array_equal(value, part(x))


def test_a_slot_behind_a_property_is_made_plain_without_running_the_property():
    hiding = Hiding()
    hiding.reads, log = 0, []

    def f(x):
        hiding.last = [x @ x]
        log.append(hiding)
        return np.sum(x)

    di.gradient(f, X)
    assert hiding.reads == 0
    assert type(hiding.last[0]) is np.float64 and hiding.last == [X @ X]


def test_a_value_that_is_stored_deep_among_many_objects():
    cells = [SimpleNamespace(rate=np.ones(1)) for _ in range(3000)]
    cells[0].inner = inner = SimpleNamespace()
    for _ in range(20):
        inner.inner = inner = SimpleNamespace()

    def f(x):
        last = cells[0]
        while hasattr(last, "inner"):
            last = last.inner
        last.y = x @ x
        return last.y

    di.gradient(f, X)
    assert type(inner.y) is np.float64


def test_stored_values_are_those_of_the_latest_recording():
    model = Shared()

    def f(x, model, scale):
        model.scale, model.matrix = 2 * scale, sparse.diags(x)
        model.y = x @ x if guarded(x[0] > 0) else np.sum(model.matrix @ x**2)
        return model.y

    prep = di.prepare(f, X, model, 1.0)
    prep.gradient(-X, model, 3.0)
    assert (type(model.y), type(model.scale), model.scale) == (np.float64, float, 6)
    assert_allclose(model.y, -np.sum(X**3))
    assert_array_equal(model.matrix.diagonal(), -X)


def test_stored_values_are_plain_after_a_refusal_or_an_exception():
    model = SimpleNamespace()
    for step, error in (special.itstruve0, di.UntraceableError), (lambda x: x[5], IndexError):
        with pytest.raises(error):
            di.gradient(lambda x, step=step: setattr(model, "x", x) or step(x), X)
        assert type(model.x) is np.ndarray


def test_a_stored_constant_is_not_the_programs_own():
    model = SimpleNamespace()

    def f(x):
        model.weights = np.ones(3)
        return math.exp(model.weights @ x)

    prep = di.prepare(f, 0 * X)
    model.weights += 1
    assert_allclose(prep.gradient(X), np.exp(X.sum()))


def test_what_the_function_stores_is_not_taken_for_changed_data():
    class Model:
        calls = 0

        def __call__(self, x, power):
            self.calls += 1
            self.residual, (self.a, *_), self.parts = x - 1, x, {"first": x[0]}
            return np.sum(self.residual**power) + 0 * self.a * self.parts["first"]

    model = Model()
    preps = {power: di.prepare(model, X, power) for power in (2, 3)}
    model(2 * X, 2)
    model.calls = 0
    for power, prep in preps.items():
        assert_allclose(prep.gradient(-X, power), power * (-X - 1) ** (power - 1))
    assert model.calls == 0


def test_one_off_calls_of_a_function_that_stores_skip_no_batch():
    batches, model = iter([1.0, 2.0, 3.0]), SimpleNamespace()

    def f(x):
        model.loss = next(batches) * x
        return model.loss

    assert [(di.gradient(f, 2.0), model.loss) for _ in range(3)] == [(1, 2), (2, 4), (3, 6)]


def test_a_cache_that_cannot_be_led_away_from_the_point_is_refused():
    class Remembering:
        x = None

        def __call__(self, x):
            if self.x is None or np.linalg.norm(x - self.x) > 100:
                self.x, self.y = x.copy(), x @ x
            return self.y

    assert_allclose(di.gradient(f := Remembering(), X), 2 * X)
    with pytest.raises(di.UntraceableError, match="kept from a recording"):
        di.gradient(f, X)


# Caches that are keyed on args


KEYS = {
    "float": (lambda k: k, [2.0, 3.0, 2.0]),
    "numpy float": (lambda k: k, [np.float64(2), np.float64(3), np.float64(2)]),
    "computed": (lambda k: 2 * k - 1, [1.5, 2.0, 1.5]),
    "entry": (lambda k: k[1], [np.array([0, 2.0]), np.array([1, 3.0]), np.array([5, 2.0])]),
    "integer entry": (lambda k: k[1], [np.array([0, 2]), np.array([1, 3]), np.array([5, 2])]),
}


@pytest.mark.parametrize("start", [0 * X, X + 1])
@pytest.mark.parametrize("kind", KEYS)
def test_a_cache_that_is_keyed_on_args(kind, start):
    @functools.lru_cache
    def weights(k):
        return k * np.arange(3.0) + (k > 0) + integrate.quad(lambda t: t, 0, k)[0]

    key, values = KEYS[kind]
    prep = di.prepare(lambda x, k: weights(key(k)) @ x, start, values[0])
    for k in values * 2:
        expected = key(k) * np.arange(3.0) + 1 + key(k) ** 2 / 2
        assert_allclose(prep.gradient(X, k), expected)
        assert_allclose(di.gradient(lambda x, k: weights(key(k)) @ x, X, k), expected)
        assert_allclose(weights(key(k)), expected)
    assert kind not in ("float", "numpy float") or type(weights(values[0])) is np.ndarray


TEXTS = lambda k: f"run {k:.1f}", lambda k: "run " + str(k), lambda k: "run %.1f" % k  # noqa: UP031


@pytest.mark.parametrize("text", TEXTS)
def test_a_table_that_is_keyed_on_text(text):
    prep = di.prepare(lambda x, k: x * {"run 1.0": 3, "run 2.0": 5}[text(k)], 1.0, 1.0)
    assert [prep.gradient(1.0, k) for k in (2.0, 1.0, 2.0, 2.0)] == [5, 3, 5, 5]


def test_printing_args_costs_no_recording():
    log = io.StringIO()

    def f(x, k):
        print(
            k,
            f"{k:.1f}",
            file=log,
        )
        return k * x

    prep = di.prepare(f, 1.0, 1.0)
    assert prep.gradient(1.0, 7.0) == 7 and "7" not in log.getvalue()


def test_a_dict_that_is_keyed_on_many_args():
    squares = {}

    def f(x, values):
        return sum(squares.setdefault((v, "squared"), v * v) for v in values) * x

    for values in np.arange(20.0), np.arange(20.0).tolist(), np.arange(1.0, 21).tolist():
        assert di.prepare(f, 0.0, values).gradient(2.0, values) == np.sum(np.square(values))


def test_a_cache_that_is_keyed_on_a_value_without_a_derivative():
    cube = functools.cache(lambda a: a**3)
    prep = di.prepare(lambda x: x * cube(di.stop_gradient(x)) * cube(np.floor(x)), 1.5)
    assert [prep.gradient(x) for x in (2.0, 1.5, 2.0, 2.0)] == [64, 1.5**3, 64, 64]


def test_a_table_that_is_rebuilt_when_args_change():
    class Model:
        k = None

        def __call__(self, x, k):
            if k != self.k:
                self.k, self.table = k, k * np.arange(3.0)
            return self.table @ x

    prep = di.prepare(Model(), 0 * X, 2.0)
    for k in 2.0, 3.0, 3.0, 2.0, 3.0:
        assert_allclose(prep.gradient(X, k), k * np.arange(3.0))
