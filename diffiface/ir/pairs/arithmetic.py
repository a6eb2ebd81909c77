"""A complex value as two real nodes, and the operations that are plain formulas in those."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from ..core import Node, zeros_like
from ..primitives import elementwise as e
from ..primitives import structure as s

#: `None` is a symbolic zero, so that a real factor or `1j` costs no more than it must.
Part: TypeAlias = Node | None


class Pair(NamedTuple):
    """At least one of the parts is a node."""

    real: Part
    imag: Part

    @property
    def nodes(self) -> tuple[Node, Node]:
        """Both parts, with any zero spelt out."""
        some = self.real or self.imag
        assert some
        return self.real or zeros_like(some), self.imag or zeros_like(some)

    def map(self, linear: Callable[[Node], Node]) -> Pair:
        return Pair(self.real and linear(self.real), self.imag and linear(self.imag))


def _plus(a: Part, b: Part) -> Part:
    return a + b if a and b else a or b


def _minus(a: Part, b: Part) -> Part:
    return a - b if a and b else a or (b and -b)


def add(z: Pair, w: Pair) -> Pair:
    return Pair(*map(_plus, z, w))


def subtract(z: Pair, w: Pair) -> Pair:
    return Pair(*map(_minus, z, w))


def product(times: Callable[[Node, Node], Node], z: Pair, w: Pair) -> Pair:
    """Extend a bilinear operation, such as the product of numbers or of matrices."""
    (a, b), (c, d) = z, w
    ac, bd, ad, bc = (p and q and times(p, q) for p, q in ((a, c), (b, d), (a, d), (b, c)))
    return Pair(_minus(ac, bd), _plus(ad, bc))


def multiply(z: Pair, w: Pair) -> Pair:
    return product(e.multiply, z, w)


def square(z: Pair) -> Pair:
    a, b = z
    return Pair(_minus(a and e.square(a), b and e.square(b)), a and b and 2 * (a * b))


def whole_power(z: Pair, exponent: int) -> Pair:
    """Return a positive power, by squaring."""
    if exponent == 1:
        return z
    even = whole_power(square(z), exponent // 2)
    return multiply(z, even) if exponent % 2 else even


def equal(z: Pair, w: Pair) -> Node:
    (a, b), (c, d) = z.nodes, w.nodes
    return e.equal(a, c) & e.equal(b, d)


def is_nan(z: Pair) -> Node:
    return ~equal(z, z)


def precedes(compare: e.Elementwise, z: Pair, w: Pair) -> Node:
    """Order by the real parts, and in a tie by the imaginary ones, as NumPy does."""
    (a, b), (c, d) = z.nodes, w.nodes
    return ((a < c) & e.equal(b, b) & e.equal(d, d)) | (e.equal(a, c) & compare(b, d))


def where(condition: Node, z: Pair, w: Pair) -> Pair:
    return Pair(*[(a or b) and e.where(condition, a or 0, b or 0) for a, b in zip(z, w)])


def unpack(packed: Node) -> Pair:
    """Take apart an array that holds the two parts along its last axis."""
    return Pair(*[s.along(packed, packed.ndim - 1, k) for k in (0, 1)])


def pack(z: Pair) -> Node:
    a, b = z.nodes
    if a.prim is b.prim is s.slice_ and (whole := a.args[0]) is b.args[0] and whole.shape == (*a.shape, 2):
        keys = [s.key_along(whole.shape, a.ndim, k) for k in (0, 1)]
        if [a.params, b.params] == keys:
            return whole
    return s.concat([s.reshape(part, (*part.shape, 1)) for part in (a, b)], a.ndim)


def from_packed(packed: Node) -> Node:
    """Return the complex node for an array that holds the two parts along its last axis."""
    return e.complex_(*unpack(packed))


def to_packed(z: Node) -> Node:
    return pack(Pair(*z.args) if z.prim is e.complex_ else Pair(e.real(z), e.imag(z)))
