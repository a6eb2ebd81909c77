"""One step of an explicit Runge-Kutta method, with the tableau and the error control of SciPy's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import integrate

from ...core import Node, constant
from ...primitives import elementwise as e
from ...primitives import reductions as r
from ...primitives import structure as s
from ...primitives.windows import update
from ...scan.building import for_each
from ...transforms.branches import where_all
from ..graphs import TRUE, number, spread

#: From the time and the state to the rates of the state and of any integrals beside it, and a guard.
Rate: TypeAlias = Callable[[Node, Node], tuple[Sequence[Node], Node]]

_SAFETY, _LEAST_FACTOR, _MOST_FACTOR = 0.9, 0.2, 10


def combined(weights: Node, rows: Node) -> Node:
    return r.sum_(s.broadcast(weights, rows.shape, [1]) * rows, [0])


def _power(base: Node, exponent: float) -> Node:
    return e.exp(e.log(base) * exponent)


class Step(NamedTuple):
    """An attempt at a step. The state and its rate come in parts, of which only the first drives the rate."""

    start: Node
    end: Node
    states: Sequence[Node]
    rates: Sequence[Node]
    #: The rates of the first part at each stage.
    stages: Node
    is_accepted: Node
    #: The length of the next attempt, and whether it makes sense to try.
    length: Node
    may_go_on: Node


@dataclass
class Stepper:
    kind: type[integrate.RK45]
    rtol: float
    atols: Sequence[Node]
    #: One forwards in time, and minus one backwards.
    sign: Node
    #: Whether each stage of a state in one part gets code of its own. That is faster, but slower to compile.
    is_unrolled: bool = False
    #: Whether neighbouring entries of the state are the two parts of one complex number.
    is_complex: bool = False

    def _rms(self, values: Node) -> Node:
        return e.sqrt(r.sum_(e.square(values)) / (values.size // (1 + self.is_complex)))

    def _sizes(self, y: Node) -> Node:
        if not self.is_complex:
            return e.absolute(y)
        pairs = s.reshape(y, (y.size // 2, 2))
        return s.reshape(s.broadcast(e.sqrt(r.sum_(e.square(pairs), [1])), pairs.shape, [1]), y.shape)

    def up_to(self, t: Node, goal: Node) -> Node:
        """Return a time, or the goal if it lies beyond that."""
        return e.where(self.sign * (t - goal) > 0, goal, t)

    def first_length(self, rate: Rate, t: Node, y: Node, f: Node, span: Node) -> Node:
        scale = self.atols[0] + self.rtol * self._sizes(y)
        size, speed = self._rms(y / scale), self._rms(f / scale)
        trial = e.minimum(e.where((size < 1e-5) | (speed < 1e-5), 1e-6, 0.01 * size / speed), span)
        (later, *_), _ = rate(t + trial * self.sign, y + spread(trial * self.sign, y) * f)
        fastest = e.maximum(speed, self._rms((later - f) / scale) / trial)
        guess = _power(0.01 / fastest, 1 / (self.kind.error_estimator_order + 1))
        return e.minimum(100 * trial, e.where(fastest <= 1e-15, e.maximum(1e-3 * trial, 1e-6), guess))

    def _stages(
        self, rate: Rate, t: Node, h: Node, y: Node, rates: Sequence[Node]
    ) -> tuple[Node, Node, list[Node]]:
        """Return the new state, whether the guards hold, and the rates of each part at all stages."""
        kind, n, count = self.kind, y.size, self.kind.n_stages
        weights = np.zeros((count, count + 1))
        weights[:-1, : kind.A.shape[1]], weights[-1, :-1] = kind.A[1:], kind.B
        xs = weights, np.r_[kind.C[1:], 1.0], n * np.arange(1, count + 1, dtype=np.int64)

        def stage(rows: Sequence[Node], state: Sequence[Node]) -> tuple[Sequence[Node], Sequence[Node]]:
            (row, share, place), (known, _, has_held) = rows, state
            point = y + combined(row, known) * spread(h, y)
            (own, *others), holds = rate(t + share * h, point)
            return [update(known, place, own, [1]), point, has_held & holds], others

        if self.is_unrolled:
            earlier, last, holds = [rates[0]], y, TRUE
            for row, share in zip(weights.tolist(), xs[1].tolist()):
                first, *terms = [weight * own for weight, own in zip(row, earlier) if weight]
                last = y + sum(terms, first) * spread(h, y)
                (own,), is_fit = rate(t + share * h, last)
                earlier, holds = [*earlier, own], holds & is_fit
            return last, holds, [s.stack(earlier)]
        known = s.embed([rates[0]], [(0, range(n))], (count + 1, n))
        (known, last, holds), stacks = for_each(list(map(constant, xs)), [known, y, TRUE], stage)
        return last, holds, [known, *stacks]

    def attempt(
        self,
        rate: Rate,
        t: Node,
        states: Sequence[Node],
        rates: Sequence[Node],
        length: Node,
        goal: Node,
        was_rejected: Node,
    ) -> Step:
        kind, count, end = self.kind, self.kind.n_stages, self.up_to(t + length * self.sign, goal)
        h = end - t
        last, holds, (stages, *stacks) = self._stages(rate, t, h, states[0], rates)

        def total(weights: np.ndarray, first: Node, later: Node) -> Node:
            own = constant(np.pad(weights[1:], (0, count + 1 - len(weights))))
            return (float(weights[0]) * first + combined(own, later)) * spread(h, first)

        news = [last, *[y + total(kind.B, f, own) for y, f, own in zip(states[1:], rates[1:], stacks)]]
        errors = [combined(constant(np.array(kind.E)), stages) * spread(h, last)]
        errors += [total(kind.E, f, own) for f, own in zip(rates[1:], stacks)]
        scales = [
            a + self.rtol * e.maximum(self._sizes(y), self._sizes(z))
            for a, y, z in zip(self.atols, states, news)
        ]
        error = r.max_(s.stack([self._rms(own / scale) for own, scale in zip(errors, scales)]))
        is_accepted, ideal = error < 1, _SAFETY * _power(error, -1 / (kind.error_estimator_order + 1))
        longer = e.minimum(ideal, e.where(was_rejected, 1, number(_MOST_FACTOR)))
        length = e.absolute(h) * e.where(
            is_accepted, longer, e.where(ideal > _LEAST_FACTOR, ideal, _LEAST_FACTOR)
        )
        may_go_on = holds & (is_accepted | (length > 20 * np.finfo(float).eps * e.absolute(t) + 1e-290))
        ends = [s.along(stages, 0, count), *[s.along(own, 0, count - 1) for own in stacks]]
        return Step(t, end, news, ends, stages, is_accepted, length, may_go_on)

    def interpolated(self, start: Node, end: Node, y: Node, stages: Node, t: Node) -> Node:
        """Return the state at a time within a step."""
        share, table = e.where(e.equal(end, start), 0, (t - start) / (end - start)), self.kind.P
        weights = constant(np.array(table[:, -1]))
        for column in table.T[-2::-1]:
            weights = weights * spread(share, weights) + constant(np.array(column))
        return y + combined(weights, stages) * spread(t - start, y)


def kept(step: Step, new: Sequence[Node], old: Sequence[Node]) -> list[Node]:
    """Return the new values if a step is accepted, and else the old ones."""
    return [where_all(step.is_accepted, a, b) for a, b in zip(new, old, strict=True)]
