"""The decisions in a right-hand side or an integrand, at which it may jump.

A decision has a *mode*, such as the outcome of `t < off`, and a *level*, such as `t - off`, that is the same
wherever the mode changes. The derivative of the level tells how far the place of a jump moves with x.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from ..core import FLOAT64, Node, Program, descendants, zeros_like
from ..derivatives import between
from ..primitives import elementwise as e
from ..primitives import reductions as r
from ..primitives import structure as s
from ..primitives.opaque import argsort, opaque, searchsorted
from ..scan import Loop, LoopBuilder, scan
from ..transforms.bounds import extents_of
from ..transforms.simplify import simplify
from ..transforms.trim import trim
from .graphs import flat, number

#: The switches of a clock in a span, beyond which they are taken for a fine table and the steps do not stop.
MOST_STOPS = 2000
#: Why a jump has no derivative that could be trusted.
UNSOUND = (
    "at a place that moves with x in a way that cannot be followed: the state may slide along the switch, "
    "two switches may meet, or a `while` may decide. Make the jump a steep but smooth step, as np.tanh is"
)

_STEPS = {e.sign, e.floor, e.ceil, e.trunc, e.rint}
_SIZES = {e.absolute, e.sqrt, e.hypot, r.norm}
_BLIND = {r.argmax, r.argmin, argsort, opaque}


class Decision(NamedTuple):
    mode: Node
    #: It is zero where it is not known.
    level: Node
    #: Whether its place depends on x.
    moves: bool


def _nearest_edge(node: Node) -> Node:
    edges, x = node.args
    above, below = (s.take(edges, k) for k in (e.minimum(node, edges.size - 1), e.maximum(node - 1, 0)))
    return e.where(above - x < x - below, above, below)


def _is_a_size(node: Node) -> bool:
    """Tell whether a value is an absolute value or a length, or a multiple of one."""
    if node.prim in (s.broadcast, s.reshape, e.multiply, e.negative):
        return any(a.prim in _SIZES or (a.prim is s.broadcast and _is_a_size(a)) for a in node.args)
    return node.prim in _SIZES


def _signed(node: Node) -> Node | None:
    """Return the value at whose change of sign an operation may jump, as `v / abs(v)` does."""
    prim, first, last = node.prim, node.args[0], node.args[-1]
    if prim is e.divide:
        return first if _is_a_size(last) else last if _is_a_size(first) else None
    if prim is e.arctan and first.prim is e.divide:
        return first.args[1]
    return last if prim is e.copysign else first if prim is e.arctan2 else None


def _mode_and_level(node: Node) -> tuple[Node, Node] | None:
    prim, first, last = node.prim, node.args[0], node.args[-1]
    if prim in _BLIND:
        return node, zeros_like(node)
    if first.dtype.kind != "f":
        return None
    if prim is e.less or prim is e.less_equal:
        return node, first - last
    if prim in _STEPS or (prim is e.cast and node.dtype.kind in "iu"):
        return node, first
    if level := _signed(node):
        return level < 0, level
    if prim in (e.remainder, e.floor_divide, e.fmod):
        return e.trunc(first / last) if prim is e.fmod else e.floor_divide(first, last), first / last
    return (node, last - _nearest_edge(node)) if prim is searchsorted and first.size else None


def _of_loop(node: Node, varying: Collection[Node], active: Collection[Node]) -> Iterator[Decision]:
    """Yield the decisions of all iterations. A `while` has no room for them, and gives only their sum."""
    loop: Loop = node.params
    own = [inner for inner, a in zip(loop.body.inputs, node.args) if a in varying]
    sources = loop.active([k for k, a in enumerate(node.args) if a in active])
    found = _decisions(loop.body.outputs, [*own, *loop.carry], sources)
    if not found:
        return
    new = LoopBuilder.of(node)
    if loop.stops:
        total = new.carried(number(0))
        new.nexts[total] = functools.reduce(e.add, [r.sum_(d.mode) for d in found], total)
        yield Decision(flat(new.finish()[0][total]), flat(number(0)), any(d.moves for d in found))
        return
    new.ys = [part for decision in found for part in decision[:2]]
    stacks = new.finish()[1]
    for k, decision in enumerate(found):
        yield Decision(flat(stacks[2 * k]), flat(stacks[2 * k + 1]), decision.moves)


def _decisions(
    outputs: Sequence[Node], varying: Collection[Node], sources: Collection[Node]
) -> list[Decision]:
    """Return the decisions that depend on the `varying` nodes. The `sources` have derivatives."""
    changing = descendants(varying, outputs)
    varying, active = {*varying, *changing}, {*sources, *between(sources, outputs)}
    found: list[Decision] = []
    for node in changing:
        if node.prim is scan:
            found += _of_loop(node, varying, active)
        elif node.size and (pair := _mode_and_level(node)):
            found.append(Decision(flat(pair[0]), flat(pair[1]), not active.isdisjoint(node.args)))
    return found


def clock_of(rate: Program) -> Program | None:
    """Return a program for the modes that change with the time alone, if there are any.

    The steps for a derivative stop where those change. They are not the value's, and might pass over a pulse.
    """
    timed = descendants(rate.inputs[:1], rate.outputs[:1])
    modes = [decision.mode for decision in _decisions(rate.outputs[:1], rate.inputs[:1], ())]
    # The sign of `d` marks the middle of a pulse `abs(d) < width`, whose own mode is the same on both sides.
    tests = {a for node in timed if node.prim is scan for a in node.args}  # such as that of a tolerance
    compared = [a for n in timed if n.prim in (e.less, e.less_equal) and n not in tests for a in n.args]
    modes += [flat(a.args[0] < 0) for a in compared if a.prim is e.absolute and a in timed]
    modes = [mode for mode in modes if not extents_of(Program(rate.inputs, (mode,)))]
    return trim(simplify(Program(rate.inputs, (s.concat(modes),)))) if modes else None


def switches_of(rate: Program, active: Collection[int]) -> Program | None:
    """Return a program for all modes, all levels and the modes that move with x, unless none does.

    `rate` takes the time, the state and the consts, of which those at the `active` positions depend on x.
    """
    t, z, *consts = rate.inputs
    found = _decisions(rate.outputs[:1], [t, z], [z, *[consts[k] for k in active]])
    if not (moving := [decision.mode for decision in found if decision.moves]):
        return None
    parts = [d.mode for d in found], [e.cast(d.level, FLOAT64) for d in found], moving
    return Program(rate.inputs, tuple(map(s.concat, parts)))
