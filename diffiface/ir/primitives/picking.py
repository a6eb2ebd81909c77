"""Picking entries at positions that are known when recording, with views where the positions allow."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from ..core import INT, Node, constant, full
from .structure import along, broadcast, reshape, slice_, take, transpose

Positions: TypeAlias = np.ndarray[Any, Any]


def _steps(positions: Positions) -> list[int] | None:
    """The step along each axis, if it is the same everywhere."""
    steps = []
    for axis, n in enumerate(positions.shape):
        lines = np.moveaxis(positions, axis, 0)
        step = int(lines[1].flat[0] - lines[0].flat[0]) if n > 1 else 0
        if lines[-1].flat[0] != lines[0].flat[0] + step * (n - 1) or (lines[1:] - lines[:-1] != step).any():
            return None
        steps.append(step)
    return steps


def _as_view(x: Node, positions: Positions, leading: int) -> Node | None:
    """`positions` count through the first `leading` axes of `x`."""
    steps = _steps(positions)
    if steps is None:
        return None
    shape, start = x.shape[:leading], int(positions.flat[0])
    first = np.unravel_index(start, shape)
    key: list[int | range] = [int(k) for k in first]
    sources = []
    for n, step in zip(positions.shape, steps):
        if step:
            moves = np.subtract(np.unravel_index(start + step, shape), first)
            axis = int(np.flatnonzero(moves)[0])
            entry = range(first[axis], first[axis] + moves[axis] * n, moves[axis])
            if np.count_nonzero(moves) > 1 or axis in sources or not 0 <= entry[-1] < shape[axis]:
                return None
            key[axis] = entry
            sources.append(axis)
    rest = x.shape[leading:]
    part = slice_(x, (*key, *map(range, rest)))
    part = transpose(part, [*map(sorted(sources).index, sources), *range(len(sources), part.ndim)])
    return broadcast(part, positions.shape + rest, [k for k, step in enumerate(steps) if not step])


def pick_rows(x: Node, rows: Positions, leading: int = 1) -> Node:
    """`x[rows]`, with the first `leading` axes of `x` counted as one. No row is negative or out of range."""
    rest = x.shape[leading:]
    if not rows.size:
        return full(rows.shape + rest, 0, x.dtype)
    if leading and (view := _as_view(x, rows, leading)):
        return view
    flat = reshape(x, (int(np.prod(x.shape[:leading])), *rest))
    if line := _as_view(flat, rows.ravel(), 1):
        return reshape(line, rows.shape + rest)
    return take(flat, constant(rows.astype(INT)))


def pick(x: Node, positions: Positions) -> Node:
    """`x.ravel()[positions]`."""
    return pick_rows(x, positions, x.ndim)


def diagonal(x: Node) -> Node:
    """Of each square matrix of a stack."""
    n = x.shape[-1]
    return along(reshape(x, (*x.shape[:-2], n * n)), x.ndim - 2, range(0, n * n, n + 1))
