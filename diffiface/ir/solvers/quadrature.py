"""Computing the integrals that derivatives need with SciPy, with what jumps at moving places add to them."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias, cast

import numpy as np
from scipy import integrate

from ..core import Program
from ..higher_order import every_node
from .bisection import Switch, all_located
from .callbacks import Array, Failure, Origin, filled
from .switches import UNSOUND
from .systems import System

Integrand: TypeAlias = Callable[[float], Array]
Quad: TypeAlias = Callable[..., tuple[float, float, object, *tuple[str, ...]]]

_MOST_APART = 64  # integrals, beyond which they share one subdivision
_LIMIT = 200  # subintervals
_MOST_ROUNDS = 4
_MOST_PIECES = 24
_RULE = 21  # points
_NEGLIGIBLE, _MARKED = 1e-20, 1e-3  # shares of the integrand's largest value
_NUDGE = 1e-6  # of a parameter

_DIVERGES = (
    "and the integral of the integrand's derivative does not converge, as when a singularity moves with x. "
    "Change the variable of integration so that it stands still"
)
_UNSEEN = (
    "at a place that moves with x, though no condition in it decides that. Write the jump with `if` or "
    "np.where"
)


def is_usable(value: Array | float, error: float, tolerance: Array | float, complaint: str) -> bool:
    """Tell whether an integral is good despite SciPy's complaint, which is often only about rounding."""
    is_close = error <= max(1e3 * np.min(tolerance), 1e-6 * np.max(np.abs(value), initial=0))
    return bool(
        np.isfinite(value).all() and (not complaint or (is_close and "is probably div" not in complaint))
    )


class Report(Protocol):
    """What `quad_vec` says of its work."""

    success: bool
    message: str


@dataclass(frozen=True, eq=False)
class Quadrature:
    """How the user has asked for an integral."""

    #: The user's integrand, with whose entries each derived one begins.
    rate: Program
    rtol: float
    #: Those options of `quad` that its derivatives need too, with holes.
    options: Mapping[str, object]

    @property
    def size(self) -> int:
        return self.rate.outputs[0].size

    @functools.cached_property
    def is_nested(self) -> bool:
        """Whether the integrand is an integral, which jumps wherever its own rule misses a sliver."""
        return any(type(getattr(node.params, "how", None)) is Quadrature for node in every_node(self.rate))


class Integrals:
    """The `wanted` entries of an integrand, between two limits."""

    def __init__(
        self,
        origin: Origin,
        system: System,
        how: Quadrature,
        atol: Array,
        wanted: Array,
        consts: Sequence[Array],
    ) -> None:
        self.origin, self.system, self.rtol, self.atol, self.consts = origin, system, how.rtol, atol, consts
        self.how, self.run_own, self.peak = how, origin.function(how.rate), 0.0
        self.options = cast("dict[str, object]", filled(dict(how.options), consts))
        points = self.options.pop("points", None)
        self.points = (
            [] if points is None or "weight" in self.options else np.ravel(cast(Array, points)).tolist()
        )
        self.options["limit"] = max(_LIMIT, 2 * cast(int, self.options.get("limit", 0)))
        self.wanted, self.state, self.run = (
            np.flatnonzero(wanted),
            np.zeros(system.size),
            origin.function(system.rate),
        )
        self.is_apart = self.wanted.size <= _MOST_APART or "weight" in self.options
        #: Each point that a rule has used, with the integrand there if that is needed again.
        self.samples: dict[float, Array | None] = {}

    @functools.cached_property
    def _nudged(self) -> list[Array]:
        """The consts, with those that depend on x changed a little."""
        found, shares = list(self.consts), np.random.default_rng(0)
        for k in self.system.active:
            step = _NUDGE * shares.uniform(0.5, 1, found[k].shape) * np.where(found[k] == 0, 1, found[k])
            found[k] = np.asarray(found[k] + step, found[k].dtype)[()]
        return found

    def _value(self, t: float, consts: Sequence[Array]) -> Array:
        return self.run_own(t, self.state[: self.how.size], *consts[: len(self.how.rate.inputs) - 2])[0]

    def _at(self, t: float) -> Array:
        if (found := self.samples.get(t)) is None:
            found, holds = self.run(t, self.state, *self.consts)
            if not holds:
                found = found * np.nan
            elif not math.isfinite(found.sum()):  # in a tail that overflows, or at a root of a constant zero
                change = np.abs(self._value(t, self._nudged) - found[: self.how.size]).max()
                found = np.where(np.isfinite(found), found, 0 if change <= _NEGLIGIBLE * self.peak else found)
            self.samples[t] = found if self.is_apart else None
        return found

    def _survey(self, low: float, high: float) -> dict[float, Array]:
        """Return the user's integrand at the points that its own integral takes, in ascending order."""
        values: dict[float, Array] = {}

        def value(t: float) -> Array:
            values[t] = found = self._value(float(t), self.consts)
            return found

        options = {"epsabs": self.atol[0], "epsrel": self.rtol, "points": self.points or None}
        if self.how.size == 1:
            cast(Quad, integrate.quad)(
                lambda t: value(t)[0], low, high, full_output=True, **options, **self.options
            )
        else:
            cast(Quad, integrate.quad_vec)(value, low, high, **options)
        self.peak = float(np.abs(list(values.values())).max(initial=0))
        return dict(sorted(values.items()))

    def _one(self, at: Integrand, k: int, low: float, high: float) -> float:
        atol = max(float(self.atol[k]), 1e-300)
        value, error, _, *rest = cast(Quad, integrate.quad)(
            lambda t: at(t)[k], low, high, full_output=True, epsabs=atol, epsrel=self.rtol, **self.options
        )
        tolerance = max(atol, self.rtol * abs(value))
        if rest and np.isfinite(high - low):  # terms that cancel leave their rounding
            sizes = [abs(found[k]) for found in self.samples.values() if found is not None]
            tolerance = max(tolerance, 1e-13 * abs(high - low) * float(np.median(sizes or 0)))
        return value if is_usable(value, error, tolerance, rest[0] if rest else "") else np.nan

    def _piece(self, low: float, high: float, reach: float) -> Array:
        """A piece that ends at infinity is shrunk by its `reach`, since SciPy's rule has a scale of one."""
        found, anchor = np.zeros(self.system.size), low if math.isfinite(low) else high

        def shrunk(t: float) -> Array:
            return np.asarray(reach * self._at(anchor + reach * (t - anchor)))

        at = shrunk if math.isinf(high - low) and reach > 1 else self._at
        if self.is_apart:
            found[self.wanted] = [self._one(at, k, low, high) for k in self.wanted.tolist()]
        else:
            units = np.maximum(self.atol[self.wanted], 1e-300)
            units /= units.max()
            value, error, report = cast("Callable[..., tuple[Array, float, Report]]", integrate.quad_vec)(
                *(lambda t: at(float(t))[self.wanted] / units, low, high),
                epsabs=max(self.atol.max(), 1e-300),
                epsrel=self.rtol,
                norm="max",
                full_output=True,
            )
            is_good = is_usable(value, error, self.atol.max(), "" if report.success else report.message)
            found[self.wanted] = value * units if is_good else np.nan
        return found

    def _in_pieces(self, low: float, high: float, cuts: Sequence[float]) -> Array:
        inner = sorted({t for t in cuts if min(low, high) < t < max(low, high)}, reverse=high < low)
        ends = [low, *inner, high]
        known = list(filter(math.isfinite, ends)) or [0]
        pieces = [self._piece(a, b, abs(known[-1] - known[0])) for a, b in itertools.pairwise(ends)]
        return sum(pieces, self.state)

    def _guided(self, low: float, high: float, cuts: Sequence[float], guide: Sequence[float]) -> Array:
        """Where the value has a steep step its derivative has a narrow peak, which a rule may miss."""
        total = self._in_pieces(low, high, [*cuts, *guide])
        return self._in_pieces(low, high, cuts) if guide and not np.isfinite(total).all() else total

    def _switches(self, low: float, high: float, surveyed: Iterable[float]) -> list[Switch]:
        """Return the switches between the points that have been sampled."""
        assert self.system.jumps is not None
        find = self.origin.function(self.system.jumps.modes)
        times = sorted({*filter(np.isfinite, [low, high]), *self.samples, *surveyed}, reverse=high < low)
        return list(all_located(lambda t: find(t, self.state, *self.consts)[0], times))

    def _gap(self, a: float, b: float, consts: Sequence[Array]) -> float:
        return float(np.abs(self._value(b, consts) - self._value(a, consts)).max())

    def _require_no_other_jump(self, values: Mapping[float, Array], switches: Sequence[Switch]) -> None:
        """The rules close in on any jump. One that is at no switch, and moves, is missing from the result."""
        times, least = list(values), _MARKED * self.peak
        gaps = np.pad(np.abs(np.diff(list(values.values()), axis=0)).max(1), 1, constant_values=np.inf)
        for k in np.flatnonzero(gaps[1:-1] > least + 10 * np.maximum(gaps[:-2], gaps[2:])):
            a, b = times[k], times[k + 1]
            if any(a <= max(switch) and min(switch) <= b for switch in switches):
                continue
            while b - a > 1e-12 * max(abs(a), times[k + 1] - times[k]):
                middle = 0.5 * (a + b)
                is_early = self._gap(a, middle, self.consts) > self._gap(middle, b, self.consts)
                a, b = (a, middle) if is_early else (middle, b)
            if self._gap(a, b, self.consts) > least + 10 * self._gap(a, b, self._nudged):
                raise Failure(f"whose integrand jumps at {a:.6g} {_UNSEEN}")

    def _impulse(self, switch: Switch, *ends: float) -> Array:
        assert self.system.jumps is not None
        _, test, reset = map(self.origin.function, self.system.jumps)
        sides = switch.before, self.state, switch.after, self.state, *self.consts
        jumps, is_sound = test(*sides)
        if not is_sound and (
            min(switch) <= min(ends)
            or max(switch) >= max(ends)
            or np.abs([self._at(t) for t in switch]).max() <= _NEGLIGIBLE * self.peak
        ):
            return self.state  # as where an overflow is caught, or the formula fails at a limit
        if jumps and "weight" in self.options:
            raise Failure(
                "with weight= and an integrand that jumps at a moving place. Put the weight in the integrand"
            )
        if jumps and not is_sound:
            raise Failure(f"whose integrand jumps at {switch.time:.6g} {UNSOUND}")
        return reset(*sides)[0] if jumps else self.state

    def between(self, low: float, high: float) -> Array:
        if np.isnan([low, high]).any() or not np.isfinite(self.atol).all():
            raise Failure
        if low == high:
            return self.state
        values, switches = self._survey(low, high), list[Switch]()
        stride = max(_RULE, len(values) // _MOST_PIECES)
        guide = [] if "weight" in self.options else list(values)[stride : -_RULE // 2 : stride]
        total = self._guided(low, high, self.points, guide)
        for _ in range(_MOST_ROUNDS if self.system.jumps else 0):
            known, switches = switches, self._switches(low, high, values)
            if len(switches) == len(known) or "weight" in self.options:
                break
            total = self._guided(low, high, [*self.points, *[switch.time for switch in switches]], guide)
        if not self.how.is_nested:
            self._require_no_other_jump(values, switches)
        total = sum([self._impulse(switch, low, high) for switch in switches], total)
        if not np.isfinite(total[self.wanted]).all():
            raise Failure(_DIVERGES)
        return total
