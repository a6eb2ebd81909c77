"""A kernel as an LLVM function of the addresses of its buffers."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

from ..kernels import Box, Buffer, Expr, Kernel, Store, identity
from .access import Memory, Point
from .assembly import Builder, Module, Value, type_of
from .loops import Nest, Piece
from .scalar_ops import compute


class _Accumulator(NamedTuple):
    variable: str
    point: Point


class _Emitter:
    def __init__(self, kernel: Kernel, nest: Nest, builder: Builder) -> None:
        self.kernel, self.nest, self.builder = kernel, nest, builder
        self.memory = Memory(builder, nest.axis, nest.lanes, nest.views)
        self.pieces: dict[int, Piece] = {}
        self.sums: dict[Store, dict[Hashable, _Accumulator]] = {}
        self.starts: dict[Store, list[str]] = {}

    def loops(self, level: int) -> None:
        """Emit the loops from `level` inwards."""
        builder, nest = self.builder, self.nest
        opened = [s for s in self.kernel.stores if s.reduced and nest.level(s) == level]
        place = len(builder.lines)
        builder.do("")  # the accumulators are known, and set here, once the body has been written
        for store in opened:
            self.sums[store], self.starts[store] = {}, []
        if level == len(nest.order):
            self.body()
        for piece in nest.pieces[axis := nest.order[level]] if level < len(nest.order) else ():
            with self.turns(axis, piece) as index:
                self.pieces[axis], self.memory.indices[axis] = piece, index
                self.loops(level + 1)
            del self.pieces[axis], self.memory.indices[axis]
        builder.lines[place] = "\n".join(line for store in opened for line in self.starts[store])
        for store in opened:
            if store.running is None:
                self.flush(store)

    @contextmanager
    def turns(self, axis: int, piece: Piece) -> Iterator[str]:
        """The loop over a piece. Chunks share the longest piece out, and the outer two take the others."""
        builder, nest = self.builder, self.nest
        start, stop = str(piece.start), str(piece.stop)
        condition: Any = nullcontext()
        if axis == nest.split and nest.tile and piece == nest.longest(axis):
            tile = Value(builder, "i64", 1, "%chunk")
            first = tile * nest.tile
            start, stop = first.name, tile.equals(nest.chunks - 1).select(piece.stop, first + nest.tile).name
        elif axis == nest.split and piece == nest.longest(axis):
            chunk = Value(builder, "i64", 1, "%chunk")
            edges = [
                (c * piece.turns).binary("udiv", nest.chunks) * piece.step + piece.start
                for c in (chunk, chunk + 1)
            ]
            start, stop = edges[0].name, edges[1].name
        elif axis == nest.split:
            owner = 0 if piece.start < nest.longest(axis).start else nest.chunks - 1
            condition = builder.rarely(builder.get(f"icmp eq i64 %chunk, {owner}"))
        elif nest.stretches and piece.start >= (longest := nest.longest(axis)).start:
            beyond = piece.start - longest.stop
            start = start if piece == longest else builder.get(f"add nsw i64 %end, {beyond}")
            stop = builder.get(f"add nsw i64 %end, {piece.stop - longest.stop}")
        with (
            condition,
            builder.loop(start, stop, piece.step) if piece.turns > 1 else nullcontext(start) as index,
        ):
            yield index

    def narrow(self, point: Point, box: Box) -> Point | None:
        """The point with only those lanes that lie in the box, or `None` if there are none."""
        low, high = point.low, point.high
        for axis, start, stop in box:
            # Loops are cut at the edges of every box, so what holds in the first turn holds in all.
            at = self.pieces[axis].start + point.offsets[axis] if axis in self.pieces else 0
            if axis == self.nest.axis:
                low, high = max(low, start - at), min(high, stop - at)
            elif not start <= at < stop:
                return None
        return Point(point.offsets, low, high) if low < high else None

    def body(self) -> None:
        nest = self.nest
        copies = [
            range(0, p.step, p.width) if (p := self.pieces.get(k)) else [0] for k in range(len(nest.extents))
        ]
        for offsets in itertools.product(*copies):
            for store in self.kernel.stores:
                bounds = tuple([(k, 0, n) for k, n in enumerate(nest.bounds[store])])
                if point := self.narrow(Point(offsets, 0, nest.lanes), bounds):
                    self.store(store, point)

    def value(self, expr: Expr, point: Point) -> Value:
        while expr.op == "load" and expr.data in self.kernel.computed:
            expr = self.kernel.computed[expr.data]
        lanes = (point.low, point.high) if self.nest.axis in expr.axes else None
        key = expr, lanes, tuple([(self.memory.indices.get(k), point.offsets[k]) for k in expr.axes])
        known = self.builder.known
        if key not in known:
            known[key] = self.compute(expr, point)
        found: Value = known[key]
        return found

    def compute(self, expr: Expr, point: Point) -> Value:
        if expr.op == "constant":
            return self.builder.constant(type_of(expr.dtype), self.nest.lanes, expr.data)
        if expr.op == "load":
            return self.memory.load(expr.data, point)
        if expr.op == "gather":
            view, stride, count = expr.data
            rows = self.rows(expr.args[0], stride, count, point)
            return self.memory.load(view, point, rows)
        if expr.op == "inside":
            inner = self.narrow(point, expr.data)
            if inner is None or inner == point:
                return self.value(expr.args[inner is None], point)
            return self.memory.mask(inner).select(
                self.value(expr.args[0], inner), self.value(expr.args[1], point)
            )
        return compute(expr.op, expr.dtype, *[self.value(a, point) for a in expr.args])

    def rows(self, row: Expr, stride: int, count: int, point: Point) -> Value:
        """Offsets for indices that arrive at run time. A guard reports a bad one; this defuses it."""
        offsets = self.value(row, point).intrinsic("umin", count - 1) * stride
        return offsets if self.nest.axis in row.axes else offsets.lane(0)

    def store(self, store: Store, point: Point) -> None:
        if store.reduced:
            return self.accumulate(store, point)
        value = self.value(store.value, point)
        rows = self.rows(*store.rows, point) if store.rows else None
        self.memory.store(store.target, point, value, self.joiner(store) if store.updates else None, rows)

    def joiner(self, store: Store) -> Callable[[Value, Value], Value]:
        assert store.combine
        combine, dtype = store.combine, store.value.dtype
        return lambda old, new: compute(combine, dtype, old, new)

    def accumulate(self, store: Store, point: Point) -> None:
        assert store.combine
        builder, expr = self.builder, store.value
        start = builder.constant(type_of(expr.dtype), self.nest.lanes, identity(store.combine, expr.dtype))
        if point.offsets not in self.sums[store]:
            variable = builder.variable(start.kind)
            self.sums[store][point.offsets] = _Accumulator(variable, point)
            self.starts[store].append(f"store {start}, ptr {variable}")
        variable = self.sums[store][point.offsets].variable
        old = Value(builder, start.element, start.lanes, builder.get(f"load {start.kind}, ptr {variable}"))
        if store.combine == "add" and expr.op in ("multiply", "square") and store.running is None:
            new = self.value(expr.args[0], point).fma(self.value(expr.args[-1], point), old)
        else:
            new = self.joiner(store)(old, self.value(expr, point))
        if self.nest.axis in store.reduced and point.high - point.low < self.nest.lanes:
            new = self.memory.mask(point).select(new, old)
        builder.do(f"store {new}, ptr {variable}")
        if store.running is not None:
            self.memory.store(store.target, point, new)

    def flush(self, store: Store) -> None:
        """Join the accumulators that belong to the same entries, and write those."""
        builder, join, dtype = self.builder, self.joiner(store), store.value.dtype
        like = builder.constant(type_of(dtype), self.nest.lanes, 0)
        across = self.nest.axis in store.reduced
        groups: dict[Point, list[Value]] = defaultdict(list)
        for variable, point in self.sums[store].values():
            offsets = tuple([0 if k in store.reduced else offset for k, offset in enumerate(point.offsets)])
            loaded = Value(
                builder, like.element, like.lanes, builder.get(f"load {like.kind}, ptr {variable}")
            )
            groups[Point(offsets, 0, 1) if across else point._replace(offsets=offsets)].append(loaded)
        for point, totals in groups.items():
            while len(totals) > 1:
                totals = [*totals[2:], join(totals[0], totals[1])]
            (total,) = totals
            while across and total.lanes > 1:
                half = total.lanes // 2
                total = join(total.shuffle(range(half)), total.shuffle(range(half, 2 * half)))
            self.memory.store(store.target, point, total, join if self.nest.revisits(store) else None)


class Function(NamedTuple):
    name: str
    #: For each of its pointers, the buffer and the entry. The chunk or the end of a piece may follow.
    arguments: Sequence[tuple[Buffer, int]]


def emit(kernel: Kernel, module: Module, may_inline: bool = True) -> Function:
    """Kernels that differ only in where their arrays lie share one function."""
    nest: Nest = kernel.nest
    emitter, points = _Emitter(kernel, nest, Builder(module)), math.prod(kernel.shape)
    emitter.memory.unmasked = points <= 16
    emitter.loops(0)
    emitter.builder.do("ret void")
    pointers = emitter.memory.pointers
    signature = [f"ptr noalias {name}" for name, _ in pointers.values()] + ["i64 %chunk"] * (nest.chunks > 1)
    signature += ["i64 %end"] * nest.stretches
    inlining = "alwaysinline" if may_inline and points <= 64 and not nest.stretches else "noinline"
    name = module.define(", ".join(signature), emitter.builder.body(), inlining)
    return Function(name, [(buffer, origin) for buffer, (_, origin) in pointers.items()])
