"""Random functions with nested branches, loops, aliasing and early exits, as Python source.

A seed decides the code. It is prepared at one point, and compared with plain calls at others.
"""

import linecache
import math
import random
import warnings
from dataclasses import dataclass

import numpy as np
from numpy.testing import assert_allclose

import diffiface as di
from agreement import counting

N, LONG = 6, 40  # the lengths of x and of the buffer
DATA = np.random.default_rng(0).normal(size=LONG)
FELL_BACK = "that fell back on guards alone"
_MOST_ITERATIONS = 400  # of the loops that stand in one another


@dataclass
class Tank:
    level: float
    flow: np.ndarray

    def take(self, wanted):
        if wanted > self.level:
            wanted, self.level = self.level, 0.0
        else:
            self.level -= 0.5 * wanted
        return wanted


def clipped(r, limit):
    if abs(r) <= limit:
        return 0.5 * r * r
    if r > 0:
        return 0.1 * math.log(r / limit)
    return 0.3


def push(array, value):
    if value > 0.2:
        array[1:] = array[:-1] * 0.9
        array[0] = np.tanh(value)


_START = """\
def f(x):
    u, v, w, k, flag = x[0], 0.3, x[1] * x[2], 0, False
    a, b, buf, counts = x * 0.5, np.zeros(N), np.zeros(LONG), np.zeros(N, int)
    c, grid, pair = a, np.ones((LONG, 3)), (x[3], 0.5)
    tank, books, history, table = Tank(0.5, np.ones(N)), {"in": 0.0, "out": x[4]}, [x[5], 0.2], [0.1] * 20
"""
_ARRAYS = "a", "b", "c", "tank.flow"
_FIELDS = "tank.level", "books['in']", "books['out']"
_RESULT = [
    *["u", "v", "w", "0.1 * k", "flag", "a @ DATA[:N]", "b @ DATA[1 : N + 1]", "c[2]"],
    *["buf @ DATA", "counts[1]"],
    *["np.sum(grid * DATA[:, None]) / 9", "pair[0] * pair[1]", "tank.level", "tank.flow[3]", "books['in']"],
    *["books['out']", "history[-1]", "np.mean(history)", "sum(table)"],
]


class Writer:
    def __init__(self, seed):
        self.pick = random.Random(seed)
        self.lines, self.names, self.budget = [], 0, self.pick.choice([5, 8, 12])
        #: The integers and the floats that the loops around have bound.
        self.counters, self.items = [], []

    def one_of(self, *forms):
        """Forms are functions, so that only the chosen one is written."""
        form = self.pick.choice(forms)
        return form() if callable(form) else form

    def number(self):
        return f"{self.pick.uniform(-1, 1):.3f}"

    def index(self, n):
        i = self.pick.choice([*self.counters * 3, "k", "2"])
        return self.one_of(
            *[f"{i} % {n}"] * 2,
            *[i, f"{i} - 1"] * 2 * (n == LONG and i != "k"),
            f"-1 - {i} % {n}",
            lambda: f"int(abs({self.scalar(0)}) * 2.3 + 0.01) % {n}",
        )

    def scalar(self, depth=2):
        if not depth or self.pick.random() < 0.3:
            return self.one_of(
                *["u", "u", "v", "w", "tank.level", "books['in']", "pair[0]", "history[-1]", *self.items * 3],
                lambda: f"{self.pick.choice(['x', 'x', 'a', 'b', 'c', 'tank.flow'])}[{self.index(N)}]",
                lambda: f"{self.pick.choice(['buf', 'DATA'])}[{self.index(LONG)}]",
                lambda: self.one_of(
                    f"grid[{self.index(LONG)}, 1]", f"table[{self.index(20)}]", "history[-2]"
                ),
            )
        a, b = (lambda: self.scalar(depth - 1),) * 2
        return self.one_of(
            *[lambda: f"np.sin({a()} {self.pick.choice('+-*')} {b()})"] * 3,
            *[lambda: f"(0.5 * {a()} + {self.number()} * {b()} / 2)"] * 3,
            lambda: f"({a()} if {self.condition(depth - 1)} else {self.one_of(b, '0', '0.0')})",
            lambda: f"{self.pick.choice(['min', 'max'])}({a()}, {self.one_of(b, self.number)})",
            lambda: f"clipped({a()}, 0.4)",
            lambda: f"(math.sqrt(w) if w > 0.01 else {a()})",
            lambda: f"np.mean({self.vector(depth - 1)})",
            lambda: self.one_of(
                f"0.1 * sum(e * {a()} for e in {self.pick.choice(['x', 'DATA'])} if e > {self.number()}) / 4",
                f"max(e * u for e in {self.pick.choice(['x', 'DATA'])}) / 3",
                f"np.mean([np.sin(e * {a()}) for e in DATA])",
                f"tank.take({a()})",
            ),
        )

    def vector(self, depth=1):
        if not depth or self.pick.random() < 0.4:
            return self.one_of("a", "b", "c", "x", "tank.flow", "a[::-1]")
        return self.one_of(
            lambda: f"np.tanh({self.vector(depth - 1)} * {self.scalar(depth - 1)})",
            lambda: f"(0.5 * {self.vector(depth - 1)} + 0.4 * {self.vector(depth - 1)})",
            lambda: f"({self.vector(depth - 1)} if {self.condition(0)} else {self.vector(depth - 1)})",
        )

    def condition(self, depth=1):
        if depth and self.pick.random() < 0.3:
            a, b = self.condition(depth - 1), self.condition(depth - 1)
            return self.one_of(f"({a} and {b})", f"({a} or {b})", f"(not {a})")
        return self.one_of(
            *[lambda: f"{self.scalar(depth)} {self.pick.choice('<>')} {self.number()}"] * 6,
            lambda: f"-0.613 < {self.scalar(0)} < 0.587",
            lambda: f"{self.pick.choice([*self.counters, 'k'])} % {self.pick.choice([2, 3, 17])} == 1",
            lambda: self.one_of("flag", "k > 2", f"any(e > 1.7 for e in {self.vector(0)})", "k in (1, 4)"),
        )

    def simple(self):
        s, vector, operator = self.scalar, self.vector, self.pick.choice(["=", "=", "+=", "-="])
        small = "0.1 * " * (operator != "=")
        return self.one_of(
            *[lambda: f"{self.pick.choice('uvw')} {operator} {small}{s()}"] * 6,
            *[lambda: f"{self.pick.choice(_ARRAYS)}[{self.index(N)}] {operator} {small}{s()}"] * 2,
            *[lambda: f"buf[{self.index(LONG)}] {operator} {small}{s()}"] * 3,
            lambda: f"{self.pick.choice(_FIELDS)} {operator} {small}{s()}",
            lambda: self.one_of("k += 1", f"counts[{self.index(N)}] += 1", f"flag = {self.condition()}"),
            lambda: f"{self.pick.choice(_ARRAYS)} = {self.one_of('0.9 * ', '')}{vector()}",
            lambda: self.one_of("a, b = b, a", "a *= 0.9", f"b[:] = {vector()}", f"push(c, {s(1)})"),
            lambda: self.one_of(
                f"history.append({s()})", f"pair = ({s(1)}, pair[0])", f"table[{self.index(20)}] = {s(1)}"
            ),
            lambda: self.one_of(
                f"grid[{self.index(LONG)}] {operator} {small}{vector()}[:3]",
                f"grid[{self.index(LONG)}][{self.index(3)}] = {s(1)}",
                f"b[:3] = 0.5 * grid[{self.index(LONG)}]",
            ),
        )

    def emit(self, depth, text):
        self.lines.append("    " * depth + text)

    def block(self, depth, room, in_loop):
        for _ in range(self.pick.choice([1, 1, 2, 3])):
            self.statement(depth, room, in_loop)

    def statement(self, depth, room, in_loop):
        self.budget -= 1
        kind = self.pick.random() if self.budget > 0 and depth < 5 else 1
        if kind < 0.25:
            self.branch(depth, room, in_loop)
        elif kind < (0.4 if in_loop else 0.65):
            self.loop(depth, room, in_loop)
        elif kind < 0.5:
            self.emit(depth, f"if {self.condition()}:")
            if self.pick.random() < 0.4:
                self.emit(depth + 1, self.simple())
            self.emit(depth + 1, self.exit(in_loop))
        else:
            self.emit(depth, self.simple())

    def exit(self, in_loop):
        rare = self.one_of(
            "raise ValueError('no')", f"LOG.append({len(self.lines)})", f"note({len(self.lines)})"
        )
        return self.one_of(*["break", "continue"] * 2 * in_loop, f"return {self.scalar(1)} + u", rare)

    def branch(self, depth, room, in_loop):
        self.emit(depth, f"if {self.condition()}:")
        self.block(depth + 1, room, in_loop)
        if self.pick.random() < 0.15:
            self.emit(depth + 1, self.exit(in_loop))
        for heading in self.one_of([], [], ["else:"], ["else:"], [f"elif {self.condition()}:", "else:"]):
            self.emit(depth, heading)
            self.block(depth + 1, room, in_loop)

    def loop(self, depth, room, in_loop):
        self.names += 1
        i, e, outer = f"i{self.names}", f"e{self.names}", (list(self.counters), list(self.items))
        n = self.pick.choice([n for n in (1, 3, 9, 36, 36, LONG) if n <= room])
        heading, counters, items = self.one_of(
            *[(f"for {i} in range({self.pick.choice(['', '1, '])}{n}):", [i], [])] * 3,
            (f"for {i} in reversed(range({n})):", [i], []),
            (f"for {i} in range({self.pick.choice([*self.counters, 'k'])} % {n + 1}):", [i], []),
            (f"for {i}, {e} in enumerate({self.pick.choice(['DATA', 'buf'])}[:{n}]):", [i], [e]),
            (f"for {e}, {i} in zip(DATA, range({n})):", [i], [e]),
            *[(f"while ({i} := {i} + 1) < {n} and {self.condition()}:", [i], [])] * 2,
        )
        if heading.startswith("while"):
            self.emit(depth, f"{i} = -1")
        self.emit(depth, heading)
        self.counters, self.items = self.counters + counters, self.items + items
        self.block(depth + 1, room // n, True)
        self.counters, self.items = outer
        if self.pick.random() < 0.15:
            self.emit(depth, "else:")
            self.block(depth + 1, room, in_loop)

    def source(self):
        while self.budget > 0:
            self.statement(1, _MOST_ITERATIONS, False)
        terms = [term for term in _RESULT if "history)" not in term or self.pick.random() < 0.3]
        return _START + "\n".join(self.lines) + f"\n    return {' + '.join(terms)}\n"


def random_function(seed):
    """Return the function, its source, and what it has logged."""
    source, name, log = Writer(seed).source(), f"<flow {seed}>", []
    linecache.cache[name] = len(source), None, source.splitlines(True), name
    notes = {}
    namespace = {**globals(), "LOG": log, "note": lambda line: log.append(notes.setdefault(line, line))}
    exec(compile(source, name, "exec"), namespace)
    return namespace["f"], source, log


def _outcome(call, x):
    try:
        return call(x.copy())
    except (ValueError, IndexError) as error:
        assert not isinstance(error, di.DiffifaceError)
        return type(error)


def assert_slope(f, x, gradient, rng):
    """Return whether the function is smooth enough there for differences to judge the gradient."""
    direction = rng.normal(size=N)
    values = [_outcome(f, x + step * direction) for step in (1e-6, -1e-6, 1e-7, -1e-7)]
    if any(isinstance(value, type) for value in values):
        return False
    wide, narrow = (values[0] - values[1]) / 2e-6, (values[2] - values[3]) / 2e-7
    scale = max(1, abs(wide), abs(values[0]) / 100)
    is_smooth = abs(wide - narrow) < 1e-5 * scale < 1e-2
    if is_smooth:
        assert_allclose(gradient @ direction, wide, rtol=0, atol=1e-4 * scale)
    return is_smooth


def backend_for(seed):
    """Return the label of a backend. The libraries, which are slower to prepare, get one trial in twenty."""
    return {0: "jax", 1: "torch", 2: "autograd", 3: "uncompiled"}.get(seed % 20, "tape")


def compare(seed, backend, points=3):
    """Check one function, and return the names of what its trial has covered."""
    f, source, log = random_function(seed)
    rng, covered = np.random.default_rng(seed), set()
    counted, runs = counting(f)
    try:
        for start in rng.uniform(-2, 2, (4, N)):
            log.clear()
            if not isinstance(_outcome(f, start), type):
                break
        else:
            return ["that always raise"]
        logged = set(log)
        prep = di.prepare(counted, start, backend=backend)
        assert set(log) == logged, "an arm that is not taken has had an effect"
        before = len(runs)
        # A fault in merging shows as a fall back on guards, where the results would hide it.
        if before > 2 and "Its branches are guards" in prep.explain():
            covered.add(FELL_BACK)
        before = len(runs)
        for x in rng.uniform(-2, 2, (points, N)):
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                expected, found = _outcome(f, x), _outcome(prep.value_and_gradient, x)
            if isinstance(expected, type) or isinstance(found, type):
                assert found is expected
                covered.add("with an exception")
            elif assert_slope(f, x, found[1], rng):
                assert_allclose(found[0], expected, rtol=1e-8, atol=1e-9)
                covered.add("with slopes judged")
    except BaseException as error:
        error.add_note(f"Seed {seed}:\n{source}")
        raise
    return [*covered, *["recorded once"] * (len(runs) == before)]
