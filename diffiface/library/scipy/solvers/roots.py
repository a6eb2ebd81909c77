"""The root finders. Where the user gives one a derivative, it gets the exact one in its place."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import cast

import numpy as np
from scipy import optimize

from ....ir.core import Node, Program
from ....ir.primitives import elementwise as e
from ....ir.primitives import reductions as r
from ....ir.primitives import structure as s
from ....ir.solvers.callbacks import Array
from ....ir.solvers.graphs import applied, program_of
from ....ir.solvers.native.brent import Bracketing
from ....ir.solvers.optimality import gradient_of
from ....trace import invoke
from ....trace.hooks.compiled import Function
from ....trace.values import values_of
from .call import Call, as_tuple, number_in
from .results import Message, Result
from .routing import defines
from .search import Functions, Outcome, Search

_EPS = float(np.finfo(float).eps)


def first_of(pair: object, is_pair: bool) -> object:
    """Return the value from a function that may give its derivatives with it."""
    return cast("Sequence[object]", pair)[0] if is_pair else pair


def _record_scalar(call: Call, f: Function, args: object, start: object, is_pair: bool = False) -> None:
    point = float(values_of(call.scalar(start)))
    call.callback(lambda u: [call.scalar(first_of(invoke(f, u, *as_tuple(args)), is_pair))], point)


def _bracketing(ends: Sequence[object], options: Mapping[str, object]) -> Bracketing | None:
    """Return the arguments for the native method, unless they vary or SciPy is going to object to them."""
    if not all(
        type(options.get(name, 0)) in (int, float, np.float64) for name in ("xtol", "rtol", "maxiter")
    ):
        return None
    xtol, rtol = number_in(options, "xtol", 2e-12), number_in(options, "rtol", 4 * _EPS)
    most, is_plain = (
        int(number_in(options, "maxiter", 100)),
        not any(np.ndim(cast(Array, end)) for end in ends),
    )
    is_valid = xtol > 0 and rtol >= 4 * _EPS and most > 1 and is_plain
    return Bracketing((ends[0], ends[1]), xtol, rtol, most) if is_valid else None


def _scalar_search(
    call: Call,
    solve: Callable[[Functions], object],
    options: Mapping[str, object],
    ends: Sequence[object] = (),
) -> Result:
    """Record a search for a scalar root, for which `solve` gives `RootResults`. With `ends` it is Brent's."""
    call.origin.allow(1e-6, *[100 * number_in(options, name, 0) for name in ("xtol", "rtol", "tol")])
    # The native method gives only the counts, so the other fields are those of the last run.
    last = [cast(Result, optimize.RootResults(0.0, 0, 0, 0, "brentq"))]

    def outcome(result: Result) -> Outcome[tuple[object, ...]]:
        return Outcome(result["root"], result["converged"], (result["iterations"], result["function_calls"]))

    def run(functions: Functions) -> Outcome[tuple[object, ...]]:
        last[0] = result = cast(Result, solve(functions))
        return outcome(result)

    search = Search(
        call, run, bracketing=_bracketing(ends, options) if ends else None, made_up=outcome(last[0])
    )
    (iterations, calls), found = search.record(), copy.copy(last[0])
    flag = Message.of(call.recording, str(found["flag"]), search.success, found["converged"])
    converged = call.traced(s.reshape(search.success, ()), bool(found["converged"]))
    found.update(root=search.solution(), iterations=iterations, function_calls=calls)
    found.update(converged=converged, flag=flag)
    return found


@defines(*[f"scipy.optimize.{name}" for name in ("brentq", "brenth", "ridder", "bisect", "toms748")])
def _bracketed(
    call: Call, f: Function, args: object = (), full_output: bool = False, **options: object
) -> object:
    _record_scalar(call, f, args, options["a"])
    solver, holed = cast("Callable[..., Sequence[object]]", call.solver), call.holed(options)

    def solve(functions: Functions) -> object:
        return solver(functions.value(), full_output=True, **functions.options(holed))[1]

    found = _scalar_search(call, solve, options, (holed["a"], holed["b"]) * (call.solver is optimize.brentq))
    return (found["root"], found) if full_output else found["root"]


def _slopes(functions: Functions, first: bool, second: bool) -> dict[str, Callable[..., Array]]:
    return ({"fprime": functions.gradient()} if first else {}) | (
        {"fprime2": functions.curvatures()} if second else {}
    )


@defines("scipy.optimize.root_scalar")
def _root_scalar(
    call: Call,
    f: Function,
    args: object = (),
    fprime: object = None,
    fprime2: object = None,
    **options: object,
) -> object:
    solver, bracket = call.solver, cast("Sequence[object] | None", options.get("bracket"))
    if bracket is None and options.get("x0") is None:
        solver(float, method=options.get("method"))  # which says what is missing
    is_pair = any(given and not callable(given) for given in (fprime, fprime2))
    _record_scalar(call, f, args, options["x0"] if bracket is None else bracket[0], is_pair)
    holed = call.holed(options | ({} if bracket is None else {"bracket": tuple(bracket)}))
    orders = bool(fprime) or fprime2 is True, bool(fprime2)

    def solve(functions: Functions) -> object:
        return solver(functions.value(), **_slopes(functions, *orders), **functions.options(holed))

    is_brent = (
        bracket is not None and options.get("method") in (None, "brentq") and not options.get("options")
    )
    return _scalar_search(
        call, solve, options, cast("Sequence[object]", holed["bracket"]) if is_brent else ()
    )


def _record_system(call: Call, residual: Callable[[Array], object], start: Array) -> None:
    """Record a function of an array like the start, as one of a vector."""
    call.callback(
        lambda u: [call.floats(residual(u.reshape(start.shape)[()])).reshape(-1)], start.reshape(-1)
    )


def _shaped(function: Callable[..., Array]) -> Callable[..., Array]:
    return lambda u: function(u).reshape(np.shape(u))[()]


@defines("scipy.optimize.newton")
def _newton(
    call: Call,
    func: Function,
    fprime: object = None,
    args: Sequence[object] = (),
    fprime2: object = None,
    full_output: bool = False,
    **options: object,
) -> object:
    start, orders = call.floats(options["x0"]), (fprime is not None, fprime2 is not None)
    holed, newton = call.holed(options), cast("Callable[..., tuple[object, ...]]", optimize.newton)

    def solve(functions: Functions) -> tuple[object, ...]:
        given = {name: _shaped(own) for name, own in _slopes(functions, *orders).items()}
        return newton(_shaped(functions.value()), full_output=True, **given, **functions.options(holed))

    _record_system(call, lambda u: invoke(func, u, *args), start)
    if start.size == 1:
        found = _scalar_search(call, lambda functions: solve(functions)[1], options)
        return (found["root"], found) if full_output else found["root"]

    def run(functions: Functions) -> Outcome[tuple[object, ...]]:
        found = solve(functions)
        return Outcome(found[0], found[1], found)

    fields = (search := Search(call, run)).record()
    return tuple.__new__(type(fields), [search.solution(), *fields[1:]]) if full_output else search.solution()


@defines("scipy.optimize.fixed_point")
def _fixed_point(call: Call, func: Function, args: Sequence[object] = (), **options: object) -> object:
    _record_system(call, lambda u: invoke(func, u, *args), call.floats(options["x0"]))
    solver, holed = call.solver, call.holed(options)
    call.origin.allow(1e-5, 100 * number_in(options, "xtol", 0))

    def run(functions: Functions) -> Outcome[None]:
        return Outcome(solver(_shaped(functions.value()), **functions.options(holed)), True, None)

    def equations(programs: Sequence[Program]) -> Program:
        return program_of(programs[0].inputs, lambda *args: [applied(programs[0], args)[0] - args[0]])

    (search := Search(call, run, equations)).record()
    return search.solution()


def _square_or_least(programs: Sequence[Program]) -> Program:
    """More equations than unknowns are solved in the sense of least squares."""
    residuals = programs[0]

    def cost(*args: Node) -> list[Node]:
        return [0.5 * r.sum_(e.square(applied(residuals, args)[0]))]

    is_square = residuals.outputs[0].size == residuals.inputs[0].size
    return residuals if is_square else gradient_of(program_of(residuals.inputs, cost))


@defines("scipy.optimize.fsolve", "scipy.optimize.leastsq")
def _minpack(
    call: Call, func: Function, args: object = (), full_output: bool = False, **options: object
) -> object:
    solver, is_square = cast("Callable[..., Sequence[object]]", call.solver), call.solver is optimize.fsolve
    _record_system(call, lambda u: invoke(func, u, *as_tuple(args)), call.floats(options["x0"]).reshape(-1))
    has_jac = options.pop(slope := "fprime" if is_square else "Dfun", None) is not None
    holed = call.holed(options | {"col_deriv": False})
    call.origin.allow(1e-5 if is_square else 1e-3, 100 * number_in(options, "xtol", 0))

    def run(functions: Functions) -> Outcome[list[object]]:
        given = {slope: functions.jacobian() if has_jac else None, **functions.options(holed)}
        found, *rest = solver(functions.value(), full_output=True, **given)
        status, message = rest[-2:] if is_square else rest[:-3:-1]
        is_found = status in ((1,) if is_square else (1, 2, 3, 4))
        if not (is_found or full_output):
            warnings.warn(str(message), RuntimeWarning, stacklevel=1)
        return Outcome(found, is_found, rest if full_output else [] if is_square else [status])

    rest = (search := Search(call, run, _square_or_least)).record()
    if full_output:
        report = cast(Result, rest[not is_square])
        report["fvec"] = search.sloped(report["fvec"], search.at_solution(0))
    return (search.solution(), *rest) if rest else search.solution()


@defines("scipy.optimize.root")
def root(
    call: Call, fun: Function, args: object = (), method: str = "hybr", jac: object = None, **options: object
) -> Result:
    is_minpack, start = method.lower() in ("hybr", "lm"), call.floats(options["x0"])
    has_jac, is_pair = bool(jac) and is_minpack, bool(jac) and not callable(jac) and is_minpack
    start = start.reshape(-1) if is_minpack else start
    _record_system(call, lambda u: first_of(invoke(fun, u, *as_tuple(args)), is_pair), start)
    own = {**cast(Result, options.get("options") or {}), **({"col_deriv": False} if is_minpack else {})}
    holed = call.holed(options | {"options": own, "method": method})
    call.origin.allow(1e-5 if is_minpack else 1e-3, 100 * number_in(options, "tol", 0))

    def run(functions: Functions) -> Outcome[Result]:
        value, matrix = functions.value(), functions.jacobian() if has_jac else None
        solve = cast("Callable[..., Result]", optimize.root)
        result = solve(value if is_minpack else _shaped(value), jac=matrix, **functions.options(holed))
        return Outcome(result["x"], result["success"], result)

    result = (search := Search(call, run, _square_or_least)).record()
    result.update(x=search.solution(), fun=search.sloped(result["fun"], search.at_solution(0)))
    return result
