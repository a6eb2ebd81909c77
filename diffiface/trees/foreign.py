"""Arrays of JAX and PyTorch, recognised and converted without importing either library."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from .tree import branch_of

#: The module and the class of each library's arrays. autograd has its own only while it differentiates.
_LIBRARIES = {"torch": ("torch", "Tensor"), "jax": ("jax", "Array"), "autograd": ("autograd.tracer", "Box")}


def library_of(value: object) -> str | None:
    """The name of the library whose array this is, or `None` for NumPy's and for anything else."""
    for name, (module, array) in _LIBRARIES.items() if type(value) is not np.ndarray else ():
        if isinstance(value, getattr(sys.modules.get(module), array, ())):
            return name
    return None


def arrays_in(value: object) -> Iterator[object]:
    """Yield the arrays of these libraries that a nest holds."""
    if branch := branch_of(value):
        for key in branch.keys:
            yield from arrays_in(branch.child(value, key))
    elif library_of(value):
        yield value


def has_history(array: object) -> bool:
    """Tell whether an array is a tensor from the middle of a graph that torch is building."""
    return getattr(array, "grad_fn", None) is not None and sys.modules["torch"].is_grad_enabled()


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
    if library == "autograd":
        return sys.modules["autograd.tracer"].getval(value)
    try:
        return (value.numpy(force=True) if library == "torch" else np.asarray(value))[()]
    except (TypeError, RuntimeError) as error:
        error.add_note(f"Inside a transformation of {library}, call a preparation itself: prep(x, *args).")
        raise


def copied(value: Any) -> Any:
    """The same numbers, safe from later writes and without a history."""
    if library_of(value) == "torch":
        return value.detach().clone()
    return value.copy() if type(value) is np.ndarray else value


def converter(library: str, device: Any) -> Callable[[Any], Any]:
    """A function that turns a fresh NumPy value into an array of `library` on `device`."""
    module = sys.modules[library]
    if library == "autograd":
        return lambda value: value
    if library == "torch":
        return lambda value: module.from_numpy(np.asarray(value)).to(device)

    def to_jax(value: Any) -> Any:
        with module.enable_x64(True):
            return module.device_put(value, device)

    return to_jax


def stack(scalars: Sequence[Any]) -> Any:
    """A vector of the library that some of the scalars belong to."""
    first = next((scalar for scalar in scalars if library_of(scalar)), None)
    if library_of(first) == "torch":
        torch = sys.modules["torch"]
        return torch.stack([s if library_of(s) else torch.full_like(first, s) for s in scalars])
    module = {"jax": "jax.numpy", "autograd": "autograd.numpy"}.get(library_of(first) or "", "numpy")
    return importlib.import_module(module).array(scalars)
