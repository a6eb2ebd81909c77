"""Checking that a recording stands for the function: a plain call agrees, and the function is pure."""

from __future__ import annotations

import io
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from .._util import collector
from ..errors import UntraceableError, warn
from ..ir.core import BOOL, FLOAT32, INEXACT, constant, real_dtype
from ..ir.interpret import evaluate
from ..ir.primitives import elementwise
from ..ir.transforms.bounds import bounded
from ..trace.accesses import CARRIED, READ
from ..trace.recording import WAY_OUT
from ..trace.result import Trace
from ..trace.run import Recorder, quietly
from ..trace.visits import Via
from ..trace.walk import Walk
from ..trees.tree import Branch, Setting, Tree
from .recurring import Recurring
from .watch import Watch
from .watch.probes import Probes
from .watch.selection import probes_of
from .watch.streams import Stream, is_a, streams_of

_NEARBY = 2**-7
_LOOSEST = 0.05


@dataclass(frozen=True)
class Verifier:
    """Refuses the recordings that do not stand for the function, and has the others watched."""

    record: Recorder
    watch: Watch
    #: The paths on which the function draws from a stream, so that they are never compiled.
    impure: set[int | None] = field(default_factory=set)
    recurring: Recurring = field(default_factory=Recurring)

    def __call__(self, trace: Trace, leaves: Sequence[Any], reused: bool, first: bool = True) -> Trace:
        """Return the trace, without its path if it must not be compiled.

        A recording that is not `reused` may stand for one random draw. One that is not the `first` may lie
        at the end of a fit, where all that is left of the result is rounding.
        """
        try:
            return self._checked(trace, leaves, reused, first)
        except UntraceableError:
            if not trace.has_flow:
                raise
        # With guards and unrolled loops the function sees NumPy's own numbers, and takes only its own path.
        return self._checked(quietly(partial(self.record, leaves, with_flow=False)), leaves, reused, first)

    def _checked(self, trace: Trace, leaves: Sequence[Any], reused: bool, first: bool) -> Trace:
        if not (reused or _is_worth_a_call(trace, first)):
            self.watch.absorb(trace.leftovers.places)
            return trace
        streams = streams_of(trace.walk) if reused else []
        positions = [stream.position() for stream in streams]
        probes = probes_of(trace.walk, trace.leftovers) if reused else {}
        # This comes first, so that the user's objects are left as a call at x leaves them.
        is_read_back = trace.text_site and first and self._differs_nearby(trace, leaves)
        *arrays, out_tree = self.record.plainly(leaves, trace.leftovers)
        plain = _numbers(arrays, out_tree)
        self._compare(trace, plain, leaves, reused, first, streams)
        if is_read_back and all_agree(plain, _recorded(trace), FLOAT32):
            raise UntraceableError(
                f"{trace.text_site} writes a traced value into text, and the result depends on a number that "
                f"is read back from that, so its derivative would be lost. {WAY_OUT}"
            )
        if reused:
            _refuse_filled_caches(trace)
        drawn = [stream for stream, before in zip(streams, positions) if stream.position() != before]
        if draws := [stream.name for stream in drawn if stream.kind != "count"]:
            self._warn_of_draws(trace, draws[0])
            trace = replace(trace, path=None)
        elif reused and _may_be_unsteady(trace, probes, streams, drawn) and _may_hide_it(trace):
            self._record_again(trace, leaves, tries=1 if any(s.is_exhausted for s in streams) else 2)
        elif reused and trace.leftovers.carried and _has_zeros(trace):
            self._compare_nearby(trace, leaves)
        self.watch.absorb(trace.leftovers.places)
        if reused and trace.path is not None:
            self.watch.add(probes)
        return trace

    def _compare(
        self,
        trace: Trace,
        plain: list[Any],
        leaves: Sequence[Any],
        reused: bool,
        first: bool,
        streams: Sequence[Stream],
    ) -> None:
        """Refuse a recording whose results are not those of a plain call."""
        recorded = _recorded(trace)
        if all_agree(plain, recorded) or (_has_float32(trace) and all_agree(plain, recorded, FLOAT32)):
            return
        if trace.tolerance and _is_within_tolerance(trace, plain, recorded):
            return
        what = f"returned {_brief(recorded)} while it was recorded and {_brief(plain)} in a plain call"
        *arrays, out_tree = self.record.plainly(leaves, trace.leftovers)
        if not all_agree(_numbers(arrays, out_tree), [np.asarray(value) for value in plain]):
            if reused:
                raise _unsteady(what)
        elif (first and not trace.loops) or not all_agree(plain, recorded, scale=_largest_value(trace)):
            raise _mismatch(trace, what, streams)

    def _differs_nearby(self, trace: Trace, leaves: Sequence[Any]) -> bool:
        """Tell whether the function and its recording give other numbers at a point close by on its path."""
        program, n_x, random = bounded(trace.program), self.record.n_x, np.random.default_rng(0)
        shifts = [np.where(x == 0, 1, x) * random.uniform(0.5, 1, np.shape(x)) for x in leaves[:n_x]]
        for step in _NEARBY, -_NEARBY, _NEARBY**2, -(_NEARBY**2):
            x = [np.asarray(x + step * shift, np.result_type(x))[()] for x, shift in zip(leaves, shifts)]
            moved = [*x, *leaves[n_x:]]
            with suppress(Exception), np.errstate(all="ignore"):  # it may not be defined there
                *recorded, holds = evaluate(program.outputs, dict(zip(program.inputs, moved)))
                if holds:
                    *arrays, out_tree = self.record.plainly(moved, trace.leftovers)
                    plain, recorded = _numbers(arrays, out_tree), _numbers(recorded, trace.out_tree)
                    is_close = trace.tolerance and _is_within_tolerance(trace, plain, recorded)
                    return not (is_close or all_agree(plain, recorded, FLOAT32))
        return False

    def _warn_of_draws(self, trace: Trace, source: str) -> None:
        warn(
            f"The function draws from {source}, which a preparation would freeze. So it is recorded "
            "again at every call, which is slow. Draw outside it, and pass the draws through args.",
            UserWarning,
        )
        self.impure.add(trace.path)

    def _record_again(self, trace: Trace, leaves: Sequence[Any], tries: int) -> None:
        """Require two recordings in a row to compute with the same numbers. The first may fill a cache."""
        for _ in range(tries):
            trace, earlier = quietly(partial(self.record, leaves)), trace
            if all_agree(_constants(trace), _constants(earlier)):
                return
        raise _unsteady("computed with different numbers in two calls")

    def _compare_nearby(self, trace: Trace, leaves: Sequence[Any]) -> None:
        """Refuse if what the function carries over matters beside this point, where no zero hides that."""
        trace.leftovers.disturb()
        try:
            other = quietly(partial(self.record, leaves))
        finally:
            trace.leftovers.restore()
        moved = [leaf + _NEARBY if k < self.record.n_x else leaf for k, leaf in enumerate(leaves)]
        with np.errstate(all="ignore"):
            (*ours, holds), (*theirs, also_holds) = (
                evaluate(bounded(t.program).outputs, dict(zip(t.program.inputs, moved)))
                for t in (trace, other)
            )
        if holds and also_holds and not all_agree(ours, theirs, FLOAT32):
            raise _mismatch(trace, "", [])


def _is_within_tolerance(trace: Trace, plain: Sequence[Any], recorded: Sequence[Any]) -> bool:
    """A solver may take other steps where a last digit differs, and may then count them otherwise too."""
    error = min(trace.tolerance, _LOOSEST)
    counts = _numbers(
        [y.prim is not constant and y.dtype.kind == "i" for y in trace.program.outputs], trace.out_tree
    )
    return len(plain) == len(recorded) and all(
        is_count is True or _agree(a, b, None, _largest_value(trace), error)
        for a, b, is_count in zip(plain, recorded, counts)
    )


def _is_worth_a_call(trace: Trace, first: bool) -> bool:
    """Tell whether to check a recording that serves one call. A second call might take the next batch."""
    if not (trace.needs_verify or trace.text_site if first else trace.is_exposed):
        return False
    if trace.is_exposed and any(np.any(value != value) for value in _recorded(trace)):
        return True  # the NaN may come from the memory behind a shadow
    has_state = trace.leftovers.carried or streams_of(trace.walk) or _keeps_state(trace.walk)
    return trace.mismatch_error is not None or not has_state


def _refuse_filled_caches(trace: Trace) -> None:
    """Refuse if the plain call has left a result in a cache where the recording computed one from x."""
    for name, is_cached in trace.accesses.bypassed:
        if is_cached():
            raise UntraceableError(
                f"The result of {name} depends on x, but its cache keeps it for the next call, and a "
                f"preparation would not. Call {name}.cache_clear() at the start of each call."
            )


def _keeps_state(walk: Walk) -> bool:
    """Tell whether the function has changed something of the user's that it read, or uses an open file."""
    accesses = walk.accesses
    changed = [walk.visits[key] for key in accesses.changed & accesses.contents & walk.visits.keys()]
    changed += [b.visit for b in walk.bindings.values() if b.flags & (READ | CARRIED) == READ | CARRIED]
    if any(not visit.via & (Via.INTERNAL | Via.FRESH | Via.OPAQUE) for visit in changed):
        return True
    return any(is_a(visit.value, io.IOBase) and not visit.via & Via.FRESH for visit in walk.visits.values())


def _may_be_unsteady(
    trace: Trace, probes: Probes, streams: Sequence[Stream], drawn: Sequence[Stream]
) -> bool:
    """Tell whether the function has read something that differs from call to call, such as a count."""
    if trace.accesses.is_unsteady or drawn or any(stream.is_exhausted for stream in streams):
        return True
    own = [probe for probe in probes.values() if probe.is_public and not probe.of_floats]
    return trace.length <= collector.LONG and any(probe.has_changed() for probe in own)


def _may_hide_it(trace: Trace) -> bool:
    """Tell whether the result could be the same with other constants, as that of `x @ noise` is at zero."""
    selects = elementwise.maximum, elementwise.minimum
    for node in trace.program.nodes:
        if node.prim is not constant:
            value = trace.values.get(node, 0.5)
            if node.dtype == BOOL or node.prim in selects or np.any(value == 0) or np.any(value == 1):
                return True
    return not any(node.args for node in trace.program.nodes)


def _has_zeros(trace: Trace) -> bool:
    return any(node.dtype in INEXACT and not np.all(value) for node, value in trace.values.items())


def _mismatch(trace: Trace, what: str, streams: Sequence[Stream]) -> UntraceableError:
    if carried := trace.leftovers.carried:
        return UntraceableError(
            f"The function reads {carried} before it writes it, so its result depends on what the last call "
            "left there, and a preparation would freeze that. Reset it at the start of each call, or pass "
            "it through args."
        )
    for stream in streams:
        if stream.is_exhausted:
            return UntraceableError(
                f"The function uses up the iterator {stream.name}, so a second call gives another result. "
                "Take its items outside the function, as list(iterator) does."
            )
    inner = next((node for node in trace.program.nodes if node.prim is elementwise.alias), None)
    if inner and not trace.mismatch_error:
        return UntraceableError(
            f"The function {what} at the same point. If it keeps no state, then {inner.site or 'it'} takes a "
            "derivative at a special value, which has to be found from the points beside it and so cannot be "
            f"differentiated again. Take the higher derivative in one call, as hessian does. {WAY_OUT}"
        )
    return trace.mismatch_error or UntraceableError(
        f"The function {what} at the same point, so it keeps state, or hands traced values to code that "
        f"cannot be followed. {WAY_OUT}"
    )


def _unsteady(what: str) -> UntraceableError:
    return UntraceableError(
        f"The function {what} at the same point, so it draws random numbers or keeps state, and a "
        "preparation would freeze them. Pass what changes through args, or use a one-off call."
    )


def _recorded(trace: Trace) -> list[Any]:
    return _numbers(evaluate(trace.program.outputs[:-1], trace.values), trace.out_tree)


def _largest_value(trace: Trace) -> float:
    floats = [value for node, value in trace.values.items() if node.dtype in INEXACT]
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
        elif isinstance(tree, Setting) and type(tree.value) is complex:
            found.append(np.array([tree.value.real, tree.value.imag]))
    return found


def _constants(trace: Trace) -> list[Any]:
    return [node.params for node in trace.program.nodes if node.prim is constant]


def _has_float32(trace: Trace) -> bool:
    return any(real_dtype(node.dtype) == FLOAT32 for node in trace.program.nodes)


def all_agree(these: Sequence[Any], those: Sequence[Any], precision: Any = None, scale: float = 0) -> bool:
    """`precision` and `scale` are the dtype and the size of the work behind them, if not their own."""
    return len(these) == len(those) and all(_agree(a, b, precision, scale) for a, b in zip(these, those))


def _agree(plain: Any, recorded: Any, precision: Any, scale: float, error: float = 0) -> bool:
    # NumPy computed both, so they differ at most by how it treats memory that is laid out differently.
    if np.shape(plain) != recorded.shape:
        return False
    if (same := np.array_equal(plain, recorded)) or recorded.dtype.kind not in "fc":
        return same
    tolerance = max(error, np.finfo(recorded.dtype if precision is None else precision).eps ** 0.7)
    scale = np.max(np.abs(recorded), where=np.isfinite(recorded), initial=scale)
    return np.allclose(plain, recorded, rtol=0, atol=tolerance * scale, equal_nan=True)


def _brief(results: Sequence[Any]) -> str:
    return ", ".join(np.array2string(np.asarray(r), precision=17, threshold=4) for r in results[:3])
