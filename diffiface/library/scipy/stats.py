"""The methods of `scipy.stats`' univariate distributions. A frozen one calls them too.

Invalid parameters and points outside the support are replaced before a formula sees them, and SciPy's value
for them is put in afterwards. So no backend meets a NaN in a branch that is discarded.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from ..._util.identity import identity
from ..._util.libraries import Missing, np, tolerant
from ...trace.dispatch import implements_method
from ...trace.recording import Undefined, Unsupported
from ...trace.values import is_traced, lift_all, require_real
from . import multivariate as multivariate
from .continuous import CONTINUOUS
from .discrete import DISCRETE
from .family import Family
from .special import held

stats = tolerant("scipy.stats")


def _identity(distribution: Any) -> tuple[Any, ...]:
    """Freezing copies a distribution, and one class can serve several that differ in their support."""
    return type(distribution), distribution.a, distribution.b, repr(distribution.badvalue)


_FAMILIES = {
    _identity(distribution): family
    for name, family in (CONTINUOUS | DISCRETE).items()
    if not isinstance(distribution := getattr(stats, name), Missing)
}
#: The value of each method below the support, and above it.
_OUTSIDE = {"cdf": (0, 1), "sf": (1, 0), "logcdf": (-math.inf, 0), "logsf": (0, -math.inf)}


def _parameters(distribution: Any, args: Any, options: dict[str, Any]) -> tuple[list[Any], Any, Any]:
    """Sort the arguments into shapes, loc and scale. If they are wrong, SciPy has raised already."""
    shapes = (distribution.shapes or "").replace(",", " ").split()
    names = [*shapes, "loc", "scale"]
    given = dict(zip(names, args)) | options
    if len(args) > len(names) or not {*shapes} <= given.keys() <= {*names}:
        raise Unsupported("these arguments")
    return [given[name] for name in shapes], given.get("loc", 0), given.get("scale", 1)


class _Call:
    """A distribution with its parameters, in double precision, and the first argument of one method."""

    def __init__(self, distribution: Any, x: Any, args: Any, options: Any) -> None:
        self.name = type(distribution).__name__.removesuffix("_gen")
        if _identity(distribution) not in _FAMILIES:
            raise Undefined(f"the distribution {self.name}")
        self.family: Family = _FAMILIES[_identity(distribution)]
        shapes, loc, scale = _parameters(distribution, args, options)
        self._shifted = type(loc) is not int or loc != 0
        require_real(*(given := lift_all(x, loc, scale, *shapes)))
        self.x, self.loc, scale, *shapes = (a.astype(float, copy=False) for a in given)
        self.discrete = isinstance(distribution, stats.rv_discrete)
        if self.family.trials and shapes[0].active:
            raise Unsupported("a number of trials that depends on x")
        checks = [self.family.valid(*shapes)] if self.family.valid else [s > 0 for s in shapes]
        valid = functools.reduce(operator.and_, checks, True)
        self.shapes = [np.where(valid, s, example) for s, example in zip(shapes, self.family.example)]
        self.valid, self.scale = valid & (scale > 0), np.where(scale > 0, scale, 1)
        support = self.family.support
        # An integral or an ODE gains from an edge of the support that moves. Elsewhere that has no slope.
        has_edge = callable(support) or np.isfinite(support).any()
        read = held if self.discrete or not (has_edge and self.x.recording.flow.depth) else identity
        self.low, self.high = support(*map(read, self.shapes)) if callable(support) else support
        self.z = self._standard(read(self.x), read)

    def _standard(self, x: Any, read: Callable[[Any], Any] = identity) -> Any:
        x = x - read(self.loc) if self._shifted else x
        return x if self.discrete else x / read(self.scale)

    def formula(self, method: str) -> Callable[..., Any]:
        if found := self.family.formula(method):
            return found
        raise Undefined(f"the distribution {self.name}")

    def at(self, method: str, inside: Any) -> Any:
        """The formula where `inside` holds, and something finite elsewhere."""
        low, high = self.low, self.high
        if self.discrete:
            if self.x.active or self.loc.active:
                raise Unsupported("counts that depend on x")
            z = np.where(inside, np.floor(self.z), low)
        else:
            middle = np.where(
                high == math.inf, low + 1, np.where(low == -math.inf, high - 1, (low + high) / 2)
            )
            z = self._standard(np.where(np.isfinite(self.x), self.x, 0))
            z = np.where(inside, z, np.where((low < 0) & (high > 0), 0, middle))
        return self.formula(method)(z, *self.shapes)

    def checked(self, value: Any) -> Any:
        return np.where(self.valid & (self.z == self.z), value, math.nan)

    def _in_order(self, a: Any, b: Any, end: Any) -> Any:
        """Compare the variable with an end of the support, to which an infinite end never belongs."""
        if self.family.open or (not is_traced(end) and np.all(np.isinf(end))):
            return a < b
        return (a <= b) & np.isfinite(self.z) if is_traced(end) or np.any(np.isinf(end)) else a <= b

    def has_density(self) -> Any:
        z, low, high = self.z, self.low, self.high
        inside = self._in_order(low, z, low) & self._in_order(z, high, high)
        return inside & (z == np.floor(z)) if self.discrete else inside


def _log_density(self: Any, x: Any, *args: Any, **options: Any) -> Any:
    call = _Call(self, x, args, options)
    inside = call.has_density()
    return call.checked(np.where(inside, call.at("logpdf", inside) - np.log(call.scale), -math.inf))


def _density(self: Any, x: Any, *args: Any, **options: Any) -> Any:
    call = _Call(self, x, args, options)
    inside = call.has_density()
    return call.checked(np.where(inside, call.at("pdf", inside) / call.scale, 0))


def _probability(method: str, self: Any, x: Any, *args: Any, **options: Any) -> Any:
    call = _Call(self, x, args, options)
    above = call.z >= call.high
    inside = (call.low <= call.z if call.discrete else call.low < call.z) & (call.z < call.high)
    outside = np.where(above, *_OUTSIDE[method][::-1])
    return call.checked(np.where(inside, call.at(method, inside), outside))


def _quantile(method: str, self: Any, q: Any, *args: Any, **options: Any) -> Any:
    call = _Call(self, q, args, options)
    q, support = call.x, call.family.support
    inside = (q > 0) & (q < 1)
    ends = support(*call.shapes) if callable(support) else support
    first, last = ends if method == "ppf" else ends[::-1]
    end = np.where(q == 0, first, np.where(q == 1, last, math.nan))
    z = np.where(inside, call.formula(method)(np.where(inside, q, 0.5), *call.shapes), end)
    finite = np.isfinite(z)
    return call.checked(np.where(finite, np.where(finite, z, 0) * call.scale + call.loc, held(z)))


_SUMMARIES: dict[str, tuple[str, Callable[..., Any]]] = {
    "mean": ("mean", lambda mean, loc, scale: mean * scale + loc),
    "var": ("var", lambda var, loc, scale: var * scale * scale + np.zeros(loc.shape)),
    "std": ("var", lambda var, loc, scale: np.sqrt(var) * scale + np.zeros(loc.shape)),
    "entropy": ("entropy", lambda entropy, loc, scale: entropy + np.log(scale) + np.zeros(loc.shape)),
}


def _summary(method: str, self: Any, *args: Any, **options: Any) -> Any:
    call, (standard, move) = _Call(self, 0, args, options), _SUMMARIES[method]
    return call.checked(move(call.formula(standard)(*call.shapes), call.loc, call.scale))


def _nnlf(self: Any, theta: Any, x: Any) -> Any:
    theta, x = lift_all(theta, x)
    if theta.ndim != 1 or x.ndim != 1:
        raise Undefined("data or parameters that are not a vector")
    total = -np.sum(_log_density(self, x, *theta))
    return np.where(total == total, total, math.inf)


def _define(kind: type, method: str, definition: Callable[..., Any], variable: str = "") -> None:
    def by_position(self: Any, *args: Any, **options: Any) -> Any:
        first = [options.pop(variable)] if variable in options else []
        return definition(self, *first, *args, **options)

    implements_method(kind, method)(by_position)


for _kind, _name, _variable in (stats.rv_continuous, "pdf", "x"), (stats.rv_discrete, "pmf", "k"):
    _define(_kind, _name, _density, _variable)
    _define(_kind, "log" + _name, _log_density, _variable)
    for _method in _OUTSIDE:
        _define(_kind, _method, functools.partial(_probability, _method), _variable)
    for _method in _SUMMARIES:
        _define(_kind, _method, functools.partial(_summary, _method))
for _method in "ppf", "isf":
    _define(stats.rv_continuous, _method, functools.partial(_quantile, _method), "q")
implements_method(stats.rv_continuous, "nnlf")(_nnlf)
