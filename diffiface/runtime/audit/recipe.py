"""Mending a derivative again without an audit, at a special point that call after call comes back to."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...protocol.fallbacks import split
from .beside import Array, Beside, Results, flat
from .samples import RATIO, Line
from .shortcuts import Contradiction

_STEPS = 5
_ACCURATE = 1e-7


class Recipe(NamedTuple):
    """Where an audit has taken a limit: in which direction, and up to which step."""

    direction: Array
    last: int


def recipe_of(found: Contradiction) -> Recipe | None:
    """Return how to take the same limit again, if it is that of one smooth formula on both sides."""
    last = max(len(found.counting), _STEPS) - 1
    is_plain = not found.has_kink and np.all(found.counting[-_STEPS:])
    return Recipe(found.line.direction, last) if is_plain else None


def followed(recipe: Recipe, beside: Beside, results: Results, seed: Sequence[Any]) -> Results | None:
    """Return the mended results, or `None` if the limit is in any doubt, so that it takes an audit."""
    name = beside.path.name
    own = results[: beside.path.n_derivatives(name)]
    if not all(isinstance(part, np.ndarray | np.generic) for part in own):
        return None
    steps = [side * Line.step(recipe.last - k) for side in (1, -1) for k in reversed(range(_STEPS))]
    answers = [beside.answer(step * recipe.direction, name, seed) for step in steps]
    if not all(answers):
        return None
    samples = np.array([flat(answer.results[: len(own)]) for answer in answers if answer])
    even, odd = (samples[:_STEPS] + samples[_STEPS:]) / 2, abs(samples[:_STEPS] - samples[_STEPS:])
    for power in range(2, 2 * _STEPS - 2, 2):
        even = even[1:] + np.diff(even, axis=0) / (RATIO**power - 1)
    error, room, claim = abs(even[1] - even[0]), _ACCURATE * abs(samples).max(initial=0), flat(own)
    do_sides_meet = np.all(odd[-1] <= odd[-2] / 2 + room)
    if not (do_sides_meet and np.all(error <= room)):
        return None
    entries = np.where(abs(even[1] - claim) <= 4 * error, claim, even[1])
    return [*split(entries, [(part.shape, part.dtype) for part in own]), *results[len(own) :]]
