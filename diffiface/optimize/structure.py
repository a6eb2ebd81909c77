"""The fixed places of a sparse matrix's entries, as Ipopt wants them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ..errors import InputError
from ..sparse.graph import rows_of
from .numbers import Vector


class OutsideError(InputError):
    """A matrix has a non-zero for which the structure has no place."""

    widen: Callable[[], None]


class Structure:
    """Fixed places for the entries of several matrices, each of which starts at a row of its own."""

    def __init__(self, name: str, n: int, firsts: list[int], patterns: list[Any]) -> None:
        self.name, self.n, self.firsts, self.keys = name, n, firsts, np.empty(0, np.int64)
        self.widen([self._keys(first, pattern)[1] for first, pattern in zip(firsts, patterns)])

    def _keys(self, first: int, matrix: Any) -> tuple[Any, Any]:
        rows, columns = rows_of(matrix).astype(np.int64) + first, matrix.indices
        kept = np.flatnonzero(rows >= columns) if self.name == "Hessian" else np.arange(len(rows))
        return kept, (rows * self.n + columns)[kept]

    def widen(self, keys: list[Any]) -> None:
        self.keys = np.unique(np.concatenate([self.keys, *keys]))
        self._latest: dict[int, tuple[Any, ...]] = {}

    def entries(self, matrices: list[Any]) -> Vector:
        total = np.zeros(len(self.keys))
        for k, matrix in enumerate(matrices):
            matrix = matrix if type(matrix) is csr_array else csr_array(matrix)
            form = matrix.indptr.tobytes(), matrix.indices.tobytes()
            if k not in self._latest or self._latest[k][0] != form:
                kept, keys = self._keys(self.firsts[k], matrix)
                places = np.searchsorted(self.keys, keys)
                inside = np.append(self.keys, -1)[places] == keys
                self._latest[k] = form, kept[inside], places[inside], kept[~inside], keys[~inside]
            _, inside, places, outside, keys = self._latest[k]
            if outside.size and (lost := keys[matrix.data[outside] != 0]).size:
                error = OutsideError(
                    f"The {self.name} has a non-zero at {divmod(int(lost[0]), self.n)}, outside the "
                    "structure that it had at x0, as on another branch of an `if`. Ipopt cannot change a "
                    "structure. Call this problem's solve(), which widens it and starts again, or write "
                    "the branch with np.where."
                )
                error.widen = functools.partial(self.widen, [keys])
                raise error
            np.add.at(total, places, matrix.data[inside])
        return total
