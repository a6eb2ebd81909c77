"""Recording a function that remembers its last point, whose result would otherwise be a constant."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from ...ir.core import Program
from ...ir.hints import Hint, Kind, counted
from ...ir.interpret import evaluate
from ...ir.transforms.bounds import bounded
from ...trace import Recorder, Trace
from ...trace.leftovers import CachedResultError
from ...trace.run import quietly
from ..watch.streams import streams_of
from .beside import cautious, flat, moved
from .samples import directions

_STEP = 0.01  # as a share of x, which is beyond the tolerance of `np.allclose`
_TYPICAL_LENGTH = 20_000  # operations, for a function of which there is no recording


class ColdRecorder:
    """Records a function at another point first, if it has recognised x."""

    def __init__(self, record: Recorder) -> None:
        self.record = record
        #: The shortcuts that have turned out to be no caches.
        self._harmless: set[Hint] = set()

    def __call__(self, leaves: Sequence[Any]) -> Trace:
        try:
            trace = self.record(leaves)
        except CachedResultError:
            return self._after_another_point(leaves, _TYPICAL_LENGTH)
        shortcuts = self._shortcuts_in_guards(trace, leaves)
        if not shortcuts or any(stream.kind != "random" for stream in streams_of(trace.walk)):
            return trace
        cold = quietly(partial(self._after_another_point, leaves, trace.length + _TYPICAL_LENGTH))
        if not cold.leftovers.carried:
            self._harmless = self._harmless | shortcuts
        return cold

    def _shortcuts_in_guards(self, trace: Trace, leaves: Sequence[Any]) -> set[Hint]:
        """Return the equalities on x that hold, and that lead to another path beside x."""
        if not trace.has_rivals:
            return set()
        guards = bounded(Program(trace.program.inputs, trace.program.outputs[-1:]))
        program, hints, _ = counted(guards, self.record.n_x, 0, with_kinks=False)
        if all(hint.kind is not Kind.SHORTCUT or hint in self._harmless for hint in hints):
            return set()
        with np.errstate(all="ignore"):
            (counts,) = evaluate(program.outputs[:1], trace.values)
            met = {hint for hint, n in zip(hints, counts) if n and hint.kind is Kind.SHORTCUT}
            with suppress(Exception):  # beyond a failed guard anything may happen
                point = [np.asarray(leaf)[()] for leaf in self._beside(leaves, 1)] if met else []
                if met and evaluate(guards.outputs, dict(zip(guards.inputs, point)))[0]:
                    return set()
        return met - self._harmless

    def _beside(self, leaves: Sequence[Any], side: int) -> list[Any]:
        n_x = self.record.n_x
        return moved(leaves, n_x, side * _STEP * directions(flat(leaves[:n_x]), small=1e-6)[0])

    def _after_another_point(self, leaves: Sequence[Any], length: int) -> Trace:
        for side in 1, -1:
            with suppress(Exception):  # the point may lie outside the function's domain
                quietly(partial(cautious(self.record, length), self._beside(leaves, side)))
                break
        return self.record(leaves)
