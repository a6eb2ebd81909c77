"""Temporary replacements of names, shared by the threads that record and undone when the last is done."""

from __future__ import annotations

import ctypes
import gc
import threading
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from types import CellType
from typing import Any, NamedTuple

from .._util.cleanup import fork_safe_lock, in_forked_child

ABSENT: Any = object()


class Patch(NamedTuple):
    place: Hashable
    get: Callable[[], Any]
    set: Callable[[Any], None]
    new: Any


def in_dict(namespace: dict[str, Any], name: str, new: Any) -> Patch:
    def put(value: Any) -> None:
        namespace.pop(name, None) if value is ABSENT else namespace.update({name: value})

    return Patch((id(namespace), name), lambda: namespace.get(name, ABSENT), put, new)


def in_attribute(owner: object, name: str, new: Any) -> Patch:
    """For an attribute that is there."""
    return Patch((id(owner), name), lambda: getattr(owner, name), lambda v: setattr(owner, name, v), new)


def in_cell(cell: CellType, new: Any) -> Patch:
    def get() -> Any:
        try:
            return cell.cell_contents
        except ValueError:  # the function has deleted the variable
            return ABSENT

    return in_attribute(cell, "cell_contents", new)._replace(get=get)


def in_list(items: list[Any], k: int, new: Any) -> Patch:
    return Patch(
        (id(items), k), lambda: items[k] if k < len(items) else ABSENT, partial(items.__setitem__, k), new
    )


def in_class(kind: Any, name: str, new: Any) -> Patch:
    """Also for a built-in class, which refuses `setattr`."""
    if not isinstance(kind, type):  # a module
        return in_dict(vars(kind), name, new)
    (namespace,) = gc.get_referents(kind.__dict__)
    plain = in_dict(namespace, name, new)

    def put(value: Any) -> None:
        plain.set(value)
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(kind))

    return plain._replace(place=(id(kind), name), set=put)


_lock = fork_safe_lock()
#: By place: the patch, what was there before, and the recordings that need it, with their threads.
_applied: dict[Hashable, tuple[Patch, Any, dict[object, int]]] = {}


def original_at(place: Hashable, value: Any) -> Any:
    """What is at a place when it is not patched, given what is there now."""
    applied = _applied.get(place)
    return applied[1] if applied and applied[0].new is value else value


def unpatched(place: Hashable, read: Callable[[], Any]) -> Any:
    """`original_at` for a thread that is not recording, while others may apply and withdraw patches."""
    with _lock:
        return original_at(place, read())


def apply(user: object, patches: Iterable[Patch]) -> None:
    with _lock:
        for patch in patches:
            patch, old, users = _applied.setdefault(patch.place, (patch, patch.get(), {}))
            if not users or patch.get() is old:
                patch.set(patch.new)
            users[user] = threading.get_ident()


def withdraw(user: object) -> None:
    with _lock:
        for place, (patch, old, users) in list(_applied.items()):
            users.pop(user, None)
            if not users:
                # Setting a class takes two steps, so an interrupted one is repeated.
                if (now := patch.get()) is patch.new or now is old:  # else the function has bound the name
                    patch.set(old)
                del _applied[place]


def _forget_other_threads() -> None:
    own = threading.get_ident()
    for user in {user for *_, users in _applied.values() for user, thread in users.items() if thread != own}:
        withdraw(user)


in_forked_child(_forget_other_threads)
