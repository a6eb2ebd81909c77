"""Which calls a branch or a loop can try, because they change nothing or only what the journal has saved.

Whatever is not known to be such a call is taken to have an effect. The same knowledge tells whether the log
of accesses is complete (`note_unlogged`). The journal also learns here which objects are new
(`noting_birth`), since a change to one of those need not be saved.
"""

from __future__ import annotations

import contextlib
import operator
import re
import sys
from functools import partial
from inspect import CO_GENERATOR
from types import (
    BuiltinFunctionType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import cast

import numpy as np

from ..arguments import written_by
from ..callers import Owner, owner_of_value
from ..dispatch import ELEMENTWISE, FUNCTIONS, name_of
from ..instrument import HOOKS, has_source, hook, is_copy
from ..labels import Label, mapped
from ..recording import CURRENT, Recording
from ..slots import save_plain
from .compiled import Args, Flat, Function, Options, Route, Thunk, as_it_is
from .operands import ATOMS, CACHE, CONTAINERS

#: These only pass a call on, which is then judged in its turn.
_FORWARDERS = {MethodType, partial, operator.attrgetter, operator.itemgetter, operator.methodcaller}
_METHODS = BuiltinFunctionType, MethodWrapperType

#: The modules whose functions and classes compute, but for the exceptions that follow.
_PURE_MODULES = [
    *["builtins", "math", "cmath", "operator", "itertools", "functools", "bisect", "collections", "types"],
    *["typing", "abc", "enum", "numbers", "copyreg", "statistics", "numpy", "scipy.special", "scipy.linalg"],
    *["dataclasses", "copy", "scipy.interpolate", "scipy.stats._distn_infrastructure"],
    *["scipy._lib", "scipy.fft", "scipy.fftpack", "scipy.ndimage", "scipy.signal", "scipy.sparse"],
]
_IMPURE_MODULES = "numpy.random", "numpy.testing", "numpy.lib._npyio", "numpy.lib.format", "numpy.ctypeslib"
#: The beginnings of the names of the functions and methods there that do more.
_IMPURE_NAMES = (
    *["print", "input", "open", "exec", "breakpoint", "__import__", "insort", "delitem", "iconcat"],
    *["_count_elements", "memoryview", "memmap", "nditer", "save", "load", "genfromtxt", "fromfile"],
    *["seterr", "set_", "setbufsize", "info", "show_", "rvs", "tofile", "dump", "resize", "setflags"],
    *["setfield", "byteswap", "send", "throw", "close", "__next__", "rand", "use_", "register_"],
)
#: The same for the methods that a library has written in Python, and whose changes no hook sees.
_CHANGING_METHODS = re.compile(
    r"\.(__(set|del|i[a-z]{2,8}__)(?<!__init__)|put|sort|fill|extend|add_|\w+_mask)"
    r"|\.(_?set|_insert|_zero_|eliminate_|update|pop|clear)"
)
#: The methods of any object that change nothing, or that a hook carries out.
_OF_OBJECTS = {"__new__", "__init__", "__getattribute__", "__setattr__", "__get__", "__call__", "mro"}
_OF_OBJECTS |= {"__reduce_ex__", "__reduce__", "__getstate__", "__eq__", "__ne__", "__hash__", "__repr__"}
#: The special methods that only look at an object: all but those that store, call, manage or advance.
_READERS = re.compile(r"__(iter|int|index|invert|(?!i|set|del|call|enter|exit|next)\w+)__")
_HARMLESS_MANAGERS = np.errstate, contextlib.nullcontext, contextlib.suppress
#: Our own functions that may stand in a branch: the methods of tracers, the ways out, and the operators.
_OUR_MODULES = tuple([f"diffiface.{name}" for name in ("trace", "library", "custom", "operators", "prep")])

#: More modules that only compute, but that no branch tries, since they may take long on its nonsense.
_OTHER_COMPUTING_MODULES = (
    *["scipy.constants", "scipy.integrate", "scipy.spatial.distance", "scipy.stats._multivariate"],
    *["scipy.stats._continuous_distns", "scipy.stats._discrete_distns", "inspect", "contextlib"],
)
#: The beginnings of the names of functions that change nothing, but read more than they are given.
_LOOKING_AROUND = "globals", "locals", "fromregex", "datetime64", "geterr", "get_printoptions"
#: Our own functions that do not hide a function of the user's from the log.
_OUR_PLUMBING = tuple(
    [
        f"diffiface.{name}"
        for name in ("trace", "library", "trees", "optimize.variables", "optimize.complex_parts")
    ]
)

#: The public names of the functions whose routes see to it themselves that they have no effect.
JUDGED_INSIDE: set[str] = set()
#: The compiled classes of libraries whose methods change nothing.
READ_ONLY_CLASSES: set[type] = set()


def _is_in_pure_module(function: object) -> bool:
    # A type that is compiled without a module, as LAPACK's wrappers are, claims to be built in.
    of_type = type(function).__module__.replace("builtins", "")
    module = str(getattr(function, "__module__", None) or of_type).lstrip("_")
    is_listed = any(module == name or module.startswith(name + ".") for name in _PURE_MODULES)
    name = getattr(function, "__name__", "")
    return is_listed and not module.startswith(_IMPURE_MODULES) and not name.startswith(_IMPURE_NAMES)


def _is_pure_method(recording: Recording, method: BuiltinFunctionType) -> bool:
    receiver, name = method.__self__, method.__name__
    if name == "__init__" and not isinstance(receiver, CONTAINERS):
        return method.__qualname__ == "object.__init__" or recording.journal.is_new(receiver)
    if type(receiver) in ATOMS or isinstance(receiver, (*CONTAINERS, np.ndarray, np.ufunc, np.dtype, slice)):
        return name != "format_map" if isinstance(receiver, str) else not name.startswith(_IMPURE_NAMES)
    if type(receiver) in READ_ONLY_CLASSES:
        return True
    return name in _OF_OBJECTS or (isinstance(receiver, type) and _is_in_pure_module(receiver))


def _is_pure_class(kind: type) -> bool:
    """Python's `__new__` and `__init__` are called through the hooks, and are then judged in their turn."""
    has_python = any(type(getattr(kind, name)) is FunctionType for name in ("__new__", "__init__"))
    is_users = owner_of_value(kind) in (Owner.USER, Owner.PACKAGE)
    return has_python or is_users or issubclass(kind, BaseException) or _is_in_pure_module(kind)


def _is_pure_function(recording: Recording, function: FunctionType) -> bool:
    """Judge a Python function that is not followed."""
    if name_of(function) in JUDGED_INSIDE:
        return True
    if recording.accesses.owner(function.__globals__) is Owner.US:
        return str(function.__globals__["__name__"]).startswith(_OUR_MODULES)
    if function.__qualname__.partition(".")[0] in [kind.__name__ for kind in _HARMLESS_MANAGERS]:
        return True
    return _is_in_pure_module(function) and not _CHANGING_METHODS.search(function.__qualname__)


def _is_pure(recording: Recording, function: object) -> bool:
    kind = type(function)
    if kind in _FORWARDERS or kind in (np.ufunc, MethodDescriptorType, WrapperDescriptorType):
        return True
    if kind in _METHODS and not isinstance(cast(BuiltinFunctionType, function).__self__, ModuleType | None):
        return _is_pure_method(recording, cast(BuiltinFunctionType, function))
    if isinstance(function, type):
        return _is_pure_class(function)
    if kind is CACHE:  # which is for pure functions, but must not keep the nonsense of an untaken arm
        return recording.journal.is_taken
    if kind.__hash__ is not None and (function in FUNCTIONS or function in ELEMENTWISE):
        return True
    if type(function) is FunctionType:
        return _is_pure_function(recording, function)
    return type(recording.accesses.member(kind, "__call__")) is FunctionType or _is_in_pure_module(function)


def only_computes(function: object) -> bool:
    """Tell whether a library's function or class is known to use nothing but what it is given."""
    name = str(getattr(function, "__name__", ""))
    if str(getattr(function, "__module__", "")).startswith(_OTHER_COMPUTING_MODULES):
        return not name.startswith(_IMPURE_NAMES)
    return _is_in_pure_module(function) and not name.startswith(_LOOKING_AROUND)


def note_unlogged(recording: Recording, function: object, thunk: Thunk) -> None:
    """Note a call that may read or do something which the log of accesses does not show."""
    kind = type(function)
    if kind in _FORWARDERS or kind is Flat or kind is np.ufunc:
        return
    owner = recording.accesses.owner(function.__globals__) if type(function) is FunctionType else None
    if type(thunk) is partial and is_copy(thunk.func):
        is_logged = owner is not Owner.USER or has_source(cast(FunctionType, function).__code__)
    elif owner is Owner.US:
        is_logged = name_of(function) in JUDGED_INSIDE or function.__module__.startswith(_OUR_PLUMBING)
    elif kind is CACHE:  # the user may clear one of their own, so that it reads a file again
        is_logged = owner_of_value(sys.modules.get(function.__module__)) in (Owner.COMPILED, Owner.STANDARD)
    else:
        is_free = kind not in _METHODS or isinstance(function.__self__, ModuleType | None)  # type: ignore[attr-defined]
        looks = (
            function is eval
            or function is id
            or (is_free and str(getattr(function, "__name__", "")).startswith(_LOOKING_AROUND))
        )
        is_logged = not looks and (_is_pure(recording, function) or (is_free and only_computes(function)))
    recording.accesses.is_complete &= is_logged


def _is_reader(function: object, args: Args) -> bool:
    """Tell whether a library's Python function is one by which an object is only looked at."""
    if type(function) is not FunctionType or not args:
        return False
    member = getattr(type(args[0]), function.__name__, None)
    is_getter = isinstance(member, property) and member.fget is function
    return is_getter or bool(_READERS.fullmatch(function.__name__))


def _only_reads(function: object) -> bool:
    """Tell whether a compiled function may be called for each value of a label."""
    if type(function) is Label:
        return all(isinstance(getattr(method, "__self__", None), str) for method in function.choices)
    receiver = getattr(function, "__self__", None) if type(function) in _METHODS else None
    is_lookup = isinstance(receiver, dict | list | tuple) and function.__name__ in ("get", "index")  # type: ignore[attr-defined]
    return is_lookup or any(function is known for known in (len, isinstance, type, str, int, float, bool))


def consuming(recording: Recording, value: object) -> None:
    """Call this before items are taken from something that may be an iterator, which cannot be wound back."""
    advance = getattr(type(value), "__next__", None)
    if advance and type(advance) is not FunctionType and not recording.journal.is_new(value):
        recording.irreversible("advances an iterator")


def _references(value: object) -> int:
    return sys.getrefcount(value)


def _count_for(make: Thunk) -> tuple[object, int]:
    """Return a new object, and the count of references that tells whether it is all there is."""
    value = make()
    return value, _references(value)


_UNSHARED = _count_for(list)[1]
_UNSHARED_BASE = _count_for(partial(getattr, np.zeros(1)[:], "base"))[1]


def noting_birth(recording: Recording, make: Thunk) -> object:
    """Make a call, and note its result as new if nothing else refers to it."""
    value, count = _count_for(make)
    if count <= _UNSHARED and type(value) not in ATOMS and recording.journal.regions:
        recording.journal.born(value)
        if isinstance(value, np.ndarray) and type(value.base) is np.ndarray:
            base, count = _count_for(partial(getattr, value, "base"))
            if count <= _UNSHARED_BASE:
                recording.journal.born(base)
    return value


@hook
def made(value: object) -> object:
    """Note a container or a generator that the code has just made."""
    if (recording := CURRENT.get()) and recording.journal.regions:
        recording.journal.born(value)
    return value


@hook
def importing(modules: tuple[str, ...]) -> None:
    if (recording := CURRENT.get()) and not all(name in sys.modules or not name for name in modules):
        recording.irreversible("imports a module")


@hook
def defining() -> None:
    if recording := CURRENT.get():
        recording.irreversible("defines a class")


def is_harmless(manager: object) -> bool:
    return type(manager) in _HARMLESS_MANAGERS


def tried(recording: Recording, route: Route, function: Function, args: Args, options: Options) -> Thunk:
    """Route a call in a branch or a loop."""
    recording.journal.step()
    if type(function) in _FORWARDERS:
        return route(recording, function, args, options)
    if Label in map(type, (function, *args, *options.values())) and _only_reads(function) and not options:
        return partial(mapped, lambda *given: HOOKS.call(*given)(), function, *args)
    if type(function) is not FunctionType or recording.accesses.owner(function.__globals__) is Owner.COMPILED:
        for array in written_by(function, args, options):
            save_plain(recording, array)
    thunk = route(recording, function, args, options)
    if recording.accesses.is_complete:
        note_unlogged(recording, function, thunk)
    if type(thunk) is partial and is_copy(thunk.func):
        is_generator = thunk.func.__code__.co_flags & CO_GENERATOR
        return partial(noting_birth, recording, thunk) if is_generator else thunk
    for label in [value for value in (*args, *options.values()) if type(value) is Label]:
        label.unroll()
    if not (_is_pure(recording, function) or _is_reader(function, args)):
        recording.irreversible(f"calls {name_of(function)}, which may have an effect")
    if function is super or function is isinstance or (route is as_it_is and not isinstance(function, type)):
        return thunk  # which may look at its caller's frame
    nested = args[0] if args and getattr(function, "__name__", "") == "from_iterable" else ()
    for value in *args, *options.values(), *(nested if type(nested) in (list, tuple) else ()):  # type: ignore[misc]
        consuming(recording, value)
    return partial(noting_birth, recording, thunk)
