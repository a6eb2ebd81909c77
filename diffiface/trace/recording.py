"""The state of one run of the user's function on tracers."""

from __future__ import annotations

import contextvars
import math
import sys
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any, NoReturn, TypeVar

import numpy as np

from .._util import collector
from ..errors import UntraceableError
from ..ir.core import BOOL, Node, Site, constant, descendants, full
from ..ir.primitives import elementwise as e
from ..ir.primitives.reductions import all_
from ..ir.ranges import Ranges
from ..ir.solvers.callbacks import Compiler, Origin
from .accesses import Accesses
from .callers import NUMPY, OURS, Owner, is_library
from .conditions import DECIDES, MAY_RAISE, NEEDS_VALUE, UNGUARDED, Condition
from .constants import Constants
from .flow_state import FlowState, Loose
from .journal import Abandon, Journal, Key, Restart
from .limit import too_long
from .locations import describe
from .memory import Shadow

T = TypeVar("T")

WAY_OUT = 'Wrap that step in di.differentiate_with(step, "finite"), or give it a rule with di.custom_rule.'

#: The recording that the hooks of instrumented code serve. Without one they change nothing.
CURRENT: contextvars.ContextVar[Recording | None] = contextvars.ContextVar("recording", default=None)

#: What is differentiating the code that runs: a recording, or the library whose native code it is.
WITHIN: contextvars.ContextVar[Recording | str | None] = contextvars.ContextVar("within", default=None)

#: The modules of the catalogue that failed to load, each with the reason.
BROKEN: dict[str, str] = {}

_OURS = OURS, NUMPY
_KEPT_BYTES = 2**30


class NativeCode(BaseException):
    """The function is written for another library. No `except Exception` on the way out can swallow this."""

    def __init__(self, library: str, site: Site | None) -> None:
        super().__init__(library)
        self.library, self.site = library, site


class Nested(BaseException):
    """An operator's function uses traced values of the recording that the operator is called from."""


class KeptValueError(UntraceableError):
    """A traced value is used after its recording has ended."""


class Unsupported(Exception):
    """Raised by the definition of a NumPy function for a use that it cannot follow."""


class Undefined(Unsupported):
    """Raised for a use that a definition leaves to the library's own Python, which is then followed."""


class Recording:
    """The operations, guards and accesses of one run."""

    def __init__(self, limit: int, avoided: Mapping[Key | None, str], compiler: Compiler | None) -> None:
        self.limit, self.accesses, self.journal, self.ranges = limit, Accesses(), Journal(), Ranges()
        self.flow, self.constants = FlowState(avoided), Constants()
        #: What makes machine code of a solver's callbacks, if anything may.
        self.compiler = compiler
        #: By the name of the solver and the place, what the calls of one line share.
        self.origins: dict[Hashable, Origin] = {}
        #: Whether a node may carry a derivative, for the inputs and for those that have been asked about.
        self.activity: dict[Node, bool] = {}
        #: The operations so far, and the bytes of values that may still be kept.
        self.count, self.room = 0, _KEPT_BYTES
        self._checkpoint = min(limit, collector.LONG)
        self.open, self.outer = True, WITHIN.get()
        #: By the `id` of the array that owns the memory. A recording inside another shares that one's.
        self.shadows: dict[int, Shadow] = self.outer.shadows if isinstance(self.outer, Recording) else {}
        #: The shadows whose values have been put back into the real arrays.
        self.released: dict[int, Shadow] = {}
        self.root: FrameType | None = None  # the frame that calls the function
        #: NumPy's own value of the nodes that the function has seen, as far as there is room.
        self.values: dict[Node, Any] = {}
        #: Boolean scalars that are true wherever the function takes the same path.
        self.guards: list[Node] = []
        #: An arm has only its own guards. These are those around it, and the conditions under which it runs.
        self.premises: list[list[Node]] = []
        #: What each guard is about. These tell paths apart, which decides only what is worth compiling.
        self.conditions: list[Condition] = []
        #: If the path depends on something that no guard can check, a clause that says what.
        self.uncacheable = ""
        #: Whether a hook has converted or stored a traced value where NumPy's dispatch alone would have lost
        #: it. Then even a one-off call is compared with a plain one, and torch could not follow the code.
        self.bypassed_dispatch = False
        #: Whether a traced array was written to.
        self.has_written = False
        #: Whether code that is not followed may have met a shadow, or may have misread a tracer.
        self.is_exposed = False
        #: The compiled function that is running on traced values.
        self.callee = ""
        #: The solver that is running, in which nothing may carry a derivative.
        self.solver = ""
        #: How many modules had been imported when the catalogue was last brought up to date.
        self.modules = 0
        #: The first refusal, which is raised again at the end in case the function caught it.
        self.failure: BaseException | None = None
        #: The memory of each array that was handed over plain, the bytes that it must keep, and the place.
        self.lent: list[tuple[bytearray, bytearray, Site | None]] = []
        #: The refusal that is due should the function fail, or disagree with a plain call, if one is known.
        self.mismatch_error: UntraceableError | None = None
        #: Where a value with a derivative was first put into text that might be read back.
        self.text_site: Site | None = None
        #: Whether real eigenvalues have been given a complex dtype, as SciPy and NumPy 2.5 do.
        self.has_real_spectrum = False
        #: Whether NumPy has been handed tracers as an array of objects.
        self.has_object_arrays = False
        #: To be called once the function has returned. Each may refuse.
        self.checks: list[Callable[[], None]] = []
        #: By its `id`, each cache that the recording goes round, with the results that it would hold.
        self.caches: dict[int, tuple[object, dict[Hashable, object]]] = {}
        self._paused_for = ""
        #: The nodes whose values are fixed, in the order of their guards.
        self.pinned: dict[Node, None] = {}
        self._sites: dict[tuple[int, int], Site] = {}
        self._is_ours: dict[str, bool] = {}
        self._checked: FrameType | None = None
        self._context: contextvars.Context | None = None
        self._raises: dict[str, bool] = {}

    def is_within(self, other: Recording) -> bool:
        return isinstance(self.outer, Recording) and (self.outer is other or self.outer.is_within(other))

    def run(self, work: Callable[[], T]) -> T:
        """Do something with the hooks on, also where a tracer has got into another thread."""
        if CURRENT.get() is self:
            return work()
        if self.journal.regions and threading.get_ident() != self.flow.thread:
            self.failure = Restart(None, "runs in several threads")
        (context := contextvars.copy_context()).run(CURRENT.set, self)
        return context.run(work)

    def close(self) -> None:
        self.open, self.caches, self.pinned, self.activity, self.origins = False, {}, {}, {}, {}
        self.journal, self.ranges = Journal(), Ranges()
        self.flow.close()
        collector.resume(self)
        self.root = self._checked = self._context = None

    # Where the user's code is

    def site(self, depth: int = 1) -> Site | None:
        """The innermost instruction on the stack, from `depth` on, that is neither ours nor NumPy's."""
        frame: FrameType | None = sys._getframe(depth)
        ours = self._is_ours
        while frame is not None:
            code: CodeType = frame.f_code
            try:
                if not ours[code.co_filename]:
                    break
            except KeyError:
                ours[code.co_filename] = code.co_filename.startswith(_OURS)
                continue
            frame = frame.f_back
        if frame is None:
            return None
        key = id(code), frame.f_lasti
        site = self._sites.get(key) or self._sites.setdefault(key, Site(code, frame.f_lasti))
        if frame is not self._checked:
            self._check(frame, site)
        return site

    def _check(self, frame: FrameType, site: Site) -> None:
        if not self.open:
            raise KeptValueError(
                f"{site} uses a traced value that was kept from a recording that has ended, so its "
                "derivative would be lost. Do not store values from inside the function: return them, "
                "with has_aux=True."
            )
        if self._paused_for:
            step, self._paused_for = self._paused_for, ""
            self.refuse(
                f"uses a traced value inside {step} that was not passed to it, which loses its derivative",
                "Make that value a positional argument of the step.",
            )
        self._checked = frame
        if "autograd" in sys.modules:
            # autograd passes our tracers on to NumPy and skips its custom rules. Only the stack shows it.
            callers = self.frames(frame)
            inside = callers and callers[-1].f_back is self.root  # a rule is recorded below autograd's sweep
            if inside and any(c.f_globals.get("__name__", "").startswith("autograd.") for c in callers):
                self.found_native("autograd")

    def frames(self, frame: FrameType | None = None) -> list[FrameType]:
        """The stack, innermost first, as far as the function being recorded."""
        found, frame = [], frame or sys._getframe(1)
        while frame is not None and frame is not self.root:
            found.append(frame)
            frame = frame.f_back
        return found

    def caller(self) -> FrameType:
        """Return the innermost frame that is not ours."""
        frame = sys._getframe(1)
        while frame.f_back and frame.f_code.co_filename.startswith(OURS):
            frame = frame.f_back
        return frame

    def fail(self, failure: BaseException) -> NoReturn:
        self.failure = self.failure or failure
        raise failure

    def refusal(self, what: str, remedy: str = WAY_OUT) -> UntraceableError:
        """Build the error for what is happening now. `what` continues a sentence about a line of code."""
        self.site()
        if self.solver:
            what = f"uses a traced value inside {self.solver}, "
            what += "whose steps do not have the derivative of its result"
        if BROKEN and remedy is WAY_OUT:
            failures = ", ".join(f"{module} with {reason}" for module, reason in BROKEN.items())
            remedy += (
                f" A newer diffiface may support it, since these definitions failed to load: {failures}."
            )
        lines = [(frame, frame.f_lineno) for frame in self.frames()]
        return UntraceableError(f"{describe(lines)} {what}. {remedy}")

    def refuse(self, what: str, remedy: str = WAY_OUT) -> NoReturn:
        self.fail(self.refusal(what, remedy))

    def suspect(self, what: str) -> None:
        """Note a step that may go wrong, as the cause to report if a plain call shows that something has."""
        self.is_exposed = True
        self.mismatch_error = self.mismatch_error or self.refusal(f"{what}, so its derivative would be lost")

    @contextmanager
    def paused(self, step: str) -> Iterator[None]:
        """While a step with its own derivative runs on plain values."""
        if not self.journal.is_taken:
            self.abandon(f"calls {step}")
        self._paused_for, self._checked, token = step, None, CURRENT.set(None)
        within = WITHIN.set(None)
        try:
            yield
        finally:
            self._paused_for = ""
            if self.open:  # else an interrupt abandoned this, and its context is gone
                WITHIN.reset(within)
                CURRENT.reset(token)

    def found_native(self, library: str) -> NoReturn:
        frames = [f for f in self.frames() if not f.f_code.co_filename.startswith(_OURS)]
        own = [f for f in frames if not is_library(f.f_code.co_filename)] or frames
        self.fail(NativeCode(library, Site(own[0].f_code, own[0].f_lasti) if own else None))

    # Branches and loops

    @property
    def follows_flow(self) -> bool:
        return self.flow.thread == threading.get_ident() and not self.solver

    def is_called_by_user(self) -> bool:
        """Tell whether the running code may get a traced integer or flag. A library would check its type."""
        owner = self.accesses.owner(self.caller().f_globals)
        return self.follows_flow and owner in (Owner.USER, Owner.PACKAGE)

    def looseness(self, tracer: object) -> Loose | None:
        """Return what is known of the type of a traced number, if that depends on the path."""
        row = getattr(tracer, "row", None)
        return self.flow.loose.get(row[0] if row else tracer.node)  # type: ignore[attr-defined]

    def key(self, kind: str) -> Key:
        site = self.site()
        return (kind, site.code.co_filename, site.line) if site else (kind, "", 0)

    def site_of(self, error: BaseException) -> Site | None:
        """Return the innermost instruction that an exception has left, other than ours and NumPy's."""
        found, entry = None, error.__traceback__
        while entry:
            if not entry.tb_frame.f_code.co_filename.startswith(_OURS):
                found = Site(entry.tb_frame.f_code, entry.tb_lasti)
            entry = entry.tb_next
        return found

    def abandon(self, reason: str, may_pass: bool = False) -> NoReturn:
        self.journal.abandon(Abandon(reason, self.site(), may_pass=may_pass))

    def irreversible(self, reason: str) -> None:
        """Call this before something is done that a branch or a loop could not undo."""
        if self.journal.regions:
            self.journal.irreversible(Abandon(reason, self.site()))

    def restart(self, key: Key | None, reason: str) -> NoReturn:
        self.fail(Restart(key, reason))

    # Operations

    def note(self, node: Node, value: Any, depth: int = 2) -> None:
        """Count an operation, and keep where it was made and what it gave."""
        site = self.site(depth)
        node.site = node.site or site
        self.count += 1
        if self.count > self._checkpoint:
            self._grown()
        if node.shape:
            self.room -= value.nbytes if value.base is None else 0
            if self.room < 0:
                return
        if (
            not self.journal.regions or self.journal.is_real or node not in self.values
        ):  # a value that is only tried may be made up
            self.values[node] = value

    def _grown(self) -> None:
        if self.count > self.limit:
            self.fail(
                too_long(self.limit, [f for f in self.frames() if not f.f_code.co_filename.startswith(_OURS)])
            )
        self._checkpoint = min(self.limit, self.count + collector.LONG)
        if threading.active_count() == 1:  # the collector belongs to all threads
            collector.pause(self)

    def constant(self, array: np.ndarray[Any, Any]) -> Node:
        """Return the node for a plain array, and count its copy towards the limit."""
        node, cost = self.constants.array(array)
        self.count += cost
        return node

    # Guards

    def guard(
        self, holds: Node, outcome: Hashable = None, reason: str = MAY_RAISE, site: Site | None = None
    ) -> None:
        site = site or self.site()
        holds.site = holds.site or site
        self.guards.append(holds)
        self.conditions.append(Condition(site, outcome, reason, holds, self.path()))

    def keep_deferred_guards(self) -> None:
        """Add the guards on the lengths of those lists that have turned out to be read."""
        accesses = self.accesses
        accesses.contents |= self.flow.measured
        for holder, condition in self.flow.deferred:
            if id(holder) in accesses.contents or id(holder) in accesses.reachable:
                self.guards.append(condition.node())
                self.conditions.append(condition)

    def cannot_guard(self, what: str = "raises an exception that the function catches") -> None:
        """Note that no guard can tell where the function does what it does now."""
        if not self.uncacheable:
            self.uncacheable = f"{self.site() or 'it'} {what}"
            self.conditions.append(Condition(self.site(), None, UNGUARDED, full((), True, BOOL), ()))

    def path(self) -> tuple[Node, ...]:
        """Return the conditions of the open arms, within the innermost loop that is being recorded."""
        # Each arm adds two lists to the premises: the guards around it, and then its condition. The body of a
        # loop or a callback starts them afresh with one list, which makes their number odd.
        return tuple([guards[0] for guards in self.premises[len(self.premises) % 2 + 1 :: 2]])

    def pin(self, node: Node, value: Any, reason: str = "") -> None:
        """Guard that a node keeps the value that it has now."""
        if node.prim is constant or node in self.pinned:
            return
        is_decision = node.dtype == BOOL and not node.shape
        if not (is_decision or self.journal.is_real or self._is_steady(node)):
            self.abandon(NEEDS_VALUE)
        self.pinned[node] = None
        if is_decision:
            return self.guard(node if value else ~node, bool(value), reason or DECIDES)
        value = np.array(value, node.dtype)
        same = e.equal(node, constant(value))
        if (value != value).any():
            same = same | (e.not_equal(node, node) & constant(value != value))
        self.guard(all_(same), value.tobytes(), reason or NEEDS_VALUE)

    def _is_steady(self, node: Node) -> bool:
        """Tell whether the value at hand may well be the one that a node has whenever its region runs."""
        first = next(region for region in self.journal.regions if not region.is_real)
        if node.number < first.start or not self.journal.is_taken:
            return self.journal.is_taken  # or else it may be a size that the condition is there to avoid
        return node.dtype == BOOL or not (node in self.flow.carried or descendants(self.flow.carried, [node]))

    def pin_regular(self, node: Node, value: Any, tiny: bool = False) -> None:
        """Guard which entries are finite (and, with `tiny`, not tiny), for an operation that may raise."""
        size, seen = e.absolute(node), np.abs(value)
        if self.journal.is_taken:
            self.pin(size < math.inf, seen < math.inf, MAY_RAISE)
        else:
            self.guard(all_(size < math.inf))
        if tiny:
            least = np.finfo(node.dtype).smallest_normal
            self.pin(size < least, seen < least, MAY_RAISE)

    def require_finite(self, node: Node, value: Any) -> None:
        """For a primitive that gives NaN where NumPy raises."""
        if self.journal.is_taken and not np.isfinite(value).all():
            self.cannot_guard("meets a value that is not finite")
        self.guard(all_(e.absolute(node) < math.inf))

    def watch_errors(self, node: Node, value: Any) -> None:
        """Under `np.errstate(...="raise")`, whether an operation raises is part of the path."""
        context = contextvars.copy_context()  # cheaper than np.geterr, whose answer lives in it
        try:
            changed = context != self._context
        except ValueError:  # someone else's variable holds an array
            changed = True
        if changed:
            self._context = context
            self._raises = {kind: True for kind, action in np.geterr().items() if action == "raise"}
        if self._raises and node.dtype.kind in "fc":
            self.pin_regular(node, value, "under" in self._raises)


def hush_numpy() -> None:
    """Have NumPy ignore, in this context, the errors that it would only report."""
    np.seterr(**{kind: "ignore" for kind, how in np.geterr().items() if how != "raise"})  # type: ignore[arg-type]
