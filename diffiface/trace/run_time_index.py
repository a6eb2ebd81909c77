"""Keys that hold traced integers, as the counter of a loop is. What they pick is a window of the array."""

from __future__ import annotations

import operator
from typing import NamedTuple, cast

import numpy as np

from ..ir.core import INT, Node, constant, full
from ..ir.primitives import elementwise as e
from ..ir.primitives.reductions import all_
from ..ir.ranges import Affine
from .python_numbers import require_one_answer
from .recording import Recording
from .slots import is_integer
from .tracer import ArrayTracer, Tracer
from .values import holds_tracers, is_traced, lift

_ALWAYS_FOLLOWED = 256  # entries


def is_traced_integer(value: object) -> bool:
    return type(value) is Tracer and value.dtype.kind in "iu" and value.node.prim is not constant


def has_traced_slice(key: object) -> bool:
    return any(
        type(entry) is slice and holds_tracers(entry) for entry in (key if type(key) is tuple else [key])
    )


def plain_slice(entry: slice) -> slice:
    """Return a slice with plain bounds. Each that was traced gets a guard."""
    parts = entry.start, entry.stop, entry.step
    return slice(*[operator.index(part) if is_traced(part) else part for part in parts])


def is_worth_following(recording: Recording, size: int) -> bool:
    """Tell whether to follow a traced index into an array, which while recording costs as much as a copy."""
    if size <= _ALWAYS_FOLLOWED or not recording.journal.is_real:
        return True
    recording.flow.copies_left -= size
    return recording.flow.copies_left > 0 and recording.follows_flow


def _within(recording: Recording, node: Node, low: int, high: int) -> Node:
    """Guard that integers lie between two limits, unless they must, and keep them there in any case."""
    least, most = recording.ranges.of(node)
    if least < low or most > high:
        sides = [node >= low] * (least < low) + [node <= high] * (most > high)
        recording.guard(all_(sides[0] & sides[-1]))
        if not node.shape or recording.journal.regions:
            node = e.minimum(node, high) if most > high else node
            node = e.maximum(node, low) if least < low else node
    return node


def position_of(recording: Recording, index: Tracer, length: int) -> Node:
    """Return traced indices as int64, counted from the front."""
    require_one_answer(recording, index, lambda kind: kind in (bool, np.bool_))
    node = _within(recording, e.cast(lift(recording, index).node, INT), -length, length - 1)
    return node if recording.ranges.of(node)[0] >= 0 else e.where(node < 0, node + length, node)


class Located(NamedTuple):
    """A key of plain integers and slices, and for some axes how much further on the traced key lies."""

    key: tuple[object, ...]
    moves: dict[int, Node]

    def shift(self, strides: tuple[int, ...], so_far: Node | None = None) -> Node:
        """Return how much further on that is in an array whose strides count entries."""
        terms = [move * strides[axis] if strides[axis] != 1 else move for axis, move in self.moves.items()]
        return sum(terms[1:], so_far + terms[0] if so_far else terms[0])


def _moving_slice(recording: Recording, entry: slice, length: int) -> tuple[slice, Node] | None:
    """For a slice of constant length, such as `t - 3 : t`: where it is now, and the node of its start."""
    if entry.start is None or entry.stop is None or is_traced(entry.step) or (entry.step or 1) < 1:
        return None
    start, stop = (lift(recording, bound) for bound in (entry.start, entry.stop))
    if start.dtype.kind not in "iu" or stop.dtype.kind not in "iu":
        return None
    node = e.cast(start.node, INT)
    difference, first = Affine.of(e.cast(stop.node, INT) - node), int(start.value)
    if difference.without(None) or not 0 < (size := difference[None]) <= length:
        return None
    if not 0 <= first <= length - size:
        if recording.journal.is_taken:
            return None
        first = 0
    return slice(first, first + size, entry.step), _within(recording, node, 0, length - size)


def located(recording: Recording, shape: tuple[int, ...], key: object) -> Located | None:
    """Take a key apart, if it holds only integers and slices of constant length, and some are traced."""
    entries = [
        entry.value if type(entry) is Tracer and entry.node.prim is constant else entry
        for entry in (key if type(key) is tuple else [key])
    ]
    axes = [k for k, entry in enumerate(entries) if entry is not None and entry is not ...]
    gaps = [k for k, entry in enumerate(entries) if entry is ...]
    are_basic = all(
        type(entries[k]) is slice or is_integer(entries[k]) or is_traced_integer(entries[k]) for k in axes
    )
    if not are_basic or len(axes) > len(shape) or len(gaps) > 1 or 0 in shape:
        return None
    moves = {}
    for axis, k in enumerate(axes):
        axis += len(shape) - len(axes) if gaps and k > gaps[0] else 0
        entry, length = entries[k], shape[axis]
        if is_traced_integer(entry):
            now = int(cast(Tracer, entry).value)
            if not -length <= now < length and recording.journal.is_taken:
                return None  # NumPy raises
            entries[k] = now = now % length
            moves[axis] = position_of(recording, cast(Tracer, entry), length) - full((), now, INT)
        elif type(entry) is slice and any(map(is_traced, (entry.start, entry.stop, entry.step))):
            if found := any(map(is_traced_integer, (entry.start, entry.stop))) and _moving_slice(
                recording, entry, length
            ):
                entries[k], moves[axis] = found[0], found[1] - full((), found[0].start, INT)
            else:
                entries[k] = plain_slice(entry)
    recording.flow.has_control_flow |= bool(moves)
    return Located(tuple(entries), moves) if moves else None


def strides_of(array: ArrayTracer) -> tuple[int, ...] | None:
    """Return the strides of an array in entries of its memory, unless it steps between their two parts."""
    size = array.shared().itemsize
    steps = [divmod(stride, size) for stride in array.value.strides]
    return None if any([rest for _, rest in steps]) else tuple([step for step, _ in steps])
