"""The views of written memory that are read and written as windows: by a start and strides."""

from __future__ import annotations

import numpy as np

from ..ir.core import INT, Node, full
from ..ir.primitives.elementwise import Elementwise, imag, real
from ..ir.primitives.windows import is_distinct
from .memory import Memory, address_of
from .recording import Recording

_SMALL_PART = 4  # of a buffer, up to which reading or writing it by itself beats doing so for the whole


def window_of(
    recording: Recording, memory: Memory, view: np.ndarray, shift: Node | None
) -> tuple[Node, tuple[int, ...]] | None:
    """Return the start and the strides of a view of written memory, if it is to be taken as a window.

    They count the entries of the memory, also for a view of only their real or their imaginary parts.
    """
    if not (shift or (memory.is_buffer and 0 < _SMALL_PART * view.size <= memory.values.size)):
        return None
    size = memory.values.itemsize
    strides = tuple([stride // size for stride in view.strides])
    is_regular = view.itemsize <= size and not any([stride % size for stride in view.strides])
    if not (view.size and is_regular and is_distinct(view.shape, strides) and _is_aligned(memory, view)):
        if shift:
            recording.pin(shift, 0)
        return None
    recording.flow.has_control_flow = True
    start = full((), (address_of(view, lowest=True) - address_of(memory.values)) // size, INT)
    return start + shift if shift else start, strides


def _is_aligned(memory: Memory, view: np.ndarray) -> bool:
    return not (address_of(view) - address_of(memory.values)) % view.itemsize


def part_in(memory: Memory, view: np.ndarray) -> Elementwise | None:
    """Return which part of the entries a window shows, if it is a real view of complex memory."""
    values = memory.values
    if view.dtype == values.dtype:
        return None
    return imag if (address_of(view) - address_of(values)) % values.itemsize else real
