"""Telling a value that is zero for every x from one that only passes through zero."""

from __future__ import annotations

from ..._util.libraries import np
from ...ir.core import Node, ancestors, constant, item, placeholder
from ...ir.higher_order import higher_order
from ...ir.primitives import elementwise as e
from ...ir.primitives.external import external
from ...ir.scan import scan
from ...trace.values import apply, recording_of


def _moved(seed: int, node: Node) -> Node:
    """Return a value close by, with each entry moved by another share so that no two stay equal."""
    if node.dtype.kind == "c":
        return e.complex_(_moved(seed, e.real(node)), _moved(seed + 1, e.imag(node)))
    eps, size = float(np.finfo(node.dtype).eps), e.absolute(node)
    shares = eps**0.2 * np.random.default_rng(seed).uniform(0.5, 1, node.shape)
    return node + e.where(size < eps**0.75, 1, size) * constant(np.array(shares, node.dtype))


def _calls_out(node: Node) -> bool:
    """Tell whether a node runs the user's code, which is not called at a point that was not asked for."""
    return node.prim is external or (node.prim is not scan and higher_order(node) is not None)


def stay_zero(zeros: np.ndarray) -> bool:
    """Tell whether zeros are zeros at an arbitrary point close to x too, and guard the answer.

    Then they have no derivative of any order, and nothing is lost by dropping them.
    """
    activity = recording_of(zeros).activity

    def close_by(root: Node) -> Node:
        twins: dict[Node, Node] = {}
        for k, node in enumerate(ancestors([root], _calls_out)):
            is_source = activity.get(node, True) if node.prim is placeholder else False
            if is_source or (node.prim is item and _calls_out(node.args[0])):
                twins[node] = _moved(2 * k, node) if node.dtype.kind in "fc" else node
            elif not twins.keys().isdisjoint(node.args):
                twins[node] = node.with_args([twins.get(a, a) for a in node.args])
        return e.stop_gradient(twins.get(root, root))

    with np.errstate(all="ignore"):
        return not np.any(apply(close_by, zeros))
