"""`prep(x, *args)`: the value in the library of the arguments, where that library can differentiate it."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import cast

import numpy as np

from ..custom.rules import differentiate_with, stop_gradient
from ..errors import DiffifaceError, InputError
from ..ir.core import FLOAT32, FLOAT64, DType
from ..protocol import Backend
from ..runtime import anchor
from ..runtime.calls import Calls
from ..runtime.specialization import Specialization
from ..trace.recording import CURRENT
from ..trace.values import is_traced
from ..trees import foreign
from ..trees.tree import Setting
from .arguments import Arguments
from .derivative import Derivative, Engines
from .engine import Order
from .function import FlatFunction, Layout, OtherLayout
from .rules import Bridge, bridge_to

_KEPT = 32  # signatures


def is_followed() -> bool:
    """Tell whether the caller is being recorded, or is differenced with its steps held still."""
    return CURRENT.get() is not None or anchor.CURRENT.get() is not None


def native_backend(prep: Calls) -> Backend | None:
    """Return the backend that calls the function itself, if one does, set so that it never records it."""
    prep._wake()
    spec = next(iter(prep._specializations), None)
    backend = spec.backend if spec else prep._request.backend
    if not (backend and ((spec and spec.is_native) or backend.native or not backend.records)):
        return None
    if backend.wraps_library:
        backend = copy.copy(backend)
        backend.native = True
    return backend


class Caller:
    """Calls one preparation. Compiled code keeps parts of this alive, so it does not hold the preparation."""

    def __init__(self, prep: Calls) -> None:
        self.native = native_backend(prep)
        self.request = replace(
            prep._request, backend=self.native or prep._request.backend, mode=None, sparse=False
        )
        self.returns, self.first, self.is_strict = prep._returns, prep._first, prep._strict
        self.prepared = dict(self.first.walk()) if self.first else {}
        self._engines: list[Engines] = []
        #: Also those that only compiled code still has.
        self._alive: weakref.WeakSet[Engines] = weakref.WeakSet()

    def __call__(self, prep: Calls, x: object, args: tuple[object, ...]) -> object:
        given = Arguments(self.prepared, x, args)
        if library := self._library_of(given):
            return self._in_library(prep, given, library)
        if is_followed() or any(map(is_traced, given.leaves)):
            return self._followed(given)
        x, *rest = given.signature.build(given.leaves)
        with bridge_to("jax").eagerly() if prep._backend_name() == "jax" else nullcontext():
            _, results, tree = prep._run("value", x, tuple(rest), None)
        return tree.build(map(_narrowed, results) if given.is_widened else iter(results))

    def forget(self) -> None:
        for engines in list(self._alive):
            engines.forget()

    def _function(self, given: Arguments) -> FlatFunction:
        if self.first and self.is_strict:
            self.first.require_same_form(given.signature, any_precision=True)
        return FlatFunction(self.request, self.returns, given.signature, given.plain)

    def _library_of(self, given: Arguments) -> str | None:
        """Name the library of the results. The arrays of any other become NumPy's."""
        libraries = list(map(foreign.library_of, given.leaves))
        if not any(libraries):
            return None
        active = {
            library or "a recording": path
            for library, leaf, path in zip(libraries, given.leaves, given.paths)
            if (bridge_to(library).is_differentiated(leaf) if library else is_traced(leaf))
        }
        if len(active) > 1:
            (one, path), (other, other_path), *_ = active.items()
            raise InputError(
                f"{path} is traced by {one} and {other_path} by {other}, but a result can carry the "
                "derivatives of only one library. Detach one of the two."
            )
        chosen = next(iter(active), None) or next(filter(None, libraries))
        for k, library in enumerate(libraries):
            if library not in (None, chosen):
                given.leaves[k] = np.asarray(
                    foreign.to_numpy(given.leaves[k]), np.asarray(given.plain[k]).dtype
                )
        return chosen if chosen in libraries else None

    def _followed(self, given: Arguments) -> object:
        """Call the function as a part of the caller, or as one step of it if it cannot be recorded."""
        function = self._function(given)
        leaves = [_own(leaf, dtype) for leaf, (_, dtype) in zip(given.leaves, function.forms)]
        if self.native:
            step = differentiate_with(self.request.f, self.native)
            arrays, layout = function.flattened(step(*given.signature.build(leaves)))
        else:
            arrays, layout = function(leaves)
        arrays = [
            copy.copy(a) if k in layout.differentiated else stop_gradient(a) for k, a in enumerate(arrays)
        ]
        return layout.tree.build(map(_narrowed, arrays) if given.is_widened else iter(arrays))

    def _in_library(self, prep: Calls, given: Arguments, library: str) -> object:
        bridge = bridge_to(library)
        engines = self._engines_for(prep, given, bridge)
        if self.native and self.native.name == library:
            # What a transformation cannot trace, such as a branch on a value under jit, takes the bridge.
            with suppress(Exception):
                return self._natively(engines.function, given, bridge)
        if engines.layout is None:
            engines.point = self._point(prep, given, bridge)
            engines.layout = _layout_of(engines, given, bridge)
        try:
            return _across(engines, engines.layout, given, bridge)
        except OtherLayout as other:
            engines.layout = other.found
        return _across(engines, engines.layout, given, bridge)

    def _natively(self, function: FlatFunction, given: Arguments, bridge: Bridge[object]) -> object:
        """Let a library run the code that is written for it, on the device that it was prepared for."""
        like = next(leaf for leaf in given.leaves if foreign.library_of(leaf))
        leaves = [
            leaf if type(leaf) is float else bridge.for_native_code(leaf, dtype, self._device)
            for leaf, (_, dtype) in zip(given.leaves, function.forms)
        ]
        arrays, layout = function(leaves)
        results = [
            bridge.converted(a, dtype, like) for a, dtype in zip(arrays, _dtypes(layout, given, bridge))
        ]
        return layout.tree.build(
            a if k in layout.differentiated else bridge.detached(a) for k, a in enumerate(results)
        )

    @property
    def _device(self) -> object:
        return self.first.foreign.device if self.first and self.first.foreign else None

    def _engines_for(self, prep: Calls, given: Arguments, bridge: Bridge[object]) -> Engines:
        x, *args = given.signature.build(given.plain)
        for engines in self._engines:
            signature = engines.function.signature
            if signature.x.read(x, []) and signature.args.read(tuple(args), []):
                return engines
        function, spec = self._function(given), _specialization_for(prep, x, tuple(args))
        point = self._point(prep, given, bridge)
        engines = Engines(function, point, spec, self._converter(spec), prep._reported)
        self._engines = [engines, *self._engines[: _KEPT - 1]]
        self._alive.add(engines)
        return engines

    def _converter(self, spec: Specialization | None) -> Callable[[object], object] | None:
        """Code that was prepared on a library's arrays gets those again, unless it has been recorded."""
        first = self.first and self.first.foreign
        if not (first and first.library) or (spec and spec.is_native is False):
            return None
        convert = foreign.converter(first.library, first.device)
        return lambda leaf: leaf if type(leaf) is float else convert(np.array(leaf))

    def _point(self, prep: Calls, given: Arguments, bridge: Bridge[object]) -> list[object]:
        """Return the leaves of the call if they are known, and else those of the example where they fit."""
        known = _numbers_in(given, bridge)
        examples: dict[str, object] = {}
        if prep._example and any(leaf is None for leaf in known):
            example = Arguments(self.prepared, prep._example[0], prep._example[1:])
            examples = {path: part.value for path, part in self.prepared.items() if isinstance(part, Setting)}
            examples |= dict(zip(example.paths, map(foreign.to_numpy, example.leaves)))
        point: list[object] = []
        for leaf, path, form in zip(known, given.paths, cast("list[np.ndarray | float]", given.plain)):
            numbers = np.asarray(examples.get(path, 1) if leaf is None else leaf)
            if numbers.shape != np.shape(form) or numbers.dtype.kind not in "biuf":
                numbers = np.resize(
                    numbers if numbers.size and numbers.dtype.kind in "biuf" else 1, np.shape(form)
                )
            array = np.asarray(numbers, np.result_type(form))
            point.append(float(array) if type(form) is float else array)
        return point


def _specialization_for(prep: Calls, x: object, args: tuple[object, ...]) -> Specialization | None:
    """Return the preparation's own work for these arguments, or else for any."""
    specs = prep._specializations
    return next((s for s in specs if s.x.read(x, []) and s.args.read(args, [])), specs[0] if specs else None)


def _numbers_in(given: Arguments, bridge: Bridge[object]) -> list[object]:
    return [bridge.numbers_in(leaf) if foreign.library_of(leaf) else leaf for leaf in given.leaves]


def _layout_of(engines: Engines, given: Arguments, bridge: Bridge[object]) -> Layout:
    try:
        with bridge.eagerly():
            return engines.run(Order(), engines.point)[1]
    except Exception as error:
        if not isinstance(error, DiffifaceError) and any(leaf is None for leaf in _numbers_in(given, bridge)):
            error.add_note(
                "The shapes of the results were needed before any values were known, so the function was "
                "called with the numbers of the example. Prepare it for arguments of this form."
            )
        raise


def _dtypes(layout: Layout, given: Arguments, bridge: Bridge[object]) -> tuple[DType, ...]:
    narrow = {FLOAT64: FLOAT32} if given.is_float32 else {}
    return tuple([bridge.result_dtype(narrow.get(dtype, dtype)) for _, dtype in layout.forms])


def _across(engines: Engines, layout: Layout, given: Arguments, bridge: Bridge[object]) -> object:
    value = Derivative(engines, Order(), layout, _dtypes(layout, given, bridge), engines.captured())
    return layout.tree.build(iter(bridge.call(value, given.leaves)))


def _own(leaf: object, dtype: DType) -> object:
    """Return a copy that the function may write into, in the dtype that it was prepared for."""
    array = cast(np.ndarray, leaf)
    is_python = isinstance(leaf, int | float) and not isinstance(leaf, np.generic)
    return copy.copy(leaf) if is_python or array.dtype == dtype else array.astype(dtype)


def _narrowed(result: np.ndarray) -> np.ndarray:
    return result.astype(FLOAT32) if getattr(result, "dtype", None) == FLOAT64 else result
