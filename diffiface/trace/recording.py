"""The state of one run of the user's function on tracers."""

from __future__ import annotations

import contextvars
import dis
import math
import sys
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any, NoReturn

import numpy as np

from .._util import collector
from ..errors import UntraceableError
from ..ir.core import BOOL, DType, Node, Shape, Site, constant, full
from ..ir.primitives import elementwise as e
from ..ir.primitives.reductions import all_
from .callers import NUMPY, OURS, is_installed
from .limit import too_long
from .reach import Reach, Retry

WAY_OUT = 'Wrap that step in di.differentiate_with(step, "finite"), or give it a rule with di.custom_rule.'

#: The recording for which this thread's calls are intercepted.
CURRENT: contextvars.ContextVar[Recording | None] = contextvars.ContextVar("recording", default=None)

#: What is differentiating the code that runs: a recording, or the library whose native code it is.
WITHIN: contextvars.ContextVar[Recording | str | None] = contextvars.ContextVar("within", default=None)

_OURS = OURS, NUMPY
_STORES = "STORE_SUBSCR", "STORE_SLICE"
_KEPT_BYTES = 2**30
_FREE_CONSTANTS = 1000
_OPERATION_BYTES = 300
_SMALL = 512  # entries up to which a constant is recognised by all of its bytes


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


class Recording:
    def __init__(self, reach: Reach, limit: int) -> None:
        self.reach, self.limit = reach, limit
        #: The operations so far, and the bytes of values that may still be kept.
        self.count, self.room = 0, _KEPT_BYTES
        self._checkpoint = min(limit, collector.LONG)
        self.open, self.outer = True, WITHIN.get()
        #: The nodes of the scalars in args, each with its place among the inputs.
        self.scalar_args: dict[Node, int] = {}
        self.root: FrameType | None = None  # the frame that calls the function
        #: NumPy's own value of the nodes that the function has seen, as far as there is room.
        self.values: dict[Node, Any] = {}
        #: Boolean scalars that are true wherever the function takes the same path.
        self.guards: list[Node] = []
        #: Tells this path from others. It decides only what is worth compiling, never an answer.
        self.path = 0
        #: Whether the path depends on something that no guard can check.
        self.uncacheable = False
        #: Where buffers were made, and where those arrays were that have been written to (`None` for others).
        self.buffers: set[Site | None] = set()
        self.written: set[Site | None] = set()
        #: The first refusal, which is raised again at the end in case the function caught it.
        self.failure: BaseException | None = None
        #: Arrays handed over plain, each with the value that it must keep.
        self.lent: list[tuple[Any, Any, Site | None]] = []
        #: Set once NumPy has been handed tracers as an array of objects: the refusal, should that go wrong.
        self.last_resort: UntraceableError | None = None
        #: Set once pandas data has been taken for a plain array: the refusal, should that matter.
        self.labelled: UntraceableError | None = None
        #: To be called once the function has returned. Each may refuse.
        self.checks: list[Callable[[], None]] = []
        self._paused_for = ""
        self._copies = 0
        self._pinned: set[Node] = set()
        self._scalars: dict[Hashable, Node] = {}
        self._arrays: dict[Hashable, Node] = {}
        self._sites: dict[tuple[int, int], Site] = {}
        self._is_ours: dict[str, bool] = {}
        self._checked: FrameType | None = None
        self._context: contextvars.Context | None = None
        self._raises: dict[str, bool] = {}

    def is_within(self, other: Recording) -> bool:
        return isinstance(self.outer, Recording) and (self.outer is other or self.outer.is_within(other))

    def close(self) -> None:
        self.open = False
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

    def _user_site(self) -> Site | None:
        """Like `site`, but outside installed packages if the stack has such a frame."""
        frames = [f for f in self.frames() if not f.f_code.co_filename.startswith(_OURS)]
        own = [f for f in frames if not is_installed(f.f_code.co_filename)] or frames
        return Site(own[0].f_code, own[0].f_lasti) if own else None

    def fail(self, failure: BaseException) -> NoReturn:
        self.failure = self.failure or failure
        raise failure

    def refusal(self, what: str, remedy: str = WAY_OUT) -> UntraceableError:
        """`what` continues a sentence whose subject is the user's line."""
        self.site()
        return UntraceableError(f"{self._user_site() or 'The function'} {what}. {remedy}")

    def refuse(self, what: str, remedy: str = WAY_OUT) -> NoReturn:
        self.fail(self.refusal(what, remedy))

    def escape(self, active: bool = True, writes: bool = False) -> None:
        """A traced value is wanted plain. Start again if intercepting more names could prevent that."""
        site = self.site()
        writes = writes or (site is not None and dis.opname[site.code.co_code[site.offset]] in _STORES)
        if wider := self.reach.widened(self.frames(), active, writes):
            self.fail(Retry(wider))

    def hashed(self, node: Node) -> None:
        """Start again with this node plain if it is a scalar of args, so that no cache keeps a tracer."""
        if node in self.scalar_args and (wider := self.reach.with_plain(self.scalar_args[node])):
            self.fail(Retry(wider))

    @contextmanager
    def paused(self, step: str) -> Iterator[None]:
        """While a step with its own derivative runs on plain values."""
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
        self.fail(NativeCode(library, self._user_site()))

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
        self.values[node] = value

    def _grown(self) -> None:
        if self.count > self.limit:
            self.fail(
                too_long(self.limit, [f for f in self.frames() if not f.f_code.co_filename.startswith(_OURS)])
            )
        self._checkpoint = self.limit
        collector.pause(self)

    # Constants

    def scalar(self, value: Any, shape: Shape, dtype: DType) -> Node:
        key = value, shape, dtype, not value and math.copysign(1, value)
        if key not in self._scalars:
            self._scalars[key] = full(shape, value, dtype)
        return self._scalars[key]

    def constant(self, array: np.ndarray[Any, Any]) -> Node:
        """A node with a private copy of the array, shared with earlier uses if it has not changed since."""
        small = array.size <= _SMALL
        sample = array if small else array.flat[:: array.size // 16]
        key = array.shape, array.strides, array.dtype, sample.tobytes()
        node = self._arrays.get(key)
        if node is None or not (small or np.array_equal(_bits(node.params), _bits(array))):
            node = self._arrays[key] = constant(array.copy("K"))
            self._copies += 1
            if self._copies > _FREE_CONSTANTS:  # a loop makes them
                self.count += array.nbytes // _OPERATION_BYTES
        return node

    # Guards

    def guard(self, holds: Node, outcome: Hashable = None) -> None:
        holds.site = site = self.site()
        self.guards.append(holds)
        self.path = hash((self.path, site and site.offset, outcome))

    def pin(self, node: Node, value: Any) -> None:
        """Guard that a node keeps the value that it has now."""
        if node.prim is constant or node in self._pinned:
            return
        self._pinned.add(node)
        if node.dtype == BOOL and not node.shape:
            return self.guard(node if value else ~node, bool(value))
        value = np.array(value, node.dtype)
        same = e.equal(node, constant(value))
        if (value != value).any():
            same = same | (e.not_equal(node, node) & constant(value != value))
        self.guard(all_(same), value.tobytes())

    def pin_regular(self, node: Node, value: Any, tiny: bool = False) -> None:
        """Guard which entries are finite (and, with `tiny`, not tiny), for an operation that may raise."""
        size, seen = e.absolute(node), np.abs(value)
        self.pin(size < math.inf, seen < math.inf)
        if tiny:
            least = np.finfo(node.dtype).smallest_normal
            self.pin(size < least, seen < least)

    def require_finite(self, node: Node, value: Any) -> None:
        """For a primitive that gives NaN where NumPy raises."""
        self.uncacheable = self.uncacheable or not np.isfinite(value).all()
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
        if self._raises and node.dtype.kind == "f":
            self.pin_regular(node, value, "under" in self._raises)


def _bits(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    return array.view(f"u{array.itemsize}")
