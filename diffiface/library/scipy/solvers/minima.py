"""The minimisers, and least squares. Where the user gives one a derivative, it gets the exact one instead."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import TypeVar, cast

import numpy as np
from scipy import linalg, optimize

from ...._util.libraries import signature
from ....ir.core import constant
from ....ir.primitives import linalg as matrices
from ....ir.primitives import structure as s
from ....ir.solvers.callbacks import Array
from ....ir.solvers.graphs import jacobian, spread
from ....ir.solvers.optimality import gradient_of
from ....trace import invoke
from ....trace.hooks.compiled import Function
from ....trace.values import static, values_of
from .call import Call, as_tuple, node_of
from .limits import Limits, bounds_of
from .results import Result
from .roots import first_of
from .routing import defines
from .search import Functions, Outcome, Search

T = TypeVar("T")

_WITH_CONSTRAINTS = {"cobyla", "cobyqa", "slsqp", "trust-constr"}
_WITH_BOUNDS = {*_WITH_CONSTRAINTS, "nelder-mead", "powell", "l-bfgs-b", "tnc"}
_TOLERANCE = 1e-3  # differences and a flat minimum make much of a change in the last digit
_GOLDEN = 0.381966  # of the way between its bounds, where `minimize_scalar` starts

#: Each loss of `least_squares`, as a function of the squared residual.
_LOSSES: dict[object, Callable[[Array], Array]] = {
    "linear": lambda z: z,
    "soft_l1": lambda z: 2 * (np.sqrt(1 + z) - 1),
    "huber": lambda z: np.where(z <= 1, z, 2 * np.sqrt(np.maximum(z, 1)) - 1),
    "cauchy": np.log1p,
    "arctan": np.arctan,
}


def _search(
    call: Call, run: Callable[[Functions], Outcome[T]], limits: Limits, objective: int = 0
) -> Search[T]:
    call.origin.allow(_TOLERANCE)
    if limits.are_absent:
        return Search(call, run, lambda programs: gradient_of(programs[objective]))
    return Search(call, run, lambda programs: limits.problem(programs, objective), is_constrained=True)


def _outcome(solver: object, function: Function, options: Mapping[str, object]) -> Outcome[Result]:
    result = cast("Callable[..., Result]", solver)(function, **options)
    return Outcome(result["x"], result["success"], result)


def _minimum(search: Search[Result]) -> Result:
    result = search.record()
    result.update(x=search.solution(), fun=search.sloped(result["fun"], search.at_solution(0)))
    return result


@defines("scipy.optimize.minimize")
def minimize(
    call: Call,
    fun: Function,
    args: object = (),
    jac: object = None,
    hess: object = None,
    hessp: object = None,
    bounds: object = None,
    constraints: object = (),
    **options: object,
) -> Result:
    first = values_of(call.floats(options["x0"])).reshape(-1)
    lower, upper = bounds_of(call, bounds, first.size, are_pairs=True)
    start = np.clip(first, *values_of((lower, upper)))
    call.callback(lambda u: [call.scalar(first_of(invoke(fun, u, *as_tuple(args)), jac is True))], start)
    holed, name = call.holed(options), str(options.get("method") or "slsqp").lower()  # the default heeds all
    limits = Limits(call, start, (lower, upper) if bounds is not None and name in _WITH_BOUNDS else None)
    described = limits.record(constraints, name in _WITH_CONSTRAINTS)
    ends = {"lb": lower, "ub": upper, "keep_feasible": getattr(bounds, "keep_feasible", False)}
    ends = {} if bounds is None else call.holed(ends)
    has_jac, has_hess, has_hessp = jac is True or callable(jac), callable(hess), hessp is not None
    schemes = {"jac": None if has_jac else jac, "hess": None if has_hess else hess}

    def run(functions: Functions) -> Outcome[Result]:
        given, weight = copy.deepcopy(schemes) | functions.options(holed), np.ones(1)
        given["constraints"] = [make(functions) for make in described]
        if ends:
            given["bounds"] = cast(Function, optimize.Bounds)(**functions.options(ends))
        if has_jac:
            given["jac"] = functions.gradient()
        if has_hess:
            given["hess"] = lambda u: functions.hessian()(u, weight)
        elif has_hessp:
            given["hessp"] = lambda u, direction: functions.hessian()(u, weight) @ direction
        return _outcome(optimize.minimize, functions.value(), given)

    result = _minimum(search := _search(call, run, limits))
    if (field := "grad" if "grad" in result else "jac") in result:
        result[field] = search.sloped(result[field], search.at_solution(gradient_of(search.programs[0])))
    return result


@defines("scipy.optimize.minimize_scalar")
def _minimize_scalar(call: Call, fun: Function, args: object = (), **options: object) -> Result:
    bounds, bracket, holed = options.get("bounds"), options.get("bracket"), call.holed(options)
    ends = bounds_of(call, bounds, 1, are_pairs=False)
    if bounds is None:
        start = values_of(call.floats([0] if bracket is None else bracket))[:1]
    else:
        start = np.interp(_GOLDEN, [0, 1], np.concatenate(values_of(ends)))[None]
    call.callback(lambda u: [call.scalar(invoke(fun, u[0], *as_tuple(args)))], start)

    def run(functions: Functions) -> Outcome[Result]:
        return _outcome(optimize.minimize_scalar, functions.value(), functions.options(holed))

    return _minimum(_search(call, run, Limits(call, start, None if bounds is None else ends)))


def _cost(call: Call, residuals: Array, options: Mapping[str, object]) -> Array:
    loss, scale = (
        call.holed({"loss": options.get("loss", "linear")})["loss"],
        call.scalar(options.get("f_scale", 1)),
    )
    if loss not in _LOSSES:
        cast(Function, optimize.least_squares)(np.sin, 0.0, loss=loss)  # which says what is wrong
    return call.scalar(0.5 * scale**2 * np.sum(_LOSSES[loss]((residuals / scale) ** 2)))


def _limits(call: Call, start: Array, options: dict[str, object]) -> Limits:
    """Record the bounds among the options of least squares, and leave them there as two arrays."""
    ends = bounds_of(call, options.pop("bounds", None), start.size, are_pairs=False)
    if all(node_of(end).prim is constant for end in ends) and np.isinf(values_of(ends)).all():
        return Limits(call, start, None)
    options["bounds"] = ends
    return Limits(call, start, ends)


def _without_jacobian(options: dict[str, object]) -> bool:
    """Take any Jacobian of the user's out of the options, and tell whether there was one."""
    has_jac = callable(options.get("jac"))
    for name in ("jac", "jac_sparsity", "col_deriv") if has_jac else ():
        options.pop(name, None)
    return has_jac


@defines("scipy.optimize.least_squares")
def least_squares(
    call: Call,
    fun: Function,
    args: Sequence[object] = (),
    kwargs: Mapping[str, object] | None = None,
    **options: object,
) -> Result:
    def residuals_and_cost(u: Array) -> list[Array]:
        residuals = call.floats(invoke(fun, u, *args, **(kwargs or {}))).reshape(-1)
        return [residuals, _cost(call, residuals, options)]

    start = call.floats(options["x0"]).reshape(-1)
    call.callback(residuals_and_cost, start)
    limits, has_jac = _limits(call, start, options), _without_jacobian(options)
    holed = call.holed(options)

    def run(functions: Functions) -> Outcome[Result]:
        given = functions.options(holed) | ({"jac": functions.jacobian()} if has_jac else {})
        return _outcome(optimize.least_squares, functions.value(), given)

    result = _minimum(search := _search(call, run, limits, objective=1))
    formulas = {"cost": search.at_solution(1), "grad": search.at_solution(gradient_of(search.programs[1]))}
    if options.get("loss", "linear") == "linear":
        formulas["jac"] = jacobian(search.programs[0], search.arguments, 0)
    result.update({name: search.sloped(result[name], formula) for name, formula in formulas.items()})
    return result


def count_parameters(f: Function) -> int:
    """Return the number of parameters that `curve_fit` takes a model to have."""
    if type(f) is FunctionType and not vars(f):  # which has no other signature than its own
        return f.__code__.co_argcount - 1
    kinds = inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD
    return sum(parameter.kind in kinds for parameter in signature(f).parameters.values()) - 1


def default_start(lower: Array, upper: Array) -> Array:
    """Return the start that `curve_fit` chooses within some bounds."""
    low, high = np.isfinite(lower), np.isfinite(upper)
    with np.errstate(invalid="ignore"):
        return np.where(
            low & high, (lower + upper) / 2, np.where(low, lower + 1, np.where(high, upper - 1, 1))
        )


def _without_gaps(points: Array, data: Array, errors: Array | None) -> tuple[Array, Array, Array | None]:
    kept = static(~(np.isnan(data) | np.isnan(points).reshape(-1, data.size).any(0)))
    if errors is not None and errors.size > 1:
        errors = errors[kept] if errors.ndim == 1 else errors[np.ix_(kept, kept)]
    return points[..., kept], data[kept], errors


@defines("scipy.optimize.curve_fit")
def curve_fit(
    call: Call,
    f: Function,
    xdata: object,
    ydata: object,
    p0: object = None,
    sigma: object = None,
    nan_policy: str | None = None,
    full_output: bool = False,
    **options: object,
) -> tuple[object, ...]:
    data, errors = call.floats(ydata), None if sigma is None else call.floats(sigma)
    if isinstance(xdata, list | tuple | np.ndarray):  # SciPy passes anything else on as it is
        xdata = call.floats(xdata).copy()
    if nan_policy == "omit":
        xdata, data, errors = _without_gaps(call.floats(xdata), data, errors)
    if errors is not None and errors.size == 1:  # SciPy mishandles one number with a Jacobian
        errors = call.broadcast(errors.reshape(()), data.shape)
    if p0 is None and (n := count_parameters(f)) > 0:
        p0 = default_start(*bounds_of(call, options.get("bounds"), n, are_pairs=False))
    elif p0 is None:
        cast(Function, optimize.curve_fit)(f, [0], [0])  # which says that it cannot tell their number
    start = call.floats(p0).reshape(-1)
    factor = invoke(linalg.cholesky, errors, lower=True) if errors is not None and errors.ndim == 2 else None

    def model(p: Array) -> list[Array]:
        values = call.broadcast(invoke(f, xdata, *p), data.shape)
        if factor is None:
            residuals = values - data if errors is None else (values - data) / errors
        else:
            residuals = call.floats(invoke(linalg.solve_triangular, factor, values - data, lower=True))
        return [values, residuals, _cost(call, residuals, options)]

    call.callback(model, start)
    limits, has_jac = _limits(call, start, options), _without_jacobian(options)
    holed = call.holed({"p0": start, "ydata": data, "sigma": errors, **options})

    def run(functions: Functions) -> Outcome[list[object]]:
        given, value = functions.options(holed), functions.value()
        given |= {"jac": lambda _, *p: functions.jacobian()(p)} if has_jac else {}
        fit = cast("Callable[..., Sequence[object]]", optimize.curve_fit)
        found, *rest = fit(lambda _, *p: value(p), None, full_output=bool(full_output), **given)
        return Outcome(found, True, rest)

    covariance, *rest = (search := _search(call, run, limits, objective=2)).record()
    if options.get("loss", "linear") == "linear" and data.size > start.size:
        slopes = jacobian(search.programs[1], search.arguments, 0)
        formula = matrices.inv(s.swap_last(slopes) @ slopes)
        variance = spread(search.at_solution(2) * (2 / (data.size - start.size)), formula)
        covariance = search.sloped(
            covariance, formula if options.get("absolute_sigma") else variance * formula
        )
    if rest:
        report = cast(Result, rest[0])
        report["fvec"] = search.sloped(report["fvec"], search.at_solution(1))
    return search.solution(), covariance, *rest
