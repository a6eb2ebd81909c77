"""Brent's method for a root in a bracket, with the choices that `brentq` makes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...core import INT, Node, full
from ...primitives import elementwise as e
from ...scan.building import while_loop
from ..graphs import is_finite, number


class Bracketing(NamedTuple):
    """The arguments of `brentq`. The ends are numbers, or holes for them."""

    ends: tuple[object, object]
    xtol: float
    rtol: float
    maxiter: int


class _State(NamedTuple):
    #: The best point, the one before it and one on the other side of the root, and the values there.
    best: Node
    last: Node
    other: Node
    at_best: Node
    at_last: Node
    at_other: Node
    #: The last step, and the one before that.
    step: Node
    earlier_step: Node
    iterations: Node
    holds: Node


def _arranged(state: _State) -> _State:
    """Keep the root between `best` and `other`, with the smaller value at `best`."""
    best, last, other, at_best, at_last, at_other, step, earlier_step, iterations, holds = state
    has_crossed = ((at_last < 0) & (at_best > 0)) | ((at_last > 0) & (at_best < 0))
    other, at_other = e.where(has_crossed, last, other), e.where(has_crossed, at_last, at_other)
    step, earlier_step = (e.where(has_crossed, best - last, own) for own in (step, earlier_step))
    swaps = e.absolute(at_other) < e.absolute(at_best)
    pairs = (
        (other, best),
        (best, last),
        (best, other),
        (at_other, at_best),
        (at_best, at_last),
        (at_best, at_other),
    )
    return _State._make(
        [*[e.where(swaps, *pair) for pair in pairs], step, earlier_step, iterations + 1, holds]
    )


def _next_steps(state: _State, least: Node) -> tuple[Node, Node]:
    best, last, other, at_best, at_last, at_other, step, earlier_step, _, _ = state
    near, far = (at_last - at_best) / (last - best), (at_other - at_best) / (other - best)
    quadratic = -at_best * (at_other * far - at_last * near) / (far * near * (at_other - at_last))
    guess = e.where(e.equal(last, other), -at_best * (best - last) / (at_best - at_last), quadratic)
    half, before = 0.5 * (other - best), e.absolute(earlier_step)
    is_good = (before > least) & (e.absolute(at_best) < e.absolute(at_last))
    is_good = is_good & (2 * e.absolute(guess) < e.minimum(before, 3 * e.absolute(half) - least))
    return e.where(is_good, guess, half), e.where(is_good, step, half)


def root_of(
    function: Callable[[Node], Sequence[Node]], low: Node, high: Node, options: Bracketing
) -> tuple[Node, Node, Node]:
    """Return the root, the iterations and whether it is done. `function` gives a value and a guard."""

    def least_step(state: _State) -> Node:
        return 0.5 * (options.xtol + options.rtol * e.absolute(state.best))

    def goes_on(state: _State) -> Node:
        is_wide = e.absolute(0.5 * (state.other - state.best)) >= least_step(state)
        return state.holds & is_wide & e.not_equal(state.at_best, 0)

    def iteration(parts: Sequence[Node]) -> tuple[Node, Sequence[Node]]:
        state = _State._make(parts)
        least = least_step(state)
        step, earlier_step = _next_steps(state, least)
        best = state.best + e.where(
            e.absolute(step) > least, step, e.copysign(least, state.other - state.best)
        )
        value, holds = function(best)
        points = best, state.best, state.other, value, state.at_best, state.at_other
        state = _arranged(_State(*points, step, earlier_step, state.iterations, holds & is_finite(value)))
        return goes_on(state), state

    (at_low, low_holds), (at_high, high_holds), zero = function(low), function(high), number(0)
    is_valid = low_holds & high_holds & (e.sign(at_low) * e.sign(at_high) < 0)
    first = _arranged(_State(high, low, zero, at_high, at_low, zero, zero, zero, full((), 0, INT), is_valid))
    is_running, parts = while_loop(goes_on(first), first, iteration, options.maxiter - 1)
    last = _State._make(parts)
    return last.best, last.iterations, last.holds & ~is_running
