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
    """Run `work` and then `undo`, even if Ctrl-C interrupts either.

    `undo` must be harmless however little of the work was done, and when it is called twice.
    """
    try:
        return work()
    finally:
        try:
            undo()
        except BaseException:
            undo()
            raise


def interruptible(work: Callable[[], T]) -> T:
    """Run `work`, and raise any `KeyboardInterrupt` that was swallowed on the way.

    NumPy clears whatever `__index__` or `__float__` raises. Python ignores what is raised in a finaliser or
    in a callback of the garbage collector, and JAX has such a callback.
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
    """Tell whether this is the main thread, the only one on which Python handles signals."""
    return threading.get_ident() == threading.main_thread().ident


def isolated(function: Callable[P, T]) -> Callable[P, T]:
    """Make a function run in a copy of the context variables, so that it need not reset any.

    NumPy's error state is one of them.
    """
    return lambda *args, **options: copy_context().run(function, *args, **options)


def in_forked_child(action: Callable[[], object]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=action)


def fork_safe_lock() -> Any:
    """Return a lock that a fork waits for, so that the child finds it free and nothing half done."""
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock
