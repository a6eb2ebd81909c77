"""SciPy's `curve_fit`, with the exact Jacobian."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import optimize

from ..errors import InputError
from ..protocol import Backend
from ..structures.trees import Branch, branch_of
from .bounds import flat_bounds
from .model import Model, dense
from .variables import Variables, as_vector


def _spread(f: Callable[..., Any], p: Any, xdata: Any) -> Any:
    return f(xdata, *p)


def _by_name(f: Callable[..., Any], p: Any, xdata: Any) -> Any:
    fields: Any = branch_of(p)
    return f(xdata, **{key: fields.child(p, key) for key in fields.keys})


def _whole(f: Callable[..., Any], p: Any, xdata: Any) -> Any:
    return f(xdata, p)


def _calling(f: Callable[..., Any], variables: Variables) -> Callable[..., Any]:
    """How `f` takes its parameters."""
    tree = variables.tree
    if variables.plain or getattr(tree, "kind", None) in (list, tuple):
        return _spread
    try:
        inspect.signature(f).bind(None, **dict.fromkeys(tree.keys if isinstance(tree, Branch) else ()))
    except (TypeError, ValueError):
        return _whole
    return _by_name


def _default_start(f: Callable[..., Any], bounds: Any) -> Any:
    """As SciPy chooses it."""
    kinds = inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD
    n = sum(parameter.kind in kinds for parameter in inspect.signature(f).parameters.values()) - 1
    if n < 1:
        raise InputError("The number of parameters cannot be told from the function. Pass p0.")
    limits = flat_bounds(Variables(np.ones(n)), bounds, pairs=False)
    low, high = np.isfinite(limits.lb), np.isfinite(limits.ub)
    with np.errstate(invalid="ignore"):
        return np.select(
            [low & high, low, high], [(limits.lb + limits.ub) / 2, limits.lb + 1, limits.ub - 1], 1
        )


def curve_fit(
    f: Callable[..., Any],
    xdata: Any,
    ydata: Any,
    p0: Any = None,
    sigma: Any = None,
    absolute_sigma: bool = False,
    check_finite: bool | None = None,
    bounds: Any = (-math.inf, math.inf),
    method: str | None = None,
    jac: Any = None,
    *,
    full_output: bool = False,
    nan_policy: str | None = None,
    backend: str | Backend | None = None,
    sparse: Any = False,
    **kwargs: Any,
) -> Any:
    """SciPy's `curve_fit`, with the exact Jacobian unless `jac` is given.

    A p0 that is a dict or a dataclass goes to `f` by keyword if its names fit, and else as one argument.

    >>> curve_fit(lambda t, a, b: a * np.exp(b * t), [0, 1, 2], [2.0, 2.9, 4.6])[0].round(2)
    array([1.94, 0.43])
    """
    variables = Variables(_default_start(f, bounds) if p0 is None else p0, "p0", wide=True)
    call = _calling(f, variables)
    if jac is None:
        pattern = kwargs.pop("jac_sparsity", None)
        kwargs.pop("col_deriv", None)
        model = Model(
            functools.partial(call, f),
            variables,
            backend,
            ["jacobian"],
            scalar=False,
            sparse=sparse if pattern is None else pattern,
            for_scipy=True,
        )
        value: Any = model.shared_value

        def derivative(p: Any, xdata: Any) -> Any:
            matrix = dense(model.derivative)(p, xdata)
            points = np.shape(xdata)[-1] if nan_policy == "omit" else np.size(ydata)
            return np.repeat(matrix, points, axis=0) if len(matrix) == 1 else matrix  # a constant model

    else:
        value = variables.structured(functools.partial(call, f), as_vector)
        derivative = variables.structured(functools.partial(call, jac))
    solve: Any = optimize.curve_fit
    found, *rest = solve(
        lambda xdata, *p: value(np.array(p), xdata),
        *(xdata, ydata, variables.x0, sigma, absolute_sigma, check_finite),
        bounds if variables.plain else flat_bounds(variables, bounds, pairs=False),
        method,
        jac if isinstance(jac, str) else lambda xdata, *p: derivative(np.array(p), xdata),
        full_output=full_output,
        nan_policy=nan_policy,
        **kwargs,
    )
    return found if variables.plain else variables.unravel(found), *rest
