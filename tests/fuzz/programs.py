"""A seed as a whole trial: a program, its shapes, dtypes and layouts, an operator, and how to compile it."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from random_loops import random_loop
from random_programs import LENGTHS, Builder, Writer, random_key, random_shape

WIDER = [
    np.sinh,
    np.arcsinh,
    np.expm1,
    np.sinc,
    special.erf,
    special.expit,
    lambda a: np.cbrt(2 + a),
    lambda a: np.log2(2 + a) + np.log10(3 + a) * np.exp2(a),
    lambda a: special.gammaln(2 + a),
    lambda a: np.arctan2(a, 1.5 - a) + np.hypot(a, 0.5),
    lambda a: (1.5 + a) ** a + np.tan(a / 2) + (2 + a) ** -3,
    lambda a: np.sin(40 * a) / 40,
]


class Mixed(Builder):
    """Indices, masks and numbers that come at run time, other dtypes, and linear algebra."""

    def __init__(self, seed, arrays, kinks, args, casts):
        super().__init__(seed, arrays, kinks)
        (self.indices, self.flags, self.numbers, self.scale), self.casts = args, casts

    def like(self, values, shape):
        """Entries of one of the args, in a shape."""
        return values[np.arange(math.prod(shape)).reshape(shape) % len(values)]

    def rows(self, n):
        return self.indices[: self.pick.choice(LENGTHS)] % (2 * n) - n

    def wider(self, a):
        return np.tanh(self.pick.choice(WIDER)(np.tanh(a)))

    def with_args(self, a):
        numbers, counts = self.like(self.numbers, a.shape[-1:]), self.like(self.indices, a.shape[:1]) % 3
        forms = [
            lambda: a * numbers + self.scale,
            lambda: np.where(self.like(self.flags, a.shape), a, np.cos(a)),
            lambda: (a.T * (counts - 1).astype(a.dtype)).T + a,
            lambda: a * (self.like(self.flags, a.shape[-1:]) | (numbers > 0)),
            lambda: a / (1 + np.sum(self.flags)).astype(a.dtype) + np.sin(a),
        ]
        return self.pick.choice(forms)()

    def cast(self, a):
        return a.astype(self.pick.choice([np.float32, np.float64])) if self.casts else a

    def look_up(self, a):
        axis = self.pick.randrange(a.ndim)
        if a.ndim > 1 and self.pick.random() < 0.3:
            rows = self.rows(a.shape[0])
            return a[rows, (rows * 7) % a.shape[1]]
        rows = self.rows(a.shape[axis])
        return a[(*[slice(None)] * axis, rows if self.pick.random() < 0.8 else rows[0])]

    def put(self, a):
        a, rows = a.copy(), self.rows(len(a))
        if self.pick.random() < 0.5:
            np.add.at(a, rows, np.sin(a[rows[::-1]]) / len(rows))
        else:
            a[rows] = np.cos(a[rows[::-1]])
        return a

    def count(self, a):
        n, flat = self.pick.choice(LENGTHS), a.ravel()
        return np.tanh(np.bincount(self.like(self.indices, flat.shape) % n, flat, n)).astype(a.dtype)

    def order(self, a):
        a, axis = a + self.data(a.shape), self.pick.randrange(a.ndim)
        forms = [
            lambda: np.sort(a, axis),
            lambda: np.take_along_axis(a, np.argmax(a, axis, keepdims=True), axis),
            lambda: np.median(a, axis),
            lambda: np.interp(a, np.linspace(-1.0123, 1.1, 7), np.cos(np.arange(7.0))).astype(a.dtype),
        ]
        return self.pick.choice(forms)()

    def statistic(self, a):
        axis = self.pick.randrange(a.ndim)
        forms = [
            lambda: special.softmax(a, axis) + a,
            lambda: special.logsumexp(a, axis),
            lambda: np.var(a, axis) + np.mean(a, axis),
            lambda: np.pad(a, [(self.pick.randrange(3), self.pick.randrange(3)) for _ in a.shape]),
            lambda: np.repeat(np.flip(a, axis), 2, axis),
            lambda: np.convolve(a.ravel()[:70], self.any().ravel()[:5]) / 5,
            lambda: np.einsum("...i,...j->...ij", a[..., :5], np.sin(a[..., :4])),
            lambda: np.concatenate([a, a[..., :0], a[..., ::2]], -1),
        ]
        return self.pick.choice(forms)()

    def algebra(self, a):
        n, stack = self.pick.choice([1, 2, 3, 4, 5, 9]), self.pick.choice([(), (), (3,)])
        m = np.tanh(self.like(a.ravel(), (*stack, n, n))) / n
        m = m + 2 * np.eye(n, dtype=m.dtype)[:: self.pick.choice([1, -1])]
        forms = [
            lambda: np.linalg.solve(m, np.cos(m[..., :2])),
            lambda: np.linalg.inv(m),
            lambda: np.linalg.det(m / 2) + np.linalg.slogdet(m)[1],
            lambda: np.linalg.cholesky(m @ np.swapaxes(m, -1, -2)),
            lambda: np.tril(m @ m) / 4,
        ]
        return self.pick.choice(forms)()

    def recur(self, a):
        state, other = np.tanh(a[..., :9] if a.size > 200 else a), self.any().ravel()
        for k in range(self.pick.choice([9, 12])):
            state = np.sin(state) * 0.7 + np.roll(state, 1) * 0.2 + other[k % len(other)] * self.numbers[k]
        return state

    def moves(self):
        on_any, on_arrays = super().moves()
        new = [self.with_args, self.look_up, self.put, self.count, self.statistic, self.algebra] * 2
        return [*on_any, self.wider, self.cast], [*on_arrays, *new, self.recur, *[self.order] * self.kinks]


ANALYTIC = [
    np.exp,
    np.sin,
    np.cosh,
    np.tanh,
    np.square,
    np.conj,
    special.wofz,
    lambda z: np.sqrt(2 + z) + np.log(2 - z),
    lambda z: np.arcsin(z / 2) * np.arctanh(z / 2),
    lambda z: (2 + z) ** z / (2j + z) ** 3,
    lambda z: np.angle(2 + z) + 1j * abs(z - 2) + np.sign(z + 2j),
]


class Complex(Writer):
    """Complex arrays beside real ones, with views of their parts that writes go through."""

    def __init__(self, seed, arrays, kinks):
        super().__init__(seed, arrays, kinks)
        self.dtype = arrays[0].real.dtype

    def small(self, a):
        """Less than one in size, and so away from the cuts and poles of the functions here."""
        return a / (1 + np.square(a.real) + np.square(a.imag))

    def unary(self, a):
        return self.pick.choice(ANALYTIC)(self.small(a + 0j))

    def binary(self, a):
        b = self.small(self.partner(a.shape))
        forms = [a + 1j * b, a * b, a / (2 + b), np.where(self.data(a.shape) > 0, a, 1j * b), a - b.conj()]
        return self.pick.choice(forms)

    def outer(self, a):
        return a[..., None] * np.exp(1j * self.small(self.any()).ravel()[:5]) if a.ndim < 3 else a

    def part(self, a):
        return self.pick.choice([a.real, a.imag, np.ascontiguousarray(a).view(a.real.dtype)])

    def write(self, a):
        a, key = self.writable(a), random_key(self.pick, a.shape)
        source = self.small(self.partner(a[key].shape))
        if a.dtype.kind != "c" or self.pick.random() < 0.4:
            self.pick.choice([a.real, a.imag][: 1 + (a.dtype.kind == "c")])[key] = source.real
        else:
            a[key] *= source
        return a

    def total(self, a):
        axis = self.pick.randrange(a.ndim)
        factors = 1 + self.small(a) / a.shape[axis]
        forms = [np.mean, np.var, np.prod, np.cumprod, lambda z, axis: np.cumsum(z, axis) / z.shape[axis]]
        return self.pick.choice(forms)(factors, axis)

    def transform(self, a):
        options = {"n": self.pick.choice([None, 4, 7]), "axis": self.pick.randrange(a.ndim), "norm": "ortho"}
        if options["n"] and self.pick.random() < 0.3:
            return np.fft.irfft(a, **options)
        return self.pick.choice([np.fft.fft, np.fft.ifft, *[np.fft.rfft] * (a.dtype.kind == "f")])(
            a, **options
        )

    def algebra(self, a):
        n = self.pick.choice([1, 2, 3, 5, 9])
        m = self.small(a.ravel()[np.arange(n * n).reshape(n, n) % a.size]) * (1 + 1j) / n
        m = m + np.diag(np.arange(2, 2 + 2 * n, 2)).astype(m.dtype)
        forms = [
            lambda: np.linalg.solve(m, m.T[:, :2]),
            lambda: np.linalg.inv(m) + np.linalg.slogdet(m)[0],
            lambda: np.linalg.eigvalsh(m + m.conj().T) / n,
            lambda: np.linalg.svd(m, compute_uv=False) / n,
            lambda: np.linalg.cholesky(m @ m.conj().T) / n,
        ]
        return self.pick.choice(forms)()

    def recur(self, a):
        state, other = a[..., :9] * 1j, self.small(self.any()).ravel()
        for k in range(self.pick.choice([9, 12])):
            state = 0.7 * state * np.exp(1j * other[k % len(other)].real) + 0.2 * np.roll(state, 1).conj()
        return state

    def moves(self):
        shapes = [self.view, self.regroup, self.join, self.gather, self.product, self.alias, self.shift]
        own = [self.part, self.write, self.total, self.transform, self.algebra, self.recur]
        return [self.unary, self.binary, self.binary, self.outer], [*shapes, *own, *own]

    def run(self, length):
        Builder.run(self, length + 2)
        total = sum(np.mean(self.small(a) * self.data(a.shape)) for a in self.arrays)
        return total.real + total.imag / 2


def laid_out(pick, a):
    """The same numbers, lying otherwise in memory."""
    layout = pick.choice(["C", "C", "C", "F", "strided", "reversed", "swapped", "unaligned", "read-only"])
    if type(a) is not np.ndarray or layout == "C":
        return a
    if layout == "strided":
        return np.repeat(a, 2, -1)[..., ::2]
    if layout == "reversed":
        return a[::-1].copy()[::-1]
    if layout == "swapped":
        return a.astype(a.dtype.newbyteorder())
    if layout == "F":
        return np.asfortranarray(a)
    padding = layout == "unaligned"
    return np.frombuffer(bytes(padding) + a.tobytes(), a.dtype, offset=padding).reshape(a.shape)


@dataclass
class Trial:
    #: Takes x and args, and gives a scalar and an array.
    f: Callable
    start: tuple
    point: tuple
    #: Whether any of it is in single precision.
    single: bool
    is_complex: bool
    op: str
    sparse: bool
    cpu: str
    fenced: bool
    #: The name of some settings in `compare.FORCED`.
    forced: str | None


def _arrays(seed, pick, builder):
    rng, dtype = np.random.default_rng(seed), pick.choice([np.float64, np.float64, np.float32])
    casts = builder is Mixed and pick.random() < 0.25
    single = casts or dtype is np.float32
    shapes, length = [random_shape(pick) for _ in range(pick.randint(1, 2))], pick.randint(2, 8)
    integer = pick.choice([np.int64, np.int64, np.int32, np.int16])

    def point():
        args = (
            rng.integers(0, 999, 130).astype(integer),
            rng.random(33) < 0.5,
            rng.uniform(-1, 1, 17).astype(dtype),
        )
        x = tuple(rng.uniform(-1, 1, shape).astype(dtype) for shape in shapes)
        if builder is Complex:  # so that x is complex, real or both
            x = tuple((a + 1j * np.roll(a, 1)) if k == seed % 2 else a for k, a in enumerate(x))
        return (x, *args, rng.random()) if builder is Mixed else (x,)

    def f(x, *args):
        made = builder(seed, x, not single, *[args, casts] * (builder is Mixed))
        return made.run(length // 2 if builder is Writer else length), made.arrays[-1]

    # A mask that depends on x would lead another point down a path that is not compiled.
    first = point()
    return f, first, first if builder is Writer else point(), single


def trial(seed):
    pick = random.Random(f"trial {seed}")
    if builder := pick.choices([Builder, Mixed, Writer, Complex, None], [25, 35, 15, 20, 5])[0]:
        f, start, point, single = _arrays(seed, pick, builder)
    else:
        _, loop, x, _ = random_loop(seed)
        f, start, point, single = (lambda x: (loop(x), x[0] * 2)), (x,), (x,), False
    op = pick.choices(["gradient", "jvp", "vjp", "hvp", "jacobian", "hessian"], [50, 10, 10, 10, 12, 8])[0]
    if op in ("jacobian", "hessian") and sum(a.size for a in start[0]) > 200:
        op = "gradient"
    return Trial(
        f,
        start,
        point,
        single,
        builder is Complex,
        op,
        sparse=op in ("jacobian", "hessian") and pick.random() < 0.5,
        cpu="baseline" if pick.random() < 0.25 else "host",
        fenced=pick.random() < 0.35,
        forced=pick.choices([None, "chunks", "bytecode", "tiles", "shared"], [55, 12, 8, 15, 10])[0],
    )
