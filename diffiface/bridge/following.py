"""A preparation that is called by a function which diffiface itself is differentiating."""

from __future__ import annotations

import copy
from typing import cast

import numpy as np

from ..custom.rules import differentiate_with, stop_gradient
from ..ir.core import DType
from ..runtime import anchor
from ..runtime.specialization import runs_natively
from ..trace.recording import CURRENT
from .arguments import Arguments
from .function import FlatFunction


def is_followed() -> bool:
    """Tell whether the caller is being recorded, or is differenced with its steps held still."""
    return CURRENT.get() is not None or anchor.CURRENT.get() is not None


def followed(function: FlatFunction, given: Arguments) -> object:
    """Call the function as a part of the caller, or as one step of it if it cannot be recorded."""
    leaves = [_own(leaf, dtype) for leaf, (_, dtype) in zip(given.leaves, function.forms)]
    backend = function.request.backend
    if backend and runs_natively(backend):
        step = differentiate_with(function.request.f, backend)
        arrays, layout = function.flattened(step(*given.signature.build(leaves)))
    else:
        arrays, layout = function(leaves)
    arrays = [copy.copy(a) if k in layout.differentiated else stop_gradient(a) for k, a in enumerate(arrays)]
    return layout.tree.build(given.narrowed(arrays))


def _own(leaf: object, dtype: DType) -> object:
    """Return a copy that the function may write into, in the dtype that it was prepared for."""
    array = cast(np.ndarray, leaf)
    is_python = isinstance(leaf, int | float) and not isinstance(leaf, np.generic)
    return copy.copy(leaf) if is_python or array.dtype == dtype else array.astype(dtype)
