"""SciPy's `solve_ivp`, with exact Jacobians for the implicit methods."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy
from scipy import integrate
from scipy.sparse import coo_array

from .optimize.bounds import side
from .optimize.model import Model, dense
from .optimize.variables import Variables, is_vector
from .protocol import Backend

__all__ = ["solve_ivp"]

_IMPLICIT = integrate.Radau, integrate.BDF, integrate.LSODA
#: Whether LSODA wants the rows that its factorisation fills in, too.
_PADDED = np.lib.NumpyVersion(scipy.__version__) < "1.16.0"


def _rate(
    fun: Callable[..., Any], variables: Variables, vectorized: bool, y: Any, t: float, *args: Any
) -> Any:
    return variables.parts(fun(t, y[:, None] if vectorized else y, *args), "The result")


def _banded(matrix: Any, lower: int, upper: int) -> Any:
    """As LSODA takes it. Entries outside the band are dropped, as the user has asked."""
    entries, packed = coo_array(matrix), np.zeros((lower + upper + 1 + lower * _PADDED, matrix.shape[1]))
    rows = upper + entries.row - entries.col
    inside = (rows >= 0) & (rows <= lower + upper)
    packed[rows[inside], entries.col[inside]] = entries.data[inside]
    return packed


def _on_vector(function: Any, variables: Variables) -> Any:
    """For a function of `(t, y, *args)`, whose attributes SciPy reads if it is an event."""
    if variables.plain or not callable(function):
        return function
    return functools.wraps(function)(lambda t, y, *args: function(t, variables.unravel(y), *args))


def _over_time(variables: Variables, rows: Any) -> Any:
    parts, start = [], 0
    for _, leaf in variables.leaves():
        size = math.prod(leaf.shape)
        parts.append(rows[start : start + size].reshape(*leaf.shape, rows.shape[1]))
        start += size
    return variables.tree.build(iter(parts))


def solve_ivp(
    fun: Callable[..., Any],
    t_span: Any,
    y0: Any,
    method: Any = "RK45",
    t_eval: Any = None,
    dense_output: bool = False,
    events: Any = None,
    vectorized: bool = False,
    args: Any = None,
    *,
    backend: str | Backend | None = None,
    sparse: Any = False,
    **options: Any,
) -> Any:
    """SciPy's `solve_ivp`. Radau, BDF and LSODA get the exact Jacobian unless `jac` is given.

    y0 may be any structure, which `fun` then takes and returns, and the result's `y` has with time as the
    last axis. `sparse` is `True` or a pattern, as `jac_sparsity` is.

    >>> solve_ivp(lambda t, y: -1000 * (y - np.cos(t)), (0, 1), [0.0], "Radau").y[0, -1].round(3)
    np.float64(0.541)
    """
    solve: Any = integrate.solve_ivp
    kind = getattr(integrate, method, None) if isinstance(method, str) else method
    lacks_jac = isinstance(kind, type) and issubclass(kind, _IMPLICIT) and options.get("jac") is None
    if is_vector(y0) and backend is None and not lacks_jac:
        return solve(fun, t_span, y0, method, t_eval, dense_output, events, vectorized, args, **options)

    variables, bands = Variables(y0, "y0", wide=True), [options.get(name) for name in ("lband", "uband")]
    pattern = options.pop("jac_sparsity", None) if lacks_jac else None
    rate = functools.partial(_rate, fun, variables, vectorized and variables.plain)
    model = Model(
        rate,
        variables,
        backend,
        ["jacobian"] * lacks_jac,
        scalar=False,
        sparse=sparse if pattern is None else pattern,
        for_scipy=True,
    )

    def jac(t: float, y: Any, *args: Any) -> Any:
        if not issubclass(kind, integrate.LSODA):  # type: ignore[arg-type]
            return model.derivative(y, float(t), *args)
        if bands == [None, None]:
            return dense(model.derivative)(y, float(t), *args)
        return _banded(model.derivative(y, float(t), *args), bands[0] or 0, bands[1] or 0)

    if lacks_jac or "jac" in options:
        options["jac"] = jac if lacks_jac else _on_vector(options["jac"], variables)
    if not variables.plain and "atol" in options:
        options["atol"] = side(variables.tree, options["atol"], "atol", 1e-6)
    events = (
        [_on_vector(e, variables) for e in events] if np.iterable(events) else _on_vector(events, variables)
    )
    result = solve(
        lambda t, y, *args: model.value(y, float(t), *args),
        *(t_span, variables.x0, method, t_eval, dense_output, events, False, args),
        **options,
    )
    if not variables.plain:
        result.y = _over_time(variables, np.reshape(result.y, (variables.x0.size, -1)))
    return result
