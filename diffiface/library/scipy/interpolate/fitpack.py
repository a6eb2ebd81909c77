"""The older interface to splines, which FITPACK computes: `splrep`, `splev` and the classes built on them.

A spline that smooths has no derivative to give, since a search chooses its knots.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import cast

from ...._util.libraries import np, signature
from ....trace import invoke
from ....trace.dispatch import implements
from ....trace.hooks.attributes import assign
from ....trace.hooks.operands import Scan
from ....trace.instrument import HOOKS
from ....trace.recording import Undefined, Unsupported
from ....trace.values import holds_tracers, recording_of, static, values_of
from ..kernels import Array, agreeing, attribute, reads_objects
from .b_splines import at_points, doubles, integral, interpolate, interpolating, periodic, require_sound
from .basis import as_scipy_has, clamped, least_squares, not_a_knot
from .roots import located, refined

Tck = tuple[Array, Array, int]

SMOOTHS = "a smoothing factor s other than 0, for which a search chooses the knots"
_MODES = ["extrapolate", "zeros", "raise", "const"]


def _opened(tck: object, *others: object) -> Tck:
    """Return the knots, coefficients and degree if something is traced. Several curves make a column each."""
    found = cast(Tck, Scan(recording_of(()))(tck))
    if not (isinstance(found, tuple | list) and holds_tracers((found, others))):
        raise Undefined
    return doubles(found[0]), doubles(found[1]).T, static(found[2])


@implements(interpolate.splev, exact=True)
def splev(x: object, tck: object, der: int = 0, ext: int = 0) -> object:
    (knots, table, degree), at = _opened(tck, x), doubles(x)
    if table.ndim > 1:
        return [invoke(interpolate.splev, x, (knots, own, degree), der, ext) for own in table.T]
    expected = np.asarray(interpolate.splev(*values_of((at, (knots, table, degree), der, ext))))
    ends = knots[degree], knots[-degree - 1]
    if ext == 2:
        bool(np.all((at >= ends[0]) & (at <= ends[1])))  # guards that SciPy does not raise
    at = np.clip(at, *ends) if ext == 3 and not der else at
    return agreeing(
        at_points(knots, table, degree, at, static(der), 0 if ext == 1 else None), expected, table
    )


@implements(interpolate.splint, exact=True)
def splint(a: float, b: float, tck: object) -> object:
    found = integral(*_opened(tck, a, b), doubles([a, b]), False)
    return [HOOKS.call(float, own)() for own in found] if found.ndim else HOOKS.call(float, found)()


@implements(interpolate.spalde, exact=True)
def spalde(x: object, tck: object) -> object:
    (knots, table, degree), at = _opened(tck, x), doubles(x)
    if table.ndim > 1:
        return [invoke(interpolate.spalde, x, (knots, own, degree)) for own in table.T]
    interpolate.spalde(*values_of((at, (knots, table, degree))))
    bool(np.all((at >= knots[degree]) & (at <= knots[-degree - 1])))  # guards that SciPy does not raise
    found = np.stack(
        [at_points(knots, table, degree, at.reshape(-1), nu, None) for nu in range(degree + 1)], 1
    )
    return list(found) if len(found) > 1 else found[0]


@implements(interpolate.sproot, exact=True)
def sproot(tck: object, mest: int = 10) -> Array:
    knots, table, degree = _opened(tck)
    if table.ndim > 1:
        raise Unsupported("several curves")
    most = static(mest)

    def find(knots: Array, table: Array) -> Array:
        return cast(Array, interpolate.sproot((knots, table, degree), most))

    expected = find(*values_of((knots, table)))
    roots = located(find, len(expected), knots, table)
    return agreeing(refined(roots, lambda x, nu: at_points(knots, table, degree, x, nu, None)), expected)


@reads_objects(interpolate.UnivariateSpline.roots)
def _roots(self: interpolate.UnivariateSpline) -> Array:
    knots, table, degree = _opened(attribute(self, "_eval_args"))
    if degree != 3:
        raise Undefined
    return sproot((knots, table, degree), 3 * (len(knots) - 7))


@reads_objects(interpolate.UnivariateSpline.derivatives)
def _derivatives(self: interpolate.UnivariateSpline, x: float) -> object:
    return spalde(x, attribute(self, "_eval_args"))


@reads_objects(interpolate.UnivariateSpline.__call__)
def _call(self: interpolate.UnivariateSpline, x: object, nu: int = 0, ext: int | str | None = None) -> object:
    mode = cast("int | str", attribute(self, "ext") if ext is None else ext)
    if not np.size(cast(Array, values_of(x))):
        raise Undefined
    return splev(x, attribute(self, "_eval_args"), nu, _MODES.index(mode) if isinstance(mode, str) else mode)


@reads_objects(interpolate.UnivariateSpline.integral)
def _integral(self: interpolate.UnivariateSpline, a: float, b: float) -> object:
    return splint(a, b, attribute(self, "_eval_args"))


def _fitted(given: dict[str, object], limits: Sequence[object], expected: Tck) -> tuple[Array, Array, Array]:
    """Return the knots, the coefficients with SciPy's padding, and the weighted sum of squared residuals."""
    x, y, (knots, table, degree) = doubles(given["x"]), doubles(given["y"]), expected
    weights, inner = (None if given.get(name) is None else doubles(given[name]) for name in "wt")
    require_sound(x)
    ends = [own if limit is None else doubles(limit) for own, limit in zip((x[0], x[-1]), limits)]
    if given.get("per"):
        if inner is not None:
            raise Unsupported("both per and t")
        (knots, found), misfit = periodic(knots, degree, x, y), np.zeros(())
    elif inner is None:
        knots = as_scipy_has(not_a_knot(x, degree, ends), knots)
        found, misfit = interpolating(knots, degree, x, y), np.zeros(())
    else:
        knots = as_scipy_has(clamped(inner, ends, degree), knots)
        found = least_squares(knots, degree, x, y, weights)
        residuals = at_points(knots, found, degree, x, 0, None) - y
        misfit = np.sum(np.square(residuals if weights is None else weights * residuals))
    return knots, np.concatenate([agreeing(found, table[: len(found)], y), table[len(found) :]]), misfit


def _arguments(
    function: Callable[..., object], args: Sequence[object], options: dict[str, object]
) -> dict[str, object]:
    (bound := signature(function).bind(*args, **options)).apply_defaults()
    return dict(bound.arguments)


@implements(interpolate.splrep, exact=True)
def splrep(*args: object, **options: object) -> Tck:
    given = _arguments(interpolate.splrep, args, options)
    if given["full_output"]:
        raise Unsupported("full_output=True")
    if given["t"] is None and (static(given["s"]) or (given["s"] is None and given["w"] is not None)):
        raise Unsupported(SMOOTHS)
    expected = interpolate.splrep(**values_of(given))
    return *_fitted(given, (given["xb"], given["xe"]), expected)[:2], expected[2]


@implements(interpolate.splprep, exact=True)
def splprep(*args: object, **options: object) -> tuple[list[object], Array]:
    given = _arguments(interpolate.splprep, args, options)
    if given["full_output"] or given["task"]:
        raise Unsupported("full_output or task")
    if static(given["s"]) != 0:
        raise Unsupported(SMOOTHS)
    points = doubles(given["x"])
    if given["per"]:
        points = np.concatenate([points[:, :-1], points[:, :1]], 1)
    (knots, tables, degree), _ = interpolate.splprep(**values_of(given | {"x": points.copy()}))
    if given["u"] is None:
        lengths = np.cumsum(np.sqrt(np.sum(np.square(np.diff(points)), 0)))
        u = np.concatenate([np.zeros(1), lengths / lengths[-1]])
    else:
        u = doubles(given["u"])
    limits = (None, None) if given["u"] is None else (given["ub"], given["ue"])
    fit = {"x": u, "y": points.T, "per": given["per"]}
    knots, table, _ = _fitted(fit, limits, (knots, np.stack(tables, 1), degree))
    return [knots, list(table.T.copy()), degree], u


def _constructor(kind: type[interpolate.UnivariateSpline]) -> None:
    original = kind.__init__

    @implements(original, exact=True)
    def construct(self: interpolate.UnivariateSpline, *args: object, **options: object) -> None:
        given = _arguments(original, (self, *args), options)
        if static(given.get("s", 0)) != 0:
            raise Unsupported(SMOOTHS)
        original(self, **values_of({name: given[name] for name in list(given)[1:]}))
        data, expected = list(vars(self)["_data"]), vars(self)["_eval_args"]
        knots, table, misfit = _fitted(given, cast("Sequence[object]", given["bbox"]), expected)
        data[:2], data[8:11] = map(doubles, (given["x"], given["y"])), (knots, table, misfit[()])
        assign(self, "_data", tuple(data))
        assign(self, "_eval_args", (knots, table, expected[2]))


for _kind in (
    interpolate.UnivariateSpline,
    interpolate.InterpolatedUnivariateSpline,
    interpolate.LSQUnivariateSpline,
):
    _constructor(_kind)
