"""`scipy.optimize.minimize`, with the derivatives that the method can use."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from scipy import optimize

from ..protocol import Backend
from .bounds import flat_bounds
from .constraints import completed, listed
from .model import Model, as_args, dense
from .variables import Variables, as_float64

_NO_DERIVATIVES = ("nelder-mead", "powell", "cobyla", "cobyqa")
#: For the methods that use second derivatives: the operator that suits them, without and with `sparse`.
_SECOND = {
    "newton-cg": ("hvp", "hessian"),
    "trust-constr": ("hvp", "hessian"),
    "trust-ncg": ("hvp", "hvp"),
    "trust-krylov": ("hvp", "hvp"),
    "dogleg": ("hessian", "hessian"),
    "trust-exact": ("hessian", "hessian"),
}


def _first_result(f: Callable[..., Any], *args: Any) -> Any:
    return f(*args)[0]


def _own_derivatives(variables: Variables, fun: Any, jac: Any, hess: Any, hessp: Any) -> dict[str, Any]:
    """The user's functions, which take and may return x0's structure."""

    def flat(gradient: Any) -> Any:
        return variables.flat(gradient, "The derivative")

    def value(y: Any) -> Any:
        return (as_float64(y[0]), flat(y[1])) if jac is True else as_float64(y)

    def product(x: Any, p: Any, *args: Any) -> Any:
        return hessp(x, variables.unravel(p), *args)

    return {
        "fun": variables.structured(fun, value),
        "jac": variables.structured(jac, flat),
        "hess": variables.structured(hess),
        "hessp": hessp if variables.plain or hessp is None else variables.structured(product, flat),
    }


def minimize(
    fun: Callable[..., Any],
    x0: Any,
    args: Any = (),
    method: str | Callable[..., Any] | None = None,
    jac: Any = None,
    hess: Any = None,
    hessp: Callable[..., Any] | None = None,
    bounds: Any = None,
    constraints: Any = (),
    tol: float | None = None,
    callback: Callable[..., Any] | None = None,
    options: dict[str, Any] | None = None,
    *,
    backend: str | Backend | None = None,
    sparse: Any = False,
) -> Any:
    """SciPy's `minimize`. Derivatives that the method can use and that are not given are supplied exactly.

    x0 may be any structure, with `bounds` in the same one, and the result's `x` has it too. `sparse` is
    the pattern of the Hessian, or `True`, which finds that and those of the constraints.

    >>> minimize(lambda p: (p["a"] - 3) ** 2, {"a": 0.0}, bounds={"a": (None, 2)}).x
    {'a': np.float64(2.0)}
    """
    variables, constraints, is_sparse = (
        Variables(x0),
        listed(constraints),
        sparse is not False and sparse is not None,
    )
    if method is None:
        method = "SLSQP" if constraints else "BFGS" if bounds is None else "L-BFGS-B"
    name = method.lower() if isinstance(method, str) else "custom"
    given = _own_derivatives(variables, fun, jac, hess, hessp)

    ops = ["gradient"] * (name not in _NO_DERIVATIVES and not jac)
    if name in _SECOND and hess is None and hessp is None and not isinstance(jac, str):
        ops.append(_SECOND[name][is_sparse])
    model = Model(
        functools.partial(_first_result, fun) if jac is True else fun,
        variables,
        backend,
        ops,
        sparse=sparse,
        for_scipy=True,
    )
    if "gradient" in ops:
        given |= {"fun": model.shared_value, "jac": model.derivative}
    elif backend is not None and not jac:
        given["fun"] = model.value
    if "hvp" in ops:
        given["hessp"] = model.hvp
    if "hessian" in ops:
        given["hess"] = model.hessian if _SECOND[name][0] == "hvp" else dense(model.hessian)

    order = 2 if name == "trust-constr" else 1 if name in ("slsqp", "custom") else 0
    if order == 2 and is_sparse:
        options = {"sparse_jacobian": True, **(options or {})}
    solve: Any = optimize.minimize
    result = solve(
        **given,
        x0=variables.x0,
        args=as_args(args),
        method=method,
        bounds=bounds if variables.plain or bounds is None else flat_bounds(variables, bounds, pairs=True),
        constraints=[completed(each, variables, order, backend, sparse is True) for each in constraints],
        tol=tol,
        callback=variables.callback(callback),
        options=options,
    )
    return variables.finished(result)
