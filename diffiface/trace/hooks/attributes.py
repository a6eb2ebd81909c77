"""The hooks for variables and attributes. They log each access, and follow properties and descriptors."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable, Hashable
from contextlib import ExitStack, suppress
from functools import partial, wraps
from types import CellType, FunctionType, GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import NamedTuple, cast

import numpy as np

from .. import slots
from ..accesses import ABSENT, Flags, note_read, note_write
from ..assignment import store
from ..callers import Owner, namespace_of, owner_of_value
from ..instrument import HOOKS, hook
from ..labels import Label, mapped
from ..python_numbers import require_attribute
from ..recording import CURRENT, Recording
from ..shadows import as_base_class, real_array, tracer_of, writable
from ..slots import save_attribute, save_item, save_plain
from ..tracer import HANDLERS, ArrayTracer, Tracer
from ..values import TRACERS, holds_tracers
from .calls import METHODS_BY_NAME, bound, invoke, is_python
from .compiled import Args, Function, Options, Thunk
from .operands import ATOMS, Scan, use
from .purity import is_harmless

_UNCHANGING = ATOMS | {list, tuple, dict, set, slice, np.ufunc}
#: The attributes of an array that are views of it, and those that give its numbers away.
_VIEWS = {"T", "mT", "real", "imag", "base", "flat"}
_RAW = {"flat", "data", "ctypes"}
#: The special attributes of a tracer that serve only NumPy's dispatch, with what a plain value has instead.
_OF_PLAIN_VALUES: dict[str, Callable[[Tracer], object]] = {
    "__array__": lambda tracer: partial(np.array, tracer, copy=None),
    "__array_wrap__": lambda tracer: lambda array, context=None, scalar=False: array[()] if scalar else array,
    "__array_interface__": lambda tracer: (
        real_array(cast(ArrayTracer, invoke(np.asarray, tracer))).__array_interface__
    ),
    "__array_priority__": lambda tracer: tracer.value.__array_priority__,
    "__array_finalize__": lambda tracer: tracer.value.__array_finalize__,
    "__float__": lambda tracer: partial(float, tracer),
    "__complex__": lambda tracer: partial(complex, tracer),
}


# Variables


def _note_variables(name: str, note: Callable[[Flags, Hashable], None]) -> None:
    def of_global(variable: str) -> None:
        if recording := CURRENT.get():
            note(recording.accesses.globals(sys._getframe(1).f_globals), variable)

    def of_cell(cell: CellType) -> None:
        if recording := CURRENT.get():
            note(recording.accesses.cells, id(cell))

    setattr(HOOKS, f"{name}_global", of_global)
    setattr(HOOKS, f"{name}_cell", of_cell)


_note_variables("read", note_read)
_note_variables("write", note_write)
_note_variables("update", partial(note_write, updates=True))


@hook
def save_global(name: str) -> None:
    if (recording := CURRENT.get()) and recording.journal.regions:
        save_item(recording, sys._getframe(1).f_globals, name)


@hook
def save_cell(cell: CellType) -> None:
    if (recording := CURRENT.get()) and recording.journal.regions:
        slots.save_cell(recording, cell)


@hook
def read_imported(module: str, name: str) -> None:
    if recording := CURRENT.get():
        package = sys._getframe(1).f_globals.get("__package__")
        source = sys.modules.get(importlib.util.resolve_name(module, package))
        note_read(recording.accesses.globals(namespace_of(source)), name)


# Reading


@hook
def attribute(holder: object, name: str) -> object:
    """Return `holder.name`."""
    kind = type(holder)
    if kind in TRACERS:
        return _of_tracer(cast(Tracer, holder), name)
    if kind in _UNCHANGING or (recording := CURRENT.get()) is None:
        return getattr(holder, name)
    if kind is Label:
        return mapped(attribute, holder, name)
    if kind is ModuleType:
        note_read(recording.accesses.globals(vars(holder)), name)
        return getattr(holder, name)
    if kind is np.ndarray:
        return _of_array(recording, cast(np.ndarray, holder), name)
    if kind is super:
        return _inherited(recording, holder, name)
    member = recording.accesses.member
    try:
        getter = member(kind, "__getattribute__")
        if is_python(getter):
            return invoke(bound(getter, holder), name)
        return _found(recording, holder, name, getter)
    except AttributeError:
        if (fallback := member(kind, "__getattr__")) is ABSENT:
            raise
    return invoke(bound(fallback, holder), name)


@hook
def inherited(make: Function, kind: type, instance: object, name: str) -> object:
    """Return `super(kind, instance).name`."""
    return attribute(make(kind, instance), name)


def _of_tracer(tracer: Tracer, name: str) -> object:
    """Give a tracer just the attributes that its value has, so that duck typing takes the same branch."""
    if name == "shape" and type(tracer) is ArrayTracer:
        return tracer.shape
    if name == "T" and type(tracer) is ArrayTracer and tracer.elastic:
        return tracer.elastic.transposed(tracer)
    if tracer.recording.flow.loose and tracer.recording.open:
        require_attribute(tracer.recording, tracer, name)
    if not hasattr(tracer.value, name):
        raise tracer.missing(name)
    return _OF_PLAIN_VALUES[name](tracer) if name in _OF_PLAIN_VALUES else getattr(tracer, name)


def _of_array(recording: Recording, array: np.ndarray, name: str) -> object:
    if name in _VIEWS or name in _RAW:
        recording.accesses.contents.add(id(array))
        if name in _RAW and recording.shadows and (tracer := tracer_of(recording, array)) is not None:
            return getattr(tracer, name)
    if name == "base":
        note_read(recording.accesses.attributes[id(array)], name)
    return object.__getattribute__(array, name)


def _found(recording: Recording, holder: object, name: str, getter: object) -> object:
    """Look an attribute up as `object.__getattribute__` does. `getter` is the compiled method that would."""
    accesses, kind = recording.accesses, type(holder)
    member = accesses.member(kind, name)
    if member is not ABSENT and (computed := _computed(recording, member, holder)) is not None:
        if hasattr(type(member), "__set__"):
            return computed()
        note_read(accesses.attributes[id(holder)], name)  # the instance may hide such a descriptor
        if name not in namespace_of(holder):
            return computed()
    if name == "__dict__":
        slots.require_original(recording, holder)
    if isinstance(holder, type):
        accesses.member(holder, name)
    elif issubclass(kind, ModuleType):
        note_read(accesses.globals(vars(holder)), name)
    elif type(member) is GetSetDescriptorType and issubclass(kind, np.ndarray) and name in _RAW | _VIEWS:
        return _of_array(recording, cast(np.ndarray, holder), name)
    note_read(accesses.attributes[id(holder)], name)
    return cast(Function, getter)(holder, name)


def _computed(recording: Recording, member: object, holder: object) -> Thunk | None:
    """Return the call that gives a descriptor's value, if that runs Python code."""
    kind = type(member)
    is_builtin = kind.__module__ == "builtins" and kind is not property
    if kind in ATOMS or is_builtin or not hasattr(kind, "__get__"):
        return None
    if is_python(getter := recording.accesses.member(kind, "__get__")):
        return partial(invoke, bound(getter, member), holder, type(holder))
    if isinstance(member, property):
        return partial(invoke, member.fget, holder) if member.fget else None
    if callable(member):
        return None
    recording.accesses.opaque.add(id(holder))  # a compiled descriptor calls what it likes
    if type(compute := getattr(member, "fget", None)) is FunctionType:
        with suppress(TypeError):  # it is not made from its function alone
            twin = kind(wraps(compute)(lambda holder: invoke(compute, holder)))  # type: ignore[call-arg]
            return partial(twin.__get__, holder, type(holder))  # type: ignore[attr-defined]
    recording.is_exposed = True
    return None


def _inherited(recording: Recording, proxy: object, name: str) -> object:
    instance, kind, after = (
        vars(super)[part].__get__(proxy) for part in ("__self__", "__self_class__", "__thisclass__")
    )
    if kind is not None and instance is not kind:
        later = kind.__mro__[kind.__mro__.index(after) + 1 :]
        base = next((base for base in later if name in vars(base)), None)
        if base and (computed := _computed(recording, recording.accesses.member(base, name), instance)):
            return computed()
    return getattr(proxy, name)


# Writing


class _Attributes:
    """The attributes of an object as items, so that any target of an assignment can go through the hooks."""

    __slots__ = ("holder",)

    def __init__(self, holder: object) -> None:
        self.holder = holder

    def __setitem__(self, name: str, value: object) -> None:
        assign(self.holder, name, value)

    def __delitem__(self, name: str) -> None:
        if recording := CURRENT.get():
            if not recording.journal.is_new(self.holder):  # since putting it back would change their order
                recording.irreversible("deletes an attribute")
            _note_assignment(recording, self.holder, name)
        delattr(self.holder, name)


setattr(HOOKS, "attributes", _Attributes)  # noqa: B010


def assign(holder: object, name: str, value: object) -> None:
    """Do `holder.name = value`."""
    if (recording := CURRENT.get()) is None or type(holder) in TRACERS:
        if recording and type(holder) is ArrayTracer and name == "shape":
            recording.irreversible("sets the shape of an array")
        return setattr(holder, name, value)
    if type(holder) is Label:
        holder.unroll()
    setter = bound(recording.accesses.member(type(holder), "__setattr__"), holder)
    invoke(setter, name, value)


def _note_assignment(recording: Recording, holder: object, name: str) -> None:
    accesses = recording.accesses
    save_attribute(recording, holder, name)
    is_module = issubclass(type(holder), ModuleType)
    note_write(accesses.globals(vars(holder)) if is_module else accesses.attributes[id(holder)], name)
    if isinstance(holder, type):
        accesses.forget_member(name)
        accesses.member(holder, "__name__")  # so that the class is found afterwards


def _assigned(recording: Recording, setter: Function, holder: object, name: str, value: object) -> None:
    """Assign as `object.__setattr__` does. `setter` is the compiled method that would."""
    member = recording.accesses.member(type(holder), name)
    if member is not ABSENT and hasattr(type(member), "__set__"):
        if is_python(method := recording.accesses.member(type(member), "__set__")):
            invoke(bound(method, member), holder, value)
            return
        if isinstance(member, property) and member.fset:
            if owner_of_value(holder) is Owner.COMPILED and not recording.journal.is_new(holder):
                recording.irreversible(f"assigns to an attribute of a {type(holder).__name__}")
            invoke(member.fset, holder, value)
            return
        if isinstance(holder, np.ndarray) and name in ("flat", "real", "imag"):
            return _assign_view(recording, as_base_class(holder), name, value)
        if type(member) is not MemberDescriptorType:  # compiled code would not look a shadow up
            value = use(recording, value)
    _note_assignment(recording, holder, name)
    if type(holder).__setattr__ is object.__setattr__:
        setter = partial(setattr, holder)  # a compiled class may have a setter of the old kind, with no name
    setter(name, value)


def _assign_view(recording: Recording, array: np.ndarray, name: str, value: object) -> None:
    value = Scan(recording)(value)
    save_plain(recording, array)
    is_traced = holds_tracers(value) or use(recording, array) is not array
    if is_traced and (name == "real" or (name, array.dtype.kind) == ("imag", "c")):
        store(recording, getattr(array, name), ..., value)
    else:
        tracer = writable(recording, array) if is_traced else None
        setattr(array if tracer is None else tracer, name, value)


class Target(NamedTuple):
    """The target of an augmented assignment, with the value that it holds."""

    holder: object
    key: object
    value: object


@hook
def attribute_slot(holder: object, name: str) -> Target:
    is_part = type(holder) is np.ndarray and name in ("real", "imag")  # which changes entries, and no name
    if (recording := CURRENT.get()) is None or is_part or issubclass(type(holder), ModuleType):
        return Target(_Attributes(holder), name, attribute(holder, name))
    flags = recording.accesses.attributes[id(holder)]
    before = flags.get(name, 0)
    value, flags[name] = attribute(holder, name), before
    if not isinstance(recording.accesses.member(type(holder), name), property):
        save_attribute(recording, holder, name)  # as the log has it now
    note_write(flags, name, updates=True)
    return Target(_Attributes(holder), name, value)


@hook
def update(slot: Target, operate: Callable[[object, object], object], operand: object) -> None:
    """Finish `target += operand`."""
    cast("dict[object, object]", slot.holder)[slot.key] = operate(slot.value, operand)


class _Entered:
    """A context manager whose methods are followed."""

    def __init__(self, enter: Function, leave: Function) -> None:
        self._enter, self._leave = enter, leave

    def __enter__(self) -> object:
        return invoke(self._enter)

    def __exit__(self, *error: object) -> object:
        return invoke(self._leave, *error)


@hook
def entered(manager: object) -> object:
    """Return what a `with` statement uses in a manager's place."""
    recording = CURRENT.get()
    calls_back = type(manager) is ExitStack
    if recording is None:
        return manager
    if calls_back or owner_of_value(manager) in (Owner.USER, Owner.PACKAGE):
        methods = [recording.accesses.member(type(manager), name) for name in ("__enter__", "__exit__")]
        if all(map(is_python, methods)):
            return _Entered(*[bound(method, manager) for method in methods])
    if not is_harmless(manager):
        recording.irreversible(f"enters a {type(manager).__name__}")
    return manager


# The same through explicit calls, such as `super().__setattr__(name, value)`


def _getattribute(
    recording: Recording, method: Function, holder: object, args: Args, options: Options
) -> Thunk:
    return partial(_found, recording, holder, cast(str, args[0]), lambda _, name: method(name))


def _setattr(recording: Recording, method: Function, holder: object, args: Args, options: Options) -> Thunk:
    return partial(_assigned, recording, method, holder, *args)  # type: ignore[arg-type]


def _descriptor(
    recording: Recording, method: Function, member: object, args: Args, options: Options
) -> Thunk:
    if isinstance(member, property) and args and args[0] is not None:
        if method.__name__ == "__get__" and member.fget:
            return partial(invoke, member.fget, args[0])
        if method.__name__ == "__set__" and member.fset:
            return partial(invoke, member.fset, *args)
    return partial(method, *args, **options)


METHODS_BY_NAME.update(
    __getattribute__=_getattribute, __setattr__=_setattr, __get__=_descriptor, __set__=_descriptor
)
HANDLERS["attribute"] = attribute
