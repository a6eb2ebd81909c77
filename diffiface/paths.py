"""Recorded code: the paths through a function that have been seen, and which of them are compiled."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .errors import UntraceableError
from .ir.core import constant
from .ir.interpret import evaluate
from .protocol import Backend, Function, Run
from .record import Trace, record
from .record.run import private
from .trees import Branch, Setting, Tree

_KEPT = 8  # compiled paths. A call that takes none of them has run them all.
_REMEMBERED = 64  # paths seen once


class _Path(NamedTuple):
    identity: int
    run: Run
    result: Tree
    guarded: bool


class Paths:
    """One operator on one signature of a recorded function. Lists are replaced whole, for threads' sake."""

    def __init__(self, call: Callable[..., Sequence[Any]], n_x: int, backend: Backend, operator: str) -> None:
        self.call, self.n_x, self.backend, self.operator = call, n_x, backend, operator
        self.compiled: list[_Path] = []
        self.seen: list[int] = []
        self.misses = 0

    def record(self, leaves: Sequence[Any]) -> Trace:
        return record(self.call, leaves, self.n_x, int(self.operator != "value"))

    def _build(self, trace: Trace, leaves: Sequence[Any], reused: bool) -> Run:
        known = {} if reused else trace.values
        function = Function(leaves, self.n_x, 1, reused, trace.program, known)
        run: Run = getattr(self.backend, self.operator)(function)
        return run

    def compile(self, trace: Trace, leaves: Sequence[Any]) -> None:
        """Keep a path, and make its warm-up call."""
        if trace.path is not None:
            run = self._build(trace, leaves, reused=True)
            run(*leaves)
            self.compiled = [_Path(trace.path, run, trace.note, trace.guarded), *self.compiled[: _KEPT - 1]]

    def answer(self, trace: Trace, leaves: Sequence[Any]) -> tuple[Sequence[Any], Tree]:
        """The results where `trace` was recorded, without compiling."""
        return self._build(trace, leaves, reused=False)(*leaves), trace.note

    def __call__(self, leaves: Sequence[Any], out: Sequence[Any] | None = None) -> tuple[Sequence[Any], Tree]:
        """The results, and how to build the function's own from those that follow the derivative."""
        compiled = self.compiled
        for path in compiled:
            _, run, result, guarded = path
            try:
                # A path that may turn out wrong must not write into `out`.
                into = out and not guarded and getattr(run, "into", None)
                results = into(out, *leaves) if into else run(*leaves)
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
        return self._record_again(leaves)

    def _record_again(self, leaves: Sequence[Any]) -> tuple[Sequence[Any], Tree]:
        trace = self.record(leaves)
        self.misses += 1
        if any(path.identity == trace.path for path in self.compiled):
            self.misses = 0  # it was not tried, or compiled code rounded a guard the other way
        elif trace.path in self.seen:
            self.compile(trace, leaves)
            self.misses = 0
        elif trace.path is not None:
            self.seen = [trace.path, *self.seen[: _REMEMBERED - 1]]
        return self.answer(trace, leaves)

    def verify(self, trace: Trace, leaves: Sequence[Any]) -> None:
        """Refuse a function whose plain call disagrees with what it computed while being recorded."""
        recorded = _numbers(evaluate(trace.program.outputs[:-1], trace.values), trace.note)
        warned = {
            kind: "ignore" for kind, action in np.geterr().items() if action == "warn"
        }  # once is enough
        with np.errstate(**warned):  # type: ignore[arg-type]
            *arrays, form = self.call(*map(private, leaves))
            plain = _numbers(arrays, form)
            if not _all_agree(plain, recorded):
                raise _unsteady(
                    f"returned {_brief(recorded)} while it was recorded and {_brief(plain)} in a plain call"
                )
            # Zeros are a common start, and there the value of `x @ noise` shows nothing of the noise.
            zeros = any(np.size(x) and not np.any(x) for x in leaves[: self.n_x])
            if zeros and not _all_agree(_constants(self.record(leaves)), _constants(trace)):
                raise _unsteady("computed with different numbers in two calls")


def _unsteady(what: str) -> UntraceableError:
    return UntraceableError(
        f"The function {what} at the same point, so it draws random numbers or keeps state, and a "
        "preparation would freeze them. Pass what changes through args, or use a one-off call."
    )


def _numbers(arrays: Sequence[Any], form: Tree) -> list[Any]:
    """All numbers in a result. A Python float is a setting in a plain call, and may be a leaf if traced."""
    remaining, found = iter(arrays), []
    for _, tree in form.walk(""):
        if not isinstance(tree, Branch | Setting):
            found.append(next(remaining))
        elif isinstance(tree, Setting) and type(tree.value) in (bool, int, float):
            found.append(np.asarray(tree.value))
    return found


def _constants(trace: Trace) -> list[Any]:
    return [node.params for node in trace.program.nodes if node.prim is constant]


def _all_agree(these: Sequence[Any], those: Sequence[Any]) -> bool:
    return len(these) == len(those) and all(map(_agree, these, those))


def _agree(plain: Any, recorded: Any) -> bool:
    # NumPy computed both, so they differ at most by how BLAS treats memory that is aligned differently.
    if np.shape(plain) != recorded.shape:
        return False
    if (same := np.array_equal(plain, recorded)) or recorded.dtype.kind != "f":
        return same
    tolerance = np.finfo(recorded.dtype).eps ** 0.7
    scale = np.max(np.abs(recorded), where=np.isfinite(recorded), initial=0)
    return np.allclose(plain, recorded, rtol=0, atol=tolerance * scale, equal_nan=True)


def _brief(results: Sequence[Any]) -> str:
    return ", ".join(np.array2string(np.asarray(r), precision=17, threshold=4) for r in results[:3])
