"""This module defines `np.fft`, and what `scipy.fft` shares with it."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from types import ModuleType
from typing import TypeAlias, cast

from numpy.lib.array_utils import normalize_axis_index

from ..._util.libraries import np
from ...ir.core import Node, complex_dtype
from ...ir.pairs.arithmetic import from_packed, to_packed
from ...ir.primitives.elementwise import cast as cast_node
from ...ir.primitives.fourier import Fourier, RealFourier
from ...ir.primitives.linear_maps import linear
from ...trace.dispatch import implements
from ...trace.recording import Unsupported
from ...trace.values import apply, lift_all, static
from .elementwise import as_float

Integers: TypeAlias = int | Sequence[int | None] | None


def lengths_by_axis(x: np.ndarray, lengths: Integers, axes: Integers) -> dict[int, int | None]:
    """Return each axis of a transform, counted from the end, with the length that was asked for, if any."""
    given, chosen = (None if own is None else np.ravel(static(own)).tolist() for own in (lengths, axes))
    chosen = range(-(x.ndim if given is None else len(given)), 0) if chosen is None else chosen
    chosen = [normalize_axis_index(operator.index(k), x.ndim) - x.ndim for k in chosen]
    if len(set(chosen)) < len(chosen):
        raise Unsupported("an axis that is given twice")
    return {k: x.shape[k] if n == -1 else n for k, n in zip(chosen, given or [None] * len(chosen))}


def resized(x: np.ndarray, axis: int, length: int | None) -> np.ndarray:
    """Cut an axis to a length, or fill it up with zeros."""
    if length is None or length == x.shape[axis]:
        return x
    if length < x.shape[axis]:
        return x[(slice(None),) * (x.ndim + axis) + (slice(length),)]
    return np.pad(x, [(0, (length - n) * (k == x.ndim + axis)) for k, n in enumerate(x.shape)])


def normalised(x: np.ndarray, count: int, norm: str | None, is_inverse: bool) -> np.ndarray:
    if norm == "ortho":
        return cast(np.ndarray, x * (1 / math.sqrt(count)))
    return x * (1 / count) if (norm == "forward") != is_inverse else x


def _complex(x: np.ndarray, axes: Sequence[int], is_inverse: bool) -> np.ndarray:
    def build(node: Node) -> Node:
        packed = to_packed(cast_node(node, complex_dtype(node.dtype)))
        return from_packed(linear(packed, Fourier(tuple(axes), is_inverse)))

    return cast(np.ndarray, apply(build, x))


def _real(x: np.ndarray, axes: Sequence[int], is_inverse: bool, length: int) -> np.ndarray:
    def build(node: Node) -> Node:
        transform = RealFourier(tuple(axes), is_inverse, length)
        if is_inverse:
            return linear(to_packed(cast_node(node, complex_dtype(node.dtype))), transform)
        return from_packed(linear(node, transform))

    return cast(np.ndarray, apply(build, x))


def transform(name: str, x: np.ndarray, lengths: Integers, axes: Integers, norm: str | None) -> np.ndarray:
    """Transform along any axes. `name` is that of the function for one axis, such as `irfft`."""
    x = cast(np.ndarray, as_float(lift_all(x)[0]))
    sizes, is_inverse = lengths_by_axis(x, lengths, axes), name[0] == "i"
    if not sizes:
        return x
    last, gives_real = list(sizes)[-1], name in ("irfft", "hfft")
    length = sizes[last] or (2 * (x.shape[last] - 1) if gives_real else x.shape[last])
    if not length:
        raise Unsupported("a result of length 0")
    for axis, n in (sizes | {last: length // 2 + 1 if gives_real else length}).items():
        x = resized(x, axis, n)
    count = length * math.prod(x.shape[k] for k in sizes if k != last)
    if name in ("fft", "ifft"):
        found = _complex(x, list(sizes), is_inverse)
    else:
        found = _real(x.conj() if name == "hfft" else x, list(sizes), gives_real, length)
    return normalised(found.conj() if name == "ihfft" else found, count, norm, is_inverse)


def define_transforms(module: ModuleType, array: str) -> None:
    """Define the Fourier transforms of a module. `array` is the name of their first parameter."""
    for name in "fft", "ifft", "rfft", "irfft", "hfft", "ihfft":
        for ending, axes in ("", -1), ("2", (-2, -1)), ("n", None):
            _define(
                getattr(module, name + ending), name, array, ("s", "axes") if ending else ("n", "axis"), axes
            )


def _define(function: object, name: str, array: str, keys: tuple[str, str], axes: Integers) -> None:
    @implements(function)
    def definition(*args: object, **options: object) -> np.ndarray:
        given = dict(zip((array, *keys, "norm"), args)) | options
        lengths, chosen = cast(Integers, given.get(keys[0])), cast(Integers, given.get(keys[1], axes))
        return transform(name, cast(np.ndarray, given[array]), lengths, chosen, static(given.get("norm")))


define_transforms(np.fft, "a")
