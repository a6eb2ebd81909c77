"""Operations that pass a value on, and say something about its derivative."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ...errors import UntraceableError
from ..core import Node, Primitive, Program
from ..primitives import elementwise as e
from ..transforms.freezing import ROOTS
from .callbacks import Array


class _Mark(Primitive):
    """Its value is that of its first argument."""

    def __call__(self, value: Node, *others: Node, text: str | None = None) -> Node:
        return Node(self, (value, *others), text, value.shape, value.dtype)

    def evaluator(self, node: Node) -> Callable[..., Array]:
        return lambda value, *others: value

    def expand(self, node: Node) -> Node:
        return node.args[0]


class _WithSlope(_Mark):
    """It has the derivative of its second argument, which is a formula for the same value."""

    def jvp(self, node: Node, tangents: Sequence[Node | None]) -> Node | None:
        return tangents[1]


class _WithoutSlope(_Mark):
    """It depends on its second argument in a way that has no derivative. `params` says so."""

    def jvp(self, node: Node, tangents: Sequence[Node | None]) -> Node | None:
        raise UntraceableError(node.params)


class _Witnessed(_Mark):
    """The others are a callback's results at the solution, so that the callback's hints are counted there."""

    def jvp(self, node: Node, tangents: Sequence[Node | None]) -> Node | None:
        return tangents[0]


with_slope, without_slope = _WithSlope("with_slope"), _WithoutSlope("without_slope")
witnessed = _Witnessed("witnessed")

_still_at_zero: e.Elementwise = e.Elementwise(
    lambda y: y,
    lambda t, y, a: e.where(e.equal(y, 0) & e.not_equal(t, t), 0, t),
    name="still_at_zero",
    expansion=lambda y: y,
)


def with_still_roots(program: Program) -> Program:
    """Give no tangent to a root of a zero that has none, such as the speed of a body that starts at rest.

    The chain rule multiplies an infinite slope by zero there, and one NaN would stop a whole solve.
    """
    return program.rewrite(lambda node: _still_at_zero(node) if is_root(node) else None)


def is_root(node: Node) -> bool:
    """Tell whether an operation may have an infinite slope at zero."""
    if node.prim is e.power and node.args[1].params is not None and not node.args[1].args:
        return bool(((node.args[1].params > 0) & (node.args[1].params < 1)).any())
    return node.prim in ROOTS and node.dtype.kind == "f"
