"""Sorting and searching. An order is found anew at each call, so it needs no guard."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from numpy.lib.array_utils import normalize_axis_index

from ..._util.libraries import np
from ...ir.core import DType
from ...ir.primitives import opaque as o
from ...ir.primitives.structure import take
from ...trace.dispatch import implements
from ...trace.recording import Unsupported
from ...trace.values import apply, lift_all, static
from .shapes import as_text
from .steps import at_run_time


def entries(table: Any, places: Any) -> Any:
    """`table[places]` for places that are in range and not negative whatever the input."""
    return apply(take, table, places)


def from_rows(a: Any, places: Any) -> Any:
    """Like `entries`, for each row along the last axis."""
    if a.ndim == 1:
        return entries(a, places)
    starts = np.arange(math.prod(a.shape[:-1])).reshape(*a.shape[:-1], 1) * a.shape[-1]
    return entries(a.ravel(), places + starts)


def _on_rows(a: Any, axis: Any, function: Callable[[Any], Any]) -> Any:
    if axis is None or not a.ndim:
        return function(a.ravel())
    return np.moveaxis(function(np.moveaxis(a, axis, -1)), -1, axis)


def _stable_order(rows: Any, descending: Any) -> Any:
    """In either direction, ties keep their order and NaN comes last."""
    if descending:
        rows = -rows if rows.dtype.kind in "fc" else ~rows
    return apply(o.argsort, rows)


@implements(np.sort)
def sort(
    a: Any,
    axis: Any = -1,
    kind: Any = None,
    order: None = None,
    *,
    stable: Any = None,
    descending: Any = None,
) -> Any:
    return _on_rows(a, axis, lambda rows: from_rows(rows, _stable_order(rows, descending)))


@implements(np.argsort)
def argsort(
    a: Any,
    axis: Any = -1,
    kind: Any = None,
    order: None = None,
    *,
    stable: Any = None,
    descending: Any = None,
) -> Any:
    if stable or kind in ("stable", "mergesort"):
        return _on_rows(a, axis, lambda rows: _stable_order(rows, descending))
    axis = static(axis)
    options: dict[str, Any] = {"descending": True} if descending else {}
    return at_run_time(
        lambda x: np.argsort(x, axis, kind, **options), a
    )  # only NumPy knows how it orders ties


@implements(np.argpartition)
def argpartition(a: Any, kth: Any, axis: Any = -1, kind: Any = "introselect", order: None = None) -> Any:
    kth, axis = np.copy(static(kth)), static(axis)
    return at_run_time(lambda x: np.argpartition(x, kth, axis), a)


@implements(np.partition)
def partition(a: Any, kth: Any, axis: Any = -1, kind: Any = "introselect", order: None = None) -> Any:
    kth = np.copy(static(kth))

    def sources(x: Any) -> Any:  # argpartition may arrange the two sides differently
        ranks = np.partition(x, kth).argsort(kind="stable").argsort()
        return np.take_along_axis(x.argsort(kind="stable"), ranks, -1)

    return _on_rows(a, axis, lambda rows: from_rows(rows, at_run_time(sources, rows)))


@implements(np.lexsort)
def lexsort(keys: Any, axis: int = -1) -> Any:
    axis = static(axis)
    return at_run_time(lambda *columns: np.lexsort(columns, axis), *keys)


@implements(np.searchsorted)
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Any:
    a, v = lift_all(a, v, 0 if sorter is None else sorter)[:2]
    dtype = np.result_type(a.dtype, v.dtype)
    a = a if sorter is None else a[sorter]
    side = "right" if as_text(side).lower().startswith("r") else "left"
    return apply(lambda edges, x: o.searchsorted(edges, x, side), a.astype(dtype), v.astype(dtype))


@implements(np.digitize)
def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    x, bins = lift_all(x, bins)
    side = "left" if right else "right"
    if np.all(bins[1:] >= bins[:-1]):
        return searchsorted(bins, x, side)
    if np.all(bins[1:] <= bins[:-1]):
        return bins.size - searchsorted(bins[::-1], x, side)
    raise Unsupported("NaN among the bins")


def key_along_axis(shape: tuple[int, ...], indices: Any, axis: int) -> tuple[Any, ...]:
    grids = np.indices(shape, sparse=True)
    axis = normalize_axis_index(axis, len(shape))
    return (*grids[:axis], indices, *grids[axis + 1 :])


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    arr, indices = lift_all(arr, indices)
    return arr.ravel()[indices] if axis is None else arr[key_along_axis(arr.shape, indices, axis)]


@functools.cache
def _sorts_unasked(dtype: DType) -> bool:
    """Tell whether `unique` sorts this dtype when it need not, which NumPy does not promise."""
    found = np.unique_values(np.cos(np.arange(100)).astype(dtype))
    return bool(np.all(found[:-1] < found[1:]))


@implements(np.unique)
def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Any = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    # Labels are better handed over plain, since they go on to decide shapes.
    if not ar.active or not ar.size or (axis is not None and ar.ndim > 1):
        raise Unsupported("an axis" if ar.size else "an empty array")
    if not sorted and not _sorts_unasked(ar.dtype):
        raise Unsupported("an unsorted result, whose order only NumPy knows")
    order = apply(o.argsort, ar.ravel())
    ordered = entries(ar.ravel(), order)
    differs = ordered[1:] != ordered[:-1]
    first = np.append(True, static(differs & ~np.isnan(ordered[:-1]) if equal_nan else differs))
    extras = []
    if return_index:
        extras.append(order[first])
    if return_inverse:
        extras.append(entries(np.cumsum(first) - 1, apply(o.argsort, order)).reshape(ar.shape))
    if return_counts:
        extras.append(np.diff(np.flatnonzero(first), append=ar.size))
    return (ordered[first], *extras) if extras else ordered[first]
