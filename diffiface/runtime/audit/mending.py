"""Putting the limit of an operator's results beside x in the place of those at x."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..operations import LINEAR_OPERATORS
from .beside import Array, Results
from .limits import Limit
from .samples import Mask
from .shortcuts import Contradiction

#: For each step, what was found above x and below it. `None` stands for a point without a result.
Pairs = Iterable[tuple[Any, Any]]
Rows = slice | np.ndarray


class _Plan(NamedTuple):
    """The components of y to mend, those that count at each step, and those that a side lacks."""

    wrong: Mask
    counting: Sequence[tuple[Mask, Mask]]
    absent: tuple[Mask, Mask]


def _limited(claim: Array, pairs: Pairs, plan: _Plan, rows: Rows) -> Array:
    """Mend a matrix whose rows belong to these components of y. What the limit confirms keeps its digits."""
    limit = Limit(claim.shape, (plan.absent[0][rows], plan.absent[1][rows]))
    for pair, counting in zip(pairs, plan.counting):
        sides = [np.where(m[rows, None], np.nan if a is None else a, np.nan) for a, m in zip(pair, counting)]
        limit.add(*[np.broadcast_to(side, claim.shape) for side in sides])
    value, error = limit.mean
    is_kept = ~limit.settles(claim) | (abs(value - claim) <= 4 * error) | limit.spans(claim)
    return np.where(plan.wrong[rows, None] & ~is_kept, value, claim)


def _each(read: Callable[[Any], Any], pairs: Pairs) -> Pairs:
    return ((None if a is None else read(a), None if b is None else read(b)) for a, b in pairs)


def _array(claim: Any, pairs: Pairs, plan: _Plan, rows: slice) -> Any:
    def read(array: Any) -> Array:
        return np.asarray(array, float).reshape(len(plan.wrong[rows]), -1)

    if not claim.size:
        return claim
    return _limited(read(claim), _each(read, pairs), plan, rows).astype(claim.dtype).reshape(claim.shape)[()]


def _sparse(claim: Any, pairs: Pairs, plan: _Plan) -> Any:
    """Mend a sparse matrix, adding any entries that only the paths beside x have."""
    pairs, kind = list(pairs), type(claim)
    matrices = [claim, *[matrix for pair in pairs for matrix in pair if matrix is not None]]
    first, *others = [kind((np.ones(m.nnz), m.indices, m.indptr), m.shape) for m in matrices]
    whole = sum(others, first)
    rows, columns = whole.nonzero()

    def read(matrix: Any) -> Array:
        return np.asarray(matrix[rows, columns], float).reshape(-1, 1)

    data = _limited(read(claim), _each(read, pairs), plan, np.minimum(rows, len(plan.wrong) - 1))
    return kind((data[:, 0].astype(claim.dtype), whole.indices, whole.indptr), claim.shape)


def _operator(claim: Any, pairs: Pairs, plan: _Plan) -> Any:
    """Each product is the limit of those beside x."""
    from scipy.sparse.linalg import LinearOperator

    pairs, wrong = list(pairs), plan.wrong

    def forward(v: Any) -> Any:
        with np.errstate(all="ignore"):
            return _array(claim @ v, _each(lambda a: a @ v, pairs), plan, slice(None))

    # A product with the transpose adds the rows up, so a step counts only if it does for all of them.
    def pool(masks: tuple[Mask, Mask]) -> tuple[Mask, Mask]:
        return np.array([masks[0][wrong].all()]), np.array([masks[1][wrong].all()])

    pooled = _Plan(np.ones(1, bool), list(map(pool, plan.counting)), pool(plan.absent))

    def backward(w: Any) -> Any:
        own = np.where(wrong, w.T, 0).T
        with np.errstate(all="ignore"):
            mended = _array(claim.T @ own, _each(lambda a: a.T @ own, pairs), pooled, slice(1))
        return mended + claim.T @ (w - own) if np.any(w - own) else mended

    make: Any = LinearOperator
    return make(claim.shape, forward, backward, forward, claim.dtype, backward)


def mended(results: Results, found: Contradiction, seed: Sequence[Any]) -> list[Any]:
    """Return the results of the operator that was asked for, with the contradicted derivatives replaced."""
    line, path = found.line, found.line.beside.path
    name, new = path.name, list(results)
    answers = [line.results(k, name, seed) for k in range(len(found.counting))]
    parts = path.parts(name)
    for (kind, place), wrong in zip(parts, found.wrong[::-1]):
        start, plan = 0, _Plan(wrong, found.counting, line.absent)
        for k in range(place.start, place.stop) if wrong.any() else ():
            claim, pairs = results[k], _each(lambda other: other[k], answers)  # noqa: B023
            if name in LINEAR_OPERATORS:
                new[k] = _operator(claim, pairs, plan)
            elif hasattr(claim, "indptr"):
                new[k] = _sparse(claim, pairs, plan)
            elif kind == "y":
                new[k] = _array(claim, pairs, plan, slice(start, start := start + claim.size))
            else:
                new[k] = _array(claim, pairs, plan, slice(None))
    return new
