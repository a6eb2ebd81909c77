"""Random functions in plain NumPy. A seed and the shapes decide all that one does, so it can be replayed."""

import math
import random

import numpy as np

import diffiface as di

LENGTHS = [1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 33, 70, 130]
MOST_ENTRIES = 20_000

UNARY = [
    np.sin,
    np.cos,
    np.tanh,
    np.arctan,
    np.negative,
    lambda a: np.exp(np.sin(a)),
    lambda a: np.log(1.5 + a * a),
    lambda a: np.log1p(a**2),
    lambda a: np.sqrt(1 + a**2),
    lambda a: np.tanh(a) ** 3,
    lambda a: (2 + np.cos(a)) ** -1.5,
    lambda a: 1 / (1 + np.exp(-np.tanh(a))),
    lambda a: 0.5 * a + 0.25,
]
BINARY = [
    np.add,
    np.subtract,
    np.logaddexp,
    lambda a, b: a * np.tanh(b),
    lambda a, b: a / (2 + np.sin(b)),
]
KINKED = [
    lambda a, b: np.maximum(a, b + 0.1234),
    lambda a, b: np.where(a > 0.1234, a, np.sin(b)),
    lambda a, b: np.clip(a, -0.5123, 0.7123) + abs(b + 0.0123),
]


def random_shape(pick):
    while True:
        shape = tuple(pick.choice(LENGTHS) for _ in range(pick.choice([1, 1, 2, 2, 3])))
        if math.prod(shape) <= MOST_ENTRIES // 4:
            return shape


def random_slice(pick, n):
    if pick.random() < 0.6:
        return pick.choice([slice(None), slice(1, None), slice(None, -1), slice(1, -1)][: 4 if n > 2 else 1])
    start = pick.randrange(n)
    step = pick.choice([1, 1, 2, 3, -1, -2])
    return slice(start, pick.randint(start + 1, n), step) if step > 0 else slice(start, None, step)


def random_key(pick, shape):
    return tuple(pick.randrange(-n, n) if pick.random() < 0.2 else random_slice(pick, n) for n in shape)


class Builder:
    """Each move makes a new array from those that are there."""

    def __init__(self, seed, arrays, kinks):
        self.pick, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.arrays, self.kinks, self.dtype = list(arrays), kinks, arrays[0].dtype

    def any(self):
        return self.pick.choice(self.arrays[-3:] if self.pick.random() < 0.6 else self.arrays)

    def data(self, shape):
        return self.rng.uniform(-1, 1, shape).astype(self.dtype)

    def partner(self, shape):
        """Something that broadcasts to the shape."""
        fits = [a for a in self.arrays if a.ndim <= len(shape) and a.shape == shape[len(shape) - a.ndim :]]
        if fits and self.pick.random() < 0.7:
            return self.pick.choice(fits)
        shape = tuple(self.pick.choice([n, n, 1]) for n in shape)
        other = self.any()
        if other.size >= math.prod(shape) and self.pick.random() < 0.6:
            return other.ravel()[: math.prod(shape)].reshape(shape)
        return self.data(shape)

    def unary(self, a):
        return self.pick.choice(UNARY)(a)

    def binary(self, a):
        return self.pick.choice(BINARY + KINKED * self.kinks)(a, self.partner(a.shape))

    def outer(self, a):
        b = self.any()
        return a[..., None] * np.sin(b.ravel()[: self.pick.choice(LENGTHS)]) if a.ndim < 3 else a

    def view(self, a):
        if self.pick.random() < 0.3:
            return a.transpose(self.pick.sample(range(a.ndim), a.ndim))
        return a[random_key(self.pick, a.shape)]

    def regroup(self, a):
        rows = self.pick.choice([n for n in range(1, 20) if a.size % n == 0])
        return a.reshape(self.pick.choice([(rows, -1), (-1, rows), (-1,), (1, -1, rows)]))

    def stencil(self, a):
        axis = self.pick.randrange(a.ndim)
        if a.shape[axis] < 3 or self.pick.random() < 0.3:
            return np.roll(a, self.pick.choice([1, -1, 2]), axis) - 0.5 * a
        before = (slice(None),) * axis
        return np.sin(a[(*before, slice(1, None))]) * a[(*before, slice(-1))]

    def reduce(self, a):
        axes = tuple(self.pick.sample(range(a.ndim), self.pick.randint(1, a.ndim)))
        keep = self.pick.random() < 0.5
        kind = self.pick.choice(["mean", "mean", "prod", "norm", *["max", "min"] * self.kinks])
        if kind == "prod":
            return np.prod(1 + np.sin(a) / a.size, axes, keepdims=keep)
        if kind == "norm":
            return np.linalg.norm(a + 3, axis=axes[0], keepdims=keep) / a.shape[axes[0]]
        return getattr(np, kind)(a + self.data(a.shape), axes, keepdims=keep)

    def accumulate(self, a):
        axis = self.pick.randrange(a.ndim)
        n = a.shape[axis]
        return np.cumsum(a, axis) / n if self.pick.random() < 0.7 else np.cumprod(1 + np.sin(a) / n, axis)

    def join(self, a):
        parts = [np.broadcast_to(self.partner(a.shape), a.shape) for _ in range(self.pick.choice([1, 2, 7]))]
        return self.pick.choice([np.concatenate, np.stack])([a, *parts], self.pick.randrange(a.ndim))

    def gather(self, a):
        axis = self.pick.randrange(a.ndim)
        rows = self.rng.integers(-a.shape[axis], a.shape[axis], self.pick.choice(LENGTHS))
        return a[(*[slice(None)] * axis, rows)]

    def product(self, a):
        n = self.pick.choice(LENGTHS)
        if self.pick.random() < 0.5:
            shape = self.pick.choice([(a.shape[-1], n), a.shape[-1:]])
            return a @ np.broadcast_to(self.partner(shape), shape) / a.shape[-1]
        shape = (n, a.shape[-2 if a.ndim > 1 else 0])
        return np.broadcast_to(self.partner(shape), shape) @ a / shape[1]

    def moves(self):
        on_any = [self.unary, self.binary, self.binary, self.outer]
        others = [self.view, self.view, self.regroup, self.stencil, self.reduce, self.reduce]
        return on_any, [*others, self.accumulate, self.join, self.gather, self.product]

    def run(self, length):
        on_any, on_arrays = self.moves()
        for _ in range(length):
            a = self.any()
            made = self.pick.choice(on_any + on_arrays * bool(a.ndim))(a)
            if 0 < made.size <= MOST_ENTRIES and made.ndim <= 4:
                self.arrays.append(made)
        return sum(np.mean(a * self.data(a.shape)) for a in [*self.arrays[-2:], self.any(), self.any()])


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


def random_problem(seed, dtype=np.float64, kinks=True, builder=Builder):
    """A scalar function of a tuple of arrays, and two points."""
    pick, rng = random.Random(seed), np.random.default_rng(seed)
    shapes = [random_shape(pick) for _ in range(pick.randint(1, 2))]
    length = pick.randint(2, 14)
    points = [tuple(rng.uniform(-1, 1, shape).astype(dtype) for shape in shapes) for _ in range(2)]
    return (lambda x: builder(seed, x, kinks).run(length)), *points


def compare_with_numpy(seed, cpu="host", dtype=np.float64):
    f, start, x = random_problem(seed, dtype, kinks=dtype == np.float64)
    value, gradient = di.prepare(f, start, backend=di.backend("tape", cpu=cpu)).value_and_gradient(x)
    tolerance = 1e-10 if dtype == np.float64 else 2e-4
    assert value.dtype == dtype
    np.testing.assert_allclose(value, f(x), rtol=tolerance, atol=tolerance)
    for got, wanted in zip(gradient, di.gradient(f, x)):
        assert got.dtype == dtype
        np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * (np.max(np.abs(wanted)) + 1e-3))
