"""`backend="fastest"`: preparing on each backend in turn, and keeping the quickest that is right."""

from __future__ import annotations

import contextlib
import copy
import math
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import repeat
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..errors import BackendError, DiffifaceError
from ..protocol import Backend
from ..trace.muting import muted
from ..trace.run import quietly
from ..trees.flat import ravel
from . import registry
from .agreement import agree, answers
from .calls import Calls
from .nearby import count_not_finite, nearby
from .operations import SEEDS, any_seed
from .reference.comparison import OPS, mismatch
from .trace_cache import KEPT

P = TypeVar("P", bound=Calls)
T = TypeVar("T")
_TIMING = 0.05  # seconds without a recording, for each operator on each backend
#: A path is compiled at its second recording. A function that needs more than this keeps being recorded.
_RECORDINGS = 4 * KEPT
_TRIES = 8  # points outside the function's domain, after which no more are tried if none was inside


class _Pace(NamedTuple):
    #: For one call.
    seconds: float
    keeps_recording: bool


@dataclass
class _Entrant:
    name: str
    prep: Any
    #: The value and the derivatives at x, flat.
    answers: list[Any]
    pace: _Pace


def _silently(work: Callable[[], T]) -> T:
    return quietly(partial(muted, work))


def _pace_of(
    prep: Calls, operator: str, x: object, args: tuple[object, ...], points: Iterable[object], deadline: float
) -> _Pace | None:
    """Time an operator at those of the points that are inside the function's domain, if any are.

    A cost that is paid once, as for compiling the other side of a branch, is waited out until the deadline.
    """
    tally, seed = prep._request.tally, any_seed(operator)

    def call(point: object) -> Sequence[object]:
        results = prep._run(operator, point, args, None, seed)[1]
        if hasattr(results[0], "matvec"):
            results[0].matvec(np.ones(results[0].shape[1]))
        return results

    not_finite = count_not_finite(call(x))
    most, latest = tally.recordings + _RECORDINGS, time.perf_counter()  # `latest` is the last recording
    deadline = max(deadline, latest + _TIMING)
    times: list[float] = []
    since_latest: list[float] = []
    for tried, point in enumerate(points, 1):
        recordings, start = tally.recordings, time.perf_counter()
        with contextlib.suppress(Exception, SystemExit):  # the user has not asked for this point
            results = call(point)
            seconds = time.perf_counter() - start
            if count_not_finite(results) <= not_finite:
                times.append(seconds)
                since_latest.append(seconds)
        now = time.perf_counter()
        if tally.recordings > recordings:
            latest, since_latest = now, []
        elif since_latest and now - latest > _TIMING:
            return _Pace(statistics.median(since_latest), False)
        if now > deadline or tally.recordings > most or (tried >= _TRIES and not times):
            break
    keeps_recording = len(since_latest) < len(times) / 2
    return _Pace(statistics.fmean(times[len(times) // 2 :]), keeps_recording) if times else None


def _is_right(prep: Calls, x: Any, args: tuple[Any, ...]) -> bool:
    """Tell whether the derivatives are right, as far as differences of plain calls can show."""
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


class _Trials:
    """The preparations that have been timed, the first of which is the default one on the tape."""

    def __init__(self, default: Calls, x: object, args: tuple[object, ...], deadline: float) -> None:
        self.x, self.args, self.deadline = x, args, deadline
        found = answers(default, x, args)
        # The preparations on all backends share these two.
        self._tally, self._findings = default._request.tally, default._request.findings
        self._before = self._tally.recordings, self._findings.latest, dict(self._findings.shortfalls)
        #: Whether the function has run or has been audited at a point that the user has not asked for.
        self.has_strayed = False
        # A backend that compiles slowly at each new point must leave time for the others.
        self._patience = (deadline - time.perf_counter()) / 4
        self._is_moving = self._patience > 0  # or else there will be no rival
        if (pace := self._pace(default)) is None:
            self._is_moving = False
            pace = self._pace(default) or _Pace(math.inf, False)
        self.entrants = [_Entrant("tape", default, found, pace)]

    def enter(self, name: str, prep: Calls) -> None:
        found = answers(prep, self.x, self.args)
        if (pace := self._pace(prep)) is None:
            raise BackendError("it gave no answer at the points near x that were tried")
        self.entrants.append(_Entrant(name, prep, found, pace))

    def _pace(self, prep: Calls) -> _Pace | None:
        """Time one call of each operator, at points that are the same for every backend."""
        recordings, finding, paces = self._tally.recordings, self._findings.latest, []
        for operator in prep._operators:
            points = nearby(self.x) if self._is_moving else repeat(self.x)
            deadline = min(self.deadline, time.perf_counter() + self._patience / len(prep._operators))
            pace = _silently(partial(_pace_of, prep, operator, self.x, self.args, points, deadline))
            has_run = self._tally.recordings > recordings or self._findings.latest is not finding
            self.has_strayed |= self._is_moving and has_run
            if pace is None:
                return None
            paces.append(pace)
        return _Pace(sum(pace.seconds for pace in paces), any(pace.keeps_recording for pace in paces))

    def agreeing(self) -> tuple[_Entrant, list[_Entrant]]:
        """Return the entrant whose answers at x are trusted, and all that agree with it."""
        entrants, trusted = self.entrants, self.entrants[0]
        if not all(agree(trusted.answers, other.answers, 0.5) for other in entrants):
            # A majority can be wrong, since the wrapped libraries share some of their rules.
            trusted = next((e for e in entrants if _is_right(e.prep, self.x, self.args)), trusted)
            self.has_strayed = True
        return trusted, [entrant for entrant in entrants if agree(trusted.answers, entrant.answers, 0.5)]

    def forget(self) -> None:
        """Put back what the preparations share, as it was before any trial."""
        self._tally.recordings, self._findings.latest, self._findings.shortfalls = self._before


def _verdict(entrant: _Entrant, winner: _Entrant) -> str:
    seconds, keeps_recording = entrant.pace
    rank = "chosen" if entrant is winner else f"{seconds / winner.pace.seconds:,.1f} times as slow"
    return f"{seconds * 1e6:,.1f} us per call{', with new recordings' * keeps_recording}: {rank}"


def race(
    budget: float,
    prepared: Callable[[Backend | None], P],
    x: Any,
    args: tuple[Any, ...],
) -> tuple[P, list[list[str]]]:
    """Return the preparation on the fastest backend that is right, and what became of each backend."""
    began = time.perf_counter()
    default = prepared(None)
    if not default._specializations or default._specializations[0].is_native:
        return default, [["There is no choice: only one backend can run this code."]]
    preparing = time.perf_counter() - began
    trials = _Trials(default, x, args, began + budget - preparing)
    verdicts = dict.fromkeys(["tape", *[name for name in registry.names() if name != "finite"]], "")
    for name in list(verdicts)[1:]:
        if time.perf_counter() + preparing * trials.has_strayed > trials.deadline:
            verdicts[name] = f"not tried: the budget of {budget:g} s was too short"
            continue
        try:
            trials.enter(name, prepared(registry.backend(name)))
        except Exception as error:  # the function itself has just worked
            ours = isinstance(error, DiffifaceError)
            verdicts[name] = f"dropped: {error if ours else repr(error)}".splitlines()[0]
    trusted, agreeing = _silently(trials.agreeing)
    winner = min(agreeing, key=lambda entrant: entrant.pace.seconds)
    verdicts |= {e.name: f"dropped: its results differ from those of {trusted.name}" for e in trials.entrants}
    verdicts |= {entrant.name: _verdict(entrant, winner) for entrant in agreeing}
    # The function's last run is at x, so that the objects in which it stores its parameters hold those of x.
    prep = _silently(partial(prepared, winner.prep._request.backend)) if trials.has_strayed else winner.prep
    _silently(partial(answers, prep, x, args))
    trials.forget()
    return prep, [list(verdict) for verdict in verdicts.items()]
