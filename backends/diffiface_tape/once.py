"""One-off calls: the derivative on NumPy, from the values that the function has just computed.

On a short program, building the derivative takes longer than running it. So the derivative of a form of
program that has been seen before is kept, with the arrays, which may differ, as its inputs.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from diffiface.ir.core import Node, Program, constant, placeholder
from diffiface.ir.external import external
from diffiface.ir.interpret import evaluate, interpreter
from diffiface.ir.opaque import opaque
from diffiface.ir.scan import scan, trim_loops
from diffiface.ir.simplify import simplify

_MOST_NODES = 300
_KEPT = 64
_UNIQUE = {scan, external, opaque}  # their parameters never recur

#: By form: how to run the derivative, or `None` if the form has been seen only once.
_plans: dict[Hashable, Callable[..., Sequence[Any]] | None] = {}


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
    return interpreter(simplify(Program((*inputs.values(), *derived.inputs), outputs)))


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
    derived = trim_loops(derive(program))
    return lambda *inputs: evaluate(derived.outputs, {**dict(zip(derived.inputs, inputs)), **known})
