"""The primitive for integrals, whose derivative follows Leibniz's rule.

It takes the two limits, the `atol` of each entry of the integrand, and then the consts.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..core import BOOL, FLOAT64, Cotangent, Node, Program, constant, full, item, zeros_like
from ..primitives import elementwise as e
from ..primitives import reductions as r
from ..primitives import structure as s
from ..transforms.branches import where_all
from .callbacks import Array
from .graphs import TRUE, applied, cut, flat, identity, is_finite, largest, spread
from .native.kronrod import first_estimate
from .quadrature import Integrals, Quadrature
from .solver import Attempt, Problem, Solver, scale_of, sizes_of
from .systems import System

LOW, HIGH, ATOL, CONSTS = range(4)

_FEW, _MOST_ENTRIES = 4, 400  # parameters, and entries of a Jacobian, up to which that is integrated whole
_MOST_NATIVE = 10_000  # entries


@dataclass(frozen=True, kw_only=True)
class Integration(Problem):
    """The results are the integrals, and for a `call` then their error and whether they can be used."""

    system: System
    how: Quadrature
    #: A byte for each entry of the integrand, which tells whether it is needed. The others come out as zero.
    wanted: bytes

    @property
    def programs(self) -> Sequence[Program]:
        return self.system.programs

    def with_programs(self, programs: Sequence[Program]) -> Self:
        return replace(self, system=self.system.with_programs(programs))


def may_be_native(how: Quadrature, system: System, limits: Sequence[Node]) -> bool:
    is_infinite = any(
        not limit.args and limit.params is not None and np.isinf(limit.params) for limit in limits
    )
    return how.options.keys() <= {"limit"} and system.size <= _MOST_NATIVE and not is_infinite


def _tolerance(node: Node) -> Node:
    """Return the `atol` for a derivative by one unit. It is NaN if the integral itself has failed."""
    least = 1e-3 * node.params.how.rtol * e.absolute(item(node, 0))
    return e.stop_gradient(_unless_failed(node, e.maximum(node.args[ATOL], least)))


def _derived(node: Node, system: System, atol: Node, wanted: bytes, consts: Sequence[Node]) -> Node:
    """Return the entries that a derived integrand has after those of the node's own."""
    problem: Integration = node.params
    own, limits = problem.system.size, node.args[:ATOL]
    new = replace(problem, system=system, forms=(((system.size,), FLOAT64),), wanted=bytes(own) + wanted)
    new = replace(new, call=None, is_native=may_be_native(problem.how, system, limits))
    args = *limits, s.concat([node.args[ATOL], flat(atol)]), *node.args[CONSTS:], *consts
    return s.along(item(integral(new, args), 0), 0, range(own, system.size))


def _unless_failed(node: Node, slopes: Node) -> Node:
    return (
        where_all(item(node, 2), slopes, full(slopes.shape, np.nan, FLOAT64)) if node.params.call else slopes
    )


def _tangents(node: Node, moving: Sequence[int], directions: Sequence[Node]) -> Node:
    problem: Integration = node.params
    sizes, shape = (
        sizes_of([node.args[k] for k in moving], directions),
        (directions[0].shape[0], problem.system.size),
    )
    atol = s.broadcast(sizes, shape, [1]) * s.broadcast_to(_tolerance(node), shape)
    system = problem.system.tangent(tuple([k - CONSTS for k in moving]), shape[0])
    return s.reshape(_derived(node, system, atol, problem.wanted * shape[0], directions), shape)


def _gradient(node: Node, moving: Sequence[int], weights: Node) -> Node:
    problem: Integration = node.params
    scales = s.concat([scale_of(node.args[k]) for k in moving])
    atol = spread(largest(e.stop_gradient(weights) * _tolerance(node)), scales) / scales
    system = problem.system.gradient(tuple([k - CONSTS for k in moving]))
    return _derived(node, system, atol, b"\1" * scales.size, [weights])


def _at_limit(node: Node, side: int) -> Node:
    """Return the integrand at a limit, or just inside it if rounding or a zero over zero gives NaN there."""
    rate, limit, other = node.params.system.rate, node.args[side], node.args[1 - side]
    inside = limit + e.stop_gradient(e.copysign(2e-15 * e.absolute(limit) + 1e-150, other - limit))
    at, near = (
        applied(rate, [t, zeros_like(rate.inputs[1]), *node.args[CONSTS:]])[0] for t in (limit, inside)
    )
    return _unless_failed(
        node, where_all(is_finite(limit), e.where(e.equal(at, at), at, near), zeros_like(at))
    )


class _Integral(Solver):
    def _moving(self, node: Node, positions: Sequence[int]) -> list[int]:
        return [k for k in positions if k - CONSTS in node.params.system.parameters and node.args[k].size]

    def _is_small(self, node: Node, moving: Sequence[int]) -> bool:
        count, size = sum(node.args[k].size for k in moving), node.params.system.size
        return size == 1 or count <= _FEW or count * size <= _MOST_ENTRIES

    def jvp(self, node: Node, tangents: Sequence[Node | None]) -> list[Node | None]:
        given, size = {k: tangent for k, tangent in enumerate(tangents) if tangent}, node.params.system.size
        moving, terms = self._moving(node, list(given)), []
        if moving and self._is_small(node, moving):
            if size == 1:
                slopes = _gradient(node, moving, full((1,), 1, FLOAT64))
            else:
                slopes = _tangents(node, moving, identity([node.args[k] for k in moving]))
            moves = s.concat([flat(given[k]) for k in moving])
            slopes = s.reshape(slopes, (moves.size, size))
            terms.append(r.sum_(s.broadcast(moves, slopes.shape, [1]) * slopes, [0]))
        elif moving:
            terms.append(flat(_tangents(node, moving, [s.stack([given[k]]) for k in moving])))
        for side in given.keys() & {LOW, HIGH}:
            edge = _at_limit(node, side)
            terms.append(edge * spread(given[side] if side == HIGH else -given[side], edge))
        total = sum(terms[1:], terms[0]) if terms else None
        return [total, *[None] * (len(node.params.forms) - 1)]

    def pull_onto(
        self, node: Node, cotangents: Mapping[int, Cotangent], wanted: Mapping[int, Cotangent | None]
    ) -> list[Cotangent | None]:
        moving = self._moving(node, list(wanted))
        if self._is_small(node, moving) or 0 not in cotangents:
            return super().pull_onto(node, cotangents, wanted)
        limits = [k for k in wanted if k < ATOL]
        found = dict(zip(limits, super().pull_onto(node, cotangents, dict.fromkeys(limits))))
        slopes = cut(_gradient(node, moving, cotangents[0].value), [node.args[k] for k in moving])
        found |= zip(moving, r.masked_as([cotangents[0]], slopes))
        return [found.get(k) for k in wanted]

    def native_key(self, node: Node) -> Hashable:
        problem: Integration = node.params
        return problem.system, problem.how.rtol, problem.wanted, problem.call is None

    def native(self, node: Node) -> Attempt:
        problem: Integration = node.params
        low, high, atol, *consts = node.args
        value, error, is_trusted, is_fine = first_estimate(problem.system, low, high, consts)
        is_met = is_trusted & (error <= e.maximum(atol, problem.how.rtol * e.absolute(value)))
        wanted = constant(np.frombuffer(problem.wanted, BOOL).copy())
        # A rule that is too coarse for the value may see nothing of its derivative.
        is_needed = wanted | constant(np.arange(wanted.size) < problem.how.size)
        is_done = is_fine & r.all_(is_met | ~is_needed)  # which a NaN in `atol` never is
        return (
            [value, s.reshape(error, ()), TRUE, TRUE] if problem.call else [e.where(wanted, value, 0)]
        ), is_done

    def solve(self, node: Node, args: Sequence[Array]) -> Sequence[Array]:
        problem: Integration = node.params
        wanted = np.frombuffer(problem.wanted, BOOL)
        work = Integrals(problem.origin, problem.system, problem.how, args[ATOL], wanted, args[CONSTS:])
        return [work.between(float(args[LOW]), float(args[HIGH]))]


integral = _Integral("integral")
