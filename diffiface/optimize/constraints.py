"""Constraints in either of SciPy's spellings, with the derivatives that they lack."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy.optimize import BFGS, Bounds, LinearConstraint, NonlinearConstraint
from scipy.sparse.linalg import LinearOperator

from ..errors import InputError
from ..protocol import Backend
from ..runtime.results import flatten_result
from ..trace.callers import adapter
from .bounds import RELATIVE_STEP, flat_options
from .model import Args, Model, as_args, dense, jacobian_model
from .numbers import as_numbers
from .variables import Variables


@adapter
def weighted_call(fun: Callable[..., Any], x: Any, weights: Any, *args: Any) -> Any:
    """`weights @ fun(x, *args)`, for a result of any structure and library, which may be traced."""
    total, start = 0.0, 0
    for part in flatten_result(fun(x, *args), False, "arrays")[0]:
        stop = start + math.prod(shape := np.shape(part))
        total, start = total + (weights[start:stop].reshape(shape) * part).sum(), stop
    return total


def listed(constraints: Any) -> list[Any]:
    one = isinstance(constraints, dict | NonlinearConstraint | LinearConstraint)
    return [] if constraints is None else [constraints] if one else list(constraints)


def new_style(constraint: Any) -> tuple[Any, tuple[Any, ...]]:
    """A constraint of the user's own as a new object, and the args that its functions take."""
    if isinstance(constraint, NonlinearConstraint | LinearConstraint):
        return copy.copy(constraint), ()
    kind = str(constraint.get("type")).lower() if isinstance(constraint, dict) else None
    if kind not in ("eq", "ineq") or not callable(constraint.get("fun")):
        raise InputError(
            f"{constraint!r} is no constraint. Give a NonlinearConstraint, a LinearConstraint, or a dict "
            "with 'fun' and a 'type' of 'eq' or 'ineq'."
        )
    upper, args = 0 if kind == "eq" else np.inf, constraint.get("args", ())
    made = NonlinearConstraint(constraint["fun"], 0, upper, constraint.get("jac") or "2-point")
    return made, tuple(args) if np.iterable(args) and not isinstance(args, Mapping | str) else as_args(args)


@adapter
def _call_with(function: Callable[..., Any], args: Args, *given: Any) -> Any:
    return function(*given, *args)


def with_args(function: Any, args: Args) -> Any:
    return functools.partial(_call_with, function, args) if args and callable(function) else function


def _as_rows(jac: Callable[..., Any], *given: Any) -> Any:
    found = jac(*given)
    return found if hasattr(found, "tocsr") else np.atleast_2d(found)


def _curvature(model: Model, args: tuple[Any, ...]) -> Callable[[Any, Any], Any]:
    def hess(x: Any, v: Any) -> Any:
        x, v = np.array(x, float), model.variables.converted(np.array(v, float))
        if model.sparse:
            return model.hessian(x, v, *args)
        make: Any = LinearOperator
        return make((x.size, x.size), lambda p: model.hvp(x, p, v, *args), dtype=float)

    return hess


def completed(
    constraint: Any,
    variables: Variables,
    order: int,
    backend: str | Backend | None,
    sparse: bool,
    bounds: Callable[[], Bounds] | None,
) -> tuple[Any, Callable[[Any], None] | None]:
    """Supply a constraint's missing derivatives up to `order`, and keep the spelling that it came in.

    The second result makes the plain call of its function at the solution.
    """
    made, args = new_style(constraint)
    if isinstance(made, LinearConstraint):
        return made, None
    fun = made.fun
    model = jacobian_model(fun, variables, backend, sparse, made.finite_diff_jac_sparsity, bounds=bounds)
    # A constraint's own default cannot be told from the same choice made by the user.
    lacks_jac = order > 0 and made.jac == "2-point"
    if lacks_jac:
        value, jac = model.shared_value, model.derivative if order > 1 else dense(model.derivative)
        made.finite_diff_jac_sparsity = None
    elif callable(made.jac):
        adapt = variables.differenced if isinstance(made.hess, str) else variables.structured
        value, jac = variables.structured(fun, as_numbers), adapt(made.jac, variables.matrix)
        if order > 1:  # SciPy would make a column of one constraint's gradient
            jac = functools.partial(_as_rows, jac)
    else:
        value, jac = variables.differenced(fun), made.jac
    made.fun, made.jac = with_args(value, args), with_args(jac, args)
    step = {"finite_diff_rel_step": made.finite_diff_rel_step}
    vars(made).update(flat_options(variables, step, finite_diff_rel_step=RELATIVE_STEP))

    lacks_hess = type(made.hess) is BFGS or (lacks_jac and replaces_differences(made.hess, variables))
    made.hess = variables.structured(made.hess) if callable(made.hess) else copy.deepcopy(made.hess)
    if order > 1 and lacks_hess and callable(made.jac):
        weighted = functools.partial(weighted_call, fun)
        summed = Model(weighted, variables, backend, sparse=sparse, for_scipy=True, bounds=bounds)
        summed.sibling = model
        # A constraint may have its own Jacobian because it cannot be recorded. It then keeps SciPy's BFGS.
        if lacks_jac or summed.can_prepare(
            "hessian" if sparse else "hvp",
            (variables.converted(np.ones(np.size(made.fun(variables.x0.copy())))), *args),
        ):
            made.hess = _curvature(summed, args)
    if isinstance(constraint, dict) and order < 2:
        made = {"type": constraint["type"], "fun": made.fun} | (
            {"jac": made.jac} if callable(made.jac) else {}
        )
    return made, functools.partial(model.settle, args=args)


def replaces_differences(hess: Any, variables: Variables) -> bool:
    """Tell whether `hess` asks an exact gradient for complex steps, or for steps too fine for float32."""
    return isinstance(hess, str) and (hess == "cs" or variables.is_float32)
