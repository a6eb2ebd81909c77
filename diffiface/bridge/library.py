"""What a library has to supply so that preparations can be called in it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Generic, Protocol, TypeVar, cast

import numpy as np

from ..ir.core import DType
from ..runtime import registry
from .derivative import Derivative

T = TypeVar("T")
#: An array of the library. Only what it shares with NumPy's is used here.
A = TypeVar("A")


class Bridge(Generic[A]):
    """Makes each `Derivative` an operation of one library, and handles that library's arrays."""

    #: Whether the library differentiates the arithmetic that a JVP rule does with its arrays.
    follows_jvp_rules = True

    def call(self, value: Derivative, leaves: Sequence[object]) -> Sequence[A]:
        """Apply the operation that is the function's value to leaves of the library and of NumPy."""
        raise NotImplementedError

    def apply(self, derivative: Derivative, operands: Sequence[A]) -> Sequence[A]:
        """Apply an operation so that the library can differentiate it."""
        raise NotImplementedError

    def numbers_in(self, array: A) -> np.ndarray | None:
        """Return the numbers in an array, unless a transformation hides them."""
        raise NotImplementedError

    def is_differentiated(self, array: A) -> bool:
        """Tell whether something would be lost if only the numbers of an array were used."""
        raise NotImplementedError

    def result_dtype(self, dtype: DType) -> DType:
        """Return the dtype in which the library holds numbers of this one."""
        return dtype

    def converted(self, array: A | np.ndarray, dtype: DType, like: A | None = None) -> A:
        """Return an array of the library in another dtype, and on the device of `like`."""
        raise NotImplementedError

    def for_native_code(self, array: A | np.ndarray, dtype: DType, device: object) -> A:
        """Return an input for the library's own code, which may write into it."""
        return self.converted(array, dtype)

    def added(self, one: A, other: A) -> A:
        return cast(A, cast(np.ndarray, one) + cast(np.ndarray, other))

    def detached(self, array: A) -> A:
        raise NotImplementedError

    def defers(self) -> bool:
        """Tell whether an operation is now only noted, to be compiled and run later."""
        return False

    def eagerly(self, work: Callable[[], T]) -> T:
        """Do some work outside the transformations that the library is applying to the caller."""
        return work()


class _HasBridge(Protocol):
    def _bridge(self) -> Bridge[object]: ...


@functools.cache
def bridge_to(library: str) -> Bridge[object]:
    return cast(_HasBridge, registry.backend(library))._bridge()
