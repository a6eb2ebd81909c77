"""Fourier, cosine and sine transforms as linear maps, which SciPy computes.

A complex array is a real one with its two parts along a last axis, which `axes` do not count.
"""

from __future__ import annotations

import importlib
from dataclasses import dataclass
from types import ModuleType

import numpy as np

from ..core import Node, Shape, as_complex, as_packed
from .linear_maps import LinearMap, linear, scaled_along

#: If rows are a multiple of these bytes apart, the entries of a column compete for a few lines of the cache.
#: From so many entries on, a transform is a third faster in an array with longer rows.
_CACHE_STRIDE, _CACHED = 1024, 2**15


def _scipy() -> ModuleType:
    return importlib.import_module("scipy.fft")


def _of_packed(axes: tuple[int, ...]) -> tuple[int, ...]:
    return *[k - 1 for k in axes], -1


def _with_length(shape: Shape, axis: int, length: int) -> Shape:
    return tuple([length if k == len(shape) + axis else n for k, n in enumerate(shape)])


@dataclass(frozen=True)
class Fourier(LinearMap):
    """From complex to complex, without any normalisation."""

    is_inverse: bool

    def __call__(self, x: np.ndarray) -> np.ndarray:
        z, (name, norm) = as_complex(x), ("ifft", "forward") if self.is_inverse else ("fft", "backward")
        is_crowded = z.size >= _CACHED and not z.shape[-1] * z.itemsize % _CACHE_STRIDE
        if not (is_crowded and len(self.axes) > 1 and -1 in self.axes):
            return as_packed(getattr(_scipy(), name + "n")(z, axes=self.axes, norm=norm))
        rows = np.empty((*z.shape[:-1], z.shape[-1] + 4), z.dtype)[..., :-4]
        getattr(np.fft, name)(z, norm=norm, out=rows)
        others = [k for k in self.axes if k != -1]
        return as_packed(getattr(_scipy(), name + "n")(rows, axes=others, norm=norm, overwrite_x=True))

    def mixed(self, is_result: bool) -> tuple[int, ...]:
        return _of_packed(self.axes)

    def transposed(self, y: Node) -> Node:
        return linear(y, Fourier(self.axes, not self.is_inverse))


@dataclass(frozen=True)
class RealFourier(LinearMap):
    """From real to half of the spectrum along the last of the axes, or back, without any normalisation."""

    is_inverse: bool
    #: That of the real array along the last of the axes.
    length: int

    def __call__(self, x: np.ndarray) -> np.ndarray:
        if not self.is_inverse:
            return as_packed(_scipy().rfftn(x, axes=self.axes))
        lengths = [*[x.shape[k - 1] for k in self.axes[:-1]], self.length]
        return np.asarray(_scipy().irfftn(as_complex(x), lengths, self.axes, norm="forward"))

    def shape(self, shape: Shape) -> Shape:
        if self.is_inverse:
            return _with_length(shape[:-1], self.axes[-1], self.length)
        return *_with_length(shape, self.axes[-1], self.length // 2 + 1), 2

    def mixed(self, is_result: bool) -> tuple[int, ...]:
        return self.axes if is_result == self.is_inverse else _of_packed(self.axes)

    def transposed(self, y: Node) -> Node:
        # The inverse counts each frequency twice that stands for its mirror image too.
        counts = np.where(2 * np.arange(self.length // 2 + 1) % self.length, 2, 1)
        other, axis = RealFourier(self.axes, not self.is_inverse, self.length), self.axes[-1] - 1
        if self.is_inverse:
            return scaled_along(linear(y, other), axis, counts)
        return linear(scaled_along(y, axis, 1 / counts), other)


@dataclass(frozen=True)
class Trigonometric(LinearMap):
    """An orthogonal cosine or sine transform."""

    #: `"dct"` or `"dst"`, and its type.
    name: str
    kind: int

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return np.asarray(getattr(_scipy(), self.name + "n")(x, self.kind, axes=self.axes, norm="ortho"))

    def transposed(self, y: Node) -> Node:
        return linear(y, Trigonometric(self.axes, self.name, inverse_type(self.kind)))


def inverse_type(kind: int) -> int:
    return {2: 3, 3: 2}.get(kind, kind)
