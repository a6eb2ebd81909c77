"""A pattern that the user supplies: reading it, and testing it against the function."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import issparse

from ..errors import InputError
from ..protocol import Backend, Function, Product, Run, fallbacks
from ..trees import foreign
from .graph import Pattern, pattern_of


class IncompletePatternError(InputError):
    """A given pattern lacks entries that are not zero."""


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


class _Probe:
    """Compares the matrix that `run` gives with the backend's own products in random directions."""

    def __init__(self, backend: Backend, function: Function, product: Product, run: Run) -> None:
        self.function, self.product, self.run, self.exact = function, product, run, backend.records
        self.multiply = getattr(backend, product)(replace(function, reused=False))
        self.rng = np.random.default_rng(0)
        dtypes = [dtype for _, dtype in (*function.x_forms, *function.y_forms) if dtype.kind == "f"]
        self.eps = max(float(np.finfo(dtype).eps) for dtype in dtypes)

    def wrong_lines(self, x: Any) -> Any:
        wrong = self._disagreement(x)
        if wrong.any() and not self.exact:
            # Differences disagree across a kink too, but a kink does not follow a small move.
            with suppress(Exception):
                wrong &= self._disagreement(x + np.maximum(1, abs(x)) * self.rng.uniform(0, 0.02, x.size))
        return np.flatnonzero(wrong)

    def _disagreement(self, x: Any) -> Any:
        function, eps, n_x = self.function, self.eps, self.function.n_x
        seed_forms, result_forms = fallbacks.sides(function, self.product)
        inputs = (
            *map(_like, fallbacks.split(x, function.x_forms), function.examples),
            *function.examples[n_x:],
        )

        def times(seed: Any) -> Any:
            return _flat(self.multiply(*inputs, *fallbacks.split(seed, seed_forms))[: len(result_forms)])

        matrix, *rest = self.run(*inputs)
        matrix = matrix.T if self.product == "vjp" else matrix
        shape, scales = (3, matrix.shape[1]), np.maximum(1, abs(x))
        seeds = self.rng.uniform(0.25, 1, shape) * self.rng.choice([-1, 1], shape)
        if self.product != "vjp":
            seeds[: 1 if self.exact else 3] *= scales
        expected, magnitude = np.array([*map(times, seeds)]), (abs(matrix) @ abs(seeds).T).T
        # A product is linear in its direction, so what it lacks of that measures its rounding and truncation.
        bent = [abs(times(seeds[k] + seeds[k - 1]) - expected[k] - expected[k - 1]) for k in range(3)]
        usual = magnitude[np.isfinite(magnitude) & (magnitude > 0)]
        allowed = (
            eps**0.5 * magnitude + 20 * np.max(bent, 0) + 100 * eps * np.median(usual if usual.size else 0)
        )
        if not self.exact:  # differences also round in proportion to the values
            allowed += eps ** (1 / 3) * magnitude
            if self.product == "jvp":
                allowed += 3 * eps ** (2 / 3) * abs(_flat(rest[: function.n_y]))
            elif self.product == "hvp":
                allowed += 3 * eps**0.5 * abs(_flat([rest[n_x]])) / scales
        error = abs((matrix @ seeds.T).T - expected)
        return (np.isfinite(error) & (error > allowed)).any(0)


def check(backend: Backend, function: Function, product: Product, run: Run) -> None:
    """Refuse a `run` that is wrong at the example or near it, where entries show that vanish at zeros."""
    probe, x = _Probe(backend, function, product, run), _flat(function.examples[: function.n_x])
    with np.errstate(all="ignore"):
        lines, place = probe.wrong_lines(x), "at"
        for reach in np.where(x == 0, 1, x), np.maximum(1, abs(x)):
            if not lines.size:
                with suppress(Exception):  # the function need not be defined there
                    lines, place = probe.wrong_lines(x + reach * probe.rng.uniform(0.02, 0.2, x.size)), "near"
    if lines.size:
        kind = ("column" if product == "vjp" else "row") + "s" * (lines.size > 1)
        listed = ", ".join(map(str, lines[:5])) + f" and {lines.size - 5} more" * (lines.size > 5)
        raise IncompletePatternError(
            f"The pattern in sparse misses entries of the {'Hessian' if product == 'hvp' else 'Jacobian'}: "
            f"{place} the given x, a random product disagrees with it in {kind} {listed}. Mark every entry "
            "that can be non-zero at any x, or use sparse=True to have the pattern of NumPy code found."
        )


def _like(value: Any, example: Any) -> Any:
    library = foreign.library_of(example)
    return foreign.converter(library, example.device)(value) if library else value


def _flat(parts: Any) -> Any:
    return fallbacks.joined([foreign.to_numpy(part) for part in parts], 1, float)[0]
