"""The hook for calls, which decides by the callee's identity how each is made."""

from __future__ import annotations

import operator
import random
import sys
import weakref
from collections.abc import Callable
from contextvars import Context
from functools import partial
from types import (
    BuiltinFunctionType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import TypeAlias, cast

import numpy as np

from ..accesses import ABSENT
from ..callers import ADAPTERS, NATIVE, Owner, is_library, owner_of_value, package_of
from ..dispatch import ELEMENTWISE, FUNCTIONS, load_definitions, name_of
from ..instrument import HOOKS, hook, instrumented
from ..native import introduce_to_jax
from ..recording import CURRENT, Recording
from ..tracer import HANDLERS, ArrayTracer
from ..values import is_traced, tracers_in, values_of
from .caches import cache_clear, wrapper
from .callbacks import with_callbacks
from .compiled import Args, Flat, Function, Options, Route, Thunk, as_it_is, compiled, unfollowed
from .operands import ATOMS, Scan, Search, use
from .purity import note_unlogged, tried

#: Routes a call of a compiled method, given the bound method and the object that it belongs to.
MethodRoute: TypeAlias = Callable[[Recording, Function, object, Args, Options], Thunk]

#: The routes of single functions by their `id`, and of all callables of a type.
SPECIAL: dict[int, Route] = {}
BY_TYPE: dict[type, Route] = {}
#: Those of a library's Python functions by their public name, for which nothing has to be imported.
BY_NAME: dict[str, Route] = {}
#: The routes of compiled methods: by their name, and else by a class of the object.
METHODS_BY_NAME: dict[str, MethodRoute] = {}
METHODS_BY_CLASS: list[tuple[tuple[type, ...], MethodRoute]] = []

#: The modules of Python's library whose own Python is followed, since they call the user's or compute.
_FOLLOWED = {
    *["collections", "contextlib", "copy", "copyreg", "dataclasses", "functools", "types"],
    *["ast", "graphlib", "heapq", "random", "reprlib", "statistics"],
}
#: Those that look only at types and names, and never at the numbers that an object holds.
_HARMLESS = {"abc", "enum", "importlib", "inspect", "numbers", "sys", "typing", "warnings", "weakref"}
#: Those whose compiled functions only hold their arguments, or go through them.
_CARRIERS = {
    *["builtins", "collections", "functools", "itertools", "operator", "types"],
    *["bisect", "contextvars", "heapq", "queue"],
}
#: Those that call the functions which they are given. The others of Python's library only keep them.
_CONCURRENT = {"concurrent", "multiprocessing", "threading"}
_CALLERS = {*_CONCURRENT, "re", "sched", "timeit"}
#: Those whose functions give another result at each call if they get no seed.
_UNSTEADY = {"datetime", "numpy.random", "random", "secrets", "time", "uuid"}
_REDUCTIONS = "diffiface.trace.flow.reductions"


@hook
def call(function: Function, /, *args: object, **options: object) -> Thunk:
    """Return the call `function(*args, **options)`, ready to be made so that the recorder follows it."""
    if (recording := CURRENT.get()) is None:
        return partial(operator.call, function, *args, **options)
    return route(recording, function, args, options)


def invoke(function: object, /, *args: object, **options: object) -> object:
    """Call a function so that the recorder follows it."""
    return call(cast(Function, function), *args, **options)()


@hook
def callee(function: object) -> object:
    """Return something to call in a function's place, for code that calls it later."""
    if not callable(function) or SPECIAL.get(id(function)) is as_it_is:
        return function
    return partial(invoke, function)


def route(recording: Recording, function: Function, args: Args, options: Options) -> Thunk:
    kind = type(function)
    found = SPECIAL.get(id(function)) or BY_TYPE.get(kind) or (_class if issubclass(kind, type) else _object)
    if recording.journal.regions:
        return tried(recording, found, function, args, options)
    thunk = found(recording, function, args, options)
    if recording.accesses.is_complete:
        note_unlogged(recording, function, thunk)
    return thunk


def bound(member: object, instance: object) -> Function:
    """Bind what a class holds to an instance, as looking a special method up does."""
    if type(member) is FunctionType:
        return MethodType(member, instance)
    if instance is None:  # which `__get__` would take for the lookup in a class
        return partial(cast(Function, member), None)
    bind = getattr(type(member), "__get__", None)
    return cast(Function, bind(member, instance, type(instance)) if bind else member)


def is_python(member: object) -> bool:
    """Tell whether a special method of a class is anything but absent or compiled."""
    return not (
        member is ABSENT
        or member is None
        or type(member) in (WrapperDescriptorType, MethodDescriptorType, BuiltinFunctionType)
    )


def followed(recording: Recording, function: Function, args: Args, options: Options) -> Thunk:
    """Route a call to the instrumented copy of a Python function."""
    assert type(function) is FunctionType
    is_users = recording.accesses.owner(function.__globals__) in (Owner.USER, Owner.PACKAGE)
    with_flow = recording.flow.thread is not None and (is_users or function.__module__ == _REDUCTIONS)
    if (copy := instrumented(function, with_flow)) is None:
        return unfollowed(recording, function, args, options)
    recording.accesses.functions[id(function)] = weakref.ref(function)
    return partial(copy, *args, **options)


def _follow_from_tracer(recording: Recording, function: Function, args: Args, options: Options) -> object:
    """Follow a function that a tracer's dispatch has reached, perhaps in a thread that has no recording."""
    recording.bypassed_dispatch = True
    result = recording.run(followed(recording, function, args, options))
    return Scan(recording)(result) if recording.shadows else result  # the caller may not look a shadow up


def _python(recording: Recording, function: Function, args: Args, options: Options) -> Thunk:
    assert type(function) is FunctionType
    owner = recording.accesses.owner(function.__globals__)
    if owner is Owner.USER:
        return followed(recording, function, args, options)
    if owner is Owner.US:
        if function.__globals__["__package__"] == "diffiface.trace":  # a method of a tracer
            scan = Scan(recording)
            return partial(function, *scan(args), **scan(options))
        if function not in ADAPTERS:
            return _ours(recording, function, args, options)
        return followed(recording, function, args, options)
    package = package_of(function.__globals__)
    if package in NATIVE:
        return _native(recording, function, args, options)
    if owner is Owner.PACKAGE:
        return followed(recording, function, args, options)
    if owner is Owner.STANDARD:
        return _standard(recording, function, args, options, package)
    if _is_catalogued(recording, function):
        return _catalogued(recording, function, args, options)
    return BY_NAME.get(name_of(function), library_function)(recording, function, args, options)


def _standard(
    recording: Recording, function: FunctionType, args: Args, options: Options, package: str
) -> Thunk:
    """Route a call of a Python function from Python's own library."""
    is_of_container = package == "collections" and "." in function.__qualname__  # which reads only a part
    only_passes_on = function.__name__ == "__get__" or (package, function.__name__) == ("typing", "__call__")
    if is_of_container or only_passes_on:
        return followed(recording, function, args, options)
    if package not in _FOLLOWED:
        return _by_module(recording, function, args, options, package)
    if package in _UNSTEADY:
        recording.accesses.is_unsteady |= _has_no_seed(function, (*args, *options.values()), package)
    return library_function(recording, function, args, options)


def library_function(recording: Recording, function: Function, args: Args, options: Options) -> Thunk:
    """Route a call into a large library, whose Python is followed only where a traced value may reach it."""
    assert type(function) is FunctionType
    given = *args, *options.values()
    found = Search(recording, (function, *given))
    if not found.may_be_traced:
        found.hand_over()
        return partial(function, *args, **options)
    if _only_takes_data(recording, function, given, found):
        return compiled(recording, function, args, options)
    recording.bypassed_dispatch = True
    return followed(recording, function, args, options)


def _only_takes_data(recording: Recording, function: FunctionType, given: Args, found: Search) -> bool:
    """Tell whether the user hands a library nothing traced but arrays from args.

    Those most likely end in compiled code, and following them there would be in vain.
    """
    if found.has_shadow or found.is_unsure or any(tracer.active for tracer in found.tracers):
        return False
    if not set(map(id, found.tracers)) <= set(map(id, tracers_in(given))):
        return False  # those inside an object would stay traced
    is_operator = function.__name__.startswith("__") and function.__name__ != "__init__"
    if is_operator or ArrayTracer not in map(type, given) or package_of(function.__globals__) == "numpy":
        return False
    return not is_library(recording.caller().f_code.co_filename)


def _ours(recording: Recording, function: FunctionType, args: Args, options: Options) -> Thunk:
    scan = Scan(recording)
    args, options = scan(args), scan(options)
    if scan.objects or function.__closure__:
        Search(recording, (function, *scan.objects)).note_reads()
    recording.is_exposed = recording.is_exposed or bool(recording.shadows)
    return partial(function, *args, **options)


def _native(recording: Recording, function: Function, args: Args, options: Options) -> Thunk:
    introduce_to_jax()
    return unfollowed(recording, function, args, options)


def _is_catalogued(recording: Recording, function: object) -> bool:
    if recording.modules != len(sys.modules):  # the function has imported something
        load_definitions()
        recording.modules = len(sys.modules)
    return type(function).__hash__ is not None and (function in FUNCTIONS or function in ELEMENTWISE)


def _catalogued(recording: Recording, function: Function, args: Args, options: Options) -> Thunk:
    """Route a call by `catalogued` in `functions.py`, which imports this module."""
    return cast(Thunk, HANDLERS["catalogued"](recording, function, args, options))


def _by_module(
    recording: Recording, function: Function, args: Args, options: Options, module: object
) -> Thunk:
    """Route a call that is not followed, by what the functions of its module do with their arguments."""
    package = str(module).partition(".")[0].lstrip("_")
    if package in _CALLERS or type(getattr(function, "__self__", None)) is Context:
        if package in _CONCURRENT:  # whose guards and stores would land in whichever arm is open
            recording.flow.thread = None
        return with_callbacks(recording, function, args, options)
    if package in _CARRIERS:
        return cast(Thunk, HANDLERS["carried"](recording, function, args, options))
    if package in _HARMLESS:
        return partial(function, *args, **options)
    if package == "logging":
        return partial(function, *map(HOOKS.revealed, values_of(Scan(recording)(args))), **options)
    if package in NATIVE:
        return _native(recording, function, args, options)
    if package in _UNSTEADY or str(module).startswith("numpy.random"):
        recording.accesses.is_unsteady |= _has_no_seed(function, (*args, *options.values()), package)
    return (compiled if package in sys.stdlib_module_names else with_callbacks)(
        recording, function, args, options
    )


def _has_no_seed(function: Function, given: Args, package: str) -> bool:
    if package in ("secrets", "uuid") or any(type(value) is random.SystemRandom for value in given):
        return True
    if getattr(function, "__name__", "") in ("__init__", "seed") and type(function) is FunctionType:
        given = given[1:]
    is_method = not isinstance(getattr(function, "__self__", None), ModuleType | type | None)
    return not is_method and all(value is None for value in given)


def _method(recording: Recording, method: Function, args: Args, options: Options) -> Thunk:
    """Route a call of a compiled function, which may be a method that is bound to its object."""
    receiver, name = getattr(method, "__self__", None), method.__name__
    if receiver is None or type(receiver) is ModuleType:
        if _is_catalogued(recording, method):
            return _catalogued(recording, method, args, options)
        return _by_module(recording, method, args, options, getattr(method, "__module__", None))
    if name in METHODS_BY_NAME:
        return METHODS_BY_NAME[name](recording, method, receiver, args, options)
    for classes, found in METHODS_BY_CLASS:
        if issubclass(type(receiver), classes):
            return found(recording, method, receiver, args, options)
    return other_method(recording, method, receiver, args, options)


def other_method(
    recording: Recording, method: Function, receiver: object, args: Args, options: Options
) -> Thunk:
    """Route a call of a compiled method by the module of the class that defines it."""
    name, kind = method.__name__, receiver if isinstance(receiver, type) else type(receiver)
    if name in vars(type) and isinstance(receiver, type) and name[:2] != "__":  # such as `mro`
        return partial(method, *args, **options)
    if issubclass(type(receiver), memoryview | np.void):
        Search(recording, [receiver]).hand_over()
    if type(receiver) not in ATOMS and name[:2] != "__":
        recording.accesses.opaque.add(id(receiver))
    definers = [base for base in kind.__mro__ if not is_python(vars(base).get(name, type))]
    module = (definers[0] if definers else kind).__module__
    return _by_module(recording, method, args, options, module)


def _unbound(recording: Recording, method: Function, args: Args, options: Options) -> Thunk:
    """Route a call such as `np.ndarray.sum(a)` as that of the bound method."""
    if args and is_traced(args[0]) and isinstance(args[0], method.__objclass__):  # type: ignore[attr-defined]
        return route(recording, HANDLERS["attribute"](args[0], method.__name__), args[1:], options)
    if args and issubclass(type(args[0]), method.__objclass__):  # type: ignore[attr-defined]
        return route(recording, bound(method, args[0]), args[1:], options)
    return partial(method, *args, **options)


def _bound(recording: Recording, method: Function, args: Args, options: Options) -> Thunk:
    assert type(method) is MethodType
    return route(recording, method.__func__, (method.__self__, *args), options)


def _partial(recording: Recording, function: Function, args: Args, options: Options) -> Thunk:
    assert type(function) is partial
    keywords = use(recording, function.keywords) if function.keywords else {}
    return route(recording, function.func, (*function.args, *args), keywords | options)


def _object(recording: Recording, function: Function, args: Args, options: Options) -> Thunk:
    kind = type(function)
    member = recording.accesses.member(kind, "__call__")
    if is_python(member):
        return route(recording, bound(member, function), args, options)
    if member is ABSENT:
        return partial(operator.call, function)  # which raises as Python does
    if issubclass(kind, weakref.ref):
        return partial(_referent, recording, function, *args, **options)
    if _is_catalogued(recording, function):
        return _catalogued(recording, function, args, options)
    if kind.__module__.partition(".")[0] in NATIVE:
        return _native(recording, function, args, options)
    if type(wrapped := getattr(function, "__wrapped__", None)) is FunctionType:
        return wrapper(recording, function, wrapped, args, options)
    return _by_module(recording, function, args, options, getattr(function, "__module__", kind.__module__))


def _referent(recording: Recording, reference: Function) -> object:
    """Return what a weak reference leads to, and have the user's objects watched, such as a node's parent."""
    if (found := reference()) is not None and owner_of_value(found) is Owner.USER:
        recording.accesses.unnamed[id(found)] = found
    return found


def _class(recording: Recording, kind: Function, args: Args, options: Options) -> Thunk:
    if is_python(member := recording.accesses.member(type(kind), "__call__")):
        return route(recording, bound(member, kind), args, options)
    return construct(recording, kind, args, options)


def construct(recording: Recording, kind: Function, args: Args, options: Options) -> Thunk:
    """Route the making of an instance, as `type.__call__` does it."""
    assert isinstance(kind, type)
    if issubclass(kind, type) or (issubclass(kind, BaseException) and owner_of_value(kind) is not Owner.USER):
        return partial(type.__call__, kind, *args, **options)
    if _is_catalogued(recording, kind):
        return _catalogued(recording, kind, args, options)
    if any([is_python(recording.accesses.member(kind, name)) for name in ("__new__", "__init__")]):
        return partial(_instance, recording, kind, args, options)
    compiled_bases = [base for base in kind.__mro__ if "__new__" in vars(base)]
    make = kind if type(kind).__call__ is type.__call__ else partial(type.__call__, kind)
    return _by_module(recording, make, args, options, compiled_bases[0].__module__)


def _instance(recording: Recording, kind: type, args: Args, options: Options) -> object:
    new: Function = kind.__new__
    made = new(kind) if new is object.__new__ else route(recording, new, (kind, *args), options)()
    if new is object.__new__ and recording.journal.regions:
        recording.journal.born(made)
    if kind in type(made).__mro__:
        initialise = recording.accesses.member(type(made), "__init__")
        if initialise is not object.__init__:
            route(recording, bound(initialise, made), args, options)()
    return made


def _called_method(
    recording: Recording, method: Function, receiver: object, args: Args, options: Options
) -> Thunk:
    """Route an explicit call of a compiled `__call__`, as a metaclass or a subclass makes through `super`."""
    if isinstance(receiver, type):
        return construct(recording, receiver, args, options)
    if is_python(recording.accesses.member(type(receiver), "__call__")):
        return compiled(recording, method, args, options)
    return route(recording, cast(Function, receiver), args, options)


BY_TYPE.update(
    {
        Flat: as_it_is,
        FunctionType: _python,
        MethodType: _bound,
        partial: _partial,
        BuiltinFunctionType: _method,
        MethodWrapperType: _method,
        MethodDescriptorType: _unbound,
        WrapperDescriptorType: _unbound,
    }
)
METHODS_BY_NAME.update(__call__=_called_method, cache_clear=cache_clear)
HANDLERS["follow"] = _follow_from_tracer
