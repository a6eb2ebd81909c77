"""How one of pandas' kernels is defined.

The kernels are private, and change between releases. So the real one always runs too, on the plain values,
and a definition whose numbers are not those of the kernel is refused.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from numpy.typing import NDArray

from ..._util.libraries import Missing, np, signature
from ...trace.assignment import store
from ...trace.dispatch import name_of
from ...trace.hooks.calls import SPECIAL
from ...trace.hooks.compiled import Args, Function, Options, Thunk, compiled
from ...trace.hooks.operands import Scan
from ...trace.recording import Recording, Unsupported
from ...trace.tracer import ArrayTracer
from ...trace.values import derive, is_traced, lift, static, tracers_in, values_of

#: A tracer or a plain array. NumPy's functions take both.
Array: TypeAlias = Any


class Call:
    """One call of a kernel, with its arguments by name. `data` names the one that holds the numbers."""

    def __init__(self, recording: Recording, kernel: Function, given: Options, data: str) -> None:
        self.recording, self.kernel, self.given, self._data = recording, kernel, given, data
        self.values: Array = lift(recording, given[data])

    def option(self, name: str, default: object = None) -> Array:
        """Return an argument that decides what is computed, so that it cannot stay traced."""
        return static(self.given.get(name, default))

    def missing(self) -> NDArray[np.bool_]:
        """Return which of the numbers are NaN. That is guarded, so no NaN has to enter the arithmetic."""
        return np.array(static(np.isnan(self.values)))

    def run(self, target: str = "", numbers: np.ndarray | None = None) -> np.ndarray:
        """Run the kernel on plain values, or on other `numbers`. `target` names its output argument."""
        given = {name: _private(value) for name, value in self.given.items()}
        given[self._data] = given[self._data] if numbers is None else numbers
        result = self.kernel(**given)
        return np.asarray(given[target] if target else result)

    def copied(self) -> Call:
        """Return the call on copies of its plain arrays, since a kernel may write into its mask."""
        given = {name: np.copy(a) if type(a) is np.ndarray else a for name, a in self.given.items()}
        return Call(self.recording, self.kernel, given | {self._data: self.values}, self._data)

    def checked(self, found: Array, expected: np.ndarray) -> Array:
        """Return what a definition found, with the kernel's own numbers."""
        found = lift(self.recording, found).astype(expected.dtype, copy=False)
        sizes = [np.max(abs(a), where=np.isfinite(a), initial=0) for a in (expected, self.values.value)]
        tolerance = np.finfo(expected.dtype).eps ** 0.5 * max(sizes)
        if found.shape != expected.shape or not np.allclose(found.value, expected, 0, tolerance, True):
            raise Unsupported
        return derive(self.recording, found.node, expected.copy("K"), found, bases=())

    def write(self, target: str, found: Array, expected: np.ndarray) -> None:
        store(self.recording, self.given[target], ..., self.checked(found, expected))


def _private(value: object) -> object:
    """Return an argument as the real kernel gets it, which must not write into the value of a tracer."""
    return value.value.copy("K") if type(value) is ArrayTracer else values_of(value)


Definition: TypeAlias = Callable[[Call], object]


def kernel(*kernels: Function, data: str = "values") -> Callable[[Definition], Definition]:
    """Define kernels for the calls in which the numbers, or the value that fills gaps, are traced floats."""

    def register(definition: Definition) -> Definition:
        route = partial(_route, definition, data)
        SPECIAL.update({id(found): route for found in kernels if not isinstance(found, Missing)})
        return definition

    return register


def _route(
    definition: Definition, data: str, recording: Recording, kernel: Function, args: Args, options: Options
) -> Thunk:
    scan = Scan(recording)
    args, options = scan(args), scan(options)
    given = signature(kernel).bind(*args, **options).arguments if scan.is_traced else {}
    numbers = given.get(data)
    has_floats = isinstance(numbers, np.ndarray) and numbers.dtype.kind == "f"
    if not (has_floats and (is_traced(numbers) or is_traced(given.get("fill_value")))):
        return compiled(recording, kernel, args, options)

    def record() -> object:
        recording.bypassed_dispatch = True
        try:
            with np.errstate(all="ignore"):
                return definition(Call(recording, kernel, given, data))
        except Unsupported:
            if any(tracer.active for tracer in tracers_in(given)):
                recording.refuse(f"passes a traced value to {name_of(kernel)} in a way that is not supported")
            return compiled(recording, kernel, args, options)()

    return record
