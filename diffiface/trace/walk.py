"""From a function, along the log of its accesses, to everything that it has touched and that outlives it.

What was handed to code that is not followed has left no log. From there on the walk takes all that an object
holds, and all that a function's bytecode mentions. For native code that is the whole walk.
"""

from __future__ import annotations

import gc
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property, partial
from types import (
    BuiltinFunctionType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)

import numpy as np

from .accesses import ABSENT, READ, WRITTEN, Accesses, member_of
from .callers import NATIVE, Namespace, Owner, namespace_of, owner_of, owner_of_value
from .places import Members, Place, attributes_of, is_plain, items_of
from .unlogged import Unlogged
from .visits import UNKNOWN, Via, Visit, Visits

#: Up to this length a container is taken item by item.
SHORT = 64

_CONTAINERS = dict, list, tuple, deque, set, MappingProxyType
_VIEWS: tuple[type, ...] = type({}.keys()), type({}.values()), type({}.items())
_METHODS = MethodType, BuiltinFunctionType, staticmethod, classmethod, property, cached_property
#: Those whose Python is always followed, so that their objects have attributes worth matching by name.
_FOLLOWED = Owner.USER, Owner.PACKAGE
#: A library's own variables are internal. Those of a package may be settings, and are compared more often.
_VIA_MODULE = dict.fromkeys(Owner, Via.INTERNAL | Via.LIBRARY) | {Owner.USER: 0, Owner.PACKAGE: Via.INTERNAL}
_IS_ON_HEAP = 1 << 9  # the flag of a class that can be changed


class Walk(Visits):
    """Goes breadth first from `roots`, a function and its settings, so each value gets its shortest name."""

    def __init__(self, accesses: Accesses, roots: Iterable[tuple[str, object]], via: int = 0) -> None:
        super().__init__(accesses)
        self._without_log = Unlogged(self)
        alive = [reference() for reference in list(accesses.functions.values())]
        #: The functions that have run with hooks, by their `id`.
        self._functions = {id(function): function for function in alive if function}
        for name, value in roots:
            self.follow(value, name, via | Via.ARGS if name.startswith("args") else via)
        self._run()
        running = {id(function.__globals__) for function in self._functions.values()}
        for namespace, owner in list(accesses.namespaces.values()):
            if owner is not Owner.US:
                self._globals(namespace, owner, has_run=id(namespace) in running)
        for key, function in self._functions.items():
            self._run()
            if key not in self.visits:
                self.follow(function, function.__name__, 0)
        for code, namespace in list(accesses.unlogged.values()):  # whose function may have died with the call
            self._without_log.add_code(code, namespace, {}, _via_unlogged(namespace, Via.OPAQUE))
        for kind, members in list(accesses.classes.values()):
            self._members(kind, members)
        for value in list(accesses.unnamed.values()):
            self.follow(value, f"an unnamed {type(value).__name__}", 0)
        self._run()
        del self._without_log  # which makes a cycle that would keep the user's objects alive

    def _run(self) -> None:
        while self.queue:
            while self.queue:
                visit = self.queue.popleft()
                # An object that does not behave as its class suggests goes unwatched, and stops nothing.
                with suppress(Exception):
                    self._visit(visit)
            self._without_log.match()

    def _visit(self, visit: Visit) -> None:
        value, name, via = visit
        kind, known = type(value), self.visits.setdefault(id(value), visit)
        if known is not visit:
            self.visits[id(value)] = known.also(via)
        if issubclass(kind, ModuleType):
            if via & Via.OPAQUE and owner_of_value(value) is Owner.USER:
                self._without_log.add_holder(visit)
            return
        if kind is FunctionType:
            self._function(visit)
        elif kind in _METHODS:
            self._method(visit)
        elif issubclass(kind, partial):
            self._partial(visit)
        elif issubclass(kind, _CONTAINERS):
            self._items(visit)
        elif issubclass(kind, np.ndarray):
            self._array(visit)
        elif issubclass(kind, np.void):
            self.follow(np.asarray(value), name, via | Via.WHOLE)
        elif kind in _VIEWS:
            self.follow(gc.get_referents(value)[0], name, via | Via.WHOLE)
        if kind not in (*_CONTAINERS, *_METHODS, np.ndarray):
            self._object(Visit(value, name, via & ~Via.WHOLE))

    # Code

    def _globals(self, namespace: Namespace, owner: Owner, has_run: bool) -> None:
        """Take in the variables of a module. Only those of the user's running code go by their bare names."""
        module = namespace.get("__name__")
        prefix = "" if owner is Owner.USER and (has_run or not module) else f"{module}."
        self.names.update(str(module).split("."))
        for key, flags in list(self.accesses.items.get(id(namespace), {}).items()):
            if module == "sys" and key in ("stdout", "stderr"):  # which change nothing but where text goes
                continue
            self.names.add(key)
            self.bind(Place(namespace, key), f"{prefix}{key}", flags, _VIA_MODULE[owner])

    def _members(self, kind: type, members: dict[str, object]) -> None:
        if owner_of_value(kind) is Owner.US or not kind.__flags__ & _IS_ON_HEAP:
            return
        log = self.accesses.attributes.get(id(kind), {})
        for name in map(str, [*members, *log]):
            base = next((base for base in kind.__mro__ if name in vars(base)), None)
            if base is not None and base.__flags__ & _IS_ON_HEAP:
                member = vars(base)[name]
                is_direct = type(member) in (FunctionType, property) or not hasattr(type(member), "__get__")
                place = Place(kind, name, False) if is_direct else Place(Members(base), name)
                via = _VIA_MODULE[owner_of_value(base)]
                self.bind(place, f"{kind.__name__}.{name}", log.get(name, READ), via)
                for heir in () if is_direct or via else kind.__mro__[: kind.__mro__.index(base)]:
                    self.note(Place(Members(heir), name), f"{heir.__name__}.{name}", READ, via)

    def _function(self, visit: Visit) -> None:
        function, name, via = visit
        code, owner = function.__code__, owner_of(function.__globals__)
        cells = zip(code.co_freevars, function.__closure__ or ())
        places = {variable: Place(cell, "cell_contents", False) for variable, cell in cells}
        may_have_run_unlogged = via & Via.OPAQUE and (
            owner in _FOLLOWED or (name == "f" and owner is not Owner.US)
        )
        if via & Via.OPAQUE and not may_have_run_unlogged:  # a decorator, perhaps
            for variable, place in places.items():
                self.follow(place.get(), variable, via)
        if owner is Owner.US or not (may_have_run_unlogged or id(function) in self._functions):
            return
        via &= Via.OPAQUE | Via.LIBRARY
        if owner is not Owner.USER:
            via |= Via.INTERNAL
        self._definition(function, owner, via)
        for variable, place in places.items():
            if flags := self.accesses.cells.get(id(place.holder)):
                self.bind(place, variable, flags, via & ~Via.OPAQUE)
        if may_have_run_unlogged:
            self._without_log.add_code(
                code, function.__globals__, places, _via_unlogged(function.__globals__, via)
            )

    def _definition(self, function: FunctionType, owner: Owner, via: int) -> None:
        """Take in a function's code and its defaults."""
        code, name = function.__code__, function.__qualname__
        via_code = 0 if owner is Owner.USER else Via.INTERNAL | Via.LIBRARY
        self.note(Place(function, "__code__", False), f"the code of {name}", READ, via_code)
        defaults = zip(code.co_varnames[: code.co_argcount][::-1], (function.__defaults__ or ())[::-1])
        for parameter, value in (*defaults, *(function.__kwdefaults__ or {}).items()):
            self.follow(value, parameter, via)
        if owner is Owner.USER:
            places = [Place(function.__kwdefaults__, key) for key in function.__kwdefaults__ or ()]
            if function.__defaults__:
                places.append(Place(function, "__defaults__", False))
            for place in places:
                self.note(place, f"a default of {name}", READ, via)

    def _method(self, visit: Visit) -> None:
        method, name, via = visit.value, visit.name, visit.via & ~Via.WHOLE
        for part in "__func__", "fget", "func":
            self.follow(getattr(method, part, None), name, via)
        self.follow(getattr(method, "__self__", None), "self" if name == "f" else f"{name}.__self__", via)

    def _partial(self, visit: Visit) -> None:
        function, name, via = visit
        self.follow(function.func, name, via)
        adapts = owner_of(getattr(function.func, "__globals__", {})) is Owner.US  # and is not worth naming
        for k, item in enumerate(function.args):
            self.follow(item, name if adapts else f"{name}.args[{k}]", via)
        self.follow(function.keywords, f"{name}.keywords", via)

    # Data

    def _array(self, visit: Visit) -> None:
        array, name, via = visit
        if via & (Via.OPAQUE | Via.WHOLE):
            self.read_whole.add(id(array))
        if "base" in self.accesses.attributes.get(id(array), ()):
            self.follow(array.base, f"{name}.base", via)
        if array.dtype.kind == "O":
            for item in np.asarray(array).flat[: SHORT**2]:
                self.follow(item, name, via)

    def _items(self, visit: Visit) -> None:
        items, name, via = visit
        if id(items) in self.accesses.namespaces and not via & Via.OPAQUE:
            return

        def named(key: object) -> str:
            return name if via & Via.INTERNAL else f"{name}[{key!r}]"

        for key, flags in list(self.accesses.items.get(id(items), {}).items()):
            self.bind(Place(items, key), named(key), flags, via & ~Via.WHOLE)
        if via & (Via.OPAQUE | Via.WHOLE) or id(items) in self.accesses.contents:
            via |= Via.WHOLE
        elif not isinstance(items, tuple):  # whose subscripts are not logged
            return
        # What a library keeps for itself grows without harm, unless the log shows that all of it was read.
        is_own = via & Via.OPAQUE and via & Via.INTERNAL and via & (Via.CACHE | Via.LIBRARY)
        is_bookkeeping = is_own and id(items) not in self.accesses.contents
        if not (isinstance(items, tuple) or is_bookkeeping):
            self.read_whole.add(id(items))
        pairs = items_of(items)
        has_places = len(pairs) <= SHORT and not isinstance(items, tuple | set)
        for key, value in pairs:
            if has_places and (not is_bookkeeping or _is_data(value)):
                self.bind(Place(items, key), named(key), UNKNOWN, via)
            elif not has_places and not is_plain(value):
                self.follow(value, named(key), via)

    def _object(self, visit: Visit) -> None:
        value, name, via = visit
        owner = owner_of_value(value)
        if isinstance(value, type):
            if via & Via.OPAQUE and owner in _FOLLOWED:
                self._without_log.add_holder(visit)
        elif owner is Owner.US and type(value) is not FunctionType:
            self._our_object(visit)
        else:
            has_compiled_field = self._logged_attributes(visit, owner)
            if via & Via.OPAQUE or has_compiled_field:
                self._unlogged_attributes(Visit(value, name, via | Via.OPAQUE), owner)

    def _our_object(self, visit: Visit) -> None:
        value, name, via = visit
        own = namespace_of(value)
        if request := own.get("_request"):  # a preparation, whose function runs as a part of this one
            self.follow(vars(request)["f"], name, via | Via.OPAQUE)
        for key in self.accesses.attributes.get(id(value), {}):
            self.follow(own.get(str(key)), name, via)

    def _logged_attributes(self, visit: Visit, owner: Owner) -> bool:
        """Take in the attributes that were used, and tell whether any is a field of a compiled class."""
        value, own, has_compiled_field = visit.value, namespace_of(visit.value), False
        log = self.accesses.attributes.get(id(value), {})
        self.names.update(log)
        for key, flags in list(log.items()):
            member = member_of(type(value), str(key))
            if type(member) is MemberDescriptorType:
                self._attribute(visit, Place(value, key, False), flags, owner)
            elif not (hasattr(type(member), "__set__") and hasattr(type(member), "__get__")):
                self._attribute(visit, Place(own, key), flags, owner)
            elif owner is Owner.COMPILED and not isinstance(value, np.ndarray) and key != "__class__":
                has_compiled_field = True
        if own:  # which code may have used through `vars`
            for key, flags in list(self.accesses.items.get(id(own), {}).items()):
                self._attribute(visit, Place(own, key), flags, owner)
            if id(own) in self.accesses.contents:
                self.follow(own, visit.name, visit.via)
        return has_compiled_field

    def _unlogged_attributes(self, visit: Visit, owner: Owner) -> None:
        """Take in the attributes that code without hooks may have read: those that it mentions, or all."""
        value, name, via = visit
        own, is_function = namespace_of(value), type(value) is FunctionType
        if is_function and not own:
            return
        if owner in _FOLLOWED or is_function or name == "self":
            self._without_log.add_holder(visit)
            if id(value) not in self.accesses.opaque:
                return
        self.follow(own.get("__wrapped__"), name, via)
        if owner is Owner.COMPILED and str(type(value).__module__).partition(".")[0] in NATIVE:
            return
        has_bookkeeping = owner in (Owner.COMPILED, Owner.STANDARD)
        for place in attributes_of(value):
            if not (has_bookkeeping and _is_private(place.key)) or _is_data(place.get()):
                self._attribute(visit, place, UNKNOWN, owner)

    def _attribute(self, visit: Visit, place: Place, flags: int, owner: Owner) -> None:
        value, name, via = visit
        if owner is not Owner.USER and (_is_private(place.key) or via & Via.INTERNAL):
            via |= Via.INTERNAL | (Via.CACHE if "cache" in str(place.key) else 0)
        else:
            name, via = f"{name}.{place.key}", via & ~Via.INTERNAL
        if not (flags & WRITTEN or flags == UNKNOWN):  # what followed code has read is in the log
            via &= ~Via.OPAQUE
        self.bind(place, name, flags, via, value)


def _via_unlogged(namespace: Namespace, via: int) -> int:
    """Return the flags for what a function mentions. In a library, most of that is never read."""
    return via if owner_of(namespace) is Owner.USER else via | Via.INTERNAL | Via.LIBRARY


def _is_private(key: object) -> bool:
    return not isinstance(key, str) or key.startswith("_")


def _is_data(value: object) -> bool:
    """Tell whether a private value of a library is more than a flag, a count or a list of weak references."""
    if isinstance(value, list):
        return any(type(item).__module__ != "weakref" for item in value)
    is_flag = value is None or value is ABSENT or type(value) in (bool, int)
    return not is_flag and type(value).__module__ != "weakref"
