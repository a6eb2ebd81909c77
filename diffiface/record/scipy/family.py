"""What describes a univariate distribution of `scipy.stats`, in its standard form.

A formula takes the variable and then the shape parameters. It sees only valid parameters and points of the
support, since `stats.py` deals with the rest. What a row lacks is derived from what it has, or refused.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import Any, TypeAlias

from ...libraries import np

Formula: TypeAlias = Callable[..., Any] | None
POSITIVE, UNIT = (0, inf), (0, 1)


@dataclass(frozen=True)
class Family:
    #: For a discrete distribution, `logpmf`.
    logpdf: Callable[..., Any]
    #: Two numbers, or a function of the shape parameters that gives them.
    support: Any = (-inf, inf)
    cdf: Formula = None
    sf: Formula = None
    logcdf: Formula = None
    logsf: Formula = None
    ppf: Formula = None
    isf: Formula = None
    mean: Formula = None
    var: Formula = None
    entropy: Formula = None
    #: Whether the density is zero on the ends of the support, whatever its formula says.
    open: bool = False
    #: Which shape parameters SciPy accepts, if not just all positive ones, and some that it does accept.
    valid: Formula = None
    example: tuple[float, ...] = (1, 1, 1)
    #: Whether the first shape parameter is a number of trials.
    trials: bool = False

    def formula(self, method: str) -> Formula:
        """The one for a method, derived from another if need be."""
        given: Formula = getattr(self, method)
        if given:
            return given
        other = {"cdf": self.logsf, "sf": self.logcdf}.get(method)
        if method in ("logcdf", "logsf") and (plain := self.formula(method[3:])):
            return lambda *args: np.log(plain(*args))
        if own := getattr(self, "log" + method, None):
            return lambda *args: np.exp(own(*args))
        if method == "isf" and (ppf := self.ppf):
            return lambda q, *shapes: ppf(1 - q, *shapes)
        return (lambda *args: -np.expm1(other(*args))) if other else None


def symmetric(logpdf: Any, cdf: Any, ppf: Any, logcdf: Any = None, **rest: Any) -> Family:
    def mirrored(formula: Any) -> Any:
        return formula and (lambda z, *shapes: formula(-z, *shapes))

    both = {"cdf": cdf, "sf": mirrored(cdf), "logcdf": logcdf, "logsf": mirrored(logcdf)}
    return Family(logpdf, **both, ppf=ppf, isf=lambda q, *shapes: -ppf(q, *shapes), **rest)
