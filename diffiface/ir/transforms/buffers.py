"""Taking buffers out of a loop whose stores and reads move in step with its counter.

What is stored becomes ys, which go into the buffer at once afterwards. A read takes either what was there
before the loop, or what a recent iteration stored, which is then carried.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from ..core import INT, Node, Program
from ..in_place import users_of
from ..primitives import windows as w
from ..ranges import Affine
from ..scan import LoopBuilder

#: Makes the last value of a carry that has left the loop, from the loop's ys.
Finisher: TypeAlias = Callable[[Sequence[Node]], Node]

_LONGEST_LAG = 8
_MOST_ENTRIES = 2**25


class Sweep(NamedTuple):
    """The windows of all iterations: the first starts at `base + first`, and each lies `step` further on."""

    base: Affine
    first: int
    step: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def of(cls, node: Node, counter: Node, varying: Collection[Node]) -> Sweep | None:
        if node.args[1].shape:
            return None
        form = Affine.of(node.args[1])
        base = form.without(None, counter)
        if any(key in varying for key in base):
            return None
        return cls(base, form[None], form[counter], w.shape_of(node), node.params)

    def as_one(self, n: int) -> tuple[Node, tuple[int, ...], tuple[int, ...]] | None:
        """Return the start, the shape and the strides of all `n` as one window, if they do not overlap."""
        shape, strides = (n, *self.shape), (self.step, *self.strides)
        start = self.base.node(self.first + min(0, self.step * (n - 1)))
        return (start, shape, strides) if w.is_distinct(shape, strides) else None

    def positions(self, n: int) -> np.ndarray:
        starts = self.first + self.step * np.arange(n, dtype=INT)
        return np.asarray(np.add.outer(starts, w.pattern_of(self.shape, self.strides).ravel()))


def versions_of(loop: LoopBuilder, inner: Node) -> tuple[list[Node], list[Node]] | None:
    """Return the stores that lead from a carry to its next value and the reads, if nothing else uses it."""
    stores, node = [], loop.nexts[inner]
    while node.prim is w.update or node.prim is w.accumulate:
        stores.append(node)
        node = node.args[0]
    others = [y for s, y in loop.nexts.items() if s is not inner] + loop.ys
    versions = {inner, *stores}
    if node is not inner or not stores or not versions.isdisjoint(others):
        return None
    users = users_of(Program((), tuple(loop.varying())))
    reads = [user for version in versions for user in users.get(version, ()) if user not in versions]
    if any(read.prim is not w.window for read in reads) or any(s.args[2] in versions for s in stores):
        return None
    return stores[::-1], sorted(reads, key=lambda read: read.number)


def _sources(
    n: int, stores: Sequence[Sweep], reads: Sequence[tuple[Sweep, int]]
) -> list[tuple[int, int]] | None:
    """For each read, which comes after so many stores: the store that it sees and the lag, or else -1."""
    sweeps = [*stores, *[read for read, _ in reads]]
    low = min(s.first + min(0, s.step * (n - 1)) for s in sweeps)
    high = max(s.first + max(0, s.step * (n - 1)) + w.span_of(s.shape, s.strides) for s in sweeps)
    if high - low > _MOST_ENTRIES:
        return None
    never, times = n * len(stores), np.arange(n)[:, None] * len(stores)
    written = np.full(high - low, never)
    for k, store in enumerate(stores):
        places = store.positions(n) - low
        if (written[places] != never).any():
            return None
        written[places] = times + k
    found = []
    for read, after in reads:
        when = written[read.positions(n) - low]
        is_seen = when < times + after
        if not is_seen.any():
            found.append((-1, 0))
            continue
        age, k = divmod(int(when[is_seen][0]), len(stores))
        lag, store = int(np.flatnonzero(is_seen.any(1))[0]) - age, stores[k]
        is_shifted = read == store._replace(first=store.first - lag * store.step)
        if not is_shifted or lag > min(_LONGEST_LAG, n) or is_seen[:lag].any():
            return None
        found.append((k, lag))
    return found


def stored_as_ys(loop: LoopBuilder, inner: Node, counter: Node) -> Finisher | None:
    """Take a buffer out of the carry, if each entry is stored at most once and the reads allow it."""
    if (found := versions_of(loop, inner)) is None or any(s.prim is not w.update for s in found[0]):
        return None
    (stores, reads), varying, n = found, {*loop.varying(), *loop.inits, *loop.xs}, loop.length
    sweeps = [Sweep.of(node, counter, varying) for node in (*stores, *reads)]
    if not all(sweep and sweep.base == sweeps[0].base for sweep in sweeps if sweeps[0]) or not sweeps[0]:
        return None
    written = list(filter(None, sweeps[: len(stores)]))
    read = list(filter(None, sweeps[len(stores) :]))
    wholes = [whole for sweep in written if (whole := sweep.as_one(n))]
    after = [[inner, *stores].index(node.args[0]) for node in reads]
    if len(wholes) < len(stores) or (sources := _sources(n, written, list(zip(read, after)))) is None:
        return None
    init = loop.inits.pop(inner)
    del loop.nexts[inner]
    places = [loop.stacked(store.args[2]) for store in stores]
    recent: dict[tuple[int, int], Node] = {}
    for k, lag in sources:
        for age in range(1, lag + 1):
            if (k, age) not in recent:
                sweep = written[k]
                start = sweep.base.node(sweep.first - age * sweep.step)
                recent[k, age] = loop.carried(w.window(init, start, sweep.shape, sweep.strides))
                loop.nexts[recent[k, age]] = recent[k, age - 1] if age > 1 else stores[k].args[2]
    seen = dict(zip(reads, sources))

    # In order, since what is stored or where it is read may itself come from a read.
    new: dict[Node, Node] = {}
    for node in Program((), tuple(reads)).nodes if reads else ():
        args = [new.get(a, a) for a in node.args]
        if node in seen:
            k, lag = seen[node]
            value = stores[k].args[2]
            new[node] = (
                node.with_args([init, args[1]]) if k < 0 else recent[k, lag] if lag else new.get(value, value)
            )
        elif node in varying and tuple(args) != node.args:
            new[node] = node.with_args(args)
    loop.substitute(new)

    def finish(stacks: Sequence[Node]) -> Node:
        buffer = init
        for (start, _, strides), place in zip(wholes, places):
            buffer = w.update(buffer, start, stacks[place], strides)
        return buffer

    return finish
