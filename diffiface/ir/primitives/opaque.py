"""Calls of NumPy whose result has no derivative, such as an order or a count."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..core import INT, DType, Node, Primitive, Shape


class _Opaque(Primitive):
    """`params` is a pure function of the arguments' values, which must not raise."""

    differentiable = False

    def __call__(
        self, function: Callable[..., Any], args: tuple[Node, ...], shape: Shape, dtype: DType
    ) -> Node:
        return Node(self, args, function, shape, dtype)

    def evaluator(self, node: Node) -> Callable[..., Any]:
        function: Callable[..., Any] = node.params
        return function


class _Argsort(Primitive):
    """The stable order along the last axis."""

    differentiable = False

    def __call__(self, x: Node) -> Node:
        return Node(self, (x,), None, x.shape, INT)

    def evaluator(self, node: Node) -> Callable[..., Any]:
        return lambda x: x.argsort(kind="stable").astype(INT, copy=False)


class _Searchsorted(Primitive):
    """`params` is the side."""

    differentiable = False

    def __call__(self, edges: Node, x: Node, side: str) -> Node:
        return Node(self, (edges, x), side, x.shape, INT)

    def evaluator(self, node: Node) -> Callable[..., Any]:
        side = node.params
        return lambda edges, x: edges.searchsorted(x, side).astype(INT, copy=False)


opaque, argsort, searchsorted = _Opaque("opaque"), _Argsort("argsort"), _Searchsorted("searchsorted")
