"""SciPy's `curve_fit`, with the exact Jacobian."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import optimize

from .._util.libraries import signature
from ..errors import InputError
from ..library.scipy.solvers.minima import count_parameters, default_start
from ..protocol import Backend
from ..trace.callers import adapter
from ..trees import foreign
from ..trees.signature import ComplexArray
from ..trees.tree import Branch, branch_of
from .bounds import flat_bounds, flat_options
from .complex_parts import real_data, real_rows
from .equations import PER_ENTRY
from .model import dense, jacobian_model
from .numbers import Vector, as_array, as_float_vector, as_numbers
from .prepared import unprepared
from .variables import Variables

_UNBOUNDED = -math.inf, math.inf
#: The same in the form that SciPy takes most quickly.
_NO_BOUNDS = optimize.Bounds()


@adapter
def _spread(f: Callable[..., Any], p: Any, xdata: Any) -> Any:
    return f(xdata, *p)


@adapter
def _by_name(f: Callable[..., Any], p: Any, xdata: Any) -> Any:
    fields: Any = branch_of(p)
    return f(xdata, **{key: fields.child(p, key) for key in fields.keys})


@adapter
def _whole(f: Callable[..., Any], p: Any, xdata: Any) -> Any:
    return f(xdata, p)


def _as_inexact(value: object) -> np.ndarray:
    array = np.asarray(foreign.to_numpy(value))
    return array.astype(complex if array.dtype.kind == "c" else float)


def _weighted(f: Callable[..., Any], weight: float) -> Callable[..., Any]:
    return lambda *given: weight * np.asarray(f(*given), float)


def _misfit(xdata: Any, ydata: Any, sigma: Any, y: Vector) -> Vector:
    """Return the gradient of the sum of squares in the model's values, but for a factor."""
    data, spread = np.ravel(ydata).astype(float), np.asarray(1.0 if sigma is None else sigma, float)
    kept = np.ones(data.size, bool)
    if y.size not in (1, data.size):  # SciPy has dropped the points with NaN
        kept = ~np.isnan(data) & ~np.isnan(np.reshape(xdata, (-1, data.size))).any(0)
    if spread.ndim == 2 and spread.size > 1:
        found = np.linalg.solve(spread[np.ix_(kept, kept)], y - data[kept])
    else:
        found = (y - data[kept]) / np.broadcast_to(spread.ravel(), data.shape)[kept] ** 2
    return np.asarray(found.sum(keepdims=True) if y.size == 1 else found)


def _binds(f: Callable[..., Any], *parameters: None, **named: None) -> bool:
    """Tell whether `f` can be called with xdata and these parameters."""
    try:
        signature(f).bind(None, *parameters, **named)
    except (TypeError, ValueError):
        return False
    return True


def calling(f: Callable[..., Any], variables: Variables) -> Callable[..., Any]:
    """How `f` takes its parameters."""
    tree = variables.tree
    is_vector = isinstance(tree, ComplexArray) and len(tree.shape) == 1 and not tree.library
    if variables.plain or is_vector or getattr(tree, "kind", None) in (list, tuple):
        return _spread
    by_name = isinstance(tree, Branch) and all(isinstance(key, str) for key in tree.keys)
    return _by_name if by_name and _binds(f, **dict.fromkeys(getattr(tree, "keys", ()))) else _whole


def _flattened(f: Callable[..., Any], p0: Any) -> Any:
    """Flatten a start with several axes as SciPy does, if `f` takes one argument for each of its numbers."""
    array = as_array(p0) if as_float_vector(p0) is None else None
    if array is None or array.ndim < 2 or not _binds(f, *[None] * array.size):
        return p0
    one_array_each = type(p0) in (list, tuple) and all(isinstance(part, np.ndarray) for part in p0)
    return p0 if one_array_each and _binds(f, *[None] * len(p0)) else array.ravel()


def start_for(f: Callable[..., Any], bounds: Any) -> Any:
    """Return the start that SciPy chooses if it is given none."""
    if (n := count_parameters(f)) < 1:
        raise InputError("The number of parameters cannot be told from the function. Pass p0.")
    if bounds is _UNBOUNDED:
        return np.ones(n)
    limits = flat_bounds(Variables(np.ones(n)), bounds, pairs=False)
    return default_start(limits.lb, limits.ub)


def curve_fit(
    f: Callable[..., Any],
    xdata: Any,
    ydata: Any,
    p0: Any = None,
    sigma: Any = None,
    absolute_sigma: bool = False,
    check_finite: bool | None = None,
    bounds: Any = _UNBOUNDED,
    method: str | None = None,
    jac: Any = None,
    *,
    full_output: bool = False,
    nan_policy: str | None = None,
    backend: str | Backend | None = None,
    sparse: Any = False,
    **kwargs: Any,
) -> Any:
    """Fit a model to data with `scipy.optimize.curve_fit`, using the exact Jacobian.

    If you pass `jac`, it is used instead. The arguments and the results are SciPy's, with these additions.

    Args:
        p0: The start, which may also be a dict or a dataclass. Its fields go to `f` by keyword if their names
            fit, and otherwise it is passed as one argument. The fitted parameters have its structure, and the
            covariance is in the order of `diffiface.ravel`.
        backend: The backend, as for `diffiface.prepare`.
        sparse: `True`, or the sparsity pattern of the Jacobian. It saves work, although SciPy still gets a
            dense matrix.

    >>> curve_fit(lambda t, a, b: a * np.exp(b * t), [0, 1, 2], [2.0, 2.9, 4.6])[0].round(2)
    array([1.94, 0.43])
    """
    f, backend = unprepared(f, backend)
    variables = Variables(start_for(f, bounds) if p0 is None else _flattened(f, p0), "p0", wide=True)
    call, limits = calling(f, variables), functools.partial(flat_bounds, variables, bounds, pairs=False)
    kwargs = flat_options(variables, kwargs, **PER_ENTRY)
    if "callback" in kwargs:
        kwargs["callback"] = variables.callback(kwargs["callback"])
    data = real_data(xdata, ydata, sigma, nan_policy, _as_inexact)
    (xdata, ydata, sigma, nan_policy), function = data[:4], data.model(functools.partial(call, f))
    model = jacobian_model(function, variables, backend, sparse, kwargs.get("jac_sparsity"), bounds=limits)
    model.is_alone = not any(map(callable, kwargs.values()))
    value: Callable[..., Any]
    if jac is None:
        kwargs.pop("jac_sparsity", None)
        kwargs.pop("col_deriv", None)
        value, model.residuals = model.shared_value, functools.partial(_misfit, xdata, ydata, sigma)

        derivative = model.derivative if model.sparse is False else dense(model.derivative)

        def jac(xdata: Any, *p: float) -> Any:
            matrix = derivative(np.array(p), xdata)
            if len(matrix) > 1:
                return matrix
            # A constant model has one row for all points, of which SciPy may have dropped some.
            dropped = nan_policy == "omit" and isinstance(xdata, np.ndarray) and xdata.ndim
            return np.repeat(matrix, xdata.shape[-1] if dropped else np.size(ydata), axis=0)

    elif callable(jac):
        value = variables.structured(function, as_numbers)
        own = variables.structured(data.unwrapping(functools.partial(call, jac)), variables.matrix)

        def jac(xdata: Any, *p: float) -> Any:
            matrix = own(np.array(p), xdata)
            return matrix if data.shape is None else real_rows(matrix + 0j)

    else:
        value = variables.differenced(function)
        if method == "lm" or (method is None and np.isinf([limits().lb, limits().ub]).all()):
            jac = None  # which is how that method is asked for its differences

    used = [xdata]

    def curve(xdata: Any, *p: float) -> Any:
        used[0] = xdata  # as SciPy has converted it, and without any points that it has dropped
        return value(np.array(p), xdata)

    fitted: Callable[..., Any] = curve
    if callable(jac) and sigma is not None and np.size(sigma) == 1:
        # SciPy mishandles one number with a Jacobian, and older releases an array with nan_policy='omit'.
        weight, sigma = 1 / float(np.ravel(sigma)[0]), None
        fitted, jac, ydata = (
            _weighted(curve, weight),
            _weighted(jac, weight),
            weight * np.asarray(ydata, float),
        )
    if not variables.plain:
        bounds = limits()
    elif bounds is _UNBOUNDED and method is None:
        bounds = _NO_BOUNDS
    solve: Any = optimize.curve_fit
    found, *rest = solve(
        *(fitted, xdata, ydata, variables.x0, sigma, absolute_sigma, check_finite),
        *(bounds, method, jac),
        full_output=full_output,
        nan_policy=nan_policy,
        **kwargs,
    )
    model.settle(found, (used[0],))
    return found if variables.plain else variables.unravel(found), *rest
