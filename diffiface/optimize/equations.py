"""SciPy's `least_squares` and `root`, with exact Jacobians."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import optimize

from ..errors import warn
from ..protocol import Backend
from ..trace.callers import adapter
from .bounds import RELATIVE_STEP, flat_bounds, flat_options
from .complex_parts import real_rows, with_real_residuals
from .model import Args, Model, as_args, dense, jacobian_model
from .numbers import as_array, as_numbers
from .prepared import unprepared
from .variables import Variables

#: The options of `least_squares` and `leastsq` with a number for each entry, and its value for a gap.
PER_ENTRY = {"x_scale": 1.0, "diff_step": RELATIVE_STEP, "diag": 1.0}
#: The default of hybr is finer than float32, so that rounding would decide whether it reports success.
_FLOAT32_XTOL = 8 * float(np.finfo(np.float32).eps)


@adapter
def _with_keywords(f: Callable[..., Any], x: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return f(x, *args, **keywords)


def _with_real_rows(jac: Callable[..., object], /, *args: object, **options: object) -> object:
    return real_rows(jac(*args, **options))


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
    """Solve a least-squares problem with `scipy.optimize.least_squares`, using the exact Jacobian.

    If you pass `jac`, it is used instead. The arguments and the result are SciPy's, with these additions.

    Args:
        fun: The function, whose residuals may also be complex, or a structure such as a dict.
        x0: The start, which may also be complex, or a structure. The `x` of the result has that structure,
            and `bounds` may have it.
        backend: The backend, as for `diffiface.prepare`.
        sparse: `True` finds the sparsity pattern of the Jacobian. You may also pass the pattern, here or as
            `jac_sparsity`.

    >>> least_squares(lambda x: [x[0] ** 2 - 4, x[1] - x[0]], [1.0, 0.0]).x.round(6)
    array([2., 2.])
    """
    fun, backend = unprepared(fun, backend)
    variables, args, kwargs = Variables(x0, wide=True), tuple(args), dict(kwargs or {})
    limits = functools.partial(flat_bounds, variables, bounds, pairs=False)
    fun = fun if isinstance(jac, str) and jac == "cs" else with_real_residuals(fun)
    residuals, model_args = functools.partial(_with_keywords, fun), (args, kwargs)
    model = jacobian_model(residuals, variables, backend, sparse, jac_sparsity, bounds=limits)
    model.is_alone = callback is None and not callable(loss)
    if jac is None:
        takes_sparse = method != "lm" and tr_solver != "exact"
        fun, jac = model.shared_value, model.derivative if takes_sparse else dense(model.derivative)
        args, kwargs, jac_sparsity = model_args, {}, None
    elif callable(jac):
        fun = variables.structured(fun, as_numbers)
        jac = functools.partial(_with_real_rows, variables.structured(jac, variables.matrix))
    else:
        fun = variables.differenced(fun)
    # Older releases of SciPy lack some of these, or have other defaults for them.
    optional = {
        "x_scale": x_scale,
        "diff_step": diff_step,
        "tr_options": tr_options,
        "callback": variables.callback(callback),
        "workers": workers,
    }
    optional = flat_options(variables, optional, **PER_ENTRY)
    solve: Any = optimize.least_squares
    result = solve(
        *(fun, variables.x0, jac, bounds if variables.plain else limits(), method, ftol, xtol, gtol),
        **{name: value for name, value in optional.items() if value is not None},
        loss=loss,
        f_scale=f_scale,
        tr_solver=tr_solver,
        jac_sparsity=jac_sparsity,
        max_nfev=max_nfev,
        verbose=verbose,
        args=args,
        kwargs=kwargs,
    )
    model.settle(result.x, model_args)
    return variables.finished(result)


def _residuals_at(x: Any, fun: Callable[..., Any], jac: Any, args: Args, size: int) -> NDArray[Any] | None:
    """Evaluate the equations at a start in one form, or return `None` if they do not take that form."""
    try:
        with np.errstate(all="ignore"):
            y = fun(x, *args)
            y, matrix = y if jac is True else (y, jac(x, *args) if callable(jac) else None)
        residuals = as_numbers(y)
        fits = matrix is None or as_numbers(matrix).size == residuals.size * size
    except Exception:
        return None
    # Given a vector, MINPACK takes only a vector back.
    is_matrix = getattr(x, "ndim", 0) == 1 and getattr(y, "ndim", 0) > 1
    return residuals if fits and not is_matrix and residuals.size >= size else None


def _prefers_scipys_start(
    fun: Callable[..., Any], jac: Any, args: Args, ours: Variables, shape: tuple[int, ...]
) -> bool:
    """Tell whether the equations are written for an array of `shape`, and not for the start as it is given.

    SciPy flattens a matrix for some methods, and makes an array of nested lists, where we keep the structure.
    Only calls can show which was meant. They are made beside the start, whose entries are often all alike.
    """
    size = ours.x0.size
    point = ours.x0 + 1e-3 * np.where(ours.x0 == 0, 1, ours.x0) * np.linspace(0.5, 1, size)
    theirs = _residuals_at(point.reshape(shape).copy(), fun, jac, args, size)
    if theirs is None:
        return False
    kept = _residuals_at(ours.unravel(point), fun, jac, args, size)
    if kept is None or kept.size != theirs.size:
        return kept is None or kept.size != size
    if np.allclose(kept, theirs, rtol=1e-4, atol=1e-5 * np.max(abs(kept)), equal_nan=True):
        return False
    if size in getattr(ours.tree, "shape", ()):  # a row or a column is a vector
        return True
    warn(
        f"The function gets x0 as it is given. SciPy would pass an array of shape {shape}, for which the "
        "function gives other values. Pass that array for SciPy's meaning, or {'x': x0} to keep this one.",
        UserWarning,
    )
    return False


def _residuals_and_jacobian(variables: Variables, pair: Any) -> Any:
    return as_numbers(pair[0]), variables.matrix(pair[1])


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
    """Solve a system of equations with `scipy.optimize.root`, using the exact Jacobian.

    Only the methods `"hybr"` and `"lm"` use a Jacobian. If you pass `jac`, it is used instead. The arguments
    and the result are SciPy's, with these additions.

    Args:
        x0: The start, which may also be a structure, such as a dict. The `x` of the result has that
            structure.
        backend: The backend, as for `diffiface.prepare`. If you name one, it also computes the values that
            would otherwise come from plain calls.
        sparse: `True`, or the sparsity pattern of the Jacobian. It saves work, although SciPy still gets a
            dense matrix.

    >>> root(lambda x: x**3 - 8, 1.0).x.round(6)
    array([2.])
    """
    args, minpack = as_args(args), method.lower() in ("hybr", "lm")
    jac = True if jac and not callable(jac) and not isinstance(jac, str) else jac
    fun, backend = unprepared(fun, backend, takes_pair=jac is True)
    ops = ["jacobian"] * (minpack and not jac)
    as_given = not ops and backend is None
    variables = Variables(x0, wide=minpack, allow_complex=as_given)
    if not jac and (any(variables.are_pairs) or method.lower() == "lm"):
        fun = with_real_residuals(fun)
    if (array := as_array(x0)) is not None and not any(variables.are_pairs):
        theirs = array.ravel() if minpack else array
        differs = getattr(variables.tree, "shape", None) != theirs.shape
        if differs and _prefers_scipys_start(fun, jac, args, variables, theirs.shape):
            variables = Variables(theirs, as_scipy=False, wide=minpack, allow_complex=as_given)
    model = Model(fun, variables, backend, ops, scalar=False, sparse=sparse, for_scipy=True)
    model.is_alone = callback is None and not jac
    options = flat_options(variables, options, diag=1.0)
    if method.lower() == "hybr" and tol is None and variables.is_float32:
        options.setdefault("xtol", _FLOAT32_XTOL)
    if ops:  # hybr updates its Jacobian by itself for many steps
        fun, jac = model.shared_value if method.lower() == "lm" else model.value, dense(model.derivative)
        options["col_deriv"] = False
    elif jac is True:
        fun = variables.structured(fun, functools.partial(_residuals_and_jacobian, variables))
    else:
        adapt = variables.structured if jac else variables.differenced
        fun = adapt(fun, as_numbers) if backend is None else model.value
        jac = variables.structured(jac, variables.matrix)
    start = array.ravel() if as_given and variables.plain and array is not None else variables.x0
    solve: Any = optimize.root
    result = solve(fun, start, args, method, jac, tol, variables.structured(callback), options)
    model.settle(result.x, args)
    return variables.finished(result)
