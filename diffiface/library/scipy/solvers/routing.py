"""How a call of a solver is made.

A solver with a definition is recorded as one node. Where nothing traced reaches it, it runs as it is, and a
value with a derivative is refused while it does. That is all there is for most solvers without a definition.
A few have steps whose derivative converges with them, and those are followed as other Python is.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from types import FunctionType
from typing import TypeAlias, TypeVar

from ...._util.libraries import np, signature
from ....errors import DerivativeWarning, UntraceableError, warn
from ....trace.dispatch import name_of
from ....trace.hooks.callbacks import with_callbacks
from ....trace.hooks.calls import BY_NAME, BY_TYPE, SPECIAL, library_function
from ....trace.hooks.compiled import Args, Function, Options, Thunk, plain_inside
from ....trace.hooks.operands import Scan, Search
from ....trace.hooks.purity import JUDGED_INSIDE
from ....trace.recording import Nested, Recording, Unsupported
from ....trace.tracer import ArrayTracer
from ....trace.values import holds_tracers, values_of
from .call import Call, NothingTraced

#: Tells from a solver's arguments, by name, whether its steps may be followed.
Condition: TypeAlias = Callable[[Mapping[str, object]], bool]
#: Records a call. It takes a `Call`, and then the solver's own arguments by name.
Definition: TypeAlias = Callable[..., object]
D = TypeVar("D", bound=Definition)

#: By the public name of their solver.
DEFINITIONS: dict[str, Definition] = {}


def _never(given: Mapping[str, object]) -> bool:
    return False


def _always(given: Mapping[str, object]) -> bool:
    return True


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
        "newton fixed_point root_scalar curve_fit": _always,
        "bisect brentq brenth ridder toms748 fsolve leastsq nnls golden fmin fmin_ncg fmin_cobyla": _never,
        "fmin_l_bfgs_b fmin_slsqp fmin_tnc linprog differential_evolution dual_annealing shgo direct": _never,
        "nonlin_solve find_root find_minimum bracket_root bracket_minimum": _never,
    },
    "scipy.differentiate": {"derivative jacobian hessian": _never},
    "scipy.sparse.linalg": {
        "cg cgs bicg bicgstab gmres lgmres gcrotmk qmr tfqmr eigs eigsh lobpcg svds": _never
    },
}


def defines(*names: str) -> Callable[[D], D]:
    def register(definition: D) -> D:
        DEFINITIONS.update(dict.fromkeys(names, definition))
        JUDGED_INSIDE.update(names)
        return definition

    return register


def defines_ours(adapter: Function) -> Callable[[D], D]:
    """Define one of our own adapters. The definition does not get its `backend` and its `sparse`."""

    def register(definition: D) -> D:
        def without_ours(
            call: Call, backend: object = None, sparse: object = False, **given: object
        ) -> object:
            return definition(call, **given)

        def route(recording: Recording, function: Function, args: Args, options: Options) -> Thunk:
            def plainly() -> object:
                return BY_TYPE[FunctionType](recording, function, args, options)()

            record = partial(_recorded, recording, without_ours, function, args, options)
            given = *args, *options.values()
            return (
                plainly
                if recording.solver
                else partial(_either, recording, name, record, plainly, given, None)
            )

        SPECIAL[id(adapter)], name = route, name_of(adapter)
        JUDGED_INSIDE.add(name)
        return definition

    return register


def _plainly(recording: Recording, solver: Function, args: Args, options: Options) -> object:
    outer, recording.solver = recording.solver, recording.solver or name_of(solver)
    try:
        with plain_inside(recording, [*args, *options.values()]):
            return with_callbacks(recording, solver, args, options)()
    finally:
        recording.solver = outer


def _recorded(
    recording: Recording, definition: Definition, solver: Function, args: Args, options: Options
) -> object:
    scan, parameters = Scan(recording), signature(solver)
    given = parameters.bind(*scan(args), **scan(options)).arguments
    for name in [name for name in given if parameters.parameters[name].kind.name == "VAR_KEYWORD"]:
        given |= given.pop(name)
    try:
        return definition(Call(recording, solver), **given)
    except Unsupported as why:
        recording.refuse(f"calls {name_of(solver)} on a traced value with {why}, which is not supported")


def _either(
    recording: Recording, name: str, record: Thunk, plainly: Thunk, given: Args, follow: Thunk | None
) -> object:
    """Record a call or make it on plain values, whichever can be done. The last resort is to `follow` it."""
    if not recording.journal.is_real:
        return record()
    found = Search(recording, given)
    is_reached = bool(found.tracers or found.has_shadow) and recording.follows_flow
    notes, error = (recording.failure, recording.mismatch_error, recording.uncacheable), None
    for attempt in (record, plainly) if is_reached or recording.journal.regions else (plainly, record):
        try:
            if attempt is plainly:
                recording.irreversible(f"calls {name} on plain values")
            return attempt()
        except NothingTraced:
            pass
        except (Exception, Nested) as failure:
            if attempt is plainly and recording.failure is notes[0] and not isinstance(failure, Nested):
                raise
            error = failure if attempt is record and isinstance(failure, Exception) else error or failure
            recording.failure, recording.mismatch_error, recording.uncacheable = notes
    assert error is not None
    try:
        if not isinstance(error, UntraceableError):
            recording.cannot_guard()
            raise error
        if follow:
            with suppress(UntraceableError):
                return follow()
            recording.failure = notes[0]
        recording.fail(error)
    finally:
        error = None  # which would make a cycle with this frame


def _followed(recording: Recording, solver: Function, args: Args, options: Options) -> object:
    result = library_function(recording, solver, args, options)()
    if name_of(solver) == "scipy.integrate.solve_ivp":
        warn(
            f"{recording.site()} gives solve_ivp a function that cannot be recorded by itself, so its steps "
            "are differentiated. Nothing controls the error of that derivative, which is large where the "
            "state is at rest. Pass max_step, or use di.differentiate_with.",
            DerivativeWarning,
        )
    return result


def _route(
    is_followed: Condition, recording: Recording, solver: Function, args: Args, options: Options
) -> Thunk:
    may_follow, name = False, name_of(solver)
    with suppress(TypeError):  # the call is wrong, and SciPy will say how
        given = signature(solver).bind(*args, **options)
        given.apply_defaults()
        may_follow = is_followed(given.arguments)
    plainly = partial(_plainly, recording, solver, args, options)
    if name not in DEFINITIONS:
        return library_function(recording, solver, args, options) if may_follow else plainly
    if recording.solver:
        return plainly
    record = partial(_recorded, recording, DEFINITIONS[name], solver, args, options)
    follow = partial(_followed, recording, solver, args, options) if may_follow else None
    return partial(_either, recording, name, record, plainly, (*args, *options.values()), follow)


for _module, _conditions in _SOLVERS.items():
    for _names, _condition in _conditions.items():
        BY_NAME.update({f"{_module}.{name}": partial(_route, _condition) for name in _names.split()})
