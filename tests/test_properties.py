"""Random programs with views, assignment and broadcasting agree with NumPy and with finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import checker
import diffiface as di
from random_programs import Builder, random_key, random_problem

SEEDS = {
    "tape": range(15),
    "uncompiled": range(60),
    "jax": range(3),
    "torch": range(20),
    "autograd": range(20),
}


class Writer(Builder):
    """A write returns its target, and every view of that among the earlier arrays changes with it."""

    def writable(self, a):
        return a if a.flags.writeable else a.copy()

    def source(self, shape):
        found = self.partner(shape)
        return found if self.pick.random() < 0.5 else np.sin(found)

    def buffer(self, a):
        return self.pick.choice([np.zeros, np.ones])(a.shape, order=self.pick.choice("CF"))

    def alias(self, a):
        wide = np.broadcast_to(a, (2, *a.shape))
        return self.pick.choice([a.T, a.ravel(), a[None], a[::-1], np.asarray(a), np.array(a), wide])

    def assign(self, a):
        a, key = self.writable(a), random_key(self.pick, a.shape)
        a[key] = self.source(a[key].shape)
        return a

    def shift(self, a):
        a = self.writable(a)
        a[1:] = a[:-1] if self.pick.random() < 0.5 else a[:0:-1]
        return a

    def update(self, a):
        a, key = self.writable(a), random_key(self.pick, a.shape)
        if self.pick.random() < 0.5:
            a[key] += self.source(a[key].shape)
        else:
            a[key] *= np.tanh(self.source(a[key].shape))
        return a

    def masked(self, a):
        a = self.writable(a)
        mask = self.pick.choice([a, self.data(a.shape)]) > 0.1234
        a[mask] = np.cos(a[mask]) if self.pick.random() < 0.5 else self.any().mean()
        return a

    def scatter(self, a):
        a = self.writable(a)
        rows = self.rng.integers(-len(a), len(a), self.pick.choice([1, 3, 8]))
        if self.pick.random() < 0.3:
            rows = (rows + np.argmax(self.arrays[0] + self.data(self.arrays[0].shape))) % len(a)
        if self.pick.random() < 0.5:
            a[rows] = np.sin(self.source((len(rows), *a.shape[1:])))
        else:
            np.add.at(a, rows, np.sin(self.source((len(rows), *a.shape[1:]))))
        return a

    def out(self, a):
        where = self.pick.choice([True, self.data(a.shape[-1:]) > 0])
        return np.subtract(self.source(a.shape), np.tanh(a), out=self.writable(a), where=where)

    def entries(self, a):
        a = self.writable(a)
        for k in range(1, min(len(a), 6)):
            a[k] = np.sin(a[k - 1]) * a[k] + self.arrays[0].flat[0]
        return a

    def moves(self):
        views = [self.view, self.view, self.alias, self.alias, self.regroup]
        writes = [self.assign, self.assign, self.update, self.shift, self.masked, self.scatter, self.out]
        return [self.unary, self.binary, self.outer], [
            *views,
            *writes,
            self.entries,
            self.buffer,
            self.reduce,
        ]

    def run(self, length):
        super().run(2 * length)
        return sum(np.mean(np.sin(a) * self.data(a.shape)) for a in self.arrays)


def check(seed, backend):
    f, first, second = random_problem(seed, kinks=False, builder=Writer)

    def plain(x):
        return f(tuple(a.copy() for a in x))

    prep = di.prepare(f, first, backend=backend)
    rng = np.random.default_rng(seed)
    for x in second, first:
        given = tuple(a.copy() for a in x)
        y, gradient = prep.value_and_gradient(given)
        assert_allclose(y, plain(x), rtol=1e-10, atol=1e-12)
        for after, before in zip(given, x):
            assert_array_equal(after, before)
        # The step is small, so that it crosses no mask's threshold.
        step = [1e-7 * rng.normal(size=a.shape) for a in x]
        up, down = (plain([a + sign * v for a, v in zip(x, step)]) for sign in (1, -1))
        slope = sum(np.sum(g * v) for g, v in zip(gradient, step))
        assert_allclose(slope, (up - down) / 2, rtol=1e-6, atol=1e-14)


@pytest.mark.parametrize(("label", "seed"), [(label, seed) for label in SEEDS for seed in SEEDS[label]])
def test_random_program(label, seed):
    check(seed, checker.make_backend(label))
