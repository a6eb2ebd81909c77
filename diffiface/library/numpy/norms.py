"""Norms of vectors and matrices."""

from __future__ import annotations

import math
from typing import Any

from numpy.lib.array_utils import normalize_axis_tuple

from ..._util.libraries import np
from ...ir.primitives import linalg as la
from ...ir.primitives import reductions as r
from ...trace.dispatch import implements
from ...trace.values import apply, static
from .linalg import checked, floats, svdvals


def _of_vectors(x: Any, ord: Any, axes: tuple[int, ...]) -> Any:
    if ord == 2 and axes and x.dtype.kind == "c":
        return _of_vectors(np.stack([x.real, x.imag]), 2, (0, *[k + 1 for k in axes]))
    if ord == 2:
        return apply(lambda node: r.norm(node, axes), x) if axes else abs(x)
    if ord == 0:
        return np.sum(x != 0, axes)
    if ord in (1, math.inf, -math.inf):
        reduce: Any = np.sum if ord == 1 or not x.size else np.max if ord > 0 else np.min
        return reduce(abs(x), axes)
    total = np.sum(abs(x) ** ord, axes)
    origin = (total == 0) & (ord > 0)  # where the root is infinitely steep, and the norm has slope 0
    return np.where(origin, 0, np.where(origin, 1, total) ** (1 / ord))


def _of_matrices(x: Any, ord: Any) -> Any:
    # Taking `abs` of the singular values gives slope 0 at 0.
    sizes = abs(svdvals(x)) if ord in ("nuc", 2, -2) else np.sum(abs(x), -2 if abs(ord) == 1 else -1)
    return sizes.sum(-1) if ord == "nuc" or not x.size else sizes.max(-1) if ord > 0 else sizes.min(-1)


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    (x,), ord = floats(x), static(ord)
    axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(static(axis), x.ndim)
    if ord in (None, "fro", "f"):
        found = _of_vectors(x, 2, tuple(sorted(axes)))
    elif len(axes) == 2:
        found = _of_matrices(np.moveaxis(x, axes, (-2, -1)), ord)
    else:
        found = _of_vectors(x, ord, tuple(sorted(axes)))
    return found.reshape([1 if k in axes else n for k, n in enumerate(x.shape)]) if keepdims else found


@implements(np.linalg.cond)
def cond(x: Any, p: Any = None) -> Any:
    (x,), p = floats(x), static(p)
    if p in (None, 2, -2):
        s = svdvals(x)
        found = s.min(-1) / s.max(-1) if p == -2 else s.max(-1) / s.min(-1)
    else:
        found = norm(x, p, (-2, -1)) * norm(apply(la.inv, x), p, (-2, -1))
    return checked(found)  # NumPy has its own answer for a singular matrix
