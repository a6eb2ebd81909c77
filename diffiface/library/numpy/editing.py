"""Adding entries to an array and removing them: padding, insertion, diagonals and blocks."""

from __future__ import annotations

import itertools
from typing import Any

from numpy.lib.array_utils import normalize_axis_index

from ..._util.libraries import np
from ...ir.primitives.picking import pick
from ...ir.primitives.structure import embed
from ...trace.dispatch import implements
from ...trace.recording import Undefined, Unsupported
from ...trace.values import apply, holds_tracers, lift, lift_all, rearrange, recording_of, static
from .polynomials import refuse_trimming
from .shapes import part

_FEW_RUNS = 5
_STATISTICS: dict[str, Any] = {"maximum": np.max, "minimum": np.min, "mean": np.mean, "median": np.median}


def _in_runs(a: Any, places: Any, axis: int) -> Any:
    """`np.take`, as slices where the places form a few unbroken runs."""
    cuts = [0, *np.flatnonzero(np.diff(places) != 1) + 1, places.size]
    if not places.size or len(cuts) > _FEW_RUNS + 1:
        return np.take(a, places, axis)
    runs = [part(a, axis, places[i], places[j - 1] + 1) for i, j in itertools.pairwise(cuts)]
    return np.concatenate(runs, axis)


@implements(np.delete)
def delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    arr = lift(recording_of((arr, obj)), arr)
    arr, axis = (arr.ravel(), 0) if axis is None else (arr, axis)
    return _in_runs(arr, np.delete(np.arange(arr.shape[axis]), static(obj)), axis)


@implements(np.insert)
def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    recording = recording_of((arr, obj, values))
    arr, values = lift(recording, arr), lift(recording, values)
    arr, axis = (arr.ravel(), 0) if axis is None else (arr, normalize_axis_index(axis, arr.ndim))
    sources = np.insert(
        np.full(arr.shape, -1), static(obj), np.arange(values.size).reshape(values.shape), axis
    )
    new = np.any(sources >= 0, tuple(k for k in range(arr.ndim) if k != axis))
    added = values.astype(arr.dtype).ravel()[sources.compress(new, axis)]
    return _in_runs(np.concatenate([arr, added], axis), np.argsort(np.argsort(new, kind="stable")), axis)


@implements(np.trim_zeros)
def trim_zeros(filt: Any, trim: str = "fb", axis: Any = None) -> Any:
    if filt.ndim != 1:
        raise Undefined("several axes")
    if not np.size(axis):
        return filt
    refuse_trimming(filt)
    kept = np.flatnonzero(filt)
    if not kept.size:
        return filt[:0]
    return filt[kept[0] if "f" in trim.lower() else 0 : kept[-1] + 1 if "b" in trim.lower() else None]


def _border(a: Any, axis: int, width: int, side: int, mode: str, option: Any) -> Any:
    """What `pad` puts before (`side` 0) or after (`side` 1) an axis."""
    n, shape = a.shape[axis], (*a.shape[:axis], width, *a.shape[axis + 1 :])
    if mode in ("constant", "empty"):
        return np.broadcast_to(option.astype(a.dtype), shape)
    inward = np.flip(a, axis) if side else a
    edge = part(inward, axis, 0, 1)
    if mode in _STATISTICS:
        return np.broadcast_to(_STATISTICS[mode](part(inward, axis, 0, option), axis, keepdims=True), shape)
    if mode == "linear_ramp":
        shares = np.arange(width, dtype=a.dtype)[:: -1 if side else 1] / width
        return option + (edge - option) * shares.reshape(-1, *[1] * (a.ndim - axis - 1))
    places = np.pad(np.arange(n), width, mode)  # type: ignore[call-overload]
    copied = np.take(a, places[-width:] if side else places[:width], axis)
    if option == "odd" and width > n - (mode == "reflect"):
        raise Undefined("an odd reflection that is wider than the array")
    return 2 * edge - copied if option == "odd" else copied


@implements(np.pad)
def pad(array: Any, pad_width: Any, mode: Any = "constant", **options: Any) -> Any:
    recording = recording_of((array, pad_width, options))
    a, widths = lift(recording, array), static(pad_width)
    if callable(mode) or (mode in ("mean", "median", "linear_ramp") and a.dtype.kind not in "fc"):
        raise Undefined("a function as the mode" if callable(mode) else "integers")
    if isinstance(widths, dict):
        by_axis = {axis % a.ndim: width for axis, width in widths.items()}
        widths = [np.broadcast_to(by_axis.get(axis, 0), 2) for axis in range(a.ndim)]
    if mode in ("constant", "empty", "linear_ramp"):
        option = lift(recording, options.get("constant_values", options.get("end_values", 0)))
    else:
        option = static(options.get("stat_length", options.get("reflect_type")))
    widths, option = (np.broadcast_to(pairs, (a.ndim, 2)) for pairs in (widths, option))
    for axis, pair in enumerate(widths.tolist()):
        before, after = (
            [_border(a, axis, width, side, mode, option[axis, side])] if width else []
            for side, width in enumerate(pair)
        )
        a = np.concatenate([*before, a, *after], axis)
    return a


@implements(np.diag)
def diag(v: Any, k: Any = 0) -> Any:
    v, k = lift_all(v, k)[0], int(k)
    if v.ndim == 2:
        return np.diagonal(v, k)
    n, first = v.size + abs(k), k if k >= 0 else -k * (v.size - k)
    key = (range(first, first + v.size * (n + 1), n + 1),)
    return apply(lambda x: embed([x], [key], (n * n,)), v).reshape(n, n)


def _lower(m: Any, k: int) -> Any:
    return np.tri(m.shape[-min(m.ndim, 2)], m.shape[-1], k, bool)


@implements(np.tril)
def tril(m: Any, k: Any = 0) -> Any:
    return np.where(_lower(m, int(k)), m, np.zeros((), m.dtype))


@implements(np.triu)
def triu(m: Any, k: Any = 0) -> Any:
    return np.where(_lower(m, int(k) - 1), np.zeros((), m.dtype), m)


@implements(np.block)
def block(arrays: Any) -> Any:
    recording = recording_of(arrays)

    def depth(item: Any) -> int:
        return 1 + depth(item[0]) if type(item) is list else 0

    def rank(item: Any) -> int:
        return max(map(rank, item)) if type(item) is list else int(np.ndim(item))

    def join(item: Any) -> Any:
        if type(item) is list:
            return np.concatenate([join(inner) for inner in item], -depth(item))
        item = lift(recording, item)
        return item.reshape((1,) * (ndim - item.ndim) + item.shape)

    ndim = max(depth(arrays), rank(arrays))
    return join(arrays)


@implements(np.meshgrid)
def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    axes = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else list(range(len(xi)))
    lines = [
        x.reshape([-1 if k == own else 1 for k in range(len(xi))]) for x, own in zip(lift_all(*xi), axes)
    ]
    shape = np.broadcast_shapes(*[line.shape for line in lines])
    grids = lines if sparse else [np.broadcast_to(line, shape) for line in lines]
    return [grid if holds_tracers(x) else None for x, grid in zip(xi, grids)]  # None keeps NumPy's own


@implements(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(
    x: Any, window_shape: Any, axis: Any = None, *, subok: bool = False, writeable: bool = False
) -> Any:
    widths, axis = np.atleast_1d(static(window_shape)).tolist(), static(axis)
    axes = range(x.ndim) if axis is None else (np.atleast_1d(axis) % x.ndim).tolist()
    if not all(0 < width <= 3 * _FEW_RUNS for width in widths):
        return rearrange(x, lambda a: np.lib.stride_tricks.sliding_window_view(a, widths, axis))
    for width, k in zip(widths, axes):
        x = np.stack([part(x, k, start, start + x.shape[k] - width + 1) for start in range(width)], -1)
    return x


@implements(np.lib.stride_tricks.as_strided, exact=True)
def as_strided(
    x: Any,
    shape: Any = None,
    strides: Any = None,
    subok: bool = False,
    writeable: bool = True,
    *,
    check_bounds: Any = None,
) -> Any:
    shape = x.shape if shape is None else tuple(static(shape))
    steps, rest = np.divmod(x.strides if strides is None else static(strides), x.itemsize)
    places = np.asarray(sum(grid * step for grid, step in zip(np.indices(shape), steps, strict=True)))
    if not x.flags.c_contiguous or rest.any() or np.any((places < 0) | (places >= x.size)):
        raise Unsupported("strides that leave the entries of a contiguous array")
    view = np.lib.stride_tricks.as_strided(x.value, shape, steps * x.itemsize, writeable=writeable)
    return apply(lambda node: pick(node, places), x, value=view)
