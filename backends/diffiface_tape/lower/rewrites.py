"""What machine code can compute, and the rewrites that bring more of a program within its reach."""

from __future__ import annotations

import math
from functools import reduce

import numpy as np

from diffiface.ir.core import BOOL, FLOAT32, FLOAT64, INT, Node, constant, full, uniform
from diffiface.ir.pairs.packed import unpacked
from diffiface.ir.primitives import elementwise as e
from diffiface.ir.primitives import reductions as r
from diffiface.ir.primitives import structure as s
from diffiface.ir.primitives import windows as w
from diffiface.ir.primitives.opaque import searchsorted
from diffiface.ir.primitives.products import matmul
from diffiface.ir.transforms.precision import widened_sum

from ..emit.scalar_ops import LIBM, has_instruction
from .exponentials import exponential
from .factorisations import factored
from .packing import rejoined
from .small_matrices import written_out

DTYPES = (FLOAT64, FLOAT32, INT, np.dtype(np.int32), BOOL)
_MOVES = {s.reshape, s.transpose, s.broadcast, s.slice_, s.embed, s.concat, s.take, s.scatter_add}
_MOVES |= {w.window, w.update, w.accumulate}
#: Most nodes are of these, for which there is no rewrite to try.
_COMMON = {e.add, e.subtract, e.multiply, e.negative, e.square, e.where, s.slice_, constant}
#: The elementwise operation with which each reduction or accumulation combines two entries.
COMBINERS = {
    r.sum_: "add",
    r.prod: "multiply",
    r.max_: "maximum",
    r.min_: "minimum",
    r.cumsum: "add",
    r.cumprod: "multiply",
}

LIBM_ENTRIES = 64  # beyond this NumPy's vector loops beat one call of the C library per entry
_SEARCHED = 32  # entries, beyond which one call of NumPy costs little beside the searching
_PRODUCT_TERMS = 128**3  # beyond this BLAS, which packs its operands and has threads, is faster
_STACKED, _NARROW = 8, 128
_FLOAT32_TERMS = 256  # a longer float32 product would add up less accurately than BLAS does


def is_native(node: Node) -> bool:
    """Whether a kernel can compute the node. NumPy is called for the others."""
    prim, args = node.prim, node.args
    for own in node, *args:
        if own.dtype not in DTYPES or 0 in own.shape:
            return False
    if prim is matmul:
        rows, terms, columns = *args[0].shape[-2:], node.shape[-1]
        small = min(rows, columns) < 4 or rows * terms * columns <= _PRODUCT_TERMS
        # BLAS takes the matrices of a stack one by one, and its threads gain little on narrow ones.
        _, middle, longest = sorted([rows, terms, columns])
        small |= node.size >= _STACKED * rows * columns and middle <= _NARROW and longest <= _NARROW**2 // 4
        return small and (node.dtype == FLOAT64 or (node.dtype == FLOAT32 and terms <= _FLOAT32_TERMS))
    if isinstance(prim, e.Elementwise):
        dtype = args[-1].dtype
        in_libm = prim.name in LIBM and dtype.kind == "f" and node.size <= LIBM_ENTRIES
        return in_libm or has_instruction(prim.name, dtype)
    return prim in _MOVES or prim in COMBINERS


def _power(base: Node, exponent: float) -> Node | None:
    """Small whole and half powers, within a few ulp."""
    whole, half = divmod(abs(exponent), 1)
    if not (0 < abs(exponent) <= 6 and half in (0, 0.5)):
        return None
    if exponent < 0:
        if half:  # the root of -0.0 has a sign, and its power has none
            return None if whole else 1 / e.absolute(e.sqrt(base))
        # The reciprocal comes first, so that the product overflows only where the power does.
        return _power(1 / base, whole)
    factors = [e.square(base)] * int(whole // 2) + [base] * int(whole % 2) + [e.sqrt(base)] * (half > 0)
    return reduce(e.multiply, factors)


def _floored(a: Node, b: Node) -> tuple[Node, Node]:
    """Return the quotient and the remainder of floats, as NumPy rounds them."""
    rest = e.fmod(a, b)
    is_over = e.not_equal(rest, 0) & e.not_equal(rest < 0, b < 0)
    whole = e.rint((a - rest) / b) - e.cast(is_over, a.dtype)
    quotient = e.where(e.equal(b, 0), a / b, e.where(e.equal(whole, 0), e.copysign(whole, a / b), whole))
    return quotient, e.where(e.equal(rest, 0), e.copysign(rest, b), e.where(is_over, rest + b, rest))


def _position(node: Node) -> Node:
    x, axis = node.args[0], node.params
    best = s.broadcast((r.max_ if node.prim is r.argmax else r.min_)(x, [axis]), x.shape, [axis])
    others = [k for k in range(x.ndim) if k != axis]
    places = s.broadcast(constant(np.arange(x.shape[axis], dtype=INT)), x.shape, others)
    return r.min_(e.where(e.equal(x, best) | e.not_equal(x, x), places, x.shape[axis]), [axis])


def _bisected(node: Node) -> Node:
    """Search as NumPy does, for which NaN comes after all numbers."""
    edges, x = node.args
    low, high = full(x.shape, 0, INT), full(x.shape, edges.size, INT)
    for _ in range(edges.size.bit_length()):
        middle = e.floor_divide(low + high, 2)
        edge = s.take(edges, e.minimum(middle, edges.size - 1))
        a, b = (edge, x) if node.params == "left" else (x, edge)
        is_less = (a < b) | (e.not_equal(b, b) & e.equal(a, a))
        goes_up = (low < high) & (is_less if node.params == "left" else ~is_less)
        low, high = e.where(goes_up, middle + 1, low), e.where(goes_up, high, middle)
    return low


def _hypot(a: Node, b: Node) -> Node:
    """Scale by a power of two where the squares would leave the range."""
    a, b = e.absolute(a), e.absolute(b)
    is_large, is_small, one = (a + b > 2.0**500), (a + b < 2.0**-500), full(a.shape, 1, a.dtype)
    down, up = (e.where(is_large, 2.0**-k, e.where(is_small, 2.0**k, one)) for k in (600, -600))
    length = e.sqrt(e.square(a * down) + e.square(b * down)) * up
    return e.where(e.equal(a, math.inf) | e.equal(b, math.inf), math.inf, length)


def _of_small_matrices(node: Node) -> Node | None:
    return written_out(node) or exponential(node)


def lower(node: Node) -> Node | None:
    """A rewrite for `simplify`, to apply once every derivative has been taken."""
    prim, args = node.prim, node.args
    if prim in _COMMON:
        return None
    if prim is e.power and node.dtype.kind == "f" and (exponent := uniform(args[1])) is not None:
        return _power(args[0], float(exponent))
    if prim is e.power and uniform(args[1]) in range(1, 7):
        return reduce(e.multiply, [args[0]] * int(args[1].params))
    if prim in (e.remainder, e.floor_divide) and node.dtype.kind == "f" and node.size <= LIBM_ENTRIES:
        return _floored(*args)[prim is e.remainder]
    if prim is e.sech_squared:  # whose instruction is cheaper than its expansion
        return None
    if prim is e.logaddexp:
        a, b = args
        return e.where(e.equal(a, b), a + math.log(2), e.maximum(a, b) + e.log1p(e.exp(-e.absolute(a - b))))
    if prim is matmul and args[0].shape[-1] == 1:
        return s.broadcast_to(args[0], node.shape) * s.broadcast_to(args[1], node.shape)
    if prim is r.argmax or prim is r.argmin:
        return _position(node)
    if (
        prim is searchsorted
        and 0 < node.size <= _SEARCHED
        and args[0].size
        and args[0].dtype == args[1].dtype
    ):
        return _bisected(node)
    if prim is e.hypot and node.dtype == FLOAT64:
        return _hypot(*args)
    if found := unpacked(node, _of_small_matrices) or _of_small_matrices(node):
        return found
    return rejoined(node) or widened_sum(node) or factored(node) or prim.expand(node)
