"""`scipy.spatial.distance`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..._util.libraries import np, tolerant
from ...trace.dispatch import implements
from ...trace.recording import Undefined
from ...trace.values import lift_all
from ..numpy.elementwise import as_doubles

distance = tolerant("scipy.spatial.distance")


def _length(a: Any) -> Any:
    return np.linalg.norm(a, axis=-1)


_METRICS: dict[str, Callable[[Any, Any], Any]] = {
    "euclidean": lambda u, v: _length(u - v),
    "sqeuclidean": lambda u, v: np.sum(np.square(u - v), axis=-1),
    "cityblock": lambda u, v: np.sum(abs(u - v), axis=-1),
    "chebyshev": lambda u, v: np.max(abs(u - v), axis=-1),
    "cosine": lambda u, v: 1 - np.sum(u * v, axis=-1) / (_length(u) * _length(v)),
}


def _metric(name: Any) -> Callable[[Any, Any], Any]:
    if not isinstance(name, str) or name not in _METRICS:
        raise Undefined(f"the metric {name!r}")
    return lambda u, v: _METRICS[name](*map(as_doubles, lift_all(u, v)))


@implements(distance.cdist)
def cdist(XA: Any, XB: Any, metric: Any = "euclidean") -> Any:
    XA, XB = lift_all(XA, XB)
    return _metric(metric)(XA[:, None], XB)


@implements(distance.pdist)
def pdist(X: Any, metric: Any = "euclidean") -> Any:
    (X,) = lift_all(X)
    first, second = np.triu_indices(len(X), 1)
    return _metric(metric)(X[first], X[second])


@implements(distance.squareform)
def squareform(X: Any, force: str = "no", checks: bool = True) -> Any:
    (X,) = lift_all(X)
    if X.ndim == 1:
        return np.concatenate([np.zeros(1, X.dtype), X])[distance.squareform(np.arange(1, len(X) + 1))]
    if checks:
        bool(np.all(X == X.T) & np.all(np.diagonal(X) == 0))  # guards that SciPy does not raise
    return X[np.triu_indices(len(X), 1)]
