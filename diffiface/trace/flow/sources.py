"""What a `for` loop goes through, as its length and a function from the counter to the item."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial, reduce
from types import MethodType
from typing import NamedTuple, TypeAlias, cast

import numpy as np

from ..callers import Owner, owner_of_value
from ..hooks.calls import call, invoke
from ..hooks.compiled import Args, Function, Options, Thunk
from ..hooks.operands import Search
from ..instrument import HOOKS, hook
from ..recording import CURRENT, Recording
from ..run_time_index import is_traced_integer
from ..slots import is_integer
from ..tracer import ArrayTracer
from ..values import is_traced

#: The iterations from which a loop is worth recording once, whatever its body.
SHORTEST = 32
#: More iterations than any loop can run.
LONGEST = 2**48

_MOST_CHOICES = 10**7
_VIEWS = str, dict, *map(type, ({}.keys(), {}.values(), {}.items()))

#: An `int`, or a tracer that stands for one.
Count: TypeAlias = int


class Source(NamedTuple):
    #: It is `None` if there is no end.
    length: Count | None
    at: Callable[[Count], object]


class Described(NamedTuple):
    """A call such as `zip(a, b)` in the heading of a loop, which has yet to be made."""

    function: Function
    args: Args
    options: Options


def made(value: object) -> object:
    """Return the real thing to iterate over."""
    if type(value) is not Described:
        return value
    return invoke(value.function, *map(made, value.args), **value.options)


def _taken_now(pool: object) -> object:
    """Return the items that a function takes out of a list or an array when it is called."""
    if type(pool) in (np.ndarray, ArrayTracer) and np.ndim(pool) == 1:  # type: ignore[arg-type]
        return invoke(np.copy, pool)
    return invoke(tuple, pool) if type(pool) is list else pool


@hook
def described(function: Function, /, *args: object, **options: object) -> Thunk:
    """Return a call in the heading of a loop, which gives a `Described` if the loop can use that."""
    if id(function) in _SOURCES and CURRENT.get():
        if function in (itertools.product, itertools.combinations, itertools.permutations):
            args = tuple(map(_taken_now, args))
        return partial(Described, function, args, options)
    thunk, recording = call(function, *map(made, args), **options), CURRENT.get()
    if recording and type(function) is MethodType and _is_plain_table(recording, function.__self__):
        return lambda: tuple(rows) if isinstance(rows := thunk(), Iterator) else rows
    return thunk


def source_of(recording: Recording, value: object) -> Source | None:
    """Return the items of a loop as they are now, unless only iterating can tell them."""
    if type(value) is Described:
        try:
            return _SOURCES[id(value.function)](recording, *value.args, **value.options)
        except TypeError:  # the real call says what is wrong with the arguments
            return None
    if type(value) is range:
        is_exact = abs(value.stop) < 2**53
        return Source(len(value), partial(_stepped, value.start, value.step)) if is_exact else None
    if type(value) is np.ndarray or type(value) is ArrayTracer:
        return (
            Source(len(value), partial(HOOKS.item, value)) if value.ndim and not value.dtype.names else None
        )
    if (type(value) is list or type(value) is tuple) and not _is_growing(recording, value):
        return Source(len(HOOKS.used(value)), partial(HOOKS.item, value))
    if type(value) in _VIEWS:
        view = cast("Collection[object]", HOOKS.used(value))
        return Source(len(view), lambda k: HOOKS.item(tuple(view), k))
    return source_of(recording, tuple(value)) if _is_plain_table(recording, value) else None  # type: ignore[arg-type]


def _is_plain_table(recording: Recording, value: object) -> bool:
    """Tell whether a value is a library's own kind of array, with nothing traced in it. It counts as read."""
    if isinstance(value, np.ndarray) or not all(hasattr(type(value), n) for n in ("__array__", "__len__")):
        return False
    if owner_of_value(value) is not Owner.COMPILED or (found := Search(recording, [value])).tracers:
        return False
    found.note_reads()
    return not found.has_shadow


def _is_growing(recording: Recording, value: object) -> bool:
    return id(value) in recording.flow.growing and recording.flow.growing[id(value)].is_open


def _stepped(start: Count, step: Count, k: Count) -> Count:
    k = k if not is_traced(step) and step == 1 else k * step
    return k if not is_traced(start) and start == 0 else k + start


def _range(recording: Recording, *args: Count) -> Source | None:
    if not any(map(is_traced_integer, args)):
        return source_of(recording, range(*args))
    start, stop, step = (0, *args, 1) if len(args) == 1 else (*args, 1) if len(args) == 2 else args
    if not (is_integer(step) and step and all(is_integer(a) or is_traced_integer(a) for a in (start, stop))):
        return None
    start, stop, step = (cast(int, invoke(int, a)) for a in (start, stop, step))
    span = stop - start if step > 0 else start - stop
    return Source(
        span if abs(step) == 1 else (span + abs(step) - 1) // abs(step), partial(_stepped, start, step)
    )


def _all(recording: Recording, values: Sequence[object]) -> list[Source]:
    sources = [source_of(recording, value) for value in values]
    return [source for source in sources if source] if all(sources) else []


def _zip(recording: Recording, *values: object, strict: bool = False) -> Source | None:
    sources = _all(recording, values)
    lengths = [source.length for source in sources if source.length is not None]
    if not sources or (strict and (any(map(is_traced, lengths)) or lengths != lengths[:1] * len(sources))):
        return None
    shortest = reduce(lambda a, b: cast(int, invoke(min, a, b)), lengths) if lengths else None
    return Source(shortest, lambda k: tuple([source.at(k) for source in sources]))


def _map(recording: Recording, function: object, *values: object) -> Source | None:
    source = _zip(recording, *values) if callable(function) else None
    return source and Source(source.length, lambda k: invoke(function, *cast("Args", source.at(k))))


def _enumerate(recording: Recording, iterable: object, start: Count = 0) -> Source | None:
    source = source_of(recording, iterable) if type(start) is int else None
    return source and Source(source.length, lambda k: (_stepped(start, 1, k), source.at(k)))


def _reversed(recording: Recording, sequence: object) -> Source | None:
    is_sequence = type(sequence) is not Described or sequence.function is range
    source = source_of(recording, sequence) if is_sequence else None
    return source and Source(n := cast(int, source.length), lambda k: source.at(n - 1 - k))


def _count(recording: Recording, start: Count = 0, step: Count = 1) -> Source | None:
    return Source(None, partial(_stepped, start, step)) if type(start) is type(step) is int else None


def _pairwise(recording: Recording, iterable: object) -> Source | None:
    source = source_of(recording, iterable)
    if source is None or type(source.length) is not int or type(iterable) is Described:
        return None

    def at(k: Count) -> object:
        # The first of a pair was read an iteration earlier.
        array = HOOKS.used(iterable)
        holder = array.shared() if type(array) is ArrayTracer else iterable
        if any(
            slot.holder is holder for region in recording.journal.regions for slot, _ in region.saved.values()
        ):
            recording.abandon("changes what it goes through in pairs")
        return source.at(k), source.at(k + 1)

    return Source(max(source.length - 1, 0), at)


def _grid(sources: Sequence[Source]) -> Source | None:
    if not sources or any(type(source.length) is not int for source in sources):
        return None
    shape = cast("list[int]", [source.length for source in sources])
    steps = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return Source(
        math.prod(shape), lambda k: tuple([s.at(k // step % n) for s, step, n in zip(sources, steps, shape)])
    )


def _is_fixed(value: object) -> bool:
    """Tell whether a pool has the items that it had at the call, once `_taken_now` has seen it."""
    is_range = type(value) is Described and value.function is range
    return is_range or type(value) in (range, tuple, np.ndarray, ArrayTracer)


def _product(recording: Recording, *values: object, repeat: int = 1) -> Source | None:
    return _grid(_all(recording, values) * repeat) if all(map(_is_fixed, values)) else None


def _choices(function: Function, recording: Recording, pool: object, r: int) -> Source | None:
    source = source_of(recording, pool) if _is_fixed(pool) else None
    n = source and source.length
    if source is None or type(n) is not int or type(r) is not int or r < 1 or n**r > _MOST_CHOICES:
        return None
    table = np.array(list(cast("Iterator[object]", function(range(n), r))))

    def at(k: Count) -> object:
        return tuple([source.at(cast(int, invoke(int, HOOKS.item(table, (k, j))))) for j in range(r)])

    return Source(len(table), at)


def _ndindex(recording: Recording, *shape: object) -> Source | None:
    sizes = shape[0] if len(shape) == 1 and type(shape[0]) is tuple else shape
    is_plain = all(map(is_integer, sizes))
    return _grid(_all(recording, [range(cast(int, n)) for n in sizes])) if is_plain else None


_SOURCES: dict[int, Callable[..., Source | None]] = {
    id(range): _range,
    id(zip): _zip,
    id(map): _map,
    id(enumerate): _enumerate,
    id(reversed): _reversed,
    id(itertools.count): _count,
    id(itertools.pairwise): _pairwise,
    id(itertools.product): _product,
    id(itertools.combinations): partial(_choices, itertools.combinations),
    id(itertools.permutations): partial(_choices, itertools.permutations),
    id(np.ndindex): _ndindex,
}
