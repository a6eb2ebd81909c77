"""Definitions for functions to which a list or a tuple of traced values is not an array."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from ....trace.dispatch import call_function, implements
from ....trace.hooks.calls import SPECIAL
from ....trace.hooks.compiled import Args, Function, Options, Thunk
from ....trace.hooks.conversion import as_operand
from ....trace.hooks.functions import catalogued
from ....trace.recording import Recording
from ....trace.values import holds_tracers

F = TypeVar("F", bound=Function)


def _route(recording: Recording, function: Function, args: Args, options: Options) -> Thunk:
    given, named = as_operand(recording, (args, options))
    if not holds_tracers((given, named)):
        return catalogued(recording, function, args, options)
    recording.bypassed_dispatch = True
    return partial(call_function, recording, function, given, named)


def takes_sequences(function: Function) -> Callable[[F], F]:
    """Like `implements` with `exact`, but the definition gets lists and tuples as they are."""
    SPECIAL[id(function)] = _route
    return implements(function, exact=True)
