"""The parts of a plan: buffers, expressions over loop indices, and the steps that fill the buffers."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from diffiface.ir.core import DType, Node, Shape


@dataclass(eq=False)
class Buffer:
    dtype: DType
    size: int
    #: A `row` is the part of another buffer that a loop is at. A `local` lives in registers, if LLVM can.
    home: Literal["input", "output", "constant", "scratch", "row", "local"] = "scratch"
    #: The number of the input or output, the address of the constant, or the offset in the scratch memory.
    place: int = 0
    #: The array that owns the memory of a constant, or for a row the view that has one entry for each turn.
    owner: Any = None

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


class View(NamedTuple):
    """Entries of a buffer. The offset and the strides count entries, not bytes."""

    buffer: Buffer
    offset: int
    strides: tuple[int, ...]


def c_strides(shape: Shape) -> tuple[int, ...]:
    return tuple([math.prod(shape[k + 1 :]) if n > 1 else 0 for k, n in enumerate(shape)])


#: `(axis, start, stop)` for each loop index that is restricted.
Box: TypeAlias = tuple[tuple[int, int, int], ...]


_NO_AXES = frozenset[int]()


class Expr:
    """A value at each point of a kernel's loops. Equal expressions are one object.

    `op` is the name of an elementwise primitive, or one of:

    - `constant`: `data` is the value.
    - `load`: `data` is a view, with a stride for each loop.
    - `gather`: `data` is such a view, the stride of a row and the number of rows. The argument is the row.
    - `inside`: the first argument within the box in `data`, where alone it is evaluated, else the second.
    """

    __slots__ = ("args", "axes", "data", "dtype", "op", "view")

    def __init__(self, op: str, dtype: DType, args: tuple[Expr, ...], data: Any) -> None:
        self.op, self.dtype, self.args, self.data = op, dtype, args, data
        self.view: View | None = data if op == "load" else data[0] if op == "gather" else None
        #: The loops on which it depends.
        self.axes: frozenset[int] = _NO_AXES
        for a in args:
            self.axes = self.axes | a.axes if a.axes else self.axes
        if self.view and self.view.strides:
            self.axes |= {k for k, step in enumerate(self.view.strides) if step}
        elif op == "inside":
            self.axes |= {axis for axis, _, _ in data}


@dataclass(eq=False)
class Store:
    """Writes `value` to `target` at each point of `extent`. Along a loop with stride 0 it reduces."""

    target: View
    value: Expr
    extent: Shape
    #: The elementwise operation that joins values that meet, if any do.
    combine: str | None = None
    #: Whether they also join what the target held before.
    updates: bool = False
    #: For a scatter: the row, the stride of a row and the number of rows.
    rows: tuple[Expr, int, int] | None = None
    #: For an accumulation: the loop along which each running total is written.
    running: int | None = None
    #: What it computes, for reports.
    node: Node | None = None

    @property
    def reduced(self) -> list[int]:
        """The loops that run without moving the target."""
        if self.running is not None:
            return [self.running]
        steps = () if self.rows else self.target.strides
        return [k for k, (n, step) in enumerate(zip(self.extent, steps)) if n > 1 and not step]

    @property
    def roots(self) -> list[Expr]:
        return [self.value, self.rows[0]] if self.rows else [self.value]


def reachable(roots: list[Expr], instead: dict[View, Expr] | None = None) -> list[Expr]:
    """The roots and all that they are computed from. A load of a view in `instead` is that expression."""
    found: dict[Expr, None] = {}
    stack = list(roots)
    while stack:
        expr = stack.pop()
        if instead and expr.op == "load" and expr.data in instead:
            stack.append(instead[expr.data])
        elif expr not in found:
            found[expr] = None
            stack += expr.args
    return list(found)


@dataclass(eq=False)
class Kernel:
    """Stores that share one nest of loops."""

    shape: Shape
    stores: list[Store] = field(default_factory=list)
    #: What the kernel itself computes, so that its later stores need not load it.
    computed: dict[View, Expr] = field(default_factory=dict)
    #: Whether it takes no more stores, because its loops must suit the one that it has.
    closed: bool = False
    #: Its loops, once they have been chosen.
    nest: Any = None

    def expressions(self) -> list[Expr]:
        return reachable([root for store in self.stores for root in store.roots], self.computed)

    def reads(self) -> Iterator[Buffer]:
        return (view.buffer for expr in self.expressions() if (view := expr.view))

    def writes(self) -> Iterator[Buffer]:
        return (store.target.buffer for store in self.stores)


@dataclass(eq=False)
class Call:
    """A node that NumPy computes. A result that nothing needs has no view."""

    node: Node
    operands: list[View]
    results: list[View | None]

    def reads(self) -> Iterator[Buffer]:
        return (view.buffer for view in self.operands)

    def writes(self) -> Iterator[Buffer]:
        return (view.buffer for view in self.results if view)


@dataclass(eq=False)
class Repeat:
    """A `scan`."""

    iterations: range
    rows: list[Buffer]
    before: list[Step]
    body: list[Step]
    after: list[Step]
    #: The buffers that it changes in place, and that therefore outlive it.
    kept: list[Buffer]
    #: Where it finds the number of its iterations, or whether to go on, unless it always runs them all.
    count: View | None
    flag: Buffer | None
    #: The rows of which those that it does not reach must be set to zero.
    cleared: list[Buffer]
    #: Rows of arrays of two, each with the one that it is in even iterations. A large carry and its next
    #: value change places in such an array, which saves copying one to the other.
    alternating: dict[Buffer, int]

    def steps(self) -> list[Step]:
        return [*self.before, *self.body, *self.after]

    def _outside(self, buffers: Iterator[Buffer]) -> Iterator[Buffer]:
        return (
            buffer.owner.buffer if buffer in self.rows or buffer in self.alternating else buffer
            for buffer in buffers
        )

    def reads(self) -> Iterator[Buffer]:
        yield from [self.count.buffer] if self.count else ()
        yield from self._outside(buffer for step in self.steps() for buffer in step.reads())

    def writes(self) -> Iterator[Buffer]:
        yield from self.kept
        yield from self._outside(buffer for step in self.steps() for buffer in step.writes())


@dataclass(eq=False)
class Tiled:
    """Kernels that all run on one tile of `rows` of a long axis before any goes on to the next.

    The last tile also takes the rows that are left over. Threads share the tiles out in `chunks`.
    """

    kernels: list[Kernel]
    rows: int
    tiles: int
    chunks: int
    #: The buffers that hold only the tile that a chunk is at, with the stride of the axis in each.
    inner: dict[Buffer, int]

    def steps(self) -> list[Step]:
        return list(self.kernels)

    def reads(self) -> Iterator[Buffer]:
        return (buffer for kernel in self.kernels for buffer in kernel.reads())

    def writes(self) -> Iterator[Buffer]:
        return (buffer for kernel in self.kernels for buffer in kernel.writes())


Step: TypeAlias = Kernel | Call | Repeat | Tiled


def leaves(steps: list[Step]) -> Iterator[Kernel | Call]:
    for step in steps:
        yield from leaves(step.steps()) if isinstance(step, Repeat | Tiled) else [step]


def is_for_interpreter(step: Step) -> bool:
    """Tell whether a step is a kernel that has been left without loops, to run as bytecode."""
    return isinstance(step, Kernel) and step.nest is None


def copying(target: Buffer, source: Buffer) -> Store:
    shape = () if source.size == 1 else (source.size,)
    whole = c_strides(shape)
    return Store(View(target, 0, whole), Expr("load", source.dtype, (), View(source, 0, whole)), shape)


def identity(combine: str, dtype: DType) -> Any:
    """What a reduction starts from."""
    if combine in ("add", "multiply"):
        return dtype.type(combine == "multiply")
    if dtype.kind == "i":
        return dtype.type(np.iinfo(dtype).min if combine == "maximum" else np.iinfo(dtype).max)
    return (
        dtype.type(combine == "minimum")
        if dtype.kind == "b"
        else dtype.type(math.inf if combine == "minimum" else -math.inf)
    )
