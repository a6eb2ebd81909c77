"""An array whose length only the point at hand can tell, such as the steps of an ODE solver.

Most code reads only the last of them, as in `sol.y[:, -1]`, and that must not tie the recording to their
number. So the tracer starts out with only its two ends. Any other use makes it whole, under a guard.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple, cast

import numpy as np

from .tracer import ArrayTracer


class Elastic(NamedTuple):
    """What a tracer knows of itself until it is made whole. The methods take that tracer."""

    #: The first and the last entry along the `axis`.
    ends: ArrayTracer
    axis: int
    make: Callable[[], ArrayTracer]
    #: For a view, the array that it is of.
    root: ArrayTracer | None = None

    def tracer(self) -> ArrayTracer:
        made = object.__new__(ArrayTracer)
        made.recording, made.elastic = self.ends.recording, self
        return made

    @property
    def active(self) -> bool:
        return self.ends.active

    def complete(self, array: ArrayTracer) -> None:
        whole = self.make()
        whole.shared()
        for name in ArrayTracer.__slots__:
            setattr(array, name, getattr(whole, name))

    def _view(self, array: ArrayTracer, axis: int, take: Callable[[np.ndarray], object]) -> ArrayTracer:
        def of(whole: ArrayTracer) -> ArrayTracer:
            whole.shared()  # which makes it whole
            return cast(ArrayTracer, take(cast(np.ndarray, whole)))

        return Elastic(
            of(self.ends), axis, lambda: of(array), array if self.root is None else self.root
        ).tracer()

    def item(self, array: ArrayTracer, key: object) -> object:
        """Return `array[key]`, or `NotImplemented` if that takes the whole array."""
        entries, ndim = list(key) if type(key) is tuple else [key], self.ends.ndim
        is_basic = all(type(k) in (int, np.int64, slice, type(...)) for k in entries)
        # An array that is whole may have been written to.
        if not (is_basic and array.recording.open and (self.root is None or self.root.elastic)):
            return NotImplemented
        at = entries.index(...) if ... in entries else len(entries)
        entries[at : at + 1] = [slice(None)] * (ndim - len(entries) + (at < len(entries)))
        own = entries[self.axis] if len(entries) == ndim else None
        if type(own) is slice and own.start is own.stop is own.step is None:
            axis = sum(type(k) is slice for k in entries[: self.axis])
            return self._view(array, axis, lambda whole: whole[cast(slice, key)])
        return self.ends[key] if type(own) is not slice and own in (0, -1) else NotImplemented

    def transposed(self, array: ArrayTracer) -> ArrayTracer:
        return self._view(array, self.ends.ndim - 1 - self.axis, np.transpose)

    def rows(self, array: ArrayTracer) -> Iterator[object]:
        return (array[k] for k in range(len(self.ends if self.axis else array)))
