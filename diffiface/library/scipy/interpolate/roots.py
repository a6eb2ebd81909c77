"""The roots of a spline. SciPy finds them at each call, and Newton's steps give them their derivatives."""

from __future__ import annotations

from collections.abc import Callable
from typing import cast

from ...._util.libraries import np
from ....trace.recording import Unsupported
from ....trace.values import recording_of, static, values_of
from ...numpy.linalg import checked
from ...numpy.steps import at_run_time, frozen
from ..kernels import Array

_NEWTON_STEPS = 2  # from a root, after which its first three derivatives are right


def located(find: Callable[..., Array], count: int, *operands: Array) -> Array:
    """Return the roots that a function finds, without derivatives, and guard how many there are."""

    def counted(*values: Array) -> Array:
        found = find(*values) if all(np.isfinite(own).all() for own in values) else np.zeros(count + 1)
        return np.concatenate([[len(found)], found, np.zeros(count)])[: count + 1]

    found = at_run_time(counted, *operands)
    static(found[0])
    return cast(Array, frozen(found[1:]))


def refined(roots: Array, curve: Callable[[Array, int], Array]) -> Array:
    """Return the same numbers with their derivatives. `curve` takes points and the order of a derivative."""
    for _ in range(_NEWTON_STEPS):
        step = curve(roots, 0) / curve(roots, 1)
        roots = roots - (step - frozen(step))
    if recording_of(roots).journal.is_taken and not np.isfinite(values_of(roots)).all():
        raise Unsupported("a root at which the curve is flat")
    return cast(Array, checked(roots))
