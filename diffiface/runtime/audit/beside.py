"""Running an operator at points beside x, which nobody has asked for."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from ...ir.hints import Hint, Kind
from ...ir.transforms.bounds import extents_of, holds_without_bounds
from ...protocol.fallbacks import split
from ...trace import Recorder
from ...trace.muting import muted
from ...trace.snapshot import Snapshot
from ..operations import any_seed
from ..path import Path
from ..verify import Verifier
from ..watch.streams import has_iterators, streams_of
from .nan import NAN, without_nan

T = TypeVar("T")
Array: TypeAlias = NDArray[np.float64]
Results: TypeAlias = Sequence[Any]

_MOST_RECORDINGS = 8  # for one test
#: How much longer than at x a function may run beside it, where a loop might never end.
_LONGER, _ALWAYS_ALLOWED = 50, 20_000


class Answer(NamedTuple):
    results: Results
    counts: dict[Hint, int]


def answer_of(path: Path, results: Results, n_nan: int) -> Answer:
    return Answer(results, path.counts(results) | ({NAN: n_nan} if n_nan else {}))


def flat(arrays: Sequence[Any]) -> Array:
    return np.concatenate([np.ravel(array) for array in arrays], dtype=float)


def moved(leaves: Sequence[Any], n_x: int, step: Array) -> list[Any]:
    forms = [(np.shape(leaf), np.result_type(leaf)) for leaf in leaves[:n_x]]
    parts = split(flat(leaves[:n_x]) + step, forms)
    return [*[float(p) if type(a) is float else p for p, a in zip(parts, leaves)], *leaves[n_x:]]


def cautious(record: Recorder, length: int) -> Recorder:
    """Return a recorder for points that nobody has asked for, and from which nothing is to be learnt."""
    limit = min(record.limit, _LONGER * length + _ALWAYS_ALLOWED)
    return replace(record, limit=limit, avoided=dict(record.avoided))


class Beside:
    """Runs an operator around x on the paths that are known, and records the function only if none holds."""

    def __init__(
        self, paths: Sequence[Path], leaves: Sequence[Any], verify: Verifier, may_call: bool
    ) -> None:
        """The first path is that of x. Unless it `may_call` the function, only recordings are run."""
        self.path, self.leaves, self._paths, self._verify = paths[0], leaves, list(paths), verify
        self._may_call = may_call and self.path.identity not in verify.impure
        self.x, self.eps = flat(leaves[: self.path.target.n_x]), self.path.traits.eps
        self._recordings, self._has_called = 0, False
        #: If it is a list, the paths that are recorded join it, checked and watched so that they can be kept.
        self.kept: list[Path] | None = None
        #: The places in which recordings have left values.
        self._stored: set[Hashable] = set()
        self._before: Snapshot | None = None

    def begin_test(self) -> None:
        self._recordings = 0

    def answer(self, step: Array, name: str, seed: Sequence[Any]) -> Answer | None:
        """Return `None` where the function raises, does not end, or cannot be asked."""
        point = moved(self.leaves, self.path.target.n_x, step)
        for path in self._paths:
            if not (path.trace.uncacheable and step.any()) and (found := _answer(path, point, name, seed)):
                return self._marked(found, path)
        for extend in self._with_longer_loops, self._recorded:
            try:
                new = extend(point)
            except Exception:
                return None
            if new:
                self._paths += [] if new.trace.uncacheable else [new]
                return (found := _answer(new, point, name, seed)) and self._marked(found, new)
        return None

    def _marked(self, found: Answer, path: Path) -> Answer:
        """A loop that is unrolled meets its tolerance once on any path, so only its length tells x apart."""
        more = path.n_guards - self.path.n_guards
        return found._replace(counts=found.counts | {Hint(Kind.LOOP, None): more}) if more else found

    def _with_longer_loops(self, point: Sequence[Any]) -> Path | None:
        trace = self.path.trace
        if not (extents := extents_of(trace.recovered)) or trace.uncacheable:
            return None
        before = [extent.longest for extent in extents]
        try:
            most = _LONGER * max(extent.bound for extent in extents)
            if not holds_without_bounds(trace.recovered, point, most):
                return None
            return self.path.with_longer_loops(reused=False)
        finally:  # the user's own points decide how much room a compiled loop has
            for extent, longest in zip(extents, before):
                extent.longest = longest

    def _call(self, call: Callable[[], T]) -> T | None:
        """Run the function, unless that would take a batch or a draw that a later call is to have."""
        streams = [] if self.path.reused else streams_of(self.path.trace.walk)
        if not self._may_call or has_iterators(streams):
            return None
        positions, self._has_called = [stream.position() for stream in streams], True
        found = muted(call)
        self._may_call = positions == [stream.position() for stream in streams]
        return found if self._may_call else None

    def _recorded(self, point: Sequence[Any]) -> Path | None:
        if not self.path.has_rivals or self._recordings >= _MOST_RECORDINGS:
            return None
        self._recordings += 1
        return self._call(partial(self._path_at, point))

    def _path_at(self, point: Sequence[Any]) -> Path:
        before = self._before = self._before or Snapshot(self._verify.record.roots)
        trace = cautious(self._verify.record, self.path.trace.length)(point)
        self._stored |= trace.leftovers.places
        try:
            if self.kept is None or (checked := self._verify(trace, point, True, first=False)).path is None:
                return Path(self.path.target, trace, reused=False)
            self.kept.append(Path(self.path.target, checked, reused=True))
            return self.kept[-1]
        finally:
            before.restore(trace.walk)

    def plainly(self, step: Array) -> Sequence[Any] | None:
        """Return the arrays of y from a plain call, if it gives any."""
        point = moved(self.leaves, self.path.target.n_x, step)
        with suppress(Exception):
            if results := self._call(partial(self._verify.record.plainly, point)):
                return results[: self.path.n_y]
        return None

    def return_to_x(self) -> None:
        """Have whatever the function, or a step of it, stores be of the point that was asked for."""
        with suppress(Exception):
            if self._has_called:
                muted(partial(self._verify.record.plainly, self.leaves))
                self._verify.watch.absorb(self._stored)
            elif self.path.traits.calls_steps:
                name = self.path.name
                self.path.variant(self.leaves, name, freezes=False)(*self.leaves, *any_seed(name))


def _answer(path: Path, point: Sequence[Any], name: str, seed: Sequence[Any]) -> Answer | None:
    try:
        results = path.variant(point, name, freezes=False)(*point, *seed)
        if not results[-1]:
            return None
        results, n_nan = without_nan(path, name, results, point, seed)
    except Exception:  # beyond a failed guard anything may happen
        return None
    return answer_of(path, results, n_nan)
