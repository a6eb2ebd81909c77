"""`outer`, `accumulate` and `reduceat`, and `reduce` where it is not a primitive."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ..._util.libraries import np
from ...ir.primitives.structure import scatter_add
from ...trace.dispatch import implements
from ...trace.values import apply, lift_all, static
from . import log_sums
from .elementwise import as_float
from .reductions import count
from .steps import frozen

_BINARY = """add subtract multiply divide floor_divide remainder fmod power float_power maximum minimum fmax
fmin hypot arctan2 logaddexp logaddexp2 copysign heaviside less less_equal greater greater_equal equal
not_equal logical_and logical_or logical_xor"""
_ASSOCIATIVE = "maximum minimum fmax fmin hypot logaddexp logaddexp2 logical_and logical_or"


def _define_outer(ufunc: Any) -> None:
    @implements(ufunc.outer)
    def outer(a: Any, b: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
        a, b = lift_all(a, b)
        options = {} if dtype is None else {"dtype": dtype, "casting": casting}
        return ufunc(a.reshape(a.shape + (1,) * b.ndim), b, **options)


def _define_accumulate(ufunc: Any, along_first: Callable[[Any], Any]) -> None:
    @implements(ufunc.accumulate)
    def accumulate(a: Any, axis: Any = 0, dtype: Any = None) -> Any:
        a = np.moveaxis(a if dtype is None else a.astype(dtype), axis or 0, 0)
        return np.moveaxis(along_first(a), 0, axis or 0)


def _by_doubling(ufunc: Any) -> Callable[[Any], Any]:
    """An accumulation in log(n) array steps."""

    def along_first(a: Any) -> Any:
        for window in (2**k for k in range(max(len(a) - 1, 0).bit_length())):
            a = np.concatenate([a[:window], ufunc(a[:-window], a[window:])])
        return a

    return along_first


for _name in _BINARY.split():
    _define_outer(getattr(np, _name))
for _name in _ASSOCIATIVE.split():
    _define_accumulate(getattr(np, _name), _by_doubling(getattr(np, _name)))
_define_accumulate(np.add, lambda a: np.cumsum(a, 0))
_define_accumulate(np.multiply, lambda a: np.cumprod(a, 0))
_define_accumulate(np.subtract, lambda a: np.cumsum(np.concatenate([a[:1], -a[1:]]), 0))


@implements(np.logaddexp.reduce)
def log_sum_exp(a: Any, axis: Any = 0, *, keepdims: bool = False) -> Any:
    found = log_sums.log_sum_exp(as_float(a), axis)[0]
    return found if keepdims or not a.ndim else np.squeeze(found, axis)


@implements(np.logaddexp2.reduce)
def log_sum_exp2(a: Any, axis: Any = 0, *, keepdims: bool = False) -> Any:
    return log_sum_exp(a * math.log(2), axis, keepdims=keepdims) / math.log(2)


@implements(np.hypot.reduce)
def hypot_reduce(a: Any, axis: Any = 0, *, keepdims: bool = False) -> Any:
    a = as_float(a)
    scale = frozen(np.max(abs(a), axis, keepdims=True, initial=0))  # the squares may overflow
    scale = np.where(np.isfinite(scale) & (scale > 0), scale, 1)
    if not count(a, axis):
        return np.sum(a, axis, keepdims=keepdims)
    length = np.linalg.vector_norm(a / scale, axis=axis, keepdims=keepdims)
    return length * scale.reshape(length.shape)


def _define_reduceat(ufunc: Any) -> None:
    @implements(ufunc.reduceat)
    def reduceat(a: Any, indices: Any, axis: int = 0, dtype: Any = None) -> Any:
        a, starts = np.moveaxis(lift_all(a, indices)[0], axis, 0), np.asarray(static(indices), np.int64)
        a = a if dtype is None else a.astype(dtype, copy=False)
        lengths = np.maximum(np.diff(starts, append=len(a)), 1)
        if not starts.size:
            found = a[:0]
        elif ufunc is np.add and a.dtype.kind in "fc":
            groups = np.repeat(np.arange(starts.size), lengths)
            rows = np.arange(groups.size) + (starts + lengths - np.cumsum(lengths))[groups]
            found = apply(lambda x, to: scatter_add(x, to, starts.size), a[rows], groups)
        else:
            found = np.stack([ufunc.reduce(a[start : start + n]) for start, n in zip(starts, lengths)])
        return np.moveaxis(found, 0, axis)


for _name in ["add", "multiply", "maximum", "minimum", "logaddexp"]:
    _define_reduceat(getattr(np, _name))
