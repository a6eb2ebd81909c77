"""Keeping an arm that the plain call would not take from warning, as NumPy's own Python may do."""

from __future__ import annotations

import warnings
from contextlib import suppress
from typing import cast

from .recording import CURRENT


class _InUntakenArm:
    """Stands for the pattern of a filter. It matches by the context, so other threads are not affected."""

    def match(self, message: str) -> bool:
        return (recording := CURRENT.get()) is not None and not recording.journal.is_taken


_FILTER = "ignore", _InUntakenArm(), Warning, None, 0


def mute() -> None:
    if warnings.filters[:1] != [_FILTER]:  # type: ignore[comparison-overlap]
        unmute()
        cast("list[object]", warnings.filters).insert(0, _FILTER)


def unmute() -> None:
    with suppress(ValueError):
        cast("list[object]", warnings.filters).remove(_FILTER)
