"""Every operator on a flat function, derived once from what a backend supplies."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from ..ir.core import Program
from ..ir.transforms.checkpointing import footprint
from ..protocol import Backend, Function, Product, Run, fallbacks
from ..trees.pairs import ComplexLeaf
from ..trees.tree import Branch, Tree
from .complex_rows import for_both_parts
from .results import seeds_in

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

_CHUNK_BYTES = 2**28
_NATIVE_ARRAYS = 16  # how many arrays the size of x and y a function that was not recorded is taken to make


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


def any_seed(operator: str) -> list[Any]:
    """For a call whose seed does not matter, if the operator takes one."""
    return [_ANY_SEED] * (operator in SEEDS)


def _memory() -> float:
    """The bytes that this process could have at most."""
    try:
        with open("/sys/fs/cgroup/memory.max") as file:
            allowed = float(file.read().replace("max", "inf"))
    except (OSError, ValueError):
        allowed = math.inf
    known = hasattr(os, "sysconf")
    return min(allowed, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if known else math.inf)


def require_room(operator: str, rows: int, columns: int, itemsize: int) -> None:
    size = rows * columns * itemsize
    if size > _CHUNK_BYTES and size > 0.9 * _memory():
        raise InputError(
            f"The dense {operator} would be {rows:,} by {columns:,} and take {size / 1e9:,.1f} GB, but there "
            f"are {_memory() / 1e9:,.1f} GB of memory. Pass sparse=True, or take products with it: hvp, jvp "
            "or vjp."
        )


def require_scalar_x(operator: str, tree: Tree, shape: Sequence[int]) -> None:
    if isinstance(tree, Branch) or shape:
        other = "jacobian" if operator == "derivative" else "hessian"
        raise InputError(
            f"{operator} needs an x that is one {'real ' * isinstance(tree, ComplexLeaf)}number, but x is "
            f"{tree}. Take a {other} instead."
        )


def product_for(operator: str, mode: str | None, rows: int, columns: int) -> Product:
    if operator == "hessian":
        return "hvp"
    return "jvp" if mode == "forward" or (mode is None and columns <= rows) else "vjp"


def _most_alive(program: Program) -> int:
    """Return the most entries that are needed at one time, which is all that forward mode holds."""
    last = {a: node for node in program.nodes for a in node.args}
    alive = most = 0
    for node in program.nodes:
        alive += node.size if node.args else 0
        most = max(most, alive)
        alive -= sum([a.size for a in set(node.args) if a.args and last[a] is node])
    return most


def _chunk(function: Function, product: Product) -> int:
    """How many directions fit into the memory that is set aside for them."""
    sizes = fallbacks.size_of(function.x_forms) + fallbacks.size_of(function.y_forms)
    if not (program := function.program):
        entries = _NATIVE_ARRAYS * sizes
    elif product == "jvp":
        entries = _most_alive(program)
    else:
        entries = sum(node.size for node in program.nodes if node.args)
    if program and product == "hvp":  # for which loops store residuals in each direction
        entries += footprint(program) // 8
    return max(1, _CHUNK_BYTES // (8 * max(entries + sizes, 1)))


def _dense(backend: Backend, function: Function, operator: str, mode: str | None) -> Run:
    columns, dtype = fallbacks.size_of(function.x_forms), fallbacks.matrix_dtype(function)
    rows = columns if operator == "hessian" else fallbacks.size_of(function.y_forms)
    require_room(operator, rows, columns, dtype.itemsize)
    product = product_for(operator, mode, rows, columns)
    as_columns = product == "jvp"
    total = columns if as_columns else rows
    count = math.ceil(total / math.ceil(total / _chunk(function, product))) if total else 1
    block = backend.block(function, product, count, as_columns)
    colours, starts = (
        np.arange(total, dtype=np.int64),
        list(np.arange(0, max(total, 1), count, dtype=np.int64)),
    )
    if count == total:
        return lambda *inputs: block(*inputs, colours, starts[0])

    def run(*inputs: Any) -> Sequence[Any]:
        matrix = np.empty((rows, columns), dtype)
        lines, has_nan = matrix.T if as_columns else matrix, False
        for start in starts:
            part, *rest = block(*inputs, colours, start)
            lines[start : start + count] = (part.T if as_columns else part)[: total - start]
            if function.flags_nan:
                rest[-2] = has_nan = has_nan or rest[-2]
            if function.program and not rest[-1]:
                break  # the path does not hold
        return matrix, *rest

    return run


def _operator(backend: Backend, function: Function, of_gradient: bool) -> Run:
    from scipy.sparse.linalg import LinearOperator

    linearize, dtype = backend.linearize(function, of_gradient), fallbacks.matrix_dtype(function)
    x, y = function.x_forms, function.x_forms if of_gradient else function.y_forms
    shape = fallbacks.size_of(y), fallbacks.size_of(x)

    def multiplier(product: Run, forms: Any, length: int) -> Any:
        def multiply(vectors: Any) -> Any:
            rows = np.asarray(vectors.toarray() if hasattr(vectors, "toarray") else vectors).T
            if np.iscomplexobj(rows):
                return multiply(rows.real.T) + 1j * multiply(rows.imag.T)
            rows = np.atleast_2d(rows)
            if not len(rows):
                return np.empty((length, 0), dtype)
            return np.ascontiguousarray(
                fallbacks.joined(product(*fallbacks.split(rows, forms)), len(rows), dtype).T
            )

        return multiply

    def run(*inputs: Any) -> Sequence[Any]:
        push, pull, *outputs = linearize(*inputs)
        forward, backward = multiplier(push, x, shape[0]), multiplier(pull, y, shape[1])
        make: Any = LinearOperator
        return make(
            shape, matvec=forward, rmatvec=backward, matmat=forward, rmatmat=backward, dtype=dtype
        ), *outputs

    return run


def warm_up(results: Sequence[Any]) -> None:
    """The products of a `LinearOperator` are calls of their own."""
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
            return _operator(backend, function, name == "hessian_operator")
        if name not in ("jacobian", "hessian"):
            run: Run = getattr(backend, "second" if name == "second_derivative" else name)(function)
            return run
        if self.sparse is False:
            return _dense(backend, function, name, self.mode)
        from ..sparse.assembly import sparse_matrix  # loads SciPy

        chunk = functools.partial(_chunk, function)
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
