"""These functions continue an array beyond its ends, and slide a filter over it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypeAlias, cast

from ..._util.libraries import np
from ...ir.pairs.packed import Packed
from ...ir.primitives.correlation import correlation
from ...trace.values import apply, lift_all
from .kernels import Array

Mode: TypeAlias = Literal["constant", "edge", "wrap", "reflect", "symmetric"]

Packed(correlation)


def padded(x: Array, widths: Sequence[tuple[int, int]], mode: Mode, fill: object = 0) -> Array:
    """Pad as `np.pad` does, such that the array itself stays one piece."""
    for axis, (before, after) in enumerate(widths):
        if not (before or after):
            continue
        if mode == "constant":
            shapes = [(*x.shape[:axis], n, *x.shape[axis + 1 :]) for n in (before, after)]
            ends = [np.broadcast_to(cast(Array, fill), shape).astype(x.dtype) for shape in shapes]
        else:
            places = np.pad(np.arange(x.shape[axis]), (before, after), mode)
            ends = [np.take(x, own, axis) for own in (places[:before], places[len(places) - after :])]
        x = np.concatenate([ends[0], x, ends[1]], axis)
    return x


def neighbours(x: Array, footprint: Array) -> Array:
    """Return the entries under a footprint along a new last axis, wherever it lies wholly inside x."""
    shape = [n - k + 1 for n, k in zip(x.shape, footprint.shape)]
    keys = [tuple([slice(k, k + n) for k, n in zip(at, shape)]) for at in np.argwhere(footprint)]
    return np.stack([x[key] for key in keys], -1)


def correlated(x: Array, weights: Array) -> Array:
    """Return the sliding products, without any conjugation, wherever the weights lie wholly inside x."""
    x, weights = lift_all(x, weights)
    dtype = np.result_type(x.dtype, weights.dtype, np.float32)
    return cast(Array, apply(correlation, x.astype(dtype, copy=False), weights.astype(dtype, copy=False)))
