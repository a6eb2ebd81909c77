"""The filters and convolutions of `scipy.signal`. The rest of it is Python, which is followed."""

from __future__ import annotations

import math
from typing import Any

from ..._util.libraries import np, tolerant
from ...ir.pairs.packed import Packed
from ...ir.primitives.recurrence import lagged_sum, recurrence
from ...trace.dispatch import implements
from ...trace.recording import Undefined, Unsupported
from ...trace.values import apply, lift_all, static, values_of
from .kernels import Array
from .padding import Mode, correlated, padded

signal = tolerant("scipy.signal")

_MOST_DIRECT = 50_000  # products, up to which a convolution needs no Fourier transform
_BOUNDARIES: dict[str, Mode] = {"fill": "constant", "pad": "constant", "wrap": "wrap", "circular": "wrap"}
_BOUNDARIES |= {"symm": "symmetric", "symmetric": "symmetric"}

Packed(recurrence)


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


@implements(signal.sosfilt)
def sosfilt(sos: Array, x: Array, axis: int = -1, zi: Array | None = None) -> Array | tuple[Array, Array]:
    sos, x, *state = lift_all(sos, x, *[] if zi is None else [zi])
    sos, finals = np.atleast_2d(sos), []
    bool(np.all(sos[:, 3] == 1))  # guards that SciPy does not raise
    for k, section in enumerate(sos):
        x = lfilter(
            section[:3], np.append(np.ones(1, sos.dtype), section[4:]), x, axis, *[own[k] for own in state]
        )
        if state:
            x, final = x
            finals.append(final)
    return (x, np.stack(finals)) if state else x


@implements(signal.upfirdn)
def upfirdn(
    h: Array, x: Array, up: int = 1, down: int = 1, axis: int = -1, mode: str = "constant", cval: float = 0
) -> Array:
    """Only the products with the samples themselves are formed, and only for the results that are kept."""
    if mode != "constant":
        raise Unsupported(f"mode={mode!r}")
    (h, x), up, down = lift_all(h, x, cval)[:2], int(up), int(down)
    x, taps = np.moveaxis(x, axis, -1), math.ceil(len(h) / up)
    starts, phases = np.divmod(np.arange(0, (x.shape[-1] - 1) * up + len(h), down), up)
    samples = padded(x, [*[(0, 0)] * (x.ndim - 1), (taps - 1, taps)], "constant", cval)
    weights = _padded(h, taps * up)[phases + up * np.arange(taps)[:, None]]
    return np.moveaxis(np.sum(samples[..., starts + np.arange(taps)[::-1, None]] * weights, -2), -1, axis)


def _convolved(
    a: Array, b: Array, mode: str, boundary: Mode = "constant", fill: object = 0, lead: int = 0
) -> Array:
    """With `lead=1`, a window of even length lies one entry further on in the mode `"same"`."""
    if a.ndim != b.ndim or not (a.ndim and a.size and b.size):
        raise Undefined
    if mode != "same" and boundary == "constant" and type(fill) is int and not fill and b.size > a.size:
        a, b = b, a
    if mode == "valid" and b.size > a.size:
        a, b = b, a
    after = [{"full": k - 1, "same": (k - 1 + lead) // 2, "valid": 0}[mode] for k in b.shape]
    widths = [(0 if mode == "valid" else k - 1 - n * (mode == "same"), n) for k, n in zip(b.shape, after)]
    return correlated(padded(a.astype(np.result_type(a.dtype, b.dtype)), widths, boundary, fill), np.flip(b))


def _prefers_transforms(a: Array, b: Array, mode: str, method: str) -> bool:
    if a.size * b.size <= _MOST_DIRECT or method == "direct":
        return False
    return method == "fft" or bool(signal.choose_conv_method(*values_of((a, b)), mode) == "fft")


@implements(signal.convolve)
def convolve(in1: Array, in2: Array, mode: str = "full", method: str = "auto") -> Array:
    in1, in2 = lift_all(in1, in2)
    if _prefers_transforms(in1, in2, mode, method):
        raise Undefined
    return _convolved(in1, in2, mode)


@implements(signal.fftconvolve)
def fftconvolve(in1: Array, in2: Array, mode: str = "full") -> Array:
    return convolve(in1, in2, mode, "fft")


@implements(signal.correlate)
def correlate(in1: Array, in2: Array, mode: str = "full", method: str = "auto") -> Array:
    in1, in2 = lift_all(in1, in2)
    return convolve(in1, np.flip(in2).conj(), mode, method)


@implements(signal.convolve2d)
def convolve2d(
    in1: Array, in2: Array, mode: str = "full", boundary: str = "fill", fillvalue: object = 0
) -> Array:
    in1, in2 = lift_all(in1, in2, fillvalue)[:2]
    return _convolved(in1, in2, mode, _BOUNDARIES[boundary], fillvalue)


@implements(signal.correlate2d)
def correlate2d(
    in1: Array, in2: Array, mode: str = "full", boundary: str = "fill", fillvalue: object = 0
) -> Array:
    in1, in2 = lift_all(in1, in2, fillvalue)[:2]
    return _convolved(in1, np.flip(in2).conj(), mode, _BOUNDARIES[boundary], fillvalue, lead=1)
