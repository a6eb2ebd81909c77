"""`scipy.special`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from ..._util.libraries import Missing, np, tolerant
from ...ir.core import Node
from ...ir.pairs import can_split
from ...ir.pairs import special as of_complex
from ...ir.primitives import bessel, distributions, elliptic, incomplete
from ...ir.primitives import elementwise as e
from ...ir.primitives import special as primitives
from ...ir.primitives.special import ufuncs as sp
from ...trace.dispatch import ELEMENTWISE, implements
from ...trace.recording import Unsupported
from ...trace.values import apply, conform, is_traced, lift_all, require_real, static, tracers_in
from ..numpy import log_sums

special = tolerant("scipy.special")


def named(name: str) -> set[Any]:
    """The ufunc, and the function that wraps it if SCIPY_ARRAY_API is set."""
    return {f for f in (getattr(sp, name), getattr(special, name)) if not isinstance(f, Missing)}


def held(x: Any) -> Any:
    """The same numbers without a derivative."""
    return apply(e.stop_gradient, x) if is_traced(x) else x


def floats(*values: Any) -> list[Any]:
    """Operands as tracers of one float or complex dtype."""
    tracers = lift_all(*values)
    dtype = np.result_type(
        *[t.value if type(v) not in (int, float, complex) else v for t, v in zip(tracers, values)], 1.0
    )
    return [t.astype(dtype, copy=False) for t in tracers]


def broadcasting(prim: Callable[..., Node]) -> Callable[..., Any]:
    """Make an elementwise primitive into a function of tracers and numbers of any shapes."""

    def function(*operands: Any) -> Any:
        tracers = floats(*operands)
        if tracers[0].dtype.kind == "c" and not (isinstance(prim, e.Elementwise) and can_split(prim)):
            raise Unsupported("complex numbers")
        shape = np.broadcast_shapes(*[tracer.shape for tracer in tracers])
        return apply(lambda *nodes: prim(*[conform(n, shape, n.dtype) for n in nodes]), *tracers)

    return function


def fixed_order(order: np.ndarray) -> np.ndarray:
    if any(own.active for own in tracers_in(order)):
        raise Unsupported("an order that depends on x")
    return order


def with_order(prim: e.Elementwise) -> Callable[[Any, Any], Any]:
    def definition(order: Any, x: Any) -> Any:
        order, x = floats(order, x)
        own = of_complex.TWINS.get(prim, prim) if x.dtype.kind == "c" else prim
        return broadcasting(own)(fixed_order(order), x)

    return definition


_zeta = with_order(primitives.zeta)

for _prim in (vars(primitives) | vars(bessel) | vars(incomplete) | vars(elliptic)).values():
    if isinstance(_prim, e.Elementwise) and _prim.function is getattr(sp, _prim.name, None):
        if _prim is primitives.zeta:
            implements(_prim.function)(_zeta)
        elif _prim.differentiable and not all(_prim.rules):
            implements(*named(_prim.name))(with_order(_prim))
        else:
            ELEMENTWISE.update(dict.fromkeys(named(_prim.name), _prim))
for _name, _prim in {
    "expit": e.logistic,
    "expm1": e.expm1,
    "log1p": e.log1p,
    "exp2": e.exp2,
    "cbrt": e.cbrt,
}.items():
    ELEMENTWISE.update(dict.fromkeys(named(_name), _prim))


def _composite(name: str, formula: Callable[..., Any]) -> None:
    implements(*named(name))(lambda *args: formula(*floats(*args)))


log1p_over = broadcasting(distributions.log1p_over)
expm1_over = broadcasting(functools.partial(primitives.expm1_over, 0))


def _boxcox(logarithm: Callable[[Any], Any], edge: float) -> Callable[[Any, Any], Any]:
    def formula(x: Any, power: Any) -> Any:
        at_edge = np.where(power > 0, -1 / np.where(power > 0, power, 1), -math.inf)
        # The root keeps the slope at the edge from passing for zero.
        at_edge = at_edge + 0 * np.sqrt(np.where(x == edge, x - edge, 1))
        return np.where(x == edge, at_edge, expm1_over(power, logarithm(np.where(x == edge, 1, x))))

    return formula


def _huber(delta: Any, r: Any) -> Any:
    return np.where(
        delta < 0, math.inf, np.where(abs(r) <= delta, 0.5 * r * r, delta * (abs(r) - 0.5 * delta))
    )


_composite("log_expit", lambda x: -np.logaddexp(0, -x))
_composite("exp10", lambda x: 10**x)
_composite("cosm1", lambda x: -2 * np.sin(x / 2) ** 2)
_composite("huber", _huber)
_composite("boxcox", _boxcox(np.log, 0))
_composite("boxcox1p", _boxcox(np.log1p, -1))
_composite("inv_boxcox", lambda y, power: np.exp(log1p_over(power, y)))
_composite("inv_boxcox1p", lambda y, power: np.expm1(log1p_over(power, y)))
_composite("chdtr", lambda df, x: sp.gammainc(df / 2, x / 2))
_composite("chdtrc", lambda df, x: sp.gammaincc(df / 2, x / 2))
_composite("fdtr", lambda m, n, x: sp.betainc(m / 2, n / 2, m * x / (n + m * x)))
_composite("fdtrc", lambda m, n, x: sp.betainc(n / 2, m / 2, n / (n + m * x)))
_composite("sindg", lambda x: np.sin(np.radians(x)))
_composite("cosdg", lambda x: np.cos(np.radians(x)))
_composite("tandg", lambda x: np.tan(np.radians(x)))
_composite("kn", lambda n, x: sp.kv(np.trunc(n), x))
_composite("yn", lambda n, x: sp.yv(np.trunc(n), x))


@implements(special.polygamma)
def polygamma(n: Any, x: Any) -> Any:
    require_real(x)
    n, x = floats(n, x)
    positive = np.where(n == 0, 1, n)
    higher = (-1.0) ** (positive + 1) * sp.gamma(positive + 1) * _zeta(positive + 1, x)
    return np.where(n == 0, sp.psi(x), higher)


@implements(special.multigammaln)
def multigammaln(a: Any, d: Any) -> Any:
    a, d = floats(a)[0], int(static(d))
    bool(np.any(a <= 0.5 * (d - 1)))  # guards that SciPy does not raise
    return d * (d - 1) / 4 * math.log(math.pi) + np.sum(sp.gammaln(a[..., None] - np.arange(d) / 2), axis=-1)


@implements(special.factorial)
def factorial(n: Any, exact: bool = False, extend: str = "zero") -> Any:
    if exact or extend != "zero":
        raise Unsupported("exact=True" if exact else f"extend={extend!r}")
    n = floats(n)[0]
    return np.where(n < 0, 0, sp.gamma(np.where(n < 0, 0, n) + 1))


@implements(special.comb)
def comb(N: Any, k: Any, *, exact: bool = False, repetition: bool = False) -> Any:
    if exact or repetition:
        raise Unsupported("exact=True" if exact else "repetition=True")
    N, k = floats(N, k)
    inside = (k <= N) & (k >= 0)
    return np.where(inside, sp.binom(np.where(inside, N, 1), np.where(inside, k, 1)), 0)


@implements(special.logsumexp)
def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    require_real(a, b)
    a, *weights = map(np.atleast_1d, floats(a) if b is None else floats(a, b))
    axis = static(axis)
    if not a.size:
        raise Unsupported("an empty array")
    if weights:
        found, total = log_sums.weighted_log_sum_exp(a, weights[0], axis, signed=return_sign)
    else:
        found, total = log_sums.log_sum_exp(a, axis)
    if not keepdims:
        found, total = np.squeeze(found, axis), np.squeeze(total, axis)
    return (found, np.sign(total)) if return_sign else found


@implements(special.softmax)
def softmax(x: Any, axis: Any = None) -> Any:
    require_real(x)
    return log_sums.softmax(floats(x)[0], static(axis))


@implements(special.log_softmax)
def log_softmax(x: Any, axis: Any = None) -> Any:
    require_real(x)
    return log_sums.log_softmax(floats(x)[0], static(axis))
