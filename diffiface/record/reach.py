"""How far recording a function has to go beyond NumPy's dispatch. It is found out by trying."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from types import FrameType
from typing import Any

from .callers import NUMPY, Owner, owner_of

#: Names that are replaced only in code that is seen to need it: classes of numbers, and ndarray's methods.
_ON_DEMAND = frozenset(["float", "float64", "double", "float32", "dot", "copy", "astype", "flatten"])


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
    #: Whether new float arrays are tracers, and whether the numbers in args are. If not, args are guarded.
    buffers: bool = True
    follows_args: bool = True

    def widened(self, frames: Sequence[FrameType], active: bool) -> Reach | None:
        """A reach that covers these frames, if this one does not."""
        namespaces, names = dict(self.namespaces), dict(self.names)
        for frame in frames:
            owner, key = owner_of(frame.f_globals), id(frame.f_globals)
            skipped = owner is Owner.US or frame.f_code.co_filename.startswith(NUMPY)
            if not skipped and (active or owner is not Owner.COMPILED):
                namespaces[key] = frame.f_globals
                wanted = () if owner is Owner.COMPILED else frame.f_code.co_names
                names[key] = names.get(key, frozenset()) | _ON_DEMAND.intersection(wanted)
        if self.intercepts and names == self.names:
            return None
        return replace(self, intercepts=True, namespaces=namespaces, names=names)

    def narrowed(self, has_args: bool) -> Reach | None:
        """After a refusal: fewer tracers, in case the one that was in the way carried no derivative."""
        if has_args and self.follows_args:
            return replace(self, follows_args=False)
        return replace(self, buffers=False) if self.intercepts and self.buffers else None
