"""The operation that first made a derivative infinite or NaN."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..ir import derivatives
from ..ir.core import TUPLE, Node, Program, Site
from ..ir.interpret import evaluate, interpreter
from ..ir.primitives.elementwise import Elementwise, where
from ..ir.scan import Loop, scan
from ..ir.sites import sites_of
from ..ir.transforms.bounds import bounded
from ..runtime.results import count, y_of
from ..runtime.specialization import Specialization


def _flaws(value: Any) -> Any:
    """The flat positions that are not finite."""
    if isinstance(value, list | tuple):
        return np.concatenate([_flaws(part) for part in value])
    return np.flatnonzero(~np.isfinite(value))


def _cause(node: Node, entry: int, values: Mapping[Node, Any]) -> tuple[Node, int] | None:
    """The argument, and its entry, that this entry has its flaw from."""
    if node.dtype is TUPLE or not isinstance(node.prim, Elementwise):
        return next(((a, flaws[0]) for a in node.args if len(flaws := _flaws(values[a]))), None)
    at = {a: np.asarray(values[a]).flat[entry] for a in node.args}
    used = [node.args[1 if at[node.args[0]] else 2]] if node.prim is where else node.args
    return next(((a, entry) for a in used if not np.isfinite(at[a])), None)


def _first(program: Program, n_results: int, leaves: Sequence[Any]) -> Site | None:
    seeds = [np.ones(x.shape, x.dtype) for x in program.inputs[len(leaves) :]]
    given = {x: np.asarray(value)[()] for x, value in zip(program.inputs, [*leaves, *seeds])}
    with np.errstate(all="ignore"):
        values = dict(zip(program.nodes, evaluate(program.nodes, given)))
    step = next(((y, flaws[0]) for y in program.outputs[:n_results] if len(flaws := _flaws(values[y]))), None)
    sites, site = sites_of(program), None
    while step:
        node, site, step = step[0], sites.get(step[0], site), _cause(*step, values)
        if step is None and node.prim is scan:
            return _within(node, [values[a] for a in node.args]) or site
    return site


def _within(node: Node, args: Sequence[np.ndarray]) -> Site | None:
    """Return the cause in the first iteration of a loop that gives something which is not finite."""
    loop: Loop = node.params
    body, (consts, carry, xs) = interpreter(loop.body), loop.split(args)
    for k in range(loop.length)[: args[0] if loop.counted else None][:: -1 if loop.reverse else 1]:
        inputs = [*consts, *carry, *[array[k] for array in xs]]
        with np.errstate(all="ignore"):
            found = body(*inputs)
        if any(len(_flaws(value)) for value in found):
            return _first(loop.body, len(found), inputs)
        carry = found[: loop.n_carry]
    return None


def origin(spec: Specialization, leaves: Sequence[Any], second: bool) -> Site | None:
    """`None` for code that is not recorded, and where the tape's own derivative is finite."""
    if spec.is_native:
        return None
    trace, n_x = spec.recorded.record_cold(leaves), spec.signature.n_x
    program = bounded(trace.real)
    if second:
        return _first(derivatives.hvp(program, n_x), n_x, leaves)
    n_y = count(y_of(trace.out_tree, spec.request.has_aux))
    backwards = _first(derivatives.vjp(program, n_x, n_y), n_x, leaves)
    return backwards or _first(derivatives.jvp(program, n_x, n_y), n_y, leaves)
