"""Solving for sensitivities and adjoints with SciPy's steppers, from one switch to the next."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np
from scipy import integrate, ndimage

from .callbacks import Array, Failure, Origin
from .methods import Method, has_succeeded
from .switches import MARGIN, UNSOUND, differs, located
from .systems import Adjoint, System

_MOST_JUMPS = 20_000
_MOST_STEPS = 100_000  # between two times, for `odeint`
_NEIGHBOURS = 10  # steps on each side, among which a short one marks a sudden change


class Crossing(NamedTuple):
    time: float
    #: The time and the state before it, and those after it.
    sides: tuple[float, Array, float, Array]


class Trajectory:
    """A solution as a function of time, in pieces."""

    def __init__(self, sign: float) -> None:
        self.sign = sign
        #: Where each piece ends, times the sign, so that these ascend.
        self.ends: list[float] = []
        self.pieces: list[Callable[[float | Array], Array]] = []
        self.crossings: list[Crossing] = []

    def add(self, end: float, piece: Callable[[float | Array], Array]) -> None:
        self.ends.append(self.sign * end)
        self.pieces.append(piece)

    def add_constant(self, end: float, state: Array) -> None:
        self.add(end, lambda t: np.multiply.outer(state, np.ones(np.shape(t))))

    def at(self, t: float) -> Array:
        return self.pieces[bisect.bisect_left(self.ends, self.sign * t, hi=len(self.ends) - 1)](t)

    def rows(self, times: Array, size: int) -> Array:
        found, places = np.empty((len(times), size)), np.searchsorted(self.ends[:-1], self.sign * times)
        order = np.argsort(places, kind="stable")
        for group in np.split(order, np.flatnonzero(np.diff(places[order])) + 1) if len(order) else ():
            found[group] = self.pieces[places[group[0]]](times[group]).T
        return found

    def sudden_changes(self) -> Array:
        """Return the times at which the steps were far shorter than those around them."""
        steps, width = np.diff(self.ends, prepend=-np.inf), 2 * _NEIGHBOURS + 1
        is_least = steps == ndimage.minimum_filter1d(steps, width)
        is_sudden = is_least & (3 * steps < ndimage.maximum_filter1d(steps, width))
        return np.asarray(self.sign * np.compress(is_sudden, self.ends))


def _steps(solver: integrate.OdeSolver) -> Iterator[integrate.OdeSolver]:
    while solver.status == "running":
        try:
            message = solver.step()
        except (ValueError, RuntimeError) as error:  # from a factorisation
            message = str(error)
        if message or not np.isfinite(solver.y).all():
            cause = str(message or "they are not finite").rstrip(".")
            raise Failure(f"whose sensitivities cannot be followed beyond t = {solver.t:.6g} ({cause})")
        yield solver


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

    def __post_init__(self) -> None:
        if np.isnan([self.start, self.end]).any() or not np.isfinite([self.first, self.atol]).all():
            raise Failure

    @property
    def sign(self) -> float:
        return -1.0 if self.end < self.start else 1.0

    def _rate(self, start: float) -> Callable[[float, Array], Array]:
        run, consts = self.origin.function(self.system.rate), self.consts

        def rate(t: float, z: Array) -> Array:
            value, holds = run(t, z, *consts)
            if t == start:  # a slope may be infinite there, as that of a root is, and still have an integral
                return np.nan_to_num(value, posinf=0, neginf=0)
            return value if holds else value * np.nan

        return rate

    def _solver(self, t: float, z: Array) -> integrate.OdeSolver:
        if self.is_own:
            options = self.method.own_options(self.origin, self.consts, for_odeint=False)
        else:
            options = self.method.derived_options(self.origin, self.consts, z.size)
        return self.method.solver(self._rate(t), t, z, self.end, atol=self.atol, **options)

    def _first_jump(self, solver: integrate.OdeSolver, modes: Array) -> tuple[Crossing | None, Array]:
        """Return the first switch in the last step at which the rate jumps, and the modes after that."""
        assert self.system.jumps is not None and solver.t_old is not None
        find, test = map(self.origin.function, self.system.jumps[:2])
        t, piece = float(solver.t_old), None
        final = find(solver.t, solver.y, *self.consts)[0]
        while differs(final, modes) and self.sign * (solver.t - t) > 0:
            dense = piece = piece or solver.dense_output()
            time, before, t = located(lambda t: find(t, dense(t), *self.consts)[0], modes, t, solver.t)  # noqa: B023
            sides, modes = (before, dense(before), t, dense(t)), find(t, dense(t), *self.consts)[0]
            jumps, is_sound = test(*sides, *self.consts)
            if jumps and not is_sound:
                raise Failure(f"whose right-hand side jumps at t = {t:.6g} {UNSOUND}")
            if jumps:
                return Crossing(time, sides), modes
        return None, final

    def trajectory(self, times: Array | None = None) -> Trajectory:
        """Solve the system. Given `times`, keep only the pieces for those, and stop after the last."""
        found, t, z, jumps, sign = Trajectory(self.sign), self.start, self.first, self.system.jumps, self.sign
        due = [] if times is None else sorted(sign * times, reverse=True)
        modes = self.origin.function(jumps.modes)(t, z, *self.consts)[0] if jumps else z
        while sign * (self.end - t) > 10 * MARGIN * abs(t) or not found.pieces:
            if t == self.end:
                found.add_constant(t, z)
                break
            for solver in _steps(self._solver(t, z)):
                crossing, modes = self._first_jump(solver, modes) if jumps else (None, modes)
                t = crossing.time if crossing else float(solver.t)
                if times is None or solver.status != "running" or (due and due[-1] <= sign * t):
                    found.add(t, solver.dense_output())
                while due and due[-1] <= sign * t:
                    due.pop()
                if times is not None and not due and found.pieces:
                    return found
                if jumps and crossing:
                    t, z = (
                        crossing.sides[2],
                        self.origin.function(jumps.reset)(*crossing.sides, *self.consts)[0],
                    )
                    found.add_constant(t, z)
                    found.crossings.append(crossing)
                    if len(found.crossings) > _MOST_JUMPS or not np.isfinite(z).all():
                        raise Failure(f"whose right-hand side jumps at t = {t:.6g} {UNSOUND}")
                    break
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
        order = np.argsort(self.sign * times, kind="stable")
        try:
            found, report = cast("Callable[..., tuple[Array, dict[str, object]]]", integrate.odeint)(
                *(self._rate(self.start), self.first, np.r_[self.start, times[order]]),
                rtol=self.method.rtol,
                atol=self.atol,
                tcrit=[self.end],
                mxstep=_MOST_STEPS,
                tfirst=True,
                full_output=True,
                **self.method.derived_options(self.origin, self.consts, self.first.size, for_odeint=True),
            )
        except integrate.ODEintWarning:  # where warnings are errors
            return None
        return found[1:][np.argsort(order)] if has_succeeded(report) and np.isfinite(found).all() else None

    def cotangents(self, adjoint: Adjoint, times: Array, weights: Array, atol: Array) -> Array:
        """Return the gradient of the weighted states at some times, in the first state and in some consts."""
        sign, n, consts = self.sign, self.first.size, self.consts
        if not (np.isfinite(weights).all() and np.isfinite(atol).all()):
            raise Failure
        if np.isnan(times).any():
            raise Failure
        if np.any(sign * (times - self.start) < 0):
            raise Failure("whose solution is read before the start of its span")
        t = float(sign * np.max(sign * times, initial=sign * self.start))
        course, run = (
            replace(self, system=adjoint.forward, end=t).trajectory(),
            self.origin.function(adjoint.rate),
        )

        def rate(t: float, z: Array) -> Array:
            found = np.concatenate(run(float(t), course.at(t), *consts, z[:n]))
            return np.nan_to_num(found, posinf=0, neginf=0) if t == self.start else found

        # A stop at each sudden change keeps the steps from passing over what the state has had to resolve.
        stops: list[tuple[float, Array | Crossing | None]] = [(c.time, c) for c in course.crossings]
        stops += [*zip(times.tolist(), weights), *[(time, None) for time in course.sudden_changes().tolist()]]
        z, options = (
            np.zeros(atol.size),
            self.method.derived_options(self.origin, consts, atol.size, (n, course.at)),
        )
        for time, stop in sorted([*stops, (self.start, None)], key=lambda pair: -sign * pair[0]):
            goal = stop.sides[2] if isinstance(stop, Crossing) else time
            if sign * (t - goal) > 10 * MARGIN * abs(t) and z[:n].any():
                *_, solver = _steps(self.method.solver(rate, t, z, goal, atol=atol, **options))
                z = np.array(solver.y)
            t = sign * min(sign * t, sign * goal)
            if isinstance(stop, Crossing) and adjoint.reset:
                change = self.origin.function(adjoint.reset)(*stop.sides, *consts, z[:n])[0]
                t, z = stop.sides[0], np.r_[change[:n], z[n:] + change[n:]]
            elif isinstance(stop, np.ndarray):
                z[:n] += stop
        return z
