"""SciPy's solvers that are written in Python, and that must not be followed as other Python is.

Their steps do not have the derivative of the solution. Bisection gives a slope of zero, and an ODE solver
controls the error of the state alone. So such a solver runs as it is, and a value with a derivative is
refused while it does. The solvers that are not listed, such as Newton's method, are followed step by step.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import TypeAlias

from ..._util.libraries import np, signature
from ...trace.dispatch import name_of
from ...trace.hooks.callbacks import with_callbacks
from ...trace.hooks.calls import BY_NAME, library_function
from ...trace.hooks.compiled import Args, Function, Options, Thunk, plain_inside
from ...trace.recording import Recording
from ...trace.tracer import ArrayTracer
from ...trace.values import holds_tracers, values_of

#: Tells from a solver's arguments, by name, whether this call is followed all the same.
Condition: TypeAlias = Callable[[Mapping[str, object]], bool]


def _never(given: Mapping[str, object]) -> bool:
    return False


def _with_method(*names: str) -> Condition:
    return lambda given: callable(given["method"]) or str(given["method"]).lower() in names


def _is_unconstrained_descent(given: Mapping[str, object]) -> bool:
    is_bfgs = given["method"] is None and given["bounds"] is None and not given["constraints"]
    return is_bfgs or _with_method("bfgs", "cg", "powell")(given)


def _without_bounds(given: Mapping[str, object]) -> bool:
    bounds = values_of(given["bounds"])
    ends = (bounds.lb, bounds.ub) if hasattr(bounds, "lb") else bounds
    return all(np.all(np.isinf(end)) for end in ends)


def _is_explicit_on_a_traced_state(given: Mapping[str, object]) -> bool:
    method = given["method"]
    is_explicit = getattr(method, "__name__", method) in ("RK23", "RK45", "DOP853")
    return is_explicit and type(given["y0"]) is ArrayTracer and not holds_tracers(given.get("t_span"))


def _steps_a_traced_state(given: Mapping[str, object]) -> bool:
    solver = given["self"]
    return _is_explicit_on_a_traced_state({"method": type(solver), "y0": getattr(solver, "y", None)})


_SOLVERS: dict[str, dict[str, Condition]] = {
    "scipy.integrate": {
        "solve_ivp": _is_explicit_on_a_traced_state,
        "OdeSolver.step": _steps_a_traced_state,
        "odeint quad dblquad tplquad nquad quad_vec tanhsinh nsum solve_bvp ode.integrate": _never,
    },
    "scipy.optimize": {
        "minimize": _is_unconstrained_descent,
        "minimize_scalar": _with_method("none", "brent", "bounded"),
        "root": _with_method("df-sane"),
        "least_squares lsq_linear": _without_bounds,
        "bisect brentq brenth ridder toms748 fsolve leastsq nnls golden fmin fmin_ncg fmin_cobyla": _never,
        "fmin_l_bfgs_b fmin_slsqp fmin_tnc linprog differential_evolution dual_annealing shgo direct": _never,
        "nonlin_solve find_root find_minimum bracket_root bracket_minimum": _never,
    },
    "scipy.differentiate": {"derivative jacobian hessian": _never},
    "scipy.sparse.linalg": {
        "cg cgs bicg bicgstab gmres lgmres gcrotmk qmr tfqmr eigs eigsh lobpcg svds": _never
    },
}


def _route(
    is_followed: Condition, recording: Recording, solver: Function, args: Args, options: Options
) -> Thunk:
    with suppress(TypeError):  # the call is wrong, and SciPy will say how
        given = signature(solver).bind(*args, **options)
        given.apply_defaults()
        if is_followed(given.arguments):
            return library_function(recording, solver, args, options)
    return partial(_without_derivatives, recording, solver, args, options)


def _without_derivatives(recording: Recording, solver: Function, args: Args, options: Options) -> object:
    outer, recording.solver = recording.solver, recording.solver or name_of(solver)
    try:
        with plain_inside(recording, [*args, *options.values()]):
            return with_callbacks(recording, solver, args, options)()
    finally:
        recording.solver = outer


for _module, _conditions in _SOLVERS.items():
    for _names, _condition in _conditions.items():
        BY_NAME.update({f"{_module}.{name}": partial(_route, _condition) for name in _names.split()})
