"""Recorded code: the paths through a function that have been seen, and which of them are compiled."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from .._util.cleanup import isolated
from ..ir.solvers.callbacks import WARMING_UP
from ..ir.transforms.bounds import holds_without_bounds
from ..protocol import Run
from ..trace import Trace
from ..trace.limit import most_iterations
from .audit.auditor import Auditor
from .audit.caches import ColdRecorder
from .audit.findings import Findings
from .operations import any_seed, warm_up
from .path import Path, Target
from .request import Answer
from .verify import Verifier

KEPT = 8  # compiled paths. A call that takes none of them has run them all.
_REMEMBERED = 32  # recordings
_RETRY = 64  # recordings, after which a few try to merge branches again
_OFTEN = 2  # earlier times among the last few


class TraceCache:
    """One operator on one signature of a recorded function. Lists are replaced whole, for threads' sake."""

    def __init__(
        self,
        target: Target,
        record: ColdRecorder,
        verify: Verifier,
        findings: Findings,
        keep: Callable[[Trace, Callable[[], Path]], None] | None,
    ) -> None:
        """`keep` is offered the recordings that may serve other preparations."""
        self.target, self.record, self.verify, self.keep = target, record, verify, keep
        self.audit = Auditor(verify, findings)
        self.compiled: list[Path] = []
        self.seen: list[int | None] = []
        self.misses = 0

    def compile(self, trace: Trace, leaves: Sequence[Any], target: Target | None = None) -> None:
        """Keep a path, and make its warm-up call."""
        if trace.path is not None:
            self._keep(path := Path(target or self.target, trace, reused=True), leaves)
            if self.keep and not path.always:
                self.keep(trace, lambda: path)

    def offer(self, trace: Trace, leaves: Sequence[Any]) -> None:
        """Offer a recording that has served its one call to be kept."""

        def built() -> Path:
            (path := Path(self._when_it_pays, trace, reused=True)).build(leaves)
            return path

        if self.keep and self.audit.findings.latest is None:
            self.keep(trace, built)

    @property
    def _when_it_pays(self) -> Target:
        return replace(self.target, expected_calls=1)

    @isolated
    def _keep(self, path: Path, leaves: Sequence[Any]) -> None:
        WARMING_UP.set(path.target.expected_calls is None)
        seed = any_seed(self.target.operation.name)
        results = path.build(leaves)(*leaves, *seed)
        others = [other for other in self.compiled if other.identity != path.identity]
        self.compiled = [path, *others[: KEPT - 1]]
        warm_up(self.audit(path, results, leaves, seed, self.compiled) if results[-1] else results)

    def latest(self) -> Run | None:
        """Return the `Run` of the compiled path that a call tries first."""
        return self.compiled[0].ordinary if self.compiled else None

    def answer(self, trace: Trace, leaves: Sequence[Any], seed: Sequence[Any]) -> Answer:
        """The results where `trace` was recorded, without compiling."""
        path = Path(self.target, trace, reused=False, recurs=self.misses > 1)
        return self.audit(path, path.build(leaves)(*leaves, *seed), leaves, seed, self.compiled), path.result

    def __call__(
        self, leaves: Sequence[Any], out: Sequence[Any] | None = None, seed: Sequence[Any] = ()
    ) -> Answer:
        """Run the first compiled path whose guards hold, or else record the function again."""
        compiled = self.compiled
        if self.misses > _OFTEN and self._has_many_paths:  # a recording will tell if one of them holds
            return self._record_again(leaves, seed)
        for path in compiled:
            run = path.run
            try:
                # A path that may turn out wrong must not write into `out`.
                into = out and not path.guarded and getattr(run, "into", None)
                results = into(out, *leaves) if into else run(*leaves, *seed)
            except Exception:
                if not path.guarded:
                    raise
                continue  # beyond a failed guard anything may happen; the function itself will tell
            if results[-1]:
                if path is not compiled[0]:
                    self.compiled = [path, *(other for other in compiled if other is not path)]
                self.misses = 0
                if (
                    path.is_audited
                    or (path.flags_nan and results[-2])
                    or (path.hints and results[path.at_counts].tobytes() != path.no_hints)
                ):
                    results = self.audit(path, results, leaves, seed, compiled)
                return results, path.result
            if self.misses > KEPT:
                break  # the function keeps branching anew, so trying every path would only add to the cost
        for path in compiled[: 1 if self.misses else None]:
            if path.has_bounds and self._has_outgrown(path.trace, leaves):
                self._keep(path := path.with_longer_loops(reused=True), leaves)
                if (results := path.run(*leaves, *seed))[-1]:
                    return self.audit(path, results, leaves, seed, self.compiled), path.result
        return self._record_again(leaves, seed)

    def _has_outgrown(self, trace: Trace, leaves: Sequence[Any]) -> bool:
        """Tell whether a path holds but for the bounds of its loops, which then learn how far to grow."""
        try:
            most = most_iterations(self.verify.record.limit)
            return holds_without_bounds(trace.recovered, leaves, most)
        except Exception:  # beyond a failed guard anything may happen
            return False

    @property
    def _has_many_paths(self) -> bool:
        return len(set(self.seen)) > KEPT

    def _recurs(self, path: int | None) -> bool:
        """Tell whether a path comes often enough to be kept. Among very many, one comes twice by chance."""
        return self.seen[:KEPT].count(path) >= _OFTEN if self._has_many_paths else path in self.seen

    def _record_again(self, leaves: Sequence[Any], seed: Sequence[Any]) -> Answer:
        trace = self.record(leaves)
        self.misses += 1
        # A compiled path that it took was not tried, or compiled code rounded a guard the other way.
        is_compiled = any(path.identity == trace.path for path in self.compiled)
        is_new = not is_compiled and trace.path is not None and trace.path not in self.verify.impure
        recurs = is_new and self._recurs(trace.path)
        trace = self.verify(trace, leaves, recurs, first=False)
        if not self.verify.impure:  # which has had its own warning
            self.verify.recurring.note(trace, is_new=not (is_compiled or recurs))
        if is_new:
            self.seen = [trace.path, *self.seen[: _REMEMBERED - 1]]
        if recurs:
            self.compile(trace, leaves, self._when_it_pays)
        self.misses = 0 if is_compiled or recurs else self.misses
        has_gained = trace.merged or any(fate.startswith("recorded") for fate in trace.loops.values())
        is_due = self.verify.record.tally.recordings % _RETRY <= _OFTEN
        self.verify.record.is_hasty = self._has_many_paths and not (has_gained or is_due)
        return self.answer(trace, leaves, seed)
