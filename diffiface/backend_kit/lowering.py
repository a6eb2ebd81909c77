"""What the backends that wrap a library share: running a program on that library's arrays.

The library differentiates the result. A backend's table says how to compute a primitive, and whose derivative
to use. A primitive that the table lacks still works: its value comes from its expansion or from NumPy, and
the core's own rule is registered with the library.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from .. import protocol
from .._util.cleanup import isolated
from ..ir.core import (
    BOOL,
    INT,
    TUPLE,
    Cotangent,
    Node,
    Program,
    ancestors,
    constant,
    full,
    item,
    items,
    placeholder,
    uniform,
)
from ..ir.derivatives import carries_derivative, pull_back, push_forward
from ..ir.higher_order import every_node
from ..ir.interpret import interpreter
from ..ir.primitives.elementwise import cast
from ..ir.primitives.structure import as_slices, concat, embed, reshape, scatter_add
from ..ir.primitives.windows import accumulate, old_value, update
from ..ir.scan import Loop, scan
from ..ir.sites import sites_of
from ..ir.transforms.checkpointing import DEFAULT_BUDGET, footprint
from ..ir.transforms.mask_unused import mask_unused
from ..ir.transforms.precision import widened_sum, widened_take
from ..ir.transforms.simplify import simplify
from ..ir.transforms.trim import trim
from ..protocol.stages import Stage, lines_of
from .deriving import require_budget

Compute: TypeAlias = Callable[..., Any]
#: Gives the function from the values of a node's arguments to its value, or `None` to decline that node.
Row: TypeAlias = Callable[[Node], Compute | None]

_ARITHMETIC = {"sum", "prod", "max", "min", "cumsum", "cumprod", "scatter_add", "matmul", "argmax", "argmin"}


class Table(NamedTuple):
    """Rows by the name of their primitive."""

    #: The library's derivative is used, so it must be right at kinks and at extreme values too.
    direct: Mapping[str, Row]
    #: These give only the value. The derivative is the core's.
    value_only: Mapping[str, Row]


def always(function: Compute) -> Row:
    """The row of a primitive that has no parameters."""
    return lambda node: function


def named(module: Any, names: str) -> dict[str, Row]:
    """Rows for the primitives that `module` has under the same names."""
    return {name: always(getattr(module, name)) for name in names.split()}


class Step:
    """One operation on its own. In its rules, `None` stands for a zero that is known without computing it."""

    def __init__(self, node: Node, lowering: Lowering) -> None:
        self.inputs = tuple([placeholder(a.shape, a.dtype) for a in node.args])
        # A rule may be simpler for a constant, as that of `x ** 3` is.
        self.node = node.with_args(p if uniform(a) is None else a for a, p in zip(node.args, self.inputs))
        self.several = node.dtype is TUPLE
        self.results = items(self.node) if self.several else [self.node]
        self._lowering, self._evaluate = lowering, node.prim.evaluator(self.node)
        self._rules: dict[Hashable, tuple[Compute, list[bool]]] = {}

    @isolated
    def on_numpy(self, *args: Any) -> list[Any]:
        """The results as fresh arrays, from NumPy arguments."""
        with np.errstate(all="ignore"):
            found = self._evaluate(*[np.asarray(a)[()] for a in args])
        found = found if self.several else [found]
        return [np.array(value, form.dtype, order="C") for value, form in zip(found, self.results)]

    def jvp(self, args: Sequence[Any], results: Sequence[Any], tangents: Sequence[Any]) -> list[Any]:
        """The tangent of each result, given that of each argument."""
        given = tuple([k for k, tangent in enumerate(tangents) if tangent is not None])

        def derive(seeds: list[Node]) -> Sequence[Node | None]:
            return push_forward({self.inputs[k]: seed for k, seed in zip(given, seeds)}, self.results)

        values = *args, *results, *[tangents[k] for k in given]
        return self._rule(given, derive, [self.inputs[k] for k in given], values)

    def vjp(
        self, args: Sequence[Any], results: Sequence[Any], cotangents: Sequence[Any], wanted: Sequence[int]
    ) -> list[Any]:
        """The cotangent of each wanted argument, given that of each result."""
        given = tuple([k for k, cotangent in enumerate(cotangents) if cotangent is not None])

        def derive(seeds: list[Node]) -> Sequence[Node | None]:
            seeded = [(self.results[k], Cotangent(seed)) for k, seed in zip(given, seeds)]
            return [c and c.value for c in pull_back(seeded, [self.inputs[k] for k in wanted], masked=False)]

        values = *args, *results, *[cotangents[k] for k in given]
        return self._rule((given, tuple(wanted)), derive, [self.results[k] for k in given], values)

    def _rule(
        self,
        key: Hashable,
        derive: Callable[[list[Node]], Sequence[Node | None]],
        seeded: Sequence[Node],
        values: Sequence[Any],
    ) -> list[Any]:
        """Rules are lowered at first use, since each may need further rules, without end."""
        if key not in self._rules:
            seeds = [placeholder(node.shape, node.dtype) for node in seeded]
            known = [placeholder(node.shape, node.dtype) for node in self.results]

            def reuse(node: Node) -> Node | None:
                if node.prim is item and node.args[0] is self.node:
                    return known[int(node.params)]
                return known[0] if node is self.node and not self.several else None

            found = derive(seeds)
            program = Program((*self.inputs, *known, *seeds), tuple(filter(None, found))).rewrite(reuse)
            self._rules[key] = self._lowering.function(simplify(program)), [n is not None for n in found]
        run, nonzero = self._rules[key]
        computed = iter(run(*values))
        return [next(computed) if there else None for there in nonzero]


class Lowering:
    """Turns programs into functions on one library's arrays. A subclass supplies what is missing."""

    def __init__(self, table: Table, differentiates: bool = True) -> None:
        self.table = table
        #: Whether the library is going to differentiate what it runs.
        self.differentiates = differentiates
        self._lowered: dict[Hashable, Compute] = {}

    def function(self, program: Program) -> Compute:
        return interpreter(program.rewrite(_portable), self)

    def __call__(self, node: Node) -> Compute:
        if node.prim is constant:
            return lambda: self.constant(node)
        if node.prim is item:
            return node.prim.evaluator(node)
        # An unrolled loop repeats a few operations, and deriving a rule costs far more than applying it.
        forms = tuple([(a.shape, a.dtype, repr(uniform(a))) for a in node.args])
        key = node.prim, node.params, node.shape, node.dtype, forms
        if key not in self._lowered:
            self._lowered[key] = self.lower(node)
        return self._lowered[key]

    def row(self, rows: Mapping[str, Row], node: Node) -> Compute | None:
        return rows[node.prim.name](node) if node.prim.name in rows else None

    def needs_numpy(self, node: Node) -> bool:
        """Whether `lower` ends in a callback."""
        if node.prim is scan:
            return not self.runs_loop(node.params)
        if not node.args or node.prim in (item, embed) or any(self.row(t, node) for t in self.table):
            return False
        alone = node.with_args(placeholder(a.shape, a.dtype) for a in node.args)
        expansion = node.prim.expand(alone)
        return not expansion or any(map(self.needs_numpy, ancestors([expansion])))

    def lower(self, node: Node) -> Compute:
        if node.prim is scan and self.runs_loop(node.params):
            return self.loop(node.params, self.function(node.params.body))
        direct = self.row(self.table.direct, node)
        differentiated = self.differentiates and carries_derivative(node)
        if direct and (differentiated or node.dtype.kind in "biu" or not self.differentiates):
            return direct
        step = Step(node, self)
        if compute := direct or self.row(self.table.value_only, node):
            value = compute if step.several else lambda *args: [compute(*args)]
        elif expansion := node.prim.expand(step.node):
            value = self.function(
                Program(step.inputs, tuple(items(expansion) if step.several else [expansion]))
            )
        else:
            value = self.callback(step)
        results: Compute = (
            self.with_rule(step, value) if differentiated else lambda *args: value(*map(self.detach, args))
        )
        return results if step.several else lambda *args: results(*args)[0]

    def runs_loop(self, loop: Loop) -> bool:
        """Tell whether `loop` serves. Otherwise NumPy runs it, which beats a library's loop in Python."""
        return self.differentiates

    def loop(self, loop: Loop, body: Compute) -> Compute:
        """A `scan` as a loop in Python, for a library that has nothing better."""

        def run(*args: Any) -> list[Any]:
            fixed, state, arrays = loop.split(args)
            rows, turns = [self.unstack(array) for array in arrays], []
            for turn in loop.iterations:
                found = body(*fixed, *state, *[row[turn] for row in rows])
                state = found[: loop.n_carry]
                turns.append(found[loop.n_carry :])
            return [*state, *map(self.stack, zip(*(turns[::-1] if loop.reverse else turns)))]

        return run

    def unstack(self, array: Any) -> Any:
        """Something whose items are the rows."""
        return array

    def stack(self, rows: Sequence[Any]) -> Any:
        raise NotImplementedError

    def constant(self, node: Node) -> Any:
        """The library's array for a constant. Its `params` may be one number that fills the shape."""
        raise NotImplementedError

    def detach(self, array: Any) -> Any:
        """The same numbers, without a derivative."""
        raise NotImplementedError

    def callback(self, step: Step) -> Compute:
        """`step.on_numpy`, on the library's arrays."""
        raise NotImplementedError

    def with_rule(self, step: Step, value: Compute) -> Compute:
        """`value`, which returns a list of results, with the rules of `step` as its derivative."""
        raise NotImplementedError


def _portable(node: Node) -> Node:
    """The node without what libraries lack or get wrong: empty results, `embed`, booleans, long sums."""
    if 0 in node.shape and node.args:
        return full(node.shape, 0, node.dtype)
    if node.prim is embed:
        places = np.arange(node.size).reshape(node.shape)
        rows = constant(np.concatenate([places[as_slices(key)].ravel() for key in node.params]))
        parts = concat([reshape(part, (part.size,)) for part in node.args])
        return reshape(_portable(scatter_add(parts, rows, node.size)), node.shape)
    if node.prim.name in _ARITHMETIC and node.args[0].dtype == BOOL:
        counts = tuple([cast(a, INT) for a in node.args])
        return cast(Node(node.prim, counts, node.params, node.shape, INT, node.site), node.dtype)
    if node.prim is accumulate and node.dtype == BOOL and not node.args[1].shape:
        return update(node.args[0], node.args[1], old_value(node, node.args[0]) | node.args[2], node.params)
    return widened_sum(node) or widened_take(node) or node


class LibraryBackend(protocol.Backend):
    """`native=True` hands the function to the library untouched, and `native=False` always records it.

    `memory` is the bytes that reverse mode may store for recorded loops before it recomputes.
    """

    wraps_library = True
    lowering: ClassVar[type[Lowering]]
    table: Table

    memory: float | None = None

    def __init__(self, *, native: bool | None = None, memory: float | None = None) -> None:
        require_budget(memory)
        self.native = native
        self.memory = memory

    def differentiates(self, function: protocol.Function) -> bool:
        """Tell whether the library takes the derivatives itself, or only runs those that the core derives.

        It would put the NaN of an arm that is not taken into them, copy a buffer for each store, and keep
        every iteration of a long loop.
        """
        if function.program is None or function.derived:
            return not function.derived
        return not function.has_control_flow and footprint(function.program) <= (
            self.memory or DEFAULT_BUDGET
        )

    def forward(self, function: protocol.Function) -> Compute:
        """The function on the library's arrays."""
        if function.call:
            return isolated(function.call)
        assert function.program is not None
        program = simplify(function.program) if function.reused else function.program
        if function.derived:
            return self.lowering(self.table, False).function(trim(program))
        return self.lowering(self.table).function(mask_unused(trim(program)))

    def _stages(self, function: protocol.Function, build: Any) -> tuple[list[Stage], None]:
        assert function.program is not None
        lowering = self.lowering(self.table, self.differentiates(function))
        program = trim(simplify(function.program))
        sites, called = sites_of(program), list(filter(lowering.needs_numpy, every_node(program)))
        stages = [
            Stage(prim.name, "NumPy", lines_of(sites.get(node) for node in called if node.prim is prim))
            for prim in dict.fromkeys(node.prim for node in called)
        ]
        return [*stages, Stage(f"all {'else ' * bool(stages)}is done by {self.name}", "native", [])], None


def fresh(value: Any) -> Any:
    """A NumPy scalar, or a C-contiguous array that nobody else has."""
    array = np.array(value, order="C")
    return array if array.ndim else array[()]
