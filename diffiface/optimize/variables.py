"""The user's x0 as the flat float64 vector that solvers work on."""

from __future__ import annotations

import copy
import functools
import math
import sys
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._util.libraries import signature as signature_of
from ..errors import InputError, warn
from ..ir.core import FLOAT64
from ..runtime.arguments import matching
from ..trace.places import is_plain
from ..trees import foreign
from ..trees.flat import ravel
from ..trees.pairs import ComplexLeaf, interleaved
from ..trees.signature import Array, Signature, is_number, name_of
from ..trees.tree import Branch, Setting, Subclass, branch_of
from .numbers import Vector, as_array, as_float_vector, as_numbers, as_vector, split_complex

# Pickles of an `Objective` name `as_vector` as a member of this module.
__all__ = ["Variables", "Vector", "as_vector"]


def _with_parameters(module: Any, values: dict[str, Any], fitted: bool = False) -> Any:
    """A copy of a torch module. The original keeps its parameters, their `.grad`, and its buffers."""
    named, parameter = dict(module.named_parameters()), sys.modules["torch"].nn.Parameter
    values = {name: parameter(value) for name, value in values.items()} if fitted else named | values
    return copy.deepcopy(module, {id(named[name]): value for name, value in values.items()})


class _OnVector:
    """A user's function of a structure, as a function of the flat vector that SciPy's workers can pickle."""

    def __init__(
        self,
        function: Callable[..., Any],
        unravel: Callable[[Any], Any],
        result: Callable[[Any], Any] | None,
    ) -> None:
        self.function, self.unravel, self.result = function, unravel, result

    def __call__(self, vector: Any, /, *args: Any, **options: Any) -> Any:
        found = self.function(self.unravel(vector), *args, **options)
        return self.result(found) if self.result else found


class Variables:
    """The conversions between a start of any structure and the solver's vector.

    With `as_scipy`, one number is a vector of one, as it is to SciPy. `wide` makes a float32 array float64.
    A complex entry is two numbers of the vector, unless `allow_complex` says that the solver takes it as one.
    """

    #: Whether the solver's vector is complex.
    is_complex = False

    def __init__(
        self,
        x0: Any,
        name: str = "x0",
        *,
        as_scipy: bool = True,
        wide: bool = False,
        allow_complex: bool = False,
    ) -> None:
        self.name, self._module = name, None
        if (numbers := as_float_vector(x0)) is not None and not allow_complex:
            vars(self).update(vars(_for_vector(numbers.size)), name=name, x0=numbers)
        else:
            self._describe(x0, as_scipy, wide, allow_complex)

    def _describe(self, x0: Any, as_scipy: bool, wide: bool, allow_complex: bool) -> None:
        if getattr(sys.modules.get("torch.nn"), "Module", None) in type(x0).__mro__:
            self._module, x0 = x0, {key: p for key, p in x0.named_parameters() if p.requires_grad}
        elif (array := as_array(x0)) is not None and (array.ndim < 2 or hasattr(x0, "__array__")):
            x0 = np.atleast_1d(array) if as_scipy else array[()]
            x0 = x0.astype(float) if wide and x0.dtype == np.float32 else x0
        x0, complex_x0 = split_complex(x0) if allow_complex else (x0, None)
        signature = Signature(x0, (), [])
        flat, self._unravel = ravel(x0)
        self.is_complex = complex_x0 is not None
        self.x0: Vector = flat.astype(float) if complex_x0 is None else complex_x0
        self.tree, self._dtype, self._foreign = signature.x, flat.dtype, signature.foreign
        self.eps = float(np.finfo(flat.dtype).eps)
        #: Whether the function takes the solver's vector as it is.
        self.plain = isinstance(self.tree, Array) and self.tree.shape == flat.shape and not self._foreign
        self._as_it_is = self._dtype == np.float64 and not self._foreign
        for path, part in self.tree.walk(self.name):
            if isinstance(part, Setting) and is_number(part.value):
                remedy = f"Write {float(part.value)} to fit it, or move it to args."
                warn(f"{path} is an int, so it stays fixed at {part.value}. {remedy}", UserWarning)

    @property
    def is_float32(self) -> bool:
        """Whether any part of the start is, so that the function rounds away a step meant for float64."""
        return any(str(leaf.dtype).endswith(("float32", "complex64")) for _, leaf in self.leaves())

    @property
    def fingerprint(self) -> Hashable:
        """What is equal for two starts that give the function the same argument, if that is known."""
        if self._module is not None or self._foreign:
            return None
        if self.plain:
            return self._dtype, self.x0.size
        parts = list(self.tree.walk(""))
        if any(type(tree) is Subclass or not is_plain(getattr(tree, "value", None)) for _, tree in parts):
            return None
        return tuple(
            [(path, str(t), getattr(t, "kind", None), repr(getattr(t, "value", None))) for path, t in parts]
        )

    @functools.cached_property
    def shapes(self) -> list[tuple[int, ...]]:
        """The shape of the numbers that the vector has for each array in the start."""
        return [leaf.real_shape for _, leaf in self.leaves()]

    @functools.cached_property
    def are_pairs(self) -> list[bool]:
        """For each array in the start, whether the vector has two numbers for an entry."""
        return [isinstance(leaf, ComplexLeaf) for _, leaf in self.leaves()]

    def leaves(self) -> list[tuple[str, Array]]:
        return [(path, part) for path, part in self.tree.walk("x") if isinstance(part, Array)]

    def names(self) -> list[str]:
        """Of the entries of the vector."""
        return [
            f"{path}{list(at) or ''}{part}"
            for (path, leaf), is_pair in zip(self.leaves(), self.are_pairs)
            for at in np.ndindex(*leaf.shape)
            for part in ((".real", ".imag") if is_pair else ("",))
        ]

    def vector(self, x: Any) -> Vector:
        if type(x) is not np.ndarray or x.dtype is not FLOAT64:
            if np.iscomplexobj(x) and any(self.are_pairs):
                raise InputError("The vector is complex, but it must be real. Pass diffiface.ravel(x)[0].")
            if np.iscomplexobj(x):
                raise InputError(
                    "The solver passed a complex vector, as for a complex step, but this function takes real "
                    "numbers only. Give the solver the exact derivative instead."
                )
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
        """Make a new value like x0. It is complex if the vector is, as for a complex step."""
        if type(vector) is np.ndarray and vector.dtype.kind == "c":
            if self._foreign or any(self.are_pairs):
                held = f"arrays of {self._foreign.library}" if self._foreign else "complex numbers"
                raise InputError(
                    f"{self.name} holds {held}, which cannot take a complex step. "
                    "Leave out 'cs' to get the exact derivative."
                )
            return self.split(np.array(vector))
        x = self._unravel(self.vector(vector))
        return x if self._module is None else _with_parameters(self._module, x, fitted=True)

    def _unrounded(self, vector: Any) -> Any:
        return (
            self.unravel(vector) if self._foreign or np.iscomplexobj(vector) else self.split(np.array(vector))
        )

    def split(self, rows: NDArray[Any]) -> Any:
        """Cut an array along its first axis into parts in x0's structure, which keep its other axes."""
        parts, start = [], 0
        for shape, is_pair in zip(self.shapes, self.are_pairs):
            part = rows[start : (start := start + math.prod(shape))].reshape((*shape, *rows.shape[1:]))
            parts.append(np.moveaxis(part, len(shape) - 1, -1) if is_pair else part[()])
        return self.tree.build(iter(parts))

    def parts(self, value: Any, name: str) -> Any:
        """The leaves of a value that is like x0, in x0's order. A flat one stays as it is."""
        if not isinstance(self.tree, Branch) or hasattr(value, "shape"):
            return value
        if type(value) in (list, tuple) and len(value) == self.x0.size != len(self.tree.keys):
            return value
        if type(value) in (list, tuple) and self.tree.kind not in (list, tuple):
            return value
        return tuple([leaf for _, leaf in matching(self.tree, value, name, self.name)])

    def _in_pairs(self, parts: object) -> object:
        """Give each entry two numbers where x0 has, also if it is real. A whole flat vector has them."""
        if not any(self.are_pairs):
            return parts
        if isinstance(self.tree, Branch) and type(parts) is tuple and len(parts) == len(self.are_pairs):
            return [interleaved(as_numbers(a)) if two else a for a, two in zip(parts, self.are_pairs)]
        numbers = as_numbers(parts)
        return interleaved(numbers) if 2 * numbers.size == self.x0.size and all(self.are_pairs) else numbers

    def flat(self, value: Any, name: str = "The derivative") -> Vector:
        """Flatten a value that is like x0, such as a gradient."""
        found = as_numbers(self._in_pairs(self.parts(value, name)))
        if found.shape != self.x0.shape:
            raise InputError(
                f"{name} is {name_of(value)}, but it must have {self.x0.size} numbers, as {self.name} has."
            )
        return found

    def matrix(self, value: Any) -> Any:
        """Flatten a Jacobian that has x0's structure, with its rows first in each part. Others stay."""
        if isinstance(self.tree, Array):
            shape = self.tree.real_shape
            shaped = len(shape) > 1 and tuple(getattr(value, "shape", ()))[-len(shape) :] == shape
            return as_numbers(value).reshape(-1, self.x0.size) if shaped else value
        if type(value) in (list, tuple) or hasattr(value, "shape") or branch_of(value) is None:
            return value
        parts = zip(self.parts(value, "The Jacobian"), self.shapes)
        return np.hstack([as_numbers(part).reshape(-1, math.prod(shape)) for part, shape in parts])

    def structured(self, function: Any, result: Callable[[Any], Any] | None = None) -> Any:
        """Adapt a user's function to a solver that will pass it the flat vector. Other options stay."""
        return function if self.plain or not callable(function) else _OnVector(function, self.unravel, result)

    def differenced(self, function: Any, result: Callable[[Any], Any] = as_numbers) -> Any:
        """Adapt a function of which SciPy will take differences, so that float32 does not swallow the steps.

        NumPy's float32 is widened. Another library's cannot be, so a float32 result asks for larger steps.
        """
        if self.plain or not callable(function):
            return function
        narrow = self._foreign and self.is_float32
        return _OnVector(
            function, self._unrounded, functools.partial(_narrowed, result) if narrow else result
        )

    def callback(self, function: Any) -> Any:
        """Adapt a callback, which takes x or, if that is its one parameter, an `intermediate_result`."""
        if self.plain or function is None or not _takes_result(function):
            return self.structured(function)

        def on_result(intermediate_result: Any) -> Any:
            if isinstance(intermediate_result, np.ndarray):  # some methods pass x whatever the name
                return function(self.unravel(intermediate_result))
            return function(intermediate_result=self.finished(copy.copy(intermediate_result)))

        return on_result

    def finished(self, result: Any) -> Any:
        """SciPy's result, with `x` like x0."""
        if not self.plain:
            result.x = self.unravel(result.x)
        return result


@functools.lru_cache(64)
def _for_vector(size: int) -> Variables:
    """Return what all vectors of one size share. To describe a start takes half as long as a small fit."""
    variables = Variables(np.zeros(size), allow_complex=True)
    del variables.x0
    return variables


def _narrowed(result: Callable[[Any], Any], y: Any) -> Any:
    found = result(y)
    return tuple(map(np.float32, found)) if type(found) is tuple else np.asarray(found, np.float32)


def _takes_result(callback: Callable[..., Any]) -> bool:
    try:
        return set(signature_of(callback).parameters) == {"intermediate_result"}
    except ValueError:  # a built-in without a signature
        return False
