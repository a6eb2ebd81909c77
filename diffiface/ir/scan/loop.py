"""The parameters of a `scan`, and a builder for one."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

from ..core import (
    PRIMITIVES,
    DType,
    Node,
    Program,
    Shape,
    Site,
    ancestors,
    descendants,
    items,
    like,
    placeholder,
    uniform,
)
from ..derivatives import between
from ..in_place import copies_what_it_reads, predecessor, users_of
from ..primitives.structure import broadcast, reshape

T = TypeVar("T")

_SHORTEST_BOUND, _GROWTH = 32, 4


@dataclass(eq=False)
class Extent:
    """How long a loop that stops by itself has been seen to run, from which its `length` is chosen."""

    #: The most iterations that it can ever have, if that is known.
    limit: int | None = None
    longest: int = 0

    @property
    def bound(self) -> int:
        """A length with room to spare, so that it seldom has to grow."""
        spare = max(_SHORTEST_BOUND, _GROWTH * (self.longest + 1))
        return spare if self.limit is None else min(spare, self.limit)


@dataclass(frozen=True, eq=False)
class Loop:
    """A body that takes the consts, the carry and a row of each of the xs. It gives a carry and rows of ys.

    It runs `length` times, unless it is `counted` or it `stops`. The rows of ys that it does not reach are
    zero.
    """

    body: Program
    n_consts: int
    n_carry: int
    length: int
    reverse: bool = False
    #: Whether the first const says how many of the first rows it runs over.
    counted: bool = False
    #: Whether it ends as soon as the first carry is false. Such a loop has no xs.
    stops: bool = False
    extent: Extent | None = None
    #: Whether reverse mode stores only the carry, and computes all else again.
    is_checkpoint: bool = False

    def split(self, inputs: Sequence[T]) -> tuple[Sequence[T], Sequence[T], Sequence[T]]:
        """Return the consts, the carry and the xs."""
        end = self.n_consts + self.n_carry
        return inputs[: self.n_consts], inputs[self.n_consts : end], inputs[end:]

    @property
    def carry(self) -> Sequence[Node]:
        return self.split(self.body.inputs)[1]

    @property
    def is_dynamic(self) -> bool:
        return self.counted or self.stops

    @property
    def iterations(self) -> range:
        return range(self.length)[:: -1 if self.reverse else 1]

    @cached_property
    def results(self) -> list[tuple[Shape, DType]]:
        return [
            ((self.length,) * (k >= self.n_carry) + y.shape, y.dtype) for k, y in enumerate(self.body.outputs)
        ]

    @cached_property
    def buffers(self) -> dict[int, list[Node]]:
        """By its position, each carry that the body only stores into: its versions, from first to last."""
        found, nexts = {}, self.body.outputs[: self.n_carry]
        for k, (inner, last) in enumerate(zip(self.carry, nexts)):
            versions = [last]
            while earlier := predecessor(versions[-1]):
                versions.append(earlier)
            if versions[-1] is inner and last is not inner and nexts.count(last) == 1:
                found[k] = versions[::-1]
        users = users_of(self.body) if found else {}
        return {k: own for k, own in found.items() if all(map(copies_what_it_reads, users.get(own[-1], ())))}

    def active(self, given: Collection[int]) -> list[Node]:
        """Return the inputs of the body that come to have a derivative from the given arguments."""
        active = {self.body.inputs[k] for k in given}
        while True:
            reached = {*active, *between(active, self.body.outputs)}
            more = {inner for inner, y in zip(self.carry, self.body.outputs) if y in reached} - active
            if not more:
                return [inner for inner in self.body.inputs if inner in active]
            active |= more

    def __str__(self) -> str:
        count = f"{'at most ' * self.is_dynamic}{self.length} iterations{' in reverse' * self.reverse}"
        heading = f"{count}, {self.n_consts} consts, {self.n_carry} carried"
        return heading + "".join(f"\n    {line}" for line in str(self.body).splitlines())


@dataclass
class LoopBuilder:
    """Collects the inputs and outputs of a body, each input with what it stands for outside."""

    length: int
    reverse: bool = False
    #: The number of iterations, for a loop that is counted.
    count: Node | None = None
    stops: bool = False
    extent: Extent | None = None
    is_checkpoint: bool = False
    site: Site | None = None
    consts: dict[Node, Node] = field(default_factory=dict)
    xs: dict[Node, Node] = field(default_factory=dict)
    #: For each input that is carried: its first value, and the body's node for its next.
    inits: dict[Node, Node] = field(default_factory=dict)
    nexts: dict[Node, Node] = field(default_factory=dict)
    ys: list[Node] = field(default_factory=list)

    @classmethod
    def of(cls, node: Node) -> LoopBuilder:
        """Take a `scan` apart, so that it can be changed."""
        loop: Loop = node.params
        count = node.args[0] if loop.counted else None
        made = cls(loop.length, loop.reverse, count, loop.stops, loop.extent, loop.is_checkpoint, node.site)
        made.consts, made.inits, made.xs = map(dict, loop.split(list(zip(loop.body.inputs, node.args))))
        made.nexts = dict(zip(made.inits, loop.body.outputs))
        made.ys = list(loop.body.outputs[loop.n_carry :])
        return made

    @property
    def outputs(self) -> tuple[Node, ...]:
        return *[self.nexts[inner] for inner in self.inits], *self.ys

    @outputs.setter
    def outputs(self, nodes: Sequence[Node]) -> None:
        self.nexts, self.ys = dict(zip(self.inits, nodes)), list(nodes[len(self.inits) :])

    def const(self, value: Node) -> Node:
        self.consts[inner := like(value)] = value
        return inner

    def row(self, array: Node) -> Node:
        self.xs[inner := placeholder(array.shape[1:], array.dtype)] = array
        return inner

    def carried(self, init: Node) -> Node:
        self.inits[inner := like(init)] = init
        return inner

    def beside(self, inner: Node, value: Node) -> Node:
        """Add an input of the same form and role as `inner`, which stands for `value`, and return it."""
        role = self.consts if inner in self.consts else self.xs if inner in self.xs else self.inits
        role[other := like(inner)] = value
        return other

    def stacked(self, node: Node) -> int:
        """Add a node to the ys, and return its position among them."""
        self.ys.append(node)
        return len(self.ys) - 1

    def substitute(self, others: Mapping[Node, Node]) -> None:
        """Replace nodes of the body. Whatever else the builder was given for the body is then out of date."""
        if others:
            self.outputs = Program((), self.outputs).replacing(others).outputs

    def varying(self) -> list[Node]:
        """Return the nodes that differ from one iteration to the next."""
        return descendants([*self.inits, *self.xs], self.outputs)

    def capture(self, inside: Iterable[Node]) -> None:
        """Close the body: make a const of each outer node that the nodes `inside` and the outputs use."""
        inner = {*self.consts, *self.inits, *self.xs, *inside}
        used = [a for node in ancestors(self.outputs, lambda n: n not in inner) for a in node.args]
        outer: dict[Node, Node] = {}
        for node in dict.fromkeys([*used, *self.outputs]):
            while node not in inner and node.prim in (broadcast, reshape):  # which cost nothing inside
                node = node.args[0]
            if node not in inner and node not in outer and uniform(node) is None:
                outer[node] = self.const(node)
        self.substitute(outer)

    def open(self) -> None:
        """Undo `capture`, so that the body uses the outer nodes themselves."""
        self.substitute(self.consts)
        self.consts = {}

    def finish(self) -> tuple[dict[Node, Node], list[Node]]:
        """Return the last value of each carried input, and all values of each of the ys."""
        used = set(ancestors(self.outputs))
        consts, xs = ({k: v for k, v in given.items() if k in used} for given in (self.consts, self.xs))
        consts = {like(self.count): self.count} | consts if self.count else consts
        body = Program((*consts, *self.inits, *xs), self.outputs)
        options = self.reverse, bool(self.count), self.stops, self.extent, self.is_checkpoint
        loop = Loop(body, len(consts), len(self.inits), self.length, *options)
        node = PRIMITIVES["scan"](loop, [*consts.values(), *self.inits.values(), *xs.values()])
        node.site = self.site
        results = items(node)
        return dict(zip(self.inits, results)), results[len(self.inits) :]
