"""One audit of an operator at one point."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..._util.cleanup import isolated, undoing
from ...ir.hints import Hint, Kind
from ...trace.run import hush
from ..anchor import Anchor
from .beside import Answer, Array, Beside, Results
from .findings import Finding, Verdict, suspects
from .mending import mended
from .recipe import followed, recipe_of
from .samples import SPECIAL, Line, Mask, directions
from .shortcuts import Contradiction, contradiction, has_edge, has_hole, is_of_its_own_scale
from .values import Shortfall, Values, hides_a_slope, shortfall

#: An entry of x may be small because it varies on that scale, or because it is within a tolerance of zero.
_SMALL = 1e-9, 1e-3
#: The hints whose fault may be the same beside x, so that only the values show it, and the share of the slope
#: from which it counts. Any iteration is further off in its derivative than in its value.
_BLIND = {Kind.SEARCH: 1e-4, Kind.STEPS: 1e-4, Kind.LOOP: 1e-2, Kind.DIGITS: 1e-5}
#: The first step of the comparison with the values. What the user wrote as steps has to be far finer than a
#: search before it is taken for a slope.
_FIRST_FOR_A_SEARCH, _FIRST = 2, 5
#: The error, as a share of the derivative, from which a mended one draws a warning.
_ACCURATE = 1e-5


def _lines(beside: Beside, own: Answer, may_hide: bool) -> Iterator[tuple[Line, Array, Mask | None]]:
    """Yield each line with a second direction, and the tiny entries of x that it moves like zeros, if any."""
    x, seen = beside.x, 0
    for small in (0, *_SMALL) if may_hide else (0,):
        tiny = (abs(x) <= small) & (x != 0)
        if small and tiny.sum() == seen:
            continue
        seen = int(tiny.sum())
        for inwards in False, True:
            first, second = directions(x, small, inwards)
            line = Line(beside, first, own)
            steps = 0 if line.centre.met(SPECIAL) else _FIRST_FOR_A_SEARCH, line.fine
            if any(line.on_side(k, side).counts is not None for k in steps for side in (1, -1)):
                break
        yield line, second, tiny if small else None


def _anchored(line: Line) -> Values:
    """Return the values of plain calls in which `stop_gradient` and custom rules have their slopes."""
    plainly, nothing = Anchor().around(line.beside.plainly), np.nan * line.centre.orders[0][:, 0]

    @functools.cache
    def at(k: int, side: int) -> Array:
        is_known_to_end = not side or line.on_side(k, side).counts is not None
        y = plainly(line.point(k, side)) if is_known_to_end else None
        return nothing if y is None else line.values_in(y)

    at(0, 0)  # the centre has to come first
    return lambda k, side: at(k * abs(side), side)


def _recorded(line: Line, order: int, k: int, side: int) -> Array:
    return np.asarray((line.on_side(k, side) if side else line.centre).orders[order].sum(1))


def _shortfall(line: Line, blind: set[Kind], found: Contradiction | None) -> Shortfall | None:
    line.beside.begin_test()
    path, first = line.beside.path, _FIRST_FOR_A_SEARCH if Kind.SEARCH in blind else _FIRST
    tolerance = max(
        min(map(_BLIND.__getitem__, blind)), 20 * path.traits.eps**0.5, min(3 * path.traits.solver_error, 0.3)
    )
    orders, steps = line.centre.orders, range(first, line.last + 1)
    for order in range(1, 2 if path.traits.has_chosen_slopes else len(orders)):
        slope = (found.limits[order - 1] if found else orders[order]).sum(1)
        test = functools.partial(shortfall, line, order, slope, tolerance)
        short = test(steps, functools.partial(_recorded, line, order - 1), path.traits.rounds)
        if short and path.traits.has_chosen_slopes:
            short = test(
                range(max(short.rung - 2, first), max(short.rung + 1, first + 3)), _anchored(line), False
            )
        if short:
            return short
    return None


def _left_behind(line: Line) -> tuple[Hint, ...]:
    """Return the hints that tell x from the points beside it."""
    at_x = line.centre.met(SPECIAL)
    beside = [side.met(SPECIAL) for side in line.at(1) if side.counts is not None]
    return suspects([hint for hint in at_x if all(other.get(hint) != at_x[hint] for other in beside)] or at_x)


def _unsound(line: Line, blind: set[Kind], found: Contradiction | None) -> Finding | None:
    short = _shortfall(line, blind, found)
    if not short and Kind.SEARCH in blind and hides_a_slope(line, _FIRST_FOR_A_SEARCH):
        short = _shortfall(line.shifted(_FIRST_FOR_A_SEARCH - 1, 1), blind, None)
    if not short:
        return None
    slopes = f"it has the slope {short.derived:.6g}, but the function's values have {short.shown:.6g}"
    fault = f"so the {{}} is wrong: in one direction {slopes}"
    return Finding(Verdict.UNSOUND, suspects(line.centre.met(blind)), fault, short)


def _mended(found: Contradiction) -> Finding:
    is_accurate = found.error <= max(_ACCURATE, found.line.beside.eps**0.4)
    fault = f"so the {{}} is taken from beside x, and may be off by {found.error:.0e} of its size"
    hints, fault = _left_behind(found.line), "" if is_accurate else fault
    return Finding(Verdict.MENDED, hints, fault, is_on_a_kink=found.has_kink, recipe=recipe_of(found))


def _of_tiny_entries(line: Line, second: Array, tiny: Mask) -> Contradiction | None:
    """Move these entries of x like zeros, and alone, since the others would hide what they do."""
    alone = line.towards(tiny * line.direction)
    is_felt = any(np.any(alone.change(side) > 0) for side in alone.at(1))
    found = contradiction(alone, tiny * second) if is_felt else None
    own = line.towards(alone.direction * np.where(tiny, line.beside.x, 0))
    return None if found and is_of_its_own_scale(found, own) else found


def _examined(beside: Beside, own: Answer) -> tuple[Finding, Contradiction | None]:
    kinds, found = {hint.kind for hint in own.counts}, None
    finding = Finding(Verdict.SOUND, suspects(own.counts))
    may_hide = not kinds.isdisjoint([Kind.SHORTCUT, Kind.NEAR, Kind.LOOP, Kind.SEARCH])
    for line, second, tiny in _lines(beside, own, may_hide):
        if tiny is not None and not kinds.isdisjoint(SPECIAL):
            found = _of_tiny_entries(line, second, tiny)
        elif not kinds.isdisjoint(SPECIAL):
            if beside.path.traits.has_inner_derivative and has_hole(line):
                fault = "so a derivative that the function takes is wrong, and its own {} with it"
                return Finding(Verdict.UNSOUND, _left_behind(line), fault), None
            if not (found := contradiction(line, second, by_axes=True)) and has_edge(line):
                finding = Finding(Verdict.EDGE, _left_behind(line), is_on_a_kink=True)
        blind = {kind for kind in kinds if kind in _BLIND and (tiny is None or kind is not Kind.STEPS)}
        if blind and (unsound := _unsound(line, blind, found)):
            return unsound, found
        if found:
            return _mended(found), found
    return finding, None


@isolated
def audit(
    beside: Beside, own: Answer, seed: Sequence[Any], known: Finding | None = None
) -> tuple[Finding, Results]:
    """Look at the points beside x. Return the finding, and the results with what can be mended.

    The finding that is `known` of calls like this one may say how to mend them.
    """

    def inquire() -> tuple[Finding, Results]:
        with np.errstate(all="ignore"):
            if known and known.recipe and (results := followed(known.recipe, beside, own.results, seed)):
                return known, results
            finding, found = _examined(beside, own)
            return finding, mended(own.results, found, seed) if found else own.results

    if all(hint.kind is Kind.CONTEXT for hint in own.counts):
        return Finding(Verdict.SOUND), own.results
    hush()
    return undoing(inquire, beside.return_to_x)
