"""Computing the integrals that derivatives need with SciPy, with what jumps at moving places add to them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, cast

import numpy as np
from scipy import integrate

from .callbacks import Array, Failure, Origin, filled
from .switches import UNSOUND, Switch, differs, located
from .systems import System

_MOST_APART = 64  # integrals, beyond which they share one subdivision
_LIMIT = 200  # subintervals
_MOST_ROUNDS = 4

_DIVERGES = (
    "and the integral of the integrand's derivative does not converge, as when a singularity moves with x. "
    "Change the variable of integration so that it stands still"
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

    rtol: float
    #: Those options of `quad` that its derivatives need too, with holes.
    options: Mapping[str, object]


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

    def _at(self, t: float) -> Array:
        if (found := self.samples.get(t)) is None:
            found, holds = self.run(t, self.state, *self.consts)
            found = found if holds else found * np.nan
            self.samples[t] = found if self.is_apart else None
        return found

    def _one(self, k: int, low: float, high: float) -> float:
        quad = cast("Callable[..., tuple[float, float, object, *tuple[str, ...]]]", integrate.quad)
        at, atol = self._at, max(float(self.atol[k]), 1e-300)
        value, error, _, *rest = quad(
            lambda t: at(t)[k], low, high, full_output=True, epsabs=atol, epsrel=self.rtol, **self.options
        )
        tolerance = max(atol, self.rtol * abs(value))
        if rest and np.isfinite(high - low):  # terms that cancel leave their rounding
            sizes = [abs(found[k]) for found in self.samples.values() if found is not None]
            tolerance = max(tolerance, 1e-13 * abs(high - low) * float(np.median(sizes or 0)))
        return value if is_usable(value, error, tolerance, rest[0] if rest else "") else np.nan

    def _piece(self, low: float, high: float) -> Array:
        found = np.zeros(self.system.size)
        if self.is_apart:
            found[self.wanted] = [self._one(k, low, high) for k in self.wanted.tolist()]
        else:
            units = np.maximum(self.atol[self.wanted], 1e-300)
            units /= units.max()
            value, error, report = cast("Callable[..., tuple[Array, float, Report]]", integrate.quad_vec)(
                *(lambda t: self._at(float(t))[self.wanted] / units, low, high),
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
        return sum(itertools.starmap(self._piece, itertools.pairwise([low, *inner, high])), self.state)

    def _switches(self, low: float, high: float) -> Iterator[Switch]:
        """Yield the switches between the points that have been sampled."""
        assert self.system.jumps is not None
        find, sign = self.origin.function(self.system.jumps.modes), -1 if high < low else 1

        def modes_at(t: float) -> Array:
            return find(t, self.state, *self.consts)[0]

        t, *later = sorted({*filter(np.isfinite, [low, high]), *self.samples}, reverse=sign < 0)
        modes = modes_at(t)
        for end in later:
            while sign * (end - t) > 0 and differs(modes_at(end), modes):
                yield (switch := located(modes_at, modes, t, end))
                t, modes = switch.after, modes_at(switch.after)
            t = sign * max(sign * t, sign * end)

    def _impulse(self, switch: Switch) -> Array:
        assert self.system.jumps is not None
        _, test, reset = map(self.origin.function, self.system.jumps)
        sides = switch.before, self.state, switch.after, self.state, *self.consts
        jumps, is_sound = test(*sides)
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
        total, switches = self._in_pieces(low, high, self.points), list[Switch]()
        if self.system.jumps and low != high:
            self._one(0, low, high)  # the value's own subdivision may find what that of a zero slope does not
            for _ in range(_MOST_ROUNDS):
                known, switches = switches, list(self._switches(low, high))
                if len(switches) == len(known) or "weight" in self.options:
                    break
                total = self._in_pieces(low, high, [*self.points, *[switch.time for switch in switches]])
        total = sum(map(self._impulse, switches), total)
        if not np.isfinite(total[self.wanted]).all():
            raise Failure(_DIVERGES)
        return total
