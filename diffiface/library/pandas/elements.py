"""The kernels of pandas that look at single objects: to tell their type, to convert them or to map them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from ..._util.libraries import Missing, np, signature, tolerant
from ...trace import invoke
from ...trace.hooks.calls import SPECIAL
from ...trace.hooks.compiled import Args, Function, Options, Thunk, as_it_is, compiled
from ...trace.hooks.operands import Scan, Search
from ...trace.objects import as_in_plain_call
from ...trace.recording import Recording
from ...trace.values import is_traced
from .kernels import Array

algos, lib, missing = (tolerant(f"pandas._libs.{name}") for name in ("algos", "lib", "missing"))


def _if_traced(*kernels: Function) -> Callable[[Function], Function]:
    """Define kernels for a traced first argument. A definition gets the kernel, and then its arguments."""

    def route(
        definition: Function, recording: Recording, kernel: Function, args: Args, options: Options
    ) -> Thunk:
        scan = Scan(recording)
        first = scan(args[:1])
        if scan.is_traced:
            return partial(definition, kernel, *first, *args[1:], **options)
        return (as_it_is if definition is _by_type else compiled)(recording, kernel, args, options)

    def register(definition: Function) -> Function:
        SPECIAL.update({id(k): partial(route, definition) for k in kernels if not isinstance(k, Missing)})
        return definition

    return register


_TESTS = "scalar list_like iterator float integer bool complex decimal int_or_none all_arraylike np_dtype"


@_if_traced(*[getattr(lib, f"is_{name}") for name in _TESTS.split()], lib.is_float_array, lib.is_bool_array)
def _by_type(kernel: Function, value: object, *args: object, **options: object) -> object:
    return kernel(as_in_plain_call(value), *args, **options)


_if_traced(lib.infer_dtype, lib.is_string_array, lib.is_integer_array, lib.is_bool_list)(_by_type)


@_if_traced(lib.item_from_zerodim)
def _item(kernel: Function, value: Array) -> object:
    return value[()] if isinstance(value, np.ndarray) and not value.ndim else value


@_if_traced(missing.checknull)
def _is_null(kernel: Function, value: Array, *args: object, **options: object) -> object:
    return is_traced(value) and isinstance(value, float | np.floating) and bool(value != value)


@_if_traced(missing.isnaobj)
def _are_null(kernel: Function, values: Array, *args: object, **options: object) -> object:
    found = [_is_null(kernel, v) if is_traced(v) else missing.checknull(v) for v in values.flat]
    return np.array(found, bool).reshape(values.shape)


_if_traced(lib.has_nans)(lambda kernel, values: bool(np.isnan(values).any()))
_if_traced(lib.all_nans)(lambda kernel, values: bool(np.isnan(values).all()))
_if_traced(lib.has_infs)(lambda kernel, values: bool(np.isinf(values).any()))


@_if_traced(algos.ensure_float64)
def _as_doubles(kernel: Function, values: Array, *args: object, **options: object) -> object:
    return invoke(np.asarray, values, float)


@_if_traced(lib.maybe_convert_objects)
def _converted(kernel: Function, objects: Array, *args: object, **options: object) -> object:
    """Return an array of objects as one of numbers, if that is what the kernel makes of their values."""
    if is_traced(objects):
        return objects
    expected = kernel(as_in_plain_call(objects), *args, **options)
    if type(expected) is not np.ndarray or expected.dtype.kind not in "biuf":
        return objects
    return invoke(np.array, [np.nan if item is None else item for item in objects], expected.dtype)


def _mapped(recording: Recording, kernel: Function, args: Args, options: Options) -> Thunk:
    """Route `Series.map` and `Series.apply`, so that the function which they call is followed."""
    given = signature(kernel).bind(*args, **options).arguments
    if not Search(recording, given.values()).may_be_traced or given.get("ignore_na"):
        return compiled(recording, kernel, args, options)

    def record() -> object:
        values: Array = Scan(recording)(given["arr"])
        items = values.tolist()
        found: np.ndarray = np.fromiter([invoke(given["f"], item) for item in items], object, len(items))
        return invoke(lib.maybe_convert_objects, found) if given.get("convert", True) else found

    return record


if not isinstance(lib.map_infer, Missing):
    SPECIAL[id(lib.map_infer)] = _mapped
