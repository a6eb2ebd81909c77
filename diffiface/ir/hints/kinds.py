"""The kinds of hint, and the test by which a single operation meets one."""

from __future__ import annotations

import enum
import math
from collections.abc import Container, Iterator
from typing import NamedTuple

import numpy as np

from ..core import BOOL, Node, Primitive, item, placeholder, uniform
from ..pairs.packed import TWINS, Packed
from ..primitives import decompositions as d
from ..primitives import elementwise as e
from ..primitives import structure as s
from ..primitives.opaque import searchsorted
from ..primitives.picking import diagonal
from ..primitives.reductions import max_, min_, norm, spread, sum_

#: The widest tolerance that is taken for a way round a special value. A wider one is a true flat stretch.
TINY = 1e-3

INEQUALITIES = {e.less, e.less_equal}

#: The operations that `tests_of` has a test for, apart from sums, quotients and decompositions.
TESTED: set[Primitive] = {*INEQUALITIES, e.equal, e.not_equal, e.cast, e.ceil, e.sign, e.copysign}
TESTED |= {e.absolute, e.hypot, norm, e.maximum, e.minimum, max_, min_, searchsorted, d.loses_phase}
DECOMPOSITIONS: set[Primitive] = {d.eigh, d.eigh_pencil, d.eig, d.svd, d.qr}
DECOMPOSITIONS |= {TWINS[prim] for prim in DECOMPOSITIONS}

_NEAR = 1e-5  # at which the derivative of a quotient of differences has lost ten digits
_BEYOND_REACH = 2.0**31 - 1  # a bound that only checks the range of a type
_LENGTHS = {e.absolute, e.hypot, norm}
_SIZES = {*_LENGTHS, e.square, e.sqrt}
_EXTREMES = {max_, min_, e.maximum, e.minimum}
_KEEP_A_SIZE = {max_, sum_, e.divide, e.cast, s.reshape, s.broadcast}
#: For each decomposition, which of its results are the values.
_VALUES: dict[Primitive, int] = {d.eigh: 0, d.eigh_pencil: 0, d.eig: 0, d.svd: 1}


class Kind(enum.Enum):
    """Each value continues a sentence about a line of code. The likelier causes of a fault come first."""

    SEARCH = "lets x reach the result through conditions, as a search does"
    STEPS = "turns x into steps that are too fine to tell from a slope"
    SHORTCUT = "takes a path of its own at a special value"
    NEAR = "is next to a special value, where the formula for other values loses its digits"
    DIGITS = "decomposes a matrix next to a tie or an undefined phase, where the derivative loses its digits"
    LOOP = "is a loop that stops on a value"
    TIE = "is on the edge between two paths"
    #: Its slope is that of a side or the mean of both, so where y is smooth, first derivatives are right.
    KINK = "is on a kink"
    #: No hint by itself. It tells a call that uses a hinted value from one that discards it.
    CONTEXT = "chooses between values"


class Hint(NamedTuple):
    kind: Kind
    #: The file and the line, where they are known.
    line: tuple[str, int] | None


def _number(node: Node) -> float | None:
    while node.prim is s.broadcast:
        node = node.args[0]
    return None if (value := uniform(node)) is None else float(value)


def checks_range(node: Node) -> bool:
    """Tell whether a comparison only asks if a number is finite, or fits a type."""
    is_comparison = node.prim in INEQUALITIES or node.prim is e.equal
    return is_comparison and any(abs(_number(a) or 0) >= _BEYOND_REACH for a in node.args)


def is_padded(node: Node) -> bool:
    """Tell whether a division has a tiny number added to its divisor."""
    divisor = node.args[1]
    return divisor.prim is e.add and any(0 < (_number(a) or 0) <= _NEAR**2 for a in divisor.args)


def band(node: Node, other: Node) -> Node | None:
    """For two comparisons of one value with numbers that are close, return where it lies between them."""
    operands = *node.args, *other.args
    values = {a for a in operands if _number(a) is None}
    bounds = sorted(bound for bound in map(_number, operands) if bound is not None)
    if len(values) != 1 or len(bounds) != 2 or not 0 < bounds[1] - bounds[0] <= 2 * TINY:
        return None
    low, high = bounds
    return e.absolute(values.pop() - (low + high) / 2) <= (high - low) / 2


def is_size(node: Node) -> bool:
    while node.prim in _KEEP_A_SIZE:
        node = node.args[0]
    return node.prim in _SIZES


def _has_tiny_factor(node: Node, depth: int = 3) -> bool:
    """Tell whether a bound is a relative tolerance, such as `atol + rtol * abs(b)`."""
    if (value := _number(node)) is not None:
        return 0 < value <= TINY
    is_sum_of_products = depth > 0 and node.prim in (e.add, e.multiply, e.maximum, s.broadcast)
    return is_sum_of_products and any(_has_tiny_factor(a, depth - 1) for a in node.args)


def _is_given_number(node: Node) -> bool:
    node = node.args[0] if node.prim is s.broadcast else node
    return node.prim is placeholder and not node.shape


def tolerance(node: Node, active: Container[Node], in_loop: bool) -> Node | None:
    """For an operation that compares a value with a tolerance, return where the value is within it."""
    for value, bound in node.args, node.args[::-1]:
        if value not in active:
            continue
        if (limit := _number(bound)) is not None:
            centre = 1.0 if limit > 0.5 else -1.0 if limit < -0.5 else 0.0  # as in `cosine > 1 - 1e-12`
            if 0 < (width := abs(limit - centre)) <= TINY * (1 + 1e-9):
                return e.absolute(value - centre if centre else value) <= width
        elif is_size(value) and _has_tiny_factor(bound):
            return value <= bound
        elif bound not in active and (is_size(value) or (_is_given_number(bound) and not in_loop)):
            return (e.absolute(value) <= e.absolute(bound)) & (e.absolute(bound) <= TINY)
    return None


def _is_plain_threshold(node: Node) -> bool:
    """Tell whether a size is compared with a number that it crosses, and at which it has no kink itself."""
    pairs = node.args, node.args[::-1]
    return any(is_size(size) and _number(bound) not in (None, 0, 1) for size, bound in pairs)


def _near_ties(values: Node, with_zero: bool) -> Node:
    """Return the pairs of eigenvalues or singular values whose gap would cost a derivative its digits."""
    n, last = values.shape[-1], values.ndim - 1
    columns = s.broadcast(values, (*values.shape, n), [last])
    gaps = e.absolute(columns - s.swap_last(columns))
    largest = s.broadcast(max_(e.absolute(values), [last]), gaps.shape, [last, last + 1])
    # A second derivative divides by the square of a gap.
    least: Node = largest * float(np.finfo(values.dtype).eps) ** 0.25
    return e.where(d.identity_mask(gaps), columns if with_zero else 2 * least + 1, gaps) <= least


def _near_degeneracy(whole: Node) -> Node:
    """Return where the derivative of a decomposition, real or complex, loses its digits."""
    if isinstance(whole.prim, Packed):
        (met,) = whole.prim.through(whole, lambda inner: [_near_degeneracy(inner)]) or []
        assert met
        return met
    if whole.prim is not d.qr:
        return _near_ties(item(whole, _VALUES[whole.prim]), with_zero=whole.prim is d.svd)
    pivots = e.absolute(diagonal(item(whole, 1)))
    last = [pivots.ndim - 1]
    return min_(pivots, last) <= max_(pivots, last) * math.sqrt(np.finfo(pivots.dtype).eps)


def _tests_of_equality(
    a: Node, b: Node, active: Container[Node], in_loop: bool
) -> Iterator[tuple[Kind, Node]]:
    if a is b:  # which asks for NaN
        yield Kind.SHORTCUT, e.not_equal(a, b)
        return
    yield Kind.SHORTCUT, e.equal(a, b)
    with_zero = 0 in (_number(a), _number(b))
    yield Kind.NEAR, e.absolute(a - b) <= (_NEAR if with_zero else _NEAR * e.absolute(b))
    for other in [side.args[0] if side.prim is s.broadcast else side for side in (a, b)]:
        if other.prim in _EXTREMES:  # some entry always equals it, so only a tie is special
            yield from [(Kind.TIE, met) for _, met in tests_of(other, active, in_loop)]


def tests_of(node: Node, active: Container[Node], in_loop: bool) -> Iterator[tuple[Kind, Node]]:
    """Yield each hint of an operation on values with a derivative, with the entries that meet it."""
    prim, first = node.prim, node.args[0]
    if prim in INEQUALITIES or prim is e.maximum or prim is e.minimum:
        within = tolerance(node, active, in_loop)
        if within:
            yield Kind.SHORTCUT, within
        else:
            yield (
                Kind.TIE if prim in INEQUALITIES and not _is_plain_threshold(node) else Kind.KINK,
                e.equal(*node.args),
            )
    elif prim is e.add:  # as in `w / (norm(w) + 1e-12)`
        for size, least in node.args, node.args[::-1]:
            if size.prim in _LENGTHS and 0 < (_number(least) or 0) <= TINY**2:
                yield Kind.SHORTCUT, size <= least
    elif prim is e.divide and is_padded(node):  # as in `sin(x + 1e-30) / (x + 1e-30)`
        yield Kind.NEAR, e.absolute(node.args[1]) <= _NEAR
    elif prim is searchsorted:
        yield Kind.KINK, e.not_equal(*[searchsorted(first, node.args[1], side) for side in ("left", "right")])
    elif prim is e.equal or prim is e.not_equal:
        yield from _tests_of_equality(first, node.args[1], active, in_loop)
    elif prim is e.cast and node.dtype == BOOL:
        yield Kind.SHORTCUT, e.equal(first, 0)
    elif prim is e.ceil:  # which meets `floor` only at a whole number
        yield Kind.SHORTCUT, e.equal(node, first)
    elif prim is e.sign or prim is e.copysign:
        yield Kind.TIE, e.equal(first, 0)
    elif prim is e.absolute:
        yield Kind.KINK, e.equal(first, 0)
    elif prim is norm or prim is e.hypot:
        yield Kind.KINK, e.equal(node, 0)
    elif prim is max_ or prim is min_:
        yield Kind.KINK, sum_(e.cast(e.equal(first, spread(node, node)), first.dtype), node.params) > 1.5
    elif prim is d.loses_phase:
        yield Kind.DIGITS, node
    elif prim is item and first.prim in DECOMPOSITIONS and node.size:
        yield Kind.DIGITS, _near_degeneracy(first)
