"""Entries of a derivative that are NaN only because the chain rule multiplied a zero by an infinity.

`np.sqrt(d * t)` is smooth in d, but where the data has t = 0 its derivative is that product. SciPy fits such
models by differences, so a solver gets those for these entries, and only where they show a smooth function.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .variables import Vector

_MOST_COLUMNS = 1000


def _slopes(f: Callable[[Vector], Any], x: Vector, y: Any, k: int, step: float) -> tuple[Any, Any]:
    """The central difference, and how far the two one-sided ones are apart."""
    up, down = (f(np.where(np.arange(x.size) == k, x + move, x)) for move in (step, -step))
    return (up - down) / (2 * step), abs(up - 2 * y + down) / step


def fill(matrix: Any, f: Callable[[Vector], Any], x: Vector, eps: float) -> bool:
    """Tells whether that has left every entry finite. If not, the matrix is left as it was."""
    flawed = ~np.isfinite(matrix)
    columns, filled, y = np.flatnonzero(flawed.any(axis=0)), matrix.copy(), f(x)
    for k in columns.tolist() if len(columns) <= _MOST_COLUMNS else ():
        step = eps ** (1 / 3) * (abs(x[k]) or 1)
        (wide, wide_gap), (slope, gap) = _slopes(f, x, y, k, 8 * step), _slopes(f, x, y, k, step)
        noise = 64 * eps * abs(y) / step + eps**0.5 * abs(slope)
        smooth = (gap <= wide_gap / 4 + noise) & (abs(wide - slope) <= wide_gap / 8 + noise)
        filled[:, k] = np.where(flawed[:, k] & smooth, slope, matrix[:, k])
    if whole := bool(np.isfinite(filled).all()):
        matrix[...] = filled
    return whole
