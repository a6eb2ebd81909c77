"""A whole solve by an explicit Runge-Kutta method, and the adjoint of one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

import numpy as np
from scipy import integrate

from ...core import FLOAT64, INT, Node, Program, constant, full, zeros_like
from ...higher_order import every_node, higher_order
from ...primitives import elementwise as e
from ...primitives import reductions as r
from ...primitives import structure as s
from ...primitives.opaque import argsort
from ...primitives.windows import update, window
from ...scan.building import for_each, when, while_loop
from ...transforms.branches import where_all
from ..bisection import HALVINGS, MARGIN
from ..callbacks import filled
from ..graphs import FALSE, TRUE, applied, flat, is_finite, number, spread
from ..methods import Method
from ..ode_problems import TIMES
from ..switches import MOST_STOPS
from ..systems import Adjoint, System
from .steps import Rate, Step, Stepper, kept

Nodes = Sequence[Node]

_MOST_WORK = 2 * 10**9  # entries that a solve may compute, since Ctrl-C cannot stop machine code
_MOST_STORED = 2**23  # entries
_MOST_UNROLLED = 400  # entries that one evaluation of the rate computes


def serves(method: Method) -> bool:
    """Tell whether a method and its options are among those that are written here."""
    return method.kind in (integrate.RK45, integrate.RK23) and method.options.keys() <= {
        "max_step",
        "first_step",
    }


def _option(method: Method, name: str, consts: Nodes) -> Node | None:
    value = filled(method.options.get(name), consts)
    if isinstance(value, Node):
        return s.reshape(e.cast(value, FLOAT64), ())
    return None if value is None else number(cast(float, value))


def _work(rate: Program) -> int:
    return sum(node.size for node in every_node(rate) if node.args)


def _most_steps(rate: Program) -> int:
    return max(1000, _MOST_WORK // (1000 + 10 * _work(rate)))


def _differs(a: Node, b: Node) -> Node:
    return r.any_(e.absolute(a - b) > 0)


def _located(modes_at: Callable[[Node], Node], modes: Node, start: Node, end: Node) -> list[Node]:
    """Return the last time with some modes, and times on both sides of it that are clear of any tie."""

    def halved(state: Nodes) -> tuple[Node, Nodes]:
        low, high = state
        middle = 0.5 * (low + high)
        is_past = _differs(modes_at(middle), modes)
        goes_on = e.not_equal(middle, low) & e.not_equal(middle, high)
        return goes_on, [e.where(is_past, low, middle), e.where(is_past, middle, high)]

    low, high = while_loop(TRUE, [start, end], halved, HALVINGS)[1]
    margin = e.copysign(MARGIN * e.maximum(e.absolute(high), e.absolute(end - start)), end - start)
    return [low, e.where(e.absolute(low - start) > e.absolute(margin), low - margin, start), high + margin]


class _Solve:
    """The steps from the start of a span to its end."""

    def __init__(
        self, system: System, method: Method, args: Nodes, clock: Program | None, may_jump: bool
    ) -> None:
        self.system, self.method, self.clock, self.may_jump = system, method, clock, may_jump
        self.start, self.end, _, self.first, atol, *self.consts = args
        self.sign = e.where(self.end < self.start, -1, number(1))
        is_small = _work(system.rate) <= _MOST_UNROLLED and not any(map(higher_order, system.rate.nodes))
        kind = cast("type[integrate.RK45]", method.kind)
        self.stepper = Stepper(kind, method.rtol, [atol], self.sign, is_small, method.is_complex)
        self.longest = _option(method, "max_step", self.consts) or number(np.inf)

    def rate(self, t: Node, y: Node) -> tuple[Nodes, Node]:
        value, holds = applied(self.system.rate, [t, y, *self.consts])
        return [value], holds

    def _modes(self, t: Node, y: Node) -> list[Node]:
        return applied(self.system.jumps.modes, [t, y, *self.consts]) if self.system.jumps else []

    def _hands(self, t: Node) -> Node:
        assert self.clock is not None
        return applied(
            self.clock, [t, s.along(self.first, 0, range(self.clock.inputs[1].size)), *self.consts]
        )[0]

    def attempt(
        self,
        stepper: Stepper,
        rate: Rate,
        t: Node,
        parts: Nodes,
        length: Node,
        goal: Node,
        was_rejected: Node,
    ) -> tuple[Step, Node]:
        """Attempt a step that stops at any switch of the clock. Return it, and the time at which to go on.

        The `parts` are those of the state, and then their rates.
        """
        given = parts[: len(parts) // 2], parts[len(parts) // 2 :], length
        if self.clock is None:
            return (step := stepper.attempt(rate, t, *given, goal, was_rejected)), step.end
        far, modes = stepper.up_to(t + length * stepper.sign, goal), self._hands(t)
        is_coarse = ~(r.sum_(e.absolute(self._hands(self.end) - self._hands(self.start))) > MOST_STOPS)
        is_cut = is_coarse & _differs(self._hands(far), modes)
        stop, after = when(is_cut, lambda: _located(self._hands, modes, t, far)[1:], [goal, goal])
        step, after = stepper.attempt(rate, t, *given, stop, was_rejected), stepper.up_to(after, goal)
        has_arrived = is_cut & step.is_accepted
        rates = when(has_arrived, lambda: rate(after, step.states[0])[0], step.rates)
        length = e.where(has_arrived, e.maximum(step.length, length), step.length)
        return step._replace(rates=rates, length=length), e.where(has_arrived, after, step.end)

    def _crossed(self, step: Step, onward: Node, y: Node, modes: Node) -> list[Node]:
        """Cut a step at its first switch. Return that time, where to go on, and whether that is sound."""
        jumps, (start, end) = self.system.jumps, step[:2]
        assert jumps is not None

        def at(t: Node) -> Node:
            return self.stepper.interpolated(start, end, y, step.stages, t)

        low, before, after = _located(lambda t: self._modes(t, at(t))[0], modes, start, onward)
        sides = before, at(before), after, at(after), *self.consts
        has_jumped, is_sound = applied(jumps.test, sides)
        state = where_all(has_jumped, applied(jumps.reset, sides)[0], sides[3]) if self.may_jump else sides[3]
        is_fine = ~has_jumped | is_sound if self.may_jump else ~has_jumped
        return [low, after, state, self.rate(after, state)[0][0], is_fine, *self._modes(after, sides[3])]

    def run(
        self, notes: Nodes, note: Callable[[Step, Node, Node, Nodes], Nodes]
    ) -> tuple[Node, Node, Node, Nodes]:
        """Return whether the end is reached, the last state, the number of attempts, and the last `notes`.

        `note` takes each attempt, its first state, the time up to which it holds, and the notes so far.
        """
        (f,), holds = self.rate(self.start, self.first)
        span = e.absolute(self.end - self.start)
        length = _option(self.method, "first_step", self.consts)
        is_valid = holds & (self.longest > 0) & r.all_(is_finite(self.first) & (self.stepper.atols[0] >= 0))
        is_valid = is_valid & ((length > 0) & (length <= span) if length else span > 0)
        length = length or self.stepper.first_length(self.rate, self.start, self.first, f, span)

        def attempt(state: Nodes) -> tuple[Node, Nodes]:
            t, y, f, length, was_rejected, _, count, *rest = state
            modes, so_far = rest[: bool(self.system.jumps)], rest[bool(self.system.jumps) :]
            allowed = e.minimum(length, self.longest)
            step, onward = self.attempt(self.stepper, self.rate, t, [y, f], allowed, self.end, was_rejected)
            ends = [step.end, onward, *step.states, *step.rates, TRUE, *self._modes(onward, step.states[0])]
            if modes:
                ends = when(
                    step.is_accepted & _differs(ends[-1], modes[0]),
                    lambda: self._crossed(step, onward, y, modes[0]),
                    ends,
                )
            reach, t_new, y_new, f_new, is_sound, *new_modes = ends
            t_new, y_new, f_new, *new_modes = kept(step, [t_new, y_new, f_new, *new_modes], [t, y, f, *modes])
            is_fine = step.may_go_on & is_sound & (step.length > 0)
            following = [t_new, y_new, f_new, step.length, ~step.is_accepted, is_fine, count + 1, *new_modes]
            return is_fine & (self.sign * (self.end - t_new) > 0), [*following, *note(step, y, reach, so_far)]

        modes = self._modes(self.start, self.first)
        state = [self.start, self.first, f, length, FALSE, is_valid, full((), 0, INT), *modes, *notes]
        is_running, last = while_loop(is_valid, state, attempt, _most_steps(self.system.rate))
        return last[5] & ~is_running, last[1], last[6], last[7 + len(modes) :]

    def ordered(self, times: Node, is_sorted: bool) -> tuple[Node, Node | None, Node]:
        """Return some times as they are met, their places, and whether they all lie within the span."""
        signs = spread(self.sign, times)
        order = None if is_sorted else argsort(signs * times)
        is_inside = (signs * (times - spread(self.start, times)) >= 0) & (
            signs * (spread(self.end, times) - times) >= 0
        )
        return s.take(times, order) if order else times, order, r.all_(is_inside)


class Solved(NamedTuple):
    states: Node
    evaluations: Node
    is_done: Node


def solved(
    system: System, method: Method, args: Nodes, is_sorted: bool, clock: Program | None = None
) -> Solved:
    """Return the states at some times. The arguments are those of the primitives for ODEs."""
    solve, m, n = _Solve(system, method, args, clock, may_jump=True), args[TIMES].size, system.size
    times, order, is_inside = solve.ordered(args[TIMES], is_sorted)
    padded = s.concat([times, flat(solve.sign * np.inf)])

    def note(step: Step, y: Node, reach: Node, notes: Nodes) -> Nodes:
        def is_due(k: Node) -> Node:
            return solve.sign * (window(padded, k, (), ()) - reach) <= 0

        def write(state: Nodes) -> tuple[Node, Nodes]:
            k, rows = state
            row = solve.stepper.interpolated(step.start, step.end, y, step.stages, window(padded, k, (), ()))
            return is_due(k + 1), [k + 1, update(rows, k * n, row, [1])]

        return while_loop(step.is_accepted & is_due(notes[0]), notes, write, m)[1]

    is_done, last, attempts, (count, rows) = solve.run([full((), 0, INT), full((m, n), 0, FLOAT64)], note)
    is_written = constant(np.arange(m, dtype=INT)) < spread(count, times)  # unless a switch lies at the end
    rows = e.where(s.broadcast(is_written, rows.shape, [1]), rows, spread(last, rows))
    evaluations = attempts * solve.stepper.kind.n_stages + (
        2 - (method.options.get("first_step") is not None)
    )
    return Solved(s.scatter_add(rows, order, m) if order else rows, evaluations, is_done & is_inside)


def cotangents(
    adjoint: Adjoint, method: Method, args: Nodes, is_sorted: bool, clock: Program | None
) -> tuple[Node, Node]:
    """Return the gradient of the weighted states, and whether it is done. The arguments are the adjoint's."""
    *args, weights, atol = args
    solve, n = _Solve(adjoint.forward, method, args, clock, may_jump=False), adjoint.forward.size
    times, order, is_inside = solve.ordered(args[TIMES], is_sorted)
    kind, sign = solve.stepper.kind, solve.sign
    width = 2 + (kind.n_stages + 2) * n  # for the two times, the first state and the stages of one step
    room = max(16, min(method.capacity, _MOST_STORED // width))

    def store(step: Step, y: Node, reach: Node, notes: Nodes) -> Nodes:
        k, reaches, table = notes
        place, row = e.minimum(k, room - 1), s.concat(list(map(flat, [step.start, step.end, y, step.stages])))
        reaches = update(reaches, place, e.where(step.is_accepted, sign * reach, np.inf), [])
        return k + e.cast(step.is_accepted, INT), reaches, update(table, place * width, row, [1])

    notes = full((), 0, INT), full((room,), np.inf, FLOAT64), full((room, width), 0, FLOAT64)
    is_done, _, _, (count, reaches, table) = solve.run(notes, store)
    is_done = is_done & is_inside & (count <= room)

    def place_of(t: Node) -> Node:
        passed = r.sum_(e.where(reaches < spread(sign * t, reaches), 1, zeros_like(reaches)))
        return e.maximum(e.minimum(e.cast(passed, INT), e.minimum(count, room) - 1), 0)

    def rate(t: Node, cotangent: Node) -> tuple[Nodes, Node]:
        row = window(table, place_of(t) * width, (width,), [1])
        start, end = s.along(row, 0, 0), s.along(row, 0, 1)
        stages = s.reshape(s.along(row, 0, range(2 + n, width)), (kind.n_stages + 1, n))
        y = solve.stepper.interpolated(start, end, s.along(row, 0, range(2, 2 + n)), stages, t)
        own, *others = applied(adjoint.rate, [t, y, *solve.consts, cotangent])
        return [own, s.concat(others)] if others else [own], TRUE

    atols = [s.along(atol, 0, part) for part in (range(n), range(n, atol.size)) if part]
    stepper, parts = Stepper(kind, method.rtol, atols, -sign), len(atols)

    def leg(rows: Nodes, state: Nodes) -> tuple[Nodes, Nodes]:
        (goal, weight), (t, length, was_fine, *totals) = rows, state

        def attempt(state: Nodes) -> tuple[Node, Nodes]:
            t, length, was_rejected, _, *rest = state
            # A step must not pass over what the state has had to resolve.
            place = place_of(t)
            behind = e.where(place < 3, sign * solve.start, window(reaches, e.maximum(place - 3, 0), (), ()))
            allowed = e.minimum(e.minimum(length, solve.longest), sign * t - behind)
            step, onward = solve.attempt(stepper, rate, t, rest, allowed, goal, was_rejected)
            t_new, *new = kept(step, [onward, *step.states, *step.rates], [t, *rest])
            is_fine, is_short = step.may_go_on & (step.length > 0), step.is_accepted & e.equal(onward, goal)
            length = e.where(is_short, e.maximum(step.length, allowed), step.length)
            return is_fine & ~is_short, [t_new, length, ~step.is_accepted, is_fine, *new]

        first = [t, length, FALSE, was_fine, *totals, *rate(t, totals[0])[0]]
        is_running, last = while_loop(
            was_fine & e.not_equal(t, goal), first, attempt, _most_steps(adjoint.rate)
        )
        return [goal, last[1], last[3] & ~is_running, last[4] + weight, *last[5 : 4 + parts]], []

    goals = s.flip(s.concat([flat(solve.start), times]), 0)
    gains = s.flip(s.concat([full((1, n), 0, FLOAT64), s.take(weights, order) if order else weights]), 0)
    state = [s.along(goals, 0, 0), number(np.inf), is_done, *map(zeros_like, atols)]
    _, _, is_done, *totals = for_each([goals, gains], state, leg)[0]
    return s.concat(totals), is_done
