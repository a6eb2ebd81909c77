"""Doing several iterations at once where a loop does little to long arrays, as Horner's rule does.

One kernel then takes each entry through all of them, so the carry passes through memory that much less often.
"""

from __future__ import annotations

from collections.abc import Sequence

from diffiface.ir.core import Node, Program
from diffiface.ir.higher_order import replacing_results
from diffiface.ir.primitives import structure as s
from diffiface.ir.primitives.elementwise import Elementwise
from diffiface.ir.primitives.reductions import sum_
from diffiface.ir.scan import Loop, LoopBuilder, scan

from ..emit.scalar_ops import cost_of

_TIMES = 8
_LONG = 2048  # entries, which no longer fit the first cache together with what they meet
_LITTLE = 6  # additions


def _gains(loop: Loop) -> bool:
    if loop.is_dynamic or loop.buffers or loop.length < 2 * _TIMES:
        return False
    nodes = [node for node in loop.body.nodes if node.args and node.prim is not s.broadcast]
    is_pointwise = all(isinstance(node.prim, Elementwise) or node.prim is sum_ for node in nodes)
    # Long rows would have to be copied to where they belong, and take as much memory traffic as is saved.
    rows = *loop.split(loop.body.inputs)[2], *loop.body.outputs[loop.n_carry :]
    return (
        is_pointwise
        and any(carry.size >= _LONG for carry in loop.carry)
        and all(row.size < _LONG for row in rows)
        and sum(cost_of(node.prim.name) for node in nodes) <= _LITTLE
    )


def _iterations(loop: Loop, args: Sequence[Node], count: int) -> list[Node]:
    """Return the results of a loop over `count` rows, written out."""
    consts, carry, xs = loop.split(args)
    ys: dict[int, Sequence[Node]] = {}
    for k in range(count)[:: -1 if loop.reverse else 1]:
        given = *consts, *carry, *[s.along(x, 0, k) for x in xs]
        outputs = loop.body.replacing(dict(zip(loop.body.inputs, given))).outputs
        carry, ys[k] = outputs[: loop.n_carry], outputs[loop.n_carry :]
    return [*carry, *[s.stack(rows) for rows in zip(*[ys[k] for k in range(count)])]]


def _unrolled(old: Node, node: Node) -> Sequence[Node] | None:
    if node.prim is not scan or not _gains(loop := node.params):
        return None
    (consts, carry, xs), (turns, rest) = loop.split(node.args), divmod(loop.length, _TIMES)
    # The iterations that are left over come last, which in a backward loop is at the front.
    main = range(rest, loop.length) if loop.reverse else range(loop.length - rest)
    outer = LoopBuilder(turns, loop.reverse, site=node.site)
    rows = [s.reshape(s.along(x, 0, main), (turns, _TIMES, *x.shape[1:])) for x in xs]
    inner = [*map(outer.const, consts), *map(outer.carried, carry), *map(outer.row, rows)]
    outer.outputs = _iterations(loop, inner, _TIMES)
    finals, stacks = outer.finish()
    results = [*finals.values(), *[s.reshape(y, (len(main), *y.shape[2:])) for y in stacks]]
    if not rest:
        return results
    others = [s.along(x, 0, range(rest) if loop.reverse else range(len(main), loop.length)) for x in xs]
    last, n = _iterations(loop, [*consts, *finals.values(), *others], rest), loop.n_carry
    return [*last[:n], *[s.concat(pair[:: -1 if loop.reverse else 1]) for pair in zip(results[n:], last[n:])]]


def with_unrolled_loops(program: Program) -> Program:
    return replacing_results(program, _unrolled)
