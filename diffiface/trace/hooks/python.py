"""Python's built-in functions, where they look into their arguments or call what they are given."""

from __future__ import annotations

import builtins
import functools
import itertools
import math
import operator
import sys
from collections.abc import Callable, Iterable
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any, TypeVar, cast

import numpy as np

from ..accesses import ABSENT
from ..instrument import HOOKS, instrumented_code
from ..python_numbers import require_one_answer
from ..recording import Recording
from ..slots import require_original
from ..text import Text
from ..tracer import HANDLERS, Tracer
from ..values import TRACERS, is_traced
from .attributes import assign, attribute
from .calls import BY_TYPE, SPECIAL, bound, callee, invoke, is_python
from .compiled import Args, Function, Options, Route, Thunk, as_it_is, compiled
from .functions import catalogued
from .iteration import iterable, mapping
from .operands import ATOMS, CONTAINERS, Search, use
from .operators import SCALARS, sort_key, truth
from .printing import shown

F = TypeVar("F", bound=Callable[..., object])

#: These go through all their positional arguments.
_ITERATE: set[type] = {list, tuple, set, frozenset, zip, enumerate}
_ITERATE |= {kind for kind in vars(itertools).values() if isinstance(kind, type)} - {
    itertools.repeat,
    itertools.count,
}
#: These call their first argument, and go through the others.
_CALL_FIRST = {
    *map(id, [map, filter, functools.cmp_to_key]),
    *map(id, [itertools.starmap, itertools.takewhile, itertools.dropwhile, itertools.filterfalse]),
}
_ONLY_HELD = {str, np.ndarray, FunctionType, MethodType, *CONTAINERS}


def _routes(*functions: object) -> Callable[[Route], Route]:
    def register(route: Route) -> Route:
        SPECIAL.update(dict.fromkeys(map(id, functions), route))
        return route

    return register


def _replaces(*functions: object) -> Callable[[F], F]:
    """Have a function of the same arguments called in the place of these."""

    def register(replacement: F) -> F:
        _routes(*functions)(lambda recording, _, args, options: partial(replacement, *args, **options))
        return replacement

    return register


# These look at their caller's frame, or at no more than types.
_routes(super, locals, dir, breakpoint, sys._getframe, builtins.__build_class__)(as_it_is)
_routes(issubclass, callable, range, slice, object, property, staticmethod, classmethod, partial)(as_it_is)
_routes(memoryview, bytes, bytearray, open)(compiled)


def _carried(recording: Recording, function: Function, args: Args, options: Options) -> Thunk:
    """Route a call of a built-in function that holds its arguments, or goes through them."""
    owner = function if isinstance(function, type) else getattr(function, "__self__", None)
    name = getattr(function, "__name__", "")
    if recording.journal.entangled and any(owner is kind for kind in (set, frozenset)):
        Search(recording, args).require_originals()
    if len(args) == 2 and function is itertools.starmap:
        args = callee(args[0]), map(iterable, iterable(args[1]))
    elif len(args) == 1 and owner is itertools.chain and name == "from_iterable":
        args = (map(iterable, iterable(args[0])),)
    elif args and id(function) in _CALL_FIRST:
        args = callee(args[0]), *map(iterable, args[1:])
    elif args and function is itertools.groupby:
        key = args[1] if len(args) > 1 else options.get("key")
        args, options = (iterable(args[0]),), {"key": callee(key)}
    elif args and getattr(function, "__module__", None) in ("_heapq", "_bisect"):
        if type(args[0]) is list and not name.startswith("bisect"):
            recording.accesses.changed.add(id(args[0]))
        args = tuple([use(recording, a) for a in args])
        Search(recording, args).hand_to_container()
        options = {key: callee(value) for key, value in options.items()}
    elif args and function is dict:
        args = mapping(args[0]) if hasattr(args[0], "keys") else iterable(args[0], (None, None)), *args[1:]
    elif len(args) > 1 and function is functools.reduce:
        args = callee(args[0]), iterable(args[1]), *args[2:]
    elif args and function is itertools.accumulate:
        step = args[1] if len(args) > 1 else options.get("func")
        args, options = (iterable(args[0]),), options | {"func": callee(step or operator.add)}
    elif (isinstance(owner, type) and owner in _ITERATE) or function is str.join:
        args = tuple([a if type(a) in ATOMS else iterable(a) for a in args])
    elif isinstance(owner, str) and name == "format":
        Search(recording, [a for a in (*args, *options.values()) if not _is_only_held(a)]).note_reads()
        args, options = tuple(map(shown, args)), {key: shown(value) for key, value in options.items()}
    else:
        only_holds = isinstance(owner, str) or name in ("__new__", "__init__")
        if not only_holds and (objects := [a for a in args if not _is_only_held(a)]):
            Search(recording, objects).hand_to_container()
        args = tuple([use(recording, a) for a in args])
    return partial(function, *args, **options)


def _is_only_held(value: object) -> bool:
    """Tell whether a built-in function can do no more with a value than `use` notes."""
    return type(value) in SCALARS or type(value) in _ONLY_HELD or isinstance(value, type)


HANDLERS["carried"] = _carried


# Types and attributes


@_routes(type)
def _type(recording: Recording, function: Function, args: Args, options: Options) -> Thunk:
    if len(args) == 1 and type(args[0]) in TRACERS:
        require_one_answer(recording, args[0], lambda kind: kind)
        return partial(type, cast(Tracer, args[0]).value)
    return partial(type, *args, **options)


@_routes(id)
def _id(recording: Recording, function: Function, args: Args, options: Options) -> Thunk:
    require_original(recording, args)
    return partial(function, *args, **options)


@_routes(isinstance)
def _isinstance(recording: Recording, function: Function, args: Args, options: Options) -> Thunk:
    if len(args) == 2:
        require_one_answer(recording, args[0], lambda kind: function(kind(), args[1]))
    return partial(function, *args, **options)


@_replaces(getattr)
def _getattr(holder: object, name: str, default: object = ABSENT, /) -> object:
    try:
        return attribute(holder, name)
    except AttributeError:
        if default is ABSENT:
            raise
        return default


@_replaces(hasattr)
def _hasattr(holder: object, name: str, /) -> bool:
    if is_traced(holder):
        require_one_answer(cast(Tracer, holder).recording, holder, lambda kind: hasattr(kind, name))
        return hasattr(cast(Tracer, holder).value, name)
    return hasattr(holder, name) if type(holder) is np.ndarray else _getattr(holder, name, HOOKS) is not HOOKS


_replaces(setattr)(assign)
_replaces(delattr)(lambda holder, name: HOOKS.attributes(holder).__delitem__(name))


@_routes(vars)
def _vars(recording: Recording, function: Function, args: Args, options: Options) -> Thunk:
    require_original(recording, args)
    return partial(vars, *args) if args else recording.caller().f_locals.copy


@_routes(globals)
def _globals(recording: Recording, function: Function, args: Args, options: Options) -> Thunk:
    namespace = recording.caller().f_globals
    recording.accesses.owner(namespace)
    return lambda: namespace


@functools.lru_cache(256)
def _compiled_text(text: str | bytes, mode: str) -> CodeType:
    if mode == "eval":  # which ignores an indentation
        text = text.lstrip(" \t") if isinstance(text, str) else text.lstrip(b" \t")
    return compile(text, "<string>", mode, dont_inherit=True)


class _Names:
    """A table or any other mapping as the variables of a formula, read and written through the hooks."""

    def __init__(self, names: object) -> None:
        self._names = names

    def __getitem__(self, name: str) -> object:
        return HOOKS.item(self._names, name)

    def __setitem__(self, name: str, value: object) -> None:
        HOOKS.items(self._names)[name] = value


@_routes(eval, exec)
def _evaluate(recording: Recording, function: Function, args: Args, options: Options) -> Thunk:
    """Route a formula, given as text or as code, to its instrumented copy."""
    if not args or not isinstance(args[0], str | bytes | CodeType) or "closure" in options:
        return partial(function, *args, **options)
    given: dict[str, Any] = dict(zip(("globals", "locals"), args[1:])) | options
    outer, inner, frame = given.get("globals"), given.get("locals"), recording.caller()
    if outer is None:
        outer, inner = frame.f_globals, frame.f_locals if inner is None else inner
    code = args[0] if isinstance(args[0], CodeType) else _compiled_text(args[0], function.__name__)
    if isinstance(inner, dict) or type(inner) is type(frame.f_locals):
        inner = inner if inner is outer else use(recording, inner)
    elif inner is not None:
        inner = _Names(inner)
    return partial(function, instrumented_code(code, {}) or code, outer, inner)


def _getter(recording: Recording, getter: Function, args: Args, options: Options) -> Thunk:
    """Route a call of an `attrgetter`, an `itemgetter` or a `methodcaller`, whose parts its pickle shows."""
    if len(args) != 1:
        return partial(getter, *args, **options)  # which raises
    make, parts = cast(tuple[Function, tuple[Any, ...]], getter.__reduce__())
    if type(getter) is operator.methodcaller:
        call = partial(make, *parts)  # which joins the two, if `make` is a partial that holds the keywords
        (name, *given), named = call.args, call.keywords
        return partial(invoke, attribute(args[0], name), *given, **named)
    if type(getter) is operator.itemgetter:
        found = [HOOKS.item(args[0], key) for key in parts]
    else:
        found = [functools.reduce(attribute, path.split("."), args[0]) for path in parts]
    return lambda: found[0] if len(found) == 1 else tuple(found)


BY_TYPE.update(dict.fromkeys([operator.attrgetter, operator.itemgetter, operator.methodcaller], _getter))


# Special methods


def _by_method(function: Function, name: str, plainly: Route = as_it_is) -> None:
    """Route a built-in function that calls one special method of its first argument."""

    def route(recording: Recording, function: Function, args: Args, options: Options) -> Thunk:
        if function is float and args and type(args[0]) is Text and args[0].number is not None:
            args = (args[0].number,)
        if args and type(args[0]) not in ATOMS and not is_traced(args[0]):
            value, method = args[0], recording.accesses.member(type(args[0]), name)
            is_subclass = type(value) is not np.ndarray and isinstance(value, np.ndarray)
            if is_python(method) or (is_subclass and method is not ABSENT):
                return partial(invoke, bound(method, value), *args[1:], *options.values())
            if function is not len or type(value) is not np.ndarray:
                args = use(recording, value), *args[1:]
        return plainly(recording, function, args, options)

    SPECIAL[id(function)] = route


_by_method(float, "__float__", catalogued)
_by_method(complex, "__complex__", catalogued)
for _function in int, len, round, reversed, hash, divmod, math.floor, math.ceil, math.trunc:
    _by_method(_function, f"__{_function.__name__}__")
_replaces(abs)(HOOKS.abs)
_replaces(bool, operator.truth)(lambda value=False: truth(value))
_replaces(operator.not_)(lambda value: not truth(value))
_replaces(operator.getitem)(HOOKS.item)
_replaces(operator.setitem)(lambda holder, key, value: HOOKS.items(holder).__setitem__(key, value))
_replaces(operator.contains)(lambda holder, value: vars(HOOKS)["in"](value, holder))
_replaces(operator.is_)(vars(HOOKS)["is"])
_replaces(operator.is_not)(HOOKS.is_not)
_replaces(operator.call)(invoke)
_replaces(pow)(lambda base, exp, mod=None: HOOKS.pow(base, exp) if mod is None else pow(base, exp, mod))
for _name, _hook in vars(HOOKS).items():
    if _name[0] != "_" and _name != "call" and hasattr(operator, f"__{_name}__"):
        _replaces(getattr(operator, f"__{_name}__"))(_hook)


@_routes(iter)
def _iter(recording: Recording, function: Function, args: Args, options: Options) -> Thunk:
    if len(args) == 2:
        return partial(iter, callee(args[0]), args[1])
    is_own = len(args) == 1 and hasattr(type(args[0]), "__next__")
    return partial(iter, *args) if is_own or len(args) != 1 else partial(iter, iterable(args[0]))


@_replaces(next)
def _next(iterator: Any, default: object = ABSENT, /) -> object:
    method = getattr(type(iterator), "__next__", None)
    try:
        return invoke(bound(method, iterator)) if is_python(method) else next(HOOKS.used(iterator))
    except StopIteration:
        if default is ABSENT:
            raise
        return default


# Reductions


@_replaces(sum)
def _sum(items: Iterable[object], /, start: Any = 0) -> object:
    """Add as `sum` does. Plain numbers are left to it, since it may add them with more care."""
    remaining = iter(iterable(items))
    if type(start) in ATOMS:
        plain: list[Any] = []
        for item in remaining:
            if type(item) not in ATOMS:
                return functools.reduce(HOOKS.add, itertools.chain([item], remaining), sum(plain, start))
            plain.append(item)
        return sum(plain, start)
    return functools.reduce(HOOKS.add, remaining, start)


@_routes(min, max, sorted)
def _ordering(recording: Recording, function: Function, args: Args, options: Options) -> Thunk:
    if len(args) == 1:
        args = (iterable(args[0]),)
    elif not options and SCALARS.issuperset(map(type, args)):
        return partial(function, *args)
    return partial(function, *args, **options | {"key": sort_key(options.get("key"))})


_replaces(any)(lambda items: any(map(truth, iterable(items))))
_replaces(all)(lambda items: all(map(truth, iterable(items))))


@_routes(np.frompyfunc)
def _frompyfunc(recording: Recording, function: Function, args: Args, options: Options) -> Thunk:
    return partial(function, *map(callee, args[:1]), *args[1:], **options)


@_routes(print, str, repr, format)
def _text(recording: Recording, function: Function, args: Args, options: Options) -> Thunk:
    if function is repr and args and isinstance(number := args[0], Tracer) and type(number.value) is float:
        return partial(str, *args)  # which is the same for a Python float, and can be read back
    return partial(function, *map(shown, args), **options)
