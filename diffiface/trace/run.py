"""Calling a function on tracers, and making a program of what it did."""

from __future__ import annotations

import sys
import traceback
import weakref
from collections.abc import Callable, Sequence
from contextvars import copy_context
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, TypeVar

import numpy as np

from .._util.cleanup import isolated, undoing
from ..errors import REPEATING, InputError, UntraceableError
from ..ir.core import BOOL, FLOAT64, Node, Program, full, placeholder
from ..ir.primitives import elementwise as e
from ..ir.scan import SURVEYING
from ..ir.solvers.callbacks import Compiler
from .dispatch import load_definitions
from .inherited import note_kept, require_nothing_inherited, restore_originals
from .journal import Key, Restart
from .leftovers import Leftovers, knows_caches, refuse_cached_results
from .limit import LIMIT, TooLong, most_iterations
from .locations import describe
from .muting import unmute
from .native import introduce_to_jax, native_library
from .recording import CURRENT, WAY_OUT, WITHIN, NativeCode, Recording, Unsupported, hush_numpy
from .result import Trace
from .shadows import release, require_unchanged
from .values import known_values, lift, trace
from .walk import Walk

T = TypeVar("T")

_DISAGREES = "gives other numbers than a plain call if its branches and loops are merged"
_IN_VAIN = "has had nothing that could be merged"


def private(leaf: Any) -> Any:
    """Return a copy of a leaf, which the function may write into."""
    return leaf.copy("C") if type(leaf) is np.ndarray else leaf


def hush() -> None:
    """Keep a further call of the function from repeating NumPy's warnings and our own, in this context."""
    hush_numpy()
    REPEATING.set(True)


@isolated
def quietly(work: Callable[[], T]) -> T:
    hush()
    return work()


@dataclass
class Tally:
    """Counts how often a function has been recorded."""

    recordings: int = 0


@dataclass
class Recorder:
    """Records `call`, which returns arrays and then their tree. The first `n_y` arrays become floats."""

    call: Callable[..., Sequence[Any]]
    #: The user's function and its settings, each with a name.
    roots: Sequence[tuple[str, object]]
    n_x: int
    #: The number, or how to find it from the tree.
    n_y: int | Callable[[Any], int]
    limit: int = field(default_factory=LIMIT.get)
    compiler: Compiler | None = None
    tally: Tally = field(default_factory=Tally)
    #: Whether to find out if the log of accesses is complete, which takes time.
    judges_log: bool = False

    #: The branches and loops that have turned out to need guards, with the reasons. `None` stands for all.
    avoided: dict[Key | None, str] = field(default_factory=dict)

    #: Whether it is to save the time that trying to merge takes, since that has been in vain.
    is_hasty: bool = False

    def __call__(self, leaves: Sequence[Any], with_flow: bool = True) -> Trace:
        """Record the function. It runs once, unless a merged branch or loop turns out to need a guard."""
        if isinstance(outer := WITHIN.get(), Recording):
            outer.irreversible("takes a derivative of plain values")
        self.tally.recordings += 1
        avoided = self.avoided if with_flow else {**self.avoided, None: _DISAGREES}
        avoided = {None: _IN_VAIN} if self.is_hasty else avoided
        while True:
            try:
                return self._once(leaves, avoided)
            except Restart as restart:
                key = None if restart.key in avoided else restart.key
                # What fails at one point for a reason of its own must not slow all others down.
                avoided = avoided if key else dict(avoided)
                avoided[key] = restart.reason

    def _once(self, leaves: Sequence[Any], avoided: dict[Key | None, str]) -> Trace:
        """Run the function once. However that ends, the user's objects hold plain values afterwards."""
        recording = Recording(self.limit, avoided, self.compiler)
        inherited, stale = recording.flow.inherited, recording.journal.stale
        accesses, shadows, alive = recording.accesses, recording.released, weakref.ref(recording)
        failure = walk = None
        accesses.is_complete = self.judges_log
        try:
            found = copy_context().run(self._run, recording, leaves)
        except Exception as error:
            failure, cause = error, recording.mismatch_error
            is_suspect = recording.is_exposed or recording.bypassed_dispatch
            had_flow = None not in avoided and (
                recording.flow.has_flow or isinstance(error, NameError | RecursionError)
            )
        finally:
            # The second round finishes the first, should an interrupt have stopped that.
            try:
                _end(recording)
                del recording
                if alive() or shadows or inherited or knows_caches():  # a tracer keeps its recording alive
                    walk = Walk(accesses, self.roots)
                leftovers = Leftovers(walk, shadows)
            except BaseException:
                if unfinished := alive():
                    _end(unfinished)
                Leftovers(Walk(accesses, self.roots), shadows)
                raise
        if failure:
            try:
                if had_flow and not isinstance(failure, InputError | TooLong):
                    self.plainly(leaves)  # which raises if the error is the function's own
                    raise Restart(None, f"fails with {type(failure).__name__} if its branches are merged")
                raise self._explained(failure, cause, is_suspect, leaves)
            finally:
                failure = None  # which would make a cycle with this frame
        if walk:
            require_nothing_inherited(walk, found.program, inherited, stale)
            refuse_cached_results(walk)
            found.walk = walk
        found.roots, found.leftovers = self.roots, leftovers
        return found

    def _run(self, recording: Recording, leaves: Sequence[Any]) -> Trace:
        introduce_to_jax()
        load_definitions()
        recording.root = sys._getframe()
        inputs = tuple(placeholder(np.shape(leaf), getattr(leaf, "dtype", FLOAT64)) for leaf in leaves)
        given = [_input(recording, *pair, k < self.n_x) for k, pair in enumerate(zip(inputs, leaves))]
        context = copy_context()
        context.run(WITHIN.set, recording)
        context.run(CURRENT.set, recording)
        context.run(SURVEYING.set, most_iterations(self.limit))
        try:
            *results, out_tree = context.run(self.call, *given)
            lifted = [context.run(lift, recording, result) for result in results]
        except Exception as error:
            if recording.failure and recording.failure is not error:
                raise recording.failure from recording.failure.__cause__
            raise
        if recording.failure:
            raise recording.failure
        outputs = [result.node for result in lifted]
        recording.values |= known_values(lifted) if recording.room < 0 and lifted else {}
        _finish_flow(recording)
        note_kept(recording, dict(zip(inputs, leaves)))
        _end(recording)
        _require_unchanged(recording)
        n_y = self.n_y(out_tree) if callable(self.n_y) else self.n_y
        outputs[:n_y] = [y if y.dtype.kind == "f" else e.cast(y, FLOAT64) for y in outputs[:n_y]]
        holds = reduce(e.logical_and, recording.guards) if recording.guards else full((), True, BOOL)
        # A tracer that was kept must not keep all the others.
        values, guards, recording.values, recording.guards = recording.values, recording.guards, {}, []
        program = Program(inputs, (*outputs, holds))
        if recording.flow.loops or recording.flow.tolerance:
            _require_closed(recording, program)
        path = hash(tuple([condition.identity for condition in recording.conditions]))
        fates = recording.flow.loops.values()
        is_recorded_once = bool(recording.flow.tolerance) or any(
            fate.startswith("recorded") for fate in fates
        )
        return Trace(
            program,
            out_tree,
            values,
            recording.conditions,
            bool(guards),
            None if recording.uncacheable else path,
            recording.uncacheable,
            recording.count,
            recording.accesses,
            recording.mismatch_error,
            recording.bypassed_dispatch,
            recording.bypassed_dispatch or recording.has_written or recording.is_exposed or is_recorded_once,
            recording.is_exposed or is_recorded_once,
            recording.flow.has_flow,
            recording.flow.has_control_flow,
            recording.flow.loops,
            set(recording.flow.merged),
            recording.flow.avoided.get(None, ""),
            recording.flow.tolerance,
            recording.text_site,
        )

    def plainly(self, leaves: Sequence[Any], leftovers: Leftovers | None = None) -> Sequence[Any]:
        """Call the function itself on copies of plain values, with whatever it carries over disturbed."""
        context, leftovers = copy_context(), leftovers or Leftovers()
        context.run(CURRENT.set, None)
        context.run(hush)
        try:
            leftovers.disturb()
            return context.run(self.call, *map(private, leaves))
        finally:
            undoing(lambda: None, leftovers.restore)

    def _explained(
        self, error: Exception, cause: UntraceableError | None, is_suspect: bool, leaves: Sequence[Any]
    ) -> BaseException:
        """Return a clearer error, unless a plain call fails too, so that this one is the function's own."""
        if isinstance(error, UntraceableError | InputError):
            return error
        if library := native_library(error):
            return NativeCode(library, None)
        if not (
            is_suspect or isinstance(error, TypeError | AttributeError | NotImplementedError | Unsupported)
        ):
            return error
        try:
            self.plainly(leaves)
        except Exception:
            return error
        lines = list(traceback.walk_tb(error.__traceback__))[::-1]
        refusal = cause or UntraceableError(
            f"{describe(lines)} works on plain arrays, but fails on traced ones "
            f"({type(error).__name__}: {error}). {WAY_OUT}"
        )
        refusal.__cause__ = error
        return refusal


def _input(recording: Recording, node: Node, leaf: Any, active: bool) -> object:
    # A view, so that the caller's array keeps its flags.
    value = leaf if not node.shape else leaf.view() if leaf.flags.carray else leaf.copy("C")
    recording.activity[node] = active
    return trace(recording, node, value, active)


def _require_closed(recording: Recording, program: Program) -> None:
    """Refuse a program that uses an input of a loop's body or of a callback outside of that."""
    inputs = set(program.inputs)
    if stray := next(
        (node for node in program.nodes if node.prim is placeholder and node not in inputs), None
    ):
        if None not in recording.flow.avoided:
            raise Restart(
                None, "keeps a value from inside a loop or a callback where that cannot be followed"
            )
        raise UntraceableError(
            f"{stray.site} calls a solver, whose callback leaves a value behind that the function then uses. "
            "That value belongs to one of the solver's trial points, and has no derivative. Compute it anew "
            "from the solution."
        )


def _finish_flow(recording: Recording) -> None:
    """Add the guards that have turned out to be needed, and check what could only be checked now."""
    recording.keep_deferred_guards()
    recording.guards += [condition.node() for condition in recording.flow.late]
    recording.conditions += recording.flow.late
    for copied in recording.journal.copied:
        require_unchanged(recording, copied)
    if recording.journal.regions or recording.premises:
        raise Restart(None, "leaves a branch in a way that cannot be followed")
    recording.flow.deferred = []


def _end(recording: Recording) -> None:
    if recording.journal.tried:  # a restart or an interrupt has come before it was undone
        recording.journal.undo(recording.journal.tried)
    if not recording.journal.is_taken:
        unmute()
    restore_originals(recording)
    release(recording)
    recording.close()


def _require_unchanged(recording: Recording) -> None:
    """Refuse if an array that was lent has been written to, or if a step no longer gives its result."""
    for memory, expected, site in recording.lent:
        if memory != expected:
            raise UntraceableError(
                f"{site} hands a traced array to code that writes into it, which cannot be followed. "
                f"{WAY_OUT}"
            )
    while recording.checks:
        quietly(recording.checks.pop())
