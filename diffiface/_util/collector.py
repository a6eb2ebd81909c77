"""Keeping Python's cycle collector away from long programs.

Nodes form no cycles, yet each full collection visits them all, which can take a third of the time.
"""

from __future__ import annotations

import gc
import threading
from collections.abc import Callable
from typing import TypeVar

from .cleanup import fork_safe_lock, in_forked_child, undoing

T = TypeVar("T")

LONG = 10_000  # nodes

_lock = fork_safe_lock()
#: Who wants the collector off, and in which thread.
_pausing: dict[object, int] = {}


def pause(owner: object) -> None:
    with _lock:
        if _pausing or gc.isenabled():
            _pausing[owner] = threading.get_ident()
            gc.disable()


def resume(owner: object) -> None:
    """The last to leave turns the collector on again, if it was on."""
    if owner in _pausing:
        with _lock:
            if len(_pausing) == 1:
                gc.enable()
            del _pausing[owner]


def paused(work: Callable[[], T]) -> T:
    def without() -> T:
        pause(owner)
        return work()

    owner = object()
    return undoing(without, lambda: resume(owner))


def _forget_other_threads() -> None:
    for owner, thread in list(_pausing.items()):
        if thread != threading.get_ident():
            resume(owner)


in_forked_child(_forget_other_threads)
