"""Real numbers in a complex dtype, which is how SciPy and NumPy 2.5 return real eigenvalues.

A `ComplexTracer` looks complex to the function, and wraps a tracer for the real part. The operations listed
here are recorded on the real parts. All others are refused, since complex arithmetic may differ there.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, NoReturn

from ..._util.libraries import np
from ...ir.core import DType, Shape
from ...trace.dispatch import WITH_COMPLEX, call_function, call_ufunc
from ...trace.methods import astype
from ...trace.recording import Recording, Unsupported
from ...trace.tracer import HANDLERS, ArrayTracer, Tracer, lend
from ...trace.values import TRACERS, is_traced, tracers_in, values_of

#: These move, choose or test entries, or give a real result.
_WITHOUT_ARITHMETIC = """absolute all allclose amax amin any append argmax argmin argsort argwhere array
array_equal array_split asanyarray asarray ascontiguousarray astype atleast_1d atleast_2d block broadcast_to
column_stack common_type concatenate conjugate copy count_nonzero delete diag diagonal empty_like equal
expand_dims flatnonzero flip fliplr flipud greater greater_equal hstack imag insert isclose iscomplex
iscomplexobj isfinite isinf isnan isreal isrealobj less less_equal linalg.norm matrix_transpose max maximum
min minimum moveaxis nanargmax nanargmin nanmax nanmin ndim negative nonzero not_equal ones_like partition
positive ravel real real_if_close repeat reshape result_type roll shape size sort split squeeze stack std
swapaxes take take_along_axis tile transpose tril triu unique var vstack where zeros_like"""
#: Wherever one of these is finite in real arithmetic, complex arithmetic gives the same result.
_ARITHMETIC = """add add.outer add.reduce arccos arccosh arcsin arcsinh arctan arctanh around average cos cosh
cumprod cumsum diff divide dot einsum exp exp2 expm1 inner kron linalg.det linalg.inv linalg.matrix_power
linalg.multi_dot linalg.solve log log10 log1p log2 matmul mean median multiply multiply.outer multiply.reduce
nanmean nanprod nansum outer poly polyval power prod ptp reciprocal round sign sin sinh sqrt square subtract
subtract.outer sum tan tanh tensordot trace vander vdot"""


def _functions(names: str) -> set[object]:
    return {operator.attrgetter(name)(np) for name in names.split()}


_GUARDED = _functions(_ARITHMETIC)
_FOLLOWED = _GUARDED | _functions(_WITHOUT_ARITHMETIC) | {astype, float, np.float64, operator.setitem}


class ComplexTracer(Tracer):
    """A traced complex scalar whose imaginary part is zero, and the base of `ComplexArrayTracer`."""

    __slots__ = ("_real",)

    def __init__(self, real: Any) -> None:
        self.recording, self._real = real.recording, real
        WITH_COMPLEX.add(real.recording)

    @property
    def node(self) -> NoReturn:  # type: ignore[override]
        """Refuse, so that no code that is unaware of this class can take it for a real number."""
        raise Unsupported("complex numbers")

    @property
    def value(self) -> Any:
        value = np.asarray(self._real.value).astype(self.dtype)
        return value if self.shape else value[()]

    @property
    def active(self) -> bool:  # type: ignore[override]
        return bool(self._real.active)

    @property
    def shape(self) -> Shape:
        return tuple(self._real.shape)

    @property
    def dtype(self) -> DType:
        return np.result_type(self._real.dtype, np.complex64)

    @property
    def real(self) -> Any:
        return self._real[...] if self.shape else self._real

    @property
    def imag(self) -> Any:
        # It is read-only, since a write would not reach this array.
        return np.broadcast_to(self._real.dtype.type(0), self.shape)[()]

    def conj(self) -> Any:
        return np.conjugate(self)

    conjugate = conj

    def plain(self, what: str) -> Any:
        self._real.plain(what)
        return lend(self.recording, self.value, self.recording.site()) if self.shape else self.value

    def is_leftover(self) -> bool:
        return bool(self._real.is_leftover())

    def __getitem__(self, key: Any) -> Any:
        return as_complex(self._real[key])


class ComplexArrayTracer(ComplexTracer):
    """A traced complex array whose imaginary part is zero. It shares its memory with its real part."""

    __slots__ = ()
    __hash__: Any = None
    elastic = None  # which the methods that it takes from `ArrayTracer` ask for

    def __setitem__(self, key: Any, value: Any) -> None:
        self._real[key] = _real_parts(value, [])


for _name in ["len", "iter", "contains", "iadd", "isub", "imul", "itruediv", "ipow", "imatmul"]:
    setattr(ComplexArrayTracer, f"__{_name}__", getattr(ArrayTracer, f"__{_name}__"))
for _name in ["fill", "sort", "partition"]:
    setattr(ComplexArrayTracer, _name, getattr(ArrayTracer, _name))
TRACERS.update([ComplexTracer, ComplexArrayTracer])  # type: ignore[list-item]


def as_complex(real: Any) -> ComplexTracer:
    return ComplexArrayTracer(real) if real.shape else ComplexTracer(real)


def in_dtype_of(expected: Any, real: Any) -> Any:
    """Give a real result the complex dtype, if the library's own result has it."""
    return as_complex(real) if np.iscomplexobj(expected) else real


def _real_parts(value: Any, replaced: list[object]) -> Any:
    """Replace each complex operand that has no imaginary part, and append it to `replaced`."""
    if type(value) in (list, tuple):
        return type(value)(_real_parts(item, replaced) for item in value)
    if type(value) is dict:
        return {name: _real_parts(item, replaced) for name, item in value.items()}
    plain = type(value) in (np.ndarray, np.complex128, np.complex64) and value.dtype.kind == "c"
    if isinstance(value, ComplexTracer) or (plain and not value.imag.any()):
        replaced.append(value)
        return value.real
    return value


def follow(recording: Recording, function: Callable[..., Any], args: Any, options: dict[str, Any]) -> Any:
    """Record a call on the real parts of its operands, or return `NotImplemented` if that does not apply.

    The eigenvalues of a constant matrix are a plain complex array, so those count as operands too.
    """
    tracers = tracers_in((args, options))
    if function not in _FOLLOWED or not any(t.active or isinstance(t, ComplexTracer) for t in tracers):
        return NotImplemented
    replaced: list[object] = []
    real_args, real_options = _real_parts((args, options), replaced)
    if not replaced:
        return NotImplemented
    if function is operator.setitem:
        return function(*real_args)
    expected = function(*values_of(args), **values_of(options))
    record = (
        functools.partial(call_ufunc, recording, function, "__call__")
        if isinstance(function, np.ufunc)
        else functools.partial(call_function, recording, function)
    )
    with np.errstate(all="ignore"):
        found = record(real_args, real_options)
    if not is_traced(found):
        return expected
    if function in _GUARDED and not np.all(np.isfinite(found)):  # a guard, so later calls check it too
        raise Unsupported("complex numbers and a result that is not real and finite")
    if np.iscomplexobj(expected):
        return as_complex(found)
    # Where NumPy converts to a real dtype it copies, and the same call on the real part need not.
    return found if function in (np.real, np.real_if_close) else found.copy("K")


HANDLERS["complex"] = follow
