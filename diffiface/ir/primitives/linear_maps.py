"""Linear maps that compiled code computes, such as a Fourier transform.

One primitive serves them all. A map only has to compute itself, and to say what its transpose is.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ..core import Cotangent, Node, Primitive, Shape, constant
from .elementwise import where
from .reductions import any_
from .structure import broadcast, broadcast_to


@dataclass(frozen=True)
class LinearMap:
    """A map from real arrays to real arrays. Axes are counted from the end, so that it takes stacks too."""

    axes: tuple[int, ...]

    def __call__(self, x: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def shape(self, shape: Shape) -> Shape:
        """Return the shape of the result."""
        return shape

    def mixed(self, is_result: bool) -> tuple[int, ...]:
        """Return the axes of the argument, or of the result, along which entries are mixed."""
        return self.axes

    def transposed(self, y: Node) -> Node:
        raise NotImplementedError


class _Linear(Primitive):
    """`params` is the map."""

    def __call__(self, x: Node, linear_map: LinearMap) -> Node:
        return Node(self, (x,), linear_map, linear_map.shape(x.shape), x.dtype)

    def evaluator(self, node: Node) -> Callable[[np.ndarray], np.ndarray]:
        function, dtype = node.params, node.dtype
        return lambda x: np.asarray(function(x), dtype)

    def jvp(self, node: Node, tangents: Sequence[Node]) -> Node:
        return node.with_args(tangents)

    def transposable(self, node: Node, index: int) -> bool:
        return True

    def pull(self, node: Node, cotangent: Cotangent, index: int) -> Cotangent:
        pulled = node.params.transposed(cotangent.value)
        if cotangent.used is None:
            return Cotangent(pulled)
        lines = any_(cotangent.used, mixed_axes(node, is_result=True))
        used = broadcast(lines, pulled.shape, mixed_axes(node, is_result=False))
        return Cotangent(where(used, pulled, 0), used)


linear = _Linear("linear")


def mixed_axes(node: Node, is_result: bool) -> list[int]:
    ndim = node.ndim if is_result else node.args[0].ndim
    return sorted(ndim + k for k in node.params.mixed(is_result))


def scaled_along(x: Node, axis: int, factors: np.ndarray) -> Node:
    """Multiply by a number for each position along an axis, which is counted from the end."""
    return x * broadcast_to(constant(factors.astype(x.dtype).reshape(-1, *[1] * (-1 - axis))), x.shape)
