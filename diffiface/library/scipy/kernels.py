"""Definitions for SciPy's compiled kernels, under its own Python, which is followed.

A kernel is private, and may change from one release to the next. So the real one always runs too. It raises
SciPy's own exceptions, and a definition that gives other numbers is refused.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar, cast

from ..._util.libraries import np
from ...trace.assignment import store
from ...trace.dispatch import OWN_KEYWORDS, TAKE_OBJECTS, implements
from ...trace.instrument import HOOKS
from ...trace.objects import as_in_plain_call
from ...trace.recording import Unsupported
from ...trace.values import apply, conform, is_traced, lift, recording_of, values_of
from ..numpy.elementwise import require_float

F = TypeVar("F", bound=Callable[..., object])
Array = np.ndarray

_TOLERANCE = {2: 1e-2, 4: 1e-3, 8: 1e-6}  # by the bytes of a float


def agreeing(found: Array, expected: Array, *inputs: object) -> Array:
    """Return what a definition has found, with the numbers of SciPy's own result, which must be close."""
    if not is_traced(found):
        return expected
    recording, ours = recording_of(found), np.reshape(values_of(found), expected.shape)
    floats = [a for a in values_of(inputs) if isinstance(a, np.ndarray) and a.dtype.kind in "fc"]
    scale, *others = (np.max(abs(a), where=np.isfinite(a), initial=0) for a in (expected, *floats))
    tolerance = _TOLERANCE[expected.real.itemsize] * (scale + 1e-6 * max(others, default=0))
    if recording.journal.is_taken and not np.allclose(ours, expected, 0, tolerance, equal_nan=True):
        raise Unsupported("these arguments")
    found = found.reshape(expected.shape)
    return cast(Array, apply(lambda node: conform(node, node.shape, expected.dtype), found, value=expected))


def fills(kernel: Callable[..., object], place: int, name: str = "") -> Callable[[F], F]:
    """Define a kernel that writes into the argument at a place, or of a name. The definition returns that."""

    def register(definition: F) -> F:
        OWN_KEYWORDS.add(kernel)

        @implements(kernel, exact=True)
        def filling(*args: object, **options: object) -> None:
            args = (*args, options.pop(name)) if name in options else args
            given, out = as_in_plain_call(list(args)), cast(Array, args[place])
            require_float(out.dtype)
            given[place] = expected = np.array(given[place], order="K")
            kernel(*given)
            with np.errstate(all="ignore"):
                found = cast(Array, definition(*args))
            store(recording_of(args), out, ..., agreeing(found, expected, *args[:place]))

        return definition

    return register


def reads_objects(*functions: object) -> Callable[[F], F]:
    """Define Python functions, such as methods, also for the calls whose traced values lie inside objects."""
    TAKE_OBJECTS.update(functions)
    return implements(*functions, exact=True)


def attribute(holder: object, name: str) -> Array:
    """Read an attribute as followed code does. An array comes as a tracer only if it holds traced values."""
    return cast(Array, HOOKS.used(HOOKS.attribute(holder, name)))


def lifted(value: object) -> Array:
    return cast(Array, lift(recording_of(value), value))
