"""x as one vector, in the order that the rows and columns of matrices follow."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from . import foreign
from .signature import Signature

X = TypeVar("X")


def ravel(x: X) -> tuple[NDArray[Any], Callable[[Any], X]]:
    """The numbers of x in a new vector, and the function that puts a vector's back, with x's settings.

    Fields and keys come as they are written, and arrays in C order.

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
    converters = [leaf.library and foreign.converter(leaf.library, leaf.device) for leaf in signature.arrays]

    def unravel(vector: Any) -> X:
        # A traced vector stays traced, so that a function of the flat vector can be differentiated.
        vector = vector if hasattr(vector, "reshape") else np.asarray(vector)
        if tuple(vector.shape) != (ends[-1],):
            raise InputError(
                f"The vector has shape {tuple(vector.shape)}, but x has {ends[-1]} numbers in all."
            )
        parts = [vector[start:end].reshape(shape) for start, end, shape, _ in forms]
        if not foreign.library_of(vector):
            parts = [part.astype(form[3])[()] for part, form in zip(parts, forms)]
            parts = [
                c(part) if c and type(vector) is np.ndarray else part for part, c in zip(parts, converters)
            ]
        return cast("X", signature.x.build(iter(parts)))

    return flat, unravel
