"""The stand-in for an array that the user's function is called with.

A tracer holds a node and NumPy's own value for it. It defines no NumPy function: it only passes each
operation on.
"""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np

from ..ir.core import DType, Node, Shape
from .recording import Recording

#: How operations reach their definitions. `dispatch.py` fills it, so that this module needs none of them.
HOOKS: dict[str, Callable[..., Any]] = {}

_METHODS = (
    "all any argmax argmin argsort clip cumprod cumsum diagonal dot max mean min nonzero prod ravel repeat "
    "round searchsorted squeeze std sum swapaxes take trace var"
)
_TORCH_KEYWORDS = {"dim", "keepdim", "dims"}


class ForeignAttribute(AttributeError):
    """An attribute that NumPy's arrays lack and another library's have. It means native code, if uncaught."""

    library = ""


class Tracer:
    """A traced scalar, and the base of `ArrayTracer`."""

    __slots__ = ("active", "node", "recording", "value")
    __array_priority__ = __pandas_priority__ = 10_000
    __iter__: Any = None

    def __init__(self, recording: Recording, node: Node, value: Any, active: bool) -> None:
        self.recording = recording
        self.node = node
        self.value = value
        #: Whether it carries a derivative. If not, it may be handed over plain, under a guard.
        self.active = active

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # Makes `isinstance` answer as it would in a plain call, so that the function takes the same branch.
        return type(self.value)

    @property
    def shape(self) -> Shape:
        return self.node.shape

    @property
    def dtype(self) -> DType:
        return self.node.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    # Leaving the recording

    def plain(self, what: str) -> Any:
        """The value, guarded by equality. `what` says what needs it, should it carry a derivative."""
        recording = self.recording
        site = recording.site()
        if self.active:
            recording.refuse(f"{what}, so its derivative would be lost")
        recording.pin(self.node, self.value)
        if type(self.value) is not np.ndarray:
            return self.value
        lent = self.value.copy("K")
        recording.lent.append((lent, self.value, site))
        return lent

    def __bool__(self) -> bool:
        answer = bool(self.value)
        truth: Any = self if self.dtype == bool else np.not_equal(self, 0)
        truth.plain("")
        return answer

    def __int__(self) -> int:
        answer = int(self.value)
        whole: Any = np.trunc(self) if self.dtype.kind == "f" else self
        whole.plain("")
        return answer

    def __index__(self) -> int:
        operator.index(self.value)
        return int(self)

    def __trunc__(self) -> int:
        return int(self)

    def __floor__(self) -> int:
        return int(np.floor(self))

    def __ceil__(self) -> int:
        return int(np.ceil(self))

    def __round__(self, digits: int | None = None) -> Any:
        return int(np.rint(self)) if digits is None else np.round(self, digits)

    def __float__(self) -> float:
        return float(
            self.plain("needs a traced value as a plain float (float(), math, or a store in an array)")
        )

    def __complex__(self) -> complex:
        return complex(self.plain("converts a traced value to a complex number"))

    def __hash__(self) -> int:
        return hash(self.plain("uses a traced value as the key of a dict, a set or a cache"))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        plain = self.plain(
            "converts a traced value to a plain array (np.array, np.asarray, or compiled code)"
        )
        return np.asarray(plain, dtype)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.plain("pickles a traced value").__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return f"traced({self.value!r})"

    def __str__(self) -> str:
        return str(self.value)

    def __format__(self, spec: str) -> str:
        return format(self.value, spec)

    # NumPy's dispatch

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return HOOKS["ufunc"](self.recording, ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        return HOOKS["function"](self.recording, function, args, options)

    def __getitem__(self, key: Any) -> Any:
        return HOOKS["getitem"](self, key)

    # Other libraries' dispatch

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), options: Any = None) -> None:
        HOOKS["recording"]((args, options)).found_native("torch")

    def __jax_array__(self) -> NoReturn:
        self.recording.found_native("jax")

    def __dlpack_device__(self) -> NoReturn:
        self.__dlpack__()

    def __dlpack__(self, *args: Any, **options: Any) -> NoReturn:
        for frame in self.recording.frames():
            if (package := frame.f_globals.get("__name__", "").partition(".")[0]) in ("torch", "jax"):
                self.recording.found_native(package)
        self.recording.refuse("exports a traced value through DLPack, so its derivative would be lost")

    # Methods

    def __getattr__(self, name: str) -> Any:
        """Reached for what has no definition below."""
        if name.startswith("_") or name in Tracer.__slots__:
            raise AttributeError(name)
        if not hasattr(self.value, name):
            error = ForeignAttribute(f"'{type(self.value).__name__}' object has no attribute {name!r}")
            if hasattr(getattr(sys.modules.get("torch"), "Tensor", None), name):
                error.library = "torch"
            elif name in ("at", "block_until_ready") and "jax" in sys.modules:
                error.library = "jax"
            raise error
        what = f"uses the attribute {name} of a traced value, which is not supported"
        if name in ("itemsize", "nbytes", "strides", "flags", "device"):
            return getattr(self.value, name)
        if callable(getattr(self.value, name)):
            return lambda *args, **options: getattr(self.plain(what), name)(*args, **options)
        return getattr(self.plain(what), name)

    def reshape(self, *shape: Any, **options: Any) -> Any:
        return np.reshape(self, shape[0] if len(shape) == 1 else shape or options.pop("shape"), **options)

    def transpose(self, *axes: Any) -> Any:
        return np.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self, order: Any = "C") -> Any:
        return np.ravel(self, order).copy()

    def astype(
        self, dtype: Any, order: Any = "K", casting: Any = None, subok: Any = None, copy: bool = True
    ) -> Any:
        return HOOKS["function"](self.recording, astype, (self, dtype, copy), {})

    def copy(self, order: Any = "C") -> Any:
        return np.copy(self, order) if self.shape else self

    def __copy__(self) -> Any:
        return self.copy("K")

    def __deepcopy__(self, memo: Any) -> Any:
        return self.copy("K")

    def conj(self) -> Any:
        return self

    conjugate = conj
    real = property(conj)
    imag = property(np.zeros_like)
    T = property(np.transpose)
    mT = property(np.matrix_transpose)

    def __pos__(self) -> Any:
        return self.copy("K")

    def __divmod__(self, other: Any) -> Any:
        return np.divmod(self, other)

    def __rdivmod__(self, other: Any) -> Any:
        return np.divmod(other, self)


class ArrayTracer(Tracer):
    __slots__ = ()
    __hash__: Any = None

    def __len__(self) -> int:
        return len(self.value)

    def __iter__(self) -> Iterator[Any]:
        return (self[k] for k in range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self == value))

    def __setitem__(self, key: Any, value: Any) -> None:
        self.recording.refuse(
            "assigns to a traced array, which is not supported",
            "Build a new array instead, with np.where, np.concatenate or np.stack.",
        )


def astype(x: Any, dtype: Any, copy: bool) -> Any:
    """Stands for the method in the table of functions."""
    return x.astype(dtype, copy=copy)


def _method(name: str) -> Callable[..., Any]:
    function = getattr(np, name)

    def method(self: Tracer, *args: Any, **options: Any) -> Any:
        if not _TORCH_KEYWORDS.isdisjoint(options) and "torch" in sys.modules:
            self.recording.found_native("torch")
        return HOOKS["function"](self.recording, function, (self, *args), options)

    return method


def _define_operators(name: str, ufunc: np.ufunc, *, arithmetic: bool = False) -> None:
    # The value comes from the operator, not the ufunc: they differ on Python floats and in `x ** 2`.
    compute = getattr(operator, f"__{name}__")

    def forward(self: Tracer, *other: Any) -> Any:
        return HOOKS["operator"](self.recording, ufunc, compute, (self, *other))

    def reflected(self: Tracer, other: Any) -> Any:
        return HOOKS["operator"](self.recording, ufunc, compute, (other, self))

    def in_place(self: Tracer, other: Any) -> Any:
        return self.__array_ufunc__(ufunc, "__call__", self, other, out=(self,))

    setattr(Tracer, f"__{name}__", forward)
    if arithmetic:
        setattr(Tracer, f"__r{name}__", reflected)
        setattr(ArrayTracer, f"__i{name}__", in_place)


for _name in _METHODS.split():
    setattr(Tracer, _name, _method(_name))
for _name, _ufunc in {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "pow": "power",
    "matmul": "matmul",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "lshift": "left_shift",
    "rshift": "right_shift",
}.items():
    _define_operators(_name, getattr(np, _ufunc), arithmetic=True)
for _name, _ufunc in {
    "neg": "negative",
    "abs": "absolute",
    "invert": "invert",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
    "eq": "equal",
    "ne": "not_equal",
}.items():
    _define_operators(_name, getattr(np, _ufunc))
