"""The form that two or more values have in common: a nest in which only the leaves differ.

A branch merges the leaves of its arms, and a loop carries them. All else has to be the same.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import MemberDescriptorType, SimpleNamespace
from typing import NamedTuple, TypeAlias, cast

import numpy as np

from ...ir.core import BOOL, DType, Node, Shape, constant, full
from ..accesses import ABSENT, note_read
from ..callers import Owner, namespace_of, owner_of_value
from ..flow_state import Loose
from ..hooks.operands import ATOMS
from ..journal import Key
from ..recording import Recording
from ..shadows import STATE_DTYPES, tracer_of
from ..slots import Attribute
from ..tracer import ArrayTracer, Tracer
from ..values import PYTHON_NUMBERS, conform, lift, rows_of, trace
from .aliases import memory_of

_LONG = 16  # items, beyond which a list of numbers is one leaf
_MOST_PARTS = 256
_DEEPEST = 8


class Unmergeable(Exception):
    """Two values or states cannot be merged. The message is part of the reason that a report gives."""


@dataclass(frozen=True, eq=False)
class Same:
    value: object


@dataclass(frozen=True)
class Leaf:
    #: What holds the numbers: `np.ndarray`, `list`, or `None` for a single one.
    holder: type | None
    shape: Shape
    dtype: DType
    #: The types that a single number, or an item of the list, may have.
    kinds: frozenset[type]
    active: bool
    #: Whether an array can be written to and is in C order, as the one that stands for it is going to be.
    is_ordinary: bool = True


class Layout(NamedTuple):
    kind: type
    #: The keys or the names of the parts, or for a sequence its length and its greatest length.
    keys: tuple[object, ...]


@dataclass(frozen=True)
class Nest:
    layout: Layout
    parts: tuple[Form, ...]


Form: TypeAlias = Same | Leaf | Nest


class Part(NamedTuple):
    """The node of a leaf, with the numbers at hand."""

    node: Node
    value: np.ndarray


def described(value: object) -> str:
    if value is ABSENT or value is None:
        return "undefined" if value is ABSENT else "None"
    if isinstance(value, np.ndarray):
        return f"an array of {value.dtype} and shape {value.shape}"
    name = value.__class__.__name__
    length = f" of {len(value)} items" if isinstance(value, list | tuple | dict) else ""
    return f"{'an' if name[0] in 'aeiouAEIOU' else 'a'} {name}{length}"


def _numbers(recording: Recording, items: Sequence[object], holder: type | None) -> Leaf | None:
    """Return the leaf for one number or for a list of them, if that is what they are."""
    types = set(map(type, items))
    traced = [item for item in items if type(item) is Tracer] if Tracer in types else []
    kinds = (types - {Tracer}) | {type(tracer.value) for tracer in traced}
    if not all(kind in PYTHON_NUMBERS or (kind in ATOMS and issubclass(kind, np.generic)) for kind in kinds):
        return None
    if int in types and any(type(item) is int and abs(item) >= 2**53 for item in items):
        return None
    for tracer in traced if recording.flow.loose else ():
        kinds |= loose.kinds if (loose := recording.looseness(tracer)) else set()
    dtype = _common_dtype(kinds)
    shape = () if holder is None else (len(items),)
    return (
        None if dtype is None else Leaf(holder, shape, dtype, frozenset(kinds), any(t.active for t in traced))
    )


def _common_dtype(kinds: set[type] | frozenset[type]) -> DType | None:
    if np.bool_ in kinds and not kinds <= {bool, np.bool_}:  # whose `+` is `or`
        return None
    dtype = np.result_type(*[kind() if kind in PYTHON_NUMBERS else kind for kind in kinds])
    if dtype.kind == "c" and not all(issubclass(kind, complex | np.complexfloating) for kind in kinds):
        return None  # a real number has other roots, logarithms and errors
    floats = {kind for kind in kinds if issubclass(kind, np.inexact)}
    return dtype if dtype in STATE_DTYPES and len(floats) < 2 else None


def leaf_of(recording: Recording, value: object) -> Leaf | None:
    if type(value) is np.ndarray or type(value) is ArrayTracer:
        tracer = value if type(value) is ArrayTracer else tracer_of(recording, cast(np.ndarray, value))
        is_simple = value.dtype in STATE_DTYPES and value.size
        active = tracer is not None and tracer.active
        flags = (value.value if type(value) is ArrayTracer else cast(np.ndarray, value)).flags
        is_ordinary = flags.writeable and (flags.c_contiguous or value.ndim < 2)
        return (
            Leaf(np.ndarray, value.shape, value.dtype, frozenset(), active, is_ordinary)
            if is_simple
            else None
        )
    if type(value) is list:
        return _numbers(recording, value, list) if len(value) > _LONG else None
    return _numbers(recording, [value], None)


def list_leaf(recording: Recording, items: Sequence[object]) -> Leaf | None:
    return _numbers(recording, items, list) if items else None


def parts_of(recording: Recording, value: object) -> tuple[Layout, list[object]] | None:
    """Take a container or an object of the user's apart, if one like it can be made from its parts."""
    kind = type(value)
    if isinstance(value, tuple | list | deque) and (kind in (list, deque) or issubclass(kind, tuple)):
        if kind is not tuple and (
            namespace_of(value) or not (kind in (list, deque) or hasattr(kind, "_fields"))
        ):
            return None
        recording.accesses.contents.add(id(value))
        return Layout(kind, (len(value), getattr(value, "maxlen", None))), list(value)
    if type(value) is dict:
        recording.accesses.contents.add(id(value))
        return (
            (Layout(dict, tuple(value)), list(value.values())) if ATOMS.issuperset(map(type, value)) else None
        )
    is_simple = kind.__new__ is object.__new__ and owner_of_value(value) in (Owner.USER, Owner.PACKAGE)
    if not (kind is SimpleNamespace or is_simple) or hasattr(kind, "__del__"):
        return None
    members = [
        name for base in kind.__mro__ for name, m in vars(base).items() if type(m) is MemberDescriptorType
    ]
    found = {
        name: Attribute(value, name, None).get()
        for name in (*namespace_of(value), *members)
        if name != "__dict__"
    }
    for name in found:
        note_read(recording.accesses.attributes[id(value)], name)
    return Layout(kind, tuple(found)), list(found.values())


def assembled(recording: Recording, layout: Layout, parts: list[object]) -> object:
    kind, keys = layout
    if issubclass(kind, tuple):
        made: object = tuple.__new__(kind, parts)
        recording.journal.tuples[id(made)] = made
        return made
    if kind is list or kind is deque:
        made = parts if kind is list else deque(parts, cast("int | None", keys[1]))
    elif kind is dict:
        made = dict(zip(keys, parts))
    else:
        made = kind.__new__(kind)
        for name, part in zip(keys, parts):
            Attribute(made, cast(str, name), None).store(part)
    if recording.journal.regions:
        recording.journal.born(made)
    return made


def is_same(a: object, b: object) -> bool:
    if a is b or type(a) is not type(b):
        return a is b
    return bool(a == b) if type(a) is frozenset else type(a) in ATOMS and repr(a) == repr(b)


def _common(a: Leaf, b: Leaf) -> Leaf | None:
    kinds = a.kinds | b.kinds
    dtype = _common_dtype(kinds) if kinds else a.dtype if a.dtype == b.dtype else None
    if (a.holder, a.shape) != (b.holder, b.shape) or dtype is None:
        return None
    return Leaf(a.holder, a.shape, dtype, kinds, a.active or b.active, a.is_ordinary and b.is_ordinary)


def widened(recording: Recording, form: Form, leaf: Leaf) -> Form:
    """Like `joined`, for all values of a leaf."""
    own = leaf_of(recording, form.value) if isinstance(form, Same) else form
    if not (isinstance(own, Leaf) and (wider := _common(own, leaf))):
        raise Unmergeable("numbers on one path and something else on another")
    return form if wider == form else wider


def joined(recording: Recording, form: Form, value: object, depth: int = 0) -> Form:
    """Return the form that also fits another value. It is `form` itself if that does."""
    other = form
    if isinstance(form, Same):
        if is_same(form.value, value):
            return form
        found = parts_of(recording, form.value) if (leaf := leaf_of(recording, form.value)) is None else None
        other = leaf or (Nest(found[0], tuple(map(Same, found[1]))) if found else form)
    if isinstance(other, Leaf) and (new := leaf_of(recording, value)) and (wider := _common(other, new)):
        return form if wider == form else wider
    is_small = isinstance(other, Nest) and depth < _DEEPEST and len(other.parts) <= _MOST_PARTS
    found = parts_of(recording, value) if is_small else None
    if isinstance(other, Nest) and found and found[0] == other.layout:
        parts = tuple([joined(recording, *pair, depth + 1) for pair in zip(other.parts, found[1])])
        is_known = other is form and all(a is b for a, b in zip(parts, other.parts))
        return form if is_known else Nest(other.layout, parts)
    before = described(form.value) if isinstance(form, Same) else _described_form(form)
    now = described(value)
    raise Unmergeable(f"{before} on one path and {'another' if now == before else now} on another")


def _described_form(form: Leaf | Nest) -> str:
    if isinstance(form, Nest):
        return f"a {form.layout.kind.__name__}"
    return f"an array of {form.dtype} and shape {form.shape}" if form.holder else "a number"


def leaves_of(form: Form) -> list[Leaf]:
    if isinstance(form, Nest):
        return [leaf for part in form.parts for leaf in leaves_of(part)]
    return [form] if isinstance(form, Leaf) else []


def taken_apart(recording: Recording, form: Form, value: object, containers: list[object]) -> list[object]:
    """Return the leaves of a value that fits a form, and note the containers around them that can change."""
    if isinstance(form, Same):
        if not is_same(form.value, value):
            raise Unmergeable(f"{described(form.value)} on one path and {described(value)} on another")
        return []
    if not isinstance(value, tuple) and (isinstance(form, Nest) or form.holder is list):
        containers.append(value)
    if isinstance(form, Leaf):
        return [value]
    layout, parts = parts_of(recording, value) or (None, [])
    if layout != form.layout:
        raise Unmergeable(f"{_described_form(form)} whose parts are not the same on each path")
    return [leaf for pair in zip(form.parts, parts) for leaf in taken_apart(recording, *pair, containers)]


def part_of(recording: Recording, leaf: Leaf, value: object) -> Part:
    """Return what a leaf holds now."""
    if leaf.holder is list:
        recording.accesses.contents.add(id(value))
    tracer = lift(recording, value)
    return Part(conform(tracer.node, leaf.shape, leaf.dtype), np.array(tracer.value, leaf.dtype, order="K"))


def zero_part(leaf: Leaf) -> Part:
    """Return what stands for a leaf that is never read."""
    return Part(full(leaf.shape, 0, leaf.dtype), np.zeros(leaf.shape, leaf.dtype))


def value_of(recording: Recording, leaf: Leaf, part: Part, key: Key) -> object:
    """Return a leaf as the function is to see it. It is plain if it depends on nothing."""
    (node, value), is_loose = part, len(leaf.kinds) > 1
    value = value if leaf.is_ordinary else np.ascontiguousarray(value)  # so that no write goes to a copy
    is_python = leaf.holder is not np.ndarray and leaf.kinds <= PYTHON_NUMBERS
    found: object
    if node.prim is constant and not (is_loose and leaf.holder is None):
        found = value.tolist() if is_python else list(value) if leaf.holder is list else value
        found = value[()] if found is value and leaf.holder is None else found
    else:
        if is_loose:
            recording.flow.loose[node] = Loose(key, leaf.kinds)
        active = leaf.active and node.prim is not constant and node.dtype.kind in "fc"
        seen = value if leaf.holder else value.item() if is_python else value[()]
        tracer = trace(recording, node, seen, active)
        found = rows_of(tracer, is_python) if leaf.holder is list else tracer
    if leaf.holder and type(found) is not ArrayTracer and recording.journal.regions:
        recording.journal.born(found)
    if not leaf.is_ordinary:
        memory_of(recording, found).relaid = key
    return found


def built(recording: Recording, form: Form, leaves: Iterator[object], containers: list[object]) -> object:
    """Put a value together from its leaves. The containers that are made for it are noted."""
    if isinstance(form, Same):
        return form.value
    if isinstance(form, Leaf):
        made = next(leaves)
    else:
        made = assembled(
            recording, form.layout, [built(recording, p, leaves, containers) for p in form.parts]
        )
    if not isinstance(made, tuple) and (isinstance(form, Nest) or form.holder is list):
        containers.append(made)
    return made


def flag(recording: Recording, node: Node, value: object) -> bool | Tracer:
    """Return a boolean node as the `bool` that Python's `not` and `bool` would give."""
    assert node.dtype == BOOL
    return bool(value) if node.prim is constant else cast(Tracer, trace(recording, node, bool(value), False))
