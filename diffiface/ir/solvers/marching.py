"""Solving for sensitivities and adjoints with SciPy's steppers, from one switch to the next."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias, cast

import numpy as np
from scipy import integrate

from ..core import Program, ancestors
from .bisection import MARGIN, Switch, all_located, differs, located
from .callbacks import Array, Failure, Origin, filled
from .methods import Method, has_succeeded
from .switches import MOST_STOPS, UNSOUND
from .systems import Adjoint, System
from .trajectory import Crossing, Piece, Trajectory, constant_piece

Rate: TypeAlias = Callable[[float, Array], Array]


_MOST_JUMPS = 20_000
_MOST_STEPS = 100_000  # between two times, for `odeint`
_MOST_IDLE = 200  # steps in a row that make no headway
_BLUR = 1e-10  # of the time: how well the place of a jump need be resolved


@dataclass
class March:
    """One system between two times."""

    origin: Origin
    system: System
    method: Method
    start: float
    end: float
    first: Array
    atol: Array
    consts: Sequence[Array]
    #: Whether it is the user's own problem, which is to take the steps that it has taken before.
    is_own: bool = False
    #: For any other, the modes of the user's right-hand side that change with the time alone.
    clock: Program | None = None

    def __post_init__(self) -> None:
        if np.isnan([self.start, self.end]).any() or not np.isfinite([self.first, self.atol]).all():
            raise Failure

    @property
    def sign(self) -> float:
        return -1.0 if self.end < self.start else 1.0

    def _rate(self, start: float) -> Rate:
        run, consts = self.origin.function(self.system.rate), self.consts

        def rate(t: float, z: Array) -> Array:
            value, holds = run(t, z, *consts)
            if t == start:  # a slope may be infinite there, as that of a root is, and still have an integral
                return np.nan_to_num(value, posinf=0, neginf=0)
            return value if holds else value * np.nan

        return rate

    def _switches(self, clock: Program) -> list[Switch]:
        """Return the switches of the clock. They are mostly those of the last solve."""
        run, state = self.origin.function(clock), self.first[: clock.inputs[1].size]
        given = [state, *self.consts[: len(clock.inputs) - 2]]

        def modes_at(t: float) -> Array:
            return run(t, *given)[0]

        def find() -> list[Switch]:
            is_coarse = np.nansum(abs(modes_at(self.end) - modes_at(self.start))) <= MOST_STOPS
            found = all_located(modes_at, [self.start, self.end]) if is_coarse else iter(())
            return list(itertools.islice(found, MOST_STOPS))

        needed = self.origin.shared((ancestors, clock), lambda: set(ancestors(clock.outputs)))
        read = [value for node, value in zip(clock.inputs[1:], given) if node in needed]
        return self.origin.latest(clock, [self.start, self.end, *read], find)

    @functools.cached_property
    def _stops(self) -> list[tuple[float, float]]:
        """Where the steps have to stop, and where they go on. The last is the end."""
        found = [switch[1:] for switch in self._switches(self.clock)] if self.clock else []
        critical = [] if self.is_own else filled(self.method.options.get("tcrit", []), self.consts)
        found += [(t, t) for t in np.ravel(cast(Array, critical)).tolist()]
        inner = [
            pair for pair in found if self.sign * self.start < self.sign * pair[1] < self.sign * self.end
        ]
        return [*sorted(inner, reverse=self.sign < 0), (self.end, self.end)]

    def _is_before(self, t: float, goal: float) -> bool:
        """Tell whether there is room for a step from one time to another."""
        return self.sign * (goal - t) > 10 * MARGIN * abs(t)

    def _leg(self, t: float, z: Array, goal: float) -> Iterator[integrate.OdeSolver]:
        if self.is_own:
            options = self.method.own_options(self.origin, self.consts, for_odeint=False)
        else:
            options = self.method.derived_options(self.origin, self.consts, z.size)
        return self._steps(self._rate(t), t, z, goal, self.atol, options)

    def _steps(
        self, rate: Rate, t: float, z: Array, goal: float, atol: Array, options: Mapping[str, object]
    ) -> Iterator[integrate.OdeSolver]:
        """Yield a solver after each of its steps."""
        solver, idle = self.method.solver(rate, t, z, goal, atol=atol, **options), 0
        while solver.status == "running":
            try:
                message = solver.step()
            except (ValueError, RuntimeError) as error:  # from a factorisation
                message = str(error)
            idle = idle + 1 if abs(solver.t - t) <= MARGIN * abs(t) else 0
            if not message and idle < _MOST_IDLE and np.isfinite(solver.y).all():
                if solver.t != t or solver.status != "running":
                    t, z = float(solver.t), np.array(solver.y)
                    yield solver
                continue
            # No step may be short enough where a sensitivity that was zero jumps to a huge rate.
            hop = _BLUR * abs(t) * solver.direction
            needed = np.abs(hop * rate(t + hop, z + hop * rate(t, z)))
            if not (np.isfinite(needed).all() and np.any(needed > 10 * (atol + 1e-3 * np.abs(z)))):
                cause = str(message or "they are not finite, or the steps too short").rstrip(".")
                raise Failure(f"whose sensitivities cannot be followed beyond t = {t:.6g} ({cause})")
            atol = np.maximum(atol, needed)
            solver, idle = self.method.solver(rate, t, z, goal, atol=atol, **options), 0

    def _first_jump(
        self, t: float, end: float, last: Array, piece: Callable[[], Piece], modes: Array
    ) -> tuple[Crossing | None, Array]:
        """Return the first switch in a step at which the rate jumps, and the modes after that."""
        if self.system.jumps is None:
            return None, modes
        find, test = map(self.origin.function, self.system.jumps[:2])
        final = find(end, last, *self.consts)[0]
        while differs(final, modes) and self.sign * (end - t) > 0:
            dense = piece()
            time, before, t = located(lambda t: find(t, dense(t), *self.consts)[0], modes, t, end)  # noqa: B023
            sides, modes = (before, dense(before), t, dense(t)), find(t, dense(t), *self.consts)[0]
            jumps, is_sound = test(*sides, *self.consts)
            if jumps and not is_sound:
                raise Failure(f"whose right-hand side jumps at t = {t:.6g} {UNSOUND}")
            if jumps:
                return Crossing(time, sides), modes
        return None, final

    def _strides(self, t: float, z: Array) -> Iterator[tuple[float, Array, Callable[[], Piece]]]:
        """Yield the end of each step from a time on, the state there, and what gives the states within it."""
        for goal, after in self._stops:
            if self._is_before(t, goal):
                for solver in self._leg(t, z, goal):
                    yield (t := float(solver.t)), (z := np.array(solver.y)), solver.dense_output
            if self.sign * (after - t) > 0:
                yield (t := after), z, functools.partial(constant_piece, z)

    def trajectory(self, times: Array | None = None) -> Trajectory:
        """Solve the system. Given `times`, keep only the pieces for those, and stop after the last."""
        found, t, z, jumps, sign = Trajectory(self.sign), self.start, self.first, self.system.jumps, self.sign
        due = [] if times is None else sorted(sign * times, reverse=True)
        modes = self.origin.function(jumps.modes)(t, z, *self.consts)[0] if jumps else z
        strides = self._strides(t, z)
        while (times is None or due) and (stride := next(strides, None)):
            end, z, piece = stride
            crossing, modes = self._first_jump(t, end, z, piece, modes)
            t = crossing.time if crossing else end
            if times is None or t == self.end or (due and due[-1] <= sign * t):
                found.add(t, piece())
            while due and due[-1] <= sign * t:
                due.pop()
            if jumps and crossing and (times is None or due):
                t, z = crossing.sides[2], self.origin.function(jumps.reset)(*crossing.sides, *self.consts)[0]
                found.add(t, constant_piece(z))
                found.crossings.append(crossing)
                if len(found.crossings) > _MOST_JUMPS or not np.isfinite(z).all():
                    raise Failure(f"whose right-hand side jumps at t = {t:.6g} {UNSOUND}")
                strides = self._strides(t, z)
        if not found.pieces:
            found.add(t, constant_piece(z))
        return found

    def states(self, times: Array) -> Array:
        """Return the state at each of some times."""
        is_inside = np.all((self.sign * (times - self.start) >= 0) & (self.sign * (self.end - times) >= 0))
        is_simple = is_inside and self.start != self.end and not (self.is_own or self.system.jumps)
        found = (
            self._by_odeint(times) if is_simple and issubclass(self.method.kind, integrate.LSODA) else None
        )
        return self.trajectory(times).rows(times, self.first.size) if found is None else found

    def _by_odeint(self, times: Array) -> Array | None:
        """`odeint` is LSODA without the Python between its steps."""
        order, t, z = np.argsort(self.sign * times, kind="stable"), self.start, self.first
        ends = np.searchsorted(
            self.sign * times[order], [self.sign * after for _, after in self._stops], "right"
        )
        found = np.empty((times.size, z.size))
        options = self.method.derived_options(self.origin, self.consts, z.size, for_odeint=True)
        for (goal, after), rows in zip(self._stops, np.split(order, ends)):
            found[rows] = z
            if self._is_before(t, goal):
                wanted = np.clip(np.r_[t, times[rows], goal], min(t, goal), max(t, goal))
                try:
                    states, report = cast("Callable[..., tuple[Array, dict[str, object]]]", integrate.odeint)(
                        *(self._rate(t), z, wanted),
                        rtol=self.method.rtol,
                        atol=self.atol,
                        tcrit=[goal],
                        mxstep=_MOST_STEPS,
                        tfirst=True,
                        full_output=True,
                        **options,
                    )
                except integrate.ODEintWarning:  # where warnings are errors
                    return None
                if not (has_succeeded(report) and np.isfinite(states).all()):
                    return None
                found[rows], z = states[1:-1], states[-1]
            t = after
        return found

    def cotangents(self, adjoint: Adjoint, times: Array, weights: Array, atol: Array) -> Array:
        """Return the gradient of the weighted states at some times, in the first state and in some consts."""
        sign, n, consts = self.sign, self.first.size, self.consts
        if np.isnan(times).any() or not (np.isfinite(weights).all() and np.isfinite(atol).all()):
            raise Failure
        if np.any(sign * (times - self.start) < 0):
            raise Failure("whose solution is read before the start of its span")
        t = float(sign * np.max(sign * times, initial=sign * self.start))
        forward, run = replace(self, system=adjoint.forward, end=t), self.origin.function(adjoint.rate)
        course = forward.trajectory()

        def rate(t: float, z: Array) -> Array:
            found = np.concatenate(run(float(t), course.at(t), *consts, z[:n]))
            return np.nan_to_num(found, posinf=0, neginf=0) if t == self.start else found

        # A stop at each sudden change keeps the steps from passing over what the state has had to resolve.
        stops: list[tuple[float, Array | Crossing | None]] = [(c.time, c) for c in course.crossings]
        stops += [*zip(times.tolist(), weights), *[(time, None) for time in course.sudden_changes().tolist()]]
        stops += [(time, None) for pair in forward._stops for time in pair]
        z, options = (
            np.zeros(atol.size),
            self.method.derived_options(self.origin, consts, atol.size, (n, course.at)),
        )
        for time, stop in sorted([*stops, (self.start, None)], key=lambda pair: -sign * pair[0]):
            goal = stop.sides[2] if isinstance(stop, Crossing) else time
            if sign * (t - goal) > 10 * MARGIN * abs(t) and z[:n].any():
                *_, solver = self._steps(rate, t, z, goal, atol, options)
                z = np.array(solver.y)
            t = sign * min(sign * t, sign * goal)
            if isinstance(stop, Crossing) and adjoint.reset:
                change = self.origin.function(adjoint.reset)(*stop.sides, *consts, z[:n])[0]
                t, z = stop.sides[0], np.r_[change[:n], z[n:] + change[n:]]
            elif isinstance(stop, np.ndarray):
                z[:n] += stop
        return z
