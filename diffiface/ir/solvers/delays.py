"""How the times of a solution move with x, and its states with them: those of outputs, steps and events."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from ..core import Node, Program, item, zeros_like
from ..primitives import elementwise as e
from ..primitives import reductions as r
from ..primitives import structure as s
from .graphs import (
    applied,
    flat,
    mapped,
    number,
    pushed,
    spread,
)
from .ode_problems import CONSTS, END, START, TIMES, Ivp, Ode

_NOT_ZERO = (
    "with an event function that jumps across zero, so the event has no derivative. Let it return a "
    "difference that passes through zero, such as y[0] - level"
)


def rates_at(problem: Ode, args: Sequence[Node], times: Node, states: Node) -> Node:
    """Return the right-hand side at each of some times and states."""
    return mapped(lambda t, y: applied(problem.system.rate, [t, y, *args[CONSTS:]])[:1], [times, states])[0]


def along(rates: Node, delays: Node, changes: Node | None) -> Node:
    """Add to the changes of some states what comes of the delays of their times."""
    moves = s.broadcast(delays, rates.shape, [1]) * rates
    return changes + moves if changes else moves


def _stretched(node: Node, first: Node | None, last: Node | None) -> Node:
    """Return the delays of the solver's own steps, which keep their shares of a span whose ends move."""
    n, start = node.params.n_first, node.args[START]
    inner, end = s.along(item(node, 0), 0, range(n)), s.along(item(node, 0), 0, n)
    shares = (inner - spread(start, inner)) / spread(end - start, inner)
    terms = [own * spread(delay, own) for delay, own in ((first, 1 - shares), (last, shares)) if delay]
    return sum(terms[1:], terms[0])


def delayed(
    node: Node, states: Node, changes: Node | None, tangents: Sequence[Node | None]
) -> list[Node | None]:
    """Return the tangents of a call's results, given the `changes` of the states at fixed times."""
    problem: Ivp = node.params
    times, consts = item(node, 0), node.args[CONSTS:]
    moves = {2 + k: tangent for k, tangent in enumerate(tangents[CONSTS:]) if tangent}

    def delay(event: Program, t: Node, y: Node, exact: Node, change: Node) -> list[Node]:
        rate = applied(problem.system.rate, [t, y, *consts])[0]
        speed = pushed(event, [t, y, *consts], {0: number(1), 1: rate})
        level = applied(event, [t, exact, *consts])[0]
        has_jumped = e.absolute(level) > 1e-6 * e.absolute(speed) * e.absolute(t - node.args[START])
        return [-pushed(event, [t, y, *consts], {1: change, **moves}) / speed, has_jumped]

    given = tangents[TIMES] if not problem.has_steps else None
    causes = [problem.terminal, *range(len(problem.events))]
    parts, start = (
        [(range(problem.n_first), given and s.along(given, 0, range(problem.n_first)))],
        problem.n_first,
    )
    for cause, count in zip(causes, [1, *problem.counts]):
        rows = range(start, start := start + count)
        if cause is None:
            parts.append((rows, (end := tangents[END]) and flat(end)))
        elif count:
            arrays = times, states, item(node, 1), changes or zeros_like(states)
            batches = [s.along(a, 0, rows) for a in arrays]
            found, has_jumped = mapped(functools.partial(delay, problem.events[cause]), batches)
            anything = r.sum_(s.concat([flat(a) for a in (batches[-1], *moves.values())]))
            spoiled = anything * problem.origin.flagged(r.any_(has_jumped), _NOT_ZERO, 0, np.nan)
            parts.append((rows, found + spread(spoiled, found)))
    if problem.has_steps and (tangents[START] or parts[1][1]):
        parts[0] = parts[0][0], _stretched(node, tangents[START], parts[1][1])
    delays, moved = [], []
    for rows, own in parts:
        t, y, change = (s.along(a, 0, rows) for a in (times, states, changes or zeros_like(states)))
        delays.append(own or zeros_like(t))
        moved.append(along(rates_at(problem, node.args, t, y), own, change) if own and rows else change)
    return [s.concat(delays), s.concat(moved), *[None] * (len(problem.forms) - 2)]
