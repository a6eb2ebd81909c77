"""A backend under test, and what is asked of each of its results."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import BackendError
from ..prep import Prep, prepare
from ..protocol import Backend

#: The method of `Backend` without which each operator of the second order must be refused.
_NEEDS = {"hessian": "hvp", "hvp": "hvp", "hessian_operator": "hvp", "second_derivative": "second"}


def require(condition: Any, fault: str) -> None:
    if not condition:  # an assert statement would vanish under python -O
        raise AssertionError(fault)


@dataclass(frozen=True)
class Subject:
    backend: Backend
    exact: bool

    def prepare(self, f: Callable[..., Any], x: Any, *args: Any, **options: Any) -> Prep[Any]:
        return prepare(f, x, *args, backend=self.backend, **options)

    def same(self, found: Any, expected: Any, dtype: Any = float, op: str = "gradient") -> None:
        """`found` must be a result as the interface promises them, and right to within the rounding."""
        kind = np.ndarray if np.ndim(expected) else np.generic
        require(
            isinstance(found, kind), f"A result is a {type(found).__name__}, not a numpy.{kind.__name__}."
        )
        form, wanted = (
            f"{np.dtype(d)} of shape {np.shape(a)}" for a, d in [(found, found.dtype), (expected, dtype)]
        )
        require(form == wanted, f"A result is {form}, not {wanted}.")
        require(not found.ndim or found.flags.carray, "A result is read-only, or is not C-contiguous.")
        eps = float(np.finfo(dtype).eps)
        room = 100 * eps if self.exact else 20 * eps ** (1 / 2 if op in _NEEDS else 2 / 3)
        close = np.allclose(found, expected, rtol=room, atol=room)
        require(close, f"A result is {found.tolist()}, not {np.asarray(expected).tolist()}.")

    def refuses(self, op: str, attempt: Callable[[], Any]) -> bool:
        """Whether the backend lacks the operator, in which case `attempt` must say so."""
        if op not in _NEEDS or getattr(type(self.backend), _NEEDS[op]) is not getattr(Backend, _NEEDS[op]):
            return False
        with suppress(BackendError):
            attempt()
            raise AssertionError(f"The backend does not define {_NEEDS[op]}, and yet {op} was not refused.")
        return True
