"""Every operator on a flat function, derived once from what a backend supplies."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from ..protocol import Backend, Function, Run, fallbacks
from ..trees.pairs import ComplexLeaf
from ..trees.tree import Branch, Tree
from .arguments import seeds_in
from .complex_rows import for_both_parts
from .matrices import dense_matrix, directions_at_once, linear_operator

#: For each operator, the derivatives that its `Run` gives before the outputs, highest first: each is shaped
#: like `x`, like `y`, or is one `m`atrix.
LAYOUTS = {
    "value": "",
    "gradient": "x",
    "jacobian": "m",
    "hessian": "mx",
    "jvp": "y",
    "vjp": "x",
    "hvp": "xx",
    "derivative": "y",
    "second_derivative": "yy",
    "linearize": "m",
    "hessian_operator": "m",
}
LINEAR_OPERATORS = {"linearize", "hessian_operator"}
SECOND_ORDER = {"hessian", "hvp", "second_derivative", "hessian_operator"}
OF_SCALARS = {"gradient", "hessian", "hvp", "hessian_operator"}
#: For an operator that takes a seed after the inputs: its name, and what it is shaped like.
SEEDS = {"jvp": ("v", "x"), "hvp": ("v", "x"), "vjp": ("w", "y")}
_ANY_SEED: Any = object()


class FlatSeed(NamedTuple):
    """A seed as one vector, in the order of `ravel`."""

    entries: NDArray[np.float64]


@functools.lru_cache(256)
def parts_of(operator: str, n_x: int, n_y: int) -> list[tuple[str, slice]]:
    """Return the kind of each derivative among an operator's results, highest first, and where it lies."""
    parts, start = [], 0
    for kind in LAYOUTS[operator]:
        stop = start + {"x": n_x, "y": n_y, "m": 1}[kind]
        parts.append((kind, slice(start, stop)))
        start = stop
    return parts


@functools.lru_cache(256)
def n_derivatives(operator: str, n_x: int, n_y: int) -> int:
    """Return how many of an operator's results are derivatives. The function's own outputs follow them."""
    return max([place.stop for _, place in parts_of(operator, n_x, n_y)], default=0)


def any_seed(operator: str) -> list[Any]:
    """Return the seeds for a call whose result does not matter: a stand-in if the operator takes one."""
    return [_ANY_SEED] * (operator in SEEDS)


def require_scalar_x(operator: str, tree: Tree, shape: Sequence[int]) -> None:
    if isinstance(tree, Branch) or shape:
        other = "jacobian" if operator == "derivative" else "hessian"
        raise InputError(
            f"{operator} needs an x that is one {'real ' * isinstance(tree, ComplexLeaf)}number, but x is "
            f"{tree}. Take a {other} instead."
        )


def warm_up(results: Sequence[Any]) -> None:
    """If the result is a `LinearOperator`, take its first products, which are slower than later ones."""
    if results and hasattr(results[0], "rmatvec"):
        results[0].rmatvec(results[0].matvec(np.ones(results[0].shape[1])))


@dataclass(frozen=True)
class Operation:
    """An operator with its options."""

    name: str
    #: The form of x.
    x: Tree
    mode: str | None
    sparse: Any

    def build(self, backend: Backend, function: Function, y: Tree) -> Run:
        """`(*inputs, seed if there is one) -> (*derivatives as in LAYOUTS, *outputs)`"""
        name = self.name
        if name in SEEDS:
            return self._seeded(getattr(backend, name)(function), function, y)
        if name == "derivative":
            jvp, one = backend.jvp(function), function.x_forms[0][1].type(1)
            return lambda *inputs: jvp(*inputs, one)
        if name in LINEAR_OPERATORS:
            return linear_operator(backend, function, name == "hessian_operator")
        if name not in ("jacobian", "hessian"):
            run: Run = getattr(backend, "second" if name == "second_derivative" else name)(function)
            return run
        if self.sparse is False:
            return dense_matrix(backend, function, name, self.mode)
        from ..sparse.assembly import sparse_matrix  # loads SciPy

        chunk = functools.partial(directions_at_once, function)
        pattern = self.sparse if name == "hessian" else for_both_parts(self.sparse, y, function.y_forms)
        return sparse_matrix(backend, function, name == "hessian", pattern, self.mode, chunk)

    def _seeded(self, product: Run, function: Function, y: Tree) -> Run:
        (name, like), native = SEEDS[self.name], function.native_results
        tree, forms = (self.x, function.x_forms) if like == "x" else (y, function.y_forms)

        def run(*values: Any) -> Sequence[Any]:
            if values[-1] is _ANY_SEED:
                return product(*values[:-1], *[np.ones(shape, dtype)[()] for shape, dtype in forms])
            if type(values[-1]) is FlatSeed:
                return product(*values[:-1], *fallbacks.split(values[-1].entries, forms))
            return product(*values[:-1], *seeds_in(values[-1], tree, forms, name, like, native))

        return run
