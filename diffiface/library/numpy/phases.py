"""The phase of a complex eigenvector or singular vector, which is free, and which LAPACK fixes by a rule."""

from __future__ import annotations

from typing import cast

from ..._util.libraries import np
from ...ir.primitives.decompositions import loses_phase
from ...trace.values import apply


def with_real_entry(vectors: np.ndarray, entries: np.ndarray) -> np.ndarray:
    """Turn each column such that its entry in `entries`, which is real, stays so as the matrix changes.

    That multiplies by one, and changes only the derivative. An entry that is all but zero would lose that its
    digits, also for results that do not depend on the phase. So it is left alone, which is a special point:
    there the slope is checked against the values.
    """
    if vectors.dtype.kind != "c":
        return vectors
    size = abs(entries)
    is_lost = apply(loses_phase, size)
    entries, size = np.where(is_lost, 1, entries), np.where(is_lost, 1, size)
    sign = np.where(entries.real < 0, -1, 1).astype(size.dtype)
    return cast(np.ndarray, vectors * (entries.conj() * (sign / size))[..., None, :])
