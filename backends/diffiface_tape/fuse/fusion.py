"""From a program to steps: which nodes get memory, and which stores share a kernel.

Elementwise nodes and views are computed inside the stores that use them. A node gets memory only where that
would repeat too much work, and loses it again if all who read it end up in the kernel that computes it.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence

from diffiface.ir.core import TUPLE, Node, Program, constant, item, placeholder, uniform
from diffiface.ir.in_place import in_place_order, predecessor
from diffiface.ir.primitives import elementwise as e
from diffiface.ir.primitives import reductions as r
from diffiface.ir.primitives import structure as s
from diffiface.ir.primitives import windows as w
from diffiface.ir.primitives.elementwise import Elementwise
from diffiface.ir.primitives.products import matmul
from diffiface.ir.scan import Loop, scan

from ..emit.scalar_ops import cost_of
from ..kernels import Buffer, Call, Expr, Step, Store, View, c_strides, reachable
from ..lower.rewrites import COMBINERS, DTYPES, is_native
from .expressions import Expressions, part_keys
from .indices import VIEWS, regroups, seen_from, sliced, through, whole
from .layout import Constants, long_axis, strides_with_innermost
from .repeats import repeat
from .schedule import Schedule

_REPEATABLE = 10  # the cost, in additions, up to which computing a value again beats storing it
_CACHED = 2**17  # entries, beyond which storing and loading cost several times as much
_INLINABLE = 150  # bounds the size and the depth of an expression
_ADDRESSED, _CONTIGUOUS = 1, 2


def _load_cost(view: View, node: Node) -> int:
    is_far = node.shape and math.prod([n for n, step in zip(node.shape, view.strides) if step]) > _CACHED
    return 7 if is_far else 1


def _is_piecewise(node: Node) -> bool:
    """Whether an `embed` or a `concat` can be an expression. Every edge of a part splits the loops."""
    if len(node.args) > 6 or node.size < 16:
        return False
    ranges = [(k, entry) for key in part_keys(node) for k, entry in enumerate(key)]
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
        self.exprs = Expressions(self.views)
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
                self.schedule.add(
                    Store(View(home, 0, c_strides(node.shape)), self.exprs.of(node), node.shape)
                )

    def of_body(self, loop: Loop, inputs: Sequence[View], outputs: Sequence[Buffer | None]) -> _Planner:
        return _Planner(loop.body, inputs, outputs, self.constants, [loop.carry[k] for k in loop.buffers])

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
            return self.schedule.call(repeat(self, node)) if prim is scan else self._call(node)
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

    def allocate(self, node: Node, innermost: int | None = None) -> View:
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
        value = self.exprs.of(node)
        target = self.allocate(node, self._innermost(node, value, range(node.ndim)))
        self.schedule.add(Store(target, value, node.shape), whole_value=True)

    def _clear(self, node: Node) -> View:
        target = self.allocate(node)
        self.schedule.add(Store(target, self.exprs.zero(node.dtype), node.shape))
        return target

    def _store_parts(self, node: Node) -> None:
        adds = node.prim is s.embed
        target = self._clear(node) if adds else self.allocate(node)
        for part, key in zip(node.args, part_keys(node)):
            if part.size:
                place = seen_from(target, sliced(key, whole(part.shape)), part.ndim)
                self.schedule.add(
                    Store(place, self.exprs.of(part), part.shape, "add" if adds else None, adds)
                )

    def _scatter(self, node: Node) -> None:
        x, rows = node.args
        target, index = self._clear(node), whole(x.shape)
        place = seen_from(target._replace(strides=target.strides[1:]), index[rows.ndim :], x.ndim)
        row = self.exprs.at(rows, index[: rows.ndim], x.ndim), target.strides[0], node.shape[0]
        self.schedule.add(Store(place, self.exprs.of(x), x.shape, "add", updates=True, rows=row))

    def _update(self, node: Node) -> None:
        x, _, value = node.args
        if node in self.overwritten:
            self.views[node] = self.views[x]
        else:
            self.schedule.add(Store(self.allocate(node), self.exprs.of(x), x.shape))
        place, rows = self.exprs.window(node, self.views[node], whole(value.shape), value.ndim)
        adds = node.prim is w.accumulate
        store = Store(place, self.exprs.of(value), value.shape, "add" if adds else None, adds, rows)
        self.schedule.add(store, alone=True)  # so that it comes after all that read the old entries

    def _reduce(self, node: Node) -> None:
        x = node.args[0]
        value, running = self.exprs.of(x), None if isinstance(node.prim, r.Reduction) else node.params
        kept = [k for k in range(x.ndim) if running is not None or k not in node.params]
        target = self.allocate(node, self._innermost(node, value, kept))
        place = seen_from(target, tuple([whole(x.shape)[k] for k in kept]), x.ndim)
        self.schedule.add(
            Store(place, value, x.shape, COMBINERS[node.prim], running=running), alone=running is not None
        )

    def _product(self, node: Node) -> None:
        a, b = node.args
        shape = (*node.shape, a.shape[-1])
        *batch, i, j, k = whole(shape)
        factors = self.exprs.at(a, (*batch, i, k), len(shape)), self.exprs.at(b, (*batch, k, j), len(shape))
        value = self.exprs.make("multiply", node.dtype, factors)
        target = self.allocate(node, self._innermost(node, value, range(node.ndim)))
        self.schedule.add(
            Store(seen_from(target, (*batch, i, j), len(shape)), value, shape, "add"), alone=True
        )

    def _call(self, node: Node) -> None:
        count = len(node.prim.results(node)) if node.dtype is TUPLE else 0
        results = [self.items.get((node, k)) for k in range(count)] if count else [node]
        for a in node.args:
            if self.views[a].buffer.home == "row":
                value, self.views[a] = self.exprs.of(a), View(Buffer(a.dtype, a.size), 0, c_strides(a.shape))
                self.schedule.add(Store(self.views[a], value, a.shape))
        operands = [self.views[a] for a in node.args]
        self.schedule.call(Call(node, operands, [self.allocate(n) if n else None for n in results]))


def fuse(program: Program, inputs: Sequence[Buffer], outputs: Sequence[Buffer | None]) -> list[Step]:
    """The steps that fill `outputs` from `inputs`, all in C order. An output of `None` is not wanted."""
    views = [View(buffer, 0, c_strides(x.shape)) for x, buffer in zip(program.inputs, inputs)]
    # No kernel could copy an output of another dtype into its place, so NumPy computes each there.
    own = [
        e.maximum(y, y) if home and y.dtype not in DTYPES else y for y, home in zip(program.outputs, outputs)
    ]
    program = Program(program.inputs, tuple(own))
    return _Planner(program, views, outputs, Constants()).schedule.finish({home for home in outputs if home})
