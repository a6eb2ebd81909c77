"""Loads and stores of one vector of a kernel. No lane that is switched off ever touches memory."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from ..kernels import Buffer, View
from .assembly import Builder, Value, type_of


class Point(NamedTuple):
    """One copy of a loop body: its offset from each loop's index, and the lanes that count."""

    offsets: tuple[int, ...]
    low: int
    high: int


def _stored_type(buffer: Buffer) -> str:
    return "i8" if buffer.dtype.kind == "b" else type_of(buffer.dtype)


class Memory:
    def __init__(self, builder: Builder, axis: int | None, lanes: int, views: Mapping[View, View]) -> None:
        """`views` has those that are to stand for others, with the same order of entries."""
        self.builder, self.axis, self.lanes, self.views = builder, axis, lanes, views
        #: The index of each loop that is open.
        self.indices: dict[int, str] = {}
        #: The argument of the function for each buffer, and the entry that it points to.
        self.pointers: dict[Buffer, tuple[str, int]] = {}
        #: Whether to do without masks, which would keep a small array out of the registers.
        self.unmasked = False

    def mask(self, point: Point, *, backwards: bool = False) -> Value:
        lanes = [point.low <= k < point.high for k in range(self.lanes)]
        return self.builder.constants("i1", lanes[::-1] if backwards else lanes)

    def _stride(self, view: View) -> int:
        return 0 if self.axis is None else view.strides[self.axis]

    def _address(self, view: View, point: Point, lane: int, rows: Value | None) -> str:
        builder, element, view = self.builder, _stored_type(view.buffer), self.views.get(view, view)
        address, origin = self.pointers.setdefault(view.buffer, (f"%p{len(self.pointers)}", view.offset))
        moves = [
            builder.pure(f"mul nsw i64 {i}, {view.strides[k]}")
            for k, i in self.indices.items()
            if view.strides[k]
        ]
        moves += [rows.lane(lane).name] if rows else []
        fixed = view.offset - origin + lane * self._stride(view)
        fixed += sum(map(int.__mul__, view.strides, point.offsets))
        for move in (*moves, fixed):
            address = builder.pure(f"getelementptr {element}, ptr {address}, i64 {move}")
        return address

    def _read(self, buffer: Buffer, address: str, lanes: int, mask: Value | None = None) -> Value:
        builder, align = self.builder, buffer.dtype.itemsize
        zero = builder.constant(_stored_type(buffer), lanes, 0)
        if mask:
            name = f"llvm.masked.load.{zero.suffix}.p0"
            found = builder.call(zero.kind, name, f"ptr {address}", f"i32 {align}", str(mask), str(zero))
        else:
            found = builder.get(f"load {zero.kind}, ptr {address}, align {align}")
        value = Value(builder, zero.element, lanes, found)
        return value.compare("ne", 0) if zero.element == "i8" else value

    def _write(self, buffer: Buffer, address: str, value: Value, mask: Value | None = None) -> None:
        value, align = value.convert("zext", "i8") if value.element == "i1" else value, buffer.dtype.itemsize
        if mask:
            name = f"llvm.masked.store.{value.suffix}.p0"
            self.builder.call("void", name, str(value), f"ptr {address}", f"i32 {align}", str(mask))
        else:
            self.builder.do(f"store {value}, ptr {address}, align {align}")

    def _as_block(self, view: View, point: Point, rows: Value | None) -> tuple[str, Value | None] | None:
        """The address and the mask, if the lanes lie side by side in memory, in either direction."""
        stride = self._stride(view)
        partial = point.high - point.low < self.lanes
        if abs(stride) != 1 or (rows and rows.lanes > 1) or (partial and self.unmasked):
            return None
        mask = self.mask(point, backwards=stride < 0) if partial else None
        return self._address(view, point, 0 if stride > 0 else self.lanes - 1, rows), mask

    def _oriented(self, view: View, value: Value) -> Value:
        return value.shuffle(range(self.lanes)[::-1]) if self._stride(view) < 0 else value

    def load(self, view: View, point: Point, rows: Value | None = None) -> Value:
        """`rows` holds a further offset, for all lanes or for each."""
        if block := self._as_block(view, point, rows):
            return self._oriented(view, self._read(view.buffer, block[0], self.lanes, block[1]))
        if not self._stride(view) and not (rows and rows.lanes > 1):
            return self._read(view.buffer, self._address(view, point, 0, rows), 1).splat(self.lanes)
        value = self.builder.constant(type_of(view.buffer.dtype), self.lanes, 0)
        for lane in range(point.low, point.high):
            value = value.with_lane(lane, self._read(view.buffer, self._address(view, point, lane, rows), 1))
        return value

    def store(
        self,
        view: View,
        point: Point,
        value: Value,
        join: Callable[[Value, Value], Value] | None = None,
        rows: Value | None = None,
    ) -> None:
        """`join` combines what is there with the value. Lanes that may meet are written one by one."""
        buffer = view.buffer
        if block := self._as_block(view, point, rows):
            value = self._oriented(view, value)
            value = join(self._read(buffer, block[0], self.lanes, block[1]), value) if join else value
            return self._write(buffer, block[0], value, block[1])
        for lane in range(point.low, point.high):
            address, scalar = self._address(view, point, lane, rows), value.lane(lane)
            self._write(buffer, address, join(self._read(buffer, address, 1), scalar) if join else scalar)
