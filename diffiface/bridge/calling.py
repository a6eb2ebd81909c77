"""`prep(x, *args)`: the value in the library of the arguments, where that library can differentiate it."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ..errors import BackendError, InputError
from ..ir.core import FLOAT32, FLOAT64, DType
from ..runtime.calls import Calls
from ..runtime.request import Request
from ..trace.values import is_traced
from ..trees import foreign
from .arguments import Arguments
from .derivative import Derivative
from .engine import Order
from .engines import Engines
from .examining import examine, layout_at_point, require_no_hidden_derivative
from .example import backend_of, point_for, prepared_signature, specialization_for
from .following import followed, is_followed
from .function import FlatFunction, Layout, OtherLayout
from .library import Bridge, bridge_to

_KEPT = 32  # signatures


class Caller:
    """Calls one preparation. Compiled code keeps parts of this alive, so it does not hold the preparation."""

    def __init__(self, prep: Calls) -> None:
        self._first = prepared_signature(prep)
        self._prepared = dict(self._first.walk()) if self._first else {}
        #: That of the derivatives, with the backend that the example has led to.
        self._request: Request | None = None
        self._engines: list[Engines] = []
        #: Also those that only compiled code still has.
        self._alive: weakref.WeakSet[Engines] = weakref.WeakSet()

    def __call__(self, prep: Calls, x: object, args: tuple[object, ...]) -> object:
        given = Arguments(self._prepared, x, args)
        if library := _library_of(given):
            return self._in_library(prep, given, library)
        if is_followed() or any(map(is_traced, given.leaves)):
            return followed(self._function(prep, given), given)
        x, *rest = given.signature.build(given.leaves)
        run = partial(prep._run, "value", x, tuple(rest), None)
        _, results, tree = bridge_to("jax").eagerly(run) if prep._backend_name() == "jax" else run()
        return tree.build(given.narrowed(results))

    def forget(self) -> None:
        """Have every derivative record the function again."""
        for engines in list(self._alive):
            engines.forget()

    def _function(self, prep: Calls, given: Arguments) -> FlatFunction:
        if self._first and prep._strict:
            self._first.require_same_form(given.signature, given.tolerates)
        if self._request is None:
            self._request = replace(prep._request, backend=backend_of(prep), mode=None, sparse=False)
        return FlatFunction(self._request, prep._returns, given.signature, given.plain, given.settings)

    def _in_library(self, prep: Calls, given: Arguments, library: str) -> object:
        bridge = bridge_to(library)
        engines = self._engines_for(prep, given, bridge)
        backend = engines.function.request.backend
        if backend and backend.native and backend.name == library:
            try:
                return self._natively(engines.function, given, bridge)
            except Exception:
                if not self._may_cross(engines, given, bridge):
                    raise
        try:
            return self._as_operation(prep, engines, given, bridge)
        except BackendError as error:
            require_no_hidden_derivative(engines.function, bridge, error)
            raise

    def _as_operation(
        self, prep: Calls, engines: Engines, given: Arguments, bridge: Bridge[object]
    ) -> object:
        if bridge.defers() and engines.examined is not (captured := engines.captured()):
            engines.point = self._point(prep, given, bridge)
            engines.layout, engines.examined = examine(engines, bridge), captured
        elif engines.layout is None:
            engines.point = self._point(prep, given, bridge)
            engines.layout = layout_at_point(engines, bridge)
        try:
            return _across(engines, engines.layout, given, bridge)
        except OtherLayout as other:
            engines.layout, engines.examined = other.found, None
        return _across(engines, engines.layout, given, bridge)

    def _natively(self, function: FlatFunction, given: Arguments, bridge: Bridge[object]) -> object:
        """Let a library run the code that is written for it."""
        like = next(leaf for leaf in given.leaves if foreign.library_of(leaf))
        leaves = self._for_native_code(function, given.leaves, bridge)
        arrays, layout = function.flattened(function.request.f(*function.signature.build(leaves)))
        results = [
            bridge.converted(a, dtype, like) for a, dtype in zip(arrays, _dtypes(layout, given, bridge))
        ]
        return layout.tree.build(
            a if k in layout.differentiated else bridge.detached(a) for k, a in enumerate(results)
        )

    def _for_native_code(
        self, function: FlatFunction, leaves: Sequence[object], bridge: Bridge[object]
    ) -> list[object]:
        device = self._first.foreign.device if self._first and self._first.foreign else None
        return [
            leaf if type(leaf) is float else bridge.for_native_code(leaf, dtype, device)
            for leaf, (_, dtype) in zip(leaves, function.forms)
        ]

    def _may_cross(self, engines: Engines, given: Arguments, bridge: Bridge[object]) -> bool:
        """Tell whether native code that has failed may run as one operation, on the numbers of its inputs.

        That serves for a branch on a value under jit or vmap, but cuts any derivative in what it captures.
        """

        def captures_derivatives() -> bool:
            arrays, _ = engines.function(self._for_native_code(engines.function, engines.point, bridge))
            return any(bridge.is_differentiated(array) for array in arrays if foreign.library_of(array))

        is_transformed = any(leaf is None for leaf in _numbers_in(given, bridge))
        return is_transformed and not bridge.eagerly(captures_derivatives)

    def _engines_for(self, prep: Calls, given: Arguments, bridge: Bridge[object]) -> Engines:
        x, *args = given.signature.build(given.plain)
        for engines in self._engines:
            if engines.function.takes(x, tuple(args), given.settings):
                return engines
        function = bridge.eagerly(partial(self._function, prep, given))
        spec = specialization_for(prep, x, tuple(args)) or next(iter(prep._specializations), None)
        engines = Engines(
            function, self._point(prep, given, bridge), spec, self._converter(function), prep._reported
        )
        self._engines = [engines, *self._engines[: _KEPT - 1]]
        self._alive.add(engines)
        return engines

    def _converter(self, function: FlatFunction) -> Callable[[object], object] | None:
        """Native code that was prepared on its library's arrays gets those again, on their device."""
        first, backend = self._first and self._first.foreign, function.request.backend
        if not (first and first.library and backend and backend.native):
            return None
        if getattr(first.device, "platform", None) == "cpu":  # where JAX may need another client for it
            return None
        convert = foreign.converter(first.library, first.device)
        return lambda leaf: leaf if type(leaf) is float else convert(np.array(leaf))

    def _point(self, prep: Calls, given: Arguments, bridge: Bridge[object]) -> list[object]:
        return bridge.eagerly(partial(point_for, prep, self._prepared, given, _numbers_in(given, bridge)))


def _library_of(given: Arguments) -> str | None:
    """Name the library of the results. The arrays of any other become NumPy's."""
    libraries = list(map(foreign.library_of, given.leaves))
    first = next(filter(None, libraries), None)
    if set(libraries) <= {None, first} and not (first and any(map(is_traced, given.leaves))):
        return first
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
    chosen = next(iter(active), first)
    for k, library in enumerate(libraries):
        if library not in (None, chosen):
            given.leaves[k] = np.asarray(foreign.to_numpy(given.leaves[k]), np.asarray(given.plain[k]).dtype)
    return chosen if chosen in libraries else None


def _numbers_in(given: Arguments, bridge: Bridge[object]) -> list[object]:
    return [bridge.numbers_in(leaf) if foreign.library_of(leaf) else leaf for leaf in given.leaves]


def _dtypes(layout: Layout, given: Arguments, bridge: Bridge[object]) -> tuple[DType, ...]:
    narrow = {FLOAT64: FLOAT32} if given.is_float32 else {}
    return tuple([bridge.result_dtype(narrow.get(dtype, dtype)) for _, dtype in layout.forms])


def _across(engines: Engines, layout: Layout, given: Arguments, bridge: Bridge[object]) -> object:
    value = Derivative(engines, Order(), layout, _dtypes(layout, given, bridge), engines.captured())
    return layout.tree.build(iter(bridge.call(value, given.leaves)))
