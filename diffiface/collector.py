"""Keeping Python's cycle collector away from long programs.

Nodes form no cycles, yet each full collection visits them all, which can take a third of the time.
"""

from __future__ import annotations

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

LONG = 10_000  # nodes

_lock = threading.Lock()
_pausing: set[object] = set()


@contextmanager
def paused() -> Iterator[None]:
    """The last thread to leave turns the collector on again, if it was on."""
    own = object()
    try:
        with _lock:
            if _pausing or gc.isenabled():
                _pausing.add(own)
                gc.disable()
        yield
    finally:
        with _lock:
            if own in _pausing:
                _pausing.remove(own)
                if not _pausing:
                    gc.enable()
