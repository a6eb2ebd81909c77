"""Calls of outside code that brings its own derivative."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from .core import TUPLE, Cotangent, DType, Node, Primitive, Shape, full, items
from .elementwise import where
from .reductions import any_
from .structure import broadcast_to

Forms: TypeAlias = tuple[tuple[Shape, DType], ...]


class Routine:
    """A pure function from NumPy values to a list of them. Integers have derivatives too, of zero."""

    def __call__(self, *inputs: Any) -> Sequence[Any]:
        raise NotImplementedError

    def jvp(self, inputs: Sequence[Any], outputs: Sequence[Any], tangents: Sequence[Any]) -> Sequence[Any]:
        raise NotImplementedError

    def vjp(self, inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]) -> Sequence[Any]:
        raise NotImplementedError


@dataclass(frozen=True)
class _Rule(Routine):
    """A rule of a routine, as a routine of its inputs, its outputs and the seeds, in which it is linear."""

    of: Routine
    n_inputs: int
    n_outputs: int
    forward: bool

    def __call__(self, *values: Any) -> Sequence[Any]:
        n, known = self.n_inputs, self.n_inputs + self.n_outputs
        return (self.of.jvp if self.forward else self.of.vjp)(values[:n], values[n:known], values[known:])


def _forms(nodes: Sequence[Node]) -> Forms:
    return tuple([(node.shape, node.dtype) for node in nodes])


def _or_zeros(seeds: Sequence[Node | None], forms: Forms) -> list[Node]:
    return [seed or full(shape, 0, dtype) for seed, (shape, dtype) in zip(seeds, forms)]


class _External(Primitive):
    """`params` is the routine, and the forms of its results."""

    def __call__(self, routine: Routine, args: Sequence[Node], forms: Forms) -> Node:
        return Node(self, tuple(args), (routine, forms), (), TUPLE)

    def results(self, node: Node) -> Forms:
        forms: Forms = node.params[1]
        return forms

    def evaluator(self, node: Node) -> Callable[..., Any]:
        routine: Routine = node.params[0]
        return routine

    def jvp(self, node: Node, tangents: Sequence[Any]) -> list[Node]:
        routine, forms = node.params
        rule = _Rule(routine, len(node.args), len(forms), forward=True)
        return items(self(rule, [*node.args, *items(node), *_or_zeros(tangents, _forms(node.args))], forms))

    def transposable(self, node: Node, index: int) -> bool:
        rule = node.params[0]
        return isinstance(rule, _Rule) and index >= rule.n_inputs + rule.n_outputs

    def pull_all(self, node: Node, cotangent: Any, wanted: Sequence[int]) -> list[Cotangent]:
        """The transpose of one rule is the other."""
        rule, forms = node.params
        known = rule.n_inputs + rule.n_outputs
        seeds = _or_zeros([cotangent[k].value if k in cotangent else None for k in range(len(forms))], forms)
        other = _Rule(rule.of, rule.n_inputs, rule.n_outputs, not rule.forward)
        pulled = items(self(other, [*node.args[:known], *seeds], _forms(node.args[known:])))
        found = [pulled[k - known] for k in wanted]
        if not all(c.used for c in cotangent.values()):
            return [Cotangent(value) for value in found]
        needed, *others = [any_(c.used) for c in cotangent.values()]
        for other_needed in others:
            needed = needed | other_needed
        masks = [broadcast_to(needed, value.shape) for value in found]
        return [Cotangent(where(used, value, 0), used) for value, used in zip(found, masks)]


external = _External("external")
