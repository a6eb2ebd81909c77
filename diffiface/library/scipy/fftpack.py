"""This module defines `scipy.fftpack`, the older interface to the transforms, which many packages call."""

from __future__ import annotations

import functools
from typing import cast

from ..._util.libraries import np, tolerant
from ...ir.primitives.fourier import inverse_type
from ...trace.dispatch import implements
from ...trace.values import lift_all, static
from ..numpy.elementwise import from_parts
from ..numpy.fourier import Integers, resized, transform
from .fft import trigonometric

fftpack = tolerant("scipy.fftpack")


def _along_one(name: str, x: np.ndarray, n: int | None = None, axis: int = -1) -> np.ndarray:
    return transform(name, x, n, axis, None)


def _along_several(name: str, x: np.ndarray, shape: Integers = None, axes: Integers = None) -> np.ndarray:
    return transform(name, x, shape, axes, None)


def _along_two(name: str, x: np.ndarray, shape: Integers = None, axes: Integers = (-2, -1)) -> np.ndarray:
    return transform(name, x, shape, axes, None)


for _name in "fft", "ifft":
    for _ending, _definition in {"": _along_one, "n": _along_several, "2": _along_two}.items():
        implements(getattr(fftpack, _name + _ending))(functools.partial(_definition, _name))


@implements(fftpack.rfft)
def rfft(x: np.ndarray, n: int | None = None, axis: int = -1) -> np.ndarray:
    """The parts stand in turn, without the imaginary ones that are always zero."""
    x = np.moveaxis(lift_all(x)[0], axis, -1)
    half, length = transform("rfft", x, n, -1, None), static(n) or x.shape[-1]
    parts = np.stack([half.real, half.imag], -1).reshape(*x.shape[:-1], -1)
    return np.moveaxis(np.concatenate([parts[..., :1], parts[..., 2 : length + 1]], -1), -1, axis)


@implements(fftpack.irfft)
def irfft(x: np.ndarray, n: int | None = None, axis: int = -1) -> np.ndarray:
    x = resized(np.moveaxis(lift_all(x)[0], axis, -1), -1, static(n))
    length, zero = x.shape[-1], np.zeros_like(x[..., :1])
    parts = np.concatenate([x[..., :1], zero, x[..., 1:], *[zero] * (1 - length % 2)], -1)
    return np.moveaxis(
        transform("irfft", from_parts(parts[..., ::2], parts[..., 1::2]), length, -1, None), -1, axis
    )


def _convolved(x: np.ndarray, omega: np.ndarray, swaps: object) -> np.ndarray:
    """Weight the parts of a spectrum as `rfft` lays them out. `swaps` then exchanges each pair of them."""
    x = lift_all(x, omega)[0].astype(float, copy=False)
    parts, places = rfft(x) * omega, np.arange(len(x))
    if swaps:
        pairs = places[1 : len(x) - 1 + len(x) % 2]
        pairs += np.where(pairs % 2, 1, -1)
    return irfft(parts[places] * len(x))


# `diff`, `hilbert`, `shift` and their kin are Python above these two kernels.
@implements(fftpack.convolve.convolve)
def _convolve(inout: np.ndarray, omega: np.ndarray, swap_real_imag: object = False) -> np.ndarray:
    return _convolved(inout, omega, swap_real_imag)


@implements(fftpack.convolve.convolve_z)
def _convolve_z(inout: np.ndarray, omega_real: np.ndarray, omega_imag: np.ndarray) -> np.ndarray:
    return cast(np.ndarray, _convolved(inout, omega_real, False) + _convolved(inout, omega_imag, True))


def _trigonometric(
    name: str,
    x: np.ndarray,
    type: int = 2,
    shape: Integers = None,
    axes: Integers = None,
    norm: str | None = None,
) -> np.ndarray:
    """Here an inverse is not divided by the length."""
    kind = inverse_type(static(type)) if name[0] == "i" else static(type)
    return trigonometric(name.lstrip("i"), x, kind, shape, axes, norm, None)


def _trigonometric_along_one(
    name: str, x: np.ndarray, type: int = 2, n: int | None = None, axis: int = -1, norm: str | None = None
) -> np.ndarray:
    return _trigonometric(name, x, type, n, axis, norm)


for _name in "dct", "idct", "dst", "idst":
    implements(getattr(fftpack, _name))(functools.partial(_trigonometric_along_one, _name))
    implements(getattr(fftpack, _name + "n"))(functools.partial(_trigonometric, _name))
