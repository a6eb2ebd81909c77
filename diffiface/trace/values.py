"""Between plain values, tracers and nodes: what the definitions of NumPy's functions are built from."""

from __future__ import annotations

import numbers
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, cast

import numpy as np

from ..ir.core import FLOAT64, INEXACT, DType, Node, Shape, constant, items
from ..ir.derivatives import carries_derivative
from ..ir.interpret import evaluate
from ..ir.primitives import elementwise as e
from ..ir.primitives.picking import pick
from ..ir.primitives.structure import along, broadcast_to, concat, slice_, stack
from ..trees import foreign
from .flow_state import Loose
from .recording import CURRENT, Nested, Recording, Undefined, Unsupported
from .shadows import load
from .tracer import HANDLERS, ArrayTracer, Tracer

TRACERS = {Tracer, ArrayTracer}

PYTHON_NUMBERS = frozenset[type]([float, int, bool, complex])
INTEGERS = int, np.int64, np.int32

_KEEP_INTEGERS = {e.add, e.subtract, e.multiply, e.negative, e.absolute, e.maximum, e.minimum, e.where}
_MANY = 16  # items


class Composite(dict[str, object]):
    """This stands for an object of a library that has tracers inside, such as the factors of a matrix.

    It is a dict only so that a search for tracers finds them.
    """

    def as_plain(self) -> object:
        """Return the library's own object, with the values of the recording."""
        raise NotImplementedError


def is_traced(value: Any) -> bool:
    return type(value) in TRACERS


def tracers_in(value: Any) -> Iterator[Tracer]:
    """The tracers in nested lists, tuples, dicts, slices and arrays of objects."""
    kind: type = type(value)
    if kind in TRACERS:
        yield value
    elif kind is np.ndarray:
        if value.dtype.kind == "O":
            yield from tracers_in(value.ravel().tolist())
    elif kind is slice:
        yield from tracers_in((value.start, value.stop, value.step))
    elif issubclass(kind, (list, tuple, dict)):
        for item in value.values() if issubclass(kind, dict) else value:
            if type(item) not in (float, int, str):
                yield from tracers_in(item)


def holds_tracers(value: Any) -> bool:
    return next(tracers_in(value), None) is not None


def replace_tracers(value: Any, replace: Callable[[Tracer], Any]) -> Any:
    kind = type(value)
    if kind in TRACERS:
        return replace(value)
    if kind is dict:
        return {key: replace_tracers(item, replace) for key, item in value.items()}
    if kind is slice:
        return slice(*replace_tracers((value.start, value.stop, value.step), replace))
    if kind is np.ndarray and holds_tracers(value):
        if all(isinstance(item, numbers.Complex) for item in value.flat):
            return replace(lift(recording_of(value), value))
        items = [replace_tracers(item, replace) for item in value.flat]
        return np.fromiter(items, object, value.size).reshape(value.shape)
    if issubclass(kind, list | tuple) and holds_tracers(value):
        items = [replace_tracers(item, replace) for item in value]
        return items if issubclass(kind, list) else tuple(items)
    return value


def values_of(value: Any) -> Any:
    """`value` as a plain call would have it. Nothing that is recorded may depend on its numbers."""
    return replace_tracers(value, lambda tracer: tracer.value)


def recording_of(value: Any) -> Recording:
    recordings = (tracer.recording for tracer in tracers_in(value))
    first = next(recordings, None) or CURRENT.get()
    if first is None:
        raise Unsupported("these arguments")
    return first if first.open else next((other for other in recordings if other.open), first)


def require_numbers(dtype: DType) -> None:
    if dtype.kind not in "biu" and dtype not in INEXACT:
        raise Unsupported(f"dtype {dtype}")


def require_real(*operands: object) -> None:
    """Call this in a definition that does not hold for complex numbers."""
    if any(np.iscomplexobj(values_of(operand)) for operand in operands):
        raise Undefined("complex numbers")


def trace(recording: Recording, node: Node, value: Any, active: bool) -> Any:
    """A tracer for a node that the user's code is about to see."""
    if active and recording.solver:
        recording.refuse("")
    if node.prim is constant:
        recording.site()
    else:
        recording.note(node, value if type(value) not in PYTHON_NUMBERS else node.dtype.type(value), 3)
    kind = ArrayTracer if type(value) is np.ndarray else Tracer
    return kind(recording, node, value, active)


def _viewed(value: Any, operands: Iterable[Any]) -> ArrayTracer | None:
    """The operand whose memory NumPy's result shares."""
    if type(value) is np.ndarray:
        for operand in operands:
            if type(operand) is ArrayTracer:
                own = operand.value
                if value is own or (value.base is not None and np.may_share_memory(value, own)):
                    return operand
    return None


def _pass_on_looseness(recording: Recording, node: Node, operands: Sequence[object]) -> None:
    """Note a result that would be of integers on the paths on which its operands are."""
    if node in recording.flow.loose or (
        isinstance(node.prim, e.Elementwise) and node.prim not in _KEEP_INTEGERS
    ):
        return
    key = None
    for operand in operands:
        loose = recording.looseness(operand) if type(operand) in TRACERS else None
        if loose and not loose.kinds.isdisjoint(INTEGERS):
            key = loose.key
        elif np.asarray(values_of(operand)).dtype.kind == "f":
            return
    if key:
        recording.flow.loose[node] = Loose(key, frozenset([np.int64, node.dtype.type]))


def derive(recording: Recording, node: Node, value: Any, *operands: Any, bases: Any = None) -> Any:
    """A tracer for a node that is computed from `operands`, which are tracers or Python numbers.

    If `value` is a view of one of them, or of one of `bases` where those are given, so is the tracer.
    """
    base = _viewed(value, operands if bases is None else bases)
    if base is not None and (value is base.value or base.shared().version):
        return base if value is base.value else base.written_view(value)
    active = varies = False
    for operand in operands:
        if type(operand) in TRACERS:
            active = active or operand.active
            varies = varies or operand.node.prim is not constant
    if not varies:
        borrowed = base is None and getattr(value, "base", None) is not None
        node = constant(np.array(value, node.dtype, copy=borrowed or None))
    elif node.prim is constant:  # such as the imaginary part of a real number
        active = False
    elif active and node.args:
        active = carries_derivative(node)
    if recording.flow.loose and node.dtype.kind == "f":
        _pass_on_looseness(recording, node, operands)
    result = trace(recording, node, value, active)
    if base is not None:
        result.memory, result.base, result.shift = base.memory, base.owner(), base.shift
    return result


def lift(recording: Recording, value: Any) -> Any:
    """Any operand as a tracer of this recording."""
    if type(value) in TRACERS:
        if value.recording is recording:
            return value
        if not value.is_leftover():
            value.recording.site()
            if recording.is_within(value.recording) or value.recording.is_within(recording):
                raise Nested
            recording.refuse(
                "mixes the traced values of two derivatives that are being taken side by side",
                "Do not share values between threads from inside the function.",
            )
        value = value.value
    if type(value) is complex or (type(value) in (float, int, bool, np.float64) and abs(value) < 2**63):
        return Tracer(recording, recording.constants.scalar(value, (), np.dtype(type(value))), value, False)
    if isinstance(value, np.ndarray):
        if type(value) is not np.ndarray and (
            isinstance(value, np.ma.MaskedArray | np.matrix) or hasattr(value, "units")
        ):
            raise Undefined(f"a {type(value).__name__}, whose arithmetic is not that of a plain array")
        if (tracer := load(recording, value)) is not value:
            return lift(recording, tracer)
        if type(value) is np.ndarray and value.dtype is FLOAT64 and value.shape:
            node = recording.constant(value)
            return ArrayTracer(recording, node, node.params, False)
    if holds_tracers(value):
        return _lift_nested(recording, value.tolist() if type(value) is np.ndarray else value)
    if not isinstance(value, np.ndarray | np.generic):
        library = foreign.library_of(value) or type(value).__module__.partition(".")[0]
        if library in ("jax", "torch", "autograd"):
            recording.found_native(library)
        if (found := HANDLERS["array_of"](recording, value)) is not value:
            return lift(recording, found)
    array = np.asarray(value)
    if array.dtype.kind == "O" and all(isinstance(item, numbers.Complex) for item in array.flat):
        array = array.astype(float if all(isinstance(item, numbers.Real) for item in array.flat) else complex)
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    require_numbers(array.dtype)
    node = recording.constant(array)
    kind = ArrayTracer if array.ndim else Tracer
    return kind(recording, node, value if type(value) is float else node.params, False)


def _row_of(item: object) -> tuple[Node, int] | None:
    """Return the array that an item is a row of, and its position."""
    if type(item) is Tracer and (row := getattr(item, "row", None)):
        return cast("tuple[Node, int]", row)
    if type(item) is ArrayTracer and (node := item.node).prim is slice_ and type(node.params[0]) is int:
        return (node.args[0], node.params[0]) if node.params[1:] == tuple(map(range, node.shape)) else None
    return None


def _lift_rows(recording: Recording, items: Sequence[Tracer]) -> Tracer | None:
    """Lift a list that a loop has filled, with a node for each run of its items and not for each item."""
    if not _row_of(items[len(items) // 2]) or items[len(items) // 2].recording is not recording:
        return None
    parts, start = [], 0
    while start < len(items):
        array, first = _row_of(items[start]) or (None, 0)
        stop = start + 1
        while array and stop < len(items) and _row_of(items[stop]) == (array, first + stop - start):
            stop += 1
        if array:
            node = along(array, 0, range(first, first + stop - start))
            value = [t.value for t in items[start:stop]]
            recording.flow.loose |= (
                {node: recording.flow.loose[array]} if array in recording.flow.loose else {}
            )
            parts.append(trace(recording, node, np.array(value, node.dtype), items[start].active))
        else:
            parts.append(_lift_nested(recording, items[start:stop]))
        start = stop
    whole = np.concatenate([part.value for part in parts])
    node = concat([conform(part.node, part.shape, whole.dtype) for part in parts])
    return cast(Tracer, derive(recording, node, whole, *parts))


def rows_of(array: ArrayTracer, are_python: bool = False) -> list[Tracer]:
    """Return the rows of an array as the items of a list: each by itself, and no view."""
    recording, node, active = array.recording, array.node, array.active
    if node.ndim > 1:
        rest, shape = tuple(map(range, node.shape[1:])), node.shape[1:]
        return [
            ArrayTracer(
                recording, Node(slice_, (node,), (k, *rest), shape, node.dtype, node.site), value, active
            )
            for k, value in enumerate(array.value)
        ]
    found = []
    for k, value in enumerate(array.value.tolist() if are_python else array.value):
        found.append(row := object.__new__(Tracer))
        row.recording, row.row, row.value, row.active = recording, (node, k), value, active
    return found


def _lift_nested(recording: Recording, items: Any) -> Any:
    if is_traced(items):
        return lift(recording, items)
    if isinstance(items, dict | slice):
        raise Unsupported(f"a {type(items).__name__}")
    if len(items) >= _MANY and (found := _lift_rows(recording, items)) is not None:
        return found
    parts = [lift(recording, item) for item in items]
    value = np.array([part.value for part in parts])
    return derive(recording, stack([conform(p.node, p.shape, value.dtype) for p in parts]), value, *parts)


def lift_all(*values: Any) -> list[Any]:
    """Operands as tracers. At least one must hold a tracer already."""
    first = values[0]
    recording = first.recording if type(first) in TRACERS and first.recording.open else recording_of(values)
    return [lift(recording, value) for value in values]


def static(value: Any) -> Any:
    """An argument that decides a shape or a method, so that it cannot stay traced."""
    return replace_tracers(
        value, lambda tracer: tracer.plain("uses a traced value as a shape, an index or an option")
    )


def as_flag(value: object) -> bool:
    """Return `bool(value)` for a function that gives one. In the user's own code it stays traced."""
    return cast(bool, HANDLERS["flag"](value))


def conform(node: Node, shape: Shape, dtype: DType) -> Node:
    if node.dtype != dtype:
        is_folded = node.prim is constant and (node.dtype.kind != "c" or dtype.kind == "c")
        node = constant(node.params.astype(dtype)) if is_folded else e.cast(node, dtype)
    return node if node.shape == shape else broadcast_to(node, shape)


def known_values(tracers: Sequence[Any]) -> Mapping[Node, Any]:
    """Those of the recording, with those of these tracers should it have run out of room."""
    recording = tracers[0].recording
    if recording.room >= 0:
        return recording.values  # type: ignore[no-any-return]
    return ChainMap({t.node: t.value.copy("K") for t in tracers if t.shape}, recording.values)


def apply(build: Callable[..., Node], *operands: Any, value: Any = None) -> Any:
    """Record `build(*nodes)`. Give NumPy's `value` for it where that is at hand."""
    tracers = lift_all(*operands)
    recording = tracers[0].recording
    base = _viewed(value, tracers)
    if base is not None and base.shared().version:
        return base.written_view(value)
    node = build(*[tracer.node for tracer in tracers])
    bases = None
    if value is None:  # then only the evaluator, and not NumPy, has made it a view if it is one
        (value,), bases = evaluate([node], known_values(tracers)), ()
    result = derive(recording, node, value, *tracers, bases=bases)
    if node.args and result.node is node:
        recording.watch_errors(node, value)
    return result


def apply_several(build: Callable[..., Node], *operands: Any, values: Any = None) -> list[Any]:
    """Like `apply`, for a node with several results."""
    tracers = lift_all(*operands)
    recording = tracers[0].recording
    node = build(*[tracer.node for tracer in tracers])
    node.site = recording.site()
    recording.values[node] = values = evaluate([node], known_values(tracers))[0] if values is None else values
    return [derive(recording, part, value, *tracers, bases=()) for part, value in zip(items(node), values)]


def rearrange(x: Any, move: Callable[[Any], Any]) -> Any:
    """Record a NumPy operation that only picks and moves entries, by applying it to their positions."""
    positions = np.asarray(move(np.arange(x.size).reshape(x.shape)))
    return apply(lambda node: pick(node, positions), x, value=move(x.value))


HANDLERS["recording"] = recording_of
