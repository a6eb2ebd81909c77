"""The hooks for branches within an expression, and for comprehensions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from types import CellType
from typing import TypeAlias, cast

from ..hooks.calls import invoke
from ..hooks.operands import ATOMS
from ..instrument import HOOKS, hook
from ..journal import Key
from ..recording import CURRENT, Recording
from ..slots import Cell
from ..tracer import Tracer
from . import reductions
from .fork import Fork, decided
from .sources import SHORTEST, source_of

Operand: TypeAlias = Callable[[], object]


def _merged(test: Tracer, first: Operand, second: Operand, origin: Operand) -> object:
    recording, result = test.recording, Cell(CellType(None))
    fork = Fork(recording, test, origin.__code__)
    fork.variables, fork.names, fork.birth = [result], {result.identity: "its value"}, recording.journal.clock
    fork.start()
    for operand, step in (first, fork.switch), (second, fork.join):
        try:
            if fork.go:
                result.store(operand())
        except BaseException as error:
            if fork.fails(error):
                raise
        step()
    return result.get()


@hook
def choice(test: bool | Tracer, first: Operand, second: Operand) -> Operand:
    """Return what gives `first() if test else second()`."""
    if type(test) is Tracer:
        return functools.partial(_merged, test, first, second, first)
    return first if test else second


def _known(value: object, truth: bool) -> Operand:
    """Return what gives a value whose truth is known, which for a flag is all there is to know."""
    if type(value) is Tracer and value.dtype.kind == "b" and not value.recording.looseness(value):
        value = type(value.value)(truth)
    return lambda: value


@hook
def both(value: object, rest: Operand) -> Operand:
    """Return what gives `value and rest()`."""
    if type(test := decided(value)) is Tracer:
        return functools.partial(_merged, test, rest, _known(value, False), rest)
    return rest if test else lambda: value


@hook
def either(value: object, rest: Operand) -> Operand:
    if type(test := decided(value)) is Tracer:
        return functools.partial(_merged, test, _known(value, True), rest, rest)
    return (lambda: value) if test else rest


@hook
def chained(names: Sequence[str], a: object, b: object, *rest: Operand) -> object:
    """Return a chain of comparisons, such as `a < b <= rest[0]()`."""
    found = getattr(HOOKS, names[0])(a, b)
    if not rest:
        return found

    def following() -> object:
        return chained(names[1:], b, rest[0](), *rest[1:])

    if type(test := decided(found)) is Tracer:
        return _merged(test, following, _known(found, False), rest[0])
    return following() if test else found


Folding: TypeAlias = Callable[[object, object, object], object]


@hook
def listed(comprehension: Folding, source: object) -> list[object]:
    return cast("list[object]", comprehension(source, reductions.appended, HOOKS.made([])))


@hook
def takes_all(function: object, stop: bool | None) -> bool:
    """Tell whether a function is the one that its name suggests, so that it need not get a real generator."""
    return any(function is known for known in (reductions.EAGER if stop is None else [any if stop else all]))


def _folding_numbers(recording: Recording, key: Key, step: Callable[..., object]) -> Callable[..., object]:
    """Return a step for a list that would be read only once it is complete, when its items may differ."""

    def checked(state: object, item: object) -> object:
        if type(item) not in ATOMS and type(item) is not Tracer:
            recording.restart(key, "makes a list of arrays or other objects")
        return invoke(step, state, item)

    return checked


@hook
def reduced(
    function: object,
    has_filter: bool,
    may_change: bool,
    stop: bool | None,
    comprehension: Folding,
    source: object,
) -> object:
    """Return `function([... for ... in source])`. It is folded if the list would be long or vary."""
    if stop is not None:
        return comprehension(source, None, not stop)
    fold, recording = reductions.FOLDS.get(id(function)), CURRENT.get()
    if fold and recording and not has_filter:
        length = found.length if (found := source_of(recording, source)) else 0
        fold = fold if type(length) is not int or length >= SHORTEST else None
    if not (fold and recording) or (key := recording.key("fold")) in recording.flow.avoided:
        return invoke(function, listed(comprehension, source))
    step = _folding_numbers(recording, key, fold.step) if may_change and function is not len else fold.step
    return invoke(fold.finish, comprehension(source, step, fold.start))
