"""Settling how each step runs: compiled or interpreted, its loops, its threads, and its registers."""

from __future__ import annotations

import math
from dataclasses import replace

from diffiface.ir.core import Shape
from diffiface.ir.primitives.elementwise import Elementwise

from ..host import Target
from ..kernels import Buffer, Call, Expr, Kernel, Repeat, Step, Store, Tiled, View, identity, leaves
from .loops import Nest, choose_loops
from .tiling import Group, grouped

_MOST_COMPILED = 4000  # operations in tiny kernels. LLVM takes about a second for so many.
_TINY = 32  # points
#: Among so many shapes, kernels between these sizes share their code, although that is not unrolled.
_MANY_SHAPES, _VECTOR, _STRETCHED = 32, 16, 20_000
_WORTH_THREADS = 100_000  # cycles
_BESIDE_BLAS = 30  # times as many beside BLAS, whose threads spin on the cores that ours need
_CYCLES_PER_CHUNK = 25_000
_MOST_CHUNKS, _MOST_CHUNKS_OF_TILES = 64, 16
_LOCAL_BYTES, _STACK_BYTES = 1024, 2**16


def _is_tiny(kernel: Kernel) -> bool:
    indexed = any(store.rows for store in kernel.stores) or any(
        e.op == "gather" for e in kernel.expressions()
    )
    return math.prod(kernel.shape) <= _TINY and not indexed


def _may_start_blas(call: Call) -> bool:
    return not isinstance(call.node.prim, Elementwise) and any(
        a.ndim > 1 and a.size > 4096 for a in call.node.args
    )


def _split(kernel: Kernel, nest: Nest, least: float) -> None:
    """The chunks depend on the kernel alone, so that the result does not depend on the threads."""
    axes = [
        k
        for k in nest.order
        if all(k != s.running and (s.target.strides[k] or not s.rows) for s in kernel.stores)
    ]
    may_overlap = any(s.rows and s.rows[0].axes and s.rows[1] == 1 for s in kernel.stores)  # as windows do
    if nest.cycles < least or may_overlap or not axes:
        return
    axis = max(axes, key=lambda k: min(nest.longest(k).turns, 8))
    shared = [store.target.buffer.size for store in kernel.stores if axis in store.reduced]
    affordable = nest.cycles / (4 * sum(shared) + _CYCLES_PER_CHUNK)
    chunks = min(nest.longest(axis).turns, _MOST_CHUNKS, int(affordable))
    if chunks > 1:
        nest.split, nest.chunks = axis, chunks - chunks % 2


def _partial_sums(store: Store, nest: Nest, chunks: int) -> Store:
    """Have each chunk reduce into memory of its own, and return the store that joins those."""
    whole, dtype = store.target.buffer, store.value.dtype
    size = math.ceil(whole.size / 16) * 16  # no two chunks write to one cache line
    parts = Buffer(dtype, chunks * size)
    store.target, nest.partials[parts] = store.target._replace(buffer=parts), size
    value = Expr("load", dtype, (), View(parts, 0, (size, 1)))
    return Store(View(whole, 0, (0, 1)), value, (chunks, whole.size), store.combine)


def _filling(store: Store, target: View, extent: Shape) -> Store:
    """Return the store of what a reduction starts from."""
    assert store.combine
    dtype = store.value.dtype
    return Store(target, Expr("constant", dtype, (), identity(store.combine, dtype)), extent)


def _filling_all(store: Store) -> Store:
    return _filling(store, View(store.target.buffer, 0, (1,)), (store.target.buffer.size,))


def _reductions(kernel: Kernel) -> list[Store]:
    return [store for store in kernel.stores if store.combine and store.running is None]


def _each_compiled(stores: list[Store], target: Target) -> list[Step]:
    return [step for store in stores for step in _compiled(Kernel(store.extent, [store]), target)]


def _compiled(kernel: Kernel, target: Target, least: float = math.inf, stretches: bool = False) -> list[Step]:
    """The kernel, after the fillings that its reductions start from and before the sums over its chunks."""
    kernel.nest = nest = choose_loops(kernel, target, stretches)
    if not nest.stretches:
        _split(kernel, nest, least)
    after = [_partial_sums(s, nest, nest.chunks) for s in _reductions(kernel) if nest.split in s.reduced]
    before = [_filling_all(store) for store in _reductions(kernel) if nest.revisits(store)]
    return [*_each_compiled(before, target), kernel, *_each_compiled(after, target)]


def _tiled(group: Group, target: Target, least: float) -> list[Step]:
    """The same for a group of kernels. A filling that belongs to a tile is one more kernel among them."""
    rows, tiles = group.tile, group.n // group.tile
    room = rows + group.n % rows
    room += -room % 8 if room > 8 else 0  # so that all lines of a buffer are aligned alike

    def in_tiles(kernel: Kernel, axis: int, views: dict[View, View]) -> Kernel:
        kernel.nest = nest = choose_loops(kernel, target, tiled=(axis, rows))
        nest.split, nest.chunks, nest.tile, nest.views = axis, tiles, rows, views
        return kernel

    for kernel, axis in group.axes.items():
        in_tiles(kernel, axis, group.shortened(kernel, room))
    cycles = sum(kernel.nest.cycles for kernel in group.axes)
    chunks = min(tiles, _MOST_CHUNKS_OF_TILES) if cycles >= least else 1
    kernels, before, after = [], [], []
    for kernel, axis in group.axes.items():
        for store in _reductions(kernel):
            if axis in store.reduced:
                after.append(_partial_sums(store, kernel.nest, chunks))
                before.append(_filling_all(store))
            elif kernel.nest.revisits(store):
                extent = tuple([1 if k in store.reduced else n for k, n in enumerate(store.extent)])
                filling = Kernel(extent, [_filling(store, store.target, extent)])
                kernels.append(in_tiles(filling, axis, kernel.nest.views))
        kernels.append(kernel)
    for buffer in group.inner:
        size = math.ceil(buffer.size // group.n * room / 64) * 64
        buffer.size = chunks * size
        for kernel in kernels:
            kernel.nest.partials[buffer] = size
    tiled = Tiled(kernels, rows, tiles, chunks, group.inner)
    return [*_each_compiled(before, target), tiled, *_each_compiled(after, target)]


def _use_registers(loop: Repeat) -> None:
    """What only the loop's compiled kernels touch needs no scratch memory."""
    inner = {b for step in (*loop.before, *loop.body) for b in step.writes() if b.home == "scratch"}
    inner -= set(loop.kept)
    for step in leaves(loop.steps()):
        if isinstance(step, Call) or step.nest is None or step.nest.chunks > 1:
            inner -= {*step.reads(), *step.writes()}
    small = [buffer for buffer in inner if buffer.nbytes <= _LOCAL_BYTES]
    for buffer in small if sum(buffer.nbytes for buffer in small) <= _STACK_BYTES else ():
        buffer.home = "local"


def tune(steps: list[Step], target: Target, is_in_loop: bool = False) -> list[Step]:
    """A kernel that is left without a `nest` is for the interpreter."""
    tiny = {step for step in steps if isinstance(step, Kernel) and _is_tiny(step)}
    operations = sum(len(kernel.expressions()) + 10 for kernel in tiny)
    blas = any(isinstance(step, Call) and _may_start_blas(step) for step in leaves(steps))
    shapes = {step.shape for step in steps if isinstance(step, Kernel) and step not in tiny}
    tuned: list[Step] = []
    least = _WORTH_THREADS * (_BESIDE_BLAS if blas else 1)
    # Nothing is tiled in a loop, where two buffers may be the same memory.
    for step in steps if is_in_loop else grouped(steps, target):
        if isinstance(step, Group):
            tuned += _tiled(step, target, least)
        elif isinstance(step, Repeat):
            parts = {name: tune(getattr(step, name), target, True) for name in ("before", "body", "after")}
            _use_registers(loop := replace(step, **parts))  # type: ignore[arg-type]
            tuned.append(loop)
        elif not isinstance(step, Kernel) or (step in tiny and operations > _MOST_COMPILED):
            tuned.append(step)
        else:
            stretches = len(shapes) > _MANY_SHAPES and _VECTOR < math.prod(step.shape) <= _STRETCHED
            tuned += _compiled(step, target, least, stretches)
    return tuned
