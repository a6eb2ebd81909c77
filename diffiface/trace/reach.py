"""How far recording a function has to go beyond NumPy's dispatch. It is found out by trying."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from types import CodeType, FrameType
from typing import Any, Literal

from .callers import NUMPY, Owner, owner_of

#: Names that are replaced only in code that is seen to need it: classes of numbers, and ndarray's methods.
_ON_DEMAND = frozenset(["float", "float64", "double", "float32", "dot", "copy", "astype", "flatten"])
_MOST_PLAIN = 8
_MOST_COVERED = 500  # ends the search in a function that generates new code at every call


class Retry(BaseException):
    """A traced value escaped where a wider reach would follow it."""

    def __init__(self, reach: Reach) -> None:
        super().__init__()
        self.reach = reach


@dataclass(frozen=True)
class Reach:
    intercepts: bool = False
    #: The globals of code in which a value escaped, and the names to replace for it, by the globals' `id`.
    namespaces: dict[int, dict[str, Any]] = field(default_factory=dict)
    names: dict[int, frozenset[str]] = field(default_factory=dict)
    #: The code that has been covered. `eval` may run it in new globals each time, which is no news.
    covered: frozenset[tuple[str, CodeType]] = frozenset()
    #: Whether all of ndarray's methods are replaced, and the ufuncs, in case the culprit has returned.
    thorough: bool = False
    #: Whether plain arrays in the variables of the covered code become tracers, as a write needed one.
    rebinds: bool = False
    #: Which new float arrays are tracers: all, those from `np.zeros` and its kin, or none.
    buffers: Literal["all", "blank", "none"] = "all"
    #: Where arrays are made that can stay plain, since nothing was seen to write into them.
    idle: frozenset[Any] = frozenset()
    #: Whether the numbers in args are tracers. If not, args are guarded.
    follows_args: bool = True
    #: The places of those inputs that are guarded all the same.
    plain: frozenset[int] = frozenset()

    def with_plain(self, place: int) -> Reach | None:
        """Return a reach that hands one more input over plain, unless that has cost too many runs already."""
        return replace(self, plain=self.plain | {place}) if len(self.plain) < _MOST_PLAIN else None

    def widened(self, frames: Sequence[FrameType], active: bool, writes: bool = False) -> Reach | None:
        """A reach that covers these frames, if this one does not."""
        namespaces, names, covered = dict(self.namespaces), dict(self.names), set(self.covered)
        for frame in frames:
            owner, key = owner_of(frame.f_globals), id(frame.f_globals)
            code = frame.f_code.co_filename, frame.f_code
            skipped = owner is Owner.US or code[0].startswith(NUMPY) or code in covered
            if not skipped and (active or owner is not Owner.COMPILED):
                covered.add(code)
                namespaces[key] = frame.f_globals
                wanted = () if owner is Owner.COMPILED else frame.f_code.co_names
                names[key] = names.get(key, frozenset()) | _ON_DEMAND.intersection(wanted)
        if not self.intercepts or (names != self.names and len(covered) <= _MOST_COVERED):
            return replace(
                self, intercepts=True, namespaces=namespaces, names=names, covered=frozenset(covered)
            )
        if active and not self.thorough:
            return replace(self, thorough=True)
        news = not self.rebinds or len(self.covered) < len(covered) <= _MOST_COVERED
        return replace(self, rebinds=True, covered=frozenset(covered)) if active and writes and news else None

    def narrowed(self, has_args: bool, idle: set[Any]) -> Reach | None:
        """After a refusal: fewer tracers, in case the one that was in the way carried no derivative."""
        if self.buffers == "all" and idle and len(self.idle) < _MOST_COVERED:
            return replace(self, idle=self.idle | idle)
        if self.intercepts and self.buffers == "all":
            return replace(self, buffers="blank", idle=frozenset())
        if has_args and self.follows_args:
            return replace(self, follows_args=False, buffers="all")
        return replace(self, buffers="none") if self.intercepts and self.buffers == "blank" else None
