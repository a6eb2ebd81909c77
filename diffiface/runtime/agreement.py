"""Whether two preparations give the same results."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..trees import foreign
from .calls import Calls
from .operations import any_seed, n_derivatives
from .results import count, y_of


def _numbers(result: Any) -> Any:
    """A matrix that is not dense stands for its product with a vector."""
    if hasattr(result, "matvec") or hasattr(result, "indptr"):
        return result @ np.random.default_rng(0).uniform(1, 2, result.shape[1]).astype(result.dtype)
    return np.asarray(foreign.to_numpy(result))


def answers(prep: Calls, x: Any, args: tuple[Any, ...]) -> list[Any]:
    """The derivatives and the values from every operator that was prepared, as arrays."""
    found: list[Any] = []
    for op in prep._operators:
        like_x, results, form = prep._run(op, x, args, None, any_seed(op))
        n = n_derivatives(op, count(like_x), count(y_of(form, prep._request.has_aux)))
        found += results[: n + count(form)]
    return list(map(_numbers, found))


def agree(these: list[Any], those: list[Any], digits: float) -> bool:
    """Tell whether arrays agree in the share `digits` of the digits that the least precise one has."""
    floats: list[Any] = [a.dtype for a in these if a.dtype.kind == "f"]
    tolerance = max([np.finfo(dtype).eps for dtype in floats], default=0) ** digits

    def close(a: Any, b: Any) -> bool:
        scale = np.max(np.abs(a * 1.0), where=np.isfinite(a), initial=0)
        return bool(a.shape == b.shape and np.allclose(a, b, tolerance, tolerance * scale, equal_nan=True))

    return len(these) == len(those) and all(map(close, these, those))
