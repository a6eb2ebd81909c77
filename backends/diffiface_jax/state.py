"""Calling JAX so that an interrupt comes through, and leaves the thread's state as it was."""

# mypy: allow-untyped-calls

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import jax

from diffiface._util.cleanup import undoing

T = TypeVar("T")


@functools.cache
def _private_state() -> tuple[list[Any], Any]:
    """Return JAX's thread-local settings and its context of traces, neither of which is public.

    Without them all still works, but Ctrl-C inside one of JAX's context managers may leave it entered.
    """
    members = getattr(sys.modules.get("jax._src.config"), "__dict__", {}).values()
    settings = [m for m in members if hasattr(type(m), "get_local") and hasattr(type(m), "set_local")]
    context = getattr(sys.modules.get("jax._src.core"), "trace_ctx", None)
    return settings, context if hasattr(context, "trace") and hasattr(context, "set_trace") else None


def is_interrupt(error: Exception) -> bool:
    """Of what a callback raised, XLA keeps only the text."""
    return bool(re.search(r"^KeyboardInterrupt\b", str(error), re.MULTILINE))


def guarded(x64: bool, work: Callable[[], T], compiled: bool = False) -> T:
    """JAX's own context managers are written in Python, so Ctrl-C can stop them from restoring.

    Work that is `compiled` enters none of them, and is too quick for all the settings to be saved.
    """
    settings, context = _private_state()
    mode = [jax.enable_x64] if settings and hasattr(jax.enable_x64, "set_local") else []
    saved = [(setting, setting.get_local()) for setting in (mode if compiled else settings)]
    trace = context and context.trace

    def in_mode() -> T:
        if mode:
            jax.enable_x64.set_local(x64)
            return work()
        with jax.enable_x64(x64):
            return work()

    def restore() -> None:
        for setting, value in saved:
            setting.set_local(value)
        if context and context.trace is not trace:
            context.set_trace(trace)

    try:
        return undoing(in_mode, restore)
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if is_interrupt(error):
            raise KeyboardInterrupt from None
        raise
