"""Points near x, at which calls are timed.

An optimiser never asks twice at one point. A time at x alone would hide what a new point can cost, which is
another recording of the function, and would flatter a function that remembers its last result.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from ..trees import foreign
from ..trees.pairs import ComplexLeaf, as_pairs, from_pairs
from ..trees.signature import Array, Signature

X = TypeVar("X")

#: The fraction of its own size by which an entry moves at most, unless the user gives another.
MOVE = 0.05


def nearby(x: X, move: float = MOVE, seed: int = 0) -> Iterator[X]:
    """Yield new points with the form of x without end, and the same ones for the same seed.

    Each entry differs from that of x by a random amount, which is at most `move` times its size.

    >>> point = next(nearby({"rate": 100.0, "name": "model"}))
    >>> point["name"], bool(95 <= point["rate"] <= 105)
    ('model', True)
    """
    leaves: list[object] = []
    signature, rng = Signature(x, (), leaves), np.random.default_rng(seed)
    movers = [_mover(leaf, tree, move, rng) for leaf, tree in zip(leaves, signature.arrays)]
    while True:
        yield cast(X, signature.x.build(iter([moved() for moved in movers])))


def _mover(leaf: object, tree: Array, move: float, rng: np.random.Generator) -> Callable[[], object]:
    """Return the function that makes a moved copy of one leaf, in the leaf's own dtype and library."""
    is_complex = isinstance(tree, ComplexLeaf)
    centre = np.array(foreign.to_numpy(leaf), order="C")
    centre = np.asarray(from_pairs(centre)) if is_complex else centre
    reach = move * _sizes(centre)
    # A covariance or a Hamiltonian is often refused unless it is exactly symmetric.
    is_hermitian = centre.ndim > 1 and np.array_equal(centre, centre.mT.conj())
    convert = foreign.converter(tree.library, tree.device) if tree.library else None

    def moved() -> object:
        shares = rng.uniform(-1, 1, centre.shape)
        step = reach * (shares * np.exp(1j * rng.uniform(0, np.pi, centre.shape)) if is_complex else shares)
        if is_hermitian:
            step = (step + step.mT.conj()) / 2
        point = np.asarray(centre + step, centre.dtype)
        numbers = as_pairs(point) if is_complex else point[()]
        return convert(numbers) if convert else numbers

    return moved


def _sizes(entries: NDArray[np.inexact]) -> NDArray[np.float64]:
    """Return the size by which each entry moves. A zero takes the mean size in its array, but at most 1."""
    sizes = np.where(np.isfinite(entries), np.abs(entries), 0).astype(np.float64)
    typical = min(sizes.mean(), 1.0) if sizes.any() else 1.0
    return np.where(entries == 0, typical, sizes)


def count_not_finite(results: Iterable[object]) -> int:
    """Count the NaNs and infinities in results. A point with more than x gives is outside the domain."""
    arrays = [np.asarray(foreign.to_numpy(result)) for result in results if _is_dense(result)]
    return sum(int(np.sum(~np.isfinite(array))) for array in arrays if array.dtype.kind in "fc")


def _is_dense(result: object) -> bool:
    return isinstance(result, np.ndarray | np.generic) or foreign.library_of(result) is not None
