"""Elementwise functions of complex values.

A formula for the value has branches and absolute values, whose derivatives would be wrong on the axes. So the
real and the imaginary part of a function are primitives, and the Cauchy-Riemann equations give their rules.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import cast

import numpy as np

from ..core import (
    TUPLE,
    DType,
    Node,
    Primitive,
    Shape,
    full,
    item,
    next_number,
    uniform,
    zeros_like,
)
from ..primitives import elementwise as e
from . import arithmetic as c
from .arithmetic import Pair
from .signs import READ_SIGNS, WITH_CUTS, whole_exponent
from .splitting import RULES, SIGNED_RULES, split_new

#: Gives the value from the parts of the arguments, in operations that kernels have.
Formula = Callable[..., tuple[Node, Node]]


class _BothParts(Primitive):
    """Calls NumPy once for the two parts of a function, which is in `params`. It has no derivative."""

    differentiable = False

    def __call__(self, function: Holomorphic, parts: Sequence[Node]) -> Node:
        return Node(self, tuple(parts), function, (), TUPLE)

    def results(self, node: Node) -> list[tuple[Shape, DType]]:
        return [(node.args[0].shape, node.args[0].dtype)] * 2

    def evaluator(self, node: Node) -> Callable[..., object]:
        return lambda *parts: [(value := node.params.on_parts(*parts)).real, value.imag]


_both_parts = _BothParts("both_parts")


class Holomorphic:
    """An elementwise primitive on complex values. Its own rules serve, unless others are given."""

    def __init__(
        self,
        prim: e.Elementwise,
        *rules: e.Rule,
        formula: Formula | None = None,
        has_cut: bool = False,
        name: str = "",
    ) -> None:
        self.prim, self.rules, self.formula, self.name = prim, rules or prim.rules, formula, name or prim.name
        self.parts = [self._part(k) for k in (0, 1)]
        RULES.setdefault(prim, lambda node, *args: self(*args))
        if has_cut:
            WITH_CUTS.add(prim)
            READ_SIGNS.update(self.parts)

    def __call__(self, *args: Pair) -> Pair:
        parts = [part for a in args for part in a.nodes]
        return Pair(*[prim(*parts) for prim in self.parts])

    def __repr__(self) -> str:
        return self.name

    def on_parts(self, *parts: np.ndarray) -> np.ndarray:
        args = list(map(e.complex_of, parts[::2], parts[1::2]))
        return np.asarray(self.prim.function(*args), args[0].dtype)[()]

    def _part(self, k: int) -> e.Elementwise:
        def value(*parts: np.ndarray) -> np.ndarray:
            found = self.on_parts(*parts)
            return found.imag if k else found.real

        def expansion(*parts: Node) -> Node:
            return self.formula(*parts)[k] if self.formula else item(_both_parts(self, parts), k)

        rules = [
            rule and functools.partial(self._rule, k, index, by)
            for index, rule in enumerate(self.rules)
            for by in (0, 1)
        ]
        return e.Elementwise(value, *rules, name=f"{self.name}_{('real', 'imag')[k]}", expansion=expansion)

    def _rule(self, k: int, index: int, by: int, t: Node, y: Node, *parts: Node) -> Node:
        """Multiply by the derivative of part `k` of the result by part `by` of an argument."""
        start = next_number()
        args = list(map(e.complex_, parts[::2], parts[1::2]))
        result = e.complex_(*[y if own == k else self.parts[own](*parts) for own in (0, 1)])
        rule, seed = cast("Callable[..., Node]", self.rules[index]), e.cast(t, result.dtype)
        (product,) = split_new([rule(seed, result, *args)], {}, start)
        found = cast(Pair, product).nodes[k != by]
        return -found if k < by else found


# The formulas. Each gives a zero the sign that NumPy gives it.


def _quotient(z: Pair, a: Node, b: Node) -> tuple[Node, Node]:
    """Divide by Smith's method, which overflows only if the quotient does."""
    is_flat = e.absolute(a) >= e.absolute(b)
    large = e.where(is_flat, a, b)
    ratio = e.where(is_flat, b, a) / e.where(e.equal(large, 0), 1, large)
    p, q = e.where(is_flat, 1, ratio), e.where(is_flat, ratio, 1)
    scale = 1 / (a * p + b * q)
    return c.multiply(z, Pair(p, -q)).map(lambda part: part * scale).nodes


def _sparing_zeros(a: Node, b: Node) -> Pair:
    return Pair(a, None) if uniform(b) == 0 else Pair(None if uniform(a) == 0 else a, b)


def _sqrt(a: Node, b: Node) -> tuple[Node, Node]:
    large = e.sqrt(0.5 * e.absolute(a) + e.hypot(0.5 * a, 0.5 * b))
    small = 0.5 * e.absolute(b) / e.where(e.equal(large, 0), 1, large)
    small = e.where(e.equal(e.absolute(b), math.inf), math.inf, small)
    return e.where(a < 0, small, large), e.copysign(e.where(a < 0, large, small), b)


def _exp(a: Node, b: Node) -> tuple[Node, Node]:
    """Just beyond the range of the real exponential, a cosine may bring the result back into it."""
    is_large = a > math.log(np.finfo(a.dtype).max) - 1
    size, rest = e.exp(e.where(is_large, a - 1, a)), e.where(is_large, full(a.shape, math.e, a.dtype), 1)
    is_zero = e.equal(b, 0) | e.equal(size, 0)
    sine = e.where(is_zero, e.copysign(zeros_like(a), b), size * e.sin(b) * rest)
    return e.where(e.equal(size, 0), 0, size * e.cos(b) * rest), sine


def _log(a: Node, b: Node) -> tuple[Node, Node]:
    """Near the unit circle the length would be rounded before its logarithm has any digits."""
    large, small = e.maximum(e.absolute(a), e.absolute(b)), e.minimum(e.absolute(a), e.absolute(b))
    near = 0.5 * e.log1p((large - 1) * (large + 1) + e.square(small))
    return e.where((large > 0.5) & (large < 2), near, e.log(e.hypot(a, b))), e.arctan2(b, a)


def _power(a: Node, b: Node, p: Node, q: Node) -> tuple[Node, Node]:
    is_zero = e.equal(a, 0) & e.equal(b, 0)
    logarithm = Pair(*_log(e.where(is_zero, 1, a), b))
    found = _exp(*c.multiply(_sparing_zeros(p, q), logarithm).nodes)
    at_zero = e.where(p > 0, zeros_like(a), math.nan)
    is_special = is_zero & ~(e.equal(p, 0) & e.equal(q, 0))
    return e.where(is_special, at_zero, found[0]), e.where(is_special, at_zero, found[1])


def _hyperbolic(x: Node) -> tuple[Node, Node]:
    """Return sinh and cosh, from one exponential."""
    grown = e.expm1(e.absolute(x))
    inverse = 1 / (grown + 1)
    return e.copysign(0.5 * grown * (1 + inverse), x), 0.5 * (grown + 1 + inverse)


def _times(factor: Node, large: Node) -> Node:
    """Multiply, such that a factor of zero stays zero where the other has overflowed."""
    return factor * e.where(e.equal(factor, 0), e.copysign(full(large.shape, 1, large.dtype), large), large)


def _sin(a: Node, b: Node) -> tuple[Node, Node]:
    sinh, cosh = _hyperbolic(b)
    return _times(e.sin(a), cosh), e.cos(a) * sinh


def _cos(a: Node, b: Node) -> tuple[Node, Node]:
    sinh, cosh = _hyperbolic(b)
    return e.cos(a) * cosh, -_times(e.sin(a), sinh)


def _tanh(a: Node, b: Node) -> tuple[Node, Node]:
    sinh, cosh = _hyperbolic(e.minimum(e.maximum(a, -40), 40))
    sin, cos, is_far = e.sin(b), e.cos(b), e.absolute(a) > 40
    scale = 1 / (e.square(sinh) + e.square(cos))
    return sinh * cosh * scale, sin * cos * e.where(is_far, 4 * e.exp(-2 * e.absolute(a)), scale)


def _turned(formula: Formula, is_odd: bool = True) -> Formula:
    """From the formula for sin, cos or tanh, make that for sinh, cosh or tan."""

    def turned(a: Node, b: Node) -> tuple[Node, Node]:
        first, second = formula(b, a)
        return (second, first) if is_odd else (first, -second)

    return turned


# The slopes that differ from those of the real functions


def _times_i(z: Node) -> Node:
    return e.complex_(-e.imag(z), e.real(z))


def _roots(z: Node) -> Node:
    """Return the square root of 1 - z**2, on the side of its cuts that z is on."""
    return e.sqrt(1 - z) * e.sqrt(1 + z)


def _sech_squared(z: Node) -> Node:
    decay = e.exp(-2 * e.where(e.real(z) < 0, -z, z))
    return 4 * decay / e.square(1 + decay)


H = Holomorphic
_divide = H(e.divide, formula=lambda a, b, *divisor: _quotient(_sparing_zeros(a, b), *divisor))
_exact_divide = H(
    e.divide, formula=lambda a, b, *divisor: _quotient(Pair(a, b), *divisor), name="exact_divide"
)
_square_root = H(e.sqrt, formula=_sqrt, has_cut=True)
_any_power = H(e.power, formula=_power, has_cut=True)
# For an exponent that happens to be whole, only NumPy's own power has exact zeros.
_exact_power = H(e.power, has_cut=True, name="exact_power")
_exponential, _logarithm = H(e.exp, formula=_exp), H(e.log, formula=_log, has_cut=True)
H(e.sin, formula=_sin)
H(e.cos, formula=_cos)
H(e.sinh, formula=_turned(_sin))
H(e.cosh, formula=_turned(_cos, is_odd=False))
H(e.tanh, lambda t, y, z: t * _sech_squared(z), formula=_tanh)
H(e.tan, lambda t, y, z: t * _sech_squared(_times_i(z)), formula=_turned(_tanh))
H(e.arcsin, lambda t, y, z: t / _roots(z), has_cut=True)
H(e.arccos, lambda t, y, z: -t / _roots(z), has_cut=True)
H(e.arcsinh, lambda t, y, z: t / _roots(_times_i(z)), has_cut=True)
H(e.arctanh, lambda t, y, z: t / (1 - z) / (1 + z), has_cut=True)
H(e.arctan, lambda t, y, z: t / (1 - _times_i(z)) / (1 + _times_i(z)), has_cut=True)
for _prim in e.exp2, e.expm1, e.arccosh, e.log1p:
    H(_prim, has_cut=_prim in (e.arccosh, e.log1p))
for _prim, _base in (e.log2, 2), (e.log10, 10):
    WITH_CUTS.add(_prim)
    RULES[_prim] = functools.partial(
        lambda scale, node, z: _logarithm(z).map(lambda part: part * scale), 1 / math.log(_base)
    )


def _split_quotient(node: Node, z: Pair, w: Pair) -> Pair:
    if w.real and w.imag:
        return _divide(z, w)
    divisor = w.nodes[w.real is None]
    return (z if w.real else Pair(z.imag, z.real and -z.real)).map(lambda part: part / divisor)


def _split_exp(node: Node, z: Pair) -> Pair:
    if z.real and z.imag:
        return _exponential(z)
    return Pair(e.cos(z.imag), e.sin(z.imag)) if z.imag else z.map(e.exp)


def _split_power(general: Holomorphic, divide: Holomorphic, node: Node, z: Pair, w: Pair) -> Pair:
    one, exponent = full(node.shape, 1, z.nodes[0].dtype), whole_exponent(node)
    if exponent is None:
        return _square_root(z) if uniform(node.args[1]) == 0.5 else general(z, w)
    if exponent >= 0:
        return c.whole_power(z, exponent) if exponent else Pair(one, None)
    return divide(Pair(one, None), c.whole_power(z, -exponent))


RULES[e.divide], RULES[e.exp] = _split_quotient, _split_exp
RULES[e.power] = functools.partial(_split_power, _any_power, _divide)
SIGNED_RULES[e.divide] = lambda node, z, w: _exact_divide(z, w)
SIGNED_RULES[e.power] = functools.partial(_split_power, _exact_power, _exact_divide)
