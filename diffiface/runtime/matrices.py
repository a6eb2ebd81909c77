"""Jacobians and Hessians as dense matrices and as linear operators, made from a backend's products."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import InputError
from ..ir.core import Program
from ..ir.transforms.checkpointing import footprint
from ..protocol import Backend, Function, Product, Run, fallbacks

_CHUNK_BYTES = 2**28
_NATIVE_ARRAYS = 16  # how many arrays the size of x and y a function that was not recorded is taken to make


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


def directions_at_once(function: Function, product: Product) -> int:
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


def dense_matrix(backend: Backend, function: Function, operator: str, mode: str | None) -> Run:
    columns, dtype = fallbacks.size_of(function.x_forms), fallbacks.matrix_dtype(function)
    rows = columns if operator == "hessian" else fallbacks.size_of(function.y_forms)
    require_room(operator, rows, columns, dtype.itemsize)
    product = product_for(operator, mode, rows, columns)
    as_columns = product == "jvp"
    total = columns if as_columns else rows
    count = math.ceil(total / math.ceil(total / directions_at_once(function, product))) if total else 1
    block = backend.block(function, product, count, as_columns)
    colours = np.arange(total, dtype=np.int64)
    starts = list(np.arange(0, max(total, 1), count, dtype=np.int64))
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


def linear_operator(backend: Backend, function: Function, of_gradient: bool) -> Run:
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
