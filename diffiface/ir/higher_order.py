"""Primitives that hold programs, such as a loop with its body.

The passes know such a primitive only by the methods here, so a new one brings all its rules in its own file.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple, Protocol, TypeAlias, TypeVar

from .core import TUPLE, Cotangent, Node, Primitive, Program, item

T = TypeVar("T")

#: A node, and whether it has a new first axis that counts through a batch.
Batched: TypeAlias = tuple[Node, bool]
#: Gives the outputs where some nodes are replaced by batches of the given length.
BatchRule: TypeAlias = Callable[[Sequence[Node], Mapping[Node, Node], int], list[Batched]]


class Trimmed(NamedTuple):
    """What is left of a node when some results are not needed: its `params`, and the positions it keeps."""

    params: object
    args: list[int]
    results: list[int]


class Domain(Protocol[T]):
    """What is known of values without having them, such as the inputs that each entry depends on."""

    def run(self, program: Program, inputs: Sequence[T]) -> list[T]: ...

    def row(self, array: T, index: int) -> T: ...

    def stack(self, rows: Sequence[T], form: Node) -> T: ...

    def join(self, facts: Sequence[T]) -> T:
        """Return what is known of a value that is one of these or else zero, whichever it is."""

    def mix(self, node: Node, args: Sequence[T]) -> list[T]:
        """Return what is known of the results of a node, each of which depends on all of its arguments."""


class HigherOrder(Primitive):
    """A primitive whose `params` hold programs. It has several results, and its programs are closed."""

    #: Whether its programs are compiled by themselves, so that simplifying the one around it leaves them be.
    runs_apart = False

    def programs(self, node: Node) -> Sequence[Program]:
        raise NotImplementedError

    def with_programs(self, node: Node, programs: Sequence[Program]) -> object:
        """Return the `params` with other programs that compute the same."""
        raise NotImplementedError

    def trimmed(self, node: Node, needed: Collection[int], trim: Callable[[Program], Program]) -> Trimmed:
        """Drop what the needed results do not depend on. `trim` does that for a program."""
        raise NotImplementedError

    def batched(self, node: Node, n: int, args: Sequence[Batched], rule: BatchRule) -> list[Batched] | None:
        """Return the results for `n` sets of arguments at once, or `None` if they need a loop."""
        return None

    def interpret(self, node: Node, args: Sequence[T], domain: Domain[T]) -> list[T]:
        """Return what is known of the results, given what is known of the arguments."""
        raise NotImplementedError

    def with_residuals(self, node: Node) -> Sequence[Node] | None:
        """Return the results from a new node that also stores what `pull_onto` reads.

        Return `None` if this node stores it already, or if nothing needs to be stored.
        """
        return None

    def accumulates(self, node: Node, index: int) -> bool:
        """Tell whether `pull_onto` can add to a cotangent of this argument more cheaply than make one."""
        return False

    def pull_onto(
        self, node: Node, cotangents: Mapping[int, Cotangent], wanted: Mapping[int, Cotangent | None]
    ) -> list[Cotangent | None]:
        """Return the cotangent of each wanted argument, added to the one that it has so far."""
        raise NotImplementedError


def higher_order(node: Node) -> HigherOrder | None:
    """Return the node's primitive, if that holds programs."""
    return node.prim if node.dtype is TUPLE and isinstance(node.prim, HigherOrder) else None


def programs_in(node: Node) -> Sequence[Program]:
    prim = higher_order(node)
    return prim.programs(node) if prim else ()


def every_node(program: Program) -> Sequence[Node]:
    """Return the nodes of a program, and then those of the programs that they hold."""
    inner = [own for node in program.nodes if node.dtype is TUPLE for own in programs_in(node)]
    return [*program.nodes, *[node for own in inner for node in every_node(own)]] if inner else program.nodes


def mapping_programs(node: Node, change: Callable[[Program], Program]) -> Node:
    """Return the node with each of its programs changed, or the node itself if none is."""
    prim = higher_order(node)
    programs = [change(program) for program in programs_in(node)]
    if prim is None or all(new is old for new, old in zip(programs, prim.programs(node))):
        return node
    return Node(prim, node.args, prim.with_programs(node, programs), (), TUPLE, node.site)


def replacing_results(program: Program, rule: Callable[[Node, Node], Sequence[Node] | None]) -> Program:
    """Offer each higher-order node to `rule`, as it was and on its new arguments, for other results."""
    if not any(map(higher_order, program.nodes)):
        return program
    new: dict[Node, Node] = {}
    results: dict[Node, Sequence[Node]] = {}
    for old in program.nodes:
        if old.prim is item and old.args[0] in results:
            new[old] = results[old.args[0]][old.params]
            continue
        args = tuple([new[a] for a in old.args])
        new[old] = old if args == old.args else old.with_args(args)
        if higher_order(old) and (found := rule(old, new[old])) is not None:
            results[old] = found
    return Program(program.inputs, tuple([new[y] for y in program.outputs])) if results else program
