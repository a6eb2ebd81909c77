"""A complex leaf as a real one, with the two parts along a new last axis.

So a backend sees only real functions, and a gradient is d/d(re) + i d/d(im) whichever library takes it.
"""

from __future__ import annotations

import importlib
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import TypeVar, cast

import numpy as np

from ..ir.core import as_complex, as_packed, complex_dtype
from . import foreign
from .tree import Tree

#: An array of any library, or a tracer. Each gives one of its own kind.
A = TypeVar("A")


def is_complex(value: object) -> bool:
    """Tell whether a value is a complex number, or an array of any library that holds such."""
    dtype = None if isinstance(value, dict | type) else getattr(value, "dtype", None)
    if isinstance(dtype, np.dtype):
        return dtype.kind == "c"
    return type(value) is complex or getattr(dtype, "is_complex", None) is True


def _keeping_digits(array: np.ndarray) -> AbstractContextManager[object]:
    """Outside its 64-bit mode, JAX would round the result of any operation."""
    is_wide = str(array.dtype) in ("float64", "complex128")
    return sys.modules["jax"].enable_x64(True) if is_wide else nullcontext()


def as_pairs(value: A) -> A:
    """Return the parts of complex numbers. Those of NumPy's and torch's arrays are a view."""
    z, library = cast(np.ndarray, value), foreign.library_of(value)
    if library == "torch":
        return cast(A, sys.modules["torch"].view_as_real(value.resolve_conj()))  # type: ignore[attr-defined]
    if library:
        module = importlib.import_module(f"{library}.numpy")
        with _keeping_digits(z) if library == "jax" else nullcontext():
            return cast(A, module.stack([module.real(z), module.imag(z)], axis=-1))
    if issubclass(type(z), np.ndarray | np.generic | complex):
        return cast(A, as_packed(np.asarray(z)))
    return cast(A, np.stack([np.real(z), np.imag(z)], -1))


def from_pairs(value: A) -> A:
    """Undo `as_pairs`."""
    pairs, library = cast(np.ndarray, value), foreign.library_of(value)
    if library == "torch":
        torch = sys.modules["torch"]
        return cast(A, torch.view_as_complex(value.contiguous()))  # type: ignore[attr-defined]
    if library == "jax":
        with _keeping_digits(pairs):
            return cast(A, sys.modules["jax"].lax.complex(pairs[..., 0], pairs[..., 1]))
    if library or not isinstance(value, np.ndarray):
        return cast(A, pairs[..., 0] + 1j * pairs[..., 1])
    if type(pairs) is not np.ndarray:
        return cast(A, pairs.copy().view(complex_dtype(pairs.dtype))[..., 0].copy()[()])
    found, base = as_complex(pairs), pairs.base
    is_base = type(base) is np.ndarray and base.__array_interface__ == found.__array_interface__
    return cast(A, base if is_base and found.ndim else found[()])  # so that `out` itself is returned


def interleaved(z: np.ndarray) -> np.ndarray:
    """Return an array with its last axis twice as long, where an entry's two parts follow one another."""
    return as_pairs(z if is_complex(z) else z + 0j).reshape((*z.shape[:-1], 2 * z.shape[-1]))


def joined(parts: np.ndarray) -> np.ndarray:
    """Undo `interleaved`."""
    return from_pairs(parts.reshape((*parts.shape[:-1], parts.shape[-1] // 2, 2)))


class ComplexLeaf(Tree):
    """The form of a complex array or number."""

    def build(self, leaves: Iterator[object]) -> object:
        return from_pairs(next(leaves))


COMPLEX_LEAF = ComplexLeaf()
