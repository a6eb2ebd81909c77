"""Which recordings may serve a later call. Whatever is not known to be safe is recorded again."""

from __future__ import annotations

from collections import OrderedDict, defaultdict, deque
from functools import cached_property, partial
from types import (
    BuiltinFunctionType,
    ClassMethodDescriptorType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
    WrapperDescriptorType,
)

import numpy as np

from ...ir.higher_order import every_node
from ...ir.primitives.external import external
from ...trace import Trace
from ...trace.accesses import CARRIED, READ, WRITTEN
from ...trace.arguments import DISPATCHER
from ...trace.callers import Owner, owner_of, owner_of_value
from ...trace.hooks.operands import CACHE
from ...trace.hooks.purity import only_computes
from ...trace.places import is_plain
from ...trace.visits import Via, Visit
from ...trees.tree import Setting, Subclass

_MOST_PINNED = 2**16  # bytes of args, of which a guard keeps a copy

#: The compiled classes whose instances hold nothing but what the walk finds in them.
_TRANSPARENT: set[type] = {object, dict, list, tuple, set, frozenset, deque, OrderedDict, defaultdict}
_TRANSPARENT |= {SimpleNamespace, slice, type(...), type(NotImplemented), np.ndarray}
_TRANSPARENT |= {FunctionType, MethodType, partial, property, cached_property, staticmethod, classmethod}
_TRANSPARENT |= {BuiltinFunctionType, MethodDescriptorType, WrapperDescriptorType, np.ufunc, DISPATCHER}
_TRANSPARENT |= {MemberDescriptorType, GetSetDescriptorType, ModuleType, type(vars(Visit)["name"])}
_TRANSPARENT |= {ClassMethodDescriptorType}
_FOLLOWED = Owner.USER, Owner.PACKAGE
_IS_IMMUTABLE = 1 << 8  # the flag of a compiled class


def is_reusable(trace: Trace, allows_stores: bool) -> bool:
    """Tell whether a recording holds for as long as the values that its walk has found stay as they are.

    With `allows_stores`, the function may leave values in the user's objects, if it does not read them.
    """
    if trace.path is None or not trace.accesses.is_complete or trace.accesses.is_unsteady:
        return False
    leftovers, walk = trace.leftovers, trace.walk
    if leftovers.carried or (not allows_stores and _stores(trace)):
        return False
    if not walk.is_complete or trace.accesses.unnamed:
        return False
    if any(binding.flags == READ | WRITTEN | CARRIED for binding in walk.bindings.values()):
        return False
    pinned = sum(len(c.outcome) for c in trace.conditions if type(c.outcome) is bytes)
    results = [tree for _, tree in trace.out_tree.walk("")]
    return (
        pinned <= _MOST_PINNED
        and all(is_plain(tree.value) for tree in results if isinstance(tree, Setting))
        and Subclass not in map(type, results)
        and all(node.prim is not external for node in every_node(trace.program))
        and all(map(_is_transparent, walk.visits.values()))
    )


def _stores(trace: Trace) -> bool:
    """Tell whether the log shows that a function has left something in the user's objects."""
    walk, leftovers = trace.walk, trace.leftovers
    changed = [walk.visits[key] for key in walk.accesses.changed & walk.visits.keys()]
    changed += [binding.visit for binding in walk.bindings.values() if binding.flags & WRITTEN]
    return bool(leftovers.places or leftovers.workspaces) or any(not v.via & Via.INTERNAL for v in changed)


def may_store(trace: Trace) -> bool:
    """Tell whether a function may have left something there. Compiled code may write into any array."""
    return _stores(trace) or any(isinstance(visit.value, np.ndarray) for visit in trace.walk.visits.values())


def _is_transparent(visit: Visit) -> bool:
    """Tell whether an object has no state, and has run no code, that the log would not show."""
    value, _, via = visit
    kind = type(value)
    if kind is FunctionType:
        # No constructor runs on an object that exists, and a library's own `exec` names no module.
        is_idle = value.__name__ in ("__new__", "__init__") or (via & Via.INTERNAL and not value.__module__)
        return bool(is_idle or not via & Via.OPAQUE or owner_of(value.__globals__) not in _FOLLOWED)
    if isinstance(value, np.ndarray) and value.dtype.hasobject:
        return False
    if kind in _TRANSPARENT or kind is CACHE or issubclass(kind, type | ModuleType):
        return True
    if via & Via.LIBRARY and (callable(value) or isinstance(value, tuple)):  # each call has been judged
        return True
    owner = owner_of_value(value)
    # Ours are compared by their fingerprints. The private parts of a library's object are trusted with it.
    if owner is Owner.US or (via & Via.INTERNAL and via & Via.OPAQUE):
        return True
    return (owner in _FOLLOWED or only_computes(kind)) and _is_python_class(kind)


def _is_python_class(kind: type) -> bool:
    """Tell whether the instances of a class keep all their state in attributes and items."""
    return all(
        base in _TRANSPARENT or not (base.__flags__ & _IS_IMMUTABLE or "__new__" in _compiled_members(base))
        for base in kind.__mro__
    )


def _compiled_members(kind: type) -> list[str]:
    return [name for name, member in vars(kind).items() if type(member) is BuiltinFunctionType]
