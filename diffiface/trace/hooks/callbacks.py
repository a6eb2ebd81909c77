"""Functions that code without hooks calls: a solver's integrand or a thread's work."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from functools import partial
from types import BuiltinFunctionType, FunctionType, MethodType

from ..callers import Owner, owner_of
from ..dispatch import ELEMENTWISE, FUNCTIONS
from ..instrument import HOOKS
from ..recording import Recording
from .compiled import Args, Function, Options, Thunk, compiled
from .operands import Inert, Scan


class Callback(Inert):
    """Stands for a function, and has it followed in whichever thread calls it during the recording."""

    def __init__(self, recording: Recording, function: Function) -> None:
        self.__wrapped__, self._recording = function, weakref.ref(recording)

    def __call__(self, /, *args: object, **options: object) -> object:
        if (recording := self._recording()) is None or not recording.open:
            return self.__wrapped__(*args, **options)
        result = recording.run(lambda: HOOKS.call(self.__wrapped__, *args, **options)())
        return Scan(recording)(result) if recording.shadows else result  # the caller looks no shadow up

    def __getattr__(self, name: str) -> object:
        return HOOKS.attribute(self.__wrapped__, name)

    def __eq__(self, other: object) -> bool:
        return self.__wrapped__ == (other.__wrapped__ if type(other) is Callback else other)

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __reduce__(self) -> tuple[Callable[..., object], Args]:
        return partial, (self.__wrapped__,)  # another process has no part in the recording


def _is_worth_following(value: object) -> bool:
    if type(value) is partial:
        return _is_worth_following(value.func)
    if type(value) is MethodType:
        return _is_worth_following(value.__func__)
    if type(value) is BuiltinFunctionType:
        return value in FUNCTIONS or value in ELEMENTWISE
    return type(value) is FunctionType and owner_of(value.__globals__) in (Owner.USER, Owner.PACKAGE)


def with_callbacks(recording: Recording, function: Function, args: Args, options: Options) -> Thunk:
    """Route a call of code that is not followed, so that the functions which it is given still are."""

    def handed(value: object) -> object:
        return Callback(recording, value) if callable(value) and _is_worth_following(value) else value

    named = {name: handed(value) for name, value in options.items()}
    return compiled(recording, function, tuple(map(handed, args)), named)
