"""Random generators and iterators, which give other values each time that a function reads them."""

from __future__ import annotations

import gc
import itertools
import operator
import random
import sys
from collections.abc import Callable, Iterable, Iterator
from types import BuiltinMethodType, GeneratorType, MethodType, UnionType
from typing import Any, Literal, NamedTuple

from ...trace.places import PLAIN
from ...trace.visits import Via
from ...trace.walk import Walk

_DEPTH = 6  # of iterators that wrap others


class Stream(NamedTuple):
    name: str
    #: An `itertools.count` is apart from other iterators, since it often only numbers the calls.
    kind: Literal["random", "iterator", "count"]
    #: Returns something that compares equal for as long as nothing is drawn.
    position: Callable[[], object]
    is_exhausted: bool = False


def is_a(value: object, kinds: type | UnionType | tuple[type, ...]) -> bool:
    """Unlike `isinstance`, it runs no code of the value's, which may be a tracer or a lazy proxy."""
    return issubclass(type(value), kinds)


def _bit_generator_state(bits: Any) -> object:
    return [
        v.tobytes() if hasattr(v, "tobytes") else v
        for v in (*bits["state"].values(), *bits.values())
        if type(v) is not dict
    ]


def _random_position(value: Any) -> Callable[[], object] | None:
    numpy, torch = sys.modules.get("numpy.random"), sys.modules.get("torch")
    if value is random or (is_a(value, random.Random) and not is_a(value, random.SystemRandom)):
        return value.getstate  # type: ignore[no-any-return]
    if numpy and (value is numpy or is_a(value, numpy.RandomState)):
        return lambda: _bit_generator_state(value.get_state(legacy=False))
    if numpy and is_a(value, numpy.Generator):
        return lambda: _bit_generator_state(value.bit_generator.state)
    if torch and is_a(value, getattr(torch, "Generator", ())):
        return lambda: value.get_state().tolist()
    return None


def _is_builtin_iterator(value: object) -> bool:
    """Those that are written in Python have attributes, which are watched as any object's are."""
    kind = type(value)
    builtin = kind.__module__ in ("builtins", "itertools", "collections", "_collections", "numpy")
    return builtin and hasattr(kind, "__next__")


def _parts(value: object, depth: int = _DEPTH) -> Iterator[object]:
    """Yield an iterator and what it holds: the iterators that it wraps, and a generator's variables."""
    yield value
    if depth and (_is_builtin_iterator(value) or (type(value) is tuple and len(value) < 100)):
        for part in gc.get_referents(value):
            yield from _parts(part, depth - 1)


def _position(iterator: object) -> object:
    def mark(part: Any) -> object:
        if type(part) is GeneratorType:
            return part.gi_frame and part.gi_frame.f_lasti
        if is_a(part, (*PLAIN, itertools.count)):
            return repr(part)
        return operator.length_hint(part, -1) if _is_builtin_iterator(part) else id(part)

    return list(map(mark, _parts(iterator)))


def _has_ended(part: Any) -> bool:
    if type(part) is GeneratorType:
        return part.gi_frame is None
    if is_a(part, itertools.chain | itertools.islice):  # which let go of their source at the end
        return not any(hasattr(type(held), "__next__") for held in gc.get_referents(part))
    return _is_builtin_iterator(part) and operator.length_hint(part, -1) == 0


def _stream_of(name: str, value: Any) -> Stream | None:
    """Return the stream that `value` is, or of which it is a method, as `random.gauss` is."""
    if is_a(value, MethodType | BuiltinMethodType):
        value = value.__self__
    if position := _random_position(value):
        return Stream(name, "random", position)
    if not _is_builtin_iterator(value):
        return None
    # A generator or a chain may have finished with one iterator, and go on with another.
    wraps = is_a(value, zip | map | filter | enumerate | itertools.islice | itertools.starmap)
    ended = any(map(_has_ended, _parts(value, _DEPTH if wraps else 0)))
    kind: Literal["count", "iterator"] = "count" if type(value) is itertools.count else "iterator"
    return Stream(name, kind, lambda: _position(value), ended)


def has_iterators(streams: Iterable[Stream]) -> bool:
    """Tell whether an extra call of the function could take an item that a later call is to have."""
    return any(stream.kind != "random" for stream in streams)


def streams_of(walk: Walk) -> list[Stream]:
    """Return the streams that a function has touched, with the libraries' own that it may have drawn from."""
    sources = [(visit.name, visit.value) for visit in walk.visits.values() if not visit.via & Via.FRESH]
    if not walk.names.isdisjoint(["random", "rvs"]):  # SciPy's distributions draw from NumPy's generator
        sources += [("numpy.random", sys.modules.get("numpy.random")), ("random", random)]
    if "torch" in walk.names:
        sources.append(("torch's generator", getattr(sys.modules.get("torch"), "default_generator", None)))
    return [stream for name, source in sources if (stream := _stream_of(name, source))]
