"""Calling JAX so that an interrupt comes through, and leaves the thread's state as it was."""

# mypy: allow-untyped-calls

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TypeVar

import jax
from jax._src.core import trace_ctx

from diffiface.record.cleanup import undoing

T = TypeVar("T")


def is_interrupt(error: Exception) -> bool:
    """Of what a callback raised, XLA keeps only the text."""
    return bool(re.search(r"^KeyboardInterrupt\b", str(error), re.MULTILINE))


def guarded(x64: bool, work: Callable[[], T]) -> T:
    """JAX's own context managers are written in Python, so Ctrl-C can stop them from restoring."""
    mode, trace = jax.enable_x64.get_local(), trace_ctx.trace

    def in_mode() -> T:
        jax.enable_x64.set_local(x64)
        return work()

    def restore() -> None:
        jax.enable_x64.set_local(mode)
        if trace_ctx.trace is not trace:
            trace_ctx.set_trace(trace)

    try:
        return undoing(in_mode, restore)
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if is_interrupt(error):
            raise KeyboardInterrupt from None
        raise
