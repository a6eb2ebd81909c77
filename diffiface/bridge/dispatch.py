"""The machine code of a derivative, laid out so that compiled code can call it without Python.

Each compiled path becomes a C function that returns a status. Zero says that its results stand. `REFUSED`
says that they do not, as after a failed guard, and then the next path is tried, and at last Python. A
positive status stands for the hints that were met, and the results stand if an audit has settled those.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Hashable, Sequence
from functools import partial

import numpy as np

from ..backend_kit.deriving import RAISED, DerivingBackend, MachineCode
from ..ir.core import INT, DType, Node, Program, constant, full, placeholder, zeros_like
from ..ir.primitives import elementwise as e
from ..ir.primitives.reductions import sum_
from ..runtime.audit.auditor import Auditor
from ..runtime.derived import derived
from ..runtime.path import Path
from ..runtime.trace_cache import KEPT
from .derivative import Derivative

REFUSED = RAISED
#: The words of the state: the calls that are under way, how many more may pass on a settled pattern, the
#: addresses of the paths up to a zero, and a hash table of the settled patterns.
ACTIVE, REMAINING, PATHS, SETTLED = 0, 8, 16, 17 + KEPT
TABLE_SIZE = 4096

_in_use: weakref.WeakValueDictionary[Hashable, Dispatch] = weakref.WeakValueDictionary()


def _weights(path: Path) -> np.ndarray:
    """Return the factors of a hash: one for the path, one for the zeros, and one for each count of a hint."""
    return np.random.default_rng(abs(path.form)).integers(2**32, 2**36, 2 + len(path.hints)) | 1


def _status(path: Path, program: Program) -> Node:
    """Return the status of a call, which does what `TraceCache` and `Auditor` do before they audit."""
    status, holds, n_x = full((), 0, INT), program.outputs[-1], path.target.n_x
    if path.hints or path.always:
        weights, leaves = _weights(path), program.inputs[: len(path.program.inputs)]
        numbers = [leaf for k, leaf in enumerate(leaves) if k < n_x or not leaf.shape]
        zeros = sum((sum_(e.cast(e.equal(leaf, 0), INT)) for leaf in numbers), status)
        counts = sum_(program.outputs[path.at_counts] * constant(weights[2:])) if path.hints else status
        pattern = e.maximum(counts + zeros * int(weights[1]) + int(weights[0]), 1)
        status = pattern if path.always else e.where(e.equal(counts, 0), status, pattern)
    if path.flags_nan:
        holds = e.logical_and(holds, e.logical_not(program.outputs[-2]))
    return e.where(holds, status, REFUSED)


class Dispatch:
    """Keeps the state that compiled code reads to call one derivative on operands of some dtypes."""

    def __init__(self, derivative: Derivative, dtypes: Sequence[DType]) -> None:
        self.derivative, self.engine = derivative, derivative.engines.engine(derivative.order)
        self.operands = [(shape, dtype) for (shape, _), dtype in zip(derivative.operands, dtypes)]
        self.results = derivative.results(dtypes)
        self.state = np.zeros(SETTLED + TABLE_SIZE, np.int64)
        self._code: dict[Path, MachineCode | None] = {}
        #: The code that has been withdrawn, and that a call may still be running.
        self._retired: list[MachineCode | None] = []
        #: The auditor that has settled the patterns, and how often it had revised one by then.
        self._settled_by: tuple[Auditor, int] | None = None
        #: The calls that it has let pass, and that it has not counted yet.
        self._granted = 0
        self._lock = threading.Lock()

    @staticmethod
    def of(derivative: Derivative, dtypes: Sequence[DType]) -> Dispatch:
        """Return the one that any compiled function has for this call already, or else a new one."""
        key = derivative.engines, derivative.order, derivative.layout, derivative.dtypes, tuple(dtypes)
        found = _in_use.get(key) or _in_use.setdefault(key, Dispatch(derivative, dtypes))
        found.update()
        return found

    @property
    def has_machine_code(self) -> bool:
        return any(self._code.values())

    def begin_run(self) -> None:
        """Withdraw the machine code if data that the function captures has changed."""
        if self.engine.calls._is_stale():
            with self._lock:
                self._offer([])
        elif (traces := self.engine.traces) and self._code.keys() != set(traces.compiled):
            self.update()  # another call has recorded the function again

    def serve(self, operands: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return the results that the machine code has not given, and let it give them from now on."""
        if self._settled_by:
            with self._lock:
                remaining = max(int(self.state[REMAINING]), 0)
                self._settled_by[0].schedule.count(self._granted - remaining)
                self._granted = remaining
        results = self.derivative.at(operands)
        self.derivative.engines.require_pure()
        self.update()
        return results

    def update(self) -> None:
        """Offer the paths that are compiled now, and the pattern of hints that has been settled last."""
        with self._lock:
            if traces := self.engine.traces:
                self._offer(traces.compiled)
                self._settle(traces.audit)

    def _offer(self, paths: Sequence[Path]) -> None:
        if list(self._code) == paths:
            return
        if not self.state[ACTIVE]:
            self._retired = []
        code = {path: self._code[path] if path in self._code else self._compiled(path) for path in paths}
        self._retired += [old for path, old in self._code.items() if path not in code]
        addresses = [function.address for function in code.values() if function]
        for k in range(KEPT):  # one whole word at a time, since calls go on meanwhile
            self.state[PATHS + k] = addresses[k] if k < len(addresses) else 0
        self._code = code

    def _settle(self, auditor: Auditor) -> None:
        if self._settled_by != (auditor, auditor.schedule.revisions):
            self.state[SETTLED:], self._settled_by = 0, (auditor, auditor.schedule.revisions)
        if auditor.settled:
            path, counts, zeros = auditor.settled
            pattern = int(_weights(path) @ [1, zeros, *np.frombuffer(counts, np.int64)])
            self.state[SETTLED + pattern % TABLE_SIZE] = pattern
        self.state[REMAINING] = self._granted = auditor.schedule.calls_left

    def _compiled(self, path: Path) -> MachineCode | None:
        """Make the C function of a path, which takes the operands and the results in the caller's dtypes."""
        backend, engine, layout = path.target.backend, self.engine, self.derivative.layout
        if not (isinstance(backend, DerivingBackend) and engine.layout_in(path.result) == layout):
            return None
        if path.traits.calls_steps:  # the user's own code has to be entered as the caller's library needs it
            return None
        derive = partial(derived, engine.operator, path.target.n_x, path.n_y)
        program = backend.derived_program(path.function(()), derive)
        inputs = tuple([placeholder(shape, dtype) for shape, dtype in self.operands])
        given = {
            old: zeros_like(old) if at is None else e.cast(inputs[at], old.dtype)
            for old, at in zip(program.inputs, engine.inputs, strict=True)
        }
        if any(old.shape != new.shape for old, new in given.items()):
            return None  # it takes the cotangents of another layout
        outputs = [
            e.cast(program.outputs[k], dtype) for k, (_, dtype) in zip(engine.picks(layout), self.results)
        ]
        return backend.c_function(Program(inputs, (*outputs, _status(path, program))).replacing(given))
