"""The calls of `solve_ivp` and `odeint` that give the value of a node, with their results as it has them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias, cast

import numpy as np
from scipy import integrate

from ....ir.solvers.callbacks import Array
from ....ir.solvers.methods import has_succeeded
from ....ir.solvers.ode_problems import ATOL, CONSTS, END, FIRST, START, TIMES, Ivp
from ....trees.pairs import interleaved, joined
from .results import Result, leaves_of


class Outline(NamedTuple):
    """What decides the shapes of a result, and so the path that the function takes."""

    message: str
    has_failed: bool
    n_first: int
    counts: tuple[int, ...] = ()
    terminal: int | None = None
    has_moved: bool = True


class Solved(NamedTuple):
    outline: Outline
    #: The times, the states, the number of evaluations, and any other numbers.
    values: list[Array]
    result: Result


class Limit(NamedTuple):
    """The attributes of an event."""

    terminal: float
    direction: float


Run: TypeAlias = Callable[[Ivp, Sequence[Array]], Solved]


class Steered(Exception):
    """What the right-hand side writes into its state changes the solution, which no derivative knows of."""


def unsteered(run: Run, problem: Ivp, args: Sequence[Array]) -> Solved:
    """Solve a problem. Writing into the state is fine while it hardly matters, as for a clipped rounding."""
    solved = run(problem, args)
    if problem.writes:
        states, others = solved.values[1], run(replace(problem, writes=None), args).values[1]
        allowed = 10 * (args[ATOL] + problem.method.rtol * np.maximum(abs(states).max(0), abs(args[FIRST])))
        if states.shape != others.shape or np.any(abs(states - others) > allowed):
            raise Steered
    return solved


def _rate(problem: Ivp, consts: Sequence[Array]) -> Callable[..., Array]:
    rate = problem.origin.guarded(problem.system.rate, consts)
    if problem.writes is None:
        return rate
    left = problem.origin.guarded(problem.writes, consts)

    def writing(t: float, y: Array) -> Array:
        value, y[...] = rate(t, y), left(t, y)
        return value

    return writing


def _on_complex(function: Callable[..., Array], result: Callable[[Array], Array]) -> Callable[..., Array]:
    return lambda t, y: result(function(t, interleaved(y)))


def real_states(rows: Array, size: int) -> Array:
    """Return some states that SciPy has given, as rows of `size` real numbers."""
    return np.reshape(interleaved(rows) if np.iscomplexobj(rows) else rows, (-1, size))


def run_solve_ivp(
    settings: Mapping[str, object],
    has_times: bool,
    limits: Sequence[Limit],
    problem: Ivp,
    args: Sequence[Array],
) -> Solved:
    """The result is SciPy's own, complex if the user's state is. The values are real."""
    origin, consts, first, is_complex = problem.origin, args[CONSTS:], args[FIRST], problem.method.is_complex
    rate, events = _rate(problem, consts), [origin.guarded(event, consts) for event in problem.events]
    if is_complex:
        rate, events = _on_complex(rate, joined), [_on_complex(event, np.asarray) for event in events]
    for event, limit in zip(events, limits):
        vars(event).update(limit._asdict())
    result = cast("Callable[..., dict[str, Array]]", integrate.solve_ivp)(
        *(rate, (args[START], args[END]), np.array(joined(first) if is_complex else first)),
        method=problem.method.kind,
        t_eval=np.array(args[TIMES]) if has_times else None,
        events=events or None,
        atol=args[ATOL][:: 1 + is_complex],
        **settings,
        **problem.method.own_options(origin, consts, for_odeint=False),
    )
    times, states = np.asarray(result["t"], float), real_states(np.transpose(result["y"]), first.size)
    pairs = zip(result["t_events"], result["y_events"]) if events else ()
    found = [(t, real_states(y, first.size)) for t, y in pairs]
    counts, status, has_moved = (
        tuple([len(t) for t, _ in found]),
        int(result["status"]),
        has_times or len(times) > 1,
    )
    terminal = next(
        (k for k, limit in enumerate(limits) if status == 1 and counts[k] == limit.terminal > 0), None
    )
    if not has_times:
        end, inner = (times[-1:], states[-1:]), slice(1, -1) if problem.has_steps else slice(0)
        times, states = times[inner], states[inner]
    elif terminal is not None:
        end = found[terminal][0][-1:], found[terminal][1][-1:]
    else:  # only a dense output needs it, and only the time
        dense = cast("integrate.OdeSolution | None", result["sol"])
        end = np.array([dense.ts[-1] if dense else args[END]]), first[None]
    values = list(map(np.concatenate, zip((times, states), end, *found)))
    outline = Outline(str(result["message"]), status < 0, len(times), counts, terminal, has_moved)
    return Solved(
        outline,
        [*values, *leaves_of([result[name] for name in ("nfev", "njev", "nlu")])],
        cast(Result, result),
    )


def run_odeint(rtol: object, full_output: bool, problem: Ivp, args: Sequence[Array]) -> Solved:
    origin, consts, times = problem.origin, args[CONSTS:], args[TIMES]
    states, report = cast("Callable[..., tuple[Array, Result]]", integrate.odeint)(
        *(_rate(problem, consts), args[FIRST], times),
        rtol=rtol,
        atol=args[ATOL],
        tfirst=True,
        full_output=True,
        **problem.method.own_options(origin, consts, for_odeint=True),
    )
    values = [np.r_[times, times[-1:]], np.r_[states, states[-1:]], cast(Array, report["nfe"])[-1:]]
    outline = Outline(str(report["message"]), not has_succeeded(report), len(times))
    return Solved(outline, [*values, *leaves_of(report if full_output else None)], report)
