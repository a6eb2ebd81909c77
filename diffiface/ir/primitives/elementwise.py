"""Elementwise primitives. All arguments have one shape, and apart from a condition one dtype.

A row gives the NumPy function and one rule per argument, `rule(t, y, *args)`, which multiplies `t` by the
partial derivative (`y` is the result). Such a map is its own transpose, so it serves both modes.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

from ..core import (
    BOOL,
    Cotangent,
    DType,
    Node,
    Operand,
    Primitive,
    complex_dtype,
    constant,
    full,
    real_dtype,
    uniform,
    zeros_like,
)

Rule: TypeAlias = Callable[..., Node] | None

# On NumPy scalars an operator is ten times as fast as its ufunc.
_OPERATORS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "square": lambda a: a * a,
    "absolute": abs,
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "logical_and": operator.and_,
    "logical_or": operator.or_,
    "logical_not": operator.invert,
    "maximum": lambda a, b: a if a >= b or a != a else b,
    "minimum": lambda a, b: a if a <= b or a != a else b,
}


class Elementwise(Primitive):
    def __init__(
        self,
        function: Callable[..., Any],
        *rules: Rule,
        name: str | None = None,
        dtype: DType | None = None,
        expansion: Callable[..., Node] | None = None,
    ) -> None:
        super().__init__(name or function.__name__)
        self.function, self.rules, self.dtype, self.expansion = function, rules, dtype, expansion
        self.differentiable = any(rules)
        self._on_scalars = _OPERATORS.get(self.name, function)

    def __call__(self, *args: Any) -> Node:
        """Python numbers take the form of the other arguments."""
        like = args[0] if type(args[0]) is Node else next(a for a in args if type(a) is Node)
        nodes = tuple([a if type(a) is Node else full(like.shape, a, like.dtype) for a in args])
        return Node(self, nodes, None, like.shape, like.dtype if self.dtype is None else self.dtype)

    def evaluator(self, node: Node) -> Callable[..., Any]:
        return self.function if node.shape else self._on_scalars

    def jvp(self, node: Node, tangents: Sequence[Any]) -> Node | None:
        terms = [rule(t, node, *node.args) for rule, t in zip(self.rules, tangents) if rule and t]
        return reduce(add, terms) if terms else None

    def transposable(self, node: Node, index: int) -> bool:
        return True

    def pull(self, node: Node, cotangent: Cotangent, index: int) -> Cotangent | None:
        rule = self.rules[index]
        if rule is None:
            return None
        value, used = cotangent
        pulled = rule(value, node, *node.args)
        if pulled is value:
            return cotangent
        factor = uniform(node.args[1 - index]) if used and self is multiply else None
        stays_zero = factor is not None and np.isfinite(factor)
        return Cotangent(pulled if stays_zero or not used else where(used, pulled, 0), used)

    def expand(self, node: Node) -> Node | None:
        return self.expansion(*node.args) if self.expansion else None


class _Where(Elementwise):
    def __call__(self, condition: Node, a: Operand, b: Operand) -> Node:
        both = add(a, b)
        return Node(self, (condition, *both.args), None, both.shape, both.dtype)

    def evaluator(self, node: Node) -> Callable[..., Any]:
        return np.where if node.shape else lambda condition, a, b: a if condition else b

    def pull(self, node: Node, cotangent: Cotangent, index: int) -> Cotangent:
        chosen = node.args[0] if index == 1 else ~node.args[0]
        value, used = cotangent
        return Cotangent(where(chosen, value, 0), chosen & used if used else chosen)


class _Cast(Elementwise):
    def __call__(self, x: Node, dtype: DType) -> Node:
        if x.dtype.kind == "c" and dtype.kind != "c":
            return not_equal(x, 0) if dtype == BOOL else self(real(x), dtype)
        return x if x.dtype == dtype else Node(self, (x,), None, x.shape, dtype)

    def evaluator(self, node: Node) -> Callable[..., Any]:
        dtype = node.dtype
        is_safe = not node.shape and np.can_cast(node.args[0].dtype, dtype)
        return dtype.type if is_safe else lambda x: x.astype(dtype)

    def pull(self, node: Node, cotangent: Cotangent, index: int) -> Cotangent:
        return Cotangent(cast(cotangent.value, node.args[0].dtype), cotangent.used)


class _Part(Elementwise):
    """The real or the imaginary part of a complex value. These last only until `pairs` has split it."""

    def __call__(self, z: Node) -> Node:
        if z.dtype.kind != "c":
            return z if self is real else zeros_like(z)
        return Node(self, (z,), None, z.shape, real_dtype(z.dtype))


class _Complex(Elementwise):
    def __call__(self, a: Operand, b: Operand) -> Node:
        both = add(a, b)
        return Node(self, both.args, None, both.shape, complex_dtype(both.dtype))


class _Absolute(Elementwise):
    def __call__(self, x: Node) -> Node:
        return hypot(real(x), imag(x)) if x.dtype.kind == "c" else super().__call__(x)


class _Sign(Elementwise):
    def __call__(self, x: Node) -> Node:
        if x.dtype.kind != "c":
            return super().__call__(x)
        a, b = real(x), imag(x)
        length = hypot(a, b)
        return complex_(cosine(a, b, length), cosine(b, a, length))


def conjugate(z: Node) -> Node:
    return complex_(real(z), -imag(z)) if z.dtype.kind == "c" else z


def complex_of(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return `a + 1j * b` without the arithmetic, which would lose infinities and the sign of a zero."""
    z = np.empty(np.shape(a), complex_dtype(a.dtype))
    z.real, z.imag = a, b
    return z[()]


def _share(t: Node, loses: Node, ties: Node) -> Node:
    """All of `t` for the winner of a comparison, and half of it in a tie."""
    return where(loses, 0, where(ties, 0.5 * t, t))


def _power_base(t: Node, y: Node, a: Node, b: Node) -> Node:
    # a ** 0 is flat, also at a = 0, where the formula would multiply zero by infinity.
    if (exponent := uniform(b)) is not None:
        return t * (b * power(a, exponent - 1)) if exponent else 0 * t
    flat = equal(b, 0) if b.prim is constant else equal(b, 0) & equal(a, 0)
    return t * (b * power(a, where(flat, 0, b - 1)))


def _sech_squared(exponential: Any) -> Any:
    sech = 2 / (exponential + 1 / exponential)
    return sech * sech


def _same(t: Node, *_: Node) -> Node:
    return t


E = Elementwise
sign, floor, ceil, trunc, rint = _Sign(np.sign), E(np.floor), E(np.ceil), E(np.trunc), E(np.rint)
floor_divide = E(np.floor_divide)
bitwise_and, bitwise_or, bitwise_xor = E(np.bitwise_and), E(np.bitwise_or), E(np.bitwise_xor)
less, less_equal = E(np.less, dtype=BOOL), E(np.less_equal, dtype=BOOL)
equal, not_equal = E(np.equal, dtype=BOOL), E(np.not_equal, dtype=BOOL)
logical_and, logical_or, logical_not = E(np.logical_and), E(np.logical_or), E(np.logical_not)

add: E = E(np.add, _same, _same)
subtract: E = E(np.subtract, _same, lambda t, y, a, b: -t)
multiply: E = E(np.multiply, lambda t, y, a, b: t * b, lambda t, y, a, b: t * a)
divide: E = E(np.divide, lambda t, y, a, b: t / b, lambda t, y, a, b: -(t / b) * y)
negative: E = E(np.negative, lambda t, y, a: -t)
square: E = E(np.square, lambda t, y, a: 2 * t * a)
sqrt: E = E(np.sqrt, lambda t, y, a: 0.5 * t / y)
cbrt: E = E(np.cbrt, lambda t, y, a: t / (3 * square(y)))
power: E = E(np.power, _power_base, lambda t, y, a, b: t * (y * log(where(equal(a, 0), 1, a))))
exp: E = E(np.exp, lambda t, y, a: t * y)
exp2: E = E(np.exp2, lambda t, y, a: t * y * math.log(2))
expm1: E = E(np.expm1, lambda t, y, a: t * exp(a))
log: E = E(np.log, lambda t, y, a: t / a)
log2: E = E(np.log2, lambda t, y, a: t / (a * math.log(2)))
log10: E = E(np.log10, lambda t, y, a: t / (a * math.log(10)))
log1p: E = E(np.log1p, lambda t, y, a: t / (1 + a))
sin: E = E(np.sin, lambda t, y, a: t * cos(a))
cos: E = E(np.cos, lambda t, y, a: -t * sin(a))
tan: E = E(np.tan, lambda t, y, a: t * (1 + square(y)))
arcsin: E = E(np.arcsin, lambda t, y, a: t / sqrt(one_minus_square(a)))
arccos: E = E(np.arccos, lambda t, y, a: -t / sqrt(one_minus_square(a)))
arctan: E = E(np.arctan, lambda t, y, a: t * lorentzian(a))
sinh: E = E(np.sinh, lambda t, y, a: t * cosh(a))
cosh: E = E(np.cosh, lambda t, y, a: t * sinh(a))
tanh: E = E(np.tanh, lambda t, y, a: t * sech_squared(a, y))
arcsinh: E = E(np.arcsinh, lambda t, y, a: t / hypot(a, 1))
arccosh: E = E(np.arccosh, lambda t, y, a: t / (sqrt(a - 1) * sqrt(a + 1)))
arctanh: E = E(np.arctanh, lambda t, y, a: t / one_minus_square(a))
arctan2: E = E(
    np.arctan2,
    lambda t, y, a, b: t * (b / hypot(a, b) / hypot(a, b)),
    lambda t, y, a, b: -t * (a / hypot(a, b) / hypot(a, b)),
)
hypot: E = E(np.hypot, lambda t, y, a, b: t * cosine(a, b, y), lambda t, y, a, b: t * cosine(b, a, y))
logaddexp: E = E(np.logaddexp, lambda t, y, a, b: t * logistic(a - b), lambda t, y, a, b: t * logistic(b - a))
absolute: E = _Absolute(np.absolute, lambda t, y, a: t * sign(a))
copysign: E = E(np.copysign, lambda t, y, a, b: t * (sign(a) * sign(y)), None)
remainder: E = E(np.remainder, _same, lambda t, y, a, b: -t * floor_divide(a, b))
fmod: E = E(np.fmod, _same, lambda t, y, a, b: -t * rint((a - y) / b))
maximum: E = E(
    np.maximum,
    lambda t, y, a, b: _share(t, a < b, equal(a, b)),
    lambda t, y, a, b: _share(t, b < a, equal(a, b)),
)
minimum: E = E(
    np.minimum,
    lambda t, y, a, b: _share(t, b < a, equal(a, b)),
    lambda t, y, a, b: _share(t, a < b, equal(a, b)),
)
where: _Where = _Where(
    np.where, None, lambda t, y, c, a, b: where(c, t, 0), lambda t, y, c, a, b: where(c, 0, t)
)
cast: _Cast = _Cast(np.asarray, lambda t, y, a: cast(t, y.dtype), name="cast")
real: E = _Part(np.real, lambda t, y, z: real(t))
imag: E = _Part(np.imag, lambda t, y, z: imag(t))
complex_: E = _Complex(
    complex_of, lambda t, y, a, b: complex_(t, 0), lambda t, y, a, b: complex_(0, t), name="complex"
)
#: A new name for a value, so that an inner derivative can be taken with respect to that alone.
alias: E = E(lambda a: a, _same, name="alias", expansion=lambda a: a)
stop_gradient: E = E(lambda a: a, None, name="stop_gradient", expansion=lambda a: a)

# The rest exist for their derivatives, which stay finite and keep their digits where those of their
# expansions do not.
one_minus_square: E = E(
    lambda a: (1 - a) * (1 + a),
    lambda t, y, a: -2 * t * a,
    name="one_minus_square",
    expansion=lambda a: (1 - a) * (1 + a),
)
lorentzian: E = E(
    lambda a: 1 / (1 + a * a),
    lambda t, y, a: t * (-2 * (a * y) * y),
    name="lorentzian",
    expansion=lambda a: 1 / (1 + square(a)),
)
# `rough` is tanh(a), to within rounding of 1. Compiled code saves the exponential where that is enough.
sech_squared: E = E(
    lambda a, rough: _sech_squared(np.exp(a)),
    lambda t, y, a, rough: t * (-2 * y * tanh(a)),
    None,
    name="sech_squared",
    expansion=lambda a, rough: _sech_squared(exp(a)),
)
logistic: E = E(
    lambda a: 1 / (1 + np.exp(-a)),
    lambda t, y, a: t * (0.25 * sech_squared(0.5 * a, 2 * y - 1)),
    name="logistic",
    expansion=lambda a: 1 / (1 + exp(-a)),
)
over_exp: E = E(
    lambda a, b, z: a / (b + np.exp(z)),
    lambda t, y, a, b, z: t * over_exp(1, b, z),
    lambda t, y, a, b, z: -t * (y * over_exp(1, b, z)),
    lambda t, y, a, b, z: -t * (y * exp_share(b, z)),
    name="over_exp",
    expansion=lambda a, b, z: a / (b + exp(z)),
)
exp_share: E = E(
    lambda b, z: np.where(np.exp(z) == np.inf, 1, np.exp(z) / (b + np.exp(z)))[()],
    lambda t, y, b, z: -t * (y * over_exp(1, b, z)),
    lambda t, y, b, z: t * (y * over_exp(b, b, z)),
    name="exp_share",
    expansion=lambda b, z: where(equal(exp(z), math.inf), 1, exp(z) / (b + exp(z))),
)
# An entry over the length of its vector. Zero at the origin, where its own derivative is not finite.
direction: E = E(
    lambda a, length: a / np.where(length == 0, 1, length)[()],
    lambda t, y, a, length: t / length,
    lambda t, y, a, length: -(t / length) * y,
    name="direction",
    expansion=lambda a, length: a / where(equal(length, 0), 1, length),
)
# The `direction` of `a` in a vector of two entries. `length` must be their `hypot`, whose share of the
# derivative is in the rules for the entries, since 1 - cosine**2 would cancel.
cosine: E = E(
    lambda a, b, length: direction.function(a, length),
    lambda t, y, a, b, length: t * (cosine(b, a, length) / length * cosine(b, a, length)),
    lambda t, y, a, b, length: -t * (cosine(b, a, length) / length * y),
    None,
    name="cosine",
    expansion=lambda a, b, length: direction(a, length),
)
