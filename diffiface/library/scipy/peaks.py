"""The kernels of `scipy.signal.find_peaks`, `peak_prominences` and `peak_widths`."""

from __future__ import annotations

import warnings
from functools import partial
from typing import cast

from ..._util.libraries import np, tolerant
from ...trace.dispatch import implements
from ...trace.values import lift_all, static, values_of
from .kernels import Array, agreeing
from .searches import guarded_search

kernels = tolerant("scipy.signal._peak_finding_utils")

for _kernel in kernels._local_maxima_1d, kernels._select_by_peak_distance:
    implements(_kernel, exact=True)(partial(guarded_search, _kernel))


def _bases(x: Array, peaks: Array, wlen: int) -> object:
    with warnings.catch_warnings(action="ignore"):  # the recording has warned
        return kernels._peak_prominences(x, peaks, wlen)[1:]


@implements(kernels._peak_prominences, exact=True)
def _prominences(x: Array, peaks: Array, wlen: int) -> tuple[Array, Array, Array]:
    x, (peaks, wlen) = lift_all(x, peaks, wlen)[0], static((peaks, wlen))
    expected = kernels._peak_prominences(values_of(x), peaks, wlen)[0]
    left, right = cast("tuple[Array, Array]", guarded_search(_bases, x, peaks, wlen))
    return agreeing(x[peaks] - np.maximum(x[left], x[right]), expected), left, right


def _crossings(*args: object) -> tuple[Array, Array]:
    """Return the first sample on each side of a peak that is not above the height at which it is measured."""
    with warnings.catch_warnings(action="ignore"):
        left, right = kernels._peak_widths(*args)[2:]
    return np.floor(left).astype(int), np.ceil(right).astype(int)


@implements(kernels._peak_widths, exact=True)
def _widths(x: Array, peaks: Array, share: float, prominences: Array, *bases: Array) -> tuple[Array, ...]:
    x, (peaks, bases) = lift_all(x, share, prominences)[0], static((peaks, bases))
    given = x, peaks, share, prominences, *bases
    expected, height, ends = kernels._peak_widths(*values_of(given)), x[peaks] - prominences * share, []
    for outer, step in zip(cast("tuple[Array, Array]", guarded_search(_crossings, *given)), (1, -1)):
        low, high = x[outer], x[np.clip(outer + step, 0, len(x) - 1)]
        is_below = low < height
        ends.append(outer + step * np.where(is_below, (height - low) / np.where(is_below, high - low, 1), 0))
    return tuple(map(agreeing, (ends[1] - ends[0], height, *ends), expected))
