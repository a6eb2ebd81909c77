"""The hook for what is printed or formatted, which shows values where the real memory holds NaN."""

from __future__ import annotations

from collections.abc import Callable
from typing import cast

import numpy as np

from ..callers import Owner, owner_of_value
from ..instrument import HOOKS, hook
from ..recording import CURRENT, Recording
from ..shadows import revealing
from ..text import note_text
from .calls import bound, invoke, is_python
from .operands import Search, use
from .operators import SCALARS


class _Shown:
    """An object that has shadowed arrays inside, or that is printed by the user's own code."""

    def __init__(self, recording: Recording, value: object) -> None:
        self._recording, self._value = recording, value

    def _text(self, name: str, plainly: Callable[[], str], *args: object) -> str:
        method = self._recording.accesses.member(type(self._value), name)
        if is_python(method) and owner_of_value(self._value) is Owner.USER:
            return cast(str, invoke(bound(method, self._value), *args))
        note_text(self._recording)
        return revealing(self._recording, plainly)

    def __repr__(self) -> str:
        return self._text("__repr__", lambda: repr(self._value))

    def __str__(self) -> str:
        if type(self._value).__str__ is object.__str__:
            return repr(self)
        return self._text("__str__", lambda: str(self._value))

    def __format__(self, spec: str) -> str:
        if type(self._value).__format__ is object.__format__ and not spec:
            return str(self)
        return self._text("__format__", lambda: format(self._value, spec), spec)

    # For fields such as "{0.mass}" and "{0[1]}"

    def __getattr__(self, name: str) -> object:
        return shown(HOOKS.attribute(self._value, name))

    def __getitem__(self, key: object) -> object:
        return shown(HOOKS.item(self._value, key))


@hook
def shown(value: object) -> object:
    """Return what to print or to format in a value's place."""
    if type(value) in SCALARS or type(value) is str or (recording := CURRENT.get()) is None:
        return value
    if owner_of_value(value) is Owner.USER and not isinstance(value, str | bytes):
        return _Shown(recording, use(recording, value))
    return use(recording, value) if type(value) is np.ndarray else revealed(use(recording, value))


@hook
def revealed(value: object) -> object:
    """Return an object with shadowed arrays inside as one that prints with their values."""
    recording = CURRENT.get()
    if recording and recording.shadows and Search(recording, [value]).has_shadow:
        return _Shown(recording, value)
    return value
