"""Calls of code that is not followed, because it is compiled or because nothing traced can reach it."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TypeAlias, cast

import numpy as np

from ..._util import collector
from ..assignment import store
from ..dispatch import name_of
from ..places import places_below
from ..recording import Recording
from ..shadows import load
from ..tracer import HANDLERS, ArrayTracer, Tracer, passes_to
from ..values import is_traced, replace_tracers, static, tracers_in
from .operands import Scan, Search

Function: TypeAlias = Callable[..., object]
Args: TypeAlias = tuple[object, ...]
Options: TypeAlias = dict[str, object]
#: A call that is ready to be made. Instrumented code makes it, so no frame of ours lies below the callee.
Thunk: TypeAlias = Callable[[], object]
#: Decides how a function is called while it is being recorded.
Route: TypeAlias = Callable[[Recording, Function, Args, Options], Thunk]

_MOST_SEARCHED = 2000  # objects


class Flat:
    """One of our own functions that is called as it is, and calls the user's through the hooks."""

    def __init__(self, function: Function) -> None:
        self.function = function

    def __call__(self, /, *args: object, **options: object) -> object:
        return self.function(*args, **options)


def as_it_is(recording: Recording, function: Function, args: Args, options: Options) -> Thunk:
    return partial(function, *args, **options)


def unfollowed(recording: Recording, function: Function, args: Args, options: Options) -> Thunk:
    """Route a call to code that works on tracers through NumPy's dispatch, or not at all."""
    scan = Scan(recording)
    args, options = scan(args), scan(options)
    Search(recording, (function, *args, *options.values())).hand_over()
    collector.resume(recording)  # it may start a thread
    return partial(function, *args, **options)


def compiled(recording: Recording, function: Function, args: Args, options: Options) -> Thunk:
    """Route a call to code that needs real numbers.

    Values without a derivative are handed over plain, under a guard. The others stay tracers, which the code
    may store or pass on, and which refuse to become numbers.
    """
    scan = Scan(recording)
    args = tuple([_in_the_open(recording, a) for a in args])
    args, options = scan(args), scan(options)
    if not scan.is_traced:
        return unfollowed(recording, function, args, options)
    Search(recording, (function, *scan.objects)).hand_over()
    is_active = any(tracer.active for tracer in tracers_in((args, options)))
    return partial(_on_tracers if is_active else _on_copies, recording, function, args, options)


def _in_the_open(recording: Recording, value: object) -> object:
    """Return the tracer of an array of any class that has a shadow, and anything else as it is."""
    if not issubclass(type(value), np.ndarray):
        return value
    return load(recording, cast(np.ndarray, value))


def _on_tracers(recording: Recording, function: Function, args: Args, options: Options) -> object:
    before, recording.callee = recording.callee, name_of(function)
    try:
        return function(*args, **options)
    except Exception:
        recording.suspect(passes_to(recording.callee))
        raise
    finally:
        recording.callee, recording.is_exposed = before, True


def _on_copies(recording: Recording, function: Function, args: Args, options: Options) -> object:
    lent: list[tuple[Tracer, np.ndarray, bytearray]] = []

    def lend(tracer: Tracer) -> object:
        copy = tracer.plain(passes_to(name_of(function)))
        if type(tracer) is ArrayTracer and not tracer.is_leftover():
            lent.append((tracer, copy, tracer.recording.lent[-1][1]))
        return copy

    plain = replace_tracers(args, lend)
    lists = [
        (own, copy, list(copy)) for own, copy in zip(args, plain) if type(own) is list and own is not copy
    ]
    result = function(*plain, **replace_tracers(options, lend))
    for own, changed, before in lists:
        if len(changed) != len(before) or any(map(operator.is_not, changed, before)):  # as `shuffle` does
            own[:] = changed
    for tracer, copy, expected in lent:
        if copy.base != expected:  # the guards fix all its inputs, so what it wrote is a constant
            expected[:] = copy.base  # type: ignore[assignment]
            tracer.shared().lent.clear()
            store(recording, tracer, ..., copy)
        result = tracer if result is copy else result
    return result


@contextmanager
def plain_inside(recording: Recording, given: list[object]) -> Iterator[None]:
    """Meanwhile, let these objects and closures hold plain values in place of those without a derivative.

    That costs a guard for each, and saves one for each step of a solver that calls them.
    """
    swapped, seen = [], set[int]()
    try:
        for start in given:
            for place, value in places_below(start, seen, _MOST_SEARCHED):
                found = Scan(recording)(value) if type(value) in (np.ndarray, tuple) else value
                tracers = list(tracers_in(found)) if is_traced(found) or type(found) is tuple else []
                if tracers and not any(tracer.active for tracer in tracers):
                    with suppress(AttributeError, TypeError, ValueError):  # the place is read-only
                        place.put(plain := static(found))
                        swapped.append((place, value, plain))
        yield
    finally:
        for place, value, plain in swapped:
            if place.get() is plain:
                place.put(value)


HANDLERS["compiled"] = _on_copies
