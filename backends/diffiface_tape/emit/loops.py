"""Choosing a kernel's loops: which runs along the vector lanes, their order, and how far each is unrolled.

All shapes are static, so each loop is cut where a box begins or ends. Within a piece every condition and
every mask is then a constant.
"""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, field
from typing import NamedTuple

from ..host import Target
from ..kernels import Buffer, Expr, Kernel, Store, View
from .scalar_ops import LIBM, cost_of

_IN_CACHE = 2**18  # bytes that a loop may stride over and still find them in the cache next time


class Piece(NamedTuple):
    """`turns` turns of a loop from `start`, each with `copies` copies of the body, `width` apart."""

    start: int
    turns: int
    copies: int
    width: int

    @property
    def step(self) -> int:
        return self.copies * self.width

    @property
    def stop(self) -> int:
        return self.start + self.turns * self.step


@dataclass
class Nest:
    extents: list[int]
    order: list[int]  # outermost first, without loops of one turn
    axis: int | None  # along the lanes
    lanes: int
    pieces: dict[int, list[Piece]]
    #: The bounds of the loops for each store, which may be less than `extents`.
    bounds: dict[Store, list[int]]
    #: Roughly how long the kernel runs.
    cycles: float
    #: For a kernel that threads share: the loop that is cut, into how many chunks, and the buffers of which
    #: each chunk has a part to itself, with the size of that part.
    split: int | None = None
    chunks: int = 1
    partials: dict[Buffer, int] = field(default_factory=dict)
    #: Whether its one loop gets the end of its longest piece at run time, so that other lengths can share it.
    stretches: bool = False
    #: For a kernel whose chunks are tiles: their rows, and its views of the buffers that hold just one tile.
    tile: int = 0
    views: dict[View, View] = field(default_factory=dict)

    def longest(self, axis: int) -> Piece:
        return max(self.pieces[axis], key=lambda piece: piece.turns)

    def level(self, store: Store) -> int:
        """How many loops lie outside the innermost run of those that the store reduces."""
        level = len(self.order)
        while level and self.order[level - 1] in store.reduced:
            level -= 1
        return level

    def revisits(self, store: Store) -> bool:
        """Whether the store comes back to entries that it has written, and so must start from a filling."""
        outer = [k for k in self.order[: self.level(store)] if k in store.reduced]
        is_in_tiles = self.tile > 0 and self.split in store.reduced
        return is_in_tiles or any(sum(piece.turns for piece in self.pieces[k]) > 1 for k in outer)


def _pieces(extent: int, edges: set[int], copies: int, width: int) -> list[Piece]:
    rounded = {
        r(edge / width) * width
        for edge in (*edges, extent)
        for r in (math.floor, math.ceil)
        if 0 < edge <= extent
    }
    pieces = []
    for start, stop in itertools.pairwise(sorted({0, *rounded})):
        turns, rest = divmod((stop - start) // width, copies)
        pieces += [Piece(start, turns, copies, width)] * (turns > 0)
        pieces += [Piece(stop - rest * width, 1, rest, width)] * (rest > 0)
    # Neighbours of one turn each need no loop, so they can be one unrolled piece.
    merged = pieces[:1]
    for piece in pieces[1:]:
        last = merged[-1]
        if last.turns == piece.turns == 1 and last.copies + piece.copies <= copies:
            merged[-1] = last._replace(copies=last.copies + piece.copies)
        else:
            merged.append(piece)
    return merged


class _Chooser:
    def __init__(self, kernel: Kernel, target: Target, tiled: tuple[int, int] | None) -> None:
        self.kernel, self.target, self.tiled = kernel, target, tiled
        self.exprs: list[Expr] = kernel.expressions()
        self.loads = [view for expr in self.exprs if (view := expr.view)]
        self.views = self.loads + [store.target for store in kernel.stores]
        self.work = sum(cost_of(expr.op) for expr in self.exprs if expr.op != "constant")
        self.extents = list(kernel.shape)
        self.bounds = {store: list(store.extent) for store in kernel.stores}
        self.edges: list[set[int]] = [
            {b[k] for b in self.bounds.values()} - {n} for k, n in enumerate(kernel.shape)
        ]
        for expr in self.exprs:
            for axis, start, stop in expr.data if expr.op == "inside" else ():
                self.edges[axis] |= {edge for edge in (start, stop) if 0 < edge < kernel.shape[axis]}
        self.boxed = {axis for expr in self.exprs if expr.op == "inside" for axis, _, _ in expr.data}
        self.running = kernel.stores[0].running
        if tiled:  # which is one tile to the choices, and no loop to merge
            self.extents[tiled[0]] = tiled[1]
            self.boxed.add(tiled[0])
        self._merge_axes()
        self.axes = [k for k, n in enumerate(self.extents) if n > 1]

    def _merge_axes(self) -> None:
        """Two loops become one where every array is contiguous across them."""
        free = [k for k, n in enumerate(self.extents) if n > 1 and not self.edges[k] and k not in self.boxed]
        for inner, outer in itertools.permutations([k for k in free[::-1] if k != self.running], 2):
            n = self.extents[inner]
            if min(n, self.extents[outer]) > 1 and all(
                v.strides[outer] == n * v.strides[inner] for v in self.views
            ):
                for extents in (self.extents, *self.bounds.values()):
                    extents[inner], extents[outer] = n * extents[outer], 1

    def _lanes(self, axis: int) -> int:
        sizes = [expr.dtype.itemsize for expr in self.exprs if expr.dtype.kind == "f"]
        return min(
            self.target.vector_bytes // min(sizes, default=8), 1 << (self.extents[axis] - 1).bit_length()
        )

    def _body(self, axis: int | None) -> int:
        """The work of one copy of the body. Entries that lie apart are loaded one by one."""
        work = self.work
        for expr in self.exprs if axis is not None else ():
            assert axis is not None
            if expr.op == "gather" and axis in expr.args[0].axes:
                work += 2 * self._lanes(axis)
            elif expr.op in LIBM:  # a call for each lane, around which the vectors are saved
                work += int(cost_of(expr.op) * (0.7 * self._lanes(axis) - 1))
            elif expr.view and abs(expr.view.strides[axis]) > 1:
                work += self._lanes(axis)
        return work

    def _cost(self, axis: int | None) -> float:
        """Roughly the cycles for one point of the loops."""
        if axis is None:
            return 0.6 * (self.work + len(self.kernel.stores))
        lanes, n = self._lanes(axis), self.extents[axis]
        cost = float(self._body(axis))
        for store in self.kernel.stores:
            depth = math.prod(self.extents[k] for k in store.reduced)
            if store.rows and axis in store.rows[0].axes:
                cost += 3 * lanes
            elif axis in store.reduced:
                cost += 8 / math.ceil(depth / lanes)
            else:
                cost += (1 if abs(store.target.strides[axis]) <= 1 else 2 * lanes) / depth
        return cost * math.ceil(n / lanes) / n

    def _vector_axis(self) -> int | None:
        return min([*[k for k in self.axes[::-1] if k != self.running], None], key=self._cost)

    def _order(self, axis: int | None, reduced: list[int], wide: int) -> list[int]:
        """Large strides outside. Sums stay in registers if that does not tear the rows apart."""
        order = sorted(self.axes, key=lambda k: -sum(abs(view.strides[k]) for view in self.views))
        if self.running in order:
            return [*(k for k in order if k != self.running), self.running]
        if axis is None:
            return order
        order.remove(axis)
        kept, summed = [k for k in order if k not in reduced], [k for k in order if k in reduced]
        if axis in reduced:
            return [*kept, *summed, axis]
        rows = math.prod(self.extents[k] for k in summed)
        if rows <= 64 or self.extents[axis] <= wide or 8 * rows * self.extents[axis] <= _IN_CACHE:
            # A long vector loop goes outermost, so that what it loads is reused while it is in the cache.
            shared = summed and any(
                v.strides[axis] and not any(v.strides[k] for k in kept) for v in self.loads
            )
            return [axis, *kept, *summed] if shared else [*kept, axis, *summed]
        return [*order, axis]

    def _is_short_and_shares(self, outer: int, inner: int, body: int) -> bool:
        """Whether a few turns of a loop should be one, so that what they all read is loaded once."""
        shared = any(view.strides[inner] and not view.strides[outer] for view in self.loads)
        return outer != inner and shared and self.extents[outer] * max(body, 32) <= 256

    def nest(self, stretches: bool) -> Nest:
        axis = self._vector_axis()
        lanes = 1 if axis is None else self._lanes(axis)
        reducing = [store for store in self.kernel.stores if any(k in self.axes for k in store.reduced)]
        reduced = [k for k in self.axes if any(k in store.reduced for store in reducing)]
        # Copies of the body hide the wait for an accumulator, as far as there are registers and it is short.
        body = self._body(axis)
        if axis is not None:
            body += sum(lanes for s in self.kernel.stores if s.rows or abs(s.target.strides[axis]) > 1)
        budget = max(1, min(self.target.registers // 2 // max(len(reducing), 1), 96 // (body + 1)))
        order = self._order(axis, reduced, lanes * min(budget, 8))
        copies = dict.fromkeys(self.axes, 1)
        stretches = stretches and len(order) == 1
        if self.running is None and order and not stretches:
            inner = order[-1] if axis is None else axis
            vectors = math.ceil(self.extents[inner] / lanes)
            others = [k for k in order if k != inner and (k in reduced) == (order[-1] not in reduced)]
            jammed = others[-1] if others and reducing else None
            most = 8 if inner != order[-1] and (vectors <= 8 or jammed is None) else 4
            if jammed is not None:
                most = 2 if inner in reduced else min(most, max(budget // 4, 1))
            copies[inner] = min(vectors, most, max(budget, 2 if body <= 80 else 1))
            if jammed is not None:
                copies[jammed] = max(1, min(budget // copies[inner], 4 if inner in reduced else 8))
            elif inner != order[-1] and order[-1] in reduced:
                copies[order[-1]] = max(1, min(budget, 4) // copies[inner])
            elif len(order) == 2 and vectors > 64 and self._is_short_and_shares(order[0], inner, body):
                copies = {inner: 1, order[0]: self.extents[order[0]]}
        if self.tiled:
            along, rows = self.tiled
            order, self.extents[along] = [along] * (rows == 1) + order, self.kernel.shape[along]
            copies[along] = min(
                1 << (copies.get(along, 1).bit_length() - 1), rows // (lanes if along == axis else 1)
            )
        pieces = {
            k: _pieces(self.extents[k], self.edges[k], copies[k], lanes if k == axis else 1) for k in order
        }
        cycles = math.prod(self.extents) * self._cost(axis)
        return Nest(self.extents, order, axis, lanes, pieces, self.bounds, cycles, stretches=stretches)


def choose_loops(
    kernel: Kernel, target: Target, stretches: bool = False, tiled: tuple[int, int] | None = None
) -> Nest:
    """`tiled` is a loop, and the power of two of its turns that one call of the kernel makes."""
    return _Chooser(kernel, target, tiled).nest(stretches)
