"""From a program to steps: which nodes get memory, and which stores share a kernel.

Elementwise nodes and views are computed inside the stores that use them. A node gets memory only where that
would repeat too much work, and loses it again if all who read it end up in the kernel that computes it.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

from diffiface.ir.core import TUPLE, DType, Node, Program, constant, item, placeholder, uniform
from diffiface.ir.primitives import reductions as r
from diffiface.ir.primitives import structure as s
from diffiface.ir.primitives.elementwise import Elementwise
from diffiface.ir.primitives.products import matmul
from diffiface.ir.scan import Loop, scan

from ..emit.scalar_ops import cost_of
from ..kernels import Buffer, Call, Expr, Repeat, Step, Store, View, c_strides, copying, reachable
from ..lower.rewrites import COMBINERS, is_native
from .indices import VIEWS, Index, regroups, seen_from, sliced, through, whole, within
from .layout import Constants, long_axis, strides_with_innermost
from .schedule import Schedule

_REPEATABLE = 10  # the cost, in additions, up to which computing a value again beats storing it
_CACHED = 2**17  # entries, beyond which storing and loading cost several times as much
_INLINABLE = 150  # bounds the size and the depth of an expression
_ADDRESSED, _CONTIGUOUS = 1, 2


def _load_cost(view: View, node: Node) -> int:
    return 7 if math.prod([n for n, step in zip(node.shape, view.strides) if step]) > _CACHED else 1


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
        self, program: Program, inputs: Sequence[View], outputs: Sequence[Buffer | None], constants: Constants
    ) -> None:
        self.schedule, self.constants = Schedule(), constants
        self.views = dict(zip(program.inputs, inputs))
        self.costs: dict[Node, int] = {}
        self.exprs: dict[Hashable, Expr] = {}
        self.lowered: dict[tuple[Node, Index, int], Expr] = {}
        self.homes: dict[Node, Buffer] = {}
        self.needs: dict[Node, int] = defaultdict(int)
        self.uses: Counter[Node] = Counter()
        self.items = {(n.args[0], n.params): n for n in program.nodes if n.prim is item}

        wanted = [(node, home) for node, home in zip(program.outputs, outputs) if home]
        for node, home in wanted:
            self.uses[node] += 1
            while node.prim is s.reshape:
                node = node.args[0]
            called = (
                node.args and node.args[0].prim is not scan and (node.prim is item or not is_native(node))
            )
            if node.args and not (called and home.home == "row"):  # NumPy is not told which turn it is
                self.homes.setdefault(node, home)
        for node in reversed(program.nodes):
            self._note_needs(node)
        for node in program.nodes:
            if node.prim is not placeholder and node.prim is not item:
                self.schedule.node = node
                self._place(node)
        taken = set(self.homes.values())
        for node, home in wanted:
            if home not in taken and node.size:
                self.schedule.add(Store(View(home, 0, c_strides(node.shape)), self._all_of(node), node.shape))

    def _note_needs(self, node: Node) -> None:
        """How often the arguments of a node are evaluated, and whether they must lie in memory."""
        if not node.args or node.prim is item:
            return
        native = is_native(node)
        repeats = self.uses[node] if node.prim in VIEWS else 1
        for k, arg in enumerate(node.args):
            self.uses[arg] += repeats
            need = _ADDRESSED if not native or node.prim is matmul or (node.prim is s.take and k == 0) else 0
            if node.prim is scan:
                need = 0 if 0 <= k - node.params.n_fixed < node.params.n_state else _CONTIGUOUS
            elif regroups(node) or (native and node.prim is matmul and k and min(node.shape[-2:]) >= 4):
                need = _CONTIGUOUS
            elif node.prim is s.broadcast or (node.prim in (s.take, s.scatter_add) and arg.size < node.size):
                need = max(need, _ADDRESSED)
            elif node.prim in VIEWS and self.needs[node]:
                need = _ADDRESSED
            self.needs[arg] = max(self.needs[arg], need)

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
            or prim is s.take
            or isinstance(prim, Elementwise)
            or (joins and _is_piecewise(node))
        ):
            cost = sum(
                _load_cost(self.views[a], a) if a in self.views else self.costs[a] for a in node.args
            ) + cost_of(prim.name)
            self.costs[node] = cost
            cheap = _REPEATABLE * (3 if node.size > _CACHED else 1)
            repeated = self.uses[node] > 1 and cost > (cheap if node.shape else 0)
            if need or repeated or node in self.homes or cost > (3 * cheap if joins else _INLINABLE):
                self._store_parts(node) if prim is s.concat else self._store(node)
        elif joins:
            self._store_parts(node)
        elif prim is s.scatter_add:
            self._scatter(node)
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
            return self._expr("load", node.dtype, data=seen_from(self.views[node], index, loops))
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

    # Steps

    def _allocate(self, node: Node, innermost: int | None = None) -> View:
        free = node not in self.homes and self.needs[node] != _CONTIGUOUS
        strides = strides_with_innermost(node.shape, innermost if free else None)
        self.views[node] = View(self.homes.get(node) or Buffer(node.dtype, node.size), 0, strides)
        return self.views[node]

    def _innermost(self, node: Node, value: Expr, loops: Sequence[int]) -> int | None:
        """A long axis that the operands have innermost, and that the result should therefore have there."""
        axis = long_axis(node.shape, c_strides(node.shape))
        views = [view for expr in reachable([value]) if (view := expr.view)] if axis is not None else []
        return axis if axis is not None and any(v.strides[loops[axis]] == 1 for v in views) else None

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

    def _repeat(self, node: Node) -> None:
        loop: Loop = node.params
        fixed, first, arrays = loop.split(node.args)
        results = [self.items.get((node, k)) for k in range(len(loop.results))]
        state, following = ([Buffer(a.dtype, a.size) for a in first] for _ in range(2))
        inputs = [
            *[self.views[a] for a in fixed],
            *[View(b, 0, c_strides(a.shape)) for a, b in zip(first, state)],
        ]
        rows = [_row(self.views[a]) for a in arrays]
        stacks = [_row(self._allocate(n)).buffer if n else None for n in results[loop.n_state :]]

        before, handover, after = Schedule(), Schedule(), Schedule()
        for a, view, new, result in zip(first, inputs[len(fixed) :], following, results):
            if a.size:
                before.add(Store(view, self._all_of(a), a.shape))
                handover.add(copying(view.buffer, new))
                if result:
                    after.add(copying(self._allocate(result).buffer, view.buffer))
        planner = _Planner(loop.body, [*inputs, *rows], [*following, *stacks], self.constants)
        body = planner.schedule.finish({*following, *filter(None, stacks)}) + handover.steps
        moving = [*[row.buffer for row in rows], *filter(None, stacks)]
        self.schedule.call(Repeat(loop.turns, moving, before.steps, body, after.steps))


def _row(view: View) -> View:
    each = view._replace(strides=view.strides[:1])
    return View(Buffer(view.buffer.dtype, view.strides[0], "row", owner=each), 0, view.strides[1:])


def fuse(program: Program, inputs: Sequence[Buffer], outputs: Sequence[Buffer | None]) -> list[Step]:
    """The steps that fill `outputs` from `inputs`, all in C order. An output of `None` is not wanted."""
    views = [View(buffer, 0, c_strides(x.shape)) for x, buffer in zip(program.inputs, inputs)]
    return _Planner(program, views, outputs, Constants()).schedule.finish({home for home in outputs if home})
