"""A right-hand side or an integrand, and the system that its sensitivities follow.

Where the rate jumps at a place that moves with x, the sensitivities jump too: by the jump of the rate times
the shift of that place. So a system may have a *reset*, which gives the state just after a switch. The system
of its sensitivities has one again, and that makes derivatives of any order right.

An integrand is a rate that does not depend on the state.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar, cast

import numpy as np

from ..core import FLOAT64, Node, Program, constant, like, placeholder, zeros_like
from ..primitives import elementwise as e
from ..primitives import reductions as r
from ..primitives import structure as s
from .graphs import applied, flat, floats_read_by, largest, mapped, number, program_of, pulled, pushed, spread
from .switches import switches_of

T = TypeVar("T")

_WIDER = 1e6  # margins, at which a rate that is continuous differs far more than it does at one


class Jumps(NamedTuple):
    """The programs for a system's switches. Two take the time and the state before one and after it."""

    #: From a time, a state and the consts to the modes that move with x.
    modes: Program
    #: To whether the rate jumps, and whether the reset can be trusted.
    test: Program
    #: To the new state.
    reset: Program


@dataclass(frozen=True, eq=False)
class System:
    #: From the time, the flat state and the consts to the rate, and whether its guards hold.
    rate: Program
    jumps: Jumps | None = None
    #: The consts in which it has been differentiated.
    active: frozenset[int] = frozenset()
    _derived: dict[object, object] = field(default_factory=dict, init=False)

    @property
    def programs(self) -> list[Program]:
        return [self.rate, *(self.jumps or ())]

    def with_programs(self, programs: Sequence[Program]) -> System:
        return replace(self, rate=programs[0], jumps=self.jumps and Jumps(*programs[1:]))

    @property
    def size(self) -> int:
        return self.rate.inputs[1].size

    @functools.cached_property
    def parameters(self) -> frozenset[int]:
        """The consts that have an effect on the rate or on a reset, if only through the place of a jump."""
        programs = [(self.rate, 2), *([(self.jumps.reset, 4)] if self.jumps else [])]
        return frozenset[int]().union(*[floats_read_by(*pair) for pair in programs])

    def _cached(self, key: object, make: Callable[[], T]) -> T:
        if key not in self._derived:
            self._derived[key] = make()
        return cast(T, self._derived[key])

    def _jumps(self, active: Sequence[int], forms: Sequence[Node], reset: _Reset) -> Jumps | None:
        """Return the jumps of a derived system, whose inputs have these forms and begin as these do."""
        if (switches := switches_of(self.rate, self.active | set(active))) is None:
            return None
        t, z, *consts = forms

        def own(state: Node) -> Node:
            return s.along(state, 0, range(self.size))

        def crossing(t0: Node, z0: Node, t1: Node, z1: Node, *given: Node) -> _Crossing:
            return _Crossing(self, switches, (t0, own(z0)), (t1, own(z1)), given[: len(self.rate.inputs) - 2])

        sides = t, z, t, z, *consts
        return Jumps(
            program_of(forms, lambda t, z, *given: applied(switches, [t, own(z), *given])[2:]),
            program_of(sides, lambda *given: crossing(*given).test(active)),
            program_of(sides, lambda *given: [reset(crossing(*given), given[1], given[4:])]),
        )

    def tangent(self, active: tuple[int, ...], count: int) -> System:
        """Return the system for the state and `count` tangents of it, one after the other.

        It has one more const for each of the `active` ones, with the directions in which that moves.
        """
        return self._cached((active, count), lambda: self._tangent(active, count))

    def _tangent(self, active: tuple[int, ...], count: int) -> System:
        (t, _, *consts), n = self.rate.inputs, self.size
        directions = [placeholder((count, *consts[k].shape), consts[k].dtype) for k in active]
        forms = t, placeholder(((count + 1) * n,), FLOAT64), *consts, *directions

        def each(push: Callable[[Node, Mapping[int, Node]], Node], z: Node, given: Sequence[Node]) -> Node:
            batches = s.reshape(s.along(z, 0, range(n, z.size)), (count, n)), *given[len(consts) :]
            return flat(mapped(lambda dz, *moves: [push(dz, dict(zip(active, moves)))], batches)[0])

        def rate(t: Node, z: Node, *given: Node) -> Sequence[Node]:
            args = t, s.along(z, 0, range(n)), *given
            value, holds = applied(self.rate, args)
            changes = each(lambda dz, moves: pushed(self.rate, args, {1: dz, **_from(2, moves)}), z, given)
            return s.concat([value, changes]), holds

        def reset(crossing: _Crossing, z: Node, given: Sequence[Node]) -> Node:
            return s.concat([crossing.state, each(crossing.tangent, z, given)])

        return System(program_of(forms, rate), self._jumps(active, forms, reset), self.active | set(active))

    def gradient(self, active: tuple[int, ...]) -> System:
        """Return an integrand with the gradient of its weighted sum. The weights are a new const."""
        return self._cached(("gradient", active), lambda: self._gradient(active))

    def _gradient(self, active: tuple[int, ...]) -> System:
        t, z, *consts = self.rate.inputs
        forms = t, placeholder((z.size + sum(consts[k].size for k in active),), FLOAT64), *consts, z

        def rate(t: Node, z: Node, *given: Node) -> Sequence[Node]:
            args = t, s.along(z, 0, range(self.size)), *given
            value, holds = applied(self.rate, args)
            slopes = pulled(self.rate, args, given[-1], [2 + k for k in active])
            return s.concat([value, *map(flat, slopes)]), holds

        def reset(crossing: _Crossing, z: Node, given: Sequence[Node]) -> Node:
            impulses = s.concat(list(map(flat, crossing.transposed(given[-1], active)[1:])))
            return s.concat([crossing.state, s.along(z, 0, range(self.size, z.size)) + impulses])

        return System(program_of(forms, rate), self._jumps(active, forms, reset), self.active | set(active))

    def adjoint(self, active: tuple[int, ...]) -> Adjoint:
        return self._cached(("adjoint", active), lambda: self._adjoint(active))

    def _adjoint(self, active: tuple[int, ...]) -> Adjoint:
        t, z, *consts = self.rate.inputs

        def rate(*args: Node) -> Sequence[Node]:
            return [
                flat(slope) for slope in pulled(self.rate, args, -args[-1], [1, *[2 + k for k in active]])
            ]

        def reset(crossing: _Crossing, z: Node, given: Sequence[Node]) -> Node:
            return s.concat(list(map(flat, crossing.transposed(given[-1], active))))

        forward = System(
            self.rate, self._jumps(active, self.rate.inputs, lambda crossing, *_: crossing.state)
        )
        backward = self._jumps(active, [t, z, *consts, z], reset)
        return Adjoint(forward, program_of([t, z, *consts, z], rate), backward and backward.reset)


class Adjoint(NamedTuple):
    """How the cotangents of the state and of some consts change, backwards in time.

    The programs take the cotangent of the state after the consts.
    """

    #: The system itself, with all the switches that matter for those consts.
    forward: System
    #: To the rate of each cotangent.
    rate: Program
    #: To that of the state before a switch, followed by what those of the consts gain there.
    reset: Program | None


def _from(start: int, tangents: Mapping[int, Node]) -> dict[int, Node]:
    return {start + k: tangent for k, tangent in tangents.items()}


class _Crossing:
    """A system at one of its switches, given its time and its state just `before` that and just `after`."""

    def __init__(
        self,
        system: System,
        switches: Program,
        before: tuple[Node, Node],
        after: tuple[Node, Node],
        consts: Sequence[Node],
    ) -> None:
        self.system, self.switches, self.consts = system, switches, consts
        self.before, self.after, self.sides = (
            (*before, *consts),
            (*after, *consts),
            (*before, *after, *consts),
        )
        #: The state after any reset of its own, and the rates on both sides.
        self.state = applied(system.jumps.reset, self.sides)[0] if system.jumps else after[1]
        self.leaving = after[0], self.state, *consts
        self.rates = [applied(system.rate, side)[0] for side in (self.before, self.leaving)]
        (modes, levels, _), (new_modes, new_levels, _) = (
            applied(switches, x) for x in (self.before, self.after)
        )
        speeds = self._speeds(self.before, self.rates[0])
        # A level that leaps has only followed another decision.
        reach = 10 * _WIDER * e.absolute(speeds * spread(after[0] - before[0], speeds))
        self.causes = (e.absolute(new_modes - modes) > 0) & (e.absolute(new_levels - levels) < reach)
        self.speeds = e.where(self.causes, speeds, 1)

    def _speeds(self, side: Sequence[Node], rate: Node) -> Node:
        return pushed(self.switches, side, {0: number(1), 1: rate}, 1)

    def _delays(self, dz: Node, moves: Mapping[int, Node]) -> Node:
        shifts = pushed(self.switches, self.before, {1: dz, **_from(2, moves)}, 1)
        return e.where(self.causes, -shifts / self.speeds, 0)

    def _mean(self, delays: Node) -> Node:
        return r.sum_(delays) / e.maximum(r.sum_(e.cast(self.causes, FLOAT64)), 1)

    def tangent(self, dz: Node, moves: Mapping[int, Node]) -> Node:
        """Return the tangent of the state after the switch, given that before it and those of some consts."""
        delay = self._mean(self._delays(dz, moves))
        total = dz + self.rates[0] * spread(delay, dz)
        if jumps := self.system.jumps:
            total = pushed(
                jumps.reset, self.sides, {0: delay, 1: total, 2: delay, 3: total, **_from(4, moves)}
            )
        return total - self.rates[1] * spread(delay, dz)

    def transposed(self, cotangent: Node, active: Sequence[int]) -> list[Node]:
        """Return the cotangents of the state before the switch, and of some consts."""
        seeds = like(cotangent), *[like(self.consts[k]) for k in active]
        linear = Program(seeds, (self.tangent(seeds[0], dict(zip(active, seeds[1:]))),))
        return pulled(linear, list(map(zeros_like, seeds)), cotangent, range(len(seeds)))

    def test(self, active: Sequence[int]) -> tuple[Node, Node]:
        """Return whether the rate jumps, and whether one switch explains that and is left behind."""
        low, high = self.rates
        wide = [
            applied(self.system.rate, [*[a + _WIDER * (a - b) for a, b in pairs], *self.consts])[0]
            for pairs in (zip(self.before[:2], self.after), zip(self.after[:2], self.before))
        ]
        step = e.absolute(high - low)
        is_felt = step > 1e-9 * e.maximum(e.absolute(low), e.absolute(high))
        jumps = r.any_(is_felt & ~(step <= 0.01 * e.absolute(wide[1] - wide[0])))
        probes = [_probe(k, value) for k, value in enumerate([self.state, *[self.consts[k] for k in active]])]
        delays = self._delays(probes[0], dict(zip(active, probes[1:])))
        scatter = largest(e.where(self.causes, delays - spread(self._mean(delays), delays), 0))
        slides = r.any_(self.causes & (self._speeds(self.leaving, high) * self.speeds < 0))
        return jumps, r.any_(self.causes) & (scatter <= 1e-6 * largest(delays)) & ~slides


_Reset = Callable[[_Crossing, Node, Sequence[Node]], Node]


def _probe(seed: int, value: Node) -> Node:
    """Return a direction in which no two different switches move alike."""
    shares = np.random.default_rng(seed).uniform(0.5, 1.5, value.shape).astype(value.dtype)
    return e.maximum(e.absolute(value), 1) * constant(shares)
