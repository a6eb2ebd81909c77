"""x as one vector, in the order that the rows and columns of matrices follow."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from . import foreign
from .signature import Signature

X = TypeVar("X")


def ravel(x: X) -> tuple[NDArray[Any], Callable[[Any], X]]:
    """Flatten a structure into one vector, in the order that the rows and columns of matrices follow.

    Fields and keys come in the order in which they are written, and arrays in C order. A complex entry
    becomes two numbers: its real part, and then its imaginary part.

    Returns:
        A new vector, and a function that turns such a vector back into the structure of x. That function also
        restores the settings of x, such as strings, which the vector leaves out.

    >>> flat, unravel = ravel({"b": 1.0, "a": np.array([2.0, 3.0]), "name": "model"})
    >>> flat, unravel(2 * flat)
    (array([1., 2., 3.]), {'b': np.float64(2.0), 'a': array([4., 6.]), 'name': 'model'})
    """
    leaves: list[Any] = []
    signature = Signature(x, (), leaves)
    arrays = [foreign.to_numpy(leaf) for leaf in leaves]
    flat = np.concatenate([array.ravel() for array in arrays])
    ends = np.cumsum([array.size for array in arrays]).tolist()
    forms = [(end - a.size, end, a.shape, a.dtype) for end, a in zip(ends, arrays)]
    return flat, functools.partial(_unravel, signature, forms)


def _unravel(signature: Signature, forms: list[Any], vector: Any) -> Any:
    # A traced vector stays traced, so that a function of the flat vector can be differentiated.
    vector, size = vector if hasattr(vector, "reshape") else np.asarray(vector), forms[-1][1]
    if tuple(vector.shape) != (size,):
        raise InputError(f"The vector has shape {tuple(vector.shape)}, but x has {size} numbers in all.")
    parts = [vector[start:end].reshape(shape) for start, end, shape, _ in forms]
    if not foreign.library_of(vector):
        parts = [part.astype(form[3])[()] for part, form in zip(parts, forms)]
    for k, leaf in enumerate(signature.arrays) if type(vector) is np.ndarray else ():
        parts[k] = foreign.converter(leaf.library, leaf.device)(parts[k]) if leaf.library else parts[k]
    return signature.x.build(iter(parts))
