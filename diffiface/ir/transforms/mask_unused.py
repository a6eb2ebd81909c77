"""Keeping entries that a program never uses away from infinite slopes, for a library that has no masks.

The usual case is the zero diagonal of a matrix of distances, which `np.sqrt` meets before it is dropped.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..core import BOOL, Linear, Node, Program, constant, full
from ..interpret import evaluate
from ..primitives import elementwise as e
from ..primitives.structure import embed, slice_

_SINGULAR = {e.sqrt, e.log, e.divide, e.power}
_MOST_NODES = 2000  # each slice costs as much as the array that it is cut from


def _needed(node: Node, used: Any, k: int) -> Any:
    """The entries of argument `k` that the `used` entries of a node need. `True` stands for all."""
    prim, args = node.prim, node.args
    if prim is e.where and k and args[0].prim is constant:
        return used & (args[0].params == (k == 1))
    if isinstance(prim, e.Elementwise):
        return used
    indices = [a for a in args if a.dtype != node.dtype]
    if not isinstance(prim, Linear) or any(a.prim is not constant for a in indices):
        return True
    mask = full(node.shape, True, BOOL) if used is True else constant(used)
    pulled = embed([mask], [node.params], args[0].shape) if prim is slice_ else prim.transpose(node, mask, k)
    return evaluate([pulled], {})[0]


def mask_unused(program: Program) -> Program:
    """Where the unused entries are known beforehand, singular operations get ones in their place."""
    exposed: set[Node] = set()
    for node in program.nodes if len(program.nodes) <= _MOST_NODES else ():
        if (
            node.shape
            and node.dtype.kind == "f"
            and (node.prim in _SINGULAR or not exposed.isdisjoint(node.args))
        ):
            exposed.add(node)
    if not exposed:
        return program
    used: dict[Node, Any] = dict.fromkeys(program.outputs, True)
    for node in reversed(program.nodes):
        for k, a in enumerate(node.args):
            if a in exposed and used.get(a) is not True:
                mask = _needed(node, used.get(node, True), k) | used.get(a, False)
                used[a] = True if np.all(mask) else np.broadcast_to(mask, a.shape)
    new: dict[Node, Node] = {}
    for node in program.nodes:
        args = [new[a] for a in node.args]
        if node.prim in _SINGULAR and used.get(node, True) is not True:
            args = [a if a.prim is constant else e.where(constant(used[node].copy()), a, 1) for a in args]
        new[node] = node.with_args(args) if args else node
    return Program(program.inputs, tuple([new[y] for y in program.outputs]))
