"""Loops and conditions for the programs that we write ourselves, from Python functions of nodes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..core import INT, Node, ancestors, next_number
from ..primitives.elementwise import cast
from .loop import LoopBuilder

Nodes = Sequence[Node]


def while_loop(
    running: Node, state: Nodes, step: Callable[[Nodes], tuple[Node, Nodes]], most: int
) -> tuple[Node, list[Node]]:
    """Repeat `step`, which also says whether to go on. Return whether it still would, and the last state."""
    loop = LoopBuilder(most, stops=True)
    flag, inner = loop.carried(running), list(map(loop.carried, state))
    goes_on, following = step(inner)
    loop.nexts = dict(zip([flag, *inner], [goes_on, *following], strict=True))
    loop.capture(loop.varying())
    finals = loop.finish()[0]
    return finals[flag], [finals[own] for own in inner]


def for_each(
    xs: Nodes, state: Nodes, step: Callable[[Nodes, Nodes], tuple[Nodes, Nodes]]
) -> tuple[list[Node], list[Node]]:
    """Give `step` the rows of the xs and the state. Return the last state, and its other results stacked."""
    loop = LoopBuilder(xs[0].shape[0])
    rows, inner = list(map(loop.row, xs)), list(map(loop.carried, state))
    following, ys = step(rows, inner)
    loop.nexts, loop.ys = dict(zip(inner, following, strict=True)), list(ys)
    loop.capture(loop.varying())
    finals, stacks = loop.finish()
    return [finals[own] for own in inner], stacks


def when(condition: Node, compute: Callable[[], Nodes], otherwise: Nodes) -> list[Node]:
    """Return what `compute` builds if the condition holds. Only then does that run."""
    loop, start = LoopBuilder(1, count=cast(condition, INT)), next_number()
    values, inner = compute(), list(map(loop.carried, otherwise))
    loop.nexts = dict(zip(inner, values, strict=True))
    loop.capture(ancestors(values, lambda node: node.number < start or not node.args))
    finals = loop.finish()[0]
    return [finals[own] for own in inner]
