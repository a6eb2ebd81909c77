"""Buffers that no call of NumPy's made, such as `r = -DATA`.

An operator on plain arrays cannot be intercepted. So a function that was seen to write a traced value into
a plain array is followed line by line, and an array that only one of its variables holds becomes a tracer.
Nobody else can see that array, so nobody can miss a write.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import numpy as np

from .._util.cleanup import undoing
from .callers import Owner, namespace_of, owner_of
from .recording import CURRENT, Recording
from .stand_ins import as_buffer

_MOST_ITEMS = 20  # searched in one container


def _references(holder: Any, key: Any) -> int:
    return sys.getrefcount(holder[key])


def _references_of_a_local() -> int:
    """Where nothing else holds the value. It depends on the version of Python."""
    _alone: list[Any] = []
    return _references(sys._getframe().f_locals, "_alone")


_IN_VARIABLE, _IN_CONTAINER = _references_of_a_local(), _references([[]], 0)


def _owns_memory(array: Any) -> bool:
    """Itself, or through a base that has no other view."""
    if array.base is None:
        return bool(array.flags.owndata)
    private = type(array.base) is np.ndarray and array.base.flags.owndata
    return private and sys.getrefcount(array.base) == _IN_CONTAINER


def _rebind(recording: Recording, holder: Any, key: Any, alone: int) -> None:
    kind = type(holder[key])
    if _references(holder, key) != alone:
        return
    value = holder[key]
    if owner_of(namespace_of(sys.modules.get(kind.__module__))) in (Owner.USER, Owner.PACKAGE):
        value, kind = namespace_of(value), dict
    if kind is np.ndarray:
        if value.ndim and _owns_memory(value):
            holder[key] = as_buffer(recording, value, ())
    elif kind in (dict, list) and len(value) <= _MOST_ITEMS:
        for inner in list(value) if kind is dict else range(len(value)):
            _rebind(recording, value, inner, _IN_CONTAINER)


def rebinding(recording: Recording, call: Callable[[], Any]) -> Any:
    """Python's trace function belongs to one thread. A debugger's is put back afterwards."""
    codes = {code for _, code in recording.reach.covered if code.co_flags & inspect.CO_OPTIMIZED}

    def on_line(frame: FrameType, event: str, _: Any) -> Any:
        if event == "line" and recording.open and CURRENT.get() is recording:
            variables = frame.f_locals
            for name in {*frame.f_code.co_varnames, *frame.f_code.co_cellvars}.intersection(variables):
                _rebind(recording, variables, name, _IN_VARIABLE)
        return on_line

    def on_call(frame: FrameType, event: str, _: Any) -> Any:
        followed = frame.f_code in codes and owner_of(frame.f_globals) is not Owner.COMPILED
        return on_line if followed else None

    def followed_call() -> Any:
        sys.settrace(on_call)
        return call()

    before = sys.gettrace()
    return undoing(followed_call, lambda: sys.settrace(before))
