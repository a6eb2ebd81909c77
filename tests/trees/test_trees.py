"""What x may be, and what its gradient looks like."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

import diffiface as di

A, B = np.array([1.0, 2.0]), np.array([3.0, -4.0])


@dataclass
class Layer:
    weights: np.ndarray
    bias: float
    activation: Callable = np.square
    repeats: int = 1
    enabled: bool = True

    def __call__(self, v):
        return self.repeats * self.activation(self.weights @ v + self.bias)


@dataclass(frozen=True, slots=True, kw_only=True)
class Width:
    value: float
    unit: str = field(default="m", init=False)

    def __post_init__(self):
        if self.value <= 0:
            raise ValueError("must be positive")


class Point(NamedTuple):
    u: float
    v: float


@pytest.mark.parametrize("x", [3.0, 3, np.float64(3), np.int32(3), np.array(3.0), np.array(3)], ids=repr)
def test_one_number(backend, x):
    g = di.prepare(lambda x: 1 / x + x**2, 1.0, backend=backend).gradient(x)
    assert type(g) is np.float64
    assert_allclose(g, 6 - 1 / 9, rtol=1e-15)


@pytest.mark.parametrize("x", [[1.0, 2.0], (1, 2), [1, 2.0], np.array([1, 2]), np.uint8([1, 2])], ids=repr)
def test_a_list_of_numbers_and_an_integer_array_are_float64_arrays(backend, x):
    def f(x):
        return (x**-1).sum()

    for g in di.gradient(f, x, backend=backend), di.prepare(f, B, backend=backend).gradient(x):
        assert_array_equal(g, np.array([-1, -0.25]), strict=True)


def test_a_dataclass_with_settings(backend):
    prep = di.prepare(lambda layer: layer(B), Layer(B, 0.0), backend=backend)
    assert_equal(vars(g := prep.gradient(Layer(A, 1.0))), vars(Layer(-8 * B, -8.0, None, None, None)))
    assert type(g) is Layer
    assert prep.gradient(Layer(A, 1.0, repeats=2)).bias == -16
    assert_allclose(prep.gradient(Layer(A, 1.0, np.sin)).weights, np.cos(-4) * B)


def test_a_gradient_need_not_pass_the_checks_of_its_dataclass(backend):
    g = di.prepare(lambda w: -(w.value**2), Width(value=1.0), backend=backend).gradient(Width(value=2.0))
    assert (type(g), g.value, g.unit) == (Width, -4, None)


def test_a_nest_of_everything(backend):
    def make(s):
        return {"z": [Point(s, 2 * s), (s * A, "label", None)], 7: Layer(s * B, s), "empty": ((), [], {})}

    def f(x):
        point, (a, label, _) = x["z"]
        return point.u * point.v + len(label) * a @ x[7].weights

    g = di.prepare(f, make(5.0), backend=backend).gradient(make(1.0))
    assert list(g) == ["z", 7, "empty"]
    assert [type(part) for part in (g["z"], *g["z"])] == [list, Point, tuple]
    assert_equal(g["z"], [(2, 1), (5 * B, None, None)])
    assert_equal((g[7].weights, g[7].bias, g["empty"]), (5 * A, 0, ((), [], {})))


@pytest.mark.parametrize("kind", [dict, OrderedDict, lambda **items: defaultdict(list, items)])
def test_keys_in_another_order_still_mean_the_same(backend, kind):
    prep = di.prepare(lambda x: x["a"] * x["b"] ** 2, kind(a=1.0, b=1.0), backend=backend)
    for _ in range(3):
        g = prep.gradient(kind(b=3.0, a=2.0))
        assert type(g) is type(kind()) and g == {"a": 9, "b": 12}


def test_one_array_in_two_places_is_two_variables(backend):
    g = di.prepare(lambda x: x[0] @ x[1] ** 2, (A, A), backend=backend).gradient((B, B))
    assert_equal(g, (B**2, 2 * B**2))


def test_equal_gradients_do_not_share_memory(backend):
    a, b = di.prepare(lambda x: np.sum((x[0] + x[1]) ** 2), (A, B), backend=backend).gradient((A, B))
    assert_equal((a, b), (2 * (A + B),) * 2)
    assert not np.shares_memory(a, b)


def test_each_leaf_keeps_its_dtype(backend):
    x = {"single": A.astype(np.float32), "double": B, "scalar": np.float32(2), "mask": A > 1}

    def f(x):
        return x["scalar"] * np.sum(x["single"] * x["double"] * x["mask"])

    g = di.prepare(f, x, backend=backend).gradient(x)
    assert_array_equal(g["single"], np.float32([0, -8]), strict=True)
    assert_array_equal(g["double"], np.float64([0, 4]), strict=True)
    assert type(g["scalar"]) is np.float32 and g["mask"] is None


def test_a_gradient_serves_as_out(backend):
    prep = di.prepare(lambda layer: layer(B), Layer(B, 0.0), backend=backend)
    out = prep.gradient(Layer(B, 0.0))
    g = prep.gradient(Layer(A, 1.0), out=out)
    assert g.weights is out.weights
    assert_equal((g.weights, g.bias), (-8 * B, -8))


def test_out_may_be_x_with_its_leaves_exchanged(backend):
    a, b = A.copy(), B.copy()
    di.prepare(lambda x: x[0] @ x[1] ** 2, (a, b), backend=backend).gradient((a, b), out=(b, a))
    assert_equal((b, a), (B**2, 2 * A * B))


def test_the_function_cannot_change_the_callers_containers(backend):
    def f(x, log):
        x["a"] = x.pop("b") * x["a"]
        log.append(1)
        return x["a"]

    x, log = {"a": 2.0, "b": 3.0}, []
    assert di.prepare(f, x, log, backend=backend).gradient(x, log) == {"a": 3, "b": 2}
    assert (x, log) == ({"a": 2, "b": 3}, [])


def test_a_dataclass_in_args_and_in_aux(backend):
    def f(v, layer):
        return layer(v), Layer(2 * v, layer.bias + 1)

    prep = di.prepare(f, A, Layer(B, 0.0), backend=backend, has_aux=True)
    (_, aux), g = prep.value_and_gradient(B, Layer(A, 1.0))
    assert_equal((g, vars(aux)), (-8 * A, vars(Layer(2 * B, 2.0))))


@pytest.mark.parametrize(
    ("other", "named"),
    [
        ({"layer": Layer(np.ones(3), 0.0)}, r"x\['layer'\].weights .*\(3,\).*\(2,\)"),
        ({"layer": Layer(A.astype("f"), 0.0)}, r"weights .*float32.*float64"),
        ({"layer": Layer(A, None)}, r"\.bias"),
        ({"layer": Layer(A, 0.0, repeats=1.5)}, r"\.repeats"),
        ({"layer": Point(1.0, 2.0)}, r"Point.*Layer"),
        ({"layer": Layer(A, 0.0), "more": 1.0}, r"more"),
        ([Layer(A, 0.0)], r"list.*dict"),
    ],
)
def test_a_mismatch_names_the_leaf_and_both_forms(other, named):
    prep = di.prepare(lambda x: x["layer"](B), {"layer": Layer(A, 0.0)})
    with pytest.raises(di.PrepMismatchError, match=named):
        prep.gradient(other)
    assert prep.gradient({"layer": Layer(A, 1.0)})["layer"].bias == -8
