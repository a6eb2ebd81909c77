"""The compiled helpers with which NumPy's Python functions convert their arguments and call their methods."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from ..._util.libraries import np, tolerant
from ...trace import invoke
from ...trace.hooks.calls import SPECIAL
from ...trace.hooks.compiled import Args, Function, Options, Thunk, compiled
from ...trace.hooks.operands import Search
from ...trace.instrument import HOOKS
from ...trace.objects import as_in_plain_call
from ...trace.recording import Recording
from ...trace.values import is_traced

_COMPILED = tolerant("numpy._core._multiarray_umath")


class _Converter:
    """Stands for NumPy's `_array_converter`. The real one, on plain values, answers all about types."""

    def __init__(self, *given: object) -> None:
        self._given, self._arrays = given, [invoke(np.asanyarray, value) for value in given]
        inputs = [v if isinstance(v, int | float | np.generic) else a for v, a in zip(given, self._arrays)]
        plain: Any = _COMPILED._array_converter(*as_in_plain_call(inputs))
        self.result_type, self.scalar_input = plain.result_type, plain.scalar_input

    def __getitem__(self, position: int) -> object:
        return self._arrays[position]

    def __iter__(self) -> Iterator[object]:
        return iter(self._arrays)

    def as_arrays(self, subok: bool = True, pyscalars: str = "convert_if_no_array") -> tuple[object, ...]:
        keeps = pyscalars == "preserve" or (pyscalars == "convert_if_no_array" and not all(self.scalar_input))
        found = []
        for value, array in zip(self._given, self._arrays):
            if keeps and invoke(type, value) in (int, float):
                found.append(value)
            else:
                found.append(array if subok else invoke(np.asarray, array))
        return tuple(found)

    def wrap(self, array: Any, to_scalar: bool | None = None) -> object:
        to_scalar = (all(self.scalar_input) if to_scalar is None else to_scalar) and not np.ndim(array)
        wrappers = [v for v in self._given if not is_traced(v) and hasattr(v, "__array_wrap__")]
        wrappers = [v for v in wrappers if type(v) is not np.ndarray and not isinstance(v, np.generic)]
        if not wrappers:
            return HOOKS.item(array, ()) if to_scalar else array
        wrapper = max(wrappers, key=lambda value: getattr(value, "__array_priority__", 0))
        return invoke(HOOKS.attribute(wrapper, "__array_wrap__"), array, None, to_scalar)


def _wrapit(operand: object, name: str, /, *args: object, **options: object) -> object:
    """Call a method of the array that an operand converts to, and give the result the operand's class."""
    converter = _Converter(operand)
    (array,) = converter.as_arrays(subok=False)
    return converter.wrap(invoke(HOOKS.attribute(array, name), *args, **options), to_scalar=False)


def _wrapfunc(operand: object, name: str, /, *args: object, **options: object) -> object:
    """Call an operand's own method, unless it has none that takes NumPy's arguments."""
    if (method := invoke(getattr, operand, name, None)) is not None:
        with suppress(TypeError):
            return invoke(method, *args, **options)
    return _wrapit(operand, name, *args, **options)


def _route(ours: Function, recording: Recording, helper: Function, args: Args, options: Options) -> Thunk:
    if Search(recording, (*args, *options.values())).may_be_traced:
        return partial(ours, *args, **options)
    return compiled(recording, helper, args, options)


SPECIAL[id(_COMPILED._array_converter)] = partial(_route, _Converter)
# Before NumPy 2.6 these two are written in Python, and are followed like the rest.
SPECIAL[id(_COMPILED._wrapit)] = partial(_route, _wrapit)
SPECIAL[id(_COMPILED._wrapfunc)] = partial(_route, _wrapfunc)
