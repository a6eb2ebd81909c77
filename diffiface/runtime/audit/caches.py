"""Recording a function that remembers its last point, whose result would otherwise be a constant."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from ...errors import UntraceableError
from ...ir.core import Program, constant
from ...ir.hints import Kind, counted
from ...ir.interpret import evaluate
from ...ir.transforms.bounds import bounded
from ...trace import Recorder, Trace
from ...trace.conditions import NEEDS_VALUE
from ...trace.leftovers import CachedResultError
from ...trace.muting import muted
from ...trace.run import quietly
from ...trace.snapshot import Snapshot
from ..watch.streams import has_iterators, streams_of
from .beside import cautious, flat, moved
from .samples import directions

#: As shares of x. The first is beyond the tolerance of `np.allclose`.
_STEP, _FAR = 0.01, 0.5
_TYPICAL_LENGTH = 20_000  # operations, for a function of which there is no recording

#: The signs of a cache other than an equality on x, from which an audit could still find the derivative.
_KEYED, _CONSTANT = "a key that is made of x", "a constant result"


def _is_still_cached(trace: Trace, other: Trace) -> bool:
    """Tell whether a recording has only read where another, at another point, has stored its results."""
    accesses, places = trace.accesses, other.leftovers.places
    holders = {id(binding.place.holder) for key, binding in other.walk.bindings.items() if key in places}
    containers = (accesses.contents | accesses.items.keys()) - accesses.namespaces.keys()
    return not (trace.leftovers.carried or (places | holders).isdisjoint([*trace.walk.bindings, *containers]))


class ColdRecorder:
    """Records a function at another point first, if it may have recognised x."""

    def __init__(self, record: Recorder) -> None:
        self.record = record
        #: The signs that have turned out to be of no cache.
        self._harmless: set[Hashable] = set()

    def __call__(self, leaves: Sequence[Any]) -> Trace:
        try:
            trace = self.record(leaves)
        except CachedResultError:
            self._elsewhere(leaves, _FAR, 0)
            return self.record(leaves)
        signs = self._signs(trace, leaves) - self._harmless
        if not signs or has_iterators(streams_of(trace.walk)):
            return trace
        before = Snapshot(self.record.roots)
        other = self._elsewhere(leaves, _FAR if _CONSTANT in signs else _STEP, trace.length)
        if other and (cache := other.leftovers.carried):
            cold = quietly(partial(self.record, leaves))
            may_audit = _KEYED not in signs and signs != {_CONSTANT}
            if may_audit or not _is_still_cached(cold, other):
                return cold
            before.restore(other.walk)
            raise UntraceableError(
                f"The function finds its result for this x in {cache.partition('[')[0]}, where an earlier "
                "call has left it, so its derivative would be lost. Clear that cache before each call."
            )
        if other:
            before.restore(other.walk)
        self._harmless = self._harmless | signs
        return quietly(partial(self.record, leaves))  # which leaves the function's objects at x

    def _signs(self, trace: Trace, leaves: Sequence[Any]) -> set[Hashable]:
        """Return what a cache would leave: an equality or a key that fails beside x, or no slope at all."""
        inputs, outputs = trace.real.inputs, trace.real.outputs
        signs: set[Hashable] = {_CONSTANT} if len(outputs) > 1 and outputs[0].prim is constant else set()
        if not trace.has_rivals:
            return signs
        in_guards: set[Hashable] = {_KEYED for c in trace.conditions if c.reason == NEEDS_VALUE}
        if not in_guards and trace.is_clear:
            return signs
        guards = bounded(Program(inputs, outputs[-1:]))
        program, hints, _ = counted(guards, self.record.n_x, 0, with_kinks=False)
        with np.errstate(all="ignore"):
            if any(hint.kind is Kind.SHORTCUT and hint not in self._harmless for hint in hints):
                (counts,) = evaluate(program.outputs[:1], trace.values)
                in_guards |= {hint for hint, n in zip(hints, counts) if n and hint.kind is Kind.SHORTCUT}
            with suppress(Exception):  # beyond a failed guard anything may happen
                if in_guards - self._harmless:
                    point = [np.asarray(leaf)[()] for leaf in self._moved(leaves, _STEP)]
                    return (
                        signs if evaluate(guards.outputs, dict(zip(inputs, point)))[0] else signs | in_guards
                    )
        return signs | in_guards

    def _moved(self, leaves: Sequence[Any], step: float) -> list[Any]:
        n_x = self.record.n_x
        return moved(leaves, n_x, step * directions(flat(leaves[:n_x]), small=1e-6)[0])

    def _elsewhere(self, leaves: Sequence[Any], step: float, length: int) -> Trace | None:
        record = cautious(self.record, length + _TYPICAL_LENGTH)
        for side in step, -step:
            with suppress(Exception):  # the point may lie outside the function's domain
                return quietly(partial(muted, partial(record, self._moved(leaves, side))))
        return None
