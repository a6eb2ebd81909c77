"""Taking out of a loop all that need not wait for the iteration before, as operations on whole arrays.

Work that depends only on the counter is done beforehand, and comes in as xs. A running total of such work
becomes a sum, and a buffer that is filled with it becomes one store. Often no loop is left.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ..core import BOOL, INT, TUPLE, Node, Program, constant, descendants, full, item, uniform
from ..primitives import elementwise as e
from ..primitives import reductions as r
from ..primitives import structure as s
from ..primitives import windows as w
from ..scan import LoopBuilder, scan
from .batching import can_batch, vmap
from .buffers import Finisher, Sweep, stored_as_ys, versions_of

_MOST_ENTRIES = 2**22  # of an array that holds a node's values for all iterations, unless those are scalars
_CACHED = 2**17  # entries
_CHEAP = {e.add, e.subtract, e.multiply}
_SMALL_CARRY = 16  # entries, up to which independent runs of an inner loop are worth doing side by side


def _increment(root: Node, total: Node) -> Node | None:
    """Return what `root` adds to `total`, if that is all it does. For booleans, `and` or `or` is the sum."""
    joiners = {e.add, e.subtract} if root.dtype != BOOL else {root.prim} & {e.logical_and, e.logical_or}
    nothing = full(total.shape, root.prim is e.logical_and, total.dtype)
    terms, path = {total: nothing}, descendants([total], [root])
    dependent = {total, *path}
    for node in path:
        a, b = node.args[-2:][0], node.args[-1]
        if node.prim is e.where and node.args[0] not in dependent and a in terms and b in terms:
            terms[node] = e.where(node.args[0], terms[a], terms[b])
        elif node.prim in joiners:
            a, b = (b, a) if b in terms and node.prim is not e.subtract else (a, b)
            if a in terms and b not in dependent:
                is_first = terms[a] is nothing and node.prim is not e.subtract
                terms[node] = b if is_first else node.prim(terms[a], b)
    return terms.get(root) if root is not total else None


def adding_in_place(loop: LoopBuilder) -> None:
    """Make `a[i] = a[i] + v` one operation, which reads nothing that reverse mode would have to store."""
    varying = loop.varying()
    reads = {(n.args, n.params, n.shape): n for n in varying if n.prim is w.window}
    new: dict[Node, Node] = {}
    for node in varying:
        args = tuple([new.get(a, a) for a in node.args])
        if node.prim is w.update and node.dtype != BOOL:
            old = reads.get((node.args[:2], node.params, node.args[2].shape))
            if old and (term := _increment(args[2], new.get(old, old))):
                new[node] = w.accumulate(args[0], args[1], term, node.params)
                new[node].site = node.site
                continue
        if args != node.args:
            new[node] = node.with_args(args)
    loop.outputs = [new.get(y, y) for y in loop.outputs]


def is_worth_batching(node: Node, n: int) -> bool:
    """Tell whether `n` independent instances of a node can be one operation of a reasonable size."""
    if node.prim is scan:
        inner = node.params
        is_simple = all(own.prim is item or not own.args or can_batch(own.prim) for own in inner.body.nodes)
        is_small = sum(a.size for a in inner.carry) <= _SMALL_CARRY and not inner.buffers
        fits = len(inner.body.nodes) * inner.length * n <= 16 * _MOST_ENTRIES
        return bool(is_simple and is_small and fits and not inner.is_dynamic)
    size = max(a.size for a in node.args) if node.dtype is TUPLE else node.size
    return (node.prim is item or can_batch(node.prim)) and size * n <= max(_MOST_ENTRIES, n)


class _Vectoriser:
    def __init__(self, loop: LoopBuilder, counter: Node, is_outermost: bool) -> None:
        self.loop, self.counter, self.n, self.is_outermost = loop, counter, loop.length, is_outermost
        self.finishers: dict[Node, Finisher] = {}
        self._survey()

    def _survey(self) -> None:
        loop = self.loop
        self.order = loop.varying()
        self.varying = {*self.order, *loop.inits, *loop.xs}
        #: The nodes that stay in the loop.
        self.bound = set(loop.inits)
        for node in self.order:
            if not (self.bound.isdisjoint(node.args) and is_worth_batching(node, self.n)):
                self.bound.add(node)

    def _batches(self, nodes: Sequence[Node]) -> list[Node]:
        """Return the values of these nodes for all iterations."""
        batches = dict(self.loop.xs)
        for node in descendants(batches, nodes):
            if node.prim is w.window and node.args[0] not in self.varying:
                sweep = Sweep.of(node, self.counter, self.varying)
                if sweep and (whole := self._window(node.args[0], sweep)):
                    batches[node], whole.site = whole, whole.site or node.site
        return vmap(nodes, batches, self.n)

    def _window(self, x: Node, sweep: Sweep) -> Node | None:
        # A view of an outer loop's buffer would keep that from being written in place.
        is_large = 4 * self.n * math.prod(sweep.shape) >= x.size
        whole = sweep.as_one(self.n)
        if sweep.base or not (self.is_outermost or is_large or x.prim is constant):
            return whole and w.window(x, *whole)
        starts = constant(sweep.first + sweep.step * np.arange(self.n, dtype=INT))
        return w.as_picked(w.window(x, starts, sweep.shape, sweep.strides))

    def _remove(self, inner: Node) -> tuple[Node, bool]:
        """Stop carrying an input. Return its first value, and whether the body still reads it."""
        init = self.loop.inits.pop(inner)
        del self.loop.nexts[inner]
        return init, inner in self.loop.outputs or bool(descendants([inner], self.loop.outputs))

    def _known_beforehand(self, inner: Node, values: Node) -> None:
        """Replace a carry by xs, given its value at the start of each iteration."""
        self.loop.substitute({inner: self.loop.row(values)})

    def _independent(self, inner: Node) -> Finisher | None:
        """Take out a carry whose next value does not depend on the carry."""
        following = self.loop.nexts[inner]
        if following is inner:
            init = self._remove(inner)[0]
            self.loop.substitute({inner: init})
            return lambda stacks: init
        if following in self.bound:
            return None
        (init, is_read), n = self._remove(inner), self.n
        last = Program((), (following,)).replacing({x: s.along(a, 0, n - 1) for x, a in self.loop.xs.items()})
        if is_read:
            earlier = s.along(self._batches([following])[0], 0, range(n - 1))
            self._known_beforehand(inner, s.concat([s.reshape(init, (1, *init.shape)), earlier]))
        return lambda stacks: last.outputs[0]

    def _is_read_on_the_way(self, inner: Node) -> bool:
        others = [y for own, y in self.loop.nexts.items() if own is not inner] + self.loop.ys
        return inner in others or bool(descendants([inner], others))

    def _totals_from_zero(self) -> dict[Node, Node]:
        """Return the first values of the totals that stay in the loop, to be added afterwards.

        An outer loop that adds to the same total then need not wait for one run of this to start the next.
        """
        loop, found = self.loop, {}
        for inner, init in loop.inits.items():
            is_simple = inner.dtype != BOOL and not inner.shape and uniform(init) is None
            if is_simple and _increment(loop.nexts[inner], inner) and not self._is_read_on_the_way(inner):
                found[inner], loop.inits[inner] = init, full((), 0, inner.dtype)
        return found

    def _total(self, inner: Node) -> Finisher | None:
        """Take out a running total."""
        loop = self.loop
        following = loop.nexts[inner]
        term = _increment(following, inner)
        if term is None or term in self.bound or descendants(self.bound, [term]):
            return None
        if inner.size * self.n > max(_MOST_ENTRIES, self.n):
            return None
        if not self._is_read_on_the_way(inner):
            init, place = self._remove(inner)[0], loop.stacked(term)
            if following.prim is e.logical_and:
                return lambda stacks: init & r.all_(stacks[place], [0])
            join = e.logical_or if inner.dtype == BOOL else e.add
            return lambda stacks: join(init, r.sum_(stacks[place], [0]))
        # Conditions may depend on the running values, so those must be rounded as the loop rounds them.
        if inner.dtype != INT and not (
            inner.dtype != BOOL and inner in following.args and following.prim is not e.where
        ):
            return None
        init = self._remove(inner)[0]
        if inner.dtype == INT and not inner.shape and uniform(term) is not None:
            loop.substitute({inner: init + self.counter * term})
            return lambda stacks: init + term * self.n
        running = r.cumsum(s.concat([s.reshape(init, (1, *init.shape)), self._batches([term])[0]]), 0)
        self._known_beforehand(inner, s.along(running, 0, range(self.n)))
        return lambda stacks: s.along(running, 0, self.n)

    def _stored(self, inner: Node) -> Finisher | None:
        return stored_as_ys(self.loop, inner, self.counter)

    def _scattered(self, inner: Node) -> Finisher | None:
        """Take out a buffer that is only added to."""
        stores, reads = versions_of(self.loop, inner) or ([], [])
        parts = [a for store in stores for a in store.args[1:]]
        if reads or not stores or any(n.prim is not w.accumulate for n in stores):
            return None
        if not self.bound.isdisjoint(parts):
            return None
        sweeps = [Sweep.of(store, self.counter, self.varying) for store in stores]
        init, places = self._remove(inner)[0], list(map(self.loop.stacked, parts))
        moves = [store.args[1] in self.varying for store in stores]

        def finish(stacks: Sequence[Node]) -> Node:
            buffer = init
            for k, (store, sweep) in enumerate(zip(stores, sweeps)):
                starts, values, strides = stacks[places[2 * k]], stacks[places[2 * k + 1]], store.params
                if not moves[k]:
                    starts, values = store.args[1], r.sum_(values, [0])
                elif whole := sweep and sweep.as_one(self.n):
                    starts, _, strides = whole
                buffer = w.accumulate(buffer, starts, values, strides)
            return buffer

        return finish

    def reduce_carry(self) -> None:
        loop = self.loop
        for for_buffers in self._stored, self._scattered:
            rules = self._independent, self._total, for_buffers
            count = -1
            while count != len(self.finishers):
                count = len(self.finishers)
                for inner in list(loop.inits):
                    if finisher := next(filter(None, (rule(inner) for rule in rules)), None):
                        self.finishers[inner] = finisher
                        self._survey()
            adding_in_place(loop)
            self._survey()

    def _leave_cheap_work_inside(self) -> None:
        """In a recurrence, which has to wait anyway, an addition costs less than a pass over memory."""
        loop = self.loop
        read_outside = {y for y in loop.ys if y not in self.bound}
        for node in reversed(self.order):
            is_cheap = (
                node.prim in _CHEAP and not node.shape and sum(a in self.varying for a in node.args) == 1
            )
            if is_cheap and node not in read_outside:
                self.bound.add(node)
            elif node not in self.bound:
                read_outside.update(node.args)

    def finish(self) -> tuple[dict[Node, Node], list[Node]]:
        loop, bound = self.loop, self.bound
        if loop.inits and self.n > _CACHED:
            self._leave_cheap_work_inside()
        inside = [y for y in loop.ys if y in bound]
        used = [*[a for node in self.order if node in bound for a in node.args], *loop.nexts.values()]
        hoisted: dict[Node, None] = {}
        for node in used:
            while node not in bound and node.prim in (s.broadcast, s.reshape):
                node = node.args[0]
            if node in self.varying and node not in bound and node not in loop.xs:
                hoisted[node] = None
        outside = [y for y in loop.ys if y not in bound]
        batches = dict(zip([*hoisted, *outside], self._batches([*hoisted, *outside])))
        ys, loop.ys = loop.ys, inside
        finals: dict[Node, Node] = {}
        if loop.inits or inside:
            loop.substitute({node: loop.row(batches[node]) for node in hoisted})
            loop.capture(loop.varying())
            firsts = self._totals_from_zero()
            finals, found = loop.finish()
            finals |= {inner: init + finals[inner] for inner, init in firsts.items()}
            batches |= zip(inside, found)
        stacks = [batches[y] for y in ys]
        return finals | {inner: finish(stacks) for inner, finish in self.finishers.items()}, stacks


def vectorised(loop: LoopBuilder, counter: Node, is_outermost: bool) -> tuple[dict[Node, Node], list[Node]]:
    """Finish an open loop of fixed length, whose only xs count its iterations from zero."""
    n_ys, work = len(loop.ys), _Vectoriser(loop, counter, is_outermost)
    work.reduce_carry()
    finals, stacks = work.finish()
    return finals, stacks[:n_ys]
