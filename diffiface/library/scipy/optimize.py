"""The test function of `scipy.optimize`."""

from __future__ import annotations

from typing import Any

from ..._util.libraries import np, tolerant
from ...trace.dispatch import NAMESPACES, implements
from ..numpy.elementwise import as_float

optimize = tolerant("scipy.optimize")

NAMESPACES.append("scipy.optimize")


@implements(optimize.rosen)
def rosen(x: Any) -> Any:
    x = as_float(x)
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2, axis=0)


@implements(optimize.rosen_der)
def rosen_der(x: Any) -> Any:
    x = as_float(x)
    gap, zero = 200 * (x[1:] - x[:-1] ** 2), np.zeros((1, *x.shape[1:]), x.dtype)
    return np.concatenate([-2 * (x[:-1] * gap + (1 - x[:-1])), zero]) + np.concatenate([zero, gap])
