"""The user's code where something without hooks calls it: a solver, a thread, a cache or Python itself."""

import ast
import collections
import contextlib
import functools
import heapq
import itertools
import logging
import math
import operator
import pickle
import queue
import random
import re
import typing
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.integrate import odeint, quad
from scipy.optimize import brentq, minimize

import diffiface as di
from agreement import FIRST, agrees, assert_right, is_compiled

# Following


def buffer_of(x):
    y = np.zeros(len(x))
    y[:] = x
    return y


def in_threads(x):
    y = buffer_of(x)
    with ThreadPoolExecutor(2) as pool:
        return [*pool.map(lambda k: math.sin(y[k]), range(3)), *pool.map(math.exp, x)]


def dynamic_programme(x):
    y = buffer_of(x)

    @functools.cache
    def term(n):
        return math.cos(y[0]) if n < 2 else math.sin(term(n - 1)) * y[1] + 0.5 * term(n - 2)

    return term(60)


class Box(typing.Generic[typing.AnyStr]):
    def __init__(self, value):
        self.value = math.sin(value)

    def scaled(self, by):
        return math.exp(self.value) * by

    @property
    def root(self):
        return math.sqrt(self.value**2 + 1)

    def __repr__(self):
        return f"Box({math.degrees(self.value):.1f})"

    def __mul__(self, other):
        return math.cos(self.value * other)

    def exp(self):
        return math.exp(self.value)


class Stop(Exception):
    def __init__(self, value):
        self.value = float(value) ** 2


def through_an_exception(x):
    try:
        raise Stop(x[0])
    except Stop as stop:
        return stop.value


def in_a_class_body(x):
    class Constants:
        k = math.sin(x[0])

    return Constants.k * x[1]


class Sines(collections.UserDict):
    def __getitem__(self, key):
        return math.sin(self.data[key])


class Filling(dict):
    def __missing__(self, key):
        return math.exp(self["base"])


class Calculator(ast.NodeVisitor):
    def __init__(self, x):
        self.x = x

    def visit_Name(self, node):
        return math.sin(self.x[int(node.id[1:])])

    def visit_BinOp(self, node):
        return self.visit(node.left) * self.visit(node.right)


def at_the_exit(x):
    found = []
    with contextlib.ExitStack() as stack:
        stack.callback(lambda: found.append(math.sin(x[0])))
    return found


def records(x):
    table = np.zeros(3, [("a", float), ("b", float), ("n", int)])
    table["a"], table["n"] = x[:3], 2
    table[1]["b"] = x[3]
    return [max(0.0, row["a"] - 0.1) * row["n"] + row[1] for row in table] + [a * b for a, b, _ in table]


USES = {
    "threads": in_threads,
    "cache": dynamic_programme,
    "generic class": lambda x: Box[str](x[0]).value,
    "exception": through_an_exception,
    "class body": in_a_class_body,
    "printing": lambda x: (print(Box(x[0]), f"{Box(x[1])}"), x)[1],
    "keywords from a mapping": lambda x: (lambda a: a)(**Sines(a=x[0])) + dict(Sines(a=x[1]))["a"],
    "missing key": lambda x: Filling(base=x[0])["k"] * collections.defaultdict(lambda: math.sin(x[1]))["k"],
    "visitor": lambda x: Calculator(x).visit(ast.parse("x0 * x2", mode="eval").body),
    "getters": lambda x: [
        operator.attrgetter("root")(Box(x[0])),
        operator.methodcaller("scaled", by=x[1])(Box(x[2])),
    ],
    "comparison": lambda x: sorted(x, key=functools.cmp_to_key(lambda a, b: math.cos(a) - math.cos(b))),
    "smallest": lambda x: heapq.nsmallest(2, x, key=lambda v: math.cos(v)),
    "groups": lambda x: [sum(group) for _, group in itertools.groupby(x, lambda v: math.exp(v) > 2)],
    "seeded draw": lambda x: random.Random(1).lognormvariate(x[0], x[1]),
    "exit stack": at_the_exit,
    "array of objects": lambda x: [*(np.array([Box(x[0]), Box(x[1])]) * 2.0), *np.exp(np.array([Box(x[2])]))],
    "records": records,
}


@pytest.mark.parametrize("name", USES)
def test_use(name):
    agrees(lambda x: np.array(USES[name](x)))


def test_a_cache_keeps_no_traced_value():
    state = {}

    @functools.cache
    def energy():
        return np.sum(state["x"] ** 2)

    def f(x):
        state["x"] = x
        energy.cache_clear()
        return energy() + energy()

    assert_allclose(di.gradient(f, FIRST), 4 * FIRST)
    assert type(energy()) is np.float64


class Cached:
    def __init__(self):
        self.p, self.rng = np.ones(len(FIRST)), np.random.default_rng(0)

    @functools.cache  # noqa: B019
    def start(self):
        return self.p.copy()

    @functools.lru_cache(4)  # noqa: B019
    def draws(self, *, size):
        return self.rng.normal(size=size)

    @functools.cache  # noqa: B019
    def scratch(self):
        return np.zeros(len(FIRST))

    def moved(self, x):
        self.p = x
        return x - self.start()

    def noisy(self, x):
        self.p = x
        self.scratch()[:] = x**2
        return self.scratch() * self.draws(size=len(x))


def test_what_a_cache_holds_already_is_used():
    model = Cached()
    model.start()
    agrees(model.moved, plain=lambda x: x - 1)


def test_a_cached_result_that_needs_nothing_traced_is_made_once():
    agrees(Cached().noisy, plain=lambda x: x**2 * np.random.default_rng(0).normal(size=len(x)))


def test_a_cache_that_would_carry_x_to_the_next_call_is_refused():
    with pytest.raises(di.UntraceableError, match=r"Cached.start.cache_clear\(\)"):
        di.prepare(lambda x, model=Cached(): model.moved(x).sum(), FIRST)  # noqa: B008
    agrees(lambda x, model=Cached(): Cached.start.cache_clear() or model.moved(x) + x)  # noqa: B008


def test_a_recursion_on_a_traced_number_is_remembered():
    @functools.cache
    def chebyshev(n, z):
        return z**n if n < 2 else 2 * z * chebyshev(n - 1, z) - chebyshev(n - 2, z)

    assert_allclose(di.prepare(lambda t: chebyshev(60, math.cos(t)), 0.5).gradient(0.3), -60 * math.sin(18))


def test_code_that_only_keeps_a_function_keeps_that_very_one():
    jobs = queue.Queue()
    di.gradient(lambda x: jobs.put(buffer_of) or x.sum(), FIRST)
    assert jobs.get() is buffer_of
    agrees(lambda x: pickle.loads(pickle.dumps(buffer_of))(x))


@dataclass(order=True)
class Event:
    time: float
    state: np.ndarray


class Node:
    def __init__(self, rank, x):
        self.rank, self.state = rank, buffer_of(x)

    def __lt__(self, other):
        return self.rank < other.rank


def with_containers(x):
    nodes, heap, events = [Node(k, k * x) for k in (2, 1, 3)], [], []
    for node in nodes:
        heapq.heappush(heap, node)
        heapq.heappush(events, Event(-node.rank, node.state))
    seen = {nodes[0]}.union(dict.fromkeys(nodes[1:2]))
    return heapq.heappop(heap).state * events[0].state * nodes.index(nodes[2]) + (nodes[0] in seen)


def test_containers_of_objects_with_workspaces_are_compiled():
    agrees(with_containers)
    assert is_compiled(with_containers)


def test_a_comparison_that_reads_a_workspace_gives_no_wrong_number():
    class Least(Node):
        def __lt__(self, other):
            return self.state[0] < other.state[0]

    def f(x):
        heap = [Least(0, x[:1])]
        heapq.heappush(heap, Least(1, x[1:]))
        return heap[0].state[0]

    prep = di.prepare(f, np.array([1.0, 2.0]))
    with pytest.raises(di.UntraceableError, match="code that cannot be followed"):
        prep.gradient(np.array([2.0, 1.0]))


def test_compiled_code_may_reorder_a_list_of_values_from_args():
    def f(x, a, b):
        heap, deck = [a], [a, b, 2 * b]
        heapq.heappush(heap, b)
        np.random.default_rng(3).shuffle(deck)
        return x * heap[0] * deck[0]

    assert di.gradient(f, 1.0, 5.0, 3.0) == f(1.0, 5.0, 3.0) != 25


def test_a_comparison_with_none():
    event = Event(1.0, None)
    agrees(lambda x: x * (event in (None, "auto")) + x**2 * (None != event))  # noqa: E711, SIM300


def test_a_log_shows_the_values_in_a_workspace(capsys):
    log = logging.Logger("fit")
    log.addHandler(logging.StreamHandler())
    di.gradient(lambda x: log.warning("%s", Event(0.0, buffer_of(x))) or x.sum(), np.array([1.5]))
    assert "1.5" in capsys.readouterr().err.splitlines()[0]


# A decision on a shadow's NaN would agree with the plain call where it is prepared, and only there.


def test_a_solver_whose_callback_reads_a_workspace():
    work = np.zeros(1)

    def f(x):
        work[:] = x
        return odeint(lambda y, t: max(0.0, work[0] - 1.5) - y, 1.0, [0, 1])[-1, 0] + x[0] ** 2

    assert np.allclose(di.prepare(f, np.ones(1)).gradient(np.full(1, 2.0)), 5 - np.exp(-1))


def test_another_way_to_a_workspace_gives_no_wrong_number():
    work = np.zeros(1)
    view = memoryview(work)

    def f(x):
        work[:] = x
        return x[0] ** 2 + max(0.0, view[0] - 1.5)

    prep = di.prepare(f, np.ones(1))
    with pytest.raises(di.UntraceableError):
        prep.gradient(np.array([2.0]))


def test_a_match_on_an_object_with_a_workspace_is_compiled():
    @dataclass
    class Layer:
        work: np.ndarray

    runs = []

    def f(x):
        runs.append(1)
        match Layer(buffer_of(x)):
            case Layer(work):
                return work @ work

    prep = di.prepare(f, FIRST)
    assert_allclose(prep.gradient(2 * FIRST), 4 * FIRST)
    assert len(runs) == 2


# Watching


class Model:
    def __init__(self):
        self.k = 1.0

    def density(self, r):
        return self.k * r

    def __mul__(self, other):
        return self.k * other


def cached_inside(model):
    @functools.cache
    def term(n):
        return model.k * n

    return term(2)


def in_a_thread(model):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(model.density, 2.0).result()


def in_a_constraint(model):
    bound = {"type": "ineq", "fun": lambda v: v[0] - model.k}
    return minimize(np.sum, [5.0], method="SLSQP", constraints=[bound]).fun


READS = {
    "method": lambda model: quad(model.density, 0, 1)[0],
    "lambda": lambda model: brentq(lambda r: r - model.k, 0, 9),
    "nested in an option": in_a_constraint,
    "thread": in_a_thread,
    "cache": cached_inside,
    "derivative": lambda model: di.gradient(lambda q: model.k * q * q, 1.0),
    "step": lambda model: di.differentiate_with(lambda v: model.k * v, "finite")(0.5),
    "substitution": lambda model: float(re.sub("k", lambda _: str(model.k), "k")),
    "factory": lambda model: collections.defaultdict(lambda: model.k)["new"],
    "format": lambda model: {"1.0": 1.0, "3.0": 2.0}["{0.k}".format(model)],  # noqa: UP030, UP032
    "array of objects": lambda model: (np.array([model]) * 2.0)[0],
}


@pytest.mark.parametrize("through_args", [False, True])
@pytest.mark.parametrize("name", READS)
def test_what_a_callback_reads_is_watched(name, through_args):
    model = Model()
    args = [model] * through_args

    def f(x, *given):
        return READS[name](given[0] if given else model) * (x @ x)

    prep = di.prepare(f, FIRST, *args)
    model.k = 3.0
    with pytest.warns(UserWarning, match="has changed"):
        value = prep.value(FIRST, *args)
    assert_allclose(value, f(FIRST, *args))


def changes(f, change):
    prep = di.prepare(f, FIRST)
    change()
    with pytest.warns(UserWarning, match="has changed"):
        assert_right(prep.value_and_gradient, f, FIRST)


def test_closure_variables_of_one_name_are_told_apart():
    def parameter(value):
        def put(new):
            nonlocal value
            value = new

        return lambda: value, put

    (first, put_first), (second, put_second) = parameter(1.0), parameter(2.0)
    changes(lambda x: put_first(x[0]) or first() * second(), lambda: put_second(3.0))


def test_a_mapping_as_the_variables_of_a_formula():
    names = collections.UserDict(a=2.0)
    changes(lambda x: eval("a * a", {}, names) * x[0], lambda: names.update(a=3.0))
    changes(lambda x: (lambda copy: copy.update(names) or copy["a"])({}) * x[0], lambda: names.update(a=4.0))


def test_a_weak_reference_a_view_of_a_dict_and_a_keyword_default():
    model, table = Model(), {"a": 1.0}
    parent, values = weakref.ref(model), table.values()
    changes(lambda x: parent().k * x[0], lambda: setattr(model, "k", 2.0))
    changes(lambda x: sum(values) * x[0], lambda: table.update(a=2.0))

    def f(x, *, k=1.0):
        return k * x[0]

    changes(f, lambda: f.__kwdefaults__.update(k=2.0))


def test_an_attribute_that_a_view_inherits():
    class Scaled(np.ndarray):
        def __array_finalize__(self, other):
            self.unit = getattr(other, "unit", 1.0)

    data = np.ones(3).view(Scaled)
    changes(lambda x: data[1:].unit * x[0], lambda: setattr(data, "unit", 3.0))


@pytest.mark.parametrize("through_args", [False, True])
def test_a_new_entry_in_a_librarys_private_dict(through_args):
    matrix = sparse.dok_array((2, 2))
    matrix[0, 1] = 2.0
    args, x = [matrix] * through_args, np.array([1.0, 3.0])
    prep = di.prepare(lambda x, given=matrix: x @ (given.tocsr() @ x), x, *args)
    matrix[1, 1] = 4.0
    with pytest.warns(UserWarning, match="has changed"):
        assert prep.value(x, *args) == 42
