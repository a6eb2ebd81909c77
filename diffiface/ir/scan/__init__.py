"""The loop: one body, run again and again, that hands a carry on to the next iteration.

It serves for `for`, for `while`, and with at most one iteration for an arm that runs only if it is taken.

This file has the primitive and its rules. `loop.py` has its parameters and a builder, `reverse.py` its
reverse mode, and `on_numpy.py` its evaluator. `building.py` makes loops from Python functions of nodes.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from ..core import (
    TUPLE,
    Cotangent,
    DType,
    Node,
    Program,
    Shape,
    descendants,
    items,
    placeholder,
    zeros_like,
)
from ..derivatives import push_forward
from ..higher_order import Batched, BatchRule, Domain, HigherOrder, Trimmed
from ..primitives.structure import broadcast, swap_first
from .loop import Extent, Loop, LoopBuilder
from .on_numpy import SURVEYING, loop_evaluator
from .reverse import pulled_back, storing

__all__ = ["SURVEYING", "Extent", "Loop", "LoopBuilder", "scan"]

T = TypeVar("T")


class _Scan(HigherOrder):
    """It takes the consts, the first carry and the xs, and gives the last carry and the ys."""

    def __call__(self, loop: Loop, args: Sequence[Node]) -> Node:
        return Node(self, tuple(args), loop, (), TUPLE)

    def results(self, node: Node) -> list[tuple[Shape, DType]]:
        loop: Loop = node.params
        return loop.results

    def programs(self, node: Node) -> Sequence[Program]:
        return [node.params.body]

    def with_programs(self, node: Node, programs: Sequence[Program]) -> object:
        return replace(node.params, body=programs[0])

    def overwrites(self, node: Node) -> Mapping[int, int]:
        loop: Loop = node.params
        return {k: loop.n_consts + k for k in loop.buffers}

    def evaluator(self, node: Node) -> Callable[..., object]:
        return loop_evaluator(node, ())

    def evaluator_in_place(self, node: Node, positions: Collection[int]) -> Callable[..., object]:
        return loop_evaluator(node, positions)

    def jvp(self, node: Node, tangents: Sequence[Node | None]) -> list[Node | None]:
        loop: Loop = node.params
        new, given, seeds = LoopBuilder.of(node), dict(zip(loop.body.inputs, tangents)), {}
        for inner in loop.active([k for k, tangent in enumerate(tangents) if tangent]):
            seeds[inner] = new.beside(inner, given[inner] or zeros_like(inner))
        pushed = push_forward(seeds, loop.body.outputs)
        new.nexts |= {seeds[s]: t or zeros_like(s) for s, t in zip(loop.carry, pushed) if s in seeds}
        new.ys = [tangent for tangent in pushed[loop.n_carry :] if tangent]
        finals, stacks = new.finish()
        remaining = iter(stacks)
        carry = [finals[seeds[inner]] if inner in seeds else None for inner in loop.carry]
        return [*carry, *[tangent and next(remaining) for tangent in pushed[loop.n_carry :]]]

    def with_residuals(self, node: Node) -> Sequence[Node] | None:
        return storing(node)

    def accumulates(self, node: Node, index: int) -> bool:
        return bool(index < node.params.n_consts)

    def pull_onto(
        self, node: Node, cotangents: Mapping[int, Cotangent], wanted: Mapping[int, Cotangent | None]
    ) -> list[Cotangent | None]:
        return pulled_back(node, cotangents, wanted)

    def trimmed(self, node: Node, needed: Collection[int], trim: Callable[[Program], Program]) -> Trimmed:
        loop: Loop = node.params
        kept = {*needed, *[0] * loop.stops}
        while True:
            results = sorted(kept)
            body = trim(Program(loop.body.inputs, tuple([loop.body.outputs[k] for k in results])))
            used = {*body.nodes, *loop.body.inputs[: loop.counted]}
            read = {k for k, inner in enumerate(loop.carry) if inner in used}
            if read <= kept:
                break
            kept |= read
        carried = [k for k in results if k < loop.n_carry]
        args = [k for k, inner in enumerate(body.inputs) if inner in used or k - loop.n_consts in carried]
        body = Program(tuple([body.inputs[k] for k in args]), body.outputs)
        n_consts = sum(k < loop.n_consts for k in args)
        return Trimmed(replace(loop, body=body, n_consts=n_consts, n_carry=len(carried)), args, results)

    def batched(self, node: Node, n: int, args: Sequence[Batched], rule: BatchRule) -> list[Batched] | None:
        """The number of iterations must be the same for all members of the batch."""
        loop: Loop = node.params
        body, (_, carry, xs) = loop.body, loop.split(loop.body.inputs)
        varying = {inner for inner, (_, varies) in zip(body.inputs, args) if varies}
        while True:
            reached = {*varying, *descendants(varying, body.outputs)}
            if not (more := {inner for inner, y in zip(carry, body.outputs) if y in reached} - varying):
                break
            varying |= more
        if not varying.isdisjoint([*body.inputs[: loop.counted], *carry[: loop.stops]]):
            return None

        def wide(value: Node, varies: bool, must_vary: bool) -> Node:
            return broadcast(value, (n, *value.shape), [0]) if must_vary and not varies else value

        inputs = {inner: placeholder((n, *inner.shape), inner.dtype) for inner in varying}
        new = rule(body.outputs, inputs, n)
        flags = [inner in varying for inner in carry] + [varies for _, varies in new[loop.n_carry :]]
        outer = [
            swap_first(a) if varies and inner in xs else wide(a, varies, inner in varying)
            for inner, (a, varies) in zip(body.inputs, args)
        ]
        outputs = tuple([wide(*y, flag) for y, flag in zip(new, flags)])
        body = Program(tuple([inputs.get(inner, inner) for inner in body.inputs]), outputs)
        results = items(Node(self, tuple(outer), replace(loop, body=body), (), TUPLE, node.site))
        return [
            (swap_first(y) if flag and k >= loop.n_carry else y, flag)
            for k, (y, flag) in enumerate(zip(results, flags))
        ]

    def interpret(self, node: Node, args: Sequence[T], domain: Domain[T]) -> list[T]:
        loop: Loop = node.params
        consts, carry, xs = loop.split(args)
        rows: list[Sequence[T]] = [()] * loop.length
        ends = [carry]
        for k in loop.iterations:
            found = domain.run(loop.body, [*consts, *carry, *[domain.row(array, k) for array in xs]])
            carry, rows[k] = found[: loop.n_carry], found[loop.n_carry :]
            if loop.is_dynamic:
                rows[k] = [domain.join([row]) for row in rows[k]]
                ends.append(carry)
            if loop.counted and loop.reverse:  # it may begin at any row
                carry = [domain.join(pair) for pair in zip(ends[0], carry)]
        if loop.is_dynamic:  # it may end after any iteration
            carry = [domain.join(options) for options in zip(*ends)]
        ys = loop.body.outputs[loop.n_carry :]
        return [*carry, *[domain.stack([row[k] for row in rows], y) for k, y in enumerate(ys)]]


scan = _Scan("scan")
