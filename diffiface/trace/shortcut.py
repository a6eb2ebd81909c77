"""Elementwise work in float64 on a value with a derivative, which is most of what functions do.

It needs no promotion of types and cannot be refused, so it takes a third of the time of the general dispatch.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..ir.core import BOOL, FLOAT64, Node
from ..ir.primitives import elementwise as e
from ..ir.primitives.structure import broadcast_to
from ..ir.transforms.stability import stabilised
from .shadows import load
from .tracer import ArrayTracer, Tracer

UNSTABLE = {e.divide, e.power, e.square, e.multiply}
_INEQUALITIES = {e.less, e.less_equal}
_NUMBERS = {float, int, np.float64}


def shortcut(own: Any, prim: Any, compute: Callable[..., Any], operands: Any) -> Any:
    """The result, or `None` if this is not such a case. `own` is one of the operands."""
    recording = own.recording
    if prim is None or not (prim.differentiable or prim in _INEQUALITIES) or recording.solver:
        return None
    if not own.active or type(own.value) is float:
        return None
    values, loose = [], recording.flow.loose
    for operand in operands:
        kind = type(operand)
        if kind is Tracer or kind is ArrayTracer:
            if operand.recording is not recording or operand.node.dtype is not FLOAT64:
                return None
            if loose and kind is Tracer and recording.looseness(operand):
                return None
            operand = operand.value
        elif kind is np.ndarray:
            if operand.dtype is not FLOAT64 or not operand.shape or load(recording, operand) is not operand:
                return None
        elif kind not in _NUMBERS:
            return None
        values.append(operand)
    try:
        value = compute(*values)
    except (ArithmeticError, ValueError, Warning):
        recording.cannot_guard()
        raise
    shape, args = value.shape, []
    for operand in operands:
        kind = type(operand)
        if kind in _NUMBERS:
            args.append(recording.constants.scalar(operand, shape, FLOAT64))
        else:
            node = recording.constant(operand) if kind is np.ndarray else operand.node
            args.append(node if node.shape == shape else broadcast_to(node, shape))
    node = Node(prim, tuple(args), None, shape, FLOAT64 if prim.differentiable else BOOL)
    if prim in UNSTABLE and (prim is not e.multiply or args[0] is args[1]):
        node = stabilised(node)
    recording.note(node, value, 4)
    recording.watch_errors(node, value)
    return (ArrayTracer if shape else Tracer)(recording, node, value, prim.differentiable)
