"""Averages, quantiles, covariances and histograms."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..._util.libraries import np
from ...ir.primitives.structure import merge_last, scatter_add
from ...trace.dispatch import implements
from ...trace.recording import Undefined, Unsupported
from ...trace.values import apply, holds_tracers, lift, lift_all, recording_of, require_real, static
from .elementwise import as_float
from .reductions import axes_of, count
from .sorting import from_rows


def _lifted(*values: Any) -> list[Any]:
    """Like `lift_all`, but an argument that was left out stays `None`."""
    given = iter(lift_all(*[value for value in values if value is not None]))
    return [None if value is None else next(given) for value in values]


@implements(np.average)
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    a, weights = _lifted(a, weights)
    if weights is None:
        result, total = np.mean(a, axis, keepdims=keepdims), count(a, axis)
    else:
        if weights.shape != a.shape:
            axes = axes_of(a, axis)
            spread = [n if k in axes else 1 for k, n in enumerate(a.shape)]
            weights = weights.transpose(np.argsort(axes)).reshape(spread)
        weights = weights.astype(np.result_type(as_float(a).dtype, weights.dtype))
        total = np.sum(weights, axis, keepdims=keepdims)
        bool(np.any(total == 0))  # a guard, since NumPy raises then
        result = np.sum(a * weights, axis, keepdims=keepdims) / total
    return (result, np.broadcast_to(total, result.shape)) if returned else result


def _from_order(a: Any, axis: Any, keepdims: bool, skip_nan: bool, choose: Callable[[Any, Any], Any]) -> Any:
    """`choose(rows, last)` gives statistics along the last axis of sorted rows that end at `last`."""
    if not a.size:
        raise Unsupported("an empty array")
    axes = axes_of(a, axis)
    rows = np.sort(apply(lambda x: merge_last(x, axes), as_float(a)))
    if skip_nan:
        found = choose(rows, np.maximum(np.sum(~np.isnan(rows), -1, keepdims=True) - 1, 0))
    else:  # NaN is sorted last, and spoils its row
        found = choose(rows, rows.shape[-1] - 1) * np.where(np.isnan(rows[..., -1:]), np.nan, 1)
    found = np.moveaxis(found, -1, 0)
    return np.expand_dims(found, tuple(k + 1 for k in axes)) if keepdims else found


def _at(rows: Any, places: Any) -> Any:
    return from_rows(rows, places) if holds_tracers(places) else rows[..., np.atleast_1d(places)]


def _define_median(function: Callable[..., Any], skip_nan: bool) -> None:
    def middle(rows: Any, last: Any) -> Any:
        return (_at(rows, last // 2) + _at(rows, (last + 1) // 2)) / 2

    @implements(function)
    def median(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
        return _from_order(a, axis, keepdims, skip_nan, middle)[0]


def _define_quantile(function: Callable[..., Any], whole: int, skip_nan: bool) -> None:
    @implements(function)
    def quantile(
        a: Any,
        q: Any,
        axis: Any = None,
        *,
        method: Any = "linear",
        keepdims: bool = False,
        weights: Any = None,
    ) -> Any:
        if weights is not None or (skip_nan and method != "linear"):
            raise Undefined(f"method={method!r}" if weights is None else "weights")
        a, q = lift_all(a, q)
        bool(np.all((q >= 0) & (q <= whole)))  # a guard, since NumPy raises otherwise

        def between(rows: Any, last: Any) -> Any:
            if method == "linear":
                places = q.ravel().astype(float) / whole * last
            else:  # each method's quantile of 0, 1, 2, ... is the place at which it reads
                places = function(np.arange(last + 1.0), np.ravel(static(q)), method=method)
            # The top is reached from below, so that the slope in q is that of the last interval.
            below = np.clip(np.floor(places).astype(int), 0, np.maximum(last - (method == "linear"), 0))
            low, high = _at(rows, below), _at(rows, np.minimum(below + 1, last))
            share = places - below
            if method != "linear" and not share.any():
                return low
            return np.where(share < 0.5, low + (high - low) * share, high - (high - low) * (1 - share))

        found = _from_order(a, axis, keepdims, skip_nan, between)
        return found.reshape(q.shape + found.shape[1:])


_define_median(np.median, skip_nan=False)
_define_median(np.nanmedian, skip_nan=True)
_define_quantile(np.quantile, 1, skip_nan=False)
_define_quantile(np.nanquantile, 1, skip_nan=True)
_define_quantile(np.percentile, 100, skip_nan=False)
_define_quantile(np.nanpercentile, 100, skip_nan=True)


def _variables(m: Any, y: Any, rowvar: bool, dtype: Any) -> Any:
    """One row for each variable."""
    rows = np.atleast_2d(m) if rowvar or m.ndim < 2 else m.T
    if y is not None:
        y = np.atleast_2d(y)
        rows = np.concatenate([rows, y if rowvar or len(y) == 1 else y.T])
    return rows.astype(dtype or np.result_type(rows.dtype, float))


@implements(np.cov)
def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    ddof = int(bias == 0) if ddof is None else static(ddof)
    m, y, fweights, aweights = _lifted(m, y, static(fweights), aweights)
    rows = _variables(m, y, rowvar, dtype)
    fweights, aweights = (w if w is None else w.astype(float) for w in (fweights, aweights))
    weights = fweights if aweights is None else aweights if fweights is None else fweights * aweights
    deviations = rows - average(rows, 1, weights, keepdims=True)
    if weights is None:
        return (deviations @ deviations.T.conj() / max(rows.shape[1] - ddof, 0)).squeeze()
    total, lost = np.sum(weights), ddof
    if aweights is not None:
        bool(np.any(aweights < 0))  # a guard, since NumPy raises then
        lost = ddof * np.sum(weights * aweights) / total
    return (deviations @ (deviations * weights).T.conj() / np.maximum(total - lost, 0)).squeeze()


def _totals(bins: Any, weights: Any, length: int) -> Any:
    weights = np.ones(bins.shape, int) if weights is None else weights
    return apply(lambda w, rows: scatter_add(w, rows, length), weights, bins.astype(np.int64))


@implements(np.bincount)
def bincount(x: Any, weights: Any = None, minlength: Any = 0) -> Any:
    x, weights, minlength = _lifted(x, weights, minlength)
    x = x.astype(np.int64)
    bool(np.any(x < 0))  # a guard, since NumPy raises then
    length = int(np.maximum(np.max(x, initial=-1) + 1, minlength))
    return _totals(x, None if weights is None else weights.astype(float), length)


def _edges(a: Any, bins: Any, range: Any) -> Any:
    if isinstance(bins, str):
        raise Unsupported(f"bins={bins!r}")
    a, bins, range = _lifted(a, bins, range)
    if bins.ndim:
        bool(np.any(bins[1:] < bins[:-1]))  # a guard, since NumPy raises then
        return bins
    if range is None and not a.size:
        raise Unsupported("an empty array")
    low, high = (np.min(as_float(a)), np.max(as_float(a))) if range is None else range.astype(float)
    bool(np.isfinite(high - low) & (low <= high))
    if low == high:
        low, high = low - 0.5, high + 0.5
    n = int(bins)
    # In the order of NumPy's own operations, so that data on an edge falls on the same side.
    edges = np.append(np.arange(n, dtype=low.dtype) * ((high - low) / n) + low, high)
    return edges.astype(as_float(a).dtype)


def _bin_of(a: Any, edges: Any) -> Any:
    """Counted from 1, with 0 and `edges.size` for what lies outside."""
    return np.searchsorted(edges, a, "right") - (a == edges[-1])


implements(np.histogram_bin_edges)(lambda a, bins=10, range=None: _edges(a, bins, range))


@implements(np.histogram)
def histogram(a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    a, weights, *_ = _lifted(a, weights, None if isinstance(bins, str) else bins, range)
    require_real(a)
    edges = _edges(a, bins, range)
    totals = _totals(_bin_of(a, edges), weights, edges.size + 1)[1:-1]
    return totals / np.diff(edges) / np.sum(totals) if density else totals, edges


@implements(np.histogram2d)
def histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    recording = recording_of((x, y, bins, range, weights))
    require_real(x, y, weights)
    x, y = (lift(recording, a).astype(float) for a in (x, y))
    bins = bins if np.iterable(bins) and len(list(bins)) == 2 else (bins, bins)
    across, up = map(_edges, (x, y), bins, (None, None) if range is None else range)
    weights = None if weights is None else lift(recording, weights).astype(float)
    shape = across.size + 1, up.size + 1
    cells = _bin_of(x, across) * shape[1] + _bin_of(y, up)
    totals = _totals(cells, weights, shape[0] * shape[1]).reshape(shape)[1:-1, 1:-1]
    if density:
        totals = totals / np.diff(across)[:, None] / np.diff(up) / np.sum(totals)
    return totals, across, up
