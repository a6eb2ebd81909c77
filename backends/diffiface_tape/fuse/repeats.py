"""Planning a `scan`: where its carry and its rows lie, and what happens between its iterations."""

from __future__ import annotations

import math
from collections.abc import Container, Mapping, Sequence
from typing import Protocol

from diffiface.ir.core import Node, Program
from diffiface.ir.scan import Loop, scan

from ..kernels import Buffer, Expr, Repeat, Store, View, c_strides, copying
from .expressions import Expressions
from .schedule import Schedule

_SWAPPED = 2048  # bytes of a carry, beyond which it changes places with its next value


class Planner(Protocol):
    """What a loop needs of the planner of the program around it. `fusion.py` has the class."""

    program: Program
    schedule: Schedule
    exprs: Expressions
    views: dict[Node, View]
    #: The nodes that pick a result, by the node that has several and the number of the result.
    items: dict[tuple[Node, int], Node]

    @property
    def overwritten(self) -> Mapping[Node, Container[int]]:
        """The numbers of the arguments whose memory a node takes over."""

    def allocate(self, node: Node) -> View: ...

    def of_body(self, loop: Loop, inputs: Sequence[View], outputs: Sequence[Buffer | None]) -> Planner: ...


def _carry(
    planner: Planner, node: Node, k: int, before: Schedule, after: Schedule
) -> tuple[View, Buffer | None]:
    """Return where a loop finds a carry, and where it puts the next, unless it stores into the first."""
    loop: Loop = node.params
    init, result = node.args[loop.n_consts + k], planner.items.get((node, k))
    dtype, size, strides = init.dtype, init.size, c_strides(init.shape)
    first = last = own = View(Buffer(dtype, size), 0, strides)
    following = None if k in loop.buffers else Buffer(dtype, size)
    if loop.n_consts + k in planner.overwritten.get(node, ()):
        last = own = planner.views[init]
    elif following and following.nbytes > _SWAPPED and not loop.is_dynamic:
        pair = View(Buffer(dtype, 2 * size), 0, (size,))
        own = View(Buffer(dtype, size, "row", owner=pair), 0, strides)
        following = Buffer(dtype, size, "row", owner=pair)
        first, last = (
            View(pair.buffer, i % 2 * size, strides) for i in (loop.iterations.start, loop.iterations.stop)
        )
    if size and own is not planner.views.get(init):
        before.add(Store(first, planner.exprs.of(init), init.shape))
    if result and following is None:
        planner.views[result] = last
    elif result and size:
        after.add(Store(planner.allocate(result), Expr("load", dtype, (), last), init.shape))
    return own, following


def repeat(planner: Planner, node: Node) -> Repeat:
    """Return the step that runs a `scan`."""
    loop: Loop = node.params
    consts, _, xs = loop.split(node.args)
    before, handover, after = Schedule(), Schedule(), Schedule()
    pairs = [_carry(planner, node, k, before, after) for k in range(loop.n_carry)]
    carry, nexts = [view for view, _ in pairs], [following for _, following in pairs]
    results = [planner.items.get((node, k)) for k in range(loop.n_carry, len(loop.results))]
    rows = [_row(planner.views[a], a) for a in xs]
    ys = {y: _row(planner.allocate(y), y).buffer for y in results if y}
    inputs = [*[planner.views[a] for a in consts], *carry, *rows]
    outputs = [*nexts, *[ys[y] if y else None for y in results]]
    body = planner.of_body(loop, inputs, outputs)
    ends = [own or body.views[y].buffer for own, y in zip(nexts, loop.body.outputs)]
    alternating: dict[Buffer, int] = {}
    for view, end in zip(carry, ends):
        if end.home == "row":
            alternating |= {view.buffer: 0, end: 1}
        elif end.size and end is not view.buffer:
            handover.add(copying(view.buffer, end))
    return Repeat(
        loop.iterations,
        [*[row.buffer for row in rows], *ys.values()],
        before.steps,
        body.schedule.finish({*ends, *ys.values()}) + handover.steps,
        after.steps,
        [carry[k].buffer for k in loop.buffers],
        planner.views[consts[0]] if loop.counted else None,
        carry[0].buffer if loop.stops else None,
        [row for y, row in ys.items() if loop.is_dynamic and _is_read_whole(planner.program, y)],
        alternating,
    )


def _is_read_whole(program: Program, ys: Node) -> bool:
    """Tell whether more is read than the rows that were reached, as a backward loop never does."""
    users = [node for node in program.nodes if ys in node.args]
    is_residual = all(
        n.prim is scan and n.params.counted and ys not in n.args[: n.params.n_consts + n.params.n_carry]
        for n in users
    )
    return ys in program.outputs or not is_residual


def _row(view: View, array: Node) -> View:
    size = math.prod(array.shape[1:])
    return View(
        Buffer(view.buffer.dtype, size, "row", owner=view._replace(strides=(size,))), 0, view.strides[1:]
    )
