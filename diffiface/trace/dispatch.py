"""From a NumPy call on tracers to its definition, or to a refusal.

NumPy itself runs every call on the plain values. So the function sees NumPy's own numbers, dtypes and
exceptions, and a definition has only to say how the result depends on the arguments.
"""

from __future__ import annotations

import contextvars
import functools
import importlib
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeVar

import numpy as np

from .._util.libraries import Missing
from ..ir.core import BOOL, FLOAT64, INT, PRIMITIVES, Node
from ..ir.pairs import can_split
from ..ir.primitives import elementwise as e
from ..ir.primitives.reductions import max_, min_
from ..ir.transforms.stability import stabilised
from .arguments import DISPATCHER, by_name, first_writer, without_defaults
from .callers import OURS
from .python_numbers import follow_python, is_beyond_numpy, require_fit, require_floats, tamed
from .recording import BROKEN, Recording, Undefined, Unsupported
from .shortcut import UNSTABLE, shortcut
from .tracer import HANDLERS
from .values import (
    PYTHON_NUMBERS,
    TRACERS,
    conform,
    derive,
    is_traced,
    lift,
    replace_tracers,
    require_numbers,
    static,
    tracers_in,
    values_of,
)

F = TypeVar("F", bound=Callable[..., Any])

#: NumPy's functions and ufuncs, each with its definition and whether that finds NumPy's own value itself.
FUNCTIONS: dict[Any, tuple[Callable[..., Any], bool]] = {}
#: The ufuncs that are one elementwise primitive.
ELEMENTWISE: dict[Any, Any] = {
    prim.function: prim
    for prim in PRIMITIVES.values()
    if isinstance(prim, e.Elementwise) and isinstance(prim.function, np.ufunc)
}
# These take any dtype, and their primitives take only booleans.
del ELEMENTWISE[np.logical_and], ELEMENTWISE[np.logical_or], ELEMENTWISE[np.logical_not]

#: The methods that have a definition in `FUNCTIONS`, by class and name.
METHODS: dict[tuple[type, str], Any] = {}
#: Modules of definitions, each with the module that it serves. The first is imported after the second.
OPTIONAL: dict[str, str] = {}
#: The functions whose `out` is not NumPy's: a kernel's own, or one that is handed to the user's function.
OWN_KEYWORDS: set[Any] = set()
#: The functions whose definitions also serve the calls in which traced values lie only inside objects.
TAKE_OBJECTS: set[object] = set()

_ON_BOOLEANS = {
    **dict.fromkeys([e.add, e.maximum, e.bitwise_or], e.logical_or),
    **dict.fromkeys([e.multiply, e.minimum, e.bitwise_and], e.logical_and),
    e.bitwise_xor: e.not_equal,
}
#: Called on a complex node, these build other primitives of its parts.
_BY_PARTS = e.absolute, e.sign
#: The ends of the names of functions that treat integers otherwise than floats of the same value.
_BY_DTYPE = "_like", "reciprocal"


def implements(*functions: Any, exact: bool = False) -> Callable[[F], F]:
    """Define NumPy functions in terms of others, or of primitives. The definition takes their arguments.

    With `exact` it must itself get its values and exceptions from NumPy, which saves computing them twice.
    """

    def register(definition: F) -> F:
        FUNCTIONS.update({f: (definition, exact) for f in functions if not isinstance(f, Missing)})
        return definition

    return register


def implements_method(kind: type, *names: str, exact: bool = False) -> Callable[[F], F]:
    """Like `implements`, for methods of a class that knows nothing of tracers. `self` comes first."""
    absent = isinstance(kind, Missing) or kind is Missing
    methods = {(kind, name): getattr(kind, name) for name in names if not absent and hasattr(kind, name)}
    METHODS.update(methods)
    return implements(*methods.values(), exact=exact)


def load_file(module: str) -> None:
    """Import a module of definitions. If it fails, only the functions that it defines are refused."""
    try:
        contextvars.Context().run(importlib.import_module, module)  # outside the recording
    except Exception as error:
        BROKEN[module] = repr(error)


def load_definitions() -> None:
    while due := [module for module, served in list(OPTIONAL.items()) if served in sys.modules]:
        for module in due:  # each may add more
            load_file(module)
            OPTIONAL.pop(module, None)


def _elementwise(recording: Recording, prim: Any, compute: Callable[..., Any], operands: Any) -> Any:
    given = [
        o
        if type(o) in PYTHON_NUMBERS or (type(o) in TRACERS and o.recording is recording)
        else lift(recording, o)
        for o in operands
    ]
    values = [o.value if type(o) in TRACERS else o for o in given]
    value = compute(*values)
    python = type(value) in PYTHON_NUMBERS
    if python and is_beyond_numpy(recording, value, given):
        return compute(*static(given))
    shape, dtype = ((), np.dtype(type(value))) if python else (value.shape, value.dtype)
    operation = prim
    if prim is e.absolute:
        dtype = np.result_type(*values)
    if dtype is not FLOAT64:
        if prim.dtype is BOOL:
            dtype = _comparison_dtype(values)
        require_numbers(dtype)
        if dtype == BOOL:
            prim = _ON_BOOLEANS.get(prim, prim)
        elif dtype.kind in "iu" and dtype != INT:
            require_fit(recording, given, dtype)
        elif dtype.kind == "c" and not (can_split(prim) or prim in _BY_PARTS):
            raise Unsupported("complex numbers")
    args = [
        conform(o.node, shape, dtype) if type(o) in TRACERS else recording.constants.scalar(o, shape, dtype)
        for o in given
    ]
    node = Node(prim, tuple(args), None, shape, dtype if prim.dtype is None else prim.dtype)
    if prim in UNSTABLE:
        node = stabilised(node)
    elif dtype.kind == "c" and prim in _BY_PARTS:
        node = prim(*args)
    result = derive(recording, node, value, *given)
    if result.node.args:
        recording.watch_errors(node, value)
        if python or recording.flow.loose:
            follow_python(recording, operation, result, given, is_operator=not isinstance(compute, np.ufunc))
    return result


def _comparison_dtype(values: list[Any]) -> Any:
    dtype = np.result_type(*values)
    # NumPy compares a small integer type with any Python integer, also one that does not fit it.
    return INT if dtype.kind in "iu" and dtype.itemsize < 8 else dtype


def _adopt(recording: Recording, found: Any, expected: Any, bases: list[Any]) -> Any:
    """What a definition `found`, with the values, dtypes, views and containers of what NumPy returned."""
    if isinstance(expected, list | tuple):
        items = [_adopt(recording, *pair, bases) for pair in zip(found, expected, strict=True)]
        return items if isinstance(expected, list) else tuple.__new__(type(expected), items)
    if not is_traced(found):
        return expected
    form = np.asarray(expected)
    require_numbers(form.dtype)
    if found.shape != form.shape:
        raise Unsupported("these arguments")
    adopted = derive(recording, conform(found.node, form.shape, form.dtype), expected, found, bases=bases)
    if found.node.prim in (max_, min_) and found.node in recording.values:
        # The derivative looks for this very number among the entries, and NumPy's may differ in its last bit.
        recording.values[found.node] = found.value
    return adopted


def _defined(recording: Recording, function: Any, args: Any, options: dict[str, Any]) -> Any:
    if function not in FUNCTIONS:
        raise Undefined
    definition, exact = FUNCTIONS[function]
    expected = None if exact else function(*values_of(args), **values_of(options))
    try:
        if exact:
            return definition(*args, **options)
        with np.errstate(all="ignore"):
            found = definition(*args, **options)
    except TypeError as error:
        if error.__traceback__ and error.__traceback__.tb_next:
            raise
        fewer_args, fewer_options = without_defaults(function, args, options)
        if len(fewer_args) + len(fewer_options) < len(args) + len(options):
            return _defined(recording, function, fewer_args, fewer_options)
        raise Undefined(f"these arguments ({str(error).partition('() ')[2]})") from None
    return _adopt(recording, found, expected, list(tracers_in((args, options))))


def name_of(function: Any) -> str:
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        return f"{name_of(owner)}.{function.__name__}"
    module = getattr(function, "__module__", None) or ""
    public = module.partition("._")[0]
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", type(function).__name__)
    return f"{public}.{name}" if public and "diffiface" not in public and public != "builtins" else str(name)


def python_of(function: object) -> FunctionType | None:
    """Return the Python code of a function, which for one of NumPy's lies behind its dispatch."""
    found = getattr(function, "__wrapped__", None) if type(function) is DISPATCHER else function
    return found if type(found) is FunctionType and not found.__code__.co_filename.startswith(OURS) else None


def _unfollowed(recording: Recording, function: Any, args: Any, options: Any, why: Unsupported) -> Any:
    """Handle a call that its definition cannot record.

    It is followed if the function is written in Python. Otherwise it goes to NumPy plain, unless that would
    lose a derivative.
    """
    if isinstance(why, Undefined) and (implementation := python_of(function)):
        return HANDLERS["follow"](recording, implementation, args, options)
    detail = f" with {why}" if why.args else ""
    what = f"calls {name_of(function)} on a traced value{detail}, which is not supported"
    if any(tracer.active for tracer in tracers_in((args, options))):
        if isinstance(function, np.ufunc | DISPATCHER):
            function(*values_of(args), **values_of(options))  # if the call is wrong, NumPy says so
        recording.refuse(what)
    args, options = replace_tracers((args, options), lambda tracer: tracer.plain(what))
    return function(*args, **options)


def guarded(recording: Recording, function: Any, record: Callable[..., Any], args: Any, options: Any) -> Any:
    if not recording.open:
        for tracer in tracers_in((args, options)):
            if not tracer.is_leftover():
                tracer.recording.site()
        return function(*replace_tracers(args, _unless_open), **replace_tracers(options, _unless_open))
    try:
        return record()
    except Unsupported as why:
        return _unfollowed(recording, function, args, options, why)
    except (ArithmeticError, IndexError, ValueError, Warning):
        recording.cannot_guard()
        raise


def _unless_open(tracer: Any) -> Any:
    return tracer if tracer.recording.open else tracer.value


def call_function(recording: Recording, function: Any, args: Any, options: dict[str, Any]) -> Any:
    if (options or len(args) > first_writer(function)) and function not in OWN_KEYWORDS:
        args, options = by_name(function, args, options)
        if (out := options.pop("out", None)) is not None:
            compute = functools.partial(call_function, recording, function, args, options)
            return HANDLERS["into"](recording, out, compute, True, "unsafe")
    if recording.flow.loose and args and is_traced(args[0]) and name_of(function).endswith(_BY_DTYPE):
        require_floats(recording, args[0])
    record = functools.partial(
        tamed, recording, lambda given: _defined(recording, function, given, options), args
    )
    return guarded(recording, function, record, args, options)


def call_operator(recording: Recording, ufunc: Any, compute: Callable[..., Any], operands: Any) -> Any:
    if ufunc is np.greater or ufunc is np.greater_equal:
        ufunc, operands, forward = np.less if ufunc is np.greater else np.less_equal, operands[::-1], compute
        compute = lambda a, b: forward(b, a)  # noqa: E731
    if ufunc not in ELEMENTWISE:
        load_definitions()
        if ufunc not in ELEMENTWISE:
            return call_function(recording, ufunc, operands, {})
    if (ufunc is np.equal or ufunc is np.not_equal) and any(o is None or type(o) is str for o in operands):
        return compute(*values_of(operands))
    prim = ELEMENTWISE[ufunc]
    record = functools.partial(
        tamed, recording, functools.partial(_elementwise, recording, prim, compute), operands
    )
    return guarded(recording, ufunc, record, operands, {})


def _loop_operands(recording: Recording, ufunc: Any, inputs: Any, options: dict[str, Any]) -> list[Any]:
    """Cast the operands as the loop that `dtype=` or `signature=` selects takes them."""
    operands = [lift(recording, a) for a in inputs]
    given = [
        type(a) if type(a) in (int, float, complex) else lifted.dtype for a, lifted in zip(inputs, operands)
    ]
    loop = ufunc.resolve_dtypes(
        (*given, *[None] * ufunc.nout),
        signature=options.get("signature") or (*[None] * ufunc.nin, *[options["dtype"]] * ufunc.nout),
        casting=options.get("casting", "same_kind"),
    )
    return [a.astype(dtype, copy=False) for a, dtype in zip(operands, loop)]


def _with_options(recording: Recording, ufunc: Any, inputs: Any, options: dict[str, Any]) -> Any:
    """Record a ufunc with options that choose its loop or the layout of its result."""

    def record() -> Any:
        with np.errstate(all="ignore"):  # the recorded call warns
            expected = ufunc(*values_of(inputs), **options)
        typed = options.get("dtype") is not None or options.get("signature") is not None
        operands = _loop_operands(recording, ufunc, inputs, options) if typed else inputs
        return _adopt(recording, call_operator(recording, ufunc, ufunc, operands), expected, [])

    return guarded(recording, ufunc, record, inputs, options)


def call_ufunc(recording: Recording, ufunc: Any, method: str, inputs: Any, options: dict[str, Any]) -> Any:
    if method == "at":
        return guarded(recording, ufunc.at, lambda: HANDLERS["at"](recording, ufunc, *inputs), inputs, {})
    if method != "__call__":
        return call_function(recording, getattr(ufunc, method), inputs, options)
    if not options:
        own = inputs[not is_traced(inputs[0]) and len(inputs) == 2]
        plain = (
            isinstance(prim := ELEMENTWISE.get(ufunc), e.Elementwise) and all(prim.rules) and is_traced(own)
        )
        found = shortcut(own, prim, ufunc, inputs) if plain else None
        return call_operator(recording, ufunc, ufunc, inputs) if found is None else found
    load_definitions()
    if "out" in options and ufunc.signature and ufunc not in FUNCTIONS:  # `out` may decide its shapes
        return HANDLERS["compiled"](recording, ufunc, inputs, options)
    out, where = options.pop("out", None), options.pop("where", True)
    casting = options.get("casting", "same_kind")
    if where is not True:
        # An entry that is left out, such as a zero divisor, must not put NaN into any backend's derivative.
        inputs = [np.where(where, a, 1) if is_traced(a) and a.active else a for a in inputs]
    if not options:
        compute = functools.partial(call_operator, recording, ufunc, ufunc, inputs)
    elif options.keys() <= {"dtype", "signature", "casting", "order", "subok"}:
        compute = functools.partial(_with_options, recording, ufunc, inputs, options)
    else:
        options.pop("casting", None)  # with no dtype it only concerns `out`
        compute = functools.partial(call_function, recording, ufunc, inputs, options)
    if out is None:  # where `where` is false NumPy leaves the result undefined, so any value will do
        return compute()
    return HANDLERS["into"](recording, out, compute, where, casting)
