"""The user's x0 as the flat float64 vector that solvers work on."""

from __future__ import annotations

import copy
import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError, warn
from ..ir.core import FLOAT64
from ..structures import foreign
from ..structures.flat import ravel
from ..structures.results import matching
from ..structures.signature import Array, Signature, is_number, name_of
from ..structures.trees import Branch, Setting

Vector: TypeAlias = NDArray[np.float64]


def as_float64(value: Any) -> Any:
    """For a result that is the caller's own already."""
    if hasattr(value, "tocsr"):
        return value.astype(float, copy=False)
    array = np.asarray(foreign.to_numpy(value), float)
    return array if array.flags.writeable else array.copy()


def as_vector(y: Any) -> Vector:
    """Numbers in any structure, in the order of `ravel`."""
    nested = not hasattr(y, "__array__") and not is_number(y)
    found: Vector = as_float64(ravel(y)[0] if nested else y).ravel()
    return found


def is_vector(x0: Any) -> bool:
    """Of numbers, which may be complex, in a form that SciPy takes."""
    listed = isinstance(x0, np.ndarray) or (isinstance(x0, list | tuple) and all(map(is_number, x0)))
    return listed and np.ndim(x0) == 1


def _with_parameters(module: Any, values: dict[str, Any], fitted: bool = False) -> Any:
    """A copy of a torch module. The original keeps its parameters, their `.grad`, and its buffers."""
    named, parameter = dict(module.named_parameters()), sys.modules["torch"].nn.Parameter
    values = {name: parameter(value) for name, value in values.items()} if fitted else named | values
    return copy.deepcopy(module, {id(named[name]): value for name, value in values.items()})


class Variables:
    """With `as_scipy`, one number is a vector of one, as it is to SciPy. `wide` makes it float64."""

    def __init__(self, x0: Any, name: str = "x0", *, as_scipy: bool = True, wide: bool = False) -> None:
        self.name, self._module = name, None
        if getattr(sys.modules.get("torch.nn"), "Module", None) in type(x0).__mro__:
            self._module, x0 = x0, {key: p for key, p in x0.named_parameters() if p.requires_grad}
        elif not foreign.library_of(x0) and (is_number(x0) or hasattr(x0, "__array__") or type(x0) is range):
            x0 = np.atleast_1d(np.asarray(x0)) if as_scipy else np.asarray(x0)[()]
            x0 = x0.astype(float) if wide and x0.dtype == np.float32 else x0
        signature = Signature(x0, (), [])
        flat, self._unravel = ravel(x0)
        self.x0: Vector = flat.astype(float)
        self.tree, self._dtype, self._foreign = signature.x, flat.dtype, signature.foreign
        self.eps = float(np.finfo(flat.dtype).eps)
        #: Whether the function takes the solver's vector as it is.
        self.plain = isinstance(self.tree, Array) and self.tree.shape == flat.shape and not self._foreign
        self._as_it_is = self._dtype == np.float64 and not self._foreign
        for path, part in self.tree.walk(name):
            if isinstance(part, Setting) and is_number(part.value):
                remedy = f"Write {float(part.value)} to fit it, or move it to args."
                warn(f"{path} is an int, so it stays fixed at {part.value}. {remedy}", UserWarning)

    def leaves(self) -> list[tuple[str, Array]]:
        return [(path, part) for path, part in self.tree.walk("x") if isinstance(part, Array)]

    def names(self) -> list[str]:
        """Of the entries of the vector."""
        return [f"{path}{list(at) or ''}" for path, leaf in self.leaves() for at in np.ndindex(*leaf.shape)]

    def vector(self, x: Any) -> Vector:
        if type(x) is not np.ndarray or x.dtype is not FLOAT64:
            x = np.asarray(x, float)
        if x.shape != self.x0.shape:
            raise InputError(f"The vector has shape {x.shape}, but {self.name} has {self.x0.size} numbers.")
        return x  # type: ignore[no-any-return]

    def converted(self, vector: Vector) -> Any:
        """In the dtype and the library of x0, so that the function computes as it would on x0."""
        if self._as_it_is:
            return vector
        own, first = vector.astype(self._dtype), self._foreign
        return foreign.converter(first.library, first.device)(own) if first and first.library else own

    def argument(self, vector: Any) -> Any:
        """What the function takes, from a vector that may be traced."""
        x = vector if self.plain else self._unravel(vector)
        return x if self._module is None else _with_parameters(self._module, x)

    def unravel(self, vector: Any) -> Any:
        """A new value like x0."""
        x = self._unravel(self.vector(vector))
        return x if self._module is None else _with_parameters(self._module, x, fitted=True)

    def parts(self, value: Any, name: str) -> Any:
        """The leaves of a value that is like x0, in x0's order. A flat one stays as it is."""
        if not isinstance(self.tree, Branch) or hasattr(value, "shape"):
            return value
        if type(value) in (list, tuple) and len(value) == self.x0.size != len(self.tree.keys):
            return value
        if type(value) in (list, tuple) and self.tree.kind not in (list, tuple):
            return value
        return tuple([leaf for _, leaf in matching(self.tree, value, name, self.name)])

    def flat(self, value: Any, name: str) -> Vector:
        found = as_vector(self.parts(value, name))
        if found.shape != self.x0.shape:
            raise InputError(
                f"{name} is {name_of(value)}, but it must have {self.x0.size} numbers, as {self.name} has."
            )
        return found

    def structured(self, function: Any, result: Callable[[Any], Any] | None = None) -> Any:
        """A function of the user's, or any other option, for a solver that will pass it the flat vector."""
        if self.plain or not callable(function):
            return function

        @functools.wraps(function, updated=())
        def on_vector(vector: Any, *args: Any, **options: Any) -> Any:
            found = function(self.unravel(vector), *args, **options)
            return result(found) if result else found

        return on_vector

    def callback(self, function: Any) -> Any:
        """SciPy passes a whole result, and not x, to a callback with one parameter of that name."""
        if (
            self.plain
            or function is None
            or set(inspect.signature(function).parameters) != {"intermediate_result"}
        ):
            return self.structured(function)
        return lambda intermediate_result: function(
            intermediate_result=self.finished(copy.copy(intermediate_result))
        )

    def finished(self, result: Any) -> Any:
        """SciPy's result, with `x` like x0."""
        if not self.plain:
            result.x = self.unravel(result.x)
        return result
