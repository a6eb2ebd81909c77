"""What a backend need not supply, in terms of what it must."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..trees.foreign import to_numpy
from .function import Form, Function, Product, Run


def sides(function: Function, product: Product) -> tuple[Sequence[Form], Sequence[Form]]:
    """The forms of a product's seeds, and of its results."""
    x, y = function.x_forms, function.y_forms
    return (x, x) if product == "hvp" else (x, y) if product == "jvp" else (y, x)


def size_of(forms: Sequence[Form]) -> int:
    return sum(math.prod(shape) for shape, _ in forms)


def matrix_dtype(function: Function) -> np.dtype[Any]:
    return np.result_type(*[dtype for _, dtype in function.x_forms])


def split(flat: Any, forms: Sequence[Form]) -> list[Any]:
    """Fresh arrays of these forms from the last axis of `flat`. Its other axes stay in front."""
    parts, start = [], 0
    for shape, dtype in forms:
        stop = start + math.prod(shape)
        parts.append(np.array(flat[..., start:stop], dtype, order="C").reshape(flat.shape[:-1] + shape)[()])
        start = stop
    return parts


def joined(parts: Sequence[Any], count: int, dtype: Any) -> Any:
    """The reverse of `split`, for parts that have a first axis of length `count`."""
    rows = [np.reshape(part, (count, np.size(part) // max(count, 1))) for part in parts]
    return rows[0].astype(dtype, copy=False) if len(rows) == 1 else np.concatenate(rows, 1, dtype=dtype)


def transposed(other: Run, function: Function, forward: bool) -> Run:
    """One mode from the other, with a call for each entry of the result."""
    n = len(function.examples)
    y_forms = function.y_forms or [((), np.dtype(float))]
    units = y_forms if forward else function.x_forms

    def run(*values: Any) -> Sequence[Any]:
        inputs, seeds = values[:n], [to_numpy(seed) for seed in values[n:]]
        flat = np.zeros(size_of(units))
        for k in range(max(flat.size, 1)):
            found = other(*inputs, *split(np.arange(flat.size) == k, units))
            # A seed of zero leaves its entry out, even if that is infinite.
            terms = [np.sum(to_numpy(line) * seed, where=seed != 0) for line, seed in zip(found, seeds)]
            flat[k : k + 1] = sum(terms)
        return *split(flat, units), *found[len(seeds) :]

    return run


def one_by_one(single: Run, function: Function, product: Product) -> Run:
    n, n_products = len(function.examples), len(sides(function, product)[1])

    def run(*values: Any) -> Sequence[Any]:
        found = [single(*values[:n], *seeds) for seeds in zip(*values[n:])]
        products = [np.stack([results[k] for results in found]) for k in range(n_products)]
        return *products, *found[0][n_products:]

    return run


def block(batched: Run, function: Function, product: Product, count: int, as_columns: bool) -> Run:
    (seed_forms, result_forms), dtype = sides(function, product), matrix_dtype(function)

    def run(*values: Any) -> Sequence[Any]:
        *inputs, colours, first = values
        found = batched(*inputs, *split(colours == np.arange(first, first + count)[:, None], seed_forms))
        matrix = joined(found[: len(result_forms)], count, dtype)
        return np.ascontiguousarray(matrix.T if as_columns else matrix), *found[len(result_forms) :]

    return run


def linearized(make: Callable[[str], Run], function: Function, of_gradient: bool) -> Run:
    """Stand in for `Backend.linearize`. No work is shared: each product runs the function again."""

    @functools.cache
    def batched(product: Product) -> Run:
        return one_by_one(make(product), function, product)

    def run(*given: Any) -> Sequence[Any]:
        inputs = [a.clone() if hasattr(a, "clone") else copy.copy(a) for a in given]

        def multiply(product: Product, *seeds: Any) -> Sequence[Any]:
            return batched(product)(*inputs, *seeds)[: len(sides(function, product)[1])]

        push = functools.partial(multiply, "hvp" if of_gradient else "jvp")
        return push, push if of_gradient else functools.partial(multiply, "vjp"), *value(*inputs)

    value = make("value")
    return run
