"""The memory that an array and its views share, and what has been written into it.

Nodes are immutable, so a write changes no node. It notes, entry by entry, where the number now there came
from. A later read makes a node of just the entries that it needs, so filling a buffer in a loop takes linear
time. The notes are an array laid out like the values, and NumPy itself applies each view and each key to
both: aliasing, broadcasting and "the last write wins" are NumPy's own.

The two parts of a complex entry have a note each, since a real view may write into one of them.
"""

from __future__ import annotations

import bisect
import itertools
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.lib.array_utils import byte_bounds

from ..ir.core import INT, Node, Site, as_packed, constant, full
from ..ir.primitives import elementwise as e
from ..ir.primitives.picking import pick
from ..ir.primitives.structure import concat, reshape, slice_

Array: TypeAlias = np.ndarray[Any, Any]

#: The origin of an entry that depends on nothing, so that its value says all. Lower ones are constants too:
#: they number the entries that a plain array held before it got a shadow.
_CONSTANT = -1
_MOST_BANDS = 5
#: The origins of a complex entry.
_PAIR = np.dtype([("real", INT), ("imag", INT)])


def address_of(array: Array, lowest: bool = False) -> int:
    """Return the address of an array's first entry, or of the one that lies lowest in memory."""
    return byte_bounds(array)[0] if lowest else int(array.__array_interface__["data"][0])


def as_floats(array: Array) -> Array:
    """Return a complex array as a real view with its two parts along a last axis, and any other as it is."""
    return as_packed(array) if array.dtype.kind == "c" else array


#: Picks entries of an array, or all of them.
Mask: TypeAlias = "np.ndarray | bool"


#: Names the branch or the loop that is the cause of something.
Cause: TypeAlias = tuple[str, str, int]


class Shadow(NamedTuple):
    """What stands in for the memory of a plain array. `shadows.py` makes and finds these."""

    root: weakref.ref[Array]
    #: The lowest address of the real memory.
    start: int
    #: The `ArrayTracer` of all that memory.
    whole: Any
    #: `True`, or for an array of records the mask of the entries that are floats.
    fields: Mask


class Memory:
    """The values of an array and its views, with the origin of each."""

    def __init__(self, node: Node, value: Array, active: bool, birth: int = 0) -> None:
        #: When it was made, by the clock of the journal.
        self.birth, self.itemsize = birth, value.itemsize
        #: Counts the writes.
        self.version = 0
        #: The memories that it may be one and the same as, since a branch or a loop has chosen between
        #: them. A write makes those `stale`, and a read of one that is stale has that choice guarded instead.
        self.twins: list[tuple[weakref.ref[Memory], Cause]] = []
        self.stale: Cause | None = None
        #: The same for memory that may not even be written to.
        self.frozen: Cause | None = None
        #: The cause for which it stands for an array with another layout, whose views would be other ones.
        self.relaid: Cause | None = None
        #: The node for all of it while it still held what the plain array did, if that has been replaced, and
        #: whether x or args decide which entries have been stored into since. `inherited.py` uses these.
        self.old: Node | None = None
        self.varies = False
        self.find_kept: Callable[[], Array] | None = None
        #: The plain array of which it is a copy, made to take a row of that at a traced index.
        self.original: weakref.ref[Array] | None = None
        #: Whether a loop carries it, so that small parts of it are read and written as windows.
        self.is_buffer = False
        #: The shape of the node that stands for all of it.
        self.shape: tuple[int, ...] = value.shape if value.flags.c_contiguous else (-1,)
        self._whole: tuple[int, Node, bool] | None = None
        #: Copies that were handed over plain in place of this memory, and which a write does not reach.
        self.lent: list[weakref.ref[Array]] = []
        #: The real array whose shadow this is, if any.
        self.root: weakref.ref[Array] | None = None
        #: For a plain array: where it first took a traced value, and which of its old entries have been read.
        self.shadowed_at: Site | None = None
        self._was_read: Array | None = None
        self._first = node, value, active
        # The entries of all that was written are numbered through. A piece starts at its number in `_starts`.
        self._pieces: list[tuple[Node, bool]] = []
        self._starts = [0]

    @classmethod
    def of_plain(cls, array: Array, site: Site | None) -> Memory:
        """Make the memory for a plain array that is to take traced values, without keeping the array."""
        memory = cls(full((), 0, array.dtype), array, False)
        memory.unfreeze()
        memory._first = memory._first[0], memory.values, False
        memory.origins[:] = np.arange(_CONSTANT - 1, _CONSTANT - 1 - memory.origins.size, -1)
        memory.version, memory.shadowed_at, memory._was_read = 1, site, np.zeros(memory.origins.size, bool)
        return memory

    def fate_of_entries(self, view: Array) -> list[Array]:
        """Return masks over a real view of the values: traced now, and read before any write."""
        was_read = np.zeros(self.origins.size, bool) if self._was_read is None else self._was_read
        masks = (self.origins >= 0) & ~(self.find_kept() if self.find_kept else np.False_), was_read
        offset, strides = address_of(view) - self._new, [stride // view.itemsize for stride in view.strides]
        return [np.ndarray(view.shape, bool, mask, offset // view.itemsize, strides) for mask in masks]

    def is_as_it_came(self, origins: Array) -> bool:
        """Tell whether some entries still hold what the plain array held before it got its shadow."""
        return bool(np.any(np.ravel(origins).view(INT) < _CONSTANT))

    def is_borrowed(self) -> bool:
        """Tell whether anyone still holds a copy that was lent, or a view of one."""
        held, self.lent = any(copy() is not None for copy in self.lent), []
        return held

    def whole(self) -> tuple[Node, bool]:
        """Return the node for all the memory, once it has been written to, and whether it is active."""
        if not self._whole or self._whole[0] != self.version:
            self._whole = self.version, *self.read(*self.entries())
        return self._whole[1:]

    def entries(self) -> tuple[Array, Array]:
        """Return all the values and their origins, in the shape of the node that stands for them."""
        origins = self.origins.view(_PAIR) if self.values.dtype.kind == "c" else self.origins
        return self.values.reshape(self.shape), origins.reshape(self.shape)

    def replace(self, node: Node, active: bool) -> None:
        """Say what all the memory holds now. The values are for the caller to write."""
        if self.old is None and self.is_as_it_came(self.origins):
            self.old = self.whole()[0]
        self.entries()[1].ravel()[:] = np.ravel(self.origins_of(node, active, as_piece=True))
        self.version += 1
        self._whole = self.version, node, active

    def origins_of(self, node: Node, active: bool, as_piece: bool = False) -> Any:
        """The numbers for the entries of a node that is about to be written."""
        if node.prim is constant and not as_piece:
            return _CONSTANT
        if node.dtype.kind == "c":
            pairs = np.empty(node.shape, _PAIR)
            for part in e.real, e.imag:
                pairs[part.name] = self.origins_of(part(node), active, as_piece)
            return pairs
        start = self._starts[-1]
        self._pieces.append((node, active))
        self._starts.append(start + node.size)
        return np.arange(start, start + node.size).reshape(node.shape) if node.shape else start

    def unfreeze(self) -> None:
        """Before the first write: move to a copy, since earlier nodes and the caller keep the old values."""
        node, first, active = self._first
        low, high = byte_bounds(first)
        self.values = np.zeros((high - low) // first.itemsize, first.dtype)
        self.origins = np.full(self.values.nbytes // first.real.itemsize, _CONSTANT, INT)
        self._old, self._new = low, address_of(self.values)
        values, origins = self.locate(first.view(), writable=True)
        values[...], origins[...] = first, self.origins_of(node, active)

    def locate(self, view: Array, writable: bool = False, start: int = 0) -> tuple[Array, Array]:
        """Return the same view of the new values, and of their origins.

        `view` lies in the old values, in the new ones, or in real memory that begins at `start`.
        """
        offset = address_of(view) - (start or self._new)
        if not (start or 0 <= offset < self.values.nbytes):
            offset += self._new - self._old
        dtype, size = _PAIR if view.dtype.kind == "c" else INT, view.real.itemsize
        if not view.size:
            return view.copy(), np.empty(view.shape, dtype)
        values = np.ndarray(view.shape, view.dtype, self.values, offset, view.strides)
        values.flags.writeable = writable or view.flags.writeable
        strides = [stride // size * 8 for stride in view.strides]
        return values, np.ndarray(view.shape, dtype, self.origins, offset // size * 8, strides)

    def read(self, values: Any, origins: Any) -> tuple[Node, bool]:
        """A node for some entries, and whether it carries a derivative."""
        if origins.dtype.names:
            (a, one), (b, other) = (self.read(getattr(values, k), origins[k]) for k in ("real", "imag"))
            is_constant = a.prim is b.prim is constant
            return constant(np.array(values)) if is_constant else e.complex_(a, b), one or other
        low, high = (origins.min(), origins.max()) if origins.shape and origins.size else (origins,) * 2
        if origins.size and self._was_read is not None and low < _CONSTANT:
            self._was_read[_CONSTANT - 1 - np.extract(origins < _CONSTANT, origins)] = True
        if not origins.size or high <= _CONSTANT:
            return constant(np.array(values)), False
        k = bisect.bisect_right(self._starts, high) - 1
        if low < self._starts[k]:
            return self._read_mixed(values, origins)
        (node, active), places = self._pieces[k], origins - self._starts[k]
        if origins.shape:
            return pick(node, places), active
        key = tuple(map(int, np.unravel_index(places, node.shape))) if node.ndim > 1 else (int(places),)
        return slice_(node, key) if node.shape else node, active

    def _read_mixed(self, values: Array, origins: Array) -> tuple[Node, bool]:
        first = bisect.bisect_right(self._starts, origins.min(initial=origins.max(), where=origins >= 0)) - 1
        starts = np.array(self._starts[first : bisect.bisect_right(self._starts, origins.max())])
        which = np.searchsorted(starts, origins, "right") - 1
        for axis, n in enumerate(origins.shape):
            lines = np.moveaxis(which, axis, 0).reshape(n, -1)
            edges = [0, *(np.flatnonzero((lines[1:] != lines[:-1]).any(1)) + 1).tolist(), n]
            if 1 < len(edges) - 1 <= _MOST_BANDS:  # such as an interior between its boundaries
                keys = [(*[slice(None)] * axis, slice(*pair)) for pair in itertools.pairwise(edges)]
                nodes, actives = zip(*[self.read(values[key], origins[key]) for key in keys])
                return concat(nodes, axis), any(actives)

        # Otherwise the entries are joined piece by piece, and then put in their order.
        order = np.lexsort((origins.ravel(), which.ravel()))
        used, counts = np.unique(which, return_counts=True)
        parts, active, done = [], False, 0
        for k, count in zip(used.tolist(), counts.tolist()):
            places, done = order[done : done + count], done + count
            if k < 0:
                parts.append(constant(values.flat[places]))
                continue
            node, carries = self._pieces[first + k]
            single = count == node.size == 1
            parts.append(reshape(node, (1,)) if single else pick(node, origins.flat[places] - starts[k]))
            active = active or carries
        return pick(concat(parts), np.argsort(order).reshape(origins.shape)), active
