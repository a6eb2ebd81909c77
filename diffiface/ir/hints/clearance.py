"""Telling from the values of one call that it meets no hint, which is far quicker than a survey."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from contextlib import nullcontext
from typing import cast

import numpy as np

from ..core import TUPLE, Node, Program, constant
from ..primitives import elementwise as e
from .kinds import INEQUALITIES, TINY, is_padded, is_size
from .survey import MANY, SUSPECTS

_COMPARING = {*INEQUALITIES, e.maximum, e.minimum}
#: These pass no decision on to a number, so no chain of decisions leads through them.
_LOGICAL = {e.logical_and, e.logical_or, e.logical_not}
#: Any tolerance around a fixed number is narrower.
_CLEAR = 4 * TINY
_UNKNOWN = np.float64(np.nan)


def is_clear(program: Program, values: Mapping[Node, np.ndarray]) -> bool:
    """Tell whether a program surely meets no hint where its nodes have these values."""
    compared: list[Node] = []
    close: list[Node] = []
    for node in program.nodes:
        prim, args = node.prim, node.args
        if prim in _COMPARING:
            if (gap := _gap(node, values)) <= _CLEAR:
                if not gap:
                    return False
                close += args
            compared += args
        elif prim is e.absolute:
            if node not in values or not (values[node] > TINY**2).all():
                return False
        elif args and prim not in _LOGICAL and _is_suspect(node):
            return False
    # Close to a bound it may lie within a tolerance around 0 or 1, or between two bounds.
    times = Counter(compared) if close else {}
    return all(
        not _is_near_a_unit(_value_of(side, values)) and (side.prim is constant or times[side] == 1)
        for side in close
    )


def _is_suspect(node: Node) -> bool:
    if node.prim in SUSPECTS or node.dtype is TUPLE or node.args[0].dtype.kind == "b":
        return True
    return node.prim is e.divide and is_padded(node)


def _value_of(node: Node, values: Mapping[Node, np.ndarray]) -> np.ndarray:
    return cast(np.ndarray, node.params if node.prim is constant else values.get(node, _UNKNOWN))


def _gap(node: Node, values: Mapping[Node, np.ndarray]) -> float:
    """Return how close the two sides of a comparison come, or zero if that does not settle its hints."""
    a, b = node.args
    if a.dtype.kind != "f" or (node.shape and not 0 < node.size < MANY):
        return 0
    if a.prim is not constant and b.prim is not constant and (is_size(a) or is_size(b)):
        return 0  # its tolerance may be relative
    first, second = _value_of(a, values), _value_of(b, values)
    with np.errstate(all="ignore") if node.shape else nullcontext():
        gap = float(abs(first - second).min()) if node.shape else abs(float(first) - float(second))
    return gap if gap > 0 else 0


def _is_near_a_unit(value: np.ndarray) -> bool:
    return bool((np.minimum(abs(value), abs(abs(value) - 1)) <= _CLEAR).any())
