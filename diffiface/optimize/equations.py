"""SciPy's `least_squares` and `root`, with exact Jacobians."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

from scipy import optimize

from ..protocol import Backend
from .bounds import flat_bounds, side
from .model import Model, as_args, dense
from .variables import Variables, as_vector, is_vector


def _with_keywords(f: Callable[..., Any], x: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return f(x, *args, **keywords)


def least_squares(
    fun: Callable[..., Any],
    x0: Any,
    jac: Any = None,
    bounds: Any = (-math.inf, math.inf),
    method: str = "trf",
    ftol: float | None = 1e-8,
    xtol: float | None = 1e-8,
    gtol: float | None = 1e-8,
    x_scale: Any = None,
    loss: Any = "linear",
    f_scale: float = 1.0,
    diff_step: Any = None,
    tr_solver: str | None = None,
    tr_options: dict[str, Any] | None = None,
    jac_sparsity: Any = None,
    max_nfev: int | None = None,
    verbose: int = 0,
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    callback: Callable[..., Any] | None = None,
    workers: Any = None,
    *,
    backend: str | Backend | None = None,
    sparse: Any = False,
) -> Any:
    """SciPy's `least_squares`, with the exact Jacobian unless `jac` is given.

    x0 and the residuals may be any structures. `sparse` is `True` or a pattern, as `jac_sparsity` is.

    >>> least_squares(lambda x: [x[0] ** 2 - 4, x[1] - x[0]], [1.0, 0.0]).x.round(6)
    array([2., 2.])
    """
    variables, args, kwargs = Variables(x0, wide=True), tuple(args), dict(kwargs or {})
    if jac is None:
        pattern = sparse if jac_sparsity is None else jac_sparsity
        model = Model(
            functools.partial(_with_keywords, fun),
            variables,
            backend,
            ["jacobian"],
            scalar=False,
            sparse=pattern,
            for_scipy=True,
        )
        takes_sparse = method != "lm" and tr_solver != "exact"
        fun, jac = model.shared_value, model.derivative if takes_sparse else dense(model.derivative)
        args, kwargs, jac_sparsity = (args, kwargs), {}, None
    else:
        fun, jac = variables.structured(fun, as_vector), variables.structured(jac)
    if not variables.plain:
        bounds = flat_bounds(variables, bounds, pairs=False)
        x_scale = (
            x_scale
            if x_scale is None or isinstance(x_scale, str)
            else side(variables.tree, x_scale, "x_scale", 1.0)
        )
    # Older releases of SciPy lack these, or have other defaults for them.
    optional = {
        "x_scale": x_scale,
        "tr_options": tr_options,
        "callback": variables.callback(callback),
        "workers": workers,
    }
    solve: Any = optimize.least_squares
    result = solve(
        *(fun, variables.x0, jac, bounds, method, ftol, xtol, gtol),
        **{name: value for name, value in optional.items() if value is not None},
        loss=loss,
        f_scale=f_scale,
        diff_step=diff_step,
        tr_solver=tr_solver,
        jac_sparsity=jac_sparsity,
        max_nfev=max_nfev,
        verbose=verbose,
        args=args,
        kwargs=kwargs,
    )
    return variables.finished(result)


def root(
    fun: Callable[..., Any],
    x0: Any,
    args: Any = (),
    method: str = "hybr",
    jac: Any = None,
    tol: float | None = None,
    callback: Callable[..., Any] | None = None,
    options: dict[str, Any] | None = None,
    *,
    backend: str | Backend | None = None,
    sparse: Any = False,
) -> Any:
    """SciPy's `root`. The methods that take a Jacobian, `hybr` and `lm`, get the exact one by default.

    >>> root(lambda x: x**3 - 8, 1.0).x.round(6)
    array([2.])
    """
    solve: Any = optimize.root
    ops = ["jacobian"] * (method.lower() in ("hybr", "lm") and not jac)
    if is_vector(x0) and backend is None and not ops:
        return solve(fun, x0, args, method, jac, tol, callback, options)
    variables = Variables(x0)
    model = Model(fun, variables, backend, ops, scalar=False, sparse=sparse, for_scipy=True)
    if ops:  # hybr updates its Jacobian by itself for many steps
        fun, jac = model.shared_value if method.lower() == "lm" else model.value, dense(model.derivative)
        options = {**(options or {}), "col_deriv": False}
    elif jac is True:
        fun = variables.structured(fun, lambda pair: (as_vector(pair[0]), pair[1]))
    else:
        fun, jac = (
            variables.structured(fun, as_vector) if backend is None else model.value,
            variables.structured(jac),
        )
    callback = variables.structured(callback)
    return variables.finished(solve(fun, variables.x0, as_args(args), method, jac, tol, callback, options))
