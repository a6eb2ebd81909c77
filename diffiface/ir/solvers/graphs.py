"""Applying a program, or a derivative of it, to nodes of another."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ..core import (
    BOOL,
    FLOAT64,
    Cotangent,
    Node,
    Program,
    ancestors,
    constant,
    full,
    like,
    placeholder,
    zeros_like,
)
from ..derivatives import pull_back, push_forward, with_residuals
from ..primitives import elementwise as e
from ..primitives import reductions as r
from ..primitives import structure as s
from ..transforms.batching import vmap
from ..transforms.simplify import simplify
from ..transforms.trim import trim

TRUE, FALSE = full((), True, BOOL), full((), False, BOOL)


def number(value: float) -> Node:
    return full((), value, FLOAT64)


def flat(node: Node) -> Node:
    return s.reshape(e.cast(node, FLOAT64), (node.size,))


def spread(scalar: Node, other: Node) -> Node:
    """Repeat a scalar to the shape of another node."""
    return s.broadcast_to(scalar, other.shape)


def is_finite(node: Node) -> Node:
    return e.absolute(node) < np.inf


def largest(node: Node) -> Node:
    return r.max_(e.absolute(node))


def cut(vector: Node, forms: Sequence[Node]) -> list[Node]:
    """Cut the last axis of an array into parts with the shapes and dtypes of some nodes."""
    parts, start, lead = [], 0, vector.shape[:-1]
    for form in forms:
        part = s.along(vector, len(lead), range(start, start := start + form.size))
        parts.append(e.cast(s.reshape(part, (*lead, *form.shape)), form.dtype))
    return parts


def identity(forms: Sequence[Node]) -> list[Node]:
    """Return one direction for each entry of some nodes, as a batch for each node."""
    return cut(constant(np.eye(sum(form.size for form in forms))), forms)


def program_of(forms: Sequence[Node], build: Callable[..., Sequence[Node]]) -> Program:
    """Return the program that `build` makes of inputs with the forms of some nodes."""
    inputs = tuple(map(like, forms))
    return trim(simplify(Program(inputs, tuple(build(*inputs)))))


def floats_read_by(program: Program, start: int) -> set[int]:
    """Return which inputs the first output needs, among the floats from a position on and counted from it."""
    needed = set(ancestors(program.outputs[:1]))
    return {k for k, x in enumerate(program.inputs[start:]) if x in needed and x.dtype.kind == "f"}


def applied(program: Program, args: Sequence[Node]) -> list[Node]:
    """Return the outputs of a program at some nodes. Any arguments beyond its inputs are left out."""
    return list(program.replacing(dict(zip(program.inputs, args))).outputs)


def mapped(build: Callable[..., Sequence[Node]], batches: Sequence[Node]) -> list[Node]:
    """Return what `build` makes of each row of some arrays, stacked."""
    rows = [placeholder(batch.shape[1:], batch.dtype) for batch in batches]
    return vmap(build(*rows), dict(zip(rows, batches)), batches[0].shape[0])


def pushed(program: Program, args: Sequence[Node], tangents: Mapping[int, Node], output: int = 0) -> Node:
    """Return the tangent of one output at some nodes, given those of the inputs at some positions."""
    given = {k: tangent for k, tangent in tangents.items() if k < len(program.inputs)}
    seeds, y = {program.inputs[k]: like(program.inputs[k]) for k in given}, program.outputs[output]
    found = push_forward(seeds, [y])[0] or zeros_like(y)
    linear = Program((*program.inputs, *seeds.values()), (found,))
    return applied(linear, [*args[: len(program.inputs)], *given.values()])[0]


def pulled(program: Program, args: Sequence[Node], cotangent: Node, positions: Sequence[int]) -> list[Node]:
    """Return the cotangents of the inputs at some positions, given that of the first output."""
    sources, seed = [program.inputs[k] for k in positions], like(cotangent)
    y = with_residuals(Program(program.inputs, program.outputs[:1]), sources).outputs[0]
    found = pull_back([(y, Cotangent(seed))], sources, masked=False)
    outputs = tuple([c.value if c else zeros_like(source) for c, source in zip(found, sources)])
    return applied(Program((*program.inputs, seed), outputs), [*args[: len(program.inputs)], cotangent])


def transposed(
    linear: Callable[..., Sequence[Node | None]], forms: Sequence[Node], cotangents: Mapping[int, Cotangent]
) -> list[Cotangent | None]:
    """Pull the cotangents of some results of a linear function back to its arguments, of these forms."""
    seeds = list(map(like, forms))
    results = linear(*seeds)
    found = pull_back([(y, c) for k, c in cotangents.items() if (y := results[k])], seeds)
    # A loop on the way still takes the seeds, though nothing depends on their values.
    parts = tuple([part for c in found if c for part in c if part])
    new = dict(zip(parts, applied(Program(tuple(seeds), parts), list(map(zeros_like, seeds)))))
    return [c and Cotangent(new[c.value], c.used and new[c.used]) for c in found]


def jacobian(program: Program, args: Sequence[Node], position: int, output: int = 0) -> Node:
    """Return the matrix of the derivatives of an output in one input, both taken flat."""
    columns = mapped(
        lambda direction: [flat(pushed(program, args, {position: direction}, output))],
        identity([args[position]]),
    )
    return s.swap_last(columns[0])
