"""Calling JAX so that an interrupt comes through, and leaves the thread's state as it was."""

# mypy: allow-untyped-calls

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TypeVar

import jax
from jax._src import config
from jax._src.core import trace_ctx

from diffiface.cleanup import undoing

T = TypeVar("T")

_SETTINGS = [value for value in vars(config).values() if hasattr(type(value), "set_local")]


def is_interrupt(error: Exception) -> bool:
    """Of what a callback raised, XLA keeps only the text."""
    return bool(re.search(r"^KeyboardInterrupt\b", str(error), re.MULTILINE))


def guarded(x64: bool, work: Callable[[], T], compiled: bool = False) -> T:
    """JAX's own context managers are written in Python, so Ctrl-C can stop them from restoring.

    Work that is `compiled` enters none of them, and is too quick for all the settings to be saved.
    """
    settings = [(setting, setting.get_local()) for setting in ([jax.enable_x64] if compiled else _SETTINGS)]
    trace = trace_ctx.trace

    def in_mode() -> T:
        jax.enable_x64.set_local(x64)
        return work()

    def restore() -> None:
        for setting, value in settings:
            setting.set_local(value)
        if trace_ctx.trace is not trace:
            trace_ctx.set_trace(trace)

    try:
        return undoing(in_mode, restore)
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if is_interrupt(error):
            raise KeyboardInterrupt from None
        raise
