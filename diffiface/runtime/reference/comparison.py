"""Whether a derivative is right, judged by plain calls of the function, or by the answer if it is known."""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...errors import InputError
from ..complex_rows import entry_of_row, with_real_rows
from ..operations import LAYOUTS, OF_SCALARS, SECOND_ORDER, SEEDS
from .differences import WIDEST, estimate
from .plain import Plain, real

OPS = tuple(name for name in LAYOUTS if name not in ("value", "linearize", "hessian_operator"))
_PROBES = 100  # directions at most, which is enough to narrow a million by a million entries down to one
_FEW = 6  # entries of x, up to which each is probed by itself


class Finding(NamedTuple):
    #: Otherwise differences cannot tell.
    wrong: bool
    text: str


class _Probe(NamedTuple):
    """Sorts with the most suspicious first."""

    rank: tuple[int, int, float]
    serial: int
    box: tuple[range, ...]
    scale: Any
    finding: Finding


class _Judge:
    """Holds a derivative as a matrix, with a column for each entry of x, or one column if it is like y."""

    def __init__(self, plain: Plain, op: str, seed: Any, rough: bool) -> None:
        self.rough = rough
        self.plain, self.op, self.order = plain, op, 1 + (op in SECOND_ORDER)
        if op in OF_SCALARS and plain.y.flat.size != 1:
            raise InputError(f"A {op} needs a function that returns one real number. Check its jacobian.")
        if op in SEEDS:
            name, like = SEEDS[op]
            self.seed = getattr(plain, like).read(seed, name)
        single = plain.eps > 1e-10
        # Both leave room for the error of plain central differences, which are a backend too.
        self.rtol = [[2e-5, 2e-4], [1e-2, 5e-2]][single][self.order - 1]
        self.rounding = 4 * plain.eps ** (2 / 3 if self.order == 1 else 1 / 2)
        self.blur = 0.1 if single else 1e-3  # an error beyond this share leaves an entry unjudged
        self.wide = np.maximum(1, abs(plain.x.flat))
        self.own = np.where(plain.x.flat == 0, 1, abs(plain.x.flat))
        self.size = abs(self.seed) @ abs(plain.y.flat)[:, None] if op == "vjp" else abs(plain.y.flat)
        self.rng = np.random.default_rng(0)

    def matrix(self, value: Any, name: str) -> Any:
        x, y, kind = self.plain.x, self.plain.y, LAYOUTS[self.op][0]
        if kind == "m":
            value = with_real_rows(value, y.tree, y.forms) if self.op == "jacobian" else value
            return real(value, name, ((x if self.op == "hessian" else y).flat.size, x.flat.size))
        return x.read(value, name)[None] if kind == "x" else y.read(value, name)[:, None]

    def entry(self, row: int, column: int) -> str:
        x, y, kind = self.plain.x, self.plain.y, LAYOUTS[self.op][0]
        if kind == "m":
            rows = x if self.op == "hessian" else y
            place = entry_of_row(row, y.tree, y.forms) if self.op == "jacobian" else row
            return f"The {self.op} at [{place}, {column}], for {rows.entry(row)} and {x.entry(column)},"
        return f"The {self.op} at {x.entry(column) if kind == 'x' else y.entry(row)}"

    def against(self, found: Any, expected: Any) -> Finding | None:
        rows, columns = (found != expected).nonzero()
        if not len(rows):
            return None
        ours, theirs = (np.asarray(m[rows, columns]).ravel() for m in (found, expected))
        entries = expected.data if hasattr(expected, "tocsr") else expected
        largest = np.max(abs(entries), initial=0, where=np.isfinite(entries))
        reach = np.max(abs(self.seed), initial=0) if self.op in ("jvp", "hvp") else 1
        rounding = self.rounding * reach * np.max(self.size)
        room = self.rtol * (abs(theirs) + 1e-3 * largest) + min(rounding, 0.05 * largest or math.inf)
        excess = np.nan_to_num(abs(ours - theirs) / room, nan=math.inf)
        k = np.argmax(excess)
        text = f"{self.entry(rows[k], columns[k])} is {ours[k]:.9g}, but {theirs[k]:.9g} is expected."
        return Finding(True, text) if excess[k] > 1 else None

    def search(self, found: Any) -> Finding | None:
        """Random directions raise a suspicion, and halving them leads to one entry, which alone decides."""
        n = 1 if self.op == "jvp" else len(self.wide)
        if not (math.prod(found.shape) and len(self.wide)):
            return None
        spans = [range(k, k + 1) for k in range(n)] if n <= _FEW else [range(n)]
        boxes = itertools.product(spans, repeat=2 if self.op == "hessian" else 1)
        # An entry of x may be small because the function varies on that scale, or by chance.
        scales = [self.wide, self.own] if n > _FEW else [self.wide]
        waiting = [(box, scale) for box in boxes for scale in scales]
        suspects: list[_Probe] = []
        doubt, serial = None, 0
        while waiting and serial < _PROBES:
            for box, scale in waiting:
                serial += 1
                if probe := self._probe(found, box, scale, serial):
                    heapq.heappush(suspects, probe)
            waiting = []
            while suspects and not waiting:
                _, _, box, scale, finding = heapq.heappop(suspects)
                k = int(np.argmax(list(map(len, box))))
                if half := len(box[k]) // 2:
                    waiting = [((*box[:k], s, *box[k + 1 :]), scale) for s in (box[k][:half], box[k][half:])]
                elif finding.wrong:
                    return finding
                else:
                    doubt = doubt or finding
        return doubt

    def _direction(self, span: range, scale: Any) -> Any:
        direction, count = np.zeros(len(scale)), len(span)
        weights = self.rng.uniform(0.5, 1, count) * self.rng.choice([-1, 1], count) if count > 1 else 1
        direction[span.start : span.stop] = weights * scale[span.start : span.stop]
        return direction

    def _probe(self, found: Any, box: tuple[range, ...], scale: Any, serial: int) -> _Probe | None:
        """Compare a random combination of the entries in the box, whose last span is of columns."""
        op, change, count = self.op, self.plain.change, math.prod(map(len, box))
        scale = self.wide if count == 1 else scale  # its steps shrink until they cover both
        u = self._direction(box[-1], scale)
        v = self._direction(box[0], scale) if op == "hessian" else u
        reach = float(np.max(abs(self.seed) / self.wide)) or 1 if op in ("jvp", "hvp") else 1
        if op == "jvp":
            u = v = self.seed / reach
            claim = terms = found[:, 0] / reach
        elif op == "hessian":
            claim, terms = np.array([v @ (found @ u)]), abs(v) @ (abs(found) @ abs(u))
        else:
            v = self.seed / reach if op == "hvp" else v
            claim, terms = found @ u / reach, abs(found) @ abs(u) / reach
            claim, terms = (claim * u, terms * u) if op == "second_derivative" else (claim, terms)

        def curve(t: float) -> Any:
            if self.order == 2:
                return (change(t * (u + v)) - change(t * (u - v))) / 4
            return (
                change(t * u)[self.seed != 0] @ self.seed[self.seed != 0, None]
                if op == "vjp"
                else change(t * u)
            )

        grain = np.min(self.own / np.maximum(abs(u), abs(v)), initial=1)
        near = estimate(curve, self.order, grain, self.plain.eps, self.size, claim)
        natural = near.change / WIDEST**self.order
        bend = np.minimum(near.bend / WIDEST ** (self.order + 2), 1e6)  # stands for a higher derivative
        size = self.rough * self.size + np.minimum(near.change / WIDEST, 1e6)
        room = np.minimum(self.rounding * (size + bend), 0.05 * natural) / math.sqrt(count)
        room += self.rtol * abs(terms) * (1 if count == 1 else 1e-3 / count)
        # An error that is a large share of the value is itself unsure.
        room += near.error * np.where(near.kinked | (near.error < 0.05 * abs(near.value)), 1, 4)
        room[near.change == 0] += 100 * self.plain.eps  # terms that cancel in y need not in its derivative
        if op == "jvp":  # the smallest entries of v are lost when they are added to x
            room += self.rounding * np.max(abs(claim))
        excess = np.nan_to_num(abs(claim - near.value) / room)
        blurred = ~(near.error <= self.blur * np.maximum(abs(terms), natural)) & (
            (near.change > 0) | (terms != 0)
        )
        wrong, doubtful = np.max(excess) > 1, near.kinked | blurred | np.isinf(near.error)
        if not (wrong or doubtful.any()):
            return None
        k = int(np.argmax(excess if wrong else doubtful))
        row, column = box[0][0] if op == "hessian" else k, box[-1][0]
        unit = 1 if op == "jvp" else u[column]
        unit *= v[box[0][0]] if op in ("hessian", "second_derivative") else 1 / reach
        ours, theirs, error, left, right = (
            a[k] / unit for a in (claim, near.value, near.error, near.below, near.above)
        )
        if near.kinked[k]:
            told = f"y has a kink there, with {left:.6g} on one side and {right:.6g} on the other"
        elif wrong:
            told = f"differences give {theirs:.9g} (within {error:.1g})"
        else:
            told = "differences do not settle there: y jumps, is noisy, or changes by less than it is rounded"
        finding = Finding(bool(wrong), f"{self.entry(row, column)} is {ours:.9g}, but {told}.")
        return _Probe((not wrong, count.bit_length(), -excess[k]), serial, box, scale, finding)


def examine(
    plain: Plain, op: str, found: Any, seed: Any = None, expected: Any = None, rough: bool = True
) -> Finding | None:
    """The entry that is wrong, or else one that cannot be judged, if there is one.

    `rough` says that `found` may come from differences itself, and so has lost digits if y is large.
    """
    judge = _Judge(plain, op, seed, rough)
    answer = None if expected is None else judge.matrix(expected, "expected")
    try:
        matrix = judge.matrix(found, f"The {op}")
    except InputError as error:
        return Finding(True, str(error))
    with np.errstate(all="ignore"):
        for row, column in zip(*(matrix != matrix).nonzero()):
            return Finding(True, f"{judge.entry(row, column)} is NaN.")
        if answer is not None:
            return judge.against(matrix, answer)
        for row, column in zip(*(abs(matrix) == math.inf).nonzero()):
            return Finding(True, f"{judge.entry(row, column)} is infinite, which differences cannot confirm.")
        return judge.search(matrix)


def mismatch(
    f: Callable[..., Any],
    x: Any,
    args: Sequence[Any],
    op: str,
    found: Any,
    *,
    seed: Any = None,
    expected: Any = None,
) -> str | None:
    """One line on an entry of `found` that is wrong. An entry that differences cannot judge is let through.

    `found` is the highest derivative of the operator `op`, and `seed` its `v` or `w`.
    """
    finding = examine(Plain(f, x, args), op, found, seed, expected)
    return finding.text if finding and finding.wrong else None
