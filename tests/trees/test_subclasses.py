"""Subclasses of dict, list and tuple keep their meaning, and the caller's objects are left as they were."""

import enum
import functools
import math
import pickle
import time
from collections import Counter, OrderedDict, defaultdict, namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import OptimizeResult
from sortedcontainers import SortedDict

import diffiface as di

X = np.array([0.3, 0.7, 1.1])


class OwnNamespace(dict):
    def __init__(self, **fields):
        super().__init__(**fields)
        self.__dict__ = self


class Forwarding(dict):
    __getattr__ = dict.__getitem__
    __setattr__ = dict.__setitem__


class Lenient(dict):
    __getattr__ = dict.get


class Mirrored(dict):
    def __init__(self, **fields):
        super().__init__(**fields)
        vars(self).update(fields)


class Frozen(dict):
    def __init__(self, a, b):
        super().__init__(a=a, b=b)
        self.name = "frozen"

    def __setitem__(self, *args):
        raise TypeError("read-only")

    clear = __setitem__


class Logarithms(dict):
    """Stores logarithms, and shows their exponentials."""

    def __getitem__(self, key):
        return np.exp(super().__getitem__(key))

    def __setitem__(self, key, value):
        super().__setitem__(key, np.log(value))


class WithProduct(dict):
    def __init__(self, **fields):
        super().__init__(**fields)
        self.changed = []
        self["a"] = self["a"]

    def __setitem__(self, key, value):
        assert value > 0
        super().__setitem__(key, value)
        self.product = self["a"] * self["b"]
        self.changed.append(key)


class Slotted(dict):
    __slots__ = ("power",)

    def __init__(self, **fields):
        super().__init__(**fields)
        self.power = 2


class FromOne(list):
    def __getitem__(self, k):
        return super().__getitem__(k - 1)


class Pair(tuple):
    def __new__(cls, a, b):
        return super().__new__(cls, (a, b))

    def term(self):
        return self[0] * self[1] ** 2


class Labelled(namedtuple("Labelled", "a b")):
    def __init__(self, a, b):
        self.power = 2


def by_attribute(p):
    return p.a * p.b**2


def by_key(p):
    return p["a"] * p["b"] ** 2


#: For each kind: how to make one that stores a and b, and how to compute a * b**2 from it.
KINDS = {
    "own namespace": (OwnNamespace, by_attribute),
    "forwarding": (Forwarding, by_attribute),
    "lenient": (Lenient, by_attribute),
    "mirrored": (Mirrored, by_attribute),
    "result": (OptimizeResult, by_attribute),
    "frozen": (Frozen, by_key),
    "counter": (Counter, lambda p: by_key(p) + p["absent"]),
    "default": (lambda **f: defaultdict(float, f), lambda p: by_key(p) + p["absent"]),
    "sorted": (SortedDict, lambda p: p.setdefault("c", 1) * p.peekitem(0)[1] * p["b"] ** 2),
    "transforming": (Logarithms, lambda p: np.log(p["a"]) * np.log(p["b"]) ** 2),
    "derived": (WithProduct, lambda p: p.product * p["b"]),
    "slots": (Slotted, lambda p: p["a"] * p["b"] ** p.power),
    "list": (lambda a, b: FromOne([a, b]), lambda p: p[1] * p[2] ** 2),
    "tuple": (Pair, Pair.term),
    "named tuple": (Labelled, lambda p: p.a * p.b**p.power),
}


def stored(value):
    return list(dict.values(value) if isinstance(value, dict) else value)


@pytest.mark.parametrize("backend", ["tape", "finite"])
@pytest.mark.parametrize("kind", KINDS)
def test_as_x(kind, backend):
    make, f = KINDS[kind]
    start, x = make(a=1.5, b=0.5), make(a=2.5, b=-3.0 if kind != "derived" else 3.0)
    a, b = stored(x)
    prep = di.prepare(f, start, backend=backend)
    for y, g in prep.value_and_gradient(x), di.value_and_gradient(f, x, backend=backend):
        assert type(g) is type(x)
        assert_allclose([y, *stored(g)], [a * b**2, b**2, 2 * a * b], rtol=1e-8)
    assert (stored(start), stored(x)) == ([1.5, 0.5], [a, b])
    assert_allclose([f(start), f(x)], [1.5 * 0.25, a * b**2])


@pytest.mark.parametrize("kind", KINDS)
def test_in_args(kind):
    make, f = KINDS[kind]
    prep = di.prepare(lambda x, p: x * f(p), 1.0, make(a=1.5, b=0.5))
    given = make(a=2.5, b=3.0)
    assert_allclose(prep.gradient(1.0, given), 22.5)
    assert stored(given) == [2.5, 3.0]


@pytest.mark.parametrize("kind", KINDS)
def test_as_a_result_and_through_ravel(kind):
    make, f = KINDS[kind]
    flat, unravel = di.ravel(make(a=1.5, b=0.5))
    assert_allclose(f(unravel(2 * flat)), 3.0)
    prep = di.prepare(lambda x: (x, make(a=2 * x, b=3 * x)), 1.0, has_aux=True)
    assert_allclose(f(prep.value(2.0)[1]), 4 * 36)


def test_what_follows_from_the_items_costs_no_recording():
    calls = []
    prep = di.prepare(lambda p: calls.append(1) or p.product, x := WithProduct(a=1.5, b=0.5))
    calls.clear()
    assert prep.gradient(WithProduct(a=2.0, b=3.0)) == {"a": 3, "b": 2}
    assert not calls and x.changed == ["a"]


@pytest.mark.parametrize("base", [dict, list])
def test_an_attribute_is_a_setting_that_may_change(base):
    x = type("Scaled", (base,), {})({0: 1.5} if base is dict else [1.5])
    x.scale, x.weights = 2.0, np.ones(2)
    prep = di.prepare(lambda p: p.scale * p.weights.sum() * p[0], x)
    x.scale = 3.0
    assert prep.gradient(x)[0] == prep.gradient(x)[0] == 6
    x.weights[:] = 2
    with pytest.warns(UserWarning, match=r"x\.weights has changed"):
        assert prep.gradient(x)[0] == 12


def test_an_array_that_is_both_an_item_and_an_attribute():
    class Layer(list):
        def __init__(self, weights):
            super().__init__([weights])
            self.weights = weights

    assert_allclose(di.prepare(lambda p: p.weights @ p[0], Layer(X + 1)).gradient(Layer(X)).weights, 2 * X)


def test_an_attribute_whose_derivative_would_be_lost_is_refused():
    class Point(tuple):
        def __init__(self, items):
            self.u, self.v = items

    @dataclass
    class Hybrid(dict):
        rate: float = 1.0

    class Normed(list):
        def __init__(self, *items):
            super().__init__(items)
            self.norm = np.hypot(*items)

    class Rates(dict):
        def __init__(self, **items):
            super().__init__(items)
            self.total = items["a"] + 1

    cases = (Point([1.0, 2.0]), "u"), (Hybrid(), "rate"), (Normed(3.0, 4.0), "norm"), (Rates(a=1.0), "total")
    for x, name in cases:
        with pytest.raises(di.InputError, match=rf"x\.{name} is an attribute"):
            di.gradient(lambda p, name=name: getattr(p, name), x)


def test_a_cached_property_is_computed_again():
    class Box(namedtuple("Box", "a b")):
        @functools.cached_property
        def area(self):
            return self.a * self.b

    box = Box(2.0, 3.0)
    assert box.area == 6 and di.gradient(lambda p: p.area, box) == (3, 2)


def test_the_order_of_an_ordered_dict():
    x = OrderedDict(a=2.0, b=3.0)
    x.move_to_end("a")
    g = di.gradient(lambda p: math.prod(v**k for k, v in enumerate(p.values(), 1)), x)
    assert list(g.items()) == [("b", 4), ("a", 12)]


@pytest.mark.parametrize("format", ["dok", "lil", "coo", "csr", "csc", "dia", "bsr"])
@pytest.mark.parametrize("kind", [sparse.coo_array, sparse.coo_matrix])
def test_a_sparse_matrix_in_args_survives(kind, format):
    dense = np.diag([1.0, 2.0, 3.0])
    matrix = kind(dense).asformat(format)
    assert_allclose(di.prepare(lambda x, m: np.sum(m @ x), X + 1, matrix).gradient(X, matrix), [1, 2, 3])
    assert_array_equal(matrix.toarray(), dense)


def test_a_change_in_a_sparse_dict_matrix_is_noticed():
    matrix = sparse.dok_array(np.eye(3))
    prep = di.prepare(lambda x, m: np.sum(m @ x), X, matrix)
    matrix[1, 1] = 5
    with pytest.warns(UserWarning, match="has changed"):
        assert_allclose(prep.gradient(X, matrix), [1, 5, 1])


def test_objects_that_cannot_be_rebuilt_are_passed_as_they_are():
    class Planet(tuple, enum.Enum):
        EARTH = (9.8,)

    now = time.gmtime(0)

    def f(x, planet, when):
        assert planet is Planet.EARTH and when is now
        return x * planet[0]

    assert di.gradient(f, 1.0, Planet.EARTH, now) == 9.8


def test_a_preparation_with_a_subclass_pickles():
    prep = pickle.loads(pickle.dumps(di.prepare(by_attribute, Mirrored(a=1.0, b=1.0))))
    assert prep.gradient(Mirrored(a=2.0, b=3.0)).b == 12
