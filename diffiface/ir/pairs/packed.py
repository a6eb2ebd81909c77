"""Primitives on complex arrays that are no formula in the parts, such as factorisations.

Each gets a real twin, whose arrays hold the two parts along a last axis, as NumPy lays them out. The twin
calls the same routine, and its rules are those of the primitive, applied to complex nodes and then split.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, cast

import numpy as np

from ..core import (
    PRIMITIVES,
    TUPLE,
    Cotangent,
    DType,
    Node,
    Primitive,
    Shape,
    as_complex,
    as_packed,
    item,
    items,
    like,
    next_number,
    real_dtype,
)
from ..primitives import elementwise as e
from ..primitives import reductions as r
from ..primitives import structure as s
from ..primitives.linalg import Lapack
from ..transforms import batching
from .arithmetic import Pair, from_packed, pack, unpack
from .splitting import RULES, Split, split_new


class _Inner(NamedTuple):
    """The `params` of a twin: all about the complex node but its arguments."""

    params: Hashable
    shape: Shape
    dtype: DType
    are_complex: tuple[bool, ...]

    def __str__(self) -> str:
        return "" if self.params is None else str(self.params)


def _packed_form(shape: Shape, dtype: DType) -> tuple[Shape, DType]:
    return ((*shape, 2), real_dtype(dtype)) if dtype.kind == "c" else (shape, dtype)


def _packed(value: Split) -> Node:
    return pack(value) if isinstance(value, Pair) else cast(Node, value)


def _complex_batch(packed: Node, n: int) -> Node:
    common = batching.common_member(packed)
    return batching.repeated(from_packed(common), n) if common else from_packed(packed)


#: The twin of each primitive that has one.
TWINS: dict[Primitive, Packed] = {}


class Packed(Primitive):
    """The real twin of the primitive `inner`."""

    def __init__(self, inner: Primitive) -> None:
        super().__init__(f"complex_{inner.name}")
        self.inner = inner
        RULES[inner], TWINS[inner] = self._split, self
        if inner in batching.RULES:
            batching.RULES[self] = self._batch

    def _split(self, node: Node, *args: Node | Pair) -> Split:
        params = _Inner(node.params, node.shape, node.dtype, tuple([type(a) is Pair for a in args]))
        made = Node(self, tuple(map(_packed, args)), params, *_packed_form(node.shape, node.dtype), node.site)
        return self._standing_for(node, made)

    def _standing_for(self, inner: Node, node: Node) -> Split:
        pairs = zip(items(inner), items(node)) if node.dtype is TUPLE else [(inner, node)]
        found = [unpack(own) if result.dtype.kind == "c" else own for result, own in pairs]
        return found if node.dtype is TUPLE else found[0]

    def _on(self, node: Node, args: Sequence[Node]) -> Node:
        """Return the complex node that a twin stands for, on these packed arguments."""
        params, shape, dtype, are_complex = node.params
        given = tuple([from_packed(a) if is_complex else a for a, is_complex in zip(args, are_complex)])
        return Node(self.inner, given, params, shape, dtype)

    def results(self, node: Node) -> list[tuple[Shape, DType]]:
        return [_packed_form(*form) for form in self.inner.results(self._on(node, node.args))]

    def evaluator(self, node: Node) -> Callable[..., object]:
        inner, are_complex = self._on(node, list(map(like, node.args))), node.params.are_complex
        function, several = self.inner.evaluator(inner), node.dtype is TUPLE
        dtypes = [dtype for _, dtype in self.inner.results(inner)] if several else [inner.dtype]

        def run(*args: np.ndarray) -> object:
            found = function(*[as_complex(a) if two else a for a, two in zip(args, are_complex)])
            results = [
                as_packed(np.asarray(value, dtype)) if dtype.kind == "c" else value
                for value, dtype in zip(found if several else [found], dtypes)
            ]
            return results if several else results[0]

        return run

    def through(
        self, node: Node, rule: Callable[[Node], Sequence[Node | None] | None]
    ) -> list[Node | None] | None:
        """Apply a rule to the complex node, and return what it gives as packed nodes."""
        start, inner = next_number(), self._on(node, node.args)
        if (found := rule(inner)) is None:
            return None
        parts = iter(split_new(list(filter(None, found)), {inner: self._standing_for(inner, node)}, start))
        return [own and _packed(next(parts)) for own in found]

    def jvp(self, node: Node, tangents: Sequence[Node | None]) -> object:
        def push(inner: Node) -> Sequence[Node | None]:
            given = [from_packed(t) if t and two else t for t, two in zip(tangents, node.params.are_complex)]
            found = self.inner.jvp(inner, given)
            return cast("Sequence[Node | None]", found if node.dtype is TUPLE else [found])

        found = self.through(node, push) or []
        return found if node.dtype is TUPLE else found[0]

    def transposable(self, node: Node, index: int) -> bool:
        return self.inner.transposable(self._on(node, node.args), index)

    def pull(self, node: Node, cotangent: Cotangent, index: int) -> Cotangent:
        """On pairs, the transpose of a complex linear map is its conjugate transpose."""

        def pull(inner: Node) -> list[Node | None]:
            value, used = e.conjugate(from_packed(cotangent.value)), cotangent.used
            found = self.inner.pull(inner, Cotangent(value, used and r.any_(used, [inner.ndim])), index)
            assert found
            return [e.conjugate(found.value), found.used]

        value, used = self.through(node, pull) or []
        assert value
        return Cotangent(value, used and s.broadcast(used, value.shape, [used.ndim]))

    def _batch(self, node: Node, n: int, *args: Node) -> Node:
        if node.dtype is TUPLE:
            return Node(self, args, node.params, (), TUPLE)
        start, inner = next_number(), self._on(node, node.args)
        given = [_complex_batch(a, n) if two else a for a, two in zip(args, node.params.are_complex)]
        return _packed(split_new([batching.batch(inner, n, given)], {}, start)[0])


def unpacked(node: Node, rewrite: Callable[[Node], Node | None]) -> Node | None:
    """Apply a rewrite that is meant for a primitive to its twin, or to a result of that."""
    whole = node.args[0] if node.prim is item else node
    if not isinstance(whole.prim, Packed) or node.dtype is TUPLE:
        return None
    found = whole.prim.through(whole, lambda z: [rewrite(item(z, node.params) if node.prim is item else z)])
    return found[0] if found else None


# Only the primitives that exist by now get a twin. `ir/__init__.py` has imported the modules that make them.
for _prim in list(PRIMITIVES.values()):
    if isinstance(_prim, Lapack) or _prim in (r.prod, r.cumprod):
        Packed(_prim)
