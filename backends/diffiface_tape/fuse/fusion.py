"""From a program to steps: which nodes get memory, and which stores share a kernel.

Elementwise nodes and views are computed inside the stores that use them. A node gets memory only where that
would repeat too much work, and loses it again if all who read it end up in the kernel that computes it.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

from diffiface.ir.core import TUPLE, DType, Node, Program, constant, item, placeholder, uniform
from diffiface.ir.in_place import in_place_order, predecessor
from diffiface.ir.primitives import elementwise as e
from diffiface.ir.primitives import reductions as r
from diffiface.ir.primitives import structure as s
from diffiface.ir.primitives import windows as w
from diffiface.ir.primitives.elementwise import Elementwise
from diffiface.ir.primitives.products import matmul
from diffiface.ir.scan import Loop, scan

from ..emit.scalar_ops import cost_of
from ..kernels import Buffer, Call, Expr, Repeat, Step, Store, View, c_strides, copying, reachable
from ..lower.rewrites import COMBINERS, DTYPES, is_native
from .indices import VIEWS, Index, regroups, seen_from, sliced, through, whole, within
from .layout import Constants, long_axis, strides_with_innermost
from .schedule import Schedule

_REPEATABLE = 10  # the cost, in additions, up to which computing a value again beats storing it
_CACHED = 2**17  # entries, beyond which storing and loading cost several times as much
_INLINABLE = 150  # bounds the size and the depth of an expression
_SWAPPED = 2048  # bytes of a carry, beyond which it changes places with its next value
_ADDRESSED, _CONTIGUOUS = 1, 2


def _load_cost(view: View, node: Node) -> int:
    return (
        7
        if node.shape and math.prod([n for n, step in zip(node.shape, view.strides) if step]) > _CACHED
        else 1
    )


def _keys(node: Node) -> Sequence[s.Key]:
    """Where the arguments of an `embed` or a `concat` lie."""
    return node.params if node.prim is s.embed else [s.concat.key(node, k) for k in range(len(node.args))]


def _is_piecewise(node: Node) -> bool:
    """Whether an `embed` or a `concat` can be an expression. Every edge of a part splits the loops."""
    if len(node.args) > 6 or node.size < 16:
        return False
    ranges = [(k, entry) for key in _keys(node) for k, entry in enumerate(key)]
    cut = {k for k, entry in ranges if entry != range(node.shape[k])}
    return len(cut) <= 2 and all(not isinstance(entry, range) or entry.step == 1 for _, entry in ranges)


class _Planner:
    def __init__(
        self,
        program: Program,
        inputs: Sequence[View],
        outputs: Sequence[Buffer | None],
        constants: Constants,
        owned: Sequence[Node] = (),
    ) -> None:
        self.program, self.schedule, self.constants = program, Schedule(), constants
        order, self.overwritten = in_place_order(program, owned)
        #: The nodes whose memory a later one takes over.
        self.changing = {node.args[k] for node, own in self.overwritten.items() for k in own}
        self.views = dict(zip(program.inputs, inputs))
        self.costs: dict[Node, int] = {}
        self.exprs: dict[Hashable, Expr] = {}
        self.lowered: dict[tuple[Node, Index, int], Expr] = {}
        self.homes: dict[Node, Buffer] = {}
        self.needs: dict[Node, int] = defaultdict(int)
        self.uses: dict[Node, int] = defaultdict(int)
        self.items = {(n.args[0], n.params): n for n in program.nodes if n.prim is item}

        wanted = [(node, home) for node, home in zip(program.outputs, outputs) if home]
        for node, home in wanted:
            self.uses[node] += 1
            while node.prim is s.reshape:
                node = node.args[0]
            called = (
                node.args and node.args[0].prim is not scan and (node.prim is item or not is_native(node))
            )
            # NumPy is not told which iteration it is, and a buffer stays where it is.
            if node.args and not (called and home.home == "row") and not self._stays(node):
                self.homes.setdefault(node, home)
        for node in reversed(program.nodes):
            self._note_needs(node)
        for node in order:
            if node.prim is not placeholder and node.prim is not item:
                self.schedule.node = node
                self._place(node)
        taken = set(self.homes.values())
        for node, home in wanted:
            if home not in taken and node.size:
                self.schedule.add(Store(View(home, 0, c_strides(node.shape)), self._all_of(node), node.shape))

    def _stays(self, node: Node) -> bool:
        """Tell whether a node lies in the memory of an earlier version of itself."""
        return node in self.overwritten or (node.prim is item and predecessor(node) is not None)

    def _note_needs(self, node: Node) -> None:
        """How often the arguments of a node are evaluated, and whether they must lie in memory."""
        if not node.args or node.prim is item:
            return
        native = is_native(node)
        if native and isinstance(node.prim, Elementwise):
            for arg in node.args:
                self.uses[arg] += 1
            return
        repeats = self.uses[node] if node.prim in VIEWS else 1
        for k, arg in enumerate(node.args):
            self.uses[arg] += repeats
            need = _ADDRESSED if not native or node.prim is matmul or (node.prim is s.take and k == 0) else 0
            if node.prim is scan:
                need = 0 if 0 <= k - node.params.n_consts < node.params.n_carry else _CONTIGUOUS
            elif (
                (node.prim is w.window and k == 0)
                or regroups(node)
                or (native and node.prim is matmul and k and min(node.shape[-2:]) >= 4)
            ):
                need = _CONTIGUOUS
            elif node.prim is s.broadcast or (node.prim in (s.take, s.scatter_add) and arg.size < node.size):
                need = max(need, _ADDRESSED)
            elif node.prim in VIEWS and self.needs[node] and not self._is_copied(node):
                need = _ADDRESSED
            self.needs[arg] = max(self.needs[arg], need)

    def _is_copied(self, node: Node) -> bool:
        """Tell whether a view will be stored in any case, so that its argument need not be."""
        return node.prim is s.transpose and self.needs[node] == _CONTIGUOUS and node.size > _CACHED

    def _place(self, node: Node) -> None:
        prim, need = node.prim, self.needs[node]
        if prim is constant:
            if uniform(node) is None or need:
                self.views[node] = self.constants.view(node, need == _CONTIGUOUS)
            self.costs[node] = int(uniform(node) is None)
            return
        if not is_native(node):
            return self._repeat(node) if prim is scan else self._call(node)
        if prim in VIEWS and node.args[0] in self.views:
            view = self.views[node.args[0]]
            if regroups(node):
                view = view._replace(strides=c_strides(node.shape))
            else:
                view = seen_from(view, through(node, whole(node.shape)), node.ndim)
            self.views[node] = view
            if node in self.homes or (need == _CONTIGUOUS and view.strides != c_strides(node.shape)):
                self._store(node)
            return
        joins = prim is s.embed or prim is s.concat
        if (
            prim in VIEWS
            or prim in (s.take, w.window)
            or isinstance(prim, Elementwise)
            or (joins and _is_piecewise(node))
        ):
            cost = sum(
                _load_cost(self.views[a], a) if a in self.views else self.costs[a] for a in node.args
            ) + cost_of(prim.name)
            self.costs[node] = cost
            cheap = _REPEATABLE * (3 if node.size > _CACHED else 1)
            repeated = self.uses[node] > 1 and cost > (cheap if node.shape else 0)
            is_fleeting = prim is w.window and node.args[0] in self.changing
            if (
                need
                or repeated
                or is_fleeting
                or node in self.homes
                or cost > (3 * cheap if joins else _INLINABLE)
            ):
                self._store_parts(node) if prim is s.concat else self._store(node)
        elif joins:
            self._store_parts(node)
        elif prim is s.scatter_add:
            self._scatter(node)
        elif prim is w.update or prim is w.accumulate:
            self._update(node)
        elif prim is matmul:
            self._product(node)
        else:
            self._reduce(node)

    # Expressions

    def _expr(self, op: str, dtype: DType, args: tuple[Expr, ...] = (), data: Any = None) -> Expr:
        key = op, dtype, args, data.tobytes() if op == "constant" else data
        return self.exprs.get(key) or self.exprs.setdefault(key, Expr(op, dtype, args, data))

    def _zero(self, dtype: DType) -> Expr:
        return self._expr("constant", dtype, data=dtype.type(0))

    def _all_of(self, node: Node) -> Expr:
        return self._at(node, whole(node.shape), node.ndim)

    def _at(self, node: Node, index: Index, loops: int) -> Expr:
        """The node's entry at an index. The depth of this recursion is bounded by `_INLINABLE`."""
        if uniform(node) is not None:
            return self._expr("constant", node.dtype, data=node.params)
        if node in self.views:
            view = self.views[node]
            return self._expr(
                "load", node.dtype, data=seen_from(view, index, loops) if index or loops else view
            )
        key = node, index, loops
        if key not in self.lowered:
            self.lowered[key] = self._inline(node, index, loops)
        return self.lowered[key]

    def _inline(self, node: Node, index: Index, loops: int) -> Expr:
        prim, dtype = node.prim, node.dtype
        if prim in VIEWS:
            return self._at(node.args[0], through(node, index), loops)
        if prim is s.take:
            source, rows = node.args
            view = self.views[source]
            rest = seen_from(view._replace(strides=view.strides[1:]), index[rows.ndim :], loops)
            row = self._at(rows, index[: rows.ndim], loops)
            return self._expr("gather", dtype, (row,), (rest, view.strides[0], source.shape[0]))
        if prim is w.window:
            view, (row, stride, count) = self._window(node, self.views[node.args[0]], index, loops)
            return self._expr("gather", dtype, (row,), (view, stride, count))
        if isinstance(prim, Elementwise):
            return self._expr(prim.name, dtype, tuple([self._at(a, index, loops) for a in node.args]))
        total = zero = self._zero(dtype)
        for part, key in zip(node.args, _keys(node)):
            if met := within(key, index):
                value = self._at(part, met[1], loops)
                if prim is s.concat or total is zero:
                    total = self._expr("inside", dtype, (value, total), met[0])
                else:
                    total = self._expr(
                        "add", dtype, (total, self._expr("inside", dtype, (value, zero), met[0]))
                    )
        return total

    def _window(
        self, node: Node, array: View, index: Index, loops: int
    ) -> tuple[View, tuple[Expr, int, int]]:
        """Return the window of an array that starts at its front, and how far the node moves that."""
        (x, start), shape = node.args[:2], w.shape_of(node)
        front = View(array.buffer, array.offset + w.origin_of(shape, node.params), node.params)
        row = self._at(start, index[: start.ndim], loops)
        return seen_from(front, index[start.ndim :], loops), (
            row,
            1,
            x.size - w.span_of(shape, node.params) + 1,
        )

    # Steps

    def _allocate(self, node: Node, innermost: int | None = None) -> View:
        free = node not in self.homes and self.needs[node] != _CONTIGUOUS
        strides = strides_with_innermost(node.shape, innermost if free else None)
        self.views[node] = View(self.homes.get(node) or Buffer(node.dtype, node.size), 0, strides)
        return self.views[node]

    def _innermost(self, node: Node, value: Expr, loops: Sequence[int]) -> int | None:
        """Return a long axis that the operands have innermost, and that the result should have there too."""
        if node.ndim < 2:
            return None
        strides = [[view.strides[k] for k in loops] for expr in reachable([value]) if (view := expr.view)]
        axis = long_axis(node.shape, c_strides(node.shape))
        if axis is not None and any(own[axis] == 1 for own in strides):
            return axis
        # Large operands that agree on another order than C's would be transposed entry by entry.
        whole = [own for own in strides if all(step or n == 1 for step, n in zip(own, node.shape))]
        axes = {own.index(1) if 1 in own else None for own in whole}
        axis = axes.pop() if len(axes) == 1 and node.size > _CACHED else None
        return axis if axis is not None and node.shape[axis] >= 32 else None

    def _store(self, node: Node) -> None:
        value = self._all_of(node)
        target = self._allocate(node, self._innermost(node, value, range(node.ndim)))
        self.schedule.add(Store(target, value, node.shape), whole_value=True)

    def _clear(self, node: Node) -> View:
        target = self._allocate(node)
        self.schedule.add(Store(target, self._zero(node.dtype), node.shape))
        return target

    def _store_parts(self, node: Node) -> None:
        adds = node.prim is s.embed
        target = self._clear(node) if adds else self._allocate(node)
        for part, key in zip(node.args, _keys(node)):
            if part.size:
                place = seen_from(target, sliced(key, whole(part.shape)), part.ndim)
                self.schedule.add(Store(place, self._all_of(part), part.shape, "add" if adds else None, adds))

    def _scatter(self, node: Node) -> None:
        x, rows = node.args
        target, index = self._clear(node), whole(x.shape)
        place = seen_from(target._replace(strides=target.strides[1:]), index[rows.ndim :], x.ndim)
        row = self._at(rows, index[: rows.ndim], x.ndim), target.strides[0], node.shape[0]
        self.schedule.add(Store(place, self._all_of(x), x.shape, "add", updates=True, rows=row))

    def _update(self, node: Node) -> None:
        x, _, value = node.args
        if node in self.overwritten:
            self.views[node] = self.views[x]
        else:
            self.schedule.add(Store(self._allocate(node), self._all_of(x), x.shape))
        place, rows = self._window(node, self.views[node], whole(value.shape), value.ndim)
        adds = node.prim is w.accumulate
        store = Store(place, self._all_of(value), value.shape, "add" if adds else None, adds, rows)
        self.schedule.add(store, alone=True)  # so that it comes after all that read the old entries

    def _reduce(self, node: Node) -> None:
        x = node.args[0]
        value, running = self._all_of(x), None if isinstance(node.prim, r.Reduction) else node.params
        kept = [k for k in range(x.ndim) if running is not None or k not in node.params]
        target = self._allocate(node, self._innermost(node, value, kept))
        place = seen_from(target, tuple([whole(x.shape)[k] for k in kept]), x.ndim)
        self.schedule.add(
            Store(place, value, x.shape, COMBINERS[node.prim], running=running), alone=running is not None
        )

    def _product(self, node: Node) -> None:
        a, b = node.args
        shape = (*node.shape, a.shape[-1])
        *batch, i, j, k = whole(shape)
        factors = self._at(a, (*batch, i, k), len(shape)), self._at(b, (*batch, k, j), len(shape))
        value = self._expr("multiply", node.dtype, factors)
        target = self._allocate(node, self._innermost(node, value, range(node.ndim)))
        self.schedule.add(
            Store(seen_from(target, (*batch, i, j), len(shape)), value, shape, "add"), alone=True
        )

    def _call(self, node: Node) -> None:
        count = len(node.prim.results(node)) if node.dtype is TUPLE else 0
        results = [self.items.get((node, k)) for k in range(count)] if count else [node]
        for a in node.args:
            if self.views[a].buffer.home == "row":
                value, self.views[a] = self._all_of(a), View(Buffer(a.dtype, a.size), 0, c_strides(a.shape))
                self.schedule.add(Store(self.views[a], value, a.shape))
        operands = [self.views[a] for a in node.args]
        self.schedule.call(Call(node, operands, [self._allocate(n) if n else None for n in results]))

    def _carry(self, node: Node, k: int, before: Schedule, after: Schedule) -> tuple[View, Buffer | None]:
        """Return where a loop finds a carry, and where it puts the next, unless it stores into the first."""
        loop: Loop = node.params
        init, result = node.args[loop.n_consts + k], self.items.get((node, k))
        dtype, size, strides = init.dtype, init.size, c_strides(init.shape)
        first = last = own = View(Buffer(dtype, size), 0, strides)
        following = None if k in loop.buffers else Buffer(dtype, size)
        if loop.n_consts + k in self.overwritten.get(node, ()):
            last = own = self.views[init]
        elif following and following.nbytes > _SWAPPED and not loop.is_dynamic:
            pair = View(Buffer(dtype, 2 * size), 0, (size,))
            own = View(Buffer(dtype, size, "row", owner=pair), 0, strides)
            following = Buffer(dtype, size, "row", owner=pair)
            first, last = (
                View(pair.buffer, i % 2 * size, strides)
                for i in (loop.iterations.start, loop.iterations.stop)
            )
        if size and own is not self.views.get(init):
            before.add(Store(first, self._all_of(init), init.shape))
        if result and following is None:
            self.views[result] = last
        elif result and size:
            after.add(Store(self._allocate(result), Expr("load", dtype, (), last), init.shape))
        return own, following

    def _repeat(self, node: Node) -> None:
        loop: Loop = node.params
        consts, _, xs = loop.split(node.args)
        before, handover, after = Schedule(), Schedule(), Schedule()
        pairs = [self._carry(node, k, before, after) for k in range(loop.n_carry)]
        carry, nexts = [view for view, _ in pairs], [following for _, following in pairs]
        results = [self.items.get((node, k)) for k in range(loop.n_carry, len(loop.results))]
        rows = [_row(self.views[a], a) for a in xs]
        ys = {y: _row(self._allocate(y), y).buffer for y in results if y}
        inputs = [*[self.views[a] for a in consts], *carry, *rows]
        outputs = [*nexts, *[ys[y] if y else None for y in results]]
        body = _Planner(loop.body, inputs, outputs, self.constants, [loop.carry[k] for k in loop.buffers])
        ends = [own or body.views[y].buffer for own, y in zip(nexts, loop.body.outputs)]
        alternating: dict[Buffer, int] = {}
        for view, end in zip(carry, ends):
            if end.home == "row":
                alternating |= {view.buffer: 0, end: 1}
            elif end.size and end is not view.buffer:
                handover.add(copying(view.buffer, end))
        repeat = Repeat(
            loop.iterations,
            [*[row.buffer for row in rows], *ys.values()],
            before.steps,
            body.schedule.finish({*ends, *ys.values()}) + handover.steps,
            after.steps,
            [carry[k].buffer for k in loop.buffers],
            self.views[consts[0]] if loop.counted else None,
            carry[0].buffer if loop.stops else None,
            [row for y, row in ys.items() if loop.is_dynamic and self._is_read_whole(y)],
            alternating,
        )
        self.schedule.call(repeat)

    def _is_read_whole(self, ys: Node) -> bool:
        """Tell whether more is read than the rows that were reached, as a backward loop never does."""
        users = [node for node in self.program.nodes if ys in node.args]
        is_residual = all(
            n.prim is scan and n.params.counted and ys not in n.args[: n.params.n_consts + n.params.n_carry]
            for n in users
        )
        return ys in self.program.outputs or not is_residual


def _row(view: View, array: Node) -> View:
    size = math.prod(array.shape[1:])
    return View(
        Buffer(view.buffer.dtype, size, "row", owner=view._replace(strides=(size,))), 0, view.strides[1:]
    )


def fuse(program: Program, inputs: Sequence[Buffer], outputs: Sequence[Buffer | None]) -> list[Step]:
    """The steps that fill `outputs` from `inputs`, all in C order. An output of `None` is not wanted."""
    views = [View(buffer, 0, c_strides(x.shape)) for x, buffer in zip(program.inputs, inputs)]
    # No kernel could copy an output of another dtype into its place, so NumPy computes each there.
    own = [
        e.maximum(y, y) if home and y.dtype not in DTYPES else y for y, home in zip(program.outputs, outputs)
    ]
    program = Program(program.inputs, tuple(own))
    return _Planner(program, views, outputs, Constants()).schedule.finish({home for home in outputs if home})
