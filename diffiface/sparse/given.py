"""A pattern that the user supplies: reading it, and testing it against the function."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import issparse

from .. import fallbacks, foreign
from ..errors import InputError
from ..protocol import Backend, Function, Product, Run
from .graph import Pattern, pattern_of


def read(given: Any, shape: tuple[int, int], name: str) -> Pattern:
    """The stored entries of a sparse matrix, even those that are zero, or the non-zeros of a dense one."""
    try:
        matrix: Any = given if issparse(given) else np.asarray(foreign.to_numpy(given))
    except (TypeError, ValueError):
        matrix = np.array(None)
    if matrix.dtype.kind not in "biuf" or not matrix.ndim:
        raise InputError(
            f"sparse is of type {type(given).__name__} and is not a matrix of booleans or numbers. Give "
            f"True, or the {name}'s pattern as a dense or SciPy sparse matrix of shape {shape}."
        )
    if matrix.shape != shape:
        raise InputError(
            f"The pattern in sparse has shape {matrix.shape}, but the {name} has shape {shape}. "
            "Its columns follow the order of di.ravel(x)."
        )
    rows, columns = matrix.nonzero() if isinstance(matrix, np.ndarray) else matrix.tocoo().coords
    return pattern_of(rows, columns, shape)


def probe(backend: Backend, function: Function, product: Product, run: Run) -> None:
    """Refuse a `run` whose matrix disagrees with the backend's own products in random directions."""
    rng, examples, forms = np.random.default_rng(0), function.examples, function.x_forms
    multiply = getattr(backend, product)(replace(function, reused=False))
    seed_forms, result_forms = fallbacks.sides(function, product)
    eps = max(float(np.finfo(dtype).eps) for _, dtype in (*forms, *function.y_forms) if dtype.kind == "f")

    def flat(parts: Any) -> Any:
        return fallbacks.joined([foreign.to_numpy(part) for part in parts], 1, float)[0]

    def missed(inputs: Any) -> Any:
        """The lines of the matrix that are wrong at this point."""

        def times(seed: Any) -> Any:
            return flat(multiply(*inputs, *fallbacks.split(seed, seed_forms))[: len(result_forms)])

        matrix, *rest = run(*inputs)
        matrix = matrix.T if product == "vjp" else matrix
        size = matrix.shape[1]
        scales = 1 if product == "vjp" else np.maximum(1, abs(flat(inputs[: function.n_x])))
        wrong = np.zeros(matrix.shape[0], bool)
        for scale in scales, 1 if backend.records else scales:
            seed = scale * rng.uniform(0.25, 1, size) * rng.choice([-1, 1], size)
            expected, magnitude = times(seed), abs(matrix) @ abs(seed)
            largest = magnitude.max(initial=0, where=np.isfinite(magnitude))
            allowed = eps**0.5 * magnitude + 100 * eps * largest
            if not backend.records:
                # Differences round in proportion to the values, and are not quite linear in the direction.
                values = abs(flat(rest[: len(result_forms)])) if product != "vjp" else 0
                others = scale * rng.uniform(-1, 1, (3, size))
                bent = np.max([abs(times(seed - other) + times(other) - expected) for other in others], 0)
                allowed += eps ** (1 / 3) * magnitude + 10 * eps ** (2 / 3) * values + 30 * bent
            error = abs(matrix @ seed - expected)
            wrong |= np.isfinite(error) & (error > allowed)
        return np.flatnonzero(wrong)

    # Entries that vanish at the example, as many do at zeros, show up nearby.
    x = flat(examples[: function.n_x])
    moved = fallbacks.split(x + np.where(x == 0, 1, x) * rng.uniform(0.02, 0.2, x.size), forms)
    nearby = [*map(_like, moved, examples), *examples[function.n_x :]]
    with np.errstate(all="ignore"):
        lines, place = missed(examples), "at"
        if not lines.size:
            try:
                lines, place = missed(nearby), "near"
            except Exception:  # the function need not be defined there
                return
    if lines.size:
        kind = ("column" if product == "vjp" else "row") + "s" * (lines.size > 1)
        listed = ", ".join(map(str, lines[:5])) + f" and {lines.size - 5} more" * (lines.size > 5)
        raise InputError(
            f"The pattern in sparse misses entries of the {'Hessian' if product == 'hvp' else 'Jacobian'}: "
            f"{place} the given x, a random product disagrees with it in {kind} {listed}. Mark every entry "
            "that can be non-zero at any x, or use sparse=True to have the pattern of NumPy code found."
        )


def _like(value: Any, example: Any) -> Any:
    library = foreign.library_of(example)
    return foreign.converter(library, example.device)(value) if library else value
