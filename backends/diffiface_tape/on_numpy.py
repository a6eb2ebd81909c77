"""Running a program on NumPy: for `compile=False`, and for a one-off call from the values just computed.

On a short program, building the derivative takes longer than running it. So the derivative of a form of
program that has been seen before is kept, with the arrays, which may differ, as its inputs.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from diffiface._util.cleanup import isolated
from diffiface.ir.core import Node, Program, constant, placeholder
from diffiface.ir.interpret import evaluate, interpreter
from diffiface.ir.primitives.external import external
from diffiface.ir.primitives.opaque import opaque
from diffiface.ir.primitives.products import matmul
from diffiface.ir.primitives.reductions import sum_
from diffiface.ir.primitives.structure import embed, scatter_add
from diffiface.ir.scan import scan
from diffiface.ir.transforms.simplify import simplify
from diffiface.ir.transforms.trim import trim
from diffiface.protocol import Run

_ALLOCATING = {embed, scatter_add, matmul, sum_}
_MOST_NODES = 300
_KEPT = 64
_UNIQUE = {scan, external, opaque}  # their parameters never recur

#: By form: how to run the derivative, or `None` if the form has been seen only once.
_plans: dict[Hashable, Callable[..., Sequence[Any]] | None] = {}


def _owning(program: Program, compute: Callable[..., Any], known: Container[Node] = ()) -> Run:
    """Results are copied, unless NumPy has just made them for this output alone."""
    new = [
        (y.prim in _ALLOCATING or isinstance(getattr(y.prim, "function", None), np.ufunc))
        and y not in known
        and program.outputs.index(y) == k
        for k, y in enumerate(program.outputs)
    ]

    def run(*inputs: Any) -> Sequence[Any]:
        with np.errstate(all="ignore"):
            results = compute(*[np.float64(a) if type(a) is float else a for a in inputs])
        return [
            np.array(r, order="C", copy=None if own else True) if r.shape else r[()]
            for r, own in zip(results, new)
        ]

    return isolated(run)


def interpreted(program: Program) -> Run:
    return _owning(program, interpreter(program))


def _form(program: Program, known: Mapping[Node, Any]) -> tuple[Hashable, list[Node]]:
    """What the derivative depends on, and the nodes whose values it takes."""
    numbers = {node: k for k, node in enumerate(program.inputs)}
    form: list[Any] = [(node.shape, node.dtype) for node in program.inputs]
    given = []
    for node in program.nodes:
        params = node.params
        if node.prim is placeholder:
            continue
        if node.prim is constant:
            params = None if params.ndim else params.tobytes()
        if taken := node in known or (node.prim is constant and params is None):
            given.append(node)
        numbers[node] = len(numbers)
        form.append((node.prim, params, node.shape, node.dtype, taken, *map(numbers.get, node.args)))
    return (*form, *map(numbers.get, program.outputs)), given


def _plan(program: Program, given: list[Node], derive: Callable[[Program], Program]) -> Callable[..., Any]:
    # A rule may look into a constant, so the arrays become inputs before it is applied.
    inputs = {node: placeholder(node.shape, node.dtype) for node in given}
    new = {node: inputs[node] for node in given if node.prim is constant}
    for node in program.nodes:
        new.setdefault(node, node.with_args([new[a] for a in node.args]) if node.args else node)
    derived = derive(Program(program.inputs, tuple([new[y] for y in program.outputs])))
    outputs = derived.replacing({new[node]: inputs[node] for node in given}).outputs
    return interpreted(simplify(Program((*inputs.values(), *derived.inputs), outputs)))


def once(
    program: Program, known: Mapping[Node, Any], operator: Hashable, derive: Callable[[Program], Program]
) -> Callable[..., Sequence[Any]]:
    """`operator` names what `derive` does."""
    if len(program.nodes) <= _MOST_NODES and _UNIQUE.isdisjoint([node.prim for node in program.nodes]):
        form, given = _form(program, known)
        key = operator, form
        if key in _plans:
            plan = _plans.get(key) or _plan(program, given, derive)
            _plans[key], values = plan, [known.get(node, node.params) for node in given]
            return lambda *inputs: plan(*values, *inputs)
        if len(_plans) >= _KEPT:
            _plans.clear()
        _plans[key] = None
    derived = trim(derive(program))

    def compute(*inputs: Any) -> Sequence[Any]:
        return evaluate(derived.outputs, {**dict(zip(derived.inputs, inputs)), **known})

    return _owning(derived, compute, known)
