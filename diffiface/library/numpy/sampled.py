"""Calculus on sampled functions: differences, integrals, interpolation and convolution."""

from __future__ import annotations

import math
from typing import Any

from ..._util.libraries import np
from ...trace.dispatch import implements
from ...trace.recording import Unsupported
from ...trace.values import holds_tracers, lift_all, static
from .elementwise import as_float
from .reductions import axes_of
from .shapes import named_mode, part
from .sorting import entries
from .steps import at_run_time

_FEW_TAPS = 16


@implements(np.diff)
def diff(a: Any, n: Any = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    parts = lift_all(*[piece for piece in (prepend, a, append) if piece is not None])
    a = parts[prepend is not None]
    if n and len(parts) > 1:
        edge = list(a.shape)
        edge[axis] = 1
        a = np.concatenate([p if p.ndim else np.broadcast_to(p, edge) for p in parts], axis)
    minus = np.not_equal if a.dtype == bool else np.subtract
    for _ in range(n):
        a = minus(part(a, axis, 1, None), part(a, axis, None, -1))
    return a


@implements(np.ediff1d)
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    steps = diff(np.ravel(ary)) if holds_tracers(ary) and np.ndim(ary) else np.ediff1d(static(ary))
    return np.concatenate(lift_all(*[p for p in (to_begin, steps, to_end) if p is not None]), None)


def _slopes(f: Any, spacing: Any, edge_order: int) -> Any:
    """Along the last axis."""
    if spacing.ndim:
        h = np.diff(as_float(spacing))
        before, after, ends = h[:-1], h[1:], (h[:1], h[1:2], h[-2:-1], h[-1:])
        steep = np.diff(f) / h
        inner = (after * steep[..., :-1] + before * steep[..., 1:]) / (before + after)
    else:
        ends = (spacing,) * 4
        inner = (f[..., 2:] - f[..., :-2]) / (2.0 * spacing)
    first, last = (f[..., 1:2] - f[..., :1]) / ends[0], (f[..., -1:] - f[..., -2:-1]) / ends[3]
    if edge_order != 1:  # the slope of a parabola is linear, and a chord has that of its midpoint
        first, last = 2 * first - inner[..., :1], 2 * last - inner[..., -1:]
    return np.concatenate([first, inner, last], -1)


@implements(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    f, *spacings = lift_all(f, *(varargs or [1.0]))
    f, axes = as_float(f), axes_of(f, axis)
    spacings = [h if h.ndim else h.astype(f.dtype) for h in spacings] * (len(axes) // len(spacings))
    found = [
        np.moveaxis(_slopes(np.moveaxis(f, k, -1), h, edge_order), -1, k) for k, h in zip(axes, spacings)
    ]
    return found[0] if len(axes) == 1 else tuple(found)


@implements(np.unwrap)
def unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * math.pi) -> Any:
    def turns(p: Any, discont: Any, period: Any) -> Any:
        return np.rint((np.unwrap(p, discont.item(), axis, period=period.item()) - p) / period.item())

    p, axis = lift_all(p, period)[0], static(axis)
    return p + period * at_run_time(turns, p, period / 2 if discont is None else discont, period)


@implements(np.interp)
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Any:
    given = lift_all(x, xp, fp, *[option for option in (left, right, period) if option is not None])
    x, xp, fp = (a.astype(np.result_type(a.dtype, float)) for a in given[:3])
    if period is not None:
        bool(period == 0)  # a guard, since NumPy raises then
        period, left, right = abs(period), None, None
        x, xp = x % period, xp % period
        order = np.argsort(xp)
        xp, fp = entries(xp, order), entries(fp, order)
        xp, fp = np.hstack([xp[-1] - period, xp, xp[0] + period]), np.hstack([fp[-1], fp, fp[0]])
    if not np.all(xp[1:] >= xp[:-1]):
        raise Unsupported("sample points that are not in increasing order")
    below, above = x < xp[0], x > xp[-1]
    inside = fp[0] if xp.size == 1 else _on_chords(np.where(below | above, xp[0], x), xp, fp)
    inside = np.where(above, fp[-1] if right is None else right, inside)
    return np.where(below, fp[0] if left is None else left, inside)


def _on_chords(x: Any, xp: Any, fp: Any) -> Any:
    """At a knot the slope is that to its right, except at the last."""
    k = np.searchsorted(xp[1:-1], x, "right")
    x0, x1, f0, f1 = (entries(table, k) for table in (xp[:-1], xp[1:], fp[:-1], fp[1:]))
    if np.all(np.isfinite(fp)) & (xp[-1] > xp[-2]):
        return (f1 - f0) / (x1 - x0) * (x - x0) + f0
    regular = np.isfinite(f1 - f0) & (x1 > x0)
    line = np.where(regular, f1 - f0, 0) / np.where(regular, x1 - x0, 1) * (x - x0) + f0
    return np.where(regular | np.isnan(x), line, np.where(x == x1, f1, np.where(x == x0, f0, f0 + f1)))


def _sliding_products(a: Any, v: Any) -> Any:
    """`np.correlate(a, v, "valid")` in about sqrt(len(v)) array steps, and as many copies of `a`."""
    n = a.size - v.size + 1
    if n <= min(v.size, _FEW_TAPS):
        return np.stack([np.sum(a[k : k + v.size] * v) for k in range(n)])
    terms, done = [], 0
    if v.size > _FEW_TAPS:
        width = math.isqrt(v.size)
        done = v.size - v.size % width
        shifted = np.stack([a[k : k + n + done - width] for k in range(width)])
        blocks = v[:done].reshape(-1, width) @ shifted
        terms = [blocks[k, k * width : k * width + n] for k in range(len(blocks))]
    terms += [a[k : k + n] * v[k] for k in range(done, v.size)]
    return sum(terms[1:], terms[0])


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: Any = "valid") -> Any:
    a, v = lift_all(a, v)
    dtype = np.result_type(a.dtype, v.dtype)
    if dtype.kind not in "fc":
        raise Unsupported("integers")
    mode = named_mode(mode, ("valid", "same", "full"))
    if a.size < v.size:
        return correlate(v, a, mode)[::-1].conj()
    a, v, m = a.astype(dtype), v.astype(dtype).conj(), v.size
    before, after = {"valid": (0, 0), "same": (m // 2, (m - 1) // 2), "full": (m - 1, m - 1)}[mode]
    if mode == "valid" or np.all(np.isfinite(v)):
        return _sliding_products(np.pad(a, (before, after)), v)
    # Zeros beyond the ends would turn an infinity into NaN, so each product is padded instead.
    n = a.size + before + after - m + 1
    return sum(np.pad(a * v[k], (before, after))[k : k + n] for k in range(m))


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: Any = "full") -> Any:
    a, v = (x.ravel() for x in lift_all(a, v))
    a, v = (a, v) if a.size >= v.size else (v, a)
    return correlate(a, v[::-1].conj(), mode)
