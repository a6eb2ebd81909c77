"""`backend="fastest"`: preparing on each backend in turn, and keeping the quickest that is right."""

from __future__ import annotations

import copy
import time
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np

from ..errors import DiffifaceError
from ..protocol import Backend
from ..trees.flat import ravel
from . import registry
from .agreement import agree, answers
from .calls import Calls
from .operations import SEEDS, any_seed
from .reference.comparison import OPS, mismatch

P = TypeVar("P", bound=Calls)
_TIMING = 0.05  # seconds, for each operator on each backend


@dataclass
class _Entrant:
    name: str
    prep: Any
    #: The value and the derivatives, flat.
    answers: list[Any]
    seconds: float


def _seconds(call: Callable[[], Any]) -> float:
    once = timeit.timeit(call, number=1)
    number = max(1, int(_TIMING / 5 / once))
    return once if once > _TIMING else min(timeit.repeat(call, number=number, repeat=5)) / number


def _enter(name: str, prep: Calls, x: Any, args: tuple[Any, ...]) -> _Entrant:
    seconds = 0.0
    for operator in prep._operators:
        call = partial(prep._run, operator, x, args, None, any_seed(operator))
        results = call()[1]
        if hasattr(results[0], "matvec"):
            seconds += _seconds(partial(results[0].matvec, np.ones(results[0].shape[1])))
        seconds += _seconds(call)
    return _Entrant(name, prep, answers(prep, x, args), seconds)


def _is_right(prep: Calls, x: Any, args: tuple[Any, ...]) -> bool:
    """As far as differences of plain calls can tell."""
    whole, has_aux = prep._request.f, prep._request.has_aux
    f: Callable[..., Any] = (lambda *given: whole(*given)[0]) if has_aux else whole
    for op in set(prep._operators).intersection(OPS):
        seeds = []
        if op in SEEDS:
            flat, unravel = ravel(x if SEEDS[op][1] == "x" else f(copy.deepcopy(x), *args))
            seeds.append(unravel(np.ones_like(flat)))
        if mismatch(f, x, args, op, getattr(prep, op)(x, *seeds, *args), seed=next(iter(seeds), None)):
            return False
    return True


def race(
    budget: float,
    prepared: Callable[[Backend | None], P],
    x: Any,
    args: tuple[Any, ...],
) -> tuple[P, list[list[str]]]:
    """The winner, and what became of each backend."""
    began = time.perf_counter()
    default = prepared(None)
    preparing = time.perf_counter() - began
    if not default._specializations or default._specializations[0].is_native:
        return default, [["There is no choice: only one backend can run this code."]]
    entrants = [_enter("tape", default, x, args)]
    verdicts = dict.fromkeys(["tape", *[name for name in registry.names() if name != "finite"]], "")
    for name in list(verdicts)[1:]:
        if time.perf_counter() - began + preparing > budget:
            verdicts[name] = f"not tried: the budget of {budget:g} s was too short"
            continue
        try:
            entrants.append(_enter(name, prepared(registry.backend(name)), x, args))
        except Exception as error:  # the function itself has just worked
            ours = isinstance(error, DiffifaceError)
            verdicts[name] = f"dropped: {error if ours else repr(error)}".splitlines()[0]
    trusted = entrants[0]
    if not all(agree(trusted.answers, other.answers, 0.5) for other in entrants):
        # A majority can be wrong, since the wrapped libraries share some of their rules.
        trusted = next((entrant for entrant in entrants if _is_right(entrant.prep, x, args)), trusted)
    agreeing = [entrant for entrant in entrants if agree(trusted.answers, entrant.answers, 0.5)]
    winner = min(agreeing, key=lambda entrant: entrant.seconds)
    for entrant in entrants:
        verdicts[entrant.name] = f"dropped: its results differ from those of {trusted.name}"
    for entrant in agreeing:
        rank = "chosen" if entrant is winner else f"{entrant.seconds / winner.seconds:,.1f} times as slow"
        verdicts[entrant.name] = f"{entrant.seconds * 1e6:,.1f} us per call: {rank}"
    return winner.prep, [list(verdict) for verdict in verdicts.items()]
