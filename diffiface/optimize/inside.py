"""The adapters inside a function that is being recorded.

There each stands for SciPy's own solver on the flat vector, which is recorded as one node with the exact
derivatives of its callbacks. The backend is that of the recording.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import cast

import numpy as np
from scipy import optimize

from ..custom.step import numbers_in
from ..library.scipy.solvers import minima, roots
from ..library.scipy.solvers.call import Call
from ..library.scipy.solvers.results import Result
from ..library.scipy.solvers.routing import defines_ours
from ..trace import invoke
from ..trace.hooks.compiled import Flat, Function
from ..trace.values import holds_tracers, static, values_of
from . import equations, fitting, minimizing
from .bounds import flat_bounds, flat_options
from .complex_parts import real_data
from .constraints import listed
from .prepared import recordable
from .variables import Variables


def exact(*args: object) -> None:
    """Stands for a derivative that the user might have given, and that the exact one replaces."""


def flat(call: Call, value: object) -> np.ndarray:
    """Return all numbers of a structure as one vector."""
    return call.floats(
        np.concatenate([call.floats(leaf).ravel() for leaf in numbers_in(value, integers=True)[0]])
    )


class Start:
    """A start of any structure, which may be traced."""

    def __init__(self, call: Call, x0: object, name: str = "x0") -> None:
        leaves, form = numbers_in(x0)
        self.call, self.variables = call, Variables(form.build(iter(values_of(leaves))), name, wide=True)
        if self.variables.plain:
            self.vector = call.floats(x0).reshape(-1)
        else:
            self.vector = flat(call, leaves) if holds_tracers(leaves) else self.variables.x0

    def on_vector(self, function: object, result: Callable[[object], object] = lambda y: y) -> Function:
        argument, function = self.variables.argument, recordable(cast(Function, function))
        return Flat(lambda u, *args, **options: result(invoke(function, argument(u), *args, **options)))

    def bounds(self, bounds: object, pairs: bool) -> object:
        if self.variables.plain or bounds is None:
            return bounds
        return flat_bounds(self.variables, static(bounds), pairs=pairs)

    def finished(self, result: Result) -> Result:
        result["x"] = self.variables.argument(result["x"])
        return result


def _constraint(start: Start, given: object) -> object:
    numbers = functools.partial(flat, start.call)
    if isinstance(given, dict):
        return {**given, "fun": start.on_vector(given["fun"], numbers), "jac": exact}
    if isinstance(given, optimize.NonlinearConstraint):
        given = copy.copy(given)
        vars(given).update(fun=start.on_vector(given.fun, numbers), jac=exact)
    return given


@defines_ours(minimizing.minimize)
def _minimize(
    call: Call, fun: Function, x0: object, bounds: object = None, constraints: object = (), **options: object
) -> Result:
    start = Start(call, x0)
    given = [_constraint(start, own) for own in listed(constraints)]
    method = options.get("method") or minimizing.default_method(given, bounds)
    name, jac = str(method).lower(), options.get("jac")
    if name not in minimizing.NO_DERIVATIVES and not jac:
        options["jac"] = exact
    if name in minimizing.SECOND and not (
        options.get("hess") or options.get("hessp") or isinstance(jac, str)
    ):
        options["hessp" if minimizing.SECOND[name][0] == "hvp" else "hess"] = exact
    own = minimizing.flat_method_options(start.variables, name, cast("Result | None", options.get("options")))
    options |= {"x0": start.vector, "method": method, "options": own}
    found = minima.minimize(
        call, start.on_vector(fun), bounds=start.bounds(bounds, True), constraints=given, **options
    )
    return start.finished(found)


def _for_least_squares(start: Start, options: Mapping[str, object]) -> dict[str, object]:
    found = flat_options(
        start.variables, {k: v for k, v in options.items() if v is not None}, **equations.PER_ENTRY
    )
    return found | {"jac": options.get("jac") or exact, "bounds": start.bounds(options.get("bounds"), False)}


@defines_ours(equations.least_squares)
def _least_squares(call: Call, fun: Function, x0: object, **options: object) -> Result:
    start = Start(call, x0)
    given = _for_least_squares(start, options) | {
        name: None for name in ("ftol", "xtol", "gtol") if options.get(name, 1) is None
    }
    solve = cast("Callable[..., Result]", minima.least_squares)
    return start.finished(
        solve(call, start.on_vector(fun, functools.partial(flat, call)), x0=start.vector, **given)
    )


@defines_ours(equations.root)
def _root(call: Call, fun: Function, x0: object, jac: object = None, **options: object) -> Result:
    start, is_pair = Start(call, x0), bool(jac) and not callable(jac)
    residuals = start.on_vector(fun, lambda y: flat(call, roots.first_of(y, is_pair)))
    own = flat_options(start.variables, cast("Result | None", options.get("options")), diag=1.0)
    solve = cast("Callable[..., Result]", roots.root)
    return start.finished(solve(call, residuals, x0=start.vector, jac=exact, **options | {"options": own}))


@defines_ours(fitting.curve_fit)
def _curve_fit(call: Call, f: Function, p0: object = None, **options: object) -> tuple[object, ...]:
    fit, names = cast("Callable[..., Sequence[object]]", minima.curve_fit), ("xdata", "ydata", "sigma")
    f = recordable(f)
    policy = cast("str | None", options.get("nan_policy"))
    data = real_data(options["xdata"], options["ydata"], options.get("sigma"), policy, call.numbers)
    if p0 is None and data.shape is None and not data.is_held:
        return tuple(fit(call, f, **options | {"jac": options.get("jac") or exact}))
    options |= dict(zip((*names, "nan_policy"), data))
    start = Start(call, fitting.start_for(f, static(options.get("bounds"))) if p0 is None else p0, "p0")
    calling, argument = fitting.calling(f, start.variables), start.variables.argument
    curve = data.model(functools.partial(invoke, calling, f))
    model = Flat(lambda xdata, *p: curve(argument(np.stack(p)), xdata))
    found, *rest = fit(call, model, p0=start.vector, **_for_least_squares(start, options))
    return argument(found), *rest
