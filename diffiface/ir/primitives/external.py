"""Calls of outside code that brings its own derivative."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from ..core import TUPLE, Cotangent, Forms, Node, Primitive, full, items
from .elementwise import add
from .reductions import masked_as


class ExternalRoutine:
    """A pure function from NumPy values to a list of them. Integers have derivatives too, of zero."""

    def __call__(self, *inputs: Any) -> Sequence[Any]:
        raise NotImplementedError

    def jvp(self, inputs: Sequence[Any], outputs: Sequence[Any], tangents: Sequence[Any]) -> Sequence[Any]:
        raise NotImplementedError

    def vjp(self, inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]) -> Sequence[Any]:
        raise NotImplementedError

    def curvature(
        self,
        inputs: Sequence[Any],
        outputs: Sequence[Any],
        seeds: Sequence[Any],
        direction: Sequence[Any],
        forward: bool,
    ) -> Sequence[Any]:
        """How `jvp`, or else `vjp`, changes as the inputs move in a direction and the outputs follow."""
        raise NotImplementedError

    def refusal(self) -> Exception:
        """The error for a third derivative."""
        raise NotImplementedError


@dataclass(frozen=True)
class _Rule(ExternalRoutine):
    """A rule of a routine, as a routine of its inputs, its outputs and the seeds, in which it is linear.

    A `curved` one is the rule's own derivative. A direction follows its seeds, and it is linear in that too.
    """

    of: ExternalRoutine
    n_inputs: int
    n_outputs: int
    forward: bool
    curved: bool = False

    def split(self, values: Sequence[Any]) -> tuple[Sequence[Any], ...]:
        """The inputs, the outputs, the seeds and the direction."""
        n, known = self.n_inputs, self.n_inputs + self.n_outputs
        end = len(values) - n * self.curved
        return values[:n], values[n:known], values[known:end], values[end:]

    def __call__(self, *values: Any) -> Sequence[Any]:
        inputs, outputs, seeds, direction = self.split(values)
        if self.curved:
            return self.of.curvature(inputs, outputs, seeds, direction, self.forward)
        return (self.of.jvp if self.forward else self.of.vjp)(inputs, outputs, seeds)


def _forms(nodes: Sequence[Node]) -> Forms:
    return tuple([(node.shape, node.dtype) for node in nodes])


def _or_zeros(seeds: Sequence[Node | None], forms: Forms) -> list[Node]:
    return [seed or full(shape, 0, dtype) for seed, (shape, dtype) in zip(seeds, forms)]


class _External(Primitive):
    """`params` is the routine, and the forms of its results."""

    def __call__(self, routine: ExternalRoutine, args: Sequence[Node], forms: Forms) -> Node:
        return Node(self, tuple(args), (routine, forms), (), TUPLE)

    def results(self, node: Node) -> Forms:
        forms: Forms = node.params[1]
        return forms

    def evaluator(self, node: Node) -> Callable[..., Any]:
        routine: ExternalRoutine = node.params[0]
        return routine

    def jvp(self, node: Node, tangents: Sequence[Any]) -> Sequence[Node | None]:
        routine, forms = node.params
        if isinstance(routine, _Rule):
            return self._jvp_of_rule(node, tangents)
        rule = _Rule(routine, len(node.args), len(forms), forward=True)
        return items(self(rule, [*node.args, *items(node), *_or_zeros(tangents, _forms(node.args))], forms))

    def _jvp_of_rule(self, node: Node, tangents: Sequence[Any]) -> list[Node | None]:
        """The tangents of the outputs play no part, since `curvature` lets the outputs follow the inputs."""
        rule, forms = node.params
        (x, y, seeds, direction), (dx, _, d_seeds, d_direction) = rule.split(node.args), rule.split(tangents)
        terms = []
        if any(dx):
            if rule.curved:
                raise rule.of.refusal()
            terms.append(self(replace(rule, curved=True), [*node.args, *_or_zeros(dx, _forms(x))], forms))
        if any(d_seeds):
            terms.append(self(rule, [*x, *y, *_or_zeros(d_seeds, _forms(seeds)), *direction], forms))
        if any(d_direction):
            terms.append(self(rule, [*x, *y, *seeds, *_or_zeros(d_direction, _forms(x))], forms))
        sums = [reduce(add, parts) for parts in zip(*map(items, terms))]
        return [sums[k] if sums and dtype.kind == "f" else None for k, (_, dtype) in enumerate(forms)]

    def transposable(self, node: Node, index: int) -> bool:
        rule = node.params[0]
        return isinstance(rule, _Rule) and index >= rule.n_inputs + rule.n_outputs

    def pull_all(self, node: Node, cotangent: Any, wanted: Sequence[int]) -> list[Cotangent]:
        """The transpose of one rule is the other."""
        rule, forms = node.params
        known = rule.n_inputs + rule.n_outputs
        seeds = _or_zeros([cotangent[k].value if k in cotangent else None for k in range(len(forms))], forms)
        x, y, own, direction = rule.split(node.args)
        other = replace(rule, forward=not rule.forward)
        pulled = items(self(other, [*x, *y, *seeds, *direction], _forms(own)))
        if rule.curved:  # second derivatives are symmetric
            pair = [*seeds, *own] if rule.forward else [*own, *seeds]
            pulled = [*pulled, *items(self(replace(rule, forward=False), [*x, *y, *pair], _forms(x)))]
        return masked_as(cotangent.values(), [pulled[k - known] for k in wanted])


external = _External("external")
