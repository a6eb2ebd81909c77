"""Filters and convolutions of `scipy.signal`."""

from __future__ import annotations

from typing import Any

from ..._util.libraries import np, tolerant
from ...ir.primitives.recurrence import lagged_sum, recurrence
from ...trace.dispatch import implements
from ...trace.recording import Unsupported
from ...trace.values import apply, lift_all, static

signal = tolerant("scipy.signal")


def _padded(x: Any, length: int) -> Any:
    return np.concatenate([x, np.zeros((length - len(x), *x.shape[1:]), x.dtype)])


@implements(signal.lfilter)
def lfilter(b: Any, a: Any, x: Any, axis: Any = -1, zi: Any = None) -> Any:
    given, axis = lift_all(b, a, x, *[] if zi is None else [zi]), static(axis)
    dtype = np.result_type(*[part.dtype for part in given], np.float32)
    b, a, x, *state = (np.atleast_1d(part).astype(dtype, copy=False) for part in given)
    bool(a[0] != 0)  # guards that SciPy does not raise
    b, a, x = b / a[0], a / a[0], np.moveaxis(x, axis, 0)
    n = len(x)
    longer = n + max(len(a), len(b)) - 1 if state else n
    driven = apply(lagged_sum, b, _padded(x, longer))
    if state:
        driven = driven + _padded(np.moveaxis(state[0], axis, 0), longer)
    y = apply(recurrence, a, driven[:n]) if len(a) > 1 else driven[:n]
    if not state:
        return np.moveaxis(y, 0, axis)
    final = (driven - apply(lagged_sum, a, _padded(y, longer)))[n:]
    return np.moveaxis(y, 0, axis), np.moveaxis(final, 0, axis)


@implements(signal.convolve)
def convolve(in1: Any, in2: Any, mode: Any = "full", method: str = "auto") -> Any:
    in1, in2 = lift_all(in1, in2)
    if in1.ndim != 1:
        raise Unsupported("arrays that are not vectors")
    if mode != "same":
        return np.convolve(in1, in2, mode)
    start = (len(in2) - 1) // 2  # NumPy's "same" takes the length of the longer, and SciPy's of the first
    return np.convolve(in1, in2)[start : start + len(in1)]


@implements(signal.fftconvolve)
def fftconvolve(in1: Any, in2: Any, mode: Any = "full") -> Any:
    return convolve(in1, in2, mode)


@implements(signal.correlate)
def correlate(in1: Any, in2: Any, mode: Any = "full", method: str = "auto") -> Any:
    in1, in2 = lift_all(in1, in2)
    return convolve(in1, np.flip(in2), mode)
