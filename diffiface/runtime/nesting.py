"""An operator that is called while a function is being recorded: its derivative joins that recording."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..ir.core import FLOAT64, Program, constant
from ..ir.interpret import evaluate
from ..ir.pairs import split_after
from ..ir.primitives.elementwise import alias, cast
from ..trace import as_array, invoke
from ..trace.recording import Recording
from ..trace.values import holds_tracers, is_traced, lift, replace_tracers, trace
from ..trees.pairs import as_pairs, is_complex
from ..trees.signature import classify_x, is_number
from ..trees.tree import Tree, branch_of, flatten
from .arguments import seeds_in
from .derived import derived
from .operations import LINEAR_OPERATORS, SEEDS, require_scalar_x
from .request import Request
from .results import Returns, count, flatten_result, y_of


def has_tracers(value: Any) -> bool:
    value = as_array(value) if type(value) is np.ndarray else value
    branch = None if is_traced(value) else branch_of(value)
    return (
        any(has_tracers(branch.child(value, key)) for key in branch.keys) if branch else holds_tracers(value)
    )


def _variables(recording: Recording, x: Any) -> tuple[Tree, list[Any]]:
    """Each leaf gets its own node, so the same value, reached through a closure, is not differentiated."""

    def classify(value: Any, path: str, leaves: list[Any]) -> Tree:
        value = as_array(value) if type(value) is np.ndarray else value
        scalars = type(value) in (list, tuple) and all(map(is_number, value))
        traced = (
            lift(recording, value) if holds_tracers(value) and (scalars or not branch_of(value)) else None
        )
        found: list[Any] = []
        tree = classify_x(value if traced is None else copy.copy(traced.value), path, found)
        for leaf in found:
            given = leaf if traced is None else as_pairs(traced) if is_complex(traced) else traced
            node = cast(lift(recording, given).node, leaf.dtype)
            leaves.append(trace(recording, alias(node), copy.copy(leaf), True))
        return tree

    leaves: list[Any] = []
    return flatten(x, "x", classify, leaves), leaves


def inline(
    recording: Recording,
    request: Request,
    returns: Returns,
    operator: str,
    x: Any,
    args: Any,
    seed: Sequence[Any],
) -> tuple[Tree, list[Any], Tree]:
    """The form of a derivative like x, the results as tracers, and the form of the function's result."""
    if operator in LINEAR_OPERATORS or (request.sparse is not False and operator in ("jacobian", "hessian")):
        recording.refuse(
            "asks for a sparse matrix or a LinearOperator of traced values, and SciPy's objects cannot hold "
            "those",
            "Take the dense matrix there, or products with jvp, vjp and hvp.",
        )
    tree, variables = _variables(recording, x)
    inputs = tuple([variable.node for variable in variables])
    if operator.endswith("derivative"):
        require_scalar_x(operator, tree, inputs[0].shape)
    own = [a.copy("K") if type(a) is np.ndarray else replace_tracers(a, copy.copy) for a in args]
    arrays, form = flatten_result(
        invoke(request.f, tree.build(iter(variables)), *own), request.has_aux, returns
    )
    y, outputs = y_of(form, request.has_aux), [lift(recording, array).node for array in arrays]
    n_y = count(y) if operator != "value" else 0
    outputs[:n_y] = [node if node.dtype.kind == "f" else cast(node, FLOAT64) for node in outputs[:n_y]]
    program = derived(operator, len(inputs), n_y, split_after(Program(inputs, tuple(outputs))), request.mode)
    if operator in SEEDS:
        name, like = SEEDS[operator]
        places = program.inputs[len(inputs) :]
        given = seeds_in(
            seed[0], tree if like == "x" else y, [(p.shape, p.dtype) for p in places], name, like, False
        )
        program = program.replacing(
            {p: cast(lift(recording, s).node, p.dtype) for p, s in zip(places, given)}
        )
    with np.errstate(all="ignore"):
        values = evaluate(program.outputs, recording.values)
    results = [
        trace(
            recording,
            node,
            np.array(value, order="C")[()],
            node.dtype.kind == "f" and node.prim is not constant,
        )
        for node, value in zip(program.outputs, values)
    ]
    return tree.derivative(), results, form
