"""The primitives for ODEs, whose derivatives come from sensitivities, or for many parameters an adjoint."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..core import FLOAT64, Cotangent, Node, Program, full, item, like, placeholder, zeros_like
from ..primitives import elementwise as e
from ..primitives import reductions as r
from ..primitives import structure as s
from .callbacks import Array, Function
from .delays import along, delayed, rates_at
from .graphs import (
    TRUE,
    applied,
    cut,
    flat,
    identity,
    largest,
    number,
    pulled,
    pushed,
    spread,
    transposed,
)
from .marching import March
from .native import runge_kutta
from .ode_problems import ATOL, CONSTS, END, FIRST, START, TIMES, Backward, Ivp, Ode
from .solver import Attempt, Solver, added, by_position, scale_of, sizes_of
from .switches import clock_of, switches_of
from .systems import System

#: Sensitivities serve for up to so many parameters, or for more as long as the system stays small.
_FEW, _SEVERAL, _MOST_EQUATIONS = 4, 32, 400
_LEAST_ROOM = 32  # times

_DISAGREES = (
    "whose solution changes markedly when it is computed with other steps, as its derivative has to be. So "
    "neither can be trusted. Tighten rtol and atol, or pass max_step if a short pulse may be passed over"
)


def states_at(other: Ode, system: System, args: Sequence[Node]) -> Node:
    """Return the states of a system at some times, solved with the method and the origin of `other`."""
    problem = Ode(
        origin=other.origin,
        forms=(((args[TIMES].size, system.size), FLOAT64),),
        is_native=runge_kutta.serves(other.method) and not other.is_repeated,
        system=system,
        method=other.method,
        is_sorted=other.is_sorted,
        is_repeated=other.is_repeated,
    )
    return item(flow(problem, args), 0)


def _is_own(problem: Ode) -> bool:
    return problem.system.size == problem.method.rate.inputs[1].size and not isinstance(problem, Backward)


def _clock(problem: Ode) -> Program | None:
    rate = problem.method.rate
    return None if _is_own(problem) else problem.origin.shared((clock_of, rate), lambda: clock_of(rate))


def _march(problem: Ode, args: Sequence[Array]) -> March:
    given = float(args[START]), float(args[END]), args[FIRST], args[ATOL], args[CONSTS:]
    return March(problem.origin, problem.system, problem.method, *given, _is_own(problem), _clock(problem))


def _positive(atol: Node, rtol: float) -> Node:
    """A sensitivity starts at zero, so it cannot be held to a relative tolerance alone."""
    return e.where(e.equal(atol, 0), 1e-6 * rtol, e.stop_gradient(atol))


def _first_rate(problem: Ode, args: Sequence[Node]) -> Node:
    return applied(problem.system.rate, [args[START], args[FIRST], *args[CONSTS:]])[0]


def _sensitivities(problem: Ode, args: Sequence[Node], directions: Mapping[int, Node]) -> tuple[Node, Node]:
    """Return the states, and their tangents for a batch of directions in which some arguments move."""
    first, (m, n), count = (
        args[FIRST],
        (args[TIMES].size, args[FIRST].size),
        next(iter(directions.values())).shape[0],
    )
    seeds = directions.get(FIRST) or full((count, n), 0, FLOAT64)
    if START in directions:
        seeds = seeds - s.broadcast(directions[START], seeds.shape, [1]) * spread(
            _first_rate(problem, args), seeds
        )
    sizes = sizes_of([args[k] for k in directions], list(directions.values()))
    atol = s.broadcast(sizes, seeds.shape, [1]) * spread(_positive(args[ATOL], problem.method.rtol), seeds)
    active = tuple([k - CONSTS for k in directions if k >= CONSTS])
    longer = [s.concat([first, flat(seeds)]), s.concat([args[ATOL], flat(atol)]), *args[CONSTS:]]
    longer += [directions[CONSTS + k] for k in active]
    found = states_at(problem, problem.system.tangent(active, count), [*args[:FIRST], *longer])
    tangents = s.reshape(s.along(found, 1, range(n, (count + 1) * n)), (m, count, n))
    return s.along(found, 1, range(n)), s.transpose(tangents, [1, 0, 2])


class _OdeSolver(Solver):
    patience, weight = 2, 3

    def native_key(self, node: Node) -> Hashable:
        problem: Ode = node.params
        method, active = problem.method, getattr(problem, "active", None)
        options = (
            method.kind.__name__,
            method.rtol,
            method.is_complex,
            repr(method.options),
            active is not None and method.capacity,
        )
        return problem.system, problem.is_sorted, active, options

    def compiled(self, node: Node) -> Function:
        """The times are padded with the end of the span, so that series of many lengths share their code."""
        m, is_backward = node.args[TIMES].size, isinstance(node.params, Backward)
        room = max(_LEAST_ROOM, 1 << m.bit_length()) if node.params.origin.n_calls > 1 else m
        forms = list(node.args)
        for k in (TIMES, -2)[: 1 + is_backward]:
            forms[k] = placeholder((room, *forms[k].shape[1:]), FLOAT64)
        run, sizes = super().compiled(node.with_args(forms)), [shape[:1] for shape, _ in node.params.forms]

        def padded(*given: Array) -> Sequence[Array]:
            args = list(given)
            args[TIMES] = np.concatenate([args[TIMES], np.full(room - m, args[END])])
            if is_backward:
                args[-2] = np.concatenate([args[-2], np.zeros((room - m, args[FIRST].size))])
            *found, is_done = run(*args)
            return [*[own[: size[0]] if size else own for own, size in zip(found, sizes)], is_done]

        return run if room == m else padded


class _Course(_OdeSolver):
    """A solution at some times."""

    def problem(self, node: Node) -> tuple[Ode, list[Node], Node]:
        """Return the problem and the arguments that give the states anew, and the states."""
        raise NotImplementedError

    def completed(
        self, node: Node, states: Node, changes: Node | None, tangents: Sequence[Node | None]
    ) -> list[Node | None]:
        """Return the tangents of the results, given the `changes` of the states at times that stand still."""
        raise NotImplementedError

    def _moving(self, node: Node, positions: Sequence[int]) -> list[int]:
        parameters = node.params.system.parameters
        return [k for k in positions if k in (START, FIRST) or k - CONSTS in parameters]

    def is_small(self, node: Node, moving: Sequence[int]) -> bool:
        count = sum(node.args[k].size for k in moving)
        return count <= _FEW or (count <= _SEVERAL and count * node.args[FIRST].size <= _MOST_EQUATIONS)

    def jvp(self, node: Node, tangents: Sequence[Node | None]) -> list[Node | None]:
        problem, args, own = self.problem(node)
        given, states = {k: tangent for k, tangent in enumerate(tangents) if tangent and tangent.size}, own
        moving, changes = self._moving(node, list(given)), None
        if moving and self.is_small(node, moving):
            states, slopes = _sensitivities(
                problem, args, dict(zip(moving, identity([args[k] for k in moving])))
            )
            row = s.reshape(s.concat([flat(given[k]) for k in moving]), (1, slopes.shape[0]))
            changes = s.reshape(row @ s.reshape(slopes, (row.size, states.size)), states.shape)
        elif moving:
            states, slopes = _sensitivities(problem, args, {k: s.stack([given[k]]) for k in moving})
            changes = s.along(slopes, 0, 0)
        if changes and changes.size and _is_own(problem):
            changes = changes * spread(_compared(problem, args, own, states), changes)
        return self.completed(node, states, changes, tangents)

    def pull_onto(
        self, node: Node, cotangents: Mapping[int, Cotangent], wanted: Mapping[int, Cotangent | None]
    ) -> list[Cotangent | None]:
        moving = self._moving(node, list(wanted))
        if self.is_small(node, moving):
            return super().pull_onto(node, cotangents, wanted)
        problem, args, states = self.problem(node)

        def linear(changes: Node, *seeds: Node) -> Sequence[Node | None]:
            return self.completed(node, states, changes, by_position(node, dict(zip(wanted, seeds))))

        weights, *direct = transposed(linear, [states, *[args[k] for k in wanted]], cotangents)
        if weights is None:
            return direct
        consts = [k for k in moving if k >= CONSTS]
        found = dict(zip([FIRST, *consts], _gradients(problem, args, weights.value, consts)))
        found[START] = -r.sum_(found[FIRST] * _first_rate(problem, args))
        pulled = dict(zip(found, r.masked_as([weights], list(found.values()))))
        return [added(own, pulled.get(k)) for k, own in zip(wanted, direct)]


def _compared(problem: Ode, args: Sequence[Node], states: Node, others: Node) -> Node:
    """Return a factor of one for the derivative, which warns when it runs if two solves disagree.

    `states` come from the solve for the value, and `others` from the solve for the sensitivities.
    """
    states, others, first, atol = map(e.stop_gradient, (states, others, args[FIRST], args[ATOL]))
    if n := getattr(problem, "n_first", 0):  # the state at the end may be made up
        states, others = s.along(states, 0, range(n)), s.along(others, 0, range(n))
    scales, rtol = e.maximum(r.max_(e.absolute(states), [0]), e.absolute(first)), problem.method.rtol
    allowed = (0.01 + 100 * rtol) * scales + 100 * (atol + spread(rtol * largest(scales), atol))
    return problem.origin.flagged(
        r.any_(r.max_(e.absolute(states - others), [0]) > allowed), _DISAGREES, 1, 1
    )


def _gradients(problem: Ode, args: Sequence[Node], weights: Node, consts: Sequence[int]) -> list[Node]:
    """Return the gradient of the weighted states in the first state, and in some other arguments."""
    forms, method = [args[FIRST], *[args[k] for k in consts]], problem.method
    allowed = largest(e.stop_gradient(weights) * spread(_positive(args[ATOL], method.rtol), weights))
    scales = s.concat(list(map(scale_of, forms)))
    atol = spread(e.where(e.equal(allowed, 0), 1, allowed), scales) / scales
    backward = Backward(
        origin=problem.origin,
        forms=((atol.shape, FLOAT64),),
        is_native=runge_kutta.serves(method),
        system=problem.system,
        method=method,
        is_sorted=problem.is_sorted,
        active=tuple([k - CONSTS for k in consts]),
    )
    return cut(item(adjoint(backward, [*args, weights, atol]), 0), forms)


class _Flow(_Course):
    """The states at times in any order."""

    def problem(self, node: Node) -> tuple[Ode, list[Node], Node]:
        return node.params, list(node.args), item(node, 0)

    def completed(
        self, node: Node, states: Node, changes: Node | None, tangents: Sequence[Node | None]
    ) -> list[Node | None]:
        if delays := tangents[TIMES]:
            changes = along(rates_at(node.params, node.args, node.args[TIMES], states), delays, changes)
        return [changes]

    def native(self, node: Node) -> Attempt:
        problem: Ode = node.params
        solved = runge_kutta.solved(
            problem.system, problem.method, node.args, problem.is_sorted, _clock(problem)
        )
        return [solved.states], solved.is_done

    def solve(self, node: Node, args: Sequence[Array]) -> Sequence[Array]:
        problem: Ode = node.params
        if not problem.is_repeated:
            return [_march(problem, args).states(args[TIMES])]
        course = problem.origin.latest(
            problem.system,
            [a for k, a in enumerate(args) if k != TIMES],
            lambda: _march(problem, [np.array(a)[()] for a in args]).trajectory(),
        )
        return [course.rows(args[TIMES], problem.system.size)]


class _Ivp(_Course):
    def problem(self, node: Node) -> tuple[Ode, list[Node], Node]:
        problem: Ivp = node.params
        args = list(node.args)
        args[TIMES] = item(node, 0)
        args[END] = s.along(args[TIMES], 0, problem.n_first)
        return replace(problem, is_sorted=not any(problem.counts)), args, item(node, 1)

    def is_small(self, node: Node, moving: Sequence[int]) -> bool:
        """An event may lie on a switch, and only sensitivities come with the side that they belong to."""
        problem: Ivp = node.params
        active = tuple([k - CONSTS for k in moving if k >= CONSTS])
        is_delicate = any(problem.counts) and switches_of(problem.system.rate, active) is not None
        return is_delicate or problem.has_failed or super().is_small(node, moving)

    def jvp(self, node: Node, tangents: Sequence[Node | None]) -> list[Node | None]:
        if not node.params.has_failed:
            return super().jvp(node, tangents)
        nothing = r.sum_(s.concat([flat(tangent) for tangent in tangents if tangent])) * np.nan
        return [spread(nothing, item(node, k)) if k < 2 else None for k in range(len(node.params.forms))]

    def completed(
        self, node: Node, states: Node, changes: Node | None, tangents: Sequence[Node | None]
    ) -> list[Node | None]:
        return delayed(node, states, changes, tangents)

    def native(self, node: Node) -> Attempt:
        problem: Ivp = node.params
        args = list(node.args)
        args[TIMES] = times = s.concat([args[TIMES], flat(args[END])])
        solved = runge_kutta.solved(problem.system, problem.method, args, is_sorted=True)
        earlier, later = (s.along(times, 0, range(k, k + times.size - 1)) for k in (0, 1))
        is_at_the_end = e.equal(later, spread(args[END], later))
        is_valid = r.all_(((later - earlier) * spread(args[END] - args[START], later) > 0) | is_at_the_end)
        none = zeros_like(solved.evaluations)
        return [times, solved.states, solved.evaluations, none, none, TRUE], solved.is_done & is_valid


class _Adjoint(_OdeSolver):
    """The gradient of the weighted states, flat. After the consts it takes the weights and its own `atol`.

    Second derivatives are symmetric, so either mode is the gradient of a tangent of that weighted sum.
    """

    def _curvature(self, node: Node, tangents: Mapping[int, Node], positions: Sequence[int]) -> list[Node]:
        problem: Backward = node.params
        inputs = tuple(map(like, node.args))
        total = Program(inputs, (r.sum_(states_at(problem, problem.system, inputs[:-2]) * inputs[-2]),))
        seeds = {k: like(tangent) for k, tangent in tangents.items()}
        slope = Program((*inputs, *seeds.values()), (pushed(total, inputs, seeds),))
        return pulled(slope, [*node.args, *tangents.values()], number(1), positions)

    def _positions(self, node: Node) -> list[int]:
        return [FIRST, *[CONSTS + k for k in node.params.active]]

    def jvp(self, node: Node, tangents: Sequence[Node | None]) -> list[Node | None]:
        given = {k: tangent for k, tangent in enumerate(tangents) if tangent}
        return [s.concat(list(map(flat, self._curvature(node, given, self._positions(node)))))]

    def pull_onto(
        self, node: Node, cotangents: Mapping[int, Cotangent], wanted: Mapping[int, Cotangent | None]
    ) -> list[Cotangent | None]:
        positions = self._positions(node)
        given = dict(zip(positions, cut(cotangents[0].value, [node.args[k] for k in positions])))
        return list(r.masked_as(cotangents.values(), self._curvature(node, given, list(wanted))))

    def native(self, node: Node) -> Attempt:
        problem: Backward = node.params
        found, is_done = runge_kutta.cotangents(
            problem.system.adjoint(problem.active),
            problem.method,
            node.args,
            problem.is_sorted,
            _clock(problem),
        )
        return [found], is_done

    def solve(self, node: Node, args: Sequence[Array]) -> Sequence[Array]:
        problem: Backward = node.params
        backward = problem.system.adjoint(problem.active)
        return [_march(problem, args[:-2]).cotangents(backward, args[TIMES], *args[-2:])]


flow, ivp, adjoint = _Flow("flow"), _Ivp("ivp"), _Adjoint("adjoint")
