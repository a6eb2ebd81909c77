"""`quad`, `quad_vec`, and the integrals in several variables, which are one `quad` inside another."""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias, cast

import numpy as np
from scipy import integrate

from ....ir.core import FLOAT64, Program, placeholder
from ....ir.primitives import structure as s
from ....ir.solvers.callbacks import Array, filled
from ....ir.solvers.integral import ATOL, CONSTS, HIGH, LOW, Integration, integral, may_be_native
from ....ir.solvers.quadrature import Quadrature, Report, is_usable
from ....ir.solvers.systems import System
from ....trace import invoke
from ....trace.hooks.compiled import Function
from ....trace.values import static, tracers_in, values_of
from ....trees.pairs import as_pairs, from_pairs, is_complex
from .call import HOLDS, Call, as_tuple, forms_of, node_of, number_in
from .results import in_forms, leaves_of, rebuilt
from .routing import defines

Options: TypeAlias = Mapping[str, object]

_FOR_DERIVATIVES = "limit", "points", "weight", "wvar", "maxp1", "limlst"
_ASKEW = 0.41421356  # of the way between the limits, where an integrand is unlikely to have a special point


class _Found(NamedTuple):
    value: Array | float
    error: float
    is_usable: bool
    #: What `full_output` adds.
    rest: tuple[object, ...] = ()

    @property
    def values(self) -> list[Array]:
        return [np.ravel(self.value), *leaves_of([float(self.error), self.is_usable, self.rest])]


#: Calls SciPy with an integrand, the limits and the options.
Run: TypeAlias = Callable[[Callable[[float], Array], Array, Array, Options], _Found]


def _inside(low: float, high: float) -> float:
    if math.isfinite(low) and math.isfinite(high):
        return low + _ASKEW * (high - low)
    step = _ASKEW if low < high else -_ASKEW
    return low + step if math.isfinite(low) else high - step if math.isfinite(high) else step


def _found(run: Run, options: Options, problem: Integration, args: Sequence[Array]) -> _Found:
    rate, state = problem.origin.guarded(problem.system.rate, args[CONSTS:]), np.zeros(problem.system.size)
    own = cast(Options, filled(options, args[CONSTS:]))
    return run(lambda t: rate(float(t), state), args[LOW], args[HIGH], {**own, "epsabs": args[ATOL][0]})


def _again(run: Run, options: Options, problem: Integration, args: Sequence[Array]) -> Sequence[Array]:
    return in_forms(_found(run, options, problem, args).values, problem.forms)


def _record(
    call: Call, integrand: Callable[[Array], Array], a: object, b: object, options: Options, run: Run
) -> tuple[object, ...]:
    """Record an integral, and return what SciPy does."""
    low, high, shapes = call.scalar(a), call.scalar(b), list[tuple[int, ...]]()
    call.origin.allow(100 * number_in(options, "epsrel", 0), 1e-6)

    def flat(t: Array) -> list[Array]:
        shapes.append((value := integrand(t)).shape)
        return [value.reshape(-1)]

    call.callback(flat, _inside(*map(float, values_of((low, high)))))
    shape, size, is_quad = shapes[0], math.prod(shapes[0]), run is _run_quad
    holed = call.holed({name: own for name, own in options.items() if own is not None and name != "epsabs"})
    rtol = max(float(static(options["epsrel"])), 50 * float(np.finfo(float).eps))
    kept = {name: holed[name] for name in _FOR_DERIVATIVES if name in holed}
    args = list(map(node_of, (low, high, call.broadcast(options["epsabs"], (size,)))))

    def posed() -> Integration:
        (t, *consts), outputs = call.programs[0].inputs, call.programs[0].outputs
        rate = Program((t, placeholder((size,), FLOAT64), *consts), outputs)
        system = call.origin.shared((System, call.programs[0]), lambda: System(rate))
        how = Quadrature(system.rate, rtol, kept)
        return Integration(origin=call.origin, forms=(), system=system, how=how, wanted=b"\1" * size)

    made_up = None if options.get("full_output") else _Found(0.0 if is_quad else np.zeros(shape), 0.0, True)
    found = call.solve(args, lambda values: _found(run, holed, posed(), values), made_up)
    problem, values = posed(), [*found.values, HOLDS]
    is_native = is_quad and made_up is not None and number_in(options, "limit", 50) > 1
    is_native = is_native and may_be_native(problem.how, problem.system, args[:ATOL])
    problem = replace(
        problem, forms=forms_of(values), call=functools.partial(_again, run, holed), is_native=is_native
    )
    total, error, _, *rest = call.emit(
        integral(problem, [*args, *call.consts]), values, len(found.rest) or None
    )
    inside = args[LOW] + _ASKEW * (args[HIGH] - args[LOW])
    total = call.with_hints(s.reshape(total, shape), call.programs[0], [inside])
    value = found.value if is_quad else np.reshape(found.value, shape)[()]
    return call.traced(total, value), call.traced(error, found.error), *rebuilt(call, found.rest, iter(rest))


def _run_quad(integrand: Callable[[float], Array], low: Array, high: Array, options: Options) -> _Found:
    solve = cast("Callable[..., tuple[float, float, *tuple[object, ...]]]", integrate.quad)
    value, error, *rest = solve(lambda t: integrand(t)[0], low, high, **{**options, "full_output": True})
    complaint = str(rest[1]) if len(rest) > 1 else ""
    if complaint and not options.get("full_output"):
        warnings.warn(complaint, integrate.IntegrationWarning, stacklevel=1)
    tolerance = max(number_in(options, "epsabs", 0), number_in(options, "epsrel", 0) * abs(value))
    is_good = is_usable(value, error, tolerance, complaint)
    return _Found(value, error, is_good, tuple(rest) if options.get("full_output") else ())


def _complex_quad(call: Call, f: Function, a: object, b: object, options: Options) -> tuple[object, ...]:
    """As SciPy does, integrate each part by itself."""

    def integral_of(part: Callable[[Array], Array], own: Call) -> tuple[object, ...]:
        return quad(own, lambda t: part(own.numbers(f(t))), a, b, **{**options, "complex_func": False})

    real, imag = integral_of(np.real, call), integral_of(np.imag, call.another(call.solver))
    found = [cast(float, x) + 1j * cast(float, y) for x, y in zip(real[:2], imag)]
    return (*found, {"real": real[2:], "imag": imag[2:]}) if options.get("full_output") else tuple(found)


@defines("scipy.integrate.quad")
def quad(
    call: Call, func: Function, a: object, b: object, args: object = (), **options: object
) -> tuple[object, ...]:
    if options.get("complex_func"):
        return _complex_quad(call, lambda t: invoke(func, t, *as_tuple(args)), a, b, options)
    for name, value in {"wvar": options.get("wvar"), "weight and a limit": (a, b)}.items():
        if options.get("weight") is not None and any(tracer.active for tracer in tracers_in(value)):
            call.refuse(f"{name} that depends on x", "Make the weight a factor of the integrand.")
    options = {"epsabs": 1.49e-8, "epsrel": 1.49e-8} | options
    return _record(call, lambda t: call.scalar(invoke(func, t, *as_tuple(args))), a, b, options, _run_quad)


def _run_quad_vec(integrand: Callable[[float], Array], low: Array, high: Array, options: Options) -> _Found:
    solve = cast("Callable[..., tuple[Array, float, Report]]", integrate.quad_vec)
    value, error, report = solve(integrand, low, high, **{**options, "full_output": True})
    is_good = is_usable(
        value, error, number_in(options, "epsabs", 0), "" if report.success else report.message
    )
    return _Found(value, error, is_good, (report,) if options.get("full_output") else ())


@defines("scipy.integrate.quad_vec")
def _quad_vec(call: Call, f: Function, a: object, b: object, args: object = (), **options: object) -> object:
    options = {"epsabs": 1e-200, "epsrel": 1e-8} | options
    kinds = set[bool]()

    def integrand(t: Array) -> Array:
        kinds.add(is_complex(value := call.numbers(invoke(f, t, *as_tuple(args)))))
        if len(kinds) > 1:
            call.refuse("an integrand that is complex only in places", "Make it complex everywhere.")
        return as_pairs(value) if True in kinds else value

    total, *rest = _record(call, integrand, a, b, options, _run_quad_vec)
    if True in kinds and options.get("full_output"):
        call.refuse("full_output=True and a complex integrand", "Leave full_output out there.")
    return from_pairs(total) if True in kinds else total, *rest


def _at(value: object, *point: object) -> object:
    """Return a limit or some options, which may be a function of the outer variables."""
    return invoke(value, *point) if callable(value) else value


@defines("scipy.integrate.nquad")
def _nquad(
    call: Call,
    func: Function,
    ranges: Sequence[object],
    args: Sequence[object] | None = None,
    opts: Options | Sequence[object] | None = None,
    full_output: bool = False,
) -> object:
    """The error is that of the outermost integral."""
    if full_output:
        call.refuse("full_output=True", "Leave full_output out there.")
    every = [opts or {}] * len(ranges) if opts is None or isinstance(opts, Mapping) else opts

    return _nested(call, func, list(zip(ranges, every)), *(() if args is None else args))


def _nested(
    call: Call, func: Function, axes: Sequence[tuple[object, object]], *outer: object
) -> tuple[object, ...]:
    """Integrate over some ranges, each with its options, of which the last is the outermost."""
    low, high = cast("Sequence[object]", _at(axes[-1][0], *outer))
    integrand = func if len(axes) == 1 else lambda *point: _nested(call, func, axes[:-1], *point)[0]
    return quad(
        call.another(integrate.quad), integrand, low, high, outer, **cast(Options, _at(axes[-1][1], *outer))
    )


def _between(low: object, high: object, depth: int) -> Callable[..., list[object]]:
    """Return a range that depends on `depth` outer variables, which its functions take outermost first."""
    return lambda *outer: [_at(limit, *outer[:depth][::-1]) for limit in (low, high)]


@defines("scipy.integrate.dblquad", "scipy.integrate.tplquad")
def _multiple(
    call: Call, func: Function, a: object, b: object, args: Sequence[object] = (), **options: object
) -> object:
    ranges = [_between(options.pop("gfun"), options.pop("hfun"), 1), _between(a, b, 0)]
    if "qfun" in options:
        ranges.insert(0, _between(options.pop("qfun"), options.pop("rfun"), 2))
    return _nquad(call, func, ranges, args, options)
