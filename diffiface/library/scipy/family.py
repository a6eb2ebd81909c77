"""What describes a univariate distribution of `scipy.stats`, in its standard form.

A formula takes the variable and then the shape parameters. It sees only valid parameters and points of the
support, since `stats.py` deals with the rest. A method that a row lacks is refused.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import inf
from typing import Any, TypeAlias

from ..._util.libraries import np
from .tails import log1mexp, log_probability

Function: TypeAlias = Callable[..., Any]
Formula: TypeAlias = Function | None
POSITIVE, UNIT = (0, inf), (0, 1)


@dataclass(frozen=True)
class Family:
    #: For a discrete distribution, `logpmf`.
    logpdf: Function
    #: Two numbers, or a function of the shape parameters that gives them.
    support: Any = (-inf, inf)
    #: Given only where the exponential of `logpdf`, or its derivatives, would lose digits.
    pdf: Formula = None
    cdf: Formula = None
    sf: Formula = None
    #: If these are not given they come from `cdf` and `sf`, which then must not underflow.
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
        """Return the formula for a method, or `None` if the row neither has it nor implies it."""
        given: Formula = getattr(self, method)
        if given:
            return given
        if method == "pdf":
            return lambda *args: np.exp(self.logpdf(*args))
        if method in ("logcdf", "logsf") and self.cdf and self.sf:
            own, other = (self.cdf, self.sf) if method == "logcdf" else (self.sf, self.cdf)
            return lambda *args: log_probability(own(*args), other(*args))
        return None


def symmetric(logpdf: Function, cdf: Function, ppf: Function, logcdf: Formula = None, **rest: Any) -> Family:
    """Describe a distribution that is symmetric about zero."""

    def mirrored(formula: Any) -> Any:
        return formula and (lambda z, *shapes: formula(-z, *shapes))

    both = {"cdf": cdf, "sf": mirrored(cdf), "logcdf": logcdf, "logsf": mirrored(logcdf)}
    return Family(logpdf, **both, ppf=ppf, isf=lambda q, *shapes: -ppf(q, *shapes), **rest)


def by_side(logpdf: Function, support: Any, tail: Function, log_tail: Function, **rest: Any) -> Family:
    """Describe a distribution by formulas that first take 1 for the lower tail, or -1 for the upper."""
    lower: dict[str, Any] = {"cdf": partial(tail, 1), "logcdf": partial(log_tail, 1)}
    return Family(logpdf, support, **lower, sf=partial(tail, -1), logsf=partial(log_tail, -1), **rest)


def by_hazard(
    log_rate: Function,
    log_hazard: Function,
    inverse: Function,
    *,
    hazard: Formula = None,
    bounded: Formula = None,
    falling: bool = False,
    **rest: Any,
) -> Family:
    """Describe a distribution with sf = exp(-H), or with cdf = exp(-H) if H is `falling`.

    H is the cumulative hazard, `log_rate` the logarithm of its absolute slope, and `inverse` gives the
    variable from H. Where H can overflow, either leave `hazard` out, so that it comes from its logarithm, or
    give `bounded`, which is H with a large finite value in place of any larger.
    """

    def full(*args: Any) -> Any:
        return hazard(*args) if hazard else np.exp(log_hazard(*args))

    def capped(*args: Any) -> Any:
        """H, or a finite stand-in where exp(-H) is zero anyway, which keeps the slopes zero and not NaN."""
        if given := bounded or hazard:
            return given(*args)
        logarithm = log_hazard(*args)
        return np.exp(np.where(logarithm > 10, 10, logarithm))

    def pdf(*args: Any) -> Any:
        exponent = capped(*args)
        return np.exp(np.where(exponent > 2e4, -inf, log_rate(*args) - exponent))

    decaying = (
        lambda *args: np.exp(-capped(*args)),
        lambda *args: -full(*args),
        lambda q, *shapes: inverse(-np.log(q), *shapes),
    )
    growing = (
        lambda *args: -np.expm1(-capped(*args)),
        lambda *args: log1mexp(capped(*args), log_hazard(*args)),
        lambda q, *shapes: inverse(-np.log1p(-q), *shapes),
    )
    formulas = (*decaying, *growing) if falling else (*growing, *decaying)
    methods: dict[str, Any] = dict(zip(("cdf", "logcdf", "ppf", "sf", "logsf", "isf"), formulas))
    densities: dict[str, Any] = {"logpdf": lambda *args: log_rate(*args) - full(*args), "pdf": pdf}
    return Family(**(methods | densities | rest))
