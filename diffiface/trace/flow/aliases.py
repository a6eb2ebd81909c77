"""Keeping track of the arrays and containers that a merged or a carried one may really be.

The merged one is a copy, which is right for as long as neither it nor they are changed in place.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeAlias, cast

import numpy as np

from ..journal import Key
from ..memory import Memory
from ..recording import Recording
from ..shadows import writable
from ..slots import make_twins
from ..tracer import ArrayTracer

#: The memory of a traced array, or a plain array that owns its own.
Owner: TypeAlias = Memory | np.ndarray


def birth_of(recording: Recording, owner: Owner) -> int:
    return owner.birth if isinstance(owner, Memory) else recording.journal.birth(owner)


def memory_of(recording: Recording, array: object) -> Memory:
    """Return the memory of an array that has just been made. A plain one gets a shadow for that."""
    tracer = (
        array if type(array) is ArrayTracer else writable(recording, cast(np.ndarray, array), any_dtype=True)
    )
    return cast(ArrayTracer, tracer).shared()


def link(recording: Recording, array: object, owners: Iterable[Owner], key: Key) -> None:
    """Note that a new array may be any of these."""
    for owner in {id(owner): owner for owner in owners}.values():
        make_twins(recording, memory_of(recording, array), owner, key)


def entangle(recording: Recording, containers: Iterable[object], key: Key) -> None:
    recording.journal.entangled.update({id(container): (container, key) for container in containers})


def freeze(recording: Recording, values: Iterable[object], key: Key) -> None:
    """Note that these arrays and containers are copies, so that a change in place would go astray."""
    for value in values:
        if isinstance(value, np.ndarray):
            memory_of(recording, value).frozen = key
        else:
            entangle(recording, [value], key)
