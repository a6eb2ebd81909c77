"""Constraints in either of SciPy's spellings, with the derivatives that they lack."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import BFGS, LinearConstraint, NonlinearConstraint
from scipy.sparse.linalg import LinearOperator

from ..errors import InputError
from ..protocol import Backend
from ..structures.results import flatten_result
from .model import Model, as_args, dense
from .variables import Variables, as_vector


def weighted_call(fun: Callable[..., Any], x: Any, weights: Any, *args: Any) -> Any:
    """`weights @ fun(x, *args)`, for a result of any structure and library, which may be traced."""
    total, start = 0.0, 0
    for part in flatten_result(fun(x, *args), False, "arrays")[0]:
        size = math.prod(part.shape)
        total, start = total + (weights[start : start + size].reshape(part.shape) * part).sum(), start + size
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
    return made, tuple(args) if isinstance(args, list | np.ndarray) else as_args(args)


def with_args(function: Any, args: tuple[Any, ...]) -> Any:
    return (lambda *given: function(*given, *args)) if args and callable(function) else function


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
    constraint: Any, variables: Variables, order: int, backend: str | Backend | None, sparse: bool
) -> Any:
    """For a method that uses derivatives up to `order`, in the spelling that it came in."""
    made, args = new_style(constraint)
    if isinstance(made, LinearConstraint):
        return made
    fun, pattern = made.fun, made.finite_diff_jac_sparsity
    # A constraint's own default cannot be told from the same choice made by the user.
    lacks_jac = order > 0 and made.jac == "2-point"
    lacks_hess = order > 1 and type(made.hess) is BFGS and (lacks_jac or callable(made.jac))
    if lacks_jac:
        model = Model(
            fun, variables, backend, ["jacobian"], scalar=False, sparse=sparse if pattern is None else pattern
        )
        value, jac = model.shared_value, model.derivative if order > 1 else dense(model.derivative)
        made.finite_diff_jac_sparsity = None
    else:
        value, jac = variables.structured(fun, as_vector), variables.structured(made.jac)
        if order > 1 and callable(jac):  # SciPy would make a column of one constraint's gradient
            jac = functools.partial(_as_rows, jac)
    made.fun, made.jac = with_args(value, args), with_args(jac, args)
    if lacks_hess:
        summed = Model(functools.partial(weighted_call, fun), variables, backend, sparse=sparse)
        made.hess = _curvature(summed, args)
    else:
        made.hess = variables.structured(made.hess)
    if isinstance(constraint, dict) and order < 2:
        return {"type": constraint["type"], "fun": made.fun} | (
            {"jac": made.jac} if callable(made.jac) else {}
        )
    return made
