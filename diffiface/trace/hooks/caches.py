"""Calls of a cache or a compiler that wraps a Python function. A derivative has to go round it.

What a cache holds already is used, as in a plain call. It must never keep a traced value, so the recording
keeps those results in its place.
"""

from __future__ import annotations

import functools
import gc
from collections.abc import Hashable
from functools import partial
from types import FunctionType

from ..callers import Owner, namespace_of, owner_of
from ..instrument import HOOKS
from ..mentions import parts_named_by
from ..recording import Recording
from ..tracer import Tracer
from .compiled import Args, Function, Options, Thunk, compiled
from .operands import CACHE, Search


def wrapper(
    recording: Recording, function: Function, wrapped: FunctionType, args: Args, options: Options
) -> Thunk:
    """Route a call of a wrapper: past it if its function may meet a derivative, and else to it."""
    is_cache = type(function) is CACHE
    if is_cache and id(function) in recording.caches:
        return partial(_round_the_cache, recording, function, wrapped, args, options)
    found = Search(recording, (wrapped, *args, *options.values()))
    if found.has_shadow or any(tracer.active for tracer in found.tracers):
        if is_cache:
            return partial(_round_the_cache, recording, function, wrapped, args, options)
        return HOOKS.call(wrapped, *args, **options)  # type: ignore[no-any-return]
    if is_cache and not found.tracers and owner_of(wrapped.__globals__) is not Owner.USER:
        return partial(function, *args, **options)  # a plain call would not read the arguments again either
    return partial(_watched, recording, wrapped, compiled(recording, function, args, options))


def _watched(recording: Recording, wrapped: FunctionType, make: Thunk) -> object:
    result = make()
    if owner_of(wrapped.__globals__) is Owner.USER:
        recording.accesses.unnamed[id(result)] = result
    return result


def _holds(cache: Function, args: Args, options: Options) -> bool:
    """Tell whether a cache has a result for these arguments. Only the collector can show its table."""
    parts = gc.get_referents(cache)
    tables = [part for part in parts if type(part) is dict and part is not namespace_of(cache)]
    marks = tuple(part for part in parts if type(part) is object)  # what stands before the keywords in a key
    is_typed = cache.cache_parameters()["typed"]  # type: ignore[attr-defined]
    key = functools._make_key(args, options, is_typed, marks[:1])
    return any((tuple(key) if isinstance(key, list) else key) in table for table in tables)


def _round_the_cache(
    recording: Recording, cache: Function, wrapped: FunctionType, args: Args, options: Options
) -> object:
    given = *args, *options.values()
    is_plain = not Search(recording, [value for value in given if type(value) in (Tracer, tuple)]).tracers
    if is_plain and _holds(cache, args, options):
        return _watched(recording, wrapped, partial(cache, *args, **options))
    if is_plain and id(cache) not in recording.caches:
        named = Search(
            recording, parts_named_by(wrapped, given)
        )  # a method may use only the plain part of self
        if not (named.tracers or named.has_shadow):
            named.hand_over()
            return _watched(recording, wrapped, partial(cache, *args, **options))
    _, results = recording.caches.setdefault(id(cache), (cache, {}))
    key = _identity(given), tuple(options)
    if key not in results:
        results[key] = HOOKS.call(wrapped, *args, **options)()
        found = Search(recording, [results[key]])
        if is_plain and (found.tracers or found.has_shadow) and id(cache) not in recording.accesses.cleared:
            recording.accesses.bypassed.append((wrapped.__qualname__, partial(_holds, cache, args, options)))
    return results[key]


def _identity(value: object) -> Hashable:
    """Return a key for an argument, in which a traced number goes by its node."""
    if type(value) is tuple:
        return tuple(map(_identity, value))
    return type(value), value.node.number if type(value) is Tracer else value


def cache_clear(recording: Recording, method: Function, cache: object, args: Args, options: Options) -> Thunk:
    recording.caches.pop(id(cache), None)
    recording.accesses.cleared.add(id(cache))
    return partial(method, *args, **options)
