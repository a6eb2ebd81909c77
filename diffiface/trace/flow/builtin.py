"""The built-in functions that would need a guard, as the user's own code gets them without one."""

from __future__ import annotations

import bisect
import functools
import math
from collections.abc import Callable, Sized
from functools import partial
from typing import TypeAlias, cast

import numpy as np

from ...ir.core import INT, constant
from ...ir.primitives import elementwise as e
from ..hooks.calls import BY_TYPE, SPECIAL, invoke
from ..hooks.compiled import Args, Function, Options, Route, Thunk
from ..hooks.operands import ATOMS
from ..instrument import HOOKS
from ..recording import Recording
from ..tracer import HANDLERS, Tracer
from ..values import is_traced, lift, trace
from . import reductions
from .fork import decided, negation
from .forms import Unmergeable
from .lists import length_of
from .merging import Choice, chosen
from .sources import SHORTEST

#: Gives the call, or `None` to leave it to the usual route.
Special: TypeAlias = Callable[[Recording, Function, Args, Options], Thunk | None]

_ROUNDINGS: dict[object, e.Elementwise] = {round: e.rint, math.floor: e.floor, math.ceil: e.ceil}
_LARGEST = 2**62


def _routed(
    special: Special, usual: Route, recording: Recording, function: Function, args: Args, options: Options
) -> Thunk:
    applies = args and not ATOMS.issuperset(map(type, args)) and recording.is_called_by_user()
    found = special(recording, function, args, options) if applies else None
    return found or usual(recording, function, args, options)


def _for_users(*functions: object) -> Callable[[Special], None]:
    def register(special: Special) -> None:
        SPECIAL.update(
            {id(f): partial(_routed, special, SPECIAL.get(id(f)) or BY_TYPE[type(f)]) for f in functions}
        )

    return register


@_for_users(int, round, math.floor, math.ceil, math.trunc)
def _whole(recording: Recording, function: Function, args: Args, options: Options) -> Thunk | None:
    x = args[0]
    if (
        len(args) > 1
        or options
        or type(x) is not Tracer
        or x.node.prim is constant
        or x.dtype.kind not in "biuf"
    ):
        return None
    is_regular, node = bool(abs(x.value) < _LARGEST), lift(recording, x).node
    if not is_regular and recording.journal.is_taken:
        return None
    value = 0 if not is_regular else function(x.value) if x.dtype.kind == "f" else int(x.value)
    if x.dtype.kind == "f":
        recording.guard(e.absolute(node) < float(_LARGEST))
        node = _ROUNDINGS.get(function, e.trunc)(node)
    recording.flow.has_flow, node = True, e.cast(node, INT)
    # A new node for one whose type is in doubt, since this is an `int` on every path.
    return partial(trace, recording, node + 0 if recording.looseness(x) else node, value, False)


@_for_users(bool)
def _bool(recording: Recording, function: Function, args: Args, options: Options) -> Thunk | None:
    return partial(decided, *args) if len(args) == 1 and not options else None


@_for_users(len)
def _len(recording: Recording, function: Function, args: Args, options: Options) -> Thunk | None:
    is_of_list = type(args[0]) is list and len(args) == 1 and not options
    return partial(length_of, recording, cast("list[object]", args[0])) if is_of_list else None


def _better(recording: Recording, is_least: bool, first: object, other: object) -> object:
    test = decided(HOOKS.lt(other, first) if is_least else HOOKS.gt(other, first))
    key = recording.key("branch")
    if type(test) is not Tracer:
        return other if test else first
    try:
        if not (reason := recording.flow.avoided.get(key)):
            return chosen(recording, Choice(test.node, test.value, key, recording.site()), other, first)
    except Unmergeable as failure:
        reason = str(failure)
    recording.pin(test.node, test.value, reason)
    return other if test.value else first


def _may_be_traced(items: object) -> bool:
    """Tell whether a built-in function should leave these items to its twin in `reductions.py`."""
    if type(items) is list or type(items) is tuple:
        return not ATOMS.issuperset(map(type, items))
    return isinstance(items, np.ndarray) and bool(items.ndim) and is_traced(HOOKS.used(items))


@_for_users(min, max)
def _extreme(recording: Recording, function: Function, args: Args, options: Options) -> Thunk | None:
    if len(args) > 1 and not options and all(type(a) in ATOMS or type(a) is Tracer for a in args):
        return lambda: functools.reduce(partial(_better, recording, function is min), args)
    items, key = args[0] if len(args) == 1 else args, options.get("key")
    if not options.keys() <= {"key"} or not (key or _may_be_traced(items) or hasattr(items, "__next__")):
        return None

    def find() -> object:
        found = cast("tuple[object, ...]", invoke(reductions.extreme, items, function is min, key))
        return found[0] if found else function(())  # which raises

    return find


@_for_users(any, all)
def _finds(recording: Recording, function: Function, args: Args, options: Options) -> Thunk | None:
    if len(args) > 1 or options or not _may_be_traced(items := args[0]):
        return None
    if isinstance(items, np.ndarray) and items.ndim == 1:
        return lambda: decided(invoke(np.any if function is any else np.all, items))
    found = partial(invoke, reductions.finds, items, function is any)
    return found if function is any else lambda: negation(cast("bool | Tracer", found()))


@_for_users(sum)
def _sum(recording: Recording, function: Function, args: Args, options: Options) -> Thunk | None:
    is_valid = len(args) + len(options) <= 2 and options.keys() <= {"start"}
    if not (is_valid and _may_be_traced(args[0]) and len(cast(Sized, args[0])) >= SHORTEST):
        return None
    return partial(invoke, reductions.total, args[0], *args[1:] or [options.get("start", 0)])


@_for_users(bisect.bisect_left, bisect.bisect_right)
def _bisect(recording: Recording, function: Function, args: Args, options: Options) -> Thunk | None:
    if len(args) != 2 or options or type(args[1]) is not Tracer:
        return None
    return partial(invoke, reductions.place, *args, function is bisect.bisect_left)


def _flag(value: Tracer) -> object:
    """Return `bool(value)` for a function of the catalogue that returns one."""
    is_for_user = is_traced(value) and value.recording.open and value.recording.is_called_by_user()
    return decided(value) if is_for_user else bool(value)


HANDLERS["flag"] = _flag
