"""Comparing two tracings of native code."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np


def _numbers(closed: Any) -> Iterator[Any]:
    """Yield the captured arrays and the literals of a jaxpr, and of those inside it."""
    yield from getattr(closed, "consts", ())
    for equation in getattr(closed, "jaxpr", closed).eqns:
        yield from [atom.val for atom in equation.invars if hasattr(atom, "val")]
        for param in equation.params.values():
            for inner in param if isinstance(param, tuple) else (param,):
                if hasattr(inner, "eqns"):
                    yield from _numbers(inner)


def same_numbers(one: Any, other: Any) -> bool:
    """Tell whether two jaxprs compute with the same constants."""

    def bits(value: Any) -> bytes:
        is_key = jax.numpy.issubdtype(getattr(value, "dtype", float), jax.dtypes.prng_key)
        return np.asarray(jax.random.key_data(value) if is_key else value).tobytes()

    these, those = list(_numbers(one)), list(_numbers(other))
    return len(these) == len(those) and all(a is b or bits(a) == bits(b) for a, b in zip(these, those))
