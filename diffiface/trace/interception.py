"""Where the stand-ins go while a function is recorded: modules, classes, globals, closures and defaults."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from .._util.cleanup import undoing
from ..ir.primitives.external import Routine
from .callers import Owner, namespace_of, owner_of
from .dispatch import FUNCTIONS, METHODS, NAMESPACES
from .patches import (
    ABSENT,
    Patch,
    apply,
    in_attribute,
    in_cell,
    in_class,
    in_dict,
    in_list,
    original_at,
    withdraw,
)
from .rebinding import rebinding
from .recording import CURRENT, Recording
from .stand_ins import NUMBER_CLASSES, ArrayMethod, intercepting, is_defined, shadow, stand_in, ufunc_stand_in

_MOST_OBJECTS = 2000  # searched for closures, defaults and attributes
_MOST_ITEMS = 100  # searched in one container

#: By module: the sizes of its globals and of the definitions when last searched, and the names found.
_imported: dict[str, tuple[int, int, list[str]]] = {}


def _replacement(value: Any) -> Any:
    if type(value) is MethodType and is_defined(value.__func__):
        return MethodType(stand_in(value.__func__, True), value.__self__)
    if type(value) is tuple and len(value) <= _MOST_ITEMS:
        items = list(map(_replacement, value))
        return tuple([new or old for new, old in zip(items, value)]) if any(items) else None
    if type(value) is functools.partial:
        parts = _replacement(((value.func, *value.args), tuple(value.keywords.items())))
        return parts and functools.partial(*parts[0], **dict(parts[1]))
    return stand_in(value) if is_defined(value) else None


def with_stand_ins(values: tuple[Any, ...]) -> tuple[Any, ...]:
    """For the function itself and its arguments, any of which may be `math.exp`."""
    return (CURRENT.get() and _replacement(values)) or values


def _in_namespace(namespace: dict[str, Any], names: Any = None) -> Iterator[Patch]:
    for name in list(namespace) if names is None else names:
        if new := _replacement(original_at((id(namespace), name), namespace.get(name))):
            yield in_dict(namespace, name, new)


def _in_modules() -> Iterator[Patch]:
    """What `from numpy import zeros` and its like have bound."""
    for name, module in list(sys.modules.items()):
        namespace = namespace_of(module)
        sizes = len(namespace), len(FUNCTIONS)
        if _imported.get(name, ())[:2] != sizes:
            searched = owner_of(namespace) in (Owner.USER, Owner.PACKAGE)
            found = [patch.place[1] for patch in _in_namespace(namespace)] if searched else []  # type: ignore[index]
            _imported[name] = *sizes, found
        if names := _imported[name][2]:
            yield from _in_namespace(namespace, names)


def _in_function(function: FunctionType, inside: list[Any]) -> Iterator[Patch]:
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # an empty cell
            inside.append(value := original_at((id(cell), "cell_contents"), cell.cell_contents))
            if new := _replacement(value):
                yield in_cell(cell, new)
    defaults = original_at((id(function), "__defaults__"), function.__defaults__) or ()
    if new := _replacement(defaults):
        yield in_attribute(function, "__defaults__", new)
    yield from _in_namespace(function.__kwdefaults__ or {})
    names = function.__code__.co_names
    yield from _in_namespace(function.__globals__, names)
    inside += [*defaults, *[function.__globals__[name] for name in names if name in function.__globals__]]


def _in_class(kind: type, inside: list[Any]) -> Iterator[Patch]:
    inside += kind.__bases__
    for name, member in list(vars(kind).items()):
        member = original_at((id(kind), name), member)
        static = type(member) is staticmethod
        inside.append(member := member.__func__ if static or type(member) is classmethod else member)
        if (static or type(member) is not FunctionType) and (new := _replacement(member)):
            yield in_class(kind, name, staticmethod(new))


def _within_reach(roots: Any) -> Iterator[Patch]:
    """What the function and its settings hold, and the functions and objects that they name."""
    queue = list(roots)
    seen: set[int] = set()
    for value in queue:
        kind = type(value)
        if len(seen) > _MOST_OBJECTS:
            return
        if id(value) in seen or issubclass(kind, ModuleType | np.ndarray | str | int | float):
            continue
        seen.add(id(value))
        if kind is FunctionType:
            if owner_of(value.__globals__) in (Owner.USER, Owner.PACKAGE):
                yield from _in_function(value, queue)
        elif kind is MethodType:
            queue += value.__func__, value.__self__
        elif kind is functools.partial:
            queue += value.func, *value.args, *value.keywords.values()
        elif issubclass(kind, Routine):  # a step that is handed to a backend which records it
            queue += vars(value).values()
        elif kind in (list, tuple):
            for k, item in enumerate(value[:_MOST_ITEMS]):
                queue.append(item := original_at((id(value), k), item))
                if kind is list and (new := _replacement(item)):
                    yield in_list(value, k, new)
        elif kind is dict:
            yield from _in_namespace(value, list(value)[:_MOST_ITEMS])
            queue += list(value.values())[:_MOST_ITEMS]
        else:
            owner = value if isinstance(value, type) else kind
            if owner_of(namespace_of(sys.modules.get(owner.__module__))) in (Owner.USER, Owner.PACKAGE):
                if owner is value:
                    yield from _in_class(value, queue)
                else:
                    queue += namespace_of(value), kind


def _patches(recording: Recording, roots: Any) -> Iterator[Patch]:
    for name in NAMESPACES:
        module = sys.modules.get(name)
        if module and original_at((id(module), "__class__"), type(module)) is ModuleType:
            yield in_attribute(module, "__class__", intercepting(module, len(FUNCTIONS)))
    reach = recording.reach
    wanted = set().union(*reach.names.values())
    for (kind, name), function in list(METHODS.items()):  # another thread may be loading definitions
        if kind is not np.ndarray:
            yield in_class(kind, name, stand_in(function, isinstance(kind, type)))
        elif name in wanted or reach.thorough:
            yield in_class(kind, name, ArrayMethod(function))
    yield from _in_modules()
    yield from _within_reach(roots)
    for key, namespace in reach.namespaces.items():
        yield from _in_namespace(namespace)
        if reach.thorough and owner_of(namespace) is not Owner.COMPILED:
            for name, value in list(namespace.items()):
                if type(value := original_at((key, name), value)) is np.ufunc:
                    yield in_dict(namespace, name, ufunc_stand_in(value))
        for name in reach.names[key] & NUMBER_CLASSES.keys():
            real = NUMBER_CLASSES[name]
            if original_at((key, name), namespace.get(name, ABSENT)) is (ABSENT if real is float else real):
                yield in_dict(namespace, name, shadow(real))


def intercepted(recording: Recording, roots: Any, call: Callable[[], Any]) -> Any:
    """`roots` are the function and its arguments, from which the search for other bindings starts.

    It leaves `CURRENT` set, so it needs a context of its own.
    """

    def patched() -> Any:
        apply(recording, _patches(recording, roots))
        CURRENT.set(recording)
        return rebinding(recording, call) if recording.reach.rebinds else call()

    return undoing(patched, lambda: withdraw(recording))
