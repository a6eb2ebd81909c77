"""`solve_ivp` and `odeint`."""

from __future__ import annotations

import copy
import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np
from scipy import integrate

from ...._util.identity import identity
from ....ir.core import Node, Program
from ....ir.primitives import structure as s
from ....ir.solvers.callbacks import Array
from ....ir.solvers.marks import with_still_roots
from ....ir.solvers.methods import IMPLICIT, Method, Sparsity, from_odeint
from ....ir.solvers.native.runge_kutta import serves
from ....ir.solvers.ode import ivp
from ....ir.solvers.ode_problems import CONSTS, END, FIRST, START, TIMES, Ivp
from ....ir.solvers.systems import System
from ....sparse.colouring import colour_columns
from ....sparse.graph import rows_of
from ....sparse.patterns import jacobian_pattern
from ....trace import invoke
from ....trace.hooks.compiled import Function
from ....trace.instrument import HOOKS
from ....trace.values import static, values_of
from ....trees.pairs import interleaved, joined
from .call import HOLDS, Call, forms_of, node_of, number_in
from .ode_runs import Limit, Outline, Run, Solved, Steered, real_states, run_odeint, run_solve_ivp, unsteered
from .results import Result, in_forms, rebuilt
from .routing import defines
from .solutions import DenseSolution, steps_of

_DENSE = 50  # equations, up to which a Jacobian is taken as dense
_ODEINT_TOLERANCE = 1.49012e-8
_WRITING = "Write into a copy of y. For a reset, end the solve by an event and start another."
_EXPLICIT = integrate.RK23, integrate.RK45, integrate.DOP853
_FOR_IMPLICIT = "jac", "jac_sparsity", "lband", "uband", "min_step"


def _system(recorded: Program, is_implicit: bool) -> tuple[System, Sparsity | None]:
    """Return the system for a right-hand side, and the pattern of its Jacobian if that is worth using."""
    system, (t, y, *consts) = System(with_still_roots(recorded)), recorded.inputs
    if not is_implicit or y.size <= _DENSE:
        return system, None
    pattern = jacobian_pattern(Program((y, t, *consts), recorded.outputs), 1, 1)
    is_sparse = 4 * pattern.nnz < y.size**2
    return system, Sparsity(rows_of(pattern), pattern.indices, colour_columns(pattern)) if is_sparse else None


def _again(run: Run, outline: Outline, problem: Ivp, args: Sequence[Array]) -> Sequence[Array]:
    """After a failed guard the arguments may be NaN, on which some of SciPy's steppers never end."""
    first = problem.origin.guarded(problem.system.rate, args[CONSTS:])(args[START], args[FIRST])
    if np.isnan(first).any() or np.isnan(args[:TIMES]).any():
        raise ValueError("The first rate is not a number.")
    solved = unsteered(run, problem, args)
    return in_forms(solved.values if solved.outline == outline else [], problem.forms)


def _completed(problem: Ivp, run: Run, outline: Outline, values: Sequence[Array]) -> Ivp:
    """Return a problem with the form of one of its results, which all others must have."""
    return replace(
        problem,
        forms=forms_of(values),
        call=functools.partial(_again, run, outline),
        is_native=serves(problem.method)
        and not (problem.events or problem.has_steps or problem.writes or outline.has_failed),
        counts=outline.counts,
        terminal=outline.terminal,
        n_first=outline.n_first,
        has_failed=outline.has_failed,
    )


class _Recorded(NamedTuple):
    node: Node
    solved: Solved
    times: Array
    states: Array
    others: list[Node]


def _record(
    call: Call,
    kind: type[integrate.OdeSolver],
    given: Sequence[Array],
    options: Mapping[str, object],
    run: Run,
    is_complex: bool = False,
) -> _Recorded:
    """`given` are the node's first arguments. The programs give the rate, the state then, and the events."""
    apart = "rtol", "atol", "jac"
    holed = call.holed({name: own for name, own in options.items() if not (name in apart or own is None)})
    rtol, args = (
        max(number_in(options, "rtol", 0), 100 * float(np.finfo(float).eps)),
        list(map(node_of, given)),
    )
    call.origin.allow(100 * max(rtol, min(number_in(options, "atol", 0), 1e-3)))

    def attempt(values: Sequence[Array]) -> tuple[Ivp, Solved]:
        key = call.programs[0], issubclass(kind, IMPLICIT)
        system, sparsity = call.origin.shared(key, lambda: _system(*key))
        has_jac, events = key[1] and options.get("jac") is not None and not is_complex, call.programs[2:]
        method = Method(kind, system.rate, rtol, holed, sparsity, has_jac, is_complex=is_complex)
        writes = None if (left := call.programs[1]).outputs[0] is left.inputs[1] else left
        problem = Ivp(
            origin=call.origin, forms=(), system=system, method=method, events=tuple(events), writes=writes
        )
        try:
            return problem, unsteered(run, problem, values)
        except Steered:
            call.refuse("a function that changes the solution by writing into its y", _WRITING)

    problem, solved = call.solve(args, attempt)
    outline, values = solved.outline, [*solved.values, HOLDS]
    problem = replace(problem, method=replace(problem.method, evaluations=int(values[2].max(initial=0))))
    node = ivp(_completed(problem, run, outline, values), [*args, *call.consts])
    times, states, *others = call.emit(
        node, values, outline if problem.events or outline.has_failed else None
    )
    end, last = (s.along(own, 0, outline.n_first) for own in (times, states))
    states = call.with_hints(states, call.programs[0], [args[END] if outline.terminal is None else end, last])
    return _Recorded(node, solved, call.traced(times, values[0]), call.traced(states, values[1]), others)


def _with_steps(node: Node, run: Run, solved: Solved) -> tuple[Node, Sequence[Array]]:
    """Return a node for the same solve that gives the solver's own steps, and its values."""
    inner = [cast(Array, solved.result[name]).T[1:-1] for name in "ty"]
    inner[1] = real_states(inner[1], node.args[FIRST].size)
    values = [*map(np.concatenate, zip(inner, solved.values)), *solved.values[2:], HOLDS]
    outline = solved.outline._replace(n_first=len(inner[0]))
    return ivp(_completed(replace(node.params, has_steps=True), run, outline, values), node.args), values


def _setting(event: object, name: str) -> float:
    try:
        return static(HOOKS.attribute(event, name)) or 0
    except AttributeError:
        return 0


@defines("scipy.integrate.solve_ivp")
def solve_ivp(
    call: Call,
    fun: Function,
    t_span: Sequence[object],
    y0: object,
    method: object = "RK45",
    t_eval: object = None,
    dense_output: object = False,
    events: Function | Sequence[Function] | None = None,
    vectorized: object = False,
    args: Sequence[object] | None = None,
    **options: object,
) -> Result:
    kind, first = getattr(integrate, method, None) if isinstance(method, str) else method, call.numbers(y0)
    if not (
        isinstance(kind, type) and issubclass(kind, integrate.OdeSolver) and first.ndim == 1 and first.size
    ):
        cast(Function, integrate.solve_ivp)(
            np.add, (0, 0), values_of(first), method
        )  # which says what is wrong
        call.refuse("a y0 without entries", "Leave that call out.")
    more, idle = () if args is None else tuple(args), _FOR_IMPLICIT if kind in _EXPLICIT else ()
    options = {"rtol": 1e-3, "atol": 1e-6} | {name: own for name, own in options.items() if name not in idle}
    start, end = map(call.scalar, t_span)
    wanted = call.floats(np.empty(0) if t_eval is None else t_eval)
    is_complex, atol = first.dtype.kind == "c", call.broadcast(options["atol"], first.shape)
    as_real, as_given = (interleaved, joined) if is_complex else (identity, identity)
    given = start, end, wanted, as_real(first), np.repeat(atol, 2) if is_complex else atol

    def rate(t: Array, parts: Array) -> list[Array]:
        before = node_of(y := as_given(parts))
        value = (call.numbers if is_complex else call.floats)(
            invoke(fun, t, y[:, None] if vectorized else y, *more)
        )
        if is_complex and node_of(y) is not before:
            call.refuse("a function that writes into its complex y", _WRITING)
        return [call.floats(as_real(np.broadcast_to(value.ravel() if vectorized else value, y.shape))), parts]

    def level(event: Function, t: Array, parts: Array) -> list[Array]:
        return [call.scalar(invoke(event, t, as_given(parts), *more))]

    functions = [] if events is None else [events] if callable(events) else list(events)
    call.callback(rate, start, given[FIRST])
    for event in functions:
        call.callback(functools.partial(level, event), start, given[FIRST])
    limits = [Limit(_setting(event, "terminal"), _setting(event, "direction")) for event in functions]
    settings = {"dense_output": static(dense_output), "rtol": static(options["rtol"])}
    run = functools.partial(run_solve_ivp, settings, t_eval is not None, limits)
    node, solved, times, states, others = _record(call, kind, given, options, run, is_complex)
    states = as_given(states)

    result, n = copy.copy(solved.result), solved.outline.n_first
    result.update(rebuilt(call, {name: result[name] for name in ("nfev", "njev", "nlu")}, iter(others)))
    if t_eval is None:
        whole = functools.partial(_with_steps, node, run, solved)
        result["t"], result["y"] = steps_of(call, result, (start, first), (times[0], states[0]), whole)
    elif n:
        result["t"], result["y"] = given[TIMES][:n].copy(), states[:n].T.copy()
    if dense := cast("integrate.OdeSolution | None", result["sol"]):
        result["sol"] = DenseSolution(call, node, dense, given[START], times[n])
    if events is not None:
        ends = list(itertools.pairwise(itertools.accumulate(solved.outline.counts, initial=n + 1)))
        for name, rows in ("t_events", times), ("y_events", states):
            result[name] = [rows[a:b].copy() if b > a else np.array([]) for a, b in ends]
    return result


@defines("scipy.integrate.odeint")
def odeint(
    call: Call,
    func: Function,
    y0: object,
    t: object,
    args: tuple[object, ...] = (),
    col_deriv: object = False,
    full_output: bool = False,
    tfirst: bool = False,
    **options: object,
) -> object:
    first, times = call.floats(np.atleast_1d(call.floats(y0))), call.floats(t)
    if first.ndim != 1 or times.ndim != 1 or not isinstance(args, tuple):
        call.solver(np.add, *values_of((first, times, args)))  # which says what is wrong
    options = from_odeint(options)
    options |= {name: _ODEINT_TOLERANCE for name in ("rtol", "atol") if options.get(name) is None}
    given = times[0], times[-1], times, first, call.broadcast(options["atol"], first.shape)

    def rate(t: Array, y: Array) -> list[Array]:
        value = call.floats(invoke(func, *((t, y) if tfirst else (y, t)), *args))
        if value.ndim > 1 or value.size != y.size:
            call.solver(lambda *given: values_of(value), values_of(first), [0, 1])
        return [value.reshape(y.shape), y]

    call.callback(rate, float(values_of(times[0])), first)
    run = functools.partial(run_odeint, static(options["rtol"]), bool(full_output))
    _, solved, _, states, others = _record(call, integrate.LSODA, given, options, run)
    found = states[:-1].copy()
    return (found, rebuilt(call, solved.result, iter(others[1:]))) if full_output else found
