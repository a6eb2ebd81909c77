"""Traced numbers that are Python's own in a plain call, or that are so on some paths.

The program computes as NumPy does. Where Python would differ, by raising or by integers of any size, a guard
sees to it that the function runs again. A merged number is *loose* if its type depends on the path, as after
`w = 0.0 if dry else x[0]`. Where that type would change a result, the branch becomes a guard after all.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar, cast

import numpy as np

from ..ir.core import BOOL, COMPLEX128, FLOAT64, INT, Node, Primitive, constant
from ..ir.primitives import elementwise as e
from ..ir.primitives.reductions import all_
from .flow_state import Loose
from .recording import Recording
from .tracer import TYPE_MATTERS, ArrayTracer, Tracer
from .values import INTEGERS, PYTHON_NUMBERS, is_traced, lift, replace_tracers

T = TypeVar("T")
#: The types that a number may have.
Kinds = frozenset[type]

_RAISES = {e.divide, e.power, e.remainder, e.floor_divide}
_GROWS = {e.add, e.subtract, e.multiply, e.power}
_MAY_BE_INTEGERS = "uses an array that is of integers on some paths"
_IS_COMPLEX = "takes a power that is complex on some paths"
_LARGEST = 2**62
_ON_FLAGS = {e.bitwise_and, e.bitwise_or, e.bitwise_xor, e.logical_and, e.logical_or, e.not_equal}


def is_beyond_numpy(recording: Recording, value: object, operands: Sequence[object]) -> bool:
    """Tell whether Python's arithmetic has given an integer that no node can hold.

    A power of floats that has turned out complex gets a guard that it still does.
    """
    if type(value) is complex and not any(isinstance(operand, complex) for operand in operands):
        if not recording.journal.is_taken:
            raise ValueError("the power is complex")
        base, exponent = (e.cast(lift(recording, operand).node, FLOAT64) for operand in operands)
        recording.guard((base < 0) & (e.floor(exponent) < exponent), True, _IS_COMPLEX)
    return type(value) is int and abs(value) >= _LARGEST


def require_fit(recording: Recording, operands: Sequence[object], dtype: np.dtype) -> None:
    """Guard that Python's integers fit into a smaller dtype, since NumPy raises if they do not."""
    limits = np.iinfo(dtype)
    for tracer in [operand for operand in operands if type(operand) is Tracer]:
        if type(tracer.value) is int and tracer.node.prim is not constant:
            recording.guard((tracer.node >= limits.min) & (tracer.node <= min(limits.max, _LARGEST)))


def _guard_python(recording: Recording, prim: Primitive, result: Tracer) -> None:
    node, ranges = result.node, recording.ranges
    if node.dtype.kind in "fc" and prim in _RAISES:
        divisor = node.args[-1]
        is_safe = prim is not e.power and node.prim is prim and not divisor.args and np.all(divisor.params)
        if not is_safe:
            recording.pin_regular(node, result.value)
    elif node.dtype == INT and node.prim is prim:
        a, b = node.args[0], node.args[-1]
        low, high = ranges.of(b)
        if prim in _RAISES and (low < 0 if prim is e.power else low <= 0 <= high):
            recording.guard(b >= 0 if prim is e.power else e.not_equal(b, 0))
        if prim in _GROWS and not all(abs(end) < _LARGEST for end in ranges.of(node)):
            size: Node = prim(e.cast(a, FLOAT64), e.cast(b, FLOAT64))
            recording.guard(e.absolute(size) < _LARGEST)


def _type_matters(
    recording: Recording, prim: e.Elementwise, result: Tracer, kinds: Sequence[Kinds], may_be_python: bool
) -> bool:
    """Tell whether an operation on a loose number gives another result with another of its types."""
    dtypes = {np.dtype(kind) for own in kinds for kind in own if issubclass(kind, np.generic)}
    if prim.dtype is BOOL:
        return False
    if not dtypes <= {FLOAT64, COMPLEX128, INT, BOOL} and result.dtype in (FLOAT64, COMPLEX128, INT):
        return True  # a Python number would not widen it
    adds_flags = all(own <= {bool, np.bool_} for own in kinds) and prim not in _ON_FLAGS
    would_raise = prim in _RAISES and recording.journal.is_real and not np.all(np.isfinite(result.value))
    return may_be_python and (adds_flags or would_raise)


def _kinds_of(operand: object) -> Kinds:
    if not is_traced(operand):
        return frozenset([type(operand)])
    tracer = cast(Tracer, operand)
    if type(tracer) is ArrayTracer:
        return frozenset([tracer.dtype.type])
    loose = tracer.recording.looseness(tracer)
    return loose.kinds if loose else frozenset([type(tracer.value)])


def follow_python(
    recording: Recording, prim: e.Elementwise, result: Tracer, operands: Sequence[object], is_operator: bool
) -> None:
    """Add what an elementwise result needs if it is, or may be, one of Python's own numbers."""
    kinds = list(map(_kinds_of, operands))
    may_be_python = is_operator and all(own & PYTHON_NUMBERS for own in kinds)
    if loose := next(filter(None, [recording.looseness(o) for o in operands if type(o) is Tracer]), None):
        if _type_matters(recording, prim, result, kinds, may_be_python):
            recording.restart(loose.key, TYPE_MATTERS)
        may_be_int = (
            result.dtype.kind == "f" and prim is not e.divide and all(own & {int, bool} for own in kinds)
        )
        possible = frozenset(
            [type(result.value), type(np.zeros((), result.dtype).item()), *[int] * may_be_int]
        )
        if may_be_python and len(possible) > 1:
            recording.flow.loose[result.node] = Loose(loose.key, possible)
    if may_be_python:
        _guard_python(recording, prim, result)


def require_one_answer(recording: Recording, value: object, question: Callable[[type], object]) -> None:
    """Call this before asking about the type of a value."""
    loose = recording.looseness(value) if recording.flow.loose and type(value) is Tracer else None
    if loose and len(set(map(question, loose.kinds))) > 1:
        recording.restart(loose.key, TYPE_MATTERS)


def require_attribute(recording: Recording, tracer: Tracer, name: str) -> None:
    """Call this before an attribute of a traced value is read."""
    if recording.looseness(tracer) and recording.is_called_by_user():
        require_one_answer(
            recording, tracer, lambda kind: kind if name == "__class__" else hasattr(kind, name)
        )
        if name == "dtype":
            require_floats(recording, tracer)


def require_floats(recording: Recording, tracer: Tracer) -> None:
    """Call this before it matters that an array is of floats, where on some paths it may be of integers.

    It cannot be so wherever an entry is not whole, which a guard can tell.
    """
    loose = recording.looseness(tracer) if recording.flow.loose and tracer.dtype.kind == "f" else None
    if loose and not loose.kinds.isdisjoint(INTEGERS) and recording.is_called_by_user():
        if np.all(np.rint(tracer.value) == tracer.value):
            recording.restart(loose.key if recording.journal.regions else None, TYPE_MATTERS)
        recording.guard(~all_(e.equal(e.rint(tracer.node), tracer.node)), reason=_MAY_BE_INTEGERS)


def _harmless(tracer: Tracer, number: float) -> Tracer:
    """Return the same node with numbers on which few functions fail: `number`, or that many identities."""
    if tracer.dtype.kind not in "fc":
        value = tracer.value if tracer.dtype == BOOL else tracer.value * 0 + 1
    elif tracer.ndim > 1 and tracer.shape[-1] == tracer.shape[-2]:
        value = np.zeros_like(tracer.value) + np.eye(tracer.shape[-1], dtype=tracer.dtype) * number
    else:
        value = (
            np.full_like(tracer.value, number) if type(tracer) is ArrayTracer else type(tracer.value)(number)
        )
    return (
        type(tracer)(tracer.recording, tracer.node, value, tracer.active)
        if tracer.node.prim is not constant
        else tracer
    )


def tamed(recording: Recording, compute: Callable[[T], object], operands: T) -> object:
    """Compute something. In an arm that is not taken its values are nonsense, and others do if those fail."""
    for number in () if recording.journal.is_taken else (0.5, 1.5):
        try:
            return compute(operands)
        except (ArithmeticError, ValueError):
            operands = replace_tracers(operands, lambda tracer: _harmless(tracer, number))  # noqa: B023
    return compute(operands)
