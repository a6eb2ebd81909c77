"""Checking that a recording stands for the function: a plain call agrees, and the function is pure."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .._util import collector
from .._util.cleanup import isolated, undoing
from ..errors import UntraceableError, warn
from ..ir.core import FLOAT32, constant
from ..ir.interpret import evaluate
from ..trace.kept import Place, find_kept
from ..trace.recording import WAY_OUT
from ..trace.run import Recorder, Trace, private, quiet
from ..trees.tree import Branch, Setting, Tree
from .captures import Watch
from .captures.streams import Stream


class _State:
    """What the function captures, as it is now, to tell later what a call has changed."""

    def __init__(self, roots: Sequence[tuple[str, object]]) -> None:
        self.watch = Watch(roots)
        self._positions = [stream.position() for stream in self.watch.streams]

    def drawn_from(self) -> list[Stream]:
        return [s for s, before in zip(self.watch.streams, self._positions) if s.position() != before]


class _Empty(Iterator[object]):
    """Takes the place of an exhausted iterator, and notes whether it is asked for more."""

    was_read = False

    def __next__(self) -> object:
        self.was_read = True
        raise StopIteration


@dataclass(frozen=True)
class Verifier:
    """Refuses the recordings that do not stand for the function. `roots` are as for `Watch`."""

    record: Recorder
    roots: Sequence[tuple[str, object]]
    #: The paths on which the function draws from a stream, so that they are never compiled.
    impure: set[int | None] = field(default_factory=set)

    def __call__(self, trace: Trace, leaves: Sequence[Any], reused: bool, first: bool = True) -> Trace:
        """Return the trace, without its path if it must not be compiled.

        A recording that is not `reused` may stand for one random draw. One that is not the `first` may lie
        at the end of a fit, where all that is left of the result is rounding.
        """
        if reused or trace.restarted or (first and trace.needs_verify):
            trace = isolated(self._check)(trace, leaves, reused, first)
        if trace.labelled and (first or reused):
            isolated(self._check_nearby)(leaves, first)
        self.record.afterwards()
        return trace

    def _check(self, trace: Trace, leaves: Sequence[Any], reused: bool, first: bool) -> Trace:
        state = _State(self.roots if reused or trace.restarted else ())
        exhausted = [stream for stream in state.watch.streams if stream.exhausted is not None]
        for stream in exhausted if trace.restarted else ():
            if self._reads(stream.exhausted, leaves):
                raise _restarted(f"{stream.name} is an iterator that has run out")
        mismatch = self._compare(trace, leaves, first)
        drawn = state.drawn_from()
        changed = drawn[0].name if drawn else state.watch.changed()
        if mismatch and reused:
            raise _unsteady(mismatch)
        if mismatch and trace.restarted and not any(stream.kind == "random" for stream in drawn) and changed:
            raise _restarted(f"each call changes '{changed}', and with it the result")
        if not (mismatch or drawn) and first and _has_run_dry(trace):
            raise _restarted("an earlier call gave another result, as when a file or a queue is used up")
        is_drawn = any(stream.kind != "count" for stream in drawn)
        may_count = changed and trace.length <= collector.LONG  # a long recording is slow to repeat
        if reused and (self._may_hide_noise(trace, leaves) or (not is_drawn and (may_count or exhausted))):
            # The first recording may differ by filling a cache, but not by emptying an iterator.
            is_emptied = any(self._reads(stream.exhausted, leaves) for stream in exhausted)
            self._record_again(trace, leaves, tries=1 if is_emptied else 2)
        if reused and is_drawn:
            warn(
                f"The function draws from {changed}, which a preparation would freeze. So it is recorded "
                "again at every call, which is slow. Draw outside it, and pass the draws through args.",
                UserWarning,
            )
            self.impure.add(trace.path)
            return replace(trace, path=None)
        return trace

    def _reads(self, iterator: object, leaves: Sequence[Any]) -> bool:
        """Tell whether a call asks an exhausted iterator for more. It may have kept the items instead."""
        places = find_kept(self.record.roots, lambda value: value is iterator)
        if not places or any(root is iterator for root in self.record.roots):
            return True

        def bind(places: Sequence[Place], value: object) -> None:
            for place in places:
                if place.put:
                    place.put(value)

        def call() -> None:
            bind(places, watched)
            with quiet():
                self.record.call(*map(private, leaves))

        watched = _Empty()
        undoing(call, lambda: bind(find_kept(self.record.roots, lambda value: value is watched), iterator))
        return watched.was_read

    def _compare(self, trace: Trace, leaves: Sequence[Any], first: bool) -> str | None:
        """Compare with a plain call. If every call gives another result, return words that say so."""

        def plain_call() -> list[Any]:
            with quiet():
                *arrays, form = self.record.call(*map(private, leaves))
            return _numbers(arrays, form)

        recorded = _recorded(trace)
        plain = plain_call()
        if all_agree(plain, recorded) or (_has_float32(trace) and all_agree(plain, recorded, FLOAT32)):
            return None
        what = f"returned {_brief(recorded)} while it was recorded and {_brief(plain)} in a plain call"
        if not all_agree(plain_call(), [np.asarray(value) for value in plain]):
            return what
        if not first and all_agree(plain, recorded, scale=_largest_value(trace)):
            return None
        raise trace.mismatch_error or UntraceableError(
            f"The function {what} at the same point, so it keeps state, or tells traced values from "
            f"plain ones (by type(), or by catching an error). {WAY_OUT}"
        )

    def _may_hide_noise(self, trace: Trace, leaves: Sequence[Any]) -> bool:
        """Zeros are a common start, and there the value of `x @ noise` shows nothing of the noise."""
        is_varied = np.any if trace.length > collector.LONG else np.all  # a long one is slow to repeat
        return any(np.size(x) and not is_varied(x) for x in leaves[: self.record.n_x])

    def _record_again(self, trace: Trace, leaves: Sequence[Any], tries: int) -> None:
        """Require two recordings in a row to compute with the same numbers."""
        for _ in range(tries):
            with quiet():
                trace, earlier = self.record(leaves), trace
            if all_agree(_constants(trace), _constants(earlier)):
                return
        raise _unsteady("computed with different numbers in two calls")

    def _check_nearby(self, leaves: Sequence[Any], first: bool) -> None:
        """A start of zeros or ones hides which entries of a table were matched with which."""
        rng, n_x = np.random.default_rng(0), self.record.n_x
        moved = [(x + rng.uniform(0.01, 0.02, np.shape(x))).astype(x.dtype)[()] for x in leaves[:n_x]]
        moved += leaves[n_x:]
        with np.errstate(all="ignore"):
            try:
                self._compare(self.record(moved), moved, first)
            except Exception as error:  # which may be the function's own, at a point that nobody asked for
                if isinstance(error, UntraceableError):
                    raise
            self.record.call(*map(private, leaves))  # what the function stores is of the point asked for


def _unsteady(what: str) -> UntraceableError:
    return UntraceableError(
        f"The function {what} at the same point, so it draws random numbers or keeps state, and a "
        "preparation would freeze them. Pass what changes through args, or use a one-off call."
    )


def _restarted(what: str) -> UntraceableError:
    return UntraceableError(
        f"The function had to be called several times to be recorded, but {what}, so this is not the result "
        "of the first call. Take the values outside the function, as list(iterator) does, and pass them "
        "through args."
    )


def _recorded(trace: Trace) -> list[Any]:
    return _numbers(evaluate(trace.program.outputs[:-1], trace.values), trace.out_tree)


def _has_run_dry(trace: Trace) -> bool:
    """Tell whether a plain call gave clearly another result before the recording started again."""
    if trace.earlier is None:
        return False
    *arrays, form = trace.earlier
    return not all_agree(_numbers(arrays, form), _recorded(trace), FLOAT32)


def _largest_value(trace: Trace) -> float:
    floats = [value for node, value in trace.values.items() if getattr(node.dtype, "kind", "") == "f"]
    arrays = [np.asarray(value) for value in floats if not isinstance(value, list | tuple)]
    return float(max([np.max(abs(a), where=np.isfinite(a), initial=0) for a in arrays], default=0))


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


def _has_float32(trace: Trace) -> bool:
    return any(node.dtype == FLOAT32 for node in trace.program.nodes)


def all_agree(these: Sequence[Any], those: Sequence[Any], precision: Any = None, scale: float = 0) -> bool:
    """`precision` and `scale` are the dtype and the size of the work behind them, if not their own."""
    return len(these) == len(those) and all(_agree(a, b, precision, scale) for a, b in zip(these, those))


def _agree(plain: Any, recorded: Any, precision: Any, scale: float) -> bool:
    # NumPy computed both, so they differ at most by how it treats memory that is laid out differently.
    if np.shape(plain) != recorded.shape:
        return False
    if (same := np.array_equal(plain, recorded)) or recorded.dtype.kind != "f":
        return same
    tolerance = np.finfo(recorded.dtype if precision is None else precision).eps ** 0.7
    scale = np.max(np.abs(recorded), where=np.isfinite(recorded), initial=scale)
    return np.allclose(plain, recorded, rtol=0, atol=tolerance * scale, equal_nan=True)


def _brief(results: Sequence[Any]) -> str:
    return ", ".join(np.array2string(np.asarray(r), precision=17, threshold=4) for r in results[:3])
