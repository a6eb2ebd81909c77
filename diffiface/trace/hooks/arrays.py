"""The compiled methods of plain arrays, and of instances of subclasses, once traced values meet them."""

from __future__ import annotations

from functools import partial
from typing import Any, cast

import numpy as np

from ..._util.libraries import Missing, tolerant
from ..accesses import note_read
from ..callers import namespace_of
from ..instrument import HOOKS
from ..methods import UFUNCS
from ..objects import involves_objects, with_objects
from ..recording import Recording
from ..shadows import as_base_class, is_shadowed, real_array, writable
from ..tracer import ArrayTracer
from ..values import holds_tracers, is_traced, lift, values_of
from .calls import METHODS_BY_CLASS, METHODS_BY_NAME, invoke, other_method
from .compiled import Args, Function, Options, Thunk
from .conversion import adopted, as_operand
from .functions import are_counts, without_overrides
from .items import array_item, assign_to_array
from .operands import Scan, Search
from .operators import array_operator

_OPERATORS = {f"__{way}{name}__": way + name for name in (*UFUNCS, "pos") for way in ("", "r", "i")}
#: These look at no number, and a view that they give shares the shadow.
_WITHOUT_NUMBERS = {
    *["__len__", "__array_finalize__", "__array_namespace__", "__init__", "setflags"],
    *["view", "transpose", "swapaxes", "squeeze"],
}
_VIEWS_IF_CONTIGUOUS = {"reshape", "ravel"}
_TAKE_SIZES = {"reshape", "resize", "repeat", "diagonal"}
_WRITE = {"fill", "put", "sort", "partition"}
_GIVE_NO_ARRAY = {
    *["item", "tolist", "__float__", "__int__", "__index__", "__bool__"],
    *["__format__", "__str__", "__repr__"],
}
#: NumPy writes these in Python, in terms of ufuncs that a subclass may override.
_BY_UFUNCS = {"max": "_amax", "min": "_amin"} | {
    name: f"_{name}" for name in ("sum", "prod", "any", "all", "mean", "var", "std", "clip")
}


def _array_method(recording: Recording, method: Function, array: Any, args: Args, options: Options) -> Thunk:
    name = method.__name__
    if type(array) is not np.ndarray:  # NumPy hands it to `__array_finalize__`, which copies its attributes
        for attribute in namespace_of(array):
            note_read(recording.accesses.attributes[id(array)], attribute)
    if name in _OPERATORS:
        return partial(array_operator, recording, _OPERATORS[name], array, *args[:1])
    if name in _PROTOCOLS:
        return partial(_PROTOCOLS[name], recording, method, array, *args, **options)
    if name in _WITHOUT_NUMBERS or (name in _VIEWS_IF_CONTIGUOUS and _keeps_order(array, args, options)):
        recording.accesses.contents.add(id(array))
        return partial(method, *args, **options)
    scan = Scan(recording)
    given, named = scan(args), scan(options)
    is_given_tracers = scan.is_traced and not (name in _TAKE_SIZES and are_counts((given, named)))
    holds = is_shadowed(recording, array) or (array.dtype.kind == "O" and Search(recording, [array]).tracers)
    if is_given_tracers or holds or (scan.objects and Search(recording, scan.objects).may_be_traced):
        return partial(_traced_method, recording, method, array, given, named)
    if name == "fill":
        recording.accesses.starts_read.setdefault(id(array), False)
    else:
        recording.accesses.read_array(array)
    recording.accesses.opaque.update(map(id, scan.objects))
    return partial(method, *args, **options)


def _keeps_order(array: np.ndarray, args: Args, options: Options) -> bool:
    """Tell whether `reshape` or `ravel` is sure to give a view."""
    has_order = options or len(args) > 1 or any(type(a) is str for a in args)
    return array.flags.c_contiguous and not has_order


def _traced_method(
    recording: Recording, method: Function, array: np.ndarray, args: Args, options: Options
) -> object:
    name, base = method.__name__, as_base_class(array)
    recording.bypassed_dispatch = True
    if base is not array and name in _BY_UFUNCS:
        in_python = getattr(tolerant("numpy._core._methods"), _BY_UFUNCS[name])
        if not isinstance(in_python, Missing):
            return invoke(in_python, array, *args, **options)
    given, named = as_operand(recording, (args, options))
    if name in _WRITE and (base.dtype.kind == "O" or (tracer := writable(recording, base)) is None):
        return method(*given, **named)
    kind = base.dtype.kind
    if kind not in "biufc" and not _needs_numbers(recording, base, name, (*args, *options.values())):
        if kind == "O":
            given, named = with_objects(given), with_objects(named)
        return method(*given, **named)
    tracer = tracer if name in _WRITE else lift(recording, base)
    result = invoke(HOOKS.attribute(tracer, name), *given, **named)
    if base is array or name in _GIVE_NO_ARRAY:
        return result
    return adopted(recording, result, lambda: method(*values_of(args), **values_of(options)), [array])


def _needs_numbers(recording: Recording, array: np.ndarray, method: str, given: Args) -> bool:
    """Tell whether a method of an array of objects has to see its traced entries as one array of numbers."""
    converts = method == "astype" and not involves_objects(given)
    return (converts or recording.has_object_arrays) and holds_tracers(array)


def _getitem(recording: Recording, method: Function, array: np.ndarray, key: object) -> object:
    key = as_operand(recording, key)
    result = array_item(recording, as_base_class(array), key)
    if type(array) is np.ndarray:
        return result
    if type(result) is ArrayTracer:
        return adopted(recording, result, lambda: method(values_of(key)), [array])
    recording.accesses.contents.add(id(array))
    return result if type(result) is not np.ndarray else method(key)


def _array_ufunc(
    recording: Recording,
    method: Function,
    array: object,
    ufunc: np.ufunc,
    how: str,
    *inputs: object,
    **options: object,
) -> object:
    """Do what `super().__array_ufunc__(...)` does: decline if an operand still overrides it."""
    operands = (*inputs, *cast(Args, options.get("out", ())))
    own = vars(np.ndarray)["__array_ufunc__"]
    arrays = [a for a in operands if isinstance(a, np.ndarray) and not is_traced(a)]
    if any(type(a).__array_ufunc__ is not own for a in arrays):
        return NotImplemented
    return invoke(ufunc if how == "__call__" else getattr(ufunc, how), *inputs, **options)


def _array_function(
    recording: Recording,
    method: Function,
    array: object,
    function: Function,
    types: tuple[type, ...],
    args: Args,
    options: Options,
) -> object:
    if not all(issubclass(kind, np.ndarray) for kind in types):
        return NotImplemented
    return without_overrides(recording, function, tuple(args), options)


def _on_real_arrays(
    recording: Recording, method: Function, array: object, *args: object, **options: object
) -> object:
    """Call a method that only wraps the memory of an array in another class."""
    real = [real_array(a) if type(a) is ArrayTracer else a for a in (*args, *options.values())]
    return method(*real[: len(args)], **dict(zip(options, real[len(args) :])))


def _array_wrap(
    recording: Recording, method: Function, array: object, result: object, *rest: object
) -> object:
    if type(array) is np.ndarray:
        return HOOKS.item(result, ()) if rest[1:] == (True,) else result
    return _on_real_arrays(recording, method, array, invoke(np.asanyarray, result), *rest)


def _as_ndarray(
    recording: Recording, method: Function, array: np.ndarray, *args: object, **options: object
) -> object:
    return invoke(np.array, as_base_class(array), *args, **{"copy": None} | options)


_PROTOCOLS: dict[str, Function] = {
    "__getitem__": _getitem,
    "__setitem__": lambda recording, method, array, key, value: assign_to_array(recording, array, key, value),
    "__iter__": lambda recording, method, array: (HOOKS.item(array, k) for k in range(len(array))),
    "__array__": _as_ndarray,
    "__array_ufunc__": _array_ufunc,
    "__array_function__": _array_function,
    "__array_wrap__": _array_wrap,
}


def _new(recording: Recording, method: Function, kind: object, args: Args, options: Options) -> Thunk:
    if kind is np.ndarray:  # whose `buffer` may be traced
        return partial(_on_real_arrays, recording, method, kind, *args, **options)
    return other_method(recording, method, kind, args, options)


METHODS_BY_CLASS.insert(0, ((np.ndarray,), _array_method))
METHODS_BY_NAME["__new__"] = _new
