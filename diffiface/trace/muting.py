"""Keeping code that a plain call would not run from warning, as NumPy's own Python or the user's may do."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import TypeVar, cast

from .._util.cleanup import isolated, undoing
from .recording import CURRENT

T = TypeVar("T")

_IS_MUTED = ContextVar("muted", default=False)


class _Pattern:
    """Stands for the pattern of a filter. It matches by the context, so other threads are not affected."""

    def __init__(self, applies: Callable[[], bool]) -> None:
        self.match = lambda message: applies()


def _is_in_untaken_arm() -> bool:
    return (recording := CURRENT.get()) is not None and not recording.journal.is_taken


_IN_UNTAKEN_ARMS = "ignore", _Pattern(_is_in_untaken_arm), Warning, None, 0


def _remove(entry: object) -> None:
    with suppress(ValueError):
        cast("list[object]", warnings.filters).remove(entry)


def mute() -> None:
    if warnings.filters[:1] != [_IN_UNTAKEN_ARMS]:  # type: ignore[comparison-overlap]
        unmute()
        cast("list[object]", warnings.filters).insert(0, _IN_UNTAKEN_ARMS)


def unmute() -> None:
    _remove(_IN_UNTAKEN_ARMS)


@isolated
def muted(work: Callable[[], T]) -> T:
    """Do something without any of its warnings."""
    entry = "ignore", _Pattern(_IS_MUTED.get), Warning, None, 0

    def filtered() -> T:
        _IS_MUTED.set(True)
        cast("list[object]", warnings.filters).insert(0, entry)
        return work()

    return undoing(filtered, lambda: _remove(entry))
