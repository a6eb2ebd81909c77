"""Putting shared state back, whenever Ctrl-C or a fork comes.

Python raises `KeyboardInterrupt` on entering any function and on leaving a built-in one. So a context manager
that is written in Python, such as `np.errstate`, can be stopped just before it has undone its work.
"""

from __future__ import annotations

import os
import signal
import sys
import threading
from collections.abc import Callable
from contextvars import copy_context
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

#: The module behind `signal`, which takes ten times as long to make enums of the same answers.
_signal = sys.modules.get("_signal") or signal


def undoing(work: Callable[[], T], undo: Callable[[], object]) -> T:
    """`undo` must be harmless however little of the work was done, and when it is called twice."""
    try:
        return work()
    finally:
        try:
            undo()
        except BaseException:
            undo()
            raise


def interruptible(work: Callable[[], T]) -> T:
    """Raises an interrupt again that was lost.

    NumPy clears whatever `__index__` or `__float__` raises, and Python what a finaliser or a callback of the
    collector does. JAX has such a callback.
    """
    before = _signal.getsignal(_signal.SIGINT)
    if not callable(before) or not on_main_thread():
        return work()
    raised: list[BaseException] = []

    def handler(*args: Any) -> None:
        try:
            before(*args)
        except BaseException as interrupt:
            raised.append(interrupt)
            raise

    def watched() -> T:
        _signal.signal(_signal.SIGINT, handler)
        return work()

    def restore() -> None:
        if _signal.getsignal(_signal.SIGINT) is handler:
            _signal.signal(_signal.SIGINT, before)
        if raised:
            raise raised.pop() from None

    return undoing(watched, restore)


def on_main_thread() -> bool:
    """The only one on which Python handles signals."""
    return threading.get_ident() == threading.main_thread().ident


def isolated(function: Callable[P, T]) -> Callable[P, T]:
    """With a copy of the context variables, NumPy's error state among them, so that none needs resetting."""
    return lambda *args, **options: copy_context().run(function, *args, **options)


def in_forked_child(action: Callable[[], object]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=action)


def fork_safe_lock() -> Any:
    """A fork waits for it, so the child finds it free, and nothing half done."""
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock
