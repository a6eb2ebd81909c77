"""Which zeros must keep their sign.

On a branch cut, the sign of a zero decides the side: `sqrt(-4 + 0j)` is `2j`, and `sqrt(-4 - 0j)` is `-2j`.
So the arithmetic that leads to such a function is done in full, as NumPy does it, zeros included.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..core import Linear, Node, Primitive, item
from ..higher_order import higher_order
from ..primitives import elementwise as e
from ..primitives.reductions import Reduction
from ..scan import Loop, scan

#: The primitives that have a branch cut on complex arguments.
WITH_CUTS: set[Primitive] = set()
#: Those that read the sign of a real zero.
READ_SIGNS: set[Primitive] = {e.arctan2, e.copysign}


def _passes_signs_on(node: Node) -> bool:
    prim = node.prim
    if node.dtype.kind in "biu" or prim is e.hypot or isinstance(prim, Reduction):
        return False
    return prim is item or isinstance(prim, e.Elementwise | Linear)


def _reads_signs(node: Node) -> bool:
    if node.prim in WITH_CUTS and node.dtype.kind == "c":
        return node.prim is not e.power or whole_exponent(node) is None
    return node.prim in READ_SIGNS or (node.prim is not scan and higher_order(node) is not None)


def whole_exponent(power: Node) -> int | None:
    """Return the exponent of a power if it is one that NumPy reaches by multiplying."""
    exponent = power.args[1].params if not power.args[1].args else None
    if exponent is None or exponent.ndim or exponent.imag or not abs(exponent) < 100 or exponent.real % 1:
        return None
    return int(exponent.real)


def mark_signed(nodes: Sequence[Node], marked: set[Node]) -> None:
    """Add to `marked` the nodes whose zeros matter, also in the bodies of loops. Arguments come first."""
    results: dict[Node, set[int]] = {}
    for node in reversed(nodes):
        if node.prim is scan:
            _mark_loop(node, results.get(node, set()), marked)
        elif _reads_signs(node) or (node in marked and _passes_signs_on(node)):
            marked.update(node.args)
            if node.prim is item:
                results.setdefault(node.args[0], set()).add(node.params)


def _mark_loop(node: Node, results: set[int], marked: set[Node]) -> None:
    loop: Loop = node.params
    while True:
        marked.update([loop.body.outputs[k] for k in results])
        marked.update([loop.carry[k] for k in results if k < loop.n_carry])
        mark_signed(loop.body.nodes, marked)
        if (carried := {k for k, inner in enumerate(loop.carry) if inner in marked}) <= results:
            break
        results = results | carried
    marked.update([a for a, inner in zip(node.args, loop.body.inputs) if inner in marked])
