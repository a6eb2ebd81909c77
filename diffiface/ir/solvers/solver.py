"""What the primitives for solvers share."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeAlias, TypeVar, cast

import numpy as np

from ..core import FLOAT64, TUPLE, Cotangent, Forms, Node, Program, like
from ..higher_order import Domain, HigherOrder, Trimmed
from ..primitives import elementwise as e
from ..primitives import reductions as r
from ..primitives import structure as s
from ..scan import SURVEYING
from ..transforms.bounds import extents_of
from .callbacks import WARMING_UP, Array, Failure, Function, Origin
from .graphs import flat, transposed

T = TypeVar("T")

#: The results of a solver as a program gives them, and whether they can be used.
Attempt: TypeAlias = tuple[Sequence[Node], Node]


@dataclass(frozen=True, kw_only=True)
class Problem:
    """The `params` of a solver's node."""

    origin: Origin
    forms: Forms
    #: For a call that the user wrote: makes it, given the problem and the arguments of the node. The last
    #: result is then a guard.
    call: Callable[..., Sequence[Array]] | None = None
    #: Whether a program is to be tried before SciPy is called.
    is_native: bool = False

    @property
    def programs(self) -> Sequence[Program]:
        raise NotImplementedError

    def with_programs(self, programs: Sequence[Program]) -> Self:
        raise NotImplementedError

    def __str__(self) -> str:
        heading = self.origin.name if self.call else f"for a derivative of {self.origin.name}"
        return heading + "".join(f"\n    {line}" for line in str(self.programs[0]).splitlines())


class Solver(HigherOrder):
    """A subclass supplies `jvp`, and `solve` for the problems that derivatives pose."""

    runs_apart = True
    #: The calls after which it pays to compile the native method.
    patience = 500
    #: What it costs to compile that, where a small method counts as one.
    weight = 1

    def __call__(self, problem: Problem, args: Sequence[Node]) -> Node:
        return Node(self, tuple(args), problem, (), TUPLE, problem.origin.site)

    def results(self, node: Node) -> Forms:
        problem: Problem = node.params
        return problem.forms

    def programs(self, node: Node) -> Sequence[Program]:
        problem: Problem = node.params
        return problem.programs

    def with_programs(self, node: Node, programs: Sequence[Program]) -> object:
        return node.params.with_programs(programs)

    def trimmed(self, node: Node, needed: Collection[int], trim: Callable[[Program], Program]) -> Trimmed:
        return Trimmed(node.params, list(range(len(node.args))), list(range(len(node.params.forms))))

    def interpret(self, node: Node, args: Sequence[T], domain: Domain[T]) -> list[T]:
        return domain.mix(node, args)

    def pull_onto(
        self, node: Node, cotangents: Mapping[int, Cotangent], wanted: Mapping[int, Cotangent | None]
    ) -> list[Cotangent | None]:
        def linear(*seeds: Node) -> Sequence[Node | None]:
            found: Sequence[Node | None] = self.jvp(node, by_position(node, dict(zip(wanted, seeds))))
            return found

        return transposed(linear, [node.args[k] for k in wanted], cotangents)

    def native(self, node: Node) -> Attempt:
        """Solve a problem that `is_native` by a program."""
        raise NotImplementedError

    def solve(self, node: Node, args: Sequence[Array]) -> Sequence[Array]:
        """Solve a problem that has no `call`, or raise `Failure`."""
        raise NotImplementedError

    def _by_scipy(self, node: Node, args: Sequence[Array]) -> Sequence[Array]:
        problem: Problem = node.params
        try:
            return problem.call(problem, args) if problem.call else self.solve(node, args)
        except Exception as error:  # a call then fails its guard, and the function itself meets the error
            if isinstance(error, Failure) and error.args:
                problem.origin.report(f"{error}. So its derivative is NaN")
            elif not (problem.call or isinstance(error, Failure)):
                raise
        return [
            np.full(shape, np.nan if dtype.kind == "f" else 0, dtype)[()] for shape, dtype in problem.forms
        ]

    def native_key(self, node: Node) -> Hashable:
        """Return all that the native method depends on, apart from the forms of the arguments."""
        raise NotImplementedError

    def compiled(self, node: Node) -> Function:
        """Return the native method as a function, which gives the results and whether they can be used."""
        origin, alone = node.params.origin, node.with_args(map(like, node.args))

        def compile_it() -> Function:
            results, is_done = self.native(alone)
            return cast(Function, origin.compiler(Program(alone.args, (*results, is_done))))

        key = self, self.native_key(node), *[(a.shape, a.dtype) for a in node.args]
        return cast(Function, origin.shared(key, compile_it))

    def evaluator(self, node: Node) -> Function:
        problem: Problem = node.params
        is_native = problem.is_native and problem.origin.compiler is not None
        has_extents = any(map(extents_of, problem.programs))
        native, left = functools.cache(lambda: self.compiled(node)), 0 if WARMING_UP.get() else self.patience

        def evaluate(*given: Array) -> Sequence[Array]:
            nonlocal left
            args, left = [np.asarray(a, order="C")[()] for a in given], left - 1
            if is_native and left < 0 and not (has_extents and SURVEYING.get()):
                *found, is_usable = native()(*args)
                if is_usable:
                    return found
            with np.errstate(all="ignore"):
                return self._by_scipy(node, args)

        return evaluate


def by_scipy(node: Node) -> Node:
    """Return the node of a solver that does not try its native method."""
    return Node(node.prim, node.args, replace(node.params, is_native=False), (), TUPLE, node.site)


def by_position(node: Node, tangents: Mapping[int, Node]) -> list[Node | None]:
    return [tangents.get(k) for k in range(len(node.args))]


def added(a: Cotangent | None, b: Cotangent | None) -> Cotangent | None:
    return Cotangent(a.value + b.value, a.used and b.used and a.used | b.used) if a and b else a or b


def scale_of(value: Node) -> Node:
    """Return the change of each entry that counts as one unit, when a derivative is held to a tolerance."""
    return e.maximum(e.absolute(flat(e.stop_gradient(value))), 1)


def sizes_of(values: Sequence[Node], directions: Sequence[Node]) -> Node:
    """Return how many units each of a batch of directions moves the values at most, or else one."""
    moves = [
        s.reshape(e.cast(e.stop_gradient(d), FLOAT64), (d.shape[0], v.size))
        for v, d in zip(values, directions)
    ]
    whole = s.concat(moves, 1)
    sizes = r.max_(
        e.absolute(whole) / s.broadcast_to(s.concat(list(map(scale_of, values))), whole.shape), [1]
    )
    return e.where(e.equal(sizes, 0), 1, sizes)
