"""Running a program on NumPy: for `compile=False`, and for a one-off call from the values just computed.

On a short program, building the derivative takes longer than running it. So the derivative of a form of
program that has been seen before is kept, with the constants, which may differ, as its inputs.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from diffiface._util.cleanup import isolated
from diffiface._util.recent import Recent
from diffiface.ir.core import FLOAT64, Node, Program, constant, like, placeholder
from diffiface.ir.interpret import evaluate, interpreter
from diffiface.ir.primitives.elementwise import power
from diffiface.ir.primitives.external import external
from diffiface.ir.primitives.opaque import opaque
from diffiface.ir.primitives.products import matmul
from diffiface.ir.primitives.reductions import sum_
from diffiface.ir.primitives.structure import broadcast_to, embed, scatter_add
from diffiface.ir.scan import scan
from diffiface.ir.transforms.simplify import simplify
from diffiface.ir.transforms.trim import trim
from diffiface.protocol import Run

_ALLOCATING = {embed, scatter_add, matmul, sum_}
_MOST_NODES, _NODE_BYTES = 10_000, 1000
_UNIQUE = {scan, external, opaque}  # their parameters never recur

#: By form: how to run the derivative, or `False` if the form has been seen only once.
_plans: Recent[Hashable, Run | Literal[False]] = Recent(count=64, size=2**25)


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


def _form(program: Program, known: Mapping[Node, Any]) -> tuple[Hashable, list[Any]] | None:
    """Return what the derivative depends on, and the values that it takes, unless the form cannot recur.

    Each use of a number counts as a value of its own, so that it does not matter which numbers are equal.
    """
    numbers = {node: k for k, node in enumerate(program.inputs)}
    form: list[Any] = [(node.shape, node.dtype) for node in program.inputs]
    values = []
    for node in program.nodes:
        prim = node.prim
        if prim is placeholder or prim is constant:
            continue
        if prim in _UNIQUE:
            return None
        form += prim, node.params, node.shape, node.dtype, (taken := node in known)
        for a in node.args:
            if a.prim is not constant:
                form.append(numbers[a])
            elif _is_given(a, node):
                form.append((a.shape, a.dtype, a.params.ndim))
                values.append(a.params)
            else:
                form.append((a.shape, a.dtype, a.params.tobytes()))
        if taken:
            values.append(known[node])
        numbers[node] = len(numbers)
    for y in program.outputs:
        form.append((y.shape, y.dtype, y.params.tobytes()) if y.prim is constant else numbers[y])
    return tuple(form), values


def _is_given(value: Node, user: Node) -> bool:
    """Tell whether a constant may differ between the calls of one plan."""
    return bool(value.params.ndim) or (value.dtype is FLOAT64 and user.prim is not power)


def _plan(
    program: Program, known: Container[Node], derive: Callable[[Program], Program]
) -> Callable[..., Any]:
    """Return the derivative of a form of program, which takes the values of `_form` first."""
    new: dict[Node, Node] = {}
    given: list[Node] = []
    results: dict[Node, Node] = {}

    def argument(a: Node, user: Node) -> Node:
        # A rule may look into a constant, so those become inputs before it is applied.
        if a.prim is not constant or not _is_given(a, user):
            return new.get(a, a)
        given.append(placeholder(a.params.shape, a.dtype))
        return broadcast_to(given[-1], a.shape)

    for node in program.nodes:
        if node.args:
            new[node] = node.with_args([argument(a, node) for a in node.args])
            if node in known:
                given.append(results.setdefault(new[node], like(node)))
    derived = derive(Program(program.inputs, tuple([new.get(y, y) for y in program.outputs])))
    return interpreted(simplify(Program((*given, *derived.inputs), derived.replacing(results).outputs)))


def once(
    program: Program, known: Mapping[Node, Any], operator: Hashable, derive: Callable[[Program], Program]
) -> Callable[..., Sequence[Any]]:
    """`operator` names what `derive` does."""
    if len(program.nodes) <= _MOST_NODES and (found := _form(program, known)):
        key, values = (operator, found[0]), found[1]
        if (plan := _plans.get(key)) is not None:
            run = plan or _plan(program, known, derive)
            if not plan:
                _plans.put(key, run, _NODE_BYTES * len(program.nodes))
            return lambda *inputs: run(*values, *inputs)
        _plans.put(key, False, _NODE_BYTES * len(program.nodes))
    derived = trim(derive(program))

    def compute(*inputs: Any) -> Sequence[Any]:
        return evaluate(derived.outputs, {**dict(zip(derived.inputs, inputs)), **known})

    return _owning(derived, compute, known)
