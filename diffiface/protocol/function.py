"""The flat function that a backend is given, and the callable that it gives back."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np

from ..ir.core import Node, Program
from ..trees import foreign

#: Takes arrays, which may be read-only or strided and must be left unchanged. Returns NumPy scalars and
#: fresh, writable, C-contiguous NumPy arrays, unless `Function.native_results` asks for the library's own.
Run: TypeAlias = Callable[..., Sequence[Any]]

Form: TypeAlias = tuple[tuple[int, ...], np.dtype[Any]]
#: The three products with a matrix of derivatives, by the names of their methods.
Product: TypeAlias = Literal["jvp", "vjp", "hvp"]


@dataclass(frozen=True)
class Function:
    """This is the user's function as a backend gets it, with flat lists of arrays as inputs and outputs.

    A backend with `records = False` always gets `call`. diffiface's own backends may get a recording in
    `program` instead.
    """

    #: One value for each input. They hold for as long as the backend is being asked for a `Run`.
    examples: Sequence[Any]
    #: How many inputs belong to x, and so are differentiated. They come first.
    n_x: int
    #: How many outputs belong to y, and so are differentiated. They come first.
    n_y: int
    #: Whether the `Run` will be called many times, so that compiling pays.
    reused: bool
    #: Recorded NumPy code. Its inputs are NumPy arrays and scalars, or Python floats for float64 scalars.
    program: Program | None = None
    #: For a program that is not reused, the values of some of its nodes at `examples`.
    known: Mapping[Node, Any] = field(default_factory=dict)
    #: The user's code, to call on the backend's own arrays. The last thing it returns is no array, and must
    #: be passed on as it is. Its inputs arrive as the user gave them, which may be as the library's arrays.
    call: Callable[..., Sequence[Any]] | None = None
    #: Whether the results are to be the arrays of the backend's own library, and not NumPy's.
    native_results: bool = False
    #: The shape and dtype of each differentiated output. They are given wherever y need not be a scalar.
    y_forms: Sequence[Form] = ()
    #: Whether the backend's own library is differentiating the code that asks. Inputs, and values that `call`
    #: has captured, may then carry derivatives, which the results must carry on.
    nested: bool = False
    #: Whether the program has merged branches, stores at a run-time index or loops that stop by themselves.
    has_control_flow: bool = False
    #: Whether the program is a derivative already, of which only the value is wanted.
    derived: bool = False
    #: Whether a `DerivingBackend` is to put a flag before the last result: whether a derivative may hold NaN.
    flags_nan: bool = False
    #: For a function that is reused although nobody has prepared it, as in a fit: the least number of calls
    #: to expect. A backend may then put off compiling, and share code between functions.
    expected_calls: float | None = None

    @property
    def x_forms(self) -> list[Form]:
        """This lists the shape and dtype of each input that is differentiated."""
        return [(tuple(x.shape), foreign.dtype_of(x) or np.dtype(float)) for x in self.examples[: self.n_x]]
