"""Calls of the catalogue's functions, with NumPy's protocols for other classes of arrays.

NumPy enters `__array_ufunc__`, `__array_function__`, `__array__` and `__array_wrap__` from compiled code,
where no hook would follow. So where such an object may hold traced values, its methods are called from here.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence, Sized
from contextlib import suppress
from functools import partial
from typing import Any, cast

import numpy as np

from ...errors import UntraceableError
from ..arguments import DISPATCHER, NO_VALUE
from ..dispatch import (
    ELEMENTWISE,
    FUNCTIONS,
    OWN_KEYWORDS,
    TAKE_OBJECTS,
    call_function,
    call_operator,
    call_ufunc,
    name_of,
    python_of,
)
from ..instrument import HOOKS
from ..methods import OPERANDS
from ..objects import as_in_plain_call, involves_objects, with_objects
from ..recording import Recording, Unsupported
from ..tracer import HANDLERS, ArrayTracer, Tracer
from ..values import TRACERS, holds_tracers, is_traced, lift, tracers_in, values_of
from .calls import BY_TYPE, METHODS_BY_CLASS, bound, followed, invoke, is_python
from .compiled import Args, Function, Options, Thunk
from .conversion import adopted, array_of, as_arrays, number_of, replacing
from .elementwise import as_object_array, is_made_from_python, with_hooks
from .operands import ATOMS, Scan, Search

_TAKE_ITERATORS = {math.fsum, math.prod, math.dist, np.fromiter}
#: To these a list is a list of arrays, and not one array.
_TAKE_SEQUENCES = {
    *["__call__", "__getitem__", "block", "lexsort", "select", "einsum"],
    *["concatenate", "stack", "hstack", "vstack", "dstack", "column_stack", "multi_dot"],
}
#: For each method of a ufunc that has some, the parameters that may follow its inputs by position.
_PARAMETERS = {
    "reduce": ("axis", "dtype", "out", "keepdims", "initial", "where"),
    "accumulate": ("axis", "dtype", "out"),
    "reduceat": ("axis", "dtype", "out"),
}


def catalogued(recording: Recording, function: Function, args: Args, options: Options) -> Thunk:
    """Route a call of a function that the catalogue defines, or that takes part in NumPy's dispatch."""
    if type(function) is np.ufunc:
        is_simple = not options and len(args) == function.nin and TRACERS.issuperset(map(type, args))
        if is_simple and function in ELEMENTWISE:  # as NumPy's dispatch would, in twice the time
            return partial(call_ufunc, cast(Tracer, args[0]).recording, function, "__call__", args, options)
        function = with_hooks(function, args)
    if function in _TAKE_ITERATORS and (
        cast(int, options.get("count", -1)) < 0 or (args and isinstance(args[0], Sized))
    ):
        args = tuple([list(HOOKS.iterable(a)) if _is_lazy(a) else a for a in args])
    scan = Scan(recording)
    given, named = scan(args), scan(options) if options else options
    if scan.objects:
        found = Search(recording, scan.objects)
        if scan.is_traced or found.may_be_traced:
            return partial(_with_objects, recording, function, given, named, scan.objects)
        found.hand_over()
    if not scan.is_traced:
        return partial(function, *args, **options)
    if type(function) is DISPATCHER and are_counts((given, named)):  # NumPy knows which of them are data
        return partial(function, *args, **options)
    return _recorded(recording, function, given, named)


def are_counts(values: object) -> bool:
    """Tell whether all traced values are single integers, as sizes and axes are."""
    return all(not tracer.ndim and tracer.dtype.kind in "iu" for tracer in tracers_in(values))


def _is_lazy(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, np.ndarray | np.generic | str | type)


def _ufunc_of(function: Function) -> np.ufunc | None:
    found = getattr(function, "__self__", function)
    return found if isinstance(found, np.ufunc) else None


def _as_array(recording: Recording, value: object, lists: bool) -> object:
    """Lift a list of traced values, or with `lists` false only the arrays of objects in it."""
    if isinstance(value, list | tuple) and type(value) in (list, tuple) and holds_tracers(value):
        if lists:
            with suppress(ValueError, Unsupported):  # it is ragged
                recording.bypassed_dispatch = True
                return lift(recording, value)
        return type(value)(_as_array(recording, item, False) for item in value)
    return lift(recording, value) if type(value) is np.ndarray and holds_tracers(value) else value


def _ufunc_inputs(recording: Recording, method: str, inputs: Args) -> Args:
    """Lift the lists among a ufunc's inputs, but for the key that `at` takes."""
    return tuple([_as_array(recording, a, lists=(method, k) != ("at", 1)) for k, a in enumerate(inputs)])


def _on_objects(recording: Recording, function: Function, args: Args, options: Options) -> Thunk | None:
    """Return the call on arrays of objects, if that is what a plain call returns."""
    calls_python = isinstance(function, np.ufunc) and is_made_from_python(function)
    if not (calls_python or _gives_objects(recording, function, args, options)):
        return None
    recording.bypassed_dispatch = True
    return partial(function, *with_objects(args), **with_objects(options))


def _gives_objects(recording: Recording, function: Function, args: Args, options: Options) -> bool:
    if not involves_objects((*args, *options.values())) or "out" in options or recording.has_object_arrays:
        return False
    if function in OWN_KEYWORDS or not name_of(function).startswith("numpy"):
        return False
    try:
        with np.errstate(all="ignore"):
            result = function(*as_in_plain_call(args), **as_in_plain_call(options))
    except (TypeError, ValueError, ArithmeticError):
        return False
    return involves_objects([result]) and isinstance(result, np.ndarray | list | tuple)


def _recorded(recording: Recording, function: Function, args: Args, options: Options) -> Thunk:
    """Route a call whose traced values lie open in its arguments."""
    name = getattr(function, "__name__", "")
    if on_objects := _on_objects(recording, function, args, options):
        return on_objects
    if _ufunc_of(function):
        if not TRACERS.issuperset(map(type, args)):
            args = _ufunc_inputs(recording, name, args)
        return partial(function, *args, **options)  # NumPy's dispatch takes over
    if function in FUNCTIONS or function in ELEMENTWISE:
        lists = name not in _TAKE_SEQUENCES and function not in _TAKE_ITERATORS
        args = tuple([_as_array(recording, a, lists) for a in args])
        options = {key: _as_array(recording, a, lists and key != "out") for key, a in options.items()}
    recording.bypassed_dispatch = recording.bypassed_dispatch or type(function) is not DISPATCHER
    if function in ELEMENTWISE and not options:
        return partial(call_operator, recording, cast(np.ufunc, function), function, args)
    return partial(call_function, recording, function, args, options)


# Operands that take a call over


def _is_subclass(value: object) -> bool:
    return type(value) is not np.ndarray and issubclass(type(value), np.ndarray)


def _overriding(recording: Recording, operands: Iterable[object], name: str) -> list[Function]:
    """Return the methods by which operands take a call over, in the order in which NumPy tries them."""
    found: list[object] = []
    for operand in operands:
        kind = type(operand)
        if kind in OPERANDS or kind in TRACERS or kind in map(type, found):
            continue
        if is_python(recording.accesses.member(kind, name)):
            bases = [k for k, other in enumerate(found) if isinstance(operand, type(other))]
            found.insert(bases[0] if bases else len(found), operand)
    return [bound(recording.accesses.member(type(operand), name), operand) for operand in found]


def _first_answer(name: str, methods: Sequence[Function], *args: object, **options: object) -> object:
    for method in methods:
        if (answer := invoke(method, *args, **options)) is not NotImplemented:
            return answer
    raise TypeError(f"no implementation found for {name!r}: the operands all returned NotImplemented")


# Functions


def _with_objects(
    recording: Recording, function: Function, args: Args, options: Options, objects: list[object]
) -> object:
    recording.bypassed_dispatch = True
    if function in TAKE_OBJECTS:
        return call_function(recording, function, args, options)
    if ufunc := _ufunc_of(function):
        method = "__call__" if function is ufunc else function.__name__
        return ufunc_with_objects(recording, ufunc, method, *_normalised(ufunc, method, args, options))
    if type(function) is DISPATCHER and (methods := _overriding(recording, objects, "__array_function__")):
        kinds = [type(value) for value in objects if hasattr(type(value), "__array_function__")]
        has_plain = any(type(a) in (np.ndarray, ArrayTracer) for a in _flat((*args, *options.values())))
        types = tuple(dict.fromkeys(kinds + [np.ndarray] * has_plain))
        return _first_answer(function.__name__, methods, function, types, args, options)
    return without_overrides(recording, function, args, options)


def _flat(values: Iterable[object]) -> list[object]:
    found: list[object] = []
    for value in values:
        found += value if type(value) is list or type(value) is tuple else [value]
    return found


def without_overrides(recording: Recording, function: Function, args: Args, options: Options) -> object:
    """Make a call as NumPy's own implementation does, on operands of any class."""
    scan = Scan(recording)
    args, options = scan(args), scan(options)
    objects, implementation = scan.objects, python_of(function)
    has_subclass = any(map(_is_subclass, objects))
    if implementation:
        # NumPy's wrappers of methods call those of the operand, and a subclass may change what any means.
        forwards = objects and implementation.__module__.endswith("fromnumeric")
        if function not in FUNCTIONS or not (scan.is_traced or any(map(_is_array_like, objects))):
            return followed(recording, implementation, args, options)()
        if has_subclass or forwards:
            before = recording.failure, recording.mismatch_error
            try:
                return followed(recording, implementation, args, options)()
            except UntraceableError:  # it ends in a compiled kernel, which the definition stands for
                recording.failure, recording.mismatch_error = before
    convert = number_of if getattr(function, "__module__", None) in ("math", "cmath") else array_of
    given, named = replacing((args, options), objects, partial(convert, recording))
    rest = Scan(recording)
    rest((given, named))
    if not rest.is_traced:
        hidden = Search(recording, rest.objects)
        if implementation and hidden.may_be_traced:
            return followed(recording, implementation, args, options)()
        hidden.hand_over()
        own = getattr(function, "_implementation", function)
        return own(*args, **options) if has_subclass else function(*given, **named)
    recording.accesses.opaque.update(map(id, rest.objects))
    result = _recorded(recording, function, given, named)()
    if not has_subclass or "out" in options:
        return options["out"] if _is_subclass(options.get("out")) else result
    own = getattr(function, "_implementation", function)
    return adopted(recording, result, lambda: own(*values_of(args), **values_of(options)), objects)


def _is_array_like(value: object) -> bool:
    return hasattr(type(value), "__array__") or (hasattr(type(value), "__len__") and not callable(value))


def _function_from_tracer(
    recording: Recording, function: Function, types: Sequence[type], args: Args, options: Options
) -> object:
    if all([kind in TRACERS or kind is np.ndarray for kind in types]):
        return call_function(recording, function, args, options)
    return recording.run(catalogued(recording, function, args, options))


# Ufuncs


def _normalised(ufunc: np.ufunc, method: str, args: Args, options: Options) -> tuple[Args, Options]:
    """Sort arguments into inputs and keywords, as NumPy does before it calls `__array_ufunc__`."""
    count = {"reduce": 1, "accumulate": 1, "reduceat": 2, "at": len(args)}.get(method, ufunc.nin)
    extra = dict(zip(_PARAMETERS[method], args[count:])) if method in _PARAMETERS else {"out": args[count:]}
    options = {name: value for name, value in (extra | options).items() if value is not NO_VALUE}
    out = options.pop("out", None)
    outs = out if type(out) is tuple else (None if out is ... else out,)
    return args[:count], options | {"out": outs} if any(a is not None for a in outs) else options


def ufunc_with_objects(
    recording: Recording, ufunc: np.ufunc, method: str, inputs: Args, options: Options
) -> object:
    """Call a ufunc as NumPy does on operands that may override it, or that wrap its result."""
    outs = cast(Args, options.get("out", ()))
    if methods := _overriding(recording, (*inputs, *outs, options.get("where")), "__array_ufunc__"):
        return _first_answer(ufunc.__name__, methods, ufunc, method, *inputs, **options)
    given, named = as_arrays(recording, (inputs, options))
    if not holds_tracers((given, named)):
        boxed = tuple(map(as_object_array, inputs))
        if method == "__call__" and not options and (twin := with_hooks(ufunc, boxed)) is not ufunc:
            return twin(*boxed)
        Search(recording, (*inputs, *outs)).hand_over()
        return getattr(ufunc, method)(*inputs, **options)
    function = ufunc if method == "__call__" else getattr(ufunc, method)
    if on_objects := _on_objects(recording, function, given, named):
        found: Any = on_objects()
    else:
        found = call_ufunc(recording, ufunc, method, _ufunc_inputs(recording, method, given), dict(named))
    if found is None:
        return None
    results = list(found) if type(found) is tuple else [found]
    wrapper = max(filter(_wraps, inputs), key=lambda a: getattr(a, "__array_priority__", 0), default=None)
    for k, result in enumerate(results):
        out, context = outs[k] if outs else None, (ufunc, inputs, k) if method == "__call__" else None
        if out is not None:
            results[k] = _wrapped(recording, out, out, context) if _is_subclass(out) else out
        elif wrapper is not None and options.get("subok", True):
            results[k] = _wrapped(recording, wrapper, invoke(np.asarray, result), context)
    return tuple(results) if type(found) is tuple else results[0]


def _wraps(operand: object) -> bool:
    """Tell whether a ufunc would give its result to an operand's `__array_wrap__`."""
    kind = type(operand)
    return (
        kind not in OPERANDS
        and kind not in ATOMS
        and not is_traced(operand)
        and hasattr(kind, "__array_wrap__")
    )


def _overrides_ufuncs(operand: object) -> bool:
    return is_python(getattr(type(operand), "__array_ufunc__", None)) and not is_traced(operand)


def _wrapped(recording: Recording, wrapper: object, result: Any, context: object) -> object:
    wrap = bound(recording.accesses.member(type(wrapper), "__array_wrap__"), wrapper)
    try:
        return invoke(wrap, result, context, not result.ndim and not _is_subclass(result))
    except TypeError:  # a method from before NumPy 2
        return invoke(wrap, result, context)


def _ufunc_from_tracer(
    recording: Recording, ufunc: np.ufunc, method: str, inputs: Args, options: Options
) -> object:
    operands = (*inputs, *cast(Args, options["out"])) if "out" in options else inputs
    for operand in operands:
        if type(operand) not in TRACERS and (_wraps(operand) or _overrides_ufuncs(operand)):
            return recording.run(partial(ufunc_with_objects, recording, ufunc, method, inputs, options))
    return call_ufunc(recording, ufunc, method, inputs, options)


def _ufunc_method(
    recording: Recording, method: Function, ufunc: object, args: Args, options: Options
) -> Thunk:
    if method.__name__ in ("outer", "at", *_PARAMETERS):
        return catalogued(recording, method, args, options)
    return partial(method, *args, **options)


BY_TYPE.update(dict.fromkeys([np.ufunc, DISPATCHER], catalogued))
METHODS_BY_CLASS.append(((np.ufunc,), _ufunc_method))
HANDLERS.update(catalogued=catalogued, ufunc=_ufunc_from_tracer, function=_function_from_tracer)
