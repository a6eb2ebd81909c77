"""A function that remembers its last point has the derivative of what it would compute."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import diffiface as di

X = np.array([0.3, 0.7, 1.1])


class Whole:
    x = None

    def is_known(self, x):
        return np.array_equal(x, self.x)

    def __call__(self, x):
        if self.x is None or not self.is_known(x):
            self.x, self.y = x.copy(), np.sum(np.sin(x))
        return self.y


class Close(Whole):
    def is_known(self, x):
        return np.allclose(x, self.x)


class ByDistance(Whole):
    def is_known(self, x):
        return np.linalg.norm(x - self.x) < 1e-10


class Coarse(Whole):
    def is_known(self, x):
        return np.allclose(x, self.x, atol=0.02)


class Part:
    first = None

    def __call__(self, x):
        if x[0] != self.first:
            self.first, self.sine = x[0], np.sin(x[0])
        return self.sine + np.sum(np.sin(x[1:]))


def in_a_dict():
    memory = {}

    def f(x):
        if "x" not in memory or (x != memory["x"]).any():
            memory.update(x=x.copy(), y=np.sum(np.sin(x)))
        return memory["y"]

    return f


KINDS = [Whole, Close, Coarse, ByDistance, Part, in_a_dict]


@pytest.mark.parametrize("kind", KINDS)
def test_a_cache_that_a_plain_call_has_filled(kind, backend):
    (f := kind())(X)
    prep = di.prepare(f, X, ops=["gradient", "hessian"], backend=backend)
    assert_allclose(prep.gradient(X), np.cos(X), rtol=1e-14)
    assert_allclose(prep.hessian(X), np.diag(-np.sin(X)), rtol=1e-14)
    assert_allclose(prep.gradient(2 * X), np.cos(2 * X), rtol=1e-14)


@pytest.mark.parametrize("kind", KINDS)
def test_one_off_calls_at_one_point(kind):
    f = kind()
    for _ in range(3):
        assert_allclose(di.gradient(f, X), np.cos(X), rtol=1e-14)
    assert f(X) == np.sum(np.sin(X))


@pytest.mark.parametrize("kind", KINDS)
def test_plain_calls_between_prepared_ones(kind):
    (f := kind())(X)
    prep = di.prepare(f, X)
    for x in X + np.linspace(0, 1, 12)[:, None]:
        f(x)
        assert_allclose(prep.gradient(x), np.cos(x), rtol=1e-14)


def test_the_cache_is_left_at_the_point():
    (f := Whole())(X)
    di.gradient(f, X)
    assert_array_equal(f.x, X)
    assert type(f.y) is np.float64


@pytest.mark.parametrize("key", [lambda x: tuple(np.round(x, 10)), str], ids=["rounded", "text"])
def test_a_cache_that_keeps_every_point_is_refused(key):
    memory = {}

    def f(x):
        if key(x) not in memory:
            memory[key(x)] = np.sum(np.sin(x))
        return memory[key(x)]

    f(X)
    with pytest.raises(di.UntraceableError, match="finds its result for this x in memory"):
        di.gradient(f, X)
    assert len(memory) == 1
