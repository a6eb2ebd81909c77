"""A cache that is bounded both in the number of its entries and in their bytes."""

from __future__ import annotations

import functools
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Recent(Generic[K, V]):
    """Keeps what was used last. It takes no lock, so a finaliser or a forked child can use it too."""

    def __init__(self, count: int, size: int) -> None:
        self.count, self.size = count, size
        self._entries: OrderedDict[K, tuple[V, int]] = OrderedDict()

    def get(self, key: K) -> V | None:
        try:
            self._entries.move_to_end(key)
            return self._entries[key][0]
        except KeyError:
            return None

    def put(self, key: K, value: V, size: int) -> None:
        entries = self._entries
        entries.pop(key, None)
        if size <= self.size:
            entries[key] = value, size
        with suppress(KeyError, RuntimeError):  # another thread is making room
            while len(entries) > self.count or (size and sum([n for _, n in entries.values()]) > self.size):
                entries.popitem(last=False)

    def discarding(self, key: K) -> Callable[[object], object]:
        """Return a callback for a weak reference, which drops an entry."""
        return functools.partial(self._entries.pop, key)

    def clear(self) -> None:
        self._entries.clear()
