"""Derivatives for the fits and the repeated calls that nobody has prepared, where compiling may not pay.

Such a derivative is a *plan*. NumPy runs it until that has taken about as long as LLVM would. Programs that
differ only in their constants, as the recordings of a closure over other data do, share a plan.
"""

from __future__ import annotations

import dataclasses
import sys
import weakref
from collections.abc import Callable, Hashable, Sequence
from types import FunctionType

import numpy as np

from diffiface._util.recent import Recent
from diffiface.ir.core import FLOAT64, Node, Program, constant, like, placeholder, uniform
from diffiface.ir.higher_order import every_node
from diffiface.ir.primitives import structure as s
from diffiface.ir.scan import scan
from diffiface.ir.solvers.solver import Solver
from diffiface.ir.transforms.fingerprints import fingerprint, with_values_for_constants
from diffiface.ir.transforms.simplify import simplify
from diffiface.ir.transforms.trim import trim
from diffiface.protocol import Run

from .on_numpy import interpreted

# Costs are counted and not timed, so that a script gives the same digits each time. They are in microseconds.
_PER_OPERATION, _PER_OPERATION_IN_LOOP, _PER_ENTRY, _PER_SOLVE = 1.0, 0.1, 1e-3, 25_000
_TO_LOAD_LLVM, _TO_COMPILE, _TO_COMPILE_A_NODE, _TO_COMPILE_A_SOLVER = 100_000, 5_000, 200, 150_000

_FREE = {s.broadcast, s.reshape, s.transpose, s.slice_}  # they make views
_MUCH_MEMORY = 2**17  # entries
_NODE_BYTES = 2000  # with its machine code


class Plan:
    """A derivative, which is compiled once that pays."""

    def __init__(self, program: Program, compile: Callable[[Program], Run]) -> None:
        self._program, self._compile = trim(simplify(program)), compile
        nodes = list(every_node(self._program))
        self._cost = _cost_on_numpy(self._program, _PER_OPERATION)
        #: The time that NumPy may still take.
        self._patience: float = _TO_COMPILE + _TO_COMPILE_A_NODE * len(nodes)
        self._patience += _TO_COMPILE_A_SOLVER * any(isinstance(node.prim, Solver) for node in nodes)
        self._interpreted: Run | None = None
        self._compiled: Run | None = None
        self.run: Run = self._counted
        self.needs_much_memory = self._cost > _MUCH_MEMORY * _PER_ENTRY
        self.size = _NODE_BYTES * len(nodes) + sum(n.params.nbytes for n in nodes if n.prim is constant)

    def expect(self, calls: float) -> None:
        """Compile now, if so many more calls would make that pay."""
        loading = 0 if "llvmlite.binding" in sys.modules else _TO_LOAD_LLVM
        if not self._compiled and calls * self._cost >= self._patience + loading:
            self.run = self._compiled = self._compile(self._program)
            self._interpreted = None

    def _counted(self, *inputs: object) -> Sequence[object]:
        self.expect(1)
        if self._compiled:
            return self._compiled(*inputs)
        self._patience -= self._cost
        self._interpreted = run = self._interpreted or interpreted(self._program)
        return run(*inputs)

    def free_memory(self) -> None:
        """Give up the working memory of the machine code, which the next call then allocates again."""
        if free := getattr(self._compiled, "free_memory", None):
            free()


def _cost_on_numpy(program: Program, per_scalar: float) -> float:
    cost = 1.0
    for node in program.nodes:
        if node.prim is scan:
            cost += node.params.length * _cost_on_numpy(node.params.body, _PER_OPERATION_IN_LOOP)
        elif isinstance(node.prim, Solver):
            cost += _PER_SOLVE
        elif node.args:
            entries = 0 if node.prim in _FREE else max([a.size for a in (node, *node.args)])
            cost += (_PER_OPERATION if node.shape else per_scalar) + _PER_ENTRY * entries
    return cost


@dataclasses.dataclass(frozen=True)
class _Shared:
    """A plan that takes some constants of a program before its inputs, and has the others built in."""

    plan: Plan
    #: For each constant, its bytes if it is built in.
    built_in: Sequence[bytes | None]


_shared: Recent[Hashable, _Shared] = Recent(count=128, size=2**26)


def planned(
    program: Program,
    key: Hashable,
    calls: float,
    derive: Callable[[Program], Program],
    compile: Callable[[Program], Run],
) -> Run:
    """Return the derivative of a program for at least so many calls. `key` names what the functions do."""
    if not all(node.prim in (constant, scan) or _is_plain(node.params) for node in every_node(program)):
        return _bound(Plan(derive(program), compile), [], calls)
    numbers: dict[Node, int] = {}

    def of_constant(node: Node) -> Hashable:
        is_structure = uniform(node) is not None and node.dtype != FLOAT64  # such as a count or a position
        if is_structure:
            return bytes(node.params.tobytes())
        return node.params.ndim, numbers.setdefault(node, len(numbers))

    key = key, fingerprint(program, of_constant)
    shared, constants = _shared.get(key), list(numbers)
    # Arrays of floats are most likely data. Any other constant is built in until it is seen to vary.
    values = [None if c.params.ndim and c.dtype.kind == "f" else c.params.tobytes() for c in constants]
    built_in = [a if a == b else None for a, b in zip(values, shared.built_in)] if shared else values
    given = [node for node, value in zip(constants, built_in) if value is None]
    arrays, scalars = [c for c in given if c.params.ndim], [c for c in given if not c.params.ndim]
    if not shared or built_in != shared.built_in:
        shared = _Shared(Plan(_taking(program, arrays, scalars, derive), compile), built_in)
        _shared.put(key, shared, 2 * shared.plan.size)
    packed = [np.array([node.params for node in scalars])] if scalars else []
    return _bound(shared.plan, [*[np.ascontiguousarray(node.params) for node in arrays], *packed], calls)


def _taking(
    program: Program, arrays: Sequence[Node], scalars: Sequence[Node], derive: Callable[[Program], Program]
) -> Program:
    """Return a derivative that takes these constants first, with the scalars in one vector."""
    inputs = [*map(like, arrays), *[placeholder((len(scalars),), FLOAT64)] * bool(scalars)]
    values = dict(zip(arrays, inputs)) | {node: s.slice_(inputs[-1], (k,)) for k, node in enumerate(scalars)}
    n = len(program.inputs)
    derived = derive(Program((*program.inputs, *inputs), with_values_for_constants(program.outputs, values)))
    return Program((*inputs, *derived.inputs[:n], *derived.inputs[n + len(inputs) :]), derived.outputs)


def _bound(plan: Plan, constants: Sequence[np.ndarray], calls: float) -> Run:
    def run(*inputs: object) -> Sequence[object]:
        return plan.run(*constants, *inputs)

    plan.expect(calls)
    if plan.needs_much_memory:
        weakref.finalize(run, plan.free_memory).atexit = False
    return run


def _is_plain(params: object) -> bool:
    """Tell whether the parameters of a node hold no data, and compare equal to those of its like."""
    if isinstance(params, tuple):
        return all(map(_is_plain, params))
    if type(params) is FunctionType:
        return not params.__closure__
    return params is None or isinstance(params, int | float | str | range | np.dtype | np.generic | np.ufunc)
