"""The kernels of pandas that reduce: over groups, over windows and over pairs of columns."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeAlias

from numpy.typing import NDArray

from ..._util.libraries import np, tolerant
from ...trace.recording import Unsupported
from ...trace.values import apply
from .kernels import Array, Call, kernel

algos = tolerant("pandas._libs.algos")
groupby, window = tolerant("pandas._libs.groupby"), tolerant("pandas._libs.window.aggregations")

Indices: TypeAlias = NDArray[np.intp]
#: Reduces or accumulates each row of a matrix.
OfRows: TypeAlias = Callable[[Call, Array], Array]


def _spread(call: Call, rows: Array) -> Array:
    name, variance = call.option("name", "var"), np.var(rows, 1, ddof=call.option("ddof", 1))
    return variance if name == "var" else np.sqrt(variance / (rows.shape[1] if name == "sem" else 1))


def _moment(rows: Array, order: int) -> Array:
    deviations = rows - np.mean(rows, 1, keepdims=True)
    return np.mean(deviations**order, 1) / np.mean(deviations**2, 1) ** (order / 2)


def _skew(call: Call, rows: Array) -> Array:
    n = np.float64(rows.shape[1])
    return _moment(rows, 3) * np.sqrt(n * (n - 1)) / (n - 2)


def _kurtosis(call: Call, rows: Array) -> Array:
    n = np.float64(rows.shape[1])
    return ((n + 1) * _moment(rows, 4) - 3 * (n - 1)) * (n - 1) / ((n - 2) * (n - 3))


def _by(function: Callable[..., Array]) -> OfRows:
    return lambda call, rows: function(rows, axis=1)


_REDUCTIONS: dict[str, OfRows] = {
    **{name: _by(getattr(np, name)) for name in ("sum", "prod", "mean", "min", "max")},
    **dict.fromkeys(["median_float64", "median_c"], _by(np.median)),
    "var": _spread,
    "skew": _skew,
    "kurt": _kurtosis,
}
_ACCUMULATIONS: dict[str, Callable[..., Array]] = {
    "cumsum": np.cumsum,
    "cumprod": np.cumprod,
    "cummin": np.minimum.accumulate,
    "cummax": np.maximum.accumulate,
}


def _of_equal_length(starts: Indices, lengths: Indices) -> Iterator[tuple[Indices, Indices]]:
    """Yield the numbers of the runs that have one length, and a matrix with the positions in each."""
    for length in np.unique(lengths[lengths > 0]):
        runs = np.flatnonzero(lengths == length)
        yield runs, starts[runs, None] + np.arange(length)


def _with_parts(expected: np.ndarray, parts: list[tuple[Indices, Array]]) -> Array:
    """Return the kernel's result with traced parts at these flat positions. The rest depends on no number."""
    order, count = np.arange(expected.size), expected.size
    for positions, _ in parts:
        order[positions.ravel()] = np.arange(count, count + positions.size)
        count += positions.size
    if not parts:
        return expected
    others = np.where(order < expected.size, expected.ravel(), 0)
    return np.concatenate([others, *[part.ravel() for _, part in parts]])[order].reshape(expected.shape)


def _is_defined(call: Call, target: str, missing: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return where a kernel has enough numbers for a result, which it shows on any that are not special."""
    numbers = np.zeros_like(call.values.value)
    numbers[...] = np.where(missing, np.nan, 1 + np.sin(np.arange(missing.size)).reshape(missing.shape) / 1e3)
    return np.ravel(np.isfinite(call.copied().run(target, numbers)))


# Groups


def _members(call: Call, missing: NDArray[np.bool_]) -> tuple[Indices, Indices]:
    """Return the flat positions of the numbers that count, by group and column, and how many each has."""
    labels, width = call.option("labels")[:, None], missing.shape[1]
    counts = (labels >= 0) & ~(missing if call.option("mask") is None else call.option("mask").astype(bool))
    cells = (labels * width + np.arange(width))[counts]
    return np.flatnonzero(counts)[np.argsort(cells, kind="stable")], np.bincount(cells)


def _aggregate(reduce: OfRows, call: Call) -> None:
    missing = call.missing()
    members, lengths = _members(call, missing)
    starts, is_defined = np.cumsum(lengths) - lengths, _is_defined(call, "out", missing)
    runs = _of_equal_length(starts, lengths * is_defined[: len(lengths)])
    parts = [(cells, reduce(call, call.values.ravel()[members[rows]])) for cells, rows in runs]
    expected = call.run("out")
    call.write("out", _with_parts(expected, parts), expected)


def _transform(accumulate: OfRows, call: Call) -> None:
    members, lengths = _members(call, call.missing())
    runs = [members[rows] for _, rows in _of_equal_length(np.cumsum(lengths) - lengths, lengths)]
    parts = [(rows, accumulate(call, call.values.ravel()[rows])) for rows in runs]
    expected = call.run("out")
    call.write("out", _with_parts(expected, parts), expected)


# Windows


def _roll(name: str, call: Call) -> object:
    missing = call.missing()
    values, before = call.values[~missing], np.append(0, np.cumsum(~missing))
    starts = before[call.option("start")]
    lengths = (before[call.option("end")] - starts) * _is_defined(call, "", missing)
    if name in ("sum", "mean") and not starts.any():  # expanding windows share their work
        (ends,) = np.nonzero(lengths > 0)
        parts = [(ends, np.cumsum(values)[lengths[ends] - 1] / (lengths[ends] if name == "mean" else 1))]
    else:
        parts = [
            (ends, _REDUCTIONS[name](call, values[rows])) for ends, rows in _of_equal_length(starts, lengths)
        ]
    expected = call.run()
    return call.checked(_with_parts(expected, parts), expected)


@kernel(window.ewm, data="vals")
def _exponentially_weighted(call: Call) -> object:
    from ...ir.primitives.recurrence import recurrence  # which imports much of SciPy

    missing, expected = call.missing(), call.run()
    first, decay = int(np.argmin(missing)), 1 - 1 / (1 + call.option("com"))
    if missing[first:].any() or len(call.option("start")) != 1:
        raise Unsupported
    values = call.values[first:]
    weights = np.ones(len(values))
    if not call.option("adjust"):
        weights[1:] = 1 - decay
    totals = apply(recurrence, np.array([1, -decay]), weights * values)
    if call.option("adjust") and call.option("normalize", True):
        totals = totals / np.cumsum(decay ** np.arange(len(values)))
    early = min(max(call.option("minp"), 1) - 1, len(values))
    return call.checked(np.concatenate([expected[: first + early], totals[early:]]), expected)


@kernel(algos.nancorr, data="mat")
def _correlations(call: Call) -> object:
    present, expected, parts = ~call.missing(), call.run(), []
    measure = getattr(np, "cov" if call.option("cov", False) else "corrcoef")
    least = max(call.option("minp") or 1, 2)
    if present.all() and len(present) >= least:
        return call.checked(np.atleast_2d(measure(call.values.T)), expected)
    for k, pair in enumerate(np.ndindex(expected.shape)):
        if (rows := present[:, pair].all(1)).sum() >= least:
            parts.append((np.array([k]), measure(call.values[rows][:, pair].T)[0, 1]))
    return call.checked(_with_parts(expected, parts), expected)


for _name, _reduce in _REDUCTIONS.items():
    kernel(getattr(groupby, f"group_{_name}"))(partial(_aggregate, _reduce))
    kernel(getattr(window, f"roll_{_name}"))(partial(_roll, _name))
for _name, _accumulate in _ACCUMULATIONS.items():
    kernel(getattr(groupby, f"group_{_name}"))(partial(_transform, _by(_accumulate)))
