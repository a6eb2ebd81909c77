"""Random functions with Python loops. A seed decides the code, which is written as a user would write it."""

import random

import numpy as np

N = 14  # the length of x


class _Writer:
    def __init__(self, seed):
        self.pick = random.Random(seed)
        self.lines = []

    def index(self, loops):
        i = self.pick.choice(loops)
        forms = [
            f"{i} % N",
            f"{i} % N",
            f"({i} + 1) % N",
            f"-1 - {i} % N",
            f"(3 * {i} + {loops[0]}) % N",
            "2",
        ]
        return self.pick.choice(forms)

    def scalar(self, loops, depth=2):
        pick = self.pick
        if depth and pick.random() < 0.75:
            a, b, v = (
                self.scalar(loops, depth - 1),
                self.scalar(loops, depth - 1),
                self.vector(loops, depth - 1),
            )
            i = pick.choice(loops)
            forms = [
                *[f"np.sin({a} {op} {b})" for op in "+-*"],
                f"0.5 * ({a} - {b})",
                f"helper({a}, {b})",
                f"helper(helper({a}, 0.3), {b})",
                f"np.where({a} > 0.1234, np.sqrt({a} - 0.1234 + 1e-3), {b})",
                f"np.tanh({v} @ {self.vector(loops, 0)})",
                f"np.mean({v})",
                f"({v})[{i} % 3]",
                f"np.mean(np.cos(x[{i} % N :] * {a}))",
                f"np.sum(np.cos(M[: 1 + {i} % 3] * {v}), axis=1)[0] / 3",
                f"({a} if {i} % {pick.choice([2, 3])} else {b})",
                f"max({a}, 0.0123)",
            ]
            return pick.choice(forms)
        i = self.index(loops)
        return pick.choice(
            [
                "u",
                "u",
                "w",
                f"x[{i}]",
                f"x[{i}]",
                f"b[{i}]",
                f"(DATA[{i}] * x[0])",
                f"({loops[-1]} * x[1] / 20)",
            ]
        )

    def vector(self, loops, depth=2):
        pick, i = self.pick, self.pick.choice(loops)
        if depth and pick.random() < 0.75:
            v, other, a = self.vector(loops, depth - 1), self.vector(loops, 0), self.scalar(loops, depth - 1)
            forms = [
                f"np.tanh(M @ {v})",
                f"np.tanh({v} @ M + {other})",
                f"np.sin({v} * {a})",
                f"np.stack([{a}, u, w])",
                f"np.cumsum({v})[::-1] / 3",
                f"({v})[[2, 0, 2]]",
                f"np.sin(np.outer({v}, {other})).max(0)",
                f"np.linalg.solve(M + 4 * np.eye(3), {v})",
                f"({v} * np.linalg.slogdet(4 * np.eye(3) + np.outer({v}, {other}))[1] / 5)",
            ]
            return pick.choice(forms)
        return pick.choice(
            [
                "h",
                "h",
                f"M[{i} % 3]",
                f"M[:, {i} % 3]",
                f"x[{i} % 11 : {i} % 11 + 3]",
                f"Y[{self.index(loops)}]",
            ]
        )

    def statement(self, loops):
        a, other, v, i = self.scalar(loops), self.scalar(loops, 1), self.vector(loops), self.index(loops)
        forms = [
            f"total += {a}",
            f"total = total - {a} + {other}",
            f"total = {a} + total",
            f"u = {a}",
            f"u, w = np.tanh(w + {a}), u",
            f"w = 0.5 * w + 0.5 * {a}",
            f"h = {v}",
            f"g = g + {v}",
            f"b[{i}] = {a}",
            f"b[{i}] += 0.1 * {a}",
            f"Y[{i}] = {v}",
            f"terms.append({a})",
            "terms.append(0.01 * total)",
        ]
        return self.pick.choice(forms)

    def loop(self, loops):
        pick, pad, name = self.pick, "    " * (len(loops) + 1), "ij"[len(loops)]
        count = pick.choice(["3", "10", "i", "i + 1, 12"] if loops else ["9", "12", "14", "25"])
        self.lines.append(f"{pad}for {name} in range({count}):")
        inner = [*loops, name]
        for _ in range(pick.randint(1, 3)):
            if not loops and pick.random() < 0.25:
                self.loop(inner)
            elif pick.random() < 0.15:
                self.lines.append(f"{pad}    if {name} % {pick.choice([2, 3, 10])} == 1:")
                self.lines.append(f"{pad}        {self.statement(inner)}")
            else:
                self.lines.append(f"{pad}    {self.statement(inner)}")


def helper(a, b):
    return np.cos(a) * b


def random_loop(seed):
    """The source of a scalar function of `(x, M)`, that function, and two points."""
    writer = _Writer(seed)
    for _ in range(writer.pick.randint(1, 2)):
        writer.loop([])
    source = "\n".join(
        [
            "def f(point):",
            "    x, M = point",
            "    total, u, w, h, g, terms = 0.0, x[0], x[1], x[:3], np.zeros(3), [x[2]]",
            "    b, Y = x * 0.5, np.outer(x, M[0])",
            *writer.lines,
            f"    total = total + {writer.pick.choice(['sum(terms)', 'np.sum(np.sin(np.stack(terms)))'])}",
            "    return total + u * w + h @ M[1] + np.sum(np.cos(g)) + DATA @ b + np.sum(Y[::2] ** 2)",
        ]
    )
    rng = np.random.default_rng(seed)
    names = {"np": np, "N": N, "helper": helper, "DATA": rng.uniform(-1, 1, N)}
    exec(source, names)
    start = rng.uniform(-1, 1, N), rng.uniform(-1, 1, (3, 3))
    return source, names["f"], start, tuple(a + 1e-4 * rng.normal(size=a.shape) for a in start)
