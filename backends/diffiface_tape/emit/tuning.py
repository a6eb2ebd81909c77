"""Settling how each step runs: compiled or interpreted, its loops, its threads, and its registers."""

from __future__ import annotations

import math
from dataclasses import replace

from diffiface.ir.primitives.elementwise import Elementwise

from ..host import Target
from ..kernels import Buffer, Call, Expr, Kernel, Repeat, Step, Store, View, identity, leaves
from .loops import Nest, choose_loops

_MOST_COMPILED = 4000  # operations in tiny kernels. LLVM takes about a second for so many.
_TINY = 32  # points
#: Among so many shapes, kernels between these sizes share their code, although that is not unrolled.
_MANY_SHAPES, _VECTOR, _STRETCHED = 32, 16, 20_000
_WORTH_THREADS = 100_000  # cycles
_BESIDE_BLAS = 30  # times as many beside BLAS, whose threads spin on the cores that ours need
_CYCLES_PER_CHUNK = 25_000
_MOST_CHUNKS = 64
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


def _compiled(kernel: Kernel, target: Target, least: float = math.inf, stretches: bool = False) -> list[Step]:
    """The kernel, after the fillings that its reductions start from and before the sums over its chunks."""
    kernel.nest = nest = choose_loops(kernel, target, stretches)
    if not nest.stretches:
        _split(kernel, nest, least)
    before, after = [], []
    for store in (store for store in kernel.stores if store.combine and store.running is None):
        assert store.combine
        whole, dtype = store.target.buffer, store.value.dtype
        if nest.split in store.reduced:
            size = math.ceil(whole.size / 16) * 16  # no two chunks write to one cache line
            parts = Buffer(dtype, nest.chunks * size)
            store.target, nest.partials[parts] = store.target._replace(buffer=parts), size
            value = Expr("load", dtype, (), View(parts, 0, (size, 1)))
            after.append(Store(View(whole, 0, (0, 1)), value, (nest.chunks, whole.size), store.combine))
        if nest.revisits(store):
            filled, start = store.target.buffer, Expr("constant", dtype, (), identity(store.combine, dtype))
            before.append(Store(View(filled, 0, (1,)), start, (filled.size,)))
    before_, after_ = (
        [k for s in part for k in _compiled(Kernel(s.extent, [s]), target)] for part in (before, after)
    )
    return [*before_, kernel, *after_]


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


def tune(steps: list[Step], target: Target) -> list[Step]:
    """A kernel that is left without a `nest` is for the interpreter."""
    tiny = {step for step in steps if isinstance(step, Kernel) and _is_tiny(step)}
    operations = sum(len(kernel.expressions()) + 10 for kernel in tiny)
    blas = any(isinstance(step, Call) and _may_start_blas(step) for step in leaves(steps))
    shapes = {step.shape for step in steps if isinstance(step, Kernel) and step not in tiny}
    tuned: list[Step] = []
    for step in steps:
        if isinstance(step, Repeat):
            parts = {name: tune(getattr(step, name), target) for name in ("before", "body", "after")}
            _use_registers(loop := replace(step, **parts))  # type: ignore[arg-type]
            tuned.append(loop)
        elif isinstance(step, Call) or (step in tiny and operations > _MOST_COMPILED):
            tuned.append(step)
        else:
            stretches = len(shapes) > _MANY_SHAPES and _VECTOR < math.prod(step.shape) <= _STRETCHED
            tuned += _compiled(step, target, _WORTH_THREADS * (_BESIDE_BLAS if blas else 1), stretches)
    return tuned
