"""The hooks for operators and for truth, with Python's rules for reflected and in-place methods."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from numbers import Number
from types import UnionType
from typing import Any, cast

import numpy as np

from ..accesses import ABSENT
from ..instrument import HOOKS, hook
from ..labels import Label, mapped
from ..methods import UFUNCS, repeats
from ..python_numbers import require_floats, require_one_answer
from ..recording import CURRENT, Recording
from ..shadows import as_base_class, existing_array, is_shadowed
from ..slots import changing, owners_of, require_original, save_contents, save_plain, save_tail
from ..text import text_of
from ..tracer import COPIED, HANDLERS, ArrayTracer, Tracer
from ..values import PYTHON_NUMBERS, TRACERS, is_traced, tracers_in, values_of
from .calls import bound, invoke, is_python
from .elementwise import has_own_arithmetic
from .items import note_key
from .operands import ATOMS, CONTAINERS, Scan, Search, use
from .purity import noting_birth

Binary = Callable[[Any, Any], object]

#: On these an operator needs no help.
SCALARS = ATOMS - {str, bytes} | {Tracer, ArrayTracer}
_NUMERIC = SCALARS | {np.ndarray}
_ARITHMETIC = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split()  # noqa: SIM905
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
_UNARY = "neg", "pos", "invert", "abs"


def _native(name: str) -> Binary:
    return cast(Binary, getattr(operator, f"__{name}__"))


def _is_numpy(value: object) -> bool:
    """Tell whether a value has NumPy's own operators."""
    return (
        type(value) is np.ndarray
        or type(value) in TRACERS
        or (type(value) in ATOMS and isinstance(value, np.generic))
    )


def _is_numeric(value: object) -> bool:
    return type(value) in SCALARS or (type(value) is np.ndarray and not has_own_arithmetic(value))


def _define(name: str, in_place: bool = False) -> None:
    compute = _native("i" * in_place + name)

    def operate(a: Any, b: Any) -> object:
        if in_place and type(a) is ArrayTracer and a.recording.flow.loose:
            require_floats(a.recording, a)
        if (type(a) in SCALARS and type(b) in SCALARS) or (recording := CURRENT.get()) is None:
            return compute(a, b)
        given, b = a, use(recording, b)
        if in_place and issubclass(type(a), np.ndarray):
            save_plain(recording, a)
        if not (in_place and type(a) in CONTAINERS):  # `items += more` does not read the list
            a = use(recording, a)
        if _is_numeric(a) and _is_numeric(b):
            found = compute(a, b)
            if type(found) is np.ndarray and not in_place and recording.journal.regions:
                recording.journal.born(found)
        else:
            found = _with_objects(recording, name, in_place, a, b)
        # An array that is updated stays the same object, whether or not it now has a shadow.
        return given if in_place and type(given) is np.ndarray and type(found) is ArrayTracer else found

    setattr(HOOKS, "i" * in_place + name, operate)


def _reflected(name: str) -> str:
    return _MIRRORED.get(name, f"r{name}")


def _attempts(recording: Recording, name: str, a: object, b: object) -> list[tuple[object, str, object]]:
    """Return each method that Python tries for an operator, with its owner and its argument, in order."""
    left, right = (type(values_of(value) if is_traced(value) else value) for value in (a, b))
    direct, reflected = (a, name, b), (b, _reflected(name), a)
    if left is right and name not in _MIRRORED:
        return [direct]
    if left is not right and issubclass(right, left):  # a subclass goes first, if it has its own method
        member, method = recording.accesses.member, f"__{_reflected(name)}__"
        if name in _MIRRORED or member(right, method) is not member(left, method):
            return [reflected, direct]
    return [direct, reflected]


def _with_objects(recording: Recording, name: str, in_place: bool, a: object, b: object) -> object:
    """Apply an operator to operands that are more than numbers and plain arrays."""
    member, compute = recording.accesses.member, _native("i" * in_place + name)
    if label := next(([value] for value in (a, b) if type(value) is Label), None):
        return label[0].unroll() if in_place and type(a) not in ATOMS else mapped(getattr(HOOKS, name), a, b)
    if type(a) is str and name == "mod":
        b = Scan(recording)(b)
        tracers = list(tracers_in(b))
        spec = a[1:] if a[:2] == "%." else None
        return text_of(tracers, a % values_of(b), spec) if tracers else a % b
    steps = _attempts(recording, name, a, b)
    if in_place:
        steps.insert(0, (a, f"i{name}", b))
    methods = [ABSENT if _is_numpy(own) else member(type(own), f"__{step}__") for own, step, _ in steps]
    is_array = [_is_numpy(value) or isinstance(value, np.ndarray) for value in (a, b)]
    if not (any(map(is_python, methods)) or any(is_array)) or (in_place and type(a) is list):
        return _natively(recording, compute, a, b, in_place)
    for (own, step, operand), method in zip(steps, methods):
        joins = name in ("add", "mul") and isinstance(own, Sequence) and not is_python(method)
        if _is_numpy(own):
            found = array_operator(recording, step, own, operand)
        elif method is ABSENT or joins:  # Python tries joining and repeating last
            continue
        elif type(own) in ATOMS:  # a number looks at no more than the class of an object
            found = bound(method, own)(operand)
        else:
            found = invoke(bound(method, own), operand)
        if found is not NotImplemented:
            return found
    if name in ("eq", "ne"):
        return _is(a, b) == (name == "eq")
    return _natively(recording, compute, a, b, in_place)


def _is_unread(operand: object, compute: Binary) -> bool:
    """Tell whether a compiled operator looks at nothing in an operand that could change."""
    if type(operand) in ATOMS or isinstance(operand, np.dtype | type | UnionType):
        return True
    return compute in (operator.eq, operator.ne) and type(operand).__eq__ is object.__eq__


def _natively(recording: Recording, compute: Binary, a: object, b: object, in_place: bool) -> object:
    if in_place and isinstance(a, CONTAINERS) and not isinstance(a, tuple | frozenset):
        (save_tail if compute is operator.iadd else save_contents)(recording, a)
        recording.accesses.changed.add(id(a))
        b = HOOKS.iterable(b) if isinstance(a, list) and compute is operator.iadd else b
    elif _is_unread(a, compute) and _is_unread(b, compute):
        _require_distinct(recording, a, b)
    elif compute is not operator.add:
        (found := Search(recording, (a, b))).require_originals()
        are_builtin = all(isinstance(v, CONTAINERS) or _is_unread(v, compute) for v in (a, b))
        if not are_builtin:
            if in_place and type(a) not in ATOMS and changing(recording, a):
                recording.irreversible(f"changes a {type(a).__name__} in place")
            found.hand_over()
        elif found.has_shadow:
            found.hand_to_container()
        elif compute is not operator.mul:  # a comparison reads the containers inside too
            recording.accesses.contents.update([id(v) for v in found.objects if type(v) in CONTAINERS])
    return noting_birth(recording, partial(compute, a, b)) if recording.journal.regions else compute(a, b)


def _defers_to(other: object, name: str, own: object) -> bool:
    """Tell whether an array leaves an operator to its other operand."""
    kind = type(other)
    if kind in _NUMERIC or (kind.__module__ == "builtins" and isinstance(other, Number | Sequence)):
        return False
    override = getattr(kind, "__array_ufunc__", ABSENT)
    if override is not ABSENT:
        return override is None and not name.startswith("i")
    priority = 0 if is_traced(own) else getattr(own, "__array_priority__", 0)
    if getattr(other, "__array_priority__", -1) > priority:
        return True
    if hasattr(kind, "__array__") or isinstance(other, Number | Sequence):
        return False
    # NumPy would take the object as it is, and apply its method to each entry.
    return hasattr(kind, f"__{_reflected(name)}__") and (is_traced(own) or not np.ndim(cast(np.ndarray, own)))


def _compares_by_entry(value: object) -> bool:
    kind = type(value)
    return (
        isinstance(value, Number | list | tuple)
        or hasattr(kind, "__array__")
        or hasattr(kind, "__array_ufunc__")
    )


def _without_nan(recording: Recording, array: np.ndarray) -> object:
    """Return a plain array of the same form, for a comparison to which its numbers do not matter."""
    if is_traced(array):
        return values_of(array)
    plain = as_base_class(np.asanyarray(array))
    return (np.zeros_like(plain) if is_shadowed(recording, plain) else plain)[()]


def array_operator(recording: Recording, name: str, own: Any, *others: object) -> object:
    """Apply an operator's method as `ndarray` has it. `name` is such as `add`, `radd` or `iadd`."""
    base = name if name in UFUNCS or name == "pos" else name[1:]
    if not others:
        return invoke(UFUNCS.get(base, np.positive), own)
    other = others[0]
    is_python_number = is_traced(own) and type(own.value) in PYTHON_NUMBERS
    if (is_python_number and not isinstance(other, float | int | complex)) or repeats(base, own, other):
        return NotImplemented
    if name == f"r{base}":
        opts_out = getattr(type(other), "__array_ufunc__", ABSENT) is None
        return NotImplemented if opts_out else invoke(UFUNCS[base], other, own)
    if _defers_to(other, name, own) or (name != base and not isinstance(own, np.ndarray)):
        return NotImplemented
    if name in ("eq", "ne") and not _compares_by_entry(other):  # such as `x == None` or `x == "auto"`
        return _native(name)(_without_nan(recording, own), other)
    return invoke(UFUNCS[base], own, other) if name == base else invoke(UFUNCS[base], own, other, out=(own,))


def _define_unary(name: str) -> None:
    compute = getattr(operator, name)

    def operate(a: object) -> object:
        if type(a) in SCALARS or (recording := CURRENT.get()) is None:
            return compute(a)
        method = ABSENT if type(a) is np.ndarray else recording.accesses.member(type(a), f"__{name}__")
        return HOOKS.made(compute(use(recording, a))) if method is ABSENT else invoke(bound(method, a))

    setattr(HOOKS, name, operate)


for _name in _ARITHMETIC:
    _define(_name)
    _define(_name, in_place=True)
for _name in _MIRRORED:
    _define(_name)
for _name in _UNARY:
    _define_unary(_name)


def _require_distinct(recording: Recording, a: object, b: object) -> None:
    """Have the branch or the loop guarded that may or may not have made two objects one."""
    if type(a) is type(b):
        if id(a) in recording.journal.tuples or id(b) in recording.journal.tuples:
            recording.restart(None, COPIED)
        require_original(recording, (a, b) if not isinstance(a, tuple) else None)
    if type(a) in (np.ndarray, ArrayTracer) and type(b) in (np.ndarray, ArrayTracer):
        others = owners_of(recording, b)[:1]
        memory = next(iter(owners_of(recording, a)))
        if any(twin is others[0] for twin in owners_of(recording, a)[1:]) and memory is not others[0]:
            recording.restart(None, COPIED)


def _is(a: object, b: object) -> object:
    if Label in (type(a), type(b)):
        return mapped(_is, a, b)
    if a is not b and (recording := CURRENT.get()) and recording.flow.has_flow:
        _require_distinct(recording, a, b)
    for own, other in (a, b), (b, a):
        if type(own) is ArrayTracer and type(other) is np.ndarray:
            return existing_array(own) is other
        if type(own) is Tracer and type(other) in (bool, np.bool_):
            require_one_answer(own.recording, own, lambda kind: kind is type(other))  # noqa: B023
            return type(own.value) is type(other) and bool(own) == other
    return a is b


def _in(value: Any, holder: Any) -> object:
    if Label in (type(value), type(holder)):
        return mapped(_in, value, holder)
    recording = CURRENT.get()
    is_followed = recording and type(value) is Tracer and recording.is_called_by_user()
    if is_followed and (found := HANDLERS["is_among"](recording, value, holder)) is not None:
        return found
    if recording is None or type(holder) in (str, range):
        return value in holder
    if type(holder) is dict:
        note_key(recording, holder, value)
    elif type(holder) in (list, tuple):
        return any(value is own or truth(HOOKS.eq(own, value)) for own in use(recording, holder))
    elif isinstance(holder, np.ndarray) and type(holder).__contains__ is np.ndarray.__contains__:
        return truth(invoke(np.any, HOOKS.eq(holder, value)))
    elif (method := recording.accesses.member(type(holder), "__contains__")) is not ABSENT:
        return truth(invoke(bound(method, holder), value))
    else:
        holder = HOOKS.iterable(holder)
    return value in holder


vars(HOOKS).update(
    {
        "is": _is,
        "is_not": lambda a, b: HOOKS.negation(_is(a, b)),
        "in": _in,
        "not_in": lambda a, b: HOOKS.negation(_in(a, b)),
    }
)


@hook
def truth(value: object) -> bool:
    """Return `bool(value)`. On a traced value that adds a guard."""
    if type(value) in SCALARS or (recording := CURRENT.get()) is None:
        return bool(value)
    if type(value) is not np.ndarray and type(value) not in CONTAINERS:
        for name in "__bool__", "__len__":
            if (method := recording.accesses.member(type(value), name)) is not ABSENT:
                return bool(invoke(bound(method, value)))
        return True
    return bool(use(recording, value))


@hook
def used(value: object) -> object:
    """Return a value that Python's own machinery is about to look into."""
    if type(value) in SCALARS or (recording := CURRENT.get()) is None:
        return value
    kind = type(value)
    if kind is not np.ndarray and kind not in CONTAINERS:
        methods = [getattr(kind, name, None) for name in ("__bool__", "__len__")]
        if any(map(is_python, methods)) or isinstance(value, np.ndarray):
            Search(recording, [value]).hand_over()
    return use(recording, value)


def _subject(tracer: Tracer) -> object:
    """Patterns look at the type of a number, and compare with `True` and `False` by identity."""
    require_one_answer(tracer.recording, tracer, lambda kind: kind)
    return bool(tracer) if type(tracer.value) is bool else tracer


@hook
def matched(value: object, names: Sequence[str] | None = None) -> object:
    """Return the subject of a `match`, whose patterns read it, and these attributes, without the hooks."""
    if type(value) is tuple and Tracer in map(type, value):
        value = tuple([_subject(item) if type(item) is Tracer else item for item in value])
    if type(value) in _NUMERIC or type(value) is str or (recording := CURRENT.get()) is None:
        return _subject(value) if type(value) is Tracer else used(value)
    found = Search(recording, [value])
    if any(_subject(tracer) is not tracer for tracer in found.tracers) and recording.flow.has_flow:
        recording.restart(None, "matches an object that holds a traced flag")
    if found.has_shadow and any(_computes(type(part), names) for part in found.objects):
        found.hand_over()
    else:
        found.note_reads()
    return value


def _computes(kind: type, names: Sequence[str] | None) -> bool:
    """Tell whether matching an object may run its Python code. Without `names`, any attribute may be read."""
    wanted = dir(kind) if names is None else [*names, *getattr(kind, "__match_args__", ())]
    has_property = any(isinstance(getattr(kind, name, None), property | cached_property) for name in wanted)
    return has_property or any(
        is_python(getattr(kind, name, None)) for name in ("__getitem__", "__getattr__")
    )


class _Compared:
    """An operand of a comparison that Python makes itself: in a chain, or for `max` and `sorted`."""

    __array_ufunc__ = None

    def __init__(self, value: object) -> None:
        self.value = value


def _compare(name: str, own: _Compared, other: object) -> object:
    return getattr(HOOKS, name)(own.value, other.value if type(other) is _Compared else other)


for _name in _MIRRORED:
    setattr(_Compared, f"__{_name}__", lambda own, other, name=_name: _compare(name, own, other))


@hook
def compared(value: object) -> object:
    return value if type(value) in SCALARS or type(value) is str else _Compared(value)


@hook
def sort_key(key: object) -> Callable[[object], object]:
    """Return the `key` by which the comparisons of a sort are followed."""
    return compared if key is None else lambda value: compared(invoke(key, value))


def _operator_from_tracer(recording: Recording, name: str, own: Tracer, other: object) -> object:
    """Apply an operator that code which is not instrumented has started on a tracer and an object."""
    return recording.run(partial(array_operator, recording, name, own, other))


HANDLERS["operator"] = _operator_from_tracer
