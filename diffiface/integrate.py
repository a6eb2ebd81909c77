"""SciPy's `solve_ivp`, with exact Jacobians for the implicit methods."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike
from scipy import integrate
from scipy.sparse import csr_array, kron

from ._util.identity import identity
from .ir.solvers.methods import IMPLICIT, banded
from .library.scipy.solvers import ode
from .library.scipy.solvers.call import Call
from .library.scipy.solvers.results import Result
from .library.scipy.solvers.routing import defines_ours
from .optimize.bounds import RELATIVE_STEP, flat_options
from .optimize.complex_parts import real_form
from .optimize.inside import Start, exact, flat
from .optimize.model import Model, dense, jacobian_model
from .optimize.numbers import as_array, as_numbers
from .optimize.prepared import recordable, unprepared
from .optimize.variables import Variables
from .protocol import Backend
from .trace import invoke
from .trace.callers import adapter
from .trace.hooks.compiled import Flat, Function
from .trace.values import values_of
from .trees import foreign
from .trees.pairs import ComplexLeaf, as_pairs, is_complex, joined
from .trees.signature import Array, ComplexArray, is_number

__all__ = ["solve_ivp"]

_EVENT = "terminal", "direction"


@adapter
def _rate(
    fun: Callable[..., Any], variables: Variables, vectorized: bool, y: Any, t: float, *args: Any
) -> Any:
    rate = fun(t, y[:, None] if vectorized else y, *args)
    parts = variables.parts(rate, "The result")
    if parts is rate:
        return _like(rate, variables.tree) if isinstance(variables.tree, ComplexArray) else rate
    return [_like(part, leaf) for part, (_, leaf) in zip(parts, variables.leaves())]


def _like(rate: np.ndarray, state: Array) -> object:
    """Give a rate the shape of its part of the state, and split it into pairs if that part is complex.

    One number holds for a whole array, as it does for a whole y in SciPy.
    """
    rate = rate + np.zeros(state.shape) if state.shape and _is_numpy_scalar(rate) else rate
    if not isinstance(state, ComplexLeaf):
        return rate
    rate = np.array(rate) if type(rate) in (list, tuple) else rate
    return as_pairs(rate if is_complex(rate) else rate + 0j)


def _is_numpy_scalar(value: Any) -> bool:
    return is_number(value) or (getattr(value, "shape", None) == () and not foreign.library_of(value))


def _copy_event_attributes(event: object, adapted: object) -> None:
    vars(adapted).update({name: getattr(event, name) for name in _EVENT if hasattr(event, name)})


def _on_vector(function: Any, variables: Variables, result: Callable[[Any], Any] = identity) -> Any:
    """Adapt an event or a Jacobian to the flat state, with the attributes that SciPy reads of an event."""
    if variables.plain or not callable(function):
        return function

    def adapted(t: float, y: Any, *args: Any) -> Any:
        return result(function(t, variables.unravel(y), *args))

    _copy_event_attributes(function, adapted)
    return adapted


def _jacobian(model: Model, kind: Any, options: dict[str, Any]) -> Callable[..., Any]:
    """Make the `jac` of a solver class, which gives the matrix in the form that the class takes."""
    lsoda, n = issubclass(kind, integrate.LSODA), model.variables.x0.size
    lower, upper = options.get("lband"), options.get("uband")
    floor = RELATIVE_STEP * np.asarray(options.get("atol", 1e-6))  # SciPy's smallest step for a difference
    is_banded = lsoda and (lower, upper) != (None, None)
    derivative = dense(model.derivative) if lsoda and not is_banded else model.derivative

    def jac(t: float, y: Any, *args: Any) -> Any:
        matrix = derivative(y, np.float64(t), *args)
        # A slope can be huge without being infinite, as that of a square root is at 1e-100. If it holds only
        # far below the tolerance, Newton's iterations seem to converge at once and the state stays behind.
        if (tiny := (abs(y) < floor) & (y != 0)).any():
            wider = derivative(np.where(tiny, np.copysign(floor, y), y), np.float64(t), *args)
            matrix = wider if abs(wider).max() < abs(matrix).max() / 2 else matrix
        if matrix.shape[0] == 1 < n:  # one rate for all entries
            matrix = matrix[np.zeros(n, int)]
        return banded(matrix, lower or 0, upper or 0, for_odeint=False) if is_banded else matrix

    return jac


def _solver_class(method: object) -> object:
    """Return the class of a method, which the user may have given by its name."""
    return getattr(integrate, method, None) if isinstance(method, str) else method


def _needs_real(kind: object) -> bool:
    """Tell whether SciPy refuses a complex state for a method."""
    return isinstance(kind, type) and issubclass(kind, integrate.Radau | integrate.LSODA)


@adapter
def _as_column(fun: Function, t: float, y: np.ndarray, *args: object) -> np.ndarray:
    return np.ravel(cast(np.ndarray, fun(t, y[:, None], *args)))


def _for_parts(options: Mapping[str, object]) -> dict[str, object]:
    """Return the options that describe the Jacobian of a complex vector, for the vector of its parts."""
    found = {name: own for name, own in options.items() if own is not None}
    found |= {name: 2 * cast(int, found[name]) + 1 for name in ("lband", "uband") if name in found}
    if "jac_sparsity" in found:
        found["jac_sparsity"] = kron(csr_array(cast(np.ndarray, found["jac_sparsity"])), np.ones((2, 2)))
    if (jac := found.get("jac")) is not None:
        found["jac"] = (lambda *args: real_form(jac(*args))) if callable(jac) else real_form(jac)
    return found


def _for_complex_vector(
    fun: Function, vectorized: object, options: Mapping[str, object]
) -> tuple[Function, dict[str, object]]:
    """Return the function and the options with which a complex vector is solved for as its real parts."""
    return functools.partial(_as_column, fun) if vectorized else fun, _for_parts(options)


class _ComplexSolution:
    """The dense output for a complex vector, from that for its parts."""

    def __init__(self, parts: Callable[[ArrayLike], np.ndarray]) -> None:
        self._parts = parts

    def __call__(self, t: ArrayLike) -> np.ndarray:
        return joined(self._parts(t).T).T

    def __getattr__(self, name: str) -> object:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._parts, name)


def _with_complex_states(result: Result) -> Result:
    if result["sol"] is not None:
        result["sol"] = _ComplexSolution(cast("Callable[[ArrayLike], np.ndarray]", result["sol"]))
    if result["y_events"] is not None:
        result["y_events"] = list(map(joined, cast("list[np.ndarray]", result["y_events"])))
    return result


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
    """Solve an ODE with `scipy.integrate.solve_ivp`, using the exact Jacobian for the implicit methods.

    Those methods are Radau, BDF and LSODA, and a `jac` that you pass is used instead. You do not need this
    function to differentiate the solution of an ODE, since SciPy's own can be differentiated. The arguments
    and the result are SciPy's, with these additions.

    Args:
        y0: The first state, which may also be a structure, such as a dict. `fun` then takes and returns that
            structure. The `y` of the result has it too, with time as the last axis.
        backend: The backend, as for `diffiface.prepare`. If you name one, it also computes the values of
            `fun`.
        sparse: `True` finds the sparsity pattern of the Jacobian. You may also pass the pattern, here or as
            `jac_sparsity`.

    >>> solve_ivp(lambda t, y: -1000 * (y - np.cos(t)), (0, 1), [0.0], "Radau").y[0, -1].round(3)
    np.float64(0.541)
    """
    solve: Any = integrate.solve_ivp
    fun, backend = unprepared(fun, backend)
    kind = _solver_class(method)
    lacks_jac = isinstance(kind, type) and issubclass(kind, IMPLICIT) and options.get("jac") is None
    array = as_array(y0)
    is_vector = array is not None and array.ndim == 1
    as_it_is = backend is None and sparse is False and not _needs_real(kind)
    is_plain = is_vector and backend is None and (as_it_is or not is_complex(array))
    is_real = array is not None and array.dtype.kind == "f" and array.size > 0
    if is_plain and not (lacks_jac and is_real):
        return solve(fun, t_span, array, method, t_eval, dense_output, events, vectorized, args, **options)

    variables = Variables(y0, "y0", wide=True, allow_complex=as_it_is)
    if is_complex_vector := is_vector and any(variables.are_pairs):
        fun, options = _for_complex_vector(fun, vectorized, options)
    rate = functools.partial(_rate, fun, variables, vectorized and variables.plain)
    options = flat_options(variables, options, atol=1e-6, rtol=1e-3)
    given = tuple(args) if np.iterable(args) else ()
    if lacks_jac and not variables.is_complex:  # SciPy takes differences for complex numbers
        # The Jacobian only steers the solver's iterations, so differences in it cost no accuracy.
        pattern = options.pop("jac_sparsity", None)
        model = jacobian_model(rate, variables, backend, sparse, pattern, warns_of_differences=False)
        options["jac"] = _jacobian(model, kind, options)
    else:
        model = Model(rate, variables, backend, scalar=False, for_scipy=True)
        if "jac" in options:
            options["jac"] = _on_vector(options["jac"], variables, variables.matrix)

    def value(t: float, y: Any, *args: Any) -> Any:
        if variables.is_complex:
            return as_numbers(rate(variables.unravel(y), t, *args))
        # SciPy passes either kind of float, and a preparation is for one.
        return model.value(y, np.float64(t), *args)

    if events is not None:
        events = [_on_vector(event, variables) for event in ([events] if callable(events) else events)]
    result = solve(value, t_span, variables.x0, method, t_eval, dense_output, events, False, args, **options)
    if len(result.t) and not model.calls_plainly:
        model.settle(result.y[:, -1], (result.t[-1], *given))
    if not variables.plain:
        result.y = variables.split(np.reshape(result.y, (variables.x0.size, -1)))
    return _with_complex_states(result) if is_complex_vector else result


@defines_ours(solve_ivp)
def _inside_a_recording(
    call: Call,
    fun: Function,
    y0: object,
    events: Function | Sequence[Function] | None = None,
    **options: object,
) -> Result:
    """Record a call of `solve_ivp` that is made by a function which is being differentiated."""
    solve = cast("Callable[..., Result]", ode.solve_ivp)
    options = options | {"jac": options.get("jac", exact)}
    fun = recordable(fun)
    array, method = as_array(values_of(y0)), options.get("method")
    if is_complex_vector := array is not None and array.ndim == 1 and is_complex(array):
        if not _needs_real(_solver_class(method)):
            return solve(call, fun, y0=y0, events=events, **options)
        y0 = call.numbers(y0)
        fun, options = _for_complex_vector(fun, options.get("vectorized"), options | {"jac": None})
        options["jac"] = exact
    variables = (start := Start(call, y0, "y0")).variables
    if variables.plain:
        return solve(call, fun, y0=start.vector, events=events, **options)

    def rate(t: float, y: np.ndarray, *args: object) -> object:
        return flat(
            call, _rate(functools.partial(invoke, fun), variables, False, variables.argument(y), t, *args)
        )

    def on_vector(event: Function) -> Function:
        adapted = Flat(lambda t, y, *args: invoke(event, t, variables.argument(y), *args))
        _copy_event_attributes(event, adapted)
        return adapted

    listed = None if events is None else list(map(on_vector, [events] if callable(events) else events))
    options = flat_options(variables, options, atol=1e-6, rtol=1e-3) | {"vectorized": False}
    result = solve(call, Flat(rate), y0=start.vector, events=listed, **options)
    result["y"] = variables.split(np.reshape(cast(np.ndarray, result["y"]), (variables.x0.size, -1)))
    return _with_complex_states(result) if is_complex_vector else result
