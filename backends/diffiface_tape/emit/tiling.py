"""Finding the kernels that can run together on one tile of a long axis after another.

What such kernels hand to each other then needs memory for one tile only, which stays in the cache. So a
reduction meets the entries that its producer has just written, however many kernels lie between the two.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..host import Target
from ..kernels import Buffer, Expr, Kernel, Step, View
from .loops import choose_loops

_SHORTEST = 64  # entries along the axis
_FEWEST_POINTS = 2**14
_WORTH_IT = 2**20  # bytes that no longer go through memory
_TILE_BYTES, _MOST_TILE_BYTES = 2**19, 2**22
#: The rows that fill a few vectors, which a tile has at least if vectors lie along it or there are many.
_VECTORS, _MANY_ROWS = 16, 1024
_MOST_SUMMED = 2**15  # entries of a sum over the axis, to which each tile adds
_SEARCHED = 200  # steps

#: For each loop, where it starts and stops.
_Bounds = tuple[tuple[int, int], ...]


class _Access(NamedTuple):
    view: View
    #: The loops' ranges in which it happens, or `None` for a gather, which may reach any entry.
    bounds: _Bounds | None
    reads: bool
    writes: bool


def _accesses(kernel: Kernel) -> list[_Access]:
    found, seen = [], set[tuple[Expr, _Bounds]]()
    for store in kernel.stores:
        whole = tuple([(0, n) for n in store.extent])
        found.append(_Access(store.target, whole, store.updates, True))
        stack = [(root, whole) for root in store.roots]
        while stack:
            if (place := stack.pop()) in seen:
                continue
            seen.add(place)
            expr, bounds = place
            if expr.op == "load" and expr.data in kernel.computed:
                stack.append((kernel.computed[expr.data], bounds))
            elif expr.op == "inside":
                inner = list(bounds)
                for axis, start, stop in expr.data:
                    inner[axis] = max(start, inner[axis][0]), min(stop, inner[axis][1])
                stack += (expr.args[0], tuple(inner)), (expr.args[1], bounds)
            else:
                stack += [(a, bounds) for a in expr.args]
                if expr.view:
                    found.append(_Access(expr.view, bounds if expr.op == "load" else None, True, False))
    return found


def _axes(kernel: Kernel) -> list[int]:
    """Return the loops along which a kernel can be cut anywhere."""
    if any(store.rows for store in kernel.stores):
        return []
    boxed = {axis for expr in kernel.expressions() if expr.op == "inside" for axis, _, _ in expr.data}
    return [
        axis
        for axis, n in enumerate(kernel.shape)
        if n >= _SHORTEST
        and axis not in boxed
        and all(store.extent[axis] == n and store.running != axis for store in kernel.stores)
        and all(s.target.strides[axis] or s.target.buffer.size <= _MOST_SUMMED for s in kernel.stores)
    ]


def _line_of(access: _Access, axis: int, n: int) -> int | None:
    """See a buffer as lines of `n` rows, and return the first line that an access meets.

    The result is `None` unless it stays within the row that belongs to the index of the axis.
    """
    view, bounds, step = access.view, access.bounds, access.view.strides[axis]
    if bounds is None or step <= 0:
        return None
    low = high = view.offset
    for k, (stride, (start, stop)) in enumerate(zip(view.strides, bounds)):
        if k != axis and stride % (step * n):
            low += stride * (start if stride > 0 else stop - 1)
            high += stride * (stop - 1 if stride > 0 else start)
    line = low // (step * n)
    return line if high - line * step * n < step else None


class Group:
    """Kernels, each with a loop of length `n`, of which none needs what another does for a different tile."""

    def __init__(self, n: int) -> None:
        self.n = n
        self.axes: dict[Kernel, int] = {}
        self._uses: defaultdict[Buffer, list[tuple[_Access, int]]] = defaultdict(list)
        #: The steps among which the kernels stood, and that have to run before them and after them.
        self.before: list[Step] = []
        self.after: list[Step] = []
        #: The buffers that nothing else uses, with the stride of the axis in each.
        self.inner: dict[Buffer, int] = {}
        self.tile = self.saving = 0

    def _is_by_rows(self, uses: Sequence[tuple[_Access, int]]) -> bool:
        has_one_stride = len({access.view.strides[axis] for access, axis in uses}) == 1
        return has_one_stride and all(_line_of(*use, self.n) is not None for use in uses)

    def _is_safe(self, uses: Sequence[tuple[_Access, int]]) -> bool:
        if not any(access.writes for access, _ in uses):
            return True
        # Stores that read nothing fill separate parts, and a lone sum over the axis gets partial sums.
        are_apart = len(uses) == 1 or all(access.view.strides[axis] for access, axis in uses)
        return (are_apart and not any(access.reads for access, _ in uses)) or self._is_by_rows(uses)

    def admits(self, kernel: Kernel, axis: int) -> bool:
        """Add a kernel if it can be tiled along this loop."""
        new: defaultdict[Buffer, list[tuple[_Access, int]]] = defaultdict(list)
        for access in _accesses(kernel):
            new[access.view.buffer].append((access, axis))
        if not all(self._is_safe([*self._uses.get(buffer, ()), *uses]) for buffer, uses in new.items()):
            return False
        for buffer, uses in new.items():
            self._uses[buffer] += uses
        self.axes[kernel] = axis
        return True

    def find_inner(self, users: Counter[Buffer]) -> None:
        """`users` counts the steps of the whole program that use each buffer."""
        own = _users(list(self.axes))
        for buffer, uses in self._uses.items():
            step = uses[0][0].view.strides[uses[0][1]]
            is_private = buffer.home == "scratch" and own[buffer] == users[buffer]
            if is_private and self._is_by_rows(uses) and not buffer.size % (step * self.n):
                self.inner[buffer] = step

    @property
    def _bytes(self) -> int:
        return sum(buffer.nbytes for buffer in self.inner)

    def choose_tile(self, target: Target) -> None:
        """Set the rows in a tile, which are a power of two, and what is saved by that."""
        if self._bytes < _WORTH_IT:
            return
        is_across = any(choose_loops(kernel, target).axis == axis for kernel, axis in self.axes.items())
        least = min(_VECTORS if is_across or self.n >= _MANY_ROWS else 1, self.n // 8)
        rows = min(max(_TILE_BYTES * self.n // self._bytes, least), self.n // 8)
        self.tile = 1 << (rows.bit_length() - 1)
        is_cached = self.tile * self._bytes <= _MOST_TILE_BYTES * self.n
        self.saving = self._bytes if is_cached and (self.tile >= _VECTORS or not is_across) else 0

    def shortened(self, kernel: Kernel, rows: int) -> dict[View, View]:
        """Return the views of a kernel's inner buffers as they are once those have so many rows."""
        axis, views = self.axes[kernel], {}
        for access in _accesses(kernel):
            if (step := self.inner.get((view := access.view).buffer)) is not None:
                line, gap = _line_of(access, axis, self.n) or 0, step * (self.n - rows)
                strides = [s if s % (step * self.n) else s // self.n * rows for s in view.strides]
                views[view] = View(view.buffer, view.offset - line * gap, tuple(strides))
        return views


def _users(steps: Sequence[Step]) -> Counter[Buffer]:
    return Counter(buffer for step in steps for buffer in {*step.reads(), *step.writes()})


class _Effects:
    """What some steps read and write."""

    def __init__(self) -> None:
        self._read: set[Buffer] = set()
        self._written: set[Buffer] = set()

    def add(self, step: Step) -> None:
        self._read.update(step.reads())
        self._written.update(step.writes())

    def must_precede(self, step: Step) -> bool:
        writes = set(step.writes())
        return not (self._written.isdisjoint([*writes, *step.reads()]) and self._read.isdisjoint(writes))


def _group_from(steps: Sequence[Step], axis: int) -> Group:
    """Return the group of the first step. All the steps are in it, or before it or after it."""
    first = steps[0]
    assert isinstance(first, Kernel)
    group, of_group, of_later = Group(first.shape[axis]), _Effects(), _Effects()
    for step in steps:
        is_later = of_later.must_precede(step)
        axes = [axis] if step is first else _axes(step) if isinstance(step, Kernel) and not is_later else []
        if isinstance(step, Kernel) and any(step.shape[k] == group.n and group.admits(step, k) for k in axes):
            of_group.add(step)
        elif is_later or step is first or of_group.must_precede(step):
            group.after.append(step)
            of_later.add(step)
        else:
            group.before.append(step)
    return group


def grouped(steps: list[Step], target: Target) -> Iterator[Step | Group]:
    """Yield the steps in an order that does the same, with groups in the place of the kernels that gain."""
    is_large = any(buffer.nbytes >= _WORTH_IT // 16 for step in steps for buffer in step.writes())
    return _grouped(steps, _users(steps), target) if is_large else iter(steps)


def _grouped(steps: list[Step], users: Counter[Buffer], target: Target) -> Iterator[Step | Group]:
    remaining = steps[::-1]
    while remaining:
        step, window = remaining[-1], remaining[: -_SEARCHED - 1 : -1]
        is_large = isinstance(step, Kernel) and math.prod(step.shape) >= _FEWEST_POINTS
        groups = (
            [_group_from(window, k) for k in _axes(step)] if is_large and isinstance(step, Kernel) else []
        )
        for group in groups:
            group.find_inner(users)
            group.choose_tile(target)
        best = max(groups, key=lambda group: group.saving, default=None)
        if best is None or not best.saving:
            yield remaining.pop()
        else:
            remaining[-len(window) :] = best.after[::-1]
            yield from _grouped(best.before, users, target)
            yield best
