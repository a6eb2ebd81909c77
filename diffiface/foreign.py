"""Arrays of JAX and PyTorch, recognised and converted without importing either library."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

_LIBRARIES = {"torch": "Tensor", "jax": "Array"}


def library_of(value: object) -> str | None:
    """`"torch"` for a tensor, `"jax"` for a JAX array, else `None`."""
    for name, array in _LIBRARIES.items() if type(value) is not np.ndarray else ():
        if isinstance(value, getattr(sys.modules.get(name), array, ())):
            return name
    return None


def dtype_of(array: Any) -> np.dtype[Any] | None:
    """The NumPy dtype of an array of any library, or `None` if NumPy has none."""
    if isinstance(array.dtype, np.dtype):
        return array.dtype
    try:
        return np.dtype(str(array.dtype).removeprefix("torch."))
    except TypeError:
        return None


def to_numpy(value: Any) -> Any:
    library = library_of(value)
    if library is None:
        return value
    return (value.numpy(force=True) if library == "torch" else np.asarray(value))[()]


def converter(library: str, device: Any) -> Callable[[Any], Any]:
    """A function that turns a fresh NumPy value into an array of `library` on `device`."""
    module = sys.modules[library]
    if library == "torch":
        return lambda value: module.from_numpy(np.asarray(value)).to(device)

    def to_jax(value: Any) -> Any:
        with module.enable_x64(True):
            return module.device_put(value, device)

    return to_jax
