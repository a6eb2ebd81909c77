"""A recurrence: one body, run once for each row of some arrays, that hands a state on to the next turn."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from .core import (
    BOOL,
    TUPLE,
    Cotangent,
    DType,
    Node,
    Primitive,
    Program,
    Shape,
    full,
    item,
    items,
    placeholder,
)
from .derivatives import between, pull_back, push_forward
from .interpret import interpreter

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Loop:
    """The body takes the fixed values, the state and a row of each array. It gives a new state and rows."""

    body: Program
    n_fixed: int
    n_state: int
    length: int
    backwards: bool = False

    def split(self, inputs: Sequence[T]) -> tuple[Sequence[T], Sequence[T], Sequence[T]]:
        """The fixed values, the state and the rows."""
        rows = self.n_fixed + self.n_state
        return inputs[: self.n_fixed], inputs[self.n_fixed : rows], inputs[rows:]

    @property
    def turns(self) -> range:
        return range(self.length)[:: -1 if self.backwards else 1]

    @cached_property
    def results(self) -> list[tuple[Shape, DType]]:
        return [
            ((self.length,) * (k >= self.n_state) + y.shape, y.dtype) for k, y in enumerate(self.body.outputs)
        ]

    def __str__(self) -> str:
        way = " backwards" * self.backwards
        heading = f"{self.length} turns{way}, {self.n_fixed} fixed, {self.n_state} carried"
        return heading + "".join(f"\n    {line}" for line in str(self.body).splitlines())


class LoopBuilder:
    """Collects the inputs and outputs of a body, each with what it stands for outside."""

    def __init__(self, length: int, backwards: bool = False) -> None:
        self.length, self.backwards = length, backwards
        self.fixed: dict[Node, Node] = {}
        self.rows: dict[Node, Node] = {}
        #: For each input of the body that is carried: its first value, and the body's node for its next.
        self.first: dict[Node, Node] = {}
        self.following: dict[Node, Node] = {}
        self.stacked: list[Node] = []

    def row(self, array: Node) -> Node:
        inner = placeholder(array.shape[1:], array.dtype)
        self.rows[inner] = array
        return inner

    def carried(self, first: Node) -> Node:
        inner = placeholder(first.shape, first.dtype)
        self.first[inner] = first
        return inner

    def finish(self, known: dict[Node, Node] | None = None) -> tuple[dict[Node, Node], dict[Node, Node]]:
        """The last value of each carried input, and all values of each stacked node and carried input.

        `known` gives inputs that stand for nodes of the body, which then need not be computed.
        """
        # Reverse mode needs the state at every turn. What nobody reads is never stored.
        stacked = list(dict.fromkeys([*self.stacked, *self.first]))
        outputs = (*[self.following[inner] for inner in self.first], *stacked)
        outputs = Program((), outputs).replacing(known).outputs if known else outputs
        used = set(Program((), outputs).nodes)
        fixed, rows = ({k: v for k, v in given.items() if k in used} for given in (self.fixed, self.rows))
        body = Program((*fixed, *self.first, *rows), outputs)
        loop = Loop(body, len(fixed), len(self.first), self.length, self.backwards)
        results = items(scan(loop, [*fixed.values(), *self.first.values(), *rows.values()]))
        return dict(zip(self.first, results)), dict(zip(stacked, results[len(self.first) :]))


def _zeros(like: Node, dtype: DType | None = None) -> Node:
    return full(like.shape, 0, like.dtype if dtype is None else dtype)


def _active(loop: Loop, given: Collection[int]) -> list[Node]:
    """The inputs of the body that come to depend on the given arguments."""
    state = loop.split(loop.body.inputs)[1]
    active = {loop.body.inputs[k] for k in given}
    while True:
        reached = {*active, *between(active, loop.body.outputs)}
        more = {inner for inner, following in zip(state, loop.body.outputs) if following in reached} - active
        if not more:
            return [inner for inner in loop.body.inputs if inner in active]
        active |= more


class _Scan(Primitive):
    """It takes the fixed values, the first state and the arrays, and gives the last state and arrays."""

    def __call__(self, loop: Loop, args: Sequence[Node]) -> Node:
        return Node(self, tuple(args), loop, (), TUPLE)

    def results(self, node: Node) -> list[tuple[Shape, DType]]:
        loop: Loop = node.params
        return loop.results

    def evaluator(self, node: Node) -> Callable[..., Any]:
        loop: Loop = node.params
        body, n, forms = interpreter(loop.body), loop.n_state, self.results(node)

        def run(*args: Any) -> list[Any]:
            fixed, state, arrays = loop.split(args)
            stacks = [np.empty(shape, dtype) for shape, dtype in forms[n:]]
            for turn in loop.turns:
                found = body(*fixed, *state, *[array[turn] for array in arrays])
                state = found[:n]
                for stack, row in zip(stacks, found[n:]):
                    stack[turn] = row
            return [*state, *stacks]

        return run

    def jvp(self, node: Node, tangents: Sequence[Any]) -> list[Node | None]:
        loop: Loop = node.params
        fixed, state, rows = loop.split(loop.body.inputs)
        outer, given = dict(zip(loop.body.inputs, node.args)), dict(zip(loop.body.inputs, tangents))
        new = LoopBuilder(loop.length, loop.backwards)
        new.fixed, new.first, new.rows = (
            {inner: outer[inner] for inner in part} for part in (fixed, state, rows)
        )
        new.following = dict(zip(state, loop.body.outputs))
        seeds = {}
        for inner in _active(loop, [k for k, tangent in enumerate(tangents) if tangent]):
            seeds[inner] = placeholder(inner.shape, inner.dtype)
            part = new.fixed if inner in new.fixed else new.rows if inner in new.rows else new.first
            part[seeds[inner]] = given[inner] or _zeros(inner)
        pushed = push_forward(seeds, loop.body.outputs)
        new.following |= {
            seeds[inner]: t or _zeros(inner) for inner, t in zip(state, pushed) if inner in seeds
        }
        new.stacked = [tangent for tangent in pushed[loop.n_state :] if tangent]
        last, stacks = new.finish()
        finals = [last[seeds[inner]] if inner in seeds else None for inner in state]
        return [*finals, *[tangent and stacks[tangent] for tangent in pushed[loop.n_state :]]]

    def transposable(self, node: Node, index: int) -> bool:
        return True

    def pull_all(self, node: Node, cotangent: Any, wanted: Sequence[int]) -> list[Cotangent | None]:
        """A loop in the other direction, over the states that this one went through."""
        loop: Loop = node.params
        body, active = loop.body, _active(loop, wanted)
        fixed, state, rows = loop.split(body.inputs)
        outer = dict(zip(body.inputs, node.args))
        back = LoopBuilder(loop.length, not loop.backwards)
        back.fixed, back.rows = ({inner: outer[inner] for inner in part} for part in (fixed, rows))
        stored = {y: item(node, k) for k, y in enumerate(body.outputs) if k >= loop.n_state}
        back.rows |= {inner: stored[inner] for inner in state}
        known = {y: back.row(array) for y, array in stored.items() if y.args}

        seeds = [
            (body.outputs[k], Cotangent(back.row(c.value), c.used and back.row(c.used)))
            for k, c in cotangent.items()
            if k >= loop.n_state
        ]
        carried, masks = {}, {}
        last = {inner: cotangent.get(k) for k, inner in enumerate(state) if inner in active}
        for inner, given in last.items():
            carried[inner] = back.carried(given.value if given else _zeros(inner))
        # A state needs a mask of its own unless all of it is used after every turn.
        masked = [inner for inner, given in last.items() if not given or given.used]
        while True:
            for inner in masked:
                given = last[inner]
                first = (given.used or full(inner.shape, True, BOOL)) if given else _zeros(inner, BOOL)
                masks[inner] = back.carried(first)
            ends = [
                (y, Cotangent(carried[s], masks.get(s))) for s, y in zip(state, body.outputs) if s in carried
            ]
            pulled = dict(zip(active, pull_back([*seeds, *ends], active)))
            masked = [s for s in carried if s not in masks and not ((c := pulled[s]) and c.used is None)]
            if not masked:
                break

        for inner, c in pulled.items():
            if inner in carried:
                back.following[carried[inner]] = c.value if c else _zeros(inner)
                if inner in masks:
                    back.following[masks[inner]] = (
                        (c.used or ~_zeros(inner, BOOL)) if c else _zeros(inner, BOOL)
                    )
            elif c and inner in back.fixed:
                total = carried[inner] = back.carried(_zeros(inner))
                back.following[total] = total + c.value
                if c.used:
                    ever = masks[inner] = back.carried(_zeros(inner, BOOL))
                    back.following[ever] = ever | c.used
            elif c:
                back.stacked += filter(None, c)
        finals, stacks = back.finish(known)

        def outside(inner: Node) -> Cotangent | None:
            if inner in carried:
                return Cotangent(finals[carried[inner]], finals[masks[inner]] if inner in masks else None)
            c = pulled[inner]
            return c and Cotangent(stacks[c.value], c.used and stacks[c.used])

        return [outside(body.inputs[k]) for k in wanted]


scan = _Scan("scan")


def trim_loops(program: Program) -> Program:
    """Drop the results of loops that nothing reads. It must come after every derivative has been taken."""
    needed: dict[Node, set[int]] = {}
    visited = set(program.outputs)
    trimmed: dict[Node, tuple[Loop, list[int], list[int]]] = {}
    for node in reversed(program.nodes):
        if node in visited and node.prim is scan:
            trimmed[node] = _trimmed(node.params, needed[node])
            visited.update(node.args[k] for k in trimmed[node][1])
        elif node in visited:
            visited.update(node.args)
            if node.prim is item:
                needed.setdefault(node.args[0], set()).add(node.params)
    if not trimmed:
        return program
    new: dict[Node, Node] = {}
    for node in filter(visited.__contains__, program.nodes):
        if node in trimmed:
            new[node] = scan(trimmed[node][0], [new[node.args[k]] for k in trimmed[node][1]])
        elif node.prim is item and node.args[0] in trimmed:
            new[node] = item(new[node.args[0]], trimmed[node.args[0]][2].index(node.params))
        else:
            new[node] = node.with_args(new[a] for a in node.args) if node.args else node
    return Program(program.inputs, tuple([new[y] for y in program.outputs]))


def _trimmed(loop: Loop, needed: set[int]) -> tuple[Loop, list[int], list[int]]:
    """The loop, and the positions of the arguments and results that it keeps."""
    while True:
        results = sorted(needed)
        body = trim_loops(Program(loop.body.inputs, tuple([loop.body.outputs[k] for k in results])))
        used = set(body.nodes)
        state = {k for k, inner in enumerate(loop.split(body.inputs)[1]) if inner in used}
        if state <= needed:
            break
        needed = needed | state
    carried = [k for k in results if k < loop.n_state]
    args = [k for k, inner in enumerate(body.inputs) if inner in used or k - loop.n_fixed in carried]
    body = Program(tuple([body.inputs[k] for k in args]), body.outputs)
    return (
        Loop(body, sum(k < loop.n_fixed for k in args), len(carried), loop.length, loop.backwards),
        args,
        results,
    )
