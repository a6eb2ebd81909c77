"""`scipy.optimize.minimize`, with the derivatives that the method can use."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from scipy import optimize

from ..protocol import Backend
from .bounds import RELATIVE_STEP, flat_bounds, flat_options
from .constraints import completed, listed, replaces_differences
from .model import Model, as_args, dense
from .numbers import as_numbers
from .prepared import first_result, unprepared
from .variables import Variables

NO_DERIVATIVES = ("nelder-mead", "powell", "cobyla", "cobyqa")
#: For the methods that use second derivatives: the operator that suits them, without and with `sparse`.
SECOND = {
    "newton-cg": ("hvp", "hessian"),
    "trust-constr": ("hvp", "hessian"),
    "trust-ncg": ("hvp", "hvp"),
    "trust-krylov": ("hvp", "hvp"),
    "dogleg": ("hessian", "hessian"),
    "trust-exact": ("hessian", "hessian"),
}


class _Watched:
    """A function that remembers its latest point, so that a call at the solution is not made twice."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.latest = function, b""

    def __call__(self, x: Any, *args: Any) -> Any:
        self.latest = np.asarray(x).tobytes()
        return self.function(x, *args)


def _one_number(y: Any) -> Any:
    return as_numbers(y).squeeze()


def _value_and_gradient(variables: Variables, pair: Any) -> Any:
    return _one_number(pair[0]), variables.flat(pair[1])


def _own_derivatives(variables: Variables, fun: Any, jac: Any, hess: Any, hessp: Any) -> dict[str, Any]:
    """Adapt the user's functions, which take and may return x0's structure."""

    def product(x: Any, p: Any, *args: Any) -> Any:
        return hessp(x, variables.unravel(p), *args)

    adapt = variables.differenced if isinstance(jac, str) or isinstance(hess, str) else variables.structured
    return {
        "fun": adapt(fun, functools.partial(_value_and_gradient, variables) if jac is True else _one_number),
        "jac": adapt(jac, variables.flat),
        "hess": variables.structured(hess),
        "hessp": hessp if variables.plain or hessp is None else variables.structured(product, variables.flat),
    }


def flat_method_options(variables: Variables, method: str, given: dict[str, Any] | None) -> dict[str, Any]:
    """Copy the options, with those that have a number for each entry of x0 flattened."""
    absent = {"eps": RELATIVE_STEP, "finite_diff_rel_step": RELATIVE_STEP}
    absent |= {"scale": 1.0, "offset": 0.0} if method == "tnc" else {}
    options = flat_options(variables, given, **{} if method == "custom" else absent)
    name = {"nelder-mead": "initial_simplex", "powell": "direc"}.get(method)
    if name and (rows := options.get(name)) is not None:  # Powell's method writes into its rows
        options[name] = np.array(rows if variables.plain else [variables.flat(row, name) for row in rows])
    return options


def default_method(constraints: Sequence[object], bounds: object) -> str:
    return "SLSQP" if constraints else "BFGS" if bounds is None else "L-BFGS-B"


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
    """Minimise a function with `scipy.optimize.minimize`, using exact derivatives.

    Each derivative that the method can use is supplied, unless you pass it yourself. Pass `jac="2-point"` to
    get SciPy's finite differences. The arguments and the result are SciPy's, with these additions.

    Args:
        x0: The start, which may also be a structure, such as a dict or a dataclass. Your functions then get
            that structure, and the `x` of the result has it.
        bounds: Besides SciPy's forms, this may be the structure of `x0` with a pair `(lower, upper)` in each
            place, or a pair of such structures.
        backend: The backend, as for `diffiface.prepare`. If you name one, it also computes the values for
            methods that use no derivatives.
        sparse: `True` finds the sparsity patterns of the Hessian and of the constraints' Jacobians. You may
            also pass the pattern of the Hessian.

    >>> minimize(lambda p: (p["a"] - 3) ** 2, {"a": 0.0}, bounds={"a": (None, 2)}).x
    {'a': np.float64(2.0)}
    """
    fun, backend = unprepared(fun, backend, takes_pair=jac is True)
    variables, constraints, args = Variables(x0), listed(constraints), as_args(args)
    is_sparse = sparse is not False and sparse is not None
    method = default_method(constraints, bounds) if method is None else method
    name = method.lower() if isinstance(method, str) else "custom"
    bounds = list(bounds) if isinstance(bounds, Iterator) else copy.copy(bounds)  # SciPy assigns to a Bounds
    limits = functools.partial(flat_bounds, variables, bounds, pairs=True)

    ops = ["gradient"] * (name not in NO_DERIVATIVES and not jac)
    if ops and name in SECOND and replaces_differences(hess, variables):
        hess = None
    given = _own_derivatives(variables, fun, jac, hess, hessp)
    given["fun"] = watched = _Watched(given["fun"])
    if name in SECOND and hess is None and hessp is None and not isinstance(jac, str):
        ops.append(SECOND[name][is_sparse])
    value = functools.partial(first_result, fun) if jac is True else fun
    model = Model(value, variables, backend, ops, sparse=sparse, for_scipy=True, bounds=limits)
    model.is_alone = not (
        constraints or jac is True or any(map(callable, [method, jac, hess, hessp, callback]))
    )
    # A function may have its own gradient because it cannot be recorded. These methods need no more.
    if ops == ["hvp"] and name in ("newton-cg", "trust-constr") and not model.can_prepare("hvp", args):
        ops = []
    if "gradient" in ops:
        given |= {"fun": model.shared_value, "jac": model.derivative}
    elif backend is not None and not jac:
        given["fun"] = model.value
    if "hvp" in ops:
        given["hessp"] = model.hvp
    if "hessian" in ops:
        given["hess"] = model.hessian if SECOND[name][0] == "hvp" else dense(model.hessian)

    order = 2 if name == "trust-constr" else 1 if name in ("slsqp", "custom") else 0
    options = flat_method_options(variables, name, options)
    if order == 2 and is_sparse:
        options.setdefault("sparse_jacobian", True)
    elif isinstance(jac, str) and backend is None:
        order = 0  # SciPy's differences were asked for, so the constraints need not be recordable either
    parts = [completed(each, variables, order, backend, sparse is True, limits) for each in constraints]
    solve: Any = optimize.minimize
    result = solve(
        **given,
        x0=variables.x0.copy(),
        args=args,
        method=method,
        bounds=bounds if variables.plain or bounds is None else limits(),
        constraints=[constraint for constraint, _ in parts],
        tol=tol,
        callback=variables.callback(callback),
        options=options,
    )
    if (solution := getattr(result, "x", None)) is None:  # a method of the user's own may return anything
        return result
    for _, settle in parts:
        if settle:
            settle(solution)
    if ops or parts or watched.latest != np.asarray(solution).tobytes():
        model.settle(solution, args)
    return variables.finished(result)
