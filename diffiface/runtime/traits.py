"""What has to be known of a recorded program before its derivative can be judged by its values."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

import numpy as np

from ..ir.core import Linear, Node, Program, constant, uniform
from ..ir.higher_order import every_node
from ..ir.hints import Hint, Kind
from ..ir.primitives import elementwise as e
from ..ir.primitives.external import external
from ..ir.primitives.products import matmul
from ..ir.primitives.reductions import max_, min_
from ..ir.solvers.solver import Solver
from ..protocol.stages import lines_of
from ..trace import Trace
from ..trace.conditions import NEEDS_STEPS, SOLVER_VARIES, UNGUARDED

_MANY_GUARDS = 8  # of one line, from which they may be the steps of a search
_OF_SOLVERS = NEEDS_STEPS, SOLVER_VARIES
_ROUNDING = {e.floor, e.ceil, e.trunc, e.rint, e.floor_divide, e.remainder, e.fmod}
#: Their slopes are finite wherever their arguments are.
_TAME = {e.add, e.subtract, e.multiply, e.negative, e.square, e.sin, e.cos, e.tanh, matmul}
_TAME |= {e.where, e.absolute, e.sign, e.maximum, e.minimum, e.cast, max_, min_}


def _is_tame(node: Node) -> bool:
    if node.dtype.kind in "biu":
        return True
    if node.prim is constant:
        return bool(np.isfinite(node.params).all())
    if node.prim is e.power:
        return uniform(node.args[1]) in range(1, 10)
    return not node.args or node.prim in _TAME or isinstance(node.prim, Linear)


def may_make_nan(program: Program, n_x: int) -> bool:
    """Tell whether a derivative could be NaN where the value is finite. Arrays in args may have gaps."""
    has_data = any(node.shape and node.dtype.kind == "f" for node in program.inputs[n_x:])
    return has_data or not all(map(_is_tame, every_node(program)))


def hints_in_guards(trace: Trace) -> set[Hint]:
    """Return the hints that no operation shows, since the function has decided on plain values."""
    decisions = Counter(c.site for c in trace.conditions if not c.only_raises and c.reason not in _OF_SOLVERS)
    searches = lines_of(site for site, n in decisions.items() if n >= _MANY_GUARDS)
    found = {Hint(Kind.SEARCH, line) for line in searches}
    if trace.uncacheable:  # as where it catches a division by zero, and returns the limit
        lines = lines_of(c.site for c in trace.conditions if c.reason == UNGUARDED)
        found.add(Hint(Kind.SHORTCUT, next(iter(lines), None)))
    return found


class Traits(NamedTuple):
    #: The precision of its least precise numbers.
    eps: float
    calls_steps: bool
    #: Whether the user has given something a slope, which the values need not have.
    has_chosen_slopes: bool
    rounds: bool
    has_inner_derivative: bool
    #: The share of a slope by which the errors of its solvers may set the values apart from the derivative.
    solver_error: float


def traits_of(program: Program, n_x: int) -> Traits:
    nodes = [node for node in every_node(program) if node.args]
    primitives = {node.prim for node in nodes}
    dtypes = {node.dtype for node in (*program.inputs[:n_x], *nodes)}
    casts = {node.args[0].dtype.kind + node.dtype.kind for node in nodes if node.prim is e.cast}
    return Traits(
        eps=max(float(np.finfo(dtype).eps) for dtype in dtypes if dtype.kind == "f"),
        calls_steps=external in primitives,
        has_chosen_slopes=external in primitives or e.stop_gradient in primitives,
        rounds="fi" in casts or not primitives.isdisjoint(_ROUNDING),
        has_inner_derivative=e.alias in primitives,
        solver_error=max([n.params.origin.tolerance for n in nodes if isinstance(n.prim, Solver)], default=0),
    )
