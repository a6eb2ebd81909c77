"""The methods and operators of NumPy's arrays, which are set on the tracers' classes."""

from __future__ import annotations

import copy
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import numpy as np

from .._util.libraries import tolerant
from ..ir.core import DType, Node, real_dtype
from ..ir.pairs.arithmetic import from_packed, to_packed
from ..ir.primitives import elementwise as e
from ..ir.primitives.structure import reshape
from ..trees import foreign
from .dispatch import ELEMENTWISE, call_function, call_operator, call_ufunc
from .instrument import HOOKS
from .objects import as_objects
from .python_numbers import require_one_answer
from .shadows import real_array
from .shortcut import shortcut
from .tracer import HANDLERS, ArrayTracer, Tracer
from .values import apply, is_traced, lift

_METHODS = (
    "all any argmax argmin argsort clip cumprod cumsum diagonal dot max mean min nonzero prod ravel repeat "
    "round searchsorted squeeze std sum swapaxes take trace var argpartition"
)
_OF_INTEGERS = {"invert", "lshift", "rshift"}
_TORCH_KEYWORDS = {"dim", "keepdim", "dims"}


def _extends(kind: type) -> Callable[[type], None]:
    def extend(members: type) -> None:
        for name, member in vars(members).items():
            if callable(member) or isinstance(member, property):
                setattr(kind, name, member)

    return extend


def _part_of_complex(part: e.Elementwise) -> property:
    def get(self: Tracer) -> object:
        if self.dtype.kind == "c":
            return apply(part, self, value=getattr(self.value, part.name))
        if part is e.real:
            return self
        zeros: object = np.zeros_like(self)
        if type(zeros) is ArrayTracer:
            zeros.value.flags.writeable = False  # as NumPy has it
        return zeros

    def assign(self: Tracer, value: object) -> None:
        setattr(copy.copy(self.value), part.name, 0)  # NumPy's own exceptions
        cast(ArrayTracer, get(self))[...] = value

    return property(get, assign)


def _as_other_kind(x: Tracer, dtype: DType) -> Tracer:
    """View complex numbers as twice as many real ones, or the other way round."""
    value = x.value.view(dtype)

    def build(node: Node) -> Node:
        if dtype.kind == "c":
            return from_packed(reshape(node, (*value.shape, 2)))
        return reshape(to_packed(node), value.shape)

    return cast(Tracer, apply(build, x, value=value))


@_extends(Tracer)
class _OnAll:
    def item(self: Any, *index: Any) -> Any:
        self.value.item(*index)
        entry = (
            self.ravel()[index[0] if index else 0]
            if len(index) < 2 and tuple not in map(type, index)
            else self[index[0] if len(index) == 1 else index]
        )
        if self.dtype.kind not in "fc":
            if self.dtype.kind == "b":
                return HANDLERS["flag"](entry)
            return HOOKS.call(int, entry)() if self.recording.open else entry.plain("").item()
        return call_function(self.recording, float if self.dtype.kind == "f" else complex, (entry,), {})

    def tolist(self: Any) -> Any:
        return [self[k].tolist() for k in range(self.shape[0])] if self.shape else self.item()

    def compress(self: Any, condition: Any, *args: Any, **options: Any) -> Any:
        return np.compress(condition, self, *args, **options)

    def choose(self: Any, *choices: Any, **options: Any) -> Any:
        # Unlike the function, the method also takes the choices one by one.
        return np.choose(self, choices[0] if len(choices) == 1 else choices, **options)

    def view(self: Any, *args: Any, **options: Any) -> Any:
        kinds = [kind for kind in (*args, *options.values()) if kind is not None and kind is not np.ndarray]
        subclasses = [kind for kind in kinds if isinstance(kind, type) and issubclass(kind, np.ndarray)]
        if all(kind in subclasses or kind == self.dtype for kind in kinds):
            if subclasses and type(self) is ArrayTracer:
                return real_array(self).view(subclasses[0])
            return self[...] if type(self) is ArrayTracer else self
        dtypes = {self.dtype, *[np.dtype(kind) for kind in kinds if kind not in subclasses]}
        if len(dtypes) == 2 and len(set(map(real_dtype, dtypes))) == 1 and self.ndim:
            return _as_other_kind(self, (dtypes - {self.dtype}).pop()).view(*subclasses)
        return self.plain("views the bytes of a traced array as another type").view(*args, **options)

    def is_integer(self: Any) -> bool:
        return bool(np.trunc(self) - self == 0)

    def reshape(self: Any, *shape: Any, **options: Any) -> Any:
        return np.reshape(self, shape[0] if len(shape) == 1 else shape or options.pop("shape"), **options)

    def transpose(self: Any, *axes: Any) -> Any:
        return np.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self: Any, order: Any = "C") -> Any:
        return np.ravel(self, order).copy()

    def astype(
        self: Any, dtype: Any, order: Any = "K", casting: Any = "unsafe", subok: Any = True, copy: bool = True
    ) -> Any:
        if np.dtype(dtype).kind == "O":
            return as_objects(self) if type(self) is ArrayTracer else self.item()
        return call_function(self.recording, astype, (self, dtype, order, casting, copy), {})

    def copy(self: Any, order: Any = "C") -> Any:
        return np.copy(self, order) if self.shape else self

    def __copy__(self: Any) -> Any:
        return self.copy("K")

    def __deepcopy__(self: Any, memo: Any) -> Any:
        return self.copy("K")

    def conj(self: Any) -> Any:
        if self.dtype.kind != "c":
            return self
        return apply(e.conjugate, self, value=self.value.conjugate())

    conjugate = conj
    real, imag = _part_of_complex(e.real), _part_of_complex(e.imag)
    T = property(lambda self: np.transpose(self))
    mT = property(lambda self: np.matrix_transpose(self))

    def __pos__(self: Any) -> Any:
        return self.copy("K")

    def __divmod__(self: Any, other: Any) -> Any:
        if type(self.value) is int:
            return self // other, self % other
        return np.divmod(self, other)

    def __rdivmod__(self: Any, other: Any) -> Any:
        return np.divmod(other, self)


@_extends(ArrayTracer)
class _OnArrays:
    @property
    def flat(self: Any) -> _Flat:
        return _Flat(self)

    @flat.setter
    def flat(self: Any, values: Any) -> None:
        self.flat[:] = values

    def fill(self: Any, value: Any) -> None:
        self[...] = value

    def put(self: Any, indices: Any, values: Any, mode: Any = "raise") -> None:
        call_function(self.recording, np.put, (self, indices, values, mode), {})

    def sort(self: Any, *args: Any, **options: Any) -> None:
        self[...] = np.sort(self, *args, **options)

    def partition(self: Any, *args: Any, **options: Any) -> None:
        self[...] = np.partition(self, *args, **options)


class _Flat:
    def __init__(self, array: Any) -> None:
        self.array, self.index = array, 0

    @property
    def coords(self) -> tuple[int, ...]:
        return tuple(map(int, np.unravel_index(self.index % len(self), self.array.shape))) if self else ()

    def __next__(self) -> Any:
        if self.index == len(self):
            raise StopIteration
        entry, self.index = self.array[self.coords], self.index + 1
        return entry

    def __len__(self) -> int:
        return int(self.array.size)

    def __iter__(self) -> Iterator[Any]:
        while self.index < len(self):
            yield next(self)

    def __getitem__(self, key: Any) -> Any:
        return self.array.ravel()[key].copy()

    def __setitem__(self, key: Any, values: Any) -> None:
        places = np.arange(self.array.size)[key]
        values = lift(self.array.recording, values).ravel()
        if not values.size:
            return
        repeated = values[np.arange(places.size).reshape(places.shape) % values.size]
        self.array[np.unravel_index(places, self.array.shape)] = repeated


def astype(x: Any, dtype: Any, order: Any, casting: Any, copy: bool) -> Any:
    """Stands for the method in the table of functions."""
    return x.astype(dtype, order, casting, copy=copy)


def _method(name: str) -> Callable[..., Any]:
    function = getattr(tolerant("numpy"), name)

    def method(self: Any, *args: Any, **options: Any) -> Any:
        if not _TORCH_KEYWORDS.isdisjoint(options) and "torch" in sys.modules:
            self.recording.found_native("torch")
        return call_function(self.recording, function, (self, *args), options)

    return method


#: With these on its other side, an operator is NumPy's own.
OPERANDS = {Tracer, ArrayTracer, float, int, bool, complex, np.float64, np.ndarray, list, tuple}
#: The ufunc of each operator, by the name of its method.
UFUNCS: dict[str, np.ufunc] = {}


def _is_foreign(other: object) -> bool:
    is_plain = isinstance(other, np.generic | complex | str | range | None)
    return not (is_plain or is_traced(other) or foreign.library_of(other))


def repeats(name: str, own: object, other: object) -> bool:
    """Tell whether an operator is `*` between a scalar and a sequence, which Python takes for repetition."""
    return name == "mul" and not isinstance(own, np.ndarray) and isinstance(other, Sequence)


#: The IR has no primitives for these comparisons, but only for their mirror images.
_MIRRORED = {"gt": (ELEMENTWISE[np.less], operator.lt), "ge": (ELEMENTWISE[np.less_equal], operator.le)}


def _on_python_integer(name: str, own: Tracer, others: tuple[object, ...]) -> object:
    """Apply an operator in which Python's integers and flags differ from NumPy's, or else return `None`."""
    require_one_answer(own.recording, own, lambda kind: kind in (int, bool))
    if type(own.value) not in (int, bool):
        return None
    return -1 - own if name == "invert" else getattr(operator, name)(own.plain(""), *others)  # type: ignore[operator]


def _define_operators(name: str, ufunc: np.ufunc, *, arithmetic: bool = False) -> None:
    # The value comes from the operator, not the ufunc: they differ on Python floats and in `x ** 2`.
    compute = getattr(operator, f"__{name}__")

    prim = ELEMENTWISE.get(ufunc)

    mirrored = _MIRRORED.get(name)

    def forward(self: Any, *other: Any) -> Any:
        if mirrored:
            found = shortcut(self, *mirrored, (*other, self))
        else:
            found = shortcut(self, prim, compute, (self, *other))
        if found is not None:
            return found
        if other and repeats(name, self, other[0]):
            return NotImplemented
        if name in _OF_INTEGERS and (found := _on_python_integer(name, self, other)) is not None:
            return found
        if other and type(other[0]) not in OPERANDS and _is_foreign(other[0]):
            return HANDLERS["operator"](self.recording, name, self, other[0])
        return call_operator(self.recording, ufunc, compute, (self, *other))

    def reflected(self: Any, other: Any) -> Any:
        if (found := shortcut(self, prim, compute, (other, self))) is not None:
            return found
        if repeats(name, self, other):
            return NotImplemented
        if name in _OF_INTEGERS and type(other) is int and type(self.value) is int:
            return compute(other, self.plain(""))
        if type(other) not in OPERANDS and _is_foreign(other):
            return HANDLERS["operator"](self.recording, f"r{name}", self, other)
        return call_operator(self.recording, ufunc, compute, (other, self))

    def in_place(self: Any, other: Any) -> Any:
        if type(other) not in OPERANDS and _is_foreign(other):
            return HANDLERS["operator"](self.recording, f"i{name}", self, other)
        return call_ufunc(self.recording, ufunc, "__call__", (self, other), {"out": (self,)})

    UFUNCS[name] = ufunc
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
