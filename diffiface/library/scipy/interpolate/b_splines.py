"""`BSpline`, and the functions that make one from data."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, cast

from ...._util.libraries import np, tolerant
from ....trace import invoke
from ....trace.dispatch import implements
from ....trace.instrument import HOOKS
from ....trace.recording import Undefined
from ....trace.values import holds_tracers, is_traced, static, values_of
from ..kernels import Array, agreeing, attribute, lifted, reads_objects
from ..sparse.entries import Entries
from .basis import as_scipy_has, basis, clamped, design, evaluated, least_squares, not_a_knot, solved, sparse
from .routes import takes_sequences

if TYPE_CHECKING:
    from scipy import interpolate as interpolate
else:
    interpolate = tolerant("scipy.interpolate")

Conditions = str | Iterable[tuple[int, object]] | None


def doubles(value: object) -> Array:
    """Return an array in double precision, which is a tracer only if it holds traced values."""
    found = lifted(value) if holds_tracers(value) else np.asarray(value)
    return found.astype(np.result_type(found.dtype, float), copy=False)


def _wrapped(x: Array, low: Array, high: Array) -> Array:
    return cast(Array, low + (x - low) % (high - low))


def at_points(knots: Array, table: Array, degree: int, x: Array, nu: int, outside: float | None) -> Array:
    """Return the values of a spline, and `outside` beyond its ends if that is given."""
    values = evaluated([basis(knots, degree, x, nu)], table)
    if outside is None:
        return values
    is_outside = (x < knots[degree]) | (x > knots[len(knots) - degree - 1])
    return np.where(np.reshape(is_outside, x.shape + (1,) * (table.ndim - 1)), outside, values)


def _parts(spline: interpolate.BSpline, *others: object) -> tuple[Array, Array, int]:
    knots, table, degree = (attribute(spline, name) for name in "tck")
    if not holds_tracers((knots, table, others)):
        raise Undefined
    return knots, table, int(degree)


@reads_objects(interpolate.BSpline.__call__)
def _call(self: interpolate.BSpline, x: object, nu: int = 0, extrapolate: object = None) -> Array:
    (knots, table, degree), at, axis = _parts(self, x), doubles(x), int(attribute(self, "axis"))
    extrapolate = attribute(self, "extrapolate") if extrapolate is None else extrapolate
    at = _wrapped(at, knots[degree], knots[-degree - 1]) if extrapolate == "periodic" else at
    values = at_points(knots, table, degree, at, static(nu), None if extrapolate else math.nan)
    return cast(Array, invoke(np.asarray, np.moveaxis(values, range(at.ndim), range(axis, axis + at.ndim))))


def integral(knots: Array, table: Array, degree: int, limits: Array, extrapolate: object) -> Array:
    """The antiderivative of a spline is one of the next degree, whose coefficients are running sums."""
    n, low, high = len(knots) - degree - 1, knots[degree], knots[len(knots) - degree - 1]
    widths = ((knots[degree + 1 :] - knots[:n]) / (degree + 1)).reshape(-1, *[1] * (table.ndim - 1))
    sums = np.concatenate([np.zeros(table[:1].shape), np.cumsum(table[:n] * widths, 0)])
    longer, turns = np.concatenate([knots[:1], knots, knots[-1:]]), np.zeros(2)
    if extrapolate == "periodic":
        turns, limits = (limits - low) // (high - low), _wrapped(limits, low, high)
    elif not extrapolate:
        limits = np.clip(limits, low, high)
    ends = at_points(longer, sums, degree + 1, np.concatenate([limits, np.stack([low, high])]), 0, None)
    return cast(Array, ends[1] - ends[0] + (turns[1] - turns[0]) * (ends[3] - ends[2]))


@reads_objects(interpolate.BSpline.integrate)
def _integrate(self: interpolate.BSpline, a: float, b: float, extrapolate: object = None) -> object:
    extrapolate = attribute(self, "extrapolate") if extrapolate is None else extrapolate
    return invoke(np.asarray, integral(*_parts(self, a, b), doubles([a, b]), extrapolate))


@implements(interpolate.BSpline.design_matrix.__func__, exact=True)  # type: ignore[attr-defined]
def _design_matrix(
    cls: type[interpolate.BSpline], x: Array, t: Array, k: int, extrapolate: bool | str = False
) -> object:
    expected = cls.design_matrix(*values_of((x, t, k, extrapolate)))
    x, t, k = doubles(x), doubles(t), static(k)
    if not extrapolate:
        bool(np.all((x >= t[k]) & (x <= t[-k - 1])))  # guards that SciPy does not raise
    _, columns, data = design(t, k, _wrapped(x, t[k], t[-k - 1]) if extrapolate == "periodic" else x)
    return invoke(
        sparse.csr_array, (data, columns.astype(expected.indices.dtype), expected.indptr), expected.shape
    )


def _with(expected: interpolate.BSpline, knots: Array, table: Array, y: Array) -> object:
    """Return a spline like SciPy's own, which holds traced knots and coefficients."""
    make = HOOKS.attribute(type(expected), "construct_fast")
    return invoke(
        make, knots, agreeing(table, expected.c, y), expected.k, expected.extrapolate, expected.axis
    )


def _conditions(given: Conditions, shape: tuple[int, ...]) -> list[tuple[int, Array]]:
    pairs = [({"clamped": 1, "natural": 2}[given], 0.0)] if isinstance(given, str) else given or []
    return [(static(order), np.broadcast_to(doubles(value), (1, *shape))) for order, value in pairs]


def interpolating(
    knots: Array, degree: int, x: Array, y: Array, ends: tuple[Conditions, Conditions] = (None, None)
) -> Array:
    """Return the coefficients of the spline through some points, with conditions at its two ends."""
    parts, sides = [design(knots, degree, x)], [y]
    for at, given in zip((x[:1], x[-1:]), ends):
        for order, value in _conditions(given, y.shape[1:]):
            parts.append(design(knots, degree, at, order, sum(map(len, sides))))
            sides.append(value)
    return solved(Entries(*map(np.concatenate, zip(*parts))), np.concatenate(sides))


def periodic(expected: Array, degree: int, x: Array, y: Array) -> tuple[Array, Array]:
    """The knots and the coefficients go on beyond the ends, each as it is one period away."""
    n, knots = len(x) - 1, expected
    if is_traced(x):
        turns, places = np.divmod(np.arange(-degree, n + degree + 1), n)
        inner = x if degree % 2 else np.concatenate([x[:1], (x[:-2] + x[1:-1]) / 2])
        knots = as_scipy_has(inner[places] + turns * (x[-1] - x[0]), expected)
    rows, columns, data = design(knots, degree, x[:-1])
    return knots, solved(Entries(rows, columns % n, data), y[:-1])[np.arange(n + degree) % n]


def require_sound(x: Array, *arrays: Array) -> None:
    """Guard what SciPy checks, so that it gets to raise."""
    bool(np.all(x[1:] > x[:-1]))
    for own in x, *arrays:
        bool(np.all(np.isfinite(own)))


@takes_sequences(interpolate.make_interp_spline)
def make_interp_spline(
    x: Array,
    y: Array,
    k: int = 3,
    t: Array | None = None,
    bc_type: str | tuple[Conditions, Conditions] | None = None,
    axis: int = 0,
    check_finite: bool = True,
) -> object:
    if (k := static(k)) == 0 or (k == 1 and t is None):
        raise Undefined
    expected = interpolate.make_interp_spline(*values_of((x, y, k, t, bc_type, axis, check_finite)))
    x, y = doubles(x), np.moveaxis(doubles(y), axis, 0)
    require_sound(x, y)
    if bc_type == "periodic":
        bool(np.allclose(y[0], y[-1], atol=1e-15))
        return _with(expected, *periodic(expected.t, k, x, y), y)
    left, right = (bc_type, bc_type) if isinstance(bc_type, str | None) else bc_type
    ends = (None if left == "not-a-knot" else left), (None if right == "not-a-knot" else right)
    knots = expected.t if t is None else doubles(t)
    if t is None and is_traced(x):
        knots = as_scipy_has(clamped(x[1:-1], (x[0], x[-1]), k) if any(ends) else not_a_knot(x, k), knots)
    return _with(expected, knots, interpolating(knots, k, x, y, ends), y)


@implements(interpolate.make_lsq_spline, exact=True)
def make_lsq_spline(
    x: Array,
    y: Array,
    t: Array,
    k: int = 3,
    w: Array | None = None,
    axis: int = 0,
    *args: bool,
    **options: str,
) -> object:
    expected = interpolate.make_lsq_spline(*values_of((x, y, t, k, w, axis)), *args, **options)  # type: ignore[call-overload]
    x, y, t = doubles(x), np.moveaxis(doubles(y), axis, 0), doubles(t)
    require_sound(x, y)
    return _with(expected, t, least_squares(t, static(k), x, y, None if w is None else doubles(w)), y)
