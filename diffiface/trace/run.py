"""Calling a function on tracers, and making a program of what it did."""

from __future__ import annotations

import sys
import threading
import traceback
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np

from .._util.cleanup import in_forked_child, interruptible, isolated, undoing
from ..errors import REPEATING, InputError, UntraceableError
from ..ir.core import BOOL, FLOAT64, Node, Program, full, placeholder
from ..ir.loops import recover_loops
from ..ir.primitives.elementwise import cast, logical_and
from ..ir.scan import Loop
from .callers import Owner, owner_of
from .dispatch import load_definitions
from .interception import intercepted
from .kept import ended_tracers, find_kept, make_plain
from .limit import LIMIT, TooLong
from .reach import Reach, Retry
from .recording import WAY_OUT, WITHIN, KeptValueError, NativeCode, Recording, Unsupported
from .tracer import ArrayTracer, ForeignAttribute, Tracer
from .values import known_values, lift, trace

_known_to_jax = False


@dataclass(frozen=True)
class Trace:
    """One path through a function."""

    #: Its last output tells whether the path holds for the inputs.
    program: Program
    #: The last thing that the function returned, which is not an array.
    out_tree: Any
    #: What the function saw, by node.
    values: dict[Node, Any]
    guards: list[Node]
    #: Tells paths apart, or is `None` for one that is good for this call only.
    path: int | None
    #: The refusal that is due if the program disagrees with a plain call, where one is known.
    mismatch_error: UntraceableError | None
    #: Whether it took more than NumPy's dispatch, so that even a one-off call is compared with a plain one.
    needs_verify: bool
    #: Whether it met pandas data, so that it is compared at a second point too.
    labelled: bool
    #: In operations.
    length: int
    #: Whether the function was started more than once to make it.
    restarted: bool = False
    #: The results of a plain call between those starts, if one was made.
    earlier: Sequence[Any] | None = None

    @cached_property
    def recovered(self) -> Program:
        """The program with its loops found."""
        return recover_loops(self.program)


def _unlock_properties() -> None:
    """Before Python 3.12 a cached property has one lock for all objects, which another thread may hold."""
    for kind in Trace, Program, Loop:
        for member in vars(kind).values():
            if type(member) is cached_property:
                vars(member)["lock"] = threading.RLock()


in_forked_child(_unlock_properties)


def private(leaf: Any) -> Any:
    """A leaf that the function may write into."""
    return leaf.copy("C") if type(leaf) is np.ndarray else leaf


def _introduce_to_jax() -> bool:
    """Make JAX's functions signal native code when they get a tracer. Tells whether they do."""
    global _known_to_jax
    if not _known_to_jax and (trees := getattr(sys.modules.get("jax"), "tree_util", None)):
        for kind in Tracer, ArrayTracer:
            with suppress(ValueError):  # another thread was first
                trees.register_pytree_node(kind, kind.__jax_array__, kind.__jax_array__)
        _known_to_jax = True
    return _known_to_jax


def _native_library(error: Exception) -> str | None:
    """The library that an exception shows the function to be written for."""
    if isinstance(error, ForeignAttribute):
        return error.library or None
    if isinstance(error, ValueError) and "__jax_array__" in str(error):
        return "jax"
    if isinstance(error, TypeError | ValueError):
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package in ("torch", "jax", "autograd"):
            return str(package)
    return None


@isolated
def _plain_call(call: Callable[..., Sequence[Any]], leaves: Sequence[Any]) -> Sequence[Any] | Exception:
    """Call the function on plain values, and return its results or what it raises."""
    try:
        with quiet():
            return call(*map(private, leaves))
    except Exception as error:
        return error.with_traceback(None)


@contextmanager
def quiet() -> Iterator[None]:
    """Keep a further call of the function from repeating NumPy's warnings and our own."""
    warned: Any = {kind: "ignore" for kind, action in np.geterr().items() if action == "warn"}
    token = REPEATING.set(True)
    try:
        with np.errstate(**warned):
            yield
    finally:
        REPEATING.reset(token)


@dataclass
class Recorder:
    """Records `call`, which returns arrays and then a out_tree. The first `n_y` arrays become floats."""

    call: Callable[..., Sequence[Any]]
    #: The user's function and settings, in which names that need intercepting may be bound.
    roots: Sequence[Any]
    n_x: int
    #: The number, or how to find it from the out_tree.
    n_y: int | Callable[[Any], int]
    limit: int = field(default_factory=LIMIT.get)
    reach: Reach = field(default_factory=Reach)
    #: Told whenever the function has run, and also while any tracers that it has stored are still in place.
    afterwards: Callable[[], None] = lambda: None
    #: Tells whether a call that the user did not ask for would do no harm.
    may_repeat: Callable[[], bool] = lambda: True

    def __call__(self, leaves: Sequence[Any]) -> Trace:
        ended: list[weakref.ref[Recording]] = []
        may_call = False
        try:
            trace = self._widening(leaves, ended)
            may_call = True
            return trace
        except Exception as error:
            may_call = not isinstance(error, TooLong)
            raise
        finally:
            if any([recording() for recording in ended]):  # then a tracer of it may be alive too
                self._leave_plain_values(leaves, may_call)
            self.afterwards()

    def _leave_plain_values(self, leaves: Sequence[Any], may_call: bool) -> None:
        """Replace the tracers that the function has stored in the user's objects.

        A function that reads them back, as a cache of the last point does, would take plain values for
        constants and lose their derivative. So there they stay, and reading them is an error.
        """
        if not (kept := find_kept(self.roots)):
            return
        self.afterwards()
        is_active = any(tracer.active for place in kept for tracer in ended_tracers(place.value))
        if is_active and may_call and self.may_repeat():
            if isinstance(_plain_call(self.call, leaves), KeptValueError):
                return
            kept = find_kept(self.roots)
        make_plain(kept)

    def _widening(self, leaves: Sequence[Any], ended: list[weakref.ref[Recording]]) -> Trace:
        reach, refusal, earlier = self.reach, None, None
        while True:
            recording = Recording(reach, self.limit)
            ended.append(weakref.ref(recording))
            attempt = partial(isolated(self._attempt), leaves, recording)
            try:
                trace = undoing(partial(interruptible, attempt), recording.close)
            except Retry as retry:
                if retry.reach.intercepts and not reach.intercepts:
                    results = _plain_call(self.call, leaves)  # it fills imports and caches with plain arrays
                    earlier = None if isinstance(results, Exception) else list(map(private, results))
                reach = retry.reach
            except TooLong:
                raise
            except UntraceableError as error:
                refusal, idle = refusal or error, recording.buffers - recording.written
                if not (narrower := reach.narrowed(len(leaves) > self.n_x, idle)):
                    raise refusal from refusal.__cause__
                reach = narrower
            else:
                self.reach = reach
                return replace(trace, restarted=True, earlier=earlier) if len(ended) > 1 else trace

    def _attempt(self, leaves: Sequence[Any], recording: Recording) -> Trace:
        knew_jax = _introduce_to_jax()
        load_definitions()
        reach, recording.root = recording.reach, sys._getframe()
        inputs = tuple(placeholder(np.shape(leaf), getattr(leaf, "dtype", FLOAT64)) for leaf in leaves)
        try:
            given = [self._stand_in(recording, k, *pair) for k, pair in enumerate(zip(inputs, leaves))]

            def call() -> Sequence[Any]:
                WITHIN.set(recording)
                return self.call(*given)

            whole = partial(intercepted, recording, self.roots, call) if reach.intercepts else call
            *results, out_tree = isolated(whole)()
            lifted = [lift(recording, result) for result in results]
            outputs = [result.node for result in lifted]
            recording.values |= known_values(lifted) if recording.room < 0 and lifted else {}
        except Exception as error:
            recording.close()
            if not (recording.failure or knew_jax) and _introduce_to_jax():  # it has just been imported
                raise Retry(reach) from None
            failure = recording.failure or self._explain(error, recording, leaves)
            if failure is error:
                raise
            raise failure from failure.__cause__
        recording.close()
        if recording.failure:
            raise recording.failure
        for lent, value, site in recording.lent:
            if lent.tobytes() != value.tobytes():
                raise UntraceableError(
                    f"{site} hands a traced array to code that writes into it, which cannot be followed. "
                    + WAY_OUT
                )
        while recording.checks:
            with quiet():
                recording.checks.pop()()
        n_y = self.n_y(out_tree) if callable(self.n_y) else self.n_y
        outputs[:n_y] = [y if y.dtype.kind == "f" else cast(y, FLOAT64) for y in outputs[:n_y]]
        holds = reduce(logical_and, recording.guards) if recording.guards else full((), True, BOOL)
        values, recording.values = recording.values, {}  # a tracer that was kept must not keep them all
        path = None if recording.uncacheable else recording.path
        program = Program(inputs, (*outputs, holds))
        needs_verify = reach.intercepts or bool(recording.written or recording.labelled)
        guards, recording.guards = recording.guards, []
        return Trace(
            program,
            out_tree,
            values,
            guards,
            path,
            recording.last_resort or recording.labelled,
            needs_verify,
            bool(recording.labelled),
            recording.count,
        )

    def _stand_in(self, recording: Recording, place: int, node: Node, leaf: Any) -> Any:
        active, reach = place < self.n_x, recording.reach
        if not active and (not reach.follows_args or place in reach.plain):
            recording.pin(node, leaf)
            return private(leaf)
        if not (active or node.shape):
            recording.scalar_args[node] = place
        # A view, so that the caller's array keeps its flags.
        value = leaf if not node.shape else leaf.view() if leaf.flags.carray else leaf.copy("C")
        return trace(recording, node, value, active)

    def _explain(self, error: Exception, recording: Recording, leaves: Sequence[Any]) -> BaseException:
        """Something better than `error`, unless a plain call fails too and it is the function's own."""
        if library := _native_library(error):
            return NativeCode(library, None)
        suspect = isinstance(error, TypeError | AttributeError | NotImplementedError | Unsupported)
        suspect = suspect or (recording.reach.intercepts and isinstance(error, ValueError))
        if isinstance(error, InputError) or not (suspect or recording.last_resort):
            return error
        if isinstance(_plain_call(self.call, leaves), Exception):
            return error
        if recording.last_resort:
            return recording.last_resort
        frames = list(traceback.walk_tb(error.__traceback__))
        if wider := recording.reach.widened([frame for frame, _ in frames], True):
            return Retry(wider)
        frame, line = next(
            (pair for pair in frames[::-1] if owner_of(pair[0].f_globals) is Owner.USER), frames[-1]
        )
        refusal = UntraceableError(
            f"{frame.f_code.co_filename}:{line} works on plain arrays, but fails on traced ones "
            f"({type(error).__name__}: {error}). {WAY_OUT}"
        )
        refusal.__cause__ = error
        return refusal
