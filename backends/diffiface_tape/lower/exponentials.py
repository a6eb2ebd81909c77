"""The exponential of small matrices, by scaling and squaring, in operations that kernels have.

SciPy takes longer to choose its method than this takes to finish. It still gets the matrices that would need
so many squarings that digits would be lost.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from diffiface.ir.core import INT, Node, constant, zeros_like
from diffiface.ir.derivatives import push_forward
from diffiface.ir.primitives import elementwise as e
from diffiface.ir.primitives import structure as s
from diffiface.ir.primitives.linalg import repeated
from diffiface.ir.primitives.matrix_equations import expm, expm_frechet
from diffiface.ir.primitives.opaque import opaque
from diffiface.ir.primitives.reductions import max_, sum_
from diffiface.ir.scan import LoopBuilder
from diffiface.ir.scan.building import for_each, when

_LARGEST = 12
_BLOCKS, _WIDTH = 5, 4  # of the terms of the series
_RADIUS = 1.0  # the norm up to which the series, and that of its derivative, have converged
_MOST_SQUARINGS = 7


def _times(x: Node, factor: Node) -> Node:
    return x * e.cast(s.broadcast_to(factor, x.shape), x.dtype)


def _series(a: Node) -> Node:
    """Sum Taylor's series by the method of Paterson and Stockmeyer, which needs few products."""
    powers = [repeated(a, np.eye(a.shape[-1])), a]
    while len(powers) <= _WIDTH:
        powers.append(powers[-1] @ a)
    table = np.reshape([1 / math.factorial(k) for k in range(_BLOCKS * _WIDTH)], (_BLOCKS, _WIDTH))[::-1]

    def block(weights: Node) -> Node:
        return reduce(e.add, [_times(powers[k], s.along(weights, 0, k)) for k in range(_WIDTH)])

    def step(rows: Sequence[Node], state: Sequence[Node]) -> tuple[list[Node], list[Node]]:
        return [state[0] @ powers[-1] + block(rows[0])], []

    return for_each([constant(table[1:].copy())], [block(constant(table[0].copy()))], step)[0][0]


def _squared(x: Node, count: Node) -> Node:
    loop = LoopBuilder(_MOST_SQUARINGS, count=count)
    inner = loop.carried(x)
    loop.nexts[inner] = inner @ inner
    return loop.finish()[0][inner]


def exponential(node: Node) -> Node | None:
    """The rewrite, if the node is one for it."""
    if node.prim not in (expm, expm_frechet) or node.shape[-1] > _LARGEST:
        return None
    dtype = np.result_type(node.dtype, float)
    a, *direction = (e.cast(x, dtype) for x in node.args)
    sizes = e.absolute(e.real(a)) + e.absolute(e.imag(a))
    norm = max_(sum_(sizes, [a.ndim - 1]))
    is_near = norm <= _RADIUS * 2**_MOST_SQUARINGS
    halvings = reduce(e.add, [e.cast(norm > _RADIUS * 2**k, INT) for k in range(_MOST_SQUARINGS)])
    scale = s.take(constant(0.5 ** np.arange(_MOST_SQUARINGS + 1)), halvings)
    scaled = e.alias(_times(a, scale))
    found: Node | None = _squared(_series(scaled), halvings)
    if direction and found:
        (found,) = push_forward({scaled: _times(direction[0], scale)}, [found])
    by_scipy = node.prim.evaluator(node)
    near = e.cast(found or zeros_like(a), node.dtype)
    return when(~is_near, lambda: [opaque(by_scipy, node.args, node.shape, node.dtype)], [near])[0]
