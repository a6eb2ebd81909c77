"""Between plain values, tracers and nodes: what the definitions of NumPy's functions are built from."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .. import foreign
from ..ir.core import FLOAT32, FLOAT64, DType, Node, Shape, constant
from ..ir.derivatives import carries_derivative
from ..ir.elementwise import cast
from ..ir.interpret import evaluate
from ..ir.structure import broadcast_to, reshape, stack, take
from .recording import Recording, Unsupported
from .tracer import ArrayTracer, Tracer

TRACERS = {Tracer, ArrayTracer}


def is_traced(value: Any) -> bool:
    return type(value) in TRACERS


def tracers_in(value: Any) -> Iterator[Tracer]:
    """The tracers in nested lists, tuples, dicts and slices."""
    kind: type = type(value)
    if kind in TRACERS:
        yield value
    elif kind is slice:
        yield from tracers_in((value.start, value.stop, value.step))
    elif issubclass(kind, (list, tuple, dict)):
        for item in value.values() if issubclass(kind, dict) else value:
            yield from tracers_in(item)


def replace_tracers(value: Any, replace: Callable[[Tracer], Any]) -> Any:
    kind = type(value)
    if kind in TRACERS:
        return replace(value)
    if kind is dict:
        return {key: replace_tracers(item, replace) for key, item in value.items()}
    if kind is slice:
        return slice(*replace_tracers((value.start, value.stop, value.step), replace))
    if issubclass(kind, list | tuple):
        items = [replace_tracers(item, replace) for item in value]
        return items if issubclass(kind, list) else tuple(items)
    return value


def values_of(value: Any) -> Any:
    """`value` as a plain call would have it. Nothing that is recorded may depend on its numbers."""
    return replace_tracers(value, lambda tracer: tracer.value)


def recording_of(value: Any) -> Recording:
    return next(tracers_in(value)).recording


def require_real(dtype: DType) -> None:
    if dtype.kind not in "biu" and dtype not in (FLOAT32, FLOAT64):
        raise Unsupported("complex numbers" if dtype.kind == "c" else f"dtype {dtype}")


def trace(recording: Recording, node: Node, value: Any, active: bool) -> Any:
    """A tracer for a node that the user's code is about to see."""
    site = recording.site()
    node.site = node.site or site
    recording.values[node] = value if type(value) not in (float, int, bool) else node.dtype.type(value)
    kind = ArrayTracer if type(value) is np.ndarray else Tracer
    return kind(recording, node, value, active)


def derive(recording: Recording, node: Node, value: Any, *operands: Any) -> Any:
    """A tracer for a node that is computed from `operands`, which are tracers or Python numbers."""
    active = varies = False
    for operand in operands:
        if type(operand) in TRACERS:
            active = active or operand.active
            varies = varies or operand.node.prim is not constant
    if not varies:
        node = constant(np.asarray(value, node.dtype))
    elif active and node.args:
        active = carries_derivative(node)
    return trace(recording, node, value, active)


def lift(recording: Recording, value: Any) -> Any:
    """Any operand as a tracer of this recording."""
    if type(value) in TRACERS:
        if value.recording is not recording:
            value.recording.site()
            recording.refuse(
                "mixes the traced values of two derivatives, and nesting them is not supported",
                "Take the inner derivative outside the function.",
            )
        return value
    if type(value) is not np.ndarray:
        if isinstance(value, list | tuple) and any(True for _ in tracers_in(value)):
            return _lift_nested(recording, value)
        library = foreign.library_of(value) or type(value).__module__.partition(".")[0]
        if library in ("jax", "torch", "autograd"):
            recording.found_native(library)
        if isinstance(value, np.ma.MaskedArray | np.matrix) or hasattr(value, "units"):
            raise Unsupported(f"a {type(value).__name__}, whose arithmetic is not that of a plain array")
    array = np.asarray(value)
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    require_real(array.dtype)
    node = recording.constant(array)
    kind = ArrayTracer if array.ndim else Tracer
    return kind(recording, node, value if type(value) in (float, int, bool) else node.params, False)


def _lift_nested(recording: Recording, items: Any) -> Any:
    parts = [lift(recording, item) for item in items]
    value = np.array([part.value for part in parts])
    return derive(recording, stack([cast(part.node, value.dtype) for part in parts]), value, *parts)


def lift_all(*values: Any) -> list[Any]:
    """Operands as tracers. At least one must hold a tracer already."""
    recording = recording_of(values)
    return [lift(recording, value) for value in values]


def conform(node: Node, shape: Shape, dtype: DType) -> Node:
    if node.dtype != dtype:
        node = constant(node.params.astype(dtype)) if node.prim is constant else cast(node, dtype)
    return node if node.shape == shape else broadcast_to(node, shape)


def apply(build: Callable[..., Node], *operands: Any, value: Any = None) -> Any:
    """Record `build(*nodes)`. Give NumPy's `value` for it where that is at hand."""
    tracers = lift_all(*operands)
    recording = tracers[0].recording
    node = build(*[tracer.node for tracer in tracers])
    if value is None:
        (value,) = evaluate([node], recording.values)
    result = derive(recording, node, value, *tracers)
    if result.node.args:
        recording.watch_errors(node, value)
    return result


def rearrange(x: Any, move: Callable[[Any], Any]) -> Any:
    """Record a NumPy operation that only picks and moves entries, by applying it to their positions."""
    positions = np.asarray(move(np.arange(x.size).reshape(x.shape)))
    return apply(lambda node: take(reshape(node, (node.size,)), constant(positions)), x, value=move(x.value))
