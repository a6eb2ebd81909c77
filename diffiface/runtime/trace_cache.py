"""Recorded code: the paths through a function that have been seen, and which of them are compiled."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from .._util import collector
from .._util.cleanup import interruptible, isolated
from ..ir.transforms.bounds import bounded, extents_of, holds_without_bounds
from ..protocol import Backend, Function, Run
from ..trace import Trace
from ..trace.limit import most_iterations
from ..trees.tree import Tree
from .operations import Operation, any_seed, warm_up
from .results import count, y_of
from .verify import Verifier

_KEPT = 8  # compiled paths. A call that takes none of them has run them all.
_SHORT = 200  # operations that one call runs sooner than it finds loops in them
_REMEMBERED = 64  # paths seen once


class _Path(NamedTuple):
    identity: int
    run: Run
    result: Tree
    guarded: bool
    #: For a path with loops that stop by themselves: what it takes to compile it with greater bounds.
    unbounded: Trace | None


class TraceCache:
    """One operator on one signature of a recorded function. Lists are replaced whole, for threads' sake."""

    def __init__(self, verify: Verifier, backend: Backend, operation: Operation, has_aux: bool) -> None:
        self.record, self.verify = verify.record, verify
        self.backend, self.operation, self.has_aux = backend, operation, has_aux
        self.compiled: list[_Path] = []
        self.seen: list[int | None] = []
        self.misses = 0

    def function(self, trace: Trace, leaves: Sequence[Any], reused: bool) -> tuple[Function, Tree]:
        """Build the flat function that a backend gets, and return it with the tree of y."""
        program = bounded(trace.recovered if reused or trace.length > _SHORT else trace.program)
        y = y_of(trace.out_tree, self.has_aux)
        forms = [(node.shape, node.dtype) for node in program.outputs[: count(y)]]
        known = {} if reused else trace.values
        function = Function(leaves, self.record.n_x, len(forms), reused, program, known, y_forms=forms)
        return replace(function, has_control_flow=trace.has_control_flow), y

    @isolated
    def _build(self, trace: Trace, leaves: Sequence[Any], reused: bool) -> Run:
        def build() -> Run:
            return self.operation.build(self.backend, *self.function(trace, leaves, reused))

        return interruptible(lambda: collector.paused(build) if trace.length > collector.LONG else build())

    def compile(self, trace: Trace, leaves: Sequence[Any]) -> None:
        """Keep a path, and make its warm-up call."""
        if trace.path is not None:
            run = self._build(trace, leaves, reused=True)
            warm_up(run(*leaves, *any_seed(self.operation.name)))
            unbounded = trace.bare() if extents_of(trace.recovered) else None
            path = _Path(trace.path, run, trace.out_tree, trace.is_guarded, unbounded)
            others = [other for other in self.compiled if other.identity != trace.path]
            self.compiled = [path, *others[: _KEPT - 1]]

    def latest(self) -> Run | None:
        """Return the compiled path that a call tries first."""
        return self.compiled[0].run if self.compiled else None

    def answer(self, trace: Trace, leaves: Sequence[Any], seed: Sequence[Any]) -> tuple[Sequence[Any], Tree]:
        """The results where `trace` was recorded, without compiling."""
        return self._build(trace, leaves, reused=False)(*leaves, *seed), trace.out_tree

    def __call__(
        self, leaves: Sequence[Any], out: Sequence[Any] | None = None, seed: Sequence[Any] = ()
    ) -> tuple[Sequence[Any], Tree]:
        """The results, and how to build the function's own from those that follow the derivative."""
        compiled = self.compiled
        for path in compiled:
            _, run, result, guarded, _ = path
            try:
                # A path that may turn out wrong must not write into `out`.
                into = out and not guarded and getattr(run, "into", None)
                results = into(out, *leaves) if into else run(*leaves, *seed)
            except Exception:
                if not guarded:
                    raise
                continue  # beyond a failed guard anything may happen; the function itself will tell
            if results[-1]:
                if path is not compiled[0]:
                    self.compiled = [path, *(other for other in compiled if other is not path)]
                self.misses = 0
                return results, result
            if self.misses > _KEPT:
                break  # the function keeps branching anew, so trying every path would only add to the cost
        for path in compiled[: 1 if self.misses else None]:
            if path.unbounded and self._has_outgrown(path.unbounded, leaves):
                self.compile(path.unbounded, leaves)
                if (results := self.compiled[0].run(*leaves, *seed))[-1]:
                    return results, path.result
        return self._record_again(leaves, seed)

    def _has_outgrown(self, trace: Trace, leaves: Sequence[Any]) -> bool:
        """Tell whether a path holds but for the bounds of its loops, which then learn how far to grow."""
        try:
            return holds_without_bounds(trace.recovered, leaves, most_iterations(self.record.limit))
        except Exception:  # beyond a failed guard anything may happen
            return False

    def _record_again(self, leaves: Sequence[Any], seed: Sequence[Any]) -> tuple[Sequence[Any], Tree]:
        trace = self.record(leaves)
        self.misses += 1
        # A compiled path that it took was not tried, or compiled code rounded a guard the other way.
        is_compiled = any(path.identity == trace.path for path in self.compiled)
        is_new = not is_compiled and trace.path is not None and trace.path not in self.verify.impure
        recurs = is_new and trace.path in self.seen
        trace = self.verify(trace, leaves, recurs, first=False)
        if not self.verify.impure:  # which has had its own warning
            self.verify.recurring.note(trace, is_new=not (is_compiled or recurs))
        if recurs:
            self.compile(trace, leaves)
        elif is_new:
            self.seen = [trace.path, *self.seen[: _REMEMBERED - 1]]
        self.misses = 0 if is_compiled or recurs else self.misses
        return self.answer(trace, leaves, seed)
