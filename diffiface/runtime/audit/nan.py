"""Noticing NaN in a derivative, and taking the derivative again with its singular entries frozen."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...ir.hints import Hint, Kind
from ..operations import LINEAR_OPERATORS
from ..path import Path

#: Stands for the operation that makes a derivative NaN.
NAN = Hint(Kind.SHORTCUT, None)

_FROZEN_CALLS = 256


def count_nan(path: Path, name: str, results: Sequence[Any]) -> int:
    """Count the entries that are NaN in the derivatives of a finite y. Products stand for an operator."""
    if not path.checks_nan or (path.flags_nan and not results[-2]):
        return 0
    n, found = path.n_derivatives(name), 0
    arrays = results[:n]
    if name in LINEAR_OPERATORS:
        rows, columns = results[0].shape
        arrays = [results[0].matvec(np.ones(columns))]
        arrays += [results[0].rmatvec(np.ones(rows))] if name == "linearize" else []
    for array in arrays:
        entries = array.data if hasattr(array, "indptr") else array
        found += int(np.count_nonzero(entries != entries))
    return found if found and all(np.isfinite(y).all() for y in results[n : n + path.n_y]) else 0


def without_nan(
    path: Path, name: str, results: Sequence[Any], leaves: Sequence[Any], seed: Sequence[Any]
) -> tuple[Sequence[Any], int]:
    """Return the results with as few NaN as freezing leaves, and the number that they had."""
    if n_nan := count_nan(path, name, results):
        others = path.variant(leaves, name, freezes=True)(*leaves, *seed)
        if count_nan(path, name, others) < n_nan:
            return others, n_nan
    return results, n_nan


def freeze_for_a_while(path: Path, leaves: Sequence[Any]) -> None:
    """Spare the next calls the run that gives NaN, since a zero in the data stays where it is."""
    frozen = path.variant(leaves, path.name, freezes=True, compiles=True)
    remaining = iter(range(_FROZEN_CALLS))

    def run(*inputs: Any) -> Sequence[Any]:
        if next(remaining, None) is None:
            path.run = path.ordinary
        return frozen(*inputs)

    path.run = run
