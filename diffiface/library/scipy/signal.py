"""This module defines the filters and convolutions of `scipy.signal`. The rest is Python, and is followed."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import cast

from ..._util.libraries import np, tolerant
from ...ir.pairs.packed import Packed
from ...ir.primitives.recurrence import recurrence
from ...trace.dispatch import implements
from ...trace.recording import Undefined, Unsupported
from ...trace.values import apply, lift_all, static, values_of
from .kernels import Array
from .padding import Mode, correlated, neighbours, padded

signal = tolerant("scipy.signal")

_MOST_DIRECT = 50_000  # products, up to which a convolution needs no Fourier transform
_BOUNDARIES: dict[str, Mode] = {"fill": "constant", "pad": "constant", "wrap": "wrap", "circular": "wrap"}
_BOUNDARIES |= {"symm": "symmetric", "symmetric": "symmetric"}

Packed(recurrence)


def _padded(x: Array, length: int) -> Array:
    return padded(x, [(0, length - len(x))], "constant")


def _lagged_sum(weights: Array, x: Array, length: int) -> Array:
    """Return the first entries of the convolution along the first axis."""
    x = padded(x, [(len(weights) - 1, length - len(x))], "constant")
    return correlated(x, weights[::-1].reshape(-1, *[1] * (x.ndim - 1)))


@implements(signal.lfilter)
def lfilter(
    b: Array, a: Array, x: Array, axis: int = -1, zi: Array | None = None
) -> Array | tuple[Array, Array]:
    given, axis = lift_all(b, a, x, *[] if zi is None else [zi]), static(axis)
    dtype = np.result_type(*[part.dtype for part in given], np.float32)
    b, a, x, *state = (np.atleast_1d(part).astype(dtype, copy=False) for part in given)
    bool(a[0] != 0)  # guards that SciPy does not raise
    b, a, x = b / a[0], a / a[0], np.moveaxis(x, axis, 0)
    if not x.size:
        raise Unsupported("an empty signal")
    n = len(x)
    longer = n + max(len(a), len(b)) - 1 if state else n
    driven = _lagged_sum(b, x, longer)
    if state:
        driven = driven + _padded(np.moveaxis(state[0], axis, 0), longer)
    y = apply(recurrence, a, driven[:n]) if len(a) > 1 else driven[:n]
    if not state:
        return np.moveaxis(y, 0, axis)
    final = (driven - _lagged_sum(a, y, longer))[n:]
    return np.moveaxis(y, 0, axis), np.moveaxis(final, 0, axis)


@implements(signal.sosfilt)
def sosfilt(sos: Array, x: Array, axis: int = -1, zi: Array | None = None) -> Array | tuple[Array, Array]:
    sos, x, *state = lift_all(sos, x, *[] if zi is None else [zi])
    sos, finals = np.atleast_2d(sos), []
    bool(np.all(sos[:, 3] == 1))  # guards that SciPy does not raise
    for k, section in enumerate(sos):
        b, a = section[:3], np.append(np.ones(1, sos.dtype), section[4:])
        if state:
            x, final = lfilter(b, a, x, axis, state[0][k])
            finals.append(final)
        else:
            x = cast(Array, lfilter(b, a, x, axis))
    return (x, np.stack(finals)) if state else x


def _continued(x: Array, width: int, mode: str, fill: object) -> Array:
    """Continue the last axis at both ends, in one of the modes of `upfirdn`."""
    n, widths = x.shape[-1], [*[(0, 0)] * (x.ndim - 1), (width, width)]
    places, first, last = np.arange(-width, n + width), x[..., :1], x[..., -1:]
    if mode not in ("antisymmetric", "antireflect", "line", "smooth"):
        return padded(x, widths, cast(Mode, mode), fill)
    if mode == "antisymmetric":
        return cast(Array, np.where(places // n % 2, -1, 1) * padded(x, widths, "symmetric"))
    if n == 1:
        raise Unsupported(f"mode={mode!r} and a single sample")
    if mode == "antireflect":  # each mirror image is turned upside down, and joined to the one before it
        images, mirrored = places // (n - 1), padded(x, widths, "reflect")
        drift = images // 2 * 2 * (last - first)
        return cast(Array, drift + np.where(images % 2, 2 * last - mirrored, mirrored))
    left = (last - first) / (n - 1) if mode == "line" else x[..., 1:2] - first
    right = left if mode == "line" else last - x[..., -2:-1]
    return np.concatenate([first + left * places[:width], x, last + right * np.arange(1, width + 1)], -1)


@implements(signal.upfirdn)
def upfirdn(
    h: Array, x: Array, up: int = 1, down: int = 1, axis: int = -1, mode: str = "constant", cval: float = 0
) -> Array:
    """Only the products with the samples themselves are formed, and only for the results that are kept."""
    (h, x), up, down = lift_all(h, x, cval)[:2], int(up), int(down)
    x, taps = np.moveaxis(x, axis, -1), math.ceil(len(h) / up)
    starts, phases = np.divmod(np.arange(0, (x.shape[-1] - 1) * up + len(h), down), up)
    samples = _continued(x.astype(np.result_type(h.dtype, x.dtype, np.float32)), taps, mode.lower(), cval)
    weights = _padded(h, taps * up)[phases + up * np.arange(taps)[:, None]]
    products = samples[..., starts + np.arange(taps, 0, -1)[:, None]] * weights
    return np.moveaxis(cast(Array, np.sum(products, -2)), -1, axis)


def _convolved(
    a: Array, b: Array, mode: str, boundary: Mode = "constant", fill: object = 0, lead: int = 0
) -> Array:
    """Convolve directly. With `lead=1`, an even window lies one entry further on in the mode `"same"`."""
    if np.result_type(a.dtype, b.dtype).kind not in "fc":  # integers are exact, and may overflow
        raise Undefined
    if a.ndim != b.ndim or not (a.ndim and a.size and b.size):
        raise Undefined
    if mode != "same" and boundary == "constant" and type(fill) is int and not fill and b.size > a.size:
        a, b = b, a
    if mode == "valid" and b.size > a.size:
        a, b = b, a
    if mode == "valid" and any(n < k for n, k in zip(a.shape, b.shape)):  # an axis of length 1 is broadcast
        raise Undefined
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
    if mode == "valid" and in2.size > in1.size and "c" in (in1.dtype.kind, in2.dtype.kind):
        # Releases of SciPy differ in which of the two they conjugate then.
        raise Unsupported("complex numbers in the mode 'valid', and the smaller array first")
    return _convolved(in1, np.flip(in2).conj(), mode, _BOUNDARIES[boundary], fillvalue, lead=1)


@implements(signal.medfilt2d)
def medfilt2d(input: Array, kernel_size: int | Sequence[int] | None = 3) -> Array:
    x, footprint = (
        lift_all(input)[0],
        np.ones(np.broadcast_to(static(kernel_size) if kernel_size is not None else 3, 2), bool),
    )
    whole = padded(x, [(n // 2, n // 2) for n in footprint.shape], "constant")
    return np.sort(neighbours(whole, footprint))[..., footprint.size // 2]


@implements(signal.sepfir2d)
def sepfir2d(input: Array, hrow: Array, hcol: Array) -> Array:
    x, hrow, hcol = lift_all(input, hrow, hcol)
    if len(hcol) > x.shape[0] or len(hrow) > x.shape[1]:
        raise Unsupported("a filter that is longer than the image")
    return _convolved(_convolved(x, hrow[None], "same", "symmetric"), hcol[:, None], "same", "symmetric")
